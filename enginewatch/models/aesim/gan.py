"""The paper's generator and discriminator, applied to windows of normalised residuals.

A normalised residual is an output minus the response model's mean, divided by its residual SD. The
generators produce its fast part, and `noise.py` its slow part.
"""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from enginewatch.models.aesim.features import MISSION_COLUMN_COUNT
from enginewatch.models.aesim.layers import (
    Attention,
    Dense,
    EncoderBlock,
    Rng,
    initialize_weights,
    normalize_tokens,
)
from enginewatch.models.aesim.metadata import ModelMetadata
from enginewatch.models.aesim.response import TYPICAL_RESIDUAL_SD

WINDOW_S, OVERLAP_S = 300, 20
STRIDE_S = WINDOW_S - OVERLAP_S
# Each patch is one token, which reduces the attention cost to 1/400 of that with one token per second.
PATCH_S = OVERLAP_S
TOKEN_COUNT, TOKEN_WIDTH = WINDOW_S // PATCH_S, 32
CONTEXT_BLOCK_COUNT, ADJUSTMENT_BLOCK_COUNT, DISCRIMINATOR_BLOCK_COUNT = 1, 1, 1
FEATURES_PER_SECOND = 8
NOISE_TIME_SCALES_S = (0.2, 2.0, 10.0, 60.0)  # A time scale of 0.2 s produces white noise at 1 Hz.
INITIAL_NOISE_SCALES = (0.1, 0.2, 0.5, 0.1)
# Noise amplitudes span orders of magnitude, so their logarithms learn faster than the other weights.
LOG_SCALE_GAIN, MAX_LOG_SCALE = 30.0, 1.5
TYPICAL_ACTIVITY = 0.003  # a change of the mean in 1 s, in standardised units
TYPICAL_DIFFERENCE = 0.05  # a change of a normalised residual in 1 s
MAX_NORMALIZED_RESIDUAL = 6.0


def _build_noise_filter(time_scale_s: float) -> np.ndarray:
    """Return a matrix that maps white noise to a window of unit-variance noise with `time_scale_s`."""
    knots_s = np.arange(-round(2 * time_scale_s), WINDOW_S + 2 * time_scale_s, max(time_scale_s, 1))
    kernels = np.exp(-0.5 * ((knots_s[:, None] - np.arange(WINDOW_S)) / time_scale_s) ** 2)
    return np.asarray(np.where(kernels > 1e-9, kernels, 0) / np.linalg.norm(kernels, axis=0), np.float32)


NOISE_FILTERS = [_build_noise_filter(time_scale_s) for time_scale_s in NOISE_TIME_SCALES_S]
# Linear interpolation from tokens to seconds, which avoids discontinuities at patch boundaries.
UPSAMPLING_MATRIX = np.array(
    [
        np.interp(np.arange(WINDOW_S), (np.arange(TOKEN_COUNT) + 0.5) * PATCH_S, row)
        for row in np.eye(TOKEN_COUNT)
    ],
    np.float32,
)


def sample_noise(rng: Rng, window_count: int, channel_count: int) -> np.ndarray:
    """Return `window_count` windows of noise from `rng`: each time scale for each of `channel_count`."""
    noise_by_scale = [
        rng.standard_normal((window_count * channel_count, len(matrix)), np.float32) @ matrix
        for matrix in NOISE_FILTERS
    ]
    return np.stack(noise_by_scale, axis=1).reshape(window_count, -1, WINDOW_S).swapaxes(1, 2)


class WindowContext(NamedTuple):
    """The conditioning inputs for a batch of windows."""

    inputs: Array  # the first MISSION_COLUMN_COUNT standardised features
    residual_sd: Array
    activity: Array  # the smoothed absolute 1 s difference of the mean
    engine_features: Array

    def build_conditions(self) -> Array:
        """Return `inputs` and the scaled log of `residual_sd`, for each second."""
        return jnp.concatenate([self.inputs, jnp.log(self.residual_sd / TYPICAL_RESIDUAL_SD) / 2], axis=-1)

    def build_scale_inputs(self) -> Array:
        """Return the inputs of the log-linear model of noise amplitudes, for each second."""
        log_sd = jnp.log(self.residual_sd / TYPICAL_RESIDUAL_SD)
        return jnp.concatenate([log_sd, jnp.log(0.05 + self.activity / TYPICAL_ACTIVITY)], axis=-1) / 6


def _average_patches(windows: Array) -> Array:
    return windows.reshape(len(windows), TOKEN_COUNT, PATCH_S, -1).mean(axis=2)


class AdjustmentBlock(eqx.Module):
    """Self-attention over the previous window, then cross-attention over the encoded context."""

    self_attention: Attention
    cross_attention: EncoderBlock

    def __init__(self, rng: Rng) -> None:
        self.self_attention = Attention(rng, TOKEN_WIDTH)
        self.cross_attention = EncoderBlock(rng, TOKEN_WIDTH)

    def __call__(self, tokens: Array, context_tokens: Array) -> Array:
        return self.cross_attention(self.self_attention(tokens, tokens), context_tokens)


