"""Inference for the paper's methods from exported arrays, without importing scikit-learn."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from enginewatch.errors import UserError
from enginewatch.models.baseline.paper.kernels import (
    LEAF,
    compute_forest_mean,
    compute_gaussian_mean,
    compute_gaussian_sum,
)
from enginewatch.models.compiled import Floats

METHODS = ("grnn", "rbf", "svr", "forest")

Arrays = Mapping[str, NDArray[Any]]


def predict_readings(method: str, arrays: Arrays, inputs: Floats) -> Floats:
    """Return the logs of EGT K, fuel flow kg/h and N2 % that `method` predicts with the model `arrays`.

    The rows of `inputs` are N1 %, TAT °C, altitude ft and Mach.
    """
    # Kernels do not check bounds, and these arrays are loaded from a file.
    if not is_valid_model(method, arrays, inputs.shape[1]):
        raise UserError(f"The model bundle's {method} baseline is damaged. Run `enginewatch train` again.")
    scaled = np.ascontiguousarray((inputs - arrays["input_low"]) * arrays["input_scale"])
    if method == "forest":
        tree_parts = (arrays[name] for name in ("roots", "children", "features", "thresholds", "weights"))
        outputs = compute_forest_mean(scaled, *tree_parts)
    elif method == "grnn":
        outputs = compute_gaussian_mean(scaled, arrays["centres"], arrays["gammas"], arrays["weights"])
    else:
        outputs = compute_gaussian_sum(scaled, arrays["centres"], arrays["gammas"], arrays["weights"], False)
    return np.asarray(arrays["target_offset"] + arrays["target_span"] * outputs)


def is_valid_model(method: str, arrays: Arrays, input_count: int) -> bool:
    """Return whether `arrays` has valid shapes and indexes for `method` with `input_count` inputs."""
    if method not in METHODS or any(np.ndim(arrays.get(name, 0)) == 0 for name in ("weights", "target_span")):
        return False
    node_count, output_count = len(arrays["weights"]), len(arrays["target_span"])
    shapes = {
        "input_low": (input_count,),
        "input_scale": (input_count,),
        "target_offset": (output_count,),
        "weights": (node_count, output_count + (method == "grnn")),
    }
    if method == "forest":
        shapes |= {"children": (node_count, 2), "features": (node_count,), "thresholds": (node_count,)}
    else:
        shapes |= {"centres": (node_count, input_count), "gammas": (node_count,)}
    if any(np.shape(arrays.get(name, 0)) != shape for name, shape in shapes.items()):
        return False
    return method != "forest" or ("roots" in arrays and _is_valid_forest(arrays, input_count))


def _is_valid_forest(arrays: Arrays, input_count: int) -> bool:
    """Return whether all indexes are in bounds and each child follows its parent, so that traversal ends."""
    roots, children, features = arrays["roots"], arrays["children"], arrays["features"]
    left, right = children.T
    return bool(
        ((roots >= 0) & (roots < len(children))).all()
        and ((features >= 0) & (features < input_count)).all()
        and (children < len(children)).all()
        and ((left == LEAF) | (np.minimum(left, right) > np.arange(len(children)))).all()
    )
