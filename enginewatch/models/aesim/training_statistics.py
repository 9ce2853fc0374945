"""Statistics of the training records, accumulated one record at a time, and the metadata that they give."""

import zlib
from collections import Counter
from collections.abc import Sequence

import numpy as np

from enginewatch.errors import UserError
from enginewatch.models.aesim import features
from enginewatch.models.aesim.metadata import INPUT_TOLERANCES, ModelMetadata, ThrottleChannel
from enginewatch.models.aesim.record import OUTPUT_CHANNELS, RUNNING, THROTTLE, EngineRecord
from enginewatch.models.physics.atmosphere import Floats

MIN_RUNNING_S = 300
MIN_CYCLE_SPAN = 50  # wear is not measurable over fewer cycles
# One flight in CALIBRATION_FLIGHT_INTERVAL is reserved for calibration, up to the maximum count.
CALIBRATION_FLIGHT_INTERVAL, MAX_CALIBRATION_FLIGHT_COUNT = 8, 24
EMBEDDING_SIZE = 8
# With fewer flights, a network that reads the embedding learns each flight's offset instead of the wear.
# Such an input also trains only one network, so that the model is usable after a minute or two.
MIN_LARGE_INPUT_FLIGHT_COUNT = 100
ENSEMBLE_NETWORK_COUNT = 4
MAX_SAMPLES_PER_SECOND = 8
MIN_FEATURE_SD = 0.25  # for features of rare events, whose empirical SD is near zero


class Moments:
    """The count, mean, SD and range of each column of a table, ignoring NaN."""

    def __init__(self) -> None:
        self._sums: Floats = np.zeros((3, 1))
        self.minimum: Floats = np.array(np.inf)
        self.maximum: Floats = np.array(-np.inf)

    def add_rows(self, rows: Floats) -> None:
        """Include `rows`."""
        is_finite = np.isfinite(rows)
        values = np.where(is_finite, rows, 0)
        self._sums = self._sums + np.array(
            [is_finite.sum(axis=0), values.sum(axis=0), (values**2).sum(axis=0)]
        )
        self.minimum = np.fmin(self.minimum, np.fmin.reduce(rows))
        self.maximum = np.fmax(self.maximum, np.fmax.reduce(rows))

    def compute_mean_and_sd(self) -> tuple[Floats, Floats]:
        """Return the means and SDs, which are 0 for a column without values."""
        mean, mean_square = self._sums[1:] / np.maximum(self._sums[0], 1)
        return mean, np.sqrt(np.maximum(mean_square - mean**2, 0))


