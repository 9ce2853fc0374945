"""Baseline model selection for one engine type and flight phase: the method, its range and its noise."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from datetime import UTC, datetime
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from enginewatch.models.baseline import physical
from enginewatch.models.baseline.paper import serving
from enginewatch.models.bundle import Baseline, Method
from enginewatch.models.compiled import Floats
from enginewatch.models.deterioration import SisterSeries
from enginewatch.models.noise import estimate_noise
from enginewatch.models.physics import gas_path
from enginewatch.models.physics.power import PowerSetting
from enginewatch.models.robust_statistics import SD_PER_MEDIAN_DEVIATION, compute_medians
lazy from enginewatch.models.baseline.paper.training import fit_arrays

PAPER_METHODS: tuple[Method, ...] = ("grnn", "rbf", "svr", "forest")
MIN_REPORT_COUNT = 30
SEGMENT_DAYS, SEGMENT_ROW_COUNT = 45.0, 20
FOLD_COUNT = 5
MAX_COMPARISON_ROW_COUNT = 3000
MAX_POLYNOMIAL_FOLD_ROW_COUNT = 6000  # more rows do not change the held-out errors of ten coefficients
SUBSAMPLE_BLOCK_ROW_COUNT = 60
MAX_ERROR_RATIO_TO_SELECT = 0.97  # a more complex model is selected only below this ratio of errors
# A paper method's cross-validation stops once its error ratio is this far above the one that would select it.
STOPPING_STANDARD_ERRORS = 3.0
MIN_ERROR = 1e-8  # of a log reading, so that a ratio of errors is finite
OUTLIER_SD = 5.0
# The size of the tail that is trimmed at each end, as a row count and as a fraction.
TAIL_ROW_COUNT, TAIL_FRACTION = 4, 0.002
RANGE_TOLERANCE = 0.15  # The range is extended on each side by this fraction of its width.
MIN_RANGE_TOLERANCE = (0.1, 0.2, 0.1, 0.2)


@dataclass
class History:
    """One training row per engine and report, sorted by aircraft and time. `physical` defines the columns."""

    aircraft: NDArray[np.intp]
    engine: NDArray[np.intp]
    report: NDArray[np.intp]
    day: Floats
    inputs: Floats
    targets: Floats
    power_setting: PowerSetting = "n1_pct"

    def select_rows(self, selection: NDArray[np.bool_] | NDArray[np.intp]) -> History:
        """Return the rows that `selection`, a mask or an index array, selects."""
        names = [field.name for field in fields(self) if field.name != "power_setting"]
        return replace(self, **{name: getattr(self, name)[selection] for name in names})

    @property
    def report_count(self) -> int:
        """The number of distinct reports."""
        return len(np.unique(self.report))

    @cached_property
    def segment_ids(self) -> NDArray[np.intp]:
        """Each row's segment: a period so short that one engine's state is about constant."""
        period = ((self.day - self.day.min()) // SEGMENT_DAYS).astype(np.intp)
        ids = np.unique(self.engine * (period.max() + 1) + period, return_inverse=True)[1]
        sizes, order = np.bincount(ids), np.argsort(ids, kind="stable")
        ranks = np.argsort(order) - (np.cumsum(sizes) - sizes)[ids]
        parts = ranks * -(-sizes // SEGMENT_ROW_COUNT)[ids] // sizes[ids]
        return np.unique(ids * (parts.max() + 1) + parts, return_inverse=True)[1]

    @cached_property
    def cleaned_rows(self) -> tuple[Floats, Floats]:
        """The inputs and targets for the paper's methods."""
        return _clean_rows(self)


class Fold(NamedTuple):
    """One split of a history for cross-validation."""

    training_rows: History
    is_held_out: NDArray[np.bool_]


