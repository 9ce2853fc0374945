"""Learns an engine type's deterioration from its fleet, and assesses each engine with it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from enginewatch.models.forecast import regression as coefficients
from enginewatch.models.forecast.detection import MIN_FUEL_PCT_PER_C, LossEvent, WashPrior, detect_events
from enginewatch.models.forecast.history import EngineHistory, EventSource, Floats
from enginewatch.models.forecast.population import (
    EnginePosterior,
    Population,
    compute_posterior,
    fit_population,
)
from enginewatch.models.forecast.projection import FutureDraws, draw_futures, summarize_draws
from enginewatch.models.forecast.regression import EngineRegression, build_regression, compute_fouling_shape
from enginewatch.models.forecast.series import (
    LossSeries,
    TypeScales,
    build_loss_series,
    estimate_type_scales,
)
from enginewatch.models.robust_statistics import SD_PER_MEDIAN_DEVIATION

MAX_TYPE_SAMPLE_COUNT = 40  # more engines change a type's model very little
MIN_TYPE_HISTORY_DAYS, MIN_TYPE_READING_COUNT = 90.0, 20  # of one engine; with less, a rate is only the prior
MIN_WASH_COUNT, MIN_RECOVERY_VARIATION = 3, 0.35
MAX_OVERDUE_INTERVALS = 2.5  # an engine that is unwashed for longer is assumed to stay unwashed
ANCHOR_READING_COUNT, FILTER_SETTLING_COUNT = 365, 20
MAX_MARGIN_SHORTFALL_SD, MIN_MARGIN_SHORTFALL_C = 4.0, 8.0
EGT_FORECAST_CYCLES = 1000.0

Estimate = tuple[float, float, float]  # the median, and the bounds of the 90% interval


@dataclass(frozen=True, slots=True)
class TypeModel:
    """What the engines of one type have in common."""

    scales: TypeScales
    wash_prior: WashPrior
    population: Population
    wash_count: int
    wash_interval_days: float  # calendar days; NaN if no engine was washed
    fuel_pct_per_c: float  # the ratio of the recoveries at a wash; NaN if unknown
    is_rate_measured: bool


@dataclass(frozen=True, slots=True)
class WashResult:
    """The effect of one wash. An unknown value is NaN."""

    day: float
    source: EventSource
    recovery_c: float
    recovery_sd_c: float
    fuel_recovery_pct: float
    half_life_days: float  # until half of `recovery_c` is lost again


@dataclass(frozen=True, slots=True)
class EngineAssessment:
    """One engine's deterioration and forecasts at its last reading. An unknown value is NaN or None."""

    washes: list[WashResult]
    wash_interval_days: float  # infinite if the forecasts assume no wash
    recoverable_c: Estimate | None
    recoverable_fuel_pct: float
    loss_c_per_day: Estimate | None  # permanent loss
    days_to_zero_margin: Estimate | None  # infinite beyond the horizon
    days_to_zero_margin_unwashed: Estimate | None
    cruise_deviation_forecast_c: float  # `EGT_FORECAST_CYCLES` later


def learn_type_model(histories: Sequence[EngineHistory]) -> TypeModel | None:
    """Return the model of the type whose engines have `histories`, or None if none has an EGT reading."""
    scales = estimate_type_scales(histories)
    all_series = [series for history in histories if (series := build_loss_series(history, scales))]
    if not all_series:
        return None
    wash_prior = WashPrior()
    for _ in range(2):  # the type's washes sharpen the detection of each engine's
        all_events = [detect_events(series, wash_prior) for series in all_series]
        engines = list(zip(all_series, all_events, strict=True))
        population = fit_population(
            {s.history.engine_id: build_regression(s, events) for s, events in engines}
        )
        washes = [e for events in all_events for e in events if e.kind == "wash" and e.recovery_c > 0]
        wash_prior = _estimate_wash_prior(washes, population.compute_time_constant_days())
    intervals_days = [
        days for series, events in engines for days in _list_wash_intervals_days(series, events)
    ]
    if washes and not intervals_days:
        intervals_days = [sum(np.ptp(series.day) for series in all_series) / len(washes)]
    return TypeModel(
        scales=scales,
        wash_prior=wash_prior,
        population=population,
        wash_count=len(washes),
        wash_interval_days=float(np.median(intervals_days)) if intervals_days else math.nan,
        fuel_pct_per_c=_compute_fuel_pct_per_c(washes),
        is_rate_measured=any(
            np.ptp(series.day) >= MIN_TYPE_HISTORY_DAYS and len(series.day) >= MIN_TYPE_READING_COUNT
            for series in all_series
        ),
    )


