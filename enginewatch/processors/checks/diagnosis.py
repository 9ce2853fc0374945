"""Computes each component's probability for a gas-path shift: Bayes' rule over hypotheses of unknown size.

Shifts are in "pct": 100 × the difference of natural logarithms, with temperatures in kelvin.
"""

import math

import numpy as np

from enginewatch.models.compiled import Floats, Record, kernel
from enginewatch.models.components import (
    FAULT_SIZE_LOG_SD,
    MAX_COMPONENTS,
    MAX_HYPOTHESES,
    SHOP_VISIT,
    UNKNOWN,
    WASH,
)
from enginewatch.models.physics.gas_path import (
    ACTIONABLE_PCT,
    MAX_CHANNELS,
    N2,
    N3,
    TYPICAL_SHIFT_PCT,
)

# Saved state contains indexes into `CAUSES`.
CAUSES = (
    "turbine", "compressor", "bleed_leak", "egt_probe", "fuel_meter", "n1_indication", "air_data", "unknown",
    "wash", "other_sensor", "shop_visit",
)  # fmt: skip
COMPRESSOR, LAST_GAS_PATH_CAUSE, AIR_DATA, UNEXPLAINED = map(
    CAUSES.index, ("compressor", "bleed_leak", "air_data", "unknown")
)
CAUSE_COUNT = len(CAUSES)
ALL_ENGINES, ONE_ENGINE, LONE_ENGINE = range(3)  # the scope of a change; a lone engine has no sister
POSITIVE, NEGATIVE = range(2)  # the sign of a hypothesis's size
UNKNOWN_PRIORS = (0.003, 0.02, 0.02)  # the prior of a change that matches no hypothesis, by scope
UNKNOWN_MEDIAN_SIZE = 0.3  # the root mean square of the channels, as a fraction of `TYPICAL_SHIFT_PCT`
NO_HYPOTHESIS = -1
MIN_SIZE = 0.05  # sizes are multiples of a signature
INITIAL_MISFIT = 0.1  # the first size estimate allows this fraction of the shift as error in each channel
MIN_PIVOT = 1e-12
# The lower triangle of a symmetric matrix, by rows, so that fewer channels are a prefix.
TRIANGLE_SIZE = MAX_CHANNELS * (MAX_CHANNELS + 1) // 2

# The diagnosis model of one engine type and phase.
MODEL = np.dtype(
    [
        ("typical_egt_k", "f8"),
        ("units_per_pct", "f8", MAX_CHANNELS),
        ("wash_egt_pct", "f8"),  # the effect of a typical wash
        ("hypothesis_count", "i8"),
        ("searched_count", "i8"),  # the detector searches the hypotheses before this index
        ("signature", "f8", (MAX_HYPOTHESES, MAX_CHANNELS)),
        ("products", "f8", (MAX_HYPOTHESES, TRIANGLE_SIZE)),  # its dot product with a triangle is sᵀ M s
        ("covariance", "f8", (MAX_HYPOTHESES, TRIANGLE_SIZE)),
        ("three_spool_variance", "f8", MAX_HYPOTHESES),
        ("log_median_size", "f8", MAX_HYPOTHESES),
        ("size_log_sd", "f8", MAX_HYPOTHESES),
        ("component", "i8", MAX_HYPOTHESES),
        ("prior", "f8", (3, MAX_HYPOTHESES, 2)),  # indexed by scope, hypothesis and sign
        ("cause", "i8", MAX_COMPONENTS),
    ]
)
# How well one component explains the shift.
FIT = np.dtype(
    [
        ("probability", "f8", MAX_COMPONENTS),
        ("hypothesis", "i8", MAX_COMPONENTS),  # the component's likeliest, or `NO_HYPOTHESIS`
        ("size", "f8", MAX_COMPONENTS),  # signed
    ]
)
DIAGNOSIS = np.dtype(
    [
        # Input
        ("channel_count", "i8"),
        ("prior", "f8", (MAX_HYPOTHESES, 2)),
        ("unknown_prior", "f8"),
        ("covariance", "f8", TRIANGLE_SIZE),  # covariance of the measured shift
        # Output
        ("fit", FIT),
        ("cause_probability", "f8", CAUSE_COUNT),
        ("restoration_probability", "f8"),  # of a wash or a shop visit
        ("leading_fault", "i8"),  # a component
        ("leading_cause", "i8"),
        # The shift as the likeliest component explains it: in multiples of `ACTIONABLE_PCT`, and in standard
        # deviations of the measurement.
        ("actionable_size", "f8"),
        ("significance", "f8"),
        # Scratch
        ("factor", "f8", TRIANGLE_SIZE),
        ("initial_factor", "f8", TRIANGLE_SIZE),
        ("whitened", "f8", (3, MAX_CHANNELS)),
        ("log_posterior", "f8", MAX_HYPOTHESES),
        ("sizes", "f8", MAX_HYPOTHESES),
        ("best_log_posterior", "f8", MAX_COMPONENTS),
    ]
)


