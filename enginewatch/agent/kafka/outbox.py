"""Outgoing records. Each record is copied into a batch immediately, while it is in the CPU cache."""

from collections.abc import Iterable, Sequence
from functools import lru_cache

from aiokafka import AIOKafkaProducer
from aiokafka.errors import KafkaError

from enginewatch.agent.kafka.aiokafka_internals import (
    Header,
    Record,
    RecordBatch,
    append_records,
    compute_key_hash,
)
from enginewatch.agent.runtime.tasks import gather_all


@lru_cache(maxsize=1 << 18)
def get_aircraft_key(aircraft: str) -> tuple[bytes, int]:
    """Return the record key of `aircraft` and its hash, as Kafka's Java partitioner computes it.

    >>> get_aircraft_key("foobar")
    (b'foobar', 1357151166)
    """
    key = aircraft.encode()
    return key, compute_key_hash(key)


class Outbox:
    """Record batches that are sent together, grouped by topic and partition."""

    def __init__(self, transactional: bool = True) -> None:
        """`transactional` must match the producer that will send the batches."""
        self.batches: dict[tuple[str, int], list[RecordBatch]] = {}  # keyed by topic and partition
        self._is_transactional = transactional

    def add(self, topic: str, partition: int, key: bytes | None, value: bytes | None) -> None:
        """Queue one record of `key` and `value` for `partition` of `topic`."""
        self.extend(topic, partition, [(key, value)])

    def add_by_aircraft(self, topic: str, partition_count: int, values: Iterable[tuple[str, bytes]]) -> None:
        """Queue `values`, pairs of aircraft and value, for `topic`, hashed modulo `partition_count`."""
        records_by_partition: list[list[Record]] = [[] for _ in range(partition_count)]
        for aircraft, value in values:
            key, key_hash = get_aircraft_key(aircraft)
            records_by_partition[key_hash % partition_count].append((key, value))
        for partition, records in enumerate(records_by_partition):
            self.extend(topic, partition, records)

    def extend(
        self, topic: str, partition: int, records: list[Record], headers: Sequence[Header] = ()
    ) -> None:
        """Queue `records`, each with `headers`, for `partition` of `topic`."""
        if records:
            batches = self.batches.setdefault((topic, partition), [])
            append_records(batches, records, headers, self._is_transactional)

    def merge(self, other: Outbox) -> None:
        """Queue the batches of `other` after those that are already queued."""
        for destination, batches in other.batches.items():
            self.batches.setdefault(destination, []).extend(batches)

    async def send(self, producer: AIOKafkaProducer) -> None:
        """Send all batches with `producer` and await acknowledgement. Raise KafkaError if any is rejected."""

        async def send_partition(topic: str, partition: int, batches: list[RecordBatch]) -> None:
            try:
                for batch in batches:
                    await (await producer.send_batch(batch, topic, partition=partition))
            except KafkaError as error:
                raise KafkaError(f"{topic} rejected a batch: {error}") from error

        await gather_all(
            send_partition(*destination, batches) for destination, batches in self.batches.items()
        )
