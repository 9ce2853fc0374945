"""Decodes state format 1 and migrates it to the current format."""

import re
from datetime import UTC, datetime
from functools import cache

import msgspec
import numpy as np
from msgspec import Struct, structs

from enginewatch.models.physics.gas_path import MIN_CHANNELS
from enginewatch.models.record_migration import RecordMigration
from enginewatch.processors.alerts.lines import make_alert_key
from enginewatch.processors.health import records as health_records
from enginewatch.processors.ingest.acars.receiver import ReassemblyState
from enginewatch.processors.ingest.aircraft import (
    AircraftState,
    EngineInstallation,
    FlightState,
    HealthSummary,
    OpenAlert,
    Timeline,
)
from enginewatch.processors.schema.health import compute_alert_flags
from enginewatch.processors.schema.messages import MAX_ENGINES
from enginewatch.processors.schema.outputs import INSPECTION_REQUIRED_KINDS, Alert
from enginewatch.processors.state import layouts_1, renames_1
from enginewatch.processors.state.flight_1 import join_in_flight_shifts, migrate_flight
from enginewatch.processors.state.mechanical_1 import migrate_mechanical
from enginewatch.processors.state.saved_state import (
    CorruptStateError,
    SavedState,
    check_length,
)
from enginewatch.processors.trend.drift import MAX_SETTLING_READING_COUNT
from enginewatch.processors.trend.records import SETTLING_REPORT_COUNT
from enginewatch.processors.trend.state import TRACK
from enginewatch.processors.trend.track_pool import find_track_words

# Format 1 stores an exceedance's peak and limit only in its summary.
PEAK_PATTERN = re.compile(r"reached (-?[\d.]+)")
EGT_LIMITS = {"continuous limit": "egt_continuous_c", "start limit": "egt_start_c"}
TRACK_LAYOUTS = {layout.itemsize: layout for layout in map(layouts_1.make_track_layout, range(5))}
HEALTH_MIGRATION = RecordMigration(layouts_1.HEALTH, health_records.ENGINE, renames_1.HEALTH)


class OpenAlert1(Struct, array_like=True):
    line: Alert
    sources: list[str]


class Aircraft1(Struct, array_like=True, forbid_unknown_fields=True):
    latest_s: float
    fingerprints: bytearray
    engines: tuple[
        EngineInstallation | None,
        EngineInstallation | None,
        EngineInstallation | None,
        EngineInstallation | None,
    ]
    installation_count: int
    past_engines: dict[str, int]
    alerts: dict[str, OpenAlert1]
    health_alerts: dict[str, OpenAlert1]
    assembly: ReassemblyState | None
    last_washes: dict[int, tuple[float, str]]
    flight: tuple[bytes, bytes, list[float], dict[int, tuple[float, float]], dict[int, HealthSummary]] | None


_decode = msgspec.msgpack.Decoder(tuple[int, Aircraft1, list[bytes | None], bytes]).decode


def decode_format_1(saved: bytes) -> SavedState:
    """Return the state in `saved`, migrated. Raises `CorruptStateError` or `msgspec.DecodeError`."""
    _, old, saved_tracks, saved_health = _decode(saved)
    tracks = [None if track is None else _read_track(track) for track in saved_tracks]
    _check_health(saved_health, [track for track in tracks if track is not None])
    aircraft = AircraftState(
        latest_s=old.latest_s,
        fingerprints=old.fingerprints,
        engines=list(old.engines),
        installation_count=old.installation_count,
        past_engines=old.past_engines,
        alerts=dict(_migrate_alert(*entry) for entry in old.alerts.items()),
        health_alerts=dict(_migrate_alert(*entry) for entry in old.health_alerts.items()),
        assembly=old.assembly,
        last_washes=old.last_washes,
        mechanical=migrate_mechanical(tracks),
    )
    if old.flight:
        flight_record, engine_records = migrate_flight(old.flight[0], old.flight[1])
        aircraft.flight = FlightState(flight_record, engine_records, *old.flight[2:])
        join_in_flight_shifts(aircraft.alerts)
    if np.isfinite(old.latest_s):
        aircraft.last_message_time = datetime.fromtimestamp(old.latest_s, UTC)
        aircraft.timeline = Timeline(reports=[old.latest_s] * 2, complete_after_s=old.latest_s)
    health = HEALTH_MIGRATION.convert(saved_health.ljust(MAX_ENGINES * layouts_1.HEALTH.itemsize, b"\0"))
    health.view(health_records.ENGINE)["alert_flags"][:, 0] = compute_alert_flags(
        alert.line for alert in aircraft.alerts.values()
    )
    return SavedState(
        aircraft, [None if track is None else _migrate_track(track) for track in tracks], health.tobytes()
    )


