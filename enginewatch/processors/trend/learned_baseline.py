"""Learns a baseline from an aircraft's own reports, for each channel that has no trained one.

    baseline = level + coefficients · (terms - mean terms)

The terms are those of `baseline.physical`, and the coefficients start at the similarity exponents. Recursive
least squares regresses the innovation that the sisters share on the terms. The terms are centred where the
filter has measured the engines' offsets, so a new coefficient moves no offset: the two-stage filter of
Friedland (1969). Each `covariance` is in units of its channel's noise variance.

On an aircraft that reports no Mach, or no altitude, those terms are NaN and have no effect. A channel that
`NEEDS_AIR_DATA` is then only compared between sisters: its baseline passes through each report.
"""

import math

import numpy as np

from enginewatch.models.baseline.physical import CONDITION_COUNT, SIMILARITY_PRIOR
from enginewatch.models.compiled import Floats, Record, Records, kernel
from enginewatch.models.physics.gas_path import (
    EGT,
    EPR,
    FUEL_FLOW,
    MAX_CHANNELS,
    N2,
    PS3,
    UNMEASURED_VARIANCE,
)
from enginewatch.processors.checks.diagnosis import get_triangle_index
from enginewatch.processors.trend.bleed import compute_effect_pct
from enginewatch.processors.trend.records import (
    COMMON,
    FLAG_BLEED,
    FLAG_LEARNED_BASELINE,
    FLAG_LOW_POWER,
    FLAG_NO_BASELINE,
    MACH,
    MIN_READING,
    OWN,
    POWER,
    PRESSURE,
    TAT,
    get_state_index,
    has_all_conditions,
)
from enginewatch.processors.trend.sources import get_absolute_reading

TERM_COUNT = CONDITION_COUNT + 1  # the conditions, then the square of the power setting
PRIOR_COEFFICIENTS = 100 * SIMILARITY_PRIOR[1 : TERM_COUNT + 1].T
NEEDS_AIR_DATA = np.isin(range(MAX_CHANNELS), (FUEL_FLOW, PS3, EPR))  # they follow the inlet pressure or Mach
MEMORY_REPORT_COUNT = 14  # about the number of reports over which the filter averages the common level
MIN_ENGINE_READING_COUNT = 3  # until then, a new engine's innovation is mostly its unknown offset
# With fewer reports, the baseline is too uncertain for scores, or for a change that no sister confirms.
MIN_REPORT_COUNT = 8

# The terms of one report, and the error that the coefficients add to its prediction.
WORKSPACE = np.dtype(
    [
        ("terms", "f8", TERM_COUNT),
        ("offsets", "f8", TERM_COUNT),
        ("gain", "f8", TERM_COUNT),
        ("bleed_sd", "f8"),  # engine anti-ice is often on with airframe anti-ice, which is not reported
        ("error_sd", "f8", MAX_CHANNELS),  # a multiple of the noise's
    ]
)


@kernel
def _get_term(row: Record, k: int) -> float:
    return float(row.conditions[k] if k < CONDITION_COUNT else row.conditions[0] ** 2)


@kernel
def _compute_offset(term: float, mean_term: float) -> float:
    return 0.0 if math.isnan(term) else term - mean_term


@kernel
def _count_missing_terms(terms: Floats) -> int:
    return int(math.isnan(terms[PRESSURE])) + int(math.isnan(terms[MACH]))


@kernel
def _compare_air_data(track: Record, row: Record) -> int:
    """Return how many more air data terms `row` has than the reports from which `track` has learned."""
    missing_count = _count_missing_terms(row.conditions)
    if track.filter.condition_report_count:
        return -missing_count
    for channel in range(track.channel_count):
        if track.learned.report_count[channel]:
            return _count_missing_terms(track.learned.mean_terms[channel]) - missing_count
    return 0


@kernel
def has_more_air_data(track: Record, row: Record) -> bool:
    """Return whether `row` has air data that the learned baseline of `track` has lacked."""
    return not math.isnan(row.conditions[TAT]) and _compare_air_data(track, row) > 0


@kernel
def _is_predictable(track: Record, model: Record, row: Record, result: Record) -> bool:
    """Return whether the baseline of `track` applies to the channels of `row` that have no trained one."""
    is_outside_model = (
        model.has_baseline and result.flags & FLAG_NO_BASELINE != 0 and has_all_conditions(row.conditions)
    )
    is_unusable = math.isnan(row.conditions[POWER]) or result.flags & FLAG_LOW_POWER != 0
    return not (is_outside_model or is_unusable or _compare_air_data(track, row) != 0)


