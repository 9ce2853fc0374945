"""No output is lost, duplicated or changed by worker and broker faults.

`FAULT_KILLS=100` runs the long form of the first test, `FAULT_SEED` selects other faults and traffic, and
`FAULT_BROKERS=1` runs it on a single node.
"""

import itertools
import json
import os
from collections import Counter
from functools import partial

import pytest
from aiokafka.errors import KafkaError

from enginewatch.agent.kafka.clients import open_producer
from enginewatch.agent.kafka.outbox import Outbox
from enginewatch.agent.kafka.transactions import Committer
from enginewatch.agent.worker.journal import JOURNAL_KEY_PREFIX
from tests.support.broker import Cluster
from tests.support.deployment import Deployment
from tests.support.fault_trial import UNORDERED_PREFIX, FaultTrial, compare_with_replay, run_replay
from tests.support.maintenance_traffic import add_maintenance_events
from tests.support.traffic import generate_mixed_traffic, make_fleet_lines, make_report_line

BROKER_COUNT = int(os.environ.get("FAULT_BROKERS", "3"))
KILL_COUNT = int(os.environ.get("FAULT_KILLS", "3"))
SEED = int(os.environ.get("FAULT_SEED", "1"))
KILLS_PER_CYCLE = 10
STAGE_OUTPUT_ROLES = ("scores", "by-aircraft")


def inject_all_faults(trial, cluster, kill_count):
    """Scale from 1 to 3 workers and back, with faults of workers and of `cluster`, until `kill_count`."""
    target_roles = itertools.cycle(STAGE_OUTPUT_ROLES)
    for completed_count in range(0, kill_count, KILLS_PER_CYCLE):
        transaction_kills = [lambda: trial.kill_in_transaction(next(target_roles))] * min(
            KILLS_PER_CYCLE, kill_count - completed_count
        )
        faults = [
            *transaction_kills[1:],
            trial.kill_at_random,
            trial.suspend_and_resume,
            partial(trial.restart_broker, cluster),
            *[partial(trial.suspend_broker, cluster)] * (len(cluster.brokers) > 1),
        ]
        trial.rng.shuffle(faults)
        transaction_kills[0]()  # of the only worker, whose partitions share a transaction
        for worker_count, fault_subset in ((3, faults[::2]), (2, faults[1::2])):
            trial.scale_to(worker_count)
            for fault in fault_subset:
                fault()
        trial.scale_to(1)


def add_unordered_reports(traffic, sent_lines):
    """Yield `traffic` and, after every tenth message, an unordered report that is added to `sent_lines`."""
    for number in itertools.count():
        for name in (f"{UNORDERED_PREFIX}{index:04d}" for index in range(20)):
            yield from itertools.islice(traffic, 10)
            sent_lines.append(make_report_line(name, number))
            yield name, sent_lines[-1]


@pytest.fixture
def cluster(broker, tmp_path):
    """`broker` has shown that Kafka is installed."""
    with Cluster(tmp_path, BROKER_COUNT) as cluster:
        yield cluster


@pytest.fixture
def cluster_deployment(cluster, tmp_path):
    with Deployment(cluster.address, tmp_path, partitions=3, session_timeout_s=3) as deployment:
        yield deployment
        deployment.print_worker_logs()


@pytest.mark.timeout(500 + 40 * KILL_COUNT)
def test_live_output_equals_replay_under_every_fault(cluster_deployment, cluster):
    deployment, unordered_lines = cluster_deployment, []
    traffic = add_maintenance_events(generate_mixed_traffic(SEED), SEED)
    with FaultTrial(deployment, SEED, add_unordered_reports(traffic, unordered_lines)) as trial:
        inject_all_faults(trial, cluster, KILL_COUNT)
    deployment.wait_until_drained()

    excluded_lines = set(unordered_lines)
    replayed = run_replay(deployment, [line for line in trial.producer.lines if line not in excluded_lines])
    counts = {role: len(lines) for role, lines in replayed.items()}
    print(f"seed {SEED}: {len(trial.producer.lines)} messages, {counts}, {dict(trial.fault_counts)}")
    print(f"outages under a suspended broker: {[round(s, 1) for s in trial.outage_durations_s]} s")
    assert compare_with_replay(deployment, replayed) == {}
    scores = map(json.loads, deployment.read_values("scores"))
    assert Counter(
        (s["aircraft"], s["time"], s["position"])
        for s in scores
        if s["aircraft"].startswith(UNORDERED_PREFIX)
    ) == Counter(
        (report["aircraft"], report["time"].replace("+00:00", "Z"), position)
        for report in map(json.loads, unordered_lines)
        for position in (1, 2)
    )
    assert trial.fault_counts["kills inside a transaction"] == KILL_COUNT
    alerts = [json.loads(line) for line in replayed["alerts"]]
    assert {("exceedance", "inspected"), ("shift", "cleared")} <= {
        (a["kind"], a.get("resolution")) for a in alerts
    }
    event_ids = [
        json.loads(line)["id"] for line in trial.producer.lines if line.startswith(b'{"maintenance"')
    ]
    acknowledged_ids = [a["id"] for a in alerts if (a["kind"], a["state"]) == ("maintenance", "resolved")]
    assert len(event_ids) > len(acknowledged_ids)
    assert sorted(acknowledged_ids) == sorted(set(event_ids))
    assert any(b'"time":"2023-' in line for line in replayed["scores"])  # a misdated report
    assert any(b'"serial":"570002"' in line for line in replayed["scores"])  # joined from two blocks
    assert replayed["rejects"]
    assert any(record.key.startswith(JOURNAL_KEY_PREFIX) for record in deployment.read_records("state"))


def test_comparison_detects_duplicates_without_transactions(deployment, monkeypatch):
    async def commit_without_transaction(committer, outbox, *arguments):
        scores = {key: batches for key, batches in outbox.batches.items() if key[0].endswith(".scores")}
        is_failing = scores and next(failure_numbers) == 0
        if is_failing:
            outbox.batches = scores
        async with open_producer(deployment.settings) as producer:
            await outbox.send(producer)
        if is_failing:
            raise KafkaError("injected between the scores and the state")
        await original_commit(committer, Outbox(transactional=True), *arguments)

    original_commit, failure_numbers = Committer.commit, itertools.count()
    monkeypatch.setattr(Committer, "commit", commit_without_transaction)
    monkeypatch.setattr(Outbox.__init__, "__defaults__", (False,))
    lines = make_fleet_lines(aircraft_count=6, numbers=range(5))
    deployment.create_topics()
    deployment.send_records("input", [(0, None, line) for line in lines])

    deployment.run_pipeline_until(deployment.is_drained)

    assert compare_with_replay(deployment, run_replay(deployment, lines))["scores extra"] > 0
