"""Serializes one aircraft's state losslessly as MessagePack, prefixed with the format version."""

from collections.abc import Iterable

import msgspec

from enginewatch.errors import UserError
from enginewatch.processors.flight.state import ENGINE, FLIGHT
from enginewatch.processors.ingest.aircraft import AircraftState
from enginewatch.processors.schema.outputs import TRACK_COUNT, TRENDED_PHASE_COUNT
from enginewatch.processors.state.format_2 import migrate_format_2
from enginewatch.processors.state.saved_state import (
    HEALTH_BYTE_COUNT,
    CorruptStateError,
    SavedState,
    check_flight_lengths,
    check_length,
    read_track_layout,
)
lazy from enginewatch.processors.state.format_1 import decode_format_1

FORMAT_VERSION = 3

_encode = msgspec.msgpack.Encoder().encode
# The last item is the total length of the tracks and the health array, whose own lengths vary.
_decode = msgspec.msgpack.Decoder(tuple[int, AircraftState, list[bytes | None], bytes, int]).decode
_decode_parts = msgspec.msgpack.Decoder(list[msgspec.Raw]).decode


def encode_state(aircraft: AircraftState, tracks: list[memoryview | None], health: bytes) -> bytes:
    """Return `aircraft`, its `tracks` and its `health` records in the current format."""
    return _encode((FORMAT_VERSION, aircraft, tracks, health, _count_bytes(tracks, health)))


def decode_state(name: str, saved: bytes) -> SavedState:
    """Decode `saved`, in any supported format version. Error messages include the aircraft `name`."""
    try:
        version = msgspec.msgpack.decode(_decode_parts(saved)[0], type=int)
        if version > FORMAT_VERSION:
            raise UserError(
                f"The saved state of {name} has format {version}, and this enginewatch reads up to "
                f"{FORMAT_VERSION}. It was written by a newer version: run that version or a later one."
            )
        state = decode_format_1(saved) if version == 1 else _decode_records(saved)
        track_count = TRACK_COUNT if version > 2 else TRENDED_PHASE_COUNT
        if len(state.tracks) != track_count:
            raise CorruptStateError(f"Expected {track_count} tracks, found {len(state.tracks)}")
    except (msgspec.DecodeError, IndexError, CorruptStateError) as error:
        raise UserError(f"The saved state of {name} is damaged: {error}") from error
    return state


def _count_bytes(tracks: Iterable[bytes | memoryview | None], health: bytes) -> int:
    return sum(map(len, filter(None, tracks)), len(health))


def _decode_records(saved: bytes) -> SavedState:
    """Decode `saved`, which has format 2 or later, and check the lengths of its records."""
    version, aircraft, tracks, health, expected_byte_count = _decode(saved)
    if (byte_count := _count_bytes(tracks, health)) != expected_byte_count:
        raise CorruptStateError(f"Its records have {byte_count} bytes, expected {expected_byte_count}")
    if version == 2:
        aircraft, tracks, health = migrate_format_2(SavedState(aircraft, tracks, health))
    check_length("The health array", health, range(HEALTH_BYTE_COUNT + 1))
    for track in filter(None, tracks):
        read_track_layout(track)
    if flight := aircraft.flight:
        check_flight_lengths(flight.flight_record, flight.engine_records, FLIGHT, ENGINE)
        if flight.late_flight_record or flight.late_engine_records:
            check_flight_lengths(flight.late_flight_record, flight.late_engine_records, FLIGHT, ENGINE)
    return SavedState(aircraft, tracks, health)
