"""Gas paths from EPR, torque and manufacturers' values, and the readings that are then not trended."""

import math
from datetime import timedelta

import numpy as np
import pytest

from enginewatch.processors.schema.messages import Engine, Report
from enginewatch.processors.training.bundles import train_bundle
from enginewatch.processors.training.datasets import build_histories
from tests.support.monitoring import (
    TURBINE,
    TYPE,
    compute_alerts,
    create_monitor,
    encode_results,
    filter_firing_alerts,
    filter_warning_alerts,
    get_report_time,
    inject_shift,
    list_open_alerts,
    make_healthy_reports,
    run_batches_with_restarts,
    set_engine_fields,
)


def make_epr_reports(count=60, keeps_n1=False, **options):
    reports = make_healthy_reports(count, engine_type="Trent 772B-60", **options)
    for report in reports:
        for engine in report.engines:
            corrected_n1_pct = engine.n1_pct / math.sqrt((report.tat_c + 273.15) / 288.15)
            engine.epr = round(
                1.45 * math.exp(0.017 * (corrected_n1_pct - 90) - 0.3 * (report.mach - 0.77)), 3
            )
            engine.n1_pct = engine.n1_pct if keeps_n1 else None
    return reports


def make_turboprop_reports(count=60, engine_count=2, seed=0, aircraft="X-TEST"):
    """Return reports whose corrected readings are powers of the corrected shaft power."""
    random, reports = np.random.default_rng(seed), []
    for index in range(count):
        altitude_ft, ias_kt, oat_c = random.uniform((12_000, 180, -25), (20_000, 215, 0)).tolist()
        torque_pct, np_pct = random.uniform(60, 80), float(random.choice((77, 82, 86)))
        theta, delta = (oat_c + 282) / 288.15, 1.12 * (1 - altitude_ft / 145_442) ** 5.256
        power = torque_pct * np_pct / 6000 / (delta * theta**0.5)
        engines = [
            Engine(
                position, f"E{position}", "PW127M", torque_pct=torque_pct, np_pct=np_pct,
                egt_c=960 * theta * power**0.19 + random.normal(0, 2) - 273.15,
                fuel_flow_kg_h=480 * delta * theta**0.5 * power**0.8 * random.normal(1, 0.003),
                n2_pct=91 * theta**0.5 * power**0.08 + random.normal(0, 0.05),
            )
            for position in range(1, engine_count + 1)
        ]  # fmt: skip
        air_data = {"altitude_ft": altitude_ft, "ias_kt": ias_kt, "oat_c": oat_c}
        reports.append(
            Report(
                aircraft=aircraft, time=get_report_time(index), phase="cruise", engines=engines, **air_data
            )
        )
    return reports


def make_torque_pressure_reports(count=60, **options):
    reports = make_turboprop_reports(count, **options)
    for engine in (engine for report in reports for engine in report.engines):
        engine.torque_pct, engine.torque_psi = None, 0.43 * engine.torque_pct
    return reports


def make_oem_reports(phase, count=50, **levels):
    """Return `count` reports of two engines. Each of `levels` is a field's mean and standard deviation."""
    random = np.random.default_rng(0)
    return [
        Report(
            aircraft="X-TEST",
            time=get_report_time(index),
            phase=phase,
            engines=[
                Engine(p, f"E{p}", TYPE, **{name: random.normal(*level) for name, level in levels.items()})
                for p in (1, 2)
            ],
        )
        for index in range(count)
    ]


def make_delta_reports(count=50):
    return make_oem_reports(
        "cruise",
        count,
        oem_egt_deviation_c=(25, 2),
        oem_fuel_flow_deviation_pct=(2, 0.2),
        oem_n2_deviation_pct=(0.3, 0.05),
    )


def add_to_field(reports, name, change):
    for report in reports:
        setattr(report.engines[0], name, getattr(report.engines[0], name) + change)


def train_bundles(make_reports):
    history = [r for seed in (1, 2, 3) for r in make_reports(40, seed=seed, aircraft=f"X-H{seed}")]
    return {
        name: train_bundle(name, phases, "physical")
        for name, phases in build_histories(history).by_type.items()
    }


@pytest.mark.parametrize("is_trained", [False, True])
@pytest.mark.parametrize("engine_count", [1, 2])
@pytest.mark.parametrize(
    "make_reports", [make_epr_reports, make_turboprop_reports, make_torque_pressure_reports]
)
def test_turbine_fault_is_found_without_n1(make_reports, engine_count, is_trained):
    reports = make_reports(engine_count=engine_count)
    inject_shift(reports[40:], TURBINE, size=4)

    result = create_monitor(train_bundles(make_reports) if is_trained else {}).step(reports)

    assert list_open_alerts(result.alerts) == [(1, "shift", "critical", "turbine")]
    assert get_report_time(40) <= result.alerts[0].time <= get_report_time(42)
    score = result.scores[-engine_count]
    assert ("no_baseline" not in score.flags, score.unwatched) == (is_trained, None)
    assert score.egt_trend_c - result.scores[39 * engine_count].egt_trend_c == pytest.approx(40, abs=7)


