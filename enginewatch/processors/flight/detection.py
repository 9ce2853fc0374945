"""The second pass over frames: runs every detector on every engine, in sample order."""

import math
from typing import NamedTuple

import numpy as np

from enginewatch.models.compiled import Floats, Record, Records, inline_kernel
from enginewatch.processors.flight import (
    conditions,
    exceedances,
    filtering,
    run_state,
    sensors,
    sisters,
    summary,
    summary_trend,
)
from enginewatch.processors.flight.comparison import compare_engines
from enginewatch.processors.flight.preprocessing import PreprocessedFrames, get_value
from enginewatch.processors.flight.records import (
    AGE_INDEX,
    AIR_ROW_COUNT,
    DEVIATION,
    EVENT,
    EVENT_VALUE_COUNT,
    FLAG_LATE,
    FLAG_OVERLAP,
    NO_PHASE,
    OUTPUT_COUNT,
    PHASE_LATE,
    SAMPLE_INPUT,
    SAMPLE_OUTPUT,
)
from enginewatch.processors.flight.state import ENGINE, INITIAL_ENGINE, NEW_FLIGHT_GAP_S, unpack_records
from enginewatch.processors.schema.channels import CHANNEL_COUNT, GAS_PATH_CHANNEL_COUNT, SENSOR_CHANNEL_COUNT
from enginewatch.processors.schema.health import HAS_CRITICAL_GAS_PATH_FAULT, HAS_GAS_PATH_FAULT, HAS_WARNING
from enginewatch.processors.schema.messages import MAX_ENGINES
from enginewatch.processors.schema.outputs import GROUND

INITIAL_EVENT_CAPACITY = 256
UNIT_COUNT = conditions.COMMON + 1
MAX_STEP_S = 10.0  # the longest interval that one sample represents

# The installations and models of one frame. Arrays are indexed by position - 1.
FRAME_ENGINES = np.dtype(
    [
        ("is_repeat", "?"),
        ("installation", "i8", MAX_ENGINES),  # the installation number plus 1
        ("model", "i8", MAX_ENGINES),
        ("shared_model", "i8"),  # the model for what concerns all engines
        ("work_s", "f8", MAX_ENGINES),  # the time of the latest recorded work, or 0
        ("known_takeoff_egt_c", "f8", MAX_ENGINES),  # a lower bound for `max_takeoff_egt_c`, or 0
    ],
    align=True,
)
FRAME_RESULT = np.dtype(
    [
        ("flags", "i8", MAX_ENGINES),
        ("alert_flags", "i8", MAX_ENGINES),
        ("start_reference_c", "f8", MAX_ENGINES),
    ]
)
SCRATCH = np.dtype(
    [
        ("input", SAMPLE_INPUT),
        ("output", SAMPLE_OUTPUT),
        ("filter", filtering.WORKSPACE),
        ("conditions", conditions.CONDITIONS),
    ],
    align=True,
)


class Detection(NamedTuple):
    outputs: Floats  # one row per per-sample score field
    results: Records  # a `FRAME_RESULT` for each frame
    events: Records  # in frame order
    saved_records: list[tuple[bytes, bytes]]  # the new flight record and engine records, indexed by slot


def detect_frames(
    frames: PreprocessedFrames, frame_engines: Records, engine_records: list[bytes], models: Records
) -> Detection:
    """Run the detectors over `frames`, from the saved `engine_records` of each slot.

    `frame_engines` contains each frame's installations and its indexes into `models`.
    """
    arrays, event_count = frames.arrays, INITIAL_EVENT_CAPACITY
    outputs = np.empty((OUTPUT_COUNT, arrays.output_count))
    results = np.zeros(len(frame_engines), FRAME_RESULT)
    while True:  # the loop repeats only if the event count exceeded the capacity of `events`
        # `flights` is copied as bytes: a structured `copy` is slow and leaves the padding undefined.
        flights = frames.flights.view(np.uint8).copy().view(frames.flights.dtype)
        engines, events = unpack_records(engine_records, ENGINE, MAX_ENGINES), np.empty(event_count, EVENT)
        event_count = _run_detectors(
            arrays.frames, frame_engines, arrays.samples, arrays.air, arrays.values, arrays.medians, models,
            INITIAL_ENGINE, flights, engines, np.zeros(1, SCRATCH), np.zeros(UNIT_COUNT, conditions.UNIT),
            outputs, results, events,
        )  # fmt: skip
        if event_count <= len(events):
            break
    saved_records = [
        (
            flights[slot : slot + 1].view(np.uint8).tobytes(),
            engines[MAX_ENGINES * slot : MAX_ENGINES * slot + engine_count].view(np.uint8).tobytes(),
        )
        for slot, engine_count in enumerate(flights["engine_count"].tolist())
    ]
    return Detection(outputs, results, events[:event_count], saved_records)


