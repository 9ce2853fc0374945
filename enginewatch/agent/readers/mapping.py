"""The schema of the mapping file, which supplies metadata that a table or recording lacks."""

from datetime import datetime
from functools import cached_property
from io import BytesIO, TextIOWrapper
from typing import Annotated, Literal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from msgspec import Meta, Struct

from enginewatch.agent.readers.tables.column_names import (
    Column,
    DateOrder,
    ExtraNames,
    normalize_name,
    parse_column_name,
)
from enginewatch.processors.schema.messages import Label, Phase, Position, Registration
from enginewatch.processors.schema.units import find_unit

MAPPED_COLUMN_RANK = -2  # precedes every recognised name


class TableMapping(Struct, frozen=True, forbid_unknown_fields=True, dict=True):
    columns: dict[str, str] = {}  # maps a table's column name to a standard name, or to "" to ignore it
    names: dict[
        str, list[str]
    ] = {}  # maps a standard name to further names, which may have a position or unit
    units: dict[str, str] = {}  # maps a standard name to its unit, if the column name has none
    # `aircraft`, `aircraft_type`, `engine_type` and `phase` are defaults for absent columns and empty cells.
    aircraft: Registration | None = None
    aircraft_type: Label | None = None
    engine_type: Label | None = None
    phase: Phase | None = None
    position: Position | None = None  # of a table whose rows and column names give no engine position
    date_order: DateOrder | None = None
    time_zone: str | None = None  # the time zone of times without a UTC offset; None means UTC
    start: datetime | None = None  # the origin of elapsed seconds, and the date of times that have none
    rate_hz: Annotated[float, Meta(ge=0, le=1000)] | None = None  # At a rate of 0, each row is a report.
    decimal: Literal[".", ","] | None = None
    missing: tuple[str | float, ...] = ()  # additional missing-value markers
    encoding: str = "utf-8-sig"
    sheet: str | None = None

    def __post_init__(self) -> None:
        for name in (*filter(None, self.columns.values()), *self.units, *self.names):
            column = parse_column_name(name)
            if column is None:
                raise ValueError(f"{name!r} is not a standard column name, such as 'EGT 1 (F)' or 'tail'")
            if name in self.units and find_unit(column.field, self.units[name]) is None:
                raise ValueError(f"{self.units[name]!r} is not a known unit for {name!r}")
        if not all(normalize_name(name) for names in self.names.values() for name in names):
            raise ValueError("a name under [names] has no letter or digit")
        try:
            TextIOWrapper(BytesIO(), self.encoding)
            if self.time_zone:
                ZoneInfo(self.time_zone)
        except (ZoneInfoNotFoundError, OSError) as error:
            raise ValueError(f"{self.time_zone!r} is not a time zone, such as 'Europe/Paris'") from error
        except LookupError as error:
            raise ValueError(f"{self.encoding!r} is not a text encoding, such as 'cp1252'") from error

    @cached_property
    def extra_names(self) -> ExtraNames:
        """The field of each name in `names`."""
        columns = ((parse_column_name(key), names) for key, names in self.names.items())
        return tuple((column.field, name) for column, names in columns if column for name in names)

    @cached_property
    def _standard_names(self) -> dict[str, str]:
        return {normalize_name(name): standard_name for name, standard_name in self.columns.items()}

    def is_ignored(self, name: str) -> bool:
        """Return whether `columns` tells readers to ignore the column `name`."""
        return self._standard_names.get(normalize_name(name)) == ""

    def parse_column(self, name: str, base_name: str | None = None) -> Column | None:
        """Return the column that `name` denotes, or None. Unless `columns` has it, `base_name` is parsed."""
        if not self.columns or (standard_name := self._standard_names.get(normalize_name(name))) is None:
            return parse_column_name(base_name or name, self.extra_names)
        column = parse_column_name(standard_name)
        return column and column._replace(rank=MAPPED_COLUMN_RANK)

    def get_unit(self, field: str) -> str | None:
        """Return the unit that `[units]` sets for the message field `field`, or None."""
        column_units = ((parse_column_name(name), unit) for name, unit in self.units.items())
        return next((unit for column, unit in column_units if column and column.field == field), None)


def format_mapping_hint(setting: str) -> str:
    """Return the clause of an error message that tells the user to put `setting` in a mapping file."""
    return f"put {setting} in a mapping file (--mapping FILE)"