def fit_baseline(history: History, method: Method | None = None) -> Baseline:
    """Fit a baseline to `history` with `method`.

    If `method` is None, select the simplest method that no other clearly outperforms on held-out aircraft.
    """
    history = _mask_sparse_targets(history)
    conditions = physical.compute_conditions(history.inputs)
    tail_fraction = max(TAIL_ROW_COUNT / len(conditions), TAIL_FRACTION)
    low, high = np.quantile(conditions, (tail_fraction, 1 - tail_fraction), axis=0)
    tolerance = np.maximum(RANGE_TOLERANCE * (high - low), MIN_RANGE_TOLERANCE)
    lowest, highest = (low - tolerance).round(3), (high + tolerance).round(3)
    history = history.select_rows(((conditions >= lowest) & (conditions <= highest)).all(axis=1))

    candidates: tuple[Method, ...] = () if method in (None, "physical") else (method,)
    # The paper's methods do not extrapolate, which only other aircraft's routes and climates can reveal.
    if method is None and len(np.unique(history.aircraft)) >= FOLD_COUNT:
        candidates = PAPER_METHODS
    selected, errors = _select_method(_subsample_rows(history, MAX_COMPARISON_ROW_COUNT), candidates, method)
    arrays = _fit_method(history, selected)
    predicted = _predict_targets(selected, arrays, history.inputs)
    count = predicted.shape[1]
    medians_k = np.where(gas_path.IS_TEMPERATURE[:count], np.exp(np.median(predicted, axis=0)), np.nan)
    typical_k = gas_path.pad_channels(medians_k, gas_path.TYPICAL_K)
    unit_scale = gas_path.get_units_per_pct(typical_k)[:count]

    def compute_response_pct(inputs: Floats) -> Floats:
        return np.asarray(100 * np.mean(_predict_targets(selected, arrays, inputs) - predicted, axis=0))

    first, last = (
        datetime.fromtimestamp(day * 86_400, UTC) for day in (history.day.min(), history.day.max())
    )
    return Baseline(
        method="physical"
        if selected in physical.TERM_COUNT_BY_FORM
        else PAPER_METHODS[PAPER_METHODS.index(selected)],
        lowest=tuple(lowest.tolist()),
        highest=tuple(highest.tolist()),
        typical_egt_k=round(float(typical_k[gas_path.EGT]), 1),
        typical_k=_convert_to_tuple(medians_k, 1),
        pct_per_tat_c=_convert_to_tuple(compute_response_pct(history.inputs + np.array([0, 3, 0, 0])) / 3, 4),
        pct_per_n1_pct=_convert_to_tuple(compute_response_pct(history.inputs * np.array([1.01, 1, 1, 1])), 4),
        noise=estimate_noise(_build_sister_series(history, 100 * _cross_validate(history, selected))),
        summary={
            "chosen": selected,
            "reports": history.report_count,
            "aircraft": len(np.unique(history.aircraft)),
            "engines": len(np.unique(history.engine)),
            "from": f"{first:%Y-%m-%d}",
            "to": f"{last:%Y-%m-%d}",
        },
        held_out_errors={
            method_name: _convert_to_tuple(error * unit_scale, 3) for method_name, error in errors.items()
        },
        arrays=arrays,
        power_setting=history.power_setting,
    )


def _convert_to_tuple(values: Floats, decimals: int) -> tuple[float | None, ...]:
    return tuple(None if np.isnan(value) else value for value in values.round(decimals).tolist())


def _mask_sparse_targets(history: History) -> History:
    """Return a copy of `history` without the channels that have too few readings to fit."""
    is_sparse = np.isfinite(history.targets).sum(axis=0) < MIN_REPORT_COUNT
    count = np.flatnonzero(~is_sparse).max(initial=gas_path.MIN_CHANNELS - 1) + 1
    return replace(history, targets=np.where(is_sparse, np.nan, history.targets)[:, :count])


