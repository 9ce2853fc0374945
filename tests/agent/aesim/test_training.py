"""`simulate train`, the model directory, and `simulate evaluate`."""

import errno
import json
import shutil
import subprocess
import sys
import tracemalloc
from dataclasses import replace
from itertools import count
from pathlib import Path
from tempfile import TemporaryFile
from types import SimpleNamespace

import numpy as np
import pytest

from enginewatch.agent.aesim import training
from enginewatch.agent.aesim.missions import read_first_record
from enginewatch.agent.cli import aesim
from enginewatch.agent.config.settings import Settings
from enginewatch.errors import UserError
from enginewatch.models.aesim import baseline, similarity_metrics, storage, training_statistics
from enginewatch.models.aesim.dataset import TrainingSamples
from enginewatch.models.aesim.record_store import RowFile, store_record
from enginewatch.models.aesim.training import Trainer
from tests.support.aesim import TRAINING_STEP_COUNT, extract_series, parse_jsonl, read_csv_rows, write_jsonl


def read_weights(directory):
    with np.load(directory / "weights.npz", allow_pickle=False) as archive:
        return {name: array.tolist() for name, array in archive.items()}


def test_trained_model_meets_accuracy_thresholds_on_held_out_flights(
    run_simulate, input_paths, model_directory, tmp_path, monkeypatch
):
    monkeypatch.setattr(baseline, "TREE_COUNT", 60)
    monkeypatch.setattr(similarity_metrics, "TREE_COUNT", 20)
    monkeypatch.setattr(baseline, "MAX_ROW_COUNT", 30_000)
    run_simulate("train", input_paths.flight, "--steps", 1, "--out", tmp_path / "untrained")
    untrained_frames = parse_jsonl(
        run_simulate("flight", input_paths.flight, "--models", tmp_path / "untrained").stdout
    )

    run_simulate(
        "evaluate",
        input_paths.training,
        input_paths.held_out,
        "--models",
        model_directory,
        "--out",
        tmp_path,
        "--reading",
        "egt_c",
    )

    egt_row = read_csv_rows(tmp_path / "errors.csv")[1]
    assert (egt_row["reading"], egt_row["seconds"]) == ("EGT, °C", "running")
    recorded_egt_c = extract_series(parse_jsonl(input_paths.flight.read_text()), "egt_c")
    assert np.nanstd(extract_series(untrained_frames, "egt_c") - recorded_egt_c) > 30
    assert float(egt_row["aesim_rmse"]) < min(5, float(egt_row["boosting_rmse"]))
    assert 0.75 < float(egt_row["band_coverage"]) < 0.98
    seam_row = read_csv_rows(tmp_path / "seams.csv")[1]
    assert float(seam_row["at_seams"]) <= float(seam_row["elsewhere"])
    gap_row = read_csv_rows(tmp_path / "gaps.csv")[-1]
    assert float(gap_row["aesim_engine_lost"]) < float(gap_row["linear"]) / 2 < float(gap_row["ewma"]) / 2
    auc_by_source = {row["source"]: row["classifier_auc"] for row in read_csv_rows(tmp_path / "likeness.csv")}
    assert float(auc_by_source["AESim"]) < float(auc_by_source["boosting"])
    assert (tmp_path / "evaluation.html").read_text().count("<img") == 3


def test_resumed_training_equals_uninterrupted_training(run_simulate, input_paths, tmp_path, monkeypatch):
    monkeypatch.setattr("enginewatch.models.aesim.training.RESPONSE_ONLY_STEP_COUNT", 2)
    uninterrupted_directory, resumed_directory = tmp_path / "uninterrupted", tmp_path / "resumed"
    run_simulate("train", input_paths.training, "--steps", 6, "--out", uninterrupted_directory)
    run_simulate("train", input_paths.training, "--steps", 3, "--out", resumed_directory)
    intermediate_weights = read_weights(resumed_directory)

    run_simulate("train", input_paths.training, "--steps", 6, "--out", resumed_directory, "--resume")

    assert read_weights(resumed_directory) == read_weights(uninterrupted_directory)
    assert all(
        intermediate_weights[name] != values
        for name, values in read_weights(uninterrupted_directory).items()
        if name != "digest"
    )
    with pytest.raises(UserError, match="--resume"):
        run_simulate("train", input_paths.flight, "--steps", 8, "--out", resumed_directory, "--resume")


def test_seed_changes_weights(run_simulate, input_paths, tmp_path):
    for seed in "01":
        run_simulate("train", input_paths.flight, "--steps", 1, "--seed", seed, "--out", tmp_path / seed)

    assert read_weights(tmp_path / "0") != read_weights(tmp_path / "1")


