"""Publishes queued maintenance events to the input topic, at least once and in order."""

import asyncio
import logging
from collections.abc import Sequence
from typing import Any

from aiokafka.errors import KafkaError

from enginewatch.agent.config.kafka import KafkaSettings
from enginewatch.agent.desk.event_queue import get_unpublished_events, mark_published
from enginewatch.agent.kafka.clients import open_producer
from enginewatch.agent.kafka.outbox import Outbox
from enginewatch.agent.kafka.topics import ensure_topics
from enginewatch.agent.storage.database import Database
from enginewatch.errors import UserError

log = logging.getLogger(__name__)

POLL_INTERVAL_S, RETRY_INTERVAL_S = 0.2, 2.0
# A retry resends a whole batch, so `BATCH_SIZE` must be below the monitor's cache size of 256 event ids.
BATCH_SIZE = 100


async def publish_events(database: Database, kafka: KafkaSettings) -> None:
    """Publish the events queued in `database` to `kafka` until cancelled. Kafka errors are retried."""

    def read_batch() -> Sequence[Any]:
        with database.open_connection() as connection:
            return get_unpublished_events(connection, BATCH_SIZE)

    def commit_batch(rows: Sequence[Any]) -> None:
        with database.begin_transaction() as connection:
            mark_published(connection, [row.id for row in rows])

    last_error = None
    while True:
        if not (rows := await asyncio.to_thread(read_batch)):
            await asyncio.sleep(POLL_INTERVAL_S)
            continue
        try:
            await _send_batch(rows, kafka)
        except (KafkaError, TimeoutError, UserError) as error:
            if last_error != (last_error := repr(error)):
                log.warning("desk: cannot publish maintenance events, and will retry: %s", last_error)
            await asyncio.sleep(RETRY_INTERVAL_S)
        else:
            last_error = None
            await asyncio.to_thread(commit_batch, rows)


async def _send_batch(rows: Sequence[Any], kafka: KafkaSettings) -> None:
    topic = (await ensure_topics(kafka, ["input"]))["input"]
    outbox = Outbox(transactional=False)
    outbox.add_by_aircraft(
        topic.name, topic.partition_count, ((row.aircraft, row.event.encode()) for row in rows)
    )
    async with open_producer(kafka) as producer, asyncio.timeout(kafka.wait_s):
        await outbox.send(producer)
