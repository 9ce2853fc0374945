"""The Slack, Teams and PagerDuty routes, against stand-ins that enforce each service's schema."""

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from enginewatch.agent.cli.app import app
from enginewatch.agent.config.settings import load_settings
from enginewatch.agent.desk.digest import enqueue_digests
from enginewatch.errors import UserError
from enginewatch.processors.schema.fleet import Fleet, FleetAircraft
from tests.agent.report.builders import make_alert
from tests.support.desk import make_case_line, make_exceedance
from tests.support.servers import write_routes
from tests.support.services import ROUTING_KEY

MARKUP = "<!channel> *a* _b_ [c](https://example.com) <b>&amp; :fire: {{DATE(2026-01-01T00:00:00Z)}}"
REPEATED_TEXT = st.builds(
    lambda unit, count: "x" + unit * count,
    st.text('a &<"\n,é😀\x01', min_size=1, max_size=3),
    st.sampled_from([1, 140, 3000, 40_000]),
)


def test_message_is_readable_and_links_to_alert(sqlite_desk, service):
    fleet = Fleet({"F-ONE": FleetAircraft(operator="North Air")})
    sqlite_desk.configure(service.build_route(), console_url="https://mcc.example", fleet=fleet)
    sqlite_desk.apply_alerts(make_exceedance(count=2, peak=1060.0))
    sqlite_desk.dispatch_notifications()

    (text,) = service.texts
    assert text.startswith("[CRITICAL] F-ONE engine 1: exceedance")
    for expected in ("EGT reached 990 °C.", "2 occurrences, peak 1,060", "Borescope", "697001", "North Air"):
        assert expected in text
    assert (service.links, service.violations) == (["https://mcc.example/alerts/x"], [])


def test_markup_in_user_text_is_displayed_literally(sqlite_desk, service):
    sqlite_desk.configure(service.build_route())
    sqlite_desk.apply_alerts(make_alert(aircraft="<@U1>", summary=MARKUP, serial=MARKUP))
    sqlite_desk.dispatch_notifications()

    assert (service.violations, service.links) == ([], [])
    assert "<@U1> engine 1" in service.texts[0]
    assert f"Serial: {MARKUP}" in service.texts[0]


