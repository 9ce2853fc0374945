"""Take-off EGT margin: projection, filtering, forecast and alerts."""

import math
from datetime import date, timedelta
from itertools import groupby

import msgspec
import numpy as np
import pytest

from enginewatch.models.simulator.fleet import RATINGS, FleetPlan, simulate_fleet
from enginewatch.processors.schema.events import EventType
from enginewatch.processors.schema.fleet import Fleet, FleetAircraft, FleetEngine, FleetEvent
from enginewatch.processors.schema.messages import Engine, Report
from enginewatch.processors.training.simulated_reports import convert_to_reports
from tests.processors.state.test_saved_state import FIXTURES
from tests.support import real_reports
from tests.support.monitoring import (
    START,
    TYPE,
    compute_alerts,
    create_monitor,
    encode_results,
    extract_numbers,
    filter_firing_alerts,
    get_report_time,
    inject_shift,
    is_rendered_from,
    load_built_in_bundles,
    make_healthy_reports,
    run_batches_with_restarts,
    set_engine_fields,
)
from tests.support.real_takeoffs import compute_margins_by_serial
from tests.support.takeoffs import FULL_THRUST_N1_PCT, make_takeoff_reports, merge_by_time


def compute_last_score(reports, position=1, **options):
    scores = create_monitor(**options).step(reports).scores
    return next(score for score in reversed(scores) if score.position == position)


def make_declining_margins(first_c, last_c, flight_count, sister_c=80):
    return np.column_stack([np.linspace(first_c, last_c, flight_count), np.full(flight_count, sister_c)])


def test_real_takeoff_margins_are_consistent_across_derates(shared):
    engines = compute_margins_by_serial(real_reports.read_reports_by_aircraft(shared)).values()

    assert sum(len(margins.margins_c) for margins in engines) >= 86
    assert max(margins.standard_deviation_c for margins in engines) <= 9
    assert max(abs(margins.derate_bias_c) for margins in engines) <= 10


@pytest.mark.parametrize(("derate_pct", "oat_c"), [(0, 15), (8, 15), (0, 30), (5, 5)])
def test_margin_is_projected_to_full_thrust_at_corner_temperature(derate_pct, oat_c):
    score = compute_last_score(make_takeoff_reports([[40, 60]], derate_pct=derate_pct, oat_c=oat_c))

    assert score.egt_margin_c == pytest.approx(40, abs=0.1)
    assert score.oat_limit_c == 56  # 318.15 K × (1223 / 1183) ** (1 / 0.99)
    assert score.margin_basis == "rating 5B4; loss since first seen on 2025-03-01"


def test_full_thrust_takeoff_above_corner_temperature_is_not_projected():
    reports = make_takeoff_reports([[40, 60]], corner_c=30, rating="5B1", oat_c=33)

    assert compute_last_score(reports).egt_margin_c == pytest.approx(
        950 - reports[0].engines[0].egt_c, abs=0.1
    )


def test_margin_interval_widens_with_derate_and_narrows_with_takeoff_count():
    derates_pct = np.tile([8, 2], 10)
    intervals = [
        compute_last_score(
            make_takeoff_reports([[40, 60]] * len(derate_pct), derate_pct=derate_pct)
        ).egt_margin_interval_c
        for derate_pct in (derates_pct[:1], np.zeros(1), derates_pct)
    ]

    assert intervals == [(20, 60), (28, 52), (32, 48)]


@pytest.mark.parametrize(
    ("rating", "engine_type", "aircraft_type", "margin_c", "expected_basis"),
    [
        ("CFM56-5B3/P", TYPE, "A320", 96, "rating 5B3;"),
        (None, "CFM56-5B4/P", "A321", 40, "rating 5B4;"),
        (None, TYPE, "A321-211", 96, "rating 5B1 or 5B2 or 5B3, assumed for the A321;"),
        (None, TYPE, None, None, "not measured: the thrust rating is not given"),
        ("27K", TYPE, "A320", None, "not measured: the engine's rating is none of those set"),
        ("5B4", "XYZ-1", "A320", None, "not measured: no thrust ratings are set"),
    ],
)
def test_rating_is_resolved_from_report_or_aircraft_type(
    rating, engine_type, aircraft_type, margin_c, expected_basis
):
    (report,) = make_takeoff_reports([[40, 60]], rating=rating)
    report.aircraft_type, report.engines[0].type = aircraft_type, engine_type

    score = msgspec.json.decode(msgspec.json.encode(compute_last_score([report])))

    assert score["egt_margin_c"] == pytest.approx(margin_c, abs=1)
    assert score["margin_basis"].startswith(expected_basis)
    assert score["health"] == ("safe" if margin_c else "unknown")


