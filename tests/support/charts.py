"""Reads the plots in a page's HTML, and in Chromium."""

import html
import json
import re
from dataclasses import dataclass
from itertools import accumulate

CHART_SET_PATTERN = re.compile(
    r"""<trend-charts id="(.*?)" data-chart='(.*?)'>(.*?)</trend-charts>""", re.DOTALL
)
PANEL_PATTERN = re.compile(
    r'<figcaption>.*?</b> <span>(.*?)</span></figcaption>.*?aria-label="(.*?) over time', re.DOTALL
)


@dataclass
class ParsedPanel:
    caption: str
    limit: float | None
    series: dict[str, dict[int, float]]  # keyed by label, and then by time


@dataclass
class ParsedChartSet:
    panels: dict[tuple[str | None, str], ParsedPanel]  # keyed by phase and title
    markers: list[list]  # time, style and label
    period_s: list[int]
    phase: str | None
    cycles: list[list[float]] | None

    @property
    def titles(self):
        return [title for _, title in self.panels]

    def list_marker_times_s(self, style):
        return [time_s for time_s, each, _ in self.markers if each == style]


def strip_tags(text):
    """Return the text of the HTML `text`, with single spaces."""
    return " ".join(html.unescape(re.sub("<.*?>", "", text)).split())


def parse_chart_sets(page):
    """Return each set of plots in the HTML `page`, keyed by its id."""
    chart_sets = {}
    for chart_id, attribute, body in CHART_SET_PATTERN.findall(page):
        data, panels = json.loads(html.unescape(attribute)), {}
        for panel, (caption, title) in zip(data["panels"], PANEL_PATTERN.findall(body), strict=True):
            series = {
                each["label"]: {
                    time_s: value / 10 ** each["digits"]
                    for time_s, value in zip(
                        accumulate(data["timeSteps"][each["timeIndex"]]), each["values"], strict=True
                    )
                    if value is not None
                }
                for each in panel["series"]
            }
            panels[panel["phase"], html.unescape(title)] = ParsedPanel(
                strip_tags(caption), panel["limit"], series
            )
        chart_sets[chart_id] = ParsedChartSet(
            panels, data["markers"], data["period"], data["phase"], data["cycles"]
        )
    return chart_sets


def get_plot(page, title):
    """Return the locator of the first visible plot of `title` in the Playwright `page`, once it is drawn."""
    plot = page.get_by_role("img", name=f"{title} over time", exact=True).first
    plot.scroll_into_view_if_needed()
    plot.locator("svg").wait_for()
    return plot


def get_plot_point(plot, fraction):
    """Return the page coordinates at `fraction` of the x axis of the locator `plot`."""
    box = plot.bounding_box()
    return box["x"] + 46 + fraction * (box["width"] - 60), box["y"] + box["height"] / 2
