"""Migrates a model directory of format 1, which is a special case of the current model.

It reads the first 22 features, predicts the first three channels, and has no smoothing and no quantisation.
Its only slow noise is an independent offset for each engine, flight and channel.
"""

from typing import Any

import msgspec
import numpy as np

from enginewatch.models.aesim.metadata import SlowNoise

VERSION = 1
EMBEDDING_SIZE = 4


class _RemovedFields(msgspec.Struct):
    novelty: tuple[float, float, float]  # the SD of the offset


def migrate_metadata(fields: dict[str, Any]) -> dict[str, Any]:
    """Return the `fields` of aesim.json in the current layout. `format_version` is unchanged."""
    offset_sd = np.array(msgspec.convert(fields, _RemovedFields).novelty)
    offset = SlowNoise(None, np.diag(0 * offset_sd).tolist(), np.diag(offset_sd).tolist())
    return fields | {
        "embedding_size": EMBEDDING_SIZE,
        "smoothing_s": (0.0, 0.0),
        "resolutions": [0.0] * len(offset_sd),
        "samples_per_second": 1,
        "slow_noise": [msgspec.to_builtins(offset)],
    }


def migrate_arrays(arrays: dict[str, Any], initial_arrays: dict[str, Any]) -> dict[str, Any]:
    """Return `arrays` in the current layout, which `initial_arrays` of an untrained model have."""
    # At zero, a generator's noise has the unit scale of format 1.
    scales = {
        key: np.zeros(array.shape, array.dtype)
        for key, array in initial_arrays.items()
        if "log_scale_" in key
    }
    # The optimizers have changed, so they restart.
    return arrays | scales | {key: array for key, array in initial_arrays.items() if ".moments." in key}
