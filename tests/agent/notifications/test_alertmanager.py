"""The Alertmanager sender, tested against an Alertmanager process."""

from datetime import UTC, datetime, timedelta

import pytest

from enginewatch.processors.schema.fleet import Fleet, FleetAircraft
from tests.agent.report.builders import make_alert
from tests.support.broker import find_free_port, wait_until
from tests.support.desk import make_exceedance


@pytest.fixture
def desk(sqlite_desk, alertmanager):
    sqlite_desk.configure(
        {"kind": "alertmanager", "url": alertmanager.start().url}, console_url="https://mcc.example"
    )
    return sqlite_desk


def test_open_alert_is_resent_without_reports_and_after_restarts(desk, alertmanager, pager):
    desk.apply_alerts(make_alert(aircraft="12345"))
    desk.dispatch_notifications()
    (page,) = wait_until(lambda: pager.bodies, "Alertmanager to notify")[0]["alerts"]
    assert (page["labels"]["aircraft"], page["labels"]["position"]) == ("12345", "1")
    assert page["generatorURL"] == "https://mcc.example/alerts/a"

    expiry_times = []
    for hour in range(6):
        if hour == 3:
            alertmanager.close()
            assert alertmanager.start().list_alerts() == []
        desk.now_s += 3600
        desk.dispatch_notifications()  # with a new dispatcher, as after a restart
        (firing,) = alertmanager.list_alerts()
        expiry_times.append(datetime.fromisoformat(firing["endsAt"]))

    assert expiry_times == sorted(set(expiry_times))
    assert expiry_times[-1] > datetime.now(UTC) + timedelta(minutes=5)


def test_severity_change_escalation_and_resolution_replace_previous_alert(desk, alertmanager):
    def get_firing_labels():
        desk.dispatch_notifications()
        return [
            (each["labels"]["severity"], "escalated" in each["labels"]) for each in alertmanager.list_alerts()
        ]

    desk.apply_alerts(make_alert())
    assert get_firing_labels() == [("warning", False)]
    desk.apply_alerts(make_alert(severity="critical"))
    assert get_firing_labels() == [("critical", False)]
    desk.now_s += 3600
    desk.run_transaction(desk.alert_service.escalate_overdue_cases)
    assert get_firing_labels() == [("critical", True)]
    desk.apply_alerts(make_alert(severity="critical", state="resolved"))
    assert get_firing_labels() == get_firing_labels() == []


def test_exceedance_with_future_time_fires_until_closed(desk, alertmanager):
    future_time = datetime.now(UTC) + timedelta(hours=5)
    desk.apply_alerts(
        make_exceedance(time=future_time),
        make_exceedance(time=future_time, state="resolved", summary="It is back."),
    )
    desk.dispatch_notifications()
    assert [each["annotations"]["description"] for each in alertmanager.list_alerts()] == [
        "EGT reached 990 °C. It is back."
    ]

    desk.apply_action("x", "close", "No damage.")
    desk.dispatch_notifications()

    assert alertmanager.list_alerts() == []


def test_higher_peak_and_rename_each_replace_the_labels(desk, alertmanager):
    for peak in (955.0, 1020.0):
        desk.apply_alerts(make_exceedance(aircraft="XABCD", count=1, peak=peak))
        desk.dispatch_notifications()
    assert alertmanager.get_label_values("peak") == ["1020"]

    desk.configure(
        {"kind": "alertmanager", "url": alertmanager.url}, fleet=Fleet({"X-ABCD": FleetAircraft()})
    )
    desk.dispatch_notifications()

    assert alertmanager.get_label_values("aircraft") == ["X-ABCD"]


def test_new_route_receives_open_alerts_with_one_instance_down(sqlite_desk, alertmanager):
    sqlite_desk.apply_alerts(make_alert("a"), make_alert("b"), make_alert("b", state="resolved"))
    urls = [f"http://127.0.0.1:{find_free_port()}", alertmanager.start().url]
    sqlite_desk.configure({"kind": "alertmanager", "url": urls})
    sqlite_desk.run_transaction(sqlite_desk.alert_service.notify_new_routes)
    sqlite_desk.dispatch_notifications()

    assert alertmanager.get_label_values("alert_id") == ["a"]


@pytest.mark.parametrize("offset_s", [-65, 65])
def test_alert_fires_and_resolves_with_clock_offset(sqlite_desk, alertmanager, monkeypatch, offset_s):
    class OffsetDatetime(datetime):
        @classmethod
        def now(cls, tz):
            return datetime.now(tz) + timedelta(seconds=offset_s)

    monkeypatch.setattr("enginewatch.agent.notifications.alertmanager.datetime", OffsetDatetime)
    sqlite_desk.configure({"kind": "alertmanager", "url": alertmanager.start().url, "resend_s": 3})
    opened = datetime.now(UTC) - timedelta(minutes=10)
    for state, expected_ids in (("firing", ["new", "old"]), ("resolved", [])):
        sqlite_desk.apply_alerts(
            make_alert("old", time=opened, state=state),
            make_alert("new", time=OffsetDatetime.now(UTC), state=state),
        )
        sqlite_desk.dispatch_notifications()
        assert alertmanager.get_label_values("alert_id") == expected_ids
