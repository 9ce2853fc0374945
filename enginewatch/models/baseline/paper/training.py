"""Training of the paper's methods for serving, and their export as NumPy arrays."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import Ridge
from sklearn.preprocessing import MinMaxScaler

from enginewatch.models.baseline.paper.estimators import MAX_SERVING_ROW_COUNTS, build_serving_estimator
from enginewatch.models.baseline.paper.kernels import LEAF
from enginewatch.models.compiled import Floats

MIN_RELEVANCE = 0.1


def fit_arrays(method: str, inputs: Floats, targets: Floats) -> dict[str, NDArray[Any]]:
    """Fit `method` to `inputs` and `targets`, and return the arrays for `serving.predict_readings`.

    A target column that contains NaN is predicted as NaN.
    """
    rows = np.random.default_rng(0).permutation(len(inputs))[: MAX_SERVING_ROW_COUNTS[method]]
    inputs, targets = inputs[rows], targets[rows]
    is_finite = np.isfinite(targets).all(axis=0)
    targets = np.where(is_finite, targets, 0.0)
    input_range, target_range = MinMaxScaler().fit(inputs), MinMaxScaler().fit(targets)
    scaled, scaled_targets = input_range.transform(inputs), target_range.transform(targets)
    relevance = _estimate_input_relevance(scaled, scaled_targets)

    estimator = build_serving_estimator(method, len(rows)).fit(scaled * relevance, scaled_targets)
    arrays, intercept = export_estimator(method, estimator)
    span = np.where(is_finite, 1 / target_range.scale_, np.nan)
    return arrays | {
        "input_low": input_range.data_min_,
        "input_scale": input_range.scale_ * relevance,
        "target_offset": target_range.data_min_ + span * intercept,
        "target_span": span,
    }


def _estimate_input_relevance(inputs: Floats, targets: Floats) -> Floats:
    """Return a scale factor per input in proportion to its effect, so that one kernel width suits all."""
    slopes = np.linalg.norm(np.atleast_2d(Ridge(alpha=0.01).fit(inputs, targets).coef_), axis=0)
    return np.asarray(np.maximum(slopes / (slopes.max() or 1.0), MIN_RELEVANCE))


def export_estimator(method: str, estimator: Any) -> tuple[dict[str, NDArray[Any]], Floats | float]:
    """Return the arrays of the fitted `estimator` of `method`, and the intercept to add to their output."""
    if method == "forest":
        return _export_forest([member.tree_ for member in estimator.estimators_]), 0.0
    if method == "svr":
        return _export_svr(estimator.estimators_), np.ravel(
            [member.intercept_ for member in estimator.estimators_]
        )
    arrays = {"centres": estimator.centres_, "gammas": estimator.gammas_, "weights": estimator.weights_}
    return arrays, getattr(estimator, "intercept_", 0.0)


def _export_svr(regressors: list[Any]) -> dict[str, NDArray[Any]]:
    # The regressors share most support vectors, so each kernel value is computed once for all targets.
    support = np.unique(np.concatenate([regressor.support_ for regressor in regressors]))
    centres = np.zeros((len(support), regressors[0].n_features_in_))
    weights = np.zeros((len(support), len(regressors)))
    for output, regressor in enumerate(regressors):
        nodes = np.searchsorted(support, regressor.support_)
        centres[nodes], weights[nodes, output] = regressor.support_vectors_, regressor.dual_coef_[0]
    return {
        "centres": centres,
        "gammas": np.full(len(support), float(regressors[0].gamma)),
        "weights": weights,
    }


def _export_forest(trees: list[Any]) -> dict[str, NDArray[Any]]:
    sizes = [tree.node_count for tree in trees]
    roots = np.cumsum([0, *sizes[:-1]])
    tree_children = np.vstack([np.column_stack([tree.children_left, tree.children_right]) for tree in trees])
    return {
        "roots": roots.astype(np.int32),
        "children": np.where(
            tree_children < 0, LEAF, tree_children + np.repeat(roots, sizes)[:, None]
        ).astype(np.int32),
        "features": np.concatenate([tree.feature for tree in trees]).clip(min=0).astype(np.int32),
        "thresholds": np.concatenate([tree.threshold for tree in trees]),
        "weights": np.vstack([tree.value[:, :, 0] for tree in trees]),
    }
