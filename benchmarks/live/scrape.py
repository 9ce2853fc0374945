"""The duration of a /metrics scrape of a large fleet, and its effect on scoring."""

import asyncio
import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.live.backlog import publish_atomically
from enginewatch.agent.batch.simulation import FleetSimulation
from enginewatch.models.simulator.fleet import FleetPlan
from tests.support.deployment import Worker, open_temporary_deployment
from tests.support.traffic import write_lines


def time_requests(worker: Worker, path: str, stop_event: threading.Event, interval_s: float) -> list[float]:
    """Request `path` from `worker` every `interval_s` until `stop_event`, and return the durations."""
    durations_s = []
    while not stop_event.wait(interval_s):
        started_s = time.perf_counter()
        assert worker.get(path)[0] == 200
        durations_s.append(time.perf_counter() - started_s)
    return durations_s


def print_durations(label: str, durations_s: list[float]) -> None:
    """Print the median and maximum of `durations_s` after `label`."""
    median_ms, max_ms = 1000 * statistics.median(durations_s), 1000 * max(durations_s)
    print(f"{label}: median {median_ms:.0f} ms, max {max_ms:.0f} ms, of {len(durations_s)}")


def benchmark_scrapes() -> None:
    """Measure scrapes for two fleet sizes."""
    for aircraft_count in (500, 5000):
        measure_scrapes(aircraft_count)


def measure_scrapes(aircraft_count: int) -> None:
    """Print scrape durations for `aircraft_count` aircraft, when idle and during a backlog."""
    lines = [
        line
        for chunk in FleetSimulation(FleetPlan(aircraft_count, days=8)).generate_chunks()
        for line in chunk.lines
    ]
    midpoint = len(lines) // 2
    with open_temporary_deployment() as deployment, ThreadPoolExecutor() as pool:
        worker = deployment.start_worker().wait_until_healthy()
        deployment.publish_files(write_lines(deployment.directory / "first.jsonl", lines[:midpoint]))
        deployment.wait_until_drained()
        text = worker.get("/metrics")[1]
        engine_count, series_count = (
            text.count("\nenginewatch_engine_health{"),
            text.count("\nenginewatch_engine_"),
        )
        print(f"{engine_count:,} engines, {series_count:,} series, {len(text) / 1e6:.1f} MB")

        # /healthz shares the event loop with scoring, so its latency measures how long a scrape blocks the
        # loop.
        stop_event = threading.Event()
        scrape_future = pool.submit(time_requests, worker, "/metrics", stop_event, 0.25)
        health_future = pool.submit(time_requests, worker, "/healthz", stop_event, 0.005)
        time.sleep(10)
        stop_event.set()
        print_durations("A scrape of an idle worker", scrape_future.result())
        print_durations("/healthz meanwhile", health_future.result())

        # An atomic publish creates the whole backlog at once, so that every scrape competes with it.
        asyncio.run(publish_atomically(deployment, lines[midpoint:]))
        stop_event.clear()
        scrape_future = pool.submit(time_requests, worker, "/metrics", stop_event, 0.25)
        try:
            deployment.wait_until_drained()
        finally:
            stop_event.set()
        print_durations(
            f"A scrape during a backlog of {len(lines) - midpoint:,} reports", scrape_future.result()
        )
