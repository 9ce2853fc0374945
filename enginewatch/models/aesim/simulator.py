"""Inference: generates an engine's readings for a mission from trained weights."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from enginewatch.models.aesim.features import MISSION_COLUMN_COUNT, compute_features
from enginewatch.models.aesim.gan import (
    MAX_NORMALIZED_RESIDUAL,
    OVERLAP_S,
    STRIDE_S,
    WINDOW_S,
    Generator,
    WindowContext,
    sample_noise,
)
from enginewatch.models.aesim.layers import Rng
from enginewatch.models.aesim.metadata import Float32Array, ModelMetadata
from enginewatch.models.aesim.noise import BAND_COVERAGE_PCT, sample_slow_noise, share_large_errors
from enginewatch.models.aesim.record import RUNNING, EngineRecord, Mask, classify_phases
from enginewatch.models.aesim.response import ResponseModel
from enginewatch.models.aesim.signals import compute_activity, quantize_readings, smooth_response
from enginewatch.models.physics.atmosphere import Floats

BLOCK_S = 2048  # a fixed input shape, so that JAX compiles once for flights of any length
CROSSFADE_WEIGHTS = ((np.arange(OVERLAP_S, dtype=np.float32) + 1) / (OVERLAP_S + 1))[:, None]


class Weights(NamedTuple):
    """The networks that inference needs: the content of weights.npz."""

    response: ResponseModel
    generators: tuple[Generator, ...]  # one generator per flight phase


class PredictionBand(NamedTuple):
    """The mean of a set of draws, and the bounds of their central BAND_COVERAGE_PCT interval."""

    mean: Floats
    lower: Floats
    upper: Floats


class Response(NamedTuple):
    """The response model's standardised prediction for one record."""

    inputs: Float32Array
    engine_features: Floats  # one row for each draw
    means: Floats  # one series for each draw
    residual_sd: Floats


