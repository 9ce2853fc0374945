"""Reduces the scores of frames to a flight trace, and removes EGT spikes."""

from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from enginewatch.agent.presentation.flights import TRACE_INTERVAL_S
from enginewatch.agent.presentation.readings import (
    NO_READINGS,
    Floats,
    Readings,
    concatenate_readings,
    merge_intervals,
    screen_columns,
)
from enginewatch.agent.storage.decoding import ScoreLine
from enginewatch.processors.ingest.sample_arrays import (
    SAMPLE_ARRAY_TYPES,
    concatenate_samples,
    number_samples,
)

SCORED_FIELDS = ("egt_trend_c", "fuel_flow_deviation_pct", "n2_deviation_pct")
INPUT_FIELDS = (
    "n1_pct", "n2_pct", "fuel_flow_kg_h", "oil_pressure_psi", "oil_temp_c", "vibration", "core_vibration",
    "altitude_ft",
)  # fmt: skip
SAMPLED_FIELDS = ("egt_residual_c", "is_on_ground", *SCORED_FIELDS, *INPUT_FIELDS)
PLOTTED_SCORE_FIELDS = ("egt_c", "egt_expected_c", *SCORED_FIELDS)
TRACED_FIELDS = (*PLOTTED_SCORE_FIELDS, *INPUT_FIELDS, "is_on_ground")
# The stored layout of `traces.samples`. A change needs a migration.
TRACE_DTYPE = np.dtype([("time_s", "<f8"), *((name, "<f4") for name in ("egt_c", *SAMPLED_FIELDS))])

MIN_SPIKE_C = 20.0
MAX_SPIKE_DURATION_S = 1.01  # recorders repeat one reading for up to a second
MAX_NEIGHBOUR_GAP_S = 5.0
CARRIED_PERIOD_S = 2 * MAX_NEIGHBOUR_GAP_S + MAX_SPIKE_DURATION_S

get_plotted_samples = attrgetter(*PLOTTED_SCORE_FIELDS)


class _Clock(NamedTuple):
    """The times of every `stride`-th sample of a frame, from `first_index` on."""

    start_s: float
    rate_hz: float
    first_index: int
    stride: int
    sample_count: int


class FrameSamples:
    """Accumulates one engine's frames, so that short frames share one conversion to arrays."""

    def __init__(self) -> None:
        self._egt_parts: list[Any] = []
        self._egt_clocks: list[_Clock] = []
        # For each frame with a trace: the selected samples of `TRACED_FIELDS`, and their clock.
        self._traced_parts: list[list[Any]] = []
        self._traced_clocks: list[_Clock] = []

    def add_frame(self, score: ScoreLine) -> None:
        """Append the samples of the frame's `score`, which are lists or arrays."""
        egts_c, start_s, rate_hz = _get_samples(score.egt_c), score.time.timestamp(), score.rate_hz
        self._egt_parts.append(egts_c)
        self._egt_clocks.append(_Clock(start_s, rate_hz, 0, 1, len(egts_c)))
        if (trace := score.trace) is None:
            return
        selection = slice(round(trace.offset_s * rate_hz), None, max(round(trace.interval_s * rate_hz), 1))
        indexes = range(len(egts_c))[selection]
        columns = [
            *(_get_samples(samples)[selection] for samples in get_plotted_samples(score)),
            *(_get_samples(trace.readings.get(name)) for name in INPUT_FIELDS),
            [score.phase == "ground"] * len(indexes),
        ]
        missing = [None] * len(indexes)
        self._traced_parts.append([column if len(column) == len(indexes) else missing for column in columns])
        self._traced_clocks.append(_Clock(start_s, rate_hz, indexes.start, indexes.step, len(indexes)))

    def build_egt_readings(self) -> Readings:
        """Return every EGT sample."""
        return screen_columns(
            _compute_times_s(self._egt_clocks), {"egt_c": concatenate_samples(self._egt_parts)}
        )

    def build_trace(self, egt_readings: Readings) -> Readings:
        """Return a row for each `TRACE_INTERVAL_S`, with the highest of `egt_readings` in that interval."""
        sampled = NO_READINGS
        if self._traced_parts:
            arrays = map(concatenate_samples, zip(*self._traced_parts, strict=True))
            columns = dict(zip(TRACED_FIELDS, arrays, strict=True))
            columns["egt_residual_c"] = columns.pop("egt_c") - columns.pop("egt_expected_c")
            sampled = screen_columns(_compute_times_s(self._traced_clocks), columns)
        return merge_traces([merge_intervals(egt_readings, TRACE_INTERVAL_S), sampled])


