"""Recorded flights held as arrays, from which frames are cut with faults, gaps or fewer engines."""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import asdict, replace
from numpy.lib.stride_tricks import sliding_window_view

from enginewatch.agent.batch.history import create_deduplicator, decode_messages
from enginewatch.agent.config.settings import Settings
from enginewatch.agent.readers.files import read_chunks
from enginewatch.processors.schema.messages import Frame
from tests.support.flights import concatenate_frames

AIRBORNE_MACH, FLIGHT_MACH = 0.2, 0.3


class Fault(NamedTuple):
    """A step on the engine at `index` in a frame's list of engines."""

    index: int
    egt_c: float
    fuel_flow_pct: float = 0.0


def _map_samples(frame: Frame, function: Any) -> Frame:
    def map_struct(struct: Any) -> Any:
        arrays = {
            k: v for k, v in asdict(struct).items() if isinstance(v, list | np.ndarray) and k != "engines"
        }
        return replace(struct, **{name: function(values) for name, values in arrays.items()})

    mapped: Frame = replace(map_struct(frame), engines=list(map(map_struct, frame.engines)))
    return mapped


class Recording:
    """One contiguous recording. `frame` has arrays in place of lists."""

    def __init__(self, frames: Sequence[Frame]) -> None:
        self.frame: Any = _map_samples(
            concatenate_frames(frames), lambda values: np.array(values, np.float32)
        )
        self.sample_count, self.rate_hz = len(self.frame.mach), round(self.frame.rate_hz)
        self.is_flight = bool(np.nanmax(self.frame.mach) > FLIGHT_MACH)

    def cut_frame(self, start: int, end: int, engines: Sequence[int], fault: Fault | None = None) -> Frame:
        """Return the samples `start` to `end` of the `engines` (indexes), renumbered from 1, with `fault`."""
        selected = [replace(self.frame.engines[index], position=n) for n, index in enumerate(engines, 1)]
        if fault:
            engine = selected[fault.index]
            engine.egt_c = engine.egt_c + fault.egt_c
            engine.fuel_flow_kg_h = engine.fuel_flow_kg_h * (1 + fault.fuel_flow_pct / 100)
        frame = replace(
            self.frame, engines=selected, time=self.frame.time + timedelta(seconds=start / self.rate_hz)
        )
        return _map_samples(frame, lambda values: values[start:end].tolist())

    def find_steady_indexes(self) -> list[int]:
        """Return the seconds that end an airborne minute with every N1 above 70% and within a 2% range."""
        minutes = sliding_window_view([e.n1_pct[:: self.rate_hz] for e in self.frame.engines], 61, axis=1)
        is_steady = (np.ptp(minutes, axis=2).max(axis=0) < 2) & (minutes.min(axis=(0, 2)) > 70)
        is_steady &= self.frame.mach[:: self.rate_hz][:-60] > AIRBORNE_MACH
        return [self.rate_hz * (second + 60) for second in np.flatnonzero(is_steady).tolist()]

    def find_range_before_descent(self) -> tuple[int, int, int]:
        """Return the sample indexes of lift-off, of the top of descent and of touchdown."""
        airborne = np.flatnonzero(self.frame.mach > AIRBORNE_MACH)
        altitude_ft = self.frame.altitude_ft[: airborne[-1]]
        return airborne[0], np.flatnonzero(altitude_ft > np.nanmax(altitude_ft) - 500)[-1], airborne[-1]


def read_recordings(directory: Path) -> Iterator[Recording]:
    """Yield the recordings of the one aircraft in `directory`, as `replay` reads them."""
    settings, frames, end = Settings().input, list[Frame](), None
    chunks = read_chunks(sorted(directory.glob("*.mat")), settings, None, None)
    for frame in decode_messages(chunks, create_deduplicator(settings, print)):
        assert isinstance(frame, Frame)
        serials = [engine.serial for engine in frame.engines]
        if frames and (frame.time != end or serials != [engine.serial for engine in frames[0].engines]):
            yield Recording(frames)
            frames = []
        frames.append(frame)
        end = frame.time + timedelta(seconds=len(frame.mach or ()) / frame.rate_hz)
    yield Recording(frames)
