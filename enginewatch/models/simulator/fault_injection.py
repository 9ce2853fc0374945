"""Fault injection for simulated missions. Each fault has a random start time and magnitude."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from enginewatch.models.bundle import Bundle
from enginewatch.models.compiled import Floats
from enginewatch.models.physics.gas_path import MIN_CHANNELS, TYPICAL_K, get_units_per_pct
from enginewatch.models.physics.influence import INFLUENCES
from enginewatch.models.simulator.missions import (
    EGT,
    FUEL_FLOW,
    N1,
    N2,
    OIL_PRESSURE,
    START_S,
    VIBRATION,
    Mission,
    MissionPlan,
    apply_sensor_model,
    simulate_healthy_mission,
    simulate_run_down,
    simulate_start,
)

Generator = np.random.Generator
Interval = tuple[float, float]  # the fault's start and its detection deadline, in seconds


class InjectedFault(NamedTuple):
    """The ground truth of an injected fault. Times are from the start of the recording."""

    event: str
    position: int
    start_s: float
    deadline_s: float


def _sample_powered_time_s(mission: Mission, rng: Generator, reserve_s: float) -> float:
    return rng.uniform(mission.phase_starts_s["climb"] + 120, mission.phase_starts_s["descent"] - reserve_s)


def _compute_pulse(elapsed_s: Floats, rise_s: float, fall_s: float) -> Floats:
    shape = (1 - np.exp(-elapsed_s / rise_s)) * np.exp(-elapsed_s / fall_s)
    return np.asarray(shape / shape.max())


def _inject_hot_start(mission: Mission, engine: int, rng: Generator) -> Interval:
    samples, elapsed_s = mission.slice_interval(mission.starts_s[engine], START_S)
    egt_c = mission.readings[engine, EGT, samples]
    egt_c += (rng.uniform(745, 900) - egt_c.max()) * np.interp(elapsed_s, (26, 42, 46, 56), (0, 1, 1, 0))
    return mission.starts_s[engine], mission.starts_s[engine] + START_S


def _simulate_aborted_start(
    mission: Mission, engine: int, start_s: float, peak_c: float, hung_n2_pct: float, duration_s: float
) -> None:
    simulate_start(mission, engine, start_s, peak_c, hung_n2_pct)
    simulate_run_down(mission, engine, start_s + duration_s)


def _inject_aborted_start(mission: Mission, engine: int, rng: Generator, ignites: bool) -> Interval:
    start_s = 10.0
    mission.readings[engine, :, mission.slice_interval(start_s)[0]] = mission.readings[engine, :, :1]
    if ignites:
        _simulate_aborted_start(
            mission, engine, start_s, rng.uniform(450, 680), rng.uniform(30, 41), rng.uniform(80, 110)
        )
    else:
        _simulate_aborted_start(
            mission, engine, start_s, mission.air[0, 0], rng.uniform(22, 28), rng.uniform(32, 60)
        )
    simulate_start(mission, engine, mission.phase_starts_s["takeoff"] - 180, rng.uniform(520, 660))
    simulate_run_down(mission, engine, mission.phase_starts_s["parked"])
    return start_s, start_s + 130


def _inject_surge(mission: Mission, engine: int, rng: Generator) -> Interval:
    start_s = rng.uniform(mission.phase_starts_s["takeoff"] + 20, mission.phase_starts_s["descent"] - 60)
    samples, elapsed_s = mission.slice_interval(start_s, 60)
    readings, size, decay_s = (
        mission.readings[engine, :, samples],
        rng.uniform(0.6, 1.6),
        rng.uniform(3, 8),
    )
    for channel, drop in ((N1, 0.2), (N2, 0.06), (FUEL_FLOW, 0.25)):
        readings[channel] *= 1 - size * drop * _compute_pulse(elapsed_s, 0.7, decay_s)
    readings[EGT] += size * 80 * _compute_pulse(elapsed_s, 1.5, decay_s)
    readings[VIBRATION] += size * 2 * _compute_pulse(elapsed_s, 0.5, decay_s)
    return start_s, start_s + 15


def _inject_flameout(mission: Mission, engine: int, rng: Generator, relights: bool) -> Interval:
    start_s = rng.uniform(mission.phase_starts_s["climb"], mission.phase_starts_s["landed"] - 600)
    simulate_run_down(mission, engine, start_s, rng.choice((0, rng.uniform(5, 40))))
    restart_s = start_s + rng.uniform(120, 300)
    if relights:
        simulate_start(mission, engine, restart_s, rng.uniform(520, 660))
        simulate_run_down(mission, engine, mission.phase_starts_s["parked"])
        return start_s, start_s + 60
    egt_c = np.nanmin(mission.readings[engine, EGT, mission.slice_interval(restart_s, 5)[0]])
    _simulate_aborted_start(
        mission,
        engine,
        restart_s,
        egt_c + rng.choice((0, 300)),
        rng.uniform(20, 35),
        rng.uniform(45, 90),
    )
    return restart_s, restart_s + 110


def _inject_exceedance(mission: Mission, engine: int, rng: Generator) -> Interval:
    start_s, duration_s = mission.phase_starts_s["takeoff"] + rng.uniform(20, 50), rng.uniform(4, 20)
    samples, elapsed_s = mission.slice_interval(start_s, duration_s + 20)
    egt_c = mission.readings[engine, EGT, samples]
    egt_c += (rng.uniform(956, 990) - egt_c) * np.interp(
        elapsed_s, (0, 10, 10 + duration_s, 20 + duration_s), (0, 1, 1, 0)
    )
    return start_s, start_s + 20


# The change in EGT °C, fuel flow % and N2 % for a loss of 1.4% in HPT efficiency.
TURBINE_DAMAGE = (1.4 * INFLUENCES["hpt_efficiency"].mean_pct * get_units_per_pct(TYPICAL_K))[:MIN_CHANNELS]


def _inject_turbine_damage(mission: Mission, engine: int, rng: Generator) -> Interval:
    start_s, ramp_s = _sample_powered_time_s(mission, rng, 400), rng.choice((1, rng.uniform(30, 300)))
    samples, elapsed_s = mission.slice_interval(start_s, mission.phase_starts_s["landed"] - start_s)
    change = np.outer(
        TURBINE_DAMAGE,
        rng.uniform(3.2, 6) * np.minimum(elapsed_s / ramp_s, 1),
    )
    mission.readings[engine, EGT, samples] += change[EGT]
    mission.readings[engine, FUEL_FLOW:N1, samples] *= 1 + change[FUEL_FLOW:] / 100
    return start_s, start_s + ramp_s + 60


def _inject_mechanical_fault(
    mission: Mission, engine: int, rng: Generator, channel: int, factor: Interval
) -> Interval:
    start_s, ramp_s = _sample_powered_time_s(mission, rng, 400), rng.uniform(1, 300)
    samples, elapsed_s = mission.slice_interval(start_s)
    mission.readings[engine, channel, samples] *= np.interp(elapsed_s, (0, ramp_s), (1, rng.uniform(*factor)))
    return start_s, start_s + ramp_s + 60


def _inject_sensor_fault(mission: Mission, engine: int, rng: Generator, is_stuck: bool) -> Interval:
    start_s = _sample_powered_time_s(mission, rng, 60)
    values = mission.readings[engine, rng.integers(N1 + 1), mission.slice_interval(start_s)[0]]
    values[:] = np.nanmedian(values[:5]).round(1) if is_stuck else np.nan
    # A stuck sensor is detectable only after a thrust change.
    return start_s, mission.phase_starts_s["descent"] + 60 if is_stuck else start_s + 90


FAULT_INJECTORS: dict[str, Callable[[Mission, int, Generator], Interval]] = {
    "hot_start": _inject_hot_start,
    "hung_start": partial(_inject_aborted_start, ignites=True),
    "failed_start": partial(_inject_aborted_start, ignites=False),
    "surge": _inject_surge,
    "flameout": partial(_inject_flameout, relights=True),
    "failed_relight": partial(_inject_flameout, relights=False),
    "exceedance": _inject_exceedance,
    "turbine": _inject_turbine_damage,
    "oil_loss": partial(_inject_mechanical_fault, channel=OIL_PRESSURE, factor=(0.2, 0.6)),
    "vibration": partial(_inject_mechanical_fault, channel=VIBRATION, factor=(3.5, 6)),
    "stuck_sensor": partial(_inject_sensor_fault, is_stuck=True),
    "lost_sensor": partial(_inject_sensor_fault, is_stuck=False),
}


def simulate_mission(
    bundle: Bundle, plan: MissionPlan, flight: int = 0, event: str | None = None
) -> tuple[Mission, InjectedFault | None]:
    """Simulate flight number `flight` of `plan` with the baselines of `bundle`.

    If `event` is a key of `FAULT_INJECTORS`, inject that fault into a random engine. Return the mission and
    the fault's ground truth, or None.
    """
    rng = np.random.default_rng([plan.seed, plan.aircraft, flight + 1])
    mission, engine = simulate_healthy_mission(bundle, plan, rng), int(rng.integers(plan.engines))
    is_sensor_fault = event is not None and event.endswith("sensor")
    if is_sensor_fault:
        apply_sensor_model(mission, rng)
    fault = InjectedFault(event, engine + 1, *FAULT_INJECTORS[event](mission, engine, rng)) if event else None
    if not is_sensor_fault:
        apply_sensor_model(mission, rng)
    return mission, fault
