"""Publishes a backlog to a running worker or peer, and measures the cost of processing it."""

import asyncio
import os
import sqlite3
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import psutil
from aiokafka.errors import GroupCoordinatorNotAvailableError

from enginewatch.agent.kafka.clients import open_producer
from enginewatch.agent.kafka.publish import build_input_outbox
from enginewatch.agent.kafka.topics import Topic
from enginewatch.processors.ingest.validation import Intake
from tests.support.broker import wait_until
from tests.support.deployment import Deployment, Worker, open_temporary_deployment

PEERS_DIRECTORY = Path(__file__).parents[1] / "peers"
PEER_PYTHON = PEERS_DIRECTORY.parents[1] / ".venv-peers/bin/python"
# Idle threads would add to a peer's CPU time.
SINGLE_THREAD_ENVIRONMENT = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
DEFAULT_CLEANER_BACKOFF = "log.cleaner.backoff.ms=15000"  # Kafka's default, which the tests shorten
LINES_PER_SEND = 20_000
POLL_INTERVAL_S, DRAIN_TIMEOUT_S = 0.15, 900

_transaction_ids = count()


@dataclass(frozen=True)
class BacklogMeasurement:
    """The resources used to process one backlog."""

    message_count: int
    cpu_s: float  # CPU time of all threads and child processes, excluding the broker
    wall_s: float
    memory_mb: float  # memory usage after the backlog is processed

    @property
    def per_cpu_s(self) -> float:
        """Messages per CPU second."""
        return self.message_count / self.cpu_s

    @property
    def per_s(self) -> float:
        """Messages per second of wall time."""
        return self.message_count / self.wall_s


@dataclass
class SystemUnderTest:
    """A running enginewatch worker or peer process, with its deployment."""

    deployment: Deployment
    process: subprocess.Popen
    is_drained: Callable[[], bool]
    worker: Worker | None = None

    def process_backlog(self, lines: list[bytes]) -> BacklogMeasurement:
        """Publish `lines`, wait until they are processed, and return the resources used."""
        cpu_before_s = self.get_cpu_s()
        asyncio.run(publish_atomically(self.deployment, lines))
        started_s = time.monotonic()
        wait_until(self._poll_drained, "the backlog to be processed", DRAIN_TIMEOUT_S)
        wall_s = time.monotonic() - started_s
        memory_bytes = sum(process.memory_info().rss for process in self._list_processes())
        return BacklogMeasurement(len(lines), self.get_cpu_s() - cpu_before_s, wall_s, memory_bytes / 1e6)

    def get_cpu_s(self) -> float:
        """Return the CPU time of the process and its children."""
        return sum(sum(process.cpu_times()[:2]) for process in self._list_processes())

    def _poll_drained(self) -> bool:
        time.sleep(POLL_INTERVAL_S)  # continuous polling would compete for a core
        if self.process.poll() is not None:
            sys.exit(f"{self.process.args} has failed")
        return self.is_drained()

    def _list_processes(self) -> list[psutil.Process]:
        return [parent := psutil.Process(self.process.pid), *parent.children(recursive=True)]


def build_outbox(deployment: Deployment, lines: list[bytes], transactional: bool = False):
    """Return an outbox of `lines` for the input topic of `deployment`, partitioned as by `publish`."""
    topic = Topic(deployment.get_topic_name("input"), deployment.settings.partitions)
    return build_input_outbox(lines, Intake(), topic, transactional)


async def publish_atomically(deployment: Deployment, lines: list[bytes]) -> None:
    """Publish `lines` to `deployment` in one transaction, so that the publish rate affects no result."""
    start_indexes = range(0, len(lines), LINES_PER_SEND)
    async with (
        open_producer(deployment.settings, transactional_id=f"backlog-{next(_transaction_ids)}") as producer,
        producer.transaction(),
    ):
        for start in start_indexes:
            await build_outbox(deployment, lines[start : start + LINES_PER_SEND], True).send(producer)


@contextmanager
def open_benchmark_deployment(*properties: str) -> Iterator[Deployment]:
    """Yield a deployment on a new broker with `properties`, so that no other run's compaction affects it."""
    with open_temporary_deployment(DEFAULT_CLEANER_BACKOFF, *properties) as deployment:
        deployment.create_topics()
        yield deployment


@contextmanager
def start_enginewatch(
    *arguments: object, with_desk: bool = False, broker_properties: tuple[str, ...] = ()
) -> Iterator[SystemUnderTest]:
    """Yield a worker with `arguments` on a broker with `broker_properties`. `with_desk` enables its desk."""
    with open_benchmark_deployment(*broker_properties) as deployment:
        worker = deployment.start_worker(*arguments, "--data", deployment.directory, desk_enabled=with_desk)
        worker.wait_until_healthy()
        if with_desk:
            wait_until(lambda: worker.get_metric("enginewatch_desk_up"), "the desk to start")

        def is_drained() -> bool:
            if (has_zero_lag := deployment.is_drained()) and with_desk:
                # Read the metric once, since a scrape uses worker CPU time.
                score_count = worker.get_metric("enginewatch_scores_total")
                wait_until(
                    lambda: _count_stored_scores(deployment) == score_count,
                    "the desk to store all scores",
                    DRAIN_TIMEOUT_S,
                )
            return has_zero_lag

        yield SystemUnderTest(deployment, worker.process, is_drained, worker)


def _count_stored_scores(deployment: Deployment) -> int:
    with closing(sqlite3.connect(deployment.directory / "desk.sqlite")) as database:
        return database.execute("SELECT sum(reports) FROM installations").fetchone()[0]


@contextmanager
def start_peer(script: str, *arguments: object) -> Iterator[SystemUnderTest]:
    """Yield the peer `script`, running with `arguments` on a new broker."""
    with open_benchmark_deployment() as deployment:
        kafka, inputs = deployment.settings, deployment.list_partitions("input")
        process = subprocess.Popen(
            [PEER_PYTHON, PEERS_DIRECTORY / script, kafka.brokers, kafka.prefix, *map(str, arguments)],
            cwd=deployment.directory,
            env=os.environ | SINGLE_THREAD_ENVIRONMENT,
        )

        def is_drained() -> bool:
            try:
                offsets = deployment.get_group_offsets("peer")
            except GroupCoordinatorNotAvailableError:  # The broker has not created its offsets topic yet.
                return False
            # The last offset of each partition is the publisher's commit marker.
            return all(
                offsets.get(partition, 0) >= end - 1
                for partition, end in deployment.get_end_offsets(inputs).items()
            )

        try:
            yield SystemUnderTest(deployment, process, is_drained)
        finally:
            process.kill()
            process.wait()


def measure_plain_rate(*arguments: object) -> float:
    """Return the rate that peers/plain.py prints for `arguments`."""
    command = [PEER_PYTHON, PEERS_DIRECTORY / "plain.py", *map(str, arguments)]
    return float(subprocess.check_output(command, env=os.environ | SINGLE_THREAD_ENVIRONMENT))
