"""The rule table that maps event types to alerts."""

from enginewatch.processors.alerts.templates import RULES
from enginewatch.processors.schema.events import EventType
from tests.support.flights import simulate_frames
from tests.support.monitoring import (
    TURBINE,
    compute_alerts,
    inject_shift,
    make_healthy_reports,
    set_engine_fields,
)


def test_every_event_type_has_rule():
    assert set(RULES) == set(EventType)


def test_alert_id_is_independent_of_rule_wording(monkeypatch):
    reports = make_healthy_reports(60)
    inject_shift(reports[30:], TURBINE)
    set_engine_fields(reports[10:11], 2, egt_c=930.0)
    set_engine_fields(reports[50:], 1, serial="NEW")
    messages = [*reports, *simulate_frames("surge", flight=60)[0]]
    original = compute_alerts(messages)
    for event_type, rule in RULES.items():
        monkeypatch.setitem(RULES, event_type, rule._replace(summary="New summary.", advice="New advice."))

    reworded = compute_alerts(messages)

    assert {alert.kind for alert in original} >= {"shift", "exceedance", "engine_change", "surge"}
    assert {alert.summary for alert in reworded} == {"New summary."}
    assert [alert.id for alert in reworded] == [alert.id for alert in original]
