"""The checkpoint that a stage commits for each partition, in addition to the group offset."""

import zlib

import msgspec
from aiokafka import ConsumerRecord, TopicPartition

from enginewatch.agent.config.kafka import KafkaSettings
from enginewatch.agent.kafka.clients import open_consumer


class LastRead(msgspec.Struct, frozen=True):
    """The offset and checksum of the last consumed record, used to detect a recreated topic."""

    offset: int
    digest: int

    @classmethod
    def from_record(cls, record: ConsumerRecord) -> LastRead:
        """Return the offset of `record`, with the CRC of its value and timestamp."""
        return cls(record.offset, zlib.crc32(record.value or b"", record.timestamp & 0xFFFFFFFF))


class Checkpoint(msgspec.Struct):
    """The value of a partition's record in the checkpoints topic."""

    next_offset: int
    last_read: LastRead | None


encode_checkpoint = msgspec.json.Encoder().encode
decode_checkpoint = msgspec.json.Decoder(Checkpoint).decode


async def is_topic_recreated(settings: KafkaSettings, partition: TopicPartition, last_read: LastRead) -> bool:
    """Return whether the record at `last_read.offset` of `partition` is absent or has another digest."""
    async with open_consumer(settings, isolation_level="read_uncommitted") as consumer:
        consumer.assign([partition])
        if last_read.offset < (await consumer.beginning_offsets([partition]))[partition]:
            return False  # retention has deleted the record
        if last_read.offset >= (await consumer.end_offsets([partition]))[partition]:
            return True
        consumer.seek(partition, last_read.offset)
        while await consumer.position(partition) == last_read.offset:
            if fetched := await consumer.getmany(timeout_ms=100, max_records=1):
                return LastRead.from_record(fetched[partition][0]) != last_read
        return True  # the record at the offset is now a transaction marker
