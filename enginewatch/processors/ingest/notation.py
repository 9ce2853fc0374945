"""Converts the notations of hand-written, Python and pandas JSON to those of the message types."""

import re
from datetime import UTC, datetime
from typing import Any

import msgspec
from msgspec import inspect

from enginewatch.processors.schema.messages import Engine, Frame, FrameEngine, MaintenanceEvent, Phase, Report

# Matches up to the next NaN outside a string, or to the end.
UP_TO_NAN = re.compile(rb'((?:[^"N]++|"(?:[^"\\]++|\\.?)*+"?|N(?!aN))*+)(NaN)?', re.DOTALL)
DECIMAL_NUMBER = re.compile(r"\s*[-+]?[0-9]{1,15}(\.[0-9]*)?\s*")
# A plain number is a time only if, as Unix time, it is between the years 1990 and 2100.
UNIX_RANGE_S = (631_152_000, 4_102_444_800)
UNIX_TICKS_PER_S = (1, 1000, 10**6, 10**9)
PHASE_SPELLINGS: dict[Phase, str] = {
    "takeoff": "takeoff to tko tkof tof",
    "climb": "climb clb cl initialclimb iniclimb",
    "cruise": "cruise crz cr",
    "descent": "descent des dsc desc approach app finalapproach finalapp final landing",
    "ground": "ground gnd taxi taxiout taxiin preflight enginestart engstart engstopped",
}
PHASE_BY_SPELLING = {
    spelling: name for name, spellings in PHASE_SPELLINGS.items() for spelling in spellings.split()
}


def _list_fields_of_type(field_type: type[inspect.Type]) -> set[str]:
    return {
        field.name
        for struct in inspect.multi_type_info([Report, Engine, Frame, FrameEngine, MaintenanceEvent])
        for field in getattr(struct, "fields", ())
        if any(isinstance(member, field_type) for member in getattr(field.type, "types", [field.type]))
    }


_STRING_FIELDS, _FLOAT_FIELDS = _list_fields_of_type(inspect.StrType), _list_fields_of_type(inspect.FloatType)
TEXT_FIELDS, NUMBER_FIELDS = _STRING_FIELDS - _FLOAT_FIELDS, _FLOAT_FIELDS - _STRING_FIELDS | {"position"}


def replace_nan(raw: bytes) -> bytes:
    """Return the JSON text `raw` with `null` for each `NaN` outside a string.

    >>> replace_nan(b'["NaN", NaN]')
    b'["NaN", null]'
    """
    if b"NaN" not in raw:
        return raw
    return UP_TO_NAN.sub(lambda match: match[1] + b"null" if match[2] else match[1], raw)


def parse_phase_name(text: str) -> Phase | None:
    """Return the flight phase that `text` denotes, such as "Take-off" or "CRZ", or None."""
    return PHASE_BY_SPELLING.get(re.sub(r"[\W_]", "", text).lower())


def parse_unix_time(number: float) -> datetime | None:
    """Return `number` as Unix seconds, or milli-, micro- or nanoseconds, or None if it is none of them."""
    for ticks_per_s in UNIX_TICKS_PER_S:
        if UNIX_RANGE_S[0] * ticks_per_s <= number < UNIX_RANGE_S[1] * ticks_per_s:
            return datetime.fromtimestamp(number / ticks_per_s, UTC)
    return None


def normalize_line(line: bytes) -> bytes:
    """Return the JSON object `line` in strict notation. Raises `msgspec.DecodeError` if it is malformed."""
    document = msgspec.json.decode(replace_nan(line), type=dict[str, Any])
    normalize_message(document)
    return msgspec.json.encode(document)


def normalize_message(document: dict[str, Any]) -> None:
    """Rewrite the unambiguous values of `document` in strict notation. Any other value is unchanged.

    >>> document = {"phase": "Cruise", "engines": [{"position": 1.0, "serial": 700101.0, "egt_c": "610.5"}]}
    >>> normalize_message(document)
    >>> document
    {'phase': 'cruise', 'engines': [{'position': 1, 'serial': '700101', 'egt_c': 610.5}]}
    """
    if isinstance(phase := document.get("phase"), str):
        document["phase"] = parse_phase_name(phase) or phase
    if isinstance(time := document.get("time"), int | float):
        document["time"] = parse_unix_time(time) or time
    if isinstance(report := document.get("report"), int | float) and report in range(10):
        document["report"] = f"{int(report):02}"
    engines = document.get("engines")
    for part in (document, *(engines if isinstance(engines, list) else ())):
        if isinstance(part, dict):
            normalize_values(part)


def normalize_values(values: dict[str, Any]) -> None:
    """Convert the numbers in the text fields of `values` to text, and the reverse."""
    for name, value in values.items():
        if name in NUMBER_FIELDS and isinstance(value, str) and DECIMAL_NUMBER.fullmatch(value):
            value = values[name] = float(value)
        # A float of 2**53 or more has lost digits.
        if type(value) is int or (type(value) is float and value.is_integer() and abs(value) < 2**53):
            if name in TEXT_FIELDS:
                values[name] = str(int(value))
            elif name == "position":
                values[name] = int(value)
