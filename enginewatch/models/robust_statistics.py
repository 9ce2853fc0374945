"""Medians, and the standard deviation that a median implies."""

import numpy as np
from numpy.typing import NDArray

SD_PER_MEDIAN_DEVIATION = 1.4826  # of a normal distribution
HUBER_SD = 1.5  # the weight of a larger residual is inversely proportional to its size

type Floats = NDArray[np.float64]


def estimate_sd(absolute_deviations: Floats) -> float:
    """Return the standard deviation that the median of the finite `absolute_deviations` implies.

    >>> estimate_sd(np.array([1.0, 0.0, 50.0]))
    1.4826
    """
    ordered = np.sort(absolute_deviations)  # with SIMD, several times faster than `np.median`
    return SD_PER_MEDIAN_DEVIATION * float(ordered[(len(ordered) - 1) // 2] + ordered[len(ordered) // 2]) / 2


def compute_medians(values: Floats, axis: int = 0) -> Floats:
    """Return the median along `axis` of the `values` that are not NaN, or NaN where there is none.

    >>> compute_medians(np.array([[1, np.nan, 4], [np.nan] * 3]), axis=1).tolist()
    [2.5, nan]
    """
    if not values.shape[axis]:
        return np.full(np.delete(values.shape, axis), np.nan)
    ordered, counts = np.sort(values, axis), (~np.isnan(values)).sum(axis, keepdims=True)  # NaN sorts last
    lower, upper = (np.take_along_axis(ordered, index // 2, axis) for index in (counts - 1, counts))
    return np.squeeze((lower + upper) / 2, axis)
