"""Explains why a table, or one of its columns, is not read."""

import re
from collections.abc import Collection, Iterator
from difflib import SequenceMatcher, get_close_matches
from functools import cache
from typing import NamedTuple

from enginewatch.agent.readers.mapping import TableMapping, format_mapping_hint
from enginewatch.agent.readers.tables.column_names import (
    MAX_NAME_LENGTH,
    MESSAGE_FIELDS,
    NAME_TABLE,
    list_spellings,
    normalize_name,
    split_camel_case,
)
from enginewatch.agent.readers.tables.header import (
    Columns,
    Table,
    has_readings,
    has_time,
    parse_column_names,
    read_top_rows,
)
from enginewatch.agent.readers.tables.sheets import Sheet

MAX_LISTED_NAME_COUNT = 12
MAX_NOTABLE_NAME_COUNT = 100
MIN_NAME_SIMILARITY = 0.65
DESCRIPTION_BY_KIND = {"reading": "engine readings", "unit": "units", "offset": "UTC offsets"}


class HeaderCandidate(NamedTuple):
    """The row that is likeliest to be a header."""

    sheet: Sheet
    row_number: int
    names: list[str]
    columns: Columns


def format_names(names: Collection[str], max_count: int = MAX_LISTED_NAME_COUNT) -> str:
    """Return the first `max_count` of `names` on one line, and the number of the others."""
    suffix = f" and {len(names) - max_count} more" if len(names) > max_count else ""
    return (
        ", ".join(" ".join(name[: MAX_NAME_LENGTH + 40].split()) for name in list(names)[:max_count]) + suffix
    )


def format_header(header: Table | HeaderCandidate) -> str:
    """Return the location of `header`, such as "the header in row 3 of sheet Cruise"."""
    row_number = header.header_row if isinstance(header, Table) else header.row_number
    sheet = f" of sheet {header.sheet.name}" if header.sheet.name else ""
    return f"the header in row {row_number}{sheet}" if row_number else "the schema"


def find_header_candidate(sheets: list[Sheet], mapping: TableMapping) -> HeaderCandidate | None:
    """Return the first row of `sheets` with the most recognised names and other words, or None."""
    candidates = (
        HeaderCandidate(sheet, row_number, names, parse_column_names(names, mapping))
        for sheet in sheets
        for row_number, names in read_top_rows(sheet)
        if any(names)
    )
    return max(
        candidates,
        key=lambda row: len(row.columns) + len({name for name in row.names if name[:1].isalpha()}),
        default=None,
    )


def find_closest_name(name: str) -> tuple[str, float] | None:
    """Return the known name that is most similar to `name`, and their similarity from 0 to 1, or None.

    >>> find_closest_name("Altitde")[0], find_closest_name("Remarks")
    ('altitude', None)
    """
    normalized = normalize_name(split_camel_case(name[:MAX_NAME_LENGTH]))
    known_names = [
        spelling.name
        for spelling in list_spellings()
        if spelling.field in {*MESSAGE_FIELDS, "time", "date"} and "#" not in spelling.name
    ]
    matches = get_close_matches(normalized, known_names, 1, MIN_NAME_SIMILARITY) or sorted(
        (known for known in known_names if len(known) > 1 and f" {known} " in f" {normalized} "),
        key=len,
        reverse=True,
    )
    return (matches[0], SequenceMatcher(None, normalized, matches[0]).ratio()) if matches else None


def describe_missing_table(sheets: list[Sheet], mapping: TableMapping) -> str:
    """Return the reason why `sheets` have no table that `mapping` or the built-in names recognise."""
    header = find_header_candidate(sheets, mapping)
    if header is None:
        return "no header row names both a time and an engine reading: the file has no text"
    parts = {"time": has_time(header.columns), "engine reading": has_readings(header.columns)}
    missing = " and no ".join(part for part, is_present in parts.items() if not is_present)
    unknown_names = [name for index, name in enumerate(header.names) if name and index not in header.columns]
    suggestions = [
        f"{name[:40]!r} is like {closest[0]!r}"
        for name in unknown_names[:MAX_NOTABLE_NAME_COUNT]
        if (closest := find_closest_name(name))
    ]
    hint = format_mapping_hint('their names under [columns], such as "Abgas links" = "EGT 1",')
    return (
        f"{format_header(header)} names no {missing} (found: {format_names([*filter(None, header.names)])}). "
        + (f"The closest known names: {format_names(suggestions)}. " if suggestions else "")
        + f"If the columns exist, {hint}; `enginewatch check FILE --suggest-mapping` prints one to start from"
    )


def describe_unused_columns(table: Table, used_indexes: set[int], mapping: TableMapping) -> Iterator[str]:
    """Yield notes on the columns of `table` other than `used_indexes`, unless `mapping` ignores them."""
    other_names, names_by_kind = [], dict[str, list[str]]()
    for index, name in enumerate(table.names):
        reason = table.omissions.get(index)
        if not name or index in used_indexes or reason == "" or mapping.is_ignored(name):
            continue
        if index in table.columns and table.columns[index].field != "position":
            reason = "has a position, as the rows do" if table.columns[index].position else "of no engine"
        if kind := _classify_name(name):
            names_by_kind.setdefault(kind, []).append(f"{name} ({reason})" if reason else name)
        else:
            other_names.append(f"{name} ({reason})" if reason else name)
    for kind, names in names_by_kind.items():
        yield (
            f"columns that look like {DESCRIPTION_BY_KIND[kind]} are not used: "
            f"{format_names(names, MAX_NOTABLE_NAME_COUNT)}"
        )
    if other_names:
        # Recognised columns come first, so that a long list does not hide them.
        other_names.sort(key=lambda name: not name.endswith(")"))
        yield f"columns not used: {format_names(other_names)}"


def _classify_name(name: str) -> str | None:
    text = f"{normalize_name(name)} {normalize_name(split_camel_case(name))}"
    return next((kind for kind, pattern in _compile_notable_words().items() if pattern.search(text)), None)


@cache
def _compile_notable_words() -> dict[str, re.Pattern[str]]:
    # Digits, and a letter after them, may be attached, as in EGT1C and ZVB1R.
    return {
        kind: re.compile(rf"(?<![a-z])(?:{'|'.join(words).replace(' ', ' ?')})(?![a-z])")
        for kind, words in reversed(NAME_TABLE.notable_words.items())
    }
