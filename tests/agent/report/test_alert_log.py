import tracemalloc

from enginewatch.agent.report.alert_log import MAX_LINES_PER_ALERT, AlertLog
from enginewatch.agent.report.engine_cards import select_worst_alerts
from enginewatch.agent.report.series import FleetSeries
from tests.agent.report.builders import make_alert


def select_worst(log, limit):
    return select_worst_alerts(FleetSeries(), log, limit)


def make_resolved_alert(id, **fields):
    return [make_alert(id, **fields), make_alert(id, **fields, state="resolved", summary="Recovered.")]


def test_alerts_rank_by_severity_then_open_state():
    log = AlertLog()
    log.add_lines(
        [
            make_alert("wash", day=9, severity="info", kind="wash"),
            *make_resolved_alert("past", day=8),
            make_alert("open", day=2),
        ]
    )
    log.add_lines(make_resolved_alert("hot", day=1, severity="critical"))

    assert [history.firing_line.id for history in select_worst(log, 10)] == ["hot", "open", "past", "wash"]
    assert log.count_alerts() == {"critical": 1, "warning": 2, "info": 1}


def test_resolved_alert_keeps_firing_line_and_peak_severity():
    log = AlertLog()
    log.add_lines([make_alert(), make_alert(day=1, severity="critical"), *make_resolved_alert("a", day=2)])

    [history] = select_worst(log, 10)
    assert (history.is_open, history.severity, history.firing_line.summary) == (
        False,
        "critical",
        "EGT is up 11 °C.",
    )


def test_history_retains_first_and_latest_lines():
    log = AlertLog()
    log.add_lines(make_alert(day=day) for day in range(20))

    [history] = select_worst(log, 1)
    assert [line.time.day for line in history.lines] == [1, *range(22 - MAX_LINES_PER_ALERT, 21)]
    assert history.omitted_line_count == 20 - MAX_LINES_PER_ALERT


def test_alert_log_bounds_memory_and_retains_worst_alert():
    log = AlertLog()
    log.add_lines(make_resolved_alert("hot", severity="critical"))
    tracemalloc.start()
    for index in range(10_000):
        log.add_lines(make_resolved_alert(f"w{index}", day=index))
    allocated_bytes, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    assert allocated_bytes < 500_000
    assert log.count_alerts() == {"critical": 1, "warning": 10_000}
    assert [history.firing_line.id for history in select_worst(log, 2)] == ["hot", "w9999"]
