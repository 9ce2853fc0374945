"""Reads the output topics' offsets in the worker, so that the lag is known while the desk is down."""

import asyncio
from contextlib import suppress

from aiokafka import TopicPartition
from aiokafka.errors import KafkaError

from enginewatch.agent.config.kafka import KafkaSettings
from enginewatch.agent.desk.status import SupervisorState
from enginewatch.agent.kafka.aiokafka_internals import track_topic_metadata
from enginewatch.agent.kafka.clients import open_consumer
from enginewatch.agent.kafka.topics import get_topic_name
from enginewatch.errors import UserError

POLL_INTERVAL_S = 1.0


async def poll_offsets(kafka: KafkaSettings, supervisor_state: SupervisorState) -> None:
    """Keep `supervisor_state.offsets` equal to the committed offsets in `kafka` until cancelled."""
    topics = {get_topic_name(kafka, role) for role in ("alerts", "scores")}
    while True:
        with suppress(KafkaError, TimeoutError, UserError):  # the pipeline logs these errors
            async with open_consumer(kafka) as consumer:
                # A metadata request for `topics` could auto-create them.
                while not topics <= await consumer.topics():
                    await asyncio.sleep(POLL_INTERVAL_S)
                await track_topic_metadata(consumer, *topics)
                while partitions := [
                    TopicPartition(topic, partition)
                    for topic in topics
                    for partition in consumer.partitions_for_topic(topic) or ()
                ]:
                    starts = await consumer.beginning_offsets(partitions)
                    ends = await consumer.end_offsets(partitions)
                    supervisor_state.offsets = {each: range(starts[each], ends[each]) for each in partitions}
                    await asyncio.sleep(POLL_INTERVAL_S)
        await asyncio.sleep(POLL_INTERVAL_S)
