"""The paper's two neural networks as scikit-learn estimators. Both require inputs on a common scale."""

from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.spatial.distance import cdist
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.cluster import KMeans
from sklearn.linear_model import RidgeCV
from sklearn.utils import check_random_state, check_scalar, gen_batches
from sklearn.utils.validation import check_is_fitted, validate_data
from threadpoolctl import ThreadpoolController

from enginewatch.models.baseline.paper.kernels import compute_gaussian_mean, compute_gaussian_sum
from enginewatch.models.compiled import Floats

MAX_SEARCH_ROW_COUNT = 2000
SMOOTHING_FACTORS = np.geomspace(0.01, 1, 15)  # in units of the inputs' total standard deviation
WIDTH_FACTORS = (0.5, 1.0, 2.0, 4.0)
RIDGE_PENALTIES = np.geomspace(1e-6, 10, 8)
MIN_EXPONENT = -100.0  # below about -708, `exp` underflows and is many times slower
THREAD_POOLS = ThreadpoolController()


def _find_clusters(
    X: Floats, max_cluster_count: int, rng: np.random.RandomState
) -> tuple[Floats, NDArray[np.intp]]:
    """Return k-means centres and each row's label. Up to `max_cluster_count` distinct rows are not merged."""
    distinct, labels = np.unique(X, axis=0, return_inverse=True)
    if len(distinct) <= max_cluster_count:
        return distinct, labels.ravel()
    with THREAD_POOLS.limit(limits=1, user_api="openmp"):  # the centres would vary with the thread count
        kmeans = KMeans(max_cluster_count, n_init=1, max_iter=30, random_state=rng).fit(X)
    used, labels = np.unique(kmeans.labels_, return_inverse=True)
    return kmeans.cluster_centers_[used], labels


def _compute_total_sd(X: Floats) -> float:
    return float(np.sqrt(X.var(axis=0).sum())) or 1.0


