"""The transient baseline for whole flights, from idle to take-off, with spool and thermal lags.

    log reading = polynomial(N1 / √θ; log θ, log δ, Mach²) + Σ (a + b N1) × (N1 − N1 lagged by τ)

The short time constants model the spools and thermocouples, and the long ones heat soak in the casings. As in
the snapshot baseline, N2 and fuel flow are outputs, never inputs.
"""

import math
import zlib
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct
from numpy.typing import NDArray

from enginewatch.models.compiled import Floats, inline_kernel, kernel
from enginewatch.models.filters.ewma import update_ewma
from enginewatch.models.physics.atmosphere import ZERO_CELSIUS_K
from enginewatch.models.robust_statistics import HUBER_SD, estimate_sd

LAGS_S = (1.5, 6.0, 30.0, 150.0)
LAG_COUNT = len(LAGS_S)
STEADY_TERM_COUNT = 14
TERM_COUNT = STEADY_TERM_COUNT + 2 * LAG_COUNT
SPEED, LOG_THETA, LOG_DELTA, MACH_SQUARED = BOUNDED_TERMS = (1, 2, 3, 4)  # terms with a training range
MIDDLE_N1_PCT, N1_SPAN_PCT = 70.0, 30.0
RANGE_TOLERANCE = np.array([0.1, 0.08, 0.15, 0.05])

# The ridge prior: ideal similarity exponents, which a few flights at similar temperatures cannot identify.
SIMILARITY_PRIOR = np.zeros((TERM_COUNT, 3))
SIMILARITY_PRIOR[[LOG_THETA, LOG_DELTA]] = [[0.95, 0.6, 0.5], [0.0, 1.0, 0.0]]
RIDGE_PER_ROW = 3e-4
GRAM_BLOCK_ROW_COUNT = 1024  # a weighted copy of this many rows stays in the CPU cache
MIN_TRAINING_DURATION_S = 1200  # engine running time, summed over all engines
MAX_FOLD_COUNT = 4

PositiveSd = Annotated[float, Meta(gt=0, le=1000)]


class SisterPrior(Struct, frozen=True):
    """How much the healthy engines of one type differ from their sisters in flight."""

    coefficient_sd: Annotated[list[PositiveSd], Meta(min_length=19, max_length=19)]  # °C, for each term
    # Keyed by channel name, and indexed by cell of power and transient.
    scatter_sd: dict[str, Annotated[list[PositiveSd], Meta(min_length=12, max_length=12)]]


class FlightBaseline(Struct, frozen=True):
    """The fitted transient baseline of one engine type."""

    # One list each for EGT, fuel flow and N2. The values are None for a channel without data.
    coefficients: list[list[float | None]]
    lowest: list[float]  # `lowest` and `highest` bound the training range of the `BOUNDED_TERMS`.
    highest: list[float]
    summary: dict[str, float | str]
    held_out_errors: dict[str, list[float | None]]  # The RMS errors of EGT in °C, fuel flow in % and N2 in %.
    sister_prior: SisterPrior | None = None


def compute_fingerprint(baseline: FlightBaseline) -> int:
    """Return a checksum of the coefficients of `baseline`."""
    return zlib.crc32(repr(baseline.coefficients).encode())


@inline_kernel
def update_lagged_n1(lagged_pct: Floats, n1_pct: float, elapsed_s: float) -> None:
    """Update the first-order lags `lagged_pct` in place with `n1_pct`, sampled `elapsed_s` after the last
    value.
    """
    for lag in range(LAG_COUNT):
        lagged_pct[lag] = update_ewma(lagged_pct[lag], n1_pct, elapsed_s / (LAGS_S[lag] + elapsed_s))


@inline_kernel
def fill_terms(
    n1_pct: float, lagged_pct: Floats, log_theta: float, log_delta: float, mach: float, anti_ice: float,
    out: Floats,
) -> None:  # fmt: skip
    """Write one sample's regression terms to `out`.

    `lagged_pct` contains the lags of `n1_pct`. `log_theta`, `log_delta` and `mach` are the air data, and a
    positive `anti_ice` means on.
    """
    speed = (n1_pct * math.exp(-0.5 * log_theta) - MIDDLE_N1_PCT) / N1_SPAN_PCT
    speed_squared, mach_squared = speed * speed, mach * mach
    out[0], out[SPEED], out[LOG_THETA], out[LOG_DELTA], out[MACH_SQUARED] = (
        1.0,
        speed,
        log_theta,
        log_delta,
        mach_squared,
    )
    out[5], out[6], out[7] = speed_squared, speed_squared * speed, speed_squared * speed_squared
    out[8], out[9], out[10] = speed * log_theta, speed * log_delta, speed * mach_squared
    out[11], out[12], out[13] = (
        speed_squared * log_delta,
        speed_squared * mach_squared,
        1.0 if anti_ice > 0 else 0.0,
    )
    for lag in range(LAG_COUNT):
        lag_difference = (n1_pct - lagged_pct[lag]) / N1_SPAN_PCT
        out[STEADY_TERM_COUNT + 2 * lag], out[STEADY_TERM_COUNT + 2 * lag + 1] = (
            lag_difference,
            lag_difference * speed,
        )


