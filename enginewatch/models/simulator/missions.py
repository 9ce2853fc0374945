"""Simulation of whole missions, gate to gate, with spool and thermal lags.

Within the range of a bundle's take-off and cruise baselines the engines follow them, so that a mission's
snapshots match that engine type. Idle, starts and shutdowns are synthetic.
"""

from dataclasses import dataclass

import numpy as np
from scipy.signal import lfilter

from enginewatch.models.baseline import physical
from enginewatch.models.bundle import Bundle
from enginewatch.models.compiled import Floats
from enginewatch.models.physics import atmosphere
from enginewatch.models.physics.gas_path import MIN_CHANNELS
from enginewatch.models.simulator.fleet import BUILD_SD
from enginewatch.models.simulator.gas_path_faults import WEAR_PER_C

# The order of the channel axis in the simulator's arrays.
ARRAY_CHANNEL_ORDER = (
    "egt_c",
    "fuel_flow_kg_h",
    "n2_pct",
    "n1_pct",
    "oil_pressure_psi",
    "oil_temp_c",
    "vibration",
)
EGT, FUEL_FLOW, N2, N1, OIL_PRESSURE, OIL_TEMP, VIBRATION = range(len(ARRAY_CHANNEL_ORDER))
NOISE_SD = np.array([0.8, 3.0, 0.04, 0.05, 0.5, 0.3, 0.03])
STEPS_PER_UNIT = np.array([10, 1, 100, 100, 10, 10, 100])

# The running line at ISA sea level. The rows are corrected N1, EGT in kelvin, fuel flow and N2.
RUNNING_LINE = np.array(
    [
        [15, 30, 40, 60, 80, 90, 100, 115],
        [730, 700, 715, 800, 940, 1030, 1150, 1350],
        [240, 450, 700, 1500, 3000, 4000, 5400, 7800],
        [55, 69, 76, 86, 94, 98, 102, 108],
    ]
)
THETA_EXPONENTS, DELTA_EXPONENTS = np.array([0.95, 0.6, 0.5]), np.array([0.0, 1.0, 0.0])
GROUND_IDLE_PCT, FLIGHT_IDLE_PCT = 20.0, 33.0
SPOOL_LAG_S, PROBE_LAG_S, SOAK_LAG_S, OIL_LAG_S = 1.8, 1.5, 70.0, 200.0
START_S = 75.0
WEAR_C_PER_CYCLE = 0.004
THROTTLE_DEG_PER_PCT = 0.55  # throttle degrees per % of corrected N1 above ground idle
T3_RISE, T3_LAG_S, T3_NOISE_C = 1.85, 4.0, 0.4  # T3_RISE is T3 / inlet temperature − 1 at 100% corrected N2.


@dataclass(frozen=True)
class MissionPlan:
    """Parameters of a simulated mission. `engines` is the engine count."""

    engines: int = 2
    rate_hz: float = 1.0
    cruise_s: float = 1200.0
    aircraft: int = 0  # the aircraft index, which seeds the engines' build variation
    seed: int = 0
    cycles: int | None = None  # cycles flown, which determine the wear
    throttle_and_t3: bool = False  # If True, the mission includes throttle and T3, which only AESim uses.


@dataclass
class Mission:
    """The samples of one simulated flight."""

    time_s: Floats  # the time since the start of the recording
    air: Floats  # rows of TAT °C, altitude ft and Mach
    readings: Floats  # indexed by engine, channel (in `ARRAY_CHANNEL_ORDER`) and sample
    running: Floats  # `readings` without starts and shutdowns
    starts_s: list[float]
    phase_starts_s: dict[str, float]  # keyed by phase name
    throttle_deg: Floats  # indexed by engine and sample
    t3_c: Floats | None = None  # indexed like `throttle_deg`; `apply_sensor_model` sets this field

    def slice_interval(self, start_s: float, duration_s: float = np.inf) -> tuple[slice, Floats]:
        """Return the slice of samples from `start_s` for `duration_s`, and their times since `start_s`."""
        samples = slice(*np.searchsorted(self.time_s, (start_s, start_s + duration_s)))
        return samples, self.time_s[samples] - start_s


def apply_lag(values: Floats, lag_s: float, rate_hz: float) -> Floats:
    """Return `values`, sampled at `rate_hz`, after a first-order lag with time constant `lag_s`."""
    fraction = 1 - np.exp(-1 / (lag_s * rate_hz))
    return np.asarray(lfilter([fraction], [1, fraction - 1], values - values[..., :1]) + values[..., :1])


