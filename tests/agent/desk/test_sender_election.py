"""Desks with separate SQLite files elect one sender."""

import asyncio
from contextlib import closing, suppress

import pytest

from enginewatch.agent.desk import sender_election
from enginewatch.agent.desk.sender_election import LEASE_TIMEOUT_S, SenderElection
from enginewatch.agent.desk.status import get_desk_status
from enginewatch.agent.storage.database import Database, build_database_url
from tests.support.desk import DeskHarness, make_exceedance


class ElectedDesk(DeskHarness):
    def __init__(self, directory, *routes):
        database = Database(build_database_url(None, directory / "desk.sqlite"))
        database.migrate()
        super().__init__(database)
        self.configure(*routes)
        self.is_reading_alerts = self.has_read_all_alerts = True
        self.election = SenderElection(
            database,
            self.alert_service.routes,
            lambda: self.is_reading_alerts,
            lambda: self.has_read_all_alerts,
        )
        self.role = self.election.role

    def close(self):
        self.database.close()


@pytest.fixture
def desks(tmp_path, pager):
    route = {"kind": "webhook", "url": pager.url}
    with (
        closing(ElectedDesk(tmp_path / "a", route)) as first,
        closing(ElectedDesk(tmp_path / "b", route)) as second,
    ):
        yield first, second


@pytest.fixture
def run_desks():
    """Return a function that runs desks, which share a lease, for a simulated duration."""
    metadata = ""

    def run_for(duration_s, *desks):
        nonlocal metadata
        for _ in range(int(duration_s / 10)):
            for desk in desks:
                metadata = asyncio.run(desk.election.apply_lease(metadata, desk.now_s)) or metadata
                desk.dispatch_notifications()
                desk.now_s += 10

    return run_for


@pytest.mark.parametrize("fault", ["receiver", "lag"])
def test_standby_takes_over_and_sends_only_undelivered_alerts(desks, run_desks, pager, fault):
    active, standby = desks
    standby.now_s += 500  # the clocks differ
    for desk in desks:
        desk.apply_alerts(make_exceedance("delivered"))
    run_desks(40, *desks)
    assert "a/desk.sqlite" in standby.run_query(get_desk_status, ["webhook"], standby.now_s).standby_for

    standby.apply_alerts(make_exceedance("undelivered"))
    if fault == "receiver":
        pager.get_status_code = lambda line: 503
        active.apply_alerts(make_exceedance("undelivered"))
    else:
        active.has_read_all_alerts = False
    run_desks(60, *desks)
    pager.get_status_code = lambda line: 200
    run_desks(LEASE_TIMEOUT_S, standby)
    assert [line["id"] for line in pager.bodies] == ["delivered"]

    run_desks(30, standby)
    run_desks(60, *desks)

    assert [line["id"] for line in pager.bodies] == ["delivered", "undelivered"]
    assert (active.role.is_standby, standby.role.is_standby) == (True, False)


def test_standby_takes_over_from_running_desk_that_cannot_read_alerts(desks, run_desks, pager):
    active, standby = desks
    run_desks(20, *desks)
    active.is_reading_alerts = active.has_read_all_alerts = False
    standby.apply_alerts(make_exceedance())

    run_desks(LEASE_TIMEOUT_S + 40, *desks)

    assert [line["id"] for line in pager.bodies] == ["x"]
    assert (active.role.is_standby, standby.role.is_standby) == (True, False)


def test_standby_keeps_alert_that_receiver_refused_from_active_desk(desks, run_desks, pager):
    pager.get_status_code = lambda line: 401
    for desk in desks:
        desk.apply_alerts(make_exceedance())
    run_desks(300, *desks)
    pager.get_status_code = lambda line: 200

    run_desks(LEASE_TIMEOUT_S + 30, desks[1])

    assert [line["id"] for line in pager.bodies] == ["x"]


def test_standby_sends_closure_from_its_own_console(desks, run_desks, pager):
    for desk in desks:
        desk.apply_alerts(make_exceedance())
    desks[1].apply_action("x", "close", "No damage.")
    run_desks(50, *desks)

    assert [headers["Enginewatch-Occasion"] for headers, _ in pager.requests] == ["alert", "closure"]


def test_lease_in_kafka_elects_one_desk_per_set_of_routes(deployment, desks, tmp_path, monkeypatch, receiver):
    monkeypatch.setattr(sender_election, "POLL_INTERVAL_S", 0.05)
    deployment.create_topics()

    async def wait_for(predicate):
        async with asyncio.timeout(120):
            while not predicate():
                await asyncio.sleep(0.05)

    async def run_elections(other_desk):
        tasks = {
            desk: asyncio.create_task(desk.election.run(deployment.settings)) for desk in (*desks, other_desk)
        }
        await wait_for(lambda: sum(bool(d.role.delivered_until_s and d.role.is_standby) for d in desks) == 1)
        await other_desk.election.wait_until_decided()
        active, standby = sorted(desks, key=lambda desk: desk.role.is_standby)
        assert (active.role.is_standby, other_desk.role.is_standby) == (False, False)
        tasks[active].cancel()
        monkeypatch.setattr(sender_election, "LEASE_TIMEOUT_S", 0.5)
        await wait_for(lambda: not standby.role.is_standby)
        for task in tasks.values():
            task.cancel()
            with suppress(asyncio.CancelledError):
                await task

    with closing(ElectedDesk(tmp_path / "c", {"kind": "webhook", "url": receiver.url})) as other_desk:
        asyncio.run(run_elections(other_desk))
