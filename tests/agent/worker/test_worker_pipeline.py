"""A real worker on a real broker, with no injected faults."""

import gzip
import itertools
import json

from aiokafka.admin import NewPartitions

from tests.support.broker import wait_until
from tests.support.deployment import Deployment
from tests.support.fault_trial import compare_with_replay, run_replay
from tests.support.traffic import generate_mixed_traffic, make_fleet_lines, make_report_line


def test_live_acars_output_equals_replay(deployment, shared):
    recording = shared / "acars/blocks-2024.jsonl.gz"
    deployment.publish_files(recording)
    deployment.run_pipeline_until(deployment.is_drained)

    replayed = run_replay(deployment, gzip.decompress(recording.read_bytes()).splitlines())
    assert len(replayed["scores"]) > 500
    assert compare_with_replay(deployment, replayed) == {}


def test_restarted_worker_resumes_from_committed_offset(deployment):
    lines = [line for _, line in itertools.islice(generate_mixed_traffic(seed=3, aircraft_count=24), 2000)]
    for part in (lines[:1111], lines[1111:]):
        deployment.publish_lines(part)
        worker = deployment.start_worker().wait_until_healthy()
        deployment.wait_until_drained()
        assert worker.stop() == 0
        assert "Traceback" not in worker.log

    replayed = run_replay(deployment, lines)
    assert replayed["alerts"]
    assert compare_with_replay(deployment, replayed) == {}


def test_outputs_are_keyed_and_counted_and_rejects_name_offsets(deployment):
    worker = deployment.start_worker().wait_until_healthy()
    assert 'alerts_total{kind="exceedance",severity="critical",state="firing"} 0' in worker.get("/metrics")[1]
    exceedance_report = make_report_line("F-ABCD", 1, egt_c=990)
    records = [make_report_line("F-ABCD", 0), b"not json", None, exceedance_report, exceedance_report]

    deployment.send_records("input", [(2, b"any key", value) for value in records])
    deployment.send_records("by-aircraft", [(1, None, b"put here by mistake")])
    deployment.wait_until_drained()

    rejects = [json.loads(line) for line in deployment.read_values("rejects")]
    assert {(r["source"].split("@")[0], r["message"]) for r in rejects} == {
        (f"{deployment.get_topic_name('input')}[2]", "not json"),
        (f"{deployment.get_topic_name('input')}[2]", ""),
        (f"{deployment.get_topic_name('by-aircraft')}[1]", "put here by mistake"),
    }
    assert {"1", "2"} <= {r["source"].split("@")[1] for r in rejects}
    assert {record.key for role in ("scores", "alerts") for record in deployment.read_records(role)} == {
        b"F-ABCD"
    }
    wait_until(lambda: worker.get_metric("enginewatch_rejects_total") == 3, "the metrics")
    wait_until(lambda: worker.get_metric("enginewatch_scores_total") == 4, "the metrics")
    assert worker.get_metric("enginewatch_messages_total", stage="intake", outcome="passed_on") == 3
    assert worker.get_metric("enginewatch_messages_total", stage="monitor", outcome="repeat") == 1
    assert worker.get_metric("enginewatch_alerts_total", kind="exceedance", state="firing") >= 1
    assert worker.get_metric("enginewatch_latency_seconds_count") >= 1
    assert worker.get_metric("enginewatch_model_info", engine_type="CFM56-5B") == 1
    assert [worker.get(page)[0] for page in ("/table/", "/router/")] == [404, 404]


def test_input_is_read_with_every_compression_codec(deployment):
    deployment.create_topics()
    for number, codec in enumerate(("gzip", "lz4", "snappy", "zstd")):
        deployment.send_records(
            "input", [(0, None, make_report_line("F-ABCD", number))], compression_type=codec
        )

    deployment.run_pipeline_until(deployment.is_drained)

    assert len(deployment.read_values("scores")) == 4 * 2


def test_added_partitions_preserve_aircraft_state(deployment):
    before, after = (
        make_fleet_lines(aircraft_count=30, numbers=range(10)),
        make_fleet_lines(aircraft_count=30, numbers=range(10, 20)),
    )
    deployment.publish_lines(before)
    deployment.run_pipeline_until(deployment.is_drained)

    new_partitions = {
        deployment.get_topic_name(role): NewPartitions(5) for role in ("input", "by-aircraft", "state")
    }
    deployment.call_admin(lambda admin: admin.create_partitions(new_partitions))
    wait_until(lambda: len(deployment.list_partitions("input")) == 5, "the new partitions")
    deployment.publish_lines(after)
    second = deployment.start_worker().wait_until_healthy()
    deployment.wait_until_drained()

    assert (second.get_partitions("intake"), second.get_partitions("monitor")) == ([0, 1, 2, 3, 4], [0, 1, 2])
    assert compare_with_replay(deployment, run_replay(deployment, before + after)) == {}


def test_idle_aircraft_is_retired_unless_alert_is_open(deployment):
    deployment.create_topics()
    deployment.send_records(
        "input",
        [(0, None, make_report_line("F-IDLE", 0)), (0, None, make_report_line("F-HOT", 0, egt_c=990))],
    )
    worker = deployment.start_worker(worker_retire_after_days=1 / 86_400).wait_until_healthy()

    wait_until(lambda: worker.get_metric("enginewatch_retired_aircraft_total"), "a retirement")

    has_state = {record.key: record.value is not None for record in deployment.read_records("state")}
    assert has_state == {b"F-IDLE": False, b"F-HOT": True}
    assert {json.loads(line)["state"] for line in deployment.read_values("alerts")} == {"firing"}


def test_standby_worker_is_healthy_and_acquires_released_partition(broker, tmp_path):
    with Deployment(broker.address, tmp_path, partitions=1) as deployment:
        workers = [deployment.start_worker().wait_until_healthy() for _ in range(2)]
        wait_until(lambda: sorted(w.get_partitions() for w in workers) == [[], [0]], "one owner")
        standby, owner = sorted(workers, key=lambda worker: worker.get_partitions())

        assert standby.get("/healthz")[0] == 200
        assert owner.stop() == 0
        deployment.send_records("input", [(0, None, make_report_line("F-ABCD", 0))])
        deployment.wait_until_drained()

        assert len(deployment.read_values("scores")) == 2
