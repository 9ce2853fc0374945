"""Error, band coverage and seam metrics on held-out records."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from enginewatch.models.aesim.baseline import BoostingBaseline
from enginewatch.models.aesim.layers import Rng
from enginewatch.models.aesim.record import EngineRecord, compute_running_mask
from enginewatch.models.aesim.simulator import (
    PredictionBand,
    Simulator,
    compute_prediction_band,
    compute_seam_mask,
)
from enginewatch.models.physics.atmosphere import Floats

DRAW_COUNT = 40


class RecordPrediction(NamedTuple):
    """A held-out record, with the simulator's and the baseline's predictions for it."""

    record: EngineRecord
    band: PredictionBand
    draw: Floats  # a single draw, as `simulate flight` generates it
    baseline_readings: Floats


def predict_flight(
    records: Sequence[EngineRecord], simulator: Simulator, baseline: BoostingBaseline, rng: Rng
) -> list[RecordPrediction]:
    """Predict the `records` of one flight with `simulator`, which draws from `rng`, and with `baseline`."""
    return [
        RecordPrediction(
            record,
            compute_prediction_band(simulator.generate_draws(record, rng, DRAW_COUNT)),
            draw,
            baseline.predict_readings(record),
        )
        for record, draw in zip(records, simulator.generate_flight(records, rng), strict=True)
    ]


def compute_rms(values: Floats) -> float:
    """Return the root mean square of `values`."""
    return float(np.sqrt(np.mean(values**2)))


def compute_error_metrics(
    predictions: Sequence[RecordPrediction], channel_index: int
) -> dict[str, list[float]]:
    """Return metrics of `predictions` for `channel_index`, over "all" and over "running" seconds.

    The metrics are AESim's RMSE, the baseline's RMSE, AESim's bias, band coverage and mean band width.
    """
    table = np.concatenate(
        [
            np.stack([record.valid_readings, *band, baseline_readings], axis=1)[..., channel_index]
            for record, band, _, baseline_readings in predictions
        ]
    )
    is_running = np.concatenate(
        [compute_running_mask(prediction.record.mission) for prediction in predictions]
    )
    is_recorded = np.isfinite(table[:, 0])
    metrics_by_subset = {}
    for subset, mask in (("all", is_recorded), ("running", is_recorded & is_running)):
        if mask.any():
            recorded, mean, lower, upper, baseline = table[mask].T
            metrics_by_subset[subset] = [
                compute_rms(mean - recorded),
                compute_rms(baseline - recorded),
                np.mean(mean - recorded),
                ((lower <= recorded) & (recorded <= upper)).mean(),
                np.mean(upper - lower),
            ]
    return metrics_by_subset


def compute_seam_metrics(
    predictions: Sequence[RecordPrediction], channel_index: int
) -> dict[str, list[float]]:
    """Return the mean absolute first difference of `channel_index` in `predictions`, in and outside seams."""
    readings_by_source = {
        "AESim": [prediction.draw for prediction in predictions],
        # Subtracting the mean removes the first differences that are due to the mission inputs.
        "AESim, less its mean": [prediction.draw - prediction.band.mean for prediction in predictions],
        "recorded": [prediction.record.valid_readings for prediction in predictions],
    }
    is_seam = np.concatenate([compute_seam_mask(len(prediction.record)) for prediction in predictions])
    metrics_by_source = {}
    for source, arrays in readings_by_source.items():
        differences = np.abs(np.concatenate([np.diff(readings[:, channel_index]) for readings in arrays]))
        subsets = [differences[mask & np.isfinite(differences)] for mask in (is_seam, ~is_seam)]
        if all(map(len, subsets)):
            metrics_by_source[source] = [float(subset.mean()) for subset in subsets]
    return metrics_by_source
