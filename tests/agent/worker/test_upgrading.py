"""Saved state across restarts: a new bundle, a newer format, and a long history."""

import asyncio
import itertools
import json

import msgspec
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from enginewatch.agent.kafka.clients import open_consumer, open_producer
from enginewatch.agent.kafka.publish import build_input_outbox
from enginewatch.agent.kafka.topics import TOPIC_CONFIGS
from enginewatch.agent.wiring import load_active_bundles
from enginewatch.models.bundle import save_bundle
from enginewatch.processors.ingest.validation import Intake
from tests.support.traffic import make_fleet_lines, make_report_line


def publish_and_process(deployment, lines, models=None):
    deployment.publish_lines(lines)
    deployment.run_pipeline_until(deployment.is_drained, models)


def test_bundle_change_preserves_open_alerts_and_raises_none(deployment, tmp_path):
    def make_fleet_reports(numbers, shift_start, shift_end):
        shifted_reports = [
            make_report_line("F-HOT", n, egt_c=646 if shift_start <= n < shift_end else 616) for n in numbers
        ]
        return make_fleet_lines(aircraft_count=20, numbers=numbers) + shifted_reports

    bundle = load_active_bundles(None)["CFM56-5B"]
    bundle.name = "retrained"
    bundle.baselines["cruise"].arrays["coefficients"] *= 1.004
    save_bundle(bundle, tmp_path / "models")

    publish_and_process(deployment, make_fleet_reports(range(40), 30, 60))
    before = deployment.read_values("alerts")
    publish_and_process(deployment, make_fleet_reports(range(40, 60), 30, 60), tmp_path / "models")
    after = deployment.read_values("alerts")
    publish_and_process(deployment, make_fleet_reports(range(60, 120), 30, 60), tmp_path / "models")

    scores = [s for s in map(json.loads, deployment.read_values("scores")) if s["aircraft"] == "T-0000"]
    assert scores[-1]["model"] == "retrained"
    assert abs(scores[-1]["egt_baseline_c"] - scores[0]["egt_baseline_c"]) > 10
    open_alert_ids = {alert["id"] for alert in map(json.loads, before) if alert["aircraft"] == "F-HOT"}
    assert open_alert_ids
    assert after == before
    last_states = {alert["id"]: alert["state"] for alert in map(json.loads, deployment.read_values("alerts"))}
    assert {last_states[alert_id] for alert_id in open_alert_ids} == {"resolved"}


def test_newer_state_format_is_rejected_and_not_modified(deployment):
    deployment.create_topics()
    newer = msgspec.msgpack.encode((999, "unknown layout"))
    deployment.send_records("state", [(1, b"F-ABCD", newer)])

    worker = deployment.start_worker()

    assert worker.process.wait(180) == 1
    assert "F-ABCD has format 999" in worker.log.splitlines()[-1]
    assert "Traceback" not in worker.log
    assert deployment.read_values("state") == [newer]


def test_compaction_bounds_state_records_by_fleet_size(deployment):
    topics = deployment.create_topics()
    short_segment_config = ConfigResource(
        ConfigResourceType.TOPIC,
        deployment.get_topic_name("state"),
        TOPIC_CONFIGS["state"] | {"segment.ms": "200"},
    )
    deployment.call_admin(lambda admin: admin.alter_configs([short_segment_config]))
    numbers, batch_counts = itertools.count(), itertools.chain([30], itertools.repeat(1))

    async def send_batches(batch_count):
        """Await the scores of each batch, so that each saves every aircraft's state."""
        async with (
            open_producer(deployment.settings) as producer,
            open_consumer(deployment.settings) as consumer,
            asyncio.timeout(90),
        ):
            consumer.assign(topics.scores.list_partitions())
            await consumer.seek_to_end()
            for number in itertools.islice(numbers, batch_count):
                lines = make_fleet_lines(aircraft_count=10, numbers=[number])
                await build_input_outbox(lines, Intake(), topics.input).send(producer)
                for _ in range(2 * len(lines)):
                    await consumer.getone()

    def send_and_check_compaction():
        asyncio.run(send_batches(next(batch_counts)))
        return len(deployment.read_records("state")) <= 5 * 10

    deployment.run_pipeline_until(send_and_check_compaction)

    assert len({record.key for record in deployment.read_records("state")}) == 10