def _read_track(saved: bytes) -> np.void:
    check_length("A track", saved, TRACK_LAYOUTS)
    track: np.void = np.frombuffer(saved, TRACK_LAYOUTS[len(saved)])[0]
    if track["engines"] != len(track["installation"]):
        raise CorruptStateError(f"A track of {track['engines']} engines has only {len(saved)} bytes")
    return track


def _migrate_track(old: np.void) -> bytes:
    engine_count = int(old["engines"])
    converted = _get_track_migration(engine_count).convert(old.tobytes())[0]
    (track,) = converted.view(TRACK)
    track["channel_count"] = MIN_CHANNELS
    counts = track["engines"]["valid_report_count"][:, None]  # format 1 stopped counting once settled
    track["filter"]["reading_count"][:, :MIN_CHANNELS] = np.where(
        counts < SETTLING_REPORT_COUNT, counts, MAX_SETTLING_READING_COUNT
    )
    return bytes(
        converted.view(np.uint32)[find_track_words(engine_count, MIN_CHANNELS, bool(track["model_id"]))]
    )


@cache
def _get_track_migration(engine_count: int) -> RecordMigration:
    return RecordMigration(layouts_1.make_track_layout(engine_count), TRACK, renames_1.TRACK)


def _check_health(saved: bytes, tracks: list[np.void]) -> None:
    """Raise `CorruptStateError` if the health array `saved` has an invalid length or is truncated.

    Format 1 strips trailing zeros, so truncation is detectable only as a zero in a field that cannot be zero.
    """
    max_length = MAX_ENGINES * layouts_1.HEALTH.itemsize
    check_length("The health array", saved, range(max_length + 1))
    engines = np.frombuffer(saved.ljust(max_length, b"\0"), layouts_1.HEALTH)
    is_installed, margins = engines["installation"] != 0, engines["margin"]
    has_levels = engines["memory"]["first"].any(axis=1) | (engines["classified"] != 0)
    if (
        saved.endswith(b"\0")
        or any(not is_installed[np.flatnonzero(track["installation"])].all() for track in tracks)
        or (is_installed & ~has_levels).any()
        or ((margins["time_s"] != 0) & (margins["flight_variance"] < 1)).any()
    ):
        raise CorruptStateError(f"The health array is truncated at {len(saved)} bytes")


def _migrate_alert(key: str, old: OpenAlert1) -> tuple[str, OpenAlert]:
    line = old.line
    if line.kind not in INSPECTION_REQUIRED_KINDS:
        return key, OpenAlert(line, old.sources)
    if key.endswith("/egt_c"):
        limits = [limit for text, limit in EGT_LIMITS.items() if text in line.summary]
        default_limit = "egt_start_c" if line.kind == "hot_start" else "egt_takeoff_c"
        key = make_alert_key(line.position, line.kind, limits[0] if limits else default_limit)
    peak = PEAK_PATTERN.search(line.summary)
    line = structs.replace(line, count=1, peak=float(peak[1]) if peak else None)
    return key, OpenAlert(line, old.sources, line.time.timestamp())
