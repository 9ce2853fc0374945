"""Detects EGT that drifts from the sisters' within minutes, which a regression would otherwise learn.

The reference is a moving average of the readings and of their regression terms. Only the regression's slopes
relate it to the present conditions, so the drift does not shrink as the level is learned.
"""

import math

import numpy as np

from enginewatch.models.compiled import Record, inline_kernel
from enginewatch.processors.flight import regression
from enginewatch.processors.schema.channels import EGT

REFERENCE_LAG_S, MIN_REFERENCE_S = 600.0, 10.0

STATE = np.dtype([("weight_s", "f8"), ("egt_c", "f8"), ("terms", "f4", regression.FLIGHT_LEVEL)], align=True)


@inline_kernel
def update_drift(engine: Record, common_c: float, conditions: Record, unit: Record) -> None:
    """Set the drift of `unit` and its variance, and update the reference of `engine`.

    `common_c` is the mean EGT residual of all engines. The drift is NaN without a reference.
    """
    state, model, terms = engine.drift, engine.regression, unit.prediction.terms
    egt_c = unit.reading[EGT] - engine.divergence.shift[EGT] - common_c
    state.weight_s *= math.exp(-conditions.elapsed_s / REFERENCE_LAG_S)
    drift_c, variance = egt_c - state.egt_c, 0.0
    for term in range(regression.FLIGHT_LEVEL):
        change = terms[term] - state.terms[term]
        drift_c -= model.coefficients[EGT, term] * change
        variance += model.covariance[regression.get_diagonal_index(term)] * change**2
    unit.drift_c, unit.drift_variance = drift_c if state.weight_s > MIN_REFERENCE_S else math.nan, variance
    if conditions.transient_bin == regression.STEADY and not math.isnan(egt_c):
        state.weight_s += conditions.step_s
        alpha = conditions.step_s / state.weight_s
        state.egt_c += alpha * (egt_c - state.egt_c)
        for term in range(regression.FLIGHT_LEVEL):
            state.terms[term] += alpha * (terms[term] - state.terms[term])