@kernel
def _needs_sisters(terms: Floats, channel: int) -> bool:
    """Return whether `channel` cannot be predicted, because `terms` lack Mach."""
    return math.isnan(terms[MACH]) and NEEDS_AIR_DATA[channel]


@kernel
def lacks_air_data(track: Record) -> bool:
    """Return whether the baseline of `track` has been learned without Mach or altitude."""
    report_count = max(track.learned.report_count[EGT], track.learned.report_count[N2])
    return bool(report_count > 0 and not track.filter.condition_report_count)


@kernel
def _reset_coefficients(state: Record, model: Record, channel: int) -> None:
    """Set the coefficients of `channel` in the `learned` record `state` to the priors of `model`."""
    for k in range(TERM_COUNT):
        state.coefficients[channel, k] = PRIOR_COEFFICIENTS[channel, k]
        for j in range(k + 1):
            state.covariance[channel, get_triangle_index(k, j)] = model.learning.prior_variance[k] * (j == k)


@kernel
def _initialize_channel(
    track: Record, model: Record, report: Record, rows: Records, engines: int, channel: int
) -> bool:
    """Make the baseline of `channel` pass through the `engines` of `report`, which is a bit mask.

    Return False if too few of them have that channel and no trained baseline for it.
    """
    state, row_count = track.learned, 0
    for r in range(report.first_row, report.end_row):
        row = rows[r]
        reading = get_absolute_reading(row, track.source + 0, channel)
        if not (
            reading >= MIN_READING and engines >> row.engine & 1 and math.isnan(row.baseline_pct[channel])
        ):
            continue
        row_count += 1
        level_pct = 100 * math.log(reading) - compute_effect_pct(track.bleed, row.engine + 0, channel)
        if channel < track.channel_count and row.engine < track.engine_count:
            level_pct -= track.filter.mean[get_state_index(track, row.engine + 0, channel)]
        state.level[channel] = (state.level[channel] * (row_count - 1) + level_pct) / row_count
        for k in range(TERM_COUNT):
            total = state.mean_terms[channel, k] * (row_count - 1) if row_count > 1 else 0.0
            state.mean_terms[channel, k] = (total + _get_term(row, k)) / row_count
    if row_count:
        _reset_coefficients(state, model, channel)
    return row_count > int(_needs_sisters(state.mean_terms[channel], channel))


@kernel
def predict_rows(track: Record, model: Record, report: Record, rows: Records, results: Records) -> None:
    """Write each missing `baseline_pct` of the `rows` of `report`, and flag their `results`."""
    state, engines = track.learned, 0
    for r in range(report.first_row, report.end_row):
        engines |= _is_predictable(track, model, rows[r], results[r]) << rows[r].engine
    for channel in range(MAX_CHANNELS):
        if not (
            state.report_count[channel] or _initialize_channel(track, model, report, rows, engines, channel)
        ):
            continue
        for r in range(report.first_row, report.end_row):
            if engines >> rows[r].engine & 1 and math.isnan(rows[r].baseline_pct[channel]):
                value_pct = state.level[channel] + 0.0
                for k in range(TERM_COUNT):
                    offset = _compute_offset(_get_term(rows[r], k), state.mean_terms[channel, k] + 0.0)
                    value_pct += state.coefficients[channel, k] * offset
                rows[r].baseline_pct[channel] = value_pct
                results[r].learned_channels |= 1 << channel
                results[r].flags |= FLAG_LEARNED_BASELINE if results[r].flags & FLAG_NO_BASELINE else 0


@kernel
def _compute_leverage(state: Record, channel: int, workspace: Record) -> float:
    """Write covariance × offsets to the `gain` of `workspace`, and return offsets · gain."""
    leverage = 0.0
    for k in range(TERM_COUNT):
        total = 0.0
        for j in range(TERM_COUNT):
            total += (
                state.covariance[channel, get_triangle_index(max(k, j), min(k, j))] * workspace.offsets[j]
            )
        workspace.gain[k] = total
        leverage += total * workspace.offsets[k]
    return max(leverage, 0.0)


@kernel
def _compute_report_leverage(state: Record, model: Record, channel: int, workspace: Record) -> float:
    """Return the variance of the baseline at the `terms` of `workspace`, in units of the noise variance."""
    for k in range(TERM_COUNT):
        workspace.offsets[k] = _compute_offset(workspace.terms[k], state.mean_terms[channel, k] + 0.0)
    # Far from the usual power, a polynomial fails: handling bleed valves open, for example.
    misfit_sd = model.learning.extrapolation_sd * workspace.offsets[0] ** 4
    return float(_compute_leverage(state, channel, workspace) + misfit_sd**2 + workspace.bleed_sd**2)


