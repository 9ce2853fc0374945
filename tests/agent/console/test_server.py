"""The console's pages and API, over HTTP."""

import csv
import io
import json
import re
import time
from datetime import date, datetime

import pytest

from enginewatch.agent.console.server import ENDPOINTS
from enginewatch.agent.desk.maintenance import WorkEntry, record_work
from enginewatch.agent.desk.status import HEARTBEAT_KEY
from enginewatch.agent.storage.database import set_bookmark
from enginewatch.errors import UserError
from enginewatch.processors.schema.events import UNKNOWN_CAUSE
from tests.agent.report.builders import make_alert
from tests.support.desk import START_S, make_exceedance, make_forecast, make_score_line

MARKUP_TEXT = '=<img src="x">'
VIEWER_TOKEN, CONTROLLER_TOKEN = "v" * 20, "c" * 20
USERS = [
    {"name": "lessor", "token": VIEWER_TOKEN},
    {"name": "mcc", "token": CONTROLLER_TOKEN, "role": "controller"},
]
PAGE_PATHS = (
    "/",
    "/alerts",
    "/alerts?all=true",
    "/alerts/a",
    "/handover",
    "/maintenance/1/correct",
    "/engines/1",
    "/engines/1/record.html",
    "/margins.html",
)
MARGIN_FIELDS = {
    "egt_margin_c": 41.0,
    "egt_margin_interval_c": [35.0, 47.0],
    "margin_out_date": "2027-05-01",
    "margin_out_interval": ["2027-01-01", None],
    "cycles_left": 1200.0,
    "cycles_left_interval": [900.0, None],
    "margin_basis": "12 take-offs",
}


def populate_desk(desk, aircraft="F-ONE", serial="697001"):
    desk.add_scores(*(make_score_line(day, aircraft, 1, serial, day, **MARGIN_FIELDS) for day in range(40)))
    desk.add_scores(*(make_score_line(day, aircraft, 2, "697002") for day in range(40)))
    desk.add_scores(make_score_line(39.5, aircraft, 1, serial, egt_c=[800, 820], phase=None))
    desk.apply_alerts(
        make_alert("a", aircraft, day=30, serial=serial),
        make_alert("w", aircraft, day=10, kind="wash", severity="info", serial=serial),
    )
    return desk


def make_auth_headers(token):
    return {"Authorization": f"Bearer {token}"}


def test_pages_escape_user_text_and_load_no_external_resources(desk, start_console):
    send_request = start_console(populate_desk(desk, MARKUP_TEXT, MARKUP_TEXT))
    send_request("/alerts/a/actions", data={"action": "comment", "who": MARKUP_TEXT, "text": MARKUP_TEXT})
    send_request(
        "/engines/1/maintenance",
        data={"kind": "wash", "date": "2026-01-09", "who": MARKUP_TEXT, "note": MARKUP_TEXT},
    )

    for path in (*PAGE_PATHS, f"/?q={MARKUP_TEXT}"):
        status, page, headers = send_request(path)
        assert (path, status, "<img" in page, "=&lt;img" in page) == (path, 200, False, True)
        assert not re.search(r'(src|href|action)="(\w+:)?//', page)
        assert "default-src 'none'" in headers["Content-Security-Policy"]
    for path in ("/margins.csv", "/engines/1/record.csv"):
        cells = {cell for row in csv.reader(io.StringIO(send_request(path)[1])) for cell in row}
        assert (f"'{MARKUP_TEXT}" in cells, MARKUP_TEXT in cells) == (True, False)


