"""Writes a starting mapping file for a table, for `check --suggest-mapping`."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import msgspec

from enginewatch.agent.config.input import InputSettings
from enginewatch.agent.presentation.formatting import replace_unprintable
from enginewatch.agent.readers.config_files import open_mapping
from enginewatch.agent.readers.files import open_sheets
from enginewatch.agent.readers.mapping import TableMapping
from enginewatch.agent.readers.tables.cells import parse_text
from enginewatch.agent.readers.tables.column_names import Column, normalize_name, parse_column_name
from enginewatch.agent.readers.tables.diagnostics import (
    HeaderCandidate,
    find_closest_name,
    find_header_candidate,
    format_header,
)
from enginewatch.agent.readers.tables.header import MAX_HEADER_ROW_COUNT, find_table, has_time
from enginewatch.agent.readers.tables.sheets import Sheet
from enginewatch.errors import UserError
from enginewatch.processors.ingest.notation import parse_phase_name

EXAMPLE_COUNT = 3
MIN_MISSPELLING_SIMILARITY = 0.85
NAME_SUFFIX = re.compile(r"(?:[ _#]+[1-4])?\s*(?:[(\[].*)?$", re.DOTALL)
DATE, TIME = r"[0-9]{1,4}[-/.][0-9A-Za-z]{1,3}[-/.][0-9]{1,4}", r"[0-9]{1,2}:[0-9]{2}.*"
PATTERN_BY_STANDARD_NAME = {
    "time": re.compile(f"({DATE}[ T])?{TIME}"),
    "date": re.compile(DATE),
    "tail": re.compile(r"[A-Z0-9]{1,2}-[A-Z]{3,4}|N[0-9]{1,5}[A-Z]{0,2}"),
}


def suggest_mapping_file(path: Path, settings: InputSettings) -> str:
    """Return a mapping file, as TOML, for the table at `path`. `settings` may name its encoding."""
    mapping = open_mapping(settings)
    try:
        with open_sheets(path, mapping) as sheets:
            if (header := _find_header(sheets, mapping)) is None:
                raise UserError("the file has no text")
            lines = list(_format_mapping(header, mapping))
    except UserError as error:
        raise UserError(replace_unprintable(f"{path}: {error}")) from error
    title = f"# A starting mapping for {path.name}, from {format_header(header)}. Check each guess."
    return "".join(f"{replace_unprintable(line)}\n" for line in (title, *lines))


def _find_header(sheets: list[Sheet], mapping: TableMapping) -> HeaderCandidate | None:
    for sheet in sheets:
        try:
            table = find_table(sheet, mapping)
        except UserError:  # such as two columns for one field, which the mapping is to resolve
            continue
        if table:
            return HeaderCandidate(
                table.sheet._replace(iter_rows=table.iter_rows), table.header_row, table.names, table.columns
            )
    return find_header_candidate(sheets, mapping)


def _format_mapping(header: HeaderCandidate, mapping: TableMapping) -> Iterator[str]:
    rows = [
        row
        for number, row in islice(header.sheet.iter_rows(), 2 * MAX_HEADER_ROW_COUNT)
        if number > header.row_number
    ]
    columns, column_lines = dict(header.columns), []
    written_names = set()
    for index, name in enumerate(header.names):
        if not (key := normalize_name(name)) or key in written_names:
            continue
        written_names.add(key)
        texts = [text for row in rows if index < len(row) and (text := parse_text(row[index]))]
        examples = " | ".join(text[:25] for text in islice(dict.fromkeys(texts), EXAMPLE_COUNT))
        if name in mapping.columns:
            column_lines.append(f"{_quote(name)} = {_quote(mapping.columns[name])}")
        elif column := columns.get(index):
            column_lines.append(f"# {_quote(name)} is read as {_describe_column(column)}")
        elif mapping.parse_column(name):
            column_lines.append(f"# {_quote(name)} is recognised but not read; `decode` gives the reason")
        else:
            guess, is_likely = _guess_standard_name(name, texts)
            column = parse_column_name(guess)
            if column and is_likely and all(column[:2] != other[:2] for other in columns.values()):
                columns[index] = column
                column_lines.append(f"{_quote(name)} = {_quote(guess)}  # a guess; values: {examples}")
            else:
                column_lines.append(f"# {_quote(name)} = {_quote(guess)}  # values: {examples}")
    fields = {column.field for column in columns.values()}
    if mapping.encoding != TableMapping().encoding:
        yield f"encoding = {_quote(mapping.encoding)}"
    if "aircraft" not in fields:
        yield '# aircraft = "X-ABCD"  # unless a column below is "tail"'
    if "position" not in fields and not any(column.position for column in columns.values()):
        yield '# position = 1  # unless a column below is "position", or the readings have one, as in "EGT 1"'
    if "type" not in fields:
        yield '# engine_type = "CFM56-5B"'
    if "phase" not in fields:
        yield '# phase = "cruise"'
    yield '# date_order = "day-first"'
    yield '# time_zone = "Europe/Berlin"  # unless the times are UTC'
    yield "# start = 2025-03-04T09:00:00Z  # if the times have no date, or are elapsed seconds"
    yield from (
        "",
        "[columns]",
        '# Your name = a known name, with any position and unit, such as "EGT 1 (F)"',
    )
    if not has_time(columns):
        yield '# One column must be "time".'
    yield from column_lines
    yield from ("", "[units]", '# fuel_flow = "lb/h"', '# egt = "F"')


def _guess_standard_name(name: str, texts: list[str]) -> tuple[str, bool]:
    """Return a known name for the column `name` with the values `texts`, or "", and whether it is likely."""
    for standard_name, pattern in PATTERN_BY_STANDARD_NAME.items():
        if texts and sum(bool(pattern.fullmatch(text)) for text in texts) > len(texts) / 2:
            return standard_name, True
    if texts and all(map(parse_phase_name, texts)):
        return "phase", True
    # The position and the unit are kept, so that accepting the guess does not lose them.
    stem = NAME_SUFFIX.sub("", name, count=1)
    suffix = name[len(stem) :]
    if closest := find_closest_name(stem):
        return closest[0] + suffix, closest[1] >= MIN_MISSPELLING_SIMILARITY and len(stem) <= len(
            closest[0]
        ) + 1
    return "", False


def _describe_column(column: Column) -> str:
    return column.field + (f" of engine {column.position}" if column.position else "")


def _quote(text: str) -> str:
    return msgspec.json.encode(text).decode()  # a JSON string is also a TOML string
