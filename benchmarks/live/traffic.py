"""Simulated traffic for the live benchmarks, as lines of JSON in time order."""

import re
from itertools import islice
from operator import attrgetter

import msgspec

from enginewatch.agent.batch.simulation import FleetSimulation, MissionSimulation
from enginewatch.models.simulator.fleet import FleetPlan
from enginewatch.models.simulator.missions import MissionPlan
from tests.support.flights import concatenate_frames, split_frame

SEED = 37  # This seed was not used for tuning.
REPORTS_PER_AIRCRAFT_DAY = 5.5  # This rate is slightly below the simulator's report rate.
DISTINCT_FLIGHT_COUNT = 20
COMPRESSOR_READING = re.compile(rb',"(?:t25_c|t3_c|ps3_psi)":[^,}]+')


def simulate_report_lines(
    aircraft_count: int, report_count: int, end_s: float = FleetPlan.end_s
) -> list[bytes]:
    """Return `report_count` reports up to `end_s` from `aircraft_count` twin-engine aircraft.

    The take-off and cruise reports have six gas-path channels, oil and vibration. They include wear, washes,
    faults and missing readings.
    """
    plan = FleetPlan(aircraft_count, compute_day_count(aircraft_count, report_count), end_s=end_s, seed=SEED)
    lines = list(
        islice(
            (line for chunk in FleetSimulation(plan).generate_chunks() for line in chunk.lines), report_count
        )
    )
    assert len(lines) == report_count
    return lines


def select_channels(lines: list[bytes], channel_count: int) -> list[bytes]:
    """Return the six-channel `lines`, with only EGT, fuel flow and N2 if `channel_count` is 3."""
    return [COMPRESSOR_READING.sub(b"", line) for line in lines] if channel_count == 3 else lines


def compute_day_count(aircraft_count: int, report_count: int) -> int:
    """Return the day count in which `aircraft_count` aircraft send at least `report_count` reports."""
    return int(report_count / aircraft_count / REPORTS_PER_AIRCRAFT_DAY) + 1


def simulate_frame_lines(aircraft_count: int, samples_per_frame: int) -> list[bytes]:
    """Return one 1 Hz flight of each of `aircraft_count` aircraft, in frames of `samples_per_frame`."""
    missions, frames = MissionSimulation(), []
    for flight in range(DISTINCT_FLIGHT_COUNT):
        full_flight = concatenate_frames(
            missions.simulate_frames(MissionPlan(cruise_s=1800, aircraft=flight, seed=SEED), 0, 1)
        )
        flight_frames = [
            frame
            for frame in split_frame(full_flight, samples_per_frame)
            if len(frame.mach) == samples_per_frame
        ]
        names = [f"X-{number}" for number in range(flight, aircraft_count, DISTINCT_FLIGHT_COUNT)]
        frames += [msgspec.structs.replace(frame, aircraft=name) for frame in flight_frames for name in names]
    return list(map(msgspec.json.encode, sorted(frames, key=attrgetter("time"))))
