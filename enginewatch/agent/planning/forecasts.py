"""An engine's forecast as users see it: the model's assessment in cycles and dates, with life limits."""

import datetime
import math
from datetime import date, timedelta
from typing import Any, Literal

from msgspec import Struct

from enginewatch.agent.presentation.fleet_view import get_type_family
from enginewatch.models.forecast.history import EventSource
from enginewatch.models.forecast.model import EngineAssessment, Estimate, WashResult
from enginewatch.models.forecast.projection import HORIZON_DAYS
from enginewatch.models.forecast.terms import YEAR_DAYS
from enginewatch.processors.schema.fleet import FleetEngine

EPOCH = date(1970, 1, 1)

Number = int | float | None  # `int` keeps whole days and cycles whole when they are decoded
# The estimate, and the bounds of its 90% interval. None is beyond the forecast's horizon.
NumberEstimate = tuple[Number, Number, Number]
DateEstimate = tuple[date | None, date | None, date | None]


class Wash(Struct, gc=False, frozen=True):
    date: datetime.date  # the field's name shadows the imported class
    source: EventSource
    egt_recovered_c: float | None
    egt_recovered_sd_c: float | None
    fuel_flow_recovered_pct: float | None
    half_life_days: Number


class EngineStatus(Struct, gc=False, frozen=True):
    """An engine at its last report. Forecasts count from `last_report`."""

    installation_id: int  # of its latest installation
    aircraft: str
    position: int
    serial: str | None
    engine_type: str
    is_installed: bool
    last_report: date
    egt_margin_c: float | None
    cycles_since_new: Number
    cycles_per_day: float | None


class EngineForecast(Struct, gc=False, omit_defaults=True):
    """The forecasts of `engine`. A removed engine has only `washes`."""

    engine: EngineStatus
    washes: tuple[Wash, ...] = ()
    wash_interval_days: Number = None  # None if the forecasts assume no wash
    recoverable_c: NumberEstimate | None = None
    recoverable_fuel_flow_pct: float | None = None
    loss_c_per_year: NumberEstimate | None = None
    loss_c_per_1000_cycles: NumberEstimate | None = None
    egt_deviation_in_1000_cycles_c: float | None = None
    zero_margin_date: DateEstimate | None = None
    cycles_to_zero_margin: NumberEstimate | None = None
    no_wash_zero_margin_date: DateEstimate | None = None
    no_wash_cycles_to_zero_margin: NumberEstimate | None = None
    life_limit_date: date | None = None
    cycles_to_life_limit: Number = None
    removal_date: DateEstimate | None = None  # the sooner of `zero_margin_date` and `life_limit_date`
    removal_cause: Literal["margin", "life limit"] | None = None
    notes: tuple[str, ...] = ()  # why a forecast is missing


class MarginForecast(Struct, gc=False):
    """The fields of `EngineForecast` that a list of engines needs. They decode several times faster."""

    zero_margin_date: tuple[str | None, str | None, str | None] | None = None  # in ISO format
    cycles_to_zero_margin: NumberEstimate | None = None


def get_engine_type(installation: Any) -> str:
    """Return the type of the row `installation`: that of its bundle, or else the reported type's family."""
    return str((installation.model or "").partition("@")[0] or get_type_family(installation.engine_type))


def convert_day(day: float) -> date:
    """Return the date that is `day` days after 1970-01-01."""
    return EPOCH + timedelta(days=day)


def round_finite(value: float, digits: int | None = None) -> float | None:
    """Return `value` rounded to `digits`, or None if it is NaN or infinite."""
    return round(value, digits) if math.isfinite(value) else None


