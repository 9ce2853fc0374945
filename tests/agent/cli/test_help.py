import re
import shlex
from importlib.metadata import version

import pytest
import typer
from typer.testing import CliRunner

from enginewatch.agent.cli.app import app

ROOT_COMMAND = typer.main.get_command(app)


def list_command_paths(command, path=()):
    if not hasattr(command, "commands"):
        return [path]
    return [
        leaf for name, child in command.commands.items() for leaf in list_command_paths(child, (*path, name))
    ]


@pytest.mark.parametrize("path", [(), *list_command_paths(ROOT_COMMAND)], ids=" ".join)
def test_help_ends_with_valid_examples(path):
    help_text = CliRunner().invoke(app, [*path, "--help"], env={"COLUMNS": "200"}).output
    examples = re.findall(r"enginewatch ([^|>\n]+)", help_text.partition("Examples:")[2])

    assert any(example.startswith(" ".join(path)) for example in examples)
    for example in examples:
        command, arguments = ROOT_COMMAND, shlex.split(example)
        while hasattr(command, "commands"):
            command = command.commands[arguments.pop(0)]
        command.make_context("example", arguments)  # raises for an unknown or missing option


def test_version_option_prints_package_version():
    assert CliRunner().invoke(app, ["--version"]).output == f"enginewatch {version('enginewatch')}\n"
