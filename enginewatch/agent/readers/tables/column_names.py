"""Parses a column name into a message field, an engine position and a unit, by `column_names.toml`."""

import re
import tomllib
from collections.abc import Iterator
from functools import cache, lru_cache
from pathlib import Path
from typing import Literal, NamedTuple
from unicodedata import normalize

import msgspec
from msgspec import Struct

from enginewatch.processors.schema.messages import Engine, Report
from enginewatch.processors.schema.units import find_unit


class FieldNames(Struct, frozen=True, forbid_unknown_fields=True):
    """One field's entry in `column_names.toml`, which describes the keys."""

    names: tuple[str, ...]
    fallback_names: tuple[str, ...] = ()
    side_names: tuple[str, ...] = ()
    implied_units: dict[str, str] = {}
    usual_units: dict[str, str] = {}
    has_sources: bool = False
    is_switch: bool = False
    min_full_scale: float | None = None
    max_signed_step: float | None = None


class NameTable(Struct, frozen=True, forbid_unknown_fields=True):
    notable_words: dict[str, list[str]]
    excluded_beside: dict[str, list[str]]
    time_zones: dict[str, float | Literal["local"]]
    time_units: dict[str, float]
    structure: dict[str, FieldNames]
    aircraft: dict[str, FieldNames]
    engine: dict[str, FieldNames]


NAME_TABLE = msgspec.convert(
    tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8")), NameTable
)
NAMES_BY_FIELD = NAME_TABLE.structure | NAME_TABLE.aircraft | NAME_TABLE.engine
ENGINE_FIELDS = NAME_TABLE.engine.keys()
MESSAGE_FIELDS = {*Report.__struct_fields__, *Engine.__struct_fields__} - {"time"}
ENGINE_SWITCH_BY_AIRCRAFT_FIELD = {"packs": "pack_on", "anti_ice": "anti_ice_on"}
FIELD_IN_ABSOLUTE_UNITS = {"torque_pct": "torque_ft_lb", "np_pct": "np_rpm"}
FIELD_AS_PRESSURE = {"torque_pct": "torque_psi"}  # a hydraulic torquemeter reads a pressure
ENGINE_IDENTITY_FIELDS = {"serial", "type", "rating"}
ENGINE_VALUE_FIELDS = (ENGINE_FIELDS & MESSAGE_FIELDS) - ENGINE_IDENTITY_FIELDS
POSITION_BY_SIDE = {"l": 1, "r": 2}  # keyed by the first letter of "left" or "right"
MAX_NAME_LENGTH = 80

DateOrder = Literal["day-first", "month-first", "year-first"]

POSITION = (
    r"(?:(?:engine|eng|e|pos|position) ?)?(?:no ?)?[1-4]|\b(?:[lr] ?h|l|r|left|right)\b(?: engine| eng)?"
)
DATE_FORMAT_SUFFIX = re.compile(r"(?: (?:dd|mmm?|yy|yyyy|hh|ss|hhmm|hhmmss|yyyymmdd))+\b")
UTC_WITH_OFFSET = re.compile(r"\b(?:utc|gmt)(?: [0-9]{1,4}){1,2}\b")  # `normalize_name` removes the sign
ENGINE_LABEL = re.compile(rf"(?P<position>{POSITION})(?: engine| eng)?")


SOURCE = r"[1-3]|l|r|left|right|capt|f ?o"
# Added to the rank of a fallback name without a unit, and for each step of a sensor's number.
NO_UNIT_RANK, SOURCE_RANK = 100, 1000

ExtraNames = tuple[tuple[str, str], ...]  # pairs of a field and a name


class Column(NamedTuple):
    """The message field, engine position and unit that a column name denotes."""

    field: str
    position: int | None = None
    unit: str | None = None
    rank: int = 0  # of several columns for one field and position, that with the lowest rank is used
    usual_unit: str | None = None  # applies if nothing else gives the unit


class Spelling(NamedTuple):
    """One name of a field."""

    name: str
    field: str
    rank: int
    needs_position: bool
    stem: str  # a part of every matching column name, without separators


@cache
def list_spellings(extra_names: ExtraNames = ()) -> list[Spelling]:
    """Return `extra_names`, followed by the built-in names from the longest to the shortest."""

    def iter_built_in() -> Iterator[tuple[str, str, int, bool]]:
        for field, entry in NAMES_BY_FIELD.items():
            yield from ((name, field, 0, False) for name in entry.names)
            yield from ((name, field, 0, True) for name in entry.side_names)
            yield from ((name, field, rank, False) for rank, name in enumerate(entry.fallback_names, 1))

    extra = [
        ("#".join(map(normalize_name, name.split("#"))), field, -1, False) for field, name in extra_names
    ]
    built_in = sorted(iter_built_in(), key=lambda spelling: -len(spelling[0]))
    return [Spelling(*row, row[0].partition("#")[0].replace(" ", "")) for row in (*extra, *built_in)]


