"""Parses the values of a report from its lines, as specified by a layout."""

import re
from collections.abc import Callable
from datetime import datetime
from functools import lru_cache
from typing import Any, NamedTuple

from enginewatch.processors.ingest.acars.framing import Lines
from enginewatch.processors.ingest.acars.fuel_units import convert_fuel_flows_to_kg_h
from enginewatch.processors.ingest.acars.layouts import TEXT_FIELDS, Field, Layout, parse_address
from enginewatch.processors.ingest.acars.timestamps import parse_report_time
from enginewatch.processors.schema.messages import Engine, Report
from enginewatch.processors.schema.units import IDENTITY, find_unit

MISSING = re.compile(r"[X_.\- ]*")
WHOLE_NUMBER = re.compile(r" *[N+-]?[0-9]{1,9} *")
DECIMAL_NUMBER = re.compile(r" *[N+-]?[0-9]{1,9}(\.[0-9]{1,9})? *")
TEXT = re.compile(r" *[A-Z0-9][A-Z0-9./-]{0,31} *")
# No reading depends on these fields, so a garbled value is dropped.
OPTIONAL_FIELDS = {"flight", "destination"}
GARBLED = object()


class GarbledError(Exception):
    """A required field is missing or has invalid syntax."""


class FieldAccessor(NamedTuple):
    """The address of one value and the function that parses its text."""

    name: str
    address: str
    tag: str
    field_index: int
    parse_value: Callable[[str], Any]


class ReportParser:
    """A layout with its patterns and field accessors precompiled."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._required_counts = [
            (tag, count) for tag, count in layout.field_counts.items() if tag in layout.required_tags
        ]
        self._patterns = [
            (*parse_address(address), re.compile(pattern)) for address, pattern in layout.patterns.items()
        ]
        (self._aircraft,) = _build_accessors(layout.aircraft, 1)
        self._engines = _build_accessors(layout.engines, layout.engine_count)
        self._optional = _build_accessors(layout.later, layout.engine_count)

    def matches_lines(self, lines: Lines) -> bool:
        """Return whether the required `lines` received so far are consistent with the layout."""
        for tag, count in self._required_counts:
            if tag in lines and len(lines[tag]) != count:
                return False
        for tag, index, pattern in self._patterns:
            if tag in lines and not pattern.fullmatch(_get_field_text(lines, tag, index)):
                return False
        return True

    def parse_report(self, lines: Lines, aircraft: str, reception_time: datetime) -> Report:
        """Return the report of `aircraft` in `lines`, which must include all required lines.

        `reception_time` supplies a missing year. Raises `GarbledError` if a required field is invalid.
        """
        layout = self._layout
        date, time_of_day = (
            _get_field_text(lines, *parse_address(layout.date.at)),
            _get_field_text(lines, *parse_address(layout.time.at)),
        )
        time = parse_report_time(date, layout.date.format, time_of_day, layout.time.format, reception_time)
        if time is None:
            raise GarbledError(f"its date and time read {date[:20]!r} and {time_of_day[:20]!r}")
        values = _parse_required_values(self._aircraft, lines)
        gross_weight = values.pop("gross_weight", None)
        engines = [
            Engine(position, type=layout.engine_type, **_parse_required_values(accessors, lines))
            for position, accessors in enumerate(self._engines, 1)
        ]
        report = Report(aircraft=aircraft, time=time, phase=layout.phase, engines=engines, **values)
        if layout.fuel_unit:
            flows = convert_fuel_flows_to_kg_h(layout.fuel_unit, report, gross_weight)
            for engine, flow in zip(engines, flows, strict=True):
                engine.fuel_flow_kg_h = flow
        return report

    def add_optional_values(self, report: Report, lines: Lines) -> int:
        """Copy the layout's `later` values from `lines` into `report`, and return their count."""
        field_counts, value_count = self._layout.field_counts, 0
        for engine, accessors in zip(report.engines, self._optional, strict=True):
            for name, _, tag, index, parse_value in accessors:
                line = lines.get(tag, ())
                if index < len(line) == field_counts.get(tag, len(line)):
                    value = parse_value(line[index])
                    if value is not None and value is not GARBLED:
                        setattr(engine, name, value)
                        value_count += 1
        return value_count


get_parser = lru_cache(maxsize=1024)(ReportParser)


def _get_field_text(lines: Lines, tag: str, index: int) -> str:
    line = lines.get(tag, ())
    return line[index] if index < len(line) else ""


def _parse_required_values(accessors: list[FieldAccessor], lines: Lines) -> dict[str, Any]:
    values = {}
    for name, address, tag, index, parse_value in accessors:
        line = lines[tag]
        if index < len(line) and (value := parse_value(line[index])) is not GARBLED:
            values[name] = value
        elif name not in OPTIONAL_FIELDS:
            text = _get_field_text(lines, tag, index)
            raise GarbledError(f"{name} at {address} " + (f"reads {text[:20]!r}" if text else "is absent"))
    return values


def _build_accessors(fields: dict[str, Field], engine_count: int) -> list[list[FieldAccessor]]:
    parsers = {name: _build_field_parser(name, field) for name, field in fields.items()}
    return [
        [
            FieldAccessor(name, field.addresses[index], *parse_address(field.addresses[index]), parsers[name])
            for name, field in fields.items()
        ]
        for index in range(engine_count)
    ]


def _build_field_parser(name: str, field: Field) -> Callable[[str], Any]:
    """Return a function from the text of `field` to its value, None if missing, or `GARBLED`."""
    # A scaled field must be an integer: a value with a decimal point would be scaled twice.
    syntax = TEXT if name in TEXT_FIELDS else DECIMAL_NUMBER if field.divide_by == 1 else WHOLE_NUMBER
    unit = (field.unit and find_unit(name, field.unit)) or IDENTITY

    @lru_cache(maxsize=1024)  # fields have few distinct values, and are parsed again for each block
    def parse_value(text: str) -> Any:
        if MISSING.fullmatch(text):
            return None
        if not syntax.fullmatch(text) or (field.pattern and not re.fullmatch(field.pattern, text)):
            return GARBLED
        if name in TEXT_FIELDS:
            return text.strip() if text.strip(" 0") else None
        # Adding zero clears the sign of "N000".
        return unit.convert(float(text.replace("N", "-")) / field.divide_by + 0.0)

    return parse_value
