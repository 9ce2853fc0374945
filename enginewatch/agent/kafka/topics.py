"""Naming, creation and validation of a deployment's topics."""

import asyncio
import logging
from collections.abc import Collection
from dataclasses import dataclass

from aiokafka import TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.errors import (
    InvalidConfigurationError,
    KafkaError,
    PolicyViolationError,
    TopicAlreadyExistsError,
    for_code,
)

from enginewatch.agent.config.kafka import KafkaSettings
from enginewatch.agent.kafka.checkpoints import decode_checkpoint
from enginewatch.agent.kafka.clients import open_admin, open_consumer, open_producer, wait_for_broker
from enginewatch.agent.kafka.records import read_latest_records
from enginewatch.errors import UserError

log = logging.getLogger(__name__)

# The active segment is never compacted, so small segments keep restore time proportional to fleet size.
COMPACTION_CONFIG = {
    "cleanup.policy": "compact",
    "segment.bytes": str(16 << 20),
    "segment.ms": str(10 * 60_000),
    "min.cleanable.dirty.ratio": "0.2",
    "min.compaction.lag.ms": "0",
    # Retention of transaction markers (default: one day). It must exceed the duration of a restore.
    "delete.retention.ms": str(15 * 60_000),
}
LARGE_MESSAGE_CONFIG = {"max.message.bytes": str(8 << 20)}
TOPIC_CONFIGS: dict[str, dict[str, str]] = {
    "input": {"cleanup.policy": "delete"},
    "scores": {"cleanup.policy": "delete"} | LARGE_MESSAGE_CONFIG,
    "alerts": {"cleanup.policy": "delete"},
    "rejects": {"cleanup.policy": "delete"},
    "by-aircraft": {"cleanup.policy": "delete"} | LARGE_MESSAGE_CONFIG,
    "state": COMPACTION_CONFIG | LARGE_MESSAGE_CONFIG,
    "checkpoints": COMPACTION_CONFIG | {"segment.bytes": str(1 << 20)},
}
# If a cluster's policy refuses a topic, each retry keeps only the next of these sets of settings.
FALLBACK_CONFIG_NAMES = (
    {"cleanup.policy", "min.insync.replicas", "max.message.bytes", "segment.ms", "delete.retention.ms"},
    {"cleanup.policy", "min.insync.replicas"},
    {"cleanup.policy"},
)
REFUSAL_CODES = (PolicyViolationError.errno, InvalidConfigurationError.errno)
SINGLE_PARTITION_ROLES = ("rejects", "checkpoints")
SHARDS_KEY = b"shards"


@dataclass(frozen=True, slots=True)
class Topic:
    """A topic's name and partition count."""

    name: str
    partition_count: int

    def list_partitions(self) -> list[TopicPartition]:
        """Return the first `partition_count` partitions."""
        return [TopicPartition(self.name, partition) for partition in range(self.partition_count)]


@dataclass(frozen=True, slots=True)
class Topics:
    """The topics of one deployment, by role."""

    input: Topic
    scores: Topic
    alerts: Topic
    rejects: Topic
    by_aircraft: Topic  # `partition_count` is the shard count, which never changes
    state: Topic
    checkpoints: Topic

    def list_output_partitions(self) -> set[TopicPartition]:
        """Return the partitions that the stages write to."""
        topics = self.scores, self.alerts, self.rejects, self.by_aircraft, self.state, self.checkpoints
        return {partition for topic in topics for partition in topic.list_partitions()}


def get_topic_name(settings: KafkaSettings, role: str) -> str:
    """Return the name of the topic with `role`, under `settings.prefix`."""
    return f"{settings.prefix}.{role}"


def build_new_topic(settings: KafkaSettings, role: str, broker_count: int) -> NewTopic:
    """Return the topic specification for `role`. A `broker_count` of 3 or more tolerates one failure."""
    replication_factor = settings.replication_factor or min(3, broker_count)
    durability_config = {
        "min.insync.replicas": str(min(2, replication_factor)),
        "unclean.leader.election.enable": "false",
    }
    partition_count = 1 if role in SINGLE_PARTITION_ROLES else settings.partitions
    return NewTopic(
        get_topic_name(settings, role),
        partition_count,
        replication_factor,
        topic_configs=TOPIC_CONFIGS[role] | durability_config,
    )


def _build_missing_state_error(settings: KafkaSettings) -> UserError:
    state, checkpoints = get_topic_name(settings, "state"), get_topic_name(settings, "checkpoints")
    return UserError(
        f"State topic {state} is missing or empty but {checkpoints} is not. Restore {state}, or delete "
        f"{checkpoints} to start with no trends or open alerts"
    )


async def ensure_topics(settings: KafkaSettings, roles: Collection[str]) -> dict[str, Topic]:
    """Wait for the broker, create the missing topics of `roles`, and return the topic of each role."""
    await wait_for_broker(settings)
    try:
        async with asyncio.timeout(settings.wait_s):
            while True:
                try:
                    async with open_admin(settings) as admin:
                        return await _create_and_describe(admin, settings, roles)
                except KafkaError as error:
                    if not error.retriable:
                        raise UserError(f"Kafka rejected topic setup: {error}") from error
                    await asyncio.sleep(0.25)
    except TimeoutError as error:
        raise UserError(f"The topics were not ready within {settings.wait_s:g} s") from error


