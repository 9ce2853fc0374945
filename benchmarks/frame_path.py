"""In-process throughput from JSON frames to JSON scores, with no broker, compared with filterpy's UKF."""

import statistics
import time
from itertools import batched
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.live.backlog import measure_plain_rate
from benchmarks.live.throughput import ENGINES_PER_AIRCRAFT
from benchmarks.live.traffic import simulate_frame_lines
from enginewatch.agent.batch.sharding import BATCH_BYTES
from enginewatch.agent.batch.simulation import MissionSimulation
from enginewatch.agent.config.settings import Settings
from enginewatch.agent.runtime.gc_tuning import configure_gc
from enginewatch.agent.wiring import create_monitor_factory
from enginewatch.processors.ingest.sample_arrays import JSON_ENCODER
from enginewatch.processors.ingest.validation import Intake
from enginewatch.processors.monitor import Monitor

AIRCRAFT_COUNT, ROUND_COUNT = 40, 5


def measure_cpu_s(monitor: Monitor, lines: list[bytes]) -> float:
    """Return the CPU time in which `monitor` scores `lines`, with the batch size that `replay` uses."""
    intake, encode_lines = Intake(), JSON_ENCODER.encode_lines
    monitor.returns_arrays = True
    started_s = time.process_time()
    for batch in batched(lines, BATCH_BYTES // len(lines[len(lines) // 2]), strict=False):
        result = monitor.step(intake.validate(batch, time.time(), uses_arrays=True).messages)
        assert len(result.scores) == ENGINES_PER_AIRCRAFT * len(batch)
        encode_lines(result.scores)
        encode_lines(result.alerts)
    return time.process_time() - started_s


def benchmark_frame_path() -> None:
    """Print the median engine-samples per CPU second for two frame lengths."""
    with TemporaryDirectory() as models_directory:
        MissionSimulation().save_flight_baseline(6, Path(models_directory))
        make_monitor = create_monitor_factory(Settings(), Path(models_directory))
    configure_gc()
    for samples_per_frame in (60, 10):
        lines = simulate_frame_lines(AIRCRAFT_COUNT, samples_per_frame)
        engine_sample_count = len(lines) * samples_per_frame * ENGINES_PER_AIRCRAFT
        # Interleave the runs, so that background load affects all measurements equally.
        rounds = [
            (engine_sample_count / measure_cpu_s(make_monitor(), lines), measure_plain_rate("ukf"))
            for _ in range(ROUND_COUNT)
        ]
        enginewatch_rate, filterpy_rate = map(statistics.median, zip(*rounds, strict=True))
        print(
            f"{samples_per_frame} samples a frame: {enginewatch_rate:,.0f} engine-samples per CPU second, "
            f"{enginewatch_rate / filterpy_rate:.0f} times filterpy's {filterpy_rate:,.0f}"
        )
