"""The plots of the console in Chromium, on the messages of `analysis_traffic`."""

import csv
import re
from datetime import timedelta

import msgspec
from playwright.sync_api import expect

from tests.support.analysis_traffic import ONSET_INDEX, REPORT_COUNT, make_history_reports
from tests.support.charts import get_plot, get_plot_point
from tests.support.console import assert_fits_viewport, parametrize_console
from tests.support.monitoring import get_report_time


def open_shift_alert(page, console, aircraft):
    alerts = console.get_json(f"/api/alerts?q={aircraft}&kind=shift&status=all")["alerts"]
    page.goto(f"/alerts/{next(each['id'] for each in alerts if each['position'] == 1)}")


@parametrize_console(("sqlite", "desktop"), ("postgresql", "phone"))
def test_engine_plots_show_values_zoom_together_and_switch_axis(page, console):
    page.goto(f"/engines/{console.find_engine_id('A-1')}")
    fuel_flow, egt = get_plot(page, "Fuel flow deviation"), get_plot(page, "EGT deviation")
    expect(egt.locator("svg text", has_text=re.compile(r"^\+1[12]\d\.\d °C$"))).to_have_count(
        1
    )  # off the scale
    expect(egt.locator("svg text", has_text="onset")).to_have_count(1)

    page.mouse.move(*get_plot_point(egt, 0.5))
    tooltip_pattern = re.compile(
        r"2025-03-1\d \d\d:00 · 5,0\d\d cycles\s*deviation [-+]?\d.*trend.*engine 2 trend"
    )
    expect(egt).to_contain_text(tooltip_pattern)
    expect(fuel_flow).to_contain_text(
        re.search(r"2025-03-1\d \d\d:00", egt.locator("div").first.text_content())[0]
    )

    page.mouse.down()
    page.mouse.move(*get_plot_point(egt, 0.8), steps=3)
    page.mouse.up()
    expect(page.get_by_label("From")).to_have_value(re.compile("2025-03-1[678]"))
    expect(page.get_by_label("To", exact=True)).to_have_value(re.compile("2025-03-2[678]"))
    expect(egt.locator("svg text", has_text="°C")).to_have_count(0)
    expect(fuel_flow.locator("svg text", has_text="Apr")).to_have_count(0)

    page.get_by_role("button", name="All", exact=True).click()
    page.get_by_role("button", name="By cycles").click()
    expect(get_plot(page, "EGT deviation").locator("svg")).to_contain_text(re.compile(r"5,0\d05,0\d0"))
    page.get_by_role("button", name="Fit all points").click()
    expect(
        get_plot(page, "EGT deviation").locator("svg text", has_text=re.compile(r"^\+1[02]0$"))
    ).not_to_have_count(0)
    expect(page.get_by_role("img", name="Core vibration deviation over time")).to_be_visible()
    page.get_by_role("button", name="take-off").click()
    expect(page.get_by_role("img", name="Core vibration deviation over time")).to_be_hidden()
    expect(page.get_by_role("img", name="EGT margin over time", exact=True)).to_be_visible()
    assert_fits_viewport(page)


@parametrize_console(("sqlite", "phone"), ("postgresql", "desktop"))
def test_alert_pages_show_shift_beside_patterns_and_flight_trace(page, console):
    open_shift_alert(page, console, "A-1")
    expect(page.locator(".comparison thead")).to_contain_text(re.compile(r"Observed\s*HPT \d+%"))
    expect(page.locator(".comparison tbody tr").first).to_contain_text(
        re.compile(r"EGT\s*\+1\d\.\d °C\s*\+1\d\.\d °C")
    )
    expect(page.locator(".evidence")).to_contain_text(
        f"estimated onset {get_report_time(ONSET_INDEX):%Y-%m-%d}"
    )
    expect(get_plot(page, "EGT deviation").locator("svg text", has_text="onset")).to_have_count(1)
    assert_fits_viewport(page)

    open_shift_alert(page, console, "A-2")
    split = get_plot(page, "EGT difference from sisters")
    page.mouse.move(*get_plot_point(split, 0.9))
    expect(split).to_contain_text(re.compile(r"engine 1 \+[56]\d\.\d °C"))
    expect(page.locator(".evidence")).not_to_contain_text("latest")
    assert_fits_viewport(page)


@parametrize_console(("sqlite", "desktop"), ("postgresql", "phone"))
def test_type_view_search_engine_change_and_exports(page, console):
    page.goto("/types")
    scatter = page.get_by_role("img", name="EGT margin against cycles since new")
    scatter.scroll_into_view_if_needed()
    expect(scatter.locator("svg")).to_contain_text("Cycles since new")
    expect(page.locator(".outliers tr", has_text="B-3 engine 2")).to_contain_text("EGT margin 37 °C (usual 7")
    assert_fits_viewport(page)

    page.goto("/?q=A-1+engine+2")
    expect(page.locator(".engines tbody tr")).to_have_count(2)
    assert_fits_viewport(page)
    page.locator(".engines tr", has_text="removed on").get_by_role("link").first.click()
    expect(page.locator(".tiles")).to_contain_text("removed, so no forecast")
    page.locator("#installations").get_by_role("link", name="serial A-1-NEW").click()
    expect(page.locator("#installations")).to_contain_text("replaced serial A-1-OLD")
    with page.expect_download() as download:
        page.get_by_role("link", name="all readings").click()
    with download.value.path().open(encoding="utf-8-sig") as file:
        assert [row["serial"] for row in csv.DictReader(file)] == ["A-1-NEW"] * REPORT_COUNT

    page.get_by_role("link", name="to print").click()
    get_plot(page, "EGT deviation")
    expect(page.locator(".months").last).to_contain_text("Core vibration, units")
    assert_fits_viewport(page)


@parametrize_console(("postgresql", "desktop"))
def test_new_report_reaches_plot_and_keeps_zoom(page, console):
    reports = [msgspec.structs.replace(each, aircraft="A-LIVE") for each in make_history_reports()[1:24:2]]
    for report in reports:
        for engine in report.engines:
            engine.serial = f"A-LIVE-{engine.position}"
    reports[-1].time += timedelta(days=1)
    reports[-1].engines[0].egt_c += 200
    console.publish_lines(*map(msgspec.json.encode, reports[:-1]))
    page.goto("/?q=A-LIVE+engine+1")
    page.locator(".engines a").first.click()
    page.get_by_label("From").fill("2025-03-02")
    page.get_by_label("To", exact=True).fill("2025-03-09")
    egt = get_plot(page, "EGT deviation")

    console.publish_lines(msgspec.json.encode(reports[-1]))

    expect(page.locator("figcaption").first).to_contain_text(re.compile(r"latest \+[12]\d\d\.\d °C"))
    expect(egt.locator("svg")).to_contain_text(re.compile(r"\+(19|20)\d"))
    expect(page.get_by_label("From")).to_have_value("2025-03-02")
