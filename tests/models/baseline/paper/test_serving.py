import io
import subprocess
import sys
from functools import cache

import numpy as np
import pytest

from enginewatch.errors import UserError
from enginewatch.models.baseline.paper.estimators import build_serving_estimator
from enginewatch.models.baseline.paper.serving import METHODS, predict_readings
from enginewatch.models.baseline.paper.training import export_estimator, fit_arrays

parametrize_method = pytest.mark.parametrize("method", METHODS)


def make_cruise_rows(row_count, seed=0):
    inputs = np.random.default_rng(seed).uniform(
        [78, -35, 28_000, 0.72], [90, -5, 39_000, 0.8], (row_count, 4)
    )
    n1_pct, tat_c, altitude_ft, _ = inputs.T
    egt_k = 880 + 9 * (n1_pct - 84) + 1.2 * (tat_c + 20)
    fuel_flow_kg_h = 1200 * (n1_pct / 84) ** 3 * np.exp((33_000 - altitude_ft) / 23_000)
    return inputs, np.log(np.column_stack([egt_k, fuel_flow_kg_h, 93 + 0.35 * (n1_pct - 84)]))


@cache
def fit_and_reload_arrays(method):
    file = io.BytesIO()
    np.savez(file, allow_pickle=False, **fit_arrays(method, *make_cruise_rows(1200)))
    file.seek(0)
    return dict(np.load(file))


@parametrize_method
def test_saved_arrays_predict_all_three_readings(method):
    inputs, targets = make_cruise_rows(300, seed=1)

    errors = predict_readings(method, fit_and_reload_arrays(method), inputs) - targets

    assert (np.sqrt(np.mean(errors**2, axis=0)) < 0.2 * targets.std(axis=0)).all()


@parametrize_method
def test_exported_arrays_match_scikit_learn_estimator(method):
    rng = np.random.default_rng(0)
    X, test_inputs = rng.uniform(size=(200, 4)), rng.uniform(size=(50, 4))
    estimator = build_serving_estimator(method, len(X)).fit(X, np.sin(3 * X[:, :3]))
    arrays, intercept = export_estimator(method, estimator)
    unscaled = {
        "input_low": np.zeros(4),
        "input_scale": np.ones(4),
        "target_offset": np.zeros(3) + intercept,
        "target_span": np.ones(3),
    }

    assert predict_readings(method, arrays | unscaled, test_inputs) == pytest.approx(
        estimator.predict(test_inputs), abs=1e-9
    )


@parametrize_method
def test_prediction_is_independent_of_batch_size(method):
    inputs, _ = make_cruise_rows(200, seed=1)

    batches = [
        predict_readings(method, fit_and_reload_arrays(method), batch)
        for batch in np.split(inputs, [0, 1, 8, 137])
    ]

    assert (
        np.vstack(batches).tobytes()
        == predict_readings(method, fit_and_reload_arrays(method), inputs).tobytes()
    )


@parametrize_method
@pytest.mark.parametrize("row_count", [1, 3, 60])
def test_missing_target_is_predicted_as_nan_with_few_rows_and_constant_mach(method, row_count):
    inputs, targets = make_cruise_rows(row_count)
    inputs[:, 3], targets[:, 1] = 0.78, np.nan

    predicted = predict_readings(method, fit_arrays(method, inputs, targets), inputs)

    assert np.isnan(predicted[:, 1]).all()
    assert predicted[:, [0, 2]] == pytest.approx(targets[:, [0, 2]], abs=0.1)


@parametrize_method
def test_prediction_rejects_damaged_arrays(method):
    inputs, _ = make_cruise_rows(2)
    for name, array in fit_and_reload_arrays(method).items():
        damaged = array + 10**6 if array.dtype.kind == "i" else array[:-1]
        incomplete = {other: value for other, value in fit_and_reload_arrays(method).items() if other != name}
        for arrays in (incomplete, incomplete | {name: damaged}):
            with pytest.raises(UserError, match="damaged"):
                predict_readings(method, arrays, inputs)


def test_rbf_network_does_not_overfit_correlated_sister_noise():
    inputs, targets = make_cruise_rows(30)
    rng = np.random.default_rng(0)
    sister_inputs = np.repeat(inputs, 2, axis=0) + rng.normal(0, [0.02, 0, 0, 0], (60, 4))
    readings = np.repeat(targets + rng.normal(0, 0.03, targets.shape), 2, axis=0)
    test_inputs, true_targets = make_cruise_rows(300, seed=1)

    errors = predict_readings("rbf", fit_arrays("rbf", sister_inputs, readings), test_inputs) - true_targets

    assert np.sqrt(np.mean(errors[:, 0] ** 2)) < 0.03


def test_serving_does_not_import_scikit_learn():
    script = "import sys, enginewatch.models.baseline.paper.serving; sys.exit('sklearn' in sys.modules)"

    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
