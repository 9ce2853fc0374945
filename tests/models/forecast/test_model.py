"""The deterioration model separates wear from fouling, finds washes, and forecasts zero margin."""

import math
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from enginewatch.models.forecast.history import (
    EngineHistory,
    KnownEvent,
    estimate_cycles_per_day,
    estimate_cycles_since_new,
)
from enginewatch.models.forecast.model import assess_engine, learn_type_model

FIRST_DAY, DAYS, CYCLES_PER_DAY = 20_000, 730, 5.0
WEAR_C_PER_DAY, FOULING_C, TIME_CONSTANT_DAYS, INTERVAL_DAYS = 0.015, 12.0, 70.0, 160
WASH_RECOVERY_C = -FOULING_C * math.expm1(-INTERVAL_DAYS / TIME_CONSTANT_DAYS)


def compute_true_margin_c(day, wear_c_per_day=WEAR_C_PER_DAY, interval_days=INTERVAL_DAYS):
    return 60 - wear_c_per_day * day + FOULING_C * np.expm1(-(day % interval_days) / TIME_CONSTANT_DAYS)


def compute_true_days_left(day_count=DAYS, **options):
    return int((compute_true_margin_c(np.arange(day_count - 1, 40_000), **options) <= 0).argmax())


def make_history(seed, day_count=DAYS, has_oem_margin=True, egt_step=(0, 0.0), fuel_step=(0, 0.0), **options):
    """Return a history with every second day. Each step is a day and a change in °C or its equivalent."""
    random, day = np.random.default_rng(seed), np.arange(day_count - 1, -1, -2.0)[::-1]
    wear_c = 60 - compute_true_margin_c(day, **options)
    loss_c, fuel_c = (wear_c + (day >= start) * size_c for start, size_c in (egt_step, fuel_step))
    takeoff_noise_c, cruise_noise_c, fuel_noise_c, oem_noise_c = random.normal(0, 1.5, (4, len(day)))
    oem_margin_c = 60 - loss_c + oem_noise_c if has_oem_margin else np.full(len(day), np.nan)
    margin_c = oem_margin_c if has_oem_margin else 60 - loss_c
    return EngineHistory(
        engine_id=seed,
        day=FIRST_DAY + day,
        cycles=8000 + CYCLES_PER_DAY * day,
        takeoff_deviation_c=loss_c / 1.08 - 20 + takeoff_noise_c,
        cruise_deviation_c=0.75 * loss_c + 5 + cruise_noise_c,
        fuel_flow_deviation_pct=(fuel_c + fuel_noise_c) / 10,
        margin_c=margin_c,
        oem_margin_c=oem_margin_c,
        latest_margin_c=float(margin_c[-1]),
        takeoff_factor=1.08,
    )


@cache
def get_type_model():
    return learn_type_model([make_history(seed) for seed in range(100, 105)])


def assess(history):
    return assess_engine(history, get_type_model())


def assert_forecast(estimate, expected):
    median, low, high = estimate
    assert median == pytest.approx(expected, rel=0.1)
    assert low <= expected <= high
    assert high - low < median / 2


@pytest.mark.parametrize("has_oem_margin", [True, False])
def test_forecast_separates_wear_from_unrecorded_washes(has_oem_margin):
    assessment = assess(make_history(1, has_oem_margin=has_oem_margin))

    assert_forecast(assessment.days_to_zero_margin, compute_true_days_left())
    assert assessment.loss_c_per_day[0] == pytest.approx(WEAR_C_PER_DAY, rel=0.1)
    assert assessment.wash_interval_days == pytest.approx(INTERVAL_DAYS, abs=3)
    assert assessment.recoverable_c[0] == pytest.approx(FOULING_C * (1 - math.exp(-89 / 70)), abs=1)
    assert assessment.recoverable_fuel_pct == pytest.approx(assessment.recoverable_c[0] / 10, rel=0.1)


def test_loss_of_a_derated_engine_is_scaled_by_its_takeoff_factor():
    history = make_history(1, has_oem_margin=False)
    derated = replace(
        history,
        takeoff_deviation_c=history.takeoff_deviation_c * 1.08 / 1.3,
        cruise_deviation_c=np.full(len(history.day), np.nan),
        takeoff_factor=1.3,
    )

    assert_forecast(assess(derated).days_to_zero_margin, compute_true_days_left())


