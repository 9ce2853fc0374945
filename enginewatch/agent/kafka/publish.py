"""Publishing to the input topic, partitioned by aircraft and in order."""

import asyncio
import time
from collections.abc import Iterable
from contextlib import AsyncExitStack
from itertools import compress
from operator import not_

from aiokafka import AIOKafkaProducer
from aiokafka.errors import KafkaError

from enginewatch.agent.config.kafka import KafkaSettings
from enginewatch.agent.kafka.clients import open_producer
from enginewatch.agent.kafka.outbox import Outbox
from enginewatch.agent.kafka.topics import Topic, ensure_topics
from enginewatch.agent.readers.chunks import Chunk
from enginewatch.errors import UserError
from enginewatch.processors.ingest.validation import Intake
from enginewatch.processors.schema.input_limits import MAX_FINGERPRINT_COUNT, MAX_MESSAGE_BYTES


def build_input_outbox(
    lines: list[bytes], intake: Intake, topic: Topic, transactional: bool = False
) -> Outbox:
    """Return an outbox of `lines` for `topic`, keyed by the aircraft that `intake` resolves.

    Lines with no aircraft have no key, and are included so that the worker counts or rejects them.
    """
    outbox = Outbox(transactional)
    aircraft_names = intake.route(lines, [time.time()] * len(lines)).aircraft
    keyed_lines = ((aircraft, line) for aircraft, line in zip(aircraft_names, lines, strict=True) if aircraft)
    outbox.add_by_aircraft(topic.name, topic.partition_count, keyed_lines)
    for line in compress(lines, map(not_, aircraft_names)):
        # Truncate `line` to fit in a Kafka record. It still exceeds `MAX_MESSAGE_BYTES`, so the worker
        # rejects it.
        outbox.add(topic.name, 0, None, line[: MAX_MESSAGE_BYTES + 1])
    return outbox


def publish_chunks(chunks: Iterable[Chunk], intake: Intake, settings: KafkaSettings) -> int:
    """Publish `chunks` and return the message count, once the broker has acknowledged every message."""

    async def send_outbox(outbox: Outbox, producer: AIOKafkaProducer) -> None:
        async with asyncio.timeout(settings.wait_s):
            await outbox.send(producer)

    published_count = 0
    # The event loop runs only during sends, so that Ctrl-C can interrupt a blocking read of `chunks`.
    with asyncio.Runner() as runner:
        topic = runner.run(ensure_topics(settings, ["input"]))["input"]
        clients = AsyncExitStack()
        try:
            producer = runner.run(clients.enter_async_context(open_producer(settings)))
            for chunk in chunks:
                runner.run(send_outbox(build_input_outbox(chunk.encode_lines(), intake, topic), producer))
                published_count += len(chunk.lines)
        except (KafkaError, TimeoutError) as error:
            reason = str(error) or f"no response for {settings.wait_s:g} s"
            raise UserError(
                f"Publishing stopped after {published_count:,} messages ({reason}). "
                "Publish the same files again; a duplicate is ignored if it is among its "
                f"aircraft's last {MAX_FINGERPRINT_COUNT} messages"
            ) from error
        finally:
            runner.run(clients.aclose())
    return published_count
