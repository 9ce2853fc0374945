import random
from datetime import timedelta

import pytest

from enginewatch.agent.desk.maintenance import WorkEntry, record_work
from enginewatch.agent.desk.watches import run_watches
from enginewatch.processors.schema.fleet import Fleet, FleetEvent
from enginewatch.processors.schema.units import DAY_S
from tests.agent.report.builders import START_TIME, make_alert
from tests.support.desk import START_S, make_score_line


def get_watch_alerts(desk, kind, day=400, last_score_day=None):
    last_score_s = last_score_day and START_S + last_score_day * DAY_S
    run_watches(desk.database, desk.alert_service, START_S + day * DAY_S, last_score_s)
    return desk.get_open_lines(kind)


def make_daily_scores(aircraft, days):
    return [make_score_line(day, aircraft, serial=aircraft) for day in days]


def test_aircraft_silent_opens_after_three_days_and_resolves_on_report(desk):
    desk.add_scores(
        *make_daily_scores("ON", range(33)),
        *make_daily_scores("OFF", range(30)),
        *make_daily_scores("PASSING", [29]),
    )
    assert get_watch_alerts(desk, "aircraft_silent") == []
    desk.add_scores(*make_daily_scores("ON", [33]))
    (line,) = get_watch_alerts(desk, "aircraft_silent")
    assert (line.aircraft, line.position, line.severity) == ("OFF", None, "warning")
    desk.add_scores(*make_daily_scores("ON", range(34, 99)))
    assert get_watch_alerts(desk, "aircraft_silent") == [line]

    desk.add_scores(*make_daily_scores("OFF", [98]))

    assert get_watch_alerts(desk, "aircraft_silent") == []


def test_feed_outage_raises_one_alert_and_no_aircraft_alert(desk):
    desk.add_scores(*make_daily_scores("A", range(30)), *make_daily_scores("B", range(30)))
    assert get_watch_alerts(desk, "feed_silent", 29.2, last_score_day=29) == []
    assert (
        len(get_watch_alerts(desk, "feed_silent", 29.3, last_score_day=29))
        == len(get_watch_alerts(desk, "feed_silent", 39, last_score_day=29))
        == 1
    )

    desk.add_scores(*make_daily_scores("A", [40]))

    assert (
        get_watch_alerts(desk, "feed_silent", 40, last_score_day=40)
        == desk.get_open_lines("aircraft_silent")
        == []
    )


def remove_engine_with_open_alert(desk):
    desk.add_scores(make_score_line(0), make_score_line(2), make_score_line(3, serial="NEW"))
    desk.apply_alerts(
        make_alert(day=1, severity="critical"), make_alert(day=3, state="resolved", resolution="removed")
    )


@pytest.mark.parametrize("remedy", ["recorded", "listed", "closed"])
def test_back_in_service_fires_until_shop_visit_or_closure(desk, remedy):
    remove_engine_with_open_alert(desk)
    assert get_watch_alerts(desk, "back_in_service") == []
    desk.add_scores(make_score_line(9, "F-TWO", 2))
    desk.run_transaction(record_work, 1, WorkEntry("wash", START_S + 5 * DAY_S, "", "line"))
    desk.run_transaction(record_work, 1, WorkEntry("shop_visit", START_S - 50 * DAY_S, "", "line"))
    (line,) = get_watch_alerts(desk, "back_in_service")
    assert (line.aircraft, line.position, line.serial, line.severity) == ("F-TWO", 2, "697001", "critical")

    if remedy == "recorded":
        desk.run_transaction(record_work, 1, WorkEntry("shop_visit", START_S + 5 * DAY_S, "", "shop"))
    elif remedy == "listed":
        desk.configure(
            fleet=Fleet(events=[FleetEvent("shop_visit", START_TIME + timedelta(5), serial="697001")])
        )
    else:
        desk.apply_action("a", "close", "Probe replaced on the stand.")

    assert get_watch_alerts(desk, "back_in_service") == []


@pytest.mark.parametrize(
    ("summary", "resolution", "expected_status"),
    [
        ("Engine removed, not cleared.", None, "removed, not cleared"),
        ("EGT is normal.", None, "resolved"),
        ("Engine removed, not cleared.", "cleared", "resolved"),
    ],
)
def test_summary_marks_removal_only_in_format_1_lines(sqlite_desk, summary, resolution, expected_status):
    sqlite_desk.apply_alerts(
        make_alert(), make_alert(state="resolved", summary=summary, resolution=resolution)
    )

    assert sqlite_desk.get_case("a").status == expected_status


def test_back_in_service_ignores_unmoved_and_resolved_engines(desk):
    desk.apply_alerts(
        make_alert("early", "F-SIX", day=-1, serial="STAYS"),
        make_alert(),
        make_alert(day=1, state="resolved"),
    )
    desk.add_scores(
        make_score_line(0, "F-SIX", serial="STAYS"),
        make_score_line(0),
        make_score_line(3, serial="NEW"),
        make_score_line(9, "F-TWO"),
    )

    assert get_watch_alerts(desk, "back_in_service") == []


def test_baseline_stale_fires_on_fleet_drift_but_not_single_engine_drift(desk):
    rng = random.Random(1)

    def store_fleet_scores(days, get_mean_egt_c, model="m1"):
        desk.add_scores(
            *(
                make_score_line(d, f"T{n}", serial=str(n), egt=rng.gauss(get_mean_egt_c(n), 4), model=model)
                for d in days
                for n in range(12)
            )
        )
        return get_watch_alerts(desk, "baseline_stale")

    assert store_fleet_scores(range(40), lambda n: 3) == []
    assert store_fleet_scores(range(40, 60), lambda n: 300 if n == 0 else 3) == []
    (line,) = store_fleet_scores(range(60, 75), lambda n: 13)
    assert "m1" in line.summary
    assert store_fleet_scores(range(75, 80), lambda n: 13) == [line]
    assert store_fleet_scores([80], lambda n: 0, model="m2") == []
