"""Regression terms that event detection and the deterioration fit share."""

import math

import numpy as np

from enginewatch.models.forecast.history import Floats

YEAR_DAYS = 365.25
WANDER_BLOCK_DAYS, MAX_WANDER_BLOCK_COUNT = 45.0, 40
LEVEL_SD_C, STEP_SD_C = 300.0, 20.0
BREAK_IN_DAYS = 150.0


def build_season_terms(day: Floats) -> Floats:
    """Return the annual sine and cosine at `day`, which absorb a baseline's error with air temperature."""
    angle = 2 * np.pi / YEAR_DAYS * day
    return np.column_stack([np.sin(angle), np.cos(angle)])


def build_wander_terms(exposure_days: Floats) -> Floats:
    """Return ramps over `exposure_days` that sum to a random walk.

    If their coefficients are independent with variance q, the walk's variance grows by q for each day.
    """
    span_days = max(exposure_days[-1], 1.0)
    block_count = min(math.ceil(span_days / WANDER_BLOCK_DAYS), MAX_WANDER_BLOCK_COUNT)
    block_days = span_days / block_count
    ramps: Floats = (exposure_days[:, None] / block_days - np.arange(block_count)).clip(0, 1)
    return ramps * math.sqrt(block_days)
