import re
from datetime import datetime
from pathlib import Path
from typing import get_args

import pytest

from enginewatch.agent.config.settings import load_settings
from enginewatch.agent.notifications.routes import WebhookRoute
from enginewatch.agent.notifications.selection import (
    get_quiet_hours_end_s,
    matches_route,
    warn_of_unknown_operators,
)
from enginewatch.errors import UserError
from enginewatch.processors.schema.fleet import Fleet, FleetAircraft
from enginewatch.processors.schema.outputs import AlertKind
from tests.agent.report.builders import make_alert
from tests.support.servers import write_routes

URL = "https://example.com/hook"
FLEET = Fleet({"F-ONE": FleetAircraft(aliases=("101",), operator="North")})
LINES = (
    make_alert("north"),
    make_alert("other", "G-TWO", severity="critical", kind="exceedance"),
    make_alert("wash", kind="wash", severity="info"),
    make_alert("feed", "fleet", None, kind="feed_silent"),
)


@pytest.mark.parametrize(
    ("filters", "expected_ids"),
    [
        ({}, "north other feed"),
        ({"min_severity": "info"}, "north other wash feed"),
        ({"min_severity": "critical"}, "other"),
        ({"kinds": ("shift",)}, "north"),
        ({"operators": ("North",)}, "north feed"),
        ({"aircraft": ("101",)}, "north feed"),
        ({"aircraft": ("gtwo",), "kinds": ("exceedance",)}, "other"),
    ],
)
def test_route_filters_by_severity_kind_operator_and_aircraft(filters, expected_ids):
    assert [
        line.id for line in LINES if matches_route(WebhookRoute(url=URL, **filters), line, FLEET)
    ] == expected_ids.split()


@pytest.mark.parametrize(
    ("now", "expected_end"),
    [
        ("2026-03-28T21:59+01:00", None),
        ("2026-03-28T22:00+01:00", "2026-03-29T06:00+02:00"),  # daylight saving time starts that night
        ("2026-03-29T05:59+02:00", "2026-03-29T06:00+02:00"),
        ("2026-03-29T06:00+02:00", None),
    ],
)
def test_quiet_hours_use_route_time_zone(now, expected_end):
    route = WebhookRoute(url=URL, quiet_hours=("22:00", "06:00"), timezone="Europe/Paris")

    assert get_quiet_hours_end_s(route, datetime.fromisoformat(now).timestamp()) == (
        expected_end and datetime.fromisoformat(expected_end).timestamp()
    )


@pytest.mark.parametrize(
    ("overrides", "expected_pattern"),
    [
        ({"kind": "pigeon"}, "kind"),
        ({"url": "example.com"}, "http://"),
        ({"severity": "critical"}, "severity"),
        ({"kinds": ["shift", "exceedence"]}, "'exceedence'.*exceedance, shift"),
        ({"timezone": "Paris"}, "Paris"),
        ({"quiet_hours": ["22:00", "25:00"]}, "quiet_hours"),
        ({"name": "webhook"}, "two routes"),
    ],
)
def test_invalid_route_error_names_setting(tmp_path, overrides, expected_pattern):
    route = {"kind": "webhook", "url": URL}

    with pytest.raises(UserError, match=expected_pattern):
        load_settings(write_routes(tmp_path, route, route | overrides))


def test_documented_alert_kinds_match_alert_kind_type():
    manual = (Path(__file__).parents[3] / "docs/reference/messages.md").read_text()
    section = manual[manual.index("| Kind | Opens when") : manual.index("### Reject")]
    first_cells = " ".join(re.findall(r"(?m)^\| ([^|]+)", section))

    assert set(re.findall(r"`(\w+)`", first_cells)) == set(get_args(AlertKind))


def test_unknown_operator_logs_warning(caplog):
    warn_of_unknown_operators({"mcc": WebhookRoute(url=URL, operators=("North", "Nroth"))}, FLEET)

    (warning,) = caplog.messages
    assert "mcc" in warning
    assert "'Nroth'" in warning


def test_invalid_url_error_omits_password(tmp_path):
    with pytest.raises(UserError, match="percent-encode") as raised:
        load_settings(write_routes(tmp_path, {"kind": "webhook", "url": "https://me:hunter2/x@example.com"}))

    assert "hunter2" not in str(raised.value)
