"""Loads each engine's stored readings and maintenance as input of the deterioration model."""

import itertools
import math
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sqlalchemy import Connection, Select, bindparam, case, func, select

from enginewatch.agent.desk.maintenance import list_work
from enginewatch.agent.planning.forecasts import EngineStatus, convert_day, get_engine_type, round_finite
from enginewatch.agent.storage.cases import to_utc_datetime
from enginewatch.agent.storage.queries import ALERT_APPLIES_TO_INSTALLATION
from enginewatch.agent.storage.schema import alerts, days, installations, readings
from enginewatch.models.engine_types import EngineType, resolve_type_settings
from enginewatch.models.forecast.calibration import MarginError, RatingLimits, Takeoffs, estimate_margin_error
from enginewatch.models.forecast.detection import C_PER_FUEL_FLOW_PCT
from enginewatch.models.forecast.history import (
    EngineHistory,
    EventKind,
    Floats,
    KnownEvent,
    estimate_cycles_per_day,
    estimate_cycles_since_new,
    estimate_takeoff_factor,
)
from enginewatch.models.forecast.series import estimate_noise_sd_c
from enginewatch.processors.schema.fleet import UNLISTED_AIRCRAFT, Fleet
from enginewatch.processors.schema.outputs import CRUISE, TAKEOFF
from enginewatch.processors.schema.units import DAY_S

EVENT_KIND_BY_WORK: dict[str, EventKind] = {
    "wash": "wash",
    "shop_visit": "shop_visit",
    "repair": "step",
    "probe_change": "step",
}
PLAUSIBLE_MAGNITUDE = 400.0  # of a deviation or a margin
TAKEOFF_FACTOR_WINDOW_DAYS = 365  # includes every season
MAX_TAKEOFF_COUNT, MAX_TAKEOFF_AGE_DAYS = 1500, 730
DERATE_RANGE_PCT = (-2.0, 25.0)  # outside it, the reported N1 limit is not full thrust
INTERVAL_WIDTH_SD = 2 * 1.645  # of a 90% interval


@dataclass(frozen=True, slots=True)
class StoredEngine:
    """One serial across its installations, with the events that need no further query."""

    installations: Sequence[Any]  # `installations` rows, oldest first
    engine_type: str
    recognised_events: Sequence[KnownEvent]
    bundle_change_days: Sequence[int]


