"""False alerts of all kinds, and the detection of oil and vibration faults, on recorded flights.

python -m benchmarks.flights.mechanical DIRECTORY KNOWN_EVENTS [OPTION...]

The arguments are those of `benchmarks.flights.measure`. Each trial adds a fault to the recorded samples of
one engine, and runs a copy of the monitor from the onset on.
"""

import argparse
import copy
import csv
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from benchmarks.flights.measure import Aircraft, list_warnings, print_warnings
from benchmarks.flights.recordings import Recording, read_recordings
from enginewatch.processors.monitor import Monitor
from enginewatch.processors.schema.outputs import Alert, get_kinds
from tests.support.monitoring import create_monitor, restart_monitor

DEADLINE_FLIGHT_COUNT, FIRST_ONSET = 15, 10
SINK_FRACTION, SINK_FLIGHT_COUNT = 0.15, 30
CHANNEL_BY_KIND = {"vibration": "vibration", "oil": "oil_pressure_psi"}


def draw_factors(kind: str, random: np.random.Generator) -> NDArray[np.float64]:
    """Return the factor on the reading of each flight up to the deadline, for a fault of `kind`."""
    if kind == "oil":
        return 1 - SINK_FRACTION * np.arange(DEADLINE_FLIGHT_COUNT) / SINK_FLIGHT_COUNT
    return np.where(random.random(DEADLINE_FLIGHT_COUNT) < 1 / 3, 3.0, 1.0)


def scale_channel(recording: Recording, index: int, name: str, factor: float) -> Recording:
    """Return a copy of `recording` with the channel `name` of the engine at `index` times `factor`."""
    scaled, engines = copy.copy(recording), list(recording.frame.engines)
    engines[index] = replace(engines[index], **{name: factor * getattr(engines[index], name)})
    scaled.frame = replace(recording.frame, engines=engines)
    return scaled


def run_trial(
    monitor: Monitor,
    flights: Sequence[Recording],
    engines: Sequence[int],
    kind: str,
    random: np.random.Generator,
) -> bool:
    """Return whether a copy of `monitor` warns of a fault of `kind`, on its engine, within `flights`."""
    trial_monitor, position = restart_monitor(monitor), int(random.integers(len(engines))) + 1
    for flight, factor in zip(flights, draw_factors(kind, random).tolist(), strict=True):
        faulty = scale_channel(flight, engines[position - 1], CHANNEL_BY_KIND[kind], factor)
        warnings = list_warnings(trial_monitor, [faulty.cut_frame(0, faulty.sample_count, engines)])
        if any(kind in get_kinds(alert) and alert.position == position for alert in warnings):
            return True
    return False


def measure_aircraft(aircraft: Aircraft, engines: Sequence[int], interval: int, parts: Sequence[str]) -> None:
    """Print the warnings on the `engines` of `aircraft`, and a trial every `interval` flights of `parts`."""
    monitor, random, warnings = create_monitor(), np.random.default_rng(0), list[Alert]()
    outcomes = defaultdict[tuple[str, str], list[bool]](list)
    for recording in aircraft.recordings:
        number = aircraft.flights.index(recording) if recording.is_flight else -1
        following = aircraft.flights[number:][:DEADLINE_FLIGHT_COUNT]
        part = aircraft.get_part(recording.frame.time)
        is_onset = (
            number >= FIRST_ONSET and number % interval == 0 and len(following) == DEADLINE_FLIGHT_COUNT
        )
        for kind in CHANNEL_BY_KIND if is_onset and part in parts else ():
            outcomes[kind, part].append(run_trial(monitor, following, engines, kind, random))
        warnings += list_warnings(monitor, [recording.cut_frame(0, recording.sample_count, engines)])
    print_warnings(aircraft, warnings, engines, 0.0)
    for (kind, part), detected in sorted(outcomes.items()):
        print(f"  {kind} fault, {part}: {sum(detected)} of {len(detected)}")


def main() -> None:
    """Run the measurements named on the command line."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("known_events", type=Path)
    parser.add_argument("--engines", nargs="+", default=["1234"], help="engine positions of each run")
    parser.add_argument("--interval", type=int, default=2, help="flights between the onsets of trials")
    parser.add_argument("--parts", nargs="*", choices=("tuning", "held out"), default=["held out"])
    options = parser.parse_args()
    events = list(csv.DictReader(options.known_events.read_text().splitlines()))
    for path in sorted(options.directory.iterdir()):
        aircraft = Aircraft(list(read_recordings(path)), [e for e in events if e["aircraft"] == path.name])
        print(path.name)
        for positions in options.engines:
            measure_aircraft(
                aircraft, [int(digit) - 1 for digit in positions], options.interval, options.parts
            )


if __name__ == "__main__":
    main()
