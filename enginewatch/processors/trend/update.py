"""The trend kernel's main loop: applies each report to its track, in order."""

import math

import numpy as np

from enginewatch.models.baseline.physical import CONDITION_COUNT
from enginewatch.models.compiled import Record, Records, kernel
from enginewatch.models.components import MAX_COMPONENTS
from enginewatch.models.filters.ewma import update_ewma
from enginewatch.models.physics.atmosphere import ZERO_CELSIUS_K
from enginewatch.models.physics.gas_path import EGT, MAX_CHANNELS, MIN_CHANNELS
from enginewatch.processors.schema.outputs import CRUISE, TRENDED_PHASE_COUNT
from enginewatch.processors.schema.units import DAY_S
from enginewatch.processors.trend import (
    attribution,
    bleed,
    change_detection,
    change_events,
    drift,
    empirical_baseline,
    evidence,
    installation_check,
    installations,
    intermittent,
    learned_baseline,
    margin_drop,
    noise_adaptation,
    outliers,
    row_results,
    screening,
    sensor_faults,
    shift_estimation,
    source_change,
    state_estimator,
)
from enginewatch.processors.trend.packed_tracks import PackedTracks, pack_track, read_time_s, unpack_track
from enginewatch.processors.trend.records import (
    AIRCRAFT,
    EVENT_BUFFER,
    FLAG_OUTLIER,
    MAX_EVENTS_PER_REPORT,
    MAX_STATES,
    MEASUREMENT,
    SETTLING_REPORT_COUNT,
    get_state_index,
)
from enginewatch.processors.trend.sources import MARGIN_SOURCE, NO_SOURCE, OEM_SOURCES

NO_MODEL_CHANGE = -1
TRANSIENT_PHASE_THRESHOLD_FACTOR = 100.0  # outside cruise the engine is still warming up
DECISIVE_ODDS = 1e9  # above these odds, attribution is not deferred
DEVIATION_ALPHA = 0.3
MAX_IDLE_TRACK_S = 30 * DAY_S

# The intermediate values shared by the processing steps of one report.
SCRATCH = np.dtype(
    [
        ("measurement", MEASUREMENT),
        ("innovation", state_estimator.INNOVATION),
        ("estimate", attribution.ESTIMATE),
        ("correction", "f8", MAX_STATES),  # the change of the filter's mean in the update step
        ("events", EVENT_BUFFER),
        ("filter", state_estimator.WORKSPACE),
        ("detector", change_detection.WORKSPACE),
        ("learned", learned_baseline.WORKSPACE),
        ("empirical_sample", "f8", CONDITION_COUNT + MAX_CHANNELS),
    ],
    align=True,
)


@kernel
def update_tracks(
    reports: Records, rows: Records, start: int, models: Records, tracks: PackedTracks, unpacked: Records,
    scratches: Records, results: Records, shifts: Records, events: Records,
) -> tuple[int, int, int, bool]:  # fmt: skip
    """Apply `reports` from index `start` to `tracks`, and write `results`, `shifts` and `events`.

    `unpacked` is an array of one `TRACK`. Return the index of the first unprocessed report, the event count,
    a model index or `NO_MODEL_CHANGE`, and whether the caller must store `unpacked`. The loop stops early:

    - if `events` is full;
    - if that report's track, in `unpacked`, must first be rebased on the returned model;
    - if the previous report's track, in `unpacked`, could not be packed.
    """
    scratch, track, event_count = scratches[0], unpacked[0], 0
    buffer = scratch.events
    for index in range(start, len(reports)):
        if event_count + MAX_EVENTS_PER_REPORT > len(events):
            return index, event_count, NO_MODEL_CHANGE, False
        report = reports[index]
        if report.is_repeat:
            continue
        for r in range(report.first_row, report.end_row):
            row_results.initialize_result(rows[r], report.source, results[r])
        if report.phase >= TRENDED_PHASE_COUNT:
            continue
        unpack_track(tracks, report.track, unpacked)
        model_index = installations.select_model_index(models, report, rows)
        model = models[model_index]
        buffer.count, had_outlier = 0, track.outliers.run_length > 0
        source_change.update_source(track, model, report, rows, buffer)
        for r in range(report.first_row, report.end_row):
            results[r].source = track.source
        is_unchanged_source = model.source == track.source and not buffer.count
        if is_unchanged_source and installations.has_baseline_changed(track, model, models, report, rows):
            return index, event_count, model_index, True

        # A report with no source may still show that a sensor is lost.
        if model.source == track.source or report.source == NO_SOURCE:
            _apply_report(track, model, models, report, rows, scratch, results, shifts[index])
            if track.source == MARGIN_SOURCE:
                _finish_margin_report(track, report, tracks, had_outlier, results, buffer)
            for n in range(buffer.count):
                event = events[event_count + n]
                event.report, event.model = index, model_index
                _copy_event(buffer, n, event)
                event.is_sister_relative = scratch.measurement.is_sister_relative
                event.is_installation = track.changes.is_installation[event.group]
            event_count += buffer.count
        else:
            for r in range(report.first_row, report.end_row):
                row_results.clear_deviations(results[r])
        if not pack_track(tracks, report.track, unpacked):
            return index + 1, event_count, NO_MODEL_CHANGE, True
    return len(reports), event_count, NO_MODEL_CHANGE, False


