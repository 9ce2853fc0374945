"""Creating and closing aiokafka clients with shared security settings."""

import asyncio
import logging
import random
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from typing import Any

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import KafkaError

from enginewatch.agent.config.kafka import KafkaSettings
from enginewatch.agent.kafka.aiokafka_internals import (
    MAX_BATCH_BYTES,
    cancel_sender_task,
    get_consumer_client,
    get_producer_client,
    parse_broker_addresses,
    patch_empty_control_batches,
    probe_broker,
)
from enginewatch.agent.kafka.security import build_security_options, explain_login_error
from enginewatch.errors import UserError

log = logging.getLogger(__name__)

RETRY_BACKOFF_MS = 25  # aiokafka also applies this delay between consecutive transactions
CLOSE_TIMEOUT_S = 2.0
REQUEST_TIMEOUT_MS = 10_000  # until a request to a hung broker is retried; aiokafka's default is 40 s
PROBE_STAGGER_S = 0.25  # the delay before the next address is probed, as in RFC 8305
# Maximum time for which a crashed worker's open transaction blocks consumers, if no owner fences it.
TRANSACTION_TIMEOUT_S = 20

_close_tasks: set[asyncio.Task[None]] = set()  # the event loop keeps only weak references to tasks


async def probe_cluster(settings: KafkaSettings) -> tuple[str, set[int]]:
    """Return the first address in `settings.brokers` to respond, and the broker ids that it lists.

    If none responds, raise the last error.
    """
    addresses, options = settings.brokers.split(","), build_security_options(settings)
    random.shuffle(addresses)

    async def probe_address(index: int, address: str) -> tuple[str, set[int]]:
        await asyncio.sleep(index * PROBE_STAGGER_S)
        ((host, port),) = parse_broker_addresses(address)
        return address, await probe_broker(host, port, options)

    tasks = [asyncio.create_task(probe_address(*item)) for item in enumerate(addresses)]
    try:
        async for task in asyncio.as_completed(tasks):
            if not task.exception():
                break
        return task.result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def _build_client_options(settings: KafkaSettings) -> dict[str, Any]:
    # aiokafka tries the addresses in turn, so a hung broker would cost each new client a request timeout.
    address = (await probe_cluster(settings))[0] if "," in settings.brokers else settings.brokers
    return build_security_options(settings) | {
        "bootstrap_servers": address,
        "client_id": settings.prefix,
        "retry_backoff_ms": RETRY_BACKOFF_MS,
        "metadata_max_age_ms": 30_000,  # bounds the delay in detecting a new input partition
    }


async def wait_for_broker(settings: KafkaSettings) -> None:
    """Wait up to `settings.wait_s` for a broker. Raise UserError immediately on a non-retriable error.

    aiokafka's bootstrap raises one error for a wrong password and a closed port, so this connects directly.
    """
    try:
        addresses = parse_broker_addresses(settings.brokers)
    except ValueError as error:
        raise UserError(f"Brokers are HOST:PORT, separated by commas, not {settings.brokers!r}") from error
    options = build_security_options(settings)
    deadline_s = time.monotonic() + settings.wait_s
    has_logged = False
    while True:
        for host, port in addresses:
            try:
                await probe_broker(host, port, options)
            except UnicodeError as error:
                raise UserError(f"{host!r} is not a host name") from error
            except (OSError, OverflowError, KafkaError) as error:
                if explanation := explain_login_error(settings, f"{host}:{port}", error):
                    raise UserError(explanation) from error
                reason = str(error) or type(error).__name__
            else:
                return
        if time.monotonic() > deadline_s:
            raise UserError(
                f"No Kafka broker answered at {settings.brokers} within {settings.wait_s:g} s ({reason}): "
                "check the address and security_protocol"
            )
        if not has_logged:
            log.warning("Waiting up to %g s for Kafka at %s", settings.wait_s, settings.brokers)
            has_logged = True
        await asyncio.sleep(0.25)


async def _close_client(stop: Callable[[], Coroutine[Any, Any, None]], client: Any) -> None:
    """Call `stop`, then close `client`. With no broker, `stop` can block, or raise and leave sockets open."""

    async def close() -> None:
        await asyncio.gather(stop(), return_exceptions=True)
        await client.close()

    task = asyncio.create_task(close())
    _close_tasks.add(task)
    task.add_done_callback(_close_tasks.discard)
    await asyncio.wait([task], timeout=CLOSE_TIMEOUT_S)


@asynccontextmanager
async def open_admin(settings: KafkaSettings) -> AsyncIterator[AIOKafkaAdminClient]:
    """Yield a started admin client for `settings`."""
    admin = AIOKafkaAdminClient(**await _build_client_options(settings))
    try:
        await admin.start()
        yield admin
    finally:
        await admin.close()


@asynccontextmanager
async def open_consumer(settings: KafkaSettings, **options: Any) -> AsyncIterator[AIOKafkaConsumer]:
    """Yield a `read_committed` consumer with no auto-commit or offset reset, unless `options` override."""
    defaults = {
        "isolation_level": "read_committed",
        "enable_auto_commit": False,
        "auto_offset_reset": "none",
        "fetch_max_wait_ms": 100,  # a pending fetch blocks other requests on its connection
        "fetch_max_bytes": 8 * MAX_BATCH_BYTES,
    }
    patch_empty_control_batches()
    consumer = AIOKafkaConsumer(**await _build_client_options(settings) | defaults | options)
    try:
        await consumer.start()
        yield consumer
    finally:
        await _close_client(consumer.stop, get_consumer_client(consumer))


@asynccontextmanager
async def open_producer(settings: KafkaSettings, **options: Any) -> AsyncIterator[AIOKafkaProducer]:
    """Yield an idempotent producer with `options`. Records that are unsent on exit are discarded."""
    if "transactional_id" not in options:  # a stage replaces its clients instead
        options.setdefault("request_timeout_ms", REQUEST_TIMEOUT_MS)
    producer = AIOKafkaProducer(
        **await _build_client_options(settings),
        enable_idempotence=True,
        max_batch_size=MAX_BATCH_BYTES,
        transaction_timeout_ms=TRANSACTION_TIMEOUT_S * 1000,
        **options,
    )

    async def stop() -> None:
        await cancel_sender_task(producer)
        await producer.stop()

    try:
        await producer.start()
        yield producer
    finally:
        await _close_client(stop, get_producer_client(producer))
