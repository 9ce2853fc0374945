"""Parses table cells as numbers and text, in the notations that spreadsheets and locales use."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from decimal import Decimal
from itertools import islice
from math import isfinite
from typing import Any
from unicodedata import normalize

from enginewatch.agent.readers.mapping import format_mapping_hint
from enginewatch.agent.readers.tables.column_names import parse_engine_label
from enginewatch.agent.readers.tables.sheets import Cell, Row
from enginewatch.errors import UserError
from enginewatch.processors.ingest.notation import parse_phase_name
from enginewatch.processors.schema.channels import PACK_FLOW_BY_WORD, parse_switch
from enginewatch.processors.schema.units import Unit, find_unit

MISSING = re.compile(
    r"|n/?a|nan|nat|null|none|nil|\\n|#n/a|#[a-z0/]+[!?]|[-–—?.*]+|x{2,}|ncd|invalid", re.IGNORECASE
)
NUMBER_AND_UNIT = re.compile(r"([-+]?[0-9.,]*[0-9]\.?(?:[eE][-+]?[0-9]+)?)(.*)", re.DOTALL)
GROUPED_NUMBER_BY_DECIMAL_MARK = {
    ".": re.compile(r"[-+]?[1-9][0-9]{0,2}(,[0-9]{3})+(\.[0-9]*)?"),
    ",": re.compile(r"[-+]?[1-9][0-9]{0,2}(\.[0-9]{3})+(,[0-9]*)?"),
}
AMBIGUOUS_NUMBER = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}")
GROUPING_SPACE = re.compile(r"(?<=[0-9])[\s'\u2019](?=[0-9]{3}(?![0-9]))")
# Only these fields reach 1,000, so in any other field a single point or comma is the decimal mark.
LARGE_FIELDS = {
    "altitude_ft",
    "fuel_flow_kg_h",
    "egt_c",
    "t3_c",
    "cycles",
    "oil_pressure_psi",
    "ps3_psi",
    "hours",
    "np_rpm",
    "torque_ft_lb",
}
NUMBER_FIELDS = LARGE_FIELDS | {"mach", "tat_c", "epr", "vibration"}
NUMBER_FIELD_SUFFIXES = ("_pct", "_c", "_deg", "_kt", "_qt", "_psi", "_vibration")
DECIMAL_MARK_SAMPLE_COUNT = 50
SWITCH_STATE_BY_TEXT = dict.fromkeys(
    ("on", "true", "yes", "y", "open", "opened", "not closed"), True
) | dict.fromkeys(("off", "false", "no", "n", "closed", "close", "not open", "shut"), False)
NORMAL_PACK_WORDS = ("norm", "normal", "auto")
# Accountants' and mainframes' notations for a negative number: (21.5) and 21.5-
ENCLOSED_NEGATIVE = re.compile(r"\(\s*([0-9.,][^()]*?)\s*\)|([0-9.,][^-−]*?)\s*[-−]")


class CellError(Exception):
    """A cell is invalid, so its row is rejected. The message describes the expected value."""


def is_number_field(field: str) -> bool:
    """Return whether the message field `field` is numeric."""
    return field in NUMBER_FIELDS or field.endswith(NUMBER_FIELD_SUFFIXES)


def parse_text(cell: Cell) -> str | None:
    """Return `cell` as normalized text, or None if it is missing. The float 700123.0 becomes "700123"."""
    if cell is None:
        return None
    if type(cell) is str and cell.isascii() and cell[:1].isdigit():  # most cells, which need nothing below
        return cell.rstrip()
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    # NFKC converts full-width digits and no-break spaces to ASCII.
    text = normalize("NFKC", str(cell)).strip()
    # Exports use the formula ="007" to preserve leading zeros in Excel.
    if text.startswith('="') and text.endswith('"'):
        text = text[2:-1]
    return None if MISSING.fullmatch(text) else text.removeprefix("'")


def parse_identifier(cell: Cell) -> str | None:
    """Return `cell` as upper-case text, without the zero decimals that a numeric export appends."""
    text = parse_text(cell)
    if text and re.fullmatch(r"[0-9][.,][0-9]+[eE]\+[0-9]+", text):
        raise CellError("a whole number: a spreadsheet has rounded it")
    return text and re.sub(r"^([0-9]+)[.,]0{1,2}$", r"\1", text).upper()


def parse_serial(cell: Cell) -> str | None:
    """Return `cell` as an engine serial number, without thousands separators."""
    text = parse_identifier(cell)
    return re.sub("[., ]", "", text) if text and re.fullmatch(r"[0-9]{1,3}([., ][0-9]{3})+", text) else text


def parse_position(cell: Cell) -> int:
    """Return `cell` as an engine position. Raises `CellError` if it is not one."""
    if position := parse_engine_label(parse_identifier(cell) or ""):
        return position
    raise CellError("an engine position from 1 to 4")


def parse_phase(cell: Cell) -> str | None:
    """Return the flight phase that `cell` denotes, or its text if it is not a known phase."""
    text = parse_text(cell)
    return text and (parse_phase_name(text) or text)


def parse_switch_cell(cell: Cell) -> bool | float | str | None:
    """Return the `packs` or `anti_ice` setting in `cell` as a Boolean, a number or text."""
    text = parse_text(cell)
    if text and re.fullmatch(r"[0-9]{1,9}([.,][0-9]+)?", text):
        return float(text.replace(",", "."))
    return text and SWITCH_STATE_BY_TEXT.get(text.lower(), text)


def parse_engine_switch_cell(cell: Cell) -> bool | float | None:
    """Return the state of an engine's valve in `cell`. Raises `CellError` for unknown text."""
    if isinstance(state := parse_switch_cell(cell), str):
        if state.lower() not in PACK_FLOW_BY_WORD and state.lower() not in NORMAL_PACK_WORDS:
            raise CellError("on, off, open, closed or a number")
        return parse_switch(state)
    return state