@cache
def _compile_pattern(spelling: Spelling) -> re.Pattern[str]:
    name = spelling.name.replace(" ", " ?")
    if "#" in name:
        return re.compile(name.replace("#", " ?(?P<before>[1-4]) ?", 1) + "(?: (?P<unit>.*))?")
    if spelling.field in ENGINE_FIELDS:
        return re.compile(
            rf"(?:(?P<before>{POSITION}) ?)?(?:(?:engine|eng) )?{name}"
            rf"(?: ?(?P<after>{POSITION})\b ?(?P<unit>.*)| ?(?P<unit2>.*?)(?: (?P<last>{POSITION}))?)"
        )
    source = rf"(?: ?(?P<source>{SOURCE})\b)?" if NAMES_BY_FIELD[spelling.field].has_sources else ""
    return re.compile(rf"{name}{source} ?(?P<unit>.*)")


def is_known_unit(field: str, unit: str) -> bool:
    """Return whether `unit` is a unit of `field`. For a time, that includes a time zone."""
    if field in ("time", "date") and (words := UTC_WITH_OFFSET.sub("utc", normalize_name(unit)).split()):
        known_words = NAME_TABLE.time_zones | NAME_TABLE.time_units
        return all(word in known_words or find_unit(field, word) for word in words)
    return find_unit(field, unit) is not None


def find_field_for_unit(field: str, unit: str) -> str | None:
    """Return the field that holds the quantity of `field` in `unit`, or None if the unit is unknown.

    >>> find_field_for_unit("np_pct", "%"), find_field_for_unit("np_pct", "rpm")
    ('np_pct', 'np_rpm')
    """
    candidates = field, FIELD_IN_ABSOLUTE_UNITS.get(field, field), FIELD_AS_PRESSURE.get(field, field)
    return next((candidate for candidate in candidates if is_known_unit(candidate, unit)), None)


def normalize_name(name: str) -> str:
    """Return `name` as lower-case words separated by single spaces.

    >>> normalize_name(" EGT_2 [°F]")
    'egt 2 degf'
    """
    normalized = re.sub("° ?", " deg", normalize("NFKC", name.replace("º", "°")).casefold()).replace(
        "%", " % "
    )
    return " ".join(re.findall(r"[^\W_]+|%", normalized))


def parse_engine_label(label: str) -> int | None:
    """Return the engine position that `label` denotes, such as "2", "Eng 2" or "RH", or None."""
    match = ENGINE_LABEL.fullmatch(normalize_name(label))
    return match and (POSITION_BY_SIDE.get(match["position"][0]) or int(match["position"][-1]))


def parse_date_order(name: str) -> DateOrder | None:
    """Return the date order that the column name `name` specifies, or None.

    >>> parse_date_order("Date (MM/DD/YYYY)")
    'month-first'
    """
    normalized = normalize_name(name)
    return "day-first" if "dd mm yy" in normalized else "month-first" if "mm dd yy" in normalized else None


@lru_cache(maxsize=4096)
def parse_column_name(name: str, extra_names: ExtraNames = ()) -> Column | None:
    """Return the column that `name` denotes among the built-in names and `extra_names`, or None.

    >>> parse_column_name("Eng 2 Fuel Flow (lb/h)")[:3], parse_column_name("N1 command")
    (('fuel_flow_kg_h', 2, 'lb h'), None)
    """
    if len(name) > MAX_NAME_LENGTH or not any(map(str.isalpha, name)):
        return None
    for normalized in dict.fromkeys((normalize_name(name), normalize_name(split_camel_case(name)))):
        if column := _match_name(DATE_FORMAT_SUFFIX.sub("", normalized), extra_names):
            return column
    return None


def split_camel_case(name: str) -> str:
    """Return `name` with a space before each capital that follows a digit or a lower-case letter."""
    return re.sub("(?<=[a-z0-9])(?=[A-Z])", " ", name)


def _match_name(normalized: str, extra_names: ExtraNames) -> Column | None:
    compact = normalized.replace(" ", "")
    for spelling in list_spellings(extra_names):
        if spelling.stem in compact and (match := _compile_pattern(spelling).fullmatch(normalized)):
            field, groups = spelling.field, match.groupdict()
            unit = groups["unit"] or groups.get("unit2") or None
            labels = [label for part in ("before", "after", "last") if (label := groups.get(part))]
            if not spelling.needs_position <= len(labels) <= 1:
                continue
            if unit and field != "piston_reading" and not (field := find_field_for_unit(field, unit) or ""):
                continue
            rank = spelling.rank + NO_UNIT_RANK * (spelling.rank > 0 and not unit)
            rank += SOURCE_RANK * _rank_source(groups.get("source"))
            # Beside another time column, "Time ms" or "Time min" is only a part of the time or a counter.
            rank += SOURCE_RANK * (field == "time" and NAME_TABLE.time_units.get(unit or "s", 1) != 1)
            position = parse_engine_label(labels[0]) if labels else None
            entry = NAMES_BY_FIELD[field]
            unit = unit or entry.implied_units.get(spelling.name)
            return Column(field, position, unit, rank, entry.usual_units.get(spelling.name))
    return None


def _rank_source(source: str | None) -> int:
    if source is None:
        return 0
    return int(source) if source.isdigit() else 1 if source[0] in "lc" else 2
