"""The health kernel's main loop: applies each row, in order, to its engine's margin filter and classifier."""

import math

import numpy as np
from numpy.typing import NDArray

from enginewatch.models.compiled import Floats, Record, Records, kernel
from enginewatch.models.health.model import SAFE, UNLABELLED
from enginewatch.models.margin import compute_oat_limit_c
from enginewatch.processors.health import bundle_change, classification, margin_filter, records
from enginewatch.processors.health.records import OEM_SCALE_ID, MarginLevel, ReadingStatus
from enginewatch.processors.health.takeoff_margins import NO_CURVE_PLAN
from enginewatch.processors.mechanical.flight_clock import SAME_TAKEOFF_S
from enginewatch.processors.schema.channels import FUEL_FLOW
from enginewatch.processors.schema.health import HAS_UNRELIABLE_FUEL_FLOW, HAS_UNRELIABLE_READINGS
from enginewatch.processors.schema.messages import MAX_ENGINES
from enginewatch.processors.schema.outputs import CRUISE, PHASE_COUNT
from enginewatch.processors.schema.units import DAY_S
from enginewatch.processors.trend.records import (
    FLAG_BLEED,
    FLAG_LATE,
    FLAG_LOW_POWER,
    FLAG_NO_BASELINE,
    FLAG_SAME_MOMENT,
)

UNTRENDED_FLAGS = FLAG_LATE | FLAG_SAME_MOMENT | FLAG_LOW_POWER | FLAG_NO_BASELINE
# The index of an unsaved scratch state, used for rows of a removed engine.
SPARE_POSITION = MAX_ENGINES


