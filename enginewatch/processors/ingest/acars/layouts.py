"""The schema of a layout file: the address and scale of each value in a report.

An address is a line's tag and a 1-based field number that excludes the tag, as in `CE.2`.
"""

import re
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct
from msgspec.structs import fields

from enginewatch.processors.ingest.acars.envelopes import Envelope
from enginewatch.processors.schema.messages import MAX_ENGINES, Engine, Label, Phase
from enginewatch.processors.schema.units import find_unit

FieldAddress = Annotated[str, Meta(pattern=r"\A\w+\.[1-9][0-9]?\Z")]
FuelRule = Literal["by_gross_weight", "by_corrected_flow"]

TEXT_FIELDS = {"flight", "destination", "serial", "rating"}
AIRCRAFT_FIELDS = {"altitude_ft", "mach", "tat_c", "flight", "destination", "gross_weight"}
ENGINE_FIELDS = {field.name for field in fields(Engine)} - {"position", "type"}


@cache
def parse_address(address: str) -> tuple[str, int]:
    """Return the tag and the 0-based field index of `address`."""
    tag, number = address.split(".")
    return tag, int(number) - 1


def _validate_pattern(pattern: str | None) -> None:
    try:
        re.compile(pattern or "")
    except re.error as error:
        raise ValueError(f"{pattern!r} is not a regular expression: {error}") from error


class Field(Struct, frozen=True, forbid_unknown_fields=True):
    # A tuple has one address per engine.
    at: FieldAddress | Annotated[tuple[FieldAddress, ...], Meta(min_length=1, max_length=MAX_ENGINES)]
    divide_by: Annotated[float, Meta(ge=1e-6, le=1e9)] = 1.0
    unit: str | None = None
    pattern: str | None = None  # an additional regex that the field's text must match

    def __post_init__(self) -> None:
        _validate_pattern(self.pattern)

    @property
    def addresses(self) -> tuple[str, ...]:
        """The addresses in `at`, as a tuple."""
        return (self.at,) if isinstance(self.at, str) else self.at


class TimeField(Struct, frozen=True, forbid_unknown_fields=True):
    at: FieldAddress
    format: str  # `strptime` format; a missing year is inferred from the reception time


class Layout(Struct, frozen=True, eq=False, forbid_unknown_fields=True, kw_only=True, dict=True):
    name: str
    phase: Phase
    engine_type: Label
    aircraft_types: tuple[Label, ...] = ()
    reports: tuple[Label, ...] = ()
    header: str | None = None  # a regex that identifies a report without an Airbus header
    order: tuple[str, ...] = ()  # tags for untagged lines
    field_counts: dict[str, int] = {}
    patterns: dict[FieldAddress, str] = {}
    date: TimeField
    time: TimeField
    fuel_unit: FuelRule | None = None  # infers the unit if the fuel flow has no constant `unit`
    aircraft: dict[str, Field] = {}
    engines: Annotated[dict[str, Field], Meta(min_length=1)]
    later: dict[str, Field] = {}  # optional engine values, emitted as a supplement if they arrive later

    def __post_init__(self) -> None:
        if not (self.header or (self.aircraft_types and self.reports)):
            raise ValueError("A layout needs `aircraft_types` and `reports`, or a `header`")
        if self.header and not self.order:
            raise ValueError("A layout with a `header` needs an `order`, to name its lines")
        for pattern in (self.header, *self.patterns.values()):
            _validate_pattern(pattern)
        _validate_fields(self.aircraft, AIRCRAFT_FIELDS, address_count=1)
        _validate_fields(self.engines, ENGINE_FIELDS, self.engine_count)
        _validate_fields(self.later, ENGINE_FIELDS - {"fuel_flow_kg_h"}, self.engine_count)
        fuel = self.engines.get("fuel_flow_kg_h")
        if fuel and (fuel.unit is None) == (self.fuel_unit is None):
            raise ValueError("Set exactly one of the fuel flow's `unit` and the layout's `fuel_unit`")

    @property
    def engine_count(self) -> int:
        """The number of engines, which equals the number of addresses of each engine field."""
        return len(next(iter(self.engines.values())).addresses)

    @cached_property
    def required_tags(self) -> frozenset[str]:
        """The tags of the lines that must have arrived before a report is emitted."""
        addresses = [self.date.at, self.time.at, *self.patterns]
        addresses += [
            address for field in (self.aircraft | self.engines).values() for address in field.addresses
        ]
        return frozenset(parse_address(address)[0] for address in addresses)


def _validate_fields(field_by_name: dict[str, Field], allowed_names: set[str], address_count: int) -> None:
    for name, field in field_by_name.items():
        if name not in allowed_names:
            raise ValueError(f"`{name}` is not one of {', '.join(sorted(allowed_names))}")
        if len(field.addresses) != address_count:
            raise ValueError(f"`{name}` needs {address_count} field address(es) in `at`")
        if field.unit and find_unit(name, field.unit) is None:
            raise ValueError(f"{field.unit!r} is not a known unit for `{name}`")


@dataclass(frozen=True, slots=True)
class Layouts:
    """The available layouts. The first one that matches a report is used."""

    by_priority: tuple[Layout, ...] = ()
    envelopes: tuple[Envelope, ...] = ()  # those in the user's layout files


def merge_defaults(defaults: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """Return a file's `defaults` updated with a layout's `overrides`. Tables are merged key by key."""
    merged_tables = {
        key: defaults[key] | value
        for key, value in overrides.items()
        if isinstance(value, dict) and isinstance(defaults.get(key), dict)
    }
    return defaults | overrides | merged_tables