def parse_number(cell: Cell, field: str, unit: Unit | None, decimal_mark: str | None) -> float | None:
    """Return `cell` as a value of `field` in the column's `unit`, or None if it is missing.

    The table's `decimal_mark` disambiguates a number such as 1,187.

    >>> cells = ("1.187", "1,187", "1 187,5", "1187.5", "n/a")
    >>> [parse_number(cell, "fuel_flow_kg_h", None, ",") for cell in cells]
    [1187.0, 1.187, 1187.5, 1187.5, None]
    """
    value: Any = cell
    if isinstance(cell, bool) or not isinstance(cell, float | int | Decimal):
        text = parse_text(cell)
        if text is None:
            return None
        match = NUMBER_AND_UNIT.fullmatch(_normalize_sign(GROUPING_SPACE.sub("", text)))
        if not match:
            raise CellError("a number")
        value, cell_unit = match[1], match[2].strip()
        if cell_unit and (unit is None or find_unit(field, cell_unit) != unit):
            raise CellError("a number in the column's unit")
        mark = _infer_decimal_mark(value, field) or decimal_mark
        if mark is None and AMBIGUOUS_NUMBER.fullmatch(value):
            hint = format_mapping_hint('decimal = "." or decimal = ","')
            raise UserError(f"{text!r} could have a decimal or a thousands separator. To select one, {hint}")
        if mark and GROUPED_NUMBER_BY_DECIMAL_MARK[mark].fullmatch(value):
            value = value.replace("," if mark == "." else ".", "")
        value = value.replace(",", ".")
    try:
        result = float(value)
    except ValueError:
        raise CellError("a number") from None
    if result != result:
        return None
    if not isfinite(result):
        raise CellError("a finite number")
    return result


def _normalize_sign(text: str) -> str:
    """Return the number `text` with a leading hyphen if it is negative.

    >>> [_normalize_sign(text) for text in ("(21.5)", "21.5-", "−21.5")]
    ['-21.5', '-21.5', '-21.5']
    """
    match = ENCLOSED_NEGATIVE.fullmatch(text) if text.endswith((")", "-", "−")) else None
    return f"-{match[1] or match[2]}" if match else text.replace("−", "-")


def _infer_decimal_mark(text: str, field: str) -> str | None:
    """Return the decimal mark of the number `text`, or None if it is absent or ambiguous."""
    marks = [character for character in text if character in ".,"]
    if not marks or (field in LARGE_FIELDS and AMBIGUOUS_NUMBER.fullmatch(text)):
        return None
    if len(marks) > 1 and len(set(marks)) == 1:
        return "," if marks[0] == "." else "."
    return marks[-1]


def find_decimal_mark(rows: Iterable[Row], field_by_index: dict[int, str]) -> str | None:
    """Return the most frequent decimal mark among the first unambiguous numbers in `rows`, or None.

    `field_by_index` gives the message field of each column.
    """
    mark_counts = Counter(islice(_iter_decimal_marks(rows, field_by_index), DECIMAL_MARK_SAMPLE_COUNT))
    return max(".,", key=mark_counts.__getitem__) if mark_counts else None


def _iter_decimal_marks(rows: Iterable[Row], field_by_index: dict[int, str]) -> Iterator[str]:
    fields = [(index, field) for index, field in field_by_index.items() if is_number_field(field)]
    for _, cells in rows:
        for index, field in fields:
            if index < len(cells) and type(cell := cells[index]) is str and ("." in cell or "," in cell):
                match = NUMBER_AND_UNIT.fullmatch(_normalize_sign(cell.strip()))
                if match and (mark := _infer_decimal_mark(match[1], field)):
                    yield mark
