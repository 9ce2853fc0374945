"""Kafka's DescribeProducers and DescribeTransactions requests (KIP-664), which aiokafka lacks."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

from aiokafka import TopicPartition
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import (
    IncompatibleBrokerVersion,
    LeaderNotAvailableError,
    TopicAuthorizationFailedError,
    for_code,
)

from enginewatch.agent.kafka.aiokafka_internals import (
    WireType,
    define_request,
    find_transaction_coordinator,
    send_request,
)

DESCRIBE_PRODUCERS = define_request(
    api_key=61,
    request_fields={"topics": [{"name": WireType.STRING, "partitions": [WireType.INT32]}]},
    response_fields={
        "throttle_time_ms": WireType.INT32,
        "topics": [
            {
                "name": WireType.STRING,
                "partitions": [
                    {
                        "partition": WireType.INT32,
                        "error_code": WireType.INT16,
                        "error_message": WireType.STRING,
                        "producers": [
                            {
                                "producer_id": WireType.INT64,
                                "producer_epoch": WireType.INT32,
                                "last_sequence": WireType.INT32,
                                "last_timestamp_ms": WireType.INT64,
                                "coordinator_epoch": WireType.INT32,
                                "transaction_start_offset": WireType.INT64,  # -1 if none is open
                            }
                        ],
                    }
                ],
            }
        ],
    },
)
DESCRIBE_TRANSACTIONS = define_request(
    api_key=65,
    request_fields={"transactional_ids": [WireType.STRING]},
    response_fields={
        "throttle_time_ms": WireType.INT32,
        "transactions": [
            {
                "error_code": WireType.INT16,
                "transactional_id": WireType.STRING,
                "state": WireType.STRING,
                "timeout_ms": WireType.INT32,
                "start_time_ms": WireType.INT64,
                "producer_id": WireType.INT64,
                "producer_epoch": WireType.INT16,
                "topics": [{"name": WireType.STRING, "partitions": [WireType.INT32]}],
            }
        ],
    },
)
TRANSACTIONAL_ID_NOT_FOUND = 105


class OpenTransaction(NamedTuple):
    """A producer's records in one partition that no commit or abort marker follows yet."""

    partition: TopicPartition
    producer_id: int
    start_offset: int


class CoordinatorState(NamedTuple):
    """The transaction coordinator's entry for one transactional id."""

    producer_id: int
    state: str  # Kafka's name, such as Ongoing, PrepareCommit or CompleteAbort


async def list_open_transactions(
    admin: AIOKafkaAdminClient, partitions: Collection[TopicPartition]
) -> set[OpenTransaction]:
    """Return the open transactions in `partitions`. Skip topics without a READ ACL, and Kafka before 3.0."""
    partitions_by_leader: defaultdict[int, defaultdict[str, list[int]]] = defaultdict(
        lambda: defaultdict(list)
    )
    # A metadata request that names a topic could auto-create it with the broker's defaults.
    for topic in await admin.describe_topics():
        for metadata in topic["partitions"]:
            if TopicPartition(topic["topic"], metadata["partition"]) in partitions:
                partitions_by_leader[metadata["leader"]][topic["topic"]].append(metadata["partition"])
    if leaderless_topics := partitions_by_leader.get(-1):
        raise LeaderNotAvailableError(", ".join(leaderless_topics))
    open_transactions: set[OpenTransaction] = set()
    for leader, topics in partitions_by_leader.items():
        try:
            response = await send_request(admin, leader, DESCRIBE_PRODUCERS(list(topics.items())))
        except IncompatibleBrokerVersion:
            continue
        for name, partition_responses in response.topics:
            for index, error_code, _, producers in partition_responses:
                if error_code not in (0, TopicAuthorizationFailedError.errno):
                    raise for_code(error_code)(f"{name}[{index}]")
                open_transactions.update(
                    OpenTransaction(TopicPartition(name, index), producer_id, start_offset)
                    for producer_id, *_, start_offset in producers
                    if start_offset >= 0
                )
    return open_transactions


async def fetch_coordinator_states(
    admin: AIOKafkaAdminClient, transactional_ids: Iterable[str]
) -> dict[str, CoordinatorState]:
    """Return the state of each of `transactional_ids` that its coordinator knows."""
    states = {}
    for transactional_id in transactional_ids:
        coordinator = await find_transaction_coordinator(admin, transactional_id)
        response = await send_request(admin, coordinator, DESCRIBE_TRANSACTIONS([transactional_id]))
        ((error_code, _, state, _, _, producer_id, _, _),) = response.transactions
        if not error_code:
            states[transactional_id] = CoordinatorState(producer_id, state)
        elif error_code != TRANSACTIONAL_ID_NOT_FOUND:
            raise for_code(error_code)(transactional_id)
    return states
