"""The fleet's plan: removals by date, aircraft whose engines fall due together, and washes."""

import heapq
import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date
from operator import attrgetter, itemgetter
from statistics import median_low
from typing import NamedTuple

from dateutil.relativedelta import relativedelta

from enginewatch.agent.planning.forecasts import EngineForecast, EngineStatus, Wash

HORIZONS_MONTHS = (6, 12, 24)
DUE_TOGETHER_DAYS = 90
NO_ESTIMATE = (None, None, None)


class Horizon(NamedTuple):
    """The removals due by `end`, counted by their estimates, their latest dates and their earliest dates."""

    months: int
    end: date
    expected_count: int
    min_count: int
    max_count: int


@dataclass(frozen=True, slots=True)
class Plan:
    as_of: date  # the date of the fleet's last report
    horizons: list[Horizon]
    removals: list[EngineForecast]  # every installed engine, soonest first
    due_together: list[list[EngineForecast]]  # engines of one aircraft, soonest first
    wash_ranking: list[EngineForecast]  # largest recovery first
    forecasts: Sequence[EngineForecast]  # including removed engines

    @property
    def wash_count(self) -> int:
        """The number of past washes of all engines."""
        return sum(len(forecast.washes) for forecast in self.forecasts)

    def get_horizon_months(self, due: date | None) -> int | None:
        """Return the shortest horizon that includes `due`, or None."""
        for horizon in self.horizons:
            if due and due <= horizon.end:
                return horizon.months
        return None

    def list_washes(self, limit: int | None = None) -> list[tuple[EngineStatus, Wash]]:
        """Return the newest `limit` washes with their engines, newest first."""
        washes = [(forecast.engine, wash) for forecast in self.forecasts for wash in forecast.washes]
        return heapq.nlargest(limit or len(washes), washes, key=lambda item: item[1].date)


def find_plan_date(forecasts: Iterable[EngineForecast], today: date) -> date:
    """Return the date of the last report of `forecasts`. It is after `today` only if most reports are."""
    dates = [forecast.engine.last_report for forecast in forecasts] or [today]
    return max(dates) if median_low(dates) > today else min(max(dates), today)


def build_plan(forecasts: Iterable[EngineForecast], as_of: date) -> Plan:
    """Return the plan of `forecasts`, whose horizons count from `as_of`."""
    by_position = sorted(forecasts, key=attrgetter("engine.aircraft", "engine.position"))
    removals = sorted((each for each in by_position if each.engine.is_installed), key=_get_due_date)
    due_dates = [each.removal_date for each in removals if each.removal_date]
    date_columns = [list(filter(None, map(itemgetter(index), due_dates))) for index in range(3)]
    horizons = []
    for months in HORIZONS_MONTHS:
        end = as_of + relativedelta(months=months)
        expected_count, max_count, min_count = (sum(map(end.__ge__, column)) for column in date_columns)
        horizons.append(Horizon(months, end, expected_count, min_count, max_count))
    wash_ranking = sorted(
        (each for each in removals if each.recoverable_c), key=_get_recoverable_c, reverse=True
    )
    return Plan(
        as_of, horizons, removals, _group_due_together(removals, horizons[-1].end), wash_ranking, by_position
    )


def _get_due_date(forecast: EngineForecast) -> date:
    return (forecast.removal_date or NO_ESTIMATE)[0] or date.max


def _get_recoverable_c(forecast: EngineForecast) -> float:
    return (forecast.recoverable_c or NO_ESTIMATE)[0] or 0.0


def _group_due_together(removals: Sequence[EngineForecast], end: date) -> list[list[EngineForecast]]:
    """Return each aircraft's engines in `removals` that fall due together, the first of them by `end`."""
    by_aircraft = defaultdict[str, list[EngineForecast]](list)
    for forecast in removals:
        by_aircraft[forecast.engine.aircraft].append(forecast)
    groups = []
    for engines in by_aircraft.values():
        positions = {
            forecast.engine.position
            for first, second in itertools.combinations(engines, 2)
            if _get_due_date(first) <= end
            and (_get_due_date(second) - _get_due_date(first)).days <= DUE_TOGETHER_DAYS
            for forecast in (first, second)
        }
        if positions:
            groups.append([forecast for forecast in engines if forecast.engine.position in positions])
    return groups
