"""Which gas-path changes raise an alert, on which engine, and with which cause."""

from datetime import timedelta
from functools import partial
from itertools import dropwhile

import numpy as np
import pytest

from enginewatch.processors.schema.events import EventType
from enginewatch.processors.schema.fleet import Fleet, FleetEvent
from tests.support import monitoring
from tests.support.monitoring import (
    BLEED_LEAK,
    COMPRESSOR,
    TURBINE,
    WASH,
    compute_alerts,
    create_monitor,
    extract_numbers,
    filter_firing_alerts,
    filter_warning_alerts,
    get_report_time,
    inject_shift,
    is_rendered_from,
    list_open_alerts,
    set_engine_fields,
)

make_healthy_reports = partial(monitoring.make_healthy_reports, channel_count=6)

FAULTS = [
    ("turbine", TURBINE),
    ("compressor", COMPRESSOR),
    ("bleed_leak", BLEED_LEAK),
    ("egt_probe", (12, 0, 0)),
    ("egt_probe", (-12, 0, 0)),
    ("fuel_meter", (0, -3, 0)),
    ("n1_indication", (9, 3, 0.45, 1.6, 4.8, 2.2)),
    ("n1_indication", (-9, -3, -0.45, -1.6, -4.8, -2.2)),
    ("other_sensor", (0, 0, 0.8)),
    ("unknown", (15, -3, -0.8)),
]


def test_healthy_aircraft_raises_no_alert():
    assert compute_alerts(make_healthy_reports(300)) == []


@pytest.mark.parametrize("engine_count", [2, 4])
@pytest.mark.parametrize(("cause", "signature"), FAULTS)
def test_fault_opens_one_persistent_alert_on_its_engine(cause, signature, engine_count):
    reports = make_healthy_reports(200, engine_count)
    inject_shift(reports[40:], signature, positions=[2])

    alerts = compute_alerts(reports)

    assert {(alert.id, alert.position, alert.serial, alert.kind, alert.state) for alert in alerts} == {
        (alerts[0].id, 2, "E2", "shift", "firing")
    }
    assert get_report_time(41) <= alerts[0].time <= get_report_time(44)
    assert alerts[-1].causes[0].cause == cause


@pytest.mark.parametrize("error_c", [6, -6])
def test_tat_error_is_attributed_to_aircraft(error_c):
    reports = make_healthy_reports(100)
    for report in reports[40:]:
        report.tat_c += error_c

    alerts = compute_alerts(reports)

    assert {(alert.position, alert.serial, alert.causes[0].cause) for alert in alerts} == {
        (None, None, "air_data")
    }


@pytest.mark.parametrize("signature", [(60, 0, 0), (0, 9, 0), (30, 3.6, -1.5), (-27, -9, -0.9), (0, 0, 0, 8)])
@pytest.mark.parametrize("index", [0, 1, 30])
def test_single_outlier_raises_no_alert_and_does_not_move_trend(signature, index):
    reports = make_healthy_reports(60)
    expected_trend_c = create_monitor().step(reports).scores[-2].egt_trend_c
    inject_shift(reports[index : index + 1], signature)

    result = create_monitor().step(reports)

    assert result.alerts == []
    assert result.scores[-2].egt_trend_c == pytest.approx(expected_trend_c, abs=1)


def test_ramp_opens_one_alert_that_escalates_to_critical():
    reports = make_healthy_reports(120)
    inject_shift(reports[40:], TURBINE, size=3, ramp=40)

    alerts = compute_alerts(reports)

    assert len({alert.id for alert in alerts}) == 1
    assert (alerts[0].severity, alerts[-1].severity) == ("warning", "critical")
    assert alerts[0].time < get_report_time(50)


@pytest.mark.parametrize("positions", [(1,), (1, 2)])
@pytest.mark.parametrize("egt_c", [-20, 30])
def test_slow_drift_is_detected_and_not_classified_as_wash(egt_c, positions):
    reports = make_healthy_reports(420)
    inject_shift(reports[30:], (egt_c, 0, 0), positions, ramp=390)

    alerts = compute_alerts(reports)

    assert filter_firing_alerts(alerts, "wash") == []
    assert alerts[0].position in (positions if len(positions) == 1 else (None, 1, 2))
    assert alerts[0].causes[0].cause == "egt_probe"


def test_alert_resolves_when_readings_recover():
    reports = make_healthy_reports(140)
    inject_shift(reports[40:100], BLEED_LEAK)

    first, *_, last = filter_warning_alerts(compute_alerts(reports))

    assert (last.id, last.state) == (first.id, "resolved")
    assert get_report_time(100) < last.time < get_report_time(115)


def test_larger_fault_supersedes_open_alert():
    reports = make_healthy_reports(140)
    inject_shift(reports[40:], (0, 1.5, 0))
    inject_shift(reports[100:], TURBINE, size=1.5)

    small, *later = compute_alerts(reports)
    superseded, *larger = dropwhile(lambda alert: alert.state == "firing", later)

    assert (superseded.id, superseded.state, superseded.resolution) == (small.id, "resolved", "superseded")
    assert {(alert.state, alert.position) for alert in larger} == {("firing", 1)}
    assert larger[0].id != small.id


