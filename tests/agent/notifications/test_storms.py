"""One cause on many aircraft is one notification, and no critical alert waits for it."""

import pytest

from enginewatch.agent.desk.status import get_desk_status
from enginewatch.agent.notifications.storms import COLLECTION_DELAY_S, DETECTION_WINDOW_S
from enginewatch.processors.schema.outputs import Cause
from tests.agent.report.builders import make_alert
from tests.support.desk import make_exceedance


def make_storm(indexes, **overrides):
    return [make_alert(f"s{index}", f"F-{index:04}", **overrides) for index in indexes]


def deliver_storm(desk, dispatch, lines):
    desk.apply_alerts(*lines)
    dispatch()
    desk.now_s += COLLECTION_DELAY_S
    dispatch()


def test_storm_is_one_notification_and_delays_no_other_alert(sqlite_desk, service):
    desk = sqlite_desk
    desk.configure(service.build_route(), console_url="https://mcc.example")
    with desk.open_dispatchers() as dispatch:
        desk.apply_alerts(
            *make_storm(range(60)),
            make_alert("other", "G-LEAK", causes=(Cause("bleed_leak", 0.9),)),
            make_alert("worst", "G-CRIT", severity="critical"),
        )
        dispatch()
        assert [text.split()[:2] for text in service.texts] == [
            ["[CRITICAL]", "G-CRIT"],
            ["[WARNING]", "G-LEAK"],
        ]
        deliver_storm(desk, dispatch, make_storm(range(60, 200)))

    (text,) = service.texts[2:]
    assert "200 alerts on 200 aircraft (trend shift: turbine)" in text
    assert all(f"F-{index:04} engine 1" in text for index in range(200))
    assert (service.links[-1], service.violations) == ("https://mcc.example/alerts", [])
    assert desk.run_query(get_desk_status, [], desk.now_s).routes == []


def test_gradual_storm_is_sent_every_five_minutes_until_it_ends(sqlite_desk, slack):
    desk = sqlite_desk
    desk.configure(slack.build_route())
    with desk.open_dispatchers() as dispatch:
        for line in make_storm(range(36)):
            desk.apply_alerts(line)
            dispatch()
            desk.now_s += 20
        assert [text.count(" engine 1,") + 1 for text in slack.texts] == [1, 1, 1, 1, 2, 15, 15]

        desk.now_s += DETECTION_WINDOW_S
        desk.apply_alerts(*make_storm([99]))
        dispatch()

    assert slack.texts[-1].startswith("[WARNING] F-0099")


def test_critical_storm_is_sent_at_once_and_pages_for_each_alert(sqlite_desk, slack, pagerduty, mail):
    sqlite_desk.configure(slack.build_route(), pagerduty.build_route(), mail.start().build_route())
    sqlite_desk.apply_alerts(*(make_exceedance(f"x{index}", aircraft=f"F-{index}") for index in range(8)))
    sqlite_desk.dispatch_notifications()

    assert [message["Subject"] for message in mail.messages] == ["[CRITICAL] Fleet: exceedance"]
    assert (len(slack.texts), len(pagerduty.incidents)) == (1, 8)


def test_deferred_warning_that_becomes_critical_is_sent_at_once(sqlite_desk, slack):
    sqlite_desk.configure(slack.build_route())
    with sqlite_desk.open_dispatchers() as dispatch:
        sqlite_desk.apply_alerts(*make_storm(range(8)))
        dispatch()
        sqlite_desk.apply_alerts(*make_storm([3], severity="critical"))
        dispatch()

    assert [text.split()[:2] for text in slack.texts] == [["[WARNING]", "F-0003"], ["[CRITICAL]", "F-0003"]]


def test_storm_survives_restart_and_failure(sqlite_desk, pager):
    desk = sqlite_desk
    desk.configure({"kind": "webhook", "url": pager.url, "group_storms": True})
    desk.apply_alerts(*make_storm(range(8)))
    desk.dispatch_notifications()
    desk.now_s += COLLECTION_DELAY_S
    with desk.open_dispatchers() as dispatch:
        pager.get_status_code = lambda line: 503
        deliver_storm(desk, dispatch, [])
        pager.get_status_code = lambda line: 200
        deliver_storm(desk, dispatch, [])

    assert [headers["Enginewatch-Occasion"] for headers, _ in pager.requests] == ["storm"]
    assert pager.bodies[0]["summary"].startswith("8 alerts on 8 aircraft")


def test_retried_storm_keeps_its_incident_key_with_new_members(sqlite_desk, pagerduty):
    def accept_and_fail(*request):
        build_response(*request)
        return 504, {}, b""

    build_response, pagerduty.build_response = pagerduty.build_response, accept_and_fail
    sqlite_desk.configure(pagerduty.build_route())
    with sqlite_desk.open_dispatchers() as dispatch:
        deliver_storm(sqlite_desk, dispatch, make_storm(range(8)))
        del pagerduty.build_response
        sqlite_desk.now_s += 1
        deliver_storm(sqlite_desk, dispatch, make_storm([8]))

    assert len(pagerduty.incidents) == 1


@pytest.mark.parametrize("overrides", [{"kind": "webhook"}, {"group_storms": False}])
def test_route_without_grouping_receives_every_line(sqlite_desk, pager, disable_rate_limits, overrides):
    sqlite_desk.configure({"kind": "slack", "url": pager.url} | overrides)
    sqlite_desk.apply_alerts(*make_storm(range(8)))
    sqlite_desk.dispatch_notifications()

    assert len(pager.requests) == 8


def test_storm_incident_is_acknowledged_and_resolves_with_its_last_alert(desk, pagerduty):
    desk.configure(pagerduty.build_route())
    with desk.open_dispatchers() as dispatch:
        deliver_storm(desk, dispatch, make_storm(range(8)))
    (storm_key,) = pagerduty.incidents
    desk.apply_action("s1", "acknowledge")
    desk.apply_alerts(*make_storm([0], severity="critical"), *make_storm(range(1, 7), state="resolved"))
    desk.dispatch_notifications()
    assert pagerduty.incidents == {storm_key: "acknowledged", "s0": "triggered"}

    desk.apply_action("s7", "close", "A software change.")
    desk.dispatch_notifications()

    assert (pagerduty.incidents, pagerduty.violations) == ({"s0": "triggered"}, [])