def simulate_healthy_mission(bundle: Bundle, plan: MissionPlan, rng: np.random.Generator) -> Mission:
    """Simulate a noise-free healthy flight of `plan` with the baselines of `bundle`, drawing from `rng`.

    Half of the flights taxi with one engine shut down.
    """
    phase_starts_s, time_s, air, demand_pct = _sample_profile(plan, rng)
    build_rng = np.random.default_rng([plan.seed, plan.aircraft])
    running = np.array(
        [
            _simulate_running_engine(bundle, air, demand_pct, plan.rate_hz, build_rng, rng)
            for _ in range(plan.engines)
        ]
    )
    wear = (
        WEAR_C_PER_CYCLE
        * (plan.cycles or 0)
        * WEAR_PER_C[:MIN_CHANNELS, None]
        * _compute_offset_fraction(running[:, N1, None])
    )
    running[:, EGT] += wear[:, EGT]
    running[:, FUEL_FLOW:N1] *= 1 + wear[:, FUEL_FLOW:] / 100
    starts_s = [10 + START_S * engine for engine in range(plan.engines)]
    stops_s = [phase_starts_s["parked"] + 3 * engine for engine in range(plan.engines)]
    if rng.random() < 0.5:
        starts_s[-1], stops_s[-1] = phase_starts_s["takeoff"] - 220, phase_starts_s["landed"] + 90
    above_idle_pct = demand_pct / np.sqrt(atmosphere.compute_temperature_ratio(air[0])) - GROUND_IDLE_PCT
    is_running = np.array(
        [(time_s >= start_s) & (time_s < stop_s) for start_s, stop_s in zip(starts_s, stops_s, strict=True)]
    )
    throttle_deg = np.abs(THROTTLE_DEG_PER_PCT * above_idle_pct * is_running).round(2)
    mission = Mission(time_s, air, running.copy(), running, starts_s, phase_starts_s, throttle_deg)
    for engine in range(plan.engines):
        cold_readings = np.zeros(len(ARRAY_CHANNEL_ORDER))
        cold_readings[[EGT, OIL_TEMP]] = air[0, 0]
        mission.readings[engine] = cold_readings[:, None]
        simulate_start(mission, engine, starts_s[engine], rng.uniform(520, 660))
        simulate_run_down(mission, engine, stops_s[engine])
    return mission


def _compute_offset_fraction(n1_pct: Floats) -> Floats:
    """Return the fraction of an engine's build and wear offsets that applies at `n1_pct`."""
    return 0.5 + n1_pct / 170


def _sample_profile(
    plan: MissionPlan, rng: np.random.Generator
) -> tuple[dict[str, float], Floats, Floats, Floats]:
    durations_s = {
        "takeoff": 10 + START_S * plan.engines + rng.uniform(240, 330),
        "climb": 100.0,
        "cruise": rng.uniform(900, 1200),
        "descent": plan.cruise_s,
        "landed": rng.uniform(1000, 1300),
        "parked": 240.0,
        "end": 100.0,
    }
    phase_starts_s = dict(zip(durations_s, np.cumsum(list(durations_s.values())).tolist(), strict=True))
    roll, climb, cruise, descent, landed, _, end = phase_starts_s.values()
    time_s = np.arange(round(end * plan.rate_hz)) / plan.rate_hz
    field_ft, level_ft = rng.uniform(0, 1500), 1000 * float(rng.integers(31, 37))
    times_s = (
        roll,
        roll + 40,
        climb,
        (climb + cruise) / 2,
        cruise,
        descent,
        landed - 240,
        landed - 35,
        landed,
    )
    altitude_ft = np.interp(
        time_s,
        times_s,
        (field_ft, field_ft, field_ft + 2000, 21_000, level_ft, level_ft, 4000, field_ft, field_ft),
    )
    cruise_mach = rng.uniform(0.75, 0.79)
    mach = np.interp(time_s, times_s, (0, 0.24, 0.28, 0.62, cruise_mach, cruise_mach, 0.3, 0.2, 0))
    static_k = atmosphere.compute_isa_temperature_k(altitude_ft) + rng.uniform(-8, 12)
    tat_c = static_k * atmosphere.compute_ram_rise(mach) - atmosphere.ZERO_CELSIUS_K

    # Each pair is a time and the corrected N1 demand that starts at that time.
    throttle_schedule = [(0, GROUND_IDLE_PCT), (roll - 100, 32), (roll - 88, GROUND_IDLE_PCT), (roll - 8, 50)]
    throttle_schedule += [(roll, rng.uniform(82, 93)), (climb, 84), (climb + 300, 89), (cruise - 300, 93)]
    throttle_schedule += [(change_s, rng.uniform(87, 91)) for change_s in np.arange(cruise, descent, 600)]
    throttle_schedule += [
        (descent, FLIGHT_IDLE_PCT + 8),
        (descent + 400, 62),
        (descent + 480, FLIGHT_IDLE_PCT),
    ]
    throttle_schedule += [
        (change_s, rng.uniform(42, 62)) for change_s in np.arange(landed - 240, landed - 45, 25)
    ]
    throttle_schedule += [(landed - 40, FLIGHT_IDLE_PCT), (landed - 30, 68), (landed - 15, GROUND_IDLE_PCT)]
    set_s, set_pct = np.array(throttle_schedule).T
    corrected_pct = set_pct[np.searchsorted(set_s, time_s, "right") - 1]
    air = np.array([tat_c, altitude_ft, mach])
    return phase_starts_s, time_s, air, corrected_pct * np.sqrt(atmosphere.compute_temperature_ratio(tat_c))


