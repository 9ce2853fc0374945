"""Notifications of inspection alerts, and the maintenance events that their cases queue for the monitor."""

import json
from contextlib import closing
from datetime import timedelta

import pytest
from alembic import command, config
from msgspec import structs
from sqlalchemy import MetaData, Table, insert

from enginewatch.agent.desk.event_queue import enqueue_moved_inspections
from enginewatch.agent.desk.maintenance import WorkEntry, list_joint_work, record_work, void_work
from enginewatch.agent.storage import schema
from enginewatch.agent.storage.cases import Case, encode_json, to_utc_datetime
from enginewatch.agent.storage.database import MIGRATIONS_DIRECTORY, Database, build_database_url
from enginewatch.agent.storage.decoding import compute_fingerprint
from enginewatch.agent.storage.monthly import get_monthly_figures
from enginewatch.processors.schema.units import DAY_S
from tests.agent.report.builders import START_TIME, make_alert
from tests.support.desk import START_S, DeskHarness, make_exceedance, make_score_line


def deliver_peaks(desk, pager):
    desk.dispatch_notifications()
    bodies, pager.requests = pager.bodies, []
    return [line["peak"] for line in bodies if line["state"] == "firing"]


@pytest.mark.parametrize("action", ["acknowledge", "watch"])
def test_higher_peak_notifies_and_higher_count_does_not(sqlite_desk, pager, action):
    desk = sqlite_desk
    desk.configure({"kind": "webhook", "url": pager.url})
    desk.apply_alerts(make_exceedance(count=1, peak=955.0))
    desk.apply_action("x", action)
    desk.apply_alerts(make_exceedance(count=2, peak=955.0))
    assert deliver_peaks(desk, pager) == [955.0]
    assert (desk.get_case("x").line.count, desk.get_case("x").acknowledged_by) == (2, "night shift")

    desk.apply_alerts(make_exceedance(count=2, peak=1020.0), make_exceedance(count=3, peak=1060.0))

    assert deliver_peaks(desk, pager) == [1020.0, 1060.0]
    assert desk.get_case("x").status == "new"


def test_occurrence_after_closure_reopens_case_and_notifies(desk, pager):
    desk.configure({"kind": "webhook", "url": pager.url})
    desk.apply_alerts(make_exceedance(count=1, peak=955.0))
    desk.apply_action("x", "close", "No damage.")

    desk.apply_alerts(make_exceedance(count=2, peak=955.0))

    assert (deliver_peaks(desk, pager), desk.get_case("x").status) == ([955.0, 955.0], "new")
    assert desk.get_events("maintenance", "alert", "count", "peak") == [("inspection", "x", 1, 955.0)]


@pytest.mark.parametrize(
    ("resolution", "expected_status", "expected_kinds"),
    [("inspected", "closed", []), ("removed", "new", []), (None, "new", [("inspection_due",)])],
)
def test_only_an_inspection_closes_the_case(sqlite_desk, resolution, expected_status, expected_kinds):
    sqlite_desk.apply_alerts(make_exceedance(), make_exceedance(state="resolved", resolution=resolution))

    assert sqlite_desk.get_case("x").status == expected_status
    assert sqlite_desk.get_events("maintenance") == expected_kinds


@pytest.mark.parametrize("is_closed_in_console", [True, False])
def test_due_inspection_follows_the_serial_until_closure(desk, is_closed_in_console):
    desk.add_scores(make_score_line(0), make_score_line(2))
    desk.apply_alerts(make_exceedance(day=1))
    desk.run_transaction(enqueue_moved_inspections)
    desk.add_scores(make_score_line(9, "F-TWO", 2))
    for _ in range(2):
        desk.run_transaction(enqueue_moved_inspections)

    if is_closed_in_console:
        desk.apply_action("x", "close", "No damage.")
    else:
        desk.apply_alerts(make_exceedance(state="resolved", resolution="inspected"))
    desk.run_transaction(enqueue_moved_inspections)

    assert desk.get_events("maintenance", "aircraft", "position", "alert") == [
        ("inspection_due", "F-TWO", 2, "x"),
        ("inspection", "F-TWO", 2, "x"),
        *[("inspection", "F-ONE", 1, "x")] * is_closed_in_console,
    ]


def test_late_occurrence_of_a_removed_engine_only_updates_the_count(sqlite_desk, pager):
    sqlite_desk.configure({"kind": "webhook", "url": pager.url})
    for count in (1, 2):
        line = make_exceedance(count=count, peak=955.0)
        sqlite_desk.apply_alerts(line, structs.replace(line, state="resolved", resolution="removed"))
    sqlite_desk.dispatch_notifications()

    assert [line["count"] for line in pager.bodies] == [1, 1]
    assert (sqlite_desk.get_case("x").line.count, sqlite_desk.get_case("x").removed) == (2, True)


