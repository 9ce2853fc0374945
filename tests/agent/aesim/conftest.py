"""One small model shared by these tests. Commands run in-process, so JAX compiles each function once.

It compiles training again for each engine count, so tests train on `training` or on one twin's flight.
"""

from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from enginewatch.agent.cli.app import app
from enginewatch.processors.training.flights import split_flights
from tests.support.aesim import TRAINING_STEP_COUNT, make_fleet_frames, write_jsonl

PROFILE_CSV = """time_s,altitude_ft,mach,ambient_c,throttle_deg,running
0,500,0,15,0,0
60,500,0,15,0,1
400,500,0,15,0,1
405,500,0,15,37,1
445,500,0.24,15,37,1
1000,21000,0.62,-26,38,1
1500,34000,0.77,-52,39,1
1799,34000,0.77,-52,38,1
"""


@pytest.fixture(scope="session")
def run_simulate():
    def invoke_command(*arguments):
        return CliRunner().invoke(app, ["simulate", *map(str, arguments)], catch_exceptions=False)

    return invoke_command


@pytest.fixture(scope="session")
def input_paths(tmp_path_factory):
    directory = tmp_path_factory.mktemp("aesim")
    training_frames, held_out_frames = make_fleet_frames(
        aircraft_count=2, flight_count=5, held_out_interval=5, cruise_s=300
    )
    held_out_flights = list(split_flights(held_out_frames))
    (directory / "profile.csv").write_text(PROFILE_CSV)
    return SimpleNamespace(
        training=write_jsonl(directory / "training.jsonl", training_frames),
        held_out=write_jsonl(directory / "held_out.jsonl", held_out_frames),
        flight=write_jsonl(directory / "flight.jsonl", held_out_flights[0]),
        other_flight=write_jsonl(directory / "other_flight.jsonl", held_out_flights[1]),
        profile=directory / "profile.csv",
    )


@pytest.fixture(scope="session")
def model_directory(run_simulate, input_paths, tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("simulator")
    options = "--steps", TRAINING_STEP_COUNT, "--out", output_directory
    assert run_simulate("train", input_paths.training, *options).exit_code == 0
    return output_directory
