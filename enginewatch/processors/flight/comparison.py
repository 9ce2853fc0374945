"""Runs one comparison of an aircraft's engines: conditions, innovations, decisions and learning.

`engines[first + e]` is the state of engine `e`, and `units[e]` is its workspace.
"""

import math

from enginewatch.models.compiled import Record, Records, inline_kernel
from enginewatch.processors.flight import divergence, mechanical, regression, sisters, summary
from enginewatch.processors.flight.conditions import COMMON, update_conditions
from enginewatch.processors.flight.records import ALL_ENGINES
from enginewatch.processors.schema.channels import EGT, GAS_PATH_CHANNEL_COUNT, SENSOR_CHANNEL_COUNT


@inline_kernel
def compare_engines(
    flight: Record, engines: Records, first: int, models: Records, installed: Record, sample: Record,
    conditions: Record, units: Records, output: Record,
) -> None:  # fmt: skip
    """Compare `engines` at `sample`, with the `models` in `installed`. Append events to `output`."""
    count = conditions.engine_count = flight.engine_count
    shared_model = models[installed.shared_model]
    has_power = update_conditions(flight.conditions, engines, first, sample, conditions, units)
    if has_power:
        sisters.compute_innovations(flight, engines, first, shared_model, conditions, units)
    else:  # only a collapse of oil pressure can be detected
        conditions.n1_pct, conditions.transient_bin = 0.0, regression.STRONG
        for e in range(count):
            for k in range(SENSOR_CHANNEL_COUNT):
                units[e].innovation[k] = math.nan

    has_suspect = False
    for e in range(count):
        engine, unit, model = engines[first + e], units[e], models[installed.model[e]]
        has_suspect |= sisters.is_suspect(unit, EGT + 0)
        # An engine with an open shift is likelier to move than its sister. Otherwise a rise is likelier.
        is_likelier = engine.divergence.sign != 0 or (
            unit.innovation[EGT] > 0 and not unit.has_shifted_reference
        )
        is_responsible = sisters.is_responsible(flight.sisters, e, EGT + 0, is_likelier, count, units)
        _judge_gas_path(engine.divergence, unit, e, is_responsible, model, conditions, output)
        for k in range(GAS_PATH_CHANNEL_COUNT, SENSOR_CHANNEL_COUNT):
            is_likelier = model.mechanical_thresholds[k] * unit.innovation[k] > 0
            is_responsible = sisters.is_suspect(unit, k) and sisters.is_responsible(
                flight.sisters, e, k, is_likelier, count, units
            )
            level = flight.sisters.regression.coefficients[k, regression.LEVEL] + 0.0
            mechanical.update_mechanical(engine, unit, e, k, is_responsible, level, model, conditions, output)
    if not has_power:
        return
    # One engine's fault also moves the mean.
    if conditions.has_air_data and not has_suspect:
        _judge_gas_path(
            flight.divergence, units[COMMON], ALL_ENGINES + 0, True, shared_model, conditions, output
        )
    summary.add_steady_levels(flight, engines, first, conditions, units)
    sisters.learn_readings(flight, engines, first, conditions, units)


@inline_kernel
def _judge_gas_path(
    state: Record, unit: Record, e: int, is_responsible: bool, model: Record, conditions: Record,
    output: Record,
) -> None:  # fmt: skip
    if state.sign:
        divergence.track_shift(state, unit, e, is_responsible, model, conditions, output)
    else:
        divergence.detect_shift(state, unit, e, is_responsible, model, conditions, output)
