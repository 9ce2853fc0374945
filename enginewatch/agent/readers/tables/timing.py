"""Detects the sample rate of one recording, and gives each of its samples an exact time.

The rows are merged and in time order. A group is a run of rows with equal times that could not be merged.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from statistics import fmean, median_low
from typing import NamedTuple

import numpy as np

from enginewatch.agent.readers.tables.grouping import LABEL_FIELDS, merge_rows
from enginewatch.agent.readers.tables.row_blocks import (
    US_PER_S,
    Integers,
    Mask,
    RowBlock,
    RowSchema,
    align_blocks,
    find_run_starts,
)
from enginewatch.processors.schema.messages import MAX_ENGINES

MAX_SAMPLE_INTERVAL_S = 4.0
MAX_CLOCK_STEP_S = 60.0  # a clock may have no seconds
MIN_INTERVAL_COUNT = 2
MAX_CLOCK_ERROR_SAMPLES = 2
# A row this long before a sample's time belongs to it, because exports round their times to 0.01 s or less.
MAX_ROUNDING_S, MAX_ROUNDING_PERIODS = 0.011, 0.1


class Groups(NamedTuple):
    """The groups of a block."""

    starts: Integers
    sizes: Integers
    is_clock_repeat: Mask  # the rows follow each other in the file, under a clock of whole seconds
    has_different_rows: Mask


class Timing(NamedTuple):
    """How the rows of a recording relate to its samples."""

    rate_hz: float = 1.0
    is_sparse: bool = False  # each row has only some of a sample's readings, at their own times
    clock_step_s: float | None = None  # if set, the clock repeats and each row is one sample


def is_recording(row_counts: Sequence[tuple[int, float, int]]) -> bool:
    """Return whether a table is a recorder export, given the row count of each aircraft and Unix time."""
    steps = [(b[1] - a[1], max(a[2], b[2])) for a, b in pairwise(row_counts) if a[0] == b[0]]
    short_count = sum(
        step_s <= min(MAX_SAMPLE_INTERVAL_S * count, MAX_CLOCK_STEP_S) for step_s, count in steps
    )
    # Paired reports are also seconds apart, but account for at most half of the intervals.
    return short_count >= max(MIN_INTERVAL_COUNT, 0.75 * len(steps))


def find_groups(rows: RowBlock) -> Groups:
    """Return the groups of `rows`, which must not be empty."""
    starts = find_run_starts(rows.times_us)
    sizes = np.diff(starts, append=len(rows))
    later = np.flatnonzero(rows.times_us[1:] == rows.times_us[:-1]) + 1
    row, previous = rows[later], rows[later - 1]
    row_steps = row.row_numbers - previous.row_numbers
    is_distant, is_different = np.zeros((2, len(rows)), bool)
    is_distant[later] = (row_steps <= 0) | (row_steps > MAX_ENGINES)
    is_different[later] = ~(
        np.isclose(row.aircraft, previous.aircraft, 0, 0, equal_nan=True).all(axis=1)
        & np.isclose(row.engines, previous.engines, 0, 0, equal_nan=True).all(axis=(1, 2))
    )
    is_whole_second = rows.times_us[starts] % US_PER_S == 0
    is_clock_repeat = (sizes > 1) & is_whole_second & ~np.logical_or.reduceat(is_distant, starts)
    return Groups(starts, sizes, is_clock_repeat, np.logical_or.reduceat(is_different, starts))


def detect_timing(rows: RowBlock, groups: Groups, schema: RowSchema) -> Timing | None:
    """Return the timing of the recording that starts with the `groups` of `rows`, or None if too few."""
    times_us = rows.times_us[groups.starts]
    intervals_s = (np.diff(times_us) / US_PER_S).tolist()
    if intervals_s and (groups.is_clock_repeat & groups.has_different_rows).any():
        step_s = median_low(intervals_s)
        steps = [
            pair for pair in zip(intervals_s, groups.sizes.tolist(), strict=False) if pair[0] <= 3 * step_s
        ]
        steps = steps[len(steps) > 1 :]  # a recording may start in the middle of a clock step
        rate_hz = sum(size for _, size in steps) / sum(interval_s for interval_s, _ in steps)
        return Timing(_round_rate(rate_hz), clock_step_s=step_s)
    sample_indexes = _find_fastest_channel(rows[groups.starts], schema)
    # The median ignores dropouts, in which a channel misses rows that it usually has.
    if len(row_steps := np.diff(sample_indexes)) > MIN_INTERVAL_COUNT:
        channel_intervals_s = np.diff(times_us[sample_indexes]) / US_PER_S
        is_regular = channel_intervals_s < 1.5 * median_low(channel_intervals_s.tolist())
        if row_steps[is_regular].mean() > 1.1 and (
            rate_hz := _estimate_rate_hz(channel_intervals_s.tolist())
        ):
            return Timing(rate_hz, is_sparse=True)
    rate_hz = _estimate_rate_hz(intervals_s)
    return Timing(rate_hz) if rate_hz else None


def _find_fastest_channel(rows: RowBlock, schema: RowSchema) -> Integers:
    """Return the indexes in `rows` of the engine reading that occurs most often, and then earliest."""
    is_reading = ~np.isnan(rows.engines) & ~schema.select_fields(LABEL_FIELDS)[1]
    channels = is_reading.reshape(len(rows), -1).T
    return np.flatnonzero(max(channels, key=lambda channel: (channel.sum(), channel.tobytes())))


def _estimate_rate_hz(intervals_s: list[float]) -> float:
    short_intervals_s = [interval_s for interval_s in intervals_s if 0 < interval_s <= MAX_SAMPLE_INTERVAL_S]
    if not short_intervals_s:
        return 0.0
    median_s = median_low(short_intervals_s)
    # At 16 Hz, timestamps rounded to 0.01 s give uneven intervals, so use the mean.
    rate_hz = 1 / fmean(s for s in short_intervals_s if 0.5 * median_s < s < 1.5 * median_s)
    return _round_rate(rate_hz) if abs(rate_hz / _round_rate(rate_hz) - 1) < 0.01 else round(rate_hz, 6)


def _round_rate(rate_hz: float) -> float:
    return float(round(rate_hz)) if rate_hz >= 0.75 else 1 / round(1 / rate_hz)


def assign_sample_times(
    blocks: Iterable[RowBlock], timing: Timing, on_duplicates: Callable[[RowBlock], None]
) -> Iterator[RowBlock]:
    """Yield the samples in `blocks`, and pass the rows whose time is already taken to `on_duplicates`."""
    if not timing.is_sparse:
        return _space_rows(blocks, timing, on_duplicates)
    return _merge_equal_times(_round_times(blocks, timing, on_duplicates))


def _round_times(
    blocks: Iterable[RowBlock], timing: Timing, on_duplicates: Callable[[RowBlock], None]
) -> Iterator[RowBlock]:
    """Yield the first row of each group, with the time at which its sample period starts."""
    start_us = None
    rounding_periods = min(MAX_ROUNDING_S * timing.rate_hz, MAX_ROUNDING_PERIODS)
    for block in blocks:
        is_first = np.isin(np.arange(len(block)), find_run_starts(block.times_us))
        on_duplicates(block[~is_first])
        rows = block[is_first]
        start_us = rows.times_us[0] if start_us is None else start_us
        periods = np.floor((rows.times_us - start_us) / US_PER_S * timing.rate_hz + rounding_periods)
        rows.times_us = start_us + np.round(periods / timing.rate_hz * US_PER_S).astype(np.int64)
        yield rows


def _merge_equal_times(blocks: Iterable[RowBlock]) -> Iterator[RowBlock]:
    """Merge the rows of each sample period. Of a faster aircraft value, the first in the period is used."""
    for rows, starts in align_blocks(blocks, lambda rows: find_run_starts(rows.times_us)):
        sizes = np.diff(starts, append=len(rows))
        for offset in range(1, sizes.max()):
            targets = starts[sizes > offset]
            merge_rows(rows, targets + offset, targets)
        yield rows[starts]


def _space_rows(
    blocks: Iterable[RowBlock], timing: Timing, on_duplicates: Callable[[RowBlock], None]
) -> Iterator[RowBlock]:
    """Keep each row's time. Once the clock repeats, space the rows evenly while they stay close to it."""
    period_s, step_s = 1 / timing.rate_hz, timing.clock_step_s
    tolerance_s = MAX_CLOCK_ERROR_SAMPLES * period_s
    origin_us: int | None = None
    sample_count = 0  # since `origin_us`
    for rows in blocks:
        groups = find_groups(rows)
        is_sample = np.zeros(len(rows), bool)
        is_sample[groups.starts] = True
        is_spaced = np.logical_or.accumulate(groups.is_clock_repeat & groups.has_different_rows)
        is_spaced |= step_s is not None
        columns = groups.starts, groups.sizes, groups.is_clock_repeat, rows.times_us[groups.starts]
        for start, size, is_repeat, clock_us in zip(
            *(each[is_spaced].tolist() for each in columns), strict=True
        ):
            step_s = step_s or max(period_s, 1.0)
            if origin_us is None:  # the first rows are the last ones of their clock step
                missing_s = max(0.0, step_s - size * period_s) if step_s > tolerance_s else 0.0
                origin_us = clock_us + round(missing_s * US_PER_S)
            elif (clock_us - origin_us) / US_PER_S - sample_count * period_s > tolerance_s:
                origin_us, sample_count = clock_us, 0
            for index in range(start, start + (size if is_repeat else 1)):
                time_us = origin_us + round(sample_count * period_s * US_PER_S)
                is_sample[index] = is_free = (time_us - clock_us) / US_PER_S < step_s + tolerance_s
                if is_free:
                    rows.times_us[index] = time_us
                    sample_count += 1
        on_duplicates(rows[~is_sample])
        yield rows[is_sample]
