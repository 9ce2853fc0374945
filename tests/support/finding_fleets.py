"""Simulated fleets in which one component's faults have their own signature, for tests and a benchmark."""

from collections import Counter, defaultdict
from datetime import UTC, datetime, timedelta

import numpy as np
from msgspec import structs

from enginewatch.agent.evaluation.scoring import score_alerts
from enginewatch.agent.readers.events import Event
from enginewatch.agent.wiring import load_active_bundles
from enginewatch.models.physics.gas_path import IS_TEMPERATURE, pad_channels
from enginewatch.models.simulator.fleet import FleetPlan, simulate_fleet
from enginewatch.models.simulator.gas_path_faults import COEFFICIENT_SD, sample_fault
from enginewatch.processors.schema.messages import MaintenanceEvent
from enginewatch.processors.training.simulated_reports import convert_to_reports
from tests.support.monitoring import TYPE

FLEET_DAYS, FLIGHTS_PER_DAY = 30, 3
DEADLINE = timedelta(days=5)  # from the end of the ramp
FINDING_DELAY = timedelta(days=3)  # from the deadline, at which half of the faults are repaired


def simulate_faults(components, signatures, channel_count=6, seed=0, min_size=0.25):
    """Return the cruise reports and the faults of a fleet with one aircraft for each of `components`.

    An aircraft whose component is None has no fault. `signatures` replace the simulator's, in °C and %.
    """
    bundle = load_active_bundles(None)[TYPE]
    plan = FleetPlan(len(components), FLEET_DAYS, FLIGHTS_PER_DAY, faulty_share=0, seed=seed)
    reports = simulate_fleet(
        structs.replace(bundle, baselines={"cruise": bundle.baselines["cruise"]}), plan
    ).reports
    reports.readings[..., channel_count:] = np.nan
    faults, simulated_count = [], reports.readings.shape[-1]
    for index, component in enumerate(components):
        if component is None:
            continue
        rng, aircraft = np.random.default_rng([seed, index, 1]), f"SIM-{index + 1:03}"
        rows, engine = np.flatnonzero(reports.aircraft == aircraft), int(rng.integers(2))
        start, ramp = int(rng.integers(30, 42)), 0 if rng.random() < 0.6 else int(rng.integers(5, 20))
        size, is_repaired = rng.uniform(min_size, 1.5), rng.random() < 0.5
        change = (
            sample_fault(component, rng)
            if component not in signatures
            else pad_channels(signatures[component], np.zeros(simulated_count))
            * rng.normal(1, COEFFICIENT_SD, simulated_count)
        )
        start_time, end_time = (
            datetime.fromtimestamp(reports.time_s[rows[i]], UTC) for i in (start, start + ramp)
        )
        faults.append(fault := Event(aircraft, engine + 1, component, start_time, end_time + DEADLINE))
        sizes = size * np.clip((np.arange(len(rows)) - start + 1) / (ramp + 1), 0, 1)
        sizes[reports.time_s[rows] > fault.deadline.timestamp()] *= not is_repaired
        readings = reports.readings[rows, engine]
        readings += np.outer(sizes, change) * np.where(IS_TEMPERATURE[:simulated_count], 1, readings / 100)
        reports.readings[rows, engine] = readings.round(1)
    return [report for batch in convert_to_reports(reports, TYPE) for report in batch], faults


def make_finding(fault, **fields):
    """Return the maintenance event that confirms `fault` some days later, with `fields` replaced."""
    event = MaintenanceEvent(
        maintenance="finding", aircraft=fault.aircraft, time=fault.deadline + FINDING_DELAY,
        position=fault.position, component=fault.event,
    )  # fmt: skip
    return structs.replace(event, **fields)


def score_faults(alerts, faults, reports):
    """Return the scorecard of `alerts` for the `faults` in `reports`."""
    report_counts = defaultdict(Counter)
    for report in reports:
        report_counts[report.aircraft][report.time] += len(report.engines)
    return score_alerts(alerts, faults, report_counts)
