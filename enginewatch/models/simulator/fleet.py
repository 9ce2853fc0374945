"""Simulation of twin-engine aircraft with wear, washes, engine changes and faults, with ground truth.

The engines follow a bundle's baseline, so the fleet has that bundle's type. All other behaviour is synthetic.
"""

from dataclasses import dataclass, field, fields
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from enginewatch.models.baseline import physical
from enginewatch.models.bundle import Baseline, Bundle
from enginewatch.models.compiled import Floats
from enginewatch.models.components import COMPONENT_BY_NAME
from enginewatch.models.engine_types import BUILT_IN_TYPES
from enginewatch.models.margin import compute_corner_k
from enginewatch.models.physics import atmosphere
from enginewatch.models.physics.gas_path import IS_TEMPERATURE
from enginewatch.models.simulator import gas_path_faults
from enginewatch.models.simulator.gas_path_faults import CHANNEL_COUNT

DAY_S = 86_400.0
TAT_ERROR_C = 6.0
MIN_FAULT_SIZE = 0.25
INITIAL_HEALTHY_FLIGHTS = 25
DEADLINE_FLIGHTS = 15  # the detection deadline, counted from the end of a change
DERATED_FRACTION = 0.8
# CFM56-5B ratings, each with a typical engine's EGT margin in °C.
RATINGS = (("5B1", 75.0), ("5B4", 90.0), ("5B6", 110.0))
MIN_THRUST_FRACTION = 0.1  # fraction of the baseline's corrected N1 range
TAKEOFF_NOISE_FACTOR = 2.0
TAKEOFF_TO_CRUISE_S = 2400
NEW_ENGINE_WEAR_C, CYCLES_PER_WEAR_C = -20.0, 300.0  # these relate an engine's initial wear to its age
FOULING_TIME_CONSTANT_DAYS = 70.0
BEARING_FAULT_FLIGHTS, BEARING_RAMP_FLIGHTS = 40, 25  # the fault starts this many flights before the end
BEARING_FAULT = np.array([-9.0, 18.0, 0.0])  # the change in each channel of `Reports.accessories`
# The following arrays are indexed by trended channel, in °C for temperatures and otherwise in per cent.
BUILD_SD = np.array([6.0, 0.9, 0.25, 1.5, 3.0, 0.8, 0.25])
OWN_NOISE_SD = np.array([1.8, 0.17, 0.03, 0.15, 0.35, 0.08, 0.03])
COMMON_NOISE_SD = np.array([2.2, 0.48, 0.07, 0.35, 0.8, 0.28, 0.07])
RANDOM_WALK_SD_PER_ROOT_DAY = np.array([0.15, 0.015, 0.002, 0.015, 0.03, 0.008, 0.002])
N1_SLOPE_SD = np.array([2.0, 0.45, 0.08, 0.5, 0.7, 0.2, 0.08])  # the SD of the change per 10% of corrected N1
SPIKE_SIZE = np.array([35.0, 5.0, 1.2, 6.0, 12.0, 3.0, 1.2])
STEPS_PER_UNIT = np.array([10, 1, 10, 10, 10, 10, 10])  # the resolution of each reading


@dataclass(frozen=True)
class FleetPlan:
    """Parameters of a simulated fleet. `aircraft` and `days` are counts."""

    aircraft: int = 50
    days: int = 120
    flights_per_day: float = 3.0
    faulty_share: float = 0.3
    max_fault_size: float = 1.5  # size 1 is about 1% of efficiency
    max_initial_wear_c: float = 30.0
    noise_factor: float = 1.0
    end_s: float = 1_767_225_600.0  # The default is 2026-01-01, so that all reports are in the past.
    seed: int = 0
    cycles_per_day: float = 0.0  # if nonzero, reports have cycles since new. Not every cycle is reported
    wash_interval_days: float = 0.0  # if nonzero, engines foul and are washed regularly; otherwise at random
    # A fault of each of these, at `max_fault_size`, on the first aircraft. "bearing" shows only in the oil.
    fault_components: tuple[str, ...] = ()


