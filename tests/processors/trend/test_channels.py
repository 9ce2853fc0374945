"""Tracks with any set of trended channels, including those that arrive late."""

import copy

import msgspec
import numpy as np
import pytest

from enginewatch.agent.config.settings import Settings
from enginewatch.agent.wiring import create_monitor_factory
from tests.support.acars import make_a320_cruise_text, make_single_block, split_into_blocks
from tests.support.monitoring import (
    TURBINE,
    compute_alerts,
    create_monitor,
    encode_results,
    get_report_time,
    inject_shift,
    list_open_alerts,
    make_healthy_reports,
    run_batches_with_restarts,
    set_engine_fields,
)

T3_ERROR = (0, 0, 0, 0, 6)
NO_OPTIONAL_CHANNELS = dict.fromkeys(("t25_c", "t3_c", "ps3_psi"))


def remove_optional_channels(reports):
    for position in (1, 2):
        set_engine_fields(reports, position, **NO_OPTIONAL_CHANNELS)


def test_scores_have_a_trend_for_each_reported_channel():
    reports = make_healthy_reports(60, channel_count=6)
    inject_shift(reports[30:], TURBINE)

    scores = create_monitor().step(reports).scores

    before, after = scores[58], scores[-2]
    changes = [getattr(after, f) - getattr(before, f) for f in ("t25_trend_c", "t3_trend_c", "ps3_trend_pct")]
    assert changes == pytest.approx(TURBINE[3:], abs=0.5)
    assert after.t3_deviation_c == pytest.approx(after.t3_trend_c, abs=2)
    assert b"n3_" not in msgspec.json.encode(after)


def test_state_of_three_channels_is_smaller():
    sizes = []
    for channel_count in (3, 6):
        monitor = create_monitor()
        monitor.step(make_healthy_reports(30, channel_count=channel_count))
        sizes.append(len(monitor.save(["X-TEST"])[0]))

    assert sizes[0] < 0.6 * sizes[1]


@pytest.mark.parametrize("name", ["egt_c", "fuel_flow_kg_h", "n2_pct", "t25_c", "t3_c", "ps3_psi"])
def test_fault_is_diagnosed_without_any_one_channel(name):
    reports = make_healthy_reports(70, channel_count=6)
    inject_shift(reports[45:], TURBINE)
    for position in (1, 2):
        set_engine_fields(reports, position, **{name: None})

    assert list_open_alerts(compute_alerts(reports)) == [(1, "shift", "warning", "turbine")]


def test_lost_blocks_raise_no_sensor_alert_but_a_lost_sensor_does():
    reports = make_healthy_reports(70, channel_count=6)
    remove_optional_channels(reports[20:40])
    set_engine_fields(reports[50:], 2, t3_c=None)

    (alert,) = compute_alerts(reports)

    assert (alert.kind, alert.position, alert.time) == ("sensor", 2, get_report_time(54))


def test_channels_that_start_during_an_alert_do_not_change_it():
    reports = make_healthy_reports(110, channel_count=6)
    inject_shift(reports[30:], TURBINE, size=1.5)
    remove_optional_channels(reports[:60])

    results = run_batches_with_restarts(reports, 7)

    alerts = [alert for result in results for alert in result.alerts]
    assert {(alert.id, alert.causes[0].cause) for alert in alerts} == {(alerts[0].id, "turbine")}
    assert encode_results(results) == encode_results([create_monitor().step(reports)])


@pytest.mark.parametrize("size", [0, 1])
def test_channels_that_follow_their_report_are_trended_once(size):
    whole = make_healthy_reports(70, channel_count=6)
    inject_shift(whole[45:], T3_ERROR, size=size)
    first_parts = copy.deepcopy(whole)
    remove_optional_channels(first_parts)
    for report in whole:
        report.report = "02"

    result = create_monitor().step(
        [report for pair in zip(first_parts, whole, strict=True) for report in pair]
    )

    expected = create_monitor().step(whole)
    assert list_open_alerts(result.alerts) == [(1, "shift", "warning", "other_sensor")] * size
    assert [alert.time for alert in result.alerts[:1]] == [alert.time for alert in expected.alerts[:1]]
    assert result.scores[-2].t3_trend_c == pytest.approx(expected.scores[-2].t3_trend_c, abs=0.3)


def test_third_spool_is_compared_between_sisters():
    reports, random = make_healthy_reports(70, engine_type="XYZ-3"), np.random.default_rng(0)
    for engine in (engine for report in reports for engine in report.engines):
        engine.n3_pct = 0.4 * engine.n1_pct + 55 + random.normal(0, 0.05)
    inject_shift(reports[45:], (12, 1.3, 0.2, 0, 0, 0, -0.6), positions=[2])

    alert = compute_alerts(reports)[-1]

    assert (alert.position, alert.causes[0].cause) == (2, "turbine")
    assert "N3 -0." in alert.summary


def test_readings_in_later_acars_blocks_are_trended():
    text, monitor = make_a320_cruise_text(), create_monitor_factory(Settings(), None)()
    first_report = monitor.step(split_into_blocks(text, size=text.index("/S1") // 2 + 1))
    next_text = make_a320_cruise_text(time="143505", egt=("6130", "6050"))
    next_report = monitor.step([make_single_block(next_text)])

    first, second = first_report.scores[0], next_report.scores[0]
    assert (first.t25_deviation_c, len(first_report.scores)) == (None, 2)
    assert second.t25_trend_c == pytest.approx(second.t25_deviation_c, abs=0.1)
    assert monitor.store.tracks.read_track(0)[0]["filter"]["reading_count"][0, :6].tolist() == [2] * 6
