"""`Retry-After`, permanent refusals, proxies and custom headers."""

import time

import pytest
from msgspec import structs
from sqlalchemy import select

from enginewatch.agent.desk.status import get_desk_status
from enginewatch.agent.notifications.retries import delete_expired_refusals, resume_suspended_entries
from enginewatch.agent.notifications.routes import SlackRoute
from enginewatch.agent.storage.schema import journal
from enginewatch.processors.schema.units import DAY_S
from tests.agent.report.builders import make_alert
from tests.support.desk import make_exceedance


def fail_requests(server, status, headers=None, body=b""):
    """Make `server` return this response until its `build_response` is deleted. Return its attempts."""
    attempts = []
    server.build_response = lambda _, request: attempts.append(request) or (status, headers or {}, body)
    return attempts


def dispatch_hourly(desk, hour_count):
    for _ in range(hour_count):
        desk.dispatch_notifications()
        desk.now_s += 3600


def get_route_status(desk):
    return desk.run_query(get_desk_status, desk.alert_service.routes, desk.now_s).routes[0]


@pytest.mark.parametrize(
    ("status", "headers", "expected_delay_s"),
    [
        (429, {"Retry-After": "120"}, 120),
        (503, {"Retry-After": "Thu, 01 Jan 2015 00:05:00 GMT", "Date": "Thu, 01 Jan 2015 00:00:00 GMT"}, 300),
        (429, {"Retry-After": "9" * 400}, 3600),
        (429, {"Retry-After": "-5"}, 1),
        (429, {}, 1),
    ],
)
def test_rate_limit_pauses_whole_route(sqlite_desk, slack, status, headers, expected_delay_s):
    desk, attempts = sqlite_desk, fail_requests(slack, status, headers)
    desk.configure(slack.build_route())
    desk.apply_alerts(make_alert())
    desk.dispatch_notifications()
    del slack.build_response
    desk.apply_alerts(make_exceedance())
    desk.now_s += expected_delay_s - 0.5
    desk.dispatch_notifications()
    assert (len(attempts), slack.texts, get_route_status(desk).refused) == (1, [], 0)

    desk.now_s += 0.5
    desk.dispatch_notifications()

    assert [text.split()[0] for text in slack.texts] == ["[CRITICAL]", "[WARNING]"]


def test_requests_are_spaced_by_minimum_interval(sqlite_desk, slack, monkeypatch):
    monkeypatch.setattr(SlackRoute, "MIN_REQUEST_INTERVAL_S", 0.1)
    request_times_s = []
    slack.build_response = lambda *_: request_times_s.append(time.monotonic()) or (200, {}, b"ok")
    sqlite_desk.configure(slack.build_route())
    sqlite_desk.apply_alerts(make_alert("a"), make_alert("b"))
    sqlite_desk.dispatch_notifications()

    assert request_times_s[1] - request_times_s[0] >= 0.099  # load can only lengthen the interval


def test_refusal_is_reported_suspended_and_delivered_after_restart(desk, slack, caplog):
    attempts = fail_requests(slack, 410, body=b"channel_is_archived")
    desk.configure(slack.build_route())
    desk.apply_alerts(make_exceedance())
    dispatch_hourly(desk, 7)

    status = get_route_status(desk)
    assert (len(attempts), status.waiting, status.refused) == (4, 1, 1)
    assert status.error == "refused permanently: the receiver returned HTTP status 410 (channel_is_archived)"
    actions = desk.run_query(lambda c: c.scalars(select(journal.c.action).order_by(journal.c.id)).all())
    assert actions == ["critical", "undelivered"]
    assert "alert x is not delivered" in caplog.text

    del slack.build_response
    desk.run_transaction(resume_suspended_entries)
    desk.dispatch_notifications()

    status = get_route_status(desk)
    assert (len(slack.texts), status.waiting, status.refused, status.error) == (1, 0, 0, None)


def test_suspended_lines_are_resent_in_order_on_recovery(sqlite_desk, slack):
    desk = sqlite_desk
    fail_requests(slack, 404)
    desk.configure(slack.build_route())
    desk.apply_alerts(make_alert("a"), make_alert("b", "G-TWO"))
    dispatch_hourly(desk, 10)
    del slack.build_response

    desk.apply_alerts(make_alert("a", severity="critical"))
    desk.dispatch_notifications()

    assert [text.split()[:2] for text in slack.texts] == [
        ["[WARNING]", "F-ONE"],
        ["[CRITICAL]", "F-ONE"],
        ["[WARNING]", "G-TWO"],
    ]
    assert get_route_status(desk).waiting == 0


