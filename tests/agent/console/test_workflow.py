"""Filters, corrections, idempotency and logins, over HTTP."""

import csv
import io
import json
import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from unittest import mock

import pytest
from msgspec import structs

from enginewatch.agent.console.access import SESSION_COOKIE
from enginewatch.agent.console.handover import load_handover
from enginewatch.agent.storage.database import Database, build_database_url
from enginewatch.agent.storage.sessions import register_submission
from enginewatch.processors.schema.units import DAY_S
from tests.agent.report.builders import make_alert
from tests.support.desk import make_case_line, make_exceedance, make_score_line

USER = {"name": "mcc", "token": "c" * 20, "role": "controller"}
WASH = {"kind": "wash", "date": "2026-01-09", "who": "line"}


def add_twin(desk):
    """Add F-ONE for 30 days. Its engine 2, which has id 2, is replaced by id 3 on day 20."""
    for day in range(30):
        desk.add_scores(
            make_score_line(day), make_score_line(day, position=2, serial="OLD" if day < 20 else "NEW")
        )
    return desk


def get_json(send_request, path, **options):
    return json.loads(send_request(path, **options)[1])


def log_in(send_request):
    cookie = send_request("/login", data={"token": USER["token"]})[2]["Set-Cookie"].partition(";")[0]
    assert cookie.startswith(SESSION_COOKIE)
    return {"Cookie": cookie}


def test_alert_filters_select_by_status_severity_and_kind(desk, start_console):
    desk.apply_alerts(make_exceedance("x"), make_case_line("case"), make_alert("info", severity="info"))
    desk.apply_alerts(
        *map(make_alert, ("ack", "watch", "closed", "ended")), make_alert("ended", state="resolved")
    )
    desk.apply_alerts(structs.replace(make_case_line("case"), findings=make_case_line().findings[:1]))
    for alert_id, action in (("ack", "acknowledge"), ("watch", "watch"), ("closed", "close")):
        desk.apply_action(alert_id, action, "Text.")
    desk.now_s += 3600
    desk.run_transaction(desk.alert_service.escalate_overdue_cases)
    send_request = start_console(desk)
    expected_ids = {
        "status=&severity=&kind=": {"x", "case", "ack", "watch"},
        "status=new": {"x", "case"},
        "status=acknowledged": {"ack"},
        "status=on_watch": {"watch"},
        "status=escalated": {"x"},
        "status=inspection_due": {"x"},
        "status=closed": {"closed"},
        "status=resolved": {"ended"},
        "status=all&severity=info": {"info"},
        "status=new&severity=warning": {"case"},
        "kind=vibration": {"case"},  # that finding has cleared
        "kind=exceedance&q=F-TWO": set(),
        "kind=%25": set(),
    }

    actual_ids = {
        query: {alert["id"] for alert in get_json(send_request, f"/api/alerts?{query}")["alerts"]}
        for query in expected_ids
    }

    assert actual_ids == expected_ids
    assert (
        "status=new&amp;severity=&amp;kind=&amp;q=&amp;limit=1&amp;offset=1"
        in (send_request("/alerts?status=new&limit=1")[1])
    )


def test_work_applies_to_sisters_of_its_date_and_correction_keeps_original(desk, start_console):
    send_request = start_console(add_twin(desk))
    send_request("/api/engines/1/maintenance", json=WASH | {"all_engines": True})
    correction = WASH | {"date": "2026-01-25", "all_engines": True, "reason": "Wrong day.", "who": "mcc"}

    engine = get_json(send_request, "/api/maintenance/1/correct", json=correction)

    (corrected,), (original,) = engine["maintenance"], engine["voided_maintenance"]
    assert (corrected["time"], corrected["replaces"]) == ("2026-01-25T00:00:00Z", original["id"])
    assert [original[name] for name in ("who", "voided_by", "void_reason")] == ["line", "mcc", "Wrong day."]
    (first_id,), (second_id,), *_ = desk.get_events("id")
    assert desk.get_events("maintenance", "serial", "voids") == [
        ("wash", "697001", None),
        ("wash", "OLD", None),
        ("void", "697001", first_id),
        ("wash", "697001", None),
        ("void", "OLD", second_id),
        ("wash", "NEW", None),
    ]
    record = csv.DictReader(io.StringIO(send_request("/engines/2/record.csv")[1]))
    assert [row["record"] for row in record if row["kind"] == "wash"] == ["voided_maintenance", "void"]
    assert send_request("/api/maintenance/1/correct", json=correction)[0] == 400