@pytest.mark.parametrize("is_resumed", [False, True])
def test_interrupted_training_keeps_existing_model_and_can_resume(
    run_simulate, input_paths, tmp_path, monkeypatch, is_resumed
):
    run_simulate("train", input_paths.flight, "--steps", 1, "--out", tmp_path)
    expected_contents = {path: path.read_bytes() for path in tmp_path.iterdir()}
    input_path = input_paths.flight if is_resumed else input_paths.other_flight
    arguments = ("train", input_path, "--steps", 4, "--out", tmp_path)
    run_step, step_counts = Trainer.run_step, []

    def interrupt_once(self):
        step_counts.append(self.step_count)
        if step_counts.count(3) == 1:
            raise KeyboardInterrupt
        return run_step(self)

    monkeypatch.setattr(Trainer, "run_step", interrupt_once)
    monkeypatch.setattr(training, "CHECKPOINT_INTERVAL_S", 0)

    assert run_simulate(*arguments, *["--resume"] * is_resumed).exit_code == 130
    assert {path: path.read_bytes() for path in expected_contents} == expected_contents

    assert run_simulate(*arguments, "--resume").exit_code == 0
    assert step_counts[-3:] == [2, 3, 3]
    assert storage.load_simulator(tmp_path).metadata.step_count == 4
    assert set(tmp_path.iterdir()) == set(expected_contents)


@pytest.mark.parametrize(
    ("method_name", "failing_call_number", "expected_step_count"),
    [
        ("write_bytes", 1, TRAINING_STEP_COUNT),
        ("rename", 1, TRAINING_STEP_COUNT),
        ("replace", 1, 1),
        ("replace", 2, 1),
        ("replace", 3, 1),
    ],
)
def test_failed_save_leaves_consistent_model(
    run_simulate,
    input_paths,
    model_directory,
    tmp_path,
    monkeypatch,
    method_name,
    failing_call_number,
    expected_step_count,
):
    output_directory = shutil.copytree(model_directory, tmp_path / "model")
    original_method, call_numbers = getattr(Path, method_name), count(1)

    def fail_once(path, argument):
        if path.is_relative_to(output_directory) and next(call_numbers) == failing_call_number:
            raise OSError(errno.ENOSPC, "injected fault")
        return original_method(path, argument)

    monkeypatch.setattr(Path, method_name, fail_once)

    with pytest.raises(OSError, match="injected fault"):
        run_simulate("train", input_paths.flight, "--steps", 1, "--out", output_directory)

    assert storage.load_simulator(output_directory).metadata.step_count == expected_step_count
    run_simulate("train", input_paths.flight, "--steps", 2, "--out", output_directory)
    assert storage.load_simulator(output_directory).metadata.step_count == 2
    assert {path.name for path in output_directory.iterdir()} == {
        "aesim.json",
        "checkpoint.npz",
        "weights.npz",
    }


def test_training_stops_before_time_limit(run_simulate, input_paths, tmp_path, monkeypatch):
    clock, run_step = SimpleNamespace(now_s=0), Trainer.run_step

    def run_slow_step(self):
        clock.now_s += 4
        return run_step(self)

    monkeypatch.setattr(Trainer, "run_step", run_slow_step)
    for module in (aesim, training):
        monkeypatch.setattr(module, "monotonic", lambda: clock.now_s)

    result = run_simulate("train", input_paths.flight, "--minutes", 1.5, "--out", tmp_path)

    assert 80 <= clock.now_s <= 90
    assert json.loads((tmp_path / "aesim.json").read_text())["steps"] == clock.now_s / 4
    assert "--resume" in result.stderr


def test_unseen_recorded_engine_is_simulated_as_fleet_average(run_simulate, shared, tmp_path, monkeypatch):
    monkeypatch.setattr(training_statistics, "MIN_LARGE_INPUT_FLIGHT_COUNT", 1)
    monkeypatch.setattr(training_statistics, "ENSEMBLE_NETWORK_COUNT", 2)
    flight_path = shared / "flights/666200402020631.mat"
    run_simulate("train", flight_path, "--leave-out", 7887, "--steps", 20, "--out", tmp_path)

    result = run_simulate("flight", flight_path, "--models", tmp_path)

    frames = parse_jsonl(result.stdout)
    response_model = storage.load_simulator(tmp_path).weights.response
    assert response_model.has_embedding_input
    assert len(response_model.networks) == 2
    assert "7887" in result.stderr
    assert "t3_c" not in frames[0]["engines"][0]
    cruise_c = [extract_series(frames, "egt_c", index)[2400:4700].mean() for index in range(4)]
    assert cruise_c[0] > cruise_c[2] + 5  # engine 1 is hotter than engine 3 in the recording too
    assert cruise_c[3] == pytest.approx(np.mean(cruise_c[:3]), abs=8)
    assert len(extract_series(frames, "egt_c")) == 6560
    with pytest.raises(UserError, match="--cycles"):
        run_simulate("flight", flight_path, "--models", tmp_path, "--cycles", 100)


