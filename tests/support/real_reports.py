"""Accuracy measurements on real off-air CFM56 reports, which tests assert on and a benchmark prints."""

import copy
import math
from collections import Counter
from functools import cache

import numpy as np

from enginewatch.agent.batch.history import read_history
from enginewatch.agent.config.settings import Settings
from enginewatch.models.baseline.selection import fit_baseline
from enginewatch.models.bundle import FORMAT_VERSION, Bundle
from enginewatch.processors.training.bundles import train_bundle
from enginewatch.processors.training.datasets import build_histories
from tests.support.monitoring import TURBINE, TYPE, create_monitor, filter_warning_alerts, inject_shift

WARM_UP_REPORT_COUNT = 3
FAULTY_REPORT_COUNT = 6


@cache
def read_all_reports(shared):
    """Return the reports under the directory `shared`, sorted by time. Callers must not modify them."""
    reports = read_history(sorted(shared.glob("acars/*.jsonl.gz")), Settings())
    return sorted(reports, key=lambda report: report.time)


def count_warnings_by_family(reports, bundles=None):
    """Return the counts of warnings and of `reports` for each engine family, under `bundles`."""
    family_by_aircraft = {report.aircraft: report.engines[0].type for report in reports}
    alerts = filter_warning_alerts(create_monitor(bundles).step(reports).alerts)
    warning_counts = Counter(
        family_by_aircraft[aircraft] for aircraft, _ in {(a.aircraft, a.id) for a in alerts}
    )
    report_counts = Counter(family_by_aircraft[report.aircraft] for report in reports)
    return {family: (warning_counts[family], count) for family, count in report_counts.items()}


def read_reports_by_aircraft(shared):
    """Return the CFM56-5B reports under the directory `shared`, keyed by aircraft and sorted by time."""
    reports_by_aircraft = {}
    for report in read_all_reports(shared):
        if report.engines[0].type == TYPE:
            reports_by_aircraft.setdefault(report.aircraft, []).append(report)
    return reports_by_aircraft


def list_cruise_times(reports):
    """Return the times of the cruise `reports`. Reports within 5 s of one another count as one."""
    times = []
    for report in reports:
        if report.phase == "cruise" and (not times or (report.time - times[-1]).total_seconds() > 5):
            times.append(report.time)
    return times


def count_held_out_warnings(reports_by_aircraft):
    """Return the count of warnings, training on the other aircraft for each of `reports_by_aircraft`."""
    alert_ids = set()
    for aircraft, reports in reports_by_aircraft.items():
        bundle = train_bundle(TYPE, build_other_histories(reports_by_aircraft, aircraft), "physical")
        alerts = create_monitor({TYPE: bundle}).step(reports).alerts
        alert_ids |= {alert.id for alert in filter_warning_alerts(alerts)}
    return len(alert_ids)


def build_other_histories(reports_by_aircraft, aircraft):
    """Return the history of each phase, from `reports_by_aircraft` without `aircraft`."""
    others = [
        report for name, reports in reports_by_aircraft.items() if name != aircraft for report in reports
    ]
    return build_histories(others).by_type[TYPE]


def compute_expected_egt_errors_c(reports_by_aircraft, method=None):
    """Return the errors of `egt_expected_c`, fitting `method` with one aircraft left out at a time."""
    errors_c = []
    for aircraft, reports in reports_by_aircraft.items():
        cruise_times = list_cruise_times(reports)
        if len(cruise_times) <= WARM_UP_REPORT_COUNT:
            continue
        baseline = fit_baseline(build_other_histories(reports_by_aircraft, aircraft)["cruise"], method)
        monitor = create_monitor({TYPE: Bundle(FORMAT_VERSION, TYPE, "others", {"cruise": baseline})})
        report_by_time = {report.time: report for report in reversed(reports) if report.phase == "cruise"}
        count_by_serial = Counter()
        for score in monitor.step([report_by_time[time] for time in cruise_times]).scores:
            count_by_serial[score.serial] += 1
            if count_by_serial[score.serial] > WARM_UP_REPORT_COUNT:
                errors_c.append(score.egt_c - score.egt_expected_c)
    return np.array(errors_c)


def compute_rmse(errors):
    """Return the root mean square of `errors`."""
    return math.sqrt(np.mean(errors**2))


def run_turbine_fault_trial(reports, position):
    """Inject a turbine fault at `position` into the last cruise `reports`, and return its warnings.

    Each warning is a tuple of position, cause and delay in reports.
    """
    reports, fault_times = copy.deepcopy(reports), list_cruise_times(reports)[-FAULTY_REPORT_COUNT:]
    faulty_reports = [
        report for report in reports if report.phase == "cruise" and report.time >= fault_times[0]
    ]
    inject_shift(faulty_reports, TURBINE, [position])
    return [
        (alert.position, alert.causes[0].cause, sum(time <= alert.time for time in fault_times))
        for alert in filter_warning_alerts(create_monitor().step(reports).alerts)
    ]
