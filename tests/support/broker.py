"""A real Apache Kafka on free loopback ports, for tests and benchmarks."""

import asyncio
import itertools
import os
import signal
import socket
import subprocess
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from aiokafka.errors import KafkaError

from enginewatch.agent.config.kafka import KafkaSettings
from enginewatch.agent.kafka.clients import probe_cluster

KAFKA_SCRIPT_PATH = Path(__file__).resolve().parents[2] / "deploy/kafka/run.sh"
EX_UNAVAILABLE = 69
FIRST_TEST_PORT, PORTS_PER_PROCESS = 12_000, 600

# Short session timeouts and compaction intervals reduce test duration.
SHORT_INTERVAL_PROPERTIES = (
    "group.min.session.timeout.ms=1000",
    "log.cleaner.backoff.ms=500",
    "broker.session.timeout.ms=4000",  # after a crash, the broker waits for its registration to expire
    "broker.heartbeat.interval.ms=500",
)


class KafkaUnavailableError(Exception):
    """Raised if Kafka cannot run. The message names the packages to install."""


def generate_ports():
    """Yield this test process's own range of ports, in rotation. The ranges are below the ephemeral range."""
    process_index = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    first_port = FIRST_TEST_PORT + PORTS_PER_PROCESS * process_index
    for index in itertools.count(os.getpid()):  # concurrent test runs start at different ports
        yield first_port + index % PORTS_PER_PROCESS


PORTS = generate_ports()


def find_free_port():
    """Return an unused loopback TCP port.

    A test may leave the port closed for minutes, so the kernel and other processes must not assign it.
    """
    for port in itertools.islice(PORTS, PORTS_PER_PROCESS):
        with suppress(OSError), socket.socket() as probe:
            probe.bind(("127.0.0.1", port))
            return port
    raise OSError(f"all {PORTS_PER_PROCESS} ports of this test process are in use")


def wait_until(condition, description, timeout_s=90.0):
    """Return the first truthy result of `condition`, or raise TimeoutError with `description`.

    `timeout_s` only terminates a hung test.
    """
    deadline_s = time.monotonic() + timeout_s
    while True:
        started_s = time.monotonic()
        if value := condition():
            return value
        if time.monotonic() > deadline_s:
            raise TimeoutError(f"timed out waiting for {description}")
        # An expensive condition is polled less often, to leave the CPU to the processes under test.
        time.sleep(min(0.05 + time.monotonic() - started_s, 0.5))


def list_broker_ids(addresses):
    """Return the broker ids in the metadata at `addresses`, or an empty set if none responds."""
    with suppress(OSError, KafkaError):
        return asyncio.run(probe_cluster(KafkaSettings(brokers=addresses)))[1]
    return set()


class Broker:
    """A Kafka process with its data in `directory`, and extra broker `properties`."""

    def __init__(self, directory, *properties):
        self.directory = Path(directory)
        self.port, self.controller_port = find_free_port(), find_free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.properties = [*SHORT_INTERVAL_PROPERTIES, *properties]
        self.environment = {}
        self._process = None

    def start(self):
        """Start the broker, and wait until it is in the cluster metadata."""
        self.spawn_process()
        self.wait_until_listed()

    def spawn_process(self):
        """Start the broker without waiting for it."""
        environment = os.environ | {
            "KAFKA_PORT": str(self.port),
            "KAFKA_CONTROLLER_PORT": str(self.controller_port),
            "KAFKA_DATA": str(self.directory),
        }
        with (self.directory / "broker.log").open("ab") as log:
            self._process = subprocess.Popen(
                [KAFKA_SCRIPT_PATH, *self.properties],
                env=environment | self.environment,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def wait_until_listed(self, broker_count=1):
        """Wait until this broker's metadata lists `broker_count` brokers."""
        # The timeout allows for Maven to download Kafka.
        wait_until(self._is_started, "the broker to start", timeout_s=280)
        wait_until(
            lambda: len(list_broker_ids(self.address)) >= broker_count, "the broker to join its cluster"
        )

    def _is_started(self):
        if self._process.poll() is not None:
            log = (self.directory / "broker.log").read_text()
            raise (KafkaUnavailableError if self._process.returncode == EX_UNAVAILABLE else RuntimeError)(
                log.strip()
            )
        return self._is_listening()

    def _is_listening(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port), timeout=1):
            return True

    def stop(self):
        """Shut the broker down gracefully."""
        self._process.terminate()
        try:
            self._process.wait(60)
        finally:
            self.kill()

    def send_signal(self, signal_number):
        """Send `signal_number` to the broker's process group."""
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal_number)

    def kill(self):
        """Send SIGKILL, and wait until the port is closed."""
        if self._process is None:
            return
        self.send_signal(signal.SIGKILL)
        self._process.wait()
        # The JVM is a child of the start script, and can exit later than the script.
        wait_until(lambda: not self._is_listening(), "the broker to exit")

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *exc_info):
        self.kill()


class Cluster:
    """`node_count` processes under `directory` that are each a broker and a controller."""

    def __init__(self, directory, node_count, *properties):
        self.brokers = {
            node_id: Broker(Path(directory, str(node_id))) for node_id in range(1, node_count + 1)
        }
        self.address = ",".join(broker.address for broker in self.brokers.values())
        voters = ",".join(f"{i}@127.0.0.1:{broker.controller_port}" for i, broker in self.brokers.items())
        for node_id, broker in self.brokers.items():
            broker.directory.mkdir()
            broker.properties += [
                f"node.id={node_id}",
                f"controller.quorum.voters={voters}",
                f"offsets.topic.replication.factor={min(3, node_count)}",
                f"transaction.state.log.replication.factor={min(3, node_count)}",
                f"transaction.state.log.min.isr={min(2, node_count)}",
                f"min.insync.replicas={min(2, node_count)}",
                "request.timeout.ms=5000",  # until a coordinator resends the markers for a hung broker
                *properties,
            ]

    def __enter__(self):
        with ExitStack() as exit_stack:
            for broker in self.brokers.values():
                exit_stack.push(broker)
                broker.spawn_process()
            for broker in self.brokers.values():
                broker.wait_until_listed(len(self.brokers))
            self._exit_stack = exit_stack.pop_all()
        return self

    def __exit__(self, *exc_info):
        self._exit_stack.close()
