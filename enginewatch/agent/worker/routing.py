"""The name and the partition of each aircraft under the current fleet file.

State never moves between partitions. When the fleet file renames an aircraft, the new name is routed to the
partition that already contains its state and its unprocessed messages. So the rename is local to one
transaction, and message order is preserved. These routes are stored in the checkpoints topic.
"""

import hashlib
import logging
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import msgspec
from aiokafka import ConsumerRecord, TopicPartition

from enginewatch.agent.config.input import InputSettings
from enginewatch.agent.config.kafka import KafkaSettings
from enginewatch.agent.kafka.checkpoints import decode_checkpoint
from enginewatch.agent.kafka.clients import open_producer
from enginewatch.agent.kafka.outbox import Outbox, get_aircraft_key
from enginewatch.agent.kafka.records import read_latest_records, read_to_end
from enginewatch.agent.kafka.topics import Topics
from enginewatch.agent.kafka.transactions import build_transactional_id
from enginewatch.agent.worker.journal import JOURNAL_KEY_PREFIX
from enginewatch.agent.worker.packs import decode_pack
from enginewatch.processors.ingest.validation import Intake
from enginewatch.processors.schema.fleet import Fleet

log = logging.getLogger(__name__)

# Keys in the checkpoints topic. Neither can be a transactional id, since a prefix contains no slash.
ROUTE_KEY_PREFIX = b"route/"
FLEET_DIGEST_KEY = b"fleet/digest"  # digest of the fleet file used to compute the stored routes

# Headers of a state record. Each is omitted if it equals the record's key.
SOURCE_NAME_HEADER = "source_name"  # the aircraft's name in its latest message, before the fleet file applied
PREVIOUS_NAME_HEADER = "previous_name"  # the key before the latest rename


@dataclass(frozen=True, slots=True)
class AircraftRouter:
    """Maps stored names to current names, and current names to partitions."""

    fleet: Fleet
    partition_count: int
    routes: Mapping[str, int]  # maps an aircraft name to a partition, overriding the name's hash

    def get_partition(self, aircraft: str) -> int:
        """Return the partition of `aircraft` in the by-aircraft and state topics."""
        return self.routes.get(aircraft, get_aircraft_key(aircraft)[1] % self.partition_count)

    def resolve_name(self, stored_name: str, source_name: str) -> str:
        """Return the current name of the aircraft stored as `stored_name` and received as `source_name`.

        `source_name` applies only if the fleet file does not list `stored_name`, as after removing its entry.
        """
        name = self.fleet.resolve_name(stored_name)
        if name != stored_name or name == source_name or name in self.fleet.aircraft:
            return name
        return self.fleet.resolve_name(source_name)


class StoredAircraft(NamedTuple):
    """A state record, or an unprocessed message, of one aircraft."""

    name: str
    source_name: str
    partition: int
    timestamp_ms: int  # 0 for a message, so that state takes precedence


def read_name_header(record: ConsumerRecord, header: str) -> str:
    """Return the name in `header` of the state `record`, or its key if it has no such header."""
    name: bytes = dict(record.headers).get(header, record.key) if record.headers else record.key
    return name.decode()


def compute_fleet_digest(settings: InputSettings) -> bytes:
    """Return the digest of the file `settings.fleet`, or an empty string of bytes if none is set."""
    return hashlib.sha256(Path(settings.fleet).read_bytes()).hexdigest().encode() if settings.fleet else b""


