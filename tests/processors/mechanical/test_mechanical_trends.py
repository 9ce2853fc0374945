"""Oil and vibration trends on noisy reports that have no gas-path readings."""

from datetime import timedelta

import numpy as np
import pytest
from msgspec.structs import replace

from enginewatch.processors.schema.events import EventType
from enginewatch.processors.schema.messages import MaintenanceEvent
from tests.support.mechanical import NORMAL_READINGS, make_mechanical_reports, scale_readings
from tests.support.monitoring import (
    compute_alerts,
    create_monitor,
    encode_results,
    filter_warning_alerts,
    get_report_time,
    is_rendered_from,
    run_batches_with_restarts,
    set_engine_fields,
)


def list_alert_keys(reports, **options):
    """Return the kind and position of each warning or critical alert that `reports` raise."""
    alerts = filter_warning_alerts(compute_alerts(reports, **options))
    return list({alert.id: (alert.kind, alert.position) for alert in alerts}.values())


@pytest.mark.parametrize("engine_count", [1, 2, 3, 4])
def test_healthy_engines_raise_no_alert(engine_count):
    assert compute_alerts(make_mechanical_reports(1000, engine_count, seed=engine_count)) == []


@pytest.mark.parametrize("engine_count", [1, 2, 3, 4])
@pytest.mark.parametrize("unit_factor", [0.07, 1, 5])
@pytest.mark.parametrize(
    ("name", "factor", "kind"),
    [("oil_pressure_psi", 0.8, "oil"), ("vibration", 3, "vibration"), ("core_vibration", 3, "vibration")],
)
def test_step_alerts_at_third_report_in_any_unit(name, factor, kind, unit_factor, engine_count):
    reports = make_mechanical_reports(40, engine_count)
    for position in range(1, engine_count + 1):
        scale_readings(reports, position, **{name: unit_factor})
    scale_readings(reports[30:], engine_count, **{name: factor})

    (alert,) = compute_alerts(reports)

    assert (alert.kind, alert.position, alert.time) == (kind, engine_count, get_report_time(32))


@pytest.mark.parametrize(("engine_count", "max_delay"), [(1, 26), (2, 14), (4, 14)])
def test_sinking_oil_pressure_is_detected_early(engine_count, max_delay):
    reports = make_mechanical_reports(70, engine_count)
    for index in range(30):
        scale_readings([reports[40 + index]], 1, oil_pressure_psi=1 - 0.005 * index)

    (alert,) = compute_alerts(reports)

    assert (alert.kind, alert.position) == ("oil", 1)
    assert get_report_time(40) < alert.time <= get_report_time(40 + max_delay)


@pytest.mark.parametrize("engine_count", [1, 2])
@pytest.mark.parametrize(("name", "final_factor"), [("oil_temp_c", 1.25), ("vibration", 2.6)])
def test_drift_over_hundreds_of_reports_is_not_absorbed(name, final_factor, engine_count):
    reports = make_mechanical_reports(600, engine_count)
    for report, factor in zip(reports, np.linspace(1, final_factor, 600).tolist(), strict=True):
        scale_readings([report], 1, **{name: factor})

    assert [position for _, position in list_alert_keys(reports)] == [1]


@pytest.mark.parametrize(("vibration", "opened_index"), [(1.38, 40), (3.0, 35)])
def test_recurring_excursions_are_one_alert_until_they_end(vibration, opened_index):
    reports = make_mechanical_reports(100)
    set_engine_fields(reports[30:61:5], 2, vibration=vibration)

    opened, resolved = compute_alerts(reports)

    assert is_rendered_from(opened, EventType.VIBRATION_INTERMITTENT)
    assert (opened.position, opened.time, resolved.time) == (
        2,
        get_report_time(opened_index),
        get_report_time(80),
    )


def test_alert_is_updated_when_vibration_doubles_again():
    reports = make_mechanical_reports(60)
    scale_readings(reports[30:], 1, vibration=3)
    scale_readings(reports[50:], 1, vibration=4)

    opened, updated = compute_alerts(reports)

    assert (updated.id, updated.state, updated.time) == (opened.id, "firing", get_report_time(50))


def test_rise_counts_from_level_after_trim_balance():
    reports = make_mechanical_reports(200)
    scale_readings(reports[:40], 1, vibration=3)
    scale_readings(reports[190:], 1, vibration=3)

    (alert,) = compute_alerts(reports)

    assert get_report_time(190) < alert.time <= get_report_time(196)


def test_configured_shift_replaces_built_in_minimum():
    reports = make_mechanical_reports(40)
    scale_readings(reports[30:], 1, oil_pressure_psi=0.85, vibration=3)
    thresholds = {"oil_pressure_shift_psi": 12, "vibration_rise": 2}

    assert list_alert_keys(reports) != []
    assert list_alert_keys(reports, types={"XYZ": {"thresholds": thresholds}}) == []


def test_scores_give_deviation_and_trend_at_equal_core_speed():
    reports = make_mechanical_reports(80, engine_count=1)
    scale_readings(reports[60:], 1, oil_pressure_psi=0.8, oil_temp_c=1.2, vibration=3)

    result = create_monitor().step(reports)

    healthy, last = result.scores[30:60], result.scores[-1]
    assert np.std([score.oil_pressure_deviation_pct for score in healthy]) < 2.2  # 3.8 without the correction
    assert last.oil_pressure_trend_pct == pytest.approx(-20, abs=2)
    assert last.oil_temp_trend_c == pytest.approx(19, abs=3)
    assert last.vibration_trend == pytest.approx(1.2, abs=0.25)
    assert last.core_vibration_trend == pytest.approx(0, abs=0.06)
    assert result.trend_points["mechanical_trend"][-1, 0] == last.oil_pressure_trend_pct


