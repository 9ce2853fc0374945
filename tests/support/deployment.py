"""One deployment on a broker: its topics, its worker processes, and client-side access to both."""

import asyncio
import itertools
import json
import os
import signal
import subprocess
import sys
import tempfile
import urllib.error
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import psutil
from aiokafka import TopicPartition
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.errors import KafkaError
from prometheus_client.parser import text_string_to_metric_families

from enginewatch.agent.config.kafka import KafkaSettings
from enginewatch.agent.config.settings import load_settings
from enginewatch.agent.kafka.clients import open_admin, open_consumer, open_producer
from enginewatch.agent.kafka.outbox import Outbox
from enginewatch.agent.kafka.publish import publish_chunks
from enginewatch.agent.kafka.records import read_to_end
from enginewatch.agent.kafka.topics import prepare_topics
from enginewatch.agent.readers.chunks import Chunk
from enginewatch.agent.readers.config_files import open_fleet
from enginewatch.agent.runtime.tasks import cancel_remaining_tasks
from enginewatch.agent.wiring import create_monitor_factory
from enginewatch.agent.worker.pipeline import Pipeline
from enginewatch.processors.ingest.validation import Intake
from tests.support.broker import Broker, find_free_port, wait_until

ENGINEWATCH_COMMAND = (sys.executable, "-m", "enginewatch")
STAGE_SOURCES = {"intake": "input", "monitor": "by-aircraft"}

_deployment_ids = itertools.count(1)
_no_proxy_opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Worker:
    """A worker process that runs `command` on a free port and logs to `log_path`."""

    def __init__(self, command, environment, log_path):
        self.port = find_free_port()
        self._log_path = log_path
        with log_path.open("wb") as log:
            self.process = subprocess.Popen(
                [*command, "--port", str(self.port)], env=environment, stdout=log, stderr=log
            )

    @property
    def log(self):
        """The current content of the worker's log file."""
        return self._log_path.read_text()

    def get(self, path):
        """Return the HTTP status and body of `path`. The status is 0 if the connection fails."""
        try:
            with _no_proxy_opener.open(f"http://127.0.0.1:{self.port}{path}", timeout=30) as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()
        except OSError:
            return 0, ""

    def get_health(self):
        """Return the decoded /healthz response, or None if the worker is not listening."""
        assert self.process.poll() is None, f"the worker has exited:\n{self.log}"
        status, body = self.get("/healthz")
        return json.loads(body) if status else None

    def get_partitions(self, stage="monitor"):
        """Return the partitions of `stage` that are assigned to this worker."""
        health = self.get_health()
        return health["stages"][stage]["partitions"] if health else []

    def get_cpu_s(self):
        """Return the process's user and system CPU time."""
        return sum(psutil.Process(self.process.pid).cpu_times()[:2])

    def get_rss_bytes(self):
        """Return the process's resident set size."""
        return psutil.Process(self.process.pid).memory_info().rss

    def wait_until_healthy(self):
        """Wait until /healthz reports success, and return this worker."""
        wait_until(lambda: (self.get_health() or {}).get("healthy"), "a healthy worker", timeout_s=180)
        return self

    def get_metric(self, name, **labels):
        """Return the sum of the series of metric `name` that match `labels`."""
        return sum(
            sample.value
            for family in text_string_to_metric_families(self.get("/metrics")[1])
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        )

    def stop(self):
        """Send SIGTERM, and return the exit status."""
        self.process.terminate()
        return self.process.wait(60)

    def kill(self):
        """Send SIGKILL, and wait for the process to exit."""
        self.process.kill()
        self.process.wait()