def test_engine_page_and_exports_follow_serial(desk, start_console):
    populate_desk(desk).add_scores(
        make_score_line(50, "F-TWO", 2, **MARGIN_FIELDS), make_score_line(50, "F-TWO", 1, "OTHER")
    )
    desk.apply_action("a", "close", "Blade tips worn.")
    dates = date(2027, 5, 1), date(2027, 1, 1), None
    desk.store_forecasts(make_forecast(3, zero_margin_date=dates, cycles_to_zero_margin=(1200, 900, None)))
    send_request = start_console(desk)

    page = send_request("/engines/1")[1]
    record = list(csv.DictReader(io.StringIO(send_request("/engines/1/record.csv")[1])))
    margins = list(csv.DictReader(io.StringIO(send_request("/margins.csv?q=697001")[1])))

    for expected_text in (
        "<h1>F-TWO engine 2",
        "F-ONE engine 1",
        "41 °C",
        "35 to 47",
        "2027-01-01 to later",
        "1,200 cycles",
        "820",
    ):
        assert expected_text in page
    assert re.findall(r'aria-label="(.*) over time', page) == [
        "EGT deviation",
        "Fuel flow deviation",
        "N2 deviation",
        "EGT margin",
    ]
    months = [(row["time"], row["aircraft"], row["reports"]) for row in record if row["record"] == "month"]
    assert months == [("2026-01", "F-ONE", "31"), ("2026-02", "F-ONE", "9"), ("2026-02", "F-TWO", "1")]
    assert (record[-1]["kind"], record[-1]["who"], record[-1]["text"]) == (
        "close",
        "night shift",
        "Blade tips worn.",
    )
    assert [(row["aircraft"], row["egt_margin_c"], row["egt_margin_low_c"]) for row in margins] == [
        ("F-TWO", "41.0", "35.0")
    ]


def test_alert_page_plots_phase_of_alert(desk, start_console):
    populate_desk(desk).add_scores(make_score_line(35.5, egt=60, phase="takeoff"))
    desk.apply_alerts(make_exceedance("x", day=35.5))
    send_request = start_console(desk)

    assert "take-off reports" in send_request("/alerts/x")[1]
    assert "cruise reports" in send_request("/alerts/a")[1]


def test_pages_omit_unknown_cause_and_show_margin_gain(desk, start_console):
    populate_desk(desk).add_scores(make_score_line(41, **MARGIN_FIELDS, egt_margin_loss_c=-15))
    desk.apply_alerts(make_exceedance("x", causes=UNKNOWN_CAUSE))
    send_request = start_console(desk)

    assert ["Likely cause" in send_request(f"/alerts/{name}")[1] for name in "ax"] == [True, False]
    assert "35 to 47; 15 °C gained" in send_request("/engines/1")[1]


def test_api_journals_actions_and_paginates(desk, start_console):
    send_request = start_console(populate_desk(desk))
    before_s = int(time.time())
    for action in ("acknowledge", "comment", "watch", "close"):
        status, body, _ = send_request(
            "/api/alerts/a/actions", json={"action": action, "who": "days", "text": action}
        )

    closed = json.loads(body)
    assert (status, closed["status"], closed["state"], closed["finding"]) == (
        200,
        "closed",
        "firing",
        "close",
    )
    assert [(entry["action"], entry["who"]) for entry in closed["journal"][::2]] == [
        ("warning", None),
        ("comment", "days"),
        ("close", "days"),
    ]
    assert datetime.fromisoformat(closed["journal"][-1]["time"]).timestamp() >= before_s
    assert [json.loads(send_request(f"/api/alerts{query}")[1])["total"] for query in ("", "?all=true")] == [
        0,
        2,
    ]
    second_page = json.loads(send_request("/api/engines?offset=1&limit=1")[1])
    assert (second_page["total"], [engine["serial"] for engine in second_page["engines"]]) == (2, ["697002"])


