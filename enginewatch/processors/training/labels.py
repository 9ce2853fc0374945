"""Builds labelled examples for a health classifier from a history of reports."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from enginewatch.errors import UserError
from enginewatch.models.compiled import Floats
from enginewatch.models.engine_types import Thresholds
from enginewatch.models.health.fitting import MIN_ENGINE_COUNT, Examples, classify_remaining_life
from enginewatch.models.health.memory import compute_causal_features, compute_optional_features
from enginewatch.models.health.model import CLASSES, SAFE, UNLABELLED, UNSAFE, LabelSource
from enginewatch.models.health.serving import MIN_READING_COUNT
from enginewatch.processors.health.records import CLASSIFIER_CHANNEL_COUNT, CONSTANT_AGE, TREND_NOISE
from enginewatch.processors.schema.channels import BASELINE_CHANNEL_COUNT
from enginewatch.processors.schema.messages import Report
from enginewatch.processors.schema.outputs import PHASE_COUNT
from enginewatch.processors.schema.units import DAY_S
lazy from enginewatch.processors.monitor import Monitor
lazy from enginewatch.processors.runner import Runner

RAW_FEATURE_NAMES = ("N1", "TAT", "altitude", "Mach", "EGT", "fuel flow", "N2")
# Channels present in a smaller fraction of rows are dropped, so that most rows are complete.
MIN_PRESENT_FRACTION = 0.5
MIN_OPTIONAL_PRESENT_FRACTION = 0.2  # a row that lacks an optional channel is still used
MEAN_RESTART_REPORT_COUNT = 15
LIFE_CAP_FACTOR = 1.5  # remaining-life labels are capped at this multiple of `middle_within_days`
REMOVAL_TOLERANCE_S = DAY_S  # a removal record may contain only a date

DATASET_ROW = np.dtype(
    [
        ("row", np.intp),  # row index over all engines of all reports
        ("engine", np.intp),
        ("time_s", "f8"),
        ("raw", "f8", (len(RAW_FEATURE_NAMES),)),
        ("trend", "f8", (CLASSIFIER_CHANNEL_COUNT,)),
        ("egt_margin_c", "f8"),
        ("fuel_margin_pct", "f8"),
    ]
)


class LabelSpan(NamedTuple):
    """An engine removal at `start_s`, or a failure from `start_s` to `end_s`."""

    aircraft: str
    position: int | None  # None applies the span to every engine
    start_s: float
    end_s: float


@dataclass(frozen=True)
class Labelling:
    source: LabelSource
    spans: Sequence[LabelSpan] = ()


@dataclass(frozen=True)
class TrendDataset:
    """The cruise rows that the monitor would pass to a classifier, in order."""

    rows: NDArray[np.void]
    engine_keys: list[tuple[str, int]]  # the aircraft and position of each engine
    labels: list[str | None]  # each row's `health_label`


def build_trend_dataset(
    monitor: Monitor, batches: Iterable[Sequence[Report]], engine_type: str
) -> TrendDataset:
    """Run `batches` through `monitor`, and return the rows that a classifier of `engine_type` would receive.

    The monitor's bundle for that type must have no classifier yet.
    """
    bundles = [profile.bundle for profile in monitor.registry.profiles]
    profiles = [index for index, bundle in enumerate(bundles) if bundle and bundle.engine_type == engine_type]
    runner, engine_ids = Runner(monitor), dict[tuple[str, int, int], int]()
    parts, labels, row_count = [np.zeros(0, DATASET_ROW)], [], 0
    for reports in batches:
        for batch, _, health_rows in runner.process_messages(reports).stages:
            columns = batch.columns
            indexes = np.flatnonzero(
                health_rows["has_features"] & np.isin(columns.rows["model"] // PHASE_COUNT, profiles)
            )
            rows, report_indexes = columns.rows[indexes], columns.report_of_row[indexes]
            keys = zip(
                [batch.reports[index].aircraft for index in report_indexes.tolist()],
                (rows["engine"] + 1).tolist(),
                rows["installation"].tolist(),
                strict=True,
            )
            parts.append(part := np.zeros(len(indexes), DATASET_ROW))
            part["row"], part["engine"] = (
                row_count + indexes,
                [engine_ids.setdefault(key, len(engine_ids)) for key in keys],
            )
            part["time_s"], part["trend"] = (
                columns.reports["time_s"][report_indexes],
                health_rows["trends"][indexes],
            )
            part["raw"] = np.column_stack(
                [columns.inputs[indexes], rows["readings"][:, :BASELINE_CHANNEL_COUNT]]
            )
            part["egt_margin_c"] = health_rows["margin_c"][indexes]
            part["fuel_margin_pct"] = health_rows["fuel_margin_pct"][indexes]
            labels += [columns.engines[row].health_label for row in indexes.tolist()]
            row_count += len(columns.rows)
    return TrendDataset(np.concatenate(parts), [key[:2] for key in engine_ids], labels)


def build_examples(
    dataset: TrendDataset,
    classes: NDArray[np.intp],
    days_left: Floats | None,
    channel_count: int = CLASSIFIER_CHANNEL_COUNT,
) -> tuple[Examples, list[bool]]:
    """Return the rows of `dataset` that have `classes`, and which of `channel_count` channels they use.

    Each row is there twice: with its engine's whole history, and with one that restarted shortly before it.
    Otherwise an engine that is already worn when it is first seen would pass for a healthy one.
    """
    trends = dataset.rows["trend"][:, :channel_count] / TREND_NOISE[:channel_count]
    channels = _select_channels(trends, dataset.rows["engine"])
    is_required = channels[:BASELINE_CHANNEL_COUNT]
    complete_rows = np.flatnonzero(
        np.isfinite(trends[:, :BASELINE_CHANNEL_COUNT][:, is_required]).all(axis=1)
    )
    complete_rows = complete_rows[np.argsort(dataset.rows["engine"][complete_rows], kind="stable")]

    rows, is_restarted = np.tile(complete_rows, 2), np.repeat([False, True], len(complete_rows))
    engine, values = dataset.rows["engine"][rows], trends[rows, : len(channels)]
    is_start = np.diff(2 * engine + is_restarted, prepend=-1) != 0
    is_start |= is_restarted & (np.random.default_rng(0).random(len(rows)) < 1 / MEAN_RESTART_REPORT_COUNT)
    history_ids = np.cumsum(is_start) - 1

    required_values = np.where(is_required, values[:, :BASELINE_CHANNEL_COUNT], 0.0)
    features = compute_causal_features(history_ids, required_values, np.full(len(rows), CONSTANT_AGE))
    if optional_count := len(channels) - BASELINE_CHANNEL_COUNT:
        optional_values = np.where(channels, values, np.nan)[:, BASELINE_CHANNEL_COUNT:]
        features = np.hstack([features, compute_optional_features(history_ids, optional_values)])
    examples = Examples(
        engine, dataset.rows["raw"][rows], features, classes[rows],
        None if days_left is None else days_left[rows], is_restarted, optional_count,
    )  # fmt: skip
    report_numbers = 1 + np.arange(len(rows)) - np.flatnonzero(is_start)[history_ids]
    is_used = (report_numbers >= MIN_READING_COUNT) & (examples.classes != UNLABELLED)
    return examples.select_rows(is_used), channels.tolist()


def _select_channels(trends: Floats, engine: NDArray[np.intp]) -> NDArray[np.bool_]:
    """Return whether each channel of `trends` is used, up to the last optional channel that is."""
    is_present = np.isfinite(trends)
    channels = is_present.mean(axis=0) >= MIN_PRESENT_FRACTION
    channels[BASELINE_CHANNEL_COUNT:] = [
        len(np.unique(engine[column])) >= MIN_ENGINE_COUNT and column.mean() >= MIN_OPTIONAL_PRESENT_FRACTION
        for column in is_present.T[BASELINE_CHANNEL_COUNT:]
    ]
    return np.asarray(channels[: np.flatnonzero(channels).max(initial=BASELINE_CHANNEL_COUNT - 1) + 1])


def assign_labels(
    dataset: TrendDataset, labelling: Labelling, thresholds: Thresholds
) -> tuple[NDArray[np.intp], Floats | None]:
    """Return each row's class by `labelling` and `thresholds` and, for removals, its days left."""
    if labelling.source == "column":
        return _label_by_column(dataset.labels), None
    if labelling.source == "egt-margin":
        return _label_by_margin(dataset.rows["egt_margin_c"], thresholds.low_egt_margin_c or 0), None
    if labelling.source == "fuel-margin":
        return _label_by_margin(dataset.rows["fuel_margin_pct"], thresholds.low_fuel_margin_pct or 0), None
    if labelling.source == "failures":
        return _label_by_failures(dataset, labelling.spans), None
    middle_days, unsafe_days = thresholds.middle_within_days or 0, thresholds.unsafe_within_days or 0
    if unsafe_days >= middle_days:
        raise UserError("Wrong setting: `unsafe_within_days` must be less than `middle_within_days`")
    days_left = _compute_days_left(dataset, labelling.spans, LIFE_CAP_FACTOR * middle_days)
    return np.where(
        np.isnan(days_left), UNLABELLED, classify_remaining_life(days_left, middle_days, unsafe_days)
    ), days_left


