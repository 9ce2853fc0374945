"""Removal dates with life limits, horizons, engines that fall due together, and the CSV files."""

import csv
import io
import math
from datetime import date, timedelta

import pytest
from msgspec import structs

from enginewatch.agent.planning.files import encode_removals_csv
from enginewatch.agent.planning.forecasts import build_forecast
from enginewatch.agent.planning.schedule import build_plan, find_plan_date
from enginewatch.models.forecast.model import EngineAssessment
from enginewatch.processors.schema.fleet import FleetEngine
from tests.support.desk import make_forecast

TODAY = date(2026, 1, 1)


def add_days(*day_counts):
    return tuple(TODAY + timedelta(days=count) for count in day_counts)


def forecast_engine(
    days=(400, 300, 500), installation_id=1, aircraft="F-ONE", position=1, limits=None, **status
):
    """Return the forecast of an engine with 10,000 cycles, five more a day, and `days` to zero margin."""
    engine = structs.replace(make_forecast(installation_id, aircraft, position).engine, **status)
    recoverable_c = (installation_id, 0, 20)
    assessment = EngineAssessment([], 180.0, recoverable_c, 0.5, (0.01, 0.0, 0.02), days, days, math.nan)
    return build_forecast(engine, assessment, limits and FleetEngine(position, **limits))


@pytest.mark.parametrize(
    ("limits", "expected_days", "expected_cause"),
    [
        (None, (400, 300, 500), "margin"),
        ({"life_limit_cycles": 11_000}, (200, 200, 200), "life limit"),
        ({"life_limit_cycles": 11_750}, (350, 300, 350), "life limit"),
        ({"life_limit_cycles": 12_250}, (400, 300, 450), "margin"),
        ({"life_limit_cycles": 9_000}, (0, 0, 0), "life limit"),
        ({"life_limit_cycles": 11_000, "life_limit_date": date(2026, 1, 31)}, (30, 30, 30), "life limit"),
    ],
)
def test_removal_is_the_sooner_of_margin_and_life_limit(limits, expected_days, expected_cause):
    forecast = forecast_engine(limits=limits)

    assert (forecast.removal_date, forecast.removal_cause) == (add_days(*expected_days), expected_cause)
    assert (forecast.cycles_to_zero_margin, forecast.loss_c_per_1000_cycles) == (
        (2000, 1500, 2500),
        (2, 0, 4),
    )


def test_life_limit_applies_without_a_margin():
    forecast = forecast_engine(None, limits={"life_limit_cycles": 11_000}, egt_margin_c=None)

    assert (forecast.removal_date, forecast.notes) == (add_days(200, 200, 200), ("no recent EGT margin",))


def test_unknown_cycles_give_dates_only_and_name_the_unused_life_limit():
    forecast = forecast_engine(
        limits={"life_limit_cycles": 11_000}, cycles_since_new=None, cycles_per_day=None
    )

    assert (forecast.removal_date, forecast.cycles_to_zero_margin) == (add_days(400, 300, 500), None)
    assert ["cycles_per_day" in forecast.notes[0], "life limit" in forecast.notes[1]] == [True, True]


def test_plan_counts_horizons_and_pairs_sisters():
    engines = [
        ((100, 50, 200), "F-A", 1), ((170, 120, 400), "F-A", 2),
        ((300, 150, 800), "F-B", 1), ((700, 600, 900), "F-B", 2),
        ((2000, 700, math.inf), "F-C", 1), ((2010, 1500, 3000), "F-C", 2),
    ]  # fmt: skip
    forecasts = [forecast_engine(days, n, *location) for n, (days, *location) in enumerate(engines, 1)]
    removed = forecast_engine((1, 1, 1), 7, "F-B", 1, is_installed=False)

    plan = build_plan([removed, *reversed(forecasts)], TODAY)

    assert plan.removals == forecasts
    counts = [(each.months, each.min_count, each.expected_count, each.max_count) for each in plan.horizons]
    assert counts == [(6, 0, 2, 3), (12, 1, 3, 3), (24, 2, 4, 5)]
    assert plan.due_together == [forecasts[:2]]
    assert plan.wash_ranking == forecasts[::-1]


def test_one_stray_date_does_not_move_the_plan_into_the_future():
    forecasts = [forecast_engine(last_report=day) for day in add_days(-2, -1, 3000)]

    assert find_plan_date(forecasts, TODAY) == TODAY
    assert find_plan_date(forecasts[2:], TODAY) == add_days(3000)[0]


@pytest.mark.parametrize(("serial", "encoding"), [("700101", "ascii"), ("Ö1", "utf-8-sig")])
def test_removals_csv_has_a_byte_order_mark_only_for_non_ascii_text(serial, encoding):
    body = encode_removals_csv(build_plan([forecast_engine((400, 300, math.inf), serial=serial)], TODAY))

    (row,) = csv.DictReader(io.StringIO(body.decode(encoding)))
    bounds = [row[f"cycles_to_zero_margin{suffix}"] for suffix in ("", "_low", "_high")]
    assert (row["serial"], bounds, row["due_within_months"]) == (serial, ["2000", "1500", ""], "24")
    assert body.isascii() == (encoding == "ascii")
