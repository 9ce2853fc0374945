"""Real workers under constant load, fault injection, and the comparison with `replay`."""

import asyncio
import itertools
import json
import random
import signal
import threading
import time
from collections import Counter, defaultdict

from enginewatch.agent.kafka.clients import open_producer
from enginewatch.agent.kafka.outbox import Outbox, get_aircraft_key
from tests.support.broker import list_broker_ids, wait_until
from tests.support.commands import run_command
from tests.support.deployment import STAGE_SOURCES
from tests.support.traffic import generate_mixed_traffic, write_lines

MESSAGES_PER_SEND = 30
SEND_INTERVAL_S = 0.1
COMMIT_INTERVAL_MS = 300  # At the default, replicating the transactions would saturate two cores.
UNORDERED_PREFIX = "U-"  # The messages of these aircraft are sent to random partitions.
IN_FLIGHT_DELAY_S = 0.15  # This delay lets a suspended worker's in-flight requests reach the broker.


class TrafficProducer(threading.Thread):
    """A thread that sends the (aircraft, line) pairs of `traffic` to the input topic, without keys."""

    def __init__(self, deployment, traffic, choose_partition):
        super().__init__(daemon=True)
        self._deployment, self._traffic, self._choose_partition = deployment, traffic, choose_partition
        self._stop_event = threading.Event()
        self._has_succeeded = False
        self.lines = []

    def run(self):
        """Send the traffic, and record that no error was raised."""
        asyncio.run(self._produce_traffic())
        self._has_succeeded = True

    async def _produce_traffic(self):
        async with open_producer(self._deployment.settings) as producer:
            while not self._stop_event.is_set():
                outbox = Outbox(transactional=False)
                for aircraft, line in itertools.islice(self._traffic, MESSAGES_PER_SEND):
                    outbox.add(
                        self._deployment.get_topic_name("input"), self._choose_partition(aircraft), None, line
                    )
                    self.lines.append(line)
                await outbox.send(producer)
                await asyncio.sleep(SEND_INTERVAL_S)

    def finish(self):
        """Stop the thread, and assert that it raised no error."""
        self._stop_event.set()
        self.join(120)
        assert self._has_succeeded, "the traffic producer failed"


def is_whole_cluster(brokers):
    """Return whether the metadata of each of `brokers`, which is keyed by id, lists exactly `brokers`."""
    return all(list_broker_ids(broker.address) == brokers.keys() for broker in brokers.values())


