"""Learning from findings on the reference fleets, whose faults come from another generator.

python -m benchmarks.reference_findings DIRECTORY

The findings are the first ten faults of size 0.5 and up of a component, on aircraft with even numbers. The
rates are those of the aircraft with odd numbers.
"""

import csv
import sys
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

from msgspec import structs

import enginewatch
from enginewatch.agent.readers.events import read_events
from enginewatch.agent.readers.mapping import TableMapping
from enginewatch.models.hypotheses import SETTING_COMPONENTS
from enginewatch.processors.schema.messages import MaintenanceEvent
from tests.support.benchmark_fleets import read_reports
from tests.support.finding_fleets import score_faults

FINDING_COUNT, MIN_SIZE = 10, 0.5
# The trial fleet's faults are named by cause, and its signatures disagree with physics.
COMPONENT_BY_CAUSE = {cause: name for cause, (name, _) in SETTING_COMPONENTS.items()} | {
    "turbine": "hpt",
    "compressor": "hpc",
}


def is_held_out(aircraft: str) -> bool:
    """Return whether `aircraft` has an odd number."""
    return int(aircraft[-1]) % 2 == 1


def print_rates(directory: Path, channel_count: int) -> None:
    """Print each component's rate for the fleet in `directory`, read with `channel_count` channels."""
    history, reports = (
        read_reports(directory / f"{name}.jsonl.gz", channel_count) for name in ("history", "fleet")
    )
    with (directory / "truth.csv").open() as file:
        sizes = {
            row["aircraft"]: float(row["size"]) for row in csv.DictReader(file) if row["event"] != "wash"
        }
    events = read_events(directory / "truth.csv", TableMapping(), timedelta())
    events = [replace(event, event=COMPONENT_BY_CAUSE.get(event.event, event.event)) for event in events]
    components = sorted({event.event for event in events if event.is_fault})
    findings = [
        MaintenanceEvent(
            maintenance="finding", aircraft=e.aircraft, time=e.deadline, position=e.position, component=name
        )
        for name in components
        for e in [
            e
            for e in events
            if e.event == name and not is_held_out(e.aircraft) and sizes[e.aircraft] >= MIN_SIZE
        ][:FINDING_COUNT]
    ]
    names = {finding.aircraft for finding in findings}
    history += [report for report in reports if report.aircraft in names]
    (bundle,) = enginewatch.train_bundles([*history, *findings], baseline="physical").values()
    reports = [report for report in reports if is_held_out(report.aircraft)]
    events = [event for event in events if is_held_out(event.aircraft)]
    used_count = sum(component.finding_count for component in bundle.components.values())
    print(f"{directory.name}, {channel_count} channels: {used_count} of {len(findings)} findings used")
    for label, models in (("before", structs.replace(bundle, components={})), ("after", bundle)):
        scorecard = score_faults(enginewatch.Monitor(models).process(reports).alerts, events, reports)
        total = scorecard.compute_metrics()
        print(
            f"  {label:<6} right {total.right_component_pct:.1f}%, missed {total.missed_pct:.1f}%, "
            f"false per 1,000 {scorecard.false_per_1000:.2f}, "
            f"washes alerted {scorecard.washes_alerted_pct:.1f}%; "
            + ", ".join(
                f"{name} {scorecard.compute_metrics(name).right_component_pct:.0f}" for name in components
            ),
            flush=True,
        )


def main() -> None:
    """Print the rates for the fleets under the directory in the first argument."""
    for name, channel_count in (("gas_path", 6), ("gas_path", 3), ("trial", 3)):
        print_rates(Path(sys.argv[1], name), channel_count)


if __name__ == "__main__":
    main()
