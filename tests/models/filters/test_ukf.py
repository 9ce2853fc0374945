import numpy as np
import pytest

from enginewatch.models.filters import ukf

STATE_COUNT, CHANNEL_COUNT = 5, 4


def make_random_covariance(rng, size):
    root = rng.normal(size=(size, size))
    return root @ root.T + 0.1 * np.eye(size)


def run_unscented_update(mean, covariance, measure, noise, reading):
    sigma_offsets, measurement_covariance = (
        np.zeros((STATE_COUNT, STATE_COUNT)),
        np.zeros((CHANNEL_COUNT, CHANNEL_COUNT)),
    )
    predicted, cross_covariance, precision = (
        np.zeros(CHANNEL_COUNT),
        np.zeros((STATE_COUNT, CHANNEL_COUNT)),
        np.zeros_like(measurement_covariance),
    )
    ukf.compute_sigma_offsets(covariance, STATE_COUNT, sigma_offsets)
    sigma_measurements = np.array(
        [measure(point) for point in (mean, *(mean + sigma_offsets.T), *(mean - sigma_offsets.T))]
    )
    ukf.compute_unscented_moments(
        sigma_offsets,
        sigma_measurements,
        STATE_COUNT,
        CHANNEL_COUNT,
        predicted,
        measurement_covariance,
        cross_covariance,
    )
    ukf.invert_covariance(measurement_covariance + noise, np.isfinite(reading), CHANNEL_COUNT, precision)
    innovation = np.nan_to_num(reading - predicted)
    ukf.update_state(
        mean,
        covariance,
        cross_covariance,
        precision,
        innovation,
        STATE_COUNT,
        CHANNEL_COUNT,
        np.zeros(CHANNEL_COUNT),
    )


@pytest.mark.parametrize("missing_fraction", [0.0, 0.4])
def test_ukf_equals_kalman_filter_on_linear_model_with_missing_channels(missing_fraction):
    rng = np.random.default_rng(1)
    design, noise = rng.normal(size=(CHANNEL_COUNT, STATE_COUNT)), make_random_covariance(rng, CHANNEL_COUNT)
    mean, covariance = rng.normal(size=STATE_COUNT), make_random_covariance(rng, STATE_COUNT)
    expected_mean, expected_covariance = mean.copy(), covariance.copy()
    for _ in range(40):
        process_noise = 0.2 * make_random_covariance(rng, STATE_COUNT)
        is_present = rng.random(CHANNEL_COUNT) >= missing_fraction
        reading = np.where(is_present, rng.normal(size=CHANNEL_COUNT), np.nan)

        covariance += process_noise
        run_unscented_update(mean, covariance, lambda state: design @ state, noise, reading)

        prior, observation = expected_covariance + process_noise, design[is_present]
        gain = (
            prior
            @ observation.T
            @ np.linalg.inv(observation @ prior @ observation.T + noise[np.ix_(is_present, is_present)])
        )
        expected_mean = expected_mean + gain @ (reading[is_present] - observation @ expected_mean)
        expected_covariance = prior - gain @ observation @ prior
        np.testing.assert_allclose(mean, expected_mean, atol=1e-9)
        np.testing.assert_allclose(covariance, expected_covariance, atol=1e-9)
        assert (covariance == covariance.T).all()


def test_invert_covariance_returns_determinant_of_present_submatrix():
    covariance, is_present = (
        make_random_covariance(np.random.default_rng(2), 4),
        np.array([True, False, True, True]),
    )

    determinant = ukf.invert_covariance(covariance, is_present, 4, np.full((4, 4), np.nan))

    assert determinant == pytest.approx(np.linalg.det(covariance[np.ix_(is_present, is_present)]))
