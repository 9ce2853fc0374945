"""The case life cycle, observed through a webhook receiver."""

import pytest
from msgspec import structs

from enginewatch.agent.desk.alert_service import MAX_HOLD_S
from enginewatch.agent.desk.digest import enqueue_digests
from enginewatch.agent.desk.status import get_desk_status
from enginewatch.agent.notifications.outbox import delete_orphaned_entries
from enginewatch.errors import UserError
from enginewatch.processors.schema.outputs import ComponentProbability
from enginewatch.processors.schema.units import DAY_S
from tests.agent.report.builders import make_alert
from tests.support.desk import START_S, make_exceedance


def make_webhook_route(receiver, **overrides):
    return {"kind": "webhook", "url": receiver.url} | overrides


def collect_deliveries(desk, receiver):
    """Dispatch, and return what `receiver` has received since the previous call."""
    desk.dispatch_notifications()
    bodies, receiver.requests = receiver.bodies, []
    return [
        f"{line['id']} {line['severity'] if line['state'] == 'firing' else 'resolved'}" for line in bodies
    ]


@pytest.fixture
def collect_pages(desk, pager):
    desk.configure(make_webhook_route(pager))
    return lambda: collect_deliveries(desk, pager)


def test_duplicate_lines_and_info_events_are_not_sent(desk, collect_pages):
    wash = {"id": "w", "kind": "wash", "severity": "info"}
    lines = (
        make_alert(),
        make_alert(**wash),
        make_alert(**wash, state="resolved"),
        make_alert(state="resolved"),
    )
    desk.apply_alerts(*lines)
    desk.apply_alerts(*lines)

    assert collect_pages() == ["a warning", "a resolved"]
    assert not desk.get_case("a").is_open


def test_new_numbers_of_a_shift_are_stored_and_only_a_new_component_is_sent(sqlite_desk, pager):
    sqlite_desk.configure(make_webhook_route(pager))
    for day, component, expected in ((1, "hpt", ["a warning"]), (2, "hpt", []), (3, "lpt", ["a warning"])):
        line = make_alert(day=day, summary=f"day {day}")
        sqlite_desk.apply_alerts(structs.replace(line, components=(ComponentProbability(component, 0.9),)))

        assert collect_deliveries(sqlite_desk, pager) == expected
        assert sqlite_desk.get_case("a").line.summary == f"day {day}"


@pytest.mark.parametrize("kind", ["exceedance", "surge", "flameout", "hot_start"])
def test_inspection_case_stays_open_until_closed_with_finding(sqlite_desk, kind):
    desk = sqlite_desk
    desk.apply_alerts(make_exceedance(kind=kind), make_exceedance(kind=kind, state="resolved"))
    with pytest.raises(UserError, match="finding"):
        desk.apply_action("x", "close")
    assert desk.get_case("x").is_open

    desk.apply_action("x", "close", "No damage.")

    assert (desk.get_case("x").status, desk.get_case("x").finding) == ("closed", "No damage.")
    with pytest.raises(UserError, match="closed"):
        desk.apply_action("x", "close", "Something else.")


def test_closed_case_notifies_only_on_higher_severity(desk, collect_pages):
    desk.apply_alerts(make_alert())
    desk.apply_action("a", "close", "Known probe fault.")
    desk.apply_alerts(make_alert(summary="Now it looks like a leak."))
    assert collect_pages() == ["a warning", "a resolved"]

    desk.apply_alerts(make_alert(severity="critical"))

    assert (collect_pages(), desk.get_case("a").status) == (["a critical"], "new")


def test_case_on_watch_stays_open_after_resolved_line(desk):
    desk.apply_alerts(make_alert())
    desk.apply_action("a", "watch")
    desk.apply_alerts(make_alert(state="resolved"))

    assert desk.get_case("a").status == "on watch"


