"""Training as a deterministic sequence of seeded steps. The caller decides when to stop."""

from collections.abc import Iterator
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from msgspec.structs import replace

from enginewatch.models.aesim import losses, signals
from enginewatch.models.aesim.dataset import SEGMENT_S, TrainingBatch, TrainingDataset, TrainingSamples
from enginewatch.models.aesim.features import MISSION_COLUMN_COUNT, correct_readings
from enginewatch.models.aesim.gan import (
    MAX_NORMALIZED_RESIDUAL,
    STRIDE_S,
    WINDOW_S,
    Discriminator,
    Generator,
    WindowContext,
    sample_noise,
)
from enginewatch.models.aesim.metadata import ModelMetadata
from enginewatch.models.aesim.noise import SPLIT_TIME_SCALE_S, CalibrationFlight, fit_slow_noise
from enginewatch.models.aesim.record import PHASES
from enginewatch.models.aesim.record_store import StoredRecord, load_records
from enginewatch.models.aesim.response import ResponseModel
from enginewatch.models.aesim.simulator import Simulator, Weights
from enginewatch.models.aesim.training_statistics import MAX_CALIBRATION_FLIGHT_COUNT

BATCHES_PER_STEP, ROWS_PER_BATCH, WINDOWS_PER_BATCH = 10, 1024, 8
RESPONSE_ONLY_STEP_COUNT = 30  # before this step, the residuals are dominated by the response model's error
# The GANs converge sooner than the response model, so later only every second step updates one.
GAN_EVERY_STEP_COUNT = 300
RECONSTRUCTION_WEIGHT, SPECTRAL_WEIGHT, OVERLAP_WEIGHT = 10.0, 20.0, 1.0
AVERAGING_FRACTION = 0.05  # the averaged weights cover approximately the latest 5% of the updates


def _build_schedule(peak_learning_rate: float, warmup_count: int, decay_count: int) -> Any:
    """Return linear warm-up for `warmup_count` updates, then inverse-square-root decay over `decay_count`.

    The schedule does not depend on the total step count, so a resumed run equals an uninterrupted one.
    """
    return lambda count: (
        peak_learning_rate * jnp.minimum((count + 1) / warmup_count, jax.lax.rsqrt(1 + count / decay_count))
    )


def _build_adamw(schedule: Any, momentum: float) -> Any:
    adamw = optax.adamw(schedule, momentum, 0.99, weight_decay=0.03)
    # One flattened parameter vector compiles several times faster than one update per array.
    return optax.flatten(optax.chain(optax.clip_by_global_norm(1.0), adamw))


def _label_hidden_weights(model: ResponseModel) -> Any:
    hidden_weights = [layer.weight for network in model.networks for layer in network.layers[:-1]]
    return jax.tree.map(lambda leaf: "hidden" if any(leaf is w for w in hidden_weights) else "other", model)


# Muon orthogonalises the updates of the hidden layers, which lowers the error slightly.
RESPONSE_OPTIMIZER = optax.partition(
    {
        "hidden": optax.contrib.muon(_build_schedule(1.5e-2, 20, 250), ns_steps=4, weight_decay=0.01),
        "other": _build_adamw(_build_schedule(6e-3, 20, 250), 0.9),
    },
    _label_hidden_weights,
)
GAN_OPTIMIZER = _build_adamw(_build_schedule(2e-3, 5, 100), 0.5)


class NetworkState[Network](NamedTuple):
    """A network, the moving average of its weights, and its optimizer's state."""

    network: Network
    averaged_network: Network
    optimizer_state: Any
    update_count: Any


GanState = tuple[NetworkState[Generator], NetworkState[Discriminator]]


class TrainingState(NamedTuple):
    """The state that is required to resume training, which is stored in checkpoint.npz."""

    response: NetworkState[ResponseModel]
    gans: tuple[GanState, ...]  # one GAN per flight phase


