"""Reports that are late, or that share a time with another."""

from datetime import timedelta

import msgspec

from tests.support.monitoring import create_monitor, make_healthy_reports


def test_simultaneous_report_is_scored_but_not_trended():
    reports = make_healthy_reports(30)
    second = msgspec.structs.replace(reports[20], time=reports[20].time + timedelta(seconds=4))

    scores = create_monitor().step([*reports[:21], second, *reports[21:]]).scores

    assert scores[42].flags == ("same_moment",)
    assert msgspec.json.encode(scores[44:]) == msgspec.json.encode(create_monitor().step(reports).scores[42:])


def test_late_report_is_scored_and_limit_checked_but_not_trended():
    reports = make_healthy_reports(30)
    late = reports.pop(10)
    late.engines[0].egt_c = 920.0

    result = create_monitor().step([*reports[:20], late, *reports[20:]])

    assert (result.scores[40].flags, result.counts["late"]) == (("late",), 1)
    assert result.scores[40].egt_deviation_c > 200
    assert (result.alerts[0].kind, result.alerts[0].time) == ("exceedance", late.time)
    assert result.scores[-1].egt_trend_c == create_monitor().step(reports).scores[-1].egt_trend_c


def test_reports_with_date_only_timestamps_are_trended():
    reports = make_healthy_reports(60)
    for report in reports:
        report.time = report.time.replace(hour=0)

    flags = [score.flags for score in create_monitor().step(reports).scores]

    assert flags.count(("same_moment",)) < len(flags) / 4
