"""Detects stuck and lost sensors. A reading whose `stuck_count` is above zero is not trended."""

import math

from enginewatch.models.compiled import Floats, Record, Records, kernel
from enginewatch.models.physics.gas_path import EGT
from enginewatch.processors.trend.records import (
    AIRCRAFT,
    FLAG_LOW_POWER,
    FLAG_STUCK,
    MACH,
    PRESSURE,
    TAT,
    EventCode,
    emit_event,
)
from enginewatch.processors.trend.sources import (
    MIN_POWER_CHANGES,
    OEM_SOURCES,
    POWER_SENSOR,
    SENSOR_INDEXES,
    get_reading,
)

LOST_REPORT_COUNT = 5
STUCK_REPORT_COUNT = 4
# After this fraction of a minimum change, an unchanged EGT or TAT is not trended.
SUSPECT_CHANGE_FRACTION = 0.15
MIN_PRESSURE_CHANGE = 0.06  # in log δ: about 1,400 ft, or 3 °C of TAT


@kernel
def reset_sensors(state: Record, engine: int, first_sensor: int) -> None:
    """Clear the readings, counts and faults of `engine` in `state`, from the index `first_sensor` on."""
    for k in range(first_sensor, SENSOR_INDEXES.shape[1]):
        state.last_reading[engine, k] = math.nan
        state.fault[engine, k] = state.stuck_count[engine, k] = state.missing_count[engine, k] = 0


@kernel
def _update_counts(
    reading: float, last_reading: float, input_change: float, stuck_count: int, missing_count: int, fault: int
) -> tuple[int, int, int]:
    """Return the new `stuck_count`, `missing_count` and `fault`, which is an `EventCode` value or 0.

    `input_change` is the change in what drives `reading`, as a multiple of the minimum that must move it.
    """
    if math.isnan(reading):
        # A sensor that has never reported is not lost.
        missing_count = 0 if math.isnan(last_reading) else min(missing_count + 1, LOST_REPORT_COUNT)
        return (
            stuck_count,
            missing_count,
            EventCode.SENSOR_LOST.value if missing_count == LOST_REPORT_COUNT else fault,
        )
    is_unchanged = abs(reading - last_reading) < 1e-6 * abs(reading) + 1e-9
    is_counted = input_change >= 1 or (input_change >= SUSPECT_CHANGE_FRACTION and not stuck_count)
    stuck_count = min(stuck_count + is_counted, STUCK_REPORT_COUNT) if is_unchanged else 0
    return stuck_count, 0, EventCode.SENSOR_STUCK.value if stuck_count == STUCK_REPORT_COUNT else 0


@kernel
def update_sensors(
    track: Record, measurement: Record, rows: Records, results: Records, events: Record
) -> None:
    """Check the `rows` that `measurement` selects against `track`. Write `results` flags and `events`.

    A power change on any engine is a thrust change. An engine absent from the report has a missing EGT.
    """
    state, thrust_change, last_row = track.sensors, 0.0, 0
    indexes = SENSOR_INDEXES[track.source]
    for engine in range(track.engine_count):
        if measurement.row[engine] >= 0:
            last_row = measurement.row[engine]
            change = abs(
                get_reading(rows[last_row], indexes[POWER_SENSOR]) - state.last_reading[engine, POWER_SENSOR]
            )
            change /= MIN_POWER_CHANGES[track.source]
            thrust_change = change if change > thrust_change else thrust_change  # ignores NaN
    for engine in range(track.engine_count):
        r = measurement.row[engine]
        is_reported = r >= 0
        is_low_power = is_reported and results[r].flags & FLAG_LOW_POWER != 0
        for k in range(track.channel_count + 1):
            # Repeated low power in cruise or at take-off indicates a power sensor that reads low.
            if (is_low_power and k != POWER_SENSOR) or (not is_reported and k != EGT):
                continue
            reading = get_reading(rows[r], indexes[k]) if is_reported and not is_low_power else math.nan
            if (
                k > POWER_SENSOR
                and math.isnan(reading)
                and not _is_reported_by_any(track, measurement, rows, k)
            ):
                continue  # these readings arrive in a later ACARS block, which is often lost
            input_change = thrust_change if k == EGT or thrust_change >= 1 else 0.0
            stuck_count, missing_count, fault = _update_counts(
                reading, state.last_reading[engine, k], input_change, state.stuck_count[engine, k],
                state.missing_count[engine, k], state.fault[engine, k],
            )  # fmt: skip
            state.stuck_count[engine, k], state.missing_count[engine, k] = stuck_count, missing_count
            if not math.isnan(reading):
                state.last_reading[engine, k] = reading
                results[r].flags |= FLAG_STUCK if stuck_count > 1 and k <= POWER_SENSOR else 0
            if fault != state.fault[engine, k]:
                state.fault[engine, k] = fault
                emit_event(
                    events,
                    fault or EventCode.SENSOR_RECOVERED.value,
                    engine + 1,
                    indexes[k],
                    reading,
                    math.nan,
                )
    if track.source not in OEM_SOURCES:
        _update_air_data(track.air_data, rows[last_row].conditions, events)


@kernel
def _is_reported_by_any(track: Record, measurement: Record, rows: Records, k: int) -> bool:
    is_reported = False
    for engine in range(track.engine_count):
        r = measurement.row[engine]
        is_reported |= r >= 0 and not math.isnan(get_reading(rows[r], SENSOR_INDEXES[track.source, k]))
    return is_reported


@kernel
def _update_air_data(state: Record, conditions: Floats, events: Record) -> None:
    pressure = conditions[PRESSURE]
    tat = conditions[TAT] + 0 * (pressure + conditions[MACH])  # NaN if any air data is missing
    altitude_change = abs(pressure - state.last_pressure) / MIN_PRESSURE_CHANGE
    state.stuck_count, state.missing_count, fault = _update_counts(
        tat, state.last_tat, altitude_change, state.stuck_count, state.missing_count, state.fault
    )
    if not math.isnan(tat):
        state.last_tat, state.last_pressure = tat, pressure
    if fault != state.fault:
        state.fault = fault
        emit_event(
            events, fault or EventCode.SENSOR_RECOVERED.value, AIRCRAFT + 0, TAT + 0, math.nan, math.nan
        )
