"""Detection of engine changes, and their effect on open alerts."""

import numpy as np
import pytest

from tests.support.flights import simulate_frames
from tests.support.monitoring import (
    COMPRESSOR,
    TURBINE,
    compute_alerts,
    create_monitor,
    extract_numbers,
    filter_firing_alerts,
    filter_warning_alerts,
    get_report_time,
    inject_shift,
    list_open_alerts,
    make_healthy_reports,
    restart_monitor,
    set_engine_fields,
)


def test_engine_change_resolves_alerts_as_removed_without_warning():
    reports = make_healthy_reports(140)
    inject_shift(reports[40:80], TURBINE)
    inject_shift(reports[80:], (-25, -2, 0.4))
    set_engine_fields(reports[80:], 1, serial="NEW")

    alerts = compute_alerts(reports)

    removed, (change,) = filter_warning_alerts(alerts)[-1], filter_firing_alerts(alerts, "engine_change")
    assert (removed.state, removed.serial, removed.time) == ("resolved", "E1", get_report_time(80))
    assert removed.resolution == "removed"
    assert (change.severity, change.serial) == ("info", "NEW")
    assert extract_numbers(change.summary) == [pytest.approx(35, abs=7)]  # EGT recovered, in °C


def test_missing_serial_or_type_is_not_engine_change():
    reports = make_healthy_reports(60)
    set_engine_fields(reports[30:40], 1, serial=None, type=None)

    result = create_monitor().step(reports)

    assert result.alerts == []
    assert np.isfinite([score.egt_trend_c for score in result.scores]).all()


@pytest.mark.parametrize("change", ["typo", "swap", "leading zero"])
def test_open_alert_follows_engine_serial(change):
    reports = make_healthy_reports(120)
    inject_shift(reports[40:], TURBINE, size=2.5)
    if change == "swap":
        for report in reports[80:]:
            report.engines[0].position, report.engines[1].position = 2, 1
    else:
        set_engine_fields(reports[80:81], 1, serial="X9" if change == "typo" else "0E1")

    alerts = compute_alerts(reports)

    assert list_open_alerts(alerts) == [(2 if change == "swap" else 1, "shift", "critical", "turbine")]
    assert bool(filter_firing_alerts(alerts, "engine_change")) == (change != "leading zero")


def test_reinstalled_repaired_engine_raises_no_warning():
    reports = make_healthy_reports(140)
    inject_shift(reports[40:70], TURBINE)
    set_engine_fields(reports[70:100], 1, serial="SPARE")

    assert [alert.time for alert in filter_warning_alerts(compute_alerts(reports))][-1] == get_report_time(70)


def test_aircraft_shift_alert_is_critical_until_all_engines_are_removed():
    reports = make_healthy_reports(140, channel_count=6)
    inject_shift(reports[40:80], COMPRESSOR, [1], size=3)
    inject_shift(reports[40:100], COMPRESSOR, [2], size=3)
    set_engine_fields(reports[80:], 1, serial="NEW1")
    set_engine_fields(reports[100:], 2, serial="NEW2")

    assert list_open_alerts(compute_alerts(reports[:99])) == [(0, "shift", "critical", "compressor")]
    assert list_open_alerts(compute_alerts(reports)) == []


def test_engine_change_in_ground_run_is_announced_once_after_takeoff():
    before, after = (simulate_frames(flight=flight, sample_count=60)[0] for flight in (0, 1))
    for frames, serial in ((before, "OLD"), (after, "NEW")):
        for frame in frames:
            frame.engines[0].serial = serial
    monitor = create_monitor()

    ground_run = monitor.step([*before, after[0]])
    flight = restart_monitor(monitor).step(after[1:])

    assert ground_run.scores[-2].serial == "NEW"
    assert filter_firing_alerts(ground_run.alerts, "engine_change") == []
    (change,) = filter_firing_alerts(flight.alerts, "engine_change")
    snapshot = next(snapshot for score in flight.scores for snapshot in score.snapshots)
    assert (change.serial, change.time) == ("NEW", snapshot.time)
    assert "OLD" in change.summary
