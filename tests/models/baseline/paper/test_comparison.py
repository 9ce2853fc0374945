import numpy as np
import pytest
from sklearn import metrics

from enginewatch.models.baseline.paper.comparison import TEST_FRACTION, Errors, generate_splits
from enginewatch.models.baseline.selection import History


def make_twin_history(aircraft_count, report_count=100):
    row = np.arange(2 * aircraft_count * report_count)
    aircraft_ids = row // (2 * report_count)
    return History(
        aircraft_ids,
        2 * aircraft_ids + row % 2,
        row // 2,
        row / 2,
        np.ones((len(row), 4)),
        np.ones((len(row), 3)),
    )


def test_splits_hold_out_each_aircraft_once_without_sharing_reports():
    history = make_twin_history(7)

    folds = list(generate_splits(history, 3))

    assert (sum(fold["unseen"].astype(int) for fold in folds) == 1).all()
    for training, test, unseen in (fold.values() for fold in folds):
        assert not set(history.aircraft[unseen]) & set(history.aircraft[training | test])
        assert not set(history.report[test]) & set(history.report[training])
        assert test.sum() / (~unseen).sum() == pytest.approx(TEST_FRACTION, abs=0.005)


def test_splits_hold_out_each_engine_of_single_aircraft():
    history = make_twin_history(1)

    assert sorted(set(history.engine[fold["unseen"]]).pop() for fold in generate_splits(history, 5)) == [0, 1]


def test_error_metrics_match_scikit_learn():
    actual_c, predicted_c = np.array([600.0, 640.0, 580.0]), np.array([603.0, 636.0, 700.0])

    errors = Errors(actual_c, predicted_c, np.array([True, True, False]))

    assert errors.relative[0] == pytest.approx(-0.005)
    assert errors.relative_mae == pytest.approx(metrics.mean_absolute_percentage_error(actual_c, predicted_c))
    assert errors.mae_c == pytest.approx(metrics.mean_absolute_error(actual_c, predicted_c))
    assert errors.rmse_c == pytest.approx(metrics.root_mean_squared_error(actual_c, predicted_c))
    assert errors.rmse_in_range_c == pytest.approx(12.5**0.5)