def assess_engine(history: EngineHistory, type_model: TypeModel) -> EngineAssessment | None:
    """Return the assessment of `history` under `type_model`, or None if it has no EGT reading."""
    series = build_loss_series(history, type_model.scales)
    if series is None:
        return None
    events = detect_events(series, type_model.wash_prior)
    regression = build_regression(series, events)
    posterior = compute_posterior(history.engine_id, regression, type_model.population)
    break_in_days = coefficients.BREAK_IN_CYCLES / series.cycles_per_exposure_day
    errors = (0.0, 0.0) if series.is_margin else (history.margin_sd_c, series.scale_log_sd)
    draws = draw_futures(regression, posterior, break_in_days, *errors)
    fitted_c = _compute_fitted_loss_c(regression, posterior)
    interval_days, pace = _estimate_wash_interval_days(series, events, type_model), series.exposure_per_day

    recoverable_c = loss_c_per_day = washed_days = unwashed_days = None
    deviation_forecast_c = math.nan
    if type_model.wash_count:
        recoverable_c = summarize_draws(draws.compute_unwashed_fouling_c(0.0).clip(0))
    if type_model.is_rate_measured:
        loss_c_per_day = summarize_draws(draws.state[coefficients.RATE_NOW] * pace)
        deviation_forecast_c = _forecast_cruise_deviation_c(
            series, fitted_c, draws, interval_days * pace, type_model.scales
        )
        if not math.isnan(history.latest_margin_c):
            limit_c = _estimate_limit_c(series, events, fitted_c)
            washed_days, unwashed_days = (
                summarize_draws(draws.find_crossing_days(limit_c, days * pace) / pace)
                for days in (interval_days, math.inf)
            )
    return EngineAssessment(
        washes=_describe_washes(series, events, regression, posterior),
        wash_interval_days=interval_days,
        recoverable_c=recoverable_c,
        recoverable_fuel_pct=recoverable_c[0] * type_model.fuel_pct_per_c if recoverable_c else math.nan,
        loss_c_per_day=loss_c_per_day,
        days_to_zero_margin=washed_days,
        days_to_zero_margin_unwashed=unwashed_days,
        cruise_deviation_forecast_c=deviation_forecast_c,
    )


def _estimate_wash_prior(washes: Sequence[LossEvent], time_constant_days: float) -> WashPrior:
    if len(washes) < MIN_WASH_COUNT:
        return WashPrior(time_constant_days=time_constant_days)
    recoveries_c = np.array([wash.recovery_c for wash in washes])
    median_c = float(np.median(recoveries_c))
    sd_c = SD_PER_MEDIAN_DEVIATION * float(np.median(np.abs(recoveries_c - median_c)))
    fuel_pct_per_c = float(np.fmax(_compute_fuel_pct_per_c(washes), MIN_FUEL_PCT_PER_C))
    return WashPrior(
        median_c, max(sd_c, MIN_RECOVERY_VARIATION * median_c), time_constant_days, fuel_pct_per_c
    )


def _compute_fuel_pct_per_c(washes: Sequence[LossEvent]) -> float:
    """Return the fuel flow that `washes` recovered for each °C, or NaN if none has a fuel flow."""
    measured = [wash for wash in washes if not math.isnan(wash.fuel_recovery_pct)]
    total_c = sum(wash.recovery_c for wash in measured)
    return sum(wash.fuel_recovery_pct for wash in measured) / total_c if measured else math.nan


def _get_event_day(series: LossSeries, event: LossEvent) -> float:
    return event.recorded_day if event.source == "recorded" else float(series.day[event.index])


def _list_wash_intervals_days(series: LossSeries, events: Sequence[LossEvent]) -> list[float]:
    """Return the calendar days between consecutive washes of `events`."""
    intervals_days: list[float] = np.diff(
        [_get_event_day(series, e) for e in events if e.kind == "wash"]
    ).tolist()
    return [days for days in intervals_days if days > 0]


def _estimate_wash_interval_days(
    series: LossSeries, events: Sequence[LossEvent], type_model: TypeModel
) -> float:
    """Return the median of the engine's wash intervals and the type's, or infinity if it is not washed."""
    intervals_days = _list_wash_intervals_days(series, events)
    if not math.isnan(type_model.wash_interval_days):
        intervals_days.append(type_model.wash_interval_days)
    if not intervals_days:
        return math.inf
    interval_days = float(np.median(intervals_days))
    cleaned_day = max((_get_event_day(series, e) for e in events if e.kind != "step"), default=series.day[0])
    return interval_days if series.day[-1] - cleaned_day < MAX_OVERDUE_INTERVALS * interval_days else math.inf