def test_backdated_wash_applies_to_sisters_and_confirms_detected_wash(desk, start_console):
    send_request = start_console(populate_desk(desk))
    initial_page = send_request("/engines/1")[1]
    assert "Recorded wash" not in initial_page

    send_request(
        "/engines/1/maintenance",
        data={"kind": "wash", "date": "2026-01-09", "who": "line", "all_engines": "true"},
    )

    assert "Recorded wash" in send_request("/engines/1")[1]
    (entry,) = json.loads(send_request("/api/engines/2")[1])["maintenance"]
    assert (entry["kind"], entry["time"], entry["who"]) == ("wash", "2026-01-09T00:00:00Z", "line")
    assert 'href="/maintenance.jsonl"' in initial_page
    events = list(map(json.loads, send_request("/maintenance.jsonl")[1].splitlines()))
    assert [(event["maintenance"], event["serial"], event["time"], event["after"]) for event in events] == [
        ("wash", serial, "2026-01-09T00:00:00Z", "2026-02-09T12:00:00Z") for serial in ("697001", "697002")
    ]


def test_removed_engine_is_unsafe_until_its_highest_peak_is_inspected(desk, start_console):
    desk.add_scores(make_score_line(0, health="safe"), make_score_line(2, serial="NEW", health="safe"))
    desk.apply_alerts(
        make_exceedance(count=3, peak=1060.0), make_exceedance(day=2, state="resolved", resolution="removed")
    )
    send_request = start_console(desk)
    closure = {"action": "close", "who": "mcc", "text": "No damage."}

    assert send_request("/api/alerts/x/actions", json=closure | {"peak": 955})[0] == 400
    engine = json.loads(send_request("/api/engines/1")[1])
    (open_alert,) = engine["open_alerts"]
    assert engine["health"] == "unsafe"
    assert [open_alert[name] for name in ("state", "count", "peak")] == ["firing", 3, 1060]
    for path in ("/alerts", "/alerts/x", "/engines/1"):
        assert "3 occurrences, peak 1,060" in send_request(path)[1]
    for path in ("/api/alerts/x", "/engines/1/record.csv"):
        assert "resolved" not in send_request(path)[1]

    assert (
        send_request("/alerts/x/actions", data=closure | {"peak": "1060.0", "is_confirmed": "true"})[0] == 303
    )
    assert json.loads(send_request("/api/engines/1")[1])["health"] == "safe"


def test_unknown_address_gives_error_page(sqlite_desk, start_console):
    status, page, _ = start_console(sqlite_desk)("/alert")

    assert (status, 'href="/alerts"' in page) == (404, True)


def test_invalid_request_returns_error_without_changing_state(desk, start_console):
    send_request = start_console(populate_desk(desk))
    actions_path, maintenance_path = "/api/alerts/a/actions", "/api/engines/1/maintenance"
    for path, options, status, expected_text in (
        ("/api/engines/99", {}, 404, "no such engine"),
        ("/api/engines/F-ONE", {}, 404, "no GET"),
        (actions_path, {}, 404, "no GET"),
        (actions_path, {"data": io.BytesIO(b" " * (2 << 20))}, 400, "too large"),
        ("/api/engines?limit=0", {}, 400, "`limit` in the address must be a whole number from 1 to 1,000"),
        ("/api/alerts?severity=high", {}, 400, "one of critical, info, warning"),
        ("/api/engines?q=%00", {}, 400, "`q`"),
        ("/api/alerts/b/actions", {"json": {"action": "watch", "who": "x"}}, 404, "no such alert"),
        (actions_path, {"json": {"action": "acknowledge"}}, 400, "`who`"),
        (actions_path, {"json": {"action": "delete", "who": "x"}}, 400, "action"),
        (actions_path, {"json": {"action": "close", "who": "x", "text": " "}}, 400, "what was found"),
        (actions_path, {"data": b"[1"}, 400, "cannot be read"),
        (maintenance_path, {"json": {"kind": "wash", "date": "2999-01-01", "who": "x"}}, 400, "today"),
    ):
        response = send_request(path, **options)
        assert (response[0], expected_text in json.loads(response[1])["error"]) == (status, True), response
    assert desk.get_case("a").status == "new"


