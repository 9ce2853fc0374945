"""Elects one sender among desks that have the same routes and separate SQLite files.

The lease is the metadata of a committed offset, which Kafka stores as a last-writer-wins value. Its holder
renews it, and a standby takes it over if it stops changing. No two clocks are compared.
"""

import asyncio
import logging
import socket
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

import msgspec
from aiokafka import TopicPartition
from aiokafka.errors import KafkaError
from msgspec import Struct, structs

from enginewatch.agent.config.kafka import KafkaSettings
from enginewatch.agent.desk.status import ACTIVE_SENDER_KEY
from enginewatch.agent.kafka.aiokafka_internals import track_topic_metadata
from enginewatch.agent.kafka.clients import open_admin, open_consumer
from enginewatch.agent.kafka.topics import get_topic_name
from enginewatch.agent.notifications.dispatcher import SenderRole
from enginewatch.agent.notifications.outbox import get_pending_routes
from enginewatch.agent.notifications.routes import Route
from enginewatch.agent.storage.database import Database, get_bookmark, set_bookmark
from enginewatch.agent.storage.decoding import compute_fingerprint

log = logging.getLogger(__name__)

POLL_INTERVAL_S, POLL_TIMEOUT_S, LEASE_TIMEOUT_S = 1.0, 15.0, 30.0
# Without Kafka, a desk resumes its last role after this time, so that it can still report a silent feed.
DECISION_TIMEOUT_S = 15.0
MAX_PROGRESS_DIFFERENCE_S = 10.0  # between two desks that both have zero lag


class Lease(Struct, frozen=True):
    holder_id: str
    holder_name: str  # the host and the database path, for display
    renewal_id: str
    drained_routes: int  # bit i is set if the i-th route, in name order, has nothing left to deliver


def _compute_routes_fingerprint(routes: Mapping[str, Route]) -> str:
    """Return a digest of `routes` without their passwords, since it is visible in the group's name."""
    return compute_fingerprint(
        [
            [name, {k: v for k, v in structs.asdict(route).items() if k not in ("password", "secret")}]
            for name, route in sorted(routes.items())
        ]
    )


