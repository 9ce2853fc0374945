import json

import pytest

from enginewatch.errors import UserError

FAST_OPTIONS = "--folds", 2, "--training-rows", 150


@pytest.fixture
def reports(fleet_path):
    return [json.loads(line) for line in fleet_path.read_bytes().splitlines()]


@pytest.fixture
def run_evaluation(run_command, tmp_path):
    def evaluate_reports(reports, *options):
        (tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, reports)))
        return run_command(
            "evaluate", "baseline", tmp_path / "in.jsonl", "--out", tmp_path / "out", *FAST_OPTIONS, *options
        )

    return evaluate_reports


def test_evaluate_baseline_scores_all_methods_and_sets_on_real_reports(
    run_command, shared, tmp_path, read_result_rows
):
    run_command("evaluate", "baseline", shared / "acars" / "blocks-2024.jsonl.gz", "--out", tmp_path / "out")

    rmse_c = {
        (row["set"], row["method"], row["inputs"]): float(row["rmse_c"]) for row in read_result_rows("errors")
    }
    assert len(rmse_c) == 3 * 9
    assert rmse_c["training", "Forest", "6"] < rmse_c["unseen", "Forest", "6"] < 25
    assert rmse_c["unseen", "Physical", "4"] < 20
    assert float(read_result_rows("correlations")[0]["EGT, °C"]) > 0.9
    plots = {path.stem for path in (tmp_path / "out").glob("*.png")}
    assert plots == {"parity", "relative_errors", "inputs", "correlation_map"}


def test_evaluate_baseline_has_lower_error_on_oem_target(run_evaluation, reports, read_result_rows):
    for report in reports:
        for engine in report["engines"]:
            if None not in (engine.get("egt_c"), engine.get("n1_pct"), report.get("tat_c")):
                baseline_c = 610 + 8 * (engine["n1_pct"] - 84) + 1.2 * (report["tat_c"] + 20)
                engine["oem_egt_deviation_c"] = engine["egt_c"] - baseline_c

    run_evaluation(reports)
    measured_c = float(read_result_rows("summary")[-1]["unseen_rmse_c"])
    output = run_evaluation(reports, "--target", "oem")

    assert float(read_result_rows("summary")[-1]["unseen_rmse_c"]) < 1 < 3 < measured_c
    assert "the manufacturer's baseline" in output


def test_evaluate_baseline_uses_four_inputs_for_single_engine_without_fuel_flow(
    run_evaluation, reports, read_result_rows
):
    single_engine_reports = [report for report in reports if report["aircraft"] == reports[0]["aircraft"]]
    for report in single_engine_reports:
        report["engines"] = [report["engines"][0] | {"fuel_flow_kg_h": None, "serial": "1"}]

    output = run_evaluation(single_engine_reports)

    assert "six inputs were not tried" in output
    assert "too few engines" in output
    assert [(row["inputs"], row["unseen_rmse_c"]) for row in read_result_rows("summary")] == 5 * [("4", "")]


@pytest.mark.parametrize(
    ("report_count", "options", "expected_message"),
    [
        (0, (), "no cruise report"),
        (12, (), "Too little data"),
        (200, ("--target", "oem"), "needs `oem_egt_deviation_c`"),
        (200, ("--type", "V2500"), "no V2500 in cruise, only CFM56-5B"),
    ],
)
def test_evaluate_baseline_rejects_insufficient_input(
    run_evaluation, reports, report_count, options, expected_message
):
    with pytest.raises(UserError, match=expected_message):
        run_evaluation(reports[:report_count], *options)
