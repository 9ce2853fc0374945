"""Peak EGT without spikes, the retention of traces, and the sisters on a date."""

import time

import pytest

from enginewatch.agent.presentation.flights import find_flight_period_s
from enginewatch.agent.storage.monthly import apply_retention, get_monthly_figures
from enginewatch.agent.storage.queries import list_installations_on_date, load_trace
from enginewatch.processors.schema.units import DAY_S
from tests.agent.report.builders import make_alert
from tests.support.desk import START_S, make_exceedance, make_score_line


def make_frame_score(second, egts_c, **overrides):
    trace = {"offset_s": 0, "interval_s": 4, "readings": {}}
    return make_score_line(second / DAY_S, egt_c=egts_c, **{"rate_hz": 1, "trace": trace} | overrides)


def get_peak_egt_c(desk):
    return desk.run_query(get_monthly_figures, [1])[0]["peak_egt_c"]


@pytest.mark.parametrize("frame_length", [1, 3, 100])
@pytest.mark.parametrize(
    ("egts_c", "expected_c"),
    [
        ([600, 601, 1100, 602, 603, 602], 603),
        ([600, 601, None, 1100, 1100, 602], 602),  # a recorder repeats the spike
        ([600, 601, 700, 690, 640, 610], 700),  # a surge
        ([600, 601, 700, 700, 700, 700], 700),
        ([600, 601, 602, 601, 600, 1100], 602),
    ],
)
def test_peak_egt_excludes_spike_in_any_batch_size(sqlite_desk, egts_c, expected_c, frame_length):
    for start in range(0, len(egts_c), frame_length):
        sqlite_desk.add_scores(make_frame_score(start, egts_c[start : start + frame_length]))

    assert get_peak_egt_c(sqlite_desk) == expected_c


def test_peak_egt_excludes_rejected_report_unless_it_raised_exceedance(desk):
    rejected = {"flags": ["outlier"], "egt_trend_c": 0}
    desk.add_scores(
        make_score_line(0), make_score_line(1, egt=126, **rejected), make_score_line(2, egt=3, **rejected)
    )
    assert get_peak_egt_c(desk) == 603

    desk.add_scores(make_score_line(3, egt=390, **rejected))
    desk.apply_alerts(make_exceedance(day=3))
    assert get_peak_egt_c(desk) == 990


def test_retention_keeps_only_traces_near_alert(desk):
    desk.add_scores(*(make_frame_score(day * DAY_S, [600] * 8) for day in (0, 5, 10)))
    desk.apply_alerts(make_alert(day=5))

    def list_days(now_s):
        apply_retention(desk.database, 1100, now_s)
        trace = desk.run_query(load_trace, 1, START_S, START_S + 11 * DAY_S)
        return sorted(set(((trace.times_s - START_S) // DAY_S).tolist()))

    assert (list_days(time.time()), list_days(time.time() + 2 * DAY_S)) == ([0, 5, 10], [5])


def test_flight_ends_at_gap_or_in_middle_of_turnaround(sqlite_desk):
    phases = ["ground", "cruise", "ground", "ground", "cruise", "ground"]
    sqlite_desk.add_scores(
        *(make_frame_score(600 * index, [600] * 600, phase=phase) for index, phase in enumerate(phases)),
        make_frame_score(9000, [600] * 600),
    )
    trace = sqlite_desk.run_query(load_trace, 1, START_S, START_S + DAY_S)

    periods_s = [find_flight_period_s(trace, START_S + second) for second in (700, 2000, 9100)]

    assert [(first - START_S, last - START_S) for first, last in periods_s] == [
        (0, 1796),
        (1800, 3596),
        (9000, 9596),
    ]
    assert find_flight_period_s(trace, START_S + 20_000) is None


@pytest.mark.parametrize(
    ("installation_id", "day", "expected"),
    [
        (1, 3, ["F-ONE A", "F-ONE OLD"]),
        (1, 10, ["F-ONE A", "F-ONE NEW"]),
        (1, 25, ["F-TWO A", "F-TWO B"]),
        (2, 15, ["F-ONE OLD"]),  # off wing
        (3, 3, ["F-ONE NEW"]),  # not installed yet
        (3, 25, ["F-ONE NEW"]),  # its sister has moved to F-TWO
    ],
)
def test_sisters_are_those_of_date(sqlite_desk, installation_id, day, expected):
    for each_day in range(15):
        sister = "OLD" if each_day < 10 else "NEW"
        sqlite_desk.add_scores(
            make_score_line(each_day, serial="A"), make_score_line(each_day, "F-ONE", 2, sister)
        )
    sqlite_desk.add_scores(make_score_line(20, "F-TWO", 1, "A"), make_score_line(20, "F-TWO", 2, "B"))

    rows = sqlite_desk.run_query(list_installations_on_date, installation_id, START_S + day * DAY_S)

    assert [f"{row.aircraft} {row.serial}" for row in rows] == expected