@kernel
def get_triangle_index(row: int, column: int) -> int:
    """Return the index in a lower triangle of the element at `row` and `column`, where column <= row."""
    return row * (row + 1) // 2 + column


@kernel
def factorize_triangle(triangle: Floats, count: int) -> float:
    """Replace `triangle`, of `count` channels, with its Cholesky factor. Return the factor's determinant.

    The diagonal is stored inverted, so that `whiten_vector` does not divide.
    """
    # Unsigned indexes let the compiler drop the checks for negative ones.
    determinant, row_start = 1.0, np.uintp(0)
    for row in range(np.uintp(count)):
        column_start, row_start = np.uintp(0), row_start + row
        pivot = triangle[row_start + row]
        for column in range(row):
            column_start += column
            total = triangle[row_start + column]
            for k in range(column):
                total -= triangle[row_start + k] * triangle[column_start + k]
            triangle[row_start + column] = value = total * triangle[column_start + column]
            pivot -= value * value
        root = math.sqrt(max(pivot, MIN_PIVOT))
        triangle[row_start + row], determinant = 1 / root, determinant * root
    return determinant


@kernel
def whiten_vector(factor: Floats, count: int, vector: Floats, out: Floats) -> float:
    """Write `factor`⁻¹ × `vector` to `out`, for a Cholesky `factor`. Return the squared length of `out`."""
    squared_length, row_start = 0.0, np.uintp(0)
    for row in range(np.uintp(count)):
        total, row_start = vector[row], row_start + row
        for k in range(row):
            total -= factor[row_start + k] * out[k]
        out[row] = total * factor[row_start + row]
        squared_length += out[row] * out[row]
    return squared_length


@kernel
def compute_dot_product(left: Floats, right: Floats, count: int) -> float:
    """Return the dot product of the first `count` elements of `left` and `right`."""
    total = 0.0
    for i in range(count):
        total += left[i] * right[i]
    return total


@kernel
def compute_log_size_prior(size: float, variance: float, log_median: float, log_sd: float) -> float:
    """Return the log of a log-normal density at `size`, widened by the `variance` of its estimate."""
    log_size, log_variance = math.log(size), log_sd**2 + variance / size**2
    z = (log_size - log_median) / math.sqrt(log_variance)
    penalty = z * z if z < 1 else 2 * z - 1  # the heavy upper tail lets direction identify a very large fault
    return -0.5 * (penalty + math.log(log_variance)) - log_size


@kernel
def is_measured(diagnosis: Record, channel: int) -> bool:
    """Return whether the covariance in `diagnosis` is small enough for `channel` to be informative."""
    return bool(
        diagnosis.covariance[get_triangle_index(channel, channel)] < (3 * TYPICAL_SHIFT_PCT[channel]) ** 2
    )


@kernel
def factorize_widened_covariance(diagnosis: Record, typical_fraction: float, factor: Floats) -> float:
    """Factorize the covariance plus an error of `typical_fraction` × `TYPICAL_SHIFT_PCT` in each channel."""
    count = diagnosis.channel_count
    for i in range(get_triangle_index(count, 0)):
        factor[i] = diagnosis.covariance[i]
    for channel in range(count):
        factor[get_triangle_index(channel, channel)] += (typical_fraction * TYPICAL_SHIFT_PCT[channel]) ** 2
    return factorize_triangle(factor, count)


@kernel
def _evaluate_hypothesis(model: Record, h: int, shift: Floats, diagnosis: Record) -> None:
    """Write the size and log posterior of hypothesis `h`. Row 0 of `whitened` is from `initial_factor`."""
    count, signature, factor, whitened = (
        diagnosis.channel_count,
        model.signature[h],
        diagnosis.factor,
        diagnosis.whitened,
    )
    diagnosis.log_posterior[h] = -math.inf
    if diagnosis.prior[h, POSITIVE] + diagnosis.prior[h, NEGATIVE] == 0:
        return
    information = whiten_vector(diagnosis.initial_factor, count, signature, whitened[1])
    projection = compute_dot_product(whitened[0], whitened[1], count)
    prior = diagnosis.prior[h, POSITIVE if projection > 0 else NEGATIVE]
    if prior == 0 or projection == 0:
        return
    sign, squared_size = math.copysign(1.0, projection), (projection / information) ** 2
    for i in range(get_triangle_index(count, 0)):
        factor[i] = diagnosis.covariance[i] + squared_size * model.covariance[h, i]
    if count > N3 and is_measured(diagnosis, N3 + 0):
        factor[get_triangle_index(N2 + 0, N2 + 0)] += squared_size * model.three_spool_variance[h]
    determinant = factorize_triangle(factor, count)
    information = whiten_vector(factor, count, signature, whitened[1])
    squared_length = whiten_vector(factor, count, shift, whitened[2])
    projection = sign * compute_dot_product(whitened[1], whitened[2], count)
    size = max(projection / information, MIN_SIZE)
    # Laplace's method integrates the size out.
    diagnosis.sizes[h] = sign * size
    diagnosis.log_posterior[h] = (
        math.log(prior / (determinant * math.sqrt(information)))
        - 0.5 * (squared_length - size * (2 * projection - size * information))
        + compute_log_size_prior(size, 1 / information, model.log_median_size[h], model.size_log_sd[h])
    )


