"""Corrects the readings for the bleed air that packs, anti-ice and bleed valves take.

Each demand is in per cent of core flow, relative to the standard state: packs at normal flow, anti-ice off
and bleed valves open. Its nominal effect comes from the influence coefficients. From the reports in which a
demand differs from the engine's first, scalar Kalman updates learn three corrections: a gain for the
aircraft, a gain for the engine, and a slope for each reading.
"""

import math

from enginewatch.models.compiled import Record, Records, kernel
from enginewatch.models.physics.gas_path import MAX_CHANNELS, TYPICAL_SHIFT_PCT
from enginewatch.models.physics.influence import ANTI_ICE_BLEED, BLEED_PCT, MAX_PACK_FLOW, PACKS_BLEED
from enginewatch.processors.schema.channels import BLEED_VALVE, ENGINE_ANTI_ICE, PACK
from enginewatch.processors.trend.records import AIRCRAFT, get_group_engines

PACKS, ANTI_ICE, VALVE = range(DEMAND_COUNT := 3)
AIRCRAFT_GAIN_SD, ENGINE_GAIN_SD = 0.7, 0.5
SLOPE_SD_PCT = 0.2 * abs(BLEED_PCT) + 0.12 * TYPICAL_SHIFT_PCT
DEMAND_RELATIVE_SD = 0.15  # the variation of a demand from flight to flight
FORGETTING_FACTOR = 0.995


@kernel
def reset_engine(state: Record, engine: int) -> None:
    """Discard what the `bleed` record `state` has learned about `engine`."""
    for k in range(DEMAND_COUNT):
        state.gain[engine + 1, k] = state.gain_variance_reduction[engine + 1, k] = 0.0
        for channel in range(MAX_CHANNELS):
            state.slope[engine, channel, k] = state.slope_variance_reduction[engine, channel, k] = 0.0


@kernel
def update_demands(track: Record, report: Record, rows: Records, measurement: Record) -> None:
    """Store the demands of `report` in `track`. An unreported pack flow keeps its last value."""
    state, engine_count, open_count = track.bleed, 0, 0.0
    if report.packs > 0 and not state.normal_packs:
        state.normal_packs = report.packs  # the unit is unknown, so the first flow defines normal
    if not math.isnan(report.packs):
        state.packs_excess = (
            min(report.packs / state.normal_packs, MAX_PACK_FLOW) if report.packs > 0 else 0.0
        ) - 1
    pack_count = 0.0
    for r in range(report.first_row, report.end_row):
        pack_count += _get_fraction(rows[r].readings[PACK], 1.0)
        engine_count, open_count = (
            engine_count + 1,
            open_count + _get_fraction(rows[r].readings[BLEED_VALVE], 1.0),
        )
    for engine in range(track.engine_count):
        if measurement.row[engine] < 0:
            continue
        readings = rows[measurement.row[engine]].readings
        # The engines whose valves are open also supply the share of the others.
        share = _get_fraction(readings[BLEED_VALVE], 1.0) * min(
            engine_count / max(open_count, 1e-9), MAX_PACK_FLOW
        )
        pack_flow = _get_fraction(readings[PACK], state.packs_excess + 1)
        if not math.isnan(readings[PACK]):  # a pack that is on makes up for one that is off
            pack_flow *= min(engine_count / max(pack_count, 1e-9), MAX_PACK_FLOW)
        state.demand[engine, PACKS] = PACKS_BLEED * (pack_flow - 1)
        state.demand[engine, ANTI_ICE] = ANTI_ICE_BLEED * _get_fraction(
            readings[ENGINE_ANTI_ICE], report.has_anti_ice + 0.0
        )
        state.demand[engine, VALVE] = PACKS_BLEED * pack_flow * (share - 1)
        if not track.engines.valid_report_count[engine]:
            for k in range(DEMAND_COUNT):
                state.first_demand[engine, k] = state.demand[engine, k]


@kernel
def _get_fraction(switch: float, default: float) -> float:
    return default if math.isnan(switch) else min(switch, 1.0)