class FaultTrial:
    """Runs workers of `deployment` under `traffic`, and injects faults in an order determined by `seed`."""

    def __init__(self, deployment, seed, traffic):
        self.deployment = deployment
        self.rng = random.Random(seed)
        self.running_workers = []
        self.fault_counts = Counter()
        self.outage_durations_s = []
        partition_count = self._partition_count = deployment.create_topics().input.partition_count
        partition_rng = random.Random(seed)

        def choose_partition(aircraft):
            # This partitioning differs from the partitioning by aircraft, so that intake must repartition.
            return (
                partition_rng.randrange(partition_count)
                if aircraft.startswith(UNORDERED_PREFIX)
                else get_aircraft_key(aircraft)[1] // partition_count % partition_count
            )

        self.producer = TrafficProducer(deployment, traffic, choose_partition)

    def __enter__(self):
        self.scale_to(1)
        self.producer.start()
        return self

    def __exit__(self, *exc_info):
        self.producer.finish()

    def scale_to(self, worker_count):
        """Start or stop workers until `worker_count` are running, and wait for the rebalance."""
        while len(self.running_workers) < worker_count:
            self.running_workers.append(
                self.deployment.start_worker(worker_commit_interval_ms=COMMIT_INTERVAL_MS)
            )
        while len(self.running_workers) > worker_count:
            removed_worker = self.running_workers.pop(self.rng.randrange(len(self.running_workers)))
            assert removed_worker.stop() == 0, removed_worker.log
        self._wait_for_rebalance(self.running_workers)

    def kill_at_random(self):
        """Kill a random worker after a random delay, and replace it."""
        time.sleep(self.rng.uniform(0.2, 0.8))
        self._kill_worker(self.rng.choice(self.running_workers))
        self.fault_counts["kills at a random time"] += 1

    def kill_in_transaction(self, role):
        """Kill workers until one kill aborts a transaction that wrote to the topic with `role`."""
        while True:
            target_worker, open_offsets = self.stop_in_transaction(role)
            self._kill_worker(target_worker)
            if self._was_aborted(open_offsets):
                self.fault_counts["kills inside a transaction"] += 1
                return
            self.fault_counts["kills at a random time"] += 1

    def suspend_and_resume(self):
        """Suspend a worker in a transaction, and resume it after its partitions have been reassigned."""
        target_worker, _ = self.stop_in_transaction("scores")
        self._wait_for_rebalance([worker for worker in self.running_workers if worker is not target_worker])
        target_worker.process.send_signal(signal.SIGCONT)
        self._wait_for_rebalance(self.running_workers)
        self.fault_counts["suspensions past the session timeout"] += 1

    def restart_broker(self, cluster):
        """Restart a broker of `cluster`, alternating between SIGKILL and a graceful shutdown."""
        broker_id = self._select_broker(cluster)
        broker = cluster.brokers[broker_id]
        (broker.stop if self.fault_counts["broker restarts"] % 2 else broker.kill)()
        if len(cluster.brokers) > 1:
            self._wait_for_scores_without(cluster, broker_id)
        broker.start()
        self._wait_for_rebalance(self.running_workers)
        self.fault_counts["broker restarts"] += 1

    def suspend_broker(self, cluster):
        """Suspend a broker of `cluster` until scoring resumes, and record the duration of the outage."""
        broker_id = self._select_broker(cluster)
        cluster.brokers[broker_id].send_signal(signal.SIGSTOP)
        started_s = time.monotonic()
        self._wait_for_scores_without(cluster, broker_id)
        self.outage_durations_s.append(time.monotonic() - started_s)
        cluster.brokers[broker_id].send_signal(signal.SIGCONT)
        # Until it is unfenced, the resumed broker gives stale metadata to the test's own clients.
        wait_until(lambda: is_whole_cluster(cluster.brokers), "the controller to unfence the broker")
        self.fault_counts["broker suspensions"] += 1

    def _select_broker(self, cluster):
        """Wait until all replicas are in sync, and return the leader that every transaction needs."""

        def find_checkpoints_leader():
            topics = self.deployment.call_admin(lambda admin: admin.describe_topics())
            partitions = {topic["topic"]: topic["partitions"] for topic in topics}
            if all(len(p["isr"]) == len(cluster.brokers) for p in itertools.chain(*partitions.values())):
                return partitions[self.deployment.get_topic_name("checkpoints")][0]["leader"]
            return None

        return wait_until(find_checkpoints_leader, "all replicas to be in sync")

    def _wait_for_scores_without(self, cluster, broker_id):
        # Until the controller fences the broker, the test's own clients could block on it.
        others = {i: broker for i, broker in cluster.brokers.items() if i != broker_id}
        wait_until(lambda: is_whole_cluster(others), "the controller to fence the broker")
        self._wait_for_rebalance(self.running_workers)

    def _kill_worker(self, target_worker):
        target_worker.kill()
        self.running_workers.remove(target_worker)
        self.scale_to(len(self.running_workers) + 1)

    def stop_in_transaction(self, role):
        """Send SIGSTOP to workers at random times until the topic with `role` has an open transaction."""
        get_end_offsets, partitions = self.deployment.get_end_offsets, self.deployment.list_partitions(role)

        def try_suspend():
            time.sleep(self.rng.uniform(0, 0.05))
            target_worker = self.rng.choice(self.running_workers)
            target_worker.process.send_signal(signal.SIGSTOP)
            time.sleep(0.02)
            end_offsets = get_end_offsets(partitions)
            for _ in range(2):  # Check once before the delay, since most attempts find no open transaction.
                open_offsets = {
                    partition: offset
                    for partition, offset in get_end_offsets(partitions, "read_committed").items()
                    if offset < end_offsets[partition]
                }
                if not open_offsets:
                    target_worker.process.send_signal(signal.SIGCONT)
                    return None
                time.sleep(IN_FLIGHT_DELAY_S)
            return target_worker, open_offsets

        return wait_until(try_suspend, "an open transaction")

    def _was_aborted(self, open_offsets):
        return any(
            self.deployment.find_first_committed_offset(partition, offset) != offset
            for partition, offset in open_offsets.items()
        )

    def _wait_for_rebalance(self, workers):
        """Wait until every partition is assigned to one of `workers`, and new scores are committed."""

        def is_rebalanced():
            healths = [worker.get_health() for worker in workers]
            if not all(health and health["healthy"] for health in healths):
                return False
            assignments = (
                [health["stages"][stage]["partitions"] for health in healths] for stage in STAGE_SOURCES
            )
            return all(
                all(assignment) and sorted(itertools.chain(*assignment)) == [*range(self._partition_count)]
                for assignment in assignments
            )

        wait_until(is_rebalanced, "the workers to rebalance", timeout_s=240)
        if self.producer.is_alive():
            scores = self.deployment.list_partitions("scores")
            end_offsets = self.deployment.get_end_offsets(scores)
            wait_until(
                lambda: all(
                    offset > end_offsets[partition]
                    for partition, offset in self.deployment.get_end_offsets(scores, "read_committed").items()
                ),
                "new scores",
            )


