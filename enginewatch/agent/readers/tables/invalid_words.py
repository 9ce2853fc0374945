"""Removes a recorder's invalid words: values with all bits set, such as 1023, 127.875 or -1, or all nines.

A real reading can have the same value, so a run of such values is kept if it continues its neighbours.
"""

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from math import inf

import numpy as np

from enginewatch.agent.readers.tables.column_names import NAMES_BY_FIELD
from enginewatch.agent.readers.tables.row_blocks import (
    AIRCRAFT,
    INVALID_WORD,
    Floats,
    Integers,
    RowBlock,
    RowSchema,
)


def _list_word_values(count: int, resolution: float) -> list[float]:
    """Return `count` steps of `resolution`, and that value as exports round it."""
    value = count * resolution
    return [value, *(round(value, digits) for digits in range(1, 5) if 10.0**-digits <= resolution)]


# Words of 7 to 16 bits at a power-of-two or decimal resolution, angles in a half or full circle, and nines.
FULL_SCALE_WORDS = frozenset(
    value
    for bit_count in range(7, 17)
    for resolution in (
        *(2.0**exponent for exponent in range(-13, 7)),
        *((0.1, 0.01, 0.001) if bit_count in (10, 12) else ()),
        *((180 / 2**bit_count, 360 / 2**bit_count) if 9 <= bit_count <= 12 else ()),
    )
    for value in _list_word_values(2**bit_count - 1, resolution)
) | frozenset((10**count - 1) / 10**digits for count in range(3, 8) for digits in range(3))
# In two's complement, a word with all bits set is one step below zero.
SIGNED_WORDS = frozenset(value for exponent in range(-3, 3) for value in _list_word_values(-1, 2.0**exponent))
# -999, -9999.9, and the most negative 16-bit and 32-bit integers.
NEGATIVE_MARKERS = frozenset(
    -(10**count - 1) / 10**digits for count in range(3, 10) for digits in range(3) if count - digits >= 3
) | {-(2.0**15), 1 - 2.0**15, -(2.0**31)}
MAX_RELATIVE_STEP = 0.04
MAX_ROUNDING = 0.1
MAX_STEP_GROWTH = 2.0
NEIGHBOUR_COUNT = 2  # on each side of a run

Words = dict[str, set[float]]  # the candidate values of each field
Channel = tuple[str, int]  # the field, and the index of the engine or 0


@dataclass(slots=True)
class _Run:
    """Consecutive samples of one channel that have the value `word`, and up to two on each side."""

    word: float
    # Set if `word` is near zero: the largest distance from a sample beside it at which it is real.
    max_signed_step: float | None
    first_index: int
    last_index: int
    before: list[float]  # the nearest sample first
    after: list[float] = field(default_factory=list)

    def is_real(self) -> bool:
        """Return whether the samples on either side lead up to `word`."""
        if self.max_signed_step is not None:
            steps = [abs(side[0] - self.word) for side in (self.before, self.after) if side]
            return min(steps, default=0) <= self.max_signed_step
        for nearest, *others in filter(None, (self.before, self.after)):
            previous_step = nearest - others[0] if others else -inf
            if self.word - nearest <= max(MAX_RELATIVE_STEP * self.word, MAX_STEP_GROWTH * previous_step):
                return True
        return False


