"""The standalone console in Chromium, serving the output of `replay`."""

import json

import msgspec
import pytest
from playwright.sync_api import expect
from typer.testing import CliRunner

from enginewatch.agent.cli.app import app
from enginewatch.agent.config.desk import DeskSettings
from enginewatch.agent.desk.alert_service import AlertService
from enginewatch.agent.desk.replay_import import import_replay_directory
from enginewatch.errors import UserError
from enginewatch.processors.schema.fleet import Fleet
from tests.support.broker import find_free_port
from tests.support.console import TIMEOUT_MS, parametrize_console, run_console_process
from tests.support.desk import make_exceedance, make_score_line
from tests.support.servers import NO_PROXY_OPENER


def run_console(directory, port, data_directory):
    (config := data_directory / "settings.toml").write_text("[console]\nrefresh_s = 0.3")
    return run_console_process(directory, port, "--data", data_directory, "--config", config)


def test_acknowledgement_and_draft_comment_survive_console_restart(replay_directory, browser, tmp_path):
    page = browser.new_page()
    page.set_default_timeout(TIMEOUT_MS)
    port, requested_urls, errors = find_free_port(), [], []
    base_url = f"http://127.0.0.1:{port}"
    page.on("request", lambda request: requested_urls.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    with run_console(replay_directory, port, tmp_path):
        page.goto(base_url)
        page.locator("tbody tr a").first.click()
        expect(page.locator("h1")).to_have_text("T-3 engine 1")
        expect(page.locator(".plot")).to_have_count(3)
        page.locator("#open a", has_text="exceedance").click()
        page.get_by_label("Your name").fill("night shift")
        page.get_by_role("button", name="Acknowledge").click()
        expect(page.locator("#alert-status")).to_have_text("acknowledged (night shift)")
        page.get_by_label("Comment").fill("Half a sentence")
    expect(page.locator("#stale")).to_be_visible()

    with run_console(replay_directory, port, tmp_path):
        comment = json.dumps({"action": "comment", "who": "day shift", "text": "Borescope booked."}).encode()
        NO_PROXY_OPENER.open(page.url.replace("/alerts", "/api/alerts") + "/actions", comment).close()
        expect(page.get_by_text("Borescope booked.")).to_be_visible()  # without a reload
        expect(page.get_by_label("Comment")).to_have_value("Half a sentence")
        expect(page.locator("#stale")).to_be_hidden()
        page.reload()
        expect(page.locator("#alert-status")).to_have_text("acknowledged (night shift)")

    page.close()
    assert all(url.startswith(base_url) for url in requested_urls)
    assert errors == []


def test_changed_replay_output_creates_new_database(tmp_path):
    (tmp_path / "scores.jsonl").write_bytes(make_score_line(0))
    (tmp_path / "alerts.jsonl").write_bytes(msgspec.json.encode(make_exceedance()))
    alert_service = AlertService(DeskSettings(), {}, Fleet())
    for _ in range(2):
        import_replay_directory(tmp_path, alert_service).close()
    (tmp_path / "alerts.jsonl").write_text("")
    import_replay_directory(tmp_path, alert_service).close()

    assert len(list(tmp_path.glob("*.sqlite"))) == 2


@pytest.mark.parametrize(
    ("options", "expected_text"), [(["--host", "0.0.0.0"], "access tokens"), ([], "no scores.jsonl")]
)
def test_console_command_rejects_public_host_and_empty_directory(tmp_path, options, expected_text):
    result = CliRunner().invoke(app, ["console", str(tmp_path), *options])

    assert isinstance(result.exception, UserError)
    assert expected_text in str(result.exception)


@parametrize_console(("sqlite", "phone"), ("postgresql", "desktop"))
def test_fleet_page_lists_exceedance_first(console, page):
    page.goto("/?q=T-")

    page.locator("tbody tr a").first.click()

    expect(page).to_have_url(f"/engines/{console.find_engine_id('T-3')}")
