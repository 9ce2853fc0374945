"""The report and the console agree on the worst-first order, and on the health classes that they show."""

import math
import random

import pytest

from enginewatch.agent.console.engine_views import load_fleet
from enginewatch.agent.report.engine_cards import build_engine_cards, select_worst_alerts
from enginewatch.agent.storage.alert_lists import list_alerts
from enginewatch.processors.schema.fleet import Fleet
from enginewatch.processors.schema.outputs import HEALTH_CLASSES
from tests.agent.report.builders import make_alert, make_points, make_report
from tests.support.desk import make_score_line

AIRCRAFT = [f"N{index}" for index in range(60)]
ALERT_VARIANTS = (
    {"kind": "exceedance", "severity": "critical"},
    {"severity": "critical"},
    {"severity": "critical", "position": None, "serial": None},
    {"severity": "warning"},
    {"severity": "warning", "position": None, "serial": None},
)


@pytest.fixture
def report(desk):
    """Store a seeded random fleet in `desk`, and return a report of the same fleet."""
    rng = random.Random(0)
    points, lines = [], []
    for index, aircraft in enumerate(AIRCRAFT):
        health, margin_c = rng.choice(HEALTH_CLASSES), rng.choice([None, 5.0, 60.0])
        trend_c = rng.uniform(-20, 20)
        desk.add_scores(
            make_score_line(0, aircraft, 1, aircraft, trend_c, health=health, egt_margin_c=margin_c)
        )
        points.append(make_points([trend_c], aircraft=index, health=health, margin_c=margin_c or math.nan))
        for variant in rng.sample(ALERT_VARIANTS, rng.randrange(3)):
            fields = {"serial": aircraft, "day": rng.randrange(1, 4)} | variant
            lines.append(make_alert(f"{len(lines):03d}", aircraft, **fields))
    desk.apply_alerts(*lines)
    return make_report(*points, aircraft=AIRCRAFT, alerts=lines)


def test_report_and_console_rank_engines_and_alerts_identically(desk, report):
    engines, _ = desk.run_query(load_fleet, Fleet())
    alerts, alert_count = desk.run_query(list_alerts, "open", limit=1000)

    cards = build_engine_cards(report.series, report.alerts, len(AIRCRAFT))
    histories = select_worst_alerts(report.series, report.alerts, 1000)

    assert (len(engines), alert_count) == (len(AIRCRAFT), report.alerts.count_alerts().total())
    assert [engine.aircraft for engine in engines] == [card.aircraft for card in cards]
    assert [alert.line.id for alert in alerts] == [history.firing_line.id for history in histories]


def test_report_and_console_show_same_health(desk, report):
    engines, _ = desk.run_query(load_fleet, Fleet())

    cards = build_engine_cards(report.series, report.alerts, len(AIRCRAFT))

    assert {engine.aircraft: engine.health for engine in engines} == {
        card.aircraft: card.health for card in cards
    }
    assert {card.health for card in cards if card.open_alerts} == {"middle", "unsafe"}
