"""The data of the console's plots, figures and exports, over HTTP."""

import csv
import io
import json
import re
from datetime import timedelta

import msgspec
import pytest
from msgspec import structs

from enginewatch.processors.schema.fleet import Fleet, FleetAircraft, FleetEngine
from enginewatch.processors.schema.outputs import Evidence, RelatedFinding
from enginewatch.processors.schema.units import DAY_S
from tests.agent.report.builders import START_TIME, make_alert
from tests.support.analysis_traffic import make_flight_frames, make_history_reports
from tests.support.charts import parse_chart_sets, strip_tags
from tests.support.desk import START_S, make_exceedance, make_forecast, make_score_line
from tests.support.flights import concatenate_frames, split_frame
from tests.support.mechanical import add_mechanical_readings, scale_readings
from tests.support.monitoring import START, TURBINE, create_monitor, inject_shift, make_healthy_reports

FORECAST = {"margin_basis": "9 take-offs", "margin_out_date": "2027-05-01", "cycles_left": 1200.0}


def store_monitor_output(desk, messages, batch_size=1000):
    """Store the monitor's output for `messages` in `desk`, and return its alert lines."""
    result = create_monitor().step(messages)
    for start in range(0, len(result.scores), batch_size):
        desk.add_scores(*map(msgspec.json.encode, result.scores[start : start + batch_size]))
    desk.apply_alerts(*result.alerts)
    return result.alerts


def read_csv(send_request, path):
    return list(csv.DictReader(io.StringIO(send_request(path)[1])))


def get_trends(send_request, path="/engines/1"):
    return parse_chart_sets(send_request(path)[1])["trends"]


def test_engine_page_plots_every_watched_channel(sqlite_desk, start_console):
    store_monitor_output(sqlite_desk, make_history_reports())

    trends = get_trends(start_console(sqlite_desk))

    names = "EGT, Fuel flow, N2, T25, T3, PS3, Oil pressure, Oil temperature, Fan vibration, Core vibration"
    assert [title for phase, title in trends.panels if phase == "cruise"] == [
        f"{name} deviation" for name in names.split(", ")
    ]
    assert list(trends.panels["cruise", "Oil pressure deviation"].series) == [
        "deviation",
        "trend",
        "engine 2 trend",
        "reading",
    ]
    assert (trends.cycles[1][0], trends.cycles[1][-1]) == (5000, 5099)


def test_deltas_oil_consumption_and_unwatched_readings_are_shown(sqlite_desk, start_console):
    fields = {"oil_consumption_qt_h": 0.31, "unwatched": {"t3_c": "not_in_model"}}
    engine = {"position": 1, "oem_egt_deviation_c": 7.0, "oem_n2_deviation_pct": 0.0, "t3_c": 480.0}
    sqlite_desk.add_scores(make_score_line(0, readings=engine, **fields))
    send_request = start_console(sqlite_desk)

    assert get_trends(send_request).titles[3:] == [
        "T3 as read",
        "Manufacturer's EGT deviation",
        "Oil consumption",
    ]
    assert "In cruise reports, T3: the type's model was trained without it" in strip_tags(
        send_request("/engines/1")[1]
    )

    sqlite_desk.add_scores(make_score_line(1))
    assert "Not watched" not in send_request("/engines/1")[1]


def test_readings_export_has_input_and_score_fields(desk, start_console):
    reports = make_history_reports()[:6]
    store_monitor_output(desk, reports)

    rows = read_csv(start_console(desk), "/engines/1/readings.csv")

    engine, row = reports[-1].engines[0], rows[-1]
    assert [each["phase"] for each in rows] == ["takeoff", "cruise"] * 3
    assert (row["time"], row["aircraft"], row["serial"]) == ("2025-03-01T22:00:00Z", "A-1", "A-1-1")
    for name in (
        "n1_pct",
        "egt_c",
        "fuel_flow_kg_h",
        "t25_c",
        "oil_pressure_psi",
        "core_vibration",
        "cycles",
    ):
        assert float(row[name]) == getattr(engine, name)
    assert (float(row["mach"]), bool(row["egt_deviation_c"]), "n3_pct" in row) == (
        reports[-1].mach,
        True,
        False,
    )