async def _create_and_describe(
    admin: AIOKafkaAdminClient, settings: KafkaSettings, roles: Collection[str]
) -> dict[str, Topic]:
    names = {role: get_topic_name(settings, role) for role in roles}
    existing_names = set(await admin.list_topics())
    if names.get("checkpoints") in existing_names and names["state"] not in existing_names:
        raise _build_missing_state_error(settings)
    if missing_roles := [role for role, name in names.items() if name not in existing_names]:
        broker_count = len((await admin.describe_cluster())["brokers"])
        # Create the checkpoints topic last, because without the state topic it indicates lost state.
        for group in ([r for r in missing_roles if r != "checkpoints"], {"checkpoints"} & set(missing_roles)):
            if group:
                await _create_topics(admin, [build_new_topic(settings, role, broker_count) for role in group])
    while True:
        # A metadata request that names a topic could auto-create it with the broker's defaults.
        partition_counts = {
            topic["topic"]: len(topic["partitions"])
            for topic in await admin.describe_topics()
            if all(partition["leader"] >= 0 for partition in topic["partitions"])
        }
        if all(partition_counts.get(name) for name in names.values()):
            break
        await asyncio.sleep(0.05)
    for role, name in names.items():
        if name in existing_names:
            await _require_policy(admin, name, TOPIC_CONFIGS[role]["cleanup.policy"])
    return {role: Topic(name, partition_counts[name]) for role, name in names.items()}


async def _create_topics(admin: AIOKafkaAdminClient, topics: list[NewTopic]) -> None:
    """Create `topics`, dropping inessential settings from those that the cluster refuses."""
    for kept_names in (*FALLBACK_CONFIG_NAMES, None):
        refusals = {}
        for name, code, message, *_ in (await admin.create_topics(topics)).topic_errors:  # it does not raise
            if code in REFUSAL_CODES and kept_names:
                refusals[name] = message
            elif code and code != TopicAlreadyExistsError.errno:
                raise for_code(code)(f"{name}: {message}")
        topics = [topic for topic in topics if topic.name in refusals]
        if not topics:
            return
        for topic in topics:
            if dropped_names := sorted(topic.topic_configs.keys() - kept_names):
                message = "Kafka refused the topic %s (%s). Retrying with the cluster's defaults for %s"
                log.warning(message, topic.name, refusals[topic.name], ", ".join(dropped_names))
                topic.topic_configs = {n: v for n, v in topic.topic_configs.items() if n not in dropped_names}


async def _require_policy(admin: AIOKafkaAdminClient, name: str, expected_policy: str) -> None:
    resource = ConfigResource(ConfigResourceType.TOPIC, name, {"cleanup.policy": None})
    (response,) = await admin.describe_configs([resource])
    code, message, _, _, entries = response.resources[0]
    if code:
        raise for_code(code)(f"{name}: {message}")
    if (policy := entries[0][1]) != expected_policy:
        raise UserError(
            f"The topic {name} has cleanup.policy={policy}, under which Kafka deletes records that are "
            f"needed. Set it to {expected_policy}"
        )


async def _load_or_store_shard_count(settings: KafkaSettings, checkpoints: Topic, initial_count: int) -> int:
    """Return the stored shard count. On a deployment's first start, store and return `initial_count`."""
    # The record is not transactional, and a hanging transaction must not block the worker that completes it.
    records = await read_latest_records(settings, checkpoints.name, 0, is_committed=False)
    if record := records.get(SHARDS_KEY):
        return int(record.value)
    async with open_producer(settings) as producer:
        await producer.send_and_wait(checkpoints.name, b"%d" % initial_count, SHARDS_KEY, partition=0)
    return initial_count


async def _require_state(settings: KafkaSettings, state: Topic, checkpoints: Topic) -> None:
    """Raise UserError if `state` is empty although `checkpoints` shows monitor progress."""

    async def is_state_empty() -> bool:
        async with open_consumer(settings, isolation_level="read_uncommitted") as consumer:
            return not any((await consumer.end_offsets(state.list_partitions())).values())

    if not await is_state_empty():
        return
    has_progress = any(
        decode_checkpoint(record.value).last_read
        for key, record in (await read_latest_records(settings, checkpoints.name, 0)).items()
        if record.value and key.startswith(f"{settings.prefix}.monitor-".encode())
    )
    # Check again, because a running worker may have committed its first state meanwhile.
    if has_progress and await is_state_empty():
        raise _build_missing_state_error(settings)


async def prepare_topics(settings: KafkaSettings) -> Topics:
    """Create and validate a worker's topics. Partitions beyond the stored shard count are not used."""
    topics_by_role = await ensure_topics(settings, TOPIC_CONFIGS)
    sharded_topics = topics_by_role["by-aircraft"], topics_by_role["state"]
    await _require_state(settings, topics_by_role["state"], topics_by_role["checkpoints"])
    shard_count = await _load_or_store_shard_count(
        settings,
        topics_by_role["checkpoints"],
        min(topic.partition_count for topic in sharded_topics),
    )
    for topic in sharded_topics:
        if topic.partition_count < shard_count:
            raise UserError(
                f"The topic {topic.name} has {topic.partition_count} partitions, but aircraft are sharded "
                f"over {shard_count}. Increase its partition count to {shard_count}"
            )
        if topic.partition_count > shard_count:
            log.warning(
                "The topic %s has %d partitions. Only the first %d are used: state is sharded over them",
                topic.name,
                topic.partition_count,
                shard_count,
            )
    by_aircraft, state = (Topic(topic.name, shard_count) for topic in sharded_topics)
    return Topics(
        topics_by_role["input"],
        topics_by_role["scores"],
        topics_by_role["alerts"],
        topics_by_role["rejects"],
        by_aircraft,
        state,
        topics_by_role["checkpoints"],
    )
