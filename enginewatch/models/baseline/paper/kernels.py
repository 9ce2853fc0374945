"""Inference kernels. Each row is summed in a fixed order, so its result is bit-identical in any batch."""

import numpy as np
from numpy.typing import NDArray

from enginewatch.models.compiled import Floats, kernel

LEAF = -1


@kernel
def compute_gaussian_sum(
    inputs: Floats, centres: Floats, gammas: Floats, weights: Floats, rescale: bool
) -> Floats:
    """Return sum_i weights[i] * exp(-gammas[i] * |x - centres[i]|^2) for each row x of `inputs`.

    If `rescale` is True, each row's largest exponential is normalized to 1. This preserves the ratios of its
    sums and prevents underflow to 0/0 far from the centres.
    """
    sums = np.zeros((len(inputs), weights.shape[1]))
    exponents = np.empty(len(centres))
    for row in range(len(inputs)):
        min_exponent = np.inf
        for node in range(len(centres)):
            squared_distance = 0.0
            for column in range(centres.shape[1]):
                squared_distance += (inputs[row, column] - centres[node, column]) ** 2
            exponents[node] = gammas[node] * squared_distance
            min_exponent = min(min_exponent, exponents[node])
        for node in range(len(centres)):
            activation = np.exp((min_exponent if rescale else 0.0) - exponents[node])
            for output in range(weights.shape[1]):
                sums[row, output] += activation * weights[node, output]
    return sums


def compute_gaussian_mean(inputs: Floats, centres: Floats, gammas: Floats, totals: Floats) -> Floats:
    """Return the GRNN (Nadaraya-Watson) estimate at `inputs` from patterns at `centres` with `gammas`.

    Each row of `totals` has a pattern's target sums followed by its sample count.
    """
    sums = compute_gaussian_sum(inputs, centres, gammas, totals, True)
    return sums[:, :-1] / sums[:, -1:]


@kernel
def compute_forest_mean(
    inputs: Floats,
    roots: NDArray[np.int32],
    children: NDArray[np.int32],
    features: NDArray[np.int32],
    thresholds: Floats,
    values: Floats,
) -> Floats:
    """Return the mean over trees of the leaf `values` that each row of `inputs` reaches.

    `children`, `features` and `thresholds` are the concatenated node arrays, and `roots` indexes them.
    """
    sums = np.zeros((len(inputs), values.shape[1]))
    for root in roots:  # iterate over trees first, for cache locality
        for row in range(len(inputs)):
            node = root
            while children[node, 0] != LEAF:
                # scikit-learn chose the thresholds between inputs rounded to float32.
                is_right_branch = np.float32(inputs[row, features[node]]) > thresholds[node]
                node = children[node, 1 if is_right_branch else 0]
            for output in range(values.shape[1]):
                sums[row, output] += values[node, output]
    return sums / len(roots)
