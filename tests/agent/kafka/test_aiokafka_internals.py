"""aiokafka's private attributes and the workarounds for its defects, against the real broker."""

import asyncio
from contextlib import suppress

import pytest
from aiokafka import TopicPartition
from aiokafka.admin import NewTopic
from aiokafka.errors import InvalidSessionTimeoutError
from aiokafka.record.memory_records import MemoryRecords

from enginewatch.agent.kafka.aiokafka_internals import (
    cancel_sender_task,
    raise_coordinator_error,
    track_topic_metadata,
)
from enginewatch.agent.kafka.clients import open_consumer, open_producer
from enginewatch.agent.kafka.records import read_latest_records
from enginewatch.agent.kafka.topics import TOPIC_CONFIGS
from tests.support.broker import wait_until


def count_empty_control_batches(broker, topic):
    """Count empty control batches in the `broker` files of `topic`, since no consumer exposes them."""
    batch_count = 0
    for segment_path in (broker.directory / "logs" / f"{topic}-0").glob("*.log"):
        with suppress(FileNotFoundError):  # the log cleaner replaces segments
            records = MemoryRecords(segment_path.read_bytes())
            for batch in iter(records.next_batch, None):
                batch_count += batch.is_control_batch and not list(batch)
    return batch_count


def test_consumer_skips_control_batches_emptied_by_compaction(deployment, broker):
    topic, settings = deployment.get_topic_name("checkpoints"), deployment.settings
    config = TOPIC_CONFIGS["checkpoints"] | {
        "segment.ms": "100",
        "delete.retention.ms": "1",
        "min.cleanable.dirty.ratio": "0",
    }
    deployment.call_admin(lambda admin: admin.create_topics([NewTopic(topic, 1, 1, topic_configs=config)]))

    async def write_transaction(key, is_fenced):
        options = {"transactional_id": f"{topic}-{key.decode()}"}
        async with open_producer(settings, **options) as producer:
            await producer.begin_transaction()
            await producer.send_and_wait(topic, b"transactional", key, partition=0)
            if is_fenced:
                async with open_producer(settings, **options):
                    return
            await producer.commit_transaction()

    def append_and_check_marker():
        deployment.send_records("checkpoints", [(0, b"overwritten", b"latest")])
        return count_empty_control_batches(broker, topic)

    asyncio.run(write_transaction(b"aborted", is_fenced=True))
    wait_until(append_and_check_marker, "compaction of the abort marker")
    asyncio.run(write_transaction(b"aborted-later", is_fenced=True))
    asyncio.run(write_transaction(b"committed-later", is_fenced=False))

    records = asyncio.run(read_latest_records(settings, topic, 0))

    assert {key: record.value for key, record in records.items()} == {
        b"overwritten": b"latest",
        b"committed-later": b"transactional",
    }


def test_track_topic_metadata_provides_partitions_without_subscription(deployment):
    async def get_partitions():
        async with open_consumer(deployment.settings) as consumer:
            consumer.assign([TopicPartition(topics.rejects.name, 0)])
            await consumer.end_offsets([TopicPartition(topics.rejects.name, 0)])
            await track_topic_metadata(consumer, topics.alerts.name)
            return consumer.partitions_for_topic(topics.alerts.name)

    topics = deployment.create_topics()

    assert asyncio.run(get_partitions()) == {0, 1, 2}


def test_raise_coordinator_error_reports_join_failure_without_poll(deployment):
    topics = deployment.create_topics()
    options = {
        "group_id": deployment.get_topic_name("intake"),
        "session_timeout_ms": 10,
        "heartbeat_interval_ms": 5,
    }

    async def join_group():
        async with open_consumer(deployment.settings, **options) as consumer, asyncio.timeout(90):
            consumer.subscribe([topics.input.name])
            while True:
                raise_coordinator_error(consumer)
                await asyncio.sleep(0.05)

    with pytest.raises(InvalidSessionTimeoutError):
        asyncio.run(join_group())


def test_cancel_sender_task_ends_the_sender(deployment):
    def count_sender_tasks():
        return sum(task.get_coro().__name__ == "_sender_routine" for task in asyncio.all_tasks())

    async def count_before_and_after():
        async with open_producer(deployment.settings) as producer:
            initial_count = count_sender_tasks()
            await cancel_sender_task(producer)
            return initial_count, count_sender_tasks()

    assert asyncio.run(count_before_and_after()) == (1, 0)
