"""Converts one engine's oil quantity readings and uplifts to intervals of use.

The level in the tank depends on thrust, so a quantity is compared only with the previous one of its phase.
Each phase, and the uplifts, are therefore separate accounts.
"""

import math

from msgspec import Struct

from enginewatch.processors.ingest.columns import SAME_MOMENT_S
from enginewatch.processors.mechanical.consumption_rates import OilUse, append_use
from enginewatch.processors.mechanical.flight_clock import HOUR_S, FlightClock
from enginewatch.processors.mechanical.levels import has_stopped
from enginewatch.processors.schema.units import DAY_S

UPLIFTS = "uplifts"  # the name of the account of uplifts; the others are named by phase
MAX_UPLIFT_COUNT = 100
MIN_INTERVAL_H, LARGE_USE_QT = 0.75, 2.0  # a shorter interval is extended, unless its use is large
REFILL_QT = 1.25  # a larger rise is an uplift that has not been recorded
MAX_RATE_AGE_S = 30 * DAY_S


class Moment(Struct, array_like=True, gc=False):
    """A time, with the flight time that had been counted by then."""

    time_s: float
    counter_h: float = math.nan  # the engine's latest `hours`
    clock_h: float = math.nan
    gap_count: int = 0


class Uplift(Struct, array_like=True, gc=False):
    event_id: str
    moment: Moment
    quantity_qt: float
    flight_hours: float | None


class Account(Struct, array_like=True):
    uses: list[OilUse] = []  # empty for `UPLIFTS`, whose uses are recomputed so that one can be voided
    moment: Moment | None = None  # the start of the open interval
    quantity_qt: float = math.nan
    rates_qt_h: tuple[float, float] = (math.nan, math.nan)  # rolling, and latest
    rated_s: float = -math.inf
    recovery_count: int = 0  # the normal intervals that are still needed to clear an open alert
    report_s: float = -math.inf  # of the latest report in this phase
    missing_count: int = 0  # the consecutive reports without a quantity
    max_missing_count: int = 0
    is_stopped: bool = False


class EngineOil(Struct, array_like=True):
    installation: int  # 0 until the engine's first report
    counter_h: float = math.nan
    uplifts: list[Uplift] = []  # in time order
    accounts: dict[str, Account] = {}

    def get_rates_qt_h(self, time_s: float) -> tuple[float, float]:
        """Return the rolling and the latest rate at `time_s`. Uplifts are more precise than quantities."""
        for _, account in sorted(self.accounts.items(), key=lambda item: item[0] != UPLIFTS):
            if time_s - account.rated_s <= MAX_RATE_AGE_S:
                return account.rates_qt_h
        return math.nan, math.nan


class OilState(Struct, array_like=True):
    """An aircraft's saved oil state. A change to these structs is a new state format."""

    clock: FlightClock
    engines: dict[int, EngineOil] = {}  # keyed by position


def make_moment(time_s: float, engine: EngineOil, clock: FlightClock) -> Moment:
    """Return the moment `time_s`. Its flight time is unknown if `clock` has already passed it."""
    if time_s < clock.time_s - SAME_MOMENT_S:
        return Moment(time_s)
    return Moment(time_s, engine.counter_h, clock.hours, clock.gap_count)


def measure_use(used_qt: float, start: Moment, end: Moment) -> OilUse:
    """Return `used_qt` between `start` and `end`, with the flight time by the counter or else the clock."""
    elapsed_s, hours = end.time_s - start.time_s, end.counter_h - start.counter_h
    if not 0 < hours <= elapsed_s / HOUR_S + 1:  # an aircraft's counter has whole hours, and can be reset
        hours = end.clock_h - start.clock_h if end.gap_count == start.gap_count else math.nan
    return OilUse(used_qt, hours if hours > 0 else math.nan, elapsed_s / DAY_S)


def add_quantity(engine: EngineOil, account: Account, moment: Moment, quantity_qt: float) -> bool:
    """Add `quantity_qt` at `moment` to `account` of `engine`. Return whether it has ended an interval."""
    start, has_use = account.moment, False
    if start:
        if moment.time_s <= start.time_s + SAME_MOMENT_S:
            return False
        added_qt = sum(
            u.quantity_qt for u in engine.uplifts if start.time_s < u.moment.time_s <= moment.time_s
        )
        use = measure_use(account.quantity_qt + added_qt - quantity_qt, start, moment)
        has_use = use.used_qt >= -REFILL_QT
        if has_use and min(24 * use.days, use.hours) < MIN_INTERVAL_H and use.used_qt < LARGE_USE_QT:
            return False
        if has_use:
            append_use(account.uses, use)
    account.moment, account.quantity_qt = moment, quantity_qt
    return has_use


def count_report(account: Account, time_s: float, has_quantity: bool) -> bool:
    """Count a report at `time_s` in `account`. Return whether its quantity has thereby stopped or resumed."""
    was_stopped, is_new = account.is_stopped, time_s > account.report_s + SAME_MOMENT_S
    account.report_s = max(account.report_s, time_s)
    if has_quantity:
        if is_new and not was_stopped:
            account.max_missing_count = max(account.max_missing_count, account.missing_count)
        account.missing_count = 0
    else:
        account.missing_count += is_new
    account.is_stopped = has_stopped(len(account.uses), account.missing_count, account.max_missing_count)
    return account.is_stopped != was_stopped


def add_uplift(engine: EngineOil, uplift: Uplift) -> None:
    """Add `uplift` to those of `engine`."""
    engine.uplifts = sorted([*engine.uplifts, uplift], key=lambda each: each.moment.time_s)[
        -MAX_UPLIFT_COUNT:
    ]


def list_uplift_uses(uplifts: list[Uplift]) -> list[OilUse]:
    """Return the use that each of `uplifts` has replaced, given that each one fills the tank."""
    uses: list[OilUse] = []
    for previous, uplift in zip([None, *uplifts], uplifts, strict=False):
        use = OilUse(uplift.quantity_qt, math.nan, math.nan)
        if previous:
            use = measure_use(uplift.quantity_qt, previous.moment, uplift.moment)
        if uplift.flight_hours:
            use.hours = uplift.flight_hours
        if use.hours > 0 or 24 * use.days >= MIN_INTERVAL_H:
            uses.append(use)
        elif uses:  # a second entry for one servicing
            uses[-1].used_qt += use.used_qt
    return uses
