import numpy as np
import pytest
from sklearn.metrics import r2_score
from sklearn.neighbors import KNeighborsRegressor
from sklearn.utils.estimator_checks import estimator_checks_generator

from enginewatch.models.baseline.paper.estimators import build_paper_estimator
from enginewatch.models.baseline.paper.networks import GRNN, SMOOTHING_FACTORS, RBFNetwork
from enginewatch.models.baseline.paper.serving import METHODS

ESTIMATORS = [GRNN(), RBFNetwork(), RBFNetwork(solver="gradient", epochs=200)]


def sample_surface(row_count, seed=0, noise=0.0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(size=(row_count, 2))
    return X, 600 + 80 * X[:, 0] ** 2 + 30 * X[:, 1] + rng.normal(0, noise, row_count)


@pytest.mark.parametrize("network", ESTIMATORS, ids=repr)
def test_network_passes_scikit_learn_estimator_checks(network):
    # The excluded checks need pandas or an array API library, and would be skipped.
    checks = [
        (estimator, check)
        for estimator, check in estimator_checks_generator(network)
        if check.func.__name__ not in ("check_array_api_input", "check_regressor_data_not_an_array")
    ]
    for estimator, check in checks:
        check(estimator)

    assert len(checks) > 40


def test_grnn_equals_gaussian_weighted_mean_with_duplicate_rows():
    X, y = sample_surface(60, noise=2)
    X[:10] = X[10:20]
    oracle = KNeighborsRegressor(60, weights=lambda distance: np.exp(-(distance**2) / (2 * 0.2**2)))
    test_inputs, _ = sample_surface(20, seed=1)

    assert GRNN(smoothing=0.2).fit(X, y).predict(test_inputs) == pytest.approx(
        oracle.fit(X, y).predict(test_inputs)
    )


def test_grnn_smoothing_minimizes_leave_one_out_error():
    X, y = sample_surface(30, noise=15)
    X[:5] = X[5:10]

    def compute_leave_one_out_error(smoothing):
        fits = (GRNN(smoothing).fit(np.delete(X, row, 0), np.delete(y, row)) for row in range(len(X)))
        return sum((fit.predict(X[[row]])[0] - y[row]) ** 2 for row, fit in enumerate(fits))

    best = min(SMOOTHING_FACTORS * np.sqrt(X.var(axis=0).sum()), key=compute_leave_one_out_error)
    assert GRNN().fit(X, y).smoothing_ == pytest.approx(best)


def test_grnn_stays_accurate_with_merged_patterns():
    network = GRNN(max_patterns=100).fit(*sample_surface(5000, noise=3))

    assert len(network.centres_) <= 100
    assert network.score(*sample_surface(200, seed=1)) > 0.99


def test_rbf_gradient_solver_learns_widths_and_converges_with_many_nodes():
    network = RBFNetwork(nodes=60, solver="gradient").fit(*sample_surface(1000))

    assert np.ptp(network.gammas_) > 0
    assert network.score(*sample_surface(200, seed=1)) > 0.95


@pytest.mark.parametrize("method", METHODS)
def test_paper_estimator_fits_inputs_with_different_scales(method):
    (X, y), (test_inputs, y_true) = sample_surface(500, noise=1), sample_surface(100, seed=1)
    units = np.array([0.1, 30_000])

    estimator = build_paper_estimator(method).fit(X * units, y)

    assert r2_score(y_true, estimator.predict(test_inputs * units)) > 0.95