def test_answer_to_own_closure_does_not_close_a_reopened_case(sqlite_desk):
    desk = sqlite_desk
    desk.apply_alerts(make_exceedance(count=1))
    desk.apply_action("x", "close", "No damage.")
    inspected_line = make_exceedance(state="resolved", resolution="inspected")

    desk.apply_alerts(
        make_exceedance(count=2), structs.replace(inspected_line, time=to_utc_datetime(desk.now_s))
    )
    assert desk.get_case("x").status == "new"

    desk.apply_alerts(structs.replace(inspected_line, time=to_utc_datetime(desk.now_s + 60)))
    assert desk.get_case("x").status == "closed"


def test_acknowledgement_sets_after_and_opens_no_case(desk, pager):
    desk.configure({"kind": "webhook", "url": pager.url, "min_severity": "info"})
    desk.add_scores(make_score_line(0), make_score_line(5))
    for _ in range(2):
        desk.run_transaction(record_work, 1, WorkEntry("wash", START_S, "", "line"))
    (first_id,), (second_id,) = desk.get_events("id")
    fields = {"kind": "maintenance", "severity": "info", "after": START_TIME + timedelta(days=2)}

    desk.apply_alerts(
        make_alert(first_id, **fields), make_alert(first_id, **fields, state="resolved", resolution="event")
    )
    desk.dispatch_notifications()

    assert first_id != second_id
    assert desk.get_events("after") == [(START_TIME + timedelta(days=day),) for day in (2, 5)]
    assert (desk.get_case(first_id), pager.bodies) == (None, [])


def insert_released_row(connection, table_name, values):
    """Insert those of `values` for which the database's own version of `table_name` has a column."""
    table = Table(table_name, MetaData(), autoload_with=connection)
    connection.execute(insert(table), {name: value for name, value in values.items() if name in table.c})


def test_migration_from_revision_0001_queues_unsent_events(database_setting, tmp_path):
    resolved_line = make_exceedance("resolved", state="resolved")
    format_1_fields = dict(list(structs.asdict(resolved_line).items())[:11])
    assert json.loads(encode_json(resolved_line)).keys() == format_1_fields.keys()
    with closing(Database(build_database_url(database_setting, tmp_path / "desk.sqlite"))) as database:
        with database.begin_transaction() as connection:
            settings = config.Config(attributes={"connection": connection})
            settings.set_main_option("script_location", str(MIGRATIONS_DIRECTORY))
            command.upgrade(settings, "0001")
            for line, fields in (
                (make_exceedance("closed"), {"closed_by": "mcc", "finding": "No damage."}),
                (make_exceedance("resolved"), {"is_firing": False}),
                (make_exceedance("firing"), {}),
                (make_exceedance("finished"), {"is_firing": False, "closed_by": "mcc"}),
                (make_exceedance("removed"), {"is_firing": False, "removed": True}),
                (make_alert("shift"), {"closed_by": "mcc"}),
            ):
                case = Case(line, START_S, START_S, **fields)
                row = structs.asdict(line) | structs.asdict(case) | {"line": encode_json(line), "rank": 2}
                insert_released_row(connection, "alerts", row | {"is_open": case.is_open})
            closure = {"alert": "closed", "action": "close", "text": "No damage.", "who": "mcc"}
            insert_released_row(connection, "journal", closure | {"time_s": START_S + 60.5})
            engine = {"id": 1, "aircraft": "F-ONE", "position": 1, "serial": "697001", "reports": 1}
            engine |= dict.fromkeys(("first_s", "last_s", "reported_s"), START_S)
            engine |= {"health": "unknown", "health_basis": "", "outlook": {}}
            insert_released_row(connection, "installations", engine)
            reading = {"installation": 1, "time_s": START_S, "phase": 0, "egt_c": 600.0}
            insert_released_row(connection, "readings", reading)
            entry = {"alert": "resolved", "action": "resolved", "text": "", "time_s": START_S}
            connection.execute(
                insert(schema.journal), entry | {"fingerprint": compute_fingerprint(format_1_fields)}
            )
            work = {"installation": 1, "kind": "repair", "note": "Probe.", "who": "line"}
            connection.execute(insert(schema.maintenance), work | {"time_s": DAY_S, "recorded_s": START_S})
            total = {"installation": 1, "month": "2020-01", "figure": "egt_c", "count": 1}
            connection.execute(insert(schema.months), total | {"total": 1e308, "highest": 1e308})

        database.migrate()
        desk = DeskHarness(database)
        desk.apply_alerts(resolved_line)

        assert desk.get_events("maintenance", "aircraft", "serial", "alert", "note") == [
            ("repair", "F-ONE", "697001", None, "Probe."),
            ("inspection", "F-ONE", "697001", "closed", "No damage."),
            ("inspection_due", "F-ONE", "697001", "resolved", None),
        ]
        assert len(desk.run_query(lambda connection: connection.execute(schema.journal.select()).all())) == 2
        assert [month["peak_egt_c"] for month in desk.run_query(get_monthly_figures, [1])] == [600.0]
        assert (desk.get_case("closed").last_action_by, desk.get_case("firing").last_action) == ("mcc", None)

        desk.run_transaction(void_work, desk.run_query(list_joint_work, 1)[0], "line", "Wrong engine.")
        desk.apply_action("closed", "reopen", "Not inspected.")

        ids, voided_ids = zip(*desk.get_events("id", "voids"), strict=True)
        assert voided_ids[3:5] == ids[:2]
