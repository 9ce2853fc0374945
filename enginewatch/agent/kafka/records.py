"""Reading a partition to its end."""

import time
from collections.abc import AsyncGenerator

from aiokafka import ConsumerRecord, TopicPartition

from enginewatch.agent.config.kafka import KafkaSettings
from enginewatch.agent.kafka.aiokafka_internals import MAX_BATCH_BYTES
from enginewatch.agent.kafka.clients import TRANSACTION_TIMEOUT_S, open_admin, open_consumer
from enginewatch.agent.kafka.hanging_transactions import HangingTransactionError
from enginewatch.agent.kafka.transaction_queries import list_open_transactions

# The coordinator aborts an expired transaction, and an owner completes a hanging one, within this time.
BLOCKED_TIMEOUT_S = 2.5 * TRANSACTION_TIMEOUT_S


async def read_to_end(
    settings: KafkaSettings, partition: TopicPartition, start_offset: int = 0, *, is_committed: bool = True
) -> AsyncGenerator[list[ConsumerRecord]]:
    """Yield the records of `partition` from `start_offset` to its current end offset.

    The end offset is the high watermark, because the last stable offset would exclude committed records
    that follow an open transaction. So this blocks until such a transaction completes, and raises
    HangingTransactionError after BLOCKED_TIMEOUT_S. Without `is_committed`, it yields undecided and aborted
    records too, and never blocks.
    """
    async with open_consumer(settings, isolation_level="read_uncommitted") as consumer:
        end_offset = (await consumer.end_offsets([partition]))[partition]
    if end_offset <= start_offset:
        return
    async with open_consumer(
        settings,
        auto_offset_reset="earliest",
        max_partition_fetch_bytes=4 * MAX_BATCH_BYTES,
        isolation_level="read_committed" if is_committed else "read_uncommitted",
    ) as consumer:
        consumer.assign([partition])
        if start_offset:
            consumer.seek(partition, start_offset)
        previous_position, deadline_s = -1, 0.0
        while (position := await consumer.position(partition)) < end_offset:
            if position != previous_position or time.monotonic() > deadline_s:
                if position == previous_position:
                    await _raise_blocking_transaction(settings, partition, position)
                previous_position, deadline_s = position, time.monotonic() + BLOCKED_TIMEOUT_S
            if fetched := await consumer.getmany(timeout_ms=50):
                yield fetched[partition]


async def _raise_blocking_transaction(
    settings: KafkaSettings, partition: TopicPartition, offset: int
) -> None:
    """Raise HangingTransactionError if an open transaction prevents reading `partition` at `offset`."""
    async with open_admin(settings) as admin:
        open_transactions = await list_open_transactions(admin, [partition])
    if blocking := [transaction for transaction in open_transactions if transaction.start_offset <= offset]:
        raise HangingTransactionError(settings, blocking)


async def read_latest_records(
    settings: KafkaSettings, topic: str, partition: int, *, is_committed: bool = True
) -> dict[bytes, ConsumerRecord]:
    """Return the last record of each key in `partition` of the compacted `topic`, as in `read_to_end`."""
    latest_records: dict[bytes, ConsumerRecord] = {}
    async for records in read_to_end(settings, TopicPartition(topic, partition), is_committed=is_committed):
        latest_records.update((record.key, record) for record in records)
    return latest_records