def _compute_steady_state(bundle: Bundle, n1_pct: Floats, air: Floats) -> Floats:
    """Return the steady-state EGT in kelvin, fuel flow and N2, one row each."""

    def interpolate_running_line(conditions: Floats) -> Floats:
        line = [
            np.interp(90 + 10 * conditions[:, 0], RUNNING_LINE[0], row) for row in np.log(RUNNING_LINE[1:])
        ]
        similarity_correction = np.outer(conditions[:, 1] / 10, THETA_EXPONENTS) + np.outer(
            conditions[:, 2], DELTA_EXPONENTS
        )
        return np.asarray(np.column_stack(line) + similarity_correction)

    conditions = physical.compute_conditions(np.column_stack([n1_pct, air.T]))
    log_readings, cruise_weight = (
        interpolate_running_line(conditions),
        np.clip((air[1] - 5000) / 20_000, 0, 1),
    )
    for phase, fraction in (("takeoff", 1 - cruise_weight), ("cruise", cruise_weight)):
        baseline = bundle.baselines[phase]
        nearest = np.clip(conditions, baseline.lowest, baseline.highest)
        type_log_readings = physical.evaluate_polynomial(baseline.arrays["coefficients"], nearest)[
            :, :MIN_CHANNELS
        ]
        log_readings += fraction[:, None] * (type_log_readings - interpolate_running_line(nearest))
    return np.exp(log_readings).T


def _simulate_running_engine(
    bundle: Bundle, air: Floats, demand_pct: Floats, rate_hz: float, build_rng: np.random.Generator,
    rng: np.random.Generator,
) -> Floats:  # fmt: skip
    spool_s = SPOOL_LAG_S * build_rng.uniform(0.85, 1.15)
    n1_pct = apply_lag(apply_lag(demand_pct, spool_s / 2, rate_hz), spool_s, rate_hz)
    egt_k, fuel_kg_h, n2_pct = _compute_steady_state(bundle, n1_pct, air)
    # Acceleration fuel raises EGT, as do the wide tip clearances before the casings are heat-soaked.
    acceleration = np.tanh((apply_lag(demand_pct, spool_s / 2, rate_hz) - n1_pct) / 25)
    heat_soak_k = egt_k - apply_lag(egt_k, SOAK_LAG_S * build_rng.uniform(0.8, 1.2), rate_hz)
    build = build_rng.normal(0, BUILD_SD[:MIN_CHANNELS])[:, None] * _compute_offset_fraction(n1_pct)
    drift = apply_lag(
        rng.normal(0, 12 * rate_hz**0.5, len(n1_pct)) * (np.arange(len(n1_pct)) > 0), 120, rate_hz
    )
    egt_k = (
        apply_lag(egt_k * (1 + 0.06 * acceleration) + 0.06 * heat_soak_k, PROBE_LAG_S, rate_hz)
        + build[EGT]
        + drift
    )
    n2_pct = n2_pct * (1 + build[N2] / 100 + 0.03 * acceleration)
    oil_psi, oil_c, vibration = build_rng.normal(0, (2, 3, 0.1))
    return np.array(
        [
            egt_k - atmosphere.ZERO_CELSIUS_K,
            fuel_kg_h * (1 + build[FUEL_FLOW] / 100 + 0.3 * acceleration),
            n2_pct,
            n1_pct,
            (52 + oil_psi) * (n2_pct / 95) ** 1.5,
            apply_lag(10 + 0.85 * n2_pct + oil_c, OIL_LAG_S, rate_hz),
            (0.7 + vibration) * n1_pct / 85,
        ]
    )


