"""The representation of parsed rows: blocks of float columns, and the schema that names them.

A missing value is NaN. A text or a switch setting is stored as its index in `RowSchema.labels`.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from math import inf, nan
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from enginewatch.agent.readers.tables.cells import is_number_field

NAMED_PHASE_FIELD = "named_phase"  # among the aircraft fields, the phase in the name of a sheet or file
AIRCRAFT, POSITION = 0, 0  # the indexes of "aircraft" and "position" among the aircraft and engine fields
INVALID_WORD = inf  # the recorder sampled the channel, but the value is unusable
UNIX_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
US_PER_S = 1_000_000

type Floats = NDArray[np.float64]
type Integers = NDArray[np.int64]
type Mask = NDArray[np.bool_]
type Values = dict[str, Any]  # keyed by the field names of the input messages


class ParsedRow(NamedTuple):
    """The timestamp, aircraft values and engine values of one table row."""

    row_number: int
    time: datetime
    aircraft: Values
    engines: list[Values]


@dataclass(slots=True)
class RowBlock:
    """Parsed rows. An engine that a row does not have is NaN in every field."""

    row_numbers: Integers
    times_us: Integers  # Unix time
    aircraft: Floats  # indexed by row and aircraft field
    engines: Floats  # indexed by row, engine and engine field

    def __len__(self) -> int:
        return len(self.row_numbers)

    def __getitem__(self, selection: slice | Mask | Integers) -> Self:
        """Return the rows that `selection` selects. A slice returns a view."""
        return type(self)(*(array[selection] for array in self.get_arrays()))

    def get_arrays(self) -> tuple[Any, ...]:
        """Return the arrays, in the order of the constructor's parameters."""
        return self.row_numbers, self.times_us, self.aircraft, self.engines

    def has_engine(self) -> Mask:
        """Return whether each row has each engine."""
        return ~np.isnan(self.engines[:, :, POSITION])


class RowSchema:
    """The fields and the labels of all blocks of one file, whose rows have up to `engine_count` engines."""

    def __init__(self, aircraft_fields: Iterable[str], engine_fields: Iterable[str], engine_count: int):
        self.aircraft_fields = list(dict.fromkeys(["aircraft", "phase", *aircraft_fields]))
        self.engine_fields = list(dict.fromkeys(["position", *engine_fields]))
        self.engine_count = engine_count
        self.labels: list[Any] = []
        self._index_by_label: dict[tuple[type, object], float] = {}

    def create_block(self, row_numbers: Sequence[int]) -> RowBlock:
        """Return a block with `row_numbers` and no values."""
        row_count = len(row_numbers)
        return RowBlock(
            np.array(row_numbers, np.int64),
            np.zeros(row_count, np.int64),
            np.full((row_count, len(self.aircraft_fields)), nan),
            np.full((row_count, self.engine_count, len(self.engine_fields)), nan),
        )

    def get_column(self, rows: RowBlock, field: str) -> Floats:
        """Return a view of `field` in `rows`. An engine field has a column for each engine."""
        if field in self.engine_fields:
            return rows.engines[:, :, self.engine_fields.index(field)]
        return rows.aircraft[:, self.aircraft_fields.index(field)]

    def has_field(self, field: str) -> bool:
        """Return whether the blocks have a column for `field`."""
        return field in self.aircraft_fields or field in self.engine_fields

    def select_fields(self, fields: Collection[str]) -> tuple[Mask, Mask]:
        """Return whether each aircraft field, and each engine field, is one of `fields`."""
        return (
            np.array([field in fields for field in self.aircraft_fields]),
            np.array([field in fields for field in self.engine_fields]),
        )

    def encode_label(self, label: object) -> float:
        """Return the value that represents `label`, which is NaN for None."""
        if label is None:
            return nan
        key = type(label), label  # without the type, True would equal 1.0
        if key not in self._index_by_label:
            self._index_by_label[key] = float(len(self.labels))
            self.labels.append(label)
        return self._index_by_label[key]

    def map_labels(self, column: Floats, convert: Callable[[Any], object]) -> Floats:
        """Return `column` with each label replaced by `convert(label)`."""
        return map_values(column, lambda index: self.encode_label(convert(self.labels[int(index)])))

    def decode_column(self, field: str, column: Floats) -> list[Any]:
        """Return the one-dimensional `column` of `field` as the values of a message, with None if missing."""
        is_known = np.isfinite(column)
        known: Any = column[is_known]
        if is_number_field(field):
            values = known.tolist()
        else:
            values = known.astype(int).tolist()
            values = values if field == "position" else list(map(self.labels.__getitem__, values))
        if len(values) == len(column):
            return list(values)
        cells = np.full(len(column), None, object)
        cells[is_known] = np.array(values, object)
        return list(cells.tolist())

    def decode_rows(self, rows: RowBlock) -> list[ParsedRow]:
        """Return each of `rows` with its values as dictionaries."""

        def decode_values(fields: list[str], matrix: Floats) -> list[Values]:
            columns = map(self.decode_column, fields, matrix.T, strict=True)
            return [
                {field: value for field, value in zip(fields, row, strict=True) if value is not None}
                for row in zip(*columns, strict=True)
            ]

        has_engine = rows.has_engine()
        return list(
            map(
                ParsedRow,
                rows.row_numbers.tolist(),
                decode_times(rows.times_us),
                decode_values(self.aircraft_fields, rows.aircraft),
                split_by_row(decode_values(self.engine_fields, rows.engines[has_engine]), has_engine),
                strict=True,
            )
        )


