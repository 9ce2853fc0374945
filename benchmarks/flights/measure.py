"""False alerts and detection rates on recorded flights.

python -m benchmarks.flights.measure DIRECTORY KNOWN_EVENTS [OPTION...]

DIRECTORY has a subdirectory of DASHlink files for each of two aircraft. The last third of each aircraft's
flights is reported separately, because the thresholds were chosen without it.
"""

import argparse
import csv
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from operator import attrgetter
from pathlib import Path

import numpy as np

from benchmarks.flights.recordings import Fault, Recording, read_recordings
from enginewatch.processors.monitor import Monitor
from enginewatch.processors.schema.messages import Frame
from enginewatch.processors.schema.outputs import Alert
from tests.support.flights import train_flight_bundles
from tests.support.monitoring import (
    create_monitor,
    filter_firing_alerts,
    filter_warning_alerts,
    restart_monitor,
)

ALL_ENGINES = (0, 1, 2, 3)
# Each variant's runs: the engine indexes, and the fraction of minutes that is removed.
VARIANTS = {
    "all": [(ALL_ENGINES, 0.0)],
    "twins": [((0, 1), 0.0), ((2, 3), 0.0)],
    "crossed-twins": [((0, 3), 0.0), ((1, 2), 0.0)],
    "gaps": [(ALL_ENGINES, 0.2)],
    "twin-gaps": [((0, 2), 0.2), ((1, 3), 0.2)],
}
TRAINING_FLIGHT_COUNT = 30
TRIAL_INTERVAL, SMALL_FAULT_INTERVAL = 3, 9  # in flights
STEP_COUNT, STEP_DEADLINE_S, SMALL_FAULT_FLIGHT_COUNT = 10, 30, 10