def _label_by_column(labels: Sequence[str | None]) -> NDArray[np.intp]:
    codes = {"": UNLABELLED, "unknown": UNLABELLED} | {name: code for code, name in enumerate(CLASSES)}
    try:
        return np.array([codes[(text or "").strip().casefold()] for text in labels], np.intp)
    except KeyError as error:
        raise UserError(f"A health label is {error}, not one of {', '.join(CLASSES)}") from error


def _label_by_margin(margin: Floats, low: float) -> NDArray[np.intp]:
    return np.where(np.isnan(margin), UNLABELLED, (margin < low).astype(np.intp) + (margin <= 0))


def _group_spans_by_engine(
    dataset: TrendDataset, spans: Sequence[LabelSpan]
) -> Iterator[tuple[NDArray[np.intp], list[LabelSpan]]]:
    by_aircraft: Mapping[str, list[LabelSpan]] = defaultdict(list)
    for span in spans:
        by_aircraft[span.aircraft].append(span)
    order = np.argsort(dataset.rows["engine"], kind="stable")
    rows_by_engine = np.split(order, np.cumsum(np.bincount(dataset.rows["engine"]))[:-1])
    for rows, (aircraft, position) in zip(rows_by_engine, dataset.engine_keys, strict=True):
        yield rows, [span for span in by_aircraft[aircraft] if span.position in (None, position)]


