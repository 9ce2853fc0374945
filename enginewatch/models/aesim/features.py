"""Input features of an engine record, and standard-day correction of readings."""

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.signal import lfilter

from enginewatch.models.aesim.record import (
    AIRFRAME_ANTI_ICE,
    ALTITUDE_FT,
    AMBIENT_C,
    BLEED_VALVE,
    ENGINE_ANTI_ICE,
    MACH,
    PACK,
    RUNNING,
    SISTER_COLUMNS,
    SWITCH_COLUMNS,
    THROTTLE,
    EngineRecord,
    compute_climb_rate_ft_per_s,
    compute_tat_c,
)
from enginewatch.models.compiled import kernel
from enginewatch.models.physics import atmosphere
from enginewatch.models.physics.atmosphere import ZERO_CELSIUS_K, Floats

THROTTLE_LAGS_S = (1, 2, 4, 8, 20, 70, 250)
RUNNING_LAGS_S = (3, 10, 30, 120, 600)
# Light-off and fuel cut-off both occur before N2 crosses the running threshold.
RUNNING_LEADS_S = (3, 10, 30)
SWITCH_LAGS_S = (4, 30)
# The narrow dead bands model backlash in the linkage, and the wide ones the hysteresis of bleed valves.
THROTTLE_DEAD_BANDS = (0.3, 1.0, 3.0, 6.0, 12.0)
COOLING_TIMES_S, WARM_UP_S = (1200, 5000, 20_000), 300
MAX_THROTTLE_SPLIT = 6.0
AIR_DATA_SMOOTHING_S = 3.0

# A stored model reads a prefix of the features, so append new ones and never reorder them.
MISSION_COLUMN_COUNT = 5  # the first features correspond to the mission's columns
THROTTLE_LAG_COLUMNS = slice(MISSION_COLUMN_COUNT + 2, MISSION_COLUMN_COUNT + 2 + len(THROTTLE_LAGS_S))
RUNNING_LAG_COLUMNS = slice(
    THROTTLE_LAG_COLUMNS.stop, THROTTLE_LAG_COLUMNS.stop + len(RUNNING_LAGS_S) + len(RUNNING_LEADS_S)
)
SWITCH_STATE_COLUMNS = slice(RUNNING_LAG_COLUMNS.stop, RUNNING_LAG_COLUMNS.stop + len(SWITCH_COLUMNS))

# One value for each of `OUTPUT_CHANNELS`.
ABSOLUTE_ZERO = np.array([0.0, -ZERO_CELSIUS_K, -ZERO_CELSIUS_K, 0.0, 0.0])
THETA_EXPONENTS = np.array([0.5, 1.0, 1.0, 0.5, 0.6])
DELTA_EXPONENTS = np.array([0.0, 0.0, 0.0, 0.0, 1.0])


def compute_features(record: EngineRecord) -> Floats:
    """Return the features of each second of `record`. They depend on no reading."""
    mission = _smooth_air_data(record.mission)
    throttle, running, tat_c = mission[:, THROTTLE], mission[:, RUNNING], compute_tat_c(mission)
    columns = [
        *compute_mission_features(record.mission).T,
        compute_climb_rate_ft_per_s(mission),
        # Use the forward difference, because resampling can delay a throttle step by 1 s.
        np.diff(throttle, append=throttle[-1]),
        *(_subtract_ewma(throttle, lag_s) for lag_s in THROTTLE_LAGS_S),
        *(_subtract_ewma(running, lag_s) for lag_s in RUNNING_LAGS_S),
        *(_subtract_future_ewma(running, lead_s) for lead_s in RUNNING_LEADS_S),
        *_compute_switch_features(mission),
        *_compute_throttle_features(throttle, running),
        *_compute_start_features(throttle, running),
        *_compute_residual_heat(running, record.off_duration_s),
        *_compute_sister_features(record),
        _subtract_ewma(tat_c, 200),
        _subtract_ewma(mission[:, MACH], 30),
        *_compute_synchronizer_features(record),
    ]
    return np.array(columns).T


def compute_mission_features(mission: Floats) -> Floats:
    """Return the first MISSION_COLUMN_COUNT features of each row of `mission`.

    Ambient temperature becomes the ISA deviation, because the raw value is collinear with altitude.
    """
    inputs = _smooth_air_data(mission[:, :MISSION_COLUMN_COUNT])
    inputs[:, AMBIENT_C] -= atmosphere.compute_isa_temperature_k(inputs[:, ALTITUDE_FT]) - ZERO_CELSIUS_K
    return inputs


def _compute_switch_features(mission: Floats) -> list[Floats]:
    """Return each switch of `mission` and its lags. All are 0 at `DEFAULT_SWITCHES`."""
    states = [
        (1 - mission[:, BLEED_VALVE]) * mission[:, RUNNING],
        1 - mission[:, PACK],
        mission[:, ENGINE_ANTI_ICE],
        mission[:, AIRFRAME_ANTI_ICE],
    ]
    return [*states, *(_subtract_ewma(state, lag_s) for state in states for lag_s in SWITCH_LAGS_S)]


