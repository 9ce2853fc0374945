"""Transactions that the coordinator completed without writing their markers, on the real broker."""

import asyncio
from contextlib import suppress

import pytest
from aiokafka import TopicPartition
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.errors import KafkaError

from enginewatch.agent.kafka import hanging_transactions, records
from enginewatch.agent.kafka.aiokafka_internals import add_partitions_to_transaction, get_producer_id
from enginewatch.agent.kafka.clients import open_producer
from enginewatch.agent.kafka.hanging_transactions import (
    HangingTransactionError,
    find_hanging_transactions,
    wait_for_markers,
    wait_for_overdue_transaction,
    write_missing_markers,
)
from tests.support.broker import wait_until
from tests.support.traffic import make_report_line


@pytest.fixture
def topics(deployment):
    """The deployment's topics, on a broker that accepts records of which the coordinator does not know."""

    def set_broker_config(config):
        resource = ConfigResource(ConfigResourceType.BROKER, "1", config)
        deployment.call_admin(lambda admin: admin.alter_configs([resource]))

    set_broker_config({"transaction.partition.verification.enable": "false"})
    yield deployment.create_topics()
    set_broker_config({})


def omit_markers(deployment, id_suffix, roles, outcome):
    """End a transaction with `outcome` and no marker in the topics with `roles`. Return its producer id.

    The logs are then as Kafka 4.4 leaves them if those partitions have no leader.
    """
    name = deployment.get_topic_name(id_suffix)

    async def write_transaction():
        async with open_producer(deployment.settings, transactional_id=name) as producer:
            await producer.begin_transaction()
            add_partitions_to_transaction(producer, [TopicPartition(deployment.get_topic_name("state"), 0)])
            for topic in map(deployment.get_topic_name, roles):
                producer._txn_manager.partitions_to_add().add(TopicPartition(topic, 0))
                producer._txn_manager.partition_added(TopicPartition(topic, 0))
                await producer.send_and_wait(topic, id_suffix.encode(), b"key", partition=0)
            await getattr(producer, f"{outcome}_transaction")()
            return get_producer_id(producer)

    def try_write():
        with suppress(KafkaError):  # the broker applies its new configuration asynchronously
            return [asyncio.run(write_transaction())]

    return wait_until(try_write, "the broker to accept the records")[0]


def find_hanging(deployment, topics, id_suffix):
    ids, partitions = [deployment.get_topic_name(id_suffix)], topics.list_output_partitions()
    return asyncio.run(
        find_hanging_transactions(deployment.settings, ids, partitions, topics.checkpoints.name)
    )


def test_worker_completes_hanging_transactions_with_their_recorded_outcomes(deployment, topics):
    deployment.send_records("state", [(0, b"X-GONE", None)])
    omit_markers(deployment, "intake-0", ["checkpoints", "rejects"], "commit")
    omit_markers(deployment, "monitor-1", ["checkpoints", "rejects"], "abort")
    omit_markers(deployment, "monitor-all", ["checkpoints", "rejects"], "commit")
    deployment.send_records("input", [(0, None, make_report_line("F-ABCD", 0))])

    worker = deployment.start_worker().wait_until_healthy()
    deployment.wait_until_drained()

    assert deployment.read_values("rejects") == [b"intake-0", b"monitor-all"]
    assert len(deployment.read_values("scores")) == 2
    assert f"omitted the commit marker of {deployment.get_topic_name('intake-0')}" in worker.log


def test_other_owners_wait_until_markers_of_shared_id_are_written(deployment, topics):
    def wait_for_id(id_suffix, timeout_s):
        name, partitions = deployment.get_topic_name(id_suffix), topics.list_output_partitions()
        asyncio.run(asyncio.wait_for(wait_for_markers(deployment.settings, name, partitions), timeout_s))

    omit_markers(deployment, "intake-all", ["checkpoints", "rejects"], "commit")
    wait_for_id("monitor-all", timeout_s=90)
    with pytest.raises(TimeoutError):
        wait_for_id("intake-all", timeout_s=0.5)

    asyncio.run(write_missing_markers(deployment.settings, *find_hanging(deployment, topics, "intake-all")))

    wait_for_id("intake-all", timeout_s=90)
    assert deployment.read_values("rejects") == [b"intake-all"]


def test_outcome_erased_by_fencing_is_not_guessed(deployment, topics):
    async def fence_producer():
        async with open_producer(deployment.settings, transactional_id=deployment.get_topic_name("intake-0")):
            pass

    producer_id = omit_markers(deployment, "intake-0", ["checkpoints", "rejects"], "commit")
    asyncio.run(fence_producer())

    with pytest.raises(HangingTransactionError) as raised:
        find_hanging(deployment, topics, "intake-0")

    assert f"{topics.rejects.name}[0]@0 (producer {producer_id})" in str(raised.value)
    assert f"abort --topic {topics.checkpoints.name} --partition 0 --start-offset 1" in str(raised.value)


def test_abort_is_not_applied_to_records_that_may_precede_it(deployment, topics):
    omit_markers(deployment, "intake-0", ["rejects"], "abort")

    with pytest.raises(HangingTransactionError):
        find_hanging(deployment, topics, "intake-0")


def test_ongoing_transaction_is_not_hanging(deployment, topics):
    async def find_during_transaction():
        name = deployment.get_topic_name("intake-0")
        async with open_producer(deployment.settings, transactional_id=name) as producer:
            await producer.begin_transaction()
            await producer.send_and_wait(topics.rejects.name, b"open")
            return await asyncio.to_thread(find_hanging, deployment, topics, "intake-0")

    assert asyncio.run(find_during_transaction()) == []


def test_blocked_read_names_the_transaction(deployment, topics, monkeypatch):
    monkeypatch.setattr(records, "BLOCKED_TIMEOUT_S", 0.1)
    producer_id = omit_markers(deployment, "foreign", ["checkpoints"], "commit")

    with pytest.raises(HangingTransactionError, match=rf"checkpoints\[0\]@1 \(producer {producer_id}\)"):
        deployment.read_records("checkpoints")


def test_overdue_transaction_is_reported_only_to_its_producer(deployment, topics, monkeypatch):
    monkeypatch.setattr(hanging_transactions, "TRANSACTION_TIMEOUT_S", 0.01)
    producer_id = omit_markers(deployment, "monitor-0", ["alerts"], "commit")

    def wait_for_producer(awaited_id, timeout_s):
        overdue = wait_for_overdue_transaction(
            deployment.settings, [awaited_id], topics.list_output_partitions()
        )
        asyncio.run(asyncio.wait_for(overdue, timeout_s))

    wait_for_producer(producer_id, timeout_s=90)
    with pytest.raises(TimeoutError):
        wait_for_producer(producer_id + 1, timeout_s=0.5)