class Event(NamedTuple):
    """A ground-truth event, to be alerted by `deadline_s`. `position` is None for the whole aircraft."""

    aircraft: str
    position: int | None
    event: str
    start_s: float
    deadline_s: float
    size: float
    component: str = ""  # of a gas-path or sensor fault, whose cause is `event`


@dataclass
class Reports:
    """One row per report. Per-engine values have the two engines on their second axis."""

    aircraft: NDArray[np.str_]
    time_s: Floats
    is_takeoff: NDArray[np.bool_]
    air: Floats  # The columns are TAT in °C, altitude in ft and Mach.
    n1_pct: Floats
    n1_limit_pct: Floats
    rating: NDArray[np.str_]  # Only take-off reports have a rating.
    serial: NDArray[np.int64]
    cycles: Floats
    readings: Floats  # The channels are `TRENDED_CHANNELS`; those that the baseline lacks are NaN.
    accessories: Floats  # The channels are oil pressure in psi, oil temperature in °C and vibration.
    true_excess_egt_c: Floats  # the EGT excess over a typical engine, due to wear and gas-path faults


@dataclass
class SimulatedFleet:
    """The reports of a simulated fleet and their ground-truth events."""

    reports: Reports  # sorted by time
    events: list[Event]


@dataclass
class _AircraftState:
    """The state of one aircraft's engines on each flight."""

    name: str
    rating: tuple[str, float]
    time_s: Floats
    serial: NDArray[np.int64]
    true_offset: Floats  # true deviation from the baseline
    sensor_bias: Floats  # the measurement error that is added to the true readings
    n1_slope: Floats
    tat_error_c: Floats
    cycles: Floats
    accessory_offset: Floats
    events: list[Event] = field(default_factory=list)

    def record_event(
        self,
        position: int | None,
        event: str,
        flight: int,
        duration_flights: int,
        size: float,
        component: str = "",
    ) -> None:
        """Append `event` of `size` at `position`, starting on `flight` and ramping for `duration_flights`."""
        deadline_s = (
            self.time_s[min(flight + duration_flights + DEADLINE_FLIGHTS, len(self.time_s) - 1)] + 3600
        )
        self.events.append(
            Event(self.name, position, event, self.time_s[flight], deadline_s, round(size, 2), component)
        )


def simulate_fleet(bundle: Bundle, plan: FleetPlan) -> SimulatedFleet:
    """Simulate the fleet that `plan` describes, with the baselines of `bundle`."""
    parts, events = [], []
    for aircraft_index in range(plan.aircraft):
        rng = np.random.default_rng([plan.seed, aircraft_index])
        state = _simulate_aircraft(f"SIM-{aircraft_index + 1:03}", aircraft_index, plan, rng)
        events += state.events
        for phase in ("takeoff", "cruise"):
            if phase in bundle.baselines:
                parts.append(_generate_reports(state, bundle.baselines[phase], phase == "takeoff", plan, rng))
    order = np.argsort(np.concatenate([part.time_s for part in parts]), kind="stable")
    columns = (
        np.concatenate([getattr(part, column.name) for part in parts])[order] for column in fields(Reports)
    )
    return SimulatedFleet(
        Reports(*columns), sorted(events, key=lambda event: (event.aircraft, event.start_s))
    )