async def load_router(
    settings: KafkaSettings, topics: Topics, fleet: Fleet, fleet_digest: bytes
) -> AircraftRouter:
    """Return the router for `fleet`. The state topic is scanned only if `fleet_digest` has changed."""

    async def read_checkpoints() -> tuple[AircraftRouter, bool]:
        # Routes are not transactional, and a hanging transaction must not block the worker that completes it.
        checkpoints = await read_latest_records(settings, topics.checkpoints.name, 0, is_committed=False)
        routes = {
            key.removeprefix(ROUTE_KEY_PREFIX).decode(): int(record.value)
            for key, record in checkpoints.items()
            if record.value and key.startswith(ROUTE_KEY_PREFIX)
        }
        stored_digest = checkpoints[FLEET_DIGEST_KEY].value if FLEET_DIGEST_KEY in checkpoints else b""
        router = AircraftRouter(fleet, topics.state.partition_count, routes)
        return router, stored_digest == fleet_digest

    router, is_current = await read_checkpoints()
    if is_current:
        return router
    checkpoints = await read_latest_records(settings, topics.checkpoints.name, 0)
    stored_aircraft: set[StoredAircraft] = set()
    for partition in range(topics.state.partition_count):
        # Scan messages before state, so that a message that another worker processes during the scan is found
        # in the state.
        stored_aircraft |= {a async for a in _scan_unprocessed(settings, topics, partition, checkpoints)}
        stored_aircraft.update(await _scan_state(settings, topics, partition))
    router, is_current = await read_checkpoints()  # another worker may have finished the same scan
    if is_current:
        return router

    new_routes = _compute_new_routes(router, stored_aircraft)
    outbox = Outbox(transactional=False)
    for name, partition in new_routes.items():
        outbox.add(topics.checkpoints.name, 0, ROUTE_KEY_PREFIX + name.encode(), b"%d" % partition)
    # The digest is written last, because it marks the routes as complete.
    outbox.add(topics.checkpoints.name, 0, FLEET_DIGEST_KEY, fleet_digest)
    async with open_producer(settings) as producer:
        await outbox.send(producer)
    return AircraftRouter(fleet, router.partition_count, {**router.routes, **new_routes})


def _compute_new_routes(router: AircraftRouter, stored_aircraft: set[StoredAircraft]) -> dict[str, int]:
    """Return the partition of each current name in `stored_aircraft` that `router` would route elsewhere.

    If several stored names resolve to one name, prefer the unchanged name, then the most recently saved.
    """
    names = {stored: router.resolve_name(stored.name, stored.source_name) for stored in stored_aircraft}
    ranked = sorted(names, key=lambda stored: (stored.name == names[stored], stored.timestamp_ms, stored))
    selected = {names[stored]: stored for stored in ranked}
    for stored, name in names.items():
        if stored.timestamp_ms and stored.name != selected[name].name:
            message = "%s and %s are both %s now. The state of %s is superseded"
            log.warning(message, stored.name, selected[name].name, name, stored.name)
    return {name: s.partition for name, s in selected.items() if s.partition != router.get_partition(name)}


async def _scan_state(settings: KafkaSettings, topics: Topics, partition: int) -> list[StoredAircraft]:
    return [
        StoredAircraft(
            key.decode(), read_name_header(record, SOURCE_NAME_HEADER), partition, record.timestamp
        )
        for key, record in (await read_latest_records(settings, topics.state.name, partition)).items()
        if record.value is not None and not key.startswith(JOURNAL_KEY_PREFIX)
    ]


async def _scan_unprocessed(
    settings: KafkaSettings, topics: Topics, partition: int, checkpoints: Mapping[bytes, ConsumerRecord]
) -> AsyncIterator[StoredAircraft]:
    source = TopicPartition(topics.by_aircraft.name, partition)
    checkpoint = checkpoints.get(build_transactional_id(f"{settings.prefix}.monitor", source).encode())
    start_offset = decode_checkpoint(checkpoint.value).next_offset if checkpoint and checkpoint.value else 0
    async for records in read_to_end(settings, source, start_offset):
        for record in records:
            with suppress(ValueError, msgspec.DecodeError):  # the monitor stage rejects an invalid pack
                _, receipts_s, names, raws = zip(*decode_pack(record.value or b"").messages, strict=True)
                source_names = Intake().route(raws, receipts_s).aircraft
                for name, source_name in set(zip(names, source_names, strict=True)):
                    yield StoredAircraft(name, source_name or name, partition, 0)