def group_by_aircraft(lines):
    """Return the JSON `lines` grouped by aircraft, in their original order."""
    grouped = defaultdict(list)
    for line in lines:
        grouped[json.loads(line)["aircraft"]].append(line)
    return grouped


def run_replay(deployment, lines, *arguments):
    """Return the scores, alerts and rejects of `enginewatch replay` on `lines`, with `arguments`."""
    output_directory = deployment.directory / "replay"
    path = write_lines(deployment.directory / "replayed.jsonl", lines)
    result = run_command("replay", path, "--out", output_directory, *arguments)
    assert result.returncode == 0, result.stderr
    return {
        role: (output_directory / f"{role}.jsonl").read_bytes().splitlines()
        for role in ("scores", "alerts", "rejects")
    }


def compare_with_replay(deployment, replayed):
    """Count the lines in which the topics differ from `replayed`, bytewise and in per-aircraft order.

    A changed line counts as one lost and one extra. Aircraft with UNORDERED_PREFIX are not compared.
    """
    difference_counts = Counter()
    for role, expected in replayed.items():
        actual = [
            record.value
            for record in deployment.read_records(role)
            if not (record.key or b"").startswith(UNORDERED_PREFIX.encode())
        ]
        if role == "rejects":  # A reject's source is an offset in the worker and a line number in `replay`.
            actual, expected = (
                [json.loads(line)["reason"] for line in lines] for lines in (actual, expected)
            )
        elif len(actual) == len(expected):
            is_different = group_by_aircraft(actual) != group_by_aircraft(expected)
            difference_counts[f"{role} out of order or changed"] = is_different
        difference_counts[f"{role} lost"] = (Counter(expected) - Counter(actual)).total()
        difference_counts[f"{role} extra"] = (Counter(actual) - Counter(expected)).total()
    return dict(+difference_counts)


def assert_pipeline_equals_replay(deployment, **tables):
    """Score mixed traffic in `deployment` with the settings `tables`, and compare it with `replay`."""
    lines = [line for _, line in itertools.islice(generate_mixed_traffic(seed=3, aircraft_count=12), 500)]
    deployment.create_topics()
    deployment.send_records("input", [(0, None, line) for line in lines])
    deployment.run_pipeline_until(deployment.is_drained, **tables)

    replayed = run_replay(deployment, lines)
    assert all(replayed.values())
    assert compare_with_replay(deployment, replayed) == {}