class Generator(eqx.Module):
    """Generates a window of normalised residuals that continues the previous window."""

    embed_context: Dense
    embed_engine_features: Dense
    embed_previous: Dense
    position_embeddings: Array
    context_encoder: list[EncoderBlock]
    adjustment_encoder: list[AdjustmentBlock]
    token_decoder: Dense
    convolution: Dense
    log_scale_weight: Array
    log_scale_bias: Array

    def __init__(self, rng: Rng, metadata: ModelMetadata) -> None:
        channel_count = metadata.channel_count
        noise_size = channel_count * len(NOISE_TIME_SCALES_S)
        self.embed_context = Dense(rng, MISSION_COLUMN_COUNT + channel_count + noise_size, TOKEN_WIDTH)
        self.embed_engine_features = Dense(rng, metadata.embedding_size + 1, TOKEN_WIDTH, 0.1)
        self.embed_previous = Dense(rng, 3 * channel_count, TOKEN_WIDTH)
        self.position_embeddings = initialize_weights(rng, 0.5, 2, TOKEN_COUNT, TOKEN_WIDTH)
        self.context_encoder = [EncoderBlock(rng, TOKEN_WIDTH) for _ in range(CONTEXT_BLOCK_COUNT)]
        self.adjustment_encoder = [AdjustmentBlock(rng) for _ in range(ADJUSTMENT_BLOCK_COUNT)]
        self.token_decoder = Dense(rng, 2 * TOKEN_WIDTH, FEATURES_PER_SECOND + noise_size, 0.1)
        self.convolution = Dense(rng, FEATURES_PER_SECOND + noise_size, channel_count, 0.1)
        self.log_scale_weight = initialize_weights(rng, 0.0, 2 * channel_count, noise_size)
        log_scales = np.log(np.tile(INITIAL_NOISE_SCALES, channel_count), dtype=np.float32)
        self.log_scale_bias = jax.device_put(log_scales / LOG_SCALE_GAIN)

    def __call__(self, context: WindowContext, previous_windows: Array, noise: Array) -> Array:
        """Map `noise` to windows for `context`. `previous_windows` is all NaN at the start of a flight."""
        channel_count, noise_size = previous_windows.shape[-1], noise.shape[-1]
        tokens = self.embed_context(
            _average_patches(jnp.concatenate([context.build_conditions(), noise], -1))
        )
        tokens += self.embed_engine_features(context.engine_features)[:, None] + self.position_embeddings[0]
        for block in self.context_encoder:
            tokens = block(tokens)

        previous_patches = _average_patches(
            jnp.concatenate([jnp.nan_to_num(previous_windows), jnp.isfinite(previous_windows)], axis=-1)
        )
        overlap = jnp.broadcast_to(
            previous_patches[:, -1:, :channel_count], (*previous_patches.shape[:2], channel_count)
        )
        # Reverse the patches, so that the previous window's last token aligns with this window's first.
        adjusted_tokens = self.embed_previous(jnp.concatenate([previous_patches[:, ::-1], overlap], -1))
        adjusted_tokens += self.position_embeddings[1]
        for adjustment_block in self.adjustment_encoder:
            adjusted_tokens = adjustment_block(adjusted_tokens, tokens)

        decoded = self.token_decoder(jnp.concatenate([adjusted_tokens, tokens], axis=-1))
        gains, offsets = jnp.split(jnp.einsum("wtf,ts->wsf", decoded, UPSAMPLING_MATRIX), [noise_size], -1)
        log_scales = context.build_scale_inputs() @ self.log_scale_weight + self.log_scale_bias
        scaled_noise = noise * (1 + gains) * jnp.exp(jnp.minimum(LOG_SCALE_GAIN * log_scales, MAX_LOG_SCALE))
        # With this skip connection around the convolution, the scales set each channel's spectrum directly.
        skip = scaled_noise.reshape(*noise.shape[:2], channel_count, -1).sum(axis=-1)
        skip /= len(NOISE_TIME_SCALES_S) ** 0.5
        return jnp.add(skip, self.convolution(jnp.concatenate([scaled_noise, offsets], axis=-1)))


class Discriminator(eqx.Module):
    """A patch transformer that classifies windows as recorded or generated."""

    embed_sample: Dense
    embed_patch: Dense
    position_embeddings: Array
    encoder: list[EncoderBlock]
    score_head: Dense

    def __init__(self, rng: Rng, channel_count: int) -> None:
        self.embed_sample = Dense(rng, MISSION_COLUMN_COUNT + 3 * channel_count, 2 * FEATURES_PER_SECOND)
        self.embed_patch = Dense(rng, 2 * FEATURES_PER_SECOND, TOKEN_WIDTH)
        self.position_embeddings = initialize_weights(rng, 0.1, TOKEN_COUNT, TOKEN_WIDTH)
        self.encoder = [EncoderBlock(rng, TOKEN_WIDTH) for _ in range(DISCRIMINATOR_BLOCK_COUNT)]
        self.score_head = Dense(rng, TOKEN_WIDTH, 1, 0.3)

    def __call__(self, context: WindowContext, windows: Array) -> Array:
        """Score each of `windows` given `context`. The target is 1 for recorded and 0 for generated."""
        differences = jnp.arcsinh(jnp.diff(windows, axis=1, prepend=windows[:, :1]) / TYPICAL_DIFFERENCE)
        samples = self.embed_sample(jnp.concatenate([context.build_conditions(), windows, differences], -1))
        tokens = (
            self.embed_patch(_average_patches(jax.nn.leaky_relu(samples, 0.1))) + self.position_embeddings
        )
        for block in self.encoder:
            tokens = block(tokens)
        return self.score_head(normalize_tokens(tokens).mean(axis=1))[:, 0]