def decode_times(times_us: Integers) -> list[datetime]:
    """Return the Unix times `times_us` in UTC."""
    return list(map(UNIX_EPOCH.__add__, times_us.astype("m8[us]").tolist()))


def split_by_row[Item](items: list[Item], has_engine: Mask) -> Iterator[list[Item]]:
    """Yield each row's part of `items`, which has an item for each True in `has_engine`."""
    stops = has_engine.sum(axis=1).cumsum().tolist()
    return map(items.__getitem__, map(slice, [0, *stops], stops, strict=False))


def map_values(column: Floats, convert: Callable[[float], float]) -> Floats:
    """Return `column` with `convert` applied to each distinct value that is not missing."""
    result, is_known = column.copy(), ~np.isnan(column)
    distinct, indexes = np.unique(column[is_known], return_inverse=True)
    result[is_known] = np.array(list(map(convert, distinct.tolist())), float)[indexes]
    return result


def fill_missing(target: Floats, values: Floats | float) -> None:
    """Set the missing elements of `target` to those of `values`."""
    np.copyto(target, values, where=np.isnan(target))


def concatenate_blocks(blocks: Sequence[RowBlock]) -> RowBlock:
    """Return a copy of the rows of `blocks`, which must not be empty."""
    return RowBlock(*map(np.concatenate, zip(*(block.get_arrays() for block in blocks), strict=True)))


def align_blocks(
    blocks: Iterable[RowBlock], find_starts: Callable[[RowBlock], Integers]
) -> Iterator[tuple[RowBlock, Integers]]:
    """Yield `blocks` again, so that no segment spans two, each with the first index of its segments.

    `find_starts` returns these indexes for rows that begin with a segment.
    """
    pending: list[RowBlock] = []  # the last segment, which the next block may continue
    for block in filter(None, blocks):
        rows = concatenate_blocks([*pending, block])
        starts = find_starts(rows)
        if len(starts) > 1:
            yield rows[: starts[-1]], starts[:-1]
        pending = [rows[starts[-1] :]]
    for rows in pending:
        yield rows, np.zeros(1, np.int64)


def find_run_starts(*keys: NDArray[Any]) -> Integers:
    """Return the first index of each run in which all `keys` are constant.

    >>> find_run_starts(np.array([7, 7, 7, 8]), np.array([1, 2, 2, 2])).tolist()
    [0, 1, 3]
    """
    is_start = np.arange(len(keys[0])) == 0
    for key in keys:
        is_start[1:] |= key[1:] != key[:-1]
    return np.flatnonzero(is_start)