def test_only_unacknowledged_critical_case_escalates_once(desk, pager, receiver):
    desk.configure(make_webhook_route(pager), make_webhook_route(receiver.start(), escalation_only=True))
    desk.apply_alerts(make_exceedance("x"), make_exceedance("acknowledged"), make_alert("warning"))
    desk.apply_action("acknowledged", "acknowledge")
    desk.apply_action("x", "comment", "Only a remark.")
    desk.now_s += 29 * 60
    desk.run_transaction(desk.alert_service.escalate_overdue_cases)
    assert (len(collect_deliveries(desk, pager)), collect_deliveries(desk, receiver)) == (3, [])

    for _ in range(2):
        desk.now_s += 120
        desk.run_transaction(desk.alert_service.escalate_overdue_cases)
    desk.apply_action("x", "close", "Inspected.")

    assert (
        collect_deliveries(desk, pager) == collect_deliveries(desk, receiver) == ["x critical", "x resolved"]
    )


def test_backlog_notifies_only_exceedances_and_open_alerts(desk, collect_pages):
    desk.now_s += 100 * DAY_S
    desk.apply_alerts(
        make_alert("cleared"),
        make_alert("open"),
        make_alert("recent"),
        make_exceedance(),
        make_exceedance(state="resolved"),
    )
    desk.run_transaction(desk.alert_service.release_held_cases, is_backlog_over=False)
    assert collect_pages() == ["x critical", "x resolved"]

    desk.apply_alerts(
        make_alert("cleared", day=1, severity="critical"), make_alert("cleared", day=2, state="resolved")
    )
    desk.apply_alerts(make_alert("recent", day=100, state="resolved"))
    desk.run_transaction(desk.alert_service.release_held_cases, is_backlog_over=True)

    assert sorted(collect_pages()) == ["open warning", "recent resolved", "recent warning"]
    assert desk.get_case("cleared").status == "resolved"


def test_held_case_is_released_after_max_hold(desk, collect_pages):
    desk.now_s += 100 * DAY_S
    desk.apply_alerts(make_alert())
    desk.now_s += MAX_HOLD_S
    desk.run_transaction(desk.alert_service.release_held_cases, is_backlog_over=False)

    assert collect_pages() == ["a warning"]


def test_failing_route_is_isolated_and_recovers_in_order(desk, pager, receiver):
    routes = make_webhook_route(receiver, name="failing"), make_webhook_route(pager)
    desk.configure(*routes)
    desk.apply_alerts(
        make_alert(), make_alert(severity="critical"), make_alert(severity="critical", state="resolved")
    )
    for _ in range(8):
        desk.dispatch_notifications()
        desk.now_s += 50
    route_status, _ = desk.run_query(get_desk_status, desk.alert_service.routes, desk.now_s).routes
    assert (route_status.waiting, route_status.failed, route_status.oldest_s, len(pager.requests)) == (
        3,
        8,
        400,
        3,
    )
    assert "cannot connect" in route_status.error

    desk.configure(*routes)
    receiver.start()

    assert collect_deliveries(desk, receiver) == ["a warning", "a critical", "a resolved"]
    assert desk.run_query(get_desk_status, ["failing"], desk.now_s).routes[0].error is None


def test_orphaned_outbox_entries_expire_after_one_week(desk, receiver):
    desk.configure(make_webhook_route(receiver, name="kept"), make_webhook_route(receiver, name="removed"))
    desk.apply_alerts(make_alert())
    deleted_counts = []
    for days in (6, 2):
        desk.now_s += days * DAY_S
        deleted_counts.append(desk.run_transaction(delete_orphaned_entries, ["kept"]))

    assert deleted_counts == [0, 1]
    assert [route.name for route in desk.run_query(get_desk_status, [], desk.now_s).routes] == ["kept"]


def test_rejected_notification_blocks_only_its_alert(desk, pager, collect_pages):
    pager.get_status_code = lambda line: 400 if (line["id"], line["state"]) == ("a", "firing") else 200
    desk.apply_alerts(make_alert(), make_alert(state="resolved"), make_alert("b"))

    assert collect_pages() + collect_pages() == ["b warning"]