def test_corrected_note_queues_no_event_and_can_be_voided(sqlite_desk, start_console):
    send_request = start_console(add_twin(sqlite_desk))
    uplift = WASH | {"kind": "oil_uplift", "time": "14:30", "quantity_qt": 2, "flight_hours": 7.5}
    send_request("/api/engines/1/maintenance", json=uplift | {"all_engines": True})
    send_request("/api/maintenance/1/correct", json=uplift | {"note": "Two cans.", "reason": "No note."})

    engine = get_json(send_request, "/api/maintenance/3/void", json={"reason": "Wrong engine.", "who": "mcc"})

    (event_id, event_time), *_ = sqlite_desk.get_events("id", "time")
    assert (engine["maintenance"], len(engine["voided_maintenance"]), event_time.hour) == ([], 2, 14)
    assert sqlite_desk.get_events("maintenance", "position", "quantity_qt", "flight_hours", "voids") == [
        ("oil_uplift", 1, 2.0, 7.5, None),
        ("oil_uplift", 2, 2.0, 7.5, None),
        ("void", 1, None, None, event_id),
    ]


def test_request_with_same_key_and_content_is_applied_once_across_consoles(desk, start_console):
    add_twin(desk).apply_alerts(make_alert())
    closure = {"action": "close", "who": "mcc", "text": "Probe replaced.", "request_id": "k"}

    for send_request in (start_console(desk), start_console(desk)):
        assert send_request("/alerts/a/actions", data=closure)[0] == 303
        for key, kind in (("1", "wash"), ("1", "repair"), ("2", "wash")):
            send_request(
                "/api/engines/1/maintenance", json=WASH | {"kind": kind}, headers={"Idempotency-Key": key}
            )

    assert desk.get_events("maintenance") == [("finding",), ("wash",), ("repair",), ("wash",)]


def test_concurrent_submissions_register_once(desk, database_setting, tmp_path):
    def register_key(_):
        database = Database(build_database_url(database_setting, tmp_path / "desk.sqlite"))
        with closing(database), database.begin_transaction() as connection:
            return register_submission(connection, "k", desk.now_s)

    with ThreadPoolExecutor(4) as executor:
        assert sorted(executor.map(register_key, range(4))) == [False, False, False, True]


@pytest.mark.parametrize(
    ("path", "values", "expected_fields"),
    [
        ("/engines/1/maintenance", {"kind": "", "date": "9 Jan", "time": "25:00"}, ["kind", "date", "time"]),
        ("/engines/1/maintenance", WASH | {"kind": "oil_uplift"}, ["quantity_qt"]),
        (
            "/engines/1/maintenance",
            WASH | {"quantity_qt": "nan", "flight_hours": 0},
            ["quantity_qt", "flight_hours"],
        ),
        ("/engines/1/maintenance", WASH | {"who": " "}, ["who"]),
        ("/maintenance/1/void", {"who": "mcc", "reason": " "}, ["reason"]),
        ("/maintenance/1/correct", WASH, ["reason"]),
        (
            "/alerts/a/actions",
            {"action": "close", "who": "mcc", "text": "Seen.", "component": ""},
            ["component"],
        ),
        ("/alerts/a/actions", {"action": "comment", "who": "mcc", "text": "x" * 4001}, ["text"]),
    ],
)
def test_invalid_form_is_returned_with_errors_at_its_fields(
    sqlite_desk, start_console, path, values, expected_fields
):
    send_request = start_console(add_twin(sqlite_desk))
    sqlite_desk.apply_alerts(make_alert())
    send_request("/api/engines/1/maintenance", json=WASH)

    status, page, _ = send_request(path, data=values)

    assert (status, re.findall(r'<p id="error-(\w+)"', page)) == (400, expected_fields)
    assert all(str(value) in page for value in values.values())
    assert len(sqlite_desk.get_events("id")) == 1


