"""The evaluation baseline: gradient boosting on the simulator's features, engine and wear."""

from collections.abc import Sequence

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor

from enginewatch.models.aesim import features
from enginewatch.models.aesim.metadata import ModelMetadata
from enginewatch.models.aesim.record import OUTPUT_CHANNELS, EngineRecord, compute_tat_c
from enginewatch.models.aesim.record_store import StoredRecord, load_records
from enginewatch.models.physics.atmosphere import Floats

TREE_COUNT, MAX_ROW_COUNT, MAX_CATEGORY_COUNT = 500, 400_000, 255


class BoostingBaseline:
    """A regressor for each of `channel_indexes`, fitted to `records` on the inputs of `metadata`'s model."""

    def __init__(
        self, records: Sequence[StoredRecord], metadata: ModelMetadata, channel_indexes: Sequence[int]
    ) -> None:
        self._metadata, self._channel_indexes = metadata, channel_indexes
        self._index_by_engine = {key: index for index, key in enumerate(metadata.engine_keys)}
        stride = sum(record.row_count for record in records) // MAX_ROW_COUNT + 1
        inputs, targets = [], []
        for index, record in enumerate(load_records(records)):
            rows = slice(index % stride, None, stride)
            inputs.append(self._build_inputs(record)[rows].astype(np.float32))
            targets.append(features.correct_readings(record.valid_readings, record.mission)[rows].copy())
        self._inputs, self._targets = np.concatenate(inputs), np.concatenate(targets)
        self._regressors: dict[tuple[int, int], HistGradientBoostingRegressor] = {}

    def predict_readings(self, record: EngineRecord) -> Floats:
        """Predict the readings of `record`. An unseen engine uses regressors without the engine feature."""
        inputs = self._build_inputs(record)
        inputs = inputs if record.engine_key in self._index_by_engine else inputs[:, :-1]
        corrected = np.full((len(record), len(OUTPUT_CHANNELS)), np.nan)
        for channel_index in self._channel_indexes:
            key = channel_index, inputs.shape[1]
            if key not in self._regressors:
                self._regressors[key] = self._fit_regressor(*key)
            corrected[:, channel_index] = self._regressors[key].predict(inputs)
        absolute = corrected * features.compute_correction_factors(record.mission)
        return np.asarray(absolute + features.ABSOLUTE_ZERO)

    def _build_inputs(self, record: EngineRecord) -> Floats:
        """Return the model's features of `record`, TAT, the wear and lastly the engine's index."""
        engine_features = self._metadata.compute_wear(record), self._index_by_engine.get(record.engine_key, 0)
        return np.column_stack(
            [
                features.compute_features(record)[:, : len(self._metadata.input_mean)],
                compute_tat_c(record.mission),
                np.tile(engine_features, (len(record), 1)),
            ]
        )

    def _fit_regressor(self, channel_index: int, column_count: int) -> HistGradientBoostingRegressor:
        has_engine = (
            column_count == self._inputs.shape[1] and len(self._index_by_engine) <= MAX_CATEGORY_COUNT
        )
        regressor = HistGradientBoostingRegressor(
            max_iter=TREE_COUNT,
            categorical_features=[column_count - 1] if has_engine else None,
            early_stopping=False,
            random_state=0,
        )
        rows = np.isfinite(self._targets[:, channel_index])
        return regressor.fit(self._inputs[rows, :column_count], self._targets[rows, channel_index])