def _simulate_aircraft(
    name: str, aircraft_index: int, plan: FleetPlan, rng: np.random.Generator
) -> _AircraftState:
    flight_count = max(round(plan.days * plan.flights_per_day), 1)
    day = (np.arange(flight_count) + rng.uniform(0, 0.7, flight_count)) / plan.flights_per_day
    shape = (flight_count, 2, CHANNEL_COUNT)
    state = _AircraftState(
        name, RATINGS[aircraft_index % len(RATINGS)], np.floor(plan.end_s + (day - plan.days) * DAY_S),
        np.zeros(shape[:2], np.int64), np.zeros(shape), np.zeros(shape), np.zeros(shape),
        np.zeros(flight_count), np.full(shape[:2], np.nan), np.zeros((*shape[:2], len(BEARING_FAULT))),
    )  # fmt: skip
    changed_engine = int(rng.integers(2)) if rng.random() < plan.days / 1000 else None
    change_flight = int(rng.integers(flight_count))
    for engine in range(2):
        age_c = rng.uniform(-15, plan.max_initial_wear_c - 15)
        _install_engine(state, plan, day, engine, 0, 900_000 + 4 * aircraft_index + engine, age_c, rng)
    if changed_engine is not None and change_flight:
        _install_engine(
            state,
            plan,
            day,
            changed_engine,
            change_flight,
            900_002 + 4 * aircraft_index + changed_engine,
            rng.uniform(-20, -10),
            rng,
        )
        state.record_event(changed_engine + 1, "engine_change", change_flight, 0, 1.0)
    if plan.wash_interval_days:
        _inject_fouling(state, day, plan.wash_interval_days, rng)
    else:
        for flight in np.flatnonzero(rng.random(flight_count) < 1 / (150 * plan.flights_per_day)):
            _inject_wash(state, int(flight), rng)
    component = plan.fault_components[aircraft_index] if aircraft_index < len(plan.fault_components) else None
    if component == "bearing":
        _inject_bearing_fault(state, rng)
    elif component:
        _inject_fault(state, plan, component, plan.max_fault_size, rng)
    elif rng.random() < plan.faulty_share and flight_count > INITIAL_HEALTHY_FLIGHTS + 2 * DEADLINE_FLIGHTS:
        _inject_fault(state, plan, str(rng.choice(gas_path_faults.FAULT_COMPONENTS)), MIN_FAULT_SIZE, rng)
    return state


def _install_engine(
    state: _AircraftState,
    plan: FleetPlan,
    day: Floats,
    engine: int,
    flight: int,
    serial: int,
    age_c: float,
    rng: np.random.Generator,
) -> None:
    days = day[flight:] - day[flight]
    wear_c = age_c + rng.uniform(0.02, 0.09) * days
    random_walk = rng.normal(size=(len(days), CHANNEL_COUNT)) * np.sqrt(np.diff(days, prepend=0))[:, None]
    state.serial[flight:, engine] = serial
    if plan.cycles_per_day:
        initial_cycles = CYCLES_PER_WEAR_C * (age_c - NEW_ENGINE_WEAR_C)
        state.cycles[flight:, engine] = np.floor(initial_cycles + plan.cycles_per_day * days)
    state.true_offset[flight:, engine] = wear_c[
        :, None
    ] * gas_path_faults.WEAR_PER_C + RANDOM_WALK_SD_PER_ROOT_DAY * random_walk.cumsum(axis=0)
    state.sensor_bias[flight:, engine] = rng.normal(0, BUILD_SD)
    state.n1_slope[flight:, engine] = rng.normal(0, N1_SLOPE_SD)


def _select_remaining_flights(state: _AircraftState, engine: int, flight: int) -> NDArray[np.bool_]:
    return np.asarray(
        (state.serial[:, engine] == state.serial[flight, engine]) & (state.time_s >= state.time_s[flight])
    )


def _inject_wash(state: _AircraftState, flight: int, rng: np.random.Generator) -> None:
    if flight == 0 or any(abs(event.start_s - state.time_s[flight]) < 30 * DAY_S for event in state.events):
        return
    engines = [0, 1] if rng.random() < 0.5 else [int(rng.integers(2))]
    size = rng.uniform(0.7, 1.6)
    for engine in engines:
        state.true_offset[_select_remaining_flights(state, engine, flight), engine] += (
            size * gas_path_faults.sample_wash(rng)
        )
    state.record_event(engines[0] + 1 if len(engines) == 1 else None, "wash", flight, 0, size)


def _inject_fouling(
    state: _AircraftState, day: Floats, interval_days: float, rng: np.random.Generator
) -> None:
    """Add fouling to both engines of `state`, and wash them together about every `interval_days`."""
    interval_days *= rng.uniform(0.8, 1.2)
    unwashed_days = (day + rng.uniform(0, interval_days)) % interval_days
    size = rng.uniform(1.0, 1.6)
    for engine in range(2):
        fouling = size * -np.expm1(-unwashed_days / FOULING_TIME_CONSTANT_DAYS)
        state.true_offset[:, engine] -= fouling[:, None] * gas_path_faults.sample_wash(rng)
    for flight in np.flatnonzero(np.diff(unwashed_days) < 0) + 1:
        state.record_event(None, "wash", int(flight), 0, size)


