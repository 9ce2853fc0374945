"""Training separates wear, washes and shop visits from noise."""

import numpy as np
import pytest

from enginewatch.models.deterioration import SisterSeries
from enginewatch.models.noise import estimate_noise

WEAR_PCT_PER_DAY = np.array([0.015, 0.009, 0.0, 0.005, 0.003, -0.01])
WASH_PCT = np.array([-0.5, -0.3, -0.08, -0.12, -0.3, 0.25])
SHOP_VISIT_PCT = np.array([-3.0, -2.0, 0.4, -0.8, 0.6, 2.5])
NOISE_SD_PCT = np.array([0.1, 0.2, 0.03, 0.03, 0.04, 0.15])


def make_lone_engine_series(count, wash_interval):
    random, day = np.random.default_rng(0), np.arange(count, dtype=float)
    deviation_pct = np.full((count, 2, 6), np.nan)
    deviation_pct[:, 0] = (
        np.outer(day, WEAR_PCT_PER_DAY)
        + np.outer(day // wash_interval, WASH_PCT)
        + np.outer((day + 45) // 400, SHOP_VISIT_PCT)
        + random.normal(0, NOISE_SD_PCT, (count, 6))
    )
    deviation_pct[random.random(deviation_pct.shape) < 0.005] += 4
    return SisterSeries(np.zeros(count, np.intp), day, random.normal(0, 0.3, (count, 4)), deviation_pct)


def test_sawtooth_of_a_lone_engine_is_learned_as_wear_and_washes():
    noise = estimate_noise(make_lone_engine_series(1500, wash_interval=100))

    assert np.sqrt(np.diag(np.add(noise.own, noise.common))) == pytest.approx(NOISE_SD_PCT, rel=0.25)
    assert noise.wear_pct_per_day * np.array(noise.wear_direction) == pytest.approx(
        WEAR_PCT_PER_DAY, abs=0.001
    )
    assert noise.wash_count == 14
    assert noise.wash_pct == pytest.approx(WASH_PCT, abs=0.08)


def test_history_without_washes_learns_no_wash():
    noise = estimate_noise(make_lone_engine_series(300, wash_interval=1000))

    assert (noise.wash_count, noise.wash_pct) == (0, ())