class SenderElection:
    """Keeps `role` up to date for the desk of the SQLite `database`, which has `routes`.

    `is_reading_alerts` returns whether this desk makes progress in the alerts topic, and
    `has_read_all_alerts` whether it has stored the whole topic.
    """

    def __init__(
        self,
        database: Database,
        routes: Mapping[str, Route],
        is_reading_alerts: Callable[[], bool],
        has_read_all_alerts: Callable[[], bool],
    ) -> None:
        self._database = database
        self._is_reading_alerts, self._has_read_all_alerts = is_reading_alerts, has_read_all_alerts
        self._route_names, self._routes_fingerprint = sorted(routes), _compute_routes_fingerprint(routes)
        path = Path(database.name or "").resolve()
        self._name = f"{socket.gethostname()}:{path}"
        # Containers on the host's network have equal names. The directory outlives a corrupt file.
        self._id = compute_fingerprint(self._name, path.parent.stat().st_ino)
        with database.open_connection() as connection:
            self._active_sender: str | None = get_bookmark(connection, ACTIVE_SENDER_KEY)
        self.role = SenderRole(is_standby=self._active_sender is not None)
        self._is_decided = asyncio.Event()
        self._last_lease: Lease | None = None
        self._last_change_s = self._last_poll_s = 0.0

    async def wait_until_decided(self) -> None:
        """Wait until `role` reflects the lease, or for `DECISION_TIMEOUT_S`."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._is_decided.wait(), DECISION_TIMEOUT_S)

    async def run(self, kafka: KafkaSettings) -> None:
        """Poll and renew the lease in `kafka` until cancelled. During a Kafka error, `role` is unchanged."""
        last_error = None
        while True:
            self._last_lease = None  # the holder may have been unable to renew too
            try:
                await self._poll_lease(kafka)
            except (KafkaError, TimeoutError) as error:
                if last_error != (last_error := type(error).__name__):
                    log.warning(
                        "desk: cannot check whether another desk sends notifications (%s)", last_error
                    )
            await asyncio.sleep(POLL_INTERVAL_S)

    async def _poll_lease(self, kafka: KafkaSettings) -> None:
        group = f"{kafka.prefix}.desk-{self._routes_fingerprint}"
        partition = TopicPartition(get_topic_name(kafka, "alerts"), 0)
        async with open_admin(kafka) as admin, open_consumer(kafka, group_id=group) as consumer:
            # A metadata request for the topic could auto-create it.
            while partition.topic not in await consumer.topics():
                await asyncio.sleep(POLL_INTERVAL_S)
            await track_topic_metadata(consumer, partition.topic)
            consumer.assign([partition])
            consumer.pause(partition)
            await consumer.seek_to_end(partition)
            while True:
                async with asyncio.timeout(POLL_TIMEOUT_S):
                    committed = await admin.list_consumer_group_offsets(group, partitions=[partition])
                    metadata = committed[partition].metadata if partition in committed else ""
                    if renewal := await self.apply_lease(metadata, time.time()):
                        # The end offset keeps the group's lag at zero in monitoring tools.
                        end_offset = (await consumer.end_offsets([partition]))[partition]
                        await consumer.commit({partition: (end_offset, renewal)})
                await asyncio.sleep(POLL_INTERVAL_S)

    async def apply_lease(self, metadata: str, now_s: float) -> str | None:
        """Update `role` from the encoded lease `metadata`, read at `now_s`. Return a lease to write, if any.

        A desk sends only after it has read its own lease back, so that one of two claimants sends.
        """
        try:
            lease = msgspec.json.decode(metadata, type=Lease)
        except msgspec.DecodeError:  # no desk has written one, or a tool has reset the group's offsets
            return await asyncio.to_thread(self._encode_renewal)
        if lease.holder_id == self._id:
            await self._set_active_sender(None)
            # A desk that cannot store alerts, or restarts in a loop, must let its lease expire.
            return await asyncio.to_thread(self._encode_renewal) if self._is_reading_alerts() else None
        await self._set_active_sender(lease.holder_name)
        if lease != self._last_lease:
            if self._last_lease:  # `lease` was written after the previous poll
                self.role.delivered_until_s |= {
                    name: self._last_poll_s - MAX_PROGRESS_DIFFERENCE_S
                    for index, name in enumerate(self._route_names)
                    if lease.drained_routes >> index & 1
                }
            self._last_lease, self._last_change_s = lease, now_s
        self._last_poll_s = now_s
        is_expired = now_s - self._last_change_s > LEASE_TIMEOUT_S
        return await asyncio.to_thread(self._encode_renewal) if is_expired else None

    def _encode_renewal(self) -> str:
        has_read_all_alerts = self._has_read_all_alerts()
        with self._database.open_connection() as connection:
            pending_routes = get_pending_routes(connection)
        drained_routes = sum(
            1 << index
            for index, name in enumerate(self._route_names)
            if has_read_all_alerts and name not in pending_routes
        )
        return msgspec.json.encode(Lease(self._id, self._name, uuid4().hex, drained_routes)).decode()

    async def _set_active_sender(self, name: str | None) -> None:
        """Record that the desk `name` sends notifications, or that this desk does if `name` is None."""

        def store_name() -> None:
            with self._database.begin_transaction() as connection:
                set_bookmark(connection, ACTIVE_SENDER_KEY, name)

        self.role.is_standby = name is not None
        if name != self._active_sender:
            await asyncio.to_thread(store_name)
            self._active_sender = name
            if name:
                log.warning("desk: %s sends the notifications, and this desk is its standby", name)
            else:
                log.warning("desk: this desk has taken over the sending of notifications")
        self._is_decided.set()
