"""Similarity of generated and recorded windows: distribution, spectrum, classifier AUC and memorisation."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.signal import welch
from scipy.stats import wasserstein_distance
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import pairwise_distances_argmin_min, roc_auc_score
from sklearn.model_selection import GroupKFold, cross_val_predict

from enginewatch.models.aesim.gan import WINDOW_S
from enginewatch.models.aesim.metrics import RecordPrediction, compute_rms
from enginewatch.models.aesim.record import EngineRecord, Indexes, compute_running_mask
from enginewatch.models.aesim.record_store import StoredRecord, load_records
from enginewatch.models.physics.atmosphere import Floats

FOLD_COUNT = MIN_WINDOW_COUNT = 4
MAX_TRAINING_WINDOW_COUNT, MAX_HELD_OUT_WINDOW_COUNT = 100_000, 2000
CLASSIFIER_SEGMENT_S, WELCH_SEGMENT_S = 60, 128
TREE_COUNT = 100
POWER_FLOOR = 1e-9


class AlignedWindows(NamedTuple):
    """Windows that cover the same seconds in every source."""

    by_source: dict[str, Floats]  # Each array has the shape (window, second).
    flight_indexes: Indexes  # the flight index of each window


def _find_complete_windows(record: EngineRecord, channel_index: int, stride_s: int) -> Indexes:
    """Return the row indexes of each window of `record` with the engine running and no missing reading."""
    rows = np.arange(0, len(record) - WINDOW_S + 1, stride_s)[:, None] + np.arange(WINDOW_S)
    is_usable = compute_running_mask(record.mission) & np.isfinite(record.valid_readings[:, channel_index])
    return np.asarray(rows[is_usable[rows].all(axis=1)])


def extract_aligned_windows(predictions: Sequence[RecordPrediction], channel_index: int) -> AlignedWindows:
    """Split `channel_index` of `predictions` into complete, non-overlapping windows for each source.

    At most MAX_HELD_OUT_WINDOW_COUNT evenly spaced windows are returned.
    """
    window_rows = [
        _find_complete_windows(prediction.record, channel_index, WINDOW_S) for prediction in predictions
    ]
    stacked = [
        np.stack([record.valid_readings, draw, baseline_readings])[:, rows, channel_index]
        for (record, _, draw, baseline_readings), rows in zip(predictions, window_rows, strict=True)
    ]
    flight_ids = [prediction.record.flight_id for prediction in predictions]
    _, flight_indexes = np.unique(flight_ids, return_inverse=True)
    flight_indexes = np.repeat(flight_indexes, list(map(len, window_rows)))
    stride = len(flight_indexes) // (MAX_HELD_OUT_WINDOW_COUNT + 1) + 1
    windows = np.concatenate(stacked, axis=1)[:, ::stride]
    by_source = dict(zip(("recorded", "AESim", "boosting"), windows, strict=True))
    return AlignedWindows(by_source, flight_indexes[::stride])


def extract_training_windows(records: Sequence[StoredRecord], channel_index: int) -> Floats:
    """Return up to about MAX_TRAINING_WINDOW_COUNT sliding windows of `channel_index` from `records`."""
    stride_s = sum(record.row_count for record in records) // MAX_TRAINING_WINDOW_COUNT + 1
    return np.concatenate(
        [
            record.valid_readings[_find_complete_windows(record, channel_index, stride_s), channel_index]
            for record in load_records(records)
        ]
    )


def compute_nearest_distances(windows: Floats, training_windows: Floats) -> Floats:
    """Return the RMS distance from each of `windows` to the nearest of `training_windows`, in their SD."""
    _, distances = pairwise_distances_argmin_min(windows, training_windows)
    return np.asarray(distances / np.sqrt(WINDOW_S) / training_windows.std())


def compute_median_spectrum(windows: Floats) -> tuple[Floats, Floats]:
    """Return the frequencies in Hz and the median power spectral density of `windows`."""
    frequencies_hz, power = welch(windows, nperseg=WELCH_SEGMENT_S, detrend="linear")
    # A mean would be dominated by the few windows that contain a throttle transient.
    return frequencies_hz[1:-1], np.median(power, axis=0)[1:-1] + POWER_FLOOR


def compute_similarity_metrics(recorded: Floats, generated: Floats, flight_indexes: Indexes) -> list[float]:
    """Compare the `generated` windows with the `recorded` ones; `flight_indexes` groups the folds.

    Return the Wasserstein distance, the RMS difference of the spectra in dB, and a classifier's AUC.
    """
    power_ratio = compute_median_spectrum(generated)[1] / compute_median_spectrum(recorded)[1]
    return [
        wasserstein_distance(recorded.ravel(), generated.ravel()),
        compute_rms(10 * np.log10(power_ratio)),
        _compute_classifier_auc(recorded, generated, flight_indexes),
    ]


def _compute_classifier_auc(recorded: Floats, generated: Floats, flight_indexes: Indexes) -> float:
    """Return the cross-validated AUC of a random forest on each segment's moments and spectrum.

    Folds are grouped by flight, or by window if `flight_indexes` has fewer than FOLD_COUNT flights.
    """
    segments = np.concatenate([recorded, generated]).reshape(-1, CLASSIFIER_SEGMENT_S)
    _, power = welch(segments, nperseg=CLASSIFIER_SEGMENT_S // 2)
    inputs = np.column_stack(
        [segments.mean(axis=1), segments.std(axis=1), np.diff(segments).std(axis=1), power]
    )
    is_generated = np.arange(len(segments)) >= len(segments) // 2
    groups = flight_indexes if len(set(flight_indexes)) >= FOLD_COUNT else np.arange(len(flight_indexes))
    probabilities = cross_val_predict(
        RandomForestClassifier(TREE_COUNT, min_samples_leaf=3, random_state=0),
        inputs,
        is_generated,
        cv=GroupKFold(FOLD_COUNT),
        groups=np.repeat(np.tile(groups, 2), WINDOW_S // CLASSIFIER_SEGMENT_S),
        method="predict_proba",
    )
    return float(roc_auc_score(is_generated, probabilities[:, 1]))
