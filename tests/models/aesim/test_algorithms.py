"""Phase classification, features, losses, noise, prediction bands and similarity metrics."""

from dataclasses import replace
from types import SimpleNamespace

import equinox as eqx
import jax
import numpy as np
import pytest

from enginewatch.models.aesim import features, losses, noise, signals, similarity_metrics
from enginewatch.models.aesim.gan import WINDOW_S, sample_noise
from enginewatch.models.aesim.metadata import SlowNoise
from enginewatch.models.aesim.record import (
    AFTER_CRUISE,
    BEFORE_CRUISE,
    CRUISE,
    DEFAULT_SWITCHES,
    EngineRecord,
    attach_sisters,
    classify_phases,
)
from enginewatch.models.aesim.response import ResponseModel
from enginewatch.models.aesim.simulator import compute_prediction_band, compute_seam_mask


def make_mission(*altitudes_ft):
    """Return a mission that takes 1,000 s between consecutive `altitudes_ft`."""
    leg_count = len(altitudes_ft) - 1
    altitude_ft = np.interp(np.arange(1000 * leg_count), 1000 * np.arange(leg_count + 1), altitudes_ft)
    return np.column_stack(
        np.broadcast_arrays(0, altitude_ft, 0.6 * (altitude_ft > 0), 0, 1, *DEFAULT_SWITCHES)
    )


@pytest.mark.parametrize(
    ("altitudes_ft", "expected"),
    [
        (
            (0, 10_000, 10_000, 31_000, 31_000, 35_000, 35_000, 0),
            [BEFORE_CRUISE] * 3 + [CRUISE] * 3 + [AFTER_CRUISE],
        ),
        ((30_000, 30_000, 0), [CRUISE, AFTER_CRUISE]),
        ((0, 20_000), [BEFORE_CRUISE]),
        ((20_000, 0), [AFTER_CRUISE]),
        ((0, 0), [BEFORE_CRUISE]),
    ],
)
def test_classify_phases_handles_step_climbs_and_partial_flights(altitudes_ft, expected):
    assert classify_phases(make_mission(*altitudes_ft))[500::1000].tolist() == expected


def make_record(throttle_deg, running, **fields):
    mission = np.column_stack(np.broadcast_arrays(15, 0, 0, throttle_deg, running, *DEFAULT_SWITCHES))
    return EngineRecord("1", "flight", 1.0 * mission, np.empty(0), np.zeros(len(mission), bool), **fields)


def test_sister_inputs_average_only_running_sisters():
    records = [make_record(10, [1, 1, 1]), make_record(20, [1, 1, 0]), make_record(40, [1, 0, 0])]

    assert attach_sisters(records)[0].sister_inputs[:, :2].tolist() == [[30, 1], [20, 0.5], [10, 0]]


def test_sister_throttles_are_by_position_and_exclude_own_and_stopped_engines():
    records = [
        make_record(10, [1, 1], position=1),
        make_record(20, [1, 1], position=2),
        make_record(40, [1, 0], position=4),
    ]

    throttles_deg = attach_sisters(records)[1].sister_inputs[:, -4:]

    np.testing.assert_array_equal(throttles_deg, [[10, np.nan, np.nan, 40], [10, np.nan, np.nan, np.nan]])


def test_off_duration_affects_features_only_until_engine_is_warm():
    record = make_record(20, np.arange(3000) >= 60, off_duration_s=600)

    differences = np.abs(
        features.compute_features(record) - features.compute_features(replace(record, off_duration_s=86_400))
    ).max(axis=1)

    assert differences[[0, 70]].min() > 0.9
    assert differences[-1] < 1e-3


def sample_flights(processes, flight_count):
    rng = np.random.default_rng(0)
    engines = [
        noise.sample_slow_noise(processes, rng, np.random.default_rng(1), flight_count, 1500)
        for _ in range(2)
    ]
    return np.stack(engines, axis=1)


def test_slow_noise_fit_recovers_variance_and_correlations():
    shared_matrix, own_matrix = [[0.8, 0.8], [0.0, 0.0]], [[0.6, 0.0], [0.0, 0.6]]
    flights = sample_flights([SlowNoise(120.0, shared_matrix, own_matrix)], 60)

    processes, _ = noise.fit_slow_noise(noise.CalibrationFlight(flight, 0 * flight) for flight in flights)

    first, second = sample_flights(processes, 200).transpose(1, 3, 0, 2).reshape(2, 2, -1)
    assert first.std(axis=1) == pytest.approx([1, 1], abs=0.12)
    assert np.corrcoef(first)[0, 1] == pytest.approx(0.64, abs=0.1)
    assert np.corrcoef(first[0], second[0])[0, 1] == pytest.approx(0.64, abs=0.1)