def poll_dispatchers(desk, dispatch, duration_s, interval_s):
    for _ in range(duration_s // interval_s):
        for _ in range(3):  # a failure ends a batch, and the desk starts the next one at once
            dispatch()
        desk.now_s += interval_s


@pytest.mark.parametrize("severity", ["warning", "critical"])
@pytest.mark.parametrize("outage_s", [40, 280, 600])
def test_refusal_of_whole_route_loses_no_line(sqlite_desk, pager, severity, outage_s):
    desk, pager.get_status_code = sqlite_desk, lambda line: 404
    desk.configure({"kind": "webhook", "url": pager.url})
    with desk.open_dispatchers() as dispatch:
        desk.apply_alerts(make_alert(severity=severity))
        dispatch()
        desk.apply_alerts(make_alert(severity=severity, state="resolved"))
        poll_dispatchers(desk, dispatch, outage_s, interval_s=40)
        pager.get_status_code = lambda line: 200
        poll_dispatchers(desk, dispatch, 6000, interval_s=2000)

    assert [line["state"] for line in pager.bodies] == ["firing", "resolved"]


def test_refused_line_does_not_delay_later_critical_line(desk, pager, caplog):
    pager.get_status_code = lambda line: 200 if line["severity"] == "critical" else 400
    desk.configure({"kind": "webhook", "url": pager.url})
    desk.apply_alerts(make_alert("a"), make_alert("a", severity="critical"))
    with desk.open_dispatchers() as dispatch:
        poll_dispatchers(desk, dispatch, 1, interval_s=1)

    assert ([line["severity"] for line in pager.bodies], get_route_status(desk).waiting) == (["critical"], 0)
    assert "deleted 1 refused lines of alert a" in caplog.text


@pytest.mark.parametrize(
    ("firing", "resolution"),
    [(make_exceedance(), "removed"), (make_alert(kind="wash", severity="info"), "cleared")],
)
def test_resolved_line_that_needs_no_request_does_not_discard_refused_line(
    sqlite_desk, service, firing, resolution
):
    desk = sqlite_desk
    fail_requests(service, 400)
    desk.configure(service.build_route(min_severity="info"))
    desk.apply_alerts(firing, structs.replace(firing, state="resolved", resolution=resolution))
    with desk.open_dispatchers() as dispatch:
        poll_dispatchers(desk, dispatch, 2000, interval_s=200)
        assert get_route_status(desk).error.startswith("refused permanently")
        del service.build_response
        poll_dispatchers(desk, dispatch, 4000, interval_s=2000)

    assert service.texts[0].startswith(f"[{firing.severity.upper()}]")


@pytest.mark.parametrize(
    ("status", "expected_counts"), [(400, (4, 1)), (302, (4, 1)), (503, (6, 0)), (408, (6, 0))]
)
def test_only_refusals_stop_and_expire(sqlite_desk, service, caplog, status, expected_counts):
    desk, attempts = sqlite_desk, fail_requests(service, status, body=f"No {service.url}".encode())
    desk.configure(service.build_route())
    desk.apply_alerts(make_alert())
    dispatch_hourly(desk, 6)
    assert "secret-token" not in caplog.text + get_route_status(desk).error
    assert desk.run_transaction(delete_expired_refusals) == 0

    desk.now_s += 7 * DAY_S

    assert (len(attempts), desk.run_transaction(delete_expired_refusals)) == expected_counts


@pytest.mark.parametrize("is_excluded", [False, True])
def test_proxy_variables_are_honoured(sqlite_desk, pager, receiver, monkeypatch, is_excluded):
    proxy = receiver.start()
    monkeypatch.setenv("http_proxy", f"http://desk:secret@127.0.0.1:{proxy.port}")
    monkeypatch.setenv("no_proxy", "127.0.0.1" if is_excluded else "other.invalid")
    sqlite_desk.configure({"kind": "webhook", "url": pager.url})
    sqlite_desk.apply_alerts(make_alert())
    sqlite_desk.dispatch_notifications()

    assert len(pager.requests) == is_excluded
    assert [(headers["Host"], headers["Proxy-Authorization"]) for headers, _ in proxy.requests] == (
        [] if is_excluded else [(f"127.0.0.1:{pager.port}", "Basic ZGVzazpzZWNyZXQ=")]
    )


def test_https_is_tunnelled_and_proxy_error_omits_secrets(sqlite_desk, pager, receiver, monkeypatch):
    monkeypatch.setenv("https_proxy", f"http://desk:hunter2@127.0.0.1:{receiver.start().port}")
    monkeypatch.setenv("no_proxy", "other.invalid")
    sqlite_desk.configure({"kind": "slack", "url": f"https://127.0.0.1:{pager.port}/hunter2"})
    sqlite_desk.apply_alerts(make_alert())
    sqlite_desk.dispatch_notifications()

    assert get_route_status(sqlite_desk).error == "the proxy returned HTTP status 501"  # it lacks CONNECT


def test_netrc_login_is_not_sent_to_receiver(sqlite_desk, pager, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("default login builder password hunter2\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    sqlite_desk.configure({"kind": "webhook", "url": pager.url})
    sqlite_desk.apply_alerts(make_alert())
    sqlite_desk.dispatch_notifications()

    assert [headers["Authorization"] for headers, _ in pager.requests] == [None]


def test_webhook_sends_custom_headers(sqlite_desk, pager, tmp_path):
    (tmp_path / "token").write_text("Bearer abc\n")
    headers = {"X-Team": "MCC", "content-type": "application/vnd.alert+json"}
    header_files = {"Authorization": str(tmp_path / "token")}
    sqlite_desk.configure(
        {"kind": "webhook", "url": pager.url, "headers": headers, "header_files": header_files}
    )
    sqlite_desk.apply_alerts(make_alert())
    sqlite_desk.dispatch_notifications()

    ((received, _),) = pager.requests
    assert (received["X-Team"], received["Authorization"]) == ("MCC", "Bearer abc")
    assert received.get_all("Content-Type") == ["application/vnd.alert+json"]