@kernel
def _apply_report(
    track: Record, model: Record, models: Records, report: Record, rows: Records, scratch: Record,
    results: Records, shift: Record,
) -> None:  # fmt: skip
    measurement = scratch.measurement
    installations.update_installations(track, model, models, report, rows, results, scratch.estimate.shift)
    has_new_rows = screening.select_rows(track, report, rows, results, measurement)
    has_raw_readings = track.source not in OEM_SOURCES
    if has_new_rows and not measurement.is_supplement:
        sensor_faults.update_sensors(track, measurement, rows, results, scratch.events)
        if has_raw_readings:  # a manufacturer has already corrected for bleed
            bleed.update_demands(track, report, rows, measurement)
    if has_raw_readings and track.model_id == model.id:
        learned_baseline.predict_rows(track, model, report, rows, results)
    if has_new_rows and screening.select_references(track, rows, results, measurement):
        installations.extend_channels(track, model, screening.count_channels(track, rows, measurement))
        screening.build_measurement(track, rows, results, measurement)
        screening.update_units(track, model, measurement)
        _update_track(track, model, report, rows, scratch, results, shift)
    for r in range(report.first_row, report.end_row):
        row_results.write_trends(track, model, report, rows[r], results[r])


@kernel
def _finish_margin_report(
    track: Record, report: Record, tracks: PackedTracks, had_outlier: bool, results: Records, events: Record
) -> None:
    if had_outlier and not track.outliers.run_length:
        margin_drop.end_drops(track, events)
    # A plot of scores must not alternate between the trends of two sources.
    if report.other_track >= 0 and report.time_s < read_time_s(tracks, report.other_track) + MAX_IDLE_TRACK_S:
        for r in range(report.first_row, report.end_row):
            row_results.clear_deviations(results[r])


@kernel
def _copy_event(buffer: Record, n: int, event: Record) -> None:
    event.code, event.group, event.channel = buffer.keys[n, 0], buffer.keys[n, 1], buffer.keys[n, 2]
    for k in range(MAX_CHANNELS):
        event.values[k] = buffer.values[n, k]
    for k in range(MAX_COMPONENTS):
        event.fit.probability[k], event.fit.size[k] = buffer.probability[n, k], buffer.size[n, k]
        event.fit.hypothesis[k] = buffer.hypothesis[n, k]