@kernel
def diagnose_shift(model: Record, shift: Floats, diagnosis: Record) -> float:
    """Write the outputs of `diagnosis` for `shift` under `model`, given its priors and covariance.

    Returns the log density of `shift`, marginalized over all hypotheses.
    """
    count, fit, magnitude, measured_count = diagnosis.channel_count, diagnosis.fit, 0.0, 0
    for channel in range(count):
        if is_measured(diagnosis, channel):
            magnitude += (shift[channel] / TYPICAL_SHIFT_PCT[channel]) ** 2
            measured_count += 1
    magnitude = math.sqrt(MIN_SIZE**2 + magnitude / max(measured_count, 1))
    determinant = factorize_widened_covariance(diagnosis, magnitude, diagnosis.factor)
    highest = unknown_log_posterior = (
        math.log(max(diagnosis.unknown_prior, 1e-300) * magnitude / determinant)
        - 0.5 * whiten_vector(diagnosis.factor, count, shift, diagnosis.whitened[0])
        + compute_log_size_prior(magnitude, 0.0, math.log(UNKNOWN_MEDIAN_SIZE), FAULT_SIZE_LOG_SD)
    )
    factorize_widened_covariance(diagnosis, INITIAL_MISFIT * magnitude, diagnosis.initial_factor)
    whiten_vector(diagnosis.initial_factor, count, shift, diagnosis.whitened[0])
    for h in range(model.hypothesis_count):
        _evaluate_hypothesis(model, h, shift, diagnosis)
        highest = max(highest, diagnosis.log_posterior[h])

    for component in range(MAX_COMPONENTS):
        fit.probability[component], fit.hypothesis[component], fit.size[component] = 0.0, NO_HYPOTHESIS, 0.0
        diagnosis.best_log_posterior[component] = -math.inf
    total = fit.probability[UNKNOWN] = math.exp(unknown_log_posterior - highest)
    for h in range(model.hypothesis_count):
        component, log_posterior = model.component[h], diagnosis.log_posterior[h]
        if log_posterior > diagnosis.best_log_posterior[component]:
            diagnosis.best_log_posterior[component] = log_posterior
            fit.hypothesis[component], fit.size[component] = h, diagnosis.sizes[h]
        weight = math.exp(log_posterior - highest)
        fit.probability[component] += weight
        total += weight
    for component in range(MAX_COMPONENTS):
        fit.probability[component] /= total
    _summarize_fit(model, shift, diagnosis)
    return float(highest + math.log(total))


@kernel
def _summarize_fit(model: Record, shift: Floats, diagnosis: Record) -> None:
    """Write the outputs of `diagnosis` that follow from its `fit`."""
    count, fit, causes = diagnosis.channel_count, diagnosis.fit, diagnosis.cause_probability
    for cause in range(CAUSE_COUNT):
        causes[cause] = 0.0
    leader = UNKNOWN
    for component in range(MAX_COMPONENTS):
        if component not in (WASH, SHOP_VISIT):
            causes[model.cause[component]] += fit.probability[component]
            if fit.probability[component] > fit.probability[leader]:
                leader = component
    diagnosis.leading_fault, diagnosis.leading_cause = leader, UNEXPLAINED
    for cause in range(CAUSE_COUNT):
        if causes[cause] > causes[diagnosis.leading_cause]:
            diagnosis.leading_cause = cause
    diagnosis.restoration_probability = fit.probability[WASH] + fit.probability[SHOP_VISIT]
    if diagnosis.restoration_probability > 0.5:
        leader = WASH if fit.probability[WASH] > fit.probability[SHOP_VISIT] else SHOP_VISIT

    explained, h, diagnosis.actionable_size = diagnosis.whitened[0], fit.hypothesis[leader], 0.0
    for channel in range(count):
        explained[channel] = (
            shift[channel] if h == NO_HYPOTHESIS else fit.size[leader] * model.signature[h, channel]
        )
        if is_measured(diagnosis, channel):
            diagnosis.actionable_size = max(
                diagnosis.actionable_size, abs(explained[channel]) / ACTIONABLE_PCT[channel]
            )
    factorize_widened_covariance(diagnosis, 0.0, diagnosis.factor)
    diagnosis.significance = math.sqrt(
        whiten_vector(diagnosis.factor, count, explained, diagnosis.whitened[1])
    )