@kernel
def compute_effect_pct(state: Record, engine: int, channel: int) -> float:
    """Return the effect of the latest demands in `state` on `channel` of `engine`."""
    effect_pct = 0.0
    for k in range(DEMAND_COUNT):
        learned_pct = BLEED_PCT[channel] * (state.gain[AIRCRAFT, k] + state.gain[engine + 1, k])
        effect_pct += BLEED_PCT[channel] * state.demand[engine, k]
        effect_pct += (learned_pct + state.slope[engine, channel, k]) * _get_offset(state, engine, k)
    return effect_pct


@kernel
def _get_offset(state: Record, engine: int, k: int) -> float:
    return float(state.demand[engine, k] - state.first_demand[engine, k])


@kernel
def _has_offset(track: Record, k: int) -> bool:
    has_offset = False
    for engine in range(track.engine_count):
        has_offset |= _get_offset(track.bleed, engine, k) != 0
    return has_offset


@kernel
def _get_gain_variance(state: Record, group: int, k: int) -> float:
    prior_sd = AIRCRAFT_GAIN_SD if group == AIRCRAFT else ENGINE_GAIN_SD
    return float(max(prior_sd**2 - state.gain_variance_reduction[group, k], 0.0))


@kernel
def _get_slope_variance(state: Record, engine: int, channel: int, k: int) -> float:
    return float(max(SLOPE_SD_PCT[channel] ** 2 - state.slope_variance_reduction[engine, channel, k], 0.0))


@kernel
def _get_gain_response(track: Record, i: int, k: int) -> float:
    """Return the derivative of measurement `i` by a gain of demand `k`."""
    return float(BLEED_PCT[i % track.channel_count] * _get_offset(track.bleed, i // track.channel_count, k))


@kernel
def add_uncertainty(track: Record, innovation: Record) -> None:
    """Add to the covariance of `innovation` the uncertainty of the corrections in `track`."""
    state, count = track.bleed, track.channel_count + 0
    for k in range(DEMAND_COUNT):
        if not _has_offset(track, k):
            continue
        for group in range(track.engine_count + 1):
            first, end = get_group_engines(track, group)
            variance = _get_gain_variance(state, group, k) + DEMAND_RELATIVE_SD**2
            for i in range(count * first, count * end):
                for j in range(count * first, count * end):
                    innovation.covariance[i, j] += (
                        variance * _get_gain_response(track, i, k) * _get_gain_response(track, j, k)
                    )
        for engine in range(track.engine_count):
            for channel in range(count):
                i = count * engine + channel
                innovation.covariance[i, i] += (
                    _get_slope_variance(state, engine, channel, k) * _get_offset(state, engine, k) ** 2
                )


@kernel
def learn_corrections(track: Record, innovation: Record) -> None:
    """Update the gains and slopes of `track` by `innovation`."""
    state, count = track.bleed, track.channel_count + 0
    for k in range(DEMAND_COUNT):
        if not _has_offset(track, k):
            continue
        for group in range(track.engine_count + 1):
            first, end = get_group_engines(track, group)
            variance, score, information = _get_gain_variance(state, group, k), 0.0, 0.0
            for i in range(count * first, count * end):
                response = _get_gain_response(track, i, k)
                score += response * innovation.weighted[i]
                for j in range(count * first, count * end):
                    information += response * innovation.precision[i, j] * _get_gain_response(track, j, k)
            state.gain[group, k] += variance * score
            state.gain_variance_reduction[group, k] = FORGETTING_FACTOR * (
                state.gain_variance_reduction[group, k] + variance**2 * information
            )
        for engine in range(track.engine_count):
            for channel in range(count):
                i = count * engine + channel
                leverage = _get_slope_variance(state, engine, channel, k) * _get_offset(state, engine, k)
                state.slope[engine, channel, k] += leverage * innovation.weighted[i]
                state.slope_variance_reduction[engine, channel, k] = FORGETTING_FACTOR * (
                    state.slope_variance_reduction[engine, channel, k]
                    + leverage**2 * innovation.precision[i, i]
                )
