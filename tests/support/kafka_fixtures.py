"""Fixtures for tests that need a Kafka broker."""

from contextlib import ExitStack

import pytest

from tests.support.broker import KafkaUnavailableError
from tests.support.deployment import Deployment
from tests.support.secured_broker import SecuredBroker


@pytest.fixture(scope="session")
def start_broker():
    """Yield a function that starts a Broker for the session, or skips the test if Kafka is unavailable."""
    with ExitStack() as exit_stack:

        def start_or_skip(broker):
            try:
                return exit_stack.enter_context(broker)
            except KafkaUnavailableError as error:
                pytest.skip(str(error))

        yield start_or_skip


@pytest.fixture(scope="session")
def broker(start_broker, tmp_path_factory):
    """The broker that the session's tests share."""
    return start_broker(SecuredBroker(tmp_path_factory.mktemp("kafka")))


@pytest.fixture
def deployment(broker, tmp_path):
    """Per-test topics and consumer groups on the shared broker."""
    with Deployment(broker.address, tmp_path, partitions=3, session_timeout_s=3) as deployment:
        yield deployment
        deployment.print_worker_logs()