class Deployment:
    """A unique topic prefix on `brokers`, with files in `directory`. Kills its workers on exit."""

    def __init__(self, brokers, directory, **kafka_settings):
        self.directory = Path(directory)
        self._kafka = {"brokers": brokers, "prefix": f"trial{next(_deployment_ids)}"} | kafka_settings
        self.settings = KafkaSettings(**self._kafka)
        self.workers = []

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        for worker in self.workers:
            worker.kill()

    def print_worker_logs(self):
        """Print every worker's log, which pytest shows if the test fails."""
        for worker in self.workers:
            print(worker.log)

    def get_topic_name(self, role):
        """Return the name of the topic or consumer group with `role`."""
        return f"{self.settings.prefix}.{role}"

    def build_environment(self, **settings):
        """Return the environment variables for `settings`, whose names are like `worker_stall_s`."""
        variables = {f"kafka_{name}": value for name, value in self._kafka.items()}
        # The desk is disabled by default, because it needs a per-test data directory.
        variables |= {"desk_enabled": "false"} | settings
        return os.environ | {f"ENGINEWATCH_{name.upper()}": str(value) for name, value in variables.items()}

    def run_command(self, *arguments, stdin=None, **settings):
        """Run `enginewatch` with `arguments`, `stdin` and `settings`, and return the completed process."""
        return subprocess.run(
            [*ENGINEWATCH_COMMAND, *map(str, arguments)],
            env=self.build_environment(**settings),
            input=stdin,
            capture_output=True,
            text=True,
            check=False,
        )

    def publish_files(self, *files):
        """Run `enginewatch publish` on `files`, and assert that it succeeds."""
        result = self.run_command("publish", *files)
        assert result.returncode == 0, result.stderr

    def publish_lines(self, lines):
        """Publish `lines` as `enginewatch publish` does, but in this process."""
        publish_chunks([Chunk("test", range(1, len(lines) + 1), lines)], Intake(), self.settings)

    def start_worker(self, *arguments, program=ENGINEWATCH_COMMAND, **settings):
        """Start `program run` with `arguments` and `settings`, and return its Worker."""
        log_path = self.directory / f"{self.settings.prefix}-worker-{len(self.workers)}.log"
        worker = Worker([*program, "run", *map(str, arguments)], self.build_environment(**settings), log_path)
        self.workers.append(worker)
        return worker

    def run_pipeline_until(self, condition, models=None, **tables):
        """Run both stages in this process, with `models` and the settings `tables`, until `condition`."""
        settings = load_settings({"kafka": self._kafka}, **tables)
        make_monitor, errors = create_monitor_factory(settings, models), []

        async def run_pipeline():
            pipeline = Pipeline(settings, open_fleet(settings.input), make_monitor, {}, errors.append)
            await pipeline.on_start()
            try:
                await asyncio.to_thread(wait_until, lambda: errors or condition(), "the pipeline")
            finally:
                await pipeline.on_stop()
                await cancel_remaining_tasks(timeout_s=1.0)

        asyncio.run(run_pipeline())
        assert not errors

    def create_topics(self):
        """Create the deployment's missing topics, and return all of them."""
        return asyncio.run(prepare_topics(self.settings))

    def call_admin(self, action):
        """Return the awaited result of `action`, which takes an admin client."""

        async def run_action():
            async with open_admin(self.settings) as admin:
                return await action(admin)

        return asyncio.run(run_action())

    def send_records(self, role, records, **options):
        """Send `records` of (partition, key, value) to the topic with `role`, with producer `options`."""
        outbox = Outbox(transactional=False)
        for record in records:
            outbox.add(self.get_topic_name(role), *record)

        async def send_outbox():
            async with open_producer(self.settings, **options) as producer:
                await outbox.send(producer)

        asyncio.run(send_outbox())

    def list_partitions(self, role):
        """Return the partitions of the topic with `role`."""
        (topic,) = self.call_admin(lambda admin: admin.describe_topics([self.get_topic_name(role)]))
        return [TopicPartition(topic["topic"], number) for number in range(len(topic["partitions"]))]

    def read_records(self, role):
        """Return the committed records of the topic with `role`, in partition and offset order."""

        async def read_from_broker(partitions):
            return [r for p in partitions async for fetched in read_to_end(self.settings, p) for r in fetched]

        return asyncio.run(read_from_broker(self.list_partitions(role)))

    def read_values(self, role):
        """Return the values of `read_records(role)`."""
        return [record.value for record in self.read_records(role)]

    def find_first_committed_offset(self, partition, offset):
        """Return the offset of the first committed record of `partition` at or after `offset`."""

        async def read_from_broker():
            async with open_consumer(self.settings) as consumer:
                consumer.assign([partition])
                consumer.seek(partition, offset)
                return (await consumer.getone()).offset

        return asyncio.run(read_from_broker())

    def get_end_offsets(self, partitions, isolation_level="read_uncommitted"):
        """Return the end offset of each of `partitions` under `isolation_level`."""

        async def fetch_end_offsets():
            async with open_consumer(self.settings, isolation_level=isolation_level) as consumer:
                return await consumer.end_offsets(partitions)

        return asyncio.run(fetch_end_offsets())

    def get_group_offsets(self, stage):
        """Return the committed offsets of the consumer group of `stage`, by partition."""
        committed = self.call_admin(
            lambda admin: admin.list_consumer_group_offsets(self.get_topic_name(stage))
        )
        return {partition: metadata.offset for partition, metadata in committed.items()}

    def is_drained(self):
        """Return whether both stages have zero lag."""
        for stage, source in STAGE_SOURCES.items():
            try:
                offsets, end_offsets = (
                    self.get_group_offsets(stage),
                    self.get_end_offsets(self.list_partitions(source)),
                )
            except KafkaError:  # after a suspension, the metadata briefly lists no broker
                return False
            if any(offsets.get(partition, 0) < end for partition, end in end_offsets.items()):
                return False
        return True

    def wait_until_drained(self, timeout_s=120.0):
        """Wait up to `timeout_s` for zero lag, and return the peak RSS of any worker in bytes."""
        memory_samples = []

        def sample_memory_and_check_drained():
            running_workers = [worker for worker in self.workers if worker.process.poll() is None]
            assert running_workers, f"no worker is running:\n{self.workers[-1].log}"
            memory_samples.extend(worker.get_rss_bytes() for worker in running_workers)
            return self.is_drained()

        wait_until(sample_memory_and_check_drained, "the workers to reach zero lag", timeout_s)
        return max(memory_samples)


def limit_message_size(deployment, role, size_bytes):
    """Make the topic of `deployment` with `role` reject batches over `size_bytes`."""
    topic = ConfigResource(
        ConfigResourceType.TOPIC, deployment.get_topic_name(role), {"max.message.bytes": str(size_bytes)}
    )
    deployment.call_admin(lambda admin: admin.alter_configs([topic]))


@contextmanager
def suspend_broker(broker):
    """Suspend the process of `broker` until the block exits."""
    broker.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        broker.send_signal(signal.SIGCONT)


@contextmanager
def open_temporary_deployment(*broker_properties):
    """Yield a deployment with default settings on a new broker with `broker_properties`."""
    with (
        tempfile.TemporaryDirectory() as directory,
        Broker(directory, *broker_properties) as broker,
        Deployment(broker.address, directory) as deployment,
    ):
        yield deployment