class _RunFinder:
    """Collects the runs of `words` that are real readings, in the samples of one channel of `field_name`."""

    def __init__(self, field_name: str, words: set[float]) -> None:
        self._names, self._words = NAMES_BY_FIELD[field_name], words
        self.bounds: list[int] = []  # the first row index of each real run, and the one after its last
        self._aircraft: float | None = None
        self._recent_values: list[float] = []
        self._run: _Run | None = None

    def add_samples(self, row_indexes: Integers, aircraft: Floats, values: Floats) -> None:
        """Add the next `values`, which are at `row_indexes` and belong to `aircraft`."""
        is_word = np.isin(values, list(self._words))
        # Only the neighbours of a word matter, and the previous or next block may have one at its edge.
        padded = np.pad(is_word, NEIGHBOUR_COUNT, constant_values=True)
        indexes = np.flatnonzero(np.convolve(padded, np.ones(2 * NEIGHBOUR_COUNT + 1), "valid"))
        for sample in zip(
            *(array[indexes].tolist() for array in (row_indexes, aircraft, values)), strict=True
        ):
            self._add_sample(*sample)

    def _add_sample(self, row_index: int, aircraft: float, value: float) -> None:
        if aircraft != self._aircraft:
            self.close_run()
            self._aircraft, self._recent_values = aircraft, []
        run = self._run
        if value not in self._words:
            self._recent_values = [value, *self._recent_values[: NEIGHBOUR_COUNT - 1]]
            if run:
                run.after.append(value)
                if len(run.after) == NEIGHBOUR_COUNT:
                    self.close_run()
        elif run and not run.after and run.word == value:
            run.last_index = row_index
        else:
            before = self._recent_values
            is_near_zero = value < (self._names.min_full_scale or 0) / 2
            max_signed_step = self._names.max_signed_step if is_near_zero else None
            max_step = max_signed_step or MAX_RELATIVE_STEP * value
            # A channel has one invalid word, so a step such as 1022 to 1023 is between real readings.
            if run and not run.after and MAX_ROUNDING < abs(value - run.word) <= max_step:
                run.after, before = [value], [run.word]
            self.close_run()
            self._run = _Run(value, max_signed_step, row_index, row_index, before)

    def close_run(self) -> None:
        """End the current run, if there is one."""
        if self._run and self._run.is_real():
            self.bounds += self._run.first_index, self._run.last_index + 1
        self._run = None


def remove_invalid_words(
    read_blocks: Callable[[], Iterable[RowBlock]],
    words: Words,
    schema: RowSchema,
    print_note: Callable[[str], None],
) -> Iterator[RowBlock]:
    """Yield `read_blocks()`, sorted by aircraft and time, with `INVALID_WORD` for the invalid `words`.

    `print_note` receives the number of invalid values.
    """
    finders: dict[Channel, _RunFinder] = {}
    for first_index, rows in _enumerate_blocks(read_blocks()):
        for channel, values in _iter_channels(rows, words, schema):
            if len(indexes := np.flatnonzero(~np.isnan(values))):
                finder = finders.setdefault(channel, _RunFinder(channel[0], words[channel[0]]))
                finder.add_samples(first_index + indexes, rows.aircraft[indexes, AIRCRAFT], values[indexes])
    for finder in finders.values():
        finder.close_run()

    invalid_counts = Counter[str]()
    for first_index, rows in _enumerate_blocks(read_blocks()):
        for channel, values in _iter_channels(rows, words, schema):
            for index in np.flatnonzero(np.isin(values, list(words[channel[0]]))).tolist():
                if bisect_right(finders[channel].bounds, first_index + index) % 2 == 0:
                    values[index] = INVALID_WORD
                    invalid_counts[channel[0]] += 1
        yield rows
    if invalid_counts:
        counts = ", ".join(f"{count:,} of {name}" for name, count in invalid_counts.items())
        print_note(f"invalid words were read as missing values: {counts}")


def _enumerate_blocks(blocks: Iterable[RowBlock]) -> Iterator[tuple[int, RowBlock]]:
    """Yield each of `blocks` with the number of rows before it."""
    row_count = 0
    for rows in blocks:
        yield row_count, rows
        row_count += len(rows)


def _iter_channels(rows: RowBlock, words: Words, schema: RowSchema) -> Iterator[tuple[Channel, Floats]]:
    for name in words:
        for engine_index, values in enumerate(np.atleast_2d(schema.get_column(rows, name).T)):
            yield (name, engine_index), values