def test_readings_export_of_engine_without_reports_has_only_headings(sqlite_desk, start_console):
    sqlite_desk.add_scores(make_score_line(0, egt_c=[600]))

    assert read_csv(start_console(sqlite_desk), "/engines/1/readings.csv") == []


def test_work_after_last_report_does_not_extend_axis_and_shop_visit_has_own_marker(
    sqlite_desk, start_console
):
    sqlite_desk.add_scores(*(make_score_line(day) for day in range(10)))
    send_request = start_console(sqlite_desk)
    for kind, date in (("shop_visit", "2026-01-05"), ("wash", "2026-09-01")):
        send_request("/api/engines/1/maintenance", json={"kind": kind, "date": date, "who": "line"})

    trends = get_trends(send_request)

    assert trends.period_s == [START_S, START_S + 9 * DAY_S]
    assert trends.markers == [[START_S + 4 * DAY_S, "shop_visit", "recorded shop visit"]]


def test_margin_plot_agrees_with_tile_and_stale_figures_show_age(sqlite_desk, start_console):
    send_request = start_console(sqlite_desk)

    def get_margin_texts():
        page = send_request("/engines/1")[1]
        tile = strip_tags(
            re.search(r'id="margin-tile">(.*?)</li>', page, re.DOTALL)[1].replace("<small>", " ")
        )
        return tile, parse_chart_sets(page)["trends"].panels[None, "EGT margin"].caption

    takeoff = {"phase": "takeoff", "margin_basis": "9 take-offs", "egt_margin_interval_c": [35, 47]}
    sqlite_desk.add_scores(
        make_score_line(0, egt_margin_c=41.4, **takeoff), make_score_line(2, egt_margin_c=39.6)
    )
    sqlite_desk.add_scores(make_score_line(2.5, egt_margin_c=99, flags=["late"]))
    assert get_margin_texts() == ("40 °C EGT margin 35 to 47", "40 °C")

    sqlite_desk.add_scores(make_score_line(20, egt_margin_c=39.6))
    assert get_margin_texts() == ("40 °C EGT margin 35 to 47 20 days old", "40 °C 20 days old")

    sqlite_desk.add_scores(
        make_score_line(90, margin_basis="too old"), make_score_line(120, "F-TWO", serial="2")
    )
    assert get_margin_texts() == ("– EGT margin not measured", "not measured since 2026-01-01")
    assert get_trends(send_request).panels["cruise", "EGT deviation"].caption.endswith("30 days old")
    assert send_request("/")[1].count("30 days old") == 2  # the trend and the last report


def test_removed_engine_is_marked_in_margin_exports_and_has_no_forecast(sqlite_desk, start_console):
    sqlite_desk.add_scores(make_score_line(0, egt_margin_c=40, **FORECAST), make_score_line(3, serial="NEW"))
    send_request = start_console(sqlite_desk)

    rows = read_csv(send_request, "/margins.csv?q=F-ONE")

    assert [
        (row["serial"], row["status"], row["removed"], row["margin_out_date"], row["cycles_left"])
        for row in rows
    ] == [
        ("697001", "removed", "2026-01-04T00:00:00Z", "", ""),
        ("NEW", "on wing", "", "", ""),
    ]
    assert "697001 · removed on 2026-01-04" in send_request("/margins.html?q=F-ONE")[1]
    assert "2027-05-01" not in send_request("/engines/1")[1]


def test_engine_change_alert_links_and_plots_both_engines(sqlite_desk, start_console):
    sqlite_desk.add_scores(*(make_score_line(day, serial="OLD" if day < 5 else "NEW") for day in range(8)))
    sqlite_desk.apply_alerts(make_alert(day=5, kind="engine_change", severity="info", serial="NEW"))

    page = start_console(sqlite_desk)("/alerts/a")[1]

    assert re.findall(r'href="/engines/(\d)">[^<]*serial (\w+)', page) == [("1", "OLD"), ("2", "NEW")]
    assert parse_chart_sets(page)["evidence-a-0"].period_s == [START_S, START_S + 7 * DAY_S]


