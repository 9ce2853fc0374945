"""Builds the scores of reports from the results of the trend and health stages."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import starmap
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from enginewatch.models.compiled import Floats, Records, kernel
from enginewatch.models.health.model import SAFE, UNSAFE
from enginewatch.models.physics.gas_path import IS_TEMPERATURE, MIN_CHANNELS
from enginewatch.processors.health.records import MISSING, SINCE_REFERENCE, ReadingStatus
from enginewatch.processors.health.stage import HealthResult
from enginewatch.processors.ingest.batch import MessageBatch
from enginewatch.processors.registry import ModelRegistry
from enginewatch.processors.schema.channels import EGT
from enginewatch.processors.schema.fleet import UNLISTED_AIRCRAFT, Fleet
from enginewatch.processors.schema.health import BASIS_TEXT, HealthBasis
from enginewatch.processors.schema.outputs import HEALTH_CLASSES, MECHANICAL_FIELD_FORMATS, TREND_POINT
from enginewatch.processors.score_table import ScoreTable
from enginewatch.processors.trend.records import FLAG_LATE, FLAG_NAMES
from enginewatch.processors.trend.stage import TrendResult
from enginewatch.processors.unwatched_readings import add_unwatched_readings

# The `Score` fields that repeat those of the report and of the engine.
REPORT_FIELDS = ("aircraft", "time", "phase", "altitude_ft", "mach", "tat_c")
ENGINE_FIELDS = ("position", "serial", "egt_c")
ROUNDED_FIELDS = (
    "egt_baseline_c", "egt_expected_c", "egt_imputed_c", "egt_deviation_c", "egt_trend_c",
    "fuel_flow_deviation_pct", "fuel_flow_trend_pct", "n2_deviation_pct", "n2_trend_pct", "egt_margin_c",
    "fuel_margin_pct",
)  # fmt: skip
QUANTITIES = ("deviation", "trend")
# The `Score` fields of the channels from `MIN_CHANNELS` on, and the steps per unit to which they are rounded.
OPTIONAL_FIELD_FORMATS = ("t25_{}_c", "t3_{}_c", "ps3_{}_pct", "n3_{}_pct", "epr_{}_pct")
GAS_PATH_STEPS = np.where(IS_TEMPERATURE[MIN_CHANNELS:], 100.0, 1000.0)
OPTIONAL_FIELDS = (
    *(
        field_format.format(quantity)
        for field_formats in (OPTIONAL_FIELD_FORMATS, MECHANICAL_FIELD_FORMATS)
        for quantity in QUANTITIES
        for field_format in field_formats
    ),
    "oil_consumption_qt_h",
    "oil_consumption_latest_qt_h",
)
STALE_MARGIN_TEXT = "not measured: the last usable take-off is too old"
STATUS_TEXT: dict[int, str] = {
    ReadingStatus.INVALID: "EGT, N1 or air data is missing, implausible or stuck",
    ReadingStatus.OUTSIDE_MODEL: "the take-off lies outside the model's range",
    ReadingStatus.NO_N1_LIMIT: "the report has no N1 limit, and the rating no table for this altitude",
    ReadingStatus.FULL_THRUST_OUTSIDE_MODEL: "full thrust lies outside the model's range",
    ReadingStatus.OVER_N1_LIMIT: "N1 is well over the reported N1 limit, which therefore is not full thrust",
    ReadingStatus.OUTLIER: "it is far from the others",
    ReadingStatus.UNRELIABLE: "an open alert puts the readings in doubt",
    ReadingStatus.NOT_NEW: "the report is late, or repeats one",
    ReadingStatus.SUPERSEDED_BY_OEM: "the manufacturer's margin counts",
}


def list_flag_combinations(names: Sequence[str]) -> list[tuple[str, ...]]:
    """Return, for each bit mask over the flags `names`, the names of its set bits."""
    return [
        tuple(name for bit, name in enumerate(names) if mask >> bit & 1) for mask in range(1 << len(names))
    ]


# Lookup tables, so that scores share these objects and do not each allocate them.
HEALTH_TABLE = np.array(HEALTH_CLASSES, object)
BASIS_TABLE = np.array([BASIS_TEXT[basis] for basis in HealthBasis], object)
FLAGS_TABLE = np.fromiter(list_flag_combinations(FLAG_NAMES), object)
# Indexed by 101 × per cent safe + per cent unsafe; the last item is for no prediction.
PROBABILITIES_TABLE = np.fromiter(
    [(s / 100, (100 - s - u) / 100, u / 100) for s in range(101) for u in range(101)] + [None], object
)


@dataclass(slots=True)
class ReportScores:
    scores: ScoreTable
    rows: NDArray[np.intp]  # the row of each score
    points: Records  # a `TREND_POINT` for each score, whose `aircraft` is a slot


def build_report_scores(
    batch: MessageBatch, trends: TrendResult, health: HealthResult, mechanical_rows: Records,
    oil_rates_qt_h: Floats, registry: ModelRegistry, fleet: Fleet,
) -> ReportScores:  # fmt: skip
    """Return a score for each row of `batch`, except those of repeats and supplements.

    `mechanical_rows` and `oil_rates_qt_h` are indexed by row.
    """
    columns = batch.columns
    rows = np.flatnonzero(
        ~(columns.reports["is_repeat"] | columns.reports["is_supplement"])[columns.report_of_row]
    )
    points, probability_indexes = np.empty(len(rows), TREND_POINT), np.empty(len(rows), np.intp)
    values = _round_values(
        columns.reports,
        columns.rows,
        trends.rows,
        health.rows,
        rows,
        columns.report_of_row,
        points,
        probability_indexes,
    )
    points["mechanical_deviation"], points["mechanical_trend"] = (
        mechanical_rows[quantity][rows].round(3) for quantity in QUANTITIES
    )
    points["is_late"] = trends.rows["flags"][rows] & FLAG_LATE
    oil_columns = oil_rates_qt_h[rows].round(3)
    points["oil_consumption_qt_h"] = oil_columns[:, 0]
    optional_values = np.hstack(
        [
            np.rint(trends.rows[quantity][rows, MIN_CHANNELS:] * GAS_PATH_STEPS) / GAS_PATH_STEPS
            for quantity in QUANTITIES
        ]
        + [points["mechanical_deviation"], points["mechanical_trend"], oil_columns]
    )
    engines, report_indexes = columns.engines, columns.report_of_row[rows]
    bases, used_columns = health.rows["basis"][rows], np.flatnonzero(~np.isnan(optional_values).all(axis=0))
    score_columns = {
        **{name: _gather_field(batch.reports, name)[report_indexes] for name in REPORT_FIELDS},
        **{name: _gather_field(engines, name)[rows] for name in ENGINE_FIELDS},
        "readings": np.fromiter(engines, object, len(engines))[rows],
        **dict(zip(ROUNDED_FIELDS, values, strict=True)),
        # Adding zero turns -0.0 into 0.0.
        **{OPTIONAL_FIELDS[column]: optional_values[:, column] + 0.0 for column in used_columns.tolist()},
        "health": HEALTH_TABLE[points["health"]],
        "health_basis": BASIS_TABLE[bases],
        "model": registry.model_names[columns.rows["model"][rows]],
        "flags": FLAGS_TABLE[trends.rows["flags"][rows]],
        "health_probabilities": PROBABILITIES_TABLE[probability_indexes],
        "cycles_left": np.full(len(rows), None),
        **_build_margin_columns(rows, health, registry.rating_resolver.descriptions),
    }
    add_unwatched_readings(score_columns, rows, columns, trends.rows, bases, registry.baseline_sources)
    if fleet:
        score_columns |= _build_cycle_columns(
            score_columns["aircraft"], health.rows["days_left"][rows], fleet
        )
    return ReportScores(ScoreTable(score_columns), rows, points)


def _gather_field(items: Sequence[Any], name: str) -> NDArray[np.object_]:
    return np.fromiter(map(attrgetter(name), items), object, len(items))


def _build_sparse_column(
    length: int, indexes: NDArray[np.intp], values: Iterable[Any]
) -> NDArray[np.object_]:
    """Return `length` items, which are `values` at `indexes` and None elsewhere."""
    column = np.empty(length, object)
    column[indexes] = np.fromiter(values, object, len(indexes))
    return column


@kernel
def _round_value(value: float, steps_per_unit: float) -> float:
    return float(np.rint(value * steps_per_unit) / steps_per_unit + 0.0)  # adding zero turns -0.0 into 0.0


@kernel
def _round_values(
    reports: Records, rows: Records, trend_rows: Records, health_rows: Records, scored_rows: NDArray[np.intp],
    report_of_row: NDArray[np.intp], points: Records, probability_indexes: NDArray[np.intp],
) -> Floats:  # fmt: skip
    """Fill `points` and `probability_indexes`. Returns a row for each of `ROUNDED_FIELDS`."""
    values = np.empty((5 + 2 * MIN_CHANNELS, len(scored_rows)))
    for n in range(len(scored_rows)):
        r = scored_rows[n]
        report, trend, health, point = reports[report_of_row[r]], trend_rows[r], health_rows[r], points[n]
        point.aircraft, point.position, point.health = report.slot, rows[r].engine + 1, health.health
        point.phase, point.time_s = report.phase, report.time_s
        values[0, n] = trend.baseline_c
        values[1, n], values[2, n] = (
            _round_value(trend.expected_c, 100.0),
            _round_value(trend.imputed_c, 100.0),
        )
        for channel in range(MIN_CHANNELS):
            steps = 100.0 if channel == EGT else 1000.0
            values[3 + 2 * channel, n] = point.deviation[channel] = _round_value(
                trend.deviation[channel], steps
            )
            values[4 + 2 * channel, n] = point.trend[channel] = _round_value(trend.trend[channel], steps)
        values[-2, n] = point.egt_margin_c = _round_value(health.margin_c, 10.0)
        values[-1, n] = _round_value(health.fuel_margin_pct, 100.0)
        safe_pct = round(100 * health.prediction.probabilities[SAFE])
        unsafe_pct = min(round(100 * health.prediction.probabilities[UNSAFE]), 100 - safe_pct)
        probability_indexes[n] = 101 * safe_pct + unsafe_pct if health.has_prediction else -1
    return values


def _build_margin_columns(
    rows: NDArray[np.intp], health: HealthResult, plan_descriptions: Sequence[str]
) -> dict[str, NDArray[np.object_]]:
    """Return the columns that describe the margin readings in `health`, for the scores of `rows`."""
    indexes = np.searchsorted(rows, health.reading_rows)
    plans, statuses, since_days, lows_c, highs_c, losses_c, oats_c, days, *day_intervals = health.details
    bases = np.empty(len(rows), object)
    bases[health.rows["is_margin_stale"][rows]] = STALE_MARGIN_TEXT
    descriptions = map(plan_descriptions.__getitem__, plans.tolist())
    readings = zip(descriptions, statuses.tolist(), since_days.tolist(), strict=True)
    bases[indexes] = list(starmap(_format_margin_basis, readings))
    has_margin = since_days != MISSING
    if not has_margin.any():
        return {"margin_basis": bases}
    has_oat, has_day = has_margin & (oats_c != MISSING), has_margin & (days != MISSING)
    intervals_c = zip(lows_c[has_margin].tolist(), highs_c[has_margin].tolist(), strict=True)
    dates, *date_intervals = (map(_format_day, each[has_day].tolist()) for each in (days, *day_intervals))
    return {"margin_basis": bases} | {
        name: _build_sparse_column(len(rows), indexes[is_set], values)
        for name, is_set, values in (
            ("egt_margin_interval_c", has_margin, intervals_c),
            ("egt_margin_loss_c", has_margin, losses_c[has_margin].tolist()),
            ("oat_limit_c", has_oat, oats_c[has_oat].tolist()),
            ("margin_out_date", has_day, dates),
            ("margin_out_interval", has_day, zip(*date_intervals, strict=True)),
        )
    }


def _build_cycle_columns(
    aircraft: NDArray[np.object_], days_left: Floats, fleet: Fleet
) -> dict[str, NDArray[np.object_]]:
    per_day = [fleet.aircraft.get(name, UNLISTED_AIRCRAFT).cycles_per_day for name in aircraft.tolist()]
    cycles = days_left * np.array(per_day, float)[:, None]
    known = np.flatnonzero(~np.isnan(cycles[:, 0]))
    estimates, lows, highs = cycles[known].round().T.tolist()
    return {
        "cycles_left": _build_sparse_column(len(cycles), known, estimates),
        "cycles_left_interval": _build_sparse_column(len(cycles), known, zip(lows, highs, strict=True)),
    }


@lru_cache(maxsize=16_384)
def _format_day(day: int) -> str:
    return str(np.datetime64(day, "D"))


@lru_cache(maxsize=16_384)
def _format_margin_basis(plan_description: str, status: int, since_day: int) -> str:
    reason = STATUS_TEXT.get(status, plan_description)
    if since_day == MISSING:
        return f"not measured: {reason}"
    source = plan_description
    if status == ReadingStatus.CAPPED:
        source += "; a fall in EGT with no fall in fuel flow is not counted"
    elif status != ReadingStatus.USED:
        source = f"earlier readings, not this one: {reason}"
    since = (
        "the reference margin" if since_day == SINCE_REFERENCE else f"first seen on {_format_day(since_day)}"
    )
    return f"{source}; loss since {since}"