class OutputSettings(eqx.Module):
    """The metadata that converts network outputs to recorded readings, in a form that `jax.jit` accepts."""

    output_mean: Any
    output_sd: Any
    resolutions: Any
    rounding_steps: Any
    samples_per_second: int = eqx.field(static=True)
    smoothing_s: tuple[float, float] = eqx.field(static=True)

    def quantize_outputs(self, outputs: Array, correction_factors: Array) -> Array:
        """Return the standardised `outputs` as recorded under `correction_factors`."""
        readings = (outputs * self.output_sd + self.output_mean) * correction_factors
        recorded = signals.quantize_readings(
            readings, self.resolutions, self.rounding_steps, self.samples_per_second
        )
        # The straight-through estimator, because rounding has no gradient.
        errors = jax.lax.stop_gradient((recorded - readings) / correction_factors / self.output_sd)
        return jnp.add(outputs, errors)


class Trainer:
    """Trains a simulator on `samples`, with the standardisation and the seed in `metadata`."""

    def __init__(self, samples: TrainingSamples, metadata: ModelMetadata) -> None:
        self.metadata, self.step_count = metadata, metadata.step_count
        self._records, self._dataset = samples.records, TrainingDataset(samples, metadata)
        channel_values = (
            metadata.output_mean,
            metadata.output_sd,
            metadata.resolutions,
            metadata.rounding_steps,
        )
        mean, sd, resolutions, rounding_steps = (
            np.array(values[: metadata.channel_count], np.float32) for values in channel_values
        )
        self._output_settings = OutputSettings(
            mean, sd, resolutions, rounding_steps, metadata.samples_per_second, metadata.smoothing_s
        )
        rng = np.random.default_rng([metadata.seed, 0])
        self.state = TrainingState(
            _initialize_state(ResponseModel(rng, metadata), RESPONSE_OPTIMIZER),
            tuple(
                (
                    _initialize_state(Generator(rng, metadata), GAN_OPTIMIZER),
                    _initialize_state(Discriminator(rng, metadata.channel_count), GAN_OPTIMIZER),
                )
                for _ in PHASES
            ),
        )

    def run_step(self) -> dict[str, float]:
        """Update the response model and the next phase's GAN, and return their losses keyed by name."""
        rng, metadata = np.random.default_rng([self.metadata.seed, self.step_count + 1]), self.metadata
        batches = self._dataset.sample_rows(rng, BATCHES_PER_STEP, ROWS_PER_BATCH)
        response, error = _update_response(self.state.response, batches)
        step_losses, gans = {"error": error}, list(self.state.gans)
        is_gan_step = self.step_count < GAN_EVERY_STEP_COUNT or self.step_count % 2 == 0
        if is_gan_step and self.step_count >= RESPONSE_ONLY_STEP_COUNT:
            phase = self.step_count % len(PHASES)
            gans[phase], step_losses["reconstruction"], step_losses["discriminator"] = _update_gan(
                gans[phase],
                response.averaged_network,
                self._dataset.sample_windows(rng, phase, WINDOWS_PER_BATCH),
                sample_noise(rng, 2 * WINDOWS_PER_BATCH, metadata.channel_count),
                self._output_settings,
            )
        self.state, self.step_count = TrainingState(response, tuple(gans)), self.step_count + 1
        return {name: float(loss) for name, loss in step_losses.items()}

    def build_simulator(self, calibration_flight_count: int = MAX_CALIBRATION_FLIGHT_COUNT) -> Simulator:
        """Return a simulator with the averaged weights, calibrated on up to `calibration_flight_count`."""
        model = self.state.response.averaged_network
        weights = Weights(model, tuple(generator.averaged_network for generator, _ in self.state.gans))
        batch = self._dataset.sample_rows(np.random.default_rng(0), BATCHES_PER_STEP, ROWS_PER_BATCH)
        max_residual_sd = tuple(_compute_max_residual_sd(model, batch.inputs).tolist())
        metadata = replace(self.metadata, step_count=self.step_count, max_residual_sd=max_residual_sd)
        flights = self._simulate_calibration_flights(Simulator(metadata, weights), calibration_flight_count)
        metadata.slow_noise, metadata.sister_correlation = fit_slow_noise(flights)
        return Simulator(metadata, weights)

    def select_calibration_records(
        self, flight_count: int = MAX_CALIBRATION_FLIGHT_COUNT
    ) -> list[StoredRecord]:
        """Return the records of up to `flight_count` calibration flights, or else of training flights."""
        flight_ids = self.metadata.calibration_flight_ids or [r.header.flight_id for r in self._records]
        selected_ids = list(dict.fromkeys(flight_ids))[:flight_count]
        return [record for record in self._records if record.header.flight_id in selected_ids]

    def _simulate_calibration_flights(
        self, simulator: Simulator, flight_count: int
    ) -> Iterator[CalibrationFlight]:
        """Yield the normalised residuals of `simulator` on each of `flight_count` calibration flights."""
        records, rng = load_records(self.select_calibration_records(flight_count)), np.random.default_rng(0)
        for _, flight in groupby(records, lambda record: record.flight_id):
            residuals, fast_residuals = [], []
            for record in flight:
                response = simulator.predict_response(
                    record, simulator.get_embedding(record.engine_key)[None]
                )
                outputs = self.metadata.standardize_outputs(
                    correct_readings(record.valid_readings, record.mission)
                )
                residuals.append((outputs - response.means[0]) / response.residual_sd)
                fast_residuals.append(simulator.generate_fast_residuals(record, response, rng, None)[0])
            yield CalibrationFlight(np.stack(residuals), np.stack(fast_residuals))


