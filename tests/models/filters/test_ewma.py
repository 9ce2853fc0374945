import math

import numpy as np
import pytest
from river.stats import EWMean

from enginewatch.models.filters.ewma import update_ewma


@pytest.mark.parametrize("weight", [0.02, 0.3, 1.0])
def test_ewma_matches_river_and_ignores_nan(weight):
    rng = np.random.default_rng(0)
    oracle, level = EWMean(weight), math.nan
    for value in rng.normal(5, 3, 300):
        oracle.update(value)
        level = update_ewma(level, value, weight)
        if rng.random() < 0.2:  # not passed to river, whose mean would stay NaN
            level = update_ewma(level, math.nan, weight)

        assert level == pytest.approx(oracle.get(), rel=1e-12)