@inline_kernel
def _run_detectors(
    frames: Records, frame_engines: Records, samples: Records, air: Floats, values: Floats, medians: Floats,
    models: Records, initial_engine: Records, flights: Records, engines: Records, scratch: Records,
    units: Records, outputs: Floats, results: Records, events: Records,
) -> int:  # fmt: skip
    """Update `flights` and `engines`, and write `outputs`, `results` and `events`.

    Returns the number of events, which may exceed the length of `events`.
    """
    sample, output, event_count = scratch[0].input, scratch[0].output, 0
    for index in range(len(frames)):
        frame, installed = frames[index], frame_engines[index]
        if installed.is_repeat:
            continue
        flight, first = flights[frame.slot], MAX_ENGINES * frame.slot
        for e in range(MAX_ENGINES):
            output.flags[e] = frame.screening_flags[e]
            if frame.output_offsets[e] >= 0:
                _update_installation(
                    flight,
                    engines,
                    first,
                    e,
                    installed.installation[e],
                    frame.new_sample_count > 0,
                    initial_engine,
                    models[installed.shared_model],
                )
                if frame.new_sample_count and installed.work_s[e] > engines[first + e].work_s:
                    _apply_work(
                        flight, engines[first + e], installed.work_s[e], models[installed.shared_model]
                    )
                run = engines[first + e].run
                run.max_takeoff_egt_c = max(run.max_takeoff_egt_c, installed.known_takeoff_egt_c[e])
        engine_count = flight.engine_count

        for n in range(frame.sample_count):
            header = samples[frame.first_sample + n]
            is_new = header.phase >= 0
            sample.time_s, sample.elapsed_s = header.time_s, header.elapsed_s
            sample.step_s = min(1 / frame.rate_hz, MAX_STEP_S)
            sample.phase, sample.is_airborne, output.event_count = header.phase, header.is_airborne, 0
            if (
                is_new
                and flight.summary.airborne_s
                and (sample.phase == GROUND or sample.elapsed_s > NEW_FLIGHT_GAP_S)
            ):
                _end_flight(flight, engines, first, models[installed.shared_model], output)
            for k in range(AIR_ROW_COUNT):
                sample.air[k] = air[k, frame.first_sample + n]
            for e in range(engine_count):
                engine, model = engines[first + e], models[installed.model[e]]
                for k in range(CHANNEL_COUNT):
                    sample.raw[e, k] = get_value(values, frame.value_offsets[e, k], n)
                for k in range(SENSOR_CHANNEL_COUNT):
                    sample.median[e, k] = get_value(medians, frame.value_offsets[e, k], n)
                for k in range(OUTPUT_COUNT):
                    output.values[e, k] = math.nan
                if is_new:
                    if header.follows_gap:
                        for k in range(SENSOR_CHANNEL_COUNT):
                            engine.sensors.level[k] = math.nan
                    sensors.update_sensors(engine.sensors, engine.run.is_running, sample, e, output)
                    run_state.update_run_state(engine.run, engine.sensors, sample, e, output)
                    filtering.update_filter(engine, model, sample, e, scratch[0].filter, output)
                    exceedances.update_exceedances(
                        engine.exceedances,
                        engine.run,
                        model.limits,
                        sample,
                        frame.given_phase != NO_PHASE,
                        e,
                        output,
                    )
                    summary.update_extremes(engine, sample)
                else:
                    output.flags[e] |= FLAG_LATE if header.phase == PHASE_LATE else FLAG_OVERLAP

            if is_new:
                filtering.estimate_expected_egt(
                    engines, first, engine_count, sample, scratch[0].filter, output
                )
                if sample.phase == GROUND:
                    flight.conditions.last_ground_s = sample.time_s
                flight.summary.airborne_s += sample.step_s if sample.is_airborne else 0.0
                if (
                    sample.is_airborne
                    and sample.time_s - flight.conditions.compared_s > 0.99 * conditions.INTERVAL_S
                ):
                    compare_engines(
                        flight,
                        engines,
                        first,
                        models,
                        installed,
                        sample,
                        scratch[0].conditions,
                        units,
                        output,
                    )

            for e in range(engine_count):
                if frame.output_offsets[e] >= 0:
                    for k in range(OUTPUT_COUNT):
                        outputs[k, np.uint64(frame.output_offsets[e] + n)] = output.values[e, k]
            for i in range(output.event_count):
                event = events[min(event_count, len(events) - 1)]
                event.frame, event.code = index, output.event_keys[i, 0]
                event.time_s = sample.time_s - output.event_values[i, AGE_INDEX]
                event.engine, event.channel = output.event_keys[i, 1], output.event_keys[i, 2]
                for k in range(EVENT_VALUE_COUNT):
                    event.values[k] = output.event_values[i, k]
                event_count += 1

        for e in range(engine_count):
            results[index].flags[e] = output.flags[e]
            results[index].alert_flags[e] = _get_alert_flags(flight, engines[first + e])
            results[index].start_reference_c[e] = run_state.get_start_reference_c(engines[first + e].run)
    _round_outputs(outputs)
    return event_count