def test_lowest_margin_of_candidate_ratings_is_used():
    (report,) = make_takeoff_reports([[40, 60]], rating=None)
    report.aircraft_type = "A320"
    ratings = {"5B6": {"corner_c": 45, "aircraft_types": ["A320"], "egt_redline_c": 940}}

    assert compute_last_score([report], types={TYPE: {"ratings": ratings}}).egt_margin_c == pytest.approx(
        30, abs=0.1
    )


def test_missing_n1_limit_falls_back_to_rating_table():
    reports = make_takeoff_reports([[40, 60]], derate_pct=6)
    set_engine_fields(reports, 1, n1_limit_pct=None)
    table = [[-1000, FULL_THRUST_N1_PCT - 1], [3000, FULL_THRUST_N1_PCT + 3]]

    score = compute_last_score(
        reports, types={TYPE: {"ratings": {"5B4": {"corner_c": 45, "full_thrust_n1": table}}}}
    )

    assert score.egt_margin_c == pytest.approx(40, abs=0.1)
    assert "no N1 limit" in compute_last_score(reports).margin_basis


@pytest.mark.parametrize(
    ("change", "expected_basis"),
    [
        ({"n1_limit_pct": 1e300}, "full thrust lies outside"),
        ({"n1_limit_pct": 85.0}, "over the reported N1 limit"),
        ({"n1_pct": 60.0}, "take-off lies outside"),
        ({"egt_c": None}, "missing"),
        ({"egt_c": 20.0}, "implausible"),
    ],
)
def test_unprojectable_takeoff_gives_no_margin_and_states_reason(change, expected_basis):
    set_engine_fields(reports := make_takeoff_reports([[40, 60]]), 1, **change)

    score = compute_last_score(reports)

    assert np.isnan(score.egt_margin_c)
    assert expected_basis in score.margin_basis


def test_safe_class_expires_with_stale_margin():
    reports = merge_by_time(make_takeoff_reports([[50, 60]] * 3), make_healthy_reports(100))

    scores = create_monitor().step(reports).scores

    recent, stale = scores[20], scores[-2]
    assert (recent.phase, recent.health, recent.health_basis) == ("cruise", "safe", "take-off EGT margin")
    assert recent.egt_margin_c == pytest.approx(50, abs=0.1)
    assert (stale.health, stale.health_basis) == ("unknown", "no adverse trend; margin not measured")
    assert np.isnan(stale.egt_margin_c)
    assert "too old" in stale.margin_basis


def test_margin_loss_opens_one_alert_that_escalates_to_critical():
    result = create_monitor().step(make_takeoff_reports(make_declining_margins(35, -15, 1500), noise_c=5))

    classes = [score.health for score in result.scores[20::2]]
    alerts = filter_firing_alerts(result.alerts, "margin")
    assert [health for health, _ in groupby(classes)] == ["safe", "middle", "unsafe"]
    assert [(alert.position, alert.severity) for alert in alerts] == [(1, "warning"), (1, "critical")]
    assert alerts[0].id == alerts[1].id
    assert abs(alerts[0].time - get_report_time(600)) < timedelta(days=30)
    score = next(score for score in result.scores if score.time == alerts[0].time)
    assert score.margin_out_date.startswith("2026-0")
    assert score.margin_out_date in alerts[0].summary


def test_forecast_interval_covers_margin_exhaustion_date():
    exhaustion_date = (START + timedelta(days=600)).date().isoformat()

    scores = [
        compute_last_score(make_takeoff_reports(make_declining_margins(60, 40, 600), noise_c=6, seed=seed))
        for seed in range(10)
    ]

    assert (
        sum(score.margin_out_interval[0] < exhaustion_date < score.margin_out_interval[1] for score in scores)
        >= 9
    )
    assert np.median([score.egt_margin_loss_c for score in scores]) == pytest.approx(20, abs=2)
    assert all(score.cycles_left is None for score in scores)


