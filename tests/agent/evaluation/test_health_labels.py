"""`train --labels` and `evaluate health` on a fleet in which some engines wear until they are removed."""

import csv
import json

import msgspec
import numpy as np
import pytest

from enginewatch.errors import UserError
from enginewatch.models.bundle import load_bundles
from enginewatch.models.health.model import CLASSES
from enginewatch.processors.schema.fleet import Fleet, FleetAircraft
from tests.support.monitoring import (
    TYPE,
    create_monitor,
    get_report_time,
    inject_shift,
    make_healthy_reports,
    set_engine_fields,
)
from tests.support.takeoffs import make_takeoff_reports, merge_by_time

REPORT_COUNT, CYCLES_PER_DAY = 150, 3
SETTINGS = f"""[monitor.types."{TYPE}".thresholds]
middle_within_days = 20
unsafe_within_days = 8
fuel_allowance_pct = 4
"""


def make_degrading_reports(aircraft_index):
    """Return cruise reports in which engine 1's EGT rises by 60 °C until its removal after the last one."""
    cruise = make_healthy_reports(REPORT_COUNT, seed=aircraft_index, aircraft=f"X-{aircraft_index}")
    inject_shift(cruise[30:], (10, 1.0, -0.06), size=6, ramp=REPORT_COUNT - 30)
    for name, start in zip(CLASSES, (0, 90, 126), strict=True):
        set_engine_fields(cruise[start:], 1, health_label=name.title())
    set_engine_fields(cruise, 2, health_label="safe")
    return cruise


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("labelled")
    reports = []
    for aircraft_index in range(8):
        margins_c = np.column_stack(
            [np.interp(range(REPORT_COUNT), (30, REPORT_COUNT), (45, -15)), np.full(REPORT_COUNT, 70)]
        )
        flights = make_takeoff_reports(
            margins_c, derate_pct=np.resize([0, 3, 7], REPORT_COUNT), noise_c=3, seed=aircraft_index
        )
        for flight in flights:
            flight.aircraft = f"X-{aircraft_index}"
        reports += merge_by_time(make_degrading_reports(aircraft_index), flights)
    (directory / "fleet.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(reports))
    rows = [
        f"X-{n},1,removal,{get_report_time(REPORT_COUNT)},\n"
        f"X-{n},1,surge,{get_report_time(126)},{get_report_time(REPORT_COUNT)}\n"
        for n in range(8)
    ]
    (directory / "events.csv").write_text("aircraft,position,event,start,deadline\n" + "".join(rows))
    (directory / "settings.toml").write_text(SETTINGS)
    return directory


@pytest.fixture
def run_training(run_command, input_directory, tmp_path):
    def train_with_labels(labels, history=input_directory / "fleet.jsonl"):
        events = ("--events", input_directory / "events.csv") if labels in ("removals", "failures") else ()
        options = (
            "--baseline",
            "physical",
            "--config",
            input_directory / "settings.toml",
            "--out",
            tmp_path / "models",
        )
        output = run_command("train", history, "--labels", labels, *events, *options)
        assert f"labelled by {labels}" in output
        return load_bundles(tmp_path / "models")

    return train_with_labels


@pytest.mark.parametrize(
    ("labels", "expected_healthy_class"),
    [("column", "safe"), ("failures", "safe"), ("egt-margin", "unknown"), ("fuel-margin", "unknown")],
)
def test_each_label_source_trains_classifier_and_only_operator_labels_give_safe(
    run_training, labels, expected_healthy_class
):
    worn, healthy = create_monitor(run_training(labels)).step(make_degrading_reports(99)).scores[-2:]

    assert worn.health_probabilities[2] > 0.5
    assert (worn.health, healthy.health) == ("unsafe", expected_healthy_class)


def test_removal_labels_train_remaining_life_model(run_training):
    fleet = Fleet({"X-99": FleetAircraft(cycles_per_day=CYCLES_PER_DAY)})

    scores = (
        create_monitor(run_training("removals"), fleet).step(make_degrading_reports(99)).scores[2 * 90 :: 2]
    )

    assert np.abs([score.cycles_left - (60 - n) for n, score in enumerate(scores)]).mean() < 8
    assert all(s.cycles_left_interval[0] <= s.cycles_left <= s.cycles_left_interval[1] for s in scores)


def test_train_reads_label_column_from_egt_only_table(run_training, tmp_path):
    with (tmp_path / "fleet.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(
            [
                "tail",
                "time",
                "position",
                "engine type",
                "altitude (ft)",
                "mach",
                "TAT (C)",
                "N1",
                "EGT (C)",
                "Health status",
            ]
        )
        writer.writerows(
            (
                report.aircraft,
                report.time,
                engine.position,
                TYPE,
                report.altitude_ft,
                report.mach,
                report.tat_c,
                engine.n1_pct,
                engine.egt_c,
                engine.health_label,
            )
            for aircraft_index in range(8)
            for report in make_degrading_reports(aircraft_index)
            for engine in report.engines
        )

    assert run_training("column", tmp_path / "fleet.csv")[TYPE].classifier.channels == [True, False, False]


def test_evaluate_health_defaults_to_label_column(run_command, input_directory, read_result_rows, tmp_path):
    output = run_command(
        "evaluate",
        "health",
        input_directory / "fleet.jsonl",
        "--training-rows",
        500,
        "--out",
        tmp_path / "out",
    )

    summary = {(row["method"], row["features"]): row for row in read_result_rows("summary")}
    assert "labelled by column" in output
    assert len(summary) == 21
    assert float(summary["enginewatch", "causal"]["macro_f1"]) > 0.75
    assert summary["enginewatch", "causal"]["unsafe_called_safe"] == "0"


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        (("--labels", "removals"), "--events"),
        (("--labels", "column"), "Engines with labelled cruise reports: 0 safe"),
        (("--predictions", "x.csv"), "Give files or --cmapss"),
        ((), "with --labels egt-margin: it needs"),
    ],
)
def test_evaluate_health_rejects_missing_labels_or_conflicting_options(
    run_command, fleet_path, tmp_path, options, expected_message
):
    with pytest.raises(UserError, match=expected_message):
        run_command("evaluate", "health", fleet_path, *options, "--out", tmp_path / "out")


def test_train_rejects_unknown_label(run_training, input_directory, tmp_path):
    (tmp_path / "invalid.jsonl").write_text(
        (input_directory / "fleet.jsonl").read_text().replace('"Middle"', json.dumps("so-so"))
    )

    with pytest.raises(UserError, match="A health label is 'so-so', not one of safe, middle, unsafe"):
        run_training("column", tmp_path / "invalid.jsonl")
