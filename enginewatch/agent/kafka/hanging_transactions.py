"""Detection and completion of transactions whose markers the broker omitted.

Kafka 4.4's coordinator treats a partition that has no leader as deleted, and completes a transaction without
writing its marker there. The records then block `read_committed` consumers until the producer's next marker,
which decides them whatever the original outcome was. Fencing erases that outcome, so it is read first.
"""

import asyncio
import logging
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from aiokafka import TopicPartition
from aiokafka.errors import KafkaError

from enginewatch.agent.config.kafka import KafkaSettings
from enginewatch.agent.kafka.aiokafka_internals import add_partitions_to_transaction
from enginewatch.agent.kafka.clients import TRANSACTION_TIMEOUT_S, open_admin, open_producer
from enginewatch.agent.kafka.transaction_queries import (
    OpenTransaction,
    fetch_coordinator_states,
    list_open_transactions,
)
from enginewatch.errors import UserError

log = logging.getLogger(__name__)

STATE_POLL_INTERVAL_S = 0.2
COMPLETION_TIMEOUT_S = 90  # a coordinator waits 30 s by default for each marker request to a hung broker


class HangingTransactionError(UserError):
    """A transaction hangs and its outcome is unknown, so an operator must abort it."""

    def __init__(self, settings: KafkaSettings, open_transactions: Iterable[OpenTransaction]) -> None:
        ordered = sorted(open_transactions)
        locations = ", ".join(
            f"{partition.topic}[{partition.partition}]@{start_offset} (producer {producer_id})"
            for partition, producer_id, start_offset in ordered
        )
        commands = " && ".join(
            f"kafka-transactions.sh --bootstrap-server {settings.brokers} abort --topic {partition.topic} "
            f"--partition {partition.partition} --start-offset {start_offset}"
            for partition, _, start_offset in ordered
        )
        super().__init__(
            f"A transaction with an unknown outcome hangs at {locations}. To discard its records: {commands}"
        )


@dataclass(frozen=True, slots=True)
class HangingTransaction:
    """A transaction that its coordinator has completed, and that is still open in `partitions`."""

    transactional_id: str
    partitions: list[TopicPartition]
    is_committed: bool


async def find_hanging_transactions(
    settings: KafkaSettings,
    transactional_ids: Collection[str],
    partitions: Collection[TopicPartition],
    checkpoints_topic: str,
) -> list[HangingTransaction]:
    """Return the transactions of `transactional_ids` that hang in `partitions`.

    Raise HangingTransactionError if the coordinator's state does not determine the outcome of one.
    """
    async with open_admin(settings) as admin, asyncio.timeout(COMPLETION_TIMEOUT_S):
        if not (open_transactions := await list_open_transactions(admin, partitions)):
            return []
        states = await fetch_coordinator_states(admin, transactional_ids)
        while any(state.startswith("Prepare") for _, state in states.values()):
            await asyncio.sleep(STATE_POLL_INTERVAL_S)
            states = await fetch_coordinator_states(admin, transactional_ids)
        # Markers precede completion, so a transaction that is open before and after it has lost a marker.
        open_transactions &= await list_open_transactions(admin, partitions)
    hanging_transactions = []
    for transactional_id, (producer_id, state) in states.items():
        unmarked = [
            transaction for transaction in open_transactions if transaction.producer_id == producer_id
        ]
        if not unmarked or state == "Ongoing":
            continue
        unmarked_partitions = [transaction.partition for transaction in unmarked]
        # A producer stops at its first abort, so a final commit covers all its records. A final abort may
        # follow a commit that lost its marker, unless the checkpoint, which every transaction has, hangs too.
        is_committed = state == "CompleteCommit"
        is_aborted = state == "CompleteAbort" and TopicPartition(checkpoints_topic, 0) in unmarked_partitions
        if not (is_committed or is_aborted):
            raise HangingTransactionError(settings, unmarked)
        hanging_transactions.append(HangingTransaction(transactional_id, unmarked_partitions, is_committed))
    return hanging_transactions


async def write_missing_markers(settings: KafkaSettings, transaction: HangingTransaction) -> None:
    """Complete `transaction` with an empty transaction of the same id, partitions and outcome."""
    log.warning(
        "Kafka omitted the %s marker of %s in %s. Writing it",
        "commit" if transaction.is_committed else "abort",
        transaction.transactional_id,
        ", ".join(f"{topic}[{partition}]" for topic, partition in sorted(transaction.partitions)),
    )
    async with (
        asyncio.timeout(TRANSACTION_TIMEOUT_S),
        open_producer(settings, transactional_id=transaction.transactional_id) as producer,
    ):
        await producer.begin_transaction()
        add_partitions_to_transaction(producer, transaction.partitions)
        await (producer.commit_transaction() if transaction.is_committed else producer.abort_transaction())


async def wait_for_markers(
    settings: KafkaSettings, transactional_id: str, partitions: Collection[TopicPartition]
) -> None:
    """Return once `transactional_id` has no open transaction in `partitions`."""
    async with open_admin(settings) as admin, asyncio.timeout(COMPLETION_TIMEOUT_S):
        while open_transactions := await list_open_transactions(admin, partitions):
            state = (await fetch_coordinator_states(admin, [transactional_id])).get(transactional_id)
            if not state or all(t.producer_id != state.producer_id for t in open_transactions):
                return
            await asyncio.sleep(STATE_POLL_INTERVAL_S)


async def wait_for_overdue_transaction(
    settings: KafkaSettings, producer_ids: Collection[int], partitions: Collection[TopicPartition]
) -> None:
    """Return once a transaction of `producer_ids` has been open in `partitions` for TRANSACTION_TIMEOUT_S."""
    previous: set[OpenTransaction] = set()
    while True:
        await asyncio.sleep(TRANSACTION_TIMEOUT_S)
        try:
            async with open_admin(settings) as admin:
                current = await list_open_transactions(admin, partitions)
        except (KafkaError, OSError) as error:  # a leader election must not end the assignment
            log.debug("Cannot list the open transactions: %s", error)
            continue
        if any(transaction.producer_id in producer_ids for transaction in previous & current):
            return
        previous = current
