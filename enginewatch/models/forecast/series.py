"""Combines an engine's EGT readings into one series of loss against exposure, with its noise."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
lazy from scipy.ndimage import median_filter

from enginewatch.models.forecast.history import (
    EngineHistory,
    Floats,
    count_cycles,
    count_on_wing_days,
    estimate_cycles_per_day,
    estimate_cycles_since_new,
)
from enginewatch.models.forecast.terms import build_season_terms
from enginewatch.models.robust_statistics import SD_PER_MEDIAN_DEVIATION

# For an unknown redline. A derated take-off is 20 to 200 °C cooler than full thrust on the corner day.
DEFAULT_TAKEOFF_FACTOR, DEFAULT_TAKEOFF_FACTOR_LOG_SD = 1.12, 0.06
TAKEOFF_FACTOR_LOG_SD = 0.02  # of an estimated factor, which varies with season and derate
NOMINAL_CYCLES_PER_DAY = 4.0  # scales the break-in of a type with no cycle counts; never reported
NOISE_LAG = 2  # adjacent readings may have correlated errors, which would understate the noise
PRIOR_NOISE_SD_C, PRIOR_NOISE_COUNT, MIN_NOISE_SD_C = 4.0, 2, 0.2
MEDIAN_WINDOW, SPIKE_CUTOFF_SD = 7, 4.0
PRIOR_RESPONSE_WEIGHT_C2 = 2000.0  # about 200 days of readings with ordinary deterioration
INSTRUMENT_LAG = 7  # in readings; weather correlates the errors of nearer ones
RESPONSE_RANGE = (0.5, 1.5)
MIN_OEM_READING_SHARE = 0.1  # of the days with a deviation
MAX_OEM_MARGIN_AGE_DAYS = 30


@dataclass(frozen=True, slots=True)
class TypeScales:
    """The factors that make the engines of one type comparable."""

    cycles_per_day: float  # the median utilisation, which converts cycles to exposure days
    cruise_response: float  # the change of cruise EGT for each °C at take-off


@dataclass(frozen=True, slots=True)
class LossSeries:
    """The loss of EGT margin, up to a constant, on each day that has a reading."""

    history: EngineHistory
    day: Floats
    exposure_days: Floats  # cycles at the type's utilisation, or else days on wing
    loss_c: Floats
    weight: Floats  # the inverse noise variance of `loss_c`
    is_margin: bool  # `loss_c` is the negated margin of the manufacturer
    loss_per_takeoff_c: float
    scale_log_sd: float  # the relative error of `loss_per_takeoff_c`
    cycles_per_day: float  # NaN if unknown
    cycles_per_exposure_day: float
    first_age_cycles: float  # cycles since new on the first day; infinite if unknown

    @property
    def exposure_per_day(self) -> float:
        """The exposure days of one future calendar day."""
        return 1.0 if math.isnan(self.cycles_per_day) else self.cycles_per_day / self.cycles_per_exposure_day


def estimate_type_scales(histories: Sequence[EngineHistory]) -> TypeScales:
    """Return the scales of the type whose engines have `histories`."""
    utilisations = [rate for rate in map(estimate_cycles_per_day, histories) if rate > 0]
    cross_c2 = takeoff_c2 = PRIOR_RESPONSE_WEIGHT_C2
    for history in histories:
        pairs = np.stack(
            [remove_spikes(history.takeoff_deviation_c), remove_spikes(history.cruise_deviation_c)]
        )
        if (is_paired := np.isfinite(pairs).all(axis=0)).any():
            # Each phase's baseline has its own seasonal error, which is no response to deterioration.
            design = np.column_stack([np.ones(len(history.day)), build_season_terms(history.day)])[is_paired]
            paired_c = pairs[:, is_paired].T
            takeoff_c, cruise_c = (paired_c - design @ np.linalg.lstsq(design, paired_c)[0]).T
            # A later take-off is the instrument: its noise is independent of both readings.
            cross_c2 += cruise_c[:-INSTRUMENT_LAG] @ takeoff_c[INSTRUMENT_LAG:]
            takeoff_c2 += takeoff_c[:-INSTRUMENT_LAG] @ takeoff_c[INSTRUMENT_LAG:]
    return TypeScales(
        float(np.median(utilisations)) if utilisations else NOMINAL_CYCLES_PER_DAY,
        float(np.clip(cross_c2 / takeoff_c2, *RESPONSE_RANGE)),
    )


def estimate_noise_sd_c(values_c: Floats) -> float:
    """Return a robust estimate of the noise of `values_c`, which may have NaN, a trend and steps."""
    known_c = values_c[np.isfinite(values_c)]
    changes_c = known_c[NOISE_LAG:] - known_c[:-NOISE_LAG]
    if not len(changes_c):
        return PRIOR_NOISE_SD_C
    changes_c -= np.median(changes_c)
    # The clipped mean square is more efficient than the median, and is not zero for rounded readings.
    limit_c = max(3 * SD_PER_MEDIAN_DEVIATION * float(np.median(np.abs(changes_c))), 1.0)
    square_sum_c2 = np.minimum(changes_c**2, limit_c**2).sum() / 2 + PRIOR_NOISE_COUNT * PRIOR_NOISE_SD_C**2
    return max(math.sqrt(square_sum_c2 / (len(changes_c) + PRIOR_NOISE_COUNT)), MIN_NOISE_SD_C)


def remove_spikes(values_c: Floats) -> Floats:
    """Return `values_c` with NaN for each value far from the running median, which preserves steps."""
    known = np.flatnonzero(np.isfinite(values_c))
    if len(known) < MEDIAN_WINDOW:
        return values_c
    distances_c = np.abs(values_c[known] - median_filter(values_c[known], MEDIAN_WINDOW, mode="mirror"))
    cleaned_c = values_c.copy()
    cleaned_c[known[distances_c > SPIKE_CUTOFF_SD * estimate_noise_sd_c(values_c)]] = np.nan
    return cleaned_c


def build_loss_series(history: EngineHistory, scales: TypeScales) -> LossSeries | None:
    """Return the series of `history` on the type's `scales`, or None if it has no EGT reading."""
    loss_c, weight = _combine_deviations(history, scales.cruise_response)
    oem_margin_c, loss_per_takeoff_c = _select_oem_margins(history, np.isfinite(loss_c)), 1.0
    scale_log_sd = TAKEOFF_FACTOR_LOG_SD
    if oem_margin_c is not None:
        loss_c = remove_spikes(-oem_margin_c)
        weight = np.full(len(loss_c), estimate_noise_sd_c(loss_c) ** -2)
    elif not math.isnan(history.latest_margin_c):
        loss_per_takeoff_c = history.takeoff_factor
        if math.isnan(loss_per_takeoff_c):
            loss_per_takeoff_c, scale_log_sd = DEFAULT_TAKEOFF_FACTOR, DEFAULT_TAKEOFF_FACTOR_LOG_SD
    if not (is_known := np.isfinite(loss_c)).any():
        return None
    cycles, cycles_per_day = count_cycles(history), estimate_cycles_per_day(history)
    if cycles is None:
        cycles = count_on_wing_days(history) * (
            cycles_per_day if cycles_per_day > 0 else scales.cycles_per_day
        )
    first = int(is_known.argmax())
    first_age_cycles = estimate_cycles_since_new(history) - cycles[-1] + cycles[first]
    return LossSeries(
        history=history,
        day=history.day[is_known],
        exposure_days=(cycles[is_known] - cycles[first]) / scales.cycles_per_day,
        loss_c=loss_per_takeoff_c * loss_c[is_known],
        weight=weight[is_known] / loss_per_takeoff_c**2,
        is_margin=oem_margin_c is not None,
        loss_per_takeoff_c=loss_per_takeoff_c,
        scale_log_sd=scale_log_sd,
        cycles_per_day=cycles_per_day,
        cycles_per_exposure_day=scales.cycles_per_day,
        first_age_cycles=math.inf if math.isnan(first_age_cycles) else max(first_age_cycles, 0.0),
    )


