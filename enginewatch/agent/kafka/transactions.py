"""Transactions, the fencing of previous owners, and recovery of committed offsets."""

import asyncio
import logging
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, ConsumerRecord, TopicPartition
from aiokafka.errors import KafkaError

from enginewatch.agent.config.kafka import KafkaSettings
from enginewatch.agent.kafka.checkpoints import (
    Checkpoint,
    LastRead,
    decode_checkpoint,
    encode_checkpoint,
    is_topic_recreated,
)
from enginewatch.agent.kafka.clients import TRANSACTION_TIMEOUT_S, open_producer
from enginewatch.agent.kafka.hanging_transactions import HangingTransactionError
from enginewatch.agent.kafka.outbox import Outbox
from enginewatch.agent.kafka.topics import Topic
from enginewatch.agent.runtime.tasks import gather_all

log = logging.getLogger(__name__)

# aiokafka asserts its transaction state transitions, so a fenced producer can raise AssertionError.
RECOVERABLE_ERRORS = (KafkaError, OSError, AssertionError, HangingTransactionError)


@dataclass(slots=True, eq=False)
class Committer:
    """The transactional producer of the source `partitions`."""

    settings: KafkaSettings
    checkpoints: Topic
    group: str
    partitions: Sequence[TopicPartition]
    producer: AIOKafkaProducer
    last_reads: dict[TopicPartition, LastRead | None] = field(default_factory=dict)  # stored in checkpoints

    async def commit(
        self, outbox: Outbox, next_offsets: Mapping[TopicPartition, int], commit_group_offsets: bool = True
    ) -> None:
        """Commit `outbox` and `next_offsets` atomically. After an error, the caller must restore its state.

        An error leaves the outcome unknown. Checkpoints always store `next_offsets`. `commit_group_offsets`
        also commits them to the consumer group, which takes two more round trips.
        """
        for partition, next_offset in next_offsets.items():
            checkpoint = encode_checkpoint(Checkpoint(next_offset, self.last_reads.get(partition)))
            outbox.add(self.checkpoints.name, 0, self._get_checkpoint_key(partition), checkpoint)
        async with asyncio.timeout(TRANSACTION_TIMEOUT_S):
            await self.producer.begin_transaction()
            try:
                # Await the sends before committing, because aiokafka would commit after a failed send.
                await outbox.send(self.producer)
                if commit_group_offsets:
                    await self.producer.send_offsets_to_transaction(dict(next_offsets), self.group)
            except KafkaError:
                # The abort only unblocks consumers sooner, so its failure on a fenced producer is ignored.
                with suppress(*RECOVERABLE_ERRORS):
                    await self.producer.abort_transaction()
                raise
            await self.producer.commit_transaction()

    async def get_committed_offset(
        self,
        partition: TopicPartition,
        consumer: AIOKafkaConsumer,
        checkpoints: Mapping[bytes, ConsumerRecord],
    ) -> int | None:
        """Return the offset to resume from, or None if `partition` was never consumed.

        `checkpoints` supplements the group offset of `consumer`, which expires after a week with no member.
        aiokafka also reports some errors as "no offset", and cannot request a stable offset.
        """
        group_offset: int | None = await consumer.committed(partition)
        record = checkpoints.get(self._get_checkpoint_key(partition))
        if record is None or record.value is None:
            return group_offset
        checkpoint = decode_checkpoint(record.value)
        last_read = checkpoint.last_read
        # Deleting a topic deletes the group's offsets too.
        if (
            group_offset is None
            and last_read
            and await is_topic_recreated(self.settings, partition, last_read)
        ):
            log.error("%s was recreated. Its unconsumed records are lost", partition.topic)
            return None
        self.last_reads[partition] = last_read
        return max(group_offset or 0, checkpoint.next_offset)  # an operator may have advanced the group

    def _get_checkpoint_key(self, partition: TopicPartition) -> bytes:
        return build_transactional_id(self.group, partition).encode()


def build_transactional_id(group: str, partition: TopicPartition) -> str:
    """Return the transactional id for `group` and `partition`, which is the same on every worker.

    aiokafka commits offsets without the member's generation, so only this id fences a stale owner.
    """
    return f"{group}-{partition.partition}"


def build_shared_id(group: str) -> str:
    """Return the transactional id of a worker that owns every partition of `group`."""
    return f"{group}-all"


@asynccontextmanager
async def acquire_partitions(
    settings: KafkaSettings,
    checkpoints: Topic,
    group: str,
    partitions: Sequence[TopicPartition],
    is_sole_owner: bool,
) -> AsyncIterator[list[Committer]]:
    """Fence the previous owners of `partitions` in `group`, and yield once their transactions are complete.

    With `is_sole_owner`, one committer with the shared id serves all `partitions`. Otherwise each has its
    own. An owner starts its producers first, and then fences the ids of the other kind. So in any
    interleaving of two owners of a partition, at least one is fenced before both have yielded.
    """
    shared_ids = {build_shared_id(group): partitions} if partitions else {}
    partition_ids = {build_transactional_id(group, partition): [partition] for partition in partitions}
    own_ids, other_ids = (shared_ids, partition_ids) if is_sole_owner else (partition_ids, shared_ids)

    async def fence_producer(transactional_id: str) -> None:
        async with open_producer(settings, transactional_id=transactional_id):
            pass

    async with AsyncExitStack() as exit_stack:
        producers = await gather_all(
            exit_stack.enter_async_context(open_producer(settings, transactional_id=transactional_id))
            for transactional_id in own_ids
        )
        await gather_all(map(fence_producer, other_ids))
        yield [
            Committer(settings, checkpoints, group, served_partitions, producer)
            for served_partitions, producer in zip(own_ids.values(), producers, strict=True)
        ]