@dataclass(frozen=True)
class Simulator:
    """A trained model. No prediction depends on a record's `readings`."""

    metadata: ModelMetadata
    weights: Weights

    def get_embedding(self, engine_key: str) -> Floats:
        """Return the embedding of `engine_key`; zero, the fleet average, if it was not in training."""
        if engine_key not in self.metadata.engine_keys:
            return np.zeros(self.metadata.embedding_size)
        return np.asarray(self._center_embeddings()[self.metadata.engine_keys.index(engine_key)])

    def sample_embeddings(self, rng: Rng, engine_count: int) -> Floats:
        """Sample `engine_count` embeddings with `rng` from the training fleet's predictive distribution."""
        embeddings = self._center_embeddings()
        scale = np.sqrt((1 + 1 / len(embeddings)) / max(len(embeddings) - 1, 1))
        return np.asarray(rng.normal(0, scale, (engine_count, len(embeddings))) @ embeddings)

    def predict_mean(self, record: EngineRecord) -> Floats:
        """Return the mean readings for `record`, with shape (second, channel)."""
        response = self.predict_response(record, self.get_embedding(record.engine_key)[None])
        return self.metadata.destandardize_outputs(response.means[0], record.mission)

    def predict_response(self, record: EngineRecord, embeddings: Floats) -> Response:
        """Return the response to `record` of the engine in each row of `embeddings`."""
        metadata, block_count = self.metadata, -(-len(record) // BLOCK_S)
        inputs = metadata.standardize_features(compute_features(record))
        blocks = np.split(_pad_rows(inputs, block_count * BLOCK_S), block_count)
        engine_features = np.column_stack(
            [embeddings, np.full(len(embeddings), metadata.compute_wear(record))]
        )

        def predict_blocks(function: Callable[..., Array], *arguments: Floats) -> Floats:
            predictions = [function(self.weights.response, block, *arguments) for block in blocks]
            return np.concatenate(predictions, dtype=float)[: len(record)]

        unique_features, draw_indexes = np.unique(engine_features, axis=0, return_inverse=True)
        means = np.stack([predict_blocks(_predict_mean, features) for features in unique_features])
        residual_sd = predict_blocks(_predict_residual_sd)
        means, residual_sd = smooth_response(
            means,
            # On out-of-distribution inputs, the predicted SD can be 100 times too large.
            np.minimum(residual_sd, metadata.max_residual_sd),
            metadata.smoothing_s,
        )
        return Response(inputs, engine_features, means[draw_indexes], residual_sd)

    def generate_flight(
        self, records: Sequence[EngineRecord], rng: Rng, embeddings: Floats | None = None
    ) -> list[Floats]:
        """Return one draw from `rng` for each of the `records` of one flight, with shape (second, channel).

        The engines share part of their noise. `embeddings` defaults to those of the records' engines.
        """
        if embeddings is None:
            embeddings = np.array([self.get_embedding(record.engine_key) for record in records])
        (shared_rng,) = rng.spawn(1)
        responses = [
            self.predict_response(record, embedding[None])
            for record, embedding in zip(records, embeddings, strict=True)
        ]
        engines = list(zip(records, responses, strict=True))
        errors = [self._generate_errors(*engine, rng, deepcopy(shared_rng)) for engine in engines]
        if self.metadata.sister_correlation and len(records) > 1:
            sds = np.array([response.residual_sd for response in responses])
            running = np.array([record.mission[:, [RUNNING]] for record in records])
            common_residuals = self._generate_errors(*engines[0], rng, None) / sds[0]
            errors = list(share_large_errors(np.concatenate(errors), common_residuals, sds, running))
        return [
            self._convert_outputs(response.means + error, record)[0]
            for (record, response), error in zip(engines, errors, strict=True)
        ]

    def generate_draws(self, record: EngineRecord, rng: Rng, draw_count: int) -> Floats:
        """Return `draw_count` draws from `rng` for `record`, with shape (draw, second, channel).

        For an engine that was not in training, each draw has its own sampled embedding.
        """
        if record.engine_key in self.metadata.engine_keys:
            embeddings = np.tile(self.get_embedding(record.engine_key), (draw_count, 1))
        else:
            # Antithetic pairs centre the draws on the fleet average.
            sampled = self.sample_embeddings(rng, (draw_count + 1) // 2)
            embeddings = np.concatenate([sampled, -sampled])[:draw_count]
        response = self.predict_response(record, embeddings)
        return self._convert_outputs(
            response.means + self._generate_errors(record, response, rng, None), record
        )

    def _center_embeddings(self) -> Floats:
        embeddings = np.asarray(self.weights.response.raw_embeddings, float)
        return np.asarray(embeddings - embeddings.mean(axis=0))

    def _generate_errors(
        self, record: EngineRecord, response: Response, rng: Rng, shared_rng: Rng | None
    ) -> Floats:
        """Return deviations from each mean of `response`. `shared_rng` is None if no sister is generated."""
        residuals = self.generate_fast_residuals(record, response, rng, shared_rng)
        residuals += sample_slow_noise(
            self.metadata.slow_noise, rng, shared_rng or rng, len(residuals), len(record)
        )
        return response.residual_sd * residuals

    def _convert_outputs(self, outputs: Floats, record: EngineRecord) -> Floats:
        """Return the standardised `outputs` for `record` as the recorder would give them."""
        metadata = self.metadata
        readings = metadata.destandardize_outputs(outputs, record.mission)
        for index in np.flatnonzero(metadata.resolutions):
            steps = metadata.resolutions[index], metadata.rounding_steps[index]
            column = readings[..., index : index + 1]
            column[:] = quantize_readings(column, *steps, metadata.samples_per_second)
        return readings

    def generate_fast_residuals(
        self, record: EngineRecord, response: Response, rng: Rng, shared_rng: Rng | None
    ) -> Floats:
        """Return the generators' output for each draw of `response` to `record`, joined window by window.

        The noise is from `rng`, and partly from `shared_rng` unless that is None.
        """
        draw_count, _, channel_count = response.means.shape
        window_starts_s = range(0, max(len(record) - OVERLAP_S, 1), STRIDE_S)
        padded_length = window_starts_s[-1] + WINDOW_S
        activity = compute_activity(response.means.mean(axis=0))
        conditions = [
            np.tile(_pad_rows(values, padded_length).astype(np.float32), (draw_count, 1, 1))
            for values in (response.inputs[:, :MISSION_COLUMN_COUNT], response.residual_sd, activity)
        ]
        phases = _pad_rows(classify_phases(record.mission), padded_length)
        residuals = np.zeros((draw_count, padded_length, channel_count))
        previous_windows = np.full((draw_count, WINDOW_S, channel_count), np.nan, np.float32)
        for start_s in window_starts_s:
            rows = slice(start_s, start_s + WINDOW_S)
            context = (*(values[:, rows] for values in conditions), response.engine_features)
            generator = self.weights.generators[phases[start_s + WINDOW_S // 2]]
            noise, correlation = (
                sample_noise(rng, draw_count, channel_count),
                self.metadata.sister_correlation,
            )
            if shared_rng:
                noise *= (1 - correlation) ** 0.5
                noise += correlation**0.5 * sample_noise(shared_rng, draw_count, channel_count)
            windows = np.array(_generate_windows(generator, context, previous_windows, noise))
            if start_s:
                mismatch = previous_windows[:, -OVERLAP_S:] - windows[:, :OVERLAP_S]
                windows[:, :OVERLAP_S] += (1 - CROSSFADE_WEIGHTS) * mismatch
            residuals[:, rows] = windows
            previous_windows = np.where(self.metadata.output_mask, windows, np.float32(np.nan))
        return residuals[:, : len(record)]


def compute_prediction_band(draws: Floats) -> PredictionBand:
    """Return the mean and the BAND_COVERAGE_PCT interval over the first axis of `draws`."""
    percentiles = 50 - BAND_COVERAGE_PCT / 2, 50 + BAND_COVERAGE_PCT / 2
    # Weibull plotting positions achieve the nominal coverage even for a small number of draws.
    lower, upper = np.percentile(draws, percentiles, axis=0, method="weibull")
    return PredictionBand(draws.mean(axis=0), lower, upper)


def compute_seam_mask(duration_s: int) -> Mask:
    """Flag the first differences of a `duration_s` flight that lie in a seam, where two windows overlap."""
    end_times_s = np.arange(1, duration_s)
    return np.asarray((end_times_s >= STRIDE_S) & (end_times_s % STRIDE_S <= OVERLAP_S))


def _pad_rows(values: Any, row_count: int) -> Any:
    """Extend `values` to `row_count` rows by repeating the last row."""
    return values[np.minimum(np.arange(row_count), len(values) - 1)]


_predict_mean = jax.jit(ResponseModel.predict_mean)
_predict_residual_sd = jax.jit(ResponseModel.predict_residual_sd)


@jax.jit
def _generate_windows(
    generator: Generator, context: tuple[Array, ...], previous_windows: Array, noise: Array
) -> Array:
    windows = generator(WindowContext(*context), previous_windows, noise)
    return windows.clip(-MAX_NORMALIZED_RESIDUAL, MAX_NORMALIZED_RESIDUAL)
