import json

from sqlalchemy import func, select

from enginewatch.agent.console.engine_views import load_engine, load_fleet, serialize_engine
from enginewatch.agent.console.views import load_alert
from enginewatch.agent.storage.monthly import apply_retention, get_monthly_figures
from enginewatch.agent.storage.schema import readings, recordings
from enginewatch.processors.schema.fleet import Fleet, FleetAircraft
from enginewatch.processors.schema.units import DAY_S
from tests.agent.report.builders import make_alert
from tests.support.desk import START_S, make_exceedance, make_score_line


def count_rows(desk, table):
    return desk.run_query(lambda connection: connection.scalar(select(func.count()).select_from(table)))


def list_engines(desk, search="", fleet=None):
    return list(map(serialize_engine, desk.run_query(load_fleet, fleet or Fleet(), search)[0]))


def test_history_follows_serial_across_aircraft_and_restarts(desk):
    desk.add_scores(
        make_score_line(0, serial=None),
        make_score_line(1),
        make_score_line(2, serial=None),
        make_score_line(3, serial="NEW"),
    )
    desk.configure()
    desk.add_scores(
        make_score_line(9, "F-TWO", 2),
        make_score_line(2.5, serial=None, flags=["late"]),
        make_score_line(1.5, flags=["late"]),
        make_score_line(4, serial=None),
    )

    installations = desk.run_query(load_engine, Fleet(), 1).installations

    assert [
        (installation.aircraft, installation.position, installation.reports) for installation in installations
    ] == [
        ("F-ONE", 1, 5),
        ("F-TWO", 2, 1),
    ]
    assert {(e["aircraft"], e["serial"], e["reports"]) for e in list_engines(desk)} == {
        ("F-ONE", "NEW", 2),
        ("F-TWO", "697001", 1),
    }


def test_fleet_lists_moved_engine_once_and_search_finds_removed_engine(desk):
    desk.add_scores(
        make_score_line(0),
        make_score_line(5, "F-TWO"),
        make_score_line(0, "F-SIX", serial="OLD"),
        make_score_line(1, "F-SIX", serial="NEW"),
    )

    assert {(e["aircraft"], e["serial"]) for e in list_engines(desk)} == {
        ("F-TWO", "697001"),
        ("F-SIX", "NEW"),
    }
    assert [engine["serial"] for engine in list_engines(desk, "old")] == ["OLD"]


def test_search_matches_registration_serial_or_operator_without_wildcards(desk):
    desk.add_scores(make_score_line(0), make_score_line(0, "G-TWO", serial="555"))
    fleet = Fleet({"G-TWO": FleetAircraft(operator="North Air")})

    found = {
        q: [e["aircraft"] for e in list_engines(desk, q, fleet)]
        for q in ("fone", "g-t", "6970", "north", "%", "_")
    }

    assert found == {
        "fone": ["F-ONE"],
        "g-t": ["G-TWO"],
        "6970": ["F-ONE"],
        "north": ["G-TWO"],
        "%": [],
        "_": [],
    }


def test_fleet_sorts_by_alerts_health_margin_and_trend(desk):
    overrides = {
        "unsafe": {"health": "unsafe"},
        "low_margin": {"egt_margin_c": 5},
        "high_margin": {"egt_margin_c": 60},
        "high_trend": {"egt": 9},
    }
    expected_order = [
        "inspection_due",
        "acknowledged",
        "warned",
        "unsafe",
        "low_margin",
        "high_margin",
        "high_trend",
        "resolved",
    ]
    desk.add_scores(
        *(
            make_score_line(0, name, serial=name, **overrides.get(name, {}))
            for name in reversed(expected_order)
        )
    )
    desk.apply_alerts(
        make_exceedance("x", aircraft="inspection_due", serial="inspection_due"),
        make_exceedance("x", aircraft="inspection_due", serial="inspection_due", state="resolved"),
        make_exceedance("y", aircraft="acknowledged", serial=None),
        make_alert("w", "warned", None, serial=None),
        make_alert("r", "resolved", serial="resolved"),
        make_alert("r", "resolved", serial="resolved", state="resolved"),
    )
    desk.apply_action("y", "acknowledge")

    assert [engine["aircraft"] for engine in list_engines(desk)] == expected_order


