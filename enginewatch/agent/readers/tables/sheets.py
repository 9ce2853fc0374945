"""Reads a CSV, Excel or Parquet file as rows of cells."""

import csv
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from io import StringIO
from pathlib import Path
from typing import Any, NamedTuple

lazy import pyarrow
lazy from pyarrow.parquet import ParquetFile

from enginewatch.agent.readers.mapping import TableMapping, format_mapping_hint
from enginewatch.agent.readers.tables.column_blocks import ColumnBlock
from enginewatch.errors import UserError
from enginewatch.processors.schema.input_limits import MAX_MESSAGE_BYTES
lazy from enginewatch.agent.readers.tables.workbooks import read_worksheets

DELIMITERS = ",;\t|"
PARQUET_BATCH_ROWS = 4096
ROW_BLOCK_CHARACTERS, COLUMN_BLOCK_CHARACTERS = 8 * 1024, 512 * 1024
LINE_ENDINGS = ("\n", "\r")

Cell = Any  # hashable: text, a number, a Boolean, a date, a time or None
Row = tuple[int, Sequence[Cell]]
type BlockParser = Callable[[int, str, str], ColumnBlock | None]  # of a row number, a text and its delimiter


class Sheet(NamedTuple):
    """A worksheet, or a whole CSV or Parquet file, as rows of cells."""

    name: str | None
    # Each call restarts at the first row. Row numbers refer to the source file.
    iter_rows: Callable[[], Iterator[Row]]
    is_delimited: bool = False  # if True, a stray delimiter shifts the following cells of its row
    # Like `iter_rows`, but a block of text that the parser accepts is yielded as one item.
    iter_rows_and_blocks: Callable[[BlockParser], Iterator[Row]] | None = None


class MalformedRow(list[Cell]):
    """A `line` that could not be split into cells, for `reason`. Its only cell is the line's text."""

    def __init__(self, line: str, reason: str) -> None:
        super().__init__([line.rstrip()])
        self.reason = reason


def open_csv_sheets(path: Path, mapping: TableMapping) -> list[Sheet]:
    """Return the CSV file at `path` as one sheet for each candidate delimiter, in `mapping.encoding`."""
    readers = [partial(_read_csv_rows, path, delimiter, mapping.encoding) for delimiter in DELIMITERS]
    return [
        Sheet(None, read_rows, is_delimited=True, iter_rows_and_blocks=read_rows) for read_rows in readers
    ]


def _read_text_blocks(path: Path, encoding: str, character_count: int) -> Iterator[str]:
    """Yield the file at `path` in blocks of `character_count`, each extended to the end of its last line."""
    try:
        with path.open(encoding=encoding, newline="") as file:
            while text := file.read(character_count):
                last_line_start = max(map(text.rfind, LINE_ENDINGS)) + 1
                text += file.readline(MAX_MESSAGE_BYTES)
                if len(text) - last_line_start >= MAX_MESSAGE_BYTES:
                    raise UserError(f"a line is over the limit of {MAX_MESSAGE_BYTES:,} characters")
                yield text
    except UnicodeError as error:
        hint = format_mapping_hint('its encoding, such as encoding = "cp1252",')
        name = encoding.removesuffix("-sig").upper()
        raise UserError(f"the file is not {name} text. Save it as CSV UTF-8, or {hint}") from error


def _parse_csv(lines: Iterable[str], delimiter: str) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)


def _split_complete_lines(lines: list[str], delimiter: str) -> list[list[str]] | None:
    """Return the cells of each of `lines`, or None unless each line is one complete row."""
    if not lines[-1].endswith(LINE_ENDINGS):
        return None
    try:
        rows = list(_parse_csv(lines, delimiter))
    except csv.Error:
        return None
    return rows if len(rows) == len(lines) else None


