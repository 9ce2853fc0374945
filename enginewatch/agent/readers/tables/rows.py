"""Parses the rows of a table by columns, into timestamps, aircraft values and engine values."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import timedelta
from functools import lru_cache
from itertools import batched, groupby
from math import inf, nan
from operator import itemgetter

import numpy as np
from numpy.typing import NDArray

from enginewatch.agent.readers.chunks import NumberedLine, encode_unreadable_row
from enginewatch.agent.readers.mapping import TableMapping
from enginewatch.agent.readers.tables import cells
from enginewatch.agent.readers.tables.cell_parsers import (
    CellParser,
    build_label_parser,
    build_number_parser,
    build_position_parser,
)
from enginewatch.agent.readers.tables.cells import CellError
from enginewatch.agent.readers.tables.clock import CLOCK_FIELDS, RowClock
from enginewatch.agent.readers.tables.column_blocks import ColumnBlock
from enginewatch.agent.readers.tables.column_names import (
    ENGINE_FIELDS,
    ENGINE_SWITCH_BY_AIRCRAFT_FIELD,
    ENGINE_VALUE_FIELDS,
    Column,
)
from enginewatch.agent.readers.tables.header import Table
from enginewatch.agent.readers.tables.invalid_words import Words
from enginewatch.agent.readers.tables.row_blocks import (
    AIRCRAFT,
    NAMED_PHASE_FIELD,
    POSITION,
    UNIX_EPOCH,
    Floats,
    RowBlock,
    RowSchema,
    fill_missing,
)
from enginewatch.agent.readers.tables.sheets import Cell, MalformedRow
from enginewatch.errors import UserError

AIRCRAFT_MODEL = re.compile(r"(A[23]\d\d|B?7\d7)\b", re.IGNORECASE)
BLOCK_ROW_COUNT, MAX_BLOCK_CELL_COUNT = 1024, 200_000
MAX_CACHED_CELL_COUNT = 32_768  # of each column
INVALID_CELL = -inf
MICROSECOND = timedelta(microseconds=1)

type Errors = dict[int, CellError | UserError]  # the first error of each row, by its index in the block


class RowReader:
    """Parses the rows of `table`, with the units and notations that `mapping` sets."""

    def __init__(self, table: Table, mapping: TableMapping) -> None:
        self._table, self._mapping = table, mapping
        field_by_index = {index: column.field for index, column in table.columns.items()}
        self._decimal_mark = mapping.decimal or cells.find_decimal_mark(table.iter_rows(), field_by_index)
        self._clock = RowClock(table, mapping)
        self.positions = sorted({column.position for column in table.columns.values() if column.position})
        has_position_column = bool(table.find_indexes("position"))
        self.is_position_missing = not (self.positions or has_position_column or mapping.position)
        if self.positions and has_position_column and self._has_unpositioned_value_column():
            # The table has one row per engine, so numbers in column names are not positions.
            self.positions = []
        self.words: Words = defaultdict(set)  # the values read so far that may be invalid words
        self.columns = {index: each for index, each in table.columns.items() if self._is_column_used(each)}
        self.used_indexes = {*self.columns, *table.find_indexes(*CLOCK_FIELDS)}
        self.columns_without_unit = {
            column.field: column
            for column in self.columns.values()
            if cells.is_number_field(column.field) and not self._get_unit_name(column)
        }
        self._column_count = max(len(table.names) * table.sheet.is_delimited, max(table.columns) + 1)
        self._previous_row: RowBlock | None = None  # the last row of the previous block, if it is valid
        # The rows of one report have equal clock cells, and parsing those again has no effect on the clock.
        self._parse_time_us = lru_cache(1, typed=True)(self._convert_time)

    def _get_unit_name(self, column: Column) -> str | None:
        return column.unit or self._mapping.get_unit(column.field)

    def _has_unpositioned_value_column(self) -> bool:
        return any(
            column.field in ENGINE_VALUE_FIELDS and not column.position
            for column in self._table.columns.values()
        )

    def _is_column_used(self, column: Column) -> bool:
        if column.field in CLOCK_FIELDS or (column.field == "position" and self.positions):
            return False
        if self.positions and column.field in ENGINE_FIELDS and not column.position:
            return column.field in ("type", "rating")  # Only these two fields can apply to all engines.
        return bool(self.positions) or not column.position

    def parse_blocks(
        self, schema: RowSchema, defaults: Mapping[str, str]
    ) -> Iterator[tuple[RowBlock, list[NumberedLine]]]:
        """Yield the rows in blocks of `schema`, each with a message for every unreadable row.

        `defaults` has the label of each field for the rows that lack one.
        """
        parsers = {index: self._build_column_parser(index, schema) for index in self.columns}
        for row_numbers, source_rows in self._read_batches():
            block, errors = schema.create_block(row_numbers), dict[int, CellError | UserError]()
            rows = (
                source_rows if isinstance(source_rows, ColumnBlock) else self._pad_rows(source_rows, errors)
            )
            values = {index: parse_column(rows, errors) for index, parse_column in parsers.items()}
            self._assign_values(block, values, schema, errors)
            time_errors = self._assign_times(block, rows, errors)
            continuable = {index for index in time_errors if self._may_continue(rows[index])}
            errors |= time_errors
            unreadable = self._resolve_errors(block, source_rows, errors, continuable)
            block = block[np.delete(np.arange(len(block)), list(errors))]
            _apply_defaults(block, defaults, schema)
            is_unnamed = np.isnan(block.aircraft[:, AIRCRAFT])
            if is_unnamed.any():
                unreadable += _reject_unnamed_rows(block[is_unnamed], schema)
                block = block[~is_unnamed]
            yield block, sorted(unreadable)

    def _read_batches(self) -> Iterator[tuple[Sequence[int], Sequence[Sequence[Cell]]]]:
        """Yield the row numbers and the rows of each batch."""

        def parse_block(row_number: int, text: str, delimiter: str) -> ColumnBlock | None:
            if row_number <= self._table.last_header_row:  # so a small file does not wait for Arrow to load
                return None
            return ColumnBlock.parse_text(text, delimiter, self._column_count, self.used_indexes)

        row_count = min(BLOCK_ROW_COUNT, MAX_BLOCK_CELL_COUNT // self._column_count + 1)
        items_by_kind = groupby(self._table.iter_rows(parse_block), lambda item: type(item[1]) is ColumnBlock)
        for is_block, items in items_by_kind:
            if is_block:
                yield from ((range(number, number + len(rows)), rows) for number, rows in items)
                continue
            for numbered_rows in batched(items, row_count, strict=False):
                row_numbers, rows = zip(*numbered_rows, strict=True)
                yield row_numbers, rows

    def _pad_rows(self, source_rows: Sequence[Sequence[Cell]], errors: Errors) -> list[Sequence[Cell]]:
        """Return `source_rows` with a cell in every column, and add those of a wrong shape to `errors`."""
        rows, column_count = list(source_rows), self._column_count
        # A malformed row has one cell, and a table has at least two columns.
        for index in np.flatnonzero(np.fromiter(map(len, rows), int) != column_count).tolist():
            row = rows[index]
            if isinstance(row, MalformedRow):
                errors[index] = CellError(row.reason)
            elif self._table.sheet.is_delimited and any(map(cells.parse_text, row[column_count:])):
                errors[index] = CellError(f"The row has {len(row)} cells, and the header {column_count}")
            row = () if index in errors else row
            rows[index] = [*row, *[None] * (column_count - len(row))]
        return rows

    def _build_column_parser(
        self, column_index: int, schema: RowSchema
    ) -> Callable[[Sequence[Sequence[Cell]], Errors], Floats]:
        """Return a function that parses the cells at `column_index` of rows, and adds to their errors."""
        parse_cell = self._build_cell_parser(self.columns[column_index], schema)

        # Readings have a limited resolution, so most cells repeat and need no Python code.
        @lru_cache(None, typed=not self._table.sheet.is_delimited)
        def convert_cell(cell: Cell) -> float:
            try:
                return parse_cell(cell)
            except CellError, UserError:
                return INVALID_CELL

        def parse_column(rows: Sequence[Sequence[Cell]], errors: Errors) -> Floats:
            if convert_cell.cache_info().currsize > MAX_CACHED_CELL_COUNT:  # faster than LRU eviction
                convert_cell.cache_clear()
            column, cell_indexes = _get_column(rows, column_index)
            values = np.fromiter(map(convert_cell, column), float, len(column))[cell_indexes]
            for index in set(np.flatnonzero(values == INVALID_CELL).tolist()) - errors.keys():
                try:
                    parse_cell(cell := rows[index][column_index])
                except CellError as error:
                    name, text = self._table.names[column_index], "" if cell is None else str(cell)
                    errors[index] = CellError(f"{name} is {text[:40]!r}, not {error}")
                except UserError as error:
                    errors[index] = error
            values[values == INVALID_CELL] = nan
            return values

        return parse_column

    def _build_cell_parser(self, column: Column, schema: RowSchema) -> CellParser:
        if cells.is_number_field(column.field):
            unit_name = self._get_unit_name(column)
            return build_number_parser(column.field, unit_name, self._decimal_mark, self._mapping, self.words)
        if column.field == "position":
            return build_position_parser(self._mapping, is_pivoted=self._table.is_pivoted)
        return build_label_parser(column.field, self._mapping, schema)

    def _assign_values(
        self, block: RowBlock, values_by_index: Mapping[int, Floats], schema: RowSchema, errors: Errors
    ) -> None:
        """Set the aircraft and engine values of `block` from the columns in `values_by_index`."""
        common = np.full((len(block), len(schema.engine_fields)), nan)  # from the columns without a position
        for index, values in values_by_index.items():
            field, position = self.columns[index].field, self.columns[index].position
            if field not in schema.engine_fields:
                target = schema.get_column(block, field)
            elif position:
                target = schema.get_column(block, field)[:, self.positions.index(position)]
            else:
                target = common[:, schema.engine_fields.index(field)]
            np.copyto(target, values, where=~np.isnan(values))
        # A column named "Type" can contain the aircraft type.
        types = common[:, schema.engine_fields.index("type")]
        models = schema.map_labels(types, lambda name: name if AIRCRAFT_MODEL.match(name) else None)
        fill_missing(schema.get_column(block, "aircraft_type"), models)
        types[~np.isnan(models)] = nan

        for engine_index, position in enumerate(self.positions):
            engine, common[:, POSITION] = block.engines[:, engine_index], position
            np.copyto(engine, common, where=np.isnan(engine) & ~np.isnan(engine).all(axis=1, keepdims=True))
        if not self.positions:
            fill_missing(common[:, POSITION], self._mapping.position or 1)
            has_engine = common[:, POSITION] > 0
            block.engines[:, 0] = np.where(has_engine[:, None], common, nan)
            has_value = ~np.isnan(common[:, schema.select_fields(ENGINE_VALUE_FIELDS)[1]]).all(axis=1)
            for index in np.flatnonzero(has_value & ~has_engine).tolist():
                errors.setdefault(index, CellError("The row has an engine reading but no engine position"))

    def _assign_times(self, block: RowBlock, rows: Sequence[Sequence[Cell]], errors: Errors) -> Errors:
        """Set the time of each of `rows` that is not in `errors`, and return the errors of those times."""
        encoded_columns = [_get_column(rows, index) for index in self._clock.column_indexes]
        iso_times_us = self._clock.parse_iso_columns([column for column, _ in encoded_columns])
        if iso_times_us is not None:
            block.times_us[:] = iso_times_us[encoded_columns[0][1]]
            return {}
        columns = [np.fromiter(column, object)[indexes].tolist() for column, indexes in encoded_columns]
        for index in np.flatnonzero(~np.fromiter(map(bool, columns[0]), bool)).tolist():
            if not any(_list_texts(rows[index])):  # a clock in parts would accept an empty row
                errors.setdefault(index, CellError("The row is empty"))
        indexes = np.delete(np.arange(len(rows)), list(errors)).tolist()
        valid_columns = [map(column.__getitem__, indexes) for column in columns]
        results = map(self._parse_time_us, *valid_columns, strict=True)
        times_us, time_errors = [0] * len(rows), dict[int, CellError | UserError]()
        for index, result in zip(indexes, results, strict=True):
            if isinstance(result, int):
                times_us[index] = result
            else:
                time_errors[index] = result
        block.times_us[:] = times_us
        return time_errors

    def _convert_time(self, *clock_cells: Cell) -> int | CellError | UserError:
        try:
            return (self._clock.parse_time(clock_cells) - UNIX_EPOCH) // MICROSECOND
        except (CellError, UserError) as error:
            return error

    def _resolve_errors(
        self, block: RowBlock, source_rows: Sequence[Sequence[Cell]], errors: Errors, continuable: set[int]
    ) -> list[NumberedLine]:
        """Return a message for each of `errors` whose row is not empty. Raises the first `UserError`.

        A row in `continuable` that continues its predecessor is completed, and removed from `errors`.
        """
        unreadable, previous, last_index = list[NumberedLine](), self._previous_row, -1
        for index, error in sorted(errors.items()):
            row_number = int(block.row_numbers[index])
            if isinstance(error, UserError):
                raise UserError(f"in row {row_number}, {error}") from error
            if index > last_index + 1:
                previous = block[index - 1 : index]
            last_index = index
            if previous and index in continuable and _continue_row(row := block[index : index + 1], previous):
                previous = row
                del errors[index]
                continue
            texts = _list_texts(source_rows[index])
            if any(texts) and texts != self._table.names:  # concatenated files repeat their header
                previous = None
                sheet = f"Sheet {self._table.sheet.name}: " if self._table.sheet.name else ""
                unreadable.append((row_number, encode_unreadable_row(f"{sheet}{error}", " | ".join(texts))))
        self._previous_row = previous if last_index == len(block) - 1 else block[-1:]
        return unreadable

    def _may_continue(self, row: Sequence[Cell]) -> bool:
        """Return whether `row` is of one engine and has no time of its own, as under a merged cell."""
        return not self.positions and self._clock.is_blank([row[i] for i in self._clock.column_indexes])


def build_schema(readers: Sequence[RowReader]) -> RowSchema:
    """Return a schema for the rows of all `readers`, with the fields that defaults may set."""
    fields = [column.field for reader in readers for column in reader.columns.values()]
    fields += ["type", "aircraft_type", NAMED_PHASE_FIELD]
    fields += filter(None, map(ENGINE_SWITCH_BY_AIRCRAFT_FIELD.get, fields.copy()))
    return RowSchema(
        [field for field in fields if field not in ENGINE_FIELDS and field != "position"],
        [field for field in fields if field in ENGINE_FIELDS],
        max(len(reader.positions) or 1 for reader in readers),
    )


def _get_column(rows: Sequence[Sequence[Cell]], index: int) -> tuple[list[Cell], NDArray[np.int32] | slice]:
    """Return cells of the column at `index`, and the indexes that select one of them for each of `rows`."""
    if isinstance(rows, ColumnBlock):
        return rows.get_column(index)
    return list(map(itemgetter(index), rows)), slice(None)


def _list_texts(row: Sequence[Cell]) -> list[str]:
    return ["" if cell is None else str(cell).strip() for cell in row]


def _continue_row(row: RowBlock, previous: RowBlock) -> bool:
    """Give `row` the time and the aircraft values of `previous`, if it is that aircraft's next engine."""
    aircraft = row.aircraft[0, AIRCRAFT]
    if not row.engines[0, 0, POSITION] > previous.engines[0, 0, POSITION]:
        return False
    if not (np.isnan(aircraft) or aircraft == previous.aircraft[0, AIRCRAFT]):
        return False
    row.times_us[:] = previous.times_us
    fill_missing(row.aircraft, previous.aircraft)
    return True


def _apply_defaults(block: RowBlock, defaults: Mapping[str, str], schema: RowSchema) -> None:
    for field, label in defaults.items():
        value = schema.encode_label(label)
        values = np.where(block.has_engine(), value, nan) if field in schema.engine_fields else value
        fill_missing(schema.get_column(block, field), values)


def _reject_unnamed_rows(block: RowBlock, schema: RowSchema) -> list[NumberedLine]:
    return [
        (number, encode_unreadable_row("The row names no aircraft", [time.isoformat(), *values]))
        for number, time, *values in schema.decode_rows(block)
    ]
