"""Neural network layers. Each accepts any number of leading batch axes.

Attribute names of modules are stored keys: to rename one, add it to `storage.STORED_NAMES`.
"""

from collections.abc import Sequence
from itertools import pairwise
from math import sqrt

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

HEAD_COUNT = 2

Rng = np.random.Generator


def initialize_weights(rng: Rng, sd: float, *shape: int) -> Array:
    """Return an array of `shape`, sampled with `rng` from a zero-mean normal distribution with `sd`."""
    # Sample with NumPy, because JAX would compile a sampler per shape, which counts against the training time
    # limit.
    weights: Array = jax.device_put(rng.normal(0, sd, shape).astype(np.float32))
    return weights


class Dense(eqx.Module):
    """An affine layer. On a sequence, it is a convolution with a 1×1 kernel."""

    weight: Array
    bias: Array

    def __init__(self, rng: Rng, input_size: int, output_size: int, gain: float = 1.0) -> None:
        self.weight = initialize_weights(rng, gain / sqrt(input_size), input_size, output_size)
        self.bias = initialize_weights(rng, 0.1 * gain, output_size)

    def __call__(self, inputs: Array) -> Array:
        # A GPU's default precision has 10 mantissa bits, which would add noise of about 0.2 °C to EGT.
        outputs = jnp.dot(inputs.reshape(-1, inputs.shape[-1]), self.weight, precision="highest") + self.bias
        return outputs.reshape(*inputs.shape[:-1], -1)


class MultilayerPerceptron(eqx.Module):
    """Dense layers with SiLU activations and a linear output."""

    layers: list[Dense]

    def __init__(self, rng: Rng, sizes: Sequence[int], output_gain: float = 0.3) -> None:
        hidden = [Dense(rng, input_size, output_size) for input_size, output_size in pairwise(sizes[:-1])]
        self.layers = [*hidden, Dense(rng, sizes[-2], sizes[-1], output_gain)]

    def __call__(self, activations: Array) -> Array:
        for layer in self.layers[:-1]:
            activations = jax.nn.silu(layer(activations))
        return self.layers[-1](activations)


def normalize_tokens(tokens: Array) -> Array:
    """Apply RMS normalisation to the last axis of `tokens`."""
    return tokens * jax.lax.rsqrt(jnp.mean(tokens**2, axis=-1, keepdims=True) + 1e-3)


class Attention(eqx.Module):
    """Pre-norm multi-head attention with a residual connection."""

    query: Dense
    key_and_value: Dense
    output_projection: Dense

    def __init__(self, rng: Rng, width: int) -> None:
        self.query, self.key_and_value = Dense(rng, width, width), Dense(rng, width, 2 * width)
        self.output_projection = Dense(rng, width, width, 0.3)

    def __call__(self, tokens: Array, memory: Array) -> Array:
        """Return `tokens` plus their attention over `memory`, which supplies the keys and values."""
        projections = (
            self.query(normalize_tokens(tokens)),
            *jnp.split(self.key_and_value(normalize_tokens(memory)), 2, -1),
        )
        query, key, value = (array.reshape(*array.shape[:-1], HEAD_COUNT, -1) for array in projections)
        attended = jax.nn.dot_product_attention(query, key, value).reshape(tokens.shape)
        return tokens + self.output_projection(attended)


class EncoderBlock(eqx.Module):
    """A transformer block: attention, then a feed-forward network."""

    attention: Attention
    feed_forward: MultilayerPerceptron

    def __init__(self, rng: Rng, width: int) -> None:
        self.attention = Attention(rng, width)
        self.feed_forward = MultilayerPerceptron(rng, (width, 2 * width, width))

    def __call__(self, tokens: Array, memory: Array | None = None) -> Array:
        """Encode `tokens` with cross-attention over `memory`, or with self-attention if it is None."""
        tokens = self.attention(tokens, tokens if memory is None else memory)
        return tokens + self.feed_forward(normalize_tokens(tokens))
