"""The paper's experiment: errors on training rows, test rows and held-out engines."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from time import process_time

import numpy as np
from numpy.typing import NDArray
from sklearn.model_selection import GroupKFold

from enginewatch.models.baseline import physical
from enginewatch.models.baseline.paper.methods import (
    BaselineMethod,
    extract_egt_c,
    is_complete,
    list_methods,
    preprocess_history,
)
from enginewatch.models.baseline.selection import MIN_REPORT_COUNT, History, fit_baseline
from enginewatch.models.bundle import Baseline
from enginewatch.models.compiled import Floats

SETS = ("training", "test", "unseen")
TEST_FRACTION = 170 / 2170  # the paper's ratio of test rows to all rows
MIN_TRAINING_ROW_COUNT = MIN_REPORT_COUNT + 10  # Folds with fewer training rows are skipped.
MAX_SCORED_ROW_COUNT = 5000  # The limit applies to each set of each fold.

Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Errors:
    """Actual and predicted EGT in °C. As in the paper, relative errors are based on °C, not kelvin."""

    actual_c: Floats
    predicted_c: Floats
    in_range: Mask  # whether the row is within the range of the physical baseline

    @property
    def relative(self) -> Floats:
        """The signed error of each row, as a fraction of `actual_c`."""
        return (self.actual_c - self.predicted_c) / self.actual_c

    @property
    def relative_mae(self) -> float:
        """The mean absolute relative error."""
        return float(np.abs(self.relative).mean())

    @property
    def mae_c(self) -> float:
        """The mean absolute error in °C."""
        return float(np.abs(self.actual_c - self.predicted_c).mean())

    @property
    def rmse_c(self) -> float:
        """The root mean square error in °C."""
        return _compute_rms(self.actual_c - self.predicted_c)

    @property
    def rmse_in_range_c(self) -> float:
        """The root mean square error in °C over the rows where `in_range` is True."""
        return _compute_rms((self.actual_c - self.predicted_c)[self.in_range])


@dataclass
class MethodResult:
    """The errors and CPU times of one method over all folds."""

    method: BaselineMethod
    fit_times_s: list[float] = field(default_factory=list)
    predict_times_s: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    folds: defaultdict[str, list[Errors]] = field(default_factory=lambda: defaultdict(list))

    def concatenate_errors(self, set_name: str) -> Errors:
        """Return the errors of all folds for `set_name`, a key of `folds`."""
        folds = self.folds[set_name]
        return Errors(
            np.concatenate([fold.actual_c for fold in folds]),
            np.concatenate([fold.predicted_c for fold in folds]),
            np.concatenate([fold.in_range for fold in folds]),
        )


@dataclass(frozen=True)
class Experiment:
    """Options of the experiment. `folds` is the fold count, and `training_rows` the row limit per fold."""

    folds: int
    training_rows: int
    preprocessed: bool
    egt_is_measured: bool


def compare_methods(
    history: History, experiment: Experiment, on_progress: Callable[[str], None]
) -> list[MethodResult]:
    """Evaluate each method on `history` as `experiment` specifies, and report progress to `on_progress`.

    Errors are measured against raw readings; only six-input training rows are preprocessed. Return an empty
    list if `history` is too short for training.
    """
    has_six_inputs = bool(np.isfinite(history.targets).any(axis=0).all())
    results = [MethodResult(method) for method in list_methods(with_six_inputs=has_six_inputs)]
    is_complete_row = is_complete(history)
    for fold, sets in enumerate(generate_splits(history, experiment.folds), 1):
        max_row_counts = dict.fromkeys(SETS, MAX_SCORED_ROW_COUNT) | {"training": experiment.training_rows}
        scored = {
            name: _subsample_rows(history.select_rows(rows & is_complete_row), max_row_counts[name])
            for name, rows in sets.items()
        }
        raw = prepared = scored["training"]
        if experiment.preprocessed and has_six_inputs:
            cleaned = preprocess_history(
                history.select_rows(sets["training"]), egt_is_measured=experiment.egt_is_measured
            )
            prepared = _subsample_rows(cleaned.select_rows(is_complete(cleaned)), experiment.training_rows)
        physical_baseline = fit_baseline(raw, "physical")
        for result in results:
            on_progress(f"Fold {fold}: {result.method.name} on {result.method.input_count} inputs")
            _evaluate_fold(
                result, prepared if result.method.input_count == 6 else raw, scored, physical_baseline
            )
    return [result for result in results if result.fit_times_s]


def generate_splits(history: History, fold_count: int) -> Iterator[dict[str, Mask]]:
    """Yield the row mask of each of `SETS` for up to `fold_count` folds of `history`.

    The unseen set has whole aircraft, or engines if there is one aircraft, and is empty if there is one
    engine. A fold with fewer than `MIN_TRAINING_ROW_COUNT` training rows is skipped.
    """
    is_complete_row = is_complete(history)
    has_split = False
    for groups in (history.aircraft, history.engine, None):
        for unseen in _generate_held_out_masks(groups, is_complete_row, fold_count):
            # Sister engines have correlated errors, so all engines of a report go to the same set.
            reports = np.random.default_rng(0).permutation(
                np.unique(history.report[is_complete_row & ~unseen])
            )
            test = ~unseen & np.isin(history.report, reports[: math.ceil(TEST_FRACTION * len(reports))])
            training = ~unseen & ~test
            if (training & is_complete_row).sum() >= MIN_TRAINING_ROW_COUNT:
                has_split = True
                yield dict(zip(SETS, (training, test, unseen), strict=True))
        if has_split:
            return


def _generate_held_out_masks(
    groups: NDArray[np.intp] | None, is_complete_row: Mask, fold_count: int
) -> Iterator[Mask]:
    if groups is None:
        yield np.zeros_like(is_complete_row)
    elif (group_count := len(np.unique(complete_groups := groups[is_complete_row]))) > 1:
        for _, rows in GroupKFold(min(fold_count, group_count)).split(
            complete_groups, groups=complete_groups
        ):
            yield np.isin(groups, complete_groups[rows])


def _subsample_rows(history: History, max_row_count: int) -> History:
    return history.select_rows(
        np.sort(np.random.default_rng(0).permutation(len(history.day))[:max_row_count])
    )


def _evaluate_fold(
    result: MethodResult, training: History, scored: dict[str, History], physical_baseline: Baseline
) -> None:
    if not result.fit_times_s:  # warm up, to exclude compilation and imports from the timing
        result.method.fit(_subsample_rows(training, MIN_TRAINING_ROW_COUNT))(_subsample_rows(training, 2))
    started_s = process_time()
    predict = result.method.fit(training)
    result.fit_times_s.append(process_time() - started_s)
    for name, rows in scored.items():
        if len(rows.day):
            started_s = process_time()
            predicted_c = predict(rows)
            result.predict_times_s[name] += process_time() - started_s
            in_range = physical_baseline.covers(physical.compute_conditions(rows.inputs))
            result.folds[name].append(Errors(extract_egt_c(rows.targets), predicted_c, in_range))


def _compute_rms(errors: Floats) -> float:
    return float(np.sqrt(np.mean(errors**2))) if len(errors) else np.nan
