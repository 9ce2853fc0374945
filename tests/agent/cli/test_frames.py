"""`simulate missions`, `train`, `replay` and `check` on continuous data."""

import csv
import json

from tests.agent.cli.test_offline import read_json_lines
from tests.support.commands import run_command


def test_replay_detects_and_plots_surge_in_simulated_missions(tmp_path):
    frames_path, model_directory, output_directory = (
        tmp_path / "missions.jsonl",
        tmp_path / "models",
        tmp_path / "out",
    )
    run_command(
        "simulate", "missions", "--aircraft", 1, "--flights", 2, "--event", "surge", "--out", tmp_path
    )

    assert "whole flights: 2" in run_command("train", frames_path, "--out", model_directory).stdout
    assert (
        run_command("replay", frames_path, "--models", model_directory, "--out", output_directory).returncode
        == 0
    )

    with (tmp_path / "truth.csv").open() as file:
        (truth,) = csv.DictReader(file)
    assert {
        (line["kind"], line["position"]) for line in read_json_lines(output_directory / "alerts.jsonl")
    } == {("surge", int(truth["position"]))}
    scores = read_json_lines(output_directory / "scores.jsonl")
    assert len(scores) == 2 * len(frames_path.read_text().splitlines())
    assert None not in scores[60]["egt_trend_c"]
    # The built-in baselines still apply to the snapshots.
    assert all(snapshot["egt_baseline_c"] for score in scores for snapshot in score["snapshots"])
    page = (output_directory / "report.html").read_text()
    assert page.count('"EGT trend from the baseline over time"') == 3  # two flights, and the alert
    assert f"engine {truth['position']}: surge" in page


def test_baseline_from_one_recorded_flight_applies_to_another(shared, tmp_path):
    first, second = (shared / "flights" / f"citation-{number}.csv.gz" for number in (1, 2))

    assert "No type is named" in run_command("train", first, "--out", tmp_path / "models").stdout
    coverage = run_command("check", second, "--models", tmp_path / "models").stdout

    assert "2 with a baseline" in coverage
    assert (
        json.loads((tmp_path / "models/untyped/bundle.json").read_text())["flight"]["summary"]["flights"] == 1
    )


def test_unknown_event_error_lists_valid_events():
    process = run_command("simulate", "missions", "--event", "gremlins")

    assert process.returncode != 0
    assert "hot_start" in process.stderr