@inline_kernel
def _round_outputs(outputs: Floats) -> None:
    for k in range(OUTPUT_COUNT):
        scale = 100.0 if k < DEVIATION + 2 else 1000.0  # 2 decimals for °C, 3 for per cent
        for column in range(outputs.shape[1]):
            outputs[k, column] = np.rint(outputs[k, column] * scale) / scale + 0.0


@inline_kernel
def _update_installation(
    flight: Record, engines: Records, first: int, e: int, installation: int, has_new_samples: bool,
    initial_engine: Records, model: Record,
) -> None:  # fmt: skip
    while flight.engine_count <= e:
        engines[first + flight.engine_count] = initial_engine[0]
        flight.engine_count += 1
    known = engines[first + e].installation
    if known == installation or (known and not has_new_samples):
        return
    engines[first + e] = initial_engine[0]
    engines[first + e].installation = installation
    if not flight.divergence.sign:
        sisters.reset_level(flight.sisters.regression, model.common_prior)
    for other in range(flight.engine_count):
        engines[first + other].filter.sister_offset_c = math.nan


@inline_kernel
def _apply_work(flight: Record, engine: Record, work_s: float, model: Record) -> None:
    """Accept the levels of `engine` after work at `work_s`. A level with an open alert must still recover."""
    engine.work_s = work_s
    sensors.end_probation(engine.sensors)
    summary_trend.reset_trend(engine.trend)
    if not _has_shifted_level(engine):
        sisters.reset_level(engine.regression, model.engine_prior)
        engine.drift.weight_s = 0.0
    if not flight.divergence.sign:
        sisters.reset_level(flight.sisters.regression, model.common_prior)


@inline_kernel
def _end_flight(flight: Record, engines: Records, first: int, model: Record, output: Record) -> None:
    """Emit and trend the summaries of `engines`. After a rejected take-off, retain only the starts."""
    is_complete = flight.summary.airborne_s >= summary.MIN_FLIGHT_S
    flight.summary.airborne_s = 0.0
    summary.update_standard(flight, engines, first)
    if is_complete:
        summary_trend.update_summary_trends(flight, engines, first, model, output)
    for e in range(flight.engine_count):
        if is_complete:
            summary.emit_summary(engines[first + e].summary, e, output)
        summary.reset_summary(engines[first + e].summary, 0 if is_complete else summary.TAKEOFF_PEAK_EGT)


@inline_kernel
def _has_shifted_level(engine: Record) -> bool:
    is_shifted = engine.divergence.sign != 0
    for k in range(GAS_PATH_CHANNEL_COUNT, SENSOR_CHANNEL_COUNT):
        is_shifted |= engine.mechanical.is_shifted[k] != 0
    return bool(is_shifted)


@inline_kernel
def _get_alert_flags(flight: Record, engine: Record) -> int:
    if engine.divergence.is_critical:
        return HAS_WARNING | HAS_GAS_PATH_FAULT | HAS_CRITICAL_GAS_PATH_FAULT
    has_warning = _has_shifted_level(engine) or flight.divergence.sign != 0
    for metric in range(summary.METRIC_COUNT):
        has_warning |= engine.trend.sign[metric] != 0
    return HAS_WARNING if has_warning else 0
