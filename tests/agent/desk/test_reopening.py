"""Reopened alerts and coded findings: their cases, notifications and events for the monitor."""

import pytest
from msgspec import structs
from sqlalchemy import update

from enginewatch.agent.config.settings import load_settings
from enginewatch.agent.console.hit_rate import load_hit_rate
from enginewatch.agent.desk.event_queue import enqueue_moved_inspections
from enginewatch.agent.desk.factory import create_alert_service
from enginewatch.agent.storage.cases import to_utc_datetime
from enginewatch.agent.storage.findings import count_findings, list_alert_outcomes
from enginewatch.agent.storage.migrations.versions import alert_history
from enginewatch.agent.storage.schema import alerts
from enginewatch.errors import UserError
from enginewatch.processors.schema.outputs import ComponentProbability
from enginewatch.processors.schema.units import DAY_S
from tests.agent.report.builders import START_TIME, make_alert
from tests.support.desk import make_exceedance, make_score_line


def deliver_occasions(desk, pager):
    desk.dispatch_notifications()
    return [(headers["Enginewatch-Occasion"], headers["Enginewatch-Open"]) for headers, _ in pager.requests]


def make_shift(id, component):
    return make_alert(id, components=(ComponentProbability(component, 0.9),))


@pytest.mark.parametrize("is_answer_late", [False, True])
def test_reopened_inspection_is_due_again_whenever_monitor_answers_closure(desk, pager, is_answer_late):
    desk.configure({"kind": "webhook", "url": pager.url})
    desk.apply_alerts(make_exceedance(count=1, peak=990.0))
    desk.apply_action("x", "close", "No damage.", component="no_fault_found")
    answer = make_exceedance(state="resolved", resolution="inspected", time=to_utc_datetime(desk.now_s))
    desk.apply_alerts(*[answer] * (not is_answer_late))

    desk.apply_action("x", "reopen", "Wrong engine.", who="day shift")
    desk.apply_alerts(answer)

    case, (closure_id, *_) = desk.get_case("x"), desk.get_events("id")
    assert (case.status, case.is_inspection_due, case.finding, case.component) == ("new", True, None, None)
    assert desk.get_events("maintenance", "component", "voids") == [
        ("inspection", "no_fault_found", None),
        ("void", None, *closure_id),
        ("inspection_due", None, None),
    ]
    assert deliver_occasions(desk, pager) == [("alert", "true"), ("closure", "false"), ("reopening", "true")]
    assert pager.bodies[-1]["summary"].startswith("Reopened by day shift: Wrong engine.")


def test_reopened_inspection_is_due_on_the_engines_new_aircraft(sqlite_desk):
    desk = sqlite_desk
    desk.add_scores(make_score_line(0), make_score_line(9, "F-TWO", 2))
    desk.apply_alerts(make_exceedance(day=1))
    for action in ("close", "reopen", "close"):
        desk.run_transaction(enqueue_moved_inspections)
        desk.apply_action("x", action, "Text.")

    kinds = [kind for kind, aircraft in desk.get_events("maintenance", "aircraft") if aircraft == "F-TWO"]

    assert kinds == ["inspection_due", "inspection", "void", "inspection_due", "inspection"]


@pytest.mark.parametrize(("is_resolved_first", "expected_status"), [(True, "new"), (False, "resolved")])
def test_reopened_shift_stays_open_only_if_already_resolved(sqlite_desk, is_resolved_first, expected_status):
    resolved_line = make_alert(day=1, state="resolved")
    sqlite_desk.apply_alerts(make_alert(), *[resolved_line] * is_resolved_first)
    sqlite_desk.apply_action("a", "close", "Probe replaced.")

    sqlite_desk.apply_action("a", "reopen", "It was not the probe.")
    sqlite_desk.apply_alerts(resolved_line)

    assert sqlite_desk.get_case("a").status == expected_status
    assert sqlite_desk.get_events("maintenance") == [("finding",), ("void",)]


def test_reopening_requires_ended_alert_and_reason(sqlite_desk):
    sqlite_desk.apply_alerts(make_alert())
    with pytest.raises(UserError, match="already open"):
        sqlite_desk.apply_action("a", "reopen", "Why not.")
    sqlite_desk.apply_alerts(make_alert(day=1, state="resolved"))

    with pytest.raises(UserError, match="`text`"):
        sqlite_desk.apply_action("a", "reopen")


