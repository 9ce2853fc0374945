import numpy as np
import pytest
from filterpy.kalman import MerweScaledSigmaPoints, UnscentedKalmanFilter
from scipy.stats import pearsonr

from enginewatch.models.baseline.paper.preprocessing import (
    compute_correlations,
    denoise_readings,
    fill_missing,
    filter_readings,
)

NAN = np.nan


def test_fill_missing_uses_only_earlier_values_of_same_engine():
    values = np.array([[10.0], [20.0], [NAN], [NAN], [NAN], [7.0]])

    filled = fill_missing(values, np.array([0, 0, 0, 0, 1, 1]), 0.25)

    np.testing.assert_array_equal(filled[:, 0], [10, 20, 12.5, 12.5, NAN, 7])


def test_denoising_removes_noise_and_spikes_and_preserves_signal():
    rng = np.random.default_rng(0)
    engine_ids = np.repeat([0, 1], 300)
    reference = rng.normal(880, 25, 600)
    true_readings = reference * np.exp(0.03 * engine_ids + np.tile(np.linspace(0, 0.01, 300), 2))
    readings = true_readings + rng.normal(0, 3, 600)
    readings[100], readings[200] = readings[100] + 80, NAN

    errors = denoise_readings(readings, reference, engine_ids) - true_readings

    assert np.isnan(errors).nonzero()[0].tolist() == [200]
    assert np.nanstd(errors) < 3 / 2
    assert abs(errors[100]) < 4


def test_denoising_leaves_short_history_unchanged():
    readings = np.array([880.0, 890.0, 870.0])

    assert denoise_readings(readings, np.full(3, 880.0), np.zeros(3, np.intp)).tolist() == readings.tolist()


def test_denoising_filter_matches_filterpy():
    rng = np.random.default_rng(0)
    reference = rng.normal(880, 25, 40)
    readings = reference * np.exp(rng.uniform(0, 0.2, 40))
    noise_variance, process_variance = 0.1**2, 0.03**2
    points = MerweScaledSigmaPoints(1, alpha=1, beta=2, kappa=0)
    oracle = UnscentedKalmanFilter(1, 1, 1, lambda x, level: level * np.exp(x), lambda x, dt: x, points)
    oracle.x, oracle.P, oracle.Q = (
        np.log(readings[:1] / reference[0]),
        noise_variance * np.eye(1),
        process_variance * np.eye(1),
    )
    expected = [readings[0]]
    for reading, level in zip(readings[1:], reference[1:], strict=True):
        oracle.predict()
        oracle.update(np.array([reading]), R=noise_variance * level**2, level=level)
        expected.append(level * np.exp(oracle.x[0]))

    assert filter_readings(
        readings, reference, np.zeros(40, np.intp), noise_variance, process_variance
    ) == pytest.approx(expected)


def test_correlations_skip_gaps_and_are_nan_for_constant_or_absent_column():
    columns = np.random.default_rng(0).normal(size=(30, 4))
    columns[0, 0], columns[:, 2], columns[:, 3] = NAN, 0.78, NAN

    matrix = compute_correlations(columns)

    assert matrix[0, 1] == pytest.approx(pearsonr(columns[1:, 0], columns[1:, 1]).statistic)
    assert np.isnan(matrix[2:]).all()