def _inject_bearing_fault(state: _AircraftState, rng: np.random.Generator) -> None:
    flight_count, engine = len(state.time_s), int(rng.integers(2))
    start = max(flight_count - BEARING_FAULT_FLIGHTS, 0)
    fraction = np.clip((np.arange(flight_count) - start + 1) / BEARING_RAMP_FLIGHTS, 0, 1)
    fraction *= _select_remaining_flights(state, engine, start)
    state.accessory_offset[:, engine] = fraction[:, None] * BEARING_FAULT
    state.record_event(engine + 1, "bearing", start, BEARING_RAMP_FLIGHTS, 1.0)


def _inject_fault(
    state: _AircraftState, plan: FleetPlan, component: str, min_size: float, rng: np.random.Generator
) -> None:
    flight_count, engine = len(state.time_s), int(rng.integers(2))
    cause = COMPONENT_BY_NAME[component].cause
    ramp_flights = 0 if rng.random() < 0.6 else int(rng.integers(5, 2 * DEADLINE_FLIGHTS))
    start = int(
        rng.integers(
            INITIAL_HEALTHY_FLIGHTS,
            max(flight_count - ramp_flights - DEADLINE_FLIGHTS, INITIAL_HEALTHY_FLIGHTS + 1),
        )
    )
    size = rng.uniform(min_size, plan.max_fault_size)
    sign = 1 if component in gas_path_faults.ONE_SIDED_COMPONENTS else rng.choice((-1, 1))
    magnitude = sign * size * np.clip((np.arange(flight_count) - start + 1) / (ramp_flights + 1), 0, 1)
    if cause == "air_data":
        state.tat_error_c += TAT_ERROR_C * magnitude
    else:
        offsets = state.true_offset if component in gas_path_faults.GAS_PATH_COMPONENTS else state.sensor_bias
        offsets[:, engine] += (magnitude * _select_remaining_flights(state, engine, start))[
            :, None
        ] * gas_path_faults.sample_fault(component, rng)
    state.record_event(
        None if cause == "air_data" else engine + 1, cause, start, ramp_flights, size, component
    )


def _sample_flight_inputs(
    baseline: Baseline,
    rating: tuple[str, float],
    is_takeoff: bool,
    flight_count: int,
    rng: np.random.Generator,
) -> tuple[Floats, Floats]:
    """Return baseline inputs, mostly within the baseline's range, and the full-thrust N1."""
    lowest, highest = np.array(baseline.lowest), np.array(baseline.highest)
    range_fraction = 0.5 + np.clip(rng.normal(0, 0.15, (flight_count, 4)), -0.38, 0.38)
    corrected_n1, tat_c, altitude_ft, mach = physical.unscale_conditions(
        lowest + range_fraction * (highest - lowest)
    )
    root_theta = np.sqrt(atmosphere.compute_temperature_ratio(tat_c))
    derate = (
        (rng.random(flight_count) < DERATED_FRACTION) * rng.uniform(0.15, 1, flight_count)
        if is_takeoff
        else 0
    )
    altitude_ft = altitude_ft.round(0 if is_takeoff else -3) + rng.integers(-20, 21, flight_count)
    inputs = np.column_stack([corrected_n1 * root_theta, tat_c.round(1), altitude_ft, mach.round(3)])
    n1_limit_pct = np.full(flight_count, np.nan)
    if is_takeoff:
        range_limits = np.array(
            [
                lowest + fraction * (highest - lowest)
                for fraction in (MIN_THRUST_FRACTION, 1 - MIN_THRUST_FRACTION / 5)
            ]
        )
        min_n1_pct, max_n1_pct = physical.unscale_conditions(range_limits)[0][:, None] * root_theta
        n1_limit_pct = _solve_full_thrust_n1_pct(baseline, rating, inputs, min_n1_pct, max_n1_pct)
        inputs[:, 0] = n1_limit_pct - derate * (n1_limit_pct - min_n1_pct)
    inputs[:, 0] = inputs[:, 0].round(1)
    return inputs, n1_limit_pct.round(1)