def _subsample_rows(history: History, max_row_count: int) -> History:
    """Return about `max_row_count` rows of `history` at most, in blocks that preserve a segment's median."""
    block_ids = np.arange(len(history.day)) // SUBSAMPLE_BLOCK_ROW_COUNT
    return history.select_rows(block_ids % -(-len(block_ids) // max_row_count) == 0)


def _subtract_segment_medians(residuals: Floats, segment_ids: NDArray[np.intp]) -> Floats:
    """Return `residuals` minus their median over each row's segment, for each channel. NaN is ignored."""
    sizes, order = np.bincount(segment_ids), np.argsort(segment_ids, kind="stable")
    table = np.full((len(sizes), sizes.max(), residuals.shape[1]), np.nan)
    table[np.arange(sizes.max()) < sizes[:, None]] = residuals[order]
    return residuals - compute_medians(table, axis=1)[segment_ids]


def _fit_method(history: History, method_name: str) -> dict[str, Floats]:
    if method_name in physical.TERM_COUNT_BY_FORM:
        coefficients = physical.fit_polynomial(
            history.inputs, history.targets, history.segment_ids, method_name
        )
        return {"coefficients": coefficients}
    return fit_arrays(PAPER_METHODS[PAPER_METHODS.index(method_name)], *history.cleaned_rows)


def _clean_rows(history: History) -> tuple[Floats, Floats]:
    """Return inputs and targets without engine offsets and outliers, which the paper's methods cannot fit."""
    fitted = _predict_targets("cubic", _fit_method(history, "cubic"), history.inputs)
    residuals = _subtract_segment_medians(history.targets - fitted, history.segment_ids)
    is_finite = np.isfinite(residuals).any(axis=0)
    absolute_residuals = np.abs(residuals[:, is_finite])
    sd = SD_PER_MEDIAN_DEVIATION * compute_medians(absolute_residuals)
    is_inlier = (absolute_residuals <= OUTLIER_SD * sd + 1e-3).all(axis=1)
    # Fewer than half of the rows are inliers if few rows have all channels.
    if is_inlier.sum() < len(is_inlier) / 2:
        is_inlier, residuals = np.ones_like(is_inlier), np.nan_to_num(residuals)
    return history.inputs[is_inlier], (fitted + residuals)[is_inlier]


def _predict_targets(method_name: str, arrays: dict[str, Floats], inputs: Floats) -> Floats:
    if method_name in physical.TERM_COUNT_BY_FORM:
        return physical.evaluate_polynomial(arrays["coefficients"], physical.compute_conditions(inputs))
    return serving.predict_readings(PAPER_METHODS[PAPER_METHODS.index(method_name)], arrays, inputs)


def _split_folds(history: History) -> list[Fold]:
    """Return the folds of `history`: by aircraft, or by time if there are too few aircraft."""
    _, aircraft_indexes, row_counts = np.unique(history.aircraft, return_inverse=True, return_counts=True)
    fold = np.argsort(np.argsort(-row_counts, kind="stable"))[aircraft_indexes] % FOLD_COUNT
    if len(fold) - np.bincount(fold).max() < MIN_REPORT_COUNT / 2:
        fold = np.arange(len(fold)) * FOLD_COUNT // len(fold)
    return [Fold(history.select_rows(fold != k), fold == k) for k in np.unique(fold)]


def _compute_residuals(history: History, fold: Fold, method_name: str) -> Floats:
    """Return the residuals of the rows of `history` that `fold` holds out."""
    arrays, rows = _fit_method(fold.training_rows, method_name), fold.is_held_out
    return history.targets[rows] - _predict_targets(method_name, arrays, history.inputs[rows])


def _cross_validate(history: History, method_name: str) -> Floats:
    """Return the held-out residual of every row of `history`."""
    residuals = np.empty_like(history.targets)
    for rows, is_held_out in _split_folds(history):
        if method_name in physical.TERM_COUNT_BY_FORM:
            rows = _subsample_rows(rows, MAX_POLYNOMIAL_FOLD_ROW_COUNT)
        residuals[is_held_out] = _compute_residuals(history, Fold(rows, is_held_out), method_name)
    return residuals


def _select_method(
    history: History, candidates: Sequence[Method], required: Method | None
) -> tuple[str, dict[str, Floats]]:
    """Return `required`, or else the best polynomial or one of `candidates`, and each method's error in %.

    The error is the cross-validated mean absolute error about each segment's median. The Kalman filter
    estimates that offset at run time, and spikes and faults would dominate a squared error.
    """

    def compute_errors(residuals: Floats) -> Floats:
        return np.abs(_subtract_segment_medians(residuals, history.segment_ids))

    folds, selected = _split_folds(history), "linear"
    selected_residuals = np.full_like(history.targets, np.nan)
    errors_pct: dict[str, Floats] = {}
    for method_name in (*physical.TERM_COUNT_BY_FORM, *candidates):
        can_stop = method_name in candidates and method_name != required
        if can_stop:  # a candidate has most to gain where the selected method is worst
            row_errors = _average_known((compute_errors(selected_residuals) / errors_pct[selected]).T)
            fold_errors = np.array([_average_known(row_errors[fold.is_held_out]) for fold in folds])
            folds = [folds[index] for index in np.argsort(-fold_errors, kind="stable")]
        residuals = np.full_like(history.targets, np.nan)
        for fold in folds:
            residuals[fold.is_held_out] = _compute_residuals(history, fold, method_name)
            if can_stop:
                paired_residuals = np.where(np.isnan(residuals), np.nan, selected_residuals)
                ratios, min_ratio = _compare_errors(*map(compute_errors, (residuals, paired_residuals)))
                errors_pct[method_name] = ratios * errors_pct[selected]
                if min_ratio > MAX_ERROR_RATIO_TO_SELECT:
                    break
        else:
            errors_pct[method_name] = 100 * (_average_known(compute_errors(residuals)) + MIN_ERROR)
        if (
            method_name in (selected, required)
            or np.nanmean(errors_pct[method_name] / errors_pct[selected]) < MAX_ERROR_RATIO_TO_SELECT
        ):
            selected, selected_residuals = method_name, residuals
    return selected, errors_pct


def _compare_errors(errors: Floats, reference_errors: Floats) -> tuple[Floats, float]:
    """Return each channel's ratio of mean `errors` to `reference_errors`, and a lower bound of their mean."""
    reference_means = _average_known(reference_errors) + MIN_ERROR
    ratios = (_average_known(errors) + MIN_ERROR) / reference_means
    deviations = _average_known(((errors - ratios * reference_errors) / reference_means).T)
    deviations = deviations[np.isfinite(deviations)]
    if len(deviations) < MIN_REPORT_COUNT:
        return ratios, 0.0
    standard_error = deviations.std() / np.sqrt(len(deviations))
    return ratios, float(_average_known(ratios) - STOPPING_STANDARD_ERRORS * standard_error)


def _average_known(values: Floats) -> Floats:
    """Return the mean of the finite `values` along the first axis, or NaN where there is none."""
    is_known = np.isfinite(values)
    with np.errstate(invalid="ignore"):
        return np.asarray(values.sum(axis=0, where=is_known) / is_known.sum(axis=0))


def _build_sister_series(history: History, deviation_pct: Floats) -> SisterSeries:
    """Group the consecutive engines of each report into sister pairs."""
    starts = np.flatnonzero(np.diff(history.report, prepend=-1))
    sizes = np.diff(starts, append=len(history.report))
    index_in_report = np.arange(len(history.report)) - np.repeat(starts, sizes)
    first = np.flatnonzero(index_in_report % 2 == 0)
    is_unpaired = index_in_report[first] + 1 == np.repeat(sizes, sizes)[first]
    second = np.where(is_unpaired, first, first + 1)
    pair = np.unique(
        history.engine[first] * (history.engine.max() + 1) + history.engine[second], return_inverse=True
    )[1]
    deviations = np.stack(
        [deviation_pct[first], np.where(is_unpaired[:, None], np.nan, deviation_pct[second])], axis=1
    )
    order = np.argsort(pair, kind="stable")
    conditions = physical.compute_conditions(history.inputs[first])
    return SisterSeries(pair[order], history.day[first][order], conditions[order], deviations[order])
