"""Scaled conjugate gradient (Møller, Neural Networks 6, 1993).

There is no line search. The step length follows from the curvature along the search direction, estimated with
one extra gradient. Levenberg-Marquardt damping keeps that curvature positive and limits the step.
"""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

Vector = NDArray[np.float64]
Objective = Callable[[Vector], tuple[float, Vector]]

FINITE_DIFFERENCE_LENGTH = 3e-3  # long enough for a gradient in single precision
INITIAL_DAMPING, MIN_DAMPING, MAX_DAMPING = 5e-7, 1e-15, 1e20


def minimize_objective(
    objective: Objective, start: Vector, tolerance: float = 1e-8
) -> Iterator[tuple[Vector, float]]:
    """Minimize `objective` from `start`, yielding each improved point and its loss.

    Stop when the gradient norm is at most `tolerance` or no step reduces the loss.

    >>> *_, (best, _) = minimize_objective(lambda w: (float((w - 3) @ (w - 3)), 2 * (w - 3)), np.zeros(2))
    >>> best.round(6)
    array([3., 3.])
    """
    point, damping, step_count = start, INITIAL_DAMPING, 0
    loss, gradient = objective(point)
    direction = -gradient
    while np.linalg.norm(gradient) > tolerance:
        slope, length_squared = float(direction @ gradient), float(direction @ direction)
        difference_step = FINITE_DIFFERENCE_LENGTH / np.sqrt(length_squared)
        curvature = float(
            direction @ (objective(point + difference_step * direction)[1] - gradient) / difference_step
        )
        damping = max(damping, -2 * curvature / length_squared)
        while True:
            step = -slope / (curvature + damping * length_squared)
            new_loss, new_gradient = objective(point + step * direction)
            gain_ratio = 2 * (new_loss - loss) / (step * slope)  # The ratio is 1 for a quadratic loss.
            if gain_ratio >= 0.75:
                damping = max(damping / 4, MIN_DAMPING)
            elif not gain_ratio >= 0.25:
                damping_factor = 1 - gain_ratio if np.isfinite(gain_ratio) else 10.0
                damping += (curvature / length_squared + damping) * damping_factor
            if gain_ratio > 0:
                break
            if not damping < MAX_DAMPING:
                return
        point, loss, step_count = point + step * direction, new_loss, step_count + 1
        direction = (gradient - new_gradient) @ new_gradient / slope * direction - new_gradient
        gradient = new_gradient
        if step_count % len(point) == 0 or direction @ gradient >= 0:
            direction = -gradient
        yield point, loss