@dataclass
class Aircraft:
    recordings: list[Recording]
    known_events: list[dict[str, str]]

    def __post_init__(self) -> None:
        self.flights = [recording for recording in self.recordings if recording.is_flight]
        self.held_out_from = self.flights[len(self.flights) * 2 // 3].frame.time

    def get_part(self, time: datetime) -> str:
        """Return the name of the part of the data that contains `time`."""
        return "held out" if time >= self.held_out_from else "tuning"

    def is_known(self, time: datetime, position: int | None = None) -> bool:
        """Return whether a known event covers `time` on the engine at `position`, or on any if it is None."""
        return any(
            datetime.fromisoformat(event["start"]) <= time <= datetime.fromisoformat(event["end"])
            and (position is None or event["position"] in ("", str(position)))
            for event in self.known_events
        )


def list_warnings(monitor: Monitor, frames: Sequence[Frame]) -> list[Alert]:
    """Return the firing warning and critical lines that `monitor` gives for `frames`."""
    return filter_warning_alerts(filter_firing_alerts(monitor.step(frames).alerts))


def measure_false_alerts(aircraft: Aircraft, monitor: Monitor, engines: Sequence[int], loss: float) -> None:
    """Print the warnings of `monitor` on the `engines` of `aircraft`, with `loss` of its minutes lost."""
    random, warnings = np.random.default_rng(0), list[Alert]()
    for recording in aircraft.recordings:
        length = 60 * recording.rate_hz if loss else recording.sample_count
        starts = [start for start in range(0, recording.sample_count, length) if random.random() >= loss]
        warnings += list_warnings(monitor, [recording.cut_frame(s, s + length, engines) for s in starts])
    print_warnings(aircraft, warnings, engines, loss)


def print_warnings(
    aircraft: Aircraft, warnings: Sequence[Alert], engines: Sequence[int], loss: float
) -> None:
    """Print the first line of each alert in `warnings`, and their rate outside the known events."""
    counts = Counter[str]()
    for alert in sorted({line.id: line for line in reversed(warnings)}.values(), key=attrgetter("time")):
        position = alert.position and engines[alert.position - 1] + 1
        part = "known" if aircraft.is_known(alert.time, position) else aircraft.get_part(alert.time)
        counts[part] += 1
        print(
            f"    {part}: {alert.time:%F %T} engine {position} {alert.severity} {alert.kind}: {alert.summary}"
        )
    false_count = counts["tuning"] + counts["held out"]
    print(
        f"  engines {[index + 1 for index in engines]}, {loss:.0%} lost: {counts['tuning']} + "
        f"{counts['held out']} held out in {len(aircraft.flights)} flights, "
        f"{1000 * false_count / len(aircraft.flights):.1f} per 1,000"
    )


def is_detected(monitor: Monitor, frames: Iterable[Frame], fault: Fault) -> bool:
    """Return whether the first warnings of a copy of `monitor` on `frames` are a shift on `fault` alone."""
    copy = restart_monitor(monitor)
    for frame in frames:
        if shifts := [alert for alert in list_warnings(copy, [frame]) if alert.kind == "shift"]:
            return {alert.position for alert in shifts} == {fault.index + 1}
    return False


def measure_detection(aircraft: Aircraft, monitor: Monitor, engines: Sequence[int]) -> None:
    """Print the warnings of `monitor` on the `engines` of `aircraft`, and how often it finds added faults."""
    random, results = np.random.default_rng(0), defaultdict[tuple[str, str], list[bool]](list)
    warnings = list[Alert]()
    for recording in aircraft.recordings:
        time, end, processed = recording.frame.time, recording.sample_count, 0
        number = (
            aircraft.flights.index(recording) if recording.is_flight and not aircraft.is_known(time) else -1
        )
        part, following = aircraft.get_part(time), aircraft.flights[number:][:SMALL_FAULT_FLIGHT_COUNT]
        if (
            number % SMALL_FAULT_INTERVAL == SMALL_FAULT_INTERVAL - 2
            and len(following) == SMALL_FAULT_FLIGHT_COUNT
        ):
            fault = Fault(random.integers(len(engines)), 8.0, 1.0)
            frames = (flight.cut_frame(0, flight.sample_count, engines, fault) for flight in following)
            results["8 °C and 1% within ten flights", part].append(is_detected(monitor, frames, fault))
        if number % TRIAL_INTERVAL == 0:
            lift_off, descent, touchdown = recording.find_range_before_descent()
            steady, deadline = recording.find_steady_indexes(), STEP_DEADLINE_S * recording.rate_hz + 1
            starts = random.choice(steady, STEP_COUNT).tolist() if steady else []
            trials = [(start, start + deadline, "25 °C in steady flight within 30 s") for start in starts]
            trials.append((int(random.integers(lift_off, descent)), touchdown, "25 °C before landing"))
            for start, stop, name in sorted(trials):
                if start > processed:
                    warnings += list_warnings(monitor, [recording.cut_frame(processed, start, engines)])
                processed, fault = start, Fault(random.integers(len(engines)), 25.0)
                frame = recording.cut_frame(start, stop, engines, fault)
                results[name, part].append(is_detected(monitor, [frame], fault))
        warnings += list_warnings(monitor, [recording.cut_frame(processed, end, engines)])
    print_warnings(aircraft, warnings, engines, 0.0)
    label = f"engines {[index + 1 for index in engines]}"
    for (name, part), outcomes in sorted(results.items()):
        print(f"  {label}, {name}, {part}: {sum(outcomes)} of {len(outcomes)}")


def measure_fleet(fleet: dict[str, Aircraft], options: argparse.Namespace) -> None:
    """Print the measurements that `options` selects, for each aircraft of `fleet`."""
    for (name, aircraft), other in zip(fleet.items(), reversed(fleet.values()), strict=True):
        bundles = None
        if options.bundle:
            training = other.flights[:TRAINING_FLIGHT_COUNT]
            bundles = train_flight_bundles([f.cut_frame(0, f.sample_count, ALL_ENGINES) for f in training])
        print(f"{name}, {'with' if bundles else 'without'} a bundle from the other aircraft")
        for engines, loss in (run for variant in options.variants for run in VARIANTS[variant]):
            measure_false_alerts(aircraft, create_monitor(bundles), engines, loss)
        for engines in options.trials:
            measure_detection(aircraft, create_monitor(bundles), [int(digit) - 1 for digit in engines])


def main() -> None:
    """Run the measurements named on the command line."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("known_events", type=Path)
    parser.add_argument("--bundle", action="store_true", help="train on the other aircraft's first flights")
    parser.add_argument("--variants", nargs="*", choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument("--trials", nargs="*", default=["1234", "12"], help="engine positions of each run")
    options = parser.parse_args()
    events = list(csv.DictReader(options.known_events.read_text().splitlines()))
    fleet = {
        path.name: Aircraft(list(read_recordings(path)), [e for e in events if e["aircraft"] == path.name])
        for path in sorted(options.directory.iterdir())
    }
    measure_fleet(fleet, options)


if __name__ == "__main__":
    main()
