"""Averages a frame's EPR, torque and propeller speed over the windows of its snapshots.

No in-flight detector reads these channels, and most frames lack them, so they are not in `FrameArrays`.
"""

from collections.abc import Sequence
from operator import attrgetter

import numpy as np

from enginewatch.models.compiled import Floats, Record, Records, inline_kernel
from enginewatch.processors.schema.channels import POWER_CHANNELS
from enginewatch.processors.schema.messages import MAX_ENGINES, Frame

NAMES = tuple(channel.name for channel in POWER_CHANNELS)
VALUE_COUNT = MAX_ENGINES * len(NAMES)  # a value's index is engine index × len(NAMES) + channel
LOWEST, HIGHEST = np.tile(np.array([channel.plausible_range for channel in POWER_CHANNELS]).T, MAX_ENGINES)

# `best_means` is indexed by phase, and is 0 for a missing value.
STATE = np.dtype(
    [("sums", "f8", VALUE_COUNT), ("counts", "i4", VALUE_COUNT), ("best_means", "f4", (2, VALUE_COUNT))],
    align=True,
)

_get_readings = attrgetter(*NAMES)


def gather_readings(frames: Sequence[Frame], table: Records, sample_count: int) -> Floats:
    """Return a row of values for each sample of `frames`, whose `FRAME` records are `table`.

    A missing or implausible value is 0. The result has no columns if no frame has any of the channels.
    """
    values = np.zeros((sample_count, 0))
    for index, frame in enumerate(frames):
        for engine in frame.engines:
            if set(map(type, readings := _get_readings(engine))) == {type(None)}:
                continue
            values = values if values.size else np.zeros((sample_count, VALUE_COUNT))
            first = table["first_sample"][index]
            for k, samples in enumerate(readings, len(NAMES) * (engine.position - 1)):
                if samples is not None:
                    array = np.asarray(samples, float)
                    is_plausible = (array >= LOWEST[k]) & (array <= HIGHEST[k])
                    values[first : first + len(array), k] = np.where(is_plausible, array, 0.0)
    return values


@inline_kernel
def add_sample(state: Record, values: Floats, is_first: bool) -> None:
    """Add `values` to the window in `state`, which starts again if the sample `is_first`."""
    for k in range(VALUE_COUNT if is_first else 0):
        state.sums[k], state.counts[k] = 0.0, 0
    for k in range(len(values)):
        if values[k] > 0:  # at power, a zero is a dropout
            state.sums[k] += values[k]
            state.counts[k] += 1


@inline_kernel
def store_means(state: Record, phase: int) -> None:
    """Make the window in `state` the best one of `phase`."""
    for k in range(VALUE_COUNT):
        state.best_means[phase, k] = state.sums[k] / max(state.counts[k], 1)


def get_engine_readings(means: Floats, position: int) -> dict[str, float]:
    """Return the known `means` of the engine at `position`, keyed by field name."""
    values = means.reshape(MAX_ENGINES, -1)[position - 1].tolist()
    return {name: round(value, 4) for name, value in zip(NAMES, values, strict=True) if value}