@pytest.mark.parametrize(
    ("make_reports", "name", "factor", "component"),
    [
        (make_epr_reports, "epr", 0.96, "epr_sensor"),
        (lambda: make_epr_reports(keeps_n1=True), "epr", 0.96, "epr_sensor"),
        (make_turboprop_reports, "torque_pct", 1.08, "torque_sensor"),
    ],
)
def test_error_in_power_indication_is_named(make_reports, name, factor, component):
    reports = make_reports()
    for report in reports[40:]:
        setattr(report.engines[0], name, getattr(report.engines[0], name) * factor)

    alert = compute_alerts(reports)[-1]

    assert (alert.position, alert.components[0].component) == (1, component)


def test_epr_replaces_an_n1_that_stops():
    reports = make_epr_reports(90, keeps_n1=True)
    for position in (1, 2):
        set_engine_fields(reports[30:], position, n1_pct=None)
    inject_shift(reports[70:], TURBINE, size=4)

    result = create_monitor().step(reports)

    assert [alert[:2] for alert in list_open_alerts(result.alerts)] == [
        (1, "sensor"),
        (1, "shift"),
        (2, "sensor"),
    ]
    assert result.scores[60].unwatched["egt_c"] == "other_readings"
    assert filter_firing_alerts(result.alerts, "shift")[0].time >= get_report_time(70)


def test_manufacturers_deltas_are_diagnosed_and_scored():
    reports = make_delta_reports()
    for name, change in (("egt_deviation_c", 40), ("fuel_flow_deviation_pct", 4.4), ("n2_deviation_pct", -2)):
        add_to_field(reports[30:], f"oem_{name}", change)

    result = create_monitor().step(reports)

    assert list_open_alerts(result.alerts) == [(1, "shift", "critical", "turbine")]
    score, engine = result.scores[-2], reports[-1].engines[0]
    assert score.egt_deviation_c == pytest.approx(engine.oem_egt_deviation_c, abs=0.01)
    assert score.n2_deviation_pct == pytest.approx(engine.oem_n2_deviation_pct, abs=0.001)
    assert (score.egt_trend_c, score.fuel_flow_trend_pct) == pytest.approx((65, 6.4), rel=0.05)
    assert np.isnan([score.egt_baseline_c, score.egt_expected_c]).all()


