"""A controller's jobs in Chromium, at both widths and on both databases."""

import itertools
import json
import time
from datetime import UTC, datetime

import pytest
from playwright.sync_api import expect
from sqlalchemy import update

from enginewatch.agent.storage.schema import sessions
from tests.agent.report.builders import make_alert
from tests.support.broker import wait_until
from tests.support.console import TOKENS, assert_fits_viewport, call_in_thread, parametrize_console
from tests.support.deployment import limit_message_size, suspend_broker
from tests.support.desk import make_case_line, make_exceedance
from tests.support.traffic import make_report_line

MIN_SUMMARY_WIDTH_PX = 280
MAX_MESSAGE_BYTES = 1_000_000

_aircraft_numbers = itertools.count(100)


@pytest.fixture
def aircraft(console):
    """A registration that no other test uses."""
    console.desk.now_s = time.time()
    return f"W-{next(_aircraft_numbers)}"


def click_button(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def submit_action(page, name, text):
    page.get_by_label("Comment, finding or reason").fill(text)
    click_button(page, name)


def post_action(console, alert_id, action, text=""):
    assert console.get_json(f"/api/alerts/{alert_id}/actions", {"action": action, "text": text})


@parametrize_console(("sqlite", "desktop"), ("postgresql", "phone"))
def test_inspection_is_closed_after_confirmation_and_reopened(console, page, aircraft):
    console.desk.apply_alerts(
        make_exceedance(aircraft, aircraft=aircraft, serial=aircraft, count=1, peak=990.0)
    )
    status, buttons = page.locator("#alert-status"), page.locator(".buttons button")
    page.goto(f"/alerts/{aircraft}")

    submit_action(page, "Close with this finding", "Blades intact.")
    expect(page.get_by_label("What was confirmed")).to_have_accessible_description(
        "Choose the component that was confirmed, or no fault found."
    )
    page.get_by_label("What was confirmed").select_option("no fault found")
    page.get_by_role("button", name="Close with this finding").dblclick()
    expect(page.locator("#alert-form")).to_contain_text("1 occurrence, peak 990")
    assert_fits_viewport(page)
    assert console.desk.get_case(aircraft).is_open
    click_button(page, "Yes, record the inspection")
    expect(status).to_have_text("closed (night shift)")
    expect(buttons).to_have_text(["Comment", "Reopen"])
    expect(page.get_by_label("What was confirmed")).to_be_hidden()
    expect(page.get_by_label("Comment, finding or reason")).to_have_value("")

    submit_action(page, "Reopen", "Wrong engine.")

    expect(status).to_have_text("new")
    expect(page.locator(".journal .text")).to_contain_text(
        ["no fault found. Blades intact.", "Wrong engine."]
    )


@parametrize_console(("sqlite", "phone"), ("postgresql", "desktop"))
def test_list_and_buttons_update_while_text_is_selected_or_typed(console, page, aircraft):
    console.desk.apply_alerts(make_case_line(aircraft, aircraft=aircraft, serial=aircraft))
    console.desk.apply_action(aircraft, "acknowledge")
    page.goto("/alerts")
    page.get_by_label("Kind").select_option("vibration")
    page.get_by_label("Search").fill(aircraft)
    click_button(page, "Filter")
    expect(page.locator(".subject a")).to_have_text([f"{aircraft} engine 1: foreign object damage"])
    assert page.locator(".alerts .text").bounding_box()["width"] > MIN_SUMMARY_WIDTH_PX
    assert_fits_viewport(page)
    page.locator(".alerts .text small").select_text()

    post_action(console, aircraft, "watch")
    console.desk.apply_alerts(
        make_alert(
            f"{aircraft}b",
            aircraft,
            2,
            kind="vibration",
            severity="critical",
            serial=None,
            time=datetime.now(UTC),
        )
    )
    console.desk.now_s += 1800
    console.desk.run_transaction(console.desk.alert_service.escalate_overdue_cases)

    expect(page.locator(".state")).to_contain_text(["new escalated", "on watch day shift put it on watch"])
    assert page.evaluate("getSelection().toString()").startswith("One case: trend shift")
    page.get_by_role("link", name="foreign object damage").click()
    expect(page.locator("#alert-status")).to_have_text("on watch (day shift)")
    expect(page.locator("#related-findings p")).to_contain_text(["EGT is up", "Fan vibration is up"])
    page.get_by_label("Comment, finding or reason").fill("Half a sentence")
    post_action(console, aircraft, "close", "Bird strike.")
    expect(page.locator(".buttons button")).to_have_text(["Comment", "Reopen"])
    expect(page.get_by_label("Comment, finding or reason")).to_have_value("Half a sentence")


@parametrize_console(("sqlite", "desktop"), ("postgresql", "phone"))
def test_uplift_is_recorded_once_then_corrected_and_voided(console, page, aircraft):
    page.goto(f"/engines/{console.find_engine_id('T-4')}")
    rows = page.locator("[id^=work-] .text", has_text=aircraft).locator("..")
    page.get_by_label("Work done").select_option("oil uplift")
    page.get_by_label("Note").fill(aircraft)
    page.get_by_label("Oil added").fill("two")
    click_button(page, "Record")
    expect(page.get_by_label("Oil added")).to_have_accessible_description(
        "Enter the oil added, from 0 to 200 US quarts."
    )

    page.get_by_label("Oil added").fill("20")
    page.get_by_role("button", name="Record", exact=True).dblclick()
    expect(page.locator(".form-error")).to_be_hidden()  # the page has reloaded
    rows.get_by_role("link", name="Correct").click()
    page.get_by_label("Oil added").fill("2")
    page.get_by_label("What was wrong").fill("Typing error.")
    assert_fits_viewport(page)
    click_button(page, "Save the correction")
    rows.get_by_role("link", name="Void").click()
    page.get_by_label("What was wrong").fill("Wrong engine.")
    click_button(page, "Void this record")

    expect(rows).to_contain_text(["Typing error.", "Wrong engine."])
    expect(rows).to_have_class(["voided", "voided"])
    assert console.desk.get_events("maintenance", "quantity_qt", "note")[-4:] == [
        ("oil_uplift", 20, aircraft),
        ("void", None, "Typing error."),
        ("oil_uplift", 2, aircraft),
        ("void", None, "Wrong engine."),
    ]


@parametrize_console(("sqlite", "phone"), ("postgresql", "desktop"))
def test_typed_text_survives_expiry_and_logout(console, page, aircraft):
    console.desk.apply_alerts(make_alert(aircraft, aircraft, serial=aircraft))
    page.goto(path := f"/alerts/{aircraft}")
    comment = page.get_by_label("Comment, finding or reason")
    comment.fill("Half a sentence")

    def log_in(name):
        page.get_by_label("Access token").fill(TOKENS[name])
        click_button(page, "Log in")
        expect(page.get_by_role("button", name=f"Log out {name}")).to_be_visible()
        expect(page).to_have_url(path)

    with console.desk.database.begin_transaction() as connection:
        connection.execute(update(sessions).values(expires_s=time.time()))
    expect(page.locator("#logged-out")).to_be_visible()
    click_button(page, "Comment")
    log_in("night shift")
    expect(comment).to_have_value("Half a sentence")
    for name, expected_text in (("day shift", ""), ("night shift", "Half a sentence")):
        page.get_by_role("button", name="Log out").click()
        log_in(name)
        expect(comment).to_have_value(expected_text)


@parametrize_console(("sqlite", "desktop"), ("postgresql", "phone"))
def test_handover_and_hit_rate_show_the_shifts_work(console, page, aircraft):
    ids = {name: f"{aircraft}{name}" for name in ("new", "on_watch", "all")}
    console.desk.apply_alerts(
        *(
            make_case_line(id, aircraft=aircraft, serial=aircraft, time=datetime.now(UTC))
            for id in ids.values()
        )
    )
    post_action(console, ids["on_watch"], "watch", "Borescope booked.")
    console.desk.apply_action(ids["all"], "close", "Blade bent.", component="fan")

    page.goto("/handover")

    for section, expected_text in (
        ("new", "this shift"),
        ("on_watch", "Borescope booked."),
        ("all", "Finding: fan. Blade bent."),
    ):
        expect(page.locator(f"#section-{section} #alert-{ids[section]}")).to_contain_text(expected_text)
    expect(page.locator("#section-inspection_due")).to_contain_text("T-3 engine 1: exceedance")
    assert_fits_viewport(page)
    page.goto("/hit-rate")
    expect(page.locator("tr", has=page.locator("b", has_text="fan")).locator(".number")).to_contain_text(
        ["100%", "100%"]
    )
    assert_fits_viewport(page)


@parametrize_console(("postgresql", "desktop"))
def test_reopening_makes_engine_unsafe_in_monitor_and_reaches_route(console, page, aircraft):
    report_numbers = itertools.count()

    def score_report(egt_c=616.0):
        wait_until(lambda: not console.get_json("/api/status")["pending_maintenance_events"], "the monitor")
        console.publish_lines(make_report_line(aircraft, next(report_numbers), egt_c))
        call_in_thread(console.deployment.wait_until_drained)
        scores = map(json.loads, call_in_thread(console.deployment.read_values, "scores"))
        return [each["health"] for each in scores if each["serial"] == f"{aircraft}-1"][-1] == "unsafe"

    is_unsafe = [score_report(990.0)]
    page.goto(f"/alerts?q={aircraft}")
    page.get_by_role("link", name="exceedance").click()
    alert_id = page.url.rpartition("/")[2]
    post_action(console, alert_id, "close", "No damage.")
    is_unsafe.append(score_report())
    submit_action(page, "Reopen", "Wrong engine.")
    expect(page.locator("#alert-status")).to_have_text("new")
    is_unsafe.append(score_report())
    post_action(console, alert_id, "close", "Inspected now.")
    is_unsafe.append(score_report())

    def list_occasions():
        requests = [(headers, json.loads(body)) for headers, body in console.pager.requests]
        return [headers["Enginewatch-Occasion"] for headers, line in requests if line["id"] == alert_id]

    wait_until(lambda: len(list_occasions()) >= 4, "the notifications")
    assert is_unsafe == [True, False, True, False]
    assert list_occasions() == ["alert", "closure", "reopening", "closure"]


@parametrize_console(("postgresql", "phone"))
def test_banner_shows_stalled_monitor_and_broker_until_they_recover(console, page, aircraft):
    page.goto(f"/alerts?q={aircraft}")
    banners = page.locator("#monitor-stalled, #broker-stalled")
    expect(banners).to_have_count(0)

    call_in_thread(limit_message_size, console.deployment, "scores", 100)
    try:
        console.publish_lines(make_report_line(aircraft, 0, 990.0))
        expect(page.locator("#monitor-stalled")).to_be_visible()
    finally:
        call_in_thread(limit_message_size, console.deployment, "scores", MAX_MESSAGE_BYTES)
    with suspend_broker(console.broker):
        expect(page.locator("#broker-stalled")).to_be_visible()

    expect(banners).to_have_count(0)
    expect(page.get_by_role("link", name="exceedance")).to_be_visible()
