"""report.html in the Chromium that the console's tests share."""

import re

import pytest
from msgspec import structs
from playwright.sync_api import expect

from tests.agent.report.builders import replay_messages
from tests.support.analysis_traffic import make_history_reports
from tests.support.charts import get_plot, get_plot_point
from tests.support.console import TIMEOUT_MS, assert_fits_viewport
from tests.support.monitoring import create_monitor

MARKUP_REGISTRATION = "<img src='x'> & Co"


@pytest.fixture(scope="module")
def report_path(tmp_path_factory):
    reports = [structs.replace(each, aircraft=MARKUP_REGISTRATION) for each in make_history_reports()]
    replay_messages(create_monitor(), reports, directory := tmp_path_factory.mktemp("report"))
    return directory / "report.html"


@pytest.mark.parametrize("width", [1280, 375])
def test_report_draws_plots_from_its_own_file_and_escapes_registration(browser, report_path, width):
    requested_urls, errors = [], []
    with browser.new_page(viewport={"width": width, "height": 900}) as page:
        page.set_default_timeout(TIMEOUT_MS)
        page.on("request", lambda request: requested_urls.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(report_path.as_uri())

        egt = get_plot(page, "EGT deviation")
        page.mouse.move(*get_plot_point(egt, 0.9))
        expect(egt).to_contain_text(re.compile(r"deviation [-+]\d+\.\d °C"))
        engine_change = page.locator(".alert", has_text="was replaced by")
        expect(engine_change.locator("dd").first).to_be_hidden()
        engine_change.locator("summary").click()
        engine_change.locator(".plot").first.scroll_into_view_if_needed()
        expect(engine_change.locator(".plot svg").first).to_be_visible()
        page.locator(".alert h4 a").first.click()
        expect(page.locator(":target h3")).to_have_text(f"{MARKUP_REGISTRATION} engine 1, serial A-1-1")
        assert page.locator("img").count() == 0
        assert_fits_viewport(page)

    assert (requested_urls, errors) == ([report_path.as_uri()], [])
