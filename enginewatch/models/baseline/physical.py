"""The default baseline: a polynomial in the similarity parameters of a gas turbine.

    log reading = polynomial(N1 / √θ) + a log θ + b log δ + c Mach  (+ products of N1 with the other three)

The other channels are outputs, never inputs: a fault changes them, so as inputs they would mask it.

Inputs are rows of N1 %, TAT °C, altitude ft and Mach. Targets are rows of the natural logs of the trended
channels, with temperatures in kelvin.
"""

import numpy as np
from numpy.typing import NDArray

from enginewatch.models.compiled import Floats, kernel
from enginewatch.models.physics.atmosphere import (
    ISA_SEA_LEVEL_K,
    ZERO_CELSIUS_K,
    compute_pressure_ratio,
    compute_ram_rise,
    compute_temperature_ratio,
)
from enginewatch.models.physics.gas_path import MAX_CHANNELS
from enginewatch.models.robust_statistics import HUBER_SD, estimate_sd

CONDITION_COUNT = 4
TERM_COUNT = 10
TERM_COUNT_BY_FORM = {"linear": 5, "quadratic": 6, "cubic": 7, "cubic with products": 10}
# The ridge prior: ideal similarity exponents, for terms that the data cannot identify, such as a constant
# cruise Mach.
SIMILARITY_PRIOR = np.zeros((TERM_COUNT, MAX_CHANNELS))
SIMILARITY_PRIOR[1:4] = [
    [0.13, 0.44, 0.054, 0.055, 0.085, 0.3, 0.045, 0.17],
    [0.095, 0.06, 0.05, 0.1, 0.095, 0.0, 0.05, 0.0],
    [0.0, 1.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0],
]
RIDGE_PENALTY = 3e-3
BIWEIGHT_CUTOFF_SD = 4.685
MIN_RESIDUAL_SD = 2e-4


def compute_conditions(inputs: Floats) -> Floats:
    """Return corrected N1, log θ, log δ and Mach for rows of `inputs`, scaled to similar variances."""
    n1_pct, tat_c, altitude_ft, mach = inputs.T
    theta = compute_temperature_ratio(tat_c)
    corrected_n1 = (n1_pct / np.sqrt(theta) - 90) / 10
    return np.column_stack(
        [corrected_n1, 10 * np.log(theta), np.log(compute_pressure_ratio(altitude_ft, mach)), 10 * mach]
    )


def unscale_conditions(conditions: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """Convert scaled `conditions` to corrected N1 in %, TAT in °C, altitude in ft, and Mach."""
    speed, log_theta, log_delta, mach = (conditions / (1, 10, 1, 10)).T
    levels_ft = np.arange(60_000.0, -2600, -100)
    static_pressure_ratio = np.exp(log_delta) / compute_ram_rise(mach) ** 3.5
    altitude_ft = np.interp(
        static_pressure_ratio, compute_pressure_ratio(levels_ft, 0 * levels_ft), levels_ft
    )
    return 90 + 10 * speed, ISA_SEA_LEVEL_K * np.exp(log_theta) - ZERO_CELSIUS_K, altitude_ft, mach


@kernel
def _fill_terms(conditions: Floats, row: int, out: Floats) -> None:
    speed = conditions[row, 0]
    out[0], out[1], out[5], out[6] = 1.0, speed, speed * speed, speed * speed * speed
    for k in range(1, CONDITION_COUNT):
        out[1 + k] = conditions[row, k]
        out[6 + k] = conditions[row, k] * speed


@kernel
def evaluate_polynomial(coefficients: Floats, conditions: Floats) -> Floats:
    """Return the log readings that `coefficients` predict for each row of `conditions`."""
    terms = np.empty(TERM_COUNT)
    out = np.empty((len(conditions), coefficients.shape[1]))
    for row in range(len(conditions)):
        _fill_terms(conditions, row, terms)
        for column in range(coefficients.shape[1]):
            total = 0.0
            for term in range(TERM_COUNT):
                total += terms[term] * coefficients[term, column]
            out[row, column] = total
    return out


def fit_polynomial(
    inputs: Floats, targets: Floats, segment_ids: NDArray[np.intp], form: str = "cubic"
) -> Floats:
    """Fit `targets` to `inputs` with the polynomial `form`. A target without data gets NaN coefficients.

    `segment_ids` identifies periods in which one engine's state is constant. Each has a fixed effect, so that
    wear, faults and engine differences do not bias the slopes. The intercept is the median fixed effect.
    """
    term_count = TERM_COUNT_BY_FORM[form]
    order = np.argsort(segment_ids, kind="stable")
    terms = evaluate_polynomial(np.eye(TERM_COUNT), compute_conditions(inputs[order]))
    coefficients, segment_ids = SIMILARITY_PRIOR[:, : targets.shape[1]].copy(), segment_ids[order]
    regressors = np.ascontiguousarray(terms[:, 1:term_count].T)
    for column, target in enumerate((targets[order] - terms @ coefficients).T):
        is_finite = np.isfinite(target)
        if is_finite.any():
            table = np.vstack([regressors, target]).compress(is_finite, axis=1)
            coefficients[:term_count, column] += _fit_fixed_effects(table, segment_ids[is_finite])
        else:
            coefficients[:, column] = np.nan
    return coefficients


def _fit_fixed_effects(table: Floats, segment_ids: NDArray[np.intp]) -> Floats:
    """Return the intercept and slopes of the last row of `table` on the others. `segment_ids` is sorted."""
    starts = np.flatnonzero(np.diff(segment_ids, prepend=segment_ids[0] - 1))
    sizes = np.diff(starts, append=len(segment_ids))
    # Centring once avoids cancellation when each iteration subtracts its weighted means from `gram`.
    means = np.add.reduceat(table, starts, axis=1) / sizes
    centred = table - np.repeat(means, sizes, axis=1)
    weight, weighted = np.ones(len(segment_ids)), np.empty_like(centred)
    penalty = RIDGE_PENALTY * np.eye(len(table) - 1)
    for iteration in range(8):
        sums = np.add.reduceat(np.multiply(centred, weight, out=weighted), starts, axis=1)
        mean_shifts = sums / np.add.reduceat(weight, starts)
        gram = weighted @ centred.T - sums @ mean_shifts.T
        slopes = np.linalg.solve(gram[:-1, :-1] + penalty, gram[:-1, -1])
        contrast = np.append(-slopes, 1.0)
        residual = np.abs(contrast @ centred - np.repeat(contrast @ mean_shifts, sizes))
        sd = max(estimate_sd(residual), MIN_RESIDUAL_SD)
        # Start with Huber weights: Tukey's biweight rejects spikes entirely but needs a good initial
        # estimate.
        if iteration < 4:
            weight = HUBER_SD * sd / np.maximum(residual, HUBER_SD * sd)
        else:
            weight = np.maximum(1 - (residual / (BIWEIGHT_CUTOFF_SD * sd)) ** 2, 1e-3) ** 2
    return np.concatenate([[np.median(contrast @ (means + mean_shifts))], slopes])
