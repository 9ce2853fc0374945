"""Coded findings through `train`, `replay` and `evaluate alerts`."""

import msgspec
import pytest

import enginewatch
from enginewatch.errors import UserError
from enginewatch.models.bundle import load_bundles
from tests.support.finding_fleets import make_finding, score_faults, simulate_faults
from tests.support.monitoring import TYPE

SIGNATURES = {"hpt": (8, 1.6, 0.45, 1.5, -2, -1)}
OTHER_COMPONENTS = ["hpc", "bleed", "fan", "lpt", "vsv", "egt_sensor"]


def write_messages(path, messages):
    path.write_bytes(msgspec.json.Encoder().encode_lines(messages))
    return path


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """The paths of a history and of its findings. The eleventh is miscoded, and three more are unusable."""
    directory = tmp_path_factory.mktemp("findings")
    reports, faults = simulate_faults(["hpt"] * 10 + ["vbv", None], SIGNATURES, seed=1, min_size=0.6)
    findings = [
        *(make_finding(fault, component="HPT") for fault in faults),
        make_finding(faults[0], aircraft="SIM-012", component="bearing"),
        make_finding(faults[0], aircraft="X-NONE"),
        make_finding(faults[1], aircraft="SIM-012", component="no_fault_found"),
    ]
    return write_messages(directory / "history.jsonl", reports), write_messages(
        directory / "maintenance.jsonl", findings
    )


@pytest.fixture(scope="module")
def training(history, run_command, tmp_path_factory):
    """The output of `train`, and its models directory."""
    directory = tmp_path_factory.mktemp("models")
    return run_command("train", *history, "--baseline", "physical", "--out", directory), directory


def test_ten_findings_give_right_component_and_keep_other_components(training):
    reports, faults = simulate_faults(["hpt"] * 30 + OTHER_COMPONENTS * 5, SIGNATURES, seed=2, min_size=0.4)
    bundle = load_bundles(training[1])[TYPE]

    before, after = (
        score_faults(enginewatch.Monitor(models=models).process(reports).alerts, faults, reports)
        for models in (msgspec.structs.replace(bundle, components={}), training[1])
    )

    assert before.compute_metrics("hpt").right_component_pct < 20
    assert after.compute_metrics("hpt").right_component_pct >= 90
    assert after.compute_metrics("hpt").missed_pct <= before.compute_metrics("hpt").missed_pct
    for component in OTHER_COMPONENTS:
        assert (
            after.compute_metrics(component).right_component_pct
            >= before.compute_metrics(component).right_component_pct
        )


def test_train_prints_what_it_learned_and_each_unused_finding(training):
    output = training[0]

    assert "findings: 10 of 13 used hpt: 10 confirmed" in output
    assert "signature of 10 findings, unlike any default: EGT °C +" in output
    assert "and looks like vbv SIM-011 engine" in output
    assert "no component that has a gas-path signature on one engine SIM-012" in output
    assert "no shift alert at that time SIM-012" in output
    assert "no reports of a trained type X-NONE" in output


@pytest.mark.parametrize("events_option", [("--events",), ()], ids=["events_file", "input_file"])
def test_evaluate_alerts_takes_findings_as_events(
    history, training, run_command, read_result_rows, tmp_path, events_option
):
    output = run_command(
        "evaluate",
        "alerts",
        history[0],
        *events_option,
        history[1],
        "--models",
        training[1],
        "--out",
        tmp_path / "out",
    )

    (summary,), causes = (
        read_result_rows("summary"),
        {row["cause"]: row for row in read_result_rows("causes")},
    )
    assert "No fault found: 1." in output
    assert (summary["faults"], float(summary["no_fault_found_pct"])) == ("12", 0)
    assert float(causes["hpt"]["right_component_pct"]) == pytest.approx(100 * 10 / 11, abs=0.1)
    assert float(causes["bearing"]["missed_pct"]) == 100


def test_evaluate_alerts_requires_events_or_findings(history, run_command, tmp_path):
    with pytest.raises(UserError, match="no coded finding"):
        run_command("evaluate", "alerts", history[0], "--out", tmp_path / "out")
