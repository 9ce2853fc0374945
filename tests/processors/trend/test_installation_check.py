"""A newly installed engine is compared with its sisters, its predecessor and its type."""

import pytest

from tests.support.monitoring import (
    TURBINE,
    TYPE,
    WEAR,
    compute_alerts,
    create_monitor,
    filter_firing_alerts,
    get_report_time,
    inject_shift,
    list_open_alerts,
    make_healthy_reports,
    set_engine_fields,
)


def make_engine_change(signature, size, count=60, **options):
    reports = make_healthy_reports(count, **options)
    set_engine_fields(reports[30:], 1, serial="NEW")
    inject_shift(reports[30:], signature, size=size)
    return reports


@pytest.mark.parametrize("engine_type", [TYPE, "XYZ-1"])
@pytest.mark.parametrize("engine_count", [1, 2, 4])
def test_hot_engine_is_a_warning_by_its_third_report(engine_type, engine_count):
    alerts = compute_alerts(
        make_engine_change(TURBINE, 4.5, engine_type=engine_type, engine_count=engine_count)
    )

    assert [alert[:3] for alert in list_open_alerts(alerts)] == [(1, "shift", "warning")]
    assert filter_firing_alerts(alerts, "shift")[0].time == get_report_time(32)


@pytest.mark.parametrize("engine_type", [TYPE, "XYZ-1"])
@pytest.mark.parametrize("size", [1.7, -1.7, -3.5])
def test_engine_within_the_usual_spread_raises_no_warning(engine_type, size):
    assert list_open_alerts(compute_alerts(make_engine_change(WEAR, size, engine_type=engine_type))) == []


@pytest.mark.parametrize(
    ("signature", "expected"), [(WEAR, []), ((10,), [(1, "shift", "warning", "egt_probe")])]
)
def test_much_cooler_engine_is_healthy_only_if_it_burns_less_fuel(signature, expected):
    assert list_open_alerts(compute_alerts(make_engine_change(signature, -6.5, channel_count=6))) == expected


def test_warning_resolves_when_the_engine_matches_its_sister():
    reports = make_engine_change(TURBINE, 4.5, count=80)
    inject_shift(reports[50:], TURBINE, size=-4.5)

    alerts = compute_alerts(reports)

    assert filter_firing_alerts(alerts, "shift")
    assert list_open_alerts(alerts) == []


def test_further_rise_after_the_installation_is_critical():
    reports = make_engine_change(TURBINE, 4.5)
    inject_shift(reports[50:], TURBINE, size=3)

    assert list_open_alerts(compute_alerts(reports)) == [(1, "shift", "critical", "turbine")]


@pytest.mark.parametrize("engine_count", [2, 4])
@pytest.mark.parametrize("channel_count", [3, 6])
def test_engine_change_raises_no_shift_on_a_healthy_sister(engine_count, channel_count):
    monitor, reports = create_monitor(), []
    for seed in range(100):
        own_reports = make_healthy_reports(
            40, engine_count, seed, f"X-{seed}", noise_scale=1.2, channel_count=channel_count
        )
        set_engine_fields(own_reports[36:], 1, serial="NEW")
        reports += own_reports

    shifts = filter_firing_alerts(monitor.step(reports).alerts, "shift")

    assert [alert.aircraft for alert in shifts if alert.time >= get_report_time(36)] == []


@pytest.mark.parametrize("onset", [29, 30, 33])
def test_fault_in_the_sister_is_detected_around_an_engine_change(onset):
    reports = make_engine_change(WEAR, -1.0, channel_count=6)
    inject_shift(reports[onset:], TURBINE, positions=(2,), size=1.5)

    assert [alert[:2] for alert in list_open_alerts(compute_alerts(reports))] == [(2, "shift")]