@kernel
def _is_learning(measurement: Record, workspace: Record, channel: int) -> bool:
    return measurement.learned_channels >> channel & 1 != 0 and not _needs_sisters(workspace.terms, channel)


@kernel
def add_uncertainty(
    track: Record,
    model: Record,
    measurement: Record,
    rows: Records,
    results: Records,
    innovation: Record,
    workspace: Record,
) -> None:
    """Add the uncertainty of the coefficients to `innovation`, and the report's terms to `workspace`."""
    state, count, factors, row_count = track.learned, track.channel_count + 0, measurement.noise_factors, 0
    for k in range(TERM_COUNT):
        workspace.terms[k] = 0.0
    workspace.bleed_sd = 0.0
    for engine in range(track.engine_count):
        if measurement.row[engine] >= 0:
            row_count += 1
            if results[measurement.row[engine]].flags & FLAG_BLEED:
                workspace.bleed_sd = model.learning.bleed_sd
            for k in range(TERM_COUNT):
                term = _get_term(rows[measurement.reference_row[engine]], k)
                workspace.terms[k] += (term - workspace.terms[k]) / row_count
    for a in range(count):
        workspace.error_sd[a] = 0.0
        if _is_learning(measurement, workspace, a):
            workspace.error_sd[a] = math.sqrt(_compute_report_leverage(state, model, a, workspace))
    for a in range(count):
        for b in range(count):
            noise = model.noise.common[a, b] * factors[COMMON, a] * factors[COMMON, b]
            noise += model.noise.own[a, b] * factors[OWN, a] * factors[OWN, b] / row_count
            common = noise * workspace.error_sd[a] * workspace.error_sd[b]
            if a == b and _needs_sisters(workspace.terms, a):
                common = UNMEASURED_VARIANCE
            for engine in range(track.engine_count):
                for sister in range(track.engine_count):
                    innovation.covariance[count * engine + a, count * sister + b] += common
                # A difference in power between sisters adds the rest.
                if a == b and measurement.row[engine] >= 0 and measurement.learned_channels >> a & 1:
                    for k in range(TERM_COUNT):
                        term = _get_term(rows[measurement.reference_row[engine]], k)
                        workspace.offsets[k] = _compute_offset(term, workspace.terms[k])
                    if workspace.offsets[0]:
                        i = count * engine + a
                        innovation.covariance[i, i] += 2 * noise * _compute_leverage(state, a, workspace)


@kernel
def update_coefficients(
    track: Record,
    model: Record,
    measurement: Record,
    innovation: Record,
    correction: Floats,
    workspace: Record,
) -> None:
    """Learn from `innovation`, which moved the filter by `correction`, after `add_uncertainty`."""
    state = track.learned
    for channel in range(track.channel_count):
        error_pct = move_pct = 0.0
        engine_count, min_reading_count = 0, min(state.report_count[channel], MIN_ENGINE_READING_COUNT)
        for engine in range(track.engine_count):
            i = track.channel_count * engine + channel
            if measurement.is_present[i] and track.filter.reading_count[engine, channel] >= min_reading_count:
                engine_count, error_pct = engine_count + 1, error_pct + innovation.values[i]
                move_pct += correction[get_state_index(track, engine, channel)]
        if not (engine_count and _is_learning(measurement, workspace, channel)):
            continue
        error_pct, move_pct = error_pct / engine_count, move_pct / engine_count
        is_settling = state.report_count[channel] < MEMORY_REPORT_COUNT
        state.report_count[channel] += is_settling
        alpha, leverage = (
            1 / state.report_count[channel],
            _compute_report_leverage(state, model, channel, workspace),
        )
        variance = leverage + 1 / max(1 - alpha, 1e-9)
        level_change_pct = 0.0
        if is_settling:  # the filter's gain is too low while it cannot know that the coefficients improve
            level_change_pct = alpha * error_pct * (1 - leverage / variance) - move_pct
        for k in range(TERM_COUNT):
            state.coefficients[channel, k] += workspace.gain[k] * error_pct / variance
            level_change_pct += alpha * workspace.offsets[k] * state.coefficients[channel, k]
            state.mean_terms[channel, k] += alpha * workspace.offsets[k]
            for j in range(k + 1):
                state.covariance[channel, get_triangle_index(k, j)] -= (
                    workspace.gain[k] * workspace.gain[j] / variance
                )
            state.covariance[channel, get_triangle_index(k, k)] += model.learning.process_variance[k]
        state.level[channel] += level_change_pct


@kernel
def is_established(track: Record) -> bool:
    """Return whether some channel of `track` has enough reports for its baseline to be used alone."""
    report_count = 0
    for channel in range(track.channel_count):
        report_count = max(report_count, track.learned.report_count[channel])
    return report_count >= MIN_REPORT_COUNT