def _select_oem_margins(history: EngineHistory, has_deviation: NDArray[np.bool_]) -> Floats | None:
    """Return the manufacturer's margins of `history`, or None if they are too few or too old to be fitted."""
    has_margin = np.isfinite(history.oem_margin_c)
    if not has_deviation.any():
        # Without a baseline every margin is the manufacturer's, also in rows from database revision 0001.
        new_margin_c = np.where(np.diff(history.margin_c, prepend=np.nan) == 0, np.nan, history.margin_c)
        return np.where(np.logical_or.accumulate(has_margin), history.oem_margin_c, new_margin_c)
    if has_margin.sum() <= MIN_OEM_READING_SHARE * has_deviation.sum():
        return None
    return (
        history.oem_margin_c
        if history.day[-1] - history.day[has_margin][-1] <= MAX_OEM_MARGIN_AGE_DAYS
        else None
    )


def _combine_deviations(history: EngineHistory, cruise_response: float) -> tuple[Floats, Floats]:
    """Return the weighted mean of the take-off and cruise deviations of `history`, and its weight."""
    channels = remove_spikes(history.takeoff_deviation_c), remove_spikes(history.cruise_deviation_c)
    secondary_c, primary_c = sorted(
        (channels[0], channels[1] / cruise_response), key=lambda values_c: int(np.isfinite(values_c).sum())
    )
    # Each phase has its own baseline, so the offset between them may change at any recorded work but a wash.
    work_days = [event.day for event in history.events if event.kind != "wash" and event.source == "recorded"]
    era_starts = sorted([*work_days, *history.bundle_change_days])
    eras, aligned_c = np.searchsorted(era_starts, history.day, "right"), np.full(len(history.day), np.nan)
    for era in np.unique(eras):
        has_primary, has_secondary = (np.isfinite(c) & (eras == era) for c in (primary_c, secondary_c))
        if has_primary.any() and has_secondary.any():
            expected_c = np.interp(
                history.day[has_secondary], history.day[has_primary], primary_c[has_primary]
            )
            offset_c = np.median(secondary_c[has_secondary] - expected_c)
            aligned_c[has_secondary] = secondary_c[has_secondary] - offset_c
    weights = np.stack([np.isfinite(c) / estimate_noise_sd_c(c) ** 2 for c in (primary_c, aligned_c)])
    weight = weights.sum(axis=0)
    with np.errstate(invalid="ignore"):
        loss_c = np.nansum(weights * [primary_c, aligned_c], axis=0) / weight
    if not weight.any():
        return loss_c, weight
    # The two phases of one flight share part of their noise, so the mean is noisier than its weights imply.
    return loss_c, weight / max(estimate_noise_sd_c(loss_c) ** 2 / np.mean(1 / weight[weight > 0]), 1.0)