@pytest.mark.parametrize("engine_count", [1, 2])
@pytest.mark.parametrize(
    ("factors", "expected_kinds"),
    [
        ({"oil_pressure_psi": 0.9, "oil_temp_c": 1.1, "vibration": 2}, []),
        ({"oil_pressure_psi": 0.7}, ["oil"]),
        ({"oil_temp_c": 1.3}, ["oil"]),
        ({"vibration": 5}, ["vibration"]),
    ],
)
def test_new_installation_is_compared_with_sister_or_predecessor(factors, expected_kinds, engine_count):
    reports = make_mechanical_reports(80, engine_count)
    set_engine_fields(reports[30:], 1, serial="NEW")
    scale_readings(reports[30:], 1, **factors)

    alerts = filter_warning_alerts(compute_alerts(reports))

    assert [(a.kind, a.serial, a.time) for a in alerts] == [
        (k, "NEW", get_report_time(32)) for k in expected_kinds
    ]


def test_engine_that_is_faulty_when_first_seen_is_not_taken_as_normal():
    reports = make_mechanical_reports(40)
    scale_readings(reports[:20], 2, vibration=7)

    opened, resolved = compute_alerts(reports)

    assert is_rendered_from(opened, EventType.VIBRATION_UNLIKE_SISTERS)
    assert (opened.position, opened.time, resolved.time) == (2, get_report_time(2), get_report_time(22))


def test_recorded_engine_change_without_serials_resolves_alert_and_restarts_levels():
    reports = make_mechanical_reports(80)
    for position in (1, 2):
        set_engine_fields(reports, position, serial=None)
    scale_readings(reports[30:40], 1, vibration=4)
    scale_readings(reports[40:], 1, oil_pressure_psi=0.9)
    change = MaintenanceEvent(
        maintenance="engine_change", aircraft="X-TEST", time=reports[40].time - timedelta(hours=1), position=1
    )

    alerts = filter_warning_alerts(compute_alerts([*reports[:40], change, *reports[40:]]))

    assert [(alert.state, alert.time) for alert in alerts] == [
        ("firing", get_report_time(32)),
        ("resolved", get_report_time(40)),
    ]


@pytest.mark.parametrize(("vibration", "expected_keys"), [(0.2, []), (3.0, [("vibration", 1)])])
def test_vibration_that_has_only_been_zero_alerts_only_on_large_rise(vibration, expected_keys):
    reports = make_mechanical_reports(40, engine_count=1)
    set_engine_fields(reports, 1, core_vibration=0.0)
    set_engine_fields(reports[20:], 1, core_vibration=vibration)

    assert list_alert_keys(reports) == expected_keys


def test_garbled_first_reading_does_not_become_the_level():
    reports = make_mechanical_reports(60)
    set_engine_fields(reports[:1], 1, oil_temp_c=9.5)

    assert compute_alerts(reports) == []


@pytest.mark.parametrize("readings", [{"oil_temp_c": None}, {"vibration": 0.0}])
def test_reading_that_stops_raises_sensor_alert_until_it_resumes(readings):
    reports = make_mechanical_reports(60)
    set_engine_fields(reports[30:50], 2, **readings)

    opened, resolved = compute_alerts(reports)

    assert (opened.kind, opened.severity, opened.position) == ("sensor", "warning", 2)
    assert (opened.time, resolved.time) == (get_report_time(37), get_report_time(50))


@pytest.mark.parametrize("seed", range(3))
def test_readings_that_are_often_lost_alert_only_when_they_stop(seed):
    reports = make_mechanical_reports(600)
    for index in [*np.flatnonzero(np.random.default_rng(seed).random(500) < 0.5), *range(500, 600)]:
        for position in (1, 2):
            set_engine_fields([reports[index]], position, **dict.fromkeys(NORMAL_READINGS))

    alerts = compute_alerts(reports)

    assert {alert.kind for alert in alerts} == {"sensor"}
    assert min(alert.time for alert in alerts) > get_report_time(500)


def test_second_report_of_one_moment_is_not_a_further_excursion():
    reports = make_mechanical_reports(40)
    scale_readings(reports[30:32], 1, vibration=4)
    pairs = [(report, replace(report, time=report.time + timedelta(seconds=3))) for report in reports]

    assert compute_alerts([report for pair in pairs for report in pair]) == []


@pytest.mark.parametrize("batch_size", [1, 7])
def test_results_are_independent_of_batches_and_restarts(batch_size):
    reports = make_mechanical_reports(70)
    for position in (1, 2):
        set_engine_fields(reports[:3], position, **dict.fromkeys(NORMAL_READINGS))
    scale_readings(reports[20:40:4], 1, oil_pressure_psi=0.3, vibration=5)
    set_engine_fields(reports[50:], 2, serial="NEW", oil_temp_c=130.0)
    for index, report in enumerate(reports[10:]):
        set_engine_fields([report], 2, oil_quantity_qt=30 - 0.2 * index - 4 * (index > 20), hours=2.0 * index)

    expected = encode_results([create_monitor().step(reports)])

    assert len(expected["alerts"]) > 5
    assert encode_results(run_batches_with_restarts(reports, batch_size)) == expected


@pytest.mark.parametrize(("reading", "expected_kinds"), [(0.6, []), (1.5, ["vibration"])])
def test_vibration_that_read_zero_is_judged_by_the_level_of_its_sister(reading, expected_kinds):
    reports = make_mechanical_reports(30)
    for index, report in enumerate(reports):
        report.engines[0].core_vibration = reading if index >= 20 else 0.1 * (index % 6 == 1)

    assert [alert.kind for alert in compute_alerts(reports)] == expected_kinds
