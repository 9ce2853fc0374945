"""Generates the reference pages of the commands and settings from the code."""

import json
from pathlib import Path

import typer
from msgspec import inspect

from enginewatch.agent.cli.app import app
from enginewatch.agent.config.settings import Settings
from enginewatch.agent.notifications.routes import BaseRoute
from enginewatch.models.engine_types import GENERIC_TURBOFAN

COMMAND = "python -m tests.docs.generate_reference"
REFERENCE_DIRECTORY = Path(__file__).parents[2] / "docs" / "reference"
NOTICE = f"<!-- Generated from the code by `{COMMAND}`. Do not edit. -->"

SETTINGS_INTRODUCTION = """\
Settings come from a TOML file, named by `--config` or `ENGINEWATCH_CONFIG`. Environment variables override
the file, and [command options](commands.md) override both. The variable of `brokers` under `[kafka]` is
`ENGINEWATCH_KAFKA_BROKERS`; lists and nested tables can be set only in the file. An unknown setting or
`ENGINEWATCH_*` variable is an error at startup.

The [configuration guide](../guides/configuration.md) explains the `[monitor]` settings. Their defaults
below are those of any turbofan; the built-in CFM56-5B type adds limits and ratings."""
TYPE_NAMES = {
    inspect.BoolType: "boolean",
    inspect.FloatType: "number",
    inspect.IntType: "integer",
    inspect.StrType: "string",
}
CONSTRAINT_FORMATS = {
    "gt": "> {:,.10g}",
    "ge": "≥ {:,.10g}",
    "le": "≤ {:,.10g}",
    "min_length": "length ≥ {}",
    "max_length": "length ≤ {}",
    "pattern": "matching `{}`",
}


def format_table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(cell.replace('|', r'\|') for cell in line)} |" for line in lines)


def format_page(title, blocks):
    return "\n\n".join([f"# {title}", NOTICE, *filter(None, blocks)]) + "\n"


def render_commands():
    return format_page("Commands", render_command(typer.main.get_command(app), "enginewatch", None))


def render_command(command, name, parent_context):
    """Yield the Markdown blocks of `command`, and then those of its subcommands."""
    context = command.context_class(command, parent_context, name)
    yield f"## {context.command_path}"
    yield command.help
    yield f"```\n{context.command_path} {' '.join(command.collect_usage_pieces(context))}\n```"
    records = [parameter.get_help_record(context) for parameter in command.params]
    if rows := [(f"`{usage}`", " ".join(text.split())) for usage, text in filter(None, records)]:
        yield format_table(("Parameter", "Description"), rows)
    if command.epilog:
        examples = command.epilog.partition("Examples:\n")[2].splitlines()
        yield "\n".join(["```sh", *map(str.strip, examples), "```"])
    for child_name, child in getattr(command, "commands", {}).items():
        yield from render_command(child, child_name, context)


def render_settings():
    return format_page(
        "Settings", [SETTINGS_INTRODUCTION, *render_subtables("", inspect.type_info(Settings), None)]
    )


def render_subtables(path, struct_type, defaults):
    """Yield the Markdown blocks of each table inside `struct_type`, whose TOML key is `path`."""
    for field in struct_type.fields:
        key, field_type = f"{path}.{field.name}".lstrip("."), unwrap_metadata(field.type)[0]
        match field_type:
            case inspect.StructType():
                yield from render_table(f"[{key}]", key, field_type, getattr(defaults, field.name, None))
            case inspect.DictType(value_type=inspect.StructType() as value_type):
                key += '."NAME"'
                is_engine_type = value_type.cls is type(GENERIC_TURBOFAN)
                yield from render_table(
                    f"[{key}]", key, value_type, GENERIC_TURBOFAN if is_engine_type else None
                )
            case inspect.VarTupleType(item_type=inspect.StructType() as item_type):
                yield from render_table(f"[[{key}]]", key, item_type, None)
            case inspect.VarTupleType(item_type=inspect.UnionType(types=route_types)):
                yield from render_table(f"[[{key}]]", key, inspect.type_info(BaseRoute), None)
                for route_type in route_types:
                    heading = f'[[{key}]] with kind = "{route_type.tag}"'
                    yield from render_table(heading, key, route_type, None, BaseRoute.__struct_fields__)


def render_table(heading, path, struct_type, defaults, excluded_names=()):
    """Yield the Markdown blocks of `struct_type`. The instance `defaults` overrides its default values."""
    is_described = not path.startswith("monitor")  # the configuration guide describes those
    rows = []
    for field in struct_type.fields:
        field_type, description = unwrap_metadata(field.type)
        if field.name in excluded_names or not (type_text := format_type(field_type)):
            continue
        if is_described and not description:
            raise ValueError(f"{path}.{field.name} has no Meta(description=...)")
        default = getattr(defaults, field.name, {} if field.default_factory is dict else field.default)
        row = [f"`{field.name}`", type_text, "required" if field.required else format_default(default)]
        rows.append([*row, description] if is_described else row)
    if rows:
        yield f"## `{heading}`"
        yield struct_type.cls.__doc__ if is_described else None
        yield format_table(("Setting", "Type", "Default", "Description")[: len(rows[0])], rows)
    yield from render_subtables(path, struct_type, defaults)


def unwrap_metadata(type_info):
    """Return `type_info` without its metadata, and its description or None."""
    if isinstance(type_info, inspect.Metadata):
        return type_info.type, type_info.extra_json_schema["description"]
    return type_info, None


def format_type(type_info):
    """Return the name and constraints of `type_info`, or None for a TOML table or a list of tables."""
    match type_info:
        case inspect.DictType(value_type=inspect.StrType()):
            return "table of strings"
        case inspect.StructType() | inspect.DictType() | inspect.NoneType():
            return None
        case inspect.UnionType():
            return " or ".join(filter(None, map(format_type, type_info.types)))
        case inspect.LiteralType():
            return ", ".join(sorted(map(format_default, type_info.values)))
        case inspect.TupleType():
            items = list(map(format_type, type_info.item_types))
            return f"{len(items)} × {items[0]}" if len(set(items)) == 1 else f"[{', '.join(items)}]"
        case inspect.VarTupleType() | inspect.ListType():
            if not (item := format_type(type_info.item_type)):
                return None
            name = f"list of {item}"
        case _:
            name = TYPE_NAMES[type(type_info)]
    constraints = [
        template.format(value)
        for attribute, template in CONSTRAINT_FORMATS.items()
        if (value := getattr(type_info, attribute, None)) is not None
    ]
    return f"{name} ({', '.join(constraints)})" if constraints else name


def format_default(value):
    return "unset" if value is None else f"`{json.dumps(value)}`"


RENDERER_BY_FILE_NAME = {"commands.md": render_commands, "settings.md": render_settings}

if __name__ == "__main__":
    for file_name, render in RENDERER_BY_FILE_NAME.items():
        (REFERENCE_DIRECTORY / file_name).write_text(render(), encoding="utf-8")
