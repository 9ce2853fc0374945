"""Error reporting, recovery and exit of a real worker."""

import json
import signal
import socket
import sys
import time
from contextlib import suppress

from aiokafka.admin import RecordsToDelete
from aiokafka.errors import KafkaError

from enginewatch.agent.worker.journal import JOURNAL_KEY_PREFIX
from tests.support.broker import wait_until
from tests.support.deployment import Deployment, limit_message_size, suspend_broker
from tests.support.failing_monitor import FATAL_EGT_C
from tests.support.fault_trial import FaultTrial, compare_with_replay, run_replay
from tests.support.secured_broker import MAX_SESSION_TIMEOUT_S
from tests.support.traffic import generate_mixed_traffic, make_fleet_lines, make_report_line


def wait_for_exit_message(worker):
    assert worker.process.wait(120) == 1
    assert "Traceback" not in worker.log
    return worker.log.splitlines()[-1]


def count_committed_partitions(deployment):
    with suppress(KafkaError):  # a new broker has no group coordinator yet
        return len(deployment.get_group_offsets("intake"))


def test_deleted_unconsumed_input_is_reported_as_one_gap(deployment):
    deployment.create_topics()
    deployment.run_pipeline_until(lambda: count_committed_partitions(deployment) == 3)
    deployment.send_records("input", [(0, None, make_report_line("F-ABCD", number)) for number in range(10)])
    deletions = {deployment.list_partitions("input")[0]: RecordsToDelete(before_offset=7)}
    deployment.call_admin(lambda admin: admin.delete_records(deletions))

    worker = deployment.start_worker().wait_until_healthy()
    deployment.wait_until_drained()

    assert "ERROR intake: INPUT WAS LOST. Offsets 0 to 6 of" in worker.log
    assert worker.get_metric("enginewatch_gap_offsets_total", stage="intake") == 7
    assert [json.loads(line)["code"] for line in deployment.read_values("rejects")] == ["gap"]
    assert len(deployment.read_values("scores")) == 3 * 2


def test_journal_survives_sigkill_and_expiry_of_by_aircraft_topic(deployment):
    def list_journal_keys():
        values = {(r.partition, r.key): r.value for r in deployment.read_records("state")}
        return [key for (_, key), value in values.items() if value and key.startswith(JOURNAL_KEY_PREFIX)]

    parts = [make_fleet_lines(aircraft_count=90, numbers=[number]) for number in range(4)]
    parts[2].append(make_report_line("T-0000", 2.5, egt_c=990))
    worker = deployment.start_worker().wait_until_healthy()
    for lines in parts[:3]:
        deployment.publish_lines(lines)
        deployment.wait_until_drained()
    worker.kill()
    assert list_journal_keys()
    end_offsets = deployment.get_group_offsets("monitor")
    deletions = {partition: RecordsToDelete(offset) for partition, offset in end_offsets.items()}
    deployment.call_admin(lambda admin: admin.delete_records(deletions))

    deployment.publish_lines(parts[3])
    deployment.run_pipeline_until(deployment.is_drained)

    replayed = run_replay(deployment, [line for lines in parts for line in lines])
    assert replayed["alerts"]
    assert compare_with_replay(deployment, replayed) == {}
    assert list_journal_keys() == []  # flushed by the stop


def test_message_that_raises_in_monitor_is_rejected_without_affecting_batch(deployment):
    parts = [make_fleet_lines(aircraft_count=12, numbers=range(first, first + 10)) for first in (0, 10, 20)]
    fatal = make_report_line("T-0003", 15, egt_c=0).replace(
        b'"egt_c": ', b'"egt_c": %r, "was": ' % FATAL_EGT_C, 1
    )
    worker = deployment.start_worker(program=(sys.executable, "-m", "tests.support.failing_monitor"))
    worker.wait_until_healthy()

    for lines in (parts[0], *([*part[:50], fatal, *part[50:]] for part in parts[1:])):
        deployment.send_records("input", [(0, None, line) for line in lines])
        deployment.wait_until_drained()

    rejects = [(r["code"], r["message"]) for r in map(json.loads, deployment.read_values("rejects"))]
    assert rejects == 2 * [("monitor_error", fatal.decode())]
    assert compare_with_replay(
        deployment, run_replay(deployment, [line for part in parts for line in part])
    ) == {"rejects extra": 2}


def test_offset_does_not_advance_while_broker_rejects_scores(deployment):
    deployment.create_topics()
    limit_message_size(deployment, "scores", 100)
    deployment.send_records("input", [(0, None, make_report_line("F-ABCD", 0))])
    worker = deployment.start_worker(worker_stall_s=3)

    def is_stalled():
        monitor = (worker.get_health() or {}).get("stages", {}).get("monitor", {})
        return monitor.get("state") == "stalled" and "MessageSizeTooLarge" in (monitor["error"] or "")

    wait_until(is_stalled, "the stalled state")
    assert worker.get("/healthz")[0] == 503
    assert set(deployment.get_group_offsets("monitor").values()) == {0}
    assert deployment.read_values("state") == []

    limit_message_size(deployment, "scores", 1_000_000)
    deployment.wait_until_drained()
    worker.wait_until_healthy()
    assert len(deployment.read_values("scores")) == 2


def test_stalled_worker_exits_with_last_error(deployment):
    deployment.create_topics()
    limit_message_size(deployment, "scores", 100)
    deployment.send_records("input", [(0, None, make_report_line("F-ABCD", 0))])

    worker = deployment.start_worker(worker_give_up_s=6)

    assert "The monitor stage made no progress in 6 s" in wait_for_exit_message(worker)
    assert "scores rejected a batch" in wait_for_exit_message(worker)


def test_idle_worker_is_healthy_until_broker_hangs(deployment, broker):
    worker = deployment.start_worker(worker_stall_s=2).wait_until_healthy()
    time.sleep(3)  # longer than stall_s
    worker.wait_until_healthy()

    with suspend_broker(broker):
        wait_until(lambda: worker.get("/healthz")[0] == 503, "status 503")

    assert worker.wait_until_healthy().get("/healthz")[0] == 200


def test_sigterm_with_unresponsive_broker_exits_cleanly_without_loss(deployment, broker):
    with FaultTrial(deployment, 1, generate_mixed_traffic(seed=1)) as trial:
        (worker,) = trial.running_workers
        trial.stop_in_transaction("scores")
        with suspend_broker(broker):
            worker.process.send_signal(signal.SIGCONT)
            assert worker.stop() == 0
    deployment.run_pipeline_until(deployment.is_drained)

    assert "Traceback" not in worker.log
    assert compare_with_replay(deployment, run_replay(deployment, trial.producer.lines)) == {}


def test_port_in_use_prints_one_line_error(deployment):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        result = deployment.run_command("run", "--port", listener.getsockname()[1])

    assert result.returncode == 1
    assert result.stderr.splitlines() == [result.stderr.strip()]
    assert "Address already in use" in result.stderr


def test_group_join_error_is_logged(broker, tmp_path, caplog):
    deployment = Deployment(broker.address, tmp_path, session_timeout_s=MAX_SESSION_TIMEOUT_S + 1)

    deployment.run_pipeline_until(lambda: "InvalidSessionTimeout" in caplog.text)
