"""Loads settings. Options override `ENGINEWATCH_*` variables, which override the TOML file."""

import os
import tomllib
from collections.abc import Mapping
from copy import deepcopy
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct, field

from enginewatch.agent.config.console import ConsoleSettings
from enginewatch.agent.config.desk import DeskSettings
from enginewatch.agent.config.input import InputSettings
from enginewatch.agent.config.kafka import KafkaSettings, WorkerSettings
from enginewatch.agent.notifications.routes import Route, index_routes_by_name
from enginewatch.errors import UserError
from enginewatch.processors.schema.settings import MonitorSettings

VARIABLE_PREFIX = "ENGINEWATCH_"
# These environment variables set defaults of command-line options.
OPTION_VARIABLES = ("ENGINEWATCH_CONFIG", "ENGINEWATCH_MODELS")


class Settings(Struct, frozen=True, forbid_unknown_fields=True):
    """All tables of the settings file."""

    input: InputSettings = field(default_factory=InputSettings)
    monitor: MonitorSettings = field(default_factory=MonitorSettings)
    kafka: KafkaSettings = field(default_factory=KafkaSettings)
    worker: WorkerSettings = field(default_factory=WorkerSettings)
    desk: DeskSettings = field(default_factory=DeskSettings)
    console: ConsoleSettings = field(default_factory=ConsoleSettings)
    routes: tuple[Route, ...] = ()

    def __post_init__(self) -> None:
        index_routes_by_name(self.routes)  # This call raises an error for duplicate route names.


def read_toml(path: Path) -> dict[str, Any]:
    """Parse the TOML file at `path`; raise `UserError` if it is malformed."""
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise UserError(f"{path} is not valid TOML: {error}") from error


def load_settings(
    config: Path | Mapping[str, Any] | None = None, **options: Mapping[str, object]
) -> Settings:
    """Return the settings in `config`, a TOML file or its tables, overridden by variables and `options`.

    `options` are grouped by table, as in `kafka={"brokers": brokers}`. A value of None is ignored.
    """
    tables = read_toml(config) if isinstance(config, Path) else deepcopy(dict(config or {}))
    overrides = _read_variables()
    overrides += [(table, *option) for table, values in options.items() for option in values.items()]
    for table, name, value in overrides:
        if value is not None and isinstance(table_values := tables.setdefault(table, {}), dict):
            table_values[name] = value
    try:
        return msgspec.convert(tables, Settings, strict=False)
    except msgspec.ValidationError as error:
        raise UserError(f"Wrong setting: {error}".replace("$.", "")) from error


def _read_variables() -> list[tuple[str, str, object]]:
    """Return the table, setting and value of each variable. An unknown variable raises `UserError`."""
    settings_by_variable = {
        f"{VARIABLE_PREFIX}{table.name}_{name}".upper(): (table.name, name)
        for table in msgspec.structs.fields(Settings)
        for name in getattr(table.type, "__struct_fields__", ())
    }
    known_variables = (*settings_by_variable, *OPTION_VARIABLES)
    for variable in os.environ:
        if variable.startswith(VARIABLE_PREFIX) and variable not in known_variables:
            suffixes = [name.removeprefix(VARIABLE_PREFIX) for name in known_variables]
            matches = get_close_matches(variable.removeprefix(VARIABLE_PREFIX), suffixes, n=1, cutoff=0.5)
            hint = f" Did you mean {VARIABLE_PREFIX}{matches[0]}?" if matches else ""
            raise UserError(f"Wrong setting: there is no variable {variable}.{hint}")
    return [
        (*setting, os.environ[variable])
        for variable, setting in settings_by_variable.items()
        if variable in os.environ
    ]
