"""Engine types with no bundle, whose baseline is learned from each aircraft's own reports."""

import numpy as np
import pytest

from tests.support.monitoring import (
    TURBINE,
    TYPE,
    WEAR,
    compute_alerts,
    create_monitor,
    encode_results,
    filter_warning_alerts,
    get_report_time,
    inject_shift,
    list_open_alerts,
    make_healthy_reports,
    run_batches_with_restarts,
)


def make_reports(count=70, **options):
    return make_healthy_reports(count, engine_type="XYZ-1", **options)


@pytest.mark.parametrize("engine_count", [1, 2, 4])
def test_healthy_aircraft_with_unusual_slopes_is_quiet_and_its_deviations_are_small(engine_count):
    reports = make_reports(150, engine_count=engine_count)
    for report in reports:
        for engine in report.engines:
            engine.egt_c += -120 - 5 * (engine.n1_pct - 83) + 0.8 * report.tat_c

    result = create_monitor().step(reports)

    assert result.alerts == []
    assert np.std([score.egt_deviation_c for score in result.scores[-60 * engine_count :: engine_count]]) < 3
    assert np.isnan(result.scores[0].egt_deviation_c)
    assert result.scores[-1].flags == ("no_baseline", "learned_baseline")
    assert result.scores[-1].health_basis == "no adverse trend; margin not measured"


@pytest.mark.parametrize(("engine_count", "position"), [(1, 1), (2, 0), (4, 0)])
def test_step_that_no_sister_shows_is_critical_within_three_reports(engine_count, position):
    reports = make_reports(engine_count=engine_count)
    inject_shift(reports[30:], WEAR, range(1, engine_count + 1), size=4)

    alerts = compute_alerts(reports)

    assert [alert[:3] for alert in list_open_alerts(alerts)] == [(position, "shift", "critical")]
    assert alerts[0].time <= get_report_time(32)


@pytest.mark.parametrize("position", [1, 2])
@pytest.mark.parametrize("error_c", [-30, -15])
def test_cool_probe_is_attributed_to_its_own_engine(position, error_c):
    reports = make_reports(seed=position)
    inject_shift(reports[30:], (error_c,), [position])

    assert list_open_alerts(compute_alerts(reports)) == [(position, "shift", "warning", "egt_probe")]


def test_shift_is_stated_at_the_temperature_of_the_engine():
    reports = make_reports()
    inject_shift(reports, (-200,), (1, 2))
    inject_shift(reports[40:], TURBINE, size=4)

    assert compute_alerts(reports)[-1].evidence.shift[0] == pytest.approx(40, abs=3)


def test_reports_far_below_the_usual_power_raise_no_alert():
    reports = make_reports(90)
    for report in reports[30::10]:
        for engine in report.engines:
            engine.n1_pct = 58.0

    assert filter_warning_alerts(compute_alerts(reports)) == []


@pytest.mark.parametrize("batch_size", [1, 7])
def test_output_is_independent_of_batch_size_and_restarts(batch_size):
    reports = make_reports(40, channel_count=6)
    for engine in (engine for report in reports[:12] for engine in report.engines):
        engine.t3_c = engine.ps3_psi = None
    inject_shift(reports[30:], TURBINE, size=2)

    actual = encode_results(run_batches_with_restarts(reports, batch_size))

    assert actual == encode_results([create_monitor().step(reports)])
    assert actual["alerts"]


def remove_air_data(reports, missing):
    for report in reports:
        if "tat_c" in missing:
            report.oat_c = (report.tat_c + 273.15) / (1 + 0.2 * report.mach**2) - 273.15
        for name in missing:
            setattr(report, name, None)


@pytest.mark.parametrize("engine_type", ["XYZ-1", TYPE])
@pytest.mark.parametrize(("engine_count", "position"), [(1, 1), (2, 0)])
@pytest.mark.parametrize("missing", [["mach"], ["mach", "tat_c"], ["mach", "altitude_ft"], ["altitude_ft"]])
def test_step_that_no_sister_shows_is_found_with_partial_air_data(
    missing, engine_count, position, engine_type
):
    reports = make_healthy_reports(70, engine_count, engine_type=engine_type)
    remove_air_data(reports, missing)
    inject_shift(reports[40:], WEAR, range(1, engine_count + 1), size=4)

    alerts = compute_alerts(reports)

    assert [alert[:2] for alert in list_open_alerts(alerts)] == [(position, "shift")]
    assert get_report_time(40) <= alerts[0].time <= get_report_time(42)


@pytest.mark.parametrize("engine_type", ["XYZ-1", TYPE])
@pytest.mark.parametrize("missing", ["mach", "altitude_ft"])
def test_air_data_that_starts_to_arrive_is_no_shift(missing, engine_type):
    reports = make_healthy_reports(80, engine_type=engine_type)
    remove_air_data(reports[:30], [missing])
    inject_shift(reports[65:], WEAR, (1, 2), size=4)

    actual = encode_results(results := run_batches_with_restarts(reports, 7))

    assert min(alert.time for result in results for alert in result.alerts) == get_report_time(66)
    assert actual == encode_results([create_monitor().step(reports)])


def test_fuel_flow_of_a_lone_engine_without_altitude_is_named_as_unwatched():
    reports = make_reports(20, engine_count=1)
    remove_air_data(reports, ["altitude_ft"])

    assert create_monitor().step(reports).scores[-1].unwatched == {"fuel_flow_kg_h": "no_reference"}


def test_no_trend_is_published_until_the_baseline_is_established():
    monitor, has_trends = create_monitor(), []
    for report in make_reports(10):
        score, (status, _) = monitor.step([report]).scores[0], monitor.get_engine_statuses(["X-TEST"])
        has_trends.append(np.isfinite([score.egt_trend_c, status.egt_trend_c, status.n2_trend_pct]).tolist())

    assert has_trends == [[False] * 3] * 7 + [[True] * 3] * 3


@pytest.mark.parametrize("missing", ["mach", "altitude_ft"])
def test_fault_of_one_engine_is_diagnosed_with_partial_air_data(missing):
    reports = make_reports()
    remove_air_data(reports, [missing])
    inject_shift(reports[40:], TURBINE, size=3)

    alerts = compute_alerts(reports)

    assert list_open_alerts(alerts) == [(1, "shift", "critical", "turbine")]
    assert alerts[-1].evidence.shift == pytest.approx([3 * change for change in TURBINE[:3]], rel=0.2)