@kernel
def compute_series_terms(elapsed_s: Floats, n1_pct: Floats, air_data: Floats) -> Floats:
    """Return the regression terms of each sample of one engine's `n1_pct`, at intervals of `elapsed_s`.

    The rows of `air_data` are log θ, log δ, Mach and anti-ice.
    """
    terms, lagged_pct = np.empty((len(n1_pct), TERM_COUNT)), np.full(LAG_COUNT, math.nan)
    for sample in range(len(n1_pct)):
        update_lagged_n1(lagged_pct, n1_pct[sample], elapsed_s[sample])
        fill_terms(
            n1_pct[sample],
            lagged_pct,
            air_data[0, sample],
            air_data[1, sample],
            air_data[2, sample],
            air_data[3, sample],
            terms[sample],
        )
    return terms


def fit_flight_baseline(
    terms: Floats, readings: Floats, groups: NDArray[np.intp], summary: dict[str, float | str]
) -> FlightBaseline:
    """Fit `readings` (EGT °C, fuel flow, N2) to `terms`, and store `summary` in the result.

    Errors are cross-validated, with all rows of one value of `groups` in the same fold.
    """
    absolute = readings + ZERO_CELSIUS_K * (np.arange(3) == 0)
    targets = np.log(np.where(absolute > 0, absolute, np.nan))
    folds = np.unique(groups, return_inverse=True)[1] % MAX_FOLD_COUNT
    bounded_terms, errors = terms[:, BOUNDED_TERMS], {}
    for name, term_count in (("steady state only", STEADY_TERM_COUNT), ("with lags", TERM_COUNT)):
        predicted = np.full_like(targets, np.nan)
        for fold in range(folds.max() + 1) if folds.any() else ():
            is_training = folds != fold
            lowest, highest = _compute_range(bounded_terms[is_training])
            is_evaluated = ~is_training & ((bounded_terms >= lowest) & (bounded_terms <= highest)).all(axis=1)
            predicted[is_evaluated] = np.exp(
                terms[is_evaluated] @ _fit_coefficients(terms[is_training], targets[is_training], term_count)
            )
        residuals = np.column_stack([(absolute - predicted)[:, 0], 100 * (absolute / predicted - 1)[:, 1:]])
        errors[name] = [_compute_rms(column[np.isfinite(column)]) for column in residuals.T]
    return FlightBaseline(
        [
            [None if math.isnan(c) else c for c in row]
            for row in _fit_coefficients(terms, targets, TERM_COUNT).T.round(8).tolist()
        ],
        *_compute_range(bounded_terms),
        summary,
        errors,
    )


def _compute_range(bounded_terms: Floats) -> tuple[list[float], list[float]]:
    lowest, highest = bounded_terms.min(axis=0) - RANGE_TOLERANCE, bounded_terms.max(axis=0) + RANGE_TOLERANCE
    return lowest.round(4).tolist(), highest.round(4).tolist()


def _compute_rms(values: Floats) -> float | None:
    return round(math.sqrt(np.mean(values**2)), 3) if len(values) else None


def _fit_coefficients(terms: Floats, targets: Floats, term_count: int) -> Floats:
    """Fit ridge regression towards `SIMILARITY_PRIOR`, with Huber weights against spikes and bleed."""
    coefficients, X = SIMILARITY_PRIOR.copy(), terms[:, :term_count]  # the first term is 1
    for column, target in enumerate((targets - terms @ SIMILARITY_PRIOR).T):
        is_finite = np.isfinite(target)
        if is_finite.sum() < MIN_TRAINING_DURATION_S // MAX_FOLD_COUNT:
            coefficients[:, column] = np.nan
            continue
        y, weight = np.where(is_finite, target, 0.0), is_finite.astype(float)
        penalty = RIDGE_PER_ROW * is_finite.sum() * np.diag(np.arange(term_count) > 0)  # not the intercept
        for _ in range(4):
            gram, moments = penalty.copy(), np.zeros(term_count)
            for start in range(0, len(y), GRAM_BLOCK_ROW_COUNT):
                rows = slice(start, start + GRAM_BLOCK_ROW_COUNT)
                weighted = X[rows].T * weight[rows]
                gram += weighted @ X[rows]
                moments += weighted @ y[rows]
            solution = np.linalg.solve(gram, moments)
            residuals = np.abs(y - X @ solution)
            scale = HUBER_SD * max(estimate_sd(residuals[is_finite]), 1e-4)
            weight = is_finite / np.maximum(residuals / scale, 1)
        coefficients[:term_count, column] += solution
    return coefficients
