"""Re-expresses a track relative to another baseline, from saved state alone.

One shift is added to every baseline offset in the track: the empirical baseline minus the new baseline, at
the aircraft's mean conditions. Predicted readings, differences between sisters, accumulated evidence and the
size of open changes are therefore unchanged. This code runs once per track and baseline change, so it is not
compiled.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from enginewatch.models.baseline.physical import CONDITION_COUNT, unscale_conditions
from enginewatch.models.bundle import Baseline
from enginewatch.models.compiled import Floats, Record, Records
from enginewatch.models.physics.atmosphere import ISA_SEA_LEVEL_K, ZERO_CELSIUS_K
from enginewatch.models.physics.gas_path import EGT, FUEL_FLOW, MAX_CHANNELS, MIN_CHANNELS, OFFSET_SD_PCT
from enginewatch.models.physics.influence import BLEED_PCT
from enginewatch.processors.schema.messages import MAX_ENGINES
from enginewatch.processors.trend import learned_baseline
from enginewatch.processors.trend.change_alerts import MIN_CONFIRMING_FUEL_PCT
from enginewatch.processors.trend.records import (
    AIRCRAFT,
    COMMON,
    OWN,
    SETTLING_REPORT_COUNT,
)
from enginewatch.processors.trend.sources import ABSOLUTE_OFFSETS, N1_SOURCE, POWER_SENSOR, SENSOR_OF_CHANNEL
from enginewatch.processors.trend.state import ChangeStatus
from enginewatch.processors.trend.update import NO_MODEL_CHANGE

# With fewer reports, the shift's error is large enough to resolve or raise an alert.
MIN_EXACT_REPORT_COUNT = 15
SHIFT_SETTLING_REPORT_COUNT = 12  # the reports that the filter needs to estimate the shift's error
MAX_EXTRAPOLATION_FRACTION = 0.25  # a fraction of the baseline's range in each condition
MIN_CONDITION_VARIANCE = 1e-5
MIN_SLOPE_CHI_SQUARED = 3.0 * CONDITION_COUNT  # noise alone exceeds this value with probability 2%
UNKNOWN_NOISE_REPORT_COUNT = 15  # the weight of a noise estimate whose scale was not recorded

Indexes = NDArray[np.intp]


@dataclass(slots=True)
class EmpiricalBaseline:
    """The statistics of readings minus offsets, from `empirical_baseline.update_empirical_baseline`."""

    report_count: int
    mean: Floats  # conditions, then channels; NaN if unknown
    covariance: Floats  # the covariance of the conditions with each element of `mean`
    engines: Indexes  # the engines whose readings are averaged
    extra_variance: Floats  # the variance of each channel's mean, in addition to measurement noise


def change_baseline(
    track: Record, model_index: int, rows: Records, models: Records, baselines: Sequence[Baseline | None]
) -> Floats:
    """Rebase `track` on `models[model_index]`, and return each engine's trend shifts, in trend units.

    `rows` are the rows of the first report under that model. `baselines` is indexed like `models`.
    """
    model, engine_count = models[model_index], int(track["engine_count"])
    own_ids = track["engines"]["own_model_id"][:engine_count]
    had_own_baseline, old_ids = own_ids != 0, np.where(own_ids, own_ids, track["model_id"])
    # An engine that has its own baseline and is absent from `rows` is not modified.
    new_indexes = np.where(had_own_baseline, NO_MODEL_CHANGE, model_index)
    for row in rows[(rows["installation"] > 0) & (rows["engine"] < engine_count)]:
        is_own = models["id"][row["trend_model"]] not in (0, model["id"])
        new_indexes[row["engine"]] = row["trend_model"] if is_own else model_index
        own_ids[row["engine"]] = models["id"][row["trend_model"]] if is_own else 0
    is_changed = (new_indexes != NO_MODEL_CHANGE) & (models["id"][new_indexes] != old_ids)

    trend_shifts, track_empirical = np.zeros((engine_count, MIN_CHANNELS)), None
    for index, had_own in sorted(
        set(zip(new_indexes[is_changed], had_own_baseline[is_changed], strict=True))
    ):
        engines = np.flatnonzero(is_changed & (new_indexes == index) & (had_own_baseline == had_own))
        follows_track = index == model_index and not had_own
        if follows_track and track["empirical"]["report_count"]:
            empirical = _read_empirical_baseline(track, engines)
        else:
            empirical = _reconstruct_last_report(track, models[index], engines)
        if baseline := baselines[index]:
            trend_shifts[engines] = _shift_engines(track, models[index], baseline, engines, empirical)
        if follows_track and np.isfinite(empirical.mean[CONDITION_COUNT:]).any():
            track_empirical = empirical
    if track["model_id"] == model["id"]:
        return trend_shifts
    track["empirical"]["report_count"] = track_empirical.report_count if track_empirical else 0
    if track_empirical:
        track["empirical"]["mean"][: len(track_empirical.mean)] = track_empirical.mean
        track["empirical"]["covariance"][:, : len(track_empirical.mean)] = track_empirical.covariance
    _rescale_noise_estimate(track, model)
    track["model_id"], track["learned"]["report_count"] = model["id"], 0
    if track_empirical and not model["has_baseline"]:
        _start_learned_baseline(track, model, track_empirical)
    return trend_shifts


def _start_learned_baseline(track: Record, model: Record, empirical: EmpiricalBaseline) -> None:
    """Make the learned baseline of `track` pass through the mean of `empirical`, so that no offset moves."""
    state, conditions = track["learned"], empirical.mean[:CONDITION_COUNT]
    for channel in np.flatnonzero(np.isfinite(empirical.mean[CONDITION_COUNT:])).tolist():
        state["report_count"][channel] = min(empirical.report_count, learned_baseline.MEMORY_REPORT_COUNT)
        state["level"][channel] = empirical.mean[CONDITION_COUNT + channel]
        state["mean_terms"][channel] = *conditions, conditions[0] ** 2 + empirical.covariance[0, 0]
        state["coefficients"][channel] = learned_baseline.PRIOR_COEFFICIENTS[channel]
        prior = np.diag(model["learning"]["prior_variance"])
        state["covariance"][channel] = prior[np.tril_indices(len(prior))]


def _get_offset_indexes(track: Record, engines: Indexes) -> Indexes:
    count = int(track["channel_count"])
    return (count + 1) * engines[:, None] + np.arange(count)


def _compute_mean_noise(model: Record, count: int, engine_count: int) -> Floats:
    """Return the noise covariance of the mean of `engine_count` engines, in the first `count` channels."""
    return np.asarray(model["noise"]["common"] + model["noise"]["own"] / engine_count)[:count, :count]


def _read_empirical_baseline(track: Record, engines: Indexes) -> EmpiricalBaseline:
    count = int(track["channel_count"])
    observed = engines[track["engines"]["valid_report_count"][engines] > 0]
    return EmpiricalBaseline(
        int(track["empirical"]["report_count"]),
        track["empirical"]["mean"][: CONDITION_COUNT + count].astype(float),
        track["empirical"]["covariance"][:, : CONDITION_COUNT + count].astype(float),
        observed if len(observed) else engines,
        np.zeros(count),
    )


def _reconstruct_last_report(track: Record, model: Record, engines: Indexes) -> EmpiricalBaseline:
    """Return a one-report empirical baseline for `engines`, from the last readings in `track["sensors"]`."""
    count = int(track["channel_count"])
    mean = np.full(CONDITION_COUNT + count, np.nan)
    result = EmpiricalBaseline(1, mean, np.zeros((CONDITION_COUNT, len(mean))), engines, np.zeros(count))
    is_current = (track["sensors"]["missing_count"][engines] == 0) & (
        track["sensors"]["stuck_count"][engines] == 0
    )
    readings = np.where(is_current, track["sensors"]["last_reading"][engines].astype(float), np.nan)
    is_latest = (
        track["screening"]["last_report_s"][engines]
        == track["screening"]["last_report_s"][: track["engine_count"]].max()
    )
    is_latest &= np.isfinite(readings[:, POWER_SENSOR]) & (track["source"] == N1_SOURCE)
    if track["air_data"]["missing_count"] or track["air_data"]["stuck_count"] or not is_latest.any():
        return result
    result.engines, readings = engines[is_latest], readings[is_latest]
    corrected_n1_pct = readings[:, POWER_SENSOR].mean() / np.exp(track["air_data"]["last_tat"] / 20)
    # Mach is not saved, so its mean is used. At a given total temperature and pressure it has little effect.
    usual_mach = track["filter"]["mean_conditions"][-1]
    mean[:CONDITION_COUNT] = (
        (corrected_n1_pct - 90) / 10,
        track["air_data"]["last_tat"],
        track["air_data"]["last_pressure"],
        usual_mach,
    )
    readings = readings[:, SENSOR_OF_CHANNEL[:count]] + ABSOLUTE_OFFSETS[N1_SOURCE, :count]
    readings_pct = 100 * np.log(np.where(readings > 0, readings, np.nan))
    offsets_pct = track["filter"]["mean"][_get_offset_indexes(track, result.engines)]

    # The report's innovation is subtracted, because it may be the start of a fault.
    innovations_pct = np.zeros_like(offsets_pct)
    if track["outliers"]["run_length"]:
        innovations = track["outliers"]["last_innovation"][: MAX_ENGINES * count].reshape(-1, count)[
            result.engines
        ]
        innovations_pct = 100 * np.log1p(np.maximum(innovations / 100 / np.exp(offsets_pct / 100), -0.99))
        if not track["model_id"]:  # without a baseline, the common component of an innovation is unknown
            above_coolest_pct = innovations_pct - innovations_pct[innovations_pct[:, EGT].argmin()]
            # Assume an EGT rise, as `compute_hazard_rate` does.
            if above_coolest_pct[:, FUEL_FLOW].max() > MIN_CONFIRMING_FUEL_PCT:
                innovations_pct = above_coolest_pct
            else:
                result.extra_variance = (innovations_pct**2).max(axis=0)
    elif not (
        (track["changes"]["status"] != ChangeStatus.NONE) & (track["changes"]["reports_since_jump"] <= 1)
    ).any():
        noise = _compute_mean_noise(model, count, len(result.engines))
        normalized = (
            track["noise"]["last_residual"][AIRCRAFT, :count] if track["model_id"] else np.zeros(count)
        )
        innovations_pct += noise @ (normalized * np.sqrt(np.diag(np.linalg.inv(noise))))
        # Bleed inflates the measurement noise, so its effect is estimated from the expected EGT instead.
        expected_k = track["screening"]["last_expected_c"][result.engines] + ZERO_CELSIUS_K
        bleed_fraction = np.nan_to_num(100 * np.log(readings[:, EGT] / expected_k).mean() / BLEED_PCT[EGT])
        result.extra_variance = (bleed_fraction * BLEED_PCT[:count]) ** 2
    values_pct = np.ma.masked_invalid(readings_pct - offsets_pct - innovations_pct)
    mean[CONDITION_COUNT:] = values_pct.mean(axis=0).filled(np.nan)
    return result


def _linearize_baseline(
    baseline: Baseline, mean: Floats, covariance: Floats, count: int
) -> tuple[Floats, Floats]:
    """Return the mean of `baseline` in pct and its covariance with the conditions (unscented transform)."""
    lowest, highest = np.array(baseline.lowest), np.array(baseline.highest)
    tolerance = MAX_EXTRAPOLATION_FRACTION * (highest - lowest)
    if not ((lowest - tolerance <= mean) & (mean <= highest + tolerance)).all():
        return np.full(count, np.nan), np.zeros((CONDITION_COUNT, count))
    variances, axes = np.linalg.eigh(covariance)
    steps = (axes * np.sqrt(CONDITION_COUNT * np.maximum(variances, 0.0))).T
    departures = np.concatenate([steps, -steps])
    corrected_n1_pct, tat_c, altitude_ft, mach = unscale_conditions(mean + departures)
    n1_pct = corrected_n1_pct * np.sqrt((tat_c + ZERO_CELSIUS_K) / ISA_SEA_LEVEL_K)
    predicted = baseline.predict(np.column_stack([n1_pct, tat_c, altitude_ft, mach]), mean + departures)
    padding = ((0, 0), (0, MAX_CHANNELS - predicted.shape[1]))
    values_pct = 100 * np.pad(predicted, padding, constant_values=np.nan)[:, :count]
    mean_pct = values_pct.mean(axis=0)
    return mean_pct, departures.T @ (values_pct - mean_pct) / len(departures)


def _shift_engines(
    track: Record, model: Record, baseline: Baseline, engines: Indexes, empirical: EmpiricalBaseline
) -> Floats:
    """Rebase `engines` and `empirical` on `baseline`, and return the engines' trend shifts."""
    conditions, condition_covariance = (
        empirical.mean[:CONDITION_COUNT],
        empirical.covariance[:, :CONDITION_COUNT],
    )
    count = int(track["channel_count"])
    baseline_pct, baseline_covariance = _linearize_baseline(baseline, conditions, condition_covariance, count)
    noise = _compute_mean_noise(model, count, len(empirical.engines))
    error_covariance = noise / empirical.report_count + np.diag(empirical.extra_variance)

    # The sisters' common slope is the regression slope of the new baseline's residuals, if significant.
    residual_covariance = np.nan_to_num(empirical.covariance[:, CONDITION_COUNT:] - baseline_covariance)
    residual_covariance[:, np.isnan(baseline_pct)] = 0.0
    regularized = condition_covariance + MIN_CONDITION_VARIANCE * np.eye(CONDITION_COUNT)
    slopes = np.linalg.solve(regularized, residual_covariance)
    chi_squared = empirical.report_count * (slopes * residual_covariance).sum(axis=0) / np.diag(noise)
    slopes *= chi_squared > MIN_SLOPE_CHI_SQUARED
    track["filter"]["slope"][engines, :count] += slopes.T - track["filter"]["slope"][engines, :count].mean(
        axis=0
    )

    indexes = _get_offset_indexes(track, engines)
    offsets_pct = track["filter"]["mean"][indexes]
    shift_pct = (
        empirical.mean[CONDITION_COUNT:]
        - baseline_pct
        + (track["filter"]["mean_conditions"] - conditions) @ slopes
    )
    is_unknown = np.isnan(shift_pct)
    shift_pct[is_unknown] = -offsets_pct.mean(axis=0)[is_unknown]
    error_covariance += np.diag(np.where(is_unknown, OFFSET_SD_PCT[:count] ** 2, 0.0))
    empirical.mean[CONDITION_COUNT:] -= shift_pct
    empirical.mean[CONDITION_COUNT:][is_unknown] = np.nan

    track["filter"]["mean"][indexes] += shift_pct
    for values in (
        track["filter"]["deviation_ewma"],
        track["drift"]["anchor"],
        track["changes"]["removed_reference"],
        track["engines"]["previous_level"],
    ):
        values[engines, :count] += shift_pct
    track["changes"]["reference"][engines + 1, :count] += shift_pct
    track["changes"]["reference"][AIRCRAFT, :count] += shift_pct * len(engines) / track["engine_count"]

    covariance, had_baseline = track["filter"]["covariance"], track["noise"]["report_count"][COMMON] > 0
    if not had_baseline:  # the common level was never observed, so the empirical baseline defines it
        projection = np.eye(len(covariance))
        for source in _get_offset_indexes(track, empirical.engines):
            projection[indexes, source] -= 1 / len(empirical.engines)
        covariance[:] = projection @ covariance @ projection.T
    covariance[np.ix_(indexes.ravel(), indexes.ravel())] += np.tile(error_covariance, (len(engines),) * 2)
    unknown_egt = is_unknown[EGT]
    if unknown_egt or not had_baseline or empirical.report_count < MIN_EXACT_REPORT_COUNT:
        if len(engines) == track["engine_count"]:
            track["empirical"]["settling_count"] = SHIFT_SETTLING_REPORT_COUNT
        else:
            track["changes"]["rebasing_count"][[AIRCRAFT, *(engines + 1)]] = SETTLING_REPORT_COUNT

    trend_shifts = 100 * np.exp(offsets_pct / 100) * np.expm1(shift_pct / 100)
    baseline_k = model["diagnosis"]["typical_egt_k"] if unknown_egt else np.exp(baseline_pct[EGT] / 100)
    trend_shifts[:, EGT] = baseline_k * np.expm1(shift_pct[EGT] / 100)
    return np.asarray(trend_shifts[:, :MIN_CHANNELS])


def _rescale_noise_estimate(track: Record, model: Record) -> None:
    """Rescale `excess_variance` to the noise of `model`, preserving the absolute variance."""
    count = int(track["channel_count"])
    for part, name in ((COMMON, "common"), (OWN, "own")):
        old_variance = track["noise"]["model_variance"][part, :count]
        new_variance = np.diag(model["noise"][name])[:count]
        if not old_variance.all():
            track["noise"]["report_count"][part] = min(
                track["noise"]["report_count"][part], UNKNOWN_NOISE_REPORT_COUNT
            )
        elif track["noise"]["report_count"][part]:
            track["noise"]["excess_variance"][part, :count] = (
                1 + track["noise"]["excess_variance"][part, :count]
            ) * old_variance / new_variance - 1
        track["noise"]["model_variance"][part, :count] = new_variance