@kernel
def _update_track(
    track: Record,
    model: Record,
    report: Record,
    rows: Records,
    scratch: Record,
    results: Records,
    shift: Record,
) -> None:
    measurement, estimate, events = scratch.measurement, scratch.estimate, scratch.events
    days = 0.0 if measurement.is_supplement else max(report.trend_time_s - track.time_s, 0.0) / DAY_S
    track.time_s = max(track.time_s, report.trend_time_s)
    if days > state_estimator.MAX_WEAR_DAYS:
        state_estimator.widen_after_gap(track, model, days - state_estimator.MAX_WEAR_DAYS)
        days = state_estimator.MAX_WEAR_DAYS
    state_estimator.predict_state(track, model, days)
    _compute_innovation(track, model, rows, scratch, results)
    outlier_log_odds, spike_index = outliers.compute_outlier_odds(track, measurement, scratch.innovation)
    is_outlier = outlier_log_odds > 0
    members = _detect_change(track, model, report, is_outlier, scratch)
    _correct_state(track, is_outlier, spike_index, scratch, results)
    if measurement.learned_channels:
        learned_baseline.update_coefficients(
            track, model, measurement, scratch.innovation, scratch.correction, scratch.learned
        )
    if track.empirical.settling_count and not measurement.is_sister_relative:
        empirical_baseline.correct_baseline_shift(track, model, scratch.correction, shift)

    if members:
        change_events.apply_jump(track, model, members, measurement.is_sister_relative, estimate, events)
        # Later corrections are part of this change, not of the baseline's error.
        if members == attribution.get_members(track, AIRCRAFT + 0):
            track.empirical.settling_count = 0
    if not measurement.is_supplement:
        empirical_baseline.update_empirical_baseline(
            track, model, measurement, rows, results, scratch.empirical_sample
        )
    for engine in range(track.engine_count):
        if measurement.row[engine] >= 0:
            _count_readings(
                track, measurement, rows[measurement.row[engine]], results[measurement.row[engine]]
            )
            drift.update_drift(track, model, engine, days, estimate.shift)
    installation_check.check_installations(track, model, measurement.is_sister_relative, estimate.shift)
    for group in range(track.engine_count + 1):
        is_measured = (
            not measurement.is_sister_relative if group == AIRCRAFT else measurement.row[group - 1] >= 0
        )
        if track.changes.status[group] and is_measured and (members or not measurement.is_supplement):
            change_events.update_change(
                track, model, group, days, measurement.is_sister_relative, estimate, events
            )
    shift_estimation.widen_after_jump(track, members, estimate.jump)


@kernel
def _compute_innovation(
    track: Record, model: Record, rows: Records, scratch: Record, results: Records
) -> None:
    """Compare the measurement in `scratch` with the prediction of `track`, and write each expected EGT."""
    measurement, innovation = scratch.measurement, scratch.innovation
    for engine in range(track.engine_count):
        if measurement.row[engine] >= 0:
            state_estimator.update_mean_conditions(
                track.filter, rows[measurement.row[engine]].conditions, not measurement.is_supplement,
                measurement.condition_offsets,
            )  # fmt: skip
            break
    state_estimator.predict_measurement(track, scratch.filter, innovation)
    noise_adaptation.compute_noise_factors(track, model, measurement.noise_factors)
    state_estimator.compute_innovation(track, model, measurement, innovation)
    bleed.add_uncertainty(track, innovation)
    if measurement.learned_channels:
        learned_baseline.add_uncertainty(
            track, model, measurement, rows, results, innovation, scratch.learned
        )
    for engine in range(track.engine_count):
        if measurement.row[engine] >= 0 and not measurement.is_supplement and track.source not in OEM_SOURCES:
            expected_pct = state_estimator.estimate_expected_egt_pct(
                track, measurement, innovation, engine, scratch.filter
            )
            expected_pct += bleed.compute_effect_pct(track.bleed, engine, EGT + 0)
            track.screening.last_expected_c[engine] = math.exp(expected_pct / 100) - ZERO_CELSIUS_K
            results[measurement.row[engine]].expected_c = track.screening.last_expected_c[engine]
    state_estimator.compute_mahalanobis_distance(
        measurement, track.channel_count * track.engine_count, innovation
    )


