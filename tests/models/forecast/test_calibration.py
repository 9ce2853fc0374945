"""An engine's own take-offs confirm or correct the level of its projected margin."""

import numpy as np
import pytest

from enginewatch.models.forecast.calibration import RatingLimits, Takeoffs, estimate_margin_error

RATINGS = [RatingLimits(30, 950), RatingLimits(45, 950)]
STATED_SD_C, MACH = 4.3, 0.25


def make_takeoffs(count, margin_error_c=0.0, oat_sd_c=6.0, derate_range_pct=(0, 8), noise_sd_c=1.5):
    """Return daily take-offs at the 45 °C rating, whose reported margin is `margin_error_c` too high."""
    random, day = np.random.default_rng(1), np.arange(float(count))
    oat_k, derate_pct = random.normal(288, oat_sd_c, count), random.uniform(*derate_range_pct, count)
    tat_k, margin_c = oat_k * (1 + 0.2 * MACH**2), 50 - 0.02 * day
    root_theta = np.sqrt(tat_k / 288.15)
    egt_k = (950 + 273.15 - margin_c) * (1 - derate_pct / 94) ** 1.2 * (oat_k / 318.15) ** 0.9
    return Takeoffs(
        day=day,
        n1_pct=(94 - derate_pct) * root_theta,
        n1_limit_pct=94 * root_theta,
        tat_c=tat_k - 273.15,
        altitude_ft=np.zeros(count),
        mach=np.full(count, MACH),
        egt_c=egt_k - 273.15 + random.normal(0, noise_sd_c, count),
        margin_c=margin_c + margin_error_c,
    )


@pytest.mark.parametrize("margin_error_c", [0.0, 8.0])
def test_optimistic_margin_is_lowered_despite_spikes(margin_error_c):
    takeoffs = make_takeoffs(700, margin_error_c)
    takeoffs.egt_c[::50] += 80

    correction_c, sd_c = estimate_margin_error(takeoffs, RATINGS, STATED_SD_C)

    assert correction_c == pytest.approx(-margin_error_c, abs=1)
    assert sd_c == pytest.approx(2.1, abs=0.2)


def test_pessimistic_margin_is_not_raised():
    assert estimate_margin_error(make_takeoffs(700, -9.0), RATINGS, STATED_SD_C) == (0, STATED_SD_C)


@pytest.mark.parametrize(
    "options",
    [{"count": 30}, {"count": 700, "oat_sd_c": 0}, {"count": 700, "derate_range_pct": (8, 8)}],
    ids=["few_takeoffs", "constant_temperature", "constant_derate"],
)
def test_takeoffs_that_do_not_determine_the_curve_leave_the_stated_error(options):
    correction_c, sd_c = estimate_margin_error(make_takeoffs(**options), RATINGS, STATED_SD_C)

    assert (correction_c, sd_c) == pytest.approx((0, STATED_SD_C), abs=0.8)