def test_reopened_critical_alert_escalates_from_its_reopening(sqlite_desk):
    desk = sqlite_desk
    desk.apply_alerts(make_exceedance())
    desk.apply_action("x", "close", "No damage.")
    desk.now_s += 7200
    desk.apply_action("x", "reopen", "Wrong engine.")
    escalations = []

    for _ in range(2):
        desk.run_transaction(desk.alert_service.escalate_overdue_cases)
        escalations.append(desk.get_case("x").escalated)
        desk.now_s += 1800

    assert escalations == [False, True]


def test_coded_findings_reach_events_and_hit_rate(desk):
    findings = {"hpt": "HPT", "lpt": "turbine", "hpc": "vsv", "fan": "NFF", "bleed": None, "custom": "custom"}
    desk.add_scores(make_score_line(0))
    desk.apply_alerts(*(make_shift(name, name) for name in (*findings, "vbv")), make_exceedance())
    desk.apply_alerts(make_alert("w", kind="wash", severity="info"))
    for name, component in (*findings.items(), ("x", "bearing"), ("vbv", "vbv")):
        desk.apply_action(name, "close", "Borescoped.", component=component)
    desk.apply_action("vbv", "reopen", "Wrong alert.")

    outcomes = desk.run_query(list_alert_outcomes)
    counts = count_findings(outcomes)

    assert desk.get_events("component", "alert_time")[0] == ("hpt", START_TIME)
    assert {outcome.installation_id for outcome in outcomes} == {1}
    assert (counts.alert_count, counts.hit_rate, counts.right_component_rate) == (8, 5 / 6, 3 / 4)


def test_finding_may_name_only_built_in_and_configured_components(sqlite_desk):
    components = {"TCC_valve": {"signature": {"egt_c": 6}}}
    settings = load_settings({"monitor": {"types": {"CFM56-5B": {"components": components}}}})
    sqlite_desk.alert_service = create_alert_service(settings)
    sqlite_desk.apply_alerts(make_alert())

    with pytest.raises(UserError, match=r"`component`.*hpt.*TCC_valve.*no_fault_found"):
        sqlite_desk.apply_action("a", "close", "Borescoped.", component="hpx")
    sqlite_desk.apply_action("a", "close", "Borescoped.", component="tcc valve")

    assert sqlite_desk.get_events("component") == [("TCC_valve",)]


def test_finding_counts_after_alert_worsens_until_another_finding_replaces_it(desk):
    def get_counted_finding():
        (outcome,) = desk.run_query(list_alert_outcomes)
        assert desk.run_query(load_hit_rate, 365, desk.now_s).total == count_findings([outcome])
        return outcome.diagnosis, outcome.component

    desk.apply_alerts(make_shift("a", "hpt"))
    desk.apply_action("a", "close", "Blade tips worn.", component="hpt")
    desk.apply_alerts(structs.replace(make_shift("a", "lpt"), severity="critical"))
    assert (desk.get_case("a").status, get_counted_finding()) == ("new", ("hpt", "hpt"))

    desk.apply_action("a", "close", "Vanes cracked.", component="hpc")
    assert get_counted_finding() == ("lpt", "hpc")

    desk.apply_action("a", "reopen", "Wrong alert.")
    assert get_counted_finding() == ("hpt", "hpt")


def test_migration_restores_superseded_findings_and_resolution_times(desk):
    for alert_id in ("worsened", "reopened"):
        desk.apply_alerts(make_shift(alert_id, "hpt"))
        desk.apply_action(alert_id, "close", "Blade tips worn.", component="hpt")
    desk.apply_action("reopened", "reopen", "Wrong alert.")
    desk.apply_alerts(
        make_alert("worsened", severity="critical"), make_alert("reopened", day=3, state="resolved")
    )

    with desk.database.begin_transaction() as connection:
        connection.execute(update(alerts).values(superseded_component=None, resolved_s=None))
        for statement in (alert_history.SET_RESOLUTION_TIME, alert_history.SET_SUPERSEDED_FINDING):
            connection.exec_driver_sql(statement)

    cases = map(desk.get_case, ("worsened", "reopened"))
    assert [(each.superseded_component, each.resolved_s) for each in cases] == [
        ("hpt", None),
        (None, START_TIME.timestamp() + 3 * DAY_S),
    ]