def test_engine_is_unsafe_while_inspection_is_due(desk):
    desk.add_scores(make_score_line(1, health="safe", egt_margin_c=50))
    desk.apply_alerts(make_exceedance(), make_exceedance(state="resolved"))
    health_before = list_engines(desk)[0]["health"]
    desk.apply_action("x", "close", "No damage found.")

    assert (health_before, list_engines(desk)[0]["health"]) == ("unsafe", "safe")


def test_takeoff_margin_details_persist_until_margin_expires(desk):
    details = {
        "egt_margin_interval_c": [35.0, 47.0],
        "egt_margin_loss_c": 12.0,
        "margin_basis": "9 take-offs",
    }
    desk.add_scores(make_score_line(1, phase="takeoff", egt_margin_c=41, **details, added_later=1))
    desk.add_scores(make_score_line(2, egt_margin_c=40), make_score_line(0, egt_margin_c=99, flags=["late"]))
    assert (details | {"egt_margin_c": 40}).items() <= list_engines(desk)[0].items()

    desk.add_scores(make_score_line(90, margin_basis="no recent take-off"), make_score_line(91))

    expected = {"egt_margin_c": None, "egt_margin_loss_c": None, "margin_basis": "no recent take-off"}
    assert expected.items() <= list_engines(desk)[0].items()


def test_frame_snapshot_counts_as_report(desk):
    snapshot = json.loads(make_score_line(0.99, egt=7, egt_margin_c=30))
    desk.add_scores(make_score_line(0.98, egt_c=[600]), make_score_line(1, egt_c=[600], snapshots=[snapshot]))

    assert {"reports": 1, "egt_trend_c": 7, "egt_margin_c": 30}.items() <= list_engines(desk)[0].items()


def test_frames_aggregate_hourly_and_preserve_report_health(desk):
    def make_frame(second, egt_c):
        return make_score_line(
            1 + second / DAY_S, phase=None, model=None, egt_c=egt_c, egt_deviation_c=[2.0] * len(egt_c)
        )

    desk.add_scores(make_score_line(0, health="middle"), make_frame(0, [800, None, 810]))
    desk.add_scores(make_frame(3, [None]), make_frame(4, [640]))

    (hour,) = desk.run_query(lambda connection: connection.execute(select(recordings)).all())
    assert (hour.samples, hour.peak_egt_c, hour.egt_deviation_sum_c / hour.compared) == (5, 810, 2)
    assert (count_rows(desk, readings), list_engines(desk)[0]["health"]) == (1, "middle")


def test_invalid_score_lines_are_skipped(desk):
    desk.add_scores(b"{", b"\xff", b'{"aircraft": 1}', make_score_line(0, "F-\0"), make_score_line(0, "F-\0"))

    assert [engine["aircraft"] for engine in list_engines(desk)] == ["F-\ufffd"]
    assert count_rows(desk, readings) == 1


def test_retention_deletes_readings_and_preserves_alerts_and_monthly_figures(desk):
    desk.add_scores(*(make_score_line(day, egt=day, egt_margin_c=100 - day) for day in range(100)))
    desk.add_scores(
        make_score_line(3.5, phase="takeoff", egt=250, flags=["late"]),
        make_score_line(4.5, egt_c=[700, 720], flags=["late"]),
    )
    desk.apply_alerts(make_alert(day=2))
    desk.apply_action("a", "close", "Probe replaced.")
    before = desk.run_query(get_monthly_figures, [1])

    for keep_days in (60, 50, 50):
        apply_retention(desk.database, keep_days, START_S + 5000 * DAY_S)

    assert (count_rows(desk, readings), count_rows(desk, recordings)) == (51, 0)
    assert desk.run_query(get_monthly_figures, [1]) == before
    january = {"reports": 32, "samples": 2, "peak_egt_c": 850, "egt_deviation_c": 15, "egt_margin_c": 85}
    assert january.items() <= before[0].items()
    assert desk.run_query(load_alert, "a")[1][-1].text == "Probe replaced."


def test_serial_matches_without_leading_zeros_in_either_topic_order(desk):
    desk.apply_alerts(make_alert("before", serial="697001"))
    desk.add_scores(make_score_line(0, serial="0697001"))
    desk.configure()
    desk.add_scores(make_score_line(1), make_score_line(9, "F-TWO"))
    desk.apply_alerts(make_alert("after", day=1, serial="697001"))

    engine = desk.run_query(load_engine, Fleet(), 1)

    assert [(installation.aircraft, installation.reports) for installation in engine.installations] == [
        ("F-ONE", 2),
        ("F-TWO", 1),
    ]
    assert [case.line.id for case in engine.alerts] == ["after", "before"]
