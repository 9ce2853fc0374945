"""Alerts that require an inspection, and the maintenance events that close them."""

from datetime import timedelta

import pytest

from enginewatch.processors.schema.input_limits import MAX_FINGERPRINT_COUNT
from enginewatch.processors.schema.messages import Frame, FrameEngine, MaintenanceEvent
from enginewatch.processors.schema.outputs import HEALTH_CLASSES
from tests.support.flights import simulate_frames
from tests.support.monitoring import (
    TYPE,
    compute_alerts,
    create_monitor,
    encode_results,
    extract_numbers,
    get_report_time,
    make_healthy_reports,
    set_engine_fields,
)
from tests.support.takeoffs import make_takeoff_reports


def make_takeoffs(count, egt_c_by_index):
    reports = make_takeoff_reports([(60, 60)] * count)
    for index, egt_c in egt_c_by_index.items():
        reports[index].engines[0].egt_c = egt_c
    return reports


def make_maintenance_event(kind="inspection", **fields):
    return MaintenanceEvent(maintenance=kind, aircraft="X-TEST", **{"time": get_report_time(1000)} | fields)


def make_inspection_for(alert):
    return make_maintenance_event(alert=alert.id, count=alert.count, peak=alert.peak)


def filter_exceedances(alerts):
    return [alert for alert in alerts if alert.kind == "exceedance"]


def list_health_classes(result, position=1):
    return [score.health for score in result.scores if score.position == position]


def test_repeated_exceedances_update_count_and_peak_of_one_alert():
    reports = make_takeoffs(20, {5: 955.0, 7: 951.0, 9: 962.0, 11: 953.0})

    alerts = filter_exceedances(compute_alerts(reports))

    assert {(alert.id, alert.state) for alert in alerts} == {(alerts[0].id, "firing")}
    assert [(alert.count, alert.peak) for alert in alerts] == [(1, 955), (2, 955), (3, 962), (4, 962)]
    assert 962 in extract_numbers(alerts[-1].summary)


def test_each_egt_limit_has_its_own_alert():
    cruise = make_healthy_reports(8)[7]
    cruise.engines[0].egt_c = 920.0

    alerts = filter_exceedances(compute_alerts([*make_takeoffs(6, {5: 955.0}), cruise]))

    assert [(alert.count, alert.peak) for alert in alerts] == [(1, 955), (1, 920)]
    assert alerts[0].id != alerts[1].id


def test_exceedance_marks_only_its_engine_unsafe_until_inspection():
    monitor, reports = create_monitor(), make_takeoffs(40, {10: 955.0, 35: 951.0})
    before = monitor.step(reports[:30])
    (opened,) = filter_exceedances(before.alerts)
    assert list_health_classes(before)[9:] == ["safe"] + ["unsafe"] * 20
    assert list_health_classes(before, position=2)[-1] == "safe"
    assert HEALTH_CLASSES[monitor.get_engine_statuses(["X-TEST"])[0].health] == "unsafe"

    after = monitor.step([make_inspection_for(opened), *reports[30:]])

    closed, _ = filter_exceedances(after.alerts)
    assert (closed.id, closed.state, closed.resolution) == (opened.id, "resolved", "inspected")
    assert list_health_classes(after) == ["safe"] * 5 + ["unsafe"] * 5


def test_exceedance_after_inspection_opens_new_alert():
    monitor, reports = create_monitor(), make_takeoffs(8, {2: 955.0, 6: 951.0})
    (first,) = filter_exceedances(monitor.step(reports[:4]).alerts)

    _, second = filter_exceedances(monitor.step([make_inspection_for(first), *reports[4:]]).alerts)

    assert (second.state, second.count, second.peak) == ("firing", 1, 951)
    assert second.id != first.id


def test_inspection_does_not_close_alert_with_newer_exceedance():
    monitor, reports = create_monitor(), make_takeoffs(14, {10: 955.0, 11: 1020.0})
    first, _ = filter_exceedances(monitor.step(reports[:12]).alerts)

    result = monitor.step([make_inspection_for(first), *reports[12:]])

    assert not filter_exceedances(result.alerts)
    assert list_health_classes(result) == ["unsafe", "unsafe"]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, True),
        ({"position": 1}, True),
        ({"serial": "e1"}, True),
        ({"position": 2}, False),
        ({"time": get_report_time(3)}, False),
    ],
)
def test_inspection_without_alert_id_covers_its_engine_up_to_its_time(fields, expected):
    alerts = compute_alerts([*make_takeoffs(8, {5: 955.0}), make_maintenance_event(**fields)])

    assert (filter_exceedances(alerts)[-1].state == "resolved") is expected


