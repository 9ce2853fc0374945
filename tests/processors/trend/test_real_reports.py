"""Accuracy on real off-air CFM56 reports."""

import pytest

from tests.support import real_reports
from tests.support.monitoring import compute_alerts, filter_firing_alerts, filter_warning_alerts


@pytest.fixture(scope="module")
def reports_by_aircraft(shared):
    return real_reports.read_reports_by_aircraft(shared)


def test_expected_egt_rmse_is_at_most_2_5_c_on_held_out_aircraft(reports_by_aircraft):
    errors_c = real_reports.compute_expected_egt_errors_c(reports_by_aircraft, "physical")

    assert len(errors_c) > 300
    assert real_reports.compute_rmse(errors_c) <= 2.5


def test_real_engine_changes_are_detected_without_warnings(reports_by_aircraft):
    alerts = compute_alerts([report for reports in reports_by_aircraft.values() for report in reports])

    assert filter_warning_alerts(alerts) == []
    assert {(alert.aircraft, alert.position) for alert in filter_firing_alerts(alerts, "engine_change")} == {
        ("F-GMZD", 2),
        ("F-GMZA", 2),
    }


@pytest.mark.parametrize("position", [1, 2])
def test_turbine_fault_alerts_only_its_engine_within_three_reports(reports_by_aircraft, position):
    long_histories = [
        reports
        for reports in reports_by_aircraft.values()
        if len(real_reports.list_cruise_times(reports)) >= 15
    ]
    assert len(long_histories) == 4

    for reports in long_histories:
        warnings = real_reports.run_turbine_fault_trial(reports, position)

        assert {warning[:2] for warning in warnings} == {(position, "turbine")}
        assert 1 <= warnings[0][2] <= 3


def test_held_out_aircraft_get_at_most_one_warning_per_100_reports(reports_by_aircraft):
    reports = [report for reports in reports_by_aircraft.values() for report in reports]

    assert sum(report.engines[0].ps3_psi is not None for report in reports) > 0.6 * len(reports)
    assert real_reports.count_held_out_warnings(reports_by_aircraft) <= len(reports) / 100


@pytest.mark.parametrize("bundles", [None, {}])
def test_each_engine_family_gets_at_most_one_warning_per_100_reports(shared, bundles):
    counts = real_reports.count_warnings_by_family(real_reports.read_all_reports(shared), bundles)

    assert len(counts) == 5
    assert {family for family, (warnings, reports) in counts.items() if warnings > reports / 100} == set()