def test_deltas_of_flights_with_one_date_are_all_trended():
    reports = make_delta_reports()
    for index, report in enumerate(reports):
        report.time = get_report_time(index // 5 * 3)

    scores = create_monitor().step(reports).scores

    assert [score.flags for score in scores] == [("no_baseline", "oem_baseline")] * 100


@pytest.mark.parametrize(
    ("change_c", "report_count", "expected_alerts"),
    [(-25, 20, [("shift", "critical")]), (-25, 1, []), (12, 20, [("wash", "info")])],
)
def test_lasting_loss_of_manufacturers_margin_is_critical(change_c, report_count, expected_alerts):
    reports = make_oem_reports("takeoff", oem_egt_margin_c=(110, 2.5))
    add_to_field(reports[30 : 30 + report_count], "oem_egt_margin_c", change_c)

    result = create_monitor().step(reports)

    assert sorted({(a.kind, a.severity) for a in filter_firing_alerts(result.alerts)}) == expected_alerts
    assert result.scores[-2].health == ("unsafe" if filter_warning_alerts(result.alerts) else "safe")
    assert result.scores[2 * 30].health == ("middle" if change_c < 0 else "safe")


def make_margin_reports(companion, count=50):
    """Return reports with a manufacturer's margin, alone or with the other readings named by `companion`."""
    margins = make_oem_reports("cruise", count, oem_egt_margin_c=(70, 2.5))
    if companion == "nothing":
        return margins
    others = make_delta_reports(count) if companion == "deltas" else make_healthy_reports(count)
    if companion == "raw reports":  # a second feed
        for report in others:
            report.time += timedelta(minutes=5)
        return [report for pair in zip(margins, others, strict=True) for report in pair]
    for report, margin in zip(others, margins, strict=True):
        for engine, margin_engine in zip(report.engines, margin.engines, strict=True):
            engine.oem_egt_margin_c = margin_engine.oem_egt_margin_c
    return others


def lower_margin(reports, loss_c, start_index, end_index=10_000):
    start, end = get_report_time(start_index), get_report_time(end_index)
    selected = [r for r in reports if start <= r.time < end and r.engines[0].oem_egt_margin_c is not None]
    add_to_field(selected, "oem_egt_margin_c", -loss_c)


@pytest.mark.parametrize("companion", ["nothing", "raw readings", "deltas", "raw reports"])
@pytest.mark.parametrize(
    ("loss_c", "severity", "max_delay"), [(40, "critical", 0), (25, "critical", 2), (12, "warning", 3)]
)
def test_lasting_loss_of_margin_stays_one_alert_beside_any_readings(companion, loss_c, severity, max_delay):
    reports = make_margin_reports(companion, 150)
    lower_margin(reports, loss_c, 30)

    result = create_monitor().step(reports)

    assert [alert[:3] for alert in list_open_alerts(result.alerts)] == [(1, "shift", severity)]
    assert len({alert.id for alert in result.alerts}) == 1
    first = next(alert for alert in result.alerts if alert.severity == severity)
    assert get_report_time(30) <= first.time <= get_report_time(30 + max_delay)
    assert "safe" not in {s.health for s in result.scores if s.position == 1 and s.time >= first.time}


@pytest.mark.parametrize("companion", ["nothing", "raw readings"])
def test_sudden_loss_of_margin_resolves_if_the_next_report_is_normal(companion):
    reports = make_margin_reports(companion)
    lower_margin(reports, 40, 30, 31)

    result = create_monitor().step(reports)

    assert [(a.severity, a.state, a.time) for a in result.alerts] == [
        ("critical", "firing", get_report_time(30)),
        ("critical", "resolved", get_report_time(31)),
    ]
    assert [score.health for score in result.scores[58:64:2]] == ["safe", "unsafe", "safe"]


@pytest.mark.parametrize("companion", ["raw readings", "raw reports"])
@pytest.mark.parametrize(("size", "loss_c"), [(4, 40), (1.2, 24)])
def test_fault_that_costs_margin_is_one_alert_diagnosed_from_raw_readings(companion, size, loss_c):
    reports = make_margin_reports(companion)
    inject_shift([report for report in reports if report.time >= get_report_time(30)], TURBINE, size=size)
    lower_margin(reports, loss_c, 30)

    result = create_monitor().step(reports)

    assert list_open_alerts(result.alerts) == [(1, "shift", "critical", "turbine")]
    assert len({alert.id for alert in result.alerts}) == 1
    assert np.nanmin([score.egt_trend_c for score in result.scores[4:]]) > -20  # never minus the margin


@pytest.mark.parametrize("companion", ["raw readings", "raw reports"])
def test_margin_track_is_independent_of_batch_size_and_restarts(companion):
    reports = make_margin_reports(companion, 24)
    lower_margin(reports, 40, 15)

    actual = encode_results(run_batches_with_restarts(reports, 1))

    assert actual == encode_results([create_monitor().step(reports)])
    assert actual["alerts"]


@pytest.mark.parametrize(("engine_count", "position"), [(1, 1), (2, 1), (2, 2)])
def test_epr_is_trended_under_a_bundle_that_lacks_it(engine_count, position):
    reports = make_epr_reports(keeps_n1=True, engine_count=engine_count)
    for engine in (engine for report in reports for engine in report.engines):
        engine.type = TYPE
    for report in reports[40:]:
        report.engines[position - 1].epr *= 0.96

    results = run_batches_with_restarts(reports, 25)

    alerts, score = [a for result in results for a in result.alerts], results[-1].scores[-1]
    assert list_open_alerts(alerts) == [(position, "shift", "warning", "other_sensor")]
    assert (alerts[0].time <= get_report_time(42), score.unwatched, score.flags) == (True, None, ())
    assert results[-1].scores[position - 1].epr_trend_pct == pytest.approx(-4, abs=0.5)
    assert encode_results(results) == encode_results([create_monitor().step(reports)])


@pytest.mark.parametrize(
    ("engine_fields", "report_fields", "name", "reason"),
    [
        ({"oem_egt_margin_c": 60.0}, {"phase": "ground"}, "oem_egt_margin_c", "phase"),
        ({"oem_egt_deviation_c": 5.0}, {}, "oem_egt_deviation_c", "other_readings"),
        ({"n1_pct": None}, {}, "egt_c", "no_power_setting"),
        ({"n1_pct": 30.0}, {}, "egt_c", "low_power"),
        ({}, {"altitude_ft": 9000.0}, "egt_c", "outside_model"),
        ({}, {"tat_c": None}, "n2_pct", "no_reference"),
        ({"vibration": 0.5}, {"phase": "descent"}, "vibration", "phase"),
    ],
)
def test_score_names_a_reading_that_is_not_trended(engine_fields, report_fields, name, reason):
    reports = make_healthy_reports(20, engine_count=1)
    set_engine_fields(reports[-1:], 1, **engine_fields)
    for field, value in report_fields.items():
        setattr(reports[-1], field, value)

    *_, previous, last = create_monitor().step(reports).scores

    assert (previous.unwatched, last.unwatched[name]) == (None, reason)
    assert previous.health_basis.startswith("no adverse trend")
    assert not last.health_basis.startswith("no adverse trend")
