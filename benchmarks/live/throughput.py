"""Backlog throughput of a worker and its peers on the same traffic, each with its own broker."""

import json
import statistics
import tempfile
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager
from itertools import product
from pathlib import Path

from msgspec import to_builtins

from benchmarks.live.backlog import (
    BacklogMeasurement,
    SystemUnderTest,
    measure_plain_rate,
    start_enginewatch,
    start_peer,
)
from benchmarks.live.traffic import select_channels, simulate_frame_lines, simulate_report_lines
from enginewatch.agent.batch.simulation import MissionSimulation
from enginewatch.agent.config.kafka import KafkaSettings
from enginewatch.agent.config.settings import Settings
from enginewatch.agent.wiring import create_monitor_factory
from enginewatch.processors.ingest.validation import decode_report
from tests.support.traffic import write_lines

AIRCRAFT_COUNTS = (1000, 50_000)  # in the larger fleet, an aircraft rarely occurs twice in a batch
CHANNEL_COUNTS = (3, 6)
REPORT_COUNT = 200_000
PLAIN_BUILD = "Faust, filterpy and scikit-learn"
FAUST_REPORT_COUNT = 10_000  # The Faust peer would take minutes for REPORT_COUNT reports.
FRAME_AIRCRAFT_COUNT, SAMPLES_PER_FRAME, ENGINES_PER_AIRCRAFT = 600, 60, 2


def build_workload_spec(lines: list[bytes]) -> dict[str, object]:
    """Return the mean state size and a score per phase for `lines`, which the Quix peer reproduces."""
    monitor = create_monitor_factory(Settings(), None)()
    scores = monitor.step(list(map(decode_report, lines))).scores
    state_bytes = statistics.mean(map(len, monitor.save(list(monitor.get_aircraft_names()))))
    return {
        "state_bytes": round(state_bytes),
        "scores": {score.phase: to_builtins(score) for score in scores},
    }


def measure_system(
    system_context: AbstractContextManager[SystemUnderTest],
    warmup_lines: list[bytes],
    measured_lines: list[bytes],
) -> BacklogMeasurement:
    """Process `warmup_lines` in `system_context`, and return the measurement of `measured_lines`."""
    with system_context as system:
        # The warm-up completes start-up and creates every aircraft's state.
        system.process_backlog(warmup_lines)
        return system.process_backlog(measured_lines)


def measure_systems(
    aircraft_count: int, channel_count: int, directory: Path, excluded_names: Collection[str]
) -> Iterator[tuple[str, BacklogMeasurement]]:
    """Yield the name and measurement of each system but `excluded_names`, with files in `directory`."""
    warmup_count = max(4 * aircraft_count, 40_000)
    lines = select_channels(simulate_report_lines(aircraft_count, warmup_count + REPORT_COUNT), channel_count)
    warmup_lines, measured_lines = lines[:warmup_count], lines[warmup_count:]
    (workload_path := directory / "workload.json").write_text(json.dumps(build_workload_spec(warmup_lines)))
    history_path = write_lines(directory / "history.jsonl", warmup_lines[:FAUST_REPORT_COUNT])
    contexts = {
        "enginewatch": start_enginewatch(),
        "enginewatch with its desk": start_enginewatch(with_desk=True),
        "Quix Streams": start_peer("quix.py", workload_path, "json"),
        "Quix Streams, state as bytes": start_peer("quix.py", workload_path, "bytes"),
        PLAIN_BUILD: start_peer("faust_table.py", KafkaSettings().partitions, history_path),
    }
    for name, context in contexts.items():
        if name in excluded_names:
            continue
        if name == PLAIN_BUILD:
            yield name, measure_system(context, lines[:1000], lines[1000 : 1000 + FAUST_REPORT_COUNT])
        else:
            yield name, measure_system(context, warmup_lines, measured_lines)


def benchmark_reports(excluded_names: Collection[str] = ()) -> None:
    """Print a table of report throughput for AIRCRAFT_COUNTS and CHANNEL_COUNTS, without `excluded_names`."""
    print(
        "| Aircraft | Channels | System | Reports per CPU second | Per second | enginewatch speedup | MB |\n"
        + "|---" * 7
        + "|"
    )
    for aircraft_count, channel_count in product(AIRCRAFT_COUNTS, CHANNEL_COUNTS):
        with tempfile.TemporaryDirectory() as directory:
            reference = None
            for name, measurement in measure_systems(
                aircraft_count, channel_count, Path(directory), excluded_names
            ):
                reference = reference or measurement
                speedup = reference.per_cpu_s / measurement.per_cpu_s
                workload = f"{aircraft_count:,} | {channel_count}"
                rates = f"{measurement.per_cpu_s:,.0f} | {measurement.per_s:,.0f} | {speedup:.1f}"
                print(f"| {workload} | {name} | {rates} | {measurement.memory_mb:,.0f} |", flush=True)


def benchmark_frames() -> None:
    """Print the worker's frame throughput, compared with filterpy's UKF."""
    lines = simulate_frame_lines(FRAME_AIRCRAFT_COUNT, SAMPLES_PER_FRAME)
    with tempfile.TemporaryDirectory() as models_directory:
        MissionSimulation().save_flight_baseline(6, Path(models_directory))
        measurement = measure_system(
            start_enginewatch("--models", models_directory),
            lines[:FRAME_AIRCRAFT_COUNT],
            lines[FRAME_AIRCRAFT_COUNT:],
        )
    enginewatch_rate, filterpy_rate = (
        measurement.per_cpu_s * SAMPLES_PER_FRAME * ENGINES_PER_AIRCRAFT,
        max(measure_plain_rate("ukf") for _ in range(3)),
    )
    print(
        f"{measurement.message_count:,} frames of {SAMPLES_PER_FRAME} samples: "
        f"{enginewatch_rate:,.0f} engine-samples per CPU second "
        f"({measurement.per_s * SAMPLES_PER_FRAME * ENGINES_PER_AIRCRAFT:,.0f} per second), "
        f"{enginewatch_rate / filterpy_rate:.0f} times the "
        f"{filterpy_rate:,.0f} steps of filterpy's UKF alone"
    )