def _compute_fitted_loss_c(regression: EngineRegression, posterior: EnginePosterior) -> Floats:
    """Return the posterior mean of the loss at each reading, without the seasonal terms."""
    weighted = posterior.probability[:, None] * posterior.mean
    weighted[:, [coefficients.SINE, coefficients.COSINE]] = 0
    by_time_constant = weighted.reshape(-1, len(regression.design), weighted.shape[1]).sum(axis=0)
    return np.repeat(np.matvec(regression.design, by_time_constant).sum(axis=0), regression.row_sizes)


def _estimate_limit_c(series: LossSeries, events: Sequence[LossEvent], fitted_c: Floats) -> float:
    """Return the loss at which the margin is zero, given `fitted_c` at each reading of `series`."""
    history = series.history
    latest_limit_c = history.latest_margin_c + float(fitted_c[-1])
    if series.is_margin:
        limit_c, noise_sd_c = 0.0, float(series.weight[-1]) ** -0.5
    else:
        # The filtered margin lags behind each wash, so it is averaged over a long time since the last step.
        first = max((e.index for e in events if e.kind != "wash" and e.index < len(fitted_c)), default=0)
        limits_c = (history.margin_c[np.searchsorted(history.day, series.day)] + fitted_c)[first:]
        limits_c = limits_c[np.isfinite(limits_c)][FILTER_SETTLING_COUNT:][-ANCHOR_READING_COUNT:]
        limit_c, noise_sd_c = float(limits_c.mean()) if len(limits_c) else latest_limit_c, 0.0
    # A sudden loss in the last readings is not yet a step in the fit, but must not be ignored.
    max_shortfall_c = max(MAX_MARGIN_SHORTFALL_SD * noise_sd_c, MIN_MARGIN_SHORTFALL_C)
    limit_c = latest_limit_c if limit_c - latest_limit_c > max_shortfall_c else limit_c
    return limit_c if series.is_margin else limit_c + history.margin_correction_c


def _forecast_cruise_deviation_c(
    series: LossSeries, fitted_c: Floats, draws: FutureDraws, interval_days: float, scales: TypeScales
) -> float:
    """Return the expected cruise EGT deviation `EGT_FORECAST_CYCLES` after the last reading, or NaN."""
    response = scales.cruise_response / series.loss_per_takeoff_c
    cruise_c = series.history.cruise_deviation_c[np.searchsorted(series.history.day, series.day)]
    offsets_c = (cruise_c - response * fitted_c)[np.isfinite(cruise_c)][-ANCHOR_READING_COUNT:]
    if math.isnan(series.cycles_per_day) or not len(offsets_c):
        return math.nan
    days = np.array([EGT_FORECAST_CYCLES / series.cycles_per_exposure_day])
    return float(np.median(offsets_c) + response * draws.compute_loss_c(days, interval_days).mean())


def _describe_washes(
    series: LossSeries, events: Sequence[LossEvent], regression: EngineRegression, posterior: EnginePosterior
) -> list[WashResult]:
    """Return the washes of `events`. A fall in EGT with no fall in fuel flow is a wash only if recorded."""
    time_constants_days = coefficients.TIME_CONSTANTS_DAYS[posterior.grid_index]
    time_constant_days = float(np.exp(posterior.probability @ np.log(time_constants_days)))
    mean = posterior.probability @ posterior.mean
    fouling_c = mean[coefficients.FOULING] + mean[regression.fouling_columns]
    # The fouling that builds up after each wash if the engine is never washed again.
    limit_c = fouling_c * compute_fouling_shape(math.inf, time_constant_days)
    build_up_c = limit_c - mean[regression.residue_columns]
    washes = []
    for event in events:
        if event.kind != "wash" or (event.is_egt_only and event.source != "recorded"):
            continue
        share = event.recovery_c / 2 / build_up_c[np.searchsorted(regression.interval_starts, event.index)]
        half_life_days = (
            -time_constant_days * math.log1p(-share) if event.recovery_c > 0 and 0 < share < 1 else math.nan
        )
        washes.append(
            WashResult(
                day=_get_event_day(series, event),
                source=event.source,
                recovery_c=event.recovery_c,
                recovery_sd_c=event.recovery_sd_c,
                fuel_recovery_pct=event.fuel_recovery_pct,
                half_life_days=float(half_life_days / series.exposure_per_day),
            )
        )
    return washes
