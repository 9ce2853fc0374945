import csv

import pytest
from typer.testing import CliRunner

from enginewatch.agent.cli.app import app


@pytest.fixture(scope="session")
def run_command():
    """Return a function that runs `enginewatch` in-process, so kernels load once, and returns its output."""

    def invoke_command(*arguments):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return " ".join(result.stdout.split())

    return invoke_command


@pytest.fixture(scope="session")
def fleet_path(run_command, tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("fleet")
    run_command(
        "simulate", "fleet", "--aircraft", 6, "--days", 40, "--faulty-share", 0, "--out", output_directory
    )
    return output_directory / "fleet.jsonl"


@pytest.fixture
def read_result_rows(tmp_path):
    def read_rows(name):
        return list(csv.DictReader((tmp_path / "out" / f"{name}.csv").read_text("utf-8").splitlines()))

    return read_rows
