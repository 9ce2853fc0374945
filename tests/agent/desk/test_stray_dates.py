"""A date that is far too late must not affect installations, the silence watch or retention."""

import pytest
from sqlalchemy import select

from enginewatch.agent.desk.watches import run_watches
from enginewatch.agent.storage.monthly import apply_retention
from enginewatch.agent.storage.schema import installations, readings
from enginewatch.processors.schema.units import DAY_S
from tests.support.desk import START_S, make_score_line

STRAY_DAY = 1000
NOW_S = START_S + 2000 * DAY_S
FRAME_FIELDS = {"egt_c": [600.0], "phase": None}


def list_installations(desk, *column_names):
    """Return `column_names` of each installation, with times as days since the start."""
    rows = desk.run_query(lambda connection: connection.execute(select(installations).order_by("id")).all())
    return [tuple(get_column(row, name) for name in column_names) for row in rows]


def get_column(row, name):
    value = getattr(row, name)
    return (value - START_S) / DAY_S if value and name.endswith("_s") else value


@pytest.mark.parametrize(
    ("stray_fields", "next_fields"), [({}, {}), (FRAME_FIELDS, {}), (FRAME_FIELDS, FRAME_FIELDS)]
)
def test_installation_follows_last_score_without_late_flag(sqlite_desk, stray_fields, next_fields):
    desk = sqlite_desk
    desk.add_scores(make_score_line(0), make_score_line(STRAY_DAY, health="safe", **stray_fields))
    desk.add_scores(make_score_line(1, flags=["late"], **next_fields))
    assert list_installations(desk, "last_s", "health") == [(STRAY_DAY, "safe")]

    desk.configure()
    desk.add_scores(make_score_line(2, health="middle", **next_fields))
    assert list_installations(desk, "last_s", "health") == [(2, "middle")]

    desk.add_scores(make_score_line(3, serial="NEW"))
    assert list_installations(desk, "serial", "removed_s") == [("697001", 3), ("NEW", None)]


def test_engine_change_on_stray_date_is_rewound(sqlite_desk):
    sqlite_desk.add_scores(
        make_score_line(0), *(make_score_line(day, serial="NEW") for day in (STRAY_DAY, 2))
    )

    assert list_installations(sqlite_desk, "first_s", "last_s", "removed_s") == [(0, 0, 2), (2, 2, None)]


def test_delayed_recording_and_removed_engine_score_do_not_rewind(sqlite_desk):
    sqlite_desk.add_scores(make_score_line(0), *(make_score_line(day, serial="NEW") for day in (3, 9)))

    sqlite_desk.add_scores(
        make_score_line(5, serial="NEW", **FRAME_FIELDS), make_score_line(1, phase="takeoff")
    )

    assert list_installations(sqlite_desk, "first_s", "last_s") == [(0, 1), (3, 9)]


def test_silence_watch_ignores_rewound_dates(desk):
    for day in range(30):
        for aircraft in ("ACTIVE", "SILENT") if day < 25 else ("ACTIVE",):
            desk.add_scores(make_score_line(day, aircraft, serial=aircraft))
        if 20 <= day < 24:  # the sister engine does not report after the last stray date
            desk.add_scores(
                make_score_line(day, "SILENT", 2, None),
                *(make_score_line(STRAY_DAY + day, "SILENT", position, None) for position in (1, 2)),
            )

    run_watches(desk.database, desk.alert_service, NOW_S, None)

    assert [line.aircraft for line in desk.get_open_lines("aircraft_silent")] == ["SILENT"]


@pytest.mark.parametrize("days_after_stray", [[], [60]])
def test_retention_ignores_stray_date_before_and_after_rewind(desk, days_after_stray):
    desk.add_scores(*map(make_score_line, (*range(60), STRAY_DAY, *days_after_stray)))

    apply_retention(desk.database, 40, NOW_S)

    oldest_s = desk.run_query(lambda connection: min(connection.scalars(select(readings.c.time_s))))
    assert oldest_s == START_S + 20 * DAY_S