@kernel
def _detect_change(track: Record, model: Record, report: Record, is_outlier: bool, scratch: Record) -> int:
    """Add the innovation in `scratch` to the evidence of `track`. Return the members that changed, or 0."""
    measurement, innovation, estimate = scratch.measurement, scratch.innovation, scratch.estimate
    count = track.channel_count * track.engine_count
    if not measurement.is_supplement:  # a supplement's evidence replaces that of its first part
        evidence.add_slot(track)
        intermittent.count_report(track, scratch.events)
    evidence.store_report(track, innovation, 1.0)
    if not measurement.is_supplement:
        noise_adaptation.update_noise_estimate(track, model, measurement)
    is_persistent = outliers.update_outlier_run(track.outliers, count, innovation, is_outlier)
    is_repeated_outlier = is_outlier and track.outliers.run_length >= 2
    if is_outlier and not is_repeated_outlier:
        intermittent.add_excursion(track, model, measurement, estimate, scratch.events)
        if track.source == MARGIN_SOURCE:
            margin_drop.emit_drops(track, model, measurement, innovation, scratch.events)
    weight = evidence.compute_report_weight(
        measurement, count, innovation, is_outlier and not is_repeated_outlier
    )
    if weight < 1:
        evidence.store_report(track, innovation, weight)
    if is_outlier and not is_repeated_outlier:
        return 0

    threshold = model.odds_threshold * noise_adaptation.compute_threshold_multiplier(track.noise)
    threshold *= (track.channel_count / MIN_CHANNELS) ** model.threshold_exponent
    threshold *= 1.0 if report.phase == CRUISE else TRANSIENT_PHASE_THRESHOLD_FACTOR
    odds = change_detection.compute_odds(track, model, measurement, scratch.detector, estimate.window)
    if odds <= threshold and not is_persistent:
        return 0
    is_large = is_repeated_outlier and (weight < 0.5 or odds <= threshold)
    if is_large:  # a jump this large is best estimated from this report alone
        evidence.store_report(track, innovation, 1.0)
        estimate.window.last_slot, estimate.window.is_ramp = 0, False
    members = attribution.attribute_change(
        track, model, measurement, not is_persistent and odds < DECISIVE_ODDS, estimate
    )
    if is_large and not members:
        evidence.store_report(track, innovation, weight)
    return members


@kernel
def _correct_state(
    track: Record, is_outlier: bool, spike_index: int, scratch: Record, results: Records
) -> None:
    """Update the filter of `track` with the readings in `scratch` that are new and are not outliers."""
    measurement, innovation, correction = scratch.measurement, scratch.innovation, scratch.correction
    channel_count = track.channel_count + 0
    if is_outlier or measurement.is_supplement:
        for i in range(channel_count * track.engine_count):
            if is_outlier and measurement.is_present[i] and spike_index in (i, outliers.WHOLE_REPORT):
                measurement.is_present[i] = False
                results[measurement.row[i // channel_count]].flags |= FLAG_OUTLIER
            if measurement.used_channels[i // channel_count] >> (i % channel_count) & 1:
                measurement.is_present[i] = False
        state_estimator.compute_mahalanobis_distance(
            measurement, channel_count * track.engine_count, innovation
        )
    state_count = get_state_index(track, track.engine_count + 0, 0)
    for i in range(state_count):
        correction[i] = track.filter.mean[i]
    state_estimator.update_state(track, measurement, innovation, scratch.filter)
    bleed.learn_corrections(track, innovation)
    for i in range(state_count):
        correction[i] = track.filter.mean[i] - correction[i]
    evidence.record_absorption(track, correction)
    shift_estimation.rebase_references(track, measurement, correction)
    track.screening.accepts_supplement = not is_outlier


@kernel
def _count_readings(track: Record, measurement: Record, row: Record, result: Record) -> None:
    """Add the readings of `row` that updated the filter to the counts and the deviation EWMA of `track`."""
    engine, state, has_readings = row.engine, track.filter, False
    for channel in range(track.channel_count):
        i = track.channel_count * engine + channel
        if not measurement.is_present[i]:
            continue
        has_readings = True
        state.reading_count[engine, channel] = min(
            state.reading_count[engine, channel] + 1, drift.MAX_SETTLING_READING_COUNT
        )
        is_unlearned = measurement.learned_channels >> channel & 1 and not track.learned.report_count[channel]
        if not (measurement.is_sister_relative or is_unlearned):
            deviation_pct = measurement.reading_pct[i] - row.baseline_pct[channel]
            state.deviation_ewma[engine, channel] = update_ewma(
                state.deviation_ewma[engine, channel] + 0.0, deviation_pct, DEVIATION_ALPHA
            )
    if has_readings and not result.flags & FLAG_OUTLIER and not measurement.is_supplement:
        counts = track.engines.valid_report_count
        counts[engine] = min(counts[engine] + 1, SETTLING_REPORT_COUNT)