@pytest.mark.parametrize("headers", [{"Host": "mcc.example"}, {"X-Forwarded-For": "192.0.2.1"}])
def test_console_without_tokens_rejects_non_loopback_request(sqlite_desk, start_console, headers):
    send_request = start_console(sqlite_desk)

    assert (send_request("/")[0], send_request("/", headers=headers)[0]) == (200, 403)


@pytest.mark.parametrize(
    "headers", [{"Origin": "https://other.example"}, {"Origin": "null"}, {"Sec-Fetch-Site": "same-site"}]
)
def test_cross_site_write_is_rejected(sqlite_desk, start_console, headers):
    send_request = start_console(populate_desk(sqlite_desk))

    assert (
        send_request("/alerts/a/actions", data={"action": "acknowledge", "who": "x"}, headers=headers)[0]
        == 403
    )
    assert sqlite_desk.get_case("a").status == "new"


def test_endpoints_require_token_and_writes_require_controller(sqlite_desk, start_console):
    send_request = start_console(populate_desk(sqlite_desk), USERS)
    sqlite_desk.run_transaction(record_work, 1, WorkEntry("wash", START_S, "", "line"))
    sqlite_desk.update_forecasts()
    for method, pattern, _ in ENDPOINTS:
        path = re.sub(
            r"\{alert.*?\}", "a", re.sub(r"\{format.*?\}", "csv", re.sub(r"\{engine.*?\}\}", "1", pattern))
        )
        path = re.sub(r"\{work.*", "1/void", re.sub(r"\{file.*", "plan.html", path))
        body = {"json": {}} if method == "POST" else {}
        statuses = [
            send_request(path, headers=make_auth_headers(token), **body)[0]
            for token in ("", "wrong", VIEWER_TOKEN)
        ]
        assert (path, statuses) == (path, [401, 401, 403 if body else 200])
    assert "Acknowledge" not in send_request("/alerts/a", headers=make_auth_headers(VIEWER_TOKEN))[1]

    send_request(
        "/api/alerts/a/actions",
        json={"action": "acknowledge", "who": "another"},
        headers=make_auth_headers(CONTROLLER_TOKEN),
    )

    assert sqlite_desk.get_case("a").acknowledged_by == "mcc"


def test_login_redirects_only_to_local_path(sqlite_desk, start_console):
    send_request = start_console(populate_desk(sqlite_desk), USERS)
    assert 'name="next" value="/alerts/a"' in send_request("/alerts/a")[1]
    status, login_page, _ = send_request("/login", data={"token": "wrong", "next": "/?q=North+Air"})
    assert (status, "not known" in login_page, 'name="next" value="/?q=North+Air"' in login_page) == (
        401,
        True,
        True,
    )

    responses = [
        send_request("/login", data={"token": VIEWER_TOKEN, "next": next_path})[2]
        for next_path in ("/alerts/a", "//x.example", "/\\x.example")
    ]

    assert [response["Location"] for response in responses] == ["/alerts/a", "/x.example", "/%5Cx.example"]
    assert VIEWER_TOKEN not in responses[0]["Set-Cookie"]
    assert (send_request("/")[0], send_request("/logout", data={"": ""})[0], send_request("/")[0]) == (
        200,
        303,
        401,
    )


def test_short_token_is_rejected_at_startup(sqlite_desk, start_console):
    with pytest.raises(UserError, match="under 20 characters"):
        start_console(sqlite_desk, [{"name": "mcc", "token": "secret"}])


def test_page_shows_route_failure_and_stopped_desk(sqlite_desk, start_console, receiver):
    sqlite_desk.configure({"kind": "webhook", "url": receiver.url})
    sqlite_desk.apply_alerts(make_exceedance())
    sqlite_desk.dispatch_notifications()
    with sqlite_desk.database.begin_transaction() as connection:
        set_bookmark(connection, HEARTBEAT_KEY, [time.time() - 600, 0])

    page = start_console(sqlite_desk)("/")[1]

    assert "is failing: cannot connect" in page
    assert "The desk has been stopped" in page
