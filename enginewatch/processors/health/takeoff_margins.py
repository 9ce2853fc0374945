"""Computes the single-flight EGT margin of each take-off, or a `ReadingStatus` that rejects the reading."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from enginewatch.models.bundle import Bundle
from enginewatch.models.compiled import Floats, Records, kernel
from enginewatch.models.engine_types import EngineType, find_rating_name
from enginewatch.models.margin import RATING_DTYPE, compute_flight_margin, pack_rating
from enginewatch.models.physics.atmosphere import ZERO_CELSIUS_K
from enginewatch.processors.health.records import (
    CURVE_TERM_COUNT,
    EXPONENT,
    OEM_SCALE_ID,
    READING,
    ReadingStatus,
)
from enginewatch.processors.ingest.aircraft import EngineInstallation
from enginewatch.processors.ingest.batch import MessageBatch
from enginewatch.processors.schema.channels import EGT
from enginewatch.processors.schema.outputs import PHASE_COUNT, TAKEOFF
from enginewatch.processors.trend.records import FLAG_STUCK

PLAUSIBLE_MARGIN_C = (-200.0, 400.0)
MAX_N1_OVERSHOOT_PCT = 2.0
PLAN = np.dtype([("first", "i8"), ("end", "i8"), ("min_n1_pct", "f8"), ("max_n1_pct", "f8")])
EMPTY_PLAN_DESCRIPTIONS = (
    "the manufacturer's margin",
    "no thrust ratings are set for this engine type",
    "the engine's rating is none of those set for its type",
    "the thrust rating is not given, and the aircraft type does not tell it",
    "no take-off EGT limit is set for this engine type",
    "this engine type has no take-off model",
)
OEM_PLAN, NO_RATINGS_PLAN, UNKNOWN_RATING_PLAN, UNSTATED_RATING_PLAN, NO_REDLINE_PLAN, NO_CURVE_PLAN = range(
    len(EMPTY_PLAN_DESCRIPTIONS)
)


class RatingResolver:
    """Selects an engine's plan: the index range of its candidate `ratings`, with a description."""

    def __init__(self, engine_types: Sequence[EngineType], bundles: Sequence[Bundle | None]) -> None:
        """Build the plans for `engine_types` and `bundles`, which are indexed by profile."""
        self.descriptions = list(EMPTY_PLAN_DESCRIPTIONS)
        self.plans, self.ratings = np.zeros(len(self.descriptions), PLAN), np.zeros(0, RATING_DTYPE)
        self._plans_by_rating: list[dict[str, int]] = []
        self._plans_by_aircraft_type: list[dict[str, int]] = []
        for engine_type, bundle in zip(engine_types, bundles, strict=True):
            ratings_by_aircraft_type: dict[str, list[str]] = {}
            for name, rating in engine_type.ratings.items():
                for aircraft_type in rating.aircraft_types:
                    ratings_by_aircraft_type.setdefault(aircraft_type, []).append(name)
            self._plans_by_rating.append(
                {name: self._add_plan(engine_type, bundle, [name], "") for name in engine_type.ratings}
            )
            self._plans_by_aircraft_type.append(
                {
                    aircraft_type: self._add_plan(
                        engine_type, bundle, sorted(names), f", assumed for the {aircraft_type}"
                    )
                    for aircraft_type, names in ratings_by_aircraft_type.items()
                }
            )
        self.select_plan = lru_cache(maxsize=4096)(self._select_plan)

    def _add_plan(self, engine_type: EngineType, bundle: Bundle | None, names: list[str], suffix: str) -> int:
        first = len(self.ratings)
        if bundle is None or bundle.thrust_curve is None:
            return NO_CURVE_PLAN
        for rating in map(engine_type.ratings.__getitem__, names):
            if not (redline_c := rating.egt_redline_c or engine_type.limits.egt_takeoff_c):
                return NO_REDLINE_PLAN
            packed = pack_rating(bundle.thrust_curve, rating, redline_c)
            if not (self.ratings[first:] == packed).any():
                self.ratings = np.concatenate([self.ratings, packed])
        baseline = bundle.baselines["takeoff"]
        plan = first, len(self.ratings), 90 + 10 * baseline.lowest[0], 90 + 10 * baseline.highest[0]
        self.plans = np.concatenate([self.plans, np.array([plan], PLAN)])
        self.descriptions.append(f"rating {' or '.join(names)}{suffix}")
        return len(self.descriptions) - 1

    def _select_plan(
        self, profile: int, rating: str | None, engine_type: str | None, aircraft_type: str | None
    ) -> int:
        by_rating, by_aircraft_type = self._plans_by_rating[profile], self._plans_by_aircraft_type[profile]
        if not by_rating:
            return NO_RATINGS_PLAN
        if name := find_rating_name(rating or engine_type or "", by_rating):
            return by_rating[name]
        if rating:
            return UNKNOWN_RATING_PLAN
        return by_aircraft_type.get(
            find_rating_name(aircraft_type or "", by_aircraft_type) or "", UNSTATED_RATING_PLAN
        )