@kernel
def update_health(
    reports: Records, rows: Records, trend_rows: Records, trend_shifts: Records, flag_changes: Records,
    models: Records, readings: Records, states: Records, results: Records, details: NDArray[np.int64],
    scratch: Floats,
) -> None:  # fmt: skip
    """Apply `reports` to `states`, and write `results` (one per row) and `details` (one per reading).

    `flag_changes` and `readings` are in report order. Each reading's status is updated.
    """
    change = reading = 0
    for index in range(len(reports) + 1):
        while change < len(flag_changes) and flag_changes[change].report <= index:
            for engine in range(MAX_ENGINES):
                states[flag_changes[change].slot, engine].alert_flags = flag_changes[change].flags[engine]
            change += 1
        if index == len(reports):
            break
        report = reports[index]
        if trend_shifts[index].is_set:
            for engine in range(MAX_ENGINES):
                bundle_change.shift_trends(
                    states[report.slot, engine], report.phase, trend_shifts[index].values[engine]
                )
        if report.is_repeat or report.is_supplement:
            continue
        for r in range(report.first_row, report.end_row):
            row, trend, result = rows[r], trend_rows[r], results[r]
            model = models[row.model // PHASE_COUNT]
            state = states[report.slot, row.engine if row.installation else SPARE_POSITION]
            if state.installation != row.installation or not row.installation:
                _reset_engine(state, row.installation)
            if state.classifier.model_id != model.id and state.classifier.health_class == SAFE:
                state.classifier.health_class = UNLABELLED  # discards the previous bundle's `safe` result
            if state.margin.time_s < row.replacement_s:
                state.margin.reading_count = 0
            while reading < len(readings) and readings[reading].row < r:
                reading += 1
            if reading < len(readings) and readings[reading].row == r:
                _apply_reading(state, model, report.time_s, row, trend, readings[reading], result)
                is_measured = margin_filter.has_margin(state.margin, model, report.time_s)
                _write_details(state.margin, is_measured, readings[reading], details, reading)
            if report.phase == CRUISE and row.installation and not trend.flags & UNTRENDED_FLAGS:
                classification.update_classifier(state, model, report.time_s, scratch, result)
            classification.classify_health(state, model, report.time_s, result)
            classification.estimate_remaining_life(state, model, report.time_s, result)

        engine_count, best_level = 0, MarginLevel.CERTAINLY_EXHAUSTED.value
        for engine in range(MAX_ENGINES):
            if states[report.slot, engine].installation:
                engine_count, best_level = (
                    engine_count + 1,
                    min(best_level, states[report.slot, engine].margin_level),
                )
        if engine_count > 1 and best_level != states[report.slot, 0].aircraft_margin_level:
            states[report.slot, 0].aircraft_margin_level = results[report.first_row].aircraft_margin_level = (
                best_level
            )
            results[report.first_row].changes |= records.ALL_MARGINS_CHANGED


@kernel
def assess_states(
    states: Records, models: Records, profiles: NDArray[np.intp], times_s: Floats, results: Records
) -> None:
    """Write to `results` the health of `states` at `times_s`.

    `states` is not modified. `profiles` contains indexes into `models`.
    """
    for n in range(len(states)):
        classification.classify_health(states[n], models[profiles[n]], times_s[n], results[n])
        classification.estimate_remaining_life(states[n], models[profiles[n]], times_s[n], results[n])


@kernel
def _reset_engine(state: Record, installation: int) -> None:
    state.installation, state.margin_level, state.margin.reading_count = (
        installation,
        MarginLevel.NORMAL.value,
        0,
    )
    classifier = state.classifier
    classifier.memory.readings, classifier.health_class, classifier.cruise_s = 0, UNLABELLED, -math.inf
    classifier.alerted_class = classifier.held_class = SAFE
    classifier.safe_count = 0
    for channel in range(records.OPTIONAL_CHANNEL_COUNT):
        classifier.optional_memory.readings[channel] = 0


@kernel
def _apply_reading(
    state: Record, model: Record, time_s: float, row: Record, trend: Record, reading: Record, result: Record
) -> None:
    margin, is_projected = state.margin, reading.scale_id != OEM_SCALE_ID
    if (
        reading.status == ReadingStatus.UNSUPPORTED.value
        and margin.scale_id != OEM_SCALE_ID
        and time_s > margin.time_s
    ):
        if reading.plan == NO_CURVE_PLAN:
            margin.is_suspended = margin.reading_count > 0
        else:
            margin.reading_count = 0  # the stored margin used limits that no longer apply to this engine
    if reading.status != ReadingStatus.USED.value:
        return
    min_interval_s = SAME_TAKEOFF_S if is_projected else 0.0
    if not row.installation or (margin.reading_count and time_s <= margin.time_s + min_interval_s):
        reading.status = ReadingStatus.NOT_NEW.value
    elif state.alert_flags & HAS_UNRELIABLE_READINGS:
        reading.status = ReadingStatus.UNRELIABLE.value
    elif is_projected and margin.scale_id == OEM_SCALE_ID and margin_filter.has_margin(margin, model, time_s):
        reading.status = ReadingStatus.SUPERSEDED_BY_OEM.value
    else:
        fuel_trend_pct = math.nan if state.alert_flags & HAS_UNRELIABLE_FUEL_FLOW else trend.trend[FUEL_FLOW]
        has_bleed = is_projected and trend.flags & FLAG_BLEED != 0
        bundle_change.apply_thrust_curve(margin, reading, row)
        reading.status = margin_filter.update_margin(
            margin, reading, time_s, row.repair_s, fuel_trend_pct, has_bleed
        )
        level = margin_filter.classify_margin(margin, state.margin_level + 0, model.low_margin_c)
        if level != state.margin_level:
            state.margin_level = level
            result.changes |= records.MARGIN_CHANGED


@kernel
def _write_details(
    margin: Record, is_measured: bool, reading: Record, details: NDArray[np.int64], n: int
) -> None:
    details[records.PLAN, n], details[records.STATUS, n] = reading.plan, reading.status
    if not is_measured:
        return
    margin_c = margin.margin_c + 0.0
    details[records.LOW_C, n] = round(margin_c - margin.half_interval_c)
    details[records.HIGH_C, n] = round(margin_c + margin.half_interval_c)
    if math.isnan(reading.reference_c):
        details[records.SINCE_DAY, n] = margin.first_s // DAY_S
        details[records.LOSS_C, n] = round(margin_filter.compute_margin_loss_c(margin))
    else:
        details[records.SINCE_DAY, n] = records.SINCE_REFERENCE
        details[records.LOSS_C, n] = round(reading.reference_c - margin_c)
    if reading.scale_id == margin.scale_id and reading.exponent:
        details[records.OAT_C, n] = round(
            compute_oat_limit_c(margin_c, reading.redline_c, reading.corner_c, reading.exponent)
        )
    if not math.isnan(margin.exhaustion_s[0]):
        for k in range(3):
            details[records.EXHAUSTION_DAY + k, n] = margin.exhaustion_s[k] // DAY_S