def test_record_has_cycles_oil_and_vibration(sqlite_desk, start_console):
    for day, vibration in enumerate((0.5, 0.7)):
        engine = {"position": 1, "cycles": 9000 + day, "oil_pressure_psi": 44.0, "vibration": vibration}
        sqlite_desk.add_scores(make_score_line(day, readings=engine, oil_consumption_qt_h=0.25))
    send_request = start_console(sqlite_desk)

    (month,) = (row for row in read_csv(send_request, "/engines/1/record.csv") if row["record"] == "month")

    names = "cycles", "oil_pressure_psi", "vibration", "oil_consumption_qt_h"
    assert [float(month[name]) for name in names] == [9001, 44, 0.6, 0.25]
    cells = re.findall(r'<td class="number">(.*?)</td>', send_request("/engines/1/record.html")[1])
    assert {"9,001", "44.0", "0.60", "0.25"} <= set(cells)


def test_fleet_file_supplies_cycle_axis(sqlite_desk, start_console):
    engine = FleetEngine(position=1, cycles=1000, cycles_on=START_TIME.date())
    sqlite_desk.configure(fleet=Fleet({"F-ONE": FleetAircraft(cycles_per_day=4, engines=(engine,))}))
    sqlite_desk.add_scores(make_score_line(0), make_score_line(10))

    assert get_trends(start_console(sqlite_desk)).cycles == [[START_S, START_S + 10 * DAY_S], [1000, 1040]]


def test_exceedance_evidence_is_raw_reading_and_limit(sqlite_desk, start_console):
    sqlite_desk.add_scores(*(make_score_line(day, egt=390 * (day == 5)) for day in range(8)))
    sqlite_desk.apply_alerts(make_exceedance(day=5, evidence=Evidence("report", ("egt_c",), limit=950.0)))

    panel = parse_chart_sets(start_console(sqlite_desk)("/alerts/x")[1])["evidence-x-0"].panels[
        None, "EGT as read"
    ]

    assert (panel.caption, panel.limit) == ("990.0 °C at the alert", 950)


@pytest.mark.parametrize(("sample_count", "batch_size"), [(600, 1000), (7, 50)])
def test_in_flight_alert_shows_its_flight_and_onset(sqlite_desk, start_console, sample_count, batch_size):
    frames, fault = make_flight_frames()
    flight = concatenate_frames(frames)
    lines = store_monitor_output(sqlite_desk, split_frame(flight, sample_count), batch_size)
    line = next(each for each in lines if each.kind == "shift")

    (charts,) = parse_chart_sets(start_console(sqlite_desk)(f"/alerts/{line.id}")[1]).values()

    splits_c = charts.panels[None, "EGT difference from sisters"].series[f"engine {line.position}"]
    onset_s = START.timestamp() + fault.start_s
    before_c, after_c = (
        next(value for time_s, value in splits_c.items() if time_s > onset_s + offset_s)
        for offset_s in (-30, 200)
    )
    assert after_c - before_c == pytest.approx(sqlite_desk.get_case(line.id).line.evidence.shift[0], abs=8)
    assert charts.list_marker_times_s("onset") == [pytest.approx(onset_s, abs=12)]
    assert charts.period_s[1] - charts.period_s[0] == pytest.approx(len(flight.tat_c), abs=8)


def test_shift_that_joins_vibration_alert_has_own_onset_and_names_badge(sqlite_desk, start_console):
    reports = add_mechanical_readings(make_healthy_reports(55))
    scale_readings(reports[30:], 1, vibration=4)
    inject_shift(reports[42:], TURBINE, size=2)
    line = store_monitor_output(sqlite_desk, reports)[-1]
    send_request = start_console(sqlite_desk)

    (charts,) = parse_chart_sets(send_request(f"/alerts/{line.id}")[1]).values()

    assert (line.kind, charts.list_marker_times_s("onset")) == ("vibration", [reports[42].time.timestamp()])
    assert [title for title in charts.titles if title.endswith("as read")] == ["Fan vibration as read"]
    assert "foreign object damage</a>" in send_request("/")[1]


