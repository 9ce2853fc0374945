"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

lazy from enginewatch.agent.config.settings import Settings, load_settings

Files = Annotated[
    list[Path],
    Argument(
        metavar="FILE",
        help="Reports, ACARS logs, tables, flights, or directories of them; - is standard input.",
    ),
]
OutputDirectory = Annotated[Path, Option("--out", metavar="DIR", help="The output directory.")]
Config = Annotated[
    Path | None,
    Option("--config", metavar="FILE", envvar="ENGINEWATCH_CONFIG", help="A TOML settings file."),
]
Models = Annotated[
    Path | None,
    Option(
        "--models",
        metavar="DIR",
        envvar="ENGINEWATCH_MODELS",
        help="Bundles from `train`. CFM56-5B engines default to the built-in bundle.",
    ),
]
FleetFile = Annotated[
    str | None,
    Option("--fleet", metavar="FILE", help="A fleet file: aliases, engine types, ratings and maintenance."),
]
MappingFile = Annotated[
    str | None,
    Option("--mapping", metavar="FILE", help="A mapping file: a table's column names, units and date order."),
]
LayoutsDirectory = Annotated[
    str | None,
    Option("--layouts", metavar="DIR", help="A directory of custom ACARS report layouts."),
]
LabelEvents = Annotated[
    Path | None,
    Option(
        "--events",
        metavar="FILE",
        help="A table of findings, removals or failures, or the console's maintenance.jsonl.",
    ),
]
Jobs = Annotated[
    int | None,
    Option(
        "--jobs",
        min=1,
        max=256,
        metavar="N",
        help="Cores to use. The results are the same for any number.",
        show_default="one for each core",
    ),
]
Seed = Annotated[int, Option(min=0, help="The same seed gives the same output.")]
Host = Annotated[
    str | None, Option("--host", metavar="ADDRESS", help="The address to serve on.", show_default="127.0.0.1")
]


def load_input_settings(
    config: Path | None, fleet: str | None, mapping: str | None, layouts: str | None = None
) -> Settings:
    """Load the settings file `config`, overridden by the options `fleet`, `mapping` and `layouts`."""
    return load_settings(config, input={"fleet": fleet, "mapping": mapping, "layouts": layouts})


def format_examples(*commands: str) -> str:
    """Return a help epilog that lists `commands`. The backspace stops Typer from rewrapping the lines."""
    return "\n".join(["\b", "Examples:", *(f"  enginewatch {command}" for command in commands)])
