import gzip
import json
import re
import runpy

import pytest

from enginewatch.errors import UserError

HEADER = "aircraft,position,event,start\n"


def write_trial_subset(source, directory):
    """Write the reports and events of every fifth aircraft of the trial in `source` to `directory`."""
    directory.mkdir()
    is_selected = re.compile(rb'(?:^|"aircraft": ?")[^,"]*[05][,"]').search
    reports = gzip.decompress((source / "fleet.jsonl.gz").read_bytes()).splitlines(keepends=True)
    (directory / "fleet.jsonl.gz").write_bytes(gzip.compress(b"".join(filter(is_selected, reports)), 1))
    header, *events = (source / "truth.csv").read_bytes().splitlines(keepends=True)
    (directory / "truth.csv").write_bytes(b"".join([header, *filter(is_selected, events)]))


def test_evaluate_alerts_matches_reference_scorer_on_replay_output(
    run_command, shared, tmp_path, read_result_rows
):
    write_trial_subset(shared / "trial", trial := tmp_path / "trial")
    fleet, config_path = trial / "fleet.jsonl.gz", tmp_path / "sensitive.toml"
    config_path.write_text("[monitor]\nfalse_alerts_per_1000 = 20")  # so that every error type occurs
    run_command("replay", fleet, "--config", config_path, "--out", tmp_path)
    lines = map(json.loads, (tmp_path / "alerts.jsonl").read_bytes().splitlines())
    expected = runpy.run_path(str(shared / "trial/score.py"))["Trial"](trial).score(lines)

    options = "--events", trial / "truth.csv", "--config", config_path, "--out", tmp_path / "out"
    run_command("evaluate", "alerts", fleet, *options)

    [summary] = read_result_rows("summary")
    digits = {name: 1 if name.endswith("_pct") else 2 for name in expected}
    assert {name: round(float(summary[name]), digits[name]) for name in expected} == expected
    assert expected["missed_pct"] > 0
    assert read_result_rows("false_alerts")


def test_evaluate_alerts_detects_injected_fault_and_reports_unmatched_events(
    run_command, fleet_path, tmp_path, read_result_rows
):
    reports = [json.loads(line) for line in fleet_path.read_bytes().splitlines()]
    aircraft = reports[0]["aircraft"]
    for report in reports:
        if report["aircraft"] == aircraft and report["time"] >= "2025-12-20":
            report["engines"][0]["egt_c"] = (report["engines"][0].get("egt_c") or 600) + 25
    (tmp_path / "faulty.jsonl").write_text("\n".join(map(json.dumps, reports)))
    (tmp_path / "events.csv").write_text(
        f"{HEADER}{aircraft.lower().replace('-', '')},1,EGT probe,2025-12-20\n"
        f"{aircraft},2,=<b>[/x],2025-12-30\nF-TYPO,1,turbine,2025-12-20\n"
    )
    options = "--events", tmp_path / "events.csv", "--out", tmp_path / "out"
    settings = "--false-alerts-per-1000", 2, "--false-alerts-per-1000", 0.1

    output = run_command("evaluate", "alerts", tmp_path / "faulty.jsonl", *options, *settings)

    actual = [
        (row["setting"], row["missed_pct"])
        for row in read_result_rows("causes")
        if row["cause"] == "egt_probe"
    ]
    assert actual == [("0.1", "0"), ("2", "0")]
    assert "F-TYPO" in output
    assert "cause: =<b>[/x]" in output
    assert read_result_rows("causes")[0]["cause"] == "'=<b>[/x]"
    assert "=&lt;b&gt;[/x]" in (tmp_path / "out" / "evaluation.html").read_text("utf-8")
    assert (tmp_path / "out" / "trade_off.png").read_bytes().startswith(b"\x89PNG")


def test_evaluate_alerts_without_events_reports_only_false_alert_rate(
    run_command, fleet_path, tmp_path, read_result_rows
):
    (tmp_path / "events.csv").write_text(HEADER)

    run_command(
        "evaluate", "alerts", fleet_path, "--events", tmp_path / "events.csv", "--out", tmp_path / "out"
    )

    [summary] = read_result_rows("summary")
    assert (summary["faults"], summary["missed_pct"]) == ("0", "")
    assert float(summary["false_per_1000"]) >= 0


def test_evaluate_alerts_does_not_overwrite_events_file(run_command, fleet_path, tmp_path):
    (tmp_path / "faults.csv").write_text(HEADER)

    with pytest.raises(UserError, match="would be overwritten"):
        run_command("evaluate", "alerts", fleet_path, "--events", tmp_path / "faults.csv", "--out", tmp_path)

    assert (tmp_path / "faults.csv").read_text() == HEADER


def test_evaluate_alerts_rejects_history_without_reports(run_command, tmp_path):
    (tmp_path / "events.csv").write_text(HEADER)
    (tmp_path / "junk.jsonl").write_text("{}\n")
    options = "--events", tmp_path / "events.csv", "--out", tmp_path

    with pytest.raises(UserError, match=r"No report was scored.* 1 rejected"):
        run_command("evaluate", "alerts", tmp_path / "junk.jsonl", *options)