def _solve_full_thrust_n1_pct(
    baseline: Baseline, rating: tuple[str, float], inputs: Floats, low_pct: Floats, high_pct: Floats
) -> Floats:
    """Solve for the flat-rated N1, at which EGT in kelvin is proportional to OAT up to the corner."""
    cfm56, (name, margin_c) = BUILT_IN_TYPES["CFM56-5B"], rating
    oat_k = (inputs[:, 1] + atmosphere.ZERO_CELSIUS_K) / atmosphere.compute_ram_rise(inputs[:, 3])
    max_egt_k = (cfm56.limits.egt_takeoff_c or 0) - margin_c + atmosphere.ZERO_CELSIUS_K
    target_log_egt = np.log(
        max_egt_k * np.minimum(oat_k / compute_corner_k(cfm56.ratings[name].corner_c, inputs[:, 2]), 1)
    )
    trial_inputs = inputs.copy()
    for _ in range(10):  # Solve by bisection.
        trial_inputs[:, 0] = middle_pct = (low_pct + high_pct) / 2
        is_above_target = (
            baseline.predict(trial_inputs, physical.compute_conditions(trial_inputs))[:, 0] > target_log_egt
        )
        low_pct, high_pct = (
            np.where(is_above_target, low_pct, middle_pct),
            np.where(is_above_target, middle_pct, high_pct),
        )
    return low_pct


def _generate_reports(
    state: _AircraftState, baseline: Baseline, is_takeoff: bool, plan: FleetPlan, rng: np.random.Generator
) -> Reports:
    flight_count = len(state.time_s)
    inputs, n1_limit_pct = _sample_flight_inputs(baseline, state.rating, is_takeoff, flight_count, rng)
    conditions = physical.compute_conditions(inputs)
    predicted, healthy = (
        baseline.predict(inputs, conditions)[:, :CHANNEL_COUNT],
        np.full((flight_count, 1, CHANNEL_COUNT), np.nan),
    )
    healthy[:, 0, : predicted.shape[1]] = np.exp(predicted)
    shape = (flight_count, 2, CHANNEL_COUNT)
    noise = rng.normal(0, OWN_NOISE_SD, shape) + rng.normal(
        0, COMMON_NOISE_SD, (flight_count, 1, CHANNEL_COUNT)
    )
    spikes = (rng.random(shape) < 0.004) * rng.choice((-1, 1), shape) * rng.uniform(0.4, 1.4, shape)
    deviation = (
        state.true_offset
        + state.sensor_bias
        + state.n1_slope * conditions[:, 0, None, None]
        + SPIKE_SIZE * spikes
    )
    deviation += noise * plan.noise_factor * (TAKEOFF_NOISE_FACTOR if is_takeoff else 1)
    readings = np.where(
        IS_TEMPERATURE[:CHANNEL_COUNT],
        healthy + deviation - atmosphere.ZERO_CELSIUS_K,
        healthy * (1 + deviation / 100),
    )
    readings = np.round(readings * STEPS_PER_UNIT) / STEPS_PER_UNIT
    readings[rng.random(shape) < 0.005] = np.nan
    typical_mechanical = (62, 85, 0.9) if is_takeoff else (45, 92, 0.6)
    accessories = (
        typical_mechanical
        + rng.normal(0, (2, 3, 0.1), (2, 3))
        + rng.normal(0, (1, 2.5, 0.08), (flight_count, 2, 3))
        + state.accessory_offset
    )
    air = inputs[:, 1:] + state.tat_error_c.round(1)[:, None] * (1, 0, 0)
    is_received = rng.random(flight_count) > 0.03
    reports = Reports(
        aircraft=np.full(flight_count, state.name),
        time_s=state.time_s + (0 if is_takeoff else TAKEOFF_TO_CRUISE_S),
        is_takeoff=np.full(flight_count, is_takeoff),
        air=air.round(3),
        n1_pct=inputs[:, 0],
        n1_limit_pct=n1_limit_pct,
        rating=np.full(flight_count, state.rating[0] if is_takeoff else ""),
        serial=state.serial,
        cycles=state.cycles,
        readings=readings,
        accessories=np.abs(accessories).round(1),
        true_excess_egt_c=state.true_offset[..., 0],
    )
    return Reports(*(getattr(reports, column.name)[is_received] for column in fields(Reports)))
