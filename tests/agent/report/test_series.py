"""The state of each engine, and the selection of the reports that are plotted."""

from datetime import timedelta
from itertools import batched

import numpy as np
import pytest

from enginewatch.agent.presentation.onset import REPORTS_AFTER_ALERT, REPORTS_BEFORE_ALERT
from enginewatch.agent.report.score_reader import MAX_OUTLIER_COUNT, ReportSampler, ScoreHeader
from enginewatch.agent.report.series import FleetSeries
from tests.agent.report.builders import START_TIME, make_points, make_result
from tests.support.monitoring import create_monitor, make_healthy_reports


def build_series(*batches):
    series = FleetSeries()
    for batch in batches:
        series.add_result(make_result(batch))
    return series


def sample_indexes(report_count, stride, alert_indexes=(), outlier_indexes=()):
    """Return the indexes of the daily reports that a `ReportSampler` selects."""
    sampler = ReportSampler(stride, [(START_TIME + timedelta(index)).timestamp() for index in alert_indexes])
    for index in range(report_count):
        flags = ("outlier",) if index in outlier_indexes else ()
        sampler.add_line(b"%d" % index, ScoreHeader(START_TIME + timedelta(index), 1, "cruise", flags))
    return sorted(map(int, sampler.take_lines()))


@pytest.mark.parametrize("report_count", [1, 2, 101, 20_000])
def test_sampler_selects_even_sample_and_latest_reports_once(report_count):
    latest = range(max(report_count - REPORTS_BEFORE_ALERT, 0), report_count)

    assert sample_indexes(report_count, 70) == sorted({*range(0, report_count, 70), *latest})


def test_sampler_selects_outliers_and_every_report_around_alert():
    selected = sample_indexes(3000, 1000, alert_indexes=[1500], outlier_indexes={77})

    around_alert = range(1500 - REPORTS_BEFORE_ALERT, 1501 + REPORTS_AFTER_ALERT)
    assert selected == [0, 77, 1000, *around_alert, 2000, *range(2900, 3000)]


def test_sampler_limits_outlier_count():
    assert (
        len(sample_indexes(3000, 3000, outlier_indexes=range(3000)))
        == MAX_OUTLIER_COUNT + REPORTS_BEFORE_ALERT
    )


def test_cruise_trend_replaces_takeoff_trend():
    takeoffs, climbs = make_points([40, 41], phase="takeoff"), make_points([70], phase="climb")
    fields = ["point_count", "egt_trend_c"]

    assert build_series(takeoffs, climbs).engines[fields].tolist() == [(2, 41)]
    assert build_series(takeoffs, make_points([5]), takeoffs).engines[fields].tolist() == [(1, 5)]


def test_cruise_report_without_baseline_keeps_takeoff_trend():
    series = build_series(make_points([40], phase="takeoff"), make_points([np.nan]))

    assert series.engines[["report_count", "egt_trend_c"]].tolist() == [(2, 40)]


def test_growing_fleet_keeps_existing_engines():
    series = build_series(make_points(np.arange(1000)))
    fleet_points = make_points(np.zeros(100_000))
    fleet_points["aircraft"], fleet_points["position"] = np.arange(100_000) // 2, np.arange(100_000) % 2 + 1

    series.add_result(make_result(fleet_points, aircraft=[f"N{index}" for index in range(50_000)]))

    assert len(series.engines) == 100_001
    assert series.engines[["report_count", "egt_trend_c"]][0].tolist() == (1000, 999)
    assert series.get_rows("N49999") == {1: 99_999, 2: 100_000}


@pytest.mark.parametrize("max_pending_count", [0, 30, 1000])
def test_latest_scores_from_tables_equal_those_from_lists(monkeypatch, max_pending_count):
    monkeypatch.setattr("enginewatch.agent.report.series.MAX_PENDING_SCORE_COUNT", max_pending_count)
    reports = make_healthy_reports(40)
    reports[5].phase = "takeoff"
    reports.append(reports.pop(36))  # a late report
    actual, expected = FleetSeries(), FleetSeries()

    for series, returns_arrays in ((actual, True), (expected, False)):
        monitor = create_monitor()
        monitor.returns_arrays = returns_arrays
        for batch in batched(reports, 7, strict=False):
            series.add_result(monitor.step(batch))
        series.apply_pending_scores()

    latest_scores = actual.list_latest_scores("X-TEST", 2)
    assert [score.time for score in latest_scores] == [reports[-2].time, reports[5].time]
    assert repr(latest_scores) == repr(expected.list_latest_scores("X-TEST", 2))
    assert actual.engine_types == expected.engine_types != {}
