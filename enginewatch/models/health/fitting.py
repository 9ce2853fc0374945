"""Training of health models: one ensemble of small networks for the class and one for remaining life."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy from sklearn.metrics import f1_score

from enginewatch.models.compiled import Floats
from enginewatch.models.health.memory import FEATURES_PER_CHANNEL
from enginewatch.models.health.model import CLASSES, SAFE, UNSAFE, Classifier, LabelSource, LifeModel, Network
from enginewatch.models.health.serving import MAX_ERROR_ROW_COUNT
from enginewatch.models.threads import map_in_threads
lazy from enginewatch.models.health.networks import FittingNetwork, Matrix, PatternNetwork

HIDDEN_UNITS = 12
MEMBER_COUNT = 8
# Each member trains on a sample, because an engine's adjacent rows are highly correlated.
ROWS_PER_MEMBER = 8000
MIN_ROWS_PER_CLASS = 300
VALIDATION_FRACTION = 0.15
MIN_ENGINE_COUNT = 5  # Validation needs enough engines to hold one out.
COVERAGE = 0.9
MIN_ROWS_PER_ERROR_BIN = 100
ABSENT_CLASS_LOGIT = -100.0
# The fraction of training rows that lose every optional channel, and that lose each one, so that the networks
# also classify an engine that does not report them.
ALL_CHANNELS_DROPOUT, CHANNEL_DROPOUT = 0.2, 0.1


@dataclass(frozen=True)
class Examples:
    """Labelled rows, in time order within each engine."""

    engine: NDArray[np.intp]
    raw: Floats  # raw readings, the only inputs of the paper's methods
    features: Floats
    classes: NDArray[np.intp]
    life: Floats | None = None  # the remaining life, already limited to its cap
    # Marks the rows that repeat others with a shorter history. Metrics and intervals exclude them.
    is_restarted: NDArray[np.bool_] | None = None
    optional_channel_count: int = 0  # their features come last

    def select_rows(self, selection: NDArray[np.bool_] | NDArray[np.intp]) -> Examples:
        """Return the rows that `selection`, a mask or an index array, selects."""
        columns: dict[str, Any] = {
            name: column[selection] for name, column in vars(self).items() if isinstance(column, np.ndarray)
        }
        return replace(self, **columns)

    @property
    def is_original(self) -> NDArray[np.bool_]:
        """True for each row that is not restarted."""
        return np.ones(len(self.engine), bool) if self.is_restarted is None else ~self.is_restarted


def classify_remaining_life(life: Floats, middle_within: float, unsafe_within: float) -> NDArray[np.intp]:
    """Return the class of each remaining `life`; `middle_within` and `unsafe_within` are inclusive.

    >>> classify_remaining_life(np.array([30, 31, 80, 81]), 80, 30).tolist()
    [2, 1, 1, 0]
    """
    return (life <= middle_within).astype(np.intp) + (life <= unsafe_within)


def fit_classifier(
    examples: Examples,
    labels: LabelSource,
    channels: Sequence[bool],
    member_count: int = MEMBER_COUNT,
    job_count: int | None = None,
) -> Classifier:
    """Fit an ensemble of `member_count` networks to `examples`; store `labels` and `channels` with it.

    Each member holds out different engines, for early stopping and for the summary metrics. `job_count`
    members, or one for each core, are fitted at a time.
    """
    ensemble, rows = _fit_ensemble(PatternNetwork, examples, examples.classes, member_count, job_count)
    # Evaluate on all rows of the held-out engines, because the sample over-represents rare classes.
    rows = [
        np.flatnonzero(np.isin(examples.engine, examples.engine[validation_rows]) & examples.is_original)
        for validation_rows in rows
    ]
    y_true = examples.classes[np.concatenate(rows)]
    y_pred = np.concatenate(
        [
            member.predict(examples.features[member_rows])
            for member, member_rows in zip(ensemble, rows, strict=True)
        ]
    )
    outputs = []
    for member in ensemble:
        outputs.append(output := np.zeros((len(CLASSES), HIDDEN_UNITS + 1)))
        output[:, -1] = ABSENT_CLASS_LOGIT
        output[member.classes_] = member.output_
    summary: dict[str, float | str] = {
        "rows": int(examples.is_original.sum()),
        "engines": len(np.unique(examples.engine)),
        "held_out_macro_f1": round(float(f1_score(y_true, y_pred, average="macro")), 3),
        "held_out_unsafe_called_safe": int(((y_true == UNSAFE) & (y_pred == SAFE)).sum()),
    }
    life = (
        None if examples.life is None else _fit_life_model(examples, examples.life, member_count, job_count)
    )
    return Classifier(_merge_ensemble(ensemble, outputs), labels, list(channels), summary, life)


def _fit_ensemble[Member: (PatternNetwork, FittingNetwork)](
    network_type: type[Member],
    examples: Examples,
    targets: NDArray[np.generic],
    member_count: int,
    job_count: int | None,
) -> tuple[list[Member], list[NDArray[np.intp]]]:
    """Return the fitted members and each member's validation rows."""

    def fit_member(seed: int) -> tuple[Member, NDArray[np.intp]]:
        rows = _sample_rows(examples.classes, seed)
        engine_count = len(np.unique(examples.engine[rows]))
        member = network_type(
            HIDDEN_UNITS,
            max_epochs=400,
            validation_share=min(max(VALIDATION_FRACTION, 1 / engine_count), 0.5),
            n_iter_no_change=100,
            weight_decay=1e-4,
            random_state=seed,
        )
        features = _drop_channels(examples.features[rows], examples.optional_channel_count, seed)
        member.fit(features, targets[rows], examples.engine[rows])
        return member, rows[member.validation_rows_ & examples.is_original[rows]]

    results = map_in_threads(fit_member, range(member_count), job_count)
    return [member for member, _ in results], [rows for _, rows in results]