class _Network(MultiOutputMixin, RegressorMixin, BaseEstimator):  # type: ignore[misc]
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit the network to the inputs `X` and the targets `y`."""
        inputs, targets = validate_data(self, X, y, multi_output=True, y_numeric=True, dtype=np.float64)
        self.target_shape_ = targets.shape[1:]
        self._fit_parameters(
            inputs, targets.reshape(len(inputs), -1).astype(float), check_random_state(self.random_state)
        )
        return self

    def predict(self, X: ArrayLike) -> Floats:
        """Return the predicted targets for the inputs `X`."""
        check_is_fitted(self)
        inputs = validate_data(self, X, reset=False, dtype=np.float64, order="C")
        return self._predict_targets(inputs).reshape(-1, *self.target_shape_)

    def _fit_parameters(self, X: Floats, targets: Floats, rng: np.random.RandomState) -> None:
        raise NotImplementedError

    def _predict_targets(self, X: Floats) -> Floats:
        raise NotImplementedError


class GRNN(_Network):
    """Generalised regression neural network: a kernel-weighted mean of the training targets.

        y(x) = sum_i y_i k_i / sum_i k_i,    k_i = exp(-|x - x_i|^2 / (2 smoothing^2))

    A `smoothing` of None is tuned by leave-one-out error. More than `max_patterns` distinct rows are
    merged by k-means into that many patterns, each weighted by its number of rows.

    >>> GRNN(smoothing=0.1).fit([[0], [1]], [600, 700]).predict([[0.5], [50]])
    array([650., 700.])
    """

    def __init__(self, smoothing: float | None = None, max_patterns: int = 2000, random_state: Any = 0):
        self.smoothing = smoothing
        self.max_patterns = max_patterns
        self.random_state = random_state

    def _fit_parameters(self, X: Floats, targets: Floats, rng: np.random.RandomState) -> None:
        check_scalar(self.max_patterns, "max_patterns", Integral, min_val=1)
        self.centres_, labels = _find_clusters(X, self.max_patterns, rng)
        samples = np.column_stack([targets, np.ones(len(X))])
        self.weights_ = np.zeros((len(self.centres_), samples.shape[1]))
        np.add.at(self.weights_, labels, samples)
        if self.smoothing is None:
            rows = rng.permutation(len(X))[:MAX_SEARCH_ROW_COUNT]
            self.smoothing_ = self._select_smoothing(X[rows], samples[rows], labels[rows])
        else:
            self.smoothing_ = check_scalar(
                self.smoothing, "smoothing", Real, min_val=0, include_boundaries="neither"
            )
        self.gammas_ = np.full(len(self.centres_), 0.5 / self.smoothing_**2)

    def _select_smoothing(self, X: Floats, samples: Floats, labels: NDArray[np.intp]) -> float:
        if len(self.centres_) == 1:
            return 1.0
        rows = np.arange(len(X))
        squared_distances = cdist(X, self.centres_, "sqeuclidean")
        is_singleton = self.weights_[labels, -1] == 1
        squared_distances[rows[is_singleton], labels[is_singleton]] = np.inf
        squared_distances -= squared_distances.min(axis=1, keepdims=True)

        def compute_leave_one_out_error(smoothing: float) -> float:
            kernel_values = squared_distances * (-0.5 / smoothing**2)
            np.exp(np.maximum(kernel_values, MIN_EXPONENT, out=kernel_values), out=kernel_values)
            sums = kernel_values @ self.weights_ - kernel_values[rows, labels, None] * samples
            return float(np.square(sums / sums[:, -1:] - samples).sum())

        return float(min(SMOOTHING_FACTORS * _compute_total_sd(X), key=compute_leave_one_out_error))

    def _predict_targets(self, X: Floats) -> Floats:
        return compute_gaussian_mean(X, self.centres_, self.gammas_, self.weights_)


class RBFNetwork(_Network):
    """Radial basis function network, with centres from k-means.

        y(x) = b + sum_i w_i exp(-gamma_i |x - c_i|^2)

    The solver "gradient" is the paper's: mini-batch descent on the weights and widths. "ridge" solves for
    the weights, with one width and one penalty chosen by leave-one-out error, and is more accurate.
    """

    def __init__(
        self,
        nodes: int = 48,
        solver: str = "ridge",
        learning_rate: float = 0.3,
        epochs: int = 50,
        batch_size: int = 100,
        random_state: Any = 0,
    ):
        self.nodes = nodes
        self.solver = solver
        self.learning_rate = learning_rate
        self.epochs = epochs
        self.batch_size = batch_size
        self.random_state = random_state

    def _fit_parameters(self, X: Floats, targets: Floats, rng: np.random.RandomState) -> None:
        check_scalar(self.nodes, "nodes", Integral, min_val=1)
        if self.solver not in ("ridge", "gradient"):
            raise ValueError(f"solver must be 'ridge' or 'gradient', not {self.solver!r}")
        self.centres_, _ = _find_clusters(X, self.nodes, rng)
        squared_distances = cdist(X, self.centres_, "sqeuclidean")
        gamma = 0.5 / _compute_total_sd(X) ** 2
        mean, scale = targets.mean(axis=0), targets.std(axis=0)
        standardized = (targets - mean) / np.where(scale > 0, scale, 1)
        if self.solver == "ridge" and len(X) > 1:  # leave-one-out needs at least two rows
            self.gammas_, weights, bias = self._solve_ridge(squared_distances, standardized, gamma)
        else:
            self.gammas_, weights, bias = self._run_gradient_descent(
                squared_distances, standardized, gamma, rng
            )
        self.weights_, self.intercept_ = np.ascontiguousarray(weights * scale), mean + bias * scale

    def _solve_ridge(
        self, squared_distances: Floats, targets: Floats, gamma: float
    ) -> tuple[Floats, Floats, Floats]:
        fits = {
            candidate_gamma: RidgeCV(RIDGE_PENALTIES).fit(
                np.exp(-candidate_gamma * squared_distances), targets
            )
            for candidate_gamma in gamma / np.square(WIDTH_FACTORS)
        }
        best = max(fits, key=lambda candidate_gamma: fits[candidate_gamma].best_score_)
        node_count = squared_distances.shape[1]
        return np.full(node_count, best), fits[best].coef_.reshape(-1, node_count).T, fits[best].intercept_

    def _run_gradient_descent(
        self, squared_distances: Floats, targets: Floats, gamma: float, rng: np.random.RandomState
    ) -> tuple[Floats, Floats, Floats]:
        node_count, output_count = squared_distances.shape[1], targets.shape[1]
        # Optimizing the logarithm ensures that each width is positive.
        log_gammas = np.full(node_count, np.log(gamma))
        weights, bias = np.zeros((node_count, output_count)), np.zeros(output_count)
        for _ in range(self.epochs):
            order = rng.permutation(len(squared_distances))
            for batch in gen_batches(len(order), self.batch_size):
                exponents = squared_distances[order[batch]] * np.exp(log_gammas)
                hidden = np.exp(-exponents)
                errors = (hidden @ weights + bias - targets[order[batch]]) / len(hidden)
                slopes = -hidden * exponents  # d(activation) / d(log gamma)
                # A learning rate above 2 / curvature diverges. With many nodes, the paper's rate of 0.3
                # exceeds that bound.
                curvature = 1 + (hidden**2 + slopes**2 * (weights**2).sum(axis=1)).sum(axis=1).mean()
                step = min(self.learning_rate, 1.8 / curvature)
                log_gammas -= step * (errors @ weights.T * slopes).sum(axis=0)
                weights -= step * hidden.T @ errors
                bias -= step * errors.sum(axis=0)
        return np.exp(log_gammas), weights, bias

    def _predict_targets(self, X: Floats) -> Floats:
        return np.asarray(
            self.intercept_ + compute_gaussian_sum(X, self.centres_, self.gammas_, self.weights_, False)
        )
