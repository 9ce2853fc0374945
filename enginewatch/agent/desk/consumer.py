"""Consumes all partitions of a topic into the database, and stores the offsets in the same transaction."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition
from aiokafka.errors import KafkaError, OffsetOutOfRangeError
from sqlalchemy import Connection

from enginewatch.agent.config.kafka import KafkaSettings
from enginewatch.agent.kafka.aiokafka_internals import track_topic_metadata
from enginewatch.agent.kafka.clients import REQUEST_TIMEOUT_MS, open_consumer
from enginewatch.agent.storage.database import (
    Database,
    describe_error,
    get_bookmark,
    is_record_error,
    set_bookmark,
)

log = logging.getLogger(__name__)

MAX_BATCH_RECORDS = 20_000
RETRY_INTERVAL_S = 1.0
POLL_TIMEOUT_MS = 500
TOPIC_RESET_MESSAGE = (
    "desk: %s[%d] was truncated or recreated, and records may be lost. Reading from the beginning"
)

# Decodes record values and returns a function that writes them, so that no lock is held during decoding.
PrepareWrite = Callable[[list[bytes]], Callable[[Connection], None]]
LostOffsets = dict[int, range]  # offsets that Kafka deleted unread, keyed by partition


@dataclass
class TopicConsumer:
    """Stores the records of `topic` with `prepare_write`, and passes expired offsets to `report_loss`."""

    database: Database
    kafka: KafkaSettings
    topic: str
    prepare_write: PrepareWrite
    report_loss: Callable[[Connection, str, LostOffsets], None]
    pause_s: float  # delay after a small batch: larger transactions write each page less often
    lag_offsets: int = 0
    progress_s: float | None = None  # Unix time of the last stored batch or zero lag
    # The offset and timestamp of the last stored record, keyed by partition.
    _last_records: dict[str, list[int]] = field(default_factory=dict)
    # The next offset to read, keyed by partition. It is past any transaction markers, whose expiry loses no
    # data.
    _next_offsets: dict[str, int] = field(default_factory=dict)

    async def run(self) -> None:
        """Consume `topic` until cancelled. Kafka errors are retried, and database errors are raised."""
        last_error = None
        while True:
            try:
                async with open_consumer(self.kafka, request_timeout_ms=REQUEST_TIMEOUT_MS) as consumer:
                    await self._consume_topic(consumer)
            except OffsetOutOfRangeError:
                pass  # `_seek_stored_offsets` detects the lost offsets
            except (KafkaError, TimeoutError) as error:
                if last_error != (last_error := type(error).__name__):
                    log.warning("desk: waiting for Kafka to read %s (%s)", self.topic, last_error)
            await asyncio.sleep(RETRY_INTERVAL_S)

    async def _consume_topic(self, consumer: AIOKafkaConsumer) -> None:
        """Store records from `consumer`. Return if the topic does not exist or its partitions change."""
        if self.topic not in await consumer.topics():  # a metadata request for `topic` could auto-create it
            return
        await track_topic_metadata(consumer, self.topic)
        partition_ids = consumer.partitions_for_topic(self.topic)
        if not partition_ids:
            return
        partitions = [TopicPartition(self.topic, partition_id) for partition_id in partition_ids]
        consumer.assign(partitions)
        ends = await consumer.end_offsets(partitions)
        unverified = await self._seek_stored_offsets(consumer, partitions)
        while consumer.partitions_for_topic(self.topic) == partition_ids:
            fetched = await consumer.getmany(timeout_ms=POLL_TIMEOUT_MS, max_records=MAX_BATCH_RECORDS)
            for partition in unverified & fetched.keys():
                unverified.remove(partition)
                fetched[partition] = await self._verify_resume_point(consumer, partition, fetched[partition])
            records = [record for batch in fetched.values() for record in batch]
            next_offsets = {
                str(p.partition): await consumer.position(p) for p in partitions if p not in unverified
            }
            if records or not next_offsets.items() <= self._next_offsets.items():
                await asyncio.to_thread(self._store_records, records, next_offsets)
            lag_offsets = 0
            for partition in partitions:
                # `last_stable_offset` returns None before the first fetch.
                end = consumer.last_stable_offset(partition) or ends[partition]
                lag_offsets += max(0, end - await consumer.position(partition))
            self.lag_offsets = lag_offsets
            if records or not lag_offsets:
                self.progress_s = time.time()
            if records and self.lag_offsets < MAX_BATCH_RECORDS // 10:
                await asyncio.sleep(self.pause_s)

    async def _seek_stored_offsets(
        self, consumer: AIOKafkaConsumer, partitions: list[TopicPartition]
    ) -> set[TopicPartition]:
        """Seek each of `partitions` to its last stored record, or to its beginning if that is unavailable.

        Return the partitions that resume at a stored record, which must still be verified.
        """
        await asyncio.to_thread(self._load_offsets)
        starts, ends = await consumer.beginning_offsets(partitions), await consumer.end_offsets(partitions)
        unverified, lost_offsets, next_offsets = set(), {}, {}
        for partition in partitions:
            partition_id, start, end = str(partition.partition), starts[partition], ends[partition]
            if partition_id in self._last_records and start <= self._last_records[partition_id][0] < end:
                consumer.seek(partition, self._last_records[partition_id][0])
                unverified.add(partition)
                continue
            consumer.seek(partition, start)
            self._last_records.pop(partition_id, None)
            next_offsets[partition_id], expected_offset = start, self._next_offsets.get(partition_id, start)
            if expected_offset < start:
                lost_offsets[partition.partition] = range(expected_offset, start)
            elif expected_offset > end:
                log.warning(TOPIC_RESET_MESSAGE, *partition)
        await asyncio.to_thread(self._store_records, [], next_offsets, lost_offsets)
        return unverified

    async def _verify_resume_point(
        self, consumer: AIOKafkaConsumer, partition: TopicPartition, records: list[ConsumerRecord]
    ) -> list[ConsumerRecord]:
        """Return `records` without the first, which must be the last stored record of `partition`.

        If the first record differs, the topic was recreated: seek to the beginning and return an empty list.
        """
        offset, timestamp_ms = self._last_records[str(partition.partition)]
        if (records[0].offset, records[0].timestamp) == (offset, timestamp_ms):
            return records[1:]
        log.warning(TOPIC_RESET_MESSAGE, *partition)
        await consumer.seek_to_beginning(partition)
        return []

    def _load_offsets(self) -> None:
        with self.database.open_connection() as connection:
            self._last_records = get_bookmark(connection, f"offsets {self.topic}") or {}
            self._next_offsets = get_bookmark(connection, f"reached {self.topic}") or {}

    def _store_records(
        self,
        records: Sequence[ConsumerRecord],
        next_offsets: dict[str, int],
        lost_offsets: LostOffsets | None = None,
    ) -> None:
        """Commit `records`. If their values cause an error, bisect them and skip the invalid record."""
        try:
            write = self.prepare_write([record.value or b"" for record in records]) if records else None
            self._commit_batch(write, records, next_offsets, lost_offsets)
        except Exception as error:
            if not records or not is_record_error(error):
                raise
            if middle := len(records) // 2:
                self._store_records(records[:middle], {})
                self._store_records(records[middle:], next_offsets, lost_offsets)
                return
            source = f"{self.topic}[{records[0].partition}]@{records[0].offset}"
            log.error("desk: skipped %s, which cannot be stored: %s", source, describe_error(error))
            self._commit_batch(None, records, next_offsets, lost_offsets)

    def _commit_batch(
        self,
        write: Callable[[Connection], None] | None,
        records: Sequence[ConsumerRecord],
        next_offsets: dict[str, int],
        lost_offsets: LostOffsets | None,
    ) -> None:
        newest = {record.partition: record for record in records}
        last_records = self._last_records | {
            str(partition_id): [each.offset, each.timestamp] for partition_id, each in newest.items()
        }
        next_offsets = self._next_offsets | next_offsets
        with self.database.begin_transaction() as connection:
            if write:
                write(connection)
            if lost_offsets:
                self.report_loss(connection, self.topic, lost_offsets)
            set_bookmark(connection, f"offsets {self.topic}", last_records)
            set_bookmark(connection, f"reached {self.topic}", next_offsets)
        self._last_records, self._next_offsets = last_records, next_offsets