@pytest.mark.parametrize("generated_sd", [0.3, 1.0])
def test_calibrated_band_covers_recordings_at_any_generator_variance(generated_sd, monkeypatch):
    monkeypatch.setattr(noise, "DRIFT_MARGIN", 1.0)
    rng = np.random.default_rng(2)
    recorded = sample_flights([SlowNoise(120.0, [[0.5]], [[0.5]])], 60) + rng.normal(size=(60, 2, 1500, 1))
    generated_fast = rng.normal(0, generated_sd, recorded.shape)

    processes, _ = noise.fit_slow_noise(map(noise.CalibrationFlight, recorded, generated_fast, strict=True))

    half_width = np.percentile(np.abs(sample_flights(processes, 60) + generated_fast), 90)
    assert (np.abs(recorded) < half_width).mean() == pytest.approx(0.9, abs=0.02)


def test_seam_mask_marks_window_overlaps():
    assert np.flatnonzero(compute_seam_mask(600)).tolist() == [*range(279, 300), *range(559, 580)]


def test_reconstruction_loss_is_minimal_for_calibrated_variance():
    first_draw, second_draw, recorded = np.random.default_rng(0).normal(size=(3, 20, WINDOW_S, 2))
    recorded[:, 50:90] = np.nan

    underdispersed_loss, calibrated_loss, overdispersed_loss = (
        jax.jit(losses.compute_reconstruction_loss)(scale * first_draw, scale * second_draw, recorded)
        for scale in (0.5, 1, 2)
    )

    assert calibrated_loss < min(underdispersed_loss, overdispersed_loss)


def test_spectral_loss_is_minimal_for_recorded_noise_amplitude():
    draws, recorded = 0.01 * np.random.default_rng(0).normal(size=(2, 2, 20, WINDOW_S, 1))
    recorded[0, :, 50:90] = np.nan

    low_loss, matching_loss, high_loss = (
        jax.jit(losses.compute_spectral_loss)(scale * draws, recorded[0]) for scale in (0.7, 1, 1.4)
    )

    assert matching_loss < min(low_loss, high_loss)


def test_smoothing_suppresses_sd_spike_and_keeps_step_of_mean():
    mean, residual_sd = 1.0 * (np.arange(200) >= 100)[:, None], np.ones((200, 1))
    residual_sd[99:102] = 20

    mean, residual_sd = signals.smooth_response(mean, residual_sd, (0.7, 10))

    assert mean[[97, 102], 0] == pytest.approx([0, 1], abs=1e-3)
    assert residual_sd.max() < 1.5


def test_overlap_loss_compares_window_start_with_previous_window_end():
    previous, generated = np.zeros((2, 1, WINDOW_S, 3))
    previous[:, -20:], generated[:, :20] = 5, 3

    assert losses.compute_overlap_loss(generated, previous) == pytest.approx(4)
    assert losses.compute_overlap_loss(generated, previous * np.nan) == 0


def test_sampled_noise_has_unit_variance_across_window():
    assert sample_noise(np.random.default_rng(0), 1500, 2).std(axis=0) == pytest.approx(1, abs=0.1)


def test_prediction_band_has_nominal_coverage_with_few_draws():
    *draws, new_draw = np.random.default_rng(0).normal(size=(21, 20_000))

    _, lower, upper = compute_prediction_band(np.array(draws))

    assert np.mean((lower < new_draw) & (new_draw < upper)) == pytest.approx(0.9, abs=0.01)


def test_similarity_metrics_detect_scaled_noise_and_copied_window(monkeypatch):
    monkeypatch.setattr(similarity_metrics, "TREE_COUNT", 15)
    recorded, matching, independent = np.random.default_rng(0).normal(size=(3, 24, WINDOW_S))

    _, matching_db, matching_auc = similarity_metrics.compute_similarity_metrics(
        recorded, matching, np.arange(24)
    )
    _, scaled_db, scaled_auc = similarity_metrics.compute_similarity_metrics(
        recorded, 2 * independent, np.arange(24)
    )

    assert matching_auc < 0.6 < 0.99 < scaled_auc
    assert matching_db < 2
    assert scaled_db == pytest.approx(6, abs=0.5)
    assert similarity_metrics.compute_nearest_distances(
        np.array([recorded[3], matching[0]]), recorded
    ) == pytest.approx([0, 1.3], abs=0.1)


def test_drift_applies_to_past_flights_of_known_engines_in_every_second_network():
    metadata = SimpleNamespace(
        input_mean=[0.0] * 3, channel_count=2, embedding_size=4, engine_keys=["A", "B"],
        has_embedding_input=True, network_count=2, has_drift=True,
    )  # fmt: skip
    model = ResponseModel(np.random.default_rng(0), metadata)
    model = eqx.tree_at(lambda each: each.drift_steps, model, model.drift_steps + 0.1)
    inputs, engine_indexes, wear = np.ones((3, 3)), np.array([0, 0, -1]), np.zeros(3)

    latest, past = (
        model.predict_training_means(inputs, engine_indexes, wear, np.array(ages))
        for ages in ([0.0, 0.0, 0.0], [0.0, 1.0, 1.0])
    )

    assert (latest != past).any(axis=-1).tolist() == [[False, False, False], [False, True, False]]
    served = model.predict_mean(inputs, model.build_engine_features(engine_indexes, wear))
    np.testing.assert_allclose(served, latest.mean(axis=0), rtol=1e-6)
