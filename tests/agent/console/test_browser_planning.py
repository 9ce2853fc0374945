"""The Planning page and the reliability report, in Chromium at desktop and phone widths."""

import csv
from datetime import date, timedelta

import pytest
from playwright.sync_api import expect

from enginewatch.agent.planning.forecasts import Wash
from enginewatch.agent.planning.store import get_computed_time_s
from tests.support.broker import wait_until
from tests.support.console import LIVE_PARAMETER, assert_fits_viewport
from tests.support.desk import make_forecast


def make_due_forecast(installation_id, aircraft, position, days):
    dates = tuple(date(2026, 1, 1) + timedelta(days=factor * days) for factor in (1, 0.8, 1.3))
    return make_forecast(
        installation_id, aircraft, position,
        washes=(Wash(date(2025, 9, 3), "inferred", 9.4, 0.7, 0.92, 48),), recoverable_c=(days / 50, 1, 12),
        removal_date=dates, removal_cause="margin", cycles_to_zero_margin=(5 * days, 4 * days, 6.5 * days),
    )  # fmt: skip


@pytest.mark.parametrize("console", [LIVE_PARAMETER], indirect=True)
def test_live_desk_computes_the_plan_in_the_background(console, page):
    page.goto("/planning?q=T-1")

    expect(page.locator("#removals tbody tr").first).to_contain_text("no recent EGT margin")
    assert_fits_viewport(page)


# A live desk would replace the stored forecasts whenever another test's reports arrive.
@pytest.mark.parametrize("console", ["sqlite"], indirect=True)
def test_planner_finds_due_engines_and_opens_the_reliability_report(console, page):
    wait_until(lambda: console.desk.run_query(get_computed_time_s), "the first forecasts")
    engines = ("P-LATE", 1, 500), ("P-PAIR", 1, 100), ("P-PAIR", 2, 150)
    console.desk.store_forecasts(*(make_due_forecast(9000 + n, *engine) for n, engine in enumerate(engines)))

    page.goto("/")
    page.get_by_role("link", name="Planning").click()
    page.get_by_label("Search").fill("p-")
    page.get_by_role("button", name="Search").click()

    expect(page.locator("#removals .badge")).to_have_text(["6 months", "6 months", "24 months"])
    expect(page.locator("#due-together tr")).to_contain_text(["P-PAIR"])
    expect(page.locator("#wash-ranking tbody tr").first).to_contain_text("P-LATE")
    expect(page.locator("#washes tbody tr").first).to_contain_text("9.4 °C")
    assert_fits_viewport(page)
    assert page.locator("#removals").bounding_box()["width"] < page.viewport_size["width"]
    with page.expect_download() as download:
        page.get_by_role("link", name="removals.csv").click()
    assert next(csv.DictReader(download.value.path().read_text().splitlines()))["aircraft"] == "P-PAIR"

    page.get_by_role("link", name="Monthly reliability report").click()

    expect(page.locator("#types .total")).to_contain_text("all types")
    assert_fits_viewport(page)
    page.get_by_role("link", name="Print").click()
    expect(page.locator("h1")).to_contain_text("Reliability report")
