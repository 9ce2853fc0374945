"""All performance benchmarks, with their peers. `make bench` installs the peers and runs this module.

    python -m benchmarks.speed [PART...]

docs/performance.md documents the method and the figures.
"""

import sys

from benchmarks import console, frame_path
from benchmarks.commands import replay, table
from benchmarks.live import growth, latency, restore, scrape, throughput


def benchmark_console_pages() -> None:
    """Run the console benchmark for two fleet sizes."""
    for engine_count in ("500", "5000"):
        console.main(["--engines", engine_count])


BENCHMARKS = {
    "reports": throughput.benchmark_reports,
    "frames": throughput.benchmark_frames,
    "frame-path": frame_path.benchmark_frame_path,
    "latency": latency.benchmark_latency,
    "fleet-size": growth.benchmark_fleet_size,
    "memory": growth.benchmark_memory,
    "restore": restore.benchmark_restore,
    "scrape": scrape.benchmark_scrapes,
    "pages": benchmark_console_pages,
    "replay": replay.benchmark_replay,
    "commands": table.main,
}


def main(names: list[str]) -> None:
    """Run the benchmarks in `names`, or all of them if it is empty."""
    if unknown_names := set(names) - set(BENCHMARKS):
        sys.exit(f"Unknown part: {', '.join(unknown_names)}. Expected any of {', '.join(BENCHMARKS)}")
    for name in names or BENCHMARKS:
        print(f"\n## {name}\n", flush=True)
        BENCHMARKS[name]()


if __name__ == "__main__":
    main(sys.argv[1:])
