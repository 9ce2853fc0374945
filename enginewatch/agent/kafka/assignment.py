"""The exactly-once loop over the partitions of one assignment: fetch, process, commit."""

import asyncio
import logging
import math
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from typing import NamedTuple

from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition

from enginewatch.agent.kafka.aiokafka_internals import get_producer_id
from enginewatch.agent.kafka.checkpoints import LastRead
from enginewatch.agent.kafka.gaps import find_gap
from enginewatch.agent.kafka.hanging_transactions import (
    find_hanging_transactions,
    wait_for_markers,
    wait_for_overdue_transaction,
    write_missing_markers,
)
from enginewatch.agent.kafka.outbox import Outbox
from enginewatch.agent.kafka.records import read_latest_records
from enginewatch.agent.kafka.stage import Stage
from enginewatch.agent.kafka.steps import Step, StepResult
from enginewatch.agent.kafka.transactions import (
    Committer,
    acquire_partitions,
    build_shared_id,
    build_transactional_id,
)
from enginewatch.agent.runtime.tasks import gather_all, pause_after_blocking, wait_first_completed

log = logging.getLogger(__name__)

# Limits per iteration. fetch_max_bytes is insufficient, because it counts compressed bytes.
MAX_BATCH_RECORDS, MAX_FETCHED_BYTES = 20_000, 16_000_000
RECORDS_PER_POLL = 100
IDLE_POLL_MS = 500
LAG_POLL_INTERVAL_S = 0.5
FLUSH_TIMEOUT_S = 2.0  # no flush starts later, so that a stopping worker has time to leave its group
GROUP_COMMIT_INTERVAL_S = 0.5  # group offsets are for Kafka's tools; recovery also reads the checkpoints


@dataclass(slots=True)
class PartitionContext:
    """The producer, step and offsets of one assigned partition."""

    committer: Committer
    step: Step
    offset: int  # the committed next offset
    is_state_committed: bool = True  # whether the state of `step` equals the state committed with `offset`
    group_offset: int = -1  # the last offset committed to the consumer group


class Update(NamedTuple):
    """The uncommitted result of one partition."""

    context: PartitionContext
    result: StepResult
    next_offset: int


