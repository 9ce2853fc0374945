"""Latency from publishing a report until a `read_committed` consumer receives its alert, at constant load."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import datetime

import msgspec
import numpy as np
from aiokafka import AIOKafkaConsumer

from benchmarks.live.backlog import build_outbox, start_enginewatch
from benchmarks.live.traffic import select_channels, simulate_report_lines
from enginewatch.agent.kafka.clients import open_consumer, open_producer
from tests.support.deployment import Deployment

AIRCRAFT_COUNT = 5000
WARMUP_COUNT, BACKLOG_COUNT, MAX_PACED_COUNT = 100_000, 300_000, 400_000
FIXED_REPORTS_PER_S = 5000
LOAD_FRACTIONS = (0.5, 0.25)  # fractions of the worker's backlog throughput
TICK_S, MAX_DURATION_S = 0.01, 20.0
FINAL_READ_TIMEOUT_S = 3.0


class ReportKey(msgspec.Struct, frozen=True):
    """The fields that match an alert to its report."""

    aircraft: str
    time: datetime


decode_report_key = msgspec.json.Decoder(ReportKey).decode


@asynccontextmanager
async def open_consumer_at_end(deployment: Deployment, role: str) -> AsyncIterator[AIOKafkaConsumer]:
    """Yield a consumer at the end of the topic with `role` in `deployment`."""
    partitions = await asyncio.to_thread(deployment.list_partitions, role)
    async with open_consumer(deployment.settings) as consumer:
        consumer.assign(partitions)
        await consumer.seek_to_end()
        yield consumer


async def measure_alert_latencies_s(
    deployment: Deployment, lines: list[bytes], reports_per_s: float
) -> np.ndarray:
    """Publish `lines` to `deployment` at `reports_per_s`, and return the latency of each alert.

    Latency starts at the scheduled send time, to avoid coordinated omission.
    """
    reports_per_tick = round(reports_per_s * TICK_S)
    start_indexes = range(0, len(lines), reports_per_tick)
    outboxes = [build_outbox(deployment, lines[start : start + reports_per_tick]) for start in start_indexes]
    tick_by_report = {decode_report_key(line): index // reports_per_tick for index, line in enumerate(lines)}
    latencies_s = []
    async with (
        open_consumer_at_end(deployment, "alerts") as consumer,
        open_producer(deployment.settings) as producer,
    ):
        started_s = time.monotonic()

        async def record_latencies() -> None:
            async for record in consumer:
                latencies_s.append(
                    time.monotonic() - started_s - TICK_S * tick_by_report[decode_report_key(record.value)]
                )

        reader_task = asyncio.create_task(record_latencies())
        for index, outbox in enumerate(outboxes):
            await asyncio.sleep(started_s + index * TICK_S - time.monotonic())
            await outbox.send(producer)
        while not await asyncio.to_thread(deployment.is_drained):
            await asyncio.sleep(0.5)
        await asyncio.wait([reader_task], timeout=FINAL_READ_TIMEOUT_S)
        if reader_task.done():
            reader_task.result()
    return np.array(latencies_s)


def benchmark_latency() -> None:
    """Print latency percentiles for three-channel reports, at FIXED_REPORTS_PER_S and LOAD_FRACTIONS."""
    paced_count = round(FIXED_REPORTS_PER_S * MAX_DURATION_S) + MAX_PACED_COUNT * len(LOAD_FRACTIONS)
    lines = select_channels(
        simulate_report_lines(AIRCRAFT_COUNT, WARMUP_COUNT + BACKLOG_COUNT + paced_count), 3
    )
    with start_enginewatch() as system:
        system.process_backlog(lines[:WARMUP_COUNT])
        max_reports_per_s = system.process_backlog(lines[WARMUP_COUNT : WARMUP_COUNT + BACKLOG_COUNT]).per_s
        start_index = WARMUP_COUNT + BACKLOG_COUNT
        for reports_per_s in (FIXED_REPORTS_PER_S, *(f * max_reports_per_s for f in LOAD_FRACTIONS)):
            paced_lines = lines[
                start_index : start_index + min(MAX_PACED_COUNT, round(reports_per_s * MAX_DURATION_S))
            ]
            start_index += len(paced_lines)
            latencies_s = asyncio.run(
                measure_alert_latencies_s(system.deployment, paced_lines, reports_per_s)
            )
            median_ms, p99_ms, max_ms = 1000 * np.percentile(latencies_s, (50, 99, 100))
            print(
                f"At {reports_per_s:,.0f} of at most {max_reports_per_s:,.0f} reports per second, "
                f"{len(latencies_s):,} alerts: "
                f"median {median_ms:.0f} ms, 99% within {p99_ms:.0f} ms, max {max_ms:.0f} ms"
            )
