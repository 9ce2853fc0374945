"""`simulate flight`, `compare`, `sweep`, `export` and `fill`."""

from unittest.mock import Mock

import equinox
import numpy as np
import pytest
from typer.testing import CliRunner

from enginewatch.agent.aesim import export
from enginewatch.agent.aesim.missions import read_first_record
from enginewatch.agent.cli.app import app
from enginewatch.agent.config.settings import Settings
from enginewatch.errors import UserError
from enginewatch.models.aesim.record import EGT
from enginewatch.models.aesim.simulator import Simulator
from enginewatch.models.aesim.storage import load_simulator
from enginewatch.processors.schema.messages import FILL_MASKS
from tests.support.aesim import HOT_ENGINE_SERIAL, extract_series, parse_jsonl, read_csv_rows, write_jsonl

OUTPUT_CHANNELS = tuple(FILL_MASKS)


@pytest.fixture
def run_inference(run_simulate, model_directory):
    return lambda *arguments: run_simulate(*arguments, "--models", model_directory)


def run_replay(frames, output_directory):
    """Replay `frames` into `output_directory`; return the scores as text, and the parsed alerts."""
    output_directory.mkdir()
    input_path = write_jsonl(output_directory / "in.jsonl", frames)
    CliRunner().invoke(app, ["replay", str(input_path), "--out", str(output_directory)])
    assert (output_directory / "rejects.jsonl").read_text() == ""
    alerts = parse_jsonl((output_directory / "alerts.jsonl").read_text())
    return (output_directory / "scores.jsonl").read_text(), alerts


def test_flight_from_profile_writes_replayable_frames_and_plot(run_inference, input_paths, tmp_path):
    frames_jsonl = run_inference("flight", input_paths.profile, "--plot", tmp_path / "band.png").stdout

    scores, alerts = run_replay(parse_jsonl(frames_jsonl), tmp_path / "out")
    assert (len(parse_jsonl(scores)), alerts) == (2 * 30, [])
    assert extract_series(parse_jsonl(frames_jsonl), "n1_pct")[[5, 300, 430]] == pytest.approx(
        [0, 20, 87], abs=4
    )
    assert extract_series(parse_jsonl(frames_jsonl), "n2_pct")[[5, 300, 430]] == pytest.approx(
        [0, 60, 96], abs=5
    )
    assert extract_series(parse_jsonl(frames_jsonl), "fuel_flow_kg_h")[[300, 430]].min() > 200
    assert (tmp_path / "band.png").read_bytes().startswith(b"\x89PNG")
    assert frames_jsonl == run_inference("flight", input_paths.profile, "--seed", 0).stdout
    assert frames_jsonl != run_inference("flight", input_paths.profile, "--seed", 1).stdout


def test_flight_output_is_independent_of_recorded_outputs(run_inference, input_paths, tmp_path):
    frames = parse_jsonl(input_paths.flight.read_text())
    for engine in (engine for frame in frames for engine in frame["engines"]):
        for name in (*OUTPUT_CHANNELS, "fuel_flow_kg_h"):
            del engine[name]

    result = run_inference("flight", write_jsonl(tmp_path / "inputs_only.jsonl", frames))

    assert result.stdout == run_inference("flight", input_paths.flight).stdout
    assert [frame["time"] for frame in parse_jsonl(result.stdout)] == [frame["time"] for frame in frames]


def test_flight_accepts_three_second_mission(run_inference, input_paths, tmp_path):
    frame = parse_jsonl(input_paths.flight.read_text())[28]
    for source in (frame, *frame["engines"]):
        source |= {name: value[:3] for name, value in source.items() if isinstance(value, list)}

    generated_frames = parse_jsonl(
        run_inference("flight", write_jsonl(tmp_path / "short.jsonl", [frame])).stdout
    )

    assert extract_series(generated_frames, "egt_c") == pytest.approx(
        extract_series([frame], "egt_c"), abs=20
    )