def test_model_learns_anti_ice_and_writes_its_state(run_simulate, input_paths, tmp_path):
    frames = parse_jsonl(input_paths.flight.read_text())
    for index, frame in enumerate(frames):
        engine = frame["engines"][0]
        engine["anti_ice_on"] = index % 4 < 2
        engine["egt_c"] = [value and value + 30 * engine["anti_ice_on"] for value in engine["egt_c"]]
    flight_path = write_jsonl(tmp_path / "flight.jsonl", frames)
    run_simulate("train", flight_path, "--steps", 20, "--out", tmp_path)
    for frame in frames:
        frame["engines"][0]["anti_ice_on"] = False

    switched, unswitched = (
        parse_jsonl(run_simulate("flight", path, "--models", tmp_path).stdout)
        for path in (flight_path, write_jsonl(tmp_path / "off.jsonl", frames))
    )

    is_on = extract_series(switched, "anti_ice_on") > 0
    differences_c = extract_series(switched, "egt_c") - extract_series(unswitched, "egt_c")
    assert is_on[:240].tolist() == [True] * 120 + [False] * 120
    assert np.median(differences_c[is_on]) == pytest.approx(30, abs=8)
    assert "pack_on" not in switched[0]["engines"][0]


def test_peak_memory_of_sampling_is_independent_of_flight_count(input_paths, model_directory):
    metadata = storage.read_metadata(model_directory)
    record = read_first_record(input_paths.profile, Settings(), metadata)
    record = replace(record, readings=np.ones(record.readings.shape))

    def measure_peak_bytes(flight_count):
        with TemporaryFile() as record_file, TemporaryFile() as sample_file:
            rows = RowFile(record_file)
            tracemalloc.start()
            records = [store_record(replace(record, flight_id=str(n)), rows) for n in range(flight_count)]
            TrainingSamples(records, RowFile(sample_file)).sample_rows(np.random.default_rng(0), 1024)
            _, peak_bytes = tracemalloc.get_traced_memory()
            tracemalloc.stop()
        return peak_bytes

    assert measure_peak_bytes(20) < 1.1 * measure_peak_bytes(4)


def test_training_uses_n2_when_throttle_is_missing(run_simulate, input_paths, tmp_path):
    frames = parse_jsonl(input_paths.flight.read_text())
    for engine in (engine for frame in frames for engine in frame["engines"]):
        del engine["throttle_deg"]
    flight_path = write_jsonl(tmp_path / "flight.jsonl", frames)

    assert "n2_pct" in run_simulate("train", flight_path, "--steps", 20, "--out", tmp_path).stderr
    generated_frames = parse_jsonl(run_simulate("flight", flight_path, "--models", tmp_path).stdout)

    errors_c = extract_series(generated_frames, "egt_c") - extract_series(frames, "egt_c")
    assert np.nanmedian(np.abs(errors_c)) < 15


@pytest.mark.parametrize(
    ("options", "expected_pattern"),
    [
        (("--minutes", 0), "--minutes"),
        (("--leave-out", 1), "--leave-out 1"),
        (("--type", "PW4000"), "--type PW4000.*CFM56-5B"),
        (("--resume",), "aesim.json"),
    ],
)
def test_invalid_training_option_error_names_option_or_file(
    run_simulate, input_paths, tmp_path, options, expected_pattern
):
    with pytest.raises(UserError, match=expected_pattern):
        run_simulate("train", input_paths.flight, "--out", tmp_path, *options)


@pytest.mark.parametrize(
    ("file_name", "corrupt_content", "expected_pattern"),
    [
        ("weights.npz", lambda content: content[:1000], "weights.npz"),
        ("aesim.json", lambda content: content[:100], "aesim.json"),
        ("aesim.json", lambda content: content.replace(b'version": 2', b'version": 9'), "format_version 9"),
        (
            "aesim.json",
            lambda content: content.replace(b'digest": ', b'digest": 1'),
            "weights.npz.*aesim.json",
        ),
    ],
)
def test_corrupt_or_mismatched_model_directory_is_rejected(
    run_simulate, input_paths, model_directory, tmp_path, file_name, corrupt_content, expected_pattern
):
    corrupt_directory = shutil.copytree(model_directory, tmp_path / "copy")
    (corrupt_directory / file_name).write_bytes(corrupt_content((corrupt_directory / file_name).read_bytes()))

    with pytest.raises(UserError, match=expected_pattern):
        run_simulate("flight", input_paths.profile, "--models", corrupt_directory)


def test_only_aesim_commands_require_jax(tmp_path):
    def run_without_jax(*arguments):
        # An import-linter contract keeps JAX out of every other module.
        script = "import sys; sys.modules['jax'] = None; from enginewatch.agent.cli.app import main; main()"
        return subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True)

    assert "compare" in run_without_jax("simulate", "--help").stdout
    assert "pip install '.[aesim]'" in run_without_jax("simulate", "train", "x", "--out", tmp_path).stderr
