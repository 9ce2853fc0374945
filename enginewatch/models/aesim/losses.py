"""Loss functions. Missing readings are masked out of each."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from enginewatch.models.aesim.dataset import TrainingBatch
from enginewatch.models.aesim.gan import OVERLAP_S, PATCH_S
from enginewatch.models.aesim.record import EGT
from enginewatch.models.aesim.response import ResponseModel

HUBER_DELTA = 0.04  # The loss is quadratic below this error, in standardised units, and linear above it.
EGT_WEIGHT = 2.0
SD_ROW_COUNT = 256  # The residual SD has a smaller network, and needs only part of each batch.
# This penalty attributes an effect to wear if either wear or the embedding could explain the effect.
EMBEDDING_PENALTY = 1e-5
DRIFT_PENALTY = 5e-3
SPECTRUM_SEGMENT_S = 30
SPECTRUM_BAND_EDGES = (2, 4, 7, 11)  # the first Fourier coefficient of each band after the lowest
MIN_BAND_POWER = 1e-7  # in standardised units; a constant segment has no power


def _compute_masked_mean(values: Array, mask: Array) -> Array:
    return jnp.where(mask, values, 0).sum() / jnp.maximum(mask.sum(), 1)


def compute_response_loss(
    model: ResponseModel, averaged_model: ResponseModel, batch: TrainingBatch
) -> tuple[Array, Array]:
    """Return the loss of `model` on `batch`, and the mean absolute error of `averaged_model`.

    The residual SD is fitted to the errors of `averaged_model`, because inference uses the averaged weights.
    """

    def compute_errors(network: ResponseModel, rows: TrainingBatch) -> tuple[Array, Array]:
        means = network.predict_training_means(rows.inputs, rows.engine_indexes, rows.wear, rows.ages)
        return means - jnp.nan_to_num(rows.outputs), jnp.isfinite(rows.outputs)

    # Each member of the ensemble has its own loss, or the members would cancel each other's training errors.
    errors, mask = compute_errors(model, batch)
    channel_weights = np.where(np.arange(mask.shape[-1]) == EGT, EGT_WEIGHT, 1)
    loss = _compute_masked_mean(jnp.sqrt(errors**2 + HUBER_DELTA**2).mean(axis=0) * channel_weights, mask)
    loss += EMBEDDING_PENALTY * jnp.mean(model.raw_embeddings**2)
    if model.drift_steps is not None:
        loss += DRIFT_PENALTY * jnp.mean(model.drift_steps**2)

    sd_batch = TrainingBatch(*(values[:SD_ROW_COUNT] for values in batch))
    member_errors, mask = compute_errors(averaged_model, sd_batch)
    errors = member_errors.mean(axis=0)
    residual_sd = model.predict_residual_sd(sd_batch.inputs)
    # Laplace negative log-likelihood, scaled so that its optimum for Gaussian errors is their SD.
    sd_loss = jnp.log(residual_sd) + jnp.sqrt(jnp.pi / 2) * jnp.abs(errors) / residual_sd
    return loss + 0.01 * _compute_masked_mean(sd_loss, mask), _compute_masked_mean(jnp.abs(errors), mask)


def compute_adversarial_loss(scores: Array, target: float) -> Array:
    """Return the least-squares GAN loss of the discriminator's `scores` against `target`."""
    return jnp.mean((scores - target) ** 2) / 2


def compute_overlap_loss(windows: Array, previous_windows: Array) -> Array:
    """Return the squared mean difference between `windows` and `previous_windows` over their overlap.

    A per-sample difference would be minimised by a window without noise.
    """
    previous_overlap = previous_windows[:, -OVERLAP_S:]
    mask = jnp.isfinite(previous_overlap)
    differences = jnp.where(mask, windows[:, :OVERLAP_S] - jnp.nan_to_num(previous_overlap), 0)
    return _compute_masked_mean(differences.mean(axis=1) ** 2, mask.any(axis=1))


def compute_spectral_loss(draws: Array, recorded: Array) -> Array:
    """Return the mean squared difference between the log band powers of `draws` and of `recorded`.

    Most of a recording is quieter than its heavy-tailed residuals imply, so the other losses alone add too
    much noise. A segment with a missing reading is masked.
    """
    times_s = np.arange(SPECTRUM_SEGMENT_S)
    frequency_indexes = np.arange(1, SPECTRUM_SEGMENT_S // 2 + 1)
    hann_window = np.sin(np.pi * times_s / SPECTRUM_SEGMENT_S) ** 2
    basis = hann_window * np.exp(-2j * np.pi * np.outer(frequency_indexes, times_s) / SPECTRUM_SEGMENT_S)
    basis = np.concatenate([basis.real, basis.imag])
    bands = np.eye(len(SPECTRUM_BAND_EDGES) + 1)[
        np.digitize(np.tile(frequency_indexes, 2), SPECTRUM_BAND_EDGES)
    ]

    def split_segments(windows: Array) -> Array:
        return windows.reshape(*windows.shape[:-2], -1, SPECTRUM_SEGMENT_S, windows.shape[-1]).mT

    def compute_log_powers(segments: Array) -> Array:
        coefficients = jnp.dot(segments - segments.mean(axis=-1, keepdims=True), basis.T, precision="highest")
        return jnp.log(coefficients**2 @ bands / SPECTRUM_SEGMENT_S + MIN_BAND_POWER)

    targets = split_segments(recorded)
    errors = compute_log_powers(split_segments(draws)) - compute_log_powers(jnp.nan_to_num(targets))
    return _compute_masked_mean((errors**2).mean(axis=(0, -1)), jnp.isfinite(targets).all(axis=-1))


def compute_reconstruction_loss(first_draw: Array, second_draw: Array, recorded: Array) -> Array:
    """Return the mean log CRPS of `first_draw` and `second_draw` against `recorded`, over several views.

    The continuous ranked probability score (CRPS) is minimal when the draws have the distribution of the
    recordings. An L1 or L2 loss would collapse their variance to zero. The logarithm gives the small, fast
    differences the same weight as the large, slow ones.
    """

    def list_views(windows: Array) -> list[Array]:
        first_channels, second_channels = np.triu_indices(windows.shape[-1], 1)
        patches = windows[:, :: PATCH_S // 2]
        return [
            windows,
            jnp.diff(windows, 2, axis=1),
            *(windows[:, lag:] - windows[:, :-lag] for lag in (1, 4, PATCH_S)),
            # These two are sensitive to the correlation between channels.
            *(patches[..., first_channels] + sign * patches[..., second_channels] for sign in (1, -1)),
        ]

    def compute_log_crps(first: Array, second: Array, target: Array) -> Array:
        mask, target = jnp.isfinite(target), jnp.nan_to_num(target)
        scores = jnp.abs(first - target) + jnp.abs(second - target) - jnp.abs(first - second)
        means = jnp.where(mask, scores, 0).sum(axis=(0, 1)) / jnp.maximum(mask.sum(axis=(0, 1)), 1)
        return jnp.log(means + 1e-4).mean()

    views = map(list_views, (first_draw, second_draw, recorded))
    return jnp.stack(list(map(compute_log_crps, *views, strict=True))).mean()
