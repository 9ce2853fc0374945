from itertools import islice

import numpy as np
import pytest
from scipy.optimize import approx_fprime, rosen, rosen_der
from sklearn.datasets import make_moons
from sklearn.utils.estimator_checks import estimator_checks_generator

from enginewatch.models.health.generated import FeatureGenerator
from enginewatch.models.health.networks import FittingNetwork, PatternNetwork
from enginewatch.models.health.scaled_conjugate_gradient import minimize_objective


@pytest.mark.parametrize(
    "estimator", [PatternNetwork(max_epochs=60), FittingNetwork(max_epochs=60), FeatureGenerator(3)], ids=repr
)
def test_estimator_passes_scikit_learn_checks(estimator):
    # The excluded checks need pandas or an array API library, and would be skipped.
    checks = [
        (instance, check)
        for instance, check in estimator_checks_generator(estimator)
        if not check.func.__name__.endswith(
            ("array_api_input", "or_data_not_an_array", "er_data_not_an_array")
        )
    ]
    for instance, check in checks:
        check(instance)

    assert len(checks) > 40


@pytest.mark.parametrize(("network_type", "output_count"), [(PatternNetwork, 3), (FittingNetwork, 1)])
def test_gradient_matches_finite_differences(network_type, output_count):
    rng, network = np.random.default_rng(0), network_type(5, weight_decay=0.01)
    inputs = np.vstack([rng.normal(size=(4, 30)), np.ones(30)])
    targets = np.eye(3)[:output_count, rng.integers(3, size=30)]
    weights = rng.normal(size=5 * 5 + output_count * 6)

    numerical = approx_fprime(
        weights, lambda w: network.compute_loss_and_gradient(w, inputs, targets)[0], 1e-7
    )

    assert network.compute_loss_and_gradient(weights, inputs, targets)[1] == pytest.approx(
        numerical, abs=1e-6
    )


def test_scg_solves_n_dimensional_quadratic_in_n_steps():
    rng = np.random.default_rng(0)
    root, linear_term = rng.normal(size=(12, 8)), rng.normal(size=8)
    curvature = root.T @ root
    iterates = minimize_objective(
        lambda w: (w @ curvature @ w / 2 - linear_term @ w, curvature @ w - linear_term), np.zeros(8)
    )

    *_, (solution, _) = islice(iterates, 8)

    assert solution == pytest.approx(np.linalg.solve(curvature, linear_term), abs=1e-4)


def test_scg_minimizes_rosenbrock_function_monotonically():
    points, losses = zip(
        *islice(minimize_objective(lambda w: (rosen(w), rosen_der(w)), np.array([-1.2, 1])), 500), strict=True
    )

    assert points[-1] == pytest.approx([1, 1], abs=1e-6)
    assert (np.diff(losses) < 0).all()


def test_scg_rejects_step_with_nan_loss():
    def compute_log_barrier(w):
        return (w[0] - np.log(w[0]), 1 - 1 / w) if w[0] > 0 else (np.nan, w * np.nan)

    *_, (best, _) = islice(minimize_objective(compute_log_barrier, np.array([30.0])), 200)

    assert best == pytest.approx([1], abs=1e-6)


@pytest.mark.parametrize("unit_count", [10, 20, 50])
def test_pattern_network_fits_nonlinear_boundary_from_unscaled_inputs(unit_count):
    X, y = make_moons(1200, noise=0.15, random_state=0)
    X = X * (1000, 0.01) + 5000

    network = PatternNetwork(unit_count, n_iter_no_change=50, random_state=0).fit(X[:600], y[:600])

    assert network.score(X[600:], y[600:]) > 0.97


def test_early_stopping_holds_out_groups_and_restores_best_weights():
    rng = np.random.default_rng(0)
    X, y, groups = rng.normal(size=(200, 10)), rng.integers(2, size=200), np.arange(200) // 10

    network = PatternNetwork(20, n_iter_no_change=6, random_state=0).fit(X, y, groups)

    is_validation = network.validation_rows_
    assert len(set(groups[is_validation])) == 3
    assert not set(groups[is_validation]) & set(groups[~is_validation])
    assert len(network.validation_curve_) == network.best_epoch_ + 6
    loss = -np.log(network.predict_proba(X[is_validation])[np.arange(30), y[is_validation]]).mean()
    assert loss == pytest.approx(min(network.validation_curve_))
