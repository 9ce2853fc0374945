"""Trains each type's in-flight baseline from recorded flights, on the samples that scoring would use."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from msgspec import structs
from numpy.typing import NDArray

from enginewatch.models import transient
from enginewatch.models.bundle import UNTYPED
from enginewatch.models.compiled import Floats
from enginewatch.processors.flight.preprocessing import preprocess_flight
from enginewatch.processors.flight.records import ANTI_ICE, LOG_DELTA, LOG_THETA, MACH
from enginewatch.processors.flight.run_state import (
    MIN_LIT_EGT_C,
    RUNNING_N1_PCT,
    RUNNING_N2_PCT,
    START_SETTLING_S,
)
from enginewatch.processors.flight.state import NEW_FLIGHT_GAP_S
from enginewatch.processors.schema.channels import BASELINE_CHANNEL_COUNT, EGT, GAS_PATH_CHANNEL_COUNT, N1, N2
from enginewatch.processors.schema.messages import Frame, Report
from enginewatch.processors.training.datasets import resolve_family
lazy from enginewatch.processors.training.sister_prior import train_sister_prior

FOLD_SEGMENT_S = 300.0  # cross-validation group duration if there are under `MAX_FOLD_COUNT` flights
MAX_ROW_COUNT = 400_000
N1_SPIKE_PCT = 10.0  # a real spool speed cannot rise and fall by this amount within two samples


class Recording(NamedTuple):
    """Rows of running engines, at most one for each engine and second."""

    flight_indexes: NDArray[np.intp]
    time_s: Floats
    terms: Floats
    readings: Floats

    def decimate_rows(self, start: int, stride: int) -> Recording:
        """Return a copy of every `stride`th row from index `start`."""
        return Recording(*(column[start::stride].copy() for column in self))  # type: ignore[arg-type]


@dataclass
class RecordingSample:
    """An evenly spaced sample of one engine type's running seconds, with at most `MAX_ROW_COUNT` rows."""

    running_time_s: int = 0
    flight_count: int = 0
    aircraft: set[str] = field(default_factory=set)
    stride: int = 1
    blocks: list[Recording] = field(default_factory=list)

    def add_flight(self, aircraft: str, recordings: Iterable[Recording]) -> None:
        """Add the `recordings` of one flight of `aircraft`, and halve the sample whenever it is too large."""
        for recording in recordings:
            recording.flight_indexes[:] = self.flight_count
            self.blocks.append(recording.decimate_rows(-self.running_time_s % self.stride, self.stride))
            self.running_time_s += len(recording.time_s)
            while self.running_time_s > MAX_ROW_COUNT * self.stride:
                self.blocks, self.stride = [self.concatenate_rows().decimate_rows(0, 2)], 2 * self.stride
        self.flight_count += 1
        self.aircraft.add(aircraft)

    def concatenate_rows(self) -> Recording:
        """Return the whole sample."""
        return Recording(*map(np.concatenate, zip(*self.blocks, strict=True)))


def sample_recordings(flights: Iterable[list[Frame]]) -> dict[str, RecordingSample]:
    """Return a sample of `flights` for each engine type. A missing type maps to `UNTYPED`."""
    samples = defaultdict[str, RecordingSample](RecordingSample)
    spellings: dict[str, str] = {}
    types: dict[tuple[str, int], str] = {}
    for flight in flights:
        aircraft, by_type = flight[0].aircraft, defaultdict[str, list[Recording]](list)
        types |= {(aircraft, e.position): e.type.strip() for frame in flight for e in frame.engines if e.type}
        for position, recording in _extract_engines(flight):
            type_name = resolve_family(types.get((aircraft, position)) or UNTYPED, spellings)
            by_type[type_name].append(recording)
        for type_name, recordings in by_type.items():
            samples[type_name].add_flight(aircraft, recordings)
    return samples


def extract_snapshots(flights: Iterable[list[Frame]]) -> Iterator[Report]:
    """Yield the snapshots in `flights`. They train the flight-to-flight baselines, as reports do."""
    for flight in flights:
        for snapshots in preprocess_flight(flight).snapshots.values():
            yield from (snapshot.report for snapshot in snapshots)


def split_flights(frames: Iterable[Frame]) -> Iterator[list[Frame]]:
    """Sort `frames` in memory by aircraft and time, and yield each flight."""
    return group_flights(sorted(frames, key=attrgetter("aircraft", "time")))