@settings(max_examples=12, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(text=REPEATED_TEXT)
@example(text="x\n" * 40_000)
@example(text="😀" * 40_000)
def test_text_of_any_length_fits_service_limits(sqlite_desk, service, text):
    alert_id, message_count = f"{len(service.texts)}-{'i' * 300}", len(service.texts)
    sqlite_desk.configure(service.build_route(), console_url=f"https://mcc.example/{'p' * 1600}")
    sqlite_desk.apply_alerts(
        make_exceedance(alert_id, aircraft=text[:500], summary=text, advice=text, serial=text[:2000])
    )
    sqlite_desk.dispatch_notifications()

    assert (service.violations, len(service.texts)) == ([], message_count + 1)


def test_chat_reports_life_cycle_closure_finding_and_digest(sqlite_desk, slack):
    desk = sqlite_desk
    desk.configure(slack.build_route(digest_at="07:00", min_severity="info"))
    desk.run_transaction(enqueue_digests, desk.alert_service)
    desk.apply_alerts(make_exceedance(), make_exceedance(state="resolved"))
    desk.apply_action("x", "acknowledge")
    desk.apply_action("x", "close", "Two blades cracked: remove the engine.")
    desk.dispatch_notifications()
    desk.apply_alerts(*(make_alert(kind="wash", severity="info", state=s) for s in ("firing", "resolved")))
    desk.now_s += 86_400
    desk.dispatch_notifications()
    desk.run_transaction(enqueue_digests, desk.alert_service)
    desk.dispatch_notifications()

    statuses = [text[1:].partition("]")[0] for text in slack.texts]
    assert statuses == ["CRITICAL", "STILL OPEN", "CLOSED", "INFO", "DIGEST"]
    assert "Two blades cracked: remove the engine." in slack.texts[2]
    assert "No action" not in slack.texts[2]


def test_pagerduty_triggers_acknowledges_and_resolves_under_one_key(desk, pagerduty, pager):
    desk.configure(pagerduty.build_route(), {"kind": "webhook", "url": pager.url})
    desk.apply_alerts(make_exceedance())
    desk.apply_action("x", "acknowledge")
    desk.apply_action("x", "watch")
    desk.apply_alerts(make_exceedance(state="resolved"))
    desk.dispatch_notifications()
    assert pagerduty.incidents == {"x": "acknowledged"}  # the inspection is still due

    desk.apply_action("x", "close", "No damage.")
    desk.dispatch_notifications()

    assert [(event["event_action"], event["dedup_key"]) for event in pagerduty.bodies] == [
        ("trigger", "x"),
        ("acknowledge", "x"),
        ("resolve", "x"),
    ]
    assert [headers["Enginewatch-Occasion"] for headers, _ in pager.requests] == ["alert", "alert", "closure"]


@pytest.mark.parametrize(
    ("first", "update", "expected_page_count"),
    [
        (make_alert("x"), make_alert("x", severity="critical"), 2),
        (make_exceedance(count=1, peak=960.0), make_exceedance(count=2, peak=1020.0), 2),
        (make_exceedance(count=1, lowest=12.0), make_exceedance(count=2, lowest=0.0), 2),
        (make_alert("x"), make_case_line("x"), 2),
        (make_alert("x"), make_alert("x", summary="It now looks like a leak."), 1),
    ],
)
def test_pagerduty_pages_again_only_if_acknowledged_alert_worsens(
    sqlite_desk, pagerduty, first, update, expected_page_count
):
    sqlite_desk.configure(pagerduty.build_route())
    sqlite_desk.apply_alerts(first)
    sqlite_desk.apply_action("x", "acknowledge")
    sqlite_desk.apply_alerts(update)
    sqlite_desk.dispatch_notifications()

    assert len(pagerduty.texts) == expected_page_count
    assert pagerduty.incidents == {"x": "triggered" if expected_page_count == 2 else "acknowledged"}


def test_route_test_command_reads_secret_files_and_reports_refusal(tmp_path, slack, pagerduty):
    (tmp_path / "url").write_text(f"\ufeff{slack.url} \r\n")
    (tmp_path / "key").write_text(f"{ROUTING_KEY}\n")
    config = write_routes(
        tmp_path,
        {"kind": "slack", "url_file": str(tmp_path / "url")},
        {"kind": "pagerduty", "url": pagerduty.url, "routing_key_file": str(tmp_path / "key")},
        pagerduty.build_route(routing_key="hunter2"),
    )

    result = CliRunner().invoke(app, ["test-route", "--config", str(config)])

    assert result.stdout == "slack: delivered\npagerduty: delivered\n"
    assert str(result.exception).startswith("pagerduty-2: refused permanently: ")
    assert "hunter2" not in str(result.exception)
    assert [text[:6] for text in slack.texts + pagerduty.texts] == ["[TEST]"] * 2


@pytest.mark.parametrize("content", ["", "hunter2", "https://example.com/a\nhunter2"])
def test_invalid_url_file_error_names_file_and_omits_content(tmp_path, content):
    (tmp_path / "url").write_text(content)
    (route,) = load_settings({"routes": [{"kind": "teams", "url_file": str(tmp_path / "url")}]}).routes

    with pytest.raises(UserError, match=str(tmp_path / "url")) as raised:
        route.read_url()

    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("route", "expected_pattern"),
    [
        ({"kind": "slack"}, "url or url_file"),
        ({"kind": "teams", "url": "example.com/hunter2"}, "https://"),
        ({"kind": "pagerduty"}, "routing_key or routing_key_file"),
        ({"kind": "pagerduty", "routing_key": "hunter2", "digest_at": "07:00"}, "digest_at"),
        ({"kind": "alertmanager", "url": "http://a", "group_storms": True}, "group_by"),
        ({"kind": "webhook", "url": "http://a", "headers": {"Key: hunter2": ""}}, "header's name"),
        ({"kind": "webhook", "url": "http://a", "headers": {"Key": "hunter2\r\nB: c"}}, "control character"),
        ({"kind": "webhook", "url": "http://a", "header_files": {"enginewatch-open": "a"}}, "is set by"),
        ({"kind": "webhook", "url": "http://u:hunter2@a", "headers": {"Authorization": "a"}}, "either"),
    ],
)
def test_invalid_route_error_names_setting_and_omits_secret(route, expected_pattern):
    with pytest.raises(UserError, match=expected_pattern) as raised:
        load_settings({"routes": [route]})

    assert "hunter2" not in str(raised.value)


def test_reopening_is_announced(sqlite_desk, service):
    sqlite_desk.configure(service.build_route())
    sqlite_desk.apply_alerts(make_exceedance())
    sqlite_desk.apply_action("x", "close", "No damage.")
    sqlite_desk.apply_action("x", "reopen", "Wrong engine.")

    sqlite_desk.dispatch_notifications()

    assert service.texts[-1].startswith("[REOPENED] F-ONE engine 1: exceedance")
    assert "Reopened by night shift: Wrong engine." in service.texts[-1]


@pytest.mark.parametrize("action", ["acknowledge", "close"])
def test_related_finding_is_announced_as_one_case_to_routes_of_its_kind(sqlite_desk, service, action):
    sqlite_desk.configure(service.build_route(kinds=["vibration"]))
    sqlite_desk.apply_alerts(make_alert(components=make_case_line().components))
    sqlite_desk.apply_action("a", action, "Seen.")

    sqlite_desk.apply_alerts(make_case_line(), make_case_line(summary="The numbers have changed."))
    sqlite_desk.dispatch_notifications()

    (text,) = service.texts
    assert text.startswith("[WARNING] F-ONE engine 1: foreign object damage")
    assert "trend shift (warning, since 2026-01-01); vibration (warning, since 2026-01-01)" in text
    assert sqlite_desk.get_case("a").status == "new"