@pytest.mark.parametrize("later_line", ["joining", "clearing", "reinstallation", "cruise_shift"])
def test_alert_shows_flight_that_raised_it_whatever_its_latest_line(sqlite_desk, start_console, later_line):
    raised = next(
        each for each in store_monitor_output(sqlite_desk, make_flight_frames()[0]) if each.kind == "shift"
    )
    raised, next_day = structs.replace(raised, id="a"), raised.time + timedelta(days=1)
    shift = RelatedFinding("shift", "", raised.severity, raised.time, raised.summary)
    vibration = RelatedFinding("vibration", "vibration", "warning", next_day, "Fan vibration is up 1.5.")
    joined = structs.replace(raised, time=next_day, findings=(shift, vibration))
    earlier_shift = structs.replace(shift, time=raised.time - timedelta(days=1))
    from_cruise = structs.replace(
        raised, time=earlier_shift.time, evidence=Evidence("cruise", ("egt_c",), (11.0,))
    )
    lines = {
        "joining": [raised, joined],
        "clearing": [
            raised,
            joined,
            structs.replace(joined, time=next_day + timedelta(days=1), findings=(shift,)),
        ],
        "reinstallation": [raised, structs.replace(raised, time=next_day)],
        "cruise_shift": [
            from_cruise,
            structs.replace(from_cruise, time=raised.time, findings=(earlier_shift, vibration)),
            structs.replace(
                from_cruise,
                time=next_day,
                findings=(structs.replace(earlier_shift, summary="More."), vibration),
            ),
        ],
    }
    sqlite_desk.apply_alerts(*lines[later_line])

    charts = parse_chart_sets(start_console(sqlite_desk)("/alerts/a")[1])["flight-a"]

    assert charts.list_marker_times_s(raised.severity) == [pytest.approx(raised.time.timestamp(), abs=1)]


def test_planning_search_accepts_engine_names(sqlite_desk, start_console):
    sqlite_desk.store_forecasts(make_forecast(1), make_forecast(2, position=2), make_forecast(3, "F-TWO", 2))

    page = start_console(sqlite_desk)("/planning", params={"q": "F-ONE engine 2"})[1]

    assert set(re.findall(r'href="/engines/(\d)', page)) == {"2"}


def test_in_flight_alert_without_trace_does_not_show_cruise_trend(sqlite_desk, start_console):
    sqlite_desk.add_scores(make_score_line(0, egt=2.4))
    sqlite_desk.apply_alerts(make_alert(day=0.1, evidence=Evidence("frame", ("egt_c",), (37.0,))))

    page = start_console(sqlite_desk)("/alerts/a")[1]

    assert ("+37.0 °C" in page, "No trace of that flight" in page, parse_chart_sets(page)) == (True, True, {})


@pytest.mark.parametrize(
    ("search", "expected_serials"),
    [
        ("SIM-018 engine 1", ["A1"]),
        ("sim018, Eng. 2", ["A2"]),
        ("SIM-018 #2", ["A2"]),
        ("engine 1", ["A1", "B1"]),
        ("serial b1", ["B1"]),
        ("SIM-018 engine 3", []),
    ],
)
def test_search_accepts_engine_names(sqlite_desk, start_console, search, expected_serials):
    identities = ("SIM-018", 1, "A1"), ("SIM-018", 2, "A2"), ("SIM-019", 1, "B1")
    sqlite_desk.add_scores(*(make_score_line(0, *identity) for identity in identities))

    engines = json.loads(start_console(sqlite_desk)("/api/engines", params={"q": search})[1])["engines"]

    assert [engine["serial"] for engine in engines] == expected_serials
