"""Packs, anti-ice and bleed valves change neither trends nor margins, and hide no fault."""

import pytest

from tests.support.monitoring import (
    BLEED_LEAK,
    TURBINE,
    create_monitor,
    inject_shift,
    list_open_alerts,
    make_healthy_reports,
    set_engine_fields,
)
from tests.support.takeoffs import make_takeoff_reports


def switch_packs_off(reports, start, size):
    for index, report in enumerate(reports):
        report.packs = "off" if index >= start else "on"
    inject_shift(reports[start:], BLEED_LEAK, (1, 2), -size)


@pytest.mark.parametrize("size", [0.5, 1.0, 1.8])
def test_change_to_packs_off_takeoffs_earns_no_margin(size):
    reports = make_takeoff_reports([[11, 11]] * 100, noise_c=2)
    switch_packs_off(reports, 50, size)

    result = create_monitor().step(reports)

    assert [score.egt_margin_c for score in result.scores[-2:]] == pytest.approx([11, 11], abs=2.5)
    assert "safe" not in {score.health for score in result.scores}
    assert {alert.kind for alert in result.alerts} == {"margin"}


@pytest.mark.parametrize("size", [0.0, 1.0, 2.0])
def test_packs_off_moves_no_cruise_trend(size):
    reports = make_healthy_reports(120, channel_count=6)
    expected_c = create_monitor().step(reports).scores[-1].egt_trend_c
    switch_packs_off(reports, 50, size)

    result = create_monitor().step(reports)

    assert result.alerts == []
    assert result.scores[-1].egt_trend_c == pytest.approx(expected_c, abs=2.5)


def test_closed_bleed_valve_raises_no_alert():
    reports = make_healthy_reports(100, channel_count=6)
    set_engine_fields(reports[50:], 1, bleed_valve_open=False)
    inject_shift(reports[50:], BLEED_LEAK, [1], -1.0)
    inject_shift(reports[50:], BLEED_LEAK, [2], 0.8)

    assert create_monitor().step(reports).alerts == []


def test_fault_is_found_although_anti_ice_is_always_on():
    reports = make_healthy_reports(90, channel_count=6)
    for report in reports[20:]:
        report.anti_ice = True
    inject_shift(reports[20:], BLEED_LEAK, (1, 2), 1.5)
    inject_shift(reports[70:], TURBINE, [2])

    assert list_open_alerts(create_monitor().step(reports).alerts) == [(2, "shift", "warning", "turbine")]