def group_flights(sorted_frames: Iterable[Frame]) -> Iterator[list[Frame]]:
    """Yield `sorted_frames`, split at each change of aircraft and each gap over `NEW_FLIGHT_GAP_S`."""
    flight: list[Frame] = []
    for frame in sorted_frames:
        if flight and (
            frame.aircraft != flight[-1].aircraft
            or (frame.time - flight[-1].time).total_seconds() > NEW_FLIGHT_GAP_S
        ):
            yield flight
            flight = []
        flight.append(frame)
    if flight:
        yield flight


def _extract_engines(frames: list[Frame]) -> Iterator[tuple[int, Recording]]:
    arrays = preprocess_flight(frames).arrays
    new_samples = np.flatnonzero(arrays.samples["phase"] >= 0)
    frame_of_sample = np.repeat(np.arange(len(frames)), arrays.frames["sample_count"])[new_samples]
    time_s, elapsed_s = arrays.samples["time_s"][new_samples], arrays.samples["elapsed_s"][new_samples]
    air = np.ascontiguousarray(arrays.air[[LOG_THETA, LOG_DELTA, MACH, ANTI_ICE]][:, new_samples])
    values = np.append(arrays.values, np.nan)
    for engine in np.unique(arrays.engine_of_row).tolist():
        offsets = arrays.frames["value_offsets"][frame_of_sample, engine, :GAS_PATH_CHANNEL_COUNT]
        readings = values[
            np.where(
                offsets < 0,
                -1,
                offsets + (new_samples - arrays.frames["first_sample"][frame_of_sample])[:, None],
            )
        ]
        terms = transient.compute_series_terms(elapsed_s, readings[:, N1].copy(), air)
        is_stopped = (
            (readings[:, N1] < RUNNING_N1_PCT)
            | (readings[:, N2] < RUNNING_N2_PCT)
            | (readings[:, EGT] < MIN_LIT_EGT_C)
        )
        is_usable = time_s > np.maximum.accumulate(np.where(is_stopped, time_s, -np.inf)) + START_SETTLING_S
        is_usable &= np.isfinite(terms).all(axis=1) & np.isfinite(readings[:, EGT])
        is_usable &= ~_detect_spikes(readings[:, N1])  # a spike would widen the baseline's valid range
        rows = np.flatnonzero(is_usable)[np.unique(np.floor(time_s[is_usable]), return_index=True)[1]]
        if len(rows):
            flight_indexes, outputs = np.zeros(len(rows), np.intp), readings[rows, :BASELINE_CHANNEL_COUNT]
            yield engine + 1, Recording(flight_indexes, time_s[rows], terms[rows], outputs)


def _detect_spikes(n1_pct: Floats) -> NDArray[np.bool_]:
    """Return a mask of the `n1_pct` samples over `N1_SPIKE_PCT` outside the range of their neighbours.

    >>> _detect_spikes(np.array([85.0, 85, 136, 85, 70, 55, 55])).nonzero()[0].tolist()
    [2]
    """
    padded = np.pad(n1_pct, 1, constant_values=np.nan)
    minimum, maximum = np.fmin(padded[:-2], padded[2:]), np.fmax(padded[:-2], padded[2:])
    return (n1_pct > maximum + N1_SPIKE_PCT) | (n1_pct < minimum - N1_SPIKE_PCT)


def train_flight_baseline(
    sample: RecordingSample, flights: Iterable[list[Frame]] = ()
) -> transient.FlightBaseline | None:
    """Return the baseline fitted to `sample`, or None if its running time is too short.

    The baseline has a sister prior if the same aircraft have enough `flights`.
    """
    if sample.running_time_s < transient.MIN_TRAINING_DURATION_S:
        return None
    rows, has_enough_flights = sample.concatenate_rows(), sample.flight_count >= transient.MAX_FOLD_COUNT
    baseline = transient.fit_flight_baseline(
        rows.terms,
        rows.readings,
        rows.flight_indexes if has_enough_flights else (rows.time_s // FOLD_SEGMENT_S).astype(np.intp),
        {
            "flights": sample.flight_count,
            "aircraft": len(sample.aircraft),
            "engine_hours": round(sample.running_time_s / 3600, 1),
            "held_out": "flights" if has_enough_flights else "5 min stretches",
        },
    )
    prior = train_sister_prior(flight for flight in flights if flight[0].aircraft in sample.aircraft)
    return structs.replace(baseline, sister_prior=prior)
