"""A stage's consumer group membership, across rebalances and failures.

Any error ends the membership: in-memory state is discarded, and the group is rejoined before a producer
is created. Otherwise a worker that resumes from a pause would fence the partition's current owner.
"""

import asyncio
import logging
import time
from collections.abc import Collection

from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, TopicPartition
from aiokafka.errors import KafkaError

from enginewatch.agent.kafka.aiokafka_internals import raise_coordinator_error
from enginewatch.agent.kafka.assignment import Assignment, PartitionContext
from enginewatch.agent.kafka.clients import open_consumer, probe_cluster
from enginewatch.agent.kafka.stage import Stage
from enginewatch.agent.kafka.transactions import RECOVERABLE_ERRORS
from enginewatch.agent.runtime.tasks import wait_first_completed

log = logging.getLogger(__name__)

MIN_REJOIN_BACKOFF_S = 0.5
WATCHDOG_INTERVAL_S = 0.5
BROKER_LOSS_STALL_S = 3.0  # the stall after which a missing broker ends the membership
BROKER_POLL_INTERVAL_S = 30.0  # applies while the stage makes progress
REBALANCE_TIMEOUT_MS = 30_000  # must be between the transaction timeout and aiokafka's request timeout


async def run_stage(stage: Stage, stop_event: asyncio.Event) -> None:
    """Run `stage` until `stop_event` is set. Rejoin after RECOVERABLE_ERRORS, and raise any other error."""
    while not stop_event.is_set():
        joined_s = time.monotonic()
        try:
            await wait_first_completed(_run_membership(stage, stop_event), _watch_brokers(stage))
        except RECOVERABLE_ERRORS as error:
            stage.status.error = str(error) or type(error).__name__
            log.warning("%s: rejoining after %s", stage.name, stage.status.error, extra={"stage": stage.name})
            stage.observer.on_rejoin(stage.name)
            # After consecutive failures the backoff increases, because each rejoin rebalances the group.
            failing_s = stage.status.stalled_s if stage.status.progress_s < joined_s else 0
            backoff_s = max(MIN_REJOIN_BACKOFF_S, min(failing_s, stage.worker.stall_s) / 4)
            await wait_first_completed(asyncio.sleep(backoff_s), stop_event.wait())


async def _run_membership(stage: Stage, stop_event: asyncio.Event) -> None:
    async with open_consumer(
        stage.kafka,
        group_id=stage.group,
        session_timeout_ms=int(stage.kafka.session_timeout_s * 1000),
        heartbeat_interval_ms=int(stage.kafka.session_timeout_s * 100),
        rebalance_timeout_ms=REBALANCE_TIMEOUT_MS,
    ) as consumer:
        await Membership(stage, consumer).run(stop_event)


async def _watch_brokers(stage: Stage) -> None:
    """Raise ConnectionError if `stage` stalls after a broker has left the cluster.

    Each aiokafka client would wait 40 s for every request to a hung broker. A shorter request timeout would
    also expire under load, whereas new clients do not know the broker at all.
    """
    known_ids: set[int] = set()
    while True:
        polled_s = time.monotonic()
        try:
            _, listed_ids = await probe_cluster(stage.kafka)
        except TimeoutError:  # inconclusive, since a busy event loop also causes it
            listed_ids = known_ids
        except OSError, KafkaError:
            listed_ids = set()
        known_ids |= listed_ids
        if (lost_ids := known_ids - listed_ids) and stage.status.stalled_s > BROKER_LOSS_STALL_S:
            raise ConnectionError(f"the loss of broker {', '.join(map(str, sorted(lost_ids)))}")
        while True:
            await asyncio.sleep(WATCHDOG_INTERVAL_S)
            is_stalled = stage.status.stalled_s > BROKER_LOSS_STALL_S
            if is_stalled or time.monotonic() - polled_s > BROKER_POLL_INTERVAL_S:
                break


class Membership(ConsumerRebalanceListener):  # type: ignore[misc]
    """Runs each partition assignment of the consumer of `stage`."""

    def __init__(self, stage: Stage, consumer: AIOKafkaConsumer) -> None:
        self._stage = stage
        self._consumer = consumer
        self._assignments: asyncio.Queue[Assignment] = asyncio.Queue()
        self._current_assignment: Assignment | None = None

    async def run(self, stop_event: asyncio.Event) -> None:
        """Subscribe to the source topic, and run each assignment until `stop_event` is set."""

        async def wait_for_stop() -> None:
            await stop_event.wait()
            if self._current_assignment:
                await self._current_assignment.flush_and_stop()

        self._consumer.subscribe([self._stage.source.name], listener=self)
        await wait_first_completed(self._run_assignments(), self._run_watchdog(), wait_for_stop())

    def on_partitions_assigned(self, assigned: Collection[TopicPartition]) -> None:
        """Enqueue an assignment of the `assigned` partitions that the stage consumes."""
        # Defer the work, because aiokafka sends no heartbeat during this callback and suppresses its errors.
        self._consumer.pause(*assigned)
        consumed_partitions = sorted(
            partition for partition in assigned if self._stage.should_consume(partition.partition)
        )
        for unused_partition in set(assigned).difference(consumed_partitions):
            self._consumer.seek(unused_partition, 0)  # avoids NoOffsetForPartitionError
        known_partitions = self._consumer.partitions_for_topic(self._stage.source.name) or ()
        is_sole_owner = len(consumed_partitions) == sum(map(self._stage.should_consume, known_partitions))
        self._current_assignment = Assignment(self._stage, self._consumer, consumed_partitions, is_sole_owner)
        self._assignments.put_nowait(self._current_assignment)

    async def on_partitions_revoked(self, revoked: Collection[TopicPartition]) -> None:
        """Stop the current assignment, all of whose partitions are in `revoked`."""
        if self._current_assignment:
            await self._current_assignment.stop()

    async def _run_assignments(self) -> None:
        contexts: dict[TopicPartition, PartitionContext] = {}
        while True:
            assignment = await self._assignments.get()
            await assignment.run(contexts)
            contexts |= assignment.contexts

    async def _run_watchdog(self) -> None:
        """Raise TimeoutError after a stall of `stall_s`: aiokafka clients can hang after a broker restart."""
        status, stall_s = self._stage.status, self._stage.worker.stall_s
        since_s = time.monotonic()
        while status.is_restoring or min(status.stalled_s, time.monotonic() - since_s) < stall_s:
            if status.is_restoring:
                since_s = time.monotonic()
            # Before the first assignment, no poll runs to raise a join error.
            if self._current_assignment is None:
                raise_coordinator_error(self._consumer)
            await asyncio.sleep(WATCHDOG_INTERVAL_S)
        raise TimeoutError(f"no progress for {status.stalled_s:.0f} s")