@pytest.mark.parametrize("wash_interval_days", [120, 180, math.inf])
def test_forecast_does_not_extrapolate_fouling(wash_interval_days):
    day = np.arange(900.0)
    margins_c = 65 - 0.015 * day + 12 * np.expm1(-(day % wash_interval_days) / 70)
    reports = make_takeoff_reports(np.column_stack([margins_c, margins_c]), noise_c=3)
    for index, report in enumerate(reports):
        report.time = START + timedelta(days=index)
    expected_days = (65 - 12) / 0.015  # from `START`, with no further wash

    scores = [score for score in create_monitor().step(reports).scores if score.position == 1]

    assert not any(score.margin_out_date for score in scores[:120])
    days, earliest, latest = np.transpose(
        [
            [
                (date.fromisoformat(text) - START.date()).days
                for text in (s.margin_out_date, *s.margin_out_interval)
            ]
            for s in scores[700:]
        ]
    )
    assert days == pytest.approx(expected_days, rel=0.2)
    assert earliest.max() < expected_days < latest.min()


@pytest.mark.parametrize(
    ("step_c", "loss_c_per_day"),
    [(-25, 0.02), (30, 0.02), (0, 0.12)],
    ids=["damage", "shop_visit", "faster_wear"],
)
def test_forecast_follows_a_change_of_level_or_rate(step_c, loss_c_per_day):
    day = np.arange(950.0)
    margins_c = 70 - 0.02 * day.clip(max=700) + (day > 700) * (step_c - loss_c_per_day * (day - 700))
    reports = [
        Report(
            aircraft="X-TEST",
            time=START + timedelta(days=index),
            phase="takeoff",
            engines=[Engine(1, "E1", TYPE, oem_egt_margin_c=margin_c)],
        )
        for index, margin_c in enumerate(np.random.default_rng(0).normal(margins_c, 2).tolist())
    ]

    score = compute_last_score(reports)

    days_left = (date.fromisoformat(score.margin_out_date) - score.time.date()).days
    assert days_left == pytest.approx(margins_c[-1] / loss_c_per_day, rel=0.25)


def test_forecast_continues_from_state_format_2():
    """The fixture is the state after the first 600 of these take-offs."""
    monitor, reports = create_monitor(), make_takeoff_reports(np.linspace([60, 80], [39, 59], 630))
    monitor.restore("X-TEST", (FIXTURES / "state-format-2-margins.msgpack").read_bytes())

    scores = monitor.step(reports[600:]).scores[-2:]

    assert [score.egt_margin_c for score in scores] == pytest.approx([39, 59], abs=0.5)
    for score, days_left in zip(scores, (390, 590), strict=True):
        earliest, latest = map(date.fromisoformat, score.margin_out_interval)
        assert earliest < score.time.date() + timedelta(days=days_left) < latest


def test_constant_margin_has_no_exhaustion_date():
    assert compute_last_score(make_takeoff_reports([[60, 60]] * 600, noise_c=6)).margin_out_date is None


def test_fleet_file_supplies_reference_margin_and_cycles_per_day():
    entry = FleetAircraft(cycles_per_day=4, engines=(FleetEngine(serial="E1", reference_margin_c=110),))

    score = compute_last_score(
        make_takeoff_reports(make_declining_margins(60, 40, 600)), fleet=Fleet({"X-TEST": entry})
    )

    days_left = (date.fromisoformat(score.margin_out_date) - score.time.date()).days
    assert (score.egt_margin_loss_c, score.margin_basis) == (
        70,
        "rating 5B4; loss since the reference margin",
    )
    assert score.cycles_left == pytest.approx(4 * days_left, abs=4)
    assert score.cycles_left_interval[0] < 4 * 400 < score.cycles_left_interval[1]