def test_unknown_takeoff_factor_widens_the_interval():
    history = make_history(1, has_oem_margin=False)

    known, unknown = (
        assess(each).days_to_zero_margin for each in (history, replace(history, takeoff_factor=math.nan))
    )

    assert unknown[1] < known[1] <= compute_true_days_left() <= unknown[2]
    assert unknown[2] - unknown[1] > known[2] - known[1]


@pytest.mark.parametrize(("has_oem_margin", "expected_correction_c"), [(False, -6.0), (True, 0.0)])
def test_correction_applies_only_to_a_projected_margin(has_oem_margin, expected_correction_c):
    history = replace(make_history(1, has_oem_margin=has_oem_margin), margin_correction_c=-6.0)

    expected_days = compute_true_days_left() + expected_correction_c / WEAR_C_PER_DAY
    assert_forecast(assess(history).days_to_zero_margin, expected_days)


def test_each_wash_has_its_recovery_and_half_life():
    washes = assess(make_history(2)).washes

    expected_half_life_days = -TIME_CONSTANT_DAYS * math.log1p(-WASH_RECOVERY_C / 2 / FOULING_C)
    assert [wash.day - FIRST_DAY for wash in washes] == pytest.approx([160, 320, 480, 640], abs=2)
    assert [wash.recovery_c for wash in washes] == pytest.approx([WASH_RECOVERY_C] * 4, abs=1.5)
    assert [wash.fuel_recovery_pct for wash in washes] == pytest.approx([WASH_RECOVERY_C / 10] * 4, abs=0.15)
    assert [wash.half_life_days for wash in washes] == pytest.approx([expected_half_life_days] * 4, rel=0.25)


def test_wash_source_follows_records_and_alerts():
    events = [KnownEvent(FIRST_DAY + 160, "wash"), KnownEvent(FIRST_DAY + 324, "wash", "recognised")]

    washes = assess(replace(make_history(3), events=events)).washes

    assert [wash.source for wash in washes] == ["recorded", "recognised", "inferred", "inferred"]


def test_forecast_is_continuous_across_a_wash():
    day_counts = (639, 645)

    zero_days = [count + assess(make_history(4, count)).days_to_zero_margin[0] for count in day_counts]

    assert zero_days == pytest.approx([DAYS + compute_true_days_left()] * 2, rel=0.1)


def test_no_wash_date_is_sooner_by_the_fouling_that_washes_prevent():
    assessment = assess(make_history(5, interval_days=40))

    assert_forecast(assessment.days_to_zero_margin, compute_true_days_left(interval_days=40))
    expected_days = (60 - FOULING_C) / WEAR_C_PER_DAY - DAYS
    assert assessment.days_to_zero_margin_unwashed[0] == pytest.approx(expected_days, rel=0.12)
    assert assessment.days_to_zero_margin_unwashed[0] < 0.9 * assessment.days_to_zero_margin[0]


def test_short_history_borrows_the_rate_of_its_type():
    history = make_history(6, day_count=21)

    borrowed, alone = assess(history), assess_engine(history, learn_type_model([history]))

    assert borrowed.days_to_zero_margin[0] == pytest.approx(compute_true_days_left(21), rel=0.15)
    assert (alone.days_to_zero_margin, alone.loss_c_per_day, alone.recoverable_c) == (None, None, None)


def test_fast_wearing_engine_is_not_shrunk_to_its_type():
    assessment = assess(make_history(7, wear_c_per_day=0.045))

    assert assessment.loss_c_per_day[0] == pytest.approx(0.045, rel=0.1)


@pytest.mark.parametrize("size_c", [-30.0, 15.0], ids=["shop_visit", "damage"])
@pytest.mark.parametrize("has_oem_margin", [True, False])
def test_unrecorded_step_moves_the_level_but_not_the_rate(size_c, has_oem_margin):
    step = (400, size_c)

    assessment = assess(make_history(8, has_oem_margin=has_oem_margin, egt_step=step, fuel_step=step))

    expected_days = compute_true_days_left() - size_c / WEAR_C_PER_DAY
    median, low, high = assessment.days_to_zero_margin
    assert median == pytest.approx(expected_days, rel=0.15)  # break-in after a shop visit is uncertain
    assert low <= expected_days <= high
    assert len(assessment.washes) == 4


