"""The response model: the mean and the residual SD of an engine's readings, given the input features.

    mean = base(inputs, embedding) + effects(inputs, embedding) · engine_features

The engine features are a learned embedding and the wear. A zero embedding gives the fleet average, and wear
extrapolates linearly beyond the training cycles. With `has_embedding_input`, the network also reads the
embedding, because thresholds such as a bleed valve's differ between engines.

The mean can be the average of an ensemble, whose networks overfit rare flight conditions in different ways.
With drift, every second network is trained on embeddings that change over time, and so predicts an engine's
latest state. The others predict its average state, which lags but is less noisy.
"""

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from enginewatch.models.aesim.layers import MultilayerPerceptron, Rng, initialize_weights
from enginewatch.models.aesim.metadata import ModelMetadata

MEAN_WIDTH, SD_WIDTH = 96, 32
# The values are in standardised output units. Engine differences are small relative to a whole flight's SD.
EFFECT_SCALE, TYPICAL_RESIDUAL_SD, MIN_RESIDUAL_SD = 0.05, 0.02, 2e-4
EMBEDDING_INPUT_SCALE = 3.0
DRIFT_INTERVAL_COUNT = 6


class ResponseModel(eqx.Module):
    """A heteroscedastic regression from standardised inputs to standardised outputs."""

    network: MultilayerPerceptron
    log_sd_network: MultilayerPerceptron
    raw_embeddings: Array  # uncentred embeddings, one row per engine
    additional_networks: list[MultilayerPerceptron]  # with `network`, the ensemble
    drift_steps: Array | None  # the change of each embedding in each interval, from the latest backwards
    has_embedding_input: bool = eqx.field(static=True)

    def __init__(self, rng: Rng, metadata: ModelMetadata) -> None:
        feature_count, channel_count = len(metadata.input_mean), metadata.channel_count
        output_size = (metadata.embedding_size + 2) * channel_count
        self.has_embedding_input = metadata.has_embedding_input
        input_size = feature_count + metadata.embedding_size * metadata.has_embedding_input
        self.network, *self.additional_networks = (
            MultilayerPerceptron(rng, (input_size, *[MEAN_WIDTH] * 3, output_size))
            for _ in range(metadata.network_count)
        )
        self.log_sd_network = MultilayerPerceptron(rng, (feature_count, SD_WIDTH, SD_WIDTH, channel_count))
        self.raw_embeddings = initialize_weights(rng, 0.1, len(metadata.engine_keys), metadata.embedding_size)
        drift_shape = len(metadata.engine_keys), DRIFT_INTERVAL_COUNT, metadata.embedding_size
        self.drift_steps = initialize_weights(rng, 0.0, *drift_shape) if metadata.has_drift else None

    @property
    def networks(self) -> list[MultilayerPerceptron]:
        """The members of the ensemble."""
        return [self.network, *self.additional_networks]

    def build_engine_features(self, engine_indexes: Array, wear: Array) -> Array:
        """Concatenate the centred embeddings at `engine_indexes`, or zeros if negative, with `wear`."""
        embeddings = (self.raw_embeddings - self.raw_embeddings.mean(axis=0))[engine_indexes]
        return jnp.concatenate([embeddings * (engine_indexes >= 0)[..., None], wear[..., None]], axis=-1)

    def predict_mean(self, inputs: Array, engine_features: Array) -> Array:
        """Return the mean outputs at `inputs` of the engine that `engine_features` describes."""
        means = [self._apply_network(network, inputs, engine_features) for network in self.networks]
        return jnp.stack(means).mean(axis=0)

    def predict_training_means(self, inputs: Array, engine_indexes: Array, wear: Array, ages: Array) -> Array:
        """Return each network's mean at `inputs`, for the engines at `engine_indexes` with `wear`.

        `ages` run from 0 at an engine's latest training flight to 1 at its first.
        """
        past_features = engine_features = self.build_engine_features(engine_indexes, wear)
        if self.drift_steps is not None:
            fractions = (ages[:, None] * DRIFT_INTERVAL_COUNT - jnp.arange(DRIFT_INTERVAL_COUNT)).clip(0, 1)
            drift = (fractions[..., None] * self.drift_steps[engine_indexes]).sum(axis=1)
            past_features = engine_features.at[:, :-1].add(drift * (engine_indexes >= 0)[:, None])
        return jnp.stack(
            [
                self._apply_network(network, inputs, past_features if index % 2 else engine_features)
                for index, network in enumerate(self.networks)
            ]
        )

    def predict_residual_sd(self, inputs: Array) -> Array:
        """Return the SD of the outputs about their mean at `inputs`."""
        return MIN_RESIDUAL_SD + TYPICAL_RESIDUAL_SD * jnp.exp(jnp.minimum(self.log_sd_network(inputs), 5))

    def _apply_network(self, network: MultilayerPerceptron, inputs: Array, engine_features: Array) -> Array:
        leading_shape, embedding_size = inputs.shape[:-1], self.raw_embeddings.shape[1]
        if self.has_embedding_input:
            embeddings = jnp.broadcast_to(engine_features[..., :-1], (*leading_shape, embedding_size))
            inputs = jnp.concatenate([inputs, EMBEDDING_INPUT_SCALE * embeddings], axis=-1)
        outputs = network(inputs).reshape(*leading_shape, embedding_size + 2, -1)
        effects = (outputs[..., 1:, :] * engine_features[..., None]).sum(axis=-2)
        return outputs[..., 0, :] + EFFECT_SCALE * effects