def test_low_margin_on_all_engines_raises_aircraft_alert_until_engine_change():
    reports = make_takeoff_reports([[8, 10]] * 6 + [[8, 90]] * 2)
    set_engine_fields(reports[6:], 2, serial="NEW")

    alerts = [alert for alert in compute_alerts(reports) if alert.kind == "margin"]

    assert {(alert.position, alert.state, alert.time) for alert in alerts} == {
        *((position, "firing", reports[2].time) for position in (1, 2, None)),
        *((position, "resolved", reports[6].time) for position in (2, None)),
    }
    assert is_rendered_from(alerts[1], EventType.ALL_MARGINS_LOW)
    assert extract_numbers(alerts[1].summary) == [1, 8, 2, 10]  # each position and its margin
    assert (alerts[3].position, alerts[3].resolution) == (2, "removed")


def test_margin_filter_rejects_outlier():
    result = create_monitor().step(make_takeoff_reports([[40, 60]] * 30 + [[-5, 60]] + [[40, 60]] * 9))

    outlier = result.scores[60]
    assert (outlier.egt_margin_c, outlier.health) == (40, "safe")
    assert "far from the others" in outlier.margin_basis
    assert filter_firing_alerts(result.alerts, "margin") == []


def test_margin_filter_tracks_wash_after_outlier():
    margins_c = [[40, 60]] * 30 + [[-5, 60]] + [[40, 60]] * 9 + [[56, 60]] * 30

    result = create_monitor().step(make_takeoff_reports(margins_c))

    assert result.scores[-2].egt_margin_c == pytest.approx(56, abs=1)
    assert filter_firing_alerts(result.alerts, "margin") == []


@pytest.mark.parametrize(("ramp", "derate_pct"), [(1, 0), (400, 0), (400, 8)])
def test_egt_drop_without_fuel_flow_drop_does_not_raise_margin(ramp, derate_pct):
    reports = make_takeoff_reports([[5, 60]] * 500, derate_pct=derate_pct, noise_c=3)
    inject_shift(reports[60:], (-30, 0, 0), ramp=ramp)

    scores = create_monitor().step(reports).scores[10::2]

    assert np.nanmax([score.egt_margin_c for score in scores]) < 13
    assert {score.health for score in scores} == {"middle"}


def test_outlier_in_first_takeoff_does_not_cap_margin():
    reports = make_takeoff_reports([[60, 60]] * 30)
    reports[0].engines[0].egt_c += 65

    result = create_monitor().step(reports)

    assert result.scores[-2].egt_margin_c == pytest.approx(60, abs=1)
    assert filter_firing_alerts(result.alerts, "margin") == []


@pytest.mark.parametrize(
    ("change", "health"),
    [({"rating": "27K"}, "unknown"), ({"type": "XYZ-1"}, "unknown"), ({"rating": None}, "safe")],
)
def test_margin_is_discarded_for_unconfigured_rating_or_type(change, health):
    reports = make_takeoff_reports([[50, 60]] * 6)
    set_engine_fields(reports[5:], 1, **change)

    score = compute_last_score(reports)

    assert (score.health, np.isnan(score.egt_margin_c)) == (health, health == "unknown")


def test_recorded_engine_change_resets_margin_without_serials():
    takeoffs = make_takeoff_reports([[30, 60]] * 10 + [[90, 60]] * 10)
    reports = merge_by_time(takeoffs[:10], make_healthy_reports(15), takeoffs[15:])
    set_engine_fields(reports, 1, serial=None)
    fleet = Fleet(events=[FleetEvent("engine_change", get_report_time(12), "X-TEST", 1)])

    reports_before_next_takeoff = reports[:-5]

    assert [
        compute_last_score(reports_before_next_takeoff, position, fleet=fleet).health for position in (1, 2)
    ] == ["unknown", "safe"]
    assert compute_last_score(reports, fleet=fleet).margin_basis.endswith(
        f"first seen on {takeoffs[15].time.date()}"
    )


def test_noisy_oem_margin_raises_one_alert_that_wash_resolves():
    reports = make_healthy_reports(330)
    margins_c = np.random.default_rng(0).normal([18] * 300 + [35] * 30, 4)
    for report, margin_c in zip(reports, margins_c.tolist(), strict=True):
        report.engines[0].oem_egt_margin_c = margin_c

    alerts = [alert for alert in compute_alerts(reports) if alert.kind == "margin"]

    assert [alert.state for alert in alerts] == ["firing", "resolved"]
    assert alerts[1].time >= get_report_time(300)


