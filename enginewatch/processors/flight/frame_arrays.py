"""Converts frames to arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import chain, compress
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from enginewatch.models.compiled import Floats, Records
from enginewatch.processors.flight.records import (
    AIR_ROW_COUNT,
    AIRCRAFT_FIELD_COUNT,
    AIRCRAFT_FIELDS,
    ANTI_ICE,
    FRAME,
    NO_PHASE,
    SAMPLE,
)
from enginewatch.processors.flight.sensors import SWITCH_CHANNELS
from enginewatch.processors.ingest.frame_fingerprints import compute_fingerprints
from enginewatch.processors.ingest.sample_arrays import SAMPLE_ARRAY_TYPES, concatenate_samples
from enginewatch.processors.schema.channels import CHANNEL_NAMES, parse_switch
from enginewatch.processors.schema.messages import Frame, count_frame_samples
from enginewatch.processors.schema.outputs import PHASE_INDEX

_get_channels = attrgetter(*CHANNEL_NAMES)


@dataclass(slots=True)
class FrameArrays:
    """A batch's frames as arrays.

    A frame row is one engine in one frame. Preprocessing fills `samples` and `medians`.
    """

    frames: Records
    samples: Records
    air: Floats  # one column per sample
    values: Floats  # all the engines' arrays, concatenated
    medians: Floats  # the median of each value and its two predecessors
    frame_of_row: NDArray[np.intp]
    engine_of_row: NDArray[np.intp]
    output_count: int  # the total sample count of all frame rows
    fingerprints: list[bytes]  # indexed by frame


def build_frame_arrays(frames: Sequence[Frame]) -> FrameArrays:
    """Return the non-empty sequence `frames` as arrays."""
    engine_lists = [frame.engines for frame in frames]
    engines = list(chain.from_iterable(engine_lists))
    frame_of_row = np.repeat(np.arange(len(frames)), list(map(len, engine_lists)))
    engine_of_row = np.array([engine.position - 1 for engine in engines])
    lengths = list(map(count_frame_samples, frames))

    table = np.zeros(len(frames), FRAME)
    table["start_s"] = list(map(datetime.timestamp, [frame.time for frame in frames]))
    table["rate_hz"] = [frame.rate_hz for frame in frames]
    table["given_phase"] = [PHASE_INDEX[frame.phase] if frame.phase else NO_PHASE for frame in frames]
    table["sample_count"] = lengths
    table["first_sample"] = _compute_offsets(table["sample_count"])

    row_lengths = table["sample_count"][frame_of_row]
    fields = list(chain.from_iterable(map(_get_channels, engines)))
    for channel in SWITCH_CHANNELS:  # a single value applies to every sample
        fields[channel :: len(CHANNEL_NAMES)] = [
            field if field is None or type(field) in SAMPLE_ARRAY_TYPES else [field] * length
            for field, length in zip(fields[channel :: len(CHANNEL_NAMES)], row_lengths.tolist(), strict=True)
        ]
    is_array = [type(field) in SAMPLE_ARRAY_TYPES for field in fields]
    sizes = np.array(is_array).reshape(len(engines), -1) * row_lengths[:, None]
    values = concatenate_samples(list(compress(fields, is_array)))
    table["value_offsets"] = table["output_offsets"] = -1
    offsets = _compute_offsets(sizes.ravel()).reshape(sizes.shape)
    table["value_offsets"][frame_of_row, engine_of_row] = np.where(sizes, offsets, -1)
    table["output_offsets"][frame_of_row, engine_of_row] = _compute_offsets(row_lengths)

    air = np.full((AIR_ROW_COUNT, sum(lengths)), np.nan)
    for row, name in enumerate(AIRCRAFT_FIELDS):
        parts = list(map(attrgetter(name), frames))
        if any(part is not None for part in parts):
            expand = _expand_numbers if row < ANTI_ICE else _expand_switches
            air[row] = concatenate_samples(list(map(expand, parts, lengths, strict=True)))
    samples = np.zeros(air.shape[1], SAMPLE)
    return FrameArrays(
        table,
        samples,
        air,
        values,
        np.empty_like(values),
        frame_of_row,
        engine_of_row,
        int(row_lengths.sum()),
        compute_fingerprints(frames, _sum_bits(table, air, values)),
    )


def _sum_bits(table: Records, air: Floats, values: Floats) -> NDArray[np.uint64]:
    """Return a row for each frame of `table`, with a checksum of each of its arrays in `air` and `values`."""
    air_sums = np.add.reduceat(air[:AIRCRAFT_FIELD_COUNT].view(np.uint64), table["first_sample"], axis=1)
    offsets = table["value_offsets"].reshape(len(table), -1)
    starts = np.sort(offsets[offsets >= 0])
    sums = np.zeros(offsets.shape, np.uint64)
    sums[offsets >= 0] = np.add.reduceat(values.view(np.uint64), starts)[
        starts.searchsorted(offsets[offsets >= 0])
    ]
    return np.ascontiguousarray(np.hstack([air_sums.T, sums]))


def _compute_offsets(lengths: Any) -> Any:
    return np.cumsum(lengths) - lengths


def _expand_numbers(array: Any, length: int) -> Any:
    return [None] * length if array is None else array


def _expand_switches(switches: Any, length: int) -> Any:
    if type(switches) is np.ndarray:
        return switches
    if type(switches) is not list:
        return [parse_switch(switches)] * length
    return list(map({switch: parse_switch(switch) for switch in set(switches)}.__getitem__, switches))