def _drop_channels(features: Floats, optional_count: int, seed: int) -> Floats:
    """Zero, in place, the `features` of random ones of the `optional_count` channels in each row."""
    rng = np.random.default_rng([seed, 1])
    is_kept = rng.random((len(features), optional_count)) > CHANNEL_DROPOUT
    is_kept &= rng.random((len(features), 1)) > ALL_CHANNELS_DROPOUT
    first_column = features.shape[1] - FEATURES_PER_CHANNEL * optional_count
    features[:, first_column:] *= is_kept.repeat(FEATURES_PER_CHANNEL, axis=1)
    return features


def _sample_rows(classes: NDArray[np.intp], seed: int) -> NDArray[np.intp]:
    """Return random row indexes that include up to `MIN_ROWS_PER_CLASS` rows of each class, however rare."""
    order = np.random.default_rng(seed).permutation(len(classes))
    selection = np.arange(len(order)) < ROWS_PER_MEMBER
    for code in range(len(CLASSES)):
        selection[np.flatnonzero(classes[order] == code)[:MIN_ROWS_PER_CLASS]] = True
    return order[selection]


def _merge_ensemble(
    ensemble: Sequence[PatternNetwork | FittingNetwork], outputs: Sequence[Matrix]
) -> Network:
    """Return the mean of the two-layer networks in `ensemble` as one wider two-layer network."""
    hidden = np.vstack([member.hidden_ for member in ensemble])
    output = np.column_stack(
        [*(weights[:, :-1] for weights in outputs), sum(weights[:, -1] for weights in outputs)]
    )
    return Network(hidden.round(6).tolist(), (output / len(ensemble)).round(6).tolist())


def _fit_life_model(examples: Examples, life: Floats, member_count: int, job_count: int | None) -> LifeModel:
    ensemble, rows = _fit_ensemble(FittingNetwork, examples, life, member_count, job_count)
    cap = float(life.max())
    y_pred = np.concatenate(
        [
            member.predict(examples.features[member_rows])
            for member, member_rows in zip(ensemble, rows, strict=True)
        ]
    )
    y_pred = y_pred.clip(0, cap)
    errors = life[np.concatenate(rows)] - y_pred
    bin_count = np.clip(len(y_pred) // MIN_ROWS_PER_ERROR_BIN, 2, MAX_ERROR_ROW_COUNT)
    table = [
        (round(float(y_pred[bin_rows].mean()), 2), *_find_shortest_interval(errors[bin_rows]))
        for bin_rows in np.array_split(np.argsort(y_pred, kind="stable"), bin_count)
    ]
    return LifeModel(_merge_ensemble(ensemble, [member.output_ for member in ensemble]), cap, table)


def _find_shortest_interval(errors: Floats) -> tuple[float, float]:
    """Return the shortest interval with `COVERAGE` of `errors`, which are skewed near the cap."""
    ordered, covered_count = np.sort(errors), math.ceil(COVERAGE * len(errors))
    start = int(np.argmin(ordered[covered_count - 1 :] - ordered[: len(ordered) - covered_count + 1]))
    return round(min(float(ordered[start]), 0), 2), round(
        max(float(ordered[start + covered_count - 1]), 0), 2
    )