def compute_margin_readings(
    batch: MessageBatch,
    installations: Sequence[EngineInstallation],
    trend_rows: Records,
    resolver: RatingResolver,
) -> Records:
    """Return a `READING` for each row of `batch` that is a take-off or has a manufacturer's margin.

    `installations` and `trend_rows` are indexed by row.
    """
    columns = batch.columns
    models, engines = columns.rows["model"], columns.engines
    is_selected = models % PHASE_COUNT == TAKEOFF
    oem_margins = [engine.oem_egt_margin_c for engine in engines]
    if has_oem_margins := oem_margins.count(None) < len(oem_margins):
        oem_margin_c = np.array(oem_margins, float)
        is_oem = (oem_margin_c > PLAUSIBLE_MARGIN_C[0]) & (oem_margin_c < PLAUSIBLE_MARGIN_C[1])
        is_selected |= is_oem
    is_selected &= ~(columns.reports["is_repeat"] | columns.reports["is_supplement"])[columns.report_of_row]
    rows = np.flatnonzero(is_selected)
    readings = np.zeros(len(rows), READING)
    if len(rows):
        row_list = rows.tolist()
        selected = [engines[row] for row in row_list]
        plans = map(
            resolver.select_plan,
            (models[rows] // PHASE_COUNT).tolist(),
            [engine.rating for engine in selected],
            [installations[row].type for row in row_list],
            [batch.reports[index].aircraft_type for index in columns.report_of_row[rows].tolist()],
            strict=True,
        )
        readings["row"], readings["plan"] = rows, np.fromiter(plans, np.intp, len(rows))
        readings["n1_limit_pct"] = np.fromiter(
            [e.n1_limit_pct or math.nan for e in selected], float, len(rows)
        )
        if has_oem_margins:
            readings["plan"][is_oem[rows]], readings["margin_c"] = OEM_PLAN, oem_margin_c[rows]
    _project_margins(readings, columns.rows, trend_rows, columns.inputs, resolver.plans, resolver.ratings)
    return readings


@kernel
def _project_margins(
    readings: Records, rows: Records, trend_rows: Records, inputs: Floats, plans: Records, ratings: Records
) -> None:
    """Write the margin and status of each of `readings`, using the lowest margin of the plan's ratings."""
    for n in range(len(readings)):
        reading = readings[n]
        plan, row, row_inputs = plans[reading.plan], rows[reading.row], inputs[reading.row]
        reading.reference_c = math.nan
        if reading.plan == OEM_PLAN:
            reading.scale_id = OEM_SCALE_ID
            continue
        reading.margin_c, reading.status = math.inf, ReadingStatus.USED.value
        if plan.first == plan.end:  # a report that omits the rating does not invalidate earlier readings
            is_unstated = reading.plan == UNSTATED_RATING_PLAN
            reading.status = ReadingStatus.NO_RATING.value if is_unstated else ReadingStatus.UNSUPPORTED.value
        # The margin is stated for the standard bleed: packs on and anti-ice off.
        bleed_factor = math.exp(trend_rows[reading.row].bleed_egt_pct / 100)
        egt_c = (row.readings[EGT] + ZERO_CELSIUS_K) / bleed_factor - ZERO_CELSIUS_K
        for k in range(plan.first, plan.end):
            rating = ratings[k]
            margin_c, full_n1_pct = compute_flight_margin(rating, row_inputs, egt_c, reading.n1_limit_pct)
            reading.scale_id += 100 * rating.redline_c + rating.corner_c
            is_incomplete = math.isnan(
                row.readings[EGT] + row_inputs[0] + row_inputs[1] + row_inputs[2] + row_inputs[3]
            )
            if is_incomplete or trend_rows[reading.row].flags & FLAG_STUCK:
                reading.status = ReadingStatus.INVALID.value
            elif math.isnan(row.baseline_pct[EGT]):
                reading.status = ReadingStatus.OUTSIDE_MODEL.value
            elif math.isnan(full_n1_pct):
                reading.status = ReadingStatus.NO_N1_LIMIT.value
            elif not plan.min_n1_pct <= full_n1_pct <= plan.max_n1_pct:
                reading.status = ReadingStatus.FULL_THRUST_OUTSIDE_MODEL.value
            elif row_inputs[0] > reading.n1_limit_pct + MAX_N1_OVERSHOOT_PCT:
                reading.status = ReadingStatus.OVER_N1_LIMIT.value
            elif not PLAUSIBLE_MARGIN_C[0] < margin_c < PLAUSIBLE_MARGIN_C[1]:
                reading.status = ReadingStatus.INVALID.value
            elif margin_c < reading.margin_c:
                reading.margin_c, reading.exponent = margin_c, rating.exponent
                reading.derate_pct = full_n1_pct - 90 - 10 * row.conditions[0]
                reading.redline_c, reading.corner_c = rating.redline_c, rating.corner_c
                for term in range(CURVE_TERM_COUNT):
                    reading.curve[term] = rating.exponent if term == EXPONENT else rating.cubic[term]
