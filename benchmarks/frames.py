"""Detection rates of events and EGT rises in continuous data.

python -m benchmarks.frames events [--flights N] [--seed N]
python -m benchmarks.frames rises FILE...
"""

import argparse
from pathlib import Path

import numpy as np

from enginewatch.models.simulator.fault_injection import FAULT_INJECTORS
from tests.support.flights import read_recorded_flight, run_egt_rise_trial, run_fault_trial


def measure_event_detection(flight_count: int, seed: int) -> None:
    """Print the detection rate of each event type over `flight_count` flights simulated from `seed`."""
    for event in (None, *FAULT_INJECTORS):
        detected_count, false_alert_count = run_fault_trial(event, flight_count, seed)
        print(
            f"{event or 'healthy':<16}{detected_count:>5} of {flight_count} detected"
            f"{false_alert_count:>5} with a warning on a healthy engine"
        )


def measure_egt_rise_detection(files: list[Path]) -> None:
    """Print the detection delays of EGT steps and ramps injected into the recordings in `files`."""
    for path in files:
        for name, ramp_duration_s, deadline_s in (("step", 0, 30), ("ramp", 300, 360)):
            delays_s = run_egt_rise_trial(
                read_recorded_flight(path), None, ramp_duration_s, deadline_s, interval_s=5
            )
            print(
                f"{path.name} {name}: {np.mean(delays_s <= deadline_s):.1%} of {len(delays_s)} "
                f"within {deadline_s} s, median {np.median(delays_s):.0f} s"
            )


def main() -> None:
    """Run the measurement named on the command line."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("measure", choices=("events", "rises"))
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--flights", type=int, default=200)
    parser.add_argument("--seed", type=int, default=7)
    options = parser.parse_args()
    if options.measure == "events":
        measure_event_detection(options.flights, options.seed)
    else:
        measure_egt_rise_detection(options.files)


if __name__ == "__main__":
    main()
