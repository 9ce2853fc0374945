"""All uses of aiokafka's private attributes and undocumented modules. Review at each aiokafka upgrade."""

import asyncio
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import Enum
from types import new_class
from typing import Any

from aiokafka import AIOKafkaClient, AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.client import CoordinationType
from aiokafka.conn import OAuthAuthenticator, collect_hosts, create_conn
from aiokafka.consumer.fetcher import PartitionRecords
from aiokafka.partitioner import murmur2
from aiokafka.producer.message_accumulator import BatchBuilder
from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.protocol.types import CompactArray, CompactString, Int16, Int32, Int64, Schema
from aiokafka.record.control_record import ABORT_MARKER, ControlRecord

Record = tuple[bytes | None, bytes | None]  # the record's key and value
Header = tuple[str, bytes]
type RecordBatch = BatchBuilder

MAX_BATCH_BYTES = 1_000_000  # just under the broker's default message.max.bytes
NO_COMPRESSION = 0
CONNECT_TIMEOUT_MS = 5000


def _contains_abort_marker(self: PartitionRecords, control_batch: Any) -> bool:
    record = next(control_batch, None)
    return record is not None and ControlRecord.parse(record.key) == ABORT_MARKER


def patch_empty_control_batches() -> None:
    """Make every `read_committed` consumer in this process skip empty control batches, as Java's does.

    Compaction retains a producer's last transaction marker as an empty batch (KAFKA-7467). aiokafka 0.15
    raises KafkaError on each fetch of that batch, so no later offset could be read.
    """
    PartitionRecords._contains_abort_marker = _contains_abort_marker


_send_token = OAuthAuthenticator.step


async def _step_oauth(self: OAuthAuthenticator, challenge: bytes | None) -> Any:
    return (b"\x01", True) if challenge else await _send_token(self, challenge)


def patch_oauth_rejection() -> None:
    """Make a rejected OAUTHBEARER token raise SaslAuthenticationFailed.

    The broker sends its error as a challenge, and fails the login once the client acknowledges it (RFC 7628,
    section 3.2.3). aiokafka 0.15 takes that challenge for success.
    """
    OAuthAuthenticator.step = _step_oauth


def get_consumer_client(consumer: AIOKafkaConsumer) -> AIOKafkaClient:
    """Return the `AIOKafkaClient` that manages the connections of `consumer`."""
    return consumer._client


def get_producer_client(producer: AIOKafkaProducer) -> AIOKafkaClient:
    """Return the `AIOKafkaClient` that manages the connections of `producer`."""
    return producer.client


def parse_broker_addresses(brokers: str) -> list[tuple[str, int]]:
    """Return the hosts and ports in the comma-separated `brokers`. Raise ValueError for an invalid port."""
    return [(host, port) for host, port, _ in collect_hosts(brokers)]


async def probe_broker(host: str, port: int, security_options: Mapping[str, Any]) -> set[int]:
    """Connect to `host` and `port` with `security_options`, and return the broker ids in its metadata."""
    connection = await create_conn(host, port, request_timeout_ms=CONNECT_TIMEOUT_MS, **security_options)
    try:
        return {broker_id for broker_id, *_ in (await connection.send(MetadataRequest([]))).brokers}
    finally:
        connection.close()


class WireType(Enum):
    """The scalar types of a flexible version of Kafka's protocol."""

    INT16, INT32, INT64, STRING = Int16, Int32, Int64, CompactString("utf-8")


# A dictionary is a structure, and a list is an array of its one element's type.
type FieldType = WireType | list[FieldType] | dict[str, FieldType]


def _build_schema(field_type: FieldType) -> Any:
    if isinstance(field_type, WireType):
        return field_type.value
    if isinstance(field_type, list):
        return CompactArray(_build_schema(field_type[0]))
    return Schema(*((name, _build_schema(value)) for name, value in field_type.items()), tagged_fields=())


def define_request(
    api_key: int, request_fields: dict[str, FieldType], response_fields: dict[str, FieldType]
) -> Callable[..., Any]:
    """Return the constructor of version 0 of the flexible request `api_key`, for `send_request`."""
    version = {"API_KEY": api_key, "API_VERSION": 0}
    response = type("Response", (Response,), version | {"SCHEMA": _build_schema(response_fields)})
    attributes = version | {"SCHEMA": _build_schema(request_fields), "RESPONSE_TYPE": response}
    struct = type("RequestStruct", (RequestStruct,), attributes)

    def make_request(*values: Any) -> Any:
        members = {"API_KEY": api_key, "build": lambda *_: struct(*values)}
        return new_class("Request", (Request[struct],), exec_body=lambda body: body.update(members))()

    return make_request


async def send_request(admin: AIOKafkaAdminClient, broker_id: int, request: Any) -> Any:
    """Send `request` to `broker_id` with the connections of `admin`, and return the response."""
    return await admin._client.send(broker_id, request)


async def find_transaction_coordinator(admin: AIOKafkaAdminClient, transactional_id: str) -> int:
    """Return the id of the broker that coordinates `transactional_id`."""
    return int(await admin._client.coordinator_lookup(CoordinationType.TRANSACTION, transactional_id))


def get_producer_id(producer: AIOKafkaProducer) -> int:
    """Return the id that the cluster assigned to the started, idempotent `producer`."""
    return int(producer._txn_manager.producer_id)


def add_partitions_to_transaction(producer: AIOKafkaProducer, partitions: Iterable[TopicPartition]) -> None:
    """Make the open transaction of `producer` write markers to `partitions`, although it has no records."""
    for partition in partitions:
        producer._txn_manager.maybe_add_partition_to_txn(partition)


def compute_key_hash(key: bytes) -> int:
    """Return the non-negative hash of `key` that Kafka's Java partitioner uses."""
    return int(murmur2(key)) & 0x7FFFFFFF


async def track_topic_metadata(consumer: AIOKafkaConsumer, *topics: str) -> None:
    """Make `consumer.partitions_for_topic` work for `topics` without a subscription or an assignment."""
    await get_consumer_client(consumer).set_topics(list(topics))


def raise_coordinator_error(consumer: AIOKafkaConsumer) -> None:
    """Raise the pending group coordinator error of `consumer`, if any. Otherwise only a poll raises it."""
    consumer._coordinator.check_errors()


async def cancel_sender_task(producer: AIOKafkaProducer) -> None:
    """Cancel the task that sends the batches of `producer`, since `stop` retries them with no timeout."""
    sender_task = producer._sender.sender_task
    while sender_task and not sender_task.done():  # the task suppresses its first cancellation
        sender_task.cancel()
        await asyncio.wait([sender_task], timeout=0.1)


def append_records(
    batches: list[RecordBatch], records: Iterable[Record], headers: Sequence[Header], is_transactional: bool
) -> None:
    """Append `records`, each with `headers`, to the last of `batches`, adding a batch when that is full.

    `is_transactional` must match the producer that will send them. This calls the compiled builder
    directly, because `BatchBuilder.append` would double the cost of a record.
    """

    def add_batch() -> RecordBatch:
        batches.append(BatchBuilder(MAX_BATCH_BYTES, NO_COMPRESSION, is_transactional=is_transactional))
        return batches[-1]

    timestamp_ms, header_list = int(time.time() * 1000), list(headers)
    batch = batches[-1] if batches else add_batch()
    append = batch._builder.append
    for key, value in records:
        # An empty batch accepts a record of any size, so the loop terminates.
        while append(batch._relative_offset, timestamp_ms, key, value, header_list) is None:
            batch = add_batch()
            append = batch._builder.append
        batch._relative_offset += 1
