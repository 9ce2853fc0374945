"""A worker's CPU time against fleet size, and its memory against the number of reports processed."""

import asyncio

from benchmarks.live.backlog import build_outbox, start_enginewatch
from benchmarks.live.latency import open_consumer_at_end
from benchmarks.live.traffic import compute_day_count, simulate_report_lines
from enginewatch.agent.kafka.clients import open_producer
from enginewatch.models.simulator.fleet import DAY_S, FleetPlan
from tests.support.deployment import Deployment

AIRCRAFT_COUNTS = (100, 5000, 50_000)  # Each aircraft has two engines.
REPORTS_PER_BATCH, BATCH_COUNT = 50, 300
LONG_RUN_AIRCRAFT_COUNT, REPORTS_PER_PERIOD, PERIOD_COUNT = 2000, 500_000, 20
SHORT_RETENTION_PROPERTIES = (  # With the default retention, the topics would use 30 GB.
    "log.retention.bytes=400000000",
    "log.segment.bytes=50000000",
    "log.retention.check.interval.ms=2000",
    "log.segment.delete.delay.ms=1000",
)


async def send_batches_synchronously(deployment: Deployment, lines: list[bytes]) -> None:
    """Send `lines` to `deployment`, awaiting each batch's scores, so that the batch size is constant."""
    async with (
        open_consumer_at_end(deployment, "scores") as consumer,
        open_producer(deployment.settings) as producer,
    ):
        for start in range(0, len(lines), REPORTS_PER_BATCH):
            await build_outbox(deployment, lines[start : start + REPORTS_PER_BATCH]).send(producer)
            for _ in range(2 * REPORTS_PER_BATCH):
                await consumer.getone()


def benchmark_fleet_size() -> None:
    """Print the CPU time per report for each of AIRCRAFT_COUNTS."""
    for aircraft_count in AIRCRAFT_COUNTS:
        warmup_count, measured_count = max(4 * aircraft_count, 4000), REPORTS_PER_BATCH * BATCH_COUNT
        lines = simulate_report_lines(aircraft_count, warmup_count + measured_count)
        with start_enginewatch() as system:
            system.process_backlog(lines[:warmup_count])
            initial_cpu_s = system.get_cpu_s()
            asyncio.run(send_batches_synchronously(system.deployment, lines[warmup_count:]))
            cpu_us_per_report = 1e6 * (system.get_cpu_s() - initial_cpu_s) / measured_count
        print(
            f"{2 * aircraft_count:,} engines, {REPORTS_PER_BATCH} reports per batch: "
            f"{cpu_us_per_report:.0f} CPU µs each",
            flush=True,
        )


def benchmark_memory() -> None:
    """Print the worker's RSS over PERIOD_COUNT periods of reports."""
    period_s = (compute_day_count(LONG_RUN_AIRCRAFT_COUNT, REPORTS_PER_PERIOD) + 1) * DAY_S
    with start_enginewatch(broker_properties=SHORT_RETENTION_PROPERTIES) as system:
        for period in range(1, PERIOD_COUNT + 1):
            end_s = FleetPlan.end_s - (PERIOD_COUNT - period) * period_s
            measurement = system.process_backlog(
                simulate_report_lines(LONG_RUN_AIRCRAFT_COUNT, REPORTS_PER_PERIOD, end_s)
            )
            if period % 2 == 0:
                print(
                    f"After {period * REPORTS_PER_PERIOD:,} reports: {measurement.memory_mb:,.0f} MB",
                    flush=True,
                )
        scored_count = system.worker.get_metric(
            "enginewatch_messages_total", stage="monitor", outcome="scored"
        )
        print(f"{scored_count:,.0f} were scored in order")