def _label_by_failures(dataset: TrendDataset, spans: Sequence[LabelSpan]) -> NDArray[np.intp]:
    """Label rows during a failure `UNSAFE`. Later rows are unlabelled, because a repair is not confirmed."""
    classes = np.full(len(dataset.rows), SAFE)
    for rows, failures in _group_spans_by_engine(dataset, spans):
        time_s = dataset.rows["time_s"][rows]
        for failure in sorted(failures, key=lambda span: span.start_s):
            if (
                failure.start_s >= time_s[0] - REMOVAL_TOLERANCE_S
            ):  # an earlier failure belongs to a previous engine
                classes[rows[(time_s > failure.end_s) & (classes[rows] == SAFE)]] = UNLABELLED
                classes[rows[(time_s >= failure.start_s) & (time_s <= failure.end_s)]] = UNSAFE
    return classes


def _compute_days_left(dataset: TrendDataset, spans: Sequence[LabelSpan], cap_days: float) -> Floats:
    """Return each row's days until the next removal in `spans`, capped at `cap_days`, or NaN if unknown.

    Without a removal, a row is labelled `cap_days` only if the engine was observed for that many more days.
    """
    days_left = np.full(len(dataset.rows), np.nan)
    for rows, removals in _group_spans_by_engine(dataset, spans):
        time_s = dataset.rows["time_s"][rows]
        starts_s = np.array(sorted(span.start_s for span in removals if span.start_s > time_s[0]))
        remaining_days = (np.append(starts_s, np.inf)[np.searchsorted(starts_s, time_s)] - time_s) / DAY_S
        observed_days = (time_s[-1] - time_s) / DAY_S
        # A removal long after the engine's last report belongs to a later engine, or follows a data gap.
        days_left[rows] = np.where(observed_days >= cap_days, np.minimum(remaining_days, cap_days), np.nan)
        is_known = remaining_days - observed_days < cap_days / 3
        days_left[rows[is_known]] = np.minimum(remaining_days[is_known], cap_days)
        # Reports on the day of a removal may precede or follow the removal.
        for start_s in starts_s:
            days_left[rows[(time_s >= start_s) & (time_s < start_s + REMOVAL_TOLERANCE_S)]] = np.nan
    return days_left
