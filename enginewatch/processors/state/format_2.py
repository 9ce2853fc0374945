"""Migrates state format 2, which had one track for each phase and shorter flight and health records."""

from enginewatch.processors.flight.state import FLIGHT
from enginewatch.processors.health.records import ENGINE
from enginewatch.processors.state.saved_state import SavedState, check_length

FLIGHT_BYTE_COUNT, HEALTH_RECORD_BYTE_COUNT = 5896, 472


def migrate_format_2(state: SavedState) -> SavedState:
    """Return `state`, which was decoded from format 2, with its records in the current layouts."""
    if flight := state.aircraft.flight:
        flight.flight_record = _extend_flight_record(flight.flight_record)
        if flight.late_flight_record:
            flight.late_flight_record = _extend_flight_record(flight.late_flight_record)
    return state._replace(health=_extend_health_records(state.health))


def _extend_flight_record(saved: bytes) -> bytes:
    check_length("The flight record", saved, [FLIGHT_BYTE_COUNT])
    return saved.ljust(FLIGHT.itemsize, b"\0")


def _extend_health_records(saved: bytes) -> bytes:
    """Append an empty wear filter to each engine's record in `saved`, whose trailing zeros are stripped."""
    return b"".join(
        saved[start : start + HEALTH_RECORD_BYTE_COUNT].ljust(ENGINE.itemsize, b"\0")
        for start in range(0, len(saved), HEALTH_RECORD_BYTE_COUNT)
    )