def test_sister_engines_share_part_of_their_noise(input_paths, model_directory):
    simulator = load_simulator(model_directory)
    record = read_first_record(input_paths.profile, Settings(), simulator.metadata)
    mean_c, rng = simulator.predict_mean(record)[500:, EGT], np.random.default_rng(0)

    flights = np.array([simulator.generate_flight([record] * 2, rng) for _ in range(10)])

    first, second = (flights[:, :, 500:, EGT] - mean_c).swapaxes(0, 1)
    assert 0.3 < np.corrcoef(first.ravel(), second.ravel())[0, 1] < 0.99


def test_simulator_clips_residual_sd_to_training_maximum(input_paths, model_directory):
    simulator = load_simulator(model_directory)
    record = read_first_record(input_paths.profile, Settings(), simulator.metadata)
    inflated_weights = equinox.tree_at(
        lambda weights: weights.response.log_sd_network.layers[-1].bias, simulator.weights, np.full(5, 50.0)
    )

    response = Simulator(simulator.metadata, inflated_weights).predict_response(
        record, simulator.get_embedding(record.engine_key)[None]
    )

    max_residual_sd = np.array(simulator.metadata.max_residual_sd)
    assert response.residual_sd / max_residual_sd == pytest.approx(1, rel=1e-4)
    assert max_residual_sd[EGT] * simulator.metadata.output_sd[EGT] < 50


@pytest.mark.parametrize(
    ("options", "expected_pattern"),
    [
        (("flight", "--engine", "12345"), "--engine 12345.*800000"),
        (("flight", "--cycles", -1), "--cycles.*-1"),
        (("flight", "--off-minutes", "nan"), "--off-minutes.*nan"),
        (("evaluate", "--reading", "epr", "--out", "unused"), "--reading epr.*egt_c"),
        (("flight", "--plot", "band.txt"), "--plot band.txt"),
        (("compare", "--engine", "800000", "--out", "unused"), "--engine.*--cycles"),
    ],
)
def test_invalid_inference_option_error_names_option(run_inference, input_paths, options, expected_pattern):
    with pytest.raises(UserError, match=expected_pattern):
        run_inference(*options, input_paths.profile)


@pytest.mark.parametrize(
    ("options", "expected_difference_c"),
    [
        (("--engine", 800000, "--engine", HOT_ENGINE_SERIAL), 20),
        (("--engine", 800001, "--cycles", 0, "--cycles", 2800), 11),
    ],
)
def test_compare_recovers_known_egt_difference(
    run_inference, input_paths, tmp_path, options, expected_difference_c
):
    run_inference("compare", input_paths.flight, "--out", tmp_path, *options)

    assert float(read_csv_rows(tmp_path / "comparison.csv")[0]["b_less_a"]) == pytest.approx(
        expected_difference_c, rel=0.25
    )


def test_sweep_reaches_limit_at_lower_ambient_temperature_with_wear(run_inference, input_paths, tmp_path):
    cycle_options = "--cycles", 0, "--cycles", 2800, "--cycles", 30_000
    run_inference("sweep", input_paths.profile, "--limit-c", 780, "--out", tmp_path, *cycle_options)

    new_row, worn_row, extrapolated_row = read_csv_rows(tmp_path / "limit.csv")
    assert 1 < float(new_row["limit_reached_at_c"]) - float(worn_row["limit_reached_at_c"]) < 6
    assert (worn_row["note"], extrapolated_row["note"]) == ("within training", "extrapolated")