def list_stored_engines(connection: Connection) -> list[StoredEngine]:
    """Return every engine in the database. An installation without a serial is an engine of its own."""
    recoveries = defaultdict[int, list[KnownEvent]](list)
    query = select(installations.c.id, alerts.c.kind, alerts.c.opened_s).join(
        alerts, ALERT_APPLIES_TO_INSTALLATION
    )
    for installation_id, kind, opened_s in connection.execute(
        query.where(alerts.c.kind.in_(("wash", "shop_visit")))
    ):
        recoveries[installation_id].append(KnownEvent(opened_s // DAY_S, kind, "recognised"))
    first_days = defaultdict[str, list[int]](list)  # of each bundle, by the type in the bundle's name
    for model, first_day in connection.execute(
        select(days.c.model, func.min(days.c.day)).group_by(days.c.model)
    ):
        first_days[model.partition("@")[0]].append(first_day)
    by_serial = defaultdict[str | int, list[Any]](list)
    for row in connection.execute(select(installations).order_by(installations.c.last_s, installations.c.id)):
        by_serial[row.serial or row.id].append(row)
    return [
        StoredEngine(
            rows,
            get_engine_type(rows[-1]),
            [event for row in rows for event in recoveries[row.id]],
            sorted(first_days[rows[-1].model.partition("@")[0]])[1:] if rows[-1].model else (),
        )
        for rows in by_serial.values()
    ]


def load_history(
    connection: Connection, fleet: Fleet, engine: StoredEngine, user_types: Mapping[str, EngineType]
) -> EngineHistory:
    """Return the history of `engine`, with work and utilisation from `fleet` and limits from `user_types`."""
    rows, latest = engine.installations, engine.installations[-1]
    work = [(each.time.timestamp() // DAY_S, each.kind) for each in list_work(connection, fleet, rows)]
    events = [KnownEvent(day, EVENT_KIND_BY_WORK[kind]) for day, kind in work if kind in EVENT_KIND_BY_WORK]
    # Without serials, only a recorded engine change ends the history of a position.
    change_days = [day for day, kind in work if kind == "engine_change" and not latest.serial]
    first_day = max(change_days, default=-1) + 1
    day, cycles, takeoff_egt_c, *values = _load_daily_means(connection, rows, first_day)
    takeoff_c, cruise_c, takeoff_fuel_pct, cruise_fuel_pct, margin_c, oem_margin_c = (
        np.where(np.abs(each) < PLAUSIBLE_MAGNITUDE, each, np.nan) for each in values
    )
    off_wing_days = [(a.last_s // DAY_S, b.first_s // DAY_S) for a, b in itertools.pairwise(rows)]
    events += [KnownEvent(installed_day, "step") for _, installed_day in off_wing_days]
    low_c, high_c = latest.outlook.get("egt_margin_interval_c") or (None, None)
    is_recent = day > latest.last_s // DAY_S - TAKEOFF_FACTOR_WINDOW_DAYS
    ratings = _list_rating_limits(resolve_type_settings(latest.engine_type or engine.engine_type, user_types))
    redline_c = statistics.fmean([rating.redline_c for rating in ratings] or [math.nan])
    margin_error = MarginError(0.0, 0.0)
    if low_c is not None and high_c is not None:
        margin_error = estimate_margin_error(
            _load_takeoffs(connection, latest, first_day), set(ratings), (high_c - low_c) / INTERVAL_WIDTH_SD
        )
    return EngineHistory(
        engine_id=latest.id,
        day=day,
        cycles=cycles,
        takeoff_deviation_c=takeoff_c,
        cruise_deviation_c=cruise_c,
        fuel_flow_deviation_pct=max(cruise_fuel_pct, takeoff_fuel_pct, key=_compute_fuel_information),
        margin_c=margin_c,
        oem_margin_c=oem_margin_c,
        latest_margin_c=math.nan if latest.egt_margin_c is None else latest.egt_margin_c,
        margin_correction_c=margin_error.correction_c,
        margin_sd_c=margin_error.sd_c,
        takeoff_factor=estimate_takeoff_factor(takeoff_egt_c[is_recent], margin_c[is_recent], redline_c),
        planned_cycles_per_day=fleet.aircraft.get(latest.aircraft, UNLISTED_AIRCRAFT).cycles_per_day
        or math.nan,
        events=[*events, *engine.recognised_events],
        bundle_change_days=engine.bundle_change_days,
        off_wing_days=[(first, last) for first, last in off_wing_days if first < last],
    )


def build_engine_status(engine: StoredEngine, history: EngineHistory | None, fleet: Fleet) -> EngineStatus:
    """Return the status of `engine`. Cycles come from `history`, or else from `fleet`."""
    latest = engine.installations[-1]
    cycles, cycles_per_day = None, fleet.aircraft.get(latest.aircraft, UNLISTED_AIRCRAFT).cycles_per_day
    if history:
        cycles = round_finite(estimate_cycles_since_new(history))
        cycles_per_day = round_finite(estimate_cycles_per_day(history), 3) or None
    if cycles is None:
        cycles = fleet.estimate_cycles(
            latest.aircraft, latest.position, latest.serial, to_utc_datetime(latest.last_s)
        )
    return EngineStatus(
        installation_id=latest.id,
        aircraft=latest.aircraft,
        position=latest.position,
        serial=latest.serial,
        engine_type=engine.engine_type,
        is_installed=latest.removed_s is None,
        last_report=convert_day(latest.last_s // DAY_S),
        egt_margin_c=latest.egt_margin_c,
        cycles_since_new=None if cycles is None else round(cycles),
        cycles_per_day=cycles_per_day,
    )


def _list_rating_limits(settings: EngineType) -> list[RatingLimits]:
    """Return the limits of each rating in `settings` that has a redline. An engine's rating is not stored."""
    return [
        RatingLimits(rating.corner_c, redline_c)
        for rating in settings.ratings.values()
        if (redline_c := rating.egt_redline_c or settings.limits.egt_takeoff_c)
    ]


def _compute_fuel_information(fuel_flow_pct: Floats) -> float:
    """Return the number of values in `fuel_flow_pct`, divided by their noise variance."""
    return (
        int(np.isfinite(fuel_flow_pct).sum()) / estimate_noise_sd_c(C_PER_FUEL_FLOW_PCT * fuel_flow_pct) ** 2
    )


def _build_daily_query() -> Select[*tuple[Any, ...]]:
    reading, day = readings.c, func.floor(readings.c.time_s / DAY_S).label("day")
    phase_means = [
        func.avg(case((reading.phase == phase, reading[name])))
        for name in ("egt_deviation_c", "fuel_flow_deviation_pct")
        for phase in (TAKEOFF, CRUISE)
    ]
    takeoff_egt_mean = func.avg(case((reading.phase == TAKEOFF, reading.egt_c)))
    margin_means = func.avg(reading.egt_margin_c), func.avg(reading.oem_egt_margin_c)
    return (
        select(day, func.max(reading.cycles), takeoff_egt_mean, *phase_means, *margin_means)
        .where(reading.installation.in_(bindparam("ids", expanding=True)))
        .where(reading.time_s.between(bindparam("first_s"), bindparam("last_s")))
        .group_by("day")
        .order_by("day")
    )


def _build_takeoff_query() -> Select[*tuple[Any, ...]]:
    reading = readings.c
    columns = [reading[name] for name in (*Takeoffs._fields[1:-1], "egt_margin_c")]
    return (
        select(reading.time_s / DAY_S, *columns)
        .where(reading.installation == bindparam("id"), reading.phase == TAKEOFF)
        .where(reading.time_s.between(bindparam("first_s"), bindparam("last_s")))
        .where(*(column.is_not(None) for column in columns), reading.oem_egt_margin_c.is_(None))
        .where(reading.flags.in_(("", "snapshot")))  # any other flag marks an unusual reading
        .order_by(reading.time_s.desc())
        .limit(MAX_TAKEOFF_COUNT)
    )


DAILY_QUERY, TAKEOFF_QUERY = _build_daily_query(), _build_takeoff_query()


def _load_columns(connection: Connection, query: Select[*tuple[Any, ...]], **parameters: object) -> Floats:
    """Return a row for each column of `query` with `parameters`. NULL becomes NaN."""
    values = list(map(tuple, connection.execute(query, parameters).all()))
    return np.array(values, np.float64).reshape(-1, len(query.selected_columns)).T


def _load_daily_means(connection: Connection, rows: Sequence[Any], first_day: float) -> Floats:
    """Return the columns of `DAILY_QUERY` for the installations `rows`, from `first_day` on."""
    ids, last_s = [row.id for row in rows], rows[-1].last_s  # a reading after `last_s` has a stray date
    return _load_columns(connection, DAILY_QUERY, ids=ids, first_s=first_day * DAY_S, last_s=last_s)


def _load_takeoffs(connection: Connection, row: Any, first_day: float) -> Takeoffs:
    """Return the latest take-offs with a projected margin of the installation `row`, from `first_day` on."""
    first_s = max(first_day * DAY_S, row.last_s - MAX_TAKEOFF_AGE_DAYS * DAY_S)
    columns = _load_columns(connection, TAKEOFF_QUERY, id=row.id, first_s=first_s, last_s=row.last_s)
    takeoffs = Takeoffs(*columns)
    derate_pct = takeoffs.n1_limit_pct - takeoffs.n1_pct
    return Takeoffs(*columns[:, (derate_pct >= DERATE_RANGE_PCT[0]) & (derate_pct <= DERATE_RANGE_PCT[1])])