def test_closure_is_refused_after_an_unseen_occurrence(sqlite_desk, start_console):
    sqlite_desk.apply_alerts(make_exceedance(count=2, lowest=8.0))
    send_request = start_console(sqlite_desk)
    closure = {"action": "close", "who": "mcc", "text": "No damage."}

    statuses = [
        send_request("/api/alerts/x/actions", json=closure | {"count": count, "lowest": lowest})[0]
        for count, lowest in ((1, 8), (2, 9), (2, 8))
    ]

    assert statuses == [400, 400, 200]


def test_printable_record_keeps_first_comment_and_state_of_info_alert(sqlite_desk, start_console):
    wash = {"kind": "wash", "severity": "info", "summary": "Probable wash."}
    add_twin(sqlite_desk).apply_alerts(
        make_alert("i", day=1, severity="info"), make_alert("w", day=2, **wash)
    )
    sqlite_desk.apply_alerts(make_alert("w", day=2, state="resolved", resolution="event", **wash))
    sqlite_desk.apply_action("i", "comment", "First comment.")

    page = start_console(sqlite_desk)("/engines/1/record.html")[1]

    assert re.findall(r'</h3><span class="note">(\w+)', page) == ["firing", "resolved"]
    assert (page.count("First comment."), page.count("Probable wash.")) == (1, 1)


def test_session_ends_on_every_console_at_logout_expiry_and_token_change(desk, start_console):
    first, second = start_console(desk, [USER]), start_console(desk, [USER])
    logged_out, other = (log_in(start_console(desk, [USER], session_lifetime_h=2)) for _ in range(2))
    assert second("/alerts", headers=logged_out)[0] == 200

    second("/logout", data={"": ""}, headers=logged_out)

    assert [first("/alerts", headers=cookie)[0] for cookie in (logged_out, other)] == [401, 200]
    assert start_console(desk, [USER | {"token": "x" * 20}])("/alerts", headers=other)[0] == 401
    for hours, expected_status in ((1.9, 200), (2.1, 401)):
        with mock.patch("enginewatch.agent.console.access.time") as clock:
            clock.time.return_value = time.time() + 3600 * hours
            assert second("/alerts", headers=other)[0] == expected_status


def test_hit_rate_period_ignores_alert_dated_in_the_future(sqlite_desk, start_console):
    sqlite_desk.apply_alerts(make_alert(), make_alert("stray", day=40_000))
    sqlite_desk.apply_action("a", "close", "Blade tips worn.", component="hpt")

    assert "<b>100%</b> fault confirmed" in start_console(sqlite_desk)("/hit-rate")[1]


def test_handover_lists_only_alerts_that_ended_during_shift(desk):
    desk.apply_alerts(*map(make_alert, ("commented", "revised", "closed", "resolved", "delayed")))
    desk.apply_alerts(make_alert("stray"), make_alert("stray", day=400, state="resolved"))
    for alert_id in ("commented", "revised"):
        desk.apply_action(alert_id, "close", "Probe replaced.")
    start_s = desk.now_s + DAY_S
    desk.now_s += 3 * DAY_S
    desk.apply_action("commented", "comment", "The probe failed its bench test.")
    desk.apply_action("closed", "close", "Probe replaced.")
    desk.apply_alerts(make_alert("revised", day=2), make_alert("resolved", day=2, state="resolved"))
    desk.apply_alerts(make_alert("delayed", day=0.1, state="resolved"))  # its report predates the shift

    section = desk.run_query(load_handover, start_s).ended_section

    assert {alert.line.id for alert in section.alerts} == {"closed", "resolved", "delayed"}
