"""Migration of stored rows when the fleet file renames an aircraft."""

import pytest

from enginewatch.agent.desk.watches import run_watches
from enginewatch.agent.storage.monthly import get_monthly_figures
from enginewatch.agent.storage.queries import list_worst_engines
from enginewatch.processors.schema.fleet import Fleet, FleetAircraft
from enginewatch.processors.schema.units import DAY_S
from tests.support.desk import START_S, make_exceedance, make_score_line

FLEET = Fleet({"X-ABCD": FleetAircraft(aliases=("OLD",))})


def list_engines(desk):
    return [
        (row.id, row.aircraft, row.serial, row.reports)
        for row in desk.run_query(list_worst_engines, FLEET)[0]
    ]


@pytest.mark.parametrize("old_name", ["XABCD", "OLD"])
def test_rename_migrates_history_and_alerts(desk, pager, old_name):
    route, line = {"kind": "webhook", "url": pager.url}, make_exceedance(aircraft=old_name, day=20)
    desk.configure(route)
    desk.add_scores(*(make_score_line(day, old_name) for day in range(25)))
    desk.apply_alerts(line)

    desk.configure(route, fleet=FLEET)
    desk.add_scores(make_score_line(25, old_name), *(make_score_line(day, "X-ABCD") for day in range(26, 35)))
    desk.apply_alerts(line)
    run_watches(desk.database, desk.alert_service, START_S + 35 * DAY_S, None)
    desk.dispatch_notifications()

    assert list_engines(desk) == [(1, "X-ABCD", "697001", 35)]
    assert desk.get_case("x").line.aircraft == "X-ABCD"
    assert [line["id"] for line in pager.bodies] == ["x"]


def test_history_stored_under_both_names_is_merged(desk):
    desk.add_scores(
        *(make_score_line(day, "XABCD") for day in range(5)), make_score_line(0, "XABCD", 2, "REPLACED")
    )
    desk.add_scores(
        *(make_score_line(day, "X-ABCD") for day in range(4, 9)), make_score_line(4, "X-ABCD", 2, "NEW")
    )

    desk.configure(fleet=FLEET)

    assert sorted(list_engines(desk)) == [(1, "X-ABCD", "697001", 9), (4, "X-ABCD", "NEW", 1)]
    assert [month["reports"] for month in desk.run_query(get_monthly_figures, [1])] == [9]


def test_open_watch_alert_keeps_its_id_after_rename(sqlite_desk):
    desk = sqlite_desk
    desk.add_scores(*(make_score_line(day, "XABCD") for day in range(25)))
    desk.add_scores(*(make_score_line(day, serial="OTHER") for day in range(35)))
    open_lines = []
    for fleet in (Fleet(), FLEET):
        desk.configure(fleet=fleet)
        run_watches(desk.database, desk.alert_service, START_S + 35 * DAY_S, None)
        open_lines += desk.get_open_lines("aircraft_silent")

    assert [line.aircraft for line in open_lines] == ["XABCD", "X-ABCD"]
    assert open_lines[0].id == open_lines[1].id
