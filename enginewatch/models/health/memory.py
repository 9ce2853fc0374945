"""Causal features of an engine's history, computed from a constant-size state for each channel.

Channels are in units of their noise. Wear grows about exponentially, so remaining life is about linear in the
logs of the displacement and its rate. The direction of the displacement distinguishes fault modes.

An optional channel has features of its own, which follow the others and are zero until its first reading.
"""

import math

import numpy as np
from numpy.typing import NDArray

from enginewatch.models.compiled import Floats, Record, Records, kernel
from enginewatch.models.filters.ewma import update_ewma

FAST_WEIGHT, MEDIUM_WEIGHT, SLOW_WEIGHT = 0.2, 0.06, 0.02
REFERENCE_READING_COUNT = 30
# Each channel has a level, a rate and a direction component. Three more features cover all channels.
FEATURES_PER_CHANNEL = 3


def count_features(channel_count: int) -> int:
    """Return the number of features for `channel_count` channels."""
    return FEATURES_PER_CHANNEL * channel_count + 3


def build_memory_dtype(channel_count: int) -> np.dtype[np.void]:
    """Return the dtype of one engine's feature state for `channel_count` channels."""
    levels = [(name, "f4", (channel_count,)) for name in ("fast", "medium", "slow", "first")]
    return np.dtype([("readings", "i4"), *levels], align=True)


def build_optional_memory_dtype(channel_count: int) -> np.dtype[np.void]:
    """Return the dtype of one engine's feature state for `channel_count` optional channels."""
    return np.dtype([("readings", "i4", (channel_count,)), *build_memory_dtype(channel_count).descr[1:]])


@kernel
def _update_averages(memory: Record, channel: int, value: float, reading_count: int) -> None:
    # This weight produces the arithmetic mean, and applies until it is below the EWMA weight.
    uniform_weight = 1 / reading_count
    memory.fast[channel] = update_ewma(memory.fast[channel] + 0.0, value, max(FAST_WEIGHT, uniform_weight))
    memory.medium[channel] = update_ewma(
        memory.medium[channel] + 0.0, value, max(MEDIUM_WEIGHT, uniform_weight)
    )
    memory.slow[channel] = update_ewma(memory.slow[channel] + 0.0, value, max(SLOW_WEIGHT, uniform_weight))
    if reading_count <= REFERENCE_READING_COUNT:
        memory.first[channel] = update_ewma(memory.first[channel] + 0.0, value, uniform_weight)


@kernel
def update_features(memory: Record, values: Floats, age: float, features: Floats) -> None:
    """Update `memory` with one reading of each channel in `values` at `age`, and write `features`."""
    memory.readings += 1
    channel_count, displacement, rate = len(values), 0.0, 0.0
    for channel in range(channel_count):
        _update_averages(memory, channel, values[channel], memory.readings + 0)
        features[channel] = memory.medium[channel]
        features[channel_count + channel] = memory.fast[channel] - memory.slow[channel]
        features[2 * channel_count + channel] = memory.medium[channel] - memory.first[channel]
        rate += features[channel_count + channel] ** 2
        displacement += features[2 * channel_count + channel] ** 2
    displacement, rate = math.sqrt(displacement), math.sqrt(rate)
    for channel in range(channel_count):
        features[2 * channel_count + channel] /= displacement + 1
    features[FEATURES_PER_CHANNEL * channel_count] = math.log(displacement + 0.5)
    features[FEATURES_PER_CHANNEL * channel_count + 1] = math.log(rate + 0.5)
    features[FEATURES_PER_CHANNEL * channel_count + 2] = math.log(age)


@kernel
def _compress_magnitude(value: float) -> float:
    """Return about `value` near zero, and about its signed square root far from zero."""
    return value / math.sqrt(1 + abs(value))


@kernel
def update_optional_features(memory: Record, values: Floats, features: Floats) -> None:
    """Update `memory` with the optional channels' `values` that are not NaN, and write their `features`."""
    for channel in range(len(values)):
        if not math.isnan(values[channel]):
            memory.readings[channel] += 1
            _update_averages(memory, channel, values[channel], memory.readings[channel] + 0)
        index, weight = FEATURES_PER_CHANNEL * channel, 1.0 if memory.readings[channel] else 0.0
        features[index] = weight * _compress_magnitude(memory.medium[channel] + 0.0)
        features[index + 1] = weight * _compress_magnitude(memory.fast[channel] + 0.0 - memory.slow[channel])
        features[index + 2] = weight * _compress_magnitude(
            memory.medium[channel] + 0.0 - memory.first[channel]
        )


@kernel
def _update_optional_feature_rows(
    memories: Records, engine_ids: NDArray[np.intp], values: Floats, features: Floats
) -> None:
    for row in range(len(values)):
        update_optional_features(memories[engine_ids[row]], values[row], features[row])


def compute_optional_features(engine_ids: NDArray[np.intp], values: Floats) -> Floats:
    """Return the features of the optional channels in `values`, as `compute_causal_features` does."""
    engine_indexes = np.unique(engine_ids, return_inverse=True)[1]
    memories = np.zeros(engine_indexes.max() + 1, build_optional_memory_dtype(values.shape[1]))
    features = np.empty((len(values), FEATURES_PER_CHANNEL * values.shape[1]))
    _update_optional_feature_rows(memories, engine_indexes, np.ascontiguousarray(values), features)
    return features


@kernel
def _update_feature_rows(
    memories: Records, engine_ids: NDArray[np.intp], values: Floats, age: Floats, features: Floats
) -> None:
    for row in range(len(values)):
        update_features(memories[engine_ids[row]], values[row], age[row], features[row])


def compute_causal_features(engine_ids: NDArray[np.intp], values: Floats, age: Floats) -> Floats:
    """Return the features of each row of `values` and `age`. Rows are in time order within `engine_ids`."""
    engine_indexes = np.unique(engine_ids, return_inverse=True)[1]
    memories = np.zeros(engine_indexes.max() + 1, build_memory_dtype(values.shape[1]))
    features = np.empty((len(values), count_features(values.shape[1])))
    _update_feature_rows(memories, engine_indexes, np.ascontiguousarray(values), age.astype(float), features)
    return features