def _get_samples(value: Any) -> Any:
    return value if isinstance(value, SAMPLE_ARRAY_TYPES) else []


def _compute_times_s(clocks: list[_Clock]) -> Floats:
    table = np.array(clocks).reshape(-1, len(_Clock._fields))
    counts = table[:, -1].astype(int)
    starts_s, rates_hz, first_indexes, strides, _ = np.repeat(table, counts, axis=0).T
    return np.asarray(starts_s + (first_indexes + strides * number_samples(counts)) / rates_hz)


def merge_traces(parts: list[Readings]) -> Readings:
    """Return the trace whose `parts` may each have a portion of one interval."""
    return merge_intervals(concatenate_readings(parts), TRACE_INTERVAL_S)


def encode_trace(trace: Readings) -> bytes:
    """Return `trace` as records of `TRACE_DTYPE`."""
    records = np.empty(len(trace), TRACE_DTYPE)
    for name in TRACE_DTYPE.names or ():
        records[name] = trace.times_s if name == "time_s" else trace.get(name)
    return records.tobytes()


def decode_trace(data: bytes) -> Readings:
    """Return the trace in `data`, which concatenates results of `encode_trace`."""
    records = np.frombuffer(data, TRACE_DTYPE)
    columns = {name: records[name].astype(np.float64) for name in TRACE_DTYPE.names or ()}
    return merge_traces([Readings(columns.pop("time_s"), columns)])


def find_spikes(times_s: Floats, egts_c: Floats) -> NDArray[np.bool_]:
    """Return a mask of those of `egts_c` that are a single reading `MIN_SPIKE_C` above its neighbours.

    >>> find_spikes(np.arange(6.0), np.array([600.0, 990, 601, 700, 760, 750])).tolist()
    [False, True, False, False, False, False]
    """
    is_near = np.diff(times_s, prepend=-np.inf, append=np.inf) <= MAX_NEIGHBOUR_GAP_S
    starts = np.flatnonzero((np.diff(egts_c, prepend=np.nan) != 0) | ~is_near[:-1])
    ends = np.append(starts, len(egts_c))[1:]
    values_c = egts_c[starts]  # one for each run of equal samples
    neighbours_c = np.fmax(
        np.where(is_near[starts], np.roll(values_c, 1), np.nan),
        np.where(is_near[ends], np.roll(values_c, -1), np.nan),
    )
    is_single = times_s[ends - 1] - times_s[starts] <= MAX_SPIKE_DURATION_S
    return np.repeat(is_single & (values_c - neighbours_c > MIN_SPIKE_C), ends - starts)


def remove_spikes(earlier: Readings, current: Readings) -> tuple[Readings, Readings]:
    """Return the EGT samples of `current` that are not spikes, and the `earlier` samples for the next call.

    The last reading has only one neighbour yet. If that makes it a spike, the next call judges it again.
    """
    current = current.select(~np.isnan(current.get("egt_c")))
    if not len(current):
        return current, earlier
    first_s, last_s = current.times_s[[0, -1]].tolist()
    earlier = earlier.select_period(first_s - CARRIED_PERIOD_S, first_s)
    samples = concatenate_readings([earlier, current])
    is_spike, is_judged = find_spikes(samples.times_s, samples.get("egt_c")), samples.times_s >= first_s
    if len(earlier):
        is_judged |= (samples.get("egt_c") == earlier.get("egt_c")[-1]) & (
            samples.times_s >= earlier.times_s[-1] - MAX_SPIKE_DURATION_S
        )
    return samples.select(is_judged & ~is_spike), samples.select_period(last_s - CARRIED_PERIOD_S, last_s)
