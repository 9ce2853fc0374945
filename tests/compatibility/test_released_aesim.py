"""The release's AESim directory, through the command line."""

import json
import shutil

import jax
import numpy as np
import pytest
from typer.testing import CliRunner

from enginewatch.agent.aesim.missions import read_first_record
from enginewatch.agent.cli.app import app
from enginewatch.agent.config.settings import Settings
from enginewatch.models.aesim.record import EGT
from enginewatch.models.aesim.storage import load_simulator
from tests.compatibility.released import RELEASED_DIRECTORY

AESIM_DIRECTORY = RELEASED_DIRECTORY / "aesim"
EXPECTED_EGT_C = json.loads((AESIM_DIRECTORY / "expected_egt_c.json").read_bytes())


def run_simulate(*arguments):
    return CliRunner().invoke(app, ["simulate", *map(str, arguments)], catch_exceptions=False).stdout


def simulate_egt_c(simulator_directory):
    output = run_simulate(
        "flight", AESIM_DIRECTORY / "profile.csv", "--models", simulator_directory, "--seed", 1
    )
    frames = map(json.loads, output.splitlines())
    return [egt_c for frame in frames for egt_c in frame["engines"][0]["egt_c"]][100::50]


def predict_mean_egt_c(simulator):
    record = read_first_record(AESIM_DIRECTORY / "profile.csv", Settings(), simulator.metadata)
    return simulator.predict_mean(record)[100::50, EGT]


@pytest.fixture(autouse=True)
def disable_xla_optimizations():
    """These tests run two steps, so compilation is most of their time."""
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


@pytest.fixture
def simulator_directory(tmp_path):
    shutil.unpack_archive(AESIM_DIRECTORY / "simulator.tar.xz", tmp_path)
    return tmp_path


def test_simulator_reproduces_released_flight(simulator_directory):
    assert simulate_egt_c(simulator_directory) == pytest.approx(EXPECTED_EGT_C["step_30"], abs=0.25)


def test_training_resumes_from_released_checkpoint(simulator_directory):
    released = load_simulator(simulator_directory)
    options = "--resume", "--steps", 32, "--seed", 5, "--out", simulator_directory

    run_simulate("train", AESIM_DIRECTORY / "flight.jsonl.gz", *options)

    resumed = load_simulator(simulator_directory)
    metadata = resumed.metadata
    assert (metadata.format_version, metadata.step_count, metadata.seed) == (2, 32, 0)
    response_change, *generator_changes = (
        max(jax.tree.leaves(jax.tree.map(lambda old, new: np.abs(np.subtract(old, new)).max(), *networks)))
        for networks in zip(
            *((each.response, *each.generators) for each in (released.weights, resumed.weights)), strict=True
        )
    )
    assert 0 < response_change < 0.05
    # Each of the two steps updates the generator of one phase.
    assert 0 < min(generator_changes[:2]) <= max(generator_changes) < 0.005
    assert generator_changes[2] == 0
    # The noise is calibrated again, so only the mean is comparable with the release's.
    assert predict_mean_egt_c(resumed) == pytest.approx(predict_mean_egt_c(released), abs=3)
    assert simulate_egt_c(simulator_directory) == pytest.approx(EXPECTED_EGT_C["step_32"], abs=15)
