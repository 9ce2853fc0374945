import math
from dataclasses import astuple, replace
from datetime import timedelta

import pytest
from msgspec import structs

from enginewatch.agent.evaluation.scoring import Event, score_alerts
from enginewatch.processors.schema.outputs import Cause, ComponentProbability
from tests.agent.report.builders import START_TIME, make_alert

PROBE_CAUSES = (Cause("egt_probe", 1.0),)


def get_day_time(number):
    return START_TIME + timedelta(days=number)


def make_event(name, start, position=1, aircraft="F-ONE"):
    return Event(aircraft, position, name, get_day_time(start), get_day_time(start + 10))


def score_daily_reports(alerts, events, engine_count=2):
    """Score `alerts` against `events` over 100 days with one report per day."""
    return score_alerts(
        alerts, events, {"F-ONE": {get_day_time(day_index): engine_count for day_index in range(100)}}
    )


def test_delay_uses_first_alert_and_cause_uses_last_before_deadline():
    alerts = [
        make_alert(day=52, causes=PROBE_CAUSES),
        make_alert(day=55),
        make_alert(day=70, causes=PROBE_CAUSES),
    ]

    scorecard = score_daily_reports(alerts, [make_event("turbine", 50)])

    assert astuple(scorecard.compute_metrics())[:5] == (1, 0, 3, 100, 1)
    assert (scorecard.healthy_engine_reports, scorecard.false_per_1000) == (100, 0)


def test_alert_after_deadline_is_miss_but_not_false_alert():
    scorecard = score_daily_reports([make_alert(day=61)], [make_event("turbine", 50)])

    assert (scorecard.compute_metrics().missed_pct, scorecard.false_alerts) == (100, [])


def test_alert_on_sister_or_opened_before_fault_is_false_alert():
    alerts = [
        make_alert("early", day=49),
        make_alert("early", day=51),
        make_alert("sister", position=2, day=52),
    ]

    scorecard = score_daily_reports(alerts, [make_event("turbine", 50)], engine_count=4)

    assert (scorecard.compute_metrics().missed_pct, scorecard.false_per_1000) == (100, 1000 * 2 / 200)


def test_info_and_resolved_alerts_are_ignored():
    scorecard = score_daily_reports([make_alert(severity="info"), make_alert("b", state="resolved")], [])

    assert scorecard.false_alerts == []
    assert math.isnan(scorecard.compute_metrics().missed_pct)


def test_faults_on_one_aircraft_are_scored_independently():
    events = [make_event("turbine", 20), make_event("egt_probe", 22), make_event("turbine", 60, position=2)]
    alerts = [make_alert("a", day=23), make_alert("b", day=26, causes=PROBE_CAUSES), make_alert("c", day=90)]

    scorecard = score_daily_reports(alerts, events)

    assert [outcome.delay_reports for outcome in scorecard.outcomes] == [4, 5, None]
    assert astuple(scorecard.compute_metrics("turbine"))[:5] == (2, 50, 4, 100, 2)


def test_open_alert_with_changed_cause_detects_second_fault():
    scorecard = score_daily_reports(
        [make_alert(day=21), make_alert(day=62, causes=PROBE_CAUSES)],
        [make_event("turbine", 20), make_event("egt_probe", 60)],
    )

    assert astuple(scorecard.compute_metrics())[:5] == (2, 0, 2.5, 100, 1)


def test_repair_or_engine_change_ends_fault():
    events = [
        make_event("turbine", 10),
        make_event("repair", 30, position=None),
        make_event("compressor", 50),
        make_event("engine_change", 70),
    ]

    scorecard = score_daily_reports([make_alert("a", day=40), make_alert("b", day=80)], events)

    assert [line.id for line in scorecard.false_alerts] == ["a", "b"]
    assert scorecard.healthy_engine_reports == 2 * 60


def test_warning_during_wash_is_counted_as_wash_alert():
    scorecard = score_daily_reports(
        [make_alert("a", day=11), make_alert("b", position=2, day=12)],
        [make_event("wash", 10), make_event("wash", 50)],
    )

    assert (scorecard.washes_alerted_pct, scorecard.false_alerts) == (50, [])


def test_event_without_reports_is_unobserved_not_missed():
    events = [make_event("turbine", 200), make_event("wash", 5, aircraft="F-TYPO")]

    scorecard = score_daily_reports([], events)

    assert (set(scorecard.unobserved), scorecard.outcomes, scorecard.washes) == (set(events), [], 0)


def test_later_vibration_alert_does_not_replace_cause_of_shift():
    vibration = make_alert("b", day=55, kind="vibration", causes=(Cause("unknown", 1.0),))

    scorecard = score_daily_reports([make_alert(day=52), vibration], [make_event("turbine", 50)])

    assert scorecard.outcomes[0].reported_cause == "turbine"


def test_component_is_scored_only_where_the_events_name_it():
    named = structs.replace(make_alert(day=52), components=(ComponentProbability("hpt", 0.9),))
    events = [
        make_event("hpt", 50),
        make_event("lpt", 50),
        replace(make_event("turbine", 50), component="hpt"),
        make_event("turbine", 50),
    ]

    metrics = [score_daily_reports([named], [event]).compute_metrics() for event in events]

    assert [entry.right_cause_pct for entry in metrics] == [100] * 4
    assert [entry.right_component_pct for entry in metrics] == pytest.approx(
        [100, 0, 100, math.nan], nan_ok=True
    )


def make_finding(component, day, position=1):
    time = get_day_time(day)
    return Event("F-ONE", position, component, time, get_day_time(day + 1), component, time_basis="finding")


def test_finding_confirms_the_alert_that_is_open_however_old():
    alert = structs.replace(make_alert(day=10), components=(ComponentProbability("hpt", 0.9),))

    scorecard = score_daily_reports([alert], [make_finding("hpt", 50), make_finding("hpt", 52)])

    metrics = scorecard.compute_metrics()
    assert (metrics.faults, metrics.missed_pct, metrics.right_component_pct) == (1, 0, 100)
    assert math.isnan(metrics.median_delay_reports)
    assert scorecard.false_alerts == []


def test_no_fault_found_is_a_false_alert_and_mechanical_finding_has_no_component_rate():
    confirmed, refuted, later = (structs.replace(make_alert(day=day), id=str(day)) for day in (10, 50, 90))
    findings = [make_finding("bearing", 12), make_finding("no_fault_found", 53)]

    scorecard = score_daily_reports([confirmed, refuted, later], findings)

    assert (scorecard.false_alerts, scorecard.no_fault_alerts) == ([refuted, later], [refuted])
    assert (scorecard.no_fault_found_pct, scorecard.compute_metrics().missed_pct) == (50, 0)
    assert math.isnan(scorecard.compute_metrics().right_component_pct)
