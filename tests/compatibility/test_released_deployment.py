"""A worker that starts on the release's topics and database."""

import asyncio
import json
import shutil
from contextlib import closing
from operator import itemgetter
from types import SimpleNamespace

import pytest
from aiokafka import AIOKafkaProducer
from aiokafka.admin import NewTopic

from tests.compatibility.released import (
    MODELS_DIRECTORY,
    RELEASED_DIRECTORY,
    assert_open_alerts_resolve_under_same_ids,
    assert_scores_match_release,
    read_json_lines,
    read_saved_states,
)
from tests.support.broker import wait_until
from tests.support.deployment import Deployment
from tests.support.servers import WebhookReceiver, write_routes

CHECKPOINTED_TIMESTAMP_MS = 1_767_225_600_000  # part of the checkpoint's digest
CLOSED_ALERT_ID, UNINSPECTED_ALERT_ID = "8e3b456f2439308d690d", "002154553c4b5a1c7f5c"


async def send_released_records(broker_address, prefix):
    def read_record(name):
        return (RELEASED_DIRECTORY / "kafka" / name).read_bytes()

    async with AIOKafkaProducer(bootstrap_servers=broker_address) as producer:
        send = producer.send_and_wait
        for aircraft, state in read_saved_states().items():
            await send(f"{prefix}.state", state, aircraft.encode())
        await send(f"{prefix}.checkpoints", b"1", b"shards")
        await send(f"{prefix}.checkpoints", read_record("checkpoint.json"), f"{prefix}.monitor-0".encode())
        for name in ("by-aircraft-0.msgpack", "by-aircraft-1.msgpack"):
            await send(f"{prefix}.by-aircraft", read_record(name), timestamp_ms=CHECKPOINTED_TIMESTAMP_MS)


@pytest.fixture(scope="module")
def upgraded(broker, tmp_path_factory):
    directory = tmp_path_factory.mktemp("upgraded")
    shutil.copy(RELEASED_DIRECTORY / "desk.sqlite", directory)
    with (
        closing(WebhookReceiver().start()) as receiver,
        Deployment(broker.address, directory, partitions=1) as deployment,
    ):
        # The default retention would delete records with CHECKPOINTED_TIMESTAMP_MS.
        topic = NewTopic(deployment.get_topic_name("by-aircraft"), 1, 1, topic_configs={"retention.ms": "-1"})
        deployment.call_admin(lambda admin: admin.create_topics([topic]))
        deployment.create_topics()
        asyncio.run(send_released_records(broker.address, deployment.settings.prefix))
        config_path = write_routes(directory, {"name": "pager", "kind": "webhook", "url": receiver.url})
        options = "--config", config_path, "--data", directory, "--models", MODELS_DIRECTORY
        worker = deployment.start_worker(*options, desk_enabled="true", desk_keep_days=36_500)
        worker.wait_until_healthy()
        deployment.wait_until_drained()
        yield SimpleNamespace(deployment=deployment, worker=worker, receiver=receiver)
        print(worker.log)


def get_api_json(worker, path):
    def get_body():
        status, body = worker.get(f"/api/{path}")
        return status == 200 and body

    return json.loads(wait_until(get_body, f"status 200 from /api/{path}"))


def test_worker_continues_from_checkpoint_and_state(upgraded):
    scores, alerts = (
        list(map(json.loads, upgraded.deployment.read_values(role))) for role in ("scores", "alerts")
    )

    assert "X-DONE" not in {score["aircraft"] for score in scores}  # its record precedes the checkpoint
    assert_scores_match_release(scores)
    assert_open_alerts_resolve_under_same_ids(alerts)


def test_waiting_outbox_is_delivered(upgraded):
    get_key = itemgetter("id", "time", "state", "severity", "summary")
    expected = set(map(get_key, read_json_lines(RELEASED_DIRECTORY / "expected_deliveries.jsonl")))

    wait_until(lambda: expected <= set(map(get_key, upgraded.receiver.bodies)), "the stored notifications")

    assert CLOSED_ALERT_ID not in {body["id"] for body in upgraded.receiver.bodies}


def test_cases_keep_status_and_journal(upgraded):
    closed = get_api_json(upgraded.worker, f"alerts/{CLOSED_ALERT_ID}")
    uninspected = get_api_json(upgraded.worker, f"alerts/{UNINSPECTED_ALERT_ID}")

    assert (closed["open"], closed["closed_by"], closed["finding"]) == (False, "MCC", "Borescope: no damage.")
    assert [entry["action"] for entry in closed["journal"]] == [
        "critical",
        "resolved",
        "acknowledge",
        "close",
    ]
    assert uninspected["open"]
    assert "Inspection planned." in [entry["text"] for entry in uninspected["journal"]]


def test_engine_keeps_history_and_recorded_maintenance(upgraded):
    (engine,) = get_api_json(upgraded.worker, "engines?q=K1")["engines"]

    (wash,) = get_api_json(upgraded.worker, f"engines/{engine['id']}")["maintenance"]

    assert engine["reports"] == 14
    assert (wash["kind"], wash["time"], wash["note"]) == ("wash", "2025-03-02T00:00:00Z", "Core wash.")
