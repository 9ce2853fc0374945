"""The measurement update of the unscented Kalman filter (Julier and Uhlmann; Wan and van der Merwe).

The caller performs the predict step, which needs no sigma points for a linear process. For the update it
calls `compute_sigma_offsets` and evaluates its measurement function at

    mean,    mean + sigma_offsets[:, k],    mean - sigma_offsets[:, k]        for k < state_count

into rows 0, 1 + k and 1 + state_count + k of `sigma_measurements`. It then calls `compute_unscented_moments`,
`invert_covariance` and `update_state`.

The scaling is alpha = 1, beta = 2, kappa = 0, so no weight is negative. Arrays may be larger than
`state_count` and `channel_count`, so that one workspace fits any aircraft.
"""

import math

import numpy as np
from numpy.typing import NDArray

from enginewatch.models.compiled import Floats, kernel

CENTRE_COVARIANCE_WEIGHT = 2.0
MIN_VARIANCE = 1e-18


@kernel
def compute_sigma_offsets(covariance: Floats, state_count: int, out: Floats) -> None:
    """Write to `out` the lower Cholesky factor of `state_count` × `covariance`: the sigma point offsets."""
    for column in range(state_count):
        pivot = state_count * covariance[column, column]
        for k in range(column):
            pivot -= out[column, k] * out[column, k]
            out[k, column] = 0.0
        out[column, column] = math.sqrt(max(pivot, MIN_VARIANCE))
        scale = 1.0 / out[column, column]
        for row in range(column + 1, state_count):
            total = state_count * covariance[row, column]
            for k in range(column):
                total -= out[row, k] * out[column, k]
            out[row, column] = total * scale


@kernel
def compute_unscented_moments(
    sigma_offsets: Floats,
    sigma_measurements: Floats,
    state_count: int,
    channel_count: int,
    predicted: Floats,
    covariance: Floats,
    cross_covariance: Floats,
) -> None:
    """Compute the unscented transform of `sigma_measurements`, which were evaluated at `sigma_offsets`.

    Write the measurement's mean to `predicted`, its covariance without noise to `covariance`, and its
    covariance with the state to `cross_covariance`. `sigma_measurements` is centred in place.
    """
    point_count = 2 * state_count + 1
    weight = 0.5 / state_count
    for i in range(channel_count):
        total = 0.0
        for point in range(1, point_count):
            total += sigma_measurements[point, i]
        predicted[i] = weight * total
    for point in range(point_count):
        for i in range(channel_count):
            sigma_measurements[point, i] -= predicted[i]
    for i in range(channel_count):
        for j in range(i + 1):
            covariance[i, j] = CENTRE_COVARIANCE_WEIGHT * sigma_measurements[0, i] * sigma_measurements[0, j]
        for point in range(1, state_count + 1):  # the inner loop has no reduction, so that it is pipelined
            opposite = point + state_count
            above, below = weight * sigma_measurements[point, i], weight * sigma_measurements[opposite, i]
            for j in range(i + 1):
                covariance[i, j] += (
                    above * sigma_measurements[point, j] + below * sigma_measurements[opposite, j]
                )
        for j in range(i):
            covariance[j, i] = covariance[i, j]
    for state in range(state_count):
        for i in range(channel_count):
            total = 0.0
            for k in range(state + 1):
                total += sigma_offsets[state, k] * (
                    sigma_measurements[1 + k, i] - sigma_measurements[1 + state_count + k, i]
                )
            cross_covariance[state, i] = weight * total


@kernel
def invert_covariance(
    covariance: Floats, is_present: NDArray[np.bool_ | np.uint8], channel_count: int, precision: Floats
) -> float:
    """Write to `precision` the inverse of the `is_present` submatrix of `covariance`; return its determinant.

    Absent channels get zero rows and columns, which excludes them from the update. The inverse is built by
    bordering, one channel at a time, and is exactly symmetric.
    """
    determinant = 1.0
    for channel in range(channel_count):
        for i in range(channel + 1):
            precision[channel, i] = precision[i, channel] = 0.0
        if not is_present[channel]:
            continue
        schur_complement = covariance[channel, channel]
        for i in range(channel):
            if not is_present[i]:
                continue
            slope = 0.0
            for j in range(channel):
                slope += precision[i, j] * covariance[channel, j]
            precision[channel, i] = slope
            schur_complement -= slope * covariance[channel, i]
        schur_complement = max(schur_complement, MIN_VARIANCE)
        determinant *= schur_complement
        precision[channel, channel] = 1.0 / schur_complement
        for i in range(channel):
            if not is_present[i]:
                continue
            precision[i, channel] = -precision[channel, i] * precision[channel, channel]
            for j in range(i + 1):
                precision[i, j] = precision[j, i] = (
                    precision[i, j] - precision[i, channel] * precision[channel, j]
                )
        for i in range(channel):
            precision[channel, i] = precision[i, channel]
    return determinant


@kernel
def update_state(
    mean: Floats,
    covariance: Floats,
    cross_covariance: Floats,
    precision: Floats,
    innovation: Floats,
    state_count: int,
    channel_count: int,
    gain: Floats,
) -> None:
    """Apply the Kalman update to `mean` and `covariance` in place.

    The Kalman gain is `cross_covariance` × `precision`, and `gain` is a workspace for one row of it. The
    `innovation` of an absent channel has no effect but must be finite.
    """
    for state in range(state_count):
        for i in range(channel_count):
            total = 0.0
            for j in range(channel_count):
                total += cross_covariance[state, j] * precision[i, j]
            gain[i] = total
            mean[state] += total * innovation[i]
        for other in range(state + 1):
            total = 0.0
            for i in range(channel_count):
                total += gain[i] * cross_covariance[other, i]
            covariance[state, other] = covariance[other, state] = covariance[state, other] - total