def test_republished_exceedances_are_ignored_but_new_late_exceedance_alerts():
    count = MAX_FINGERPRINT_COUNT + 100
    monitor, reports = (
        create_monitor(),
        make_takeoffs(count, {index: 951.0 + index % 7 for index in range(0, 500, 5)}),
    )
    monitor.step([make_inspection_for(filter_exceedances(monitor.step(reports).alerts)[-1])])

    assert monitor.step(reports).alerts == []

    late = make_takeoffs(551, {550: 990.0})[-1]
    (alert,) = filter_exceedances(monitor.step([late]).alerts)
    assert (alert.state, alert.peak) == ("firing", 990)


def test_inspection_alert_reopens_when_engine_is_reinstalled():
    reports = make_takeoffs(30, {5: 955.0})
    set_engine_fields(reports[10:20], 1, serial="SPARE")

    result = create_monitor().step(reports)

    alerts = filter_exceedances(result.alerts)
    assert [(alert.state, alert.resolution) for alert in alerts] == [
        ("firing", None), ("resolved", "removed"), ("firing", None),
    ]  # fmt: skip
    assert len({alert.id for alert in alerts}) == 1
    assert (list_health_classes(result)[19], list_health_classes(result)[-1]) == ("safe", "unsafe")


def test_inspection_due_event_marks_engine_unsafe_without_alert():
    reports = make_takeoffs(20, {})
    due, done = (
        make_maintenance_event("inspection_due", alert="a1", serial="E1"),
        make_maintenance_event(alert="a1"),
    )

    result = create_monitor().step([*reports[:10], due, *reports[10:15], done, *reports[15:]])

    assert list_health_classes(result)[9:] == ["safe"] + ["unsafe"] * 5 + ["safe"] * 5
    assert {alert.kind for alert in result.alerts} == {"maintenance"}


def test_surge_keeps_later_flights_unsafe_until_inspected():
    monitor, (frames, fault) = create_monitor(), simulate_frames("surge")
    (surge,) = [alert for alert in monitor.step(frames).alerts if alert.kind == "surge"]
    assert surge.state == "firing"

    assert set(list_health_classes(monitor.step(simulate_frames(flight=1)[0]), fault.position)) == {"unsafe"}

    result = monitor.step([make_inspection_for(surge), *simulate_frames(flight=2)[0]])
    assert "unsafe" not in list_health_classes(result, fault.position)


def test_frame_peak_is_updated_during_exceedance():
    frame = simulate_frames(sample_count=600)[0][2]
    frame.engines[0].egt_c[-30:] = [955.0 + 4 * min(index, 20) for index in range(30)]

    alerts = filter_exceedances(compute_alerts([frame]))

    assert {(alert.id, alert.count, alert.state) for alert in alerts} == {(alerts[0].id, 1, "firing")}
    assert alerts[-1].peak == 1035


def test_maintenance_event_is_acknowledged_once_with_preceding_message_time():
    reports, event = make_healthy_reports(3), make_maintenance_event("wash", id="w1")

    result = create_monitor().step([*reports[:2], event, reports[2], event])

    assert [(alert.id, alert.state, alert.after) for alert in result.alerts] == [
        ("w1", "firing", reports[1].time), ("w1", "resolved", reports[1].time),
    ]  # fmt: skip
    assert (result.counts["maintenance"], result.counts["repeat"]) == (1, 1)


@pytest.mark.parametrize(("age_days", "is_cap_removed"), [(None, False), (29, True), (31, False)])
def test_probe_change_backdated_up_to_30_days_removes_margin_cap(age_days, is_cap_removed):
    reports = make_takeoff_reports([(30,)] * 80)
    set_engine_fields(reports, 1, fuel_flow_kg_h=None, n2_pct=None)
    for report in reports[40:]:
        report.time += timedelta(days=400)
        report.engines[0].egt_c -= 14
    events = []
    if age_days:
        time = reports[59].time - timedelta(days=age_days)
        events.append(make_maintenance_event("probe_change", position=1, time=time))

    result = create_monitor().step([*reports[:60], *events, *reports[60:]])

    assert (result.scores[-1].egt_margin_c > 40) is is_cap_removed


