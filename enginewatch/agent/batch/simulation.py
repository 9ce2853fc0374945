"""Simulated reports and flights of the built-in engine type, with their ground truth."""

import csv
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from enginewatch.agent.readers.chunks import Chunk
from enginewatch.agent.readers.frames import compute_frame_length
from enginewatch.models.bundle import BUILT_IN_DIRECTORY, load_bundle, save_bundle
from enginewatch.models.simulator.fault_injection import simulate_mission
from enginewatch.models.simulator.fleet import Event, FleetPlan, simulate_fleet
from enginewatch.models.simulator.missions import MissionPlan
from enginewatch.processors.schema.messages import Frame
from enginewatch.processors.training.bundles import attach_flight_baseline
from enginewatch.processors.training.flights import sample_recordings, train_flight_baseline
from enginewatch.processors.training.simulated_frames import convert_to_frames
from enginewatch.processors.training.simulated_reports import convert_to_reports

ENGINE_TYPE = "CFM56-5B"
CRUISE_GAP_S = 6 * 3600.0  # the interval between the end of one cruise and the start of the next


class FleetSimulation:
    """The reports of the fleet that `plan` describes."""

    def __init__(self, plan: FleetPlan) -> None:
        self._fleet = simulate_fleet(load_bundle(BUILT_IN_DIRECTORY / ENGINE_TYPE), plan)
        self.report_count = len(self._fleet.reports.time_s)

    def generate_chunks(self) -> Iterator[Chunk]:
        """Yield the reports as JSON lines, in time order."""
        line_count = 0
        for messages in convert_to_reports(self._fleet.reports, ENGINE_TYPE):
            line_numbers = range(line_count + 1, line_count + len(messages) + 1)
            yield Chunk("simulation", line_numbers, list(map(msgspec.json.encode, messages)))
            line_count += len(messages)

    def write_truth(self, path: Path, extra_events: Iterable[Event] = ()) -> None:
        """Write the fleet's events and `extra_events` to the CSV file at `path`."""
        write_truth(path, [*self._fleet.events, *extra_events])


class MissionSimulation:
    """Simulates complete flights as frames. `events` accumulates the injected faults."""

    def __init__(self) -> None:
        self._bundle = load_bundle(BUILT_IN_DIRECTORY / ENGINE_TYPE)
        self.events: list[Event] = []

    def simulate_frames(
        self, plan: MissionPlan, flight_index: int, flight_count: int, fault_name: str | None = None
    ) -> list[Frame]:
        """Return flight `flight_index` of `plan`'s aircraft, with the fault `fault_name` injected.

        The last of the `flight_count` flights ends with the reports of a `FleetSimulation`.
        """
        mission, fault = simulate_mission(self._bundle, plan, flight_index, fault_name)
        aircraft = f"SIM-F{plan.aircraft + 1:02}"
        start_s = FleetPlan.end_s - (flight_count - flight_index) * (plan.cruise_s + CRUISE_GAP_S)
        if fault:
            times_s = start_s + fault.start_s, start_s + fault.deadline_s
            self.events.append(Event(aircraft, fault.position, fault.event, *times_s, 1.0))
        return convert_to_frames(
            mission, plan, aircraft, ENGINE_TYPE, start_s, compute_frame_length(plan.rate_hz)
        )

    def simulate_chunk(
        self, plan: MissionPlan, flight_index: int, flight_count: int, fault_name: str | None = None
    ) -> Chunk:
        """Return `simulate_frames(plan, flight_index, flight_count, fault_name)` as JSON lines."""
        frames = self.simulate_frames(plan, flight_index, flight_count, fault_name)
        return Chunk("simulation", range(1, len(frames) + 1), list(map(msgspec.json.encode, frames)))

    def write_truth(self, path: Path) -> None:
        """Write the faults that have been injected so far to the CSV file at `path`."""
        write_truth(path, self.events)

    def save_flight_baseline(self, flight_count: int, model_directory: Path) -> None:
        """Train a baseline on `flight_count` healthy flights, and save it in `model_directory`."""
        plans = (MissionPlan(aircraft=index, seed=1) for index in range(flight_count))
        flights = (self.simulate_frames(plan, 0, 1) for plan in plans)
        if baseline := train_flight_baseline(sample_recordings(flights)[ENGINE_TYPE]):
            save_bundle(attach_flight_baseline(None, ENGINE_TYPE, baseline), model_directory)


def write_truth(path: Path, events: Iterable[Event]) -> None:
    """Write `events` to `path`, in the CSV format that `evaluate alerts --events` reads."""
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(("aircraft", "position", "event", "start", "deadline", "size", "component"))
        for event in events:
            times = (datetime.fromtimestamp(time_s, UTC) for time_s in (event.start_s, event.deadline_s))
            writer.writerow(
                (*event[:3], *(f"{time:%Y-%m-%dT%H:%M:%SZ}" for time in times), event.size, event.component)
            )