def build_forecast(
    engine: EngineStatus,
    assessment: EngineAssessment | None,
    listed: FleetEngine | None,
    failure_cause: str = "",
) -> EngineForecast:
    """Return the forecast of `engine` from its `assessment` and its entry `listed` in the fleet file.

    `failure_cause` is the error that prevented an assessment, if any.
    """
    forecast = EngineForecast(engine, tuple(map(_convert_wash, assessment.washes if assessment else ())))
    if not engine.is_installed:
        return forecast
    if assessment:
        _add_deterioration(forecast, assessment)
    if failure_cause:
        forecast.notes += (f"the margin forecast failed: {failure_cause}",)
    elif forecast.zero_margin_date is None:
        has_margin = engine.egt_margin_c is not None
        forecast.notes += ("too little history of this type" if has_margin else "no recent EGT margin",)
    elif engine.cycles_per_day is None:
        forecast.notes += ("no cycles are reported, and the fleet file has no cycles_per_day",)
    if listed:
        _add_life_limit(forecast, listed)
    forecast.removal_date = forecast.zero_margin_date
    forecast.removal_cause = "margin" if forecast.zero_margin_date else None
    if limit := forecast.life_limit_date:
        estimate, earliest, latest = (min(d or limit, limit) for d in forecast.removal_date or (limit,) * 3)
        forecast.removal_date = estimate, earliest, latest
        forecast.removal_cause = "life limit" if estimate == limit else "margin"
    return forecast


def _convert_wash(wash: WashResult) -> Wash:
    return Wash(
        convert_day(wash.day),
        wash.source,
        round_finite(wash.recovery_c, 1),
        None if math.isnan(wash.recovery_c) else round(wash.recovery_sd_c, 1),
        round_finite(wash.fuel_recovery_pct, 2),
        round_finite(wash.half_life_days),
    )


def _scale_estimate(
    values: Estimate | None, factor: float | None, digits: int | None = None
) -> NumberEstimate | None:
    if values is None or factor is None:
        return None
    estimate, low, high = (round_finite(value * factor, digits) for value in values)
    return estimate, low, high


def _add_days(start: date, days: float) -> date | None:
    return start + timedelta(days=days) if days < min(HORIZON_DAYS, (date.max - start).days) else None


def _convert_to_dates(start: date, days: Estimate | None) -> DateEstimate | None:
    if days is None:
        return None
    estimate, earliest, latest = (_add_days(start, each) for each in days)
    return estimate, earliest, latest


def _add_deterioration(forecast: EngineForecast, assessment: EngineAssessment) -> None:
    start, per_day = forecast.engine.last_report, forecast.engine.cycles_per_day
    forecast.wash_interval_days = round_finite(assessment.wash_interval_days)
    forecast.recoverable_c = _scale_estimate(assessment.recoverable_c, 1.0, 1)
    forecast.recoverable_fuel_flow_pct = round_finite(assessment.recoverable_fuel_pct, 2)
    forecast.loss_c_per_year = _scale_estimate(assessment.loss_c_per_day, YEAR_DAYS, 1)
    forecast.loss_c_per_1000_cycles = _scale_estimate(
        assessment.loss_c_per_day, per_day and 1000 / per_day, 2
    )
    forecast.egt_deviation_in_1000_cycles_c = round_finite(assessment.cruise_deviation_forecast_c, 1)
    forecast.zero_margin_date = _convert_to_dates(start, assessment.days_to_zero_margin)
    forecast.cycles_to_zero_margin = _scale_estimate(assessment.days_to_zero_margin, per_day)
    forecast.no_wash_zero_margin_date = _convert_to_dates(start, assessment.days_to_zero_margin_unwashed)
    forecast.no_wash_cycles_to_zero_margin = _scale_estimate(assessment.days_to_zero_margin_unwashed, per_day)


def _add_life_limit(forecast: EngineForecast, listed: FleetEngine) -> None:
    engine, dates = forecast.engine, [listed.life_limit_date]
    if listed.life_limit_cycles is not None:
        if engine.cycles_since_new is None:
            forecast.notes += ("the life limit in cycles is not applied: cycles since new are unknown",)
        else:
            forecast.cycles_to_life_limit = cycles = round(listed.life_limit_cycles - engine.cycles_since_new)
            if cycles <= 0:
                dates.append(engine.last_report)
            elif engine.cycles_per_day:
                dates.append(_add_days(engine.last_report, cycles / engine.cycles_per_day))
            else:
                forecast.notes += ("the life limit in cycles has no date: cycles per day are unknown",)
    forecast.life_limit_date = min(filter(None, dates), default=None)
