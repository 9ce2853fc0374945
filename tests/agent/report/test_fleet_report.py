import re

import numpy as np

from enginewatch.agent.report.engine_cards import build_engine_cards, select_worst_alerts
from enginewatch.agent.report.fleet_report import MAX_DISPLAYED_ALERTS, MAX_DISPLAYED_ENGINES
from tests.agent.report.builders import make_alert, make_points, make_report

NO_ADVERSE_TREND = "no adverse trend; margin not measured"


def test_empty_report_lists_message_and_reject_counts(render_page):
    page = render_page(make_report(), {"repeat": 1200}, {"not_json": 3})

    assert "No engine report was scored" in page
    assert re.search(r"1,200</td><td>repeats", page)
    assert re.search(r"3</td><td>rejected: not JSON", page)
    assert "does not replace the manufacturer" in page


def test_no_adverse_trend_requires_trend_and_no_open_warning(render_page):
    assert NO_ADVERSE_TREND in render_page(make_report(make_points([1, 2])))
    assert NO_ADVERSE_TREND in render_page(
        make_report(make_points([1, 2]), alerts=[make_alert(severity="info", kind="wash")])
    )
    assert NO_ADVERSE_TREND not in render_page(make_report(make_points([1, 2]), alerts=[make_alert()]))
    assert NO_ADVERSE_TREND not in render_page(make_report(make_points([1])))
    assert NO_ADVERSE_TREND not in render_page(
        make_report(make_points([1, 2]), alerts=[make_alert(position=None)])
    )
    assert NO_ADVERSE_TREND not in render_page(make_report(make_points([1, 2], health="middle")))


def test_engine_without_baseline_has_no_plot(render_page):
    page = render_page(make_report(make_points([np.nan, np.nan])))

    assert "no baseline, so health is not judged" in page
    assert NO_ADVERSE_TREND not in page
    assert "<trend-charts id=" not in page


def test_health_text_includes_measured_margin(render_page):
    assert "health: middle; EGT margin 12 °C" in render_page(
        make_report(make_points([1, 2], health="middle", margin_c=11.6))
    )


def test_engines_sort_by_alerts_then_health_then_margin_then_trend():
    report = make_report(
        make_points([np.nan], aircraft=0),
        make_points([-5], aircraft=1),
        make_points([30], aircraft=2),
        make_points([0], aircraft=3, margin_c=20),
        make_points([0], aircraft=4, health="unsafe"),
        make_points([0], aircraft=5),
        make_points([-9], aircraft=6),
        aircraft=["blank", "cool", "hot", "margin", "unsafe", "warned", "critical"],
        alerts=[
            make_alert("p", "cool"),
            make_alert("p", "cool", state="resolved"),
            make_alert("w", "warned"),
            make_alert("c", "critical", position=None, severity="critical"),
        ],
    )

    order = [card.aircraft for card in build_engine_cards(report.series, report.alerts, 10)]
    assert order == ["critical", "warned", "unsafe", "margin", "hot", "cool", "blank"]


def test_alerts_of_equal_severity_sort_by_engine_health():
    alerts = [make_alert("old", position=2), make_alert("new", day=5)]
    report = make_report(make_points([0]), make_points([0], position=2, health="unsafe"), alerts=alerts)

    assert [history.firing_line.id for history in select_worst_alerts(report.series, report.alerts, 2)] == [
        "old",
        "new",
    ]


def test_large_fleet_page_is_truncated_with_omitted_count(render_page):
    registrations = [f"N{index}" for index in range(300)]
    engines = [make_points([0, index], aircraft=index) for index in range(300)]

    page = render_page(
        make_report(
            *engines,
            aircraft=registrations,
            alerts=[make_alert(registration, registration) for registration in registrations],
        )
    )

    assert page.count('class="card engine"') == MAX_DISPLAYED_ENGINES
    assert page.count('class="alert"') == MAX_DISPLAYED_ALERTS
    assert f"{300 - MAX_DISPLAYED_ALERTS} more in alerts.jsonl" in page