def _initialize_state[Network](network: Network, optimizer: Any) -> NetworkState[Network]:
    optimizer_state = jax.jit(optimizer.init)(network)
    return NetworkState(network, network, optimizer_state, np.zeros((), np.int32))


def _apply_gradient[Network](
    state: NetworkState[Network], gradient: Network, optimizer: Any
) -> NetworkState[Network]:
    updates, optimizer_state = optimizer.update(gradient, state.optimizer_state, state.network)
    network = optax.apply_updates(state.network, updates)
    averaging_weight = 1 / (1 + AVERAGING_FRACTION * state.update_count)
    averaged_network = optax.incremental_update(network, state.averaged_network, averaging_weight)
    return NetworkState(network, averaged_network, optimizer_state, state.update_count + 1)


@jax.jit
def _update_response(
    state: NetworkState[ResponseModel], batches: TrainingBatch
) -> tuple[NetworkState[ResponseModel], Array]:
    """Apply one update per batch in `batches`; return the new state and the mean absolute error."""

    def apply_batch(
        state: NetworkState[ResponseModel], batch: TrainingBatch
    ) -> tuple[NetworkState[ResponseModel], Array]:
        gradient, error = jax.grad(losses.compute_response_loss, has_aux=True)(
            state.network, state.averaged_network, batch
        )
        return _apply_gradient(state, gradient, RESPONSE_OPTIMIZER), error

    state, errors = jax.lax.scan(apply_batch, state, batches)
    return state, errors.mean()


@jax.jit
def _compute_max_residual_sd(model: ResponseModel, inputs: Array) -> Array:
    return model.predict_residual_sd(inputs).max(axis=(0, 1))


def _filter_segments(segments: Array, sd_s: float) -> Array:
    """Return `signals.apply_gaussian_filter(segments, sd_s)`, as a matrix product that JAX can trace."""
    matrix = signals.apply_gaussian_filter(np.eye(SEGMENT_S, dtype=np.float32), sd_s)
    return jnp.einsum("st,wtc->wsc", matrix, segments, precision="highest")