def test_maintenance_results_are_independent_of_batch_boundaries():
    reports = make_takeoffs(16, {3: 955.0, 9: 960.0})
    frames = simulate_frames("surge", flight=20)[0]
    events = [make_maintenance_event(id=str(index)) for index in range(3)]
    messages = [*reports[:6], events[0], *reports[6:], *frames[:-1], events[1], frames[-1], events[2]]
    monitor = create_monitor()

    assert encode_results([monitor.step([message]) for message in messages]) == encode_results(
        [create_monitor().step(messages)]
    )


@pytest.mark.parametrize(("report_index", "is_closed"), [(10, False), (11, True)])
def test_inspection_by_id_without_count_covers_occurrences_up_to_its_time(report_index, is_closed):
    monitor, reports = create_monitor(), make_takeoffs(12, {10: 955.0, 11: 1060.0})
    first, _ = filter_exceedances(monitor.step(reports).alerts)

    result = monitor.step([make_maintenance_event(alert=first.id, time=reports[report_index].time)])

    assert [alert.resolution for alert in filter_exceedances(result.alerts)] == ["inspected"] * is_closed


def test_earlier_inspection_does_not_end_inspection_due():
    reports = make_takeoffs(12, {})
    due = make_maintenance_event("inspection_due", alert="a1", position=1, time=reports[9].time)
    earlier = make_maintenance_event(time=reports[2].time)

    result = create_monitor().step([*reports[:10], due, earlier, *reports[10:]])

    assert list_health_classes(result)[-1] == "unsafe"


def test_backfill_does_not_let_earlier_inspection_close_alert():
    reports = make_takeoffs(60, {50: 1020.0})
    inspection = make_maintenance_event(time=reports[25].time)

    alerts = compute_alerts([*reports[:10], reports[50], *reports[20:24], inspection])

    assert [alert.state for alert in filter_exceedances(alerts)] == ["firing"]


def test_new_late_exceedance_between_many_earlier_ones_alerts():
    monitor = create_monitor()
    reports = make_takeoffs(200, dict.fromkeys(range(0, 200, 2), 990.0))
    monitor.step([make_inspection_for(filter_exceedances(monitor.step(reports).alerts)[-1])])

    (alert,) = filter_exceedances(monitor.step(make_takeoffs(12, {11: 985.0})[-1:]).alerts)

    assert (alert.state, alert.peak) == ("firing", 985)


def make_takeoff_frame(report_index, egts_c):
    engine = FrameEngine(1, serial="E1", type=TYPE, egt_c=egts_c)
    return Frame(
        aircraft="X-TEST", time=get_report_time(report_index), rate_hz=1, phase="takeoff", engines=[engine]
    )


@pytest.fixture
def monitor_after_truncated_exceedance():
    """A monitor whose only recording ended over the limit, and whose alert was then inspected."""
    monitor = create_monitor()
    frame = make_takeoff_frame(0, [900.0, 990.0, 1000.5, *range(999, 985, -1)])
    monitor.step([make_inspection_for(monitor.step([frame]).alerts[-1])])
    return monitor


def test_exceedance_after_truncated_recording_is_new_occurrence(monitor_after_truncated_exceedance):
    frame = make_takeoff_frame(20, [940.0, 945.0, 975.0, 980.0, *range(900, 912)])

    alerts = monitor_after_truncated_exceedance.step([frame]).alerts

    assert {(alert.state, alert.count, alert.peak) for alert in alerts} == {("firing", 1, 980)}


def test_truncated_exceedance_does_not_span_gap_to_next_recording(monitor_after_truncated_exceedance):
    monitor = monitor_after_truncated_exceedance
    assert monitor.step([make_takeoff_frame(20, [*range(800, 812)])]).alerts == []

    (alert,) = filter_exceedances(monitor.step(make_takeoffs(11, {10: 980.0})[-1:]).alerts)

    assert (alert.state, alert.peak) == ("firing", 980)


def test_truncated_exceedance_reports_unpublished_peak_at_next_recording():
    frames = [make_takeoff_frame(0, [900.0, 960.0, 970.0, 1010.0]), make_takeoff_frame(20, [800.0, 801.0])]

    last = compute_alerts(frames)[-1]

    assert (last.count, last.peak, last.time) == (1, 1010, frames[0].time + timedelta(seconds=3))