class Assignment:
    """Consumes the partitions that one rebalance assigned to this worker."""

    def __init__(
        self, stage: Stage, consumer: AIOKafkaConsumer, partitions: list[TopicPartition], is_sole_owner: bool
    ) -> None:
        self._stage = stage
        self._consumer = consumer
        self._partitions = partitions
        self._is_sole_owner = is_sole_owner
        self._group_commit_time_s = -math.inf
        self._batch_lock = asyncio.Lock()
        self._stop_event = asyncio.Event()
        self._has_overdue_transaction = False
        self.contexts: dict[TopicPartition, PartitionContext] = {}

    async def run(self, previous_contexts: dict[TopicPartition, PartitionContext]) -> None:
        """Consume until `stop`. Clears `previous_contexts`, reusing the steps whose offsets are unchanged."""
        if not self._stop_event.is_set():
            await wait_first_completed(self._acquire_and_consume(previous_contexts), self._stop_event.wait())

    async def stop(self) -> None:
        """Stop after the open transactions complete, so that `read_committed` consumers are not blocked."""
        async with self._batch_lock:
            self._stop_event.set()

    async def flush_and_stop(self) -> None:
        """Commit what the steps flush within FLUSH_TIMEOUT_S, and then stop."""
        deadline_s = time.monotonic() + FLUSH_TIMEOUT_S

        async with self._batch_lock:
            while not self._stop_event.is_set() and time.monotonic() < deadline_s:
                updates = {
                    partition: Update(context, result, context.offset)
                    for partition, context in self.contexts.items()
                    if context.is_state_committed and (result := context.step.flush()).outbox.batches
                }
                if not updates:
                    break
                await self._commit_updates(updates)
            self._stop_event.set()

    async def _acquire_and_consume(self, previous_contexts: dict[TopicPartition, PartitionContext]) -> None:
        stage, started_s = self._stage, time.monotonic()
        cached = {
            partition: previous_contexts[partition]
            for partition in self._partitions
            if partition in previous_contexts
        }
        previous_contexts.clear()
        async with AsyncExitStack() as producers:
            stage.status.is_restoring = True
            try:
                await self._complete_hanging_transactions()
                # Fence the previous owner before reading, because it can commit state and offsets until it is
                # fenced.
                committers = await producers.enter_async_context(
                    acquire_partitions(
                        stage.kafka,
                        stage.topics.checkpoints,
                        stage.group,
                        self._partitions,
                        self._is_sole_owner,
                    )
                )
                checkpoints = await read_latest_records(stage.kafka, stage.topics.checkpoints.name, 0)
                for committer in committers:
                    for partition in committer.partitions:
                        offset = await committer.get_committed_offset(partition, self._consumer, checkpoints)
                        await self._open_context(committer, partition, offset, cached.pop(partition, None))
                duration_s = time.monotonic() - started_s
                stage.observer.on_restore(stage.name, duration_s)
                partition_ids = [partition.partition for partition in self._partitions]
                fields = {"stage": stage.name, "partitions": partition_ids}
                log.info(
                    "%s: acquired partitions %s in %.1f s",
                    stage.name,
                    partition_ids,
                    duration_s,
                    extra=fields,
                )
            finally:
                stage.status.is_restoring = False
            stage.status.steps = [context.step for context in self.contexts.values()]
            try:
                await wait_first_completed(
                    self._consume_partitions(), self._poll_lag(), self._watch_open_transactions()
                )
            finally:
                stage.status.lag, stage.status.steps = {}, []

    async def _complete_hanging_transactions(self) -> None:
        stage, output_partitions = self._stage, self._stage.topics.list_output_partitions()
        transactional_ids = [build_transactional_id(stage.group, partition) for partition in self._partitions]
        # Every owner fences the shared id, which would abort the transaction that writes its missing markers.
        # So only the owner of partition 0 completes or aborts its transaction, and the others wait for that.
        if TopicPartition(stage.source.name, 0) in self._partitions:
            transactional_ids.append(build_shared_id(stage.group))
        elif self._partitions:
            await wait_for_markers(stage.kafka, build_shared_id(stage.group), output_partitions)
        hanging_transactions = await find_hanging_transactions(
            stage.kafka, transactional_ids, output_partitions, stage.topics.checkpoints.name
        )
        async with self._batch_lock:  # a rebalance between the fencing and the markers would lose the outcome
            if not self._stop_event.is_set():
                await gather_all(write_missing_markers(stage.kafka, t) for t in hanging_transactions)

    async def _watch_open_transactions(self) -> None:
        stage = self._stage
        producer_ids = {get_producer_id(context.committer.producer) for context in self.contexts.values()}
        await wait_for_overdue_transaction(stage.kafka, producer_ids, stage.topics.list_output_partitions())
        # Fail between batches, since aborting an interrupted transaction would abort the hanging records too.
        self._has_overdue_transaction = True
        await self._stop_event.wait()

    async def _open_context(
        self,
        committer: Committer,
        partition: TopicPartition,
        committed_offset: int | None,
        cached: PartitionContext | None,
    ) -> None:
        stage, consumer = self._stage, self._consumer
        if cached and cached.is_state_committed and cached.offset == committed_offset:
            step, result = cached.step, StepResult(stage.topics)
        else:
            step = stage.make_step(partition.partition)
            result = await step.restore()
        start_offset = (await consumer.beginning_offsets([partition]))[partition]
        end_offset = (await consumer.end_offsets([partition]))[partition]
        gap = find_gap(partition, committed_offset, start_offset, end_offset)
        context = PartitionContext(
            committer, step, start_offset if committed_offset is None or gap else committed_offset
        )
        if gap:
            log.error("%s: INPUT WAS LOST. %s", stage.name, gap.reason, extra={"stage": stage.name})
            result.add_reject(gap)
        # A first owner commits the start offset, so that the next owner can detect a gap.
        if committed_offset is None or result.outbox.batches:
            async with self._batch_lock:  # `flush_and_stop` may use the same producer
                await self._commit_updates({partition: Update(context, result, context.offset)}, True)
        if gap and committed_offset is not None:
            stage.observer.on_gap(stage.name, max(0, start_offset - committed_offset))
        consumer.seek(partition, context.offset)
        self.contexts[partition] = context

    async def _consume_partitions(self) -> None:
        consumer, interval_s = self._consumer, self._stage.worker.commit_interval_ms / 1000
        while not self._stop_event.is_set():
            if self._has_overdue_transaction:  # the next assignment completes it
                raise TimeoutError("a transaction stayed open past its timeout")
            consumer.resume(*self._partitions)
            fetched = await self._fetch_records()
            next_fetch_s = time.monotonic() + interval_s
            async with self._batch_lock:
                if self._stop_event.is_set():
                    return
                # A prefetch during processing would be stale afterwards, and add one batch of latency.
                consumer.pause(*self._partitions)
                await self._process_fetched(fetched)
            await asyncio.sleep(next_fetch_s - time.monotonic())

    async def _fetch_records(self) -> Mapping[TopicPartition, Sequence[ConsumerRecord]]:
        fetched: defaultdict[TopicPartition, list[ConsumerRecord]] = defaultdict(list)
        record_count = size_bytes = 0
        while record_count < MAX_BATCH_RECORDS and size_bytes < MAX_FETCHED_BYTES:
            wait_ms = 0 if fetched else IDLE_POLL_MS
            polled = await self._consumer.getmany(timeout_ms=wait_ms, max_records=RECORDS_PER_POLL)
            if not polled:
                break
            for partition, records in polled.items():
                fetched[partition] += records
                record_count += len(records)
                size_bytes += sum([record.serialized_value_size for record in records])
        return fetched

    async def _process_fetched(self, fetched: Mapping[TopicPartition, Sequence[ConsumerRecord]]) -> None:
        started_s = time.monotonic()
        is_group_commit_due = started_s - self._group_commit_time_s >= GROUP_COMMIT_INTERVAL_S
        updates = {}
        for partition, context in self.contexts.items():
            position = await self._consumer.position(partition)  # the position includes transaction markers
            context.is_state_committed = False
            if records := fetched.get(partition, ()):
                context.committer.last_reads[partition] = LastRead.from_record(records[-1])
            result = await context.step.process(records, time.time())
            committed_offset = context.group_offset if is_group_commit_due else context.offset
            if position != committed_offset or result.outbox.batches:
                updates[partition] = Update(context, result, position)
            started_s = await pause_after_blocking(started_s)
        if updates and is_group_commit_due:
            self._group_commit_time_s = time.monotonic()
        await self._commit_updates(updates, is_group_commit_due)
        for context in self.contexts.values():
            context.is_state_committed = True

    async def _commit_updates(
        self, updates: Mapping[TopicPartition, Update], commit_group_offsets: bool = False
    ) -> None:
        """Commit `updates` in one transaction for each of their committers."""

        async def commit_transaction(committer: Committer) -> None:
            started_s, outbox = time.monotonic(), Outbox()
            own_updates = {p: updates[p] for p in committer.partitions if p in updates}
            for update in own_updates.values():
                outbox.merge(update.result.outbox)
            next_offsets = {partition: update.next_offset for partition, update in own_updates.items()}
            await committer.commit(outbox, next_offsets, commit_group_offsets)
            for context, _, next_offset in own_updates.values():
                context.offset = next_offset
                if commit_group_offsets:
                    context.group_offset = next_offset
            results = [update.result for update in own_updates.values()]
            self._stage.observer.on_commit(self._stage.name, results, time.monotonic() - started_s)

        await gather_all(map(commit_transaction, {update.context.committer for update in updates.values()}))

    async def _poll_lag(self) -> None:
        """Update `status.lag` from the end offsets. An empty fetch can also mean that the broker is down."""
        status = self._stage.status
        previous_offsets = {partition: context.offset for partition, context in self.contexts.items()}
        while True:
            if not previous_offsets:
                # With no assigned partitions, a broker response counts as progress.
                await self._consumer.topics()
            end_offsets = await self._consumer.end_offsets(self._partitions)
            offsets = {partition: context.offset for partition, context in self.contexts.items()}
            status.lag = {
                partition.partition: max(0, end_offsets[partition] - offsets[partition])
                for partition in offsets
            }
            if all(
                offsets[partition] >= min(end_offsets[partition], previous_offsets[partition] + 1)
                for partition in offsets
            ):
                status.record_progress()
                previous_offsets = offsets
            await asyncio.sleep(LAG_POLL_INTERVAL_S)
