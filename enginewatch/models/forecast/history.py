"""The input of the deterioration model: one engine's daily readings and known maintenance."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from enginewatch.models.physics.atmosphere import ZERO_CELSIUS_K

Floats = NDArray[np.float64]  # `models.compiled` has the same alias, but importing it loads numba

# A `step` changes the level of the readings but not the fouling: a repair, a new probe or a new baseline.
EventKind = Literal["wash", "shop_visit", "step"]
# An event is `recorded` by a person, `recognised` by the monitor, or `inferred` from the whole history.
EventSource = Literal["recorded", "recognised", "inferred"]

MAX_CYCLES_PER_DAY = 50.0
MIN_UTILISATION_DAYS, UTILISATION_WINDOW_DAYS = 14.0, 365.0
TAKEOFF_FACTOR_RANGE = (0.95, 1.5)  # a factor outside it means that the redline is not the engine's


class KnownEvent(NamedTuple):
    """Recorded work on `day`, or a recovery that the monitor reported on `day`."""

    day: float
    kind: EventKind
    source: EventSource = "recorded"


@dataclass(frozen=True, slots=True)
class EngineHistory:
    """The daily means of one engine across its installations. A missing value is NaN."""

    engine_id: int
    day: Floats  # increasing whole days since 1970-01-01
    cycles: Floats  # reported cycles since new
    takeoff_deviation_c: Floats
    cruise_deviation_c: Floats
    fuel_flow_deviation_pct: Floats
    margin_c: Floats  # the monitor's margin, which is filtered and repeated until the next take-off
    oem_margin_c: Floats
    latest_margin_c: float = math.nan  # NaN if the engine has no recent margin
    margin_correction_c: float = 0.0  # to add to a projected margin; see `estimate_margin_error`
    margin_sd_c: float = 0.0  # the systematic error of a projected margin
    takeoff_factor: float = math.nan  # see `estimate_takeoff_factor`
    planned_cycles_per_day: float = math.nan
    events: Sequence[KnownEvent] = ()
    bundle_change_days: Sequence[float] = ()  # each moves the deviations, but not the manufacturer's margin
    off_wing_days: Sequence[tuple[float, float]] = ()  # the first and last day of each period off wing


def estimate_takeoff_factor(takeoff_egt_c: Floats, margin_c: Floats, redline_c: float) -> float:
    """Return the projected margin that is lost for each °C of take-off EGT, or NaN if it is unknown.

    The projection multiplies EGT in kelvin, so the factor is the projected EGT, which is `redline_c` minus
    `margin_c`, divided by `takeoff_egt_c`.
    """
    factors = (redline_c - margin_c + ZERO_CELSIUS_K) / (takeoff_egt_c.clip(0) + ZERO_CELSIUS_K)
    factors = factors[np.isfinite(factors)]
    factor = float(np.median(factors)) if len(factors) else math.nan
    return factor if TAKEOFF_FACTOR_RANGE[0] <= factor <= TAKEOFF_FACTOR_RANGE[1] else math.nan


def count_cycles(history: EngineHistory) -> Floats | None:
    """Return the cycles flown from the first day of `history` to each day, or None if they are not reported.

    A counter that falls or jumps is replaced by the usual rate over that interval.
    """
    is_reported = np.isfinite(history.cycles)
    days, increments = history.day[is_reported], np.diff(history.cycles[is_reported])
    gaps = np.diff(days)
    is_valid = (increments >= 0) & (increments <= MAX_CYCLES_PER_DAY * gaps)
    if gaps[is_valid].sum() < MIN_UTILISATION_DAYS or not increments[is_valid].any():
        return None
    per_day = increments[is_valid].sum() / gaps[is_valid].sum()
    totals = np.concatenate([[0.0], np.cumsum(np.where(is_valid, increments, per_day * gaps))])
    outside_days = history.day - history.day.clip(days[0], days[-1])
    cycles: Floats = np.interp(history.day, days, totals) + per_day * outside_days
    return cycles - float(cycles[0])


def count_on_wing_days(history: EngineHistory) -> Floats:
    """Return the days on wing from the first day of `history` to each day."""
    days: Floats = history.day - history.day[0]
    for first_day, last_day in history.off_wing_days:
        days -= history.day.clip(first_day, last_day) - first_day
    return days


def estimate_cycles_per_day(history: EngineHistory) -> float:
    """Return the utilisation of `history` in its last year on wing, or else the planned one, or NaN."""
    cycles = count_cycles(history)
    if cycles is None:
        return history.planned_cycles_per_day
    days = count_on_wing_days(history)
    window_days = min(UTILISATION_WINDOW_DAYS, days[-1])
    recent_cycles = cycles[-1] - np.interp(days[-1] - window_days, days, cycles)
    return float(recent_cycles / window_days) if recent_cycles > 0 else history.planned_cycles_per_day


def estimate_cycles_since_new(history: EngineHistory) -> float:
    """Return the cycles since new on the last day of `history`, or NaN. One mistyped count is outvoted."""
    reported, flown = np.flatnonzero(np.isfinite(history.cycles))[-3:], count_cycles(history)
    if not len(reported):
        return math.nan
    if flown is None:
        return float(history.cycles[reported[-1]])
    return float(np.median(history.cycles[reported] - flown[reported]) + flown[-1])