def test_fall_in_egt_without_fuel_flow_is_no_wash():
    washes = assess(make_history(9, has_oem_margin=False, egt_step=(560, -10.0))).washes

    assert [wash.day - FIRST_DAY for wash in washes] == pytest.approx([160, 320, 480, 640], abs=2)


def test_bundle_change_is_neither_wear_nor_a_wash():
    history = make_history(10, has_oem_margin=False)
    offset_c = -9.0 * (history.day >= FIRST_DAY + 400)
    history = replace(
        history,
        takeoff_deviation_c=history.takeoff_deviation_c + offset_c,
        cruise_deviation_c=history.cruise_deviation_c + offset_c / 3,
        fuel_flow_deviation_pct=history.fuel_flow_deviation_pct + offset_c / 10,
        bundle_change_days=[FIRST_DAY + 400],
    )

    assessment = assess(history)

    assert_forecast(assessment.days_to_zero_margin, compute_true_days_left())
    assert len(assessment.washes) == 4


def test_sudden_loss_in_the_last_reading_makes_the_engine_due():
    history = make_history(11, egt_step=(DAYS - 1, 50.0))

    assert assess(history).days_to_zero_margin[0] == 0


def test_wash_recorded_after_the_last_reading_leaves_nothing_to_recover():
    assessment = assess(replace(make_history(12), events=[KnownEvent(FIRST_DAY + DAYS + 1, "wash")]))

    assert assessment.recoverable_c[0] == pytest.approx(0, abs=0.5)
    assert math.isnan(assessment.washes[-1].recovery_c)


def test_engine_that_is_never_washed_is_forecast_without_washes():
    assessment = assess(make_history(13, interval_days=10**6))

    assert (assessment.washes, assessment.wash_interval_days) == ([], math.inf)
    assert assessment.days_to_zero_margin == assessment.days_to_zero_margin_unwashed
    assert_forecast(assessment.days_to_zero_margin, compute_true_days_left(interval_days=10**6))


def test_mistyped_and_missing_cycle_counts_are_outvoted():
    history = make_history(14)
    history.cycles[[50, -1]], history.cycles[100:150] = 99_999, np.nan

    assert estimate_cycles_per_day(history) == pytest.approx(CYCLES_PER_DAY)
    assert estimate_cycles_since_new(history) == pytest.approx(8000 + CYCLES_PER_DAY * (DAYS - 1))


def test_time_off_wing_does_not_lower_the_utilisation():
    history = make_history(15)
    day = history.day + 100 * (history.day > FIRST_DAY + 601)

    moved = replace(history, day=day, off_wing_days=[(FIRST_DAY + 603, FIRST_DAY + 703)])

    assert estimate_cycles_per_day(moved) == pytest.approx(CYCLES_PER_DAY, rel=0.01)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(seed=st.integers(0, 10**6), day_count=st.sampled_from([0, 1, 2, 3, 8, 40]))
def test_arbitrary_history_gives_ordered_intervals(seed, day_count):
    random = np.random.default_rng(seed)
    day = FIRST_DAY + np.cumsum(random.choice([1.0, 1.0, 3.0, 2000.0], day_count))
    columns = random.normal(0, random.choice([0, 3, 100], (6, 1)), (6, day_count))
    columns[random.random(columns.shape) < random.choice([0, 0.5, 1], (6, 1))] = np.nan
    kinds, event_days = ("wash", "shop_visit", "step"), random.choice([FIRST_DAY, *day, *day + 1], 4)
    events = [KnownEvent(each, kinds[random.integers(3)]) for each in event_days]
    history = EngineHistory(0, day, np.cumsum(columns[0]), *columns[1:], latest_margin_c=30.0, events=events)

    assessment = assess(history)

    assert (assessment is None) == np.isnan(columns[[1, 2, 4, 5]]).all()
    if assessment:
        median, low, high = assessment.days_to_zero_margin
        assert 0 <= low <= median <= high
