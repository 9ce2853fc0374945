"""Reads the mapping file, the fleet file and ACARS layouts."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time
from pathlib import Path
from typing import Any, get_args

import msgspec
from msgspec import Struct

from enginewatch.agent.config.input import InputSettings
from enginewatch.agent.config.settings import read_toml
from enginewatch.agent.readers.mapping import TableMapping
from enginewatch.errors import UserError
from enginewatch.processors.ingest import acars
from enginewatch.processors.ingest.acars.envelopes import Envelope
from enginewatch.processors.ingest.acars.layouts import Layout, Layouts, merge_defaults
from enginewatch.processors.ingest.notation import normalize_values
from enginewatch.processors.ingest.validation import Intake
from enginewatch.processors.schema.fleet import Fleet, FleetAircraft, FleetEvent
from enginewatch.processors.schema.messages import Registration, WorkKind

BUILT_IN_LAYOUT_DIRECTORY = Path(acars.__file__).with_name("builtin")


class FleetFile(Struct, forbid_unknown_fields=True):
    aircraft: dict[Registration, FleetAircraft] = {}
    events: list[FleetEvent] = []


def open_fleet(settings: InputSettings) -> Fleet:
    """Return the fleet file that `settings` names, or an empty fleet."""
    return read_fleet(Path(settings.fleet)) if settings.fleet else Fleet()


def open_mapping(settings: InputSettings) -> TableMapping:
    """Return the mapping file that `settings` names, or the default mapping."""
    return read_mapping(Path(settings.mapping)) if settings.mapping else TableMapping()


def open_layouts(settings: InputSettings) -> Layouts:
    """Return the ACARS layouts that `settings` names, followed by the built-in layouts."""
    custom = read_layouts(Path(settings.layouts)) if settings.layouts else Layouts()
    built_in = read_layouts(BUILT_IN_LAYOUT_DIRECTORY)
    return Layouts((*custom.by_priority, *built_in.by_priority), custom.envelopes)


def open_envelopes(settings: InputSettings) -> tuple[Envelope, ...]:
    """Return the ACARS envelopes in the layout files that `settings` names."""
    return read_layouts(Path(settings.layouts)).envelopes if settings.layouts else ()


def open_intake(settings: InputSettings) -> Intake:
    """Return a message validator for the fleet file and the envelopes that `settings` names."""
    return Intake(open_fleet(settings), open_envelopes(settings))


def _convert_toml[Schema](source: Path | str, tables: object, schema: type[Schema]) -> Schema:
    try:
        return msgspec.convert(tables, schema, strict=False)
    except msgspec.ValidationError as error:
        raise UserError(f"{source}: {error}".replace("$.", "")) from error


def read_mapping(path: Path) -> TableMapping:
    """Return the mapping file at `path`. Raises `UserError` if it is invalid."""
    tables = read_toml(path)
    if type(start := tables.get("start")) is date:
        tables["start"] = datetime.combine(start, time())
    return _convert_toml(path, tables, TableMapping)


def read_fleet(path: Path) -> Fleet:
    """Return the fleet file at `path`. Raises `UserError` if it is invalid."""
    tables = read_toml(path)
    _normalize_tables(tables)
    events = tables.get("events")
    for event in events if isinstance(events, list) else ():
        if isinstance(event, dict):
            _normalize_event_time(event)
            event["kind"] = re.sub(r"[ -]", "_", str(event.get("kind", "")).strip().lower())
            if event["kind"] not in (kinds := get_args(WorkKind)):
                raise UserError(
                    f"{path}: an event's kind is {event['kind']!r}, not one of {', '.join(kinds)}"
                )
    aircraft = tables.get("aircraft")
    for name, entry in aircraft.items() if isinstance(aircraft, dict) else ():
        _convert_toml(f"{path}, aircraft {name!r}", entry, FleetAircraft)  # msgspec's errors omit the key
    fleet_file = _convert_toml(path, tables, FleetFile)
    try:
        return Fleet(fleet_file.aircraft, fleet_file.events)
    except UserError as error:
        raise UserError(f"{path}: {error}") from error


def _normalize_tables(value: object) -> None:
    """Apply `normalize_values` to each table in `value`, so that a serial may be written as a number."""
    if isinstance(value, dict):
        normalize_values(value)
    for child in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        _normalize_tables(child)


def _normalize_event_time(event: dict[str, Any]) -> None:
    """Convert the time of `event` to an aware datetime. It may be a date, or a naive time in UTC."""
    value = event.get("time")
    if isinstance(value, str):
        with suppress(ValueError):
            value = (datetime if ":" in value else date).fromisoformat(value)
    if isinstance(value, datetime):
        event["time"] = value if value.tzinfo else value.replace(tzinfo=UTC)
    elif isinstance(value, date):
        event.update(time=datetime.combine(value, time(), UTC), all_day=True)


def read_layouts(directory: Path) -> Layouts:
    """Return the layouts and envelopes of all TOML files in `directory`, ordered by file name."""
    paths = sorted(directory.glob("*.toml"))
    if not paths:
        raise UserError(f"{directory} is not a directory with layout files (*.toml)")
    layouts, envelopes = [], list[Envelope]()
    for path in paths:
        defaults = read_toml(path)
        envelopes += _convert_toml(f"{path}, envelopes", defaults.pop("envelopes", []), list[Envelope])
        entries = defaults.pop("layouts", [{}] if defaults or not envelopes else [])
        if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
            raise UserError(f"{path}: write each layout under [[layouts]]")
        for number, overrides in enumerate(entries, 1):
            layouts.append(
                _convert_toml(f"{path}, layout {number}", merge_defaults(defaults, overrides), Layout)
            )
    return Layouts(tuple(layouts), tuple(envelopes))
