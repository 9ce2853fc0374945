import pytest
from aiokafka.admin import NewPartitions, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from enginewatch.agent.config.kafka import KafkaSettings
from enginewatch.agent.kafka.topics import TOPIC_CONFIGS, build_new_topic
from enginewatch.errors import UserError
from tests.support.broker import wait_until
from tests.support.deployment import Deployment
from tests.support.fault_trial import assert_pipeline_equals_replay
from tests.support.traffic import make_report_line

TOPIC_SOURCE = 1  # Kafka's DYNAMIC_TOPIC_CONFIG


@pytest.mark.parametrize(("brokers", "replica_count", "in_sync"), [(1, 1, "1"), (3, 3, "2"), (12, 3, "2")])
@pytest.mark.parametrize("role", TOPIC_CONFIGS)
def test_topic_replication_tolerates_one_broker_failure(role, brokers, replica_count, in_sync):
    topic = build_new_topic(KafkaSettings(), role, brokers)

    assert topic.replication_factor == replica_count
    assert topic.topic_configs["min.insync.replicas"] == in_sync
    assert topic.topic_configs["unclean.leader.election.enable"] == "false"


@pytest.mark.parametrize(
    ("prefix", "expected_names"),
    [
        (
            "no-segment-size",
            {"max.message.bytes", "segment.ms", "delete.retention.ms", "min.insync.replicas"},
        ),
        ("only-cleanup", set()),
    ],
)
def test_refused_topic_settings_fall_back_and_output_equals_replay(
    broker, tmp_path, caplog, prefix, expected_names
):
    deployment = Deployment(broker.address, tmp_path, prefix=prefix, partitions=1)

    assert_pipeline_equals_replay(deployment)

    resource = ConfigResource(ConfigResourceType.TOPIC, deployment.get_topic_name("state"))
    (response,) = deployment.call_admin(lambda admin: admin.describe_configs([resource]))
    config = {
        name: value for name, value, _, source, *_ in response.resources[0][4] if source == TOPIC_SOURCE
    }
    assert config.pop("cleanup.policy") == "compact"
    assert config.keys() == expected_names
    assert f"Kafka refused the topic {prefix}.state" in caplog.text


def test_refusal_of_compaction_names_the_policy_error_at_every_start(broker, tmp_path):
    for _ in range(2):
        with pytest.raises(UserError, match=r"no-compaction\.state: Compaction is not allowed"):
            Deployment(broker.address, tmp_path, prefix="no-compaction", partitions=1).create_topics()


def test_existing_input_topic_is_not_modified(deployment):
    deployment.call_admin(
        lambda admin: admin.create_topics([NewTopic(deployment.get_topic_name("input"), 5, 1)])
    )

    topics = deployment.create_topics()

    assert (topics.input.partition_count, topics.state.partition_count) == (5, 3)
    assert deployment.create_topics() == topics


def test_added_partitions_do_not_change_shard_count(deployment, caplog):
    before = deployment.create_topics()
    new_partitions = {deployment.get_topic_name(role): NewPartitions(7) for role in ("by-aircraft", "state")}
    deployment.call_admin(lambda admin: admin.create_partitions(new_partitions))
    wait_until(lambda: len(deployment.list_partitions("state")) == 7, "the new partitions")

    assert deployment.create_topics() == before
    assert "Only the first 3 are used" in caplog.text


def delete_topic(deployment, role):
    name = deployment.get_topic_name(role)
    deployment.call_admin(lambda admin: admin.delete_topics([name]))
    wait_until(lambda: name not in deployment.call_admin(lambda admin: admin.list_topics()), "the deletion")


def test_topic_recreated_with_fewer_partitions_is_rejected(deployment, tmp_path):
    deployment.create_topics()
    delete_topic(deployment, "by-aircraft")
    smaller_deployment = Deployment(
        deployment.settings.brokers, tmp_path, prefix=deployment.settings.prefix, partitions=2
    )

    with pytest.raises(UserError, match="has 2 partitions, but aircraft are sharded over 3"):
        smaller_deployment.create_topics()


def test_deleted_state_topic_is_not_recreated(deployment):
    deployment.create_topics()
    delete_topic(deployment, "state")

    with pytest.raises(UserError, match="is missing or empty"):
        deployment.create_topics()


def test_recreated_empty_state_topic_is_rejected(deployment):
    deployment.create_topics()
    deployment.send_records("input", [(0, None, make_report_line("X-ABCD", 0))])
    deployment.run_pipeline_until(deployment.is_drained)
    delete_topic(deployment, "state")
    deployment.call_admin(
        lambda admin: admin.create_topics([build_new_topic(deployment.settings, "state", 1)])
    )
    wait_until(
        lambda: (
            deployment.get_topic_name("state") in deployment.call_admin(lambda admin: admin.list_topics())
        ),
        "the topic",
    )

    with pytest.raises(UserError, match="is missing or empty"):
        deployment.create_topics()


@pytest.mark.parametrize(("role", "policy"), [("state", "delete"), ("input", "compact")])
def test_wrong_cleanup_policy_is_rejected(deployment, role, policy):
    name = deployment.get_topic_name(role)
    topic = NewTopic(name, 3, 1, topic_configs={"cleanup.policy": policy})
    deployment.call_admin(lambda admin: admin.create_topics([topic]))
    wait_until(lambda: name in deployment.call_admin(lambda admin: admin.list_topics()), "the topic")

    with pytest.raises(UserError, match=rf"cleanup\.policy={policy}"):
        deployment.create_topics()


def test_replication_factor_above_broker_count_is_rejected(broker, tmp_path):
    with pytest.raises(UserError, match=r"rejected topic setup.*replication factor"):
        Deployment(broker.address, tmp_path, replication_factor=3).create_topics()