def _compute_throttle_features(throttle: Floats, running: Floats) -> list[Floats]:
    """Return nonlinear functions of `throttle` and of its history."""
    # If the mission begins with the engine `running`, its throttle was advanced from the closed position.
    history = np.append(throttle[0] * (1 - running[0]), throttle)
    return [
        *(_compute_backlash(history, width)[1:] for width in THROTTLE_DEAD_BANDS),
        # Heat soak is not linear in the throttle.
        *(_subtract_ewma(throttle**2 / 100, lag_s) for lag_s in (3, 15, 100)),
        _subtract_ewma(throttle, 1000),
        *(_subtract_future_ewma(throttle, lead_s) for lead_s in (3, 10)),
        # These resolve small movements and the corners of the throttle schedule.
        *(np.arcsinh(_subtract_ewma(throttle, lag_s)) for lag_s in (1, 3, 10)),
        *(wave(throttle / period) for wave in (np.sin, np.cos) for period in (5, 10)),
    ]


def _compute_start_features(throttle: Floats, running: Floats) -> list[Floats]:
    """Return the timing of starts from `running`, and from `throttle`, which opens the fuel on some types."""
    stopped_throttle = throttle * (1 - running) / 10
    return [
        *(stopped_throttle - _subtract_ewma(stopped_throttle, lag_s) for lag_s in (2, 6, 20)),
        *(_subtract_future_ewma(running, lead_s) for lead_s in (1.5, 6)),
        *(_subtract_ewma(running, lag_s) for lag_s in (1.5, 60)),
    ]


def _compute_residual_heat(running: Floats, off_duration_s: float | None) -> list[Floats]:
    """Return functions of the time since the last shutdown, which fade out over WARM_UP_S after a start.

    The last column marks the seconds at which that time is unknown, as `off_duration_s` is None.
    """
    times_s = np.arange(len(running))
    first_shutdown_s = -np.inf if off_duration_s is None else -off_duration_s
    shutdown_s = np.maximum.accumulate(np.where(running > 0, times_s, first_shutdown_s))
    stopped_s = np.maximum.accumulate(np.where(running > 0, -1, times_s))
    cooling_s = (times_s - shutdown_s)[stopped_s]
    fade = np.exp((stopped_s - times_s) / WARM_UP_S) * (stopped_s >= 0)
    return [*(fade * np.exp(-cooling_s / time_s) for time_s in COOLING_TIMES_S), fade * np.isinf(cooling_s)]


def _compute_sister_features(record: EngineRecord) -> list[Floats]:
    """Return how the sisters of `record` differ from it. They share its bleed load and its N1 target."""
    own_inputs = record.mission[:, SISTER_COLUMNS]
    sister_inputs = record.resolve_sister_inputs()[:, : len(SISTER_COLUMNS)]
    split, *differences = ((own_inputs - sister_inputs) * record.mission[:, [RUNNING]]).T
    split = split.clip(-MAX_THROTTLE_SPLIT, MAX_THROTTLE_SPLIT)
    return [*differences, split, *(_subtract_ewma(split, lag_s) for lag_s in (5, 60))]


def _compute_synchronizer_features(record: EngineRecord) -> list[Floats]:
    """Return the throttle split of `record` from each sister. Its control may trim N1 to one of them."""
    sister_throttles = record.resolve_sister_inputs()[:, len(SISTER_COLUMNS) :].T
    splits = np.nan_to_num(record.mission[:, THROTTLE] - sister_throttles) * record.mission[:, RUNNING]
    splits = splits.clip(-MAX_THROTTLE_SPLIT, MAX_THROTTLE_SPLIT)
    return [*splits, splits.min(axis=0), splits.max(axis=0), *(_subtract_ewma(split, 5) for split in splits)]


@kernel
def _compute_backlash(values: Floats, width: float) -> Floats:
    """Return the position, from -1 to 1, of `values` in a dead band of ±`width` that they drag along."""
    positions, center = np.empty(len(values)), values[0]
    for index in range(len(values)):
        center = min(max(center, values[index] - width), values[index] + width)
        positions[index] = (values[index] - center) / width
    return positions


def _smooth_air_data(mission: Floats) -> Floats:
    """Low-pass filter the air data of `mission`, whose sensor noise would be amplified threefold in EGT."""
    air_data = gaussian_filter1d(mission[:, :THROTTLE], AIR_DATA_SMOOTHING_S, axis=0, mode="nearest")
    return np.column_stack([air_data, mission[:, THROTTLE:]])


def _subtract_ewma(values: Floats, time_constant_s: float) -> Floats:
    """Return `values` minus their EWMA with `time_constant_s`, initialised to `values[0]`."""
    decay = np.exp(-1 / time_constant_s)
    # The offset keeps the filter's state out of the subnormal range, where arithmetic is many times slower.
    return np.asarray(lfilter([decay], [1, -decay], np.diff(values, prepend=values[0]) + 1e-30))


def _subtract_future_ewma(values: Floats, time_constant_s: float) -> Floats:
    return _subtract_ewma(values[::-1], time_constant_s)[::-1]


def compute_correction_factors(mission: Floats) -> Floats:
    """Return the standard-day correction factor for each row of `mission` and each output channel."""
    mission = _smooth_air_data(mission)
    theta = atmosphere.compute_temperature_ratio(compute_tat_c(mission))
    delta = atmosphere.compute_pressure_ratio(mission[:, ALTITUDE_FT], mission[:, MACH])
    return np.asarray(np.exp(np.log([theta, delta]).T @ [THETA_EXPONENTS, DELTA_EXPONENTS]))


def correct_readings(readings: Floats, mission: Floats) -> Floats:
    """Return `readings` in absolute units, corrected from the air data of `mission` to a standard day."""
    return np.asarray((readings - ABSOLUTE_ZERO) / compute_correction_factors(mission))
