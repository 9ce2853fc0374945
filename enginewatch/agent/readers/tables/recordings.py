"""Builds frames from the rows of a recorder export."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, groupby, pairwise
from operator import itemgetter
from typing import Any

import msgspec
import numpy as np

from enginewatch.agent.readers.chunks import NumberedLine, encode_unreadable_row
from enginewatch.agent.readers.frames import compute_frame_length
from enginewatch.agent.readers.mapping import format_mapping_hint
from enginewatch.agent.readers.tables.column_names import ENGINE_SWITCH_BY_AIRCRAFT_FIELD
from enginewatch.agent.readers.tables.grouping import CONSTANT_FIELDS, merge_simultaneous_rows
from enginewatch.agent.readers.tables.row_blocks import (
    AIRCRAFT,
    NAMED_PHASE_FIELD,
    US_PER_S,
    Floats,
    Integers,
    RowBlock,
    RowSchema,
    Values,
    align_blocks,
    concatenate_blocks,
    decode_times,
    fill_missing,
    find_run_starts,
)
from enginewatch.agent.readers.tables.timing import (
    MAX_CLOCK_STEP_S,
    Timing,
    assign_sample_times,
    detect_timing,
    find_groups,
)
from enginewatch.processors.ingest.notation import PHASE_SPELLINGS
from enginewatch.processors.schema.channels import parse_switch

# The timing is detected from a recording's first rows with engine values, within a larger number of any rows.
DETECTION_ROW_COUNT, MAX_DETECTION_ROW_COUNT = 500, 20_000
DUPLICATE_TIME_REASON = (
    f"An earlier row has the same time. If a second has several samples, {format_mapping_hint('rate_hz')}"
)
REPORT_ONLY_FIELDS = ("report", NAMED_PHASE_FIELD)

_encode_json = msgspec.json.Encoder().encode


def build_frames(
    blocks: Iterable[RowBlock], schema: RowSchema, rate_hz: float | None
) -> Iterator[NumberedLine]:
    """Yield `blocks`, sorted by aircraft and time, as frames at `rate_hz` or at each recording's own rate."""
    timing, duplicates = Timing(), list[RowBlock]()
    max_gap_s = max(MAX_CLOCK_STEP_S, 2 / (rate_hz or 1))
    parts = _split_recordings(merge_simultaneous_rows(blocks, schema), max_gap_s)
    for _, numbered_parts in groupby(parts, itemgetter(0)):
        recording = map(itemgetter(1), numbered_parts)
        first_rows, detection_row_count = _take_first_rows(recording)
        groups = find_groups(first_rows[:detection_row_count])
        timing = detect_timing(first_rows, groups, schema) or timing
        if rate_hz and rate_hz != timing.rate_hz:
            has_repeats = groups.sizes.max() > 1
            timing = Timing(rate_hz, clock_step_s=timing.clock_step_s or (1.0 if has_repeats else None))
        samples = assign_sample_times(chain([first_rows], recording), timing, duplicates.append)
        find_starts = partial(_find_frame_starts, schema=schema, rate_hz=timing.rate_hz)
        for rows, starts in align_blocks(samples, find_starts):
            yield from _reject_duplicates(duplicates, schema)
            yield from _encode_frames(rows, starts, schema, timing.rate_hz)
        yield from _reject_duplicates(duplicates, schema)


def copy_switches_to_engines(blocks: Iterable[RowBlock], schema: RowSchema) -> Iterator[RowBlock]:
    """Yield `blocks`, which have one engine in each row, with the row's pack and anti-ice state on it."""
    for rows in blocks:
        for field, engine_field in ENGINE_SWITCH_BY_AIRCRAFT_FIELD.items():
            if schema.has_field(field):
                states = schema.map_labels(schema.get_column(rows, field), parse_switch)
                engine_states = np.where(rows.has_engine(), states[:, None], np.nan)
                fill_missing(schema.get_column(rows, engine_field), engine_states)
        yield rows


def _split_recordings(blocks: Iterable[RowBlock], max_gap_s: float) -> Iterator[tuple[int, RowBlock]]:
    """Yield `blocks` split at each change of aircraft or gap over `max_gap_s`, numbered by recording."""
    last_aircraft, last_time_us, recording_count = np.nan, 0, 0
    for rows in blocks:
        aircraft = rows.aircraft[:, AIRCRAFT]
        is_start = np.diff(aircraft, prepend=last_aircraft) != 0
        is_start |= np.diff(rows.times_us, prepend=last_time_us) > max_gap_s * US_PER_S
        numbers = recording_count + is_start.cumsum()
        last_aircraft, last_time_us, recording_count = aircraft[-1], rows.times_us[-1], numbers[-1]
        for start, stop in pairwise([*find_run_starts(numbers).tolist(), len(rows)]):
            yield int(numbers[start]), rows[start:stop]