def test_quiet_hours_defer_warnings_but_not_critical_alerts(desk, pager):
    desk.configure(make_webhook_route(pager, quiet_hours=["22:00", "06:00"], timezone="Europe/Paris"))
    desk.apply_alerts(make_alert("a"), make_alert("b"), make_exceedance())
    assert collect_deliveries(desk, pager) == ["x critical"]
    desk.apply_alerts(make_alert("b", severity="critical"))
    assert collect_deliveries(desk, pager) == ["b warning", "b critical"]

    desk.now_s = START_S + 5 * 3600 - 1
    assert collect_deliveries(desk, pager) == []
    assert desk.run_query(get_desk_status, [], desk.now_s).routes[0].oldest_s == 0
    desk.now_s += 1
    assert collect_deliveries(desk, pager) == ["a warning"]


def test_digest_is_sent_once_daily_with_matching_alerts(desk, pager):
    desk.apply_alerts(make_alert("a"), make_exceedance(), make_alert("other", "G-TWO"))
    desk.apply_action("a", "acknowledge")
    desk.configure(make_webhook_route(pager, digest_at="07:00", aircraft=["fone"]))
    for hour in (1, 6, 7, 8, 30):
        desk.now_s = START_S + hour * 3600
        desk.run_transaction(enqueue_digests, desk.alert_service)
        desk.dispatch_notifications()

    (digest,) = pager.bodies
    assert (digest["kind"], digest["time"]) == ("digest", "2026-01-01T07:00:00Z")
    assert digest["summary"].split("\n\n") == [
        "2 alerts open; 0 came and went in the last day.",
        "CRITICAL (new) F-ONE engine 1: exceedance. EGT reached 990 °C.",
        "WARNING (acknowledged) F-ONE engine 1: trend shift. EGT is up 11 °C.",
    ]


@pytest.mark.parametrize("kind", ["hung_start", "failed_start", "failed_relight"])
def test_failed_start_stays_open_and_escalates_unless_in_backlog(sqlite_desk, pager, kind):
    desk = sqlite_desk
    desk.configure(make_webhook_route(pager))
    for name, day in (("past", -30), ("now", 0)):
        desk.apply_alerts(
            *(make_exceedance(name, kind=kind, day=day, state=state) for state in ("firing", "resolved"))
        )
    desk.run_transaction(desk.alert_service.release_held_cases, is_backlog_over=True)
    desk.run_transaction(desk.alert_service.notify_new_routes)
    desk.now_s += 3600
    desk.run_transaction(desk.alert_service.escalate_overdue_cases)
    desk.dispatch_notifications()

    assert [
        (headers["Enginewatch-Occasion"], headers["Enginewatch-Open"]) for headers, _ in pager.requests
    ] == [
        ("alert", "true"),
        ("alert", "true"),
        ("escalation", "true"),
    ]
    assert (desk.get_case("now").status, desk.get_case("past").status) == ("new", "resolved")


def test_new_route_receives_only_undelivered_open_alerts(desk, pager, receiver):
    desk.apply_alerts(
        make_exceedance(),
        make_exceedance(state="resolved"),
        make_alert("acknowledged"),
        make_alert("cleared"),
    )
    desk.apply_alerts(make_alert("cleared", state="resolved"))
    desk.apply_action("acknowledged", "acknowledge")
    first = make_webhook_route(pager, name="first")
    for routes in ([first], [first], [first, make_webhook_route(receiver.start())]):
        desk.configure(*routes)
        desk.run_transaction(desk.alert_service.notify_new_routes)

    assert (collect_deliveries(desk, pager), collect_deliveries(desk, receiver)) == (["x critical"], [])


def test_escalation_only_digest_lists_only_escalated_cases(sqlite_desk, pager):
    desk = sqlite_desk
    desk.configure(make_webhook_route(pager, digest_at="07:00", escalation_only=True))
    desk.apply_alerts(make_alert(), make_exceedance())
    for hour in (1, 7):
        desk.now_s = START_S + hour * 3600
        desk.run_transaction(desk.alert_service.escalate_overdue_cases)
        desk.run_transaction(enqueue_digests, desk.alert_service)
    desk.dispatch_notifications()

    assert pager.bodies[-1]["summary"].startswith("1 alert open")