@jax.jit
def _update_gan(
    gan: GanState, model: ResponseModel, batch: TrainingBatch, noise: Array, settings: OutputSettings
) -> tuple[GanState, Array, Array]:
    """Update both networks of `gan` once; also return the reconstruction and discriminator losses.

    `noise` contains two draws for each window in `batch`.
    """
    generator, discriminator = gan
    engine_features = model.build_engine_features(batch.engine_indexes[:, 0], batch.wear[:, 0])
    mean, residual_sd = signals.smooth_response(
        model.predict_mean(batch.inputs, engine_features[:, None]),
        model.predict_residual_sd(batch.inputs),
        settings.smoothing_s,
        _filter_segments,
    )
    residuals = jnp.clip(
        (batch.outputs - mean) / residual_sd, -MAX_NORMALIZED_RESIDUAL, MAX_NORMALIZED_RESIDUAL
    )
    slow_sums, weights = (
        _filter_segments(values, SPLIT_TIME_SCALE_S)
        for values in (jnp.nan_to_num(residuals), 1.0 * jnp.isfinite(residuals))
    )
    slow_residuals = slow_sums / (weights + 1e-6)
    residuals -= slow_residuals
    inputs, activity = (
        batch.inputs[..., :MISSION_COLUMN_COUNT],
        signals.compute_activity(mean, _filter_segments),
    )
    context = WindowContext(
        inputs[:, STRIDE_S:], residual_sd[:, STRIDE_S:], activity[:, STRIDE_S:], engine_features
    )
    recorded, factors = residuals[:, STRIDE_S:], batch.correction_factors[:, STRIDE_S:]
    level = (mean + residual_sd * slow_residuals)[:, STRIDE_S:]
    # Mask the first sample's previous window, to train the generator for the start of a flight.
    previous_windows = residuals[:, :WINDOW_S].at[0].set(jnp.nan)
    duplicate_batch = partial(jax.tree.map, lambda array: jnp.concatenate([array, array]))

    def compute_score_loss(network: Discriminator, windows: Array, target: float) -> Array:
        # Zero the same samples in recorded and generated windows, so that gaps do not leak the label.
        scores = network(context, jnp.where(jnp.isfinite(recorded), windows, 0))
        return losses.compute_adversarial_loss(scores, target)

    def compute_generator_loss(network: Generator) -> tuple[Array, tuple[Array, Array]]:
        windows = network(duplicate_batch(context), duplicate_batch(previous_windows), noise)
        outputs = level + context.residual_sd * jnp.stack(jnp.split(windows, 2))
        outputs = settings.quantize_outputs(outputs, factors)
        first_draw, second_draw = (outputs - level) / context.residual_sd
        reconstruction_loss = losses.compute_reconstruction_loss(first_draw, second_draw, recorded)
        loss = (
            compute_score_loss(discriminator.network, first_draw, 1)
            + OVERLAP_WEIGHT * losses.compute_overlap_loss(windows, duplicate_batch(previous_windows))
            + RECONSTRUCTION_WEIGHT * reconstruction_loss
            + SPECTRAL_WEIGHT * losses.compute_spectral_loss(outputs, batch.outputs[:, STRIDE_S:])
        )
        return loss, (first_draw, reconstruction_loss)

    def compute_discriminator_loss(network: Discriminator) -> Array:
        return compute_score_loss(network, recorded, 1) + compute_score_loss(network, generated, 0)

    generator_gradient, (generated, reconstruction_loss) = jax.grad(compute_generator_loss, has_aux=True)(
        generator.network
    )
    discriminator_loss, discriminator_gradient = jax.value_and_grad(compute_discriminator_loss)(
        discriminator.network
    )
    updated_gan = (
        _apply_gradient(generator, generator_gradient, GAN_OPTIMIZER),
        _apply_gradient(discriminator, discriminator_gradient, GAN_OPTIMIZER),
    )
    return updated_gan, reconstruction_loss, discriminator_loss
