"""`demo`, `replay`, `train` and `simulate fleet`."""

import csv
import json
import subprocess
import sys

import msgspec
import pytest

from tests.support.commands import run_command
from tests.support.monitoring import TURBINE, inject_shift, make_healthy_reports


def read_json_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def write_json_lines(path, reports):
    path.write_bytes(msgspec.json.Encoder().encode_lines(reports))
    return path


def test_demo_alerts_on_all_simulated_faults_and_plans_washes(tmp_path):
    process = run_command("demo", "--out", tmp_path)

    truth, removals = (
        list(csv.DictReader((tmp_path / name).read_text().splitlines()))
        for name in ("truth.csv", "removals.csv")
    )
    lines = [line for line in read_json_lines(tmp_path / "alerts.jsonl") if line["severity"] != "info"]
    faults = [row for row in truth if row["event"] not in ("wash", "engine_change")]
    (turbine_fault,) = (row for row in faults if row["component"] == "hpt")
    assert {row["aircraft"] for row in faults} <= {line["aircraft"] for line in lines}
    assert (turbine_fault["aircraft"], "hpt") in {
        (line["aircraft"], each["component"]) for line in lines for each in line.get("components", [])[:1]
    }
    assert all(text in process.stdout for text in ("turbine", "bearing distress", "Wash first: SIM-0"))
    assert (
        sum(bool(row["cycles_to_zero_margin"] and row["wash_rank"]) for row in removals) > len(removals) / 2
    )
    assert read_json_lines(tmp_path / "rejects.jsonl") == []
    assert "<trend-charts id=" in (tmp_path / "report.html").read_text()


def test_replay_rejects_invalid_lines_with_location_and_keeps_other_output(tmp_path):
    reports = make_healthy_reports(60)
    inject_shift(reports[40:], TURBINE)
    valid_path = write_json_lines(tmp_path / "valid.jsonl", reports)
    lines = valid_path.read_bytes().splitlines()
    lines[10:10] = [
        b"{cut off",
        lines[5].replace(b'"position":1', b'"position":9'),
        lines[6].replace(b"2025", b"2999"),
        lines[7],
    ]
    (tmp_path / "invalid.jsonl").write_bytes(b"\n".join(lines))

    for name in ("valid", "invalid"):
        assert run_command("replay", tmp_path / f"{name}.jsonl", "--out", tmp_path / name).returncode == 0

    rejects = read_json_lines(tmp_path / "invalid/rejects.jsonl")
    assert [(reject["source"].rpartition(":")[2], reject["code"]) for reject in rejects] == [
        ("11", "not_json"),
        ("12", "invalid"),
        ("13", "future_time"),
    ]
    for name in ("scores.jsonl", "alerts.jsonl"):
        assert (
            read_json_lines(tmp_path / "invalid" / name) == read_json_lines(tmp_path / "valid" / name) != []
        )


def test_replay_scores_have_documented_fields_and_utc_times(tmp_path):
    line = msgspec.json.encode(make_healthy_reports(1)[0]).replace(b"06:00:00Z", b"08:00:00+02:00")
    (tmp_path / "one.jsonl").write_bytes(line)

    run_command("replay", tmp_path / "one.jsonl", "--out", tmp_path)

    score = read_json_lines(tmp_path / "scores.jsonl")[0]
    assert score["time"] == "2025-03-01T06:00:00Z"
    assert {
        "egt_baseline_c",
        "egt_deviation_c",
        "egt_expected_c",
        "egt_trend_c",
        "health_basis",
    } <= score.keys()
    assert (score["egt_margin_c"], score["cycles_left"], score["health"]) == (None, None, "unknown")


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        (("replay", "{tmp}/absent.jsonl"), "absent.jsonl"),
        (("replay", "{tmp}/rejects.jsonl"), "would be overwritten"),
        (("replay", "{tmp}/few.jsonl", "--models", "{tmp}"), "no model bundle"),
        (("replay", "{tmp}/few.jsonl", "--config", "{tmp}/invalid.toml"), "false_alarms"),
        (("train", "{tmp}/few.jsonl"), "No bundle was made"),
    ],
)
def test_user_error_names_cause_and_keeps_earlier_output(tmp_path, arguments, expected_text):
    write_json_lines(tmp_path / "few.jsonl", make_healthy_reports(5))
    (tmp_path / "rejects.jsonl").write_text("kept\n")
    (tmp_path / "invalid.toml").write_text("[monitor]\nfalse_alarms = 2\n")

    process = run_command(*(argument.format(tmp=tmp_path) for argument in arguments), "--out", tmp_path)

    assert process.returncode == 1
    assert expected_text in process.stderr.splitlines()[-1]
    assert (tmp_path / "rejects.jsonl").read_text() == "kept\n"