def test_export_replaces_identifiers_dates_and_missions(run_inference, input_paths, tmp_path):
    run_inference("export", input_paths.flight, "--aircraft", 2, "--flights", 2, "--out", tmp_path)

    frames = parse_jsonl((tmp_path / "synthetic.jsonl").read_text())
    recorded_frames = parse_jsonl(input_paths.flight.read_text())
    assert {frame["aircraft"] for frame in frames} == {"SYN-0001", "SYN-0002"}
    assert {engine["serial"][:4] for frame in frames for engine in frame["engines"]} == {"SYN-"}
    assert {frame["time"][:10] for frame in frames} == {"1980-01-01", "1980-01-02"}
    assert not {tuple(frame["tat_c"]) for frame in frames} & {
        tuple(frame["tat_c"]) for frame in recorded_frames
    }
    assert len(parse_jsonl(run_replay(frames, tmp_path / "out")[0])) == 2 * len(frames)


def test_failed_export_keeps_earlier_output(run_inference, input_paths, tmp_path, monkeypatch):
    (output_path := tmp_path / "synthetic.jsonl").write_text("earlier")
    monkeypatch.setattr(export, "generate_frames", Mock(side_effect=MemoryError))

    with pytest.raises(MemoryError):
        run_inference("export", input_paths.flight, "--out", tmp_path)

    assert output_path.read_text() == "earlier"


@pytest.fixture
def frames_with_gaps(input_paths):
    """Frames with engine 1's outputs missing for 120 s of the descent, and two climb frames removed."""
    frames = parse_jsonl(input_paths.flight.read_text())
    for frame in frames[-18:-16]:
        frame["engines"][0] |= {name: [None] * 60 for name in OUTPUT_CHANNELS}
    return frames[:15] + frames[17:]


def test_fill_imputes_and_flags_only_missing_samples(run_inference, input_paths, frames_with_gaps, tmp_path):
    complete_frames = parse_jsonl(input_paths.flight.read_text())

    filled_frames = parse_jsonl(
        run_inference("fill", write_jsonl(tmp_path / "gaps.jsonl", frames_with_gaps)).stdout
    )

    assert [frame["time"] for frame in filled_frames] == [frame["time"] for frame in complete_frames]
    assert [index for index, frame in enumerate(filled_frames) if frame.get("filled")] == [15, 16]
    assert filled_frames[-18]["engines"][0]["egt_filled"] == [True] * 60
    errors_c = np.abs(extract_series(filled_frames, "egt_c") - extract_series(complete_frames, "egt_c"))
    assert np.isfinite(extract_series(filled_frames, "egt_c")).all()
    assert np.count_nonzero(errors_c > 0) <= 240
    assert errors_c[errors_c > 0].mean() < 4


def test_fill_adds_frame_for_missing_engine(run_inference, input_paths, tmp_path):
    complete_frames, incomplete_frames = (parse_jsonl(input_paths.flight.read_text()) for _ in range(2))
    del incomplete_frames[15]["engines"][1]

    filled_frames = parse_jsonl(
        run_inference("fill", write_jsonl(tmp_path / "gaps.jsonl", incomplete_frames)).stdout
    )

    (added_frame,) = (frame for frame in filled_frames if frame.get("filled"))
    assert (added_frame["time"], [engine["position"] for engine in added_frame["engines"]]) == (
        complete_frames[15]["time"],
        [2],
    )
    errors_c = extract_series([added_frame], "egt_c") - extract_series([complete_frames[15]], "egt_c", 1)
    assert np.nanmean(np.abs(errors_c)) < 4


def test_replay_ignores_filled_samples(run_inference, frames_with_gaps, tmp_path):
    filled_frames = parse_jsonl(
        run_inference("fill", write_jsonl(tmp_path / "gaps.jsonl", frames_with_gaps)).stdout
    )
    for frame in (filled_frames[15], filled_frames[-18]):
        frame["engines"][0]["egt_c"] = [1000.0 + index for index in range(60)]

    assert run_replay(filled_frames, tmp_path / "marked") == run_replay(
        frames_with_gaps, tmp_path / "unfilled"
    )

    del filled_frames[-18]["engines"][0]["egt_filled"]
    assert "exceedance" in {alert["kind"] for alert in run_replay(filled_frames, tmp_path / "unmarked")[1]}