def _take_first_rows(recording: Iterator[RowBlock]) -> tuple[RowBlock, int]:
    """Return the first blocks of `recording` as one, and how many of its rows to detect the timing from."""
    rows = next(recording)
    while True:
        starts = find_run_starts(rows.times_us)
        engine_row_counts = rows.has_engine()[starts].any(axis=1).cumsum()
        group_count = min(
            int(engine_row_counts.searchsorted(DETECTION_ROW_COUNT)) + 1, MAX_DETECTION_ROW_COUNT
        )
        if group_count < len(starts):
            return rows, int(starts[group_count])
        if len(rows) >= MAX_DETECTION_ROW_COUNT or (block := next(recording, None)) is None:
            return rows, len(rows)
        rows = concatenate_blocks([rows, block])


def _reject_duplicates(duplicates: list[RowBlock], schema: RowSchema) -> Iterator[NumberedLine]:
    """Yield an unreadable-row message for each row of `duplicates`, and then empty that list."""
    for row in chain.from_iterable(map(schema.decode_rows, filter(None, duplicates))):
        yield row.row_number, encode_unreadable_row(DUPLICATE_TIME_REASON, _encode_json(row).decode())
    duplicates.clear()


def _find_frame_starts(samples: RowBlock, schema: RowSchema, rate_hz: float) -> Integers:
    """Return the first index of each frame. A gap ends a frame, so that each sample keeps its time."""
    is_aircraft_constant, is_engine_constant = schema.select_fields(CONSTANT_FIELDS)
    constants = np.hstack(
        [samples.aircraft[:, is_aircraft_constant], *samples.engines[:, :, is_engine_constant].swapaxes(0, 1)]
    )
    # For each sample, the last earlier one that has another value of a constant field, or -1.
    conflict_indexes = np.full(len(samples), -1)
    for column in constants.T:
        indexes = np.flatnonzero(~np.isnan(column))
        changes = np.flatnonzero(np.diff(column[indexes]))
        np.maximum.at(conflict_indexes, indexes[changes + 1], indexes[changes])

    max_sample_count, times_us = compute_frame_length(rate_hz), samples.times_us.tolist()
    starts, start = [0], 0
    for index, conflict_index in enumerate(conflict_indexes.tolist()):
        if (
            index - start == max_sample_count
            or conflict_index >= start
            or round((times_us[index] - times_us[start]) / US_PER_S * rate_hz) != index - start
        ):
            starts.append(start := index)
    return np.array(starts)


def _encode_frames(
    samples: RowBlock, starts: Integers, schema: RowSchema, rate_hz: float
) -> Iterator[NumberedLine]:
    frames = _split_columns(schema.aircraft_fields, samples.aircraft, starts, schema)
    engines_by_position = [
        _split_columns(schema.engine_fields, matrix, starts, schema)
        for matrix in samples.engines.swapaxes(0, 1)
    ]
    row_numbers, times = samples.row_numbers[starts].tolist(), decode_times(samples.times_us[starts])
    for row_number, time, frame, *engines in zip(
        row_numbers, times, frames, *engines_by_position, strict=True
    ):
        if frame.get("phase") not in PHASE_SPELLINGS:  # the monitor derives the phase if it is missing
            frame.pop("phase", None)
        frame |= {"time": time, "rate_hz": rate_hz, "engines": list(filter(None, engines))}
        yield row_number, _encode_json(frame)


def _split_columns(fields: list[str], matrix: Floats, starts: Integers, schema: RowSchema) -> list[Values]:
    """Return the values of each frame at `starts`, from `matrix`, which has a column for each of `fields`."""
    frames: list[Values] = [{} for _ in starts]
    slices = list(map(slice, starts.tolist(), [*starts[1:].tolist(), None], strict=True))
    maxima = np.fmax.reduceat(matrix, starts)  # NaN if a frame lacks the field
    for field, column, frame_maxima in zip(fields, matrix.T, maxima.T, strict=True):
        indexes = np.flatnonzero(~np.isnan(frame_maxima)).tolist()
        if indexes and field not in REPORT_ONLY_FIELDS:
            is_constant = field in CONSTANT_FIELDS
            values: list[Any] = schema.decode_column(field, frame_maxima if is_constant else column)
            for index in indexes:
                frames[index][field] = values[index] if is_constant else values[slices[index]]
    return frames
