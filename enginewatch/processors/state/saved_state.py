"""The parts of one aircraft's saved state, and their lengths in the current format."""

from collections.abc import Container
from typing import NamedTuple

import numpy as np

from enginewatch.models.physics.gas_path import MAX_CHANNELS
from enginewatch.processors.health.records import ENGINE
from enginewatch.processors.ingest.aircraft import AircraftState
from enginewatch.processors.schema.messages import MAX_ENGINES
from enginewatch.processors.trend.state import HEADER
from enginewatch.processors.trend.track_pool import Layout, find_track_words


def read_track_layout(saved: bytes) -> Layout:
    """Return the layout of the track `saved`. Raise `CorruptStateError` if its length differs."""
    (header,) = np.frombuffer(saved.ljust(HEADER.itemsize, b"\xff"), HEADER, 1)
    engine_count, channel_count = int(header["engine_count"]), int(header["channel_count"])
    if not (0 <= engine_count <= MAX_ENGINES and 0 <= channel_count <= MAX_CHANNELS):
        raise CorruptStateError(f"A track has {engine_count} engines and {channel_count} channels")
    # A track whose bundle has all its channels is shorter.
    full_length = 4 * len(find_track_words(engine_count, channel_count, False))
    layout = engine_count, channel_count, bool(header["model_id"]) and len(saved) != full_length
    check_length("A track", saved, [4 * len(find_track_words(*layout))])
    return layout


HEALTH_BYTE_COUNT = MAX_ENGINES * ENGINE.itemsize


class SavedState(NamedTuple):
    aircraft: AircraftState
    tracks: list[bytes | None]  # indexed like a row of `StateStore.track_indexes`
    health: bytes


class CorruptStateError(Exception):
    """Saved state does not match the layout of its format."""


def check_length(name: str, saved: bytes, valid_lengths: Container[int]) -> None:
    """Raise `CorruptStateError`, naming the part `name`, unless `saved` has one of `valid_lengths`."""
    if len(saved) not in valid_lengths:
        raise CorruptStateError(f"{name} has an invalid length of {len(saved)} bytes")


def check_flight_lengths(
    flight_record: bytes,
    engine_records: bytes,
    flight_layout: np.dtype[np.void],
    engine_layout: np.dtype[np.void],
) -> None:
    """Check `flight_record` and `engine_records` against the layouts for their engine count."""
    check_length("The flight record", flight_record, [flight_layout.itemsize])
    engine_count = int.from_bytes(flight_record[:8], "little")
    check_length("The in-flight engine array", engine_records, [engine_count * engine_layout.itemsize])
