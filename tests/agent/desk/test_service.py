"""The desk's main loop on a Kafka broker. It runs in a thread, which saves the start-up of a worker."""

import asyncio
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime

import pytest
from aiokafka.admin import RecordsToDelete
from msgspec.json import encode

from enginewatch.agent.desk import consumer, sender_election, service
from enginewatch.agent.kafka.clients import open_producer
from enginewatch.agent.notifications.outbox import get_pending_routes
from enginewatch.agent.runtime.tasks import cancel_remaining_tasks, wait_first_completed
from tests.agent.report.builders import make_alert
from tests.support.broker import wait_until
from tests.support.desk import make_exceedance, make_score_line, wait_until_output_stored

POLL_INTERVAL_S = 0.1


@pytest.fixture
def run_desk(sqlite_desk, deployment, pager, monkeypatch):
    """Return a context manager that runs the desk with the given settings, and yields its event loop."""
    monkeypatch.setattr(consumer, "POLL_TIMEOUT_MS", int(1000 * POLL_INTERVAL_S))
    monkeypatch.setattr(consumer, "RETRY_INTERVAL_S", POLL_INTERVAL_S)
    monkeypatch.setattr(sender_election, "POLL_INTERVAL_S", POLL_INTERVAL_S)
    monkeypatch.setattr(service, "HOUSEKEEPING_INTERVAL_S", POLL_INTERVAL_S)
    deployment.create_topics()

    async def run_until_stopped(started):
        stop_event = asyncio.Event()
        started.set_result((asyncio.get_running_loop(), stop_event))
        desk_run = service.run_desk(sqlite_desk.database, sqlite_desk.alert_service, deployment.settings)
        await wait_first_completed(desk_run, stop_event.wait())
        await cancel_remaining_tasks(timeout_s=1.0)

    @contextmanager
    def run_in_thread(**settings):
        sqlite_desk.configure({"kind": "webhook", "url": pager.url}, backlog_settle_s=1, **settings)
        with ThreadPoolExecutor(1) as executor:
            finished = executor.submit(asyncio.run, run_until_stopped(started := Future()))
            loop, stop_event = started.result()
            try:
                yield loop
            finally:
                if not finished.done():
                    loop.call_soon_threadsafe(stop_event.set)
                finished.result()

    return run_in_thread


def send_alerts(deployment, *lines):
    deployment.send_records("alerts", [(0, None, encode(line)) for line in lines])


async def send_transaction(deployment, **value_by_role):
    async with (
        open_producer(deployment.settings, transactional_id=deployment.get_topic_name("test")) as producer,
        producer.transaction(),
    ):
        for role, value in value_by_role.items():
            await producer.send(deployment.get_topic_name(role), value, partition=0)


def expire_output(deployment):
    for role in ("alerts", "scores"):
        ends = deployment.get_end_offsets(deployment.list_partitions(role))
        deletions = {partition: RecordsToDelete(before_offset=end) for partition, end in ends.items()}
        deployment.call_admin(lambda admin, deletions=deletions: admin.delete_records(deletions))


def test_backlog_notifies_open_alerts_and_recreated_topic_is_reread(run_desk, sqlite_desk, deployment, pager):
    resolved_lines = make_alert("cleared"), make_alert("cleared", day=1, state="resolved")
    send_alerts(deployment, *resolved_lines, make_alert("open"))
    with run_desk():
        wait_until(lambda: pager.requests and not sqlite_desk.run_query(get_pending_routes), "a delivery")

    deployment.call_admin(lambda admin: admin.delete_topics([deployment.get_topic_name("alerts")]))
    wait_until(
        lambda: deployment.get_topic_name("alerts") not in deployment.call_admin(lambda a: a.list_topics()),
        "its deletion",
    )
    deployment.create_topics()
    send_alerts(deployment, *(make_exceedance(f"x{number}") for number in range(5)))
    with run_desk():
        wait_until(lambda: len(pager.requests) >= 6, "the new topic's alerts")

    assert [line["id"] for line in pager.bodies] == ["open", "x0", "x1", "x2", "x3", "x4"]


def test_expired_unread_records_raise_one_alert_per_topic(run_desk, sqlite_desk, deployment, pager):
    def run_desk_until_stored(alert_id):
        with run_desk():
            send_alerts(deployment, make_exceedance(alert_id))
            deployment.send_records("scores", [(0, None, make_score_line(0))])
            wait_until_output_stored(sqlite_desk, deployment)
            wait_until(lambda: not sqlite_desk.run_query(get_pending_routes), "the deliveries")
        return sorted(sqlite_desk.get_open_lines("data_lost"), key=lambda line: line.severity)

    # The monitor's output ends in transaction markers, whose expiry loses no data.
    asyncio.run(
        send_transaction(deployment, alerts=encode(make_exceedance("first")), scores=make_score_line(0))
    )
    with run_desk():
        wait_until(lambda: pager.requests, "the committed alert")
        wait_until_output_stored(sqlite_desk, deployment)
    expire_output(deployment)
    assert run_desk_until_stored("second") == []

    for role in ("alerts", "scores"):
        deployment.send_records(role, [(partition, None, b"{}") for partition in range(3)])
    expire_output(deployment)
    loss_lines = run_desk_until_stored("third")

    assert [(line.severity, line.summary.split()[4]) for line in loss_lines] == [
        ("critical", deployment.get_topic_name("alerts")),
        ("warning", deployment.get_topic_name("scores")),
    ]
    assert all(line.summary.count("of partition") == 3 for line in loss_lines)
    assert run_desk_until_stored("fourth") == loss_lines
    expected_ids = {"first", "second", "third", "fourth", *(line.id for line in loss_lines)}
    assert expected_ids <= {line["id"] for line in pager.bodies}


def test_records_expiring_while_desk_runs_raise_data_lost(run_desk, deployment, pager):
    with run_desk() as loop:
        send_alerts(deployment, make_exceedance())
        wait_until(lambda: pager.requests, "the desk to be reading")

        barrier = threading.Barrier(2, timeout=60)
        loop.call_soon_threadsafe(lambda: (barrier.wait(), barrier.wait()))  # blocks the desk in between
        barrier.wait()
        for _ in range(2):  # an in-flight fetch may return the first record
            deployment.send_records("alerts", [(0, None, b"{}")])
        expire_output(deployment)
        barrier.wait()

        assert wait_until(lambda: pager.bodies[1:], "the data_lost alert")[0]["kind"] == "data_lost"


def test_feed_silent_alert_opens_without_input_and_resolves_on_first_score(run_desk, deployment, pager):
    with run_desk(feed_silent_h=0.0005, watch_interval_s=0.2):
        first = wait_until(lambda: pager.bodies, "the feed_silent alert")[0]

        deployment.send_records("scores", [(0, None, make_score_line(0, time=datetime.now(UTC).isoformat()))])

        second = wait_until(lambda: pager.bodies[1:], "the resolved line")[0]
    assert (first["kind"], first["state"]) == ("feed_silent", "firing")
    assert (second["id"], second["state"]) == (first["id"], "resolved")
