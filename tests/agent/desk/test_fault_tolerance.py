"""Invalid records and database faults must be reported, and must not stop delivery."""

import sqlite3
from contextlib import closing

from msgspec.json import encode
from sqlalchemy import insert, select, update

from enginewatch.agent.storage import schema
from enginewatch.agent.storage.monthly import apply_retention, get_monthly_figures
from enginewatch.processors.schema.units import DAY_S
from tests.agent.desk.test_worker_integration import FAST_DESK_SETTINGS, get_api_json, make_recent_report
from tests.support.broker import wait_until
from tests.support.desk import START_S, make_exceedance, make_score_line
from tests.support.servers import write_routes


def test_implausible_readings_are_neither_stored_nor_summed(desk):
    desk.add_scores(
        make_score_line(0),
        make_score_line(1, egt_c=1e308),
        make_score_line(2, egt=1e308),
        make_score_line(3, egt_c=[610, 1e308]),
        *map(make_score_line, (97, 98, 99)),
    )
    stored_egts_c = desk.run_query(
        lambda connection: connection.scalars(select(schema.readings.c.egt_c)).all()
    )
    assert set(stored_egts_c) == {600.0, None}
    with desk.database.begin_transaction() as connection:
        row = {"installation": 1, "phase": 0, "egt_c": 1e308}
        connection.execute(insert(schema.readings), [row | {"time_s": START_S + n} for n in (1, 2)])

    apply_retention(desk.database, 31, START_S + 100 * DAY_S)

    january = desk.run_query(get_monthly_figures, [1])[0]
    assert (january["reports"], january["peak_egt_c"], january["egt_deviation_c"]) == (5, 610.0, 0.0)


def test_invalid_outbox_and_alert_rows_do_not_stop_delivery(sqlite_desk, pager):
    desk = sqlite_desk
    desk.configure({"kind": "webhook", "url": pager.url})
    desk.apply_alerts(make_exceedance("x"), make_exceedance("y"))
    with desk.database.begin_transaction() as connection:
        connection.execute(update(schema.outbox).where(schema.outbox.c.alert == "x").values(notice="{"))
        connection.execute(update(schema.alerts).where(schema.alerts.c.id == "y").values(line="{"))
    desk.now_s += 3600

    desk.run_transaction(desk.alert_service.escalate_overdue_cases)
    desk.dispatch_notifications()

    assert sorted(line["id"] for line in pager.bodies) == ["x", "x", "y", "y"]


def test_worker_recovers_from_database_faults_and_reports_them(deployment, tmp_path, pager):
    database_path = tmp_path / "data" / "desk.sqlite"
    database_path.parent.mkdir()
    database_path.write_bytes(b"corrupt" * 1000)
    config = write_routes(tmp_path, {"kind": "webhook", "url": pager.url})
    worker = deployment.start_worker("--config", config, "--data", database_path.parent, **FAST_DESK_SETTINGS)

    def execute_sql(script):
        with closing(sqlite3.connect(database_path, timeout=60)) as connection:
            connection.executescript(script)

    def count_loss_alerts():
        return len({line["id"] for line in pager.bodies if line["kind"] == "data_lost"})

    def wait_for_alert(alert_id):
        wait_until(lambda: alert_id in [line["id"] for line in pager.bodies], f"alert {alert_id}")

    # Corrupt at start-up: the file is renamed, and a new database is created.
    worker.wait_until_healthy()
    wait_until(lambda: count_loss_alerts() == 1 and worker.get_metric("enginewatch_desk_up"), "recovery")
    assert [path.stat().st_size for path in database_path.parent.glob("*.corrupt-*[0-9]")] == [7000]

    # Housekeeping that always fails, and a line that cannot be stored between two valid ones.
    execute_sql("DROP TABLE installations; CREATE TABLE installations (aircraft, serial)")
    lines = make_exceedance("before"), make_exceedance("invalid", position=2**63), make_exceedance("after")
    deployment.send_records("alerts", [(0, None, encode(line)) for line in lines])
    wait_for_alert("before")
    wait_for_alert("after")
    wait_until(lambda: "housekeeping" in worker.log, "the housekeeping failure")
    assert (worker.log.count("desk: elected leader"), worker.get_metric("enginewatch_desk_up")) == (1, 1)

    # Scores cannot be stored in that table, so the desk now fails at each start.
    deployment.send_records("input", [(0, None, make_recent_report("T-1", 0))])
    wait_until(lambda: not worker.get_metric("enginewatch_desk_up"), "desk_up to be 0")
    wait_until(lambda: worker.get_metric("enginewatch_desk_lag_offsets") >= 2, "the lag")
    assert worker.get_metric("enginewatch_desk_restarts_total") >= 1
    assert get_api_json(worker, "status")["up"] is False

    database_path.unlink()
    wait_until(lambda: count_loss_alerts() == 2, "the deletion to be reported")
    wait_until(lambda: get_api_json(worker, "engines")["total"] == 2, "the scores in a new database")
