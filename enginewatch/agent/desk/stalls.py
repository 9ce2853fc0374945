"""Detects a stalled broker or monitor from the consumer groups' offsets, which cover every worker."""

import asyncio
import time
from collections.abc import Mapping
from contextlib import suppress

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import KafkaError

from enginewatch.agent.config.kafka import KafkaSettings
from enginewatch.agent.desk.status import SupervisorState
from enginewatch.agent.kafka.aiokafka_internals import track_topic_metadata
from enginewatch.agent.kafka.clients import REQUEST_TIMEOUT_MS, open_admin, open_consumer
from enginewatch.agent.kafka.topics import get_topic_name
from enginewatch.errors import UserError

POLLS_PER_STALL = 10
SOURCE_ROLE_BY_STAGE = {"intake": "input", "monitor": "by-aircraft"}


async def watch_pipeline(kafka: KafkaSettings, state: SupervisorState) -> None:
    """Keep `state.broker_response_s` and `state.backlog_progress_s` current for `kafka` until cancelled."""
    group_by_topic = {
        get_topic_name(kafka, role): f"{kafka.prefix}.{stage}" for stage, role in SOURCE_ROLE_BY_STAGE.items()
    }
    first_seen_s: dict[tuple[TopicPartition, int], float] = {}  # keyed by partition and next unread offset
    interval_s = state.stall_s / POLLS_PER_STALL
    state.broker_response_s = time.time()
    while True:
        with suppress(KafkaError, OSError, UserError):  # the pipeline logs these errors
            async with open_consumer(kafka) as consumer, open_admin(kafka) as admin:
                while True:
                    async with asyncio.timeout(REQUEST_TIMEOUT_MS / 1000):
                        unread = await _fetch_unread_offsets(consumer, admin, group_by_topic)
                    state.broker_response_s = now_s = time.time()
                    first_seen_s = {item: first_seen_s.get(item, now_s) for item in unread.items()}
                    state.backlog_progress_s = min(first_seen_s.values(), default=None)
                    await asyncio.sleep(interval_s)
        await asyncio.sleep(interval_s)


async def _fetch_unread_offsets(
    consumer: AIOKafkaConsumer, admin: AIOKafkaAdminClient, group_by_topic: Mapping[str, str]
) -> dict[TopicPartition, int]:
    """Return the first unread offset of each partition in which the group of `group_by_topic` lags."""
    # A metadata request for a missing topic could auto-create it.
    if not group_by_topic.keys() <= await consumer.topics():
        return {}
    await track_topic_metadata(consumer, *group_by_topic)
    unread = {}
    for topic, group in group_by_topic.items():
        partitions = [TopicPartition(topic, index) for index in consumer.partitions_for_topic(topic) or ()]
        committed = await admin.list_consumer_group_offsets(group)
        starts, ends = await consumer.beginning_offsets(partitions), await consumer.end_offsets(partitions)
        for partition in partitions:
            offset = max(starts[partition], committed[partition].offset if partition in committed else 0)
            if offset < ends[partition]:
                unread[partition] = offset
    return unread
