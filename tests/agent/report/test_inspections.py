"""Due inspections and recorded maintenance, on the page and in the terminal."""

import re

import numpy as np
import pytest

from enginewatch.agent.report.terminal import print_alerts
from enginewatch.processors.schema.outputs import INSPECTION_REQUIRED_KINDS, Score
from tests.agent.report.builders import (
    START_TIME,
    collect_report,
    make_alert,
    make_points,
    make_report,
    make_result,
)


def make_line(kind="surge", **overrides):
    return make_alert("due", **{"kind": kind, "severity": "critical", "causes": (), "count": 1} | overrides)


def make_resolved_line(resolution, kind="surge", **overrides):
    return make_line(kind, state="resolved", resolution=resolution, day=3, **overrides)


def build_result(*lines):
    """Return a result with `lines`, in which F-ONE scored `safe` and F-HOT has a newer critical alert."""
    return make_result(
        make_points([0, 0], health="safe"),
        make_points([30, 30], aircraft=1, health="unsafe"),
        aircraft=["F-ONE", "F-HOT"],
        alerts=[*lines, make_alert("shift", "F-HOT", day=9, serial="697009", severity="critical")],
    )


def build_report(*lines):
    return collect_report([build_result(*lines)])


def parse_engine_cards(page):
    """Return the aircraft and health class of each card in `page`, in order."""
    return re.findall(r'id="engine-\d+">.*?<h3>(\S+) .*?class="health (\w+)"', page, re.DOTALL)


def parse_alert_statuses(page):
    return re.findall(r'class="timestamp">[^<]*<small>(.*?)</small>', page)


@pytest.mark.parametrize("kind", sorted(INSPECTION_REQUIRED_KINDS))
@pytest.mark.parametrize("resolutions", [(), (None,), ("cleared",), ("event",)])
def test_uninspected_engine_is_unsafe_and_ranks_first(render_page, kind, resolutions):
    resolved_lines = [
        make_resolved_line(resolution, kind, summary="Inspected.") for resolution in resolutions
    ]
    report = build_report(make_line(kind), *resolved_lines)

    page = render_page(report)

    assert parse_engine_cards(page) == [("F-ONE", "unsafe"), ("F-HOT", "unsafe")]
    assert parse_alert_statuses(page) == ["inspection due", "still open"]
    assert "resolved" not in page
    assert report.alerts.count_open_alerts() == {"critical": 2}


@pytest.mark.parametrize("resolutions", [("inspected",), ("removed", "inspected")])
def test_inspection_closes_alert(render_page, resolutions):
    report = build_report(make_line(), *map(make_resolved_line, resolutions))

    page = render_page(report)

    assert parse_engine_cards(page) == [("F-HOT", "unsafe"), ("F-ONE", "safe")]
    assert parse_alert_statuses(page) == ["still open", "inspected"]
    assert (report.alerts.count_alerts(), report.alerts.due_inspections) == ({"critical": 2}, {})


def test_removed_engine_ranks_first_and_its_replacement_keeps_own_health(render_page):
    page = render_page(build_report(make_line(), make_resolved_line("removed")))

    assert parse_engine_cards(page) == [("F-ONE", "unsafe"), ("F-HOT", "unsafe"), ("F-ONE", "safe")]
    assert parse_alert_statuses(page) == ["engine removed, inspection due", "still open"]


def test_due_inspection_follows_serial_to_another_aircraft(render_page):
    result = make_result(make_points([0, 0], health="safe"), aircraft=["F-NEW"])
    fields = {"aircraft": "F-NEW", "position": 1, "serial": "0697001", "flags": (), "time": START_TIME}
    result.scores.append(Score(**dict.fromkeys(Score.__struct_fields__) | fields))
    result.score_indexes = np.array([0])

    report = collect_report([build_result(make_line(), make_resolved_line("removed")), result])

    cards = parse_engine_cards(render_page(report))
    assert cards == [("F-NEW", "unsafe"), ("F-HOT", "unsafe"), ("F-ONE", "safe")]


def test_engine_without_reports_is_listed_while_inspection_is_due(render_page):
    page = render_page(build_report(make_line(aircraft="F-FRAMES")))

    assert parse_engine_cards(page)[0] == ("F-FRAMES", "unsafe")


def test_count_and_peak_are_shown_on_page_and_in_terminal(render_page, capsys):
    report = build_report(
        make_line("exceedance", peak=955.0), make_line("exceedance", day=1, count=2, peak=1060.5)
    )

    print_alerts(report, limit=1)

    for output in (capsys.readouterr().out, render_page(report)):
        assert "2 occurrences, peak 1,060.5" in output
        assert "inspection due" in output


def test_maintenance_acknowledgement_is_listed_and_not_counted_as_alert(render_page):
    fields = {"kind": "maintenance", "severity": "info", "summary": "Wash <b>recorded</b>."}
    report = make_report(
        alerts=[make_alert(**fields), make_alert(**fields, state="resolved", resolution="event")]
    )

    alerts_section, maintenance_section = render_page(report).split('id="maintenance"')

    assert report.alerts.count_alerts() == {}
    assert 'class="alert"' not in alerts_section
    assert maintenance_section.count("Wash &lt;b&gt;recorded") == 1
