"""State is rewound when later messages show that a date was wrong, but not after a gap or a backlog."""

from datetime import timedelta

import pytest
from msgspec.structs import replace

from enginewatch.processors.schema.messages import MaintenanceEvent
from tests.support.flights import simulate_frames
from tests.support.monitoring import (
    TURBINE,
    compute_alerts,
    create_monitor,
    encode_results,
    filter_firing_alerts,
    get_report_time,
    inject_shift,
    make_healthy_reports,
    run_batches_with_restarts,
    set_engine_fields,
)

YEAR = timedelta(days=365)


def offset_times(messages, offset):
    for message in messages:
        message.time += offset


def list_alerts(result):
    return [(alert.kind, alert.position, alert.severity) for alert in filter_firing_alerts(result.alerts)]


def count_late_reports(result):
    return sum("late" in score.flags for score in result.scores if score.position == 1)


@pytest.mark.parametrize(("first", "count"), [(0, 1), (30, 1), (30, 3)])
@pytest.mark.parametrize("offset", [timedelta(days=27), YEAR, -YEAR])
def test_fault_and_engine_change_are_detected_after_wrong_dates(first, count, offset):
    reports = make_healthy_reports(90)
    offset_times(reports[first : first + count], offset)
    set_engine_fields(reports[45:], 2, serial="NEW")
    inject_shift(reports[70:], TURBINE, size=4)

    result = create_monitor().step(reports)

    assert list_alerts(result) == [("engine_change", 2, "info"), ("shift", 1, "critical")]
    assert count_late_reports(result) <= count


def test_open_alert_is_retained_after_wrong_date():
    reports = make_healthy_reports(100)
    inject_shift(reports[40:], TURBINE, size=1.5)
    offset_times(reports[60:61], YEAR)

    alerts = compute_alerts(reports)

    assert {(alert.kind, alert.position, alert.state) for alert in alerts} == {("shift", 1, "firing")}


def test_delayed_report_inside_real_gap_does_not_rewind_state():
    reports = make_healthy_reports(60)
    offset_times(reports[40:], timedelta(days=90))
    delayed = replace(make_healthy_reports(50, seed=1)[-1])

    result = create_monitor().step([*reports[:41], delayed, *reports[41:]])

    assert (count_late_reports(result), result.alerts) == (1, [])


def test_backlog_from_removed_engine_does_not_revert_engine_change():
    reports = make_healthy_reports(50)
    set_engine_fields(reports[45:], 1, serial="NEW")

    result = create_monitor().step([*reports[:30], reports[45], *reports[30:34], *reports[46:]])

    assert list_alerts(result) == [("engine_change", 1, "info")]


@pytest.mark.parametrize("misdated_frame_count", [1, 100])
def test_surge_is_detected_after_misdated_frames(misdated_frame_count):
    first, (second, fault) = (
        simulate_frames(sample_count=60)[0],
        simulate_frames("surge", flight=1, sample_count=60),
    )
    offset_times(first[-misdated_frame_count:], YEAR)

    result = create_monitor().step([*first, *second])

    assert list_alerts(result) == [("surge", fault.position, "critical")]
    assert len([snapshot for score in result.scores for snapshot in score.snapshots]) == 8


def test_persistently_late_reports_raise_alert_until_clock_correction():
    monitor, reports = create_monitor(), make_healthy_reports(80)
    offset_times(reports[:40], YEAR)
    (opened,) = monitor.step(reports[:60]).alerts
    assert (opened.kind, opened.severity, opened.time) == ("late_reports", "warning", get_report_time(44))

    correction = MaintenanceEvent(maintenance="clock_correction", aircraft="X-TEST", time=get_report_time(60))
    result = monitor.step([correction, *reports[60:]])

    assert [alert.state for alert in result.alerts if alert.id == opened.id] == ["resolved"]
    assert count_late_reports(result) == 0


def test_rewind_is_independent_of_batch_boundaries_and_restarts():
    messages = [*make_healthy_reports(40), *simulate_frames(flight=60, sample_count=300)[0]]
    offset_times([messages[20], messages[43]], YEAR)

    results = run_batches_with_restarts(messages, batch_size=1)

    assert encode_results(results) == encode_results([create_monitor().step(messages)])


def test_wrong_date_is_outvoted_by_reports_of_new_engine():
    reports = make_healthy_reports(60)
    offset_times(reports[30:31], YEAR)
    set_engine_fields(reports[31:], 1, serial="NEW")

    result = create_monitor().step(reports)

    assert list_alerts(result) == [("engine_change", 1, "info")]
    assert count_late_reports(result) == 1


def test_late_report_with_only_egt_is_flagged_late():
    reports = make_healthy_reports(10)
    for position in (1, 2):
        set_engine_fields(reports, position, n1_pct=None, n2_pct=None, fuel_flow_kg_h=None)

    result = create_monitor().step([*reports[:4], *reports[5:], reports[4]])

    assert count_late_reports(result) == 1
