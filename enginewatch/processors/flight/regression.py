"""Recursive regression of readings on operating conditions: a Kalman filter over the coefficients.

All channels share one covariance, in °C² of EGT, because they share the regression terms. The last two
coefficients are Ornstein-Uhlenbeck states: the part of the level and of the power slope that does not last.
"""

import math

import numpy as np

from enginewatch.models.compiled import Floats, Record, inline_kernel
from enginewatch.processors.schema.channels import SENSOR_CHANNEL_COUNT

(
    LEVEL, POWER, POWER_SQUARED, LOW_POWER, PRESSURE, POWER_BY_PRESSURE, TEMPERATURE, POWER_BY_TEMPERATURE,
    AIRSPEED, SPOOL_LAG, PROBE_LAG, SOAK_LAG, WARM_UP, ANTI_ICE_ON, AIRFRAME_ANTI_ICE_ON, PACK_OFF,
    VALVE_CLOSED, FLIGHT_LEVEL, FLIGHT_SLOPE,
) = range(TERM_COUNT := 19)  # fmt: skip
FLIGHT_STATE_LAG_S = 1500.0
# The scatter is tabulated in cells of power and transient size.
POWER_EDGES_PCT, TRANSIENT_EDGES_PCT = (50.0, 68.0, 84.0), (1.5, 5.0)
STEADY, MODERATE, STRONG = range(TRANSIENT_BIN_COUNT := len(TRANSIENT_EDGES_PCT) + 1)
CELL_COUNT = (len(POWER_EDGES_PCT) + 1) * TRANSIENT_BIN_COUNT
PRIOR_SCATTER_WEIGHT_S, MAX_SCATTER_WEIGHT_S = 1800.0, 36_000.0

# The rows of a covariance's lower triangle are concatenated, which halves the saved state.
STATE = np.dtype(
    [
        ("covariance", "f8", TERM_COUNT * (TERM_COUNT + 1) // 2),
        ("coefficients", "f4", (SENSOR_CHANNEL_COUNT, TERM_COUNT)),
        ("scatter_variance", "f4", (CELL_COUNT, SENSOR_CHANNEL_COUNT)),
        ("scatter_weight_s", "f4", CELL_COUNT),
        ("has_level", "u1", SENSOR_CHANNEL_COUNT),
        ("is_initialized", "?"),
    ],
    align=True,
)
PRIOR = np.dtype(
    [
        ("coefficients", "f8", (SENSOR_CHANNEL_COUNT, TERM_COUNT)),
        ("coefficient_variance", "f8", TERM_COUNT),
        ("drift_variance_per_s", "f8", TERM_COUNT),
        ("scatter_variance", "f8", (CELL_COUNT, SENSOR_CHANNEL_COUNT)),
    ]
)
# One regression's input and prediction at one moment.
PREDICTION = np.dtype(
    [
        ("terms", "f8", TERM_COUNT),
        ("covariance_terms", "f8", TERM_COUNT),  # covariance × terms
        ("variance", "f8"),  # the variance of the predicted EGT, without scatter
        ("lasting", "f8", SENSOR_CHANNEL_COUNT),
        ("temporary", "f8", SENSOR_CHANNEL_COUNT),  # the contribution of the Ornstein-Uhlenbeck states
    ]
)


@inline_kernel
def find_cell(n1_pct: float, transient_pct: float) -> int:
    """Return the index of the scatter cell of `n1_pct` and `transient_pct`."""
    cell = 0
    for edge_pct in POWER_EDGES_PCT:
        cell += TRANSIENT_BIN_COUNT * (n1_pct > edge_pct)
    for edge_pct in TRANSIENT_EDGES_PCT:
        cell += transient_pct > edge_pct
    return cell


@inline_kernel
def get_diagonal_index(term: int) -> int:
    """Return the index of the variance of `term` in `STATE.covariance`."""
    return term * (term + 3) // 2


@inline_kernel
def advance_state(state: Record, prior: Record, elapsed_s: float, flying_s: float) -> None:
    """Apply the time update to `state`, or initialize it from `prior`.

    The temporary coefficients decay over `elapsed_s`. The lasting ones drift over `flying_s`.
    """
    if not state.is_initialized:
        state.is_initialized = True
        for term in range(TERM_COUNT):
            state.covariance[get_diagonal_index(term)] = prior.coefficient_variance[term]
            for k in range(SENSOR_CHANNEL_COUNT):
                state.coefficients[k, term] += prior.coefficients[k, term]
        for cell in range(CELL_COUNT):
            state.scatter_weight_s[cell] = PRIOR_SCATTER_WEIGHT_S
            for k in range(SENSOR_CHANNEL_COUNT):
                state.scatter_variance[cell, k] = prior.scatter_variance[cell, k]
    decay = math.exp(-elapsed_s / FLIGHT_STATE_LAG_S)
    for term in range(TERM_COUNT):
        diagonal = get_diagonal_index(term)
        if term >= FLIGHT_LEVEL:
            for other in range(term + 1):
                state.covariance[diagonal - term + other] *= decay * decay if other >= FLIGHT_LEVEL else decay
            state.covariance[diagonal] += (1 - decay * decay) * prior.coefficient_variance[term]
            for k in range(SENSOR_CHANNEL_COUNT):
                state.coefficients[k, term] *= decay
        elif state.covariance[diagonal] < prior.coefficient_variance[term]:
            state.covariance[diagonal] += prior.drift_variance_per_s[term] * flying_s


@inline_kernel
def predict_readings(state: Record, prediction: Record) -> None:
    """Fill `prediction` from its `terms` and `state`."""
    terms, product, index = prediction.terms, prediction.covariance_terms, 0
    for i in range(TERM_COUNT):
        total, term = 0.0, terms[i]
        for j in range(i):
            total += state.covariance[index + j] * terms[j]
            product[j] += state.covariance[index + j] * term
        product[i] = total + state.covariance[index + i] * term
        index += i + 1
    variance = 0.0
    for i in range(TERM_COUNT):
        variance += product[i] * terms[i]
    prediction.variance = variance
    for k in range(SENSOR_CHANNEL_COUNT):
        total = 0.0
        for i in range(FLIGHT_LEVEL):
            total += state.coefficients[k, i] * terms[i]
        prediction.lasting[k] = total
        prediction.temporary[k] = (
            state.coefficients[k, FLIGHT_LEVEL] + state.coefficients[k, FLIGHT_SLOPE] * terms[FLIGHT_SLOPE]
        )


@inline_kernel
def update_coefficients(state: Record, prediction: Record, innovation: Floats, noise_variance: float) -> None:
    """Apply the measurement update for `prediction` to `state`. A NaN in `innovation` is skipped."""
    product, index = prediction.covariance_terms, 0
    precision = 1 / (prediction.variance + noise_variance)
    for i in range(TERM_COUNT):
        gain = product[i] * precision
        for j in range(i + 1):
            state.covariance[index + j] -= gain * product[j]
        index += i + 1
    for k in range(SENSOR_CHANNEL_COUNT):
        step = innovation[k] * precision
        if not math.isnan(step):
            for i in range(TERM_COUNT):
                state.coefficients[k, i] += product[i] * step