def simulate_start(
    mission: Mission, engine: int, start_s: float, peak_c: float, hung_n2_pct: float = np.inf
) -> None:
    """Simulate a start of `engine` in `mission` at `start_s`, with a peak EGT of `peak_c`.

    If `hung_n2_pct` is finite, N2 stays at that value until `simulate_run_down` ends the start.
    """
    samples, elapsed_s = mission.slice_interval(start_s, START_S + (40 if hung_n2_pct < np.inf else 0))
    readings, running = mission.readings[engine, :, samples], mission.running[engine, :, samples]
    initial = readings[:, 0].copy()
    fraction = np.interp(elapsed_s, (0, 18, 24, 48, 55), (0, 0.4, 0.45, 0.95, 1))
    readings[N2] = np.minimum(np.maximum(fraction * running[N2], initial[N2]), hung_n2_pct)
    fraction = readings[N2] / running[N2]
    readings[N1:] = np.maximum(running[N1:] * fraction**2.5, initial[N1:, None])
    readings[FUEL_FLOW] = (
        (elapsed_s >= 20) * running[FUEL_FLOW] * np.interp(fraction, (0.4, 0.9, 1), (0.5, 1.15, 1))
    )
    heat = np.interp(elapsed_s, (23, 36, 45), (0, 0.8, 1))
    settled = np.interp(elapsed_s, (45, 70), (0, 1)) * (hung_n2_pct == np.inf)
    readings[EGT] = (initial[EGT] + heat * (peak_c - initial[EGT])) * (1 - settled) + settled * running[EGT]
    if hung_n2_pct == np.inf:
        mission.readings[engine, :, samples.stop :] = mission.running[engine, :, samples.stop :]


def simulate_run_down(mission: Mission, engine: int, stop_s: float, fuelled_s: float = 0.0) -> None:
    """Simulate `engine` of `mission` flaming out at `stop_s` and slowing to its windmilling speed.

    Fuel flow continues for `fuelled_s`.
    """
    samples, elapsed_s = mission.slice_interval(stop_s)
    readings, (tat_c, _, mach) = mission.readings[engine, :, samples], mission.air[:, samples]
    initial = readings[:, :1].copy()
    final = np.zeros_like(readings)
    final[N1], final[N2], final[EGT], final[OIL_TEMP] = 24 * mach, 22 * mach, tat_c, tat_c
    lags_s = np.array([9.0, 1.0, 13.0, 10.0, 8.0, 600.0, 6.0])
    readings[:] = final + (initial - final) * np.exp(-elapsed_s / lags_s[:, None])
    readings[EGT] += (
        0.25 * (initial[EGT] - tat_c) * (np.exp(-elapsed_s / 150) - np.exp(-elapsed_s / lags_s[EGT]))
    )
    readings[FUEL_FLOW] = np.where(
        elapsed_s < fuelled_s, initial[FUEL_FLOW] * (0.6 + 0.4 * np.exp(-elapsed_s / 5)), 0
    )


def _simulate_t3_c(mission: Mission, rng: np.random.Generator) -> Floats:
    theta, rate_hz = atmosphere.compute_temperature_ratio(mission.air[0]), 1 / float(mission.time_s[1])
    speed = np.abs(mission.readings[:, N2]) / 100 / np.sqrt(theta)
    exit_k = apply_lag(atmosphere.ISA_SEA_LEVEL_K * theta * (1 + T3_RISE * speed**2.5), T3_LAG_S, rate_hz)
    return np.round(exit_k - atmosphere.ZERO_CELSIUS_K + rng.normal(0, T3_NOISE_C, exit_k.shape), 1)


def apply_sensor_model(mission: Mission, rng: np.random.Generator) -> None:
    """Add noise, spikes and gaps from `rng` to `mission`, and quantize it to the recorder's resolution."""
    readings = mission.readings
    mission.t3_c = _simulate_t3_c(mission, rng.spawn(1)[0])
    readings += rng.normal(0, NOISE_SD[:, None], readings.shape) * (readings > 0.2)
    readings *= np.where(rng.random(readings.shape) < 1e-4, rng.choice((0, 1.6), readings.shape), 1)
    readings[:, EGT + 1 :] = np.abs(readings[:, EGT + 1 :])
    readings[rng.random(readings.shape) < 5e-4] = np.nan
    readings[:] = np.round(readings * STEPS_PER_UNIT[:, None]) / STEPS_PER_UNIT[:, None]
    air = mission.air + rng.normal(0, np.array([[0.1], [4], [0.0005]]), mission.air.shape)
    mission.air = np.array([air[0].round(1), air[1].round(), np.abs(air[2]).round(3)])
