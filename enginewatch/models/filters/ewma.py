"""The exponentially weighted moving average."""

import math

from enginewatch.models.compiled import inline_kernel


@inline_kernel
def update_ewma(level: float, value: float, weight: float) -> float:
    """Return `level` updated with `value` at `weight`.

    A NaN `level` is initialized to `value`, and a NaN `value` is ignored.

    >>> update_ewma(math.nan, 6.0, 0.25), update_ewma(6.0, 10.0, 0.25), update_ewma(7.0, math.nan, 0.25)
    (6.0, 7.0, 7.0)
    """
    if math.isnan(value):
        return level
    if math.isnan(level):
        return value
    return level + weight * (value - level)
