"""Builds the function that converts the cells of one column to the values of a `RowBlock`."""

from collections.abc import Callable
from functools import partial
from math import inf, nan
from typing import Any

from enginewatch.agent.readers.mapping import TableMapping
from enginewatch.agent.readers.tables import cells
from enginewatch.agent.readers.tables.column_names import ENGINE_FIELDS, NAMES_BY_FIELD
from enginewatch.agent.readers.tables.invalid_words import (
    FULL_SCALE_WORDS,
    NEGATIVE_MARKERS,
    SIGNED_WORDS,
    Words,
)
from enginewatch.agent.readers.tables.row_blocks import RowSchema
from enginewatch.agent.readers.tables.sheets import Cell
from enginewatch.processors.schema.channels import PLAUSIBLE_RANGES
from enginewatch.processors.schema.units import IDENTITY, find_unit

FUEL_FLOW_FIELD = "fuel_flow_kg_h"

type CellParser = Callable[[Cell], float]  # raises `CellError`, or `UserError` for an ambiguous cell


def build_number_parser(
    field: str, unit_name: str | None, decimal_mark: str | None, mapping: TableMapping, words: Words
) -> CellParser:
    """Return a parser of `field` in `unit_name`, with `decimal_mark` and the missing markers of `mapping`.

    The parser adds each value that may be an invalid word to `words`.
    """
    missing_markers = set(mapping.missing)
    unit = find_unit(field, unit_name or "") or (None if field == FUEL_FLOW_FIELD else IDENTITY)
    convert = unit.convert if unit and unit != IDENTITY else float
    factor, offset = unit or IDENTITY
    min_full_scale = NAMES_BY_FIELD[field].min_full_scale
    # Only a value outside these limits, in the column's unit, can be a marker or an invalid word.
    low = min(max(NEGATIVE_MARKERS), (PLAUSIBLE_RANGES.get(field, (0, 0))[0] - offset) / factor)
    high = inf if min_full_scale is None else (min_full_scale - offset) / factor
    signed_words = SIGNED_WORDS if NAMES_BY_FIELD[field].max_signed_step else frozenset()

    def parse_cell(cell: Cell) -> float:
        value: float | None = cell if type(cell) is float else inf
        # Nearly every cell is a plain number, for which `float` is much faster than `parse_number`.
        if type(cell) is str and ((decimal_mark == "." and "_" not in cell) or cell.isdigit()):
            try:  # noqa: SIM105 (`suppress` is several times slower)
                value = float(cell)
            except ValueError:
                pass
        if value is None or not -inf < value < inf:
            if isinstance(cell, str) and cell.strip() in missing_markers:
                return nan
            value = cells.parse_number(cell, field, unit, decimal_mark)
        if value is None or (missing_markers and (value in missing_markers or cell in missing_markers)):
            return nan
        if value <= low and value in NEGATIVE_MARKERS:
            return nan
        converted = convert(value)
        if (value < 0 and value in signed_words) or (value >= high and value in FULL_SCALE_WORDS):
            words[field].add(converted)
        return converted

    return parse_cell


def build_label_parser(field: str, mapping: TableMapping, schema: RowSchema) -> CellParser:
    """Return a parser of the text or switch `field`, which adds each label to `schema`."""
    parse_label = TEXT_PARSER_BY_FIELD.get(field, cells.parse_identifier)
    if NAMES_BY_FIELD[field].is_switch:
        parse_label = cells.parse_engine_switch_cell if field in ENGINE_FIELDS else cells.parse_switch_cell
    return _skip_missing_markers(lambda text: schema.encode_label(parse_label(text)), mapping)


def build_position_parser(mapping: TableMapping, *, is_pivoted: bool) -> CellParser:
    """Return a parser of engine positions. It returns 0 for a row of the aircraft if `is_pivoted`."""
    if is_pivoted or mapping.position:
        return _skip_missing_markers(
            partial(_parse_optional_position, default=mapping.position or 0), mapping
        )
    return _skip_missing_markers(cells.parse_position, mapping)


def _skip_missing_markers(parse_text: CellParser, mapping: TableMapping) -> CellParser:
    missing_markers = {cells.parse_text(marker) for marker in mapping.missing}

    def parse_cell(cell: Cell) -> float:
        text = cell if type(cell) is str else cells.parse_text(cell) or ""
        return parse_text(None if missing_markers and cells.parse_text(text) in missing_markers else text)

    return parse_cell


def _parse_optional_position(cell: Cell, default: int) -> int:
    return default if cells.parse_text(cell) in (None, "0") else cells.parse_position(cell)


def _parse_model_name(cell: Cell) -> str | None:
    text = cells.parse_text(cell)
    return text.upper() if text and text.islower() else text


def _parse_report_number(cell: Cell) -> str | None:
    text = cells.parse_identifier(cell)
    return text.zfill(2) if text and text.isdigit() else text


TEXT_PARSER_BY_FIELD: dict[str, Callable[[Cell], Any]] = {
    "aircraft": lambda cell: (cells.parse_identifier(cell) or "").lstrip(".") or None,
    "serial": cells.parse_serial,
    "phase": cells.parse_phase,
    "report": _parse_report_number,
    "type": _parse_model_name,
    "rating": _parse_model_name,
    "aircraft_type": _parse_model_name,
}