def _read_csv_rows(
    path: Path, delimiter: str, encoding: str, parse_block: BlockParser | None = None
) -> Iterator[Row]:
    texts = _read_text_blocks(
        path, encoding, COLUMN_BLOCK_CHARACTERS if parse_block else ROW_BLOCK_CHARACTERS
    )
    pending_lines, consumed_lines = deque[str](), list[str]()

    def read_line() -> str | None:
        pending_lines.extend(() if pending_lines else StringIO(next(texts, ""), newline=""))
        if not pending_lines:
            return None
        consumed_lines.append(pending_lines.popleft())
        return consumed_lines[-1]

    line_number, column_count = 1, 0
    for text in texts:
        if parse_block and (block := parse_block(line_number, text, delimiter)):
            yield line_number, block
            line_number, column_count = line_number + len(block), block.column_count
            continue
        lines = StringIO(text, newline="").readlines()
        if rows := _split_complete_lines(lines, delimiter):
            yield from enumerate(rows, line_number)
            line_number, column_count = line_number + len(rows), len(rows[-1])
            continue
        pending_lines += lines
        while pending_lines:
            consumed_lines.clear()
            try:
                cells = next(_parse_csv(iter(read_line, None), delimiter))
            except csv.Error:
                # An unclosed quote consumed the following lines, which may be valid, so parse them again.
                yield line_number, MalformedRow(consumed_lines[0], "The row has a stray quotation mark")
                pending_lines.extendleft(reversed(consumed_lines[1:]))
                line_number += 1
                continue
            if len(cells) < column_count and not consumed_lines[-1].endswith(LINE_ENDINGS):
                cells = MalformedRow(consumed_lines[0], "The file ends in the middle of this row")
            yield line_number, cells
            line_number, column_count = line_number + len(consumed_lines), len(cells)


def open_excel_sheets(path: Path, mapping: TableMapping) -> list[Sheet]:
    """Return the non-empty worksheets of the workbook at `path`, or only `mapping.sheet` if it is set."""
    return [Sheet(name, iter_rows) for name, iter_rows in read_worksheets(path, mapping.sheet).items()]


def open_parquet_sheets(path: Path, mapping: TableMapping) -> list[Sheet]:
    """Return the Parquet file at `path` as one sheet. `mapping` is unused, but all openers accept it."""
    return [Sheet(None, partial(_read_parquet_rows, path))]


def _read_parquet_rows(path: Path) -> Iterator[Row]:
    def convert_column(column: Any) -> Any:
        if pyarrow.types.is_dictionary(column.type):
            column = column.dictionary_decode()
        if pyarrow.types.is_timestamp(column.type):  # Python's time types have no nanosecond precision.
            column = column.cast(pyarrow.timestamp("us", column.type.tz), safe=False)
        elif pyarrow.types.is_time64(column.type):
            column = column.cast(pyarrow.time64("us"), safe=False)
        elif pyarrow.types.is_duration(column.type):
            column = column.cast(pyarrow.duration("us"), safe=False)
        elif pyarrow.types.is_nested(column.type):  # cells must be hashable
            return [None if cell is None else str(cell) for cell in column.to_pylist()]
        elif "binary" in str(column.type):
            # Impala, Hive and Spark's legacy format store text without marking it as UTF-8.
            return [(cell and cell.decode(errors="replace")) or None for cell in column.to_pylist()]
        elif pyarrow.types.is_float32(column.type):
            # Cast via text, so that 84.8 does not become 84.80000305.
            column = column.cast(pyarrow.string()).cast(pyarrow.float64())
        return column.to_pylist()

    try:
        with ParquetFile(path) as file:
            yield 0, file.schema_arrow.names
            batches = file.iter_batches(PARQUET_BATCH_ROWS, use_threads=False)
            rows = (row for batch in batches for row in zip(*map(convert_column, batch.columns), strict=True))
            yield from enumerate(rows, 1)
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
        raise UserError(f"the file is not a readable Parquet file: {str(error).splitlines()[0]}") from error
