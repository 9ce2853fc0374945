"""Encoding of CSV exports that spreadsheets open correctly and never evaluate."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import date, datetime
from itertools import groupby, repeat
from operator import attrgetter
from typing import Any

import msgspec

from enginewatch.agent.presentation.formatting import escape_formula

# The JSON of these types is also their CSV cell, and msgspec writes it several times faster than `csv`.
JSON_TYPES = frozenset({int, float, date, datetime, type(None)})
EMPTY_CELL = '""'


def encode_csv(columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> bytes:
    """Return a CSV file with the `columns` of `rows`. A missing value or None is an empty cell."""
    return encode_csv_columns(split_columns([tuple(map(row.get, columns)) for row in rows], columns))


def encode_csv_columns(columns: Mapping[str, Sequence[object]]) -> bytes:
    """Return a CSV file of `columns`, which maps each heading to its values. None is an empty cell."""
    parts: list[Iterable[str]] = []  # each has the text of one or more adjacent cells for each row
    for is_json, group in groupby(columns.values(), key=_has_json_cells):
        adjacent = list(group)
        parts += [_format_json_columns(adjacent)] if is_json else map(_format_column, adjacent)
    lines = ",".join(map(_format_text, columns)), *map(",".join, zip(*parts, strict=True)), ""
    return "\r\n".join(lines).encode("utf-8-sig")  # Excel needs the byte order mark to decode "°C"


def extract_columns(rows: Sequence[object], names: Sequence[str]) -> dict[str, Sequence[Any]]:
    """Return a column for each of two or more `names`, which are attributes of `rows`."""
    return split_columns(list(map(attrgetter(*names), rows)), names)


def split_columns(rows: Sequence[Sequence[object] | None], names: Sequence[str]) -> dict[str, Sequence[Any]]:
    """Return the columns of `rows` under `names`. A row that is None has None in each column.

    >>> split_columns([(1, 2), None], ["low", "high"])
    {'low': (1, None), 'high': (2, None)}
    """
    empty_row = (None,) * len(names)
    columns = zip(*[row or empty_row for row in rows], strict=True)
    return dict.fromkeys(names, ()) | dict(zip(names, columns, strict=False))


def _has_json_cells(values: Sequence[object]) -> bool:
    return bool(values) and JSON_TYPES.issuperset(map(type, values))


def _format_json_columns(columns: Iterable[Sequence[object]]) -> list[str]:
    text = msgspec.json.encode(list(zip(*columns, strict=True))).decode()
    return text[2:-2].replace("null", EMPTY_CELL).split("],[")


def _format_column(values: Sequence[object]) -> Iterable[str]:
    if set(map(type, values)) <= {str, type(None)}:  # such a column has few distinct values, or short ones
        cells: dict[object, str] = {each: _format_text(each) for each in set(values) if isinstance(each, str)}
        return map(cells.get, values, repeat(EMPTY_CELL))
    return map(_format_cell, values)


def _format_cell(value: object) -> str:
    if value is None:
        return EMPTY_CELL
    if isinstance(value, int | float):
        return str(value)
    if isinstance(value, datetime):
        value = value.isoformat().replace("+00:00", "Z")
    return _format_text(str(value))


def _format_text(text: str) -> str:
    # All text is quoted, because a spreadsheet whose delimiter is ";" would split text that contains one.
    return '"' + escape_formula(text).replace('"', '""') + '"'
