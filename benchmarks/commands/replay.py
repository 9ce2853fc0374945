"""The `replay` command, including start-up and the HTML report, compared with the plain peer's loop."""

import statistics
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.commands.usage import measure_usage
from benchmarks.live.backlog import measure_plain_rate
from benchmarks.live.traffic import simulate_report_lines
from tests.support.traffic import write_lines

AIRCRAFT_COUNT, REPORT_COUNT, PLAIN_REPORT_COUNT = 500, 500_000, 4000
ROUND_COUNT = 3


def measure_replay_rate(path: Path) -> float:
    """Return the reports per CPU second of `enginewatch replay` on the REPORT_COUNT reports in `path`."""
    with TemporaryDirectory() as output_directory:
        return (
            REPORT_COUNT
            / measure_usage(
                [sys.executable, "-m", "enginewatch", "replay", path, "--out", output_directory]
            ).cpu_s
        )


def benchmark_replay() -> None:
    """Print the median rates of `replay` and of the plain peer."""
    with TemporaryDirectory() as directory:
        lines = simulate_report_lines(AIRCRAFT_COUNT, REPORT_COUNT)
        fleet_path = write_lines(Path(directory, "fleet.jsonl"), lines)
        sample_path = write_lines(Path(directory, "sample.jsonl"), lines[:PLAIN_REPORT_COUNT])
        # Interleave the runs, so that background load affects `replay` and the peer equally.
        rounds = [
            (measure_replay_rate(fleet_path), measure_plain_rate("loop", sample_path))
            for _ in range(ROUND_COUNT)
        ]
    enginewatch_rate, plain_rate = map(statistics.median, zip(*rounds, strict=True))
    print(
        f"{enginewatch_rate:,.0f} reports per CPU second, "
        f"{enginewatch_rate / plain_rate:.0f} times the plain loop's {plain_rate:,.0f}"
    )