@pytest.mark.parametrize(("positions", "position"), [((1,), 1), ((1, 2), None)])
def test_wash_raises_info_alert_and_resets_reference_level(positions, position):
    reports = make_healthy_reports(140)
    inject_shift(reports[40:], WASH, positions, size=1.25)
    inject_shift(reports[100:], COMPRESSOR)  # returns EGT to its pre-wash level

    alerts = compute_alerts(reports)

    (wash,) = filter_firing_alerts(alerts, "wash")
    assert (wash.severity, wash.position) == ("info", position)
    assert is_rendered_from(wash, EventType.PROBABLE_WASH)
    assert extract_numbers(wash.summary)[0] == pytest.approx(10, abs=3)  # EGT recovered, in °C
    assert get_report_time(100) < filter_warning_alerts(alerts)[0].time < get_report_time(105)


def test_wash_in_fleet_file_is_reported_as_recorded():
    reports = make_healthy_reports(60)
    inject_shift(reports[40:], WASH)
    fleet = Fleet(events=[FleetEvent("wash", get_report_time(40) - timedelta(hours=3), "X-TEST", position=1)])

    (wash,) = filter_firing_alerts(compute_alerts(reports, fleet=fleet), "wash")

    assert is_rendered_from(wash, EventType.RECORDED_WASH)


def test_egt_drop_without_fuel_flow_reading_is_not_classified_as_wash():
    reports = make_healthy_reports(70)
    inject_shift(reports[40:], WASH)
    set_engine_fields(reports, 1, fuel_flow_kg_h=None)

    alerts = compute_alerts(reports)

    assert [(alert.kind, alert.position) for alert in alerts[:1]] == [("shift", 1)]
    assert filter_firing_alerts(alerts, "wash") == []


def test_anti_ice_is_not_diagnosed_as_bleed_leak():
    reports = make_healthy_reports(70)
    inject_shift(reports[40:46], BLEED_LEAK)
    assert filter_warning_alerts(compute_alerts(reports))

    for report in reports[40:46]:
        report.anti_ice = True

    assert compute_alerts(reports) == []


@pytest.mark.parametrize("unmodelled", ["air_data", "range"])
def test_sister_comparison_detects_fault_without_baseline(unmodelled):
    reports = make_healthy_reports(70, engine_type="XYZ-1" if unmodelled == "air_data" else "CFM56-5B")
    for report in reports:
        report.altitude_ft, report.tat_c = (9000.0, report.tat_c) if unmodelled == "range" else (None, None)
    inject_shift(reports[40:], TURBINE, positions=[2], size=1.5)

    result = create_monitor().step(reports)

    assert {(alert.position, alert.kind) for alert in result.alerts} == {(2, "shift")}
    assert np.isnan([(score.egt_baseline_c, score.egt_deviation_c) for score in result.scores]).all()


def test_noise_adaptation_limits_false_alerts_on_noisy_aircraft():
    reports = [
        report
        for seed in range(10)
        for report in make_healthy_reports(250, seed=seed, aircraft=f"X-{seed}", noise_scale=2.5)
    ]

    alert_ids = {
        alert.id
        for alert in filter_warning_alerts(compute_alerts(reports))
        if alert.time > get_report_time(50)
    }

    assert len(alert_ids) <= 4  # the default rate is 1 false alert per 1,000 engine reports


def test_diagnosis_uses_configured_signatures():
    reports = make_healthy_reports(60)
    inject_shift(reports[40:], (15, -3, 0.5))

    alerts = compute_alerts(reports, types={"CFM56-5B": {"signatures": {"turbine": [10, -2, 0.33]}}})

    assert alerts[-1].causes[0].cause == "turbine"


def test_repair_without_baseline_is_not_attributed_to_sister():
    reports = make_healthy_reports(140, engine_type="XYZ-1")
    inject_shift(reports[40:100], TURBINE, [2], size=2.5)

    alerts = compute_alerts(reports)

    assert {alert.position for alert in alerts} == {2}
    assert list_open_alerts(alerts) == []


@pytest.mark.parametrize("washed_positions", [(1,), (1, 2)])
@pytest.mark.parametrize(("fault_index", "wash_index"), [(45, 40), (40, 80)])
@pytest.mark.parametrize(("cause", "signature"), [FAULTS[0], FAULTS[2], FAULTS[3]])
def test_wash_does_not_mask_fault_or_change_diagnosis(
    cause, signature, fault_index, wash_index, washed_positions
):
    reports = make_healthy_reports(140)
    inject_shift(reports[wash_index:], WASH, washed_positions, size=1.25)
    inject_shift(reports[fault_index:], signature)

    assert list_open_alerts(compute_alerts(reports)) == [(1, "shift", "warning", cause)]


def test_assumed_wear_does_not_resolve_alert():
    reports = make_healthy_reports(1500)
    inject_shift(reports[40:], COMPRESSOR)

    assert (1, "shift", "warning", "compressor") in list_open_alerts(compute_alerts(reports))


def test_untyped_engine_is_compared_with_typed_sister():
    reports = make_healthy_reports(80)
    set_engine_fields(reports, 1, type=None)
    inject_shift(reports[40:], TURBINE)
    for report in reports[::2]:
        report.engines.reverse()

    result = create_monitor().step(reports)

    assert list_open_alerts(result.alerts) == [(1, "shift", "warning", "turbine")]
    assert np.isnan([score.egt_deviation_c for score in result.scores if score.position == 1]).all()