def test_recorded_probe_change_removes_margin_cap():
    reports = make_takeoff_reports([[30, 60]] * 80)
    for report in reports:
        report.engines[0].fuel_flow_kg_h = report.engines[0].n2_pct = None
        report.engines[1:] = []
    for report in reports[40:]:
        report.time += timedelta(days=400)
        report.engines[0].egt_c -= 14
    fleet = Fleet(events=[FleetEvent("probe_change", get_report_time(200), "X-TEST")])

    unrecorded = compute_last_score(reports)

    assert "no fall in fuel flow is not counted" in unrecorded.margin_basis
    assert unrecorded.egt_margin_c < 38 < 43 < compute_last_score(reports, fleet=fleet).egt_margin_c


def test_oem_margin_applies_to_any_type_and_supersedes_computed_margin():
    other_type, takeoffs = make_healthy_reports(3, engine_type="XYZ-1"), make_takeoff_reports([[40, 60]] * 4)
    set_engine_fields([*other_type, takeoffs[2]], 1, oem_egt_margin_c=55.0)

    for score in (compute_last_score(other_type), compute_last_score(takeoffs)):
        assert (score.egt_margin_c, score.health_basis) == (55, "the manufacturer's EGT margin")
        assert (score.health, score.oat_limit_c) == ("safe", None)


def test_oem_margin_drop_applies_immediately():
    reports = make_healthy_reports(20)
    set_engine_fields(reports, 1, oem_egt_margin_c=55.0)
    set_engine_fields(reports[-1:], 1, oem_egt_margin_c=-3.0)

    result = create_monitor().step(reports)

    assert (result.scores[-2].egt_margin_c, result.scores[-2].health) == (-3, "unsafe")
    assert [alert.time for alert in filter_firing_alerts(result.alerts, "margin")] == [get_report_time(19)]


def test_sudden_margin_loss_is_unsafe_by_third_takeoff():
    reports = make_takeoff_reports([[50]] * 30 + [[-10]] * 3)

    scores = create_monitor().step(reports).scores

    assert scores[-2].health != "safe"
    assert (scores[-1].egt_margin_c, scores[-1].health) == (-10, "unsafe")


def test_fuel_margin_is_allowance_minus_cruise_trend():
    score = compute_last_score(
        make_healthy_reports(20), types={TYPE: {"thresholds": {"fuel_allowance_pct": 3}}}
    )

    assert score.fuel_margin_pct == pytest.approx(3 - score.fuel_flow_trend_pct, abs=0.01)


def test_simulated_fleet_margins_match_typical_margin_of_each_rating():
    reports = simulate_fleet(
        load_built_in_bundles()[TYPE], FleetPlan(aircraft=30, days=15, faulty_share=0)
    ).reports
    scores = (
        create_monitor()
        .step([report for batch in convert_to_reports(reports, TYPE) for report in batch])
        .scores
    )

    for rating, typical_c in RATINGS:
        margins_c = [
            score.egt_margin_c for score in scores[-600:] if f"rating {rating}" in (score.margin_basis or "")
        ]
        assert np.mean(margins_c) == pytest.approx(typical_c, abs=10)


@pytest.mark.parametrize("batch_size", [1, 7, 64])
def test_margin_output_is_independent_of_batch_size_and_restarts(batch_size):
    takeoffs = make_takeoff_reports(
        make_declining_margins(25, -10, 200, sister_c=12), derate_pct=np.tile([0, 3, 7, 5], 50), noise_c=5
    )
    cruise = make_healthy_reports(200)
    inject_shift(cruise[30:], (10, 1.2, -0.5), size=4, ramp=150)
    set_engine_fields(takeoffs[150:] + cruise[150:], 2, serial="NEW")
    reports = merge_by_time(takeoffs, cruise)
    reports[90:90] = reports[70], reports.pop(80)  # one repeated report and one late report

    results = run_batches_with_restarts(reports, batch_size)

    expected = create_monitor().step(reports)
    assert len(filter_firing_alerts(expected.alerts, "margin")) >= 3
    assert encode_results(results) == encode_results([expected])
