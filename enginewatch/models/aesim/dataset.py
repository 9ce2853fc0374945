"""Training samples in a temporary file: one pass over the records writes them, and batches are read back."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from enginewatch.errors import UserError
from enginewatch.models.aesim import features
from enginewatch.models.aesim.gan import STRIDE_S, WINDOW_S
from enginewatch.models.aesim.layers import Rng
from enginewatch.models.aesim.metadata import Float32Array, ModelMetadata
from enginewatch.models.aesim.record import (
    OUTPUT_CHANNELS,
    PHASES,
    THROTTLE,
    EngineRecord,
    Indexes,
    classify_phases,
)
from enginewatch.models.aesim.record_store import RowFile, StoredRecord, load_records
from enginewatch.models.aesim.training_statistics import TrainingStatistics
from enginewatch.models.physics.atmosphere import Floats

# Consecutive seconds are nearly equal, so a large fleet needs only a fraction of them.
TARGET_ROW_COUNT, MIN_ROWS_PER_SECOND, MAX_ROWS_PER_SECOND = 2_000_000, 0.25, 3.0
BLOCK_ROW_COUNT = 16  # the shuffled rows of one record that are read together
# About this many windows of each phase are stored, but no more than one for each WINDOW_SPACING_S.
TARGET_WINDOW_COUNT, WINDOW_SPACING_S = 600, 200
SEGMENT_S = STRIDE_S + WINDOW_S  # a window, preceded by the rest of its previous window
# A transient of this size, as a fraction of the throttle's SD or of a start, doubles a row's sampling weight.
TRANSIENT_SCALE, MIN_THROTTLE_SD = 0.05, 10.0
# Augmentation noise for ambient temperature, altitude and Mach. Exact air data identifies a flight, so the
# model would memorise that flight's noise. Divided by √flight_count, and disabled for a single flight.
AIR_DATA_NOISE_SD = np.array([6.0, 1500.0, 0.03])
# The shutdown time is hidden in this fraction of the records, to train for missions that do not give it.
UNKNOWN_SHUTDOWN_FRACTION = 0.1
# The engine is hidden in this fraction of the rows, to train the fleet average.
UNKNOWN_ENGINE_FRACTION = 0.04
# A stored row has the features, the corrected readings, their correction factors and the record's index.
COLUMN_BOUNDARIES = [-1 - 2 * len(OUTPUT_CHANNELS), -1 - len(OUTPUT_CHANNELS), -1]


class TrainingBatch(NamedTuple):
    """Standardised training samples, as NumPy or JAX arrays."""

    inputs: Any
    outputs: Any  # A missing reading is NaN.
    correction_factors: Any
    engine_indexes: Any  # -1 for the fleet average
    wear: Any
    ages: Any  # see `compute_ages`


class TrainingSamples:
    """Rows and windows that are sampled from `records` and written to the empty `rows`."""

    def __init__(self, records: Sequence[StoredRecord], rows: RowFile) -> None:
        self.records, self.rows = records, rows
        self.statistics = TrainingStatistics([record.header for record in records])
        self._duration_s = sum(record.row_count for record in records)
        self._block_ranges: list[tuple[int, int]] = []  # each record's first row and block count
        self._window_starts: list[list[int]] = [[] for _ in PHASES]
        rng, calibration_ids = np.random.default_rng(0), set(self.statistics.calibration_flight_ids)
        for record_index, record in enumerate(load_records(records)):
            if rng.random() < UNKNOWN_SHUTDOWN_FRACTION:
                record = replace(record, off_duration_s=None)
            inputs, factors = (
                features.compute_features(record),
                features.compute_correction_factors(record.mission),
            )
            outputs = (record.valid_readings - features.ABSOLUTE_ZERO) / factors
            self.statistics.add_record(record, inputs, outputs)
            usable_rows = np.flatnonzero(np.isfinite(outputs).any(axis=1))
            if record.flight_id not in calibration_ids and len(usable_rows):
                table = np.column_stack([inputs, outputs, factors, np.full(len(record), record_index)])
                self._write_rows(rng, table[usable_rows])
                self._write_windows(rng, record, table, usable_rows)

    def sample_rows(self, rng: Rng, row_count: int) -> Float32Array:
        """Return `row_count` shuffled rows, chosen with `rng`."""
        if not self._block_ranges:
            raise UserError(
                "Not enough training data: only the flights reserved for calibration have readings"
            )
        first_rows, block_counts = np.array(self._block_ranges).T
        indexes = rng.choice(
            len(first_rows), row_count // BLOCK_ROW_COUNT, p=block_counts / block_counts.sum()
        )
        start_rows = first_rows[indexes] + BLOCK_ROW_COUNT * rng.integers(block_counts[indexes])
        rows = self.rows.read_blocks(start_rows.tolist(), BLOCK_ROW_COUNT).reshape(row_count, -1)
        return rows[rng.permutation(row_count)]

    def sample_segments(self, rng: Rng, phase: int, count: int) -> Float32Array:
        """Return `count` segments, chosen with `rng`, whose windows are centred in `phase` if any are."""
        start_rows = self._window_starts[phase] or max(self._window_starts, key=len)
        return self.rows.read_blocks(rng.choice(start_rows, count).tolist(), SEGMENT_S)

    def _write_rows(self, rng: Rng, table: Floats) -> None:
        """Write a sample of `table`. Starts and transients are rare but account for most of the error."""
        throttle_sd = max(table[:, THROTTLE].std(), MIN_THROTTLE_SD)
        throttle_lags = table[:, features.THROTTLE_LAG_COLUMNS] / throttle_sd
        transients = np.abs(np.hstack([throttle_lags, table[:, features.RUNNING_LAG_COLUMNS]])).mean(axis=1)
        cumulative_weights = np.cumsum(1 + transients / TRANSIENT_SCALE)
        rate = np.clip(TARGET_ROW_COUNT / self._duration_s, MIN_ROWS_PER_SECOND, MAX_ROWS_PER_SECOND)
        block_count = int(rate * len(table)) // BLOCK_ROW_COUNT + 1
        row_count = block_count * BLOCK_ROW_COUNT
        quantiles = (rng.permutation(row_count) + 0.5) / row_count
        indexes = np.searchsorted(cumulative_weights, quantiles * cumulative_weights[-1])
        self._block_ranges.append((self.rows.append_rows(table[indexes]), block_count))

    def _write_windows(self, rng: Rng, record: EngineRecord, table: Floats, usable_rows: Indexes) -> None:
        """Write segments of `table` around some of `usable_rows`. Outputs outside `record` are NaN."""
        phases = classify_phases(record.mission)[usable_rows]
        for phase, start_rows in enumerate(self._window_starts):
            center_rows = usable_rows[phases == phase]
            count = min(
                TARGET_WINDOW_COUNT * len(record) / self._duration_s, len(center_rows) / WINDOW_SPACING_S
            )
            # The first window of a phase is always written, so that a small input has one.
            count = max(count + rng.random(), len(center_rows) and not start_rows)
            for center_row in rng.choice(center_rows, int(count)):
                requested_rows = center_row - WINDOW_S // 2 + np.arange(-STRIDE_S, WINDOW_S)
                rows = requested_rows.clip(0, len(record) - 1)
                segment = table[rows]
                segment[rows != requested_rows, slice(*COLUMN_BOUNDARIES[:2])] = np.nan
                start_rows.append(self.rows.append_rows(segment))


def compute_ages(times_s: Floats, engine_indexes: NDArray[np.int32]) -> Float32Array:
    """Scale `times_s` for each of `engine_indexes`, so that its latest is 0 and its first is 1.

    >>> compute_ages(np.array([10.0, 40, 50, 70]), np.array([0, 0, 0, 1])).tolist()
    [1.0, 0.25, 0.0, 0.0]
    """
    first_times_s, latest_times_s = np.full((2, engine_indexes.max() + 1), [[np.inf], [-np.inf]])
    np.minimum.at(first_times_s, engine_indexes, times_s)
    np.maximum.at(latest_times_s, engine_indexes, times_s)
    spans_s = np.maximum(latest_times_s - first_times_s, 1)
    return np.asarray((latest_times_s[engine_indexes] - times_s) / spans_s[engine_indexes], np.float32)


class TrainingDataset:
    """Batches of `samples`, standardised with `metadata`."""

    def __init__(self, samples: TrainingSamples, metadata: ModelMetadata) -> None:
        self._samples, self._metadata = samples, metadata
        headers = [record.header for record in samples.records]
        index_by_engine = {key: index for index, key in enumerate(metadata.engine_keys)}
        self._engine_indexes = np.array([index_by_engine[header.engine_key] for header in headers], np.int32)
        self._wear = np.array([metadata.compute_wear(header) for header in headers], np.float32)
        self._ages = compute_ages(np.array([header.start_time_s for header in headers]), self._engine_indexes)
        flight_count = len({header.flight_id for header in headers})
        noise_sd = AIR_DATA_NOISE_SD / np.sqrt(flight_count) * (flight_count > 1)
        self._noise_sd = np.asarray(noise_sd / metadata.input_sd[: len(noise_sd)], np.float32)

    def sample_rows(self, rng: Rng, batch_count: int, row_count: int) -> TrainingBatch:
        """Sample `batch_count` batches of `row_count` rows with `rng`, with noise added to the air data."""
        rows = self._samples.sample_rows(rng, batch_count * row_count)
        batch, column_count = self._build_batch(rows.reshape(batch_count, row_count, -1)), len(self._noise_sd)
        noise = rng.standard_normal((batch_count, row_count, column_count), np.float32)
        batch.inputs[..., :column_count] += self._noise_sd * noise
        if self._metadata.has_embedding_input:
            # The last rows, because the first ones fit the residual SD of a known engine.
            batch.engine_indexes[:, round(row_count * (1 - UNKNOWN_ENGINE_FRACTION)) :] = -1
        return batch

    def sample_windows(self, rng: Rng, phase: int, window_count: int) -> TrainingBatch:
        """Sample `window_count` segments of SEGMENT_S in `phase` with `rng`. Each ends with its window."""
        return self._build_batch(self._samples.sample_segments(rng, phase, window_count))

    def _build_batch(self, rows: Any) -> TrainingBatch:
        inputs, outputs, factors, indexes = np.split(rows, COLUMN_BOUNDARIES, axis=-1)
        metadata, record_indexes = self._metadata, indexes[..., 0].astype(np.intp)
        return TrainingBatch(
            metadata.standardize_features(inputs),
            metadata.standardize_outputs(outputs),
            factors[..., : metadata.channel_count],
            self._engine_indexes[record_indexes],
            self._wear[record_indexes],
            self._ages[record_indexes],
        )
