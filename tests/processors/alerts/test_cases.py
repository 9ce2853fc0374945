"""Related findings on one engine, combined into one alert."""

import pytest

from enginewatch.processors.schema.outputs import get_kinds
from tests.support.mechanical import add_mechanical_readings, scale_readings
from tests.support.monitoring import (
    TURBINE,
    compute_alerts,
    create_monitor,
    encode_results,
    filter_warning_alerts,
    get_report_time,
    inject_shift,
    make_healthy_reports,
    run_batches_with_restarts,
    set_engine_fields,
)


def make_reports(count):
    return add_mechanical_readings(make_healthy_reports(count))


@pytest.mark.parametrize(
    ("shift_size", "factors", "condition", "kinds"),
    [
        (2, {"vibration": 4}, "foreign_object_damage", {"shift", "vibration"}),
        (2, {"core_vibration": 4}, "core_damage", {"shift", "vibration"}),
        (2, {"oil_temp_c": 1.25}, "hot_gas_leak", {"shift", "oil"}),
        (0, {"oil_temp_c": 1.25, "oil_pressure_psi": 0.8}, "bearing_distress", {"oil"}),
        (0, {"oil_temp_c": 1.25, "vibration": 4}, "bearing_distress", {"oil", "vibration"}),
        (0, {"vibration": 4, "core_vibration": 4}, "rotor_imbalance", {"vibration"}),
    ],
)
def test_related_findings_are_one_alert_with_their_condition(shift_size, factors, condition, kinds):
    reports = make_reports(40)
    inject_shift(reports[30:], TURBINE, size=shift_size)
    scale_readings(reports[30:], 1, **factors)

    alerts = compute_alerts(reports)

    assert len({(alert.id, alert.kind) for alert in alerts}) == 1
    assert (alerts[-1].condition, get_kinds(alerts[-1]), len(alerts[-1].findings)) == (condition, kinds, 2)
    assert alerts[-1].causes[0].cause == ("turbine" if shift_size else "unknown")


def test_findings_of_one_report_give_one_line():
    reports = make_reports(21)
    scale_readings(reports[20:], 2, oil_pressure_psi=0.2, oil_temp_c=1.7, vibration=10)

    (alert,) = compute_alerts(reports)

    assert (alert.kind, alert.severity, alert.condition) == ("oil", "critical", "bearing_distress")
    assert [finding.subject for finding in alert.findings] == ["oil_pressure_psi", "oil_temp_c", "vibration"]


def test_intermittent_gas_path_oil_and_vibration_are_one_alert():
    reports = make_reports(60)
    inject_shift(reports[30::4], TURBINE, size=6)
    scale_readings(reports[30::4], 1, oil_pressure_psi=0.7, vibration=7)

    alerts = compute_alerts(reports)

    assert len({alert.id for alert in alerts}) == 1
    third = [alert for alert in alerts if alert.time <= get_report_time(38)][-1]
    assert get_kinds(third) == {"shift", "oil", "vibration"}


@pytest.mark.parametrize(("position", "onset_index"), [(2, 30), (1, 90)])
def test_findings_on_other_engine_or_weeks_later_are_separate(position, onset_index):
    reports = make_reports(100)
    inject_shift(reports[30:], TURBINE, size=1.5)
    scale_readings(reports[onset_index:], position, vibration=4)

    alerts = compute_alerts(reports)

    assert {(alert.kind, alert.condition) for alert in alerts} == {("shift", None), ("vibration", None)}


def test_sensor_fault_is_no_evidence_of_damage():
    reports = make_reports(40)
    inject_shift(reports[30:], (-25, 0, 0))
    scale_readings(reports[30:], 1, vibration=4)

    last = compute_alerts(reports)[-1]

    assert (last.causes[0].cause, last.condition) == ("egt_probe", None)


def test_case_resolves_with_its_last_finding_across_restarts():
    reports = make_reports(70)
    scale_readings(reports[30:45], 1, vibration=4)
    scale_readings(reports[35:55], 1, oil_temp_c=1.25)

    alerts = compute_alerts(reports)

    assert len({alert.id for alert in alerts}) == 1
    assert [(alert.state, alert.condition, len(alert.findings)) for alert in alerts] == [
        ("firing", None, 0),
        ("firing", "bearing_distress", 2),
        ("firing", None, 1),
        ("resolved", None, 1),
    ]
    assert encode_results(run_batches_with_restarts(reports, 3)) == encode_results(
        [create_monitor().step(reports)]
    )


def test_engine_removal_resolves_case_once():
    reports = make_reports(45)
    scale_readings(reports[30:40], 1, vibration=4, oil_temp_c=1.25)
    set_engine_fields(reports[40:], 1, serial="NEW")
    monitor = create_monitor()
    (opened,) = monitor.step(reports[:40]).alerts
    assert monitor.get_engine_statuses(["X-TEST"])[0].open_severities == ["warning"]

    (resolved,) = filter_warning_alerts(monitor.step(reports[40:]).alerts)

    assert (resolved.id, resolved.resolution, resolved.condition) == (
        opened.id,
        "removed",
        "bearing_distress",
    )


def test_case_restored_under_a_new_name_resolves_under_that_name():
    monitor, reports = create_monitor(), make_reports(41)
    scale_readings(reports[30:40], 1, vibration=4, core_vibration=4)
    monitor.step(reports[:40])
    monitor.restore("X-NEW", monitor.save(["X-TEST"])[0])
    reports[40].aircraft, reports[40].engines[0].serial = "X-NEW", "NEW"

    alerts = monitor.step(reports[40:]).alerts

    assert [alert.aircraft for alert in alerts if alert.resolution == "removed"] == ["X-NEW"]