class TrainingStatistics:
    """The statistics of the records whose `headers` are given. Pass each one to `add_record`."""

    def __init__(self, headers: Sequence[EngineRecord]) -> None:
        self._headers = headers
        self._inputs, self._outputs = Moments(), Moments()
        self._running_s = np.zeros(len(OUTPUT_CHANNELS), int)
        self._digest = 0
        self.calibration_flight_ids = _select_calibration_flights(headers)

    def add_record(self, record: EngineRecord, inputs: Floats, outputs: Floats) -> None:
        """Include `record`, with its features `inputs` and its corrected readings `outputs`."""
        self._inputs.add_rows(inputs)
        self._outputs.add_rows(outputs)
        self._running_s += np.isfinite(outputs[inputs[:, RUNNING] > 0]).sum(axis=0)
        self._digest = zlib.crc32(record.mission.tobytes() + record.readings.tobytes(), self._digest)

    def build_metadata(
        self, engine_type: str | None, throttle_channel: ThrottleChannel, seed: int
    ) -> ModelMetadata:
        """Return a new model's metadata; `engine_type`, `throttle_channel` and `seed` are stored as is."""
        output_channels = [
            channel
            for channel, running_s in zip(OUTPUT_CHANNELS, self._running_s, strict=True)
            if running_s >= MIN_RUNNING_S and channel != throttle_channel
        ]
        if not output_channels:
            raise UserError(
                f"Not enough training data: at least {MIN_RUNNING_S} s from running engines is required of "
                f"one of {', '.join(OUTPUT_CHANNELS)}"
            )
        input_mean, input_sd = self._inputs.compute_mean_and_sd()
        output_mean, output_sd = self._outputs.compute_mean_and_sd()
        input_sd[:RUNNING] = np.maximum(input_sd[:RUNNING], INPUT_TOLERANCES)
        input_sd[RUNNING:] = np.maximum(input_sd[RUNNING:], MIN_FEATURE_SD)
        rate_columns = slice(features.MISSION_COLUMN_COUNT, features.THROTTLE_LAG_COLUMNS.stop)
        input_sd[rate_columns] = np.maximum(input_sd[rate_columns], input_sd[THROTTLE] / 3)

        headers = self._headers
        max_cycles_by_engine: dict[str, float | None] = {header.engine_key: None for header in headers}
        ages = sorted((header.cycles, header.engine_key) for header in headers if header.cycles is not None)
        max_cycles_by_engine |= {engine_key: cycles for cycles, engine_key in ages}
        has_wear = ages and ages[-1][0] - ages[0][0] >= MIN_CYCLE_SPAN
        level_steps = np.ma.masked_invalid(
            [(header.resolutions, header.rounding_steps) for header in headers]
        )
        resolutions, rounding_steps = np.ma.median(level_steps, axis=0).filled(0).tolist()
        rate_hz = float(np.median([header.rate_hz for header in headers]))
        is_large = len({header.flight_id for header in headers}) >= MIN_LARGE_INPUT_FLIGHT_COUNT
        return ModelMetadata(
            engine_type=engine_type,
            throttle_channel=throttle_channel,
            output_channels=output_channels,
            max_cycles_by_engine=max_cycles_by_engine,
            cycle_range=(ages[0][0], ages[-1][0]) if has_wear else None,
            record_ids=[header.record_id for header in headers],
            calibration_flight_ids=self.calibration_flight_ids,
            digest=self._digest,
            input_mean=input_mean.tolist(),
            input_sd=input_sd.tolist(),
            input_min=self._inputs.minimum.tolist(),
            input_max=self._inputs.maximum.tolist(),
            output_mean=output_mean.tolist(),
            output_sd=np.maximum(output_sd, 1).tolist(),
            seed=seed,
            embedding_size=EMBEDDING_SIZE,
            has_embedding_input=is_large,
            network_count=ENSEMBLE_NETWORK_COUNT if is_large else 1,
            has_drift=is_large and not has_wear,  # drift would absorb the effect of wear
            resolutions=resolutions,
            rounding_steps=tuple(rounding_steps),
            samples_per_second=min(max(round(rate_hz), 1), MAX_SAMPLES_PER_SECOND),
        )


def _select_calibration_flights(records: Sequence[EngineRecord]) -> list[str]:
    """Select flight ids from `records` such that every engine keeps at least one training flight."""
    engine_keys_by_flight: dict[str, list[str]] = {}
    for record in records:
        engine_keys_by_flight.setdefault(record.flight_id, []).append(record.engine_key)
    training_flight_counts = Counter(record.engine_key for record in records)
    flight_ids, selected_ids = list(engine_keys_by_flight), list[str]()
    target_count = (len(flight_ids) + CALIBRATION_FLIGHT_INTERVAL // 2) // CALIBRATION_FLIGHT_INTERVAL
    target_count = min(target_count, MAX_CALIBRATION_FLIGHT_COUNT)
    for index in np.random.default_rng(0).permutation(len(flight_ids)):
        engine_keys = engine_keys_by_flight[flight_ids[index]]
        if len(selected_ids) < target_count and all(training_flight_counts[key] > 1 for key in engine_keys):
            selected_ids.append(flight_ids[index])
            training_flight_counts.subtract(engine_keys)
    return selected_ids