def test_simulate_fleet_is_reproducible_on_stdout_and_in_directory(tmp_path):
    arguments = ("simulate", "fleet", "--aircraft", 8, "--days", 40, "--faulty-share", 1)

    # A subprocess has another hash seed.
    stdout = subprocess.check_output([sys.executable, "-m", "enginewatch", *map(str, arguments)], text=True)
    run_command(*arguments, "--out", tmp_path)

    reports = read_json_lines(tmp_path / "fleet.jsonl")
    assert stdout == (tmp_path / "fleet.jsonl").read_text() != run_command(*arguments, "--seed", 1).stdout
    assert [report["time"] for report in reports] == sorted(report["time"] for report in reports)
    takeoffs = [report["engines"][0] for report in reports if report["phase"] == "takeoff"]
    assert 0.5 < sum(engine["n1_pct"] < engine["n1_limit_pct"] for engine in takeoffs) / len(takeoffs) < 0.95
    assert len((tmp_path / "truth.csv").read_text().splitlines()) > 8


def test_rbf_bundle_for_new_type_detects_fault(tmp_path):
    training_reports = [
        report
        for seed in range(6)
        for report in make_healthy_reports(80, seed=seed, aircraft=f"X-{seed}", engine_type="XYZ/1")
    ]
    test_reports = make_healthy_reports(60, seed=9, engine_type="XYZ/1")
    inject_shift(test_reports[40:], TURBINE)

    training = run_command(
        "train",
        write_json_lines(tmp_path / "training.jsonl", training_reports),
        "--baseline",
        "rbf",
        "--out",
        tmp_path / "models",
    )
    run_command(
        "replay",
        write_json_lines(tmp_path / "test.jsonl", test_reports),
        "--models",
        tmp_path / "models",
        "--out",
        tmp_path,
    )

    assert [line.split()[0] for line in training.stdout.splitlines() if "chosen" in line] == ["rbf"]
    assert read_json_lines(tmp_path / "scores.jsonl")[0]["model"].startswith("XYZ/1@")
    alert_lines = read_json_lines(tmp_path / "alerts.jsonl")
    assert len({line["id"] for line in alert_lines}) == 1
    assert {(line["position"], line["causes"][0]["cause"]) for line in alert_lines} == {(1, "turbine")}


def test_fault_trial_meets_accuracy_thresholds(shared, tmp_path):
    trial_directory = shared / "trial"
    run_command("train", trial_directory / "history.jsonl.gz", "--out", tmp_path / "models")
    run_command(
        "replay", trial_directory / "fleet.jsonl.gz", "--models", tmp_path / "models", "--out", tmp_path
    )

    metrics = json.loads(
        subprocess.check_output([sys.executable, trial_directory / "score.py", tmp_path / "alerts.jsonl"])
    )

    assert metrics["missed_pct"] <= 6
    assert metrics["false_per_1000"] <= 1
    # This fleet's signatures are not physical. The thermodynamic benchmark tests diagnosis.
    assert metrics["right_cause_pct"] >= 75
    assert metrics["washes_alerted_pct"] <= 5
    assert metrics["alerts_per_fault"] <= 1.05
