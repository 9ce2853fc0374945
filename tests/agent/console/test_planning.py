"""`enginewatch plan` and `enginewatch reliability`, and the console's forecasts from the same data."""

import csv
import gzip
import io
import json
import math
import sqlite3
from contextlib import closing
from datetime import date, timedelta

import numpy as np
import pytest

from enginewatch.agent.desk import forecasting
from enginewatch.agent.desk.forecasting import Forecaster
from enginewatch.agent.desk.histories import list_stored_engines, load_history
from enginewatch.agent.desk.maintenance import WorkEntry, record_work
from enginewatch.agent.planning.store import load_forecasts
from enginewatch.agent.storage.monthly import apply_retention
from enginewatch.models.engine_types import EngineType, Rating
from enginewatch.models.forecast.calibration import Takeoffs
from enginewatch.processors.schema.fleet import Fleet, FleetAircraft, FleetEngine
from enginewatch.processors.schema.units import DAY_S
from tests.agent.report.builders import make_alert
from tests.models.forecast.test_calibration import make_takeoffs
from tests.support.commands import run_command
from tests.support.desk import START_S, make_score_line

DAYS, WASH_INTERVAL_DAYS, WEAR_C_PER_CYCLE, CYCLES_PER_DAY = 420, 120, 0.005, 4
MARKUP_TEXT = '=<img src="x">'


def compute_margin_c(day):
    return 30 - WEAR_C_PER_CYCLE * CYCLES_PER_DAY * day + 10 * np.expm1(-(day % WASH_INTERVAL_DAYS) / 60)


def make_wear_lines(aircraft="F-ONE", serial="697001"):
    """Return every third day's score of an engine with a manufacturer's margin and unrecorded washes."""
    noise_c = np.random.default_rng(0).normal(0, 0.5, DAYS)
    lines = []
    for day in range(0, DAYS, 3):
        margin_c = round(float(compute_margin_c(day) + noise_c[day]), 1)
        readings = {"position": 1, "type": "CFM56-5B4", "cycles": 5000 + CYCLES_PER_DAY * day}
        fields = {
            "egt_margin_c": margin_c,
            "readings": readings | {"oem_egt_margin_c": margin_c},
            "model": None,
        }
        # The monitor's own forecast, which no page may show.
        fields |= {
            "margin_basis": "the manufacturer's margin",
            "margin_out_date": "2027-04-04",
            "cycles_left": 160,
        }
        lines.append(make_score_line(day, aircraft, 1, serial, -margin_c, **fields))
    return lines


def read_rows(text):
    return list(csv.DictReader(io.StringIO(text)))


def run_on_database(desk, database_setting, command, output_directory, *options):
    result = run_command(command, database_setting or desk.database.name, "--out", output_directory, *options)
    assert result.returncode == 0, result.stderr


def test_command_and_console_give_the_same_forecast(desk, database_setting, start_console, tmp_path):
    desk.add_scores(*make_wear_lines(MARKUP_TEXT))
    send_request = start_console(desk)
    assert "being computed" in send_request("/planning")[1]

    run_on_database(desk, database_setting, "plan", tmp_path / "plan")
    assert desk.run_query(load_forecasts) == {}  # the command only reads
    desk.update_forecasts()

    files = {path.name: path.read_bytes().decode() for path in (tmp_path / "plan").iterdir()}
    assert files == {
        name: send_request(f"/planning/{name}")[1] for name in ("plan.html", "removals.csv", "washes.csv")
    }
    (removal,), washes = read_rows(files["removals.csv"]), read_rows(files["washes.csv"])
    cycles, low, high = (int(removal[f"cycles_to_zero_margin{suffix}"]) for suffix in ("", "_low", "_high"))
    assert (
        low <= CYCLES_PER_DAY * (compute_margin_c(np.arange(DAYS - 3, 3000)) <= 0).argmax() <= high < 2 * low
    )
    assert (removal["aircraft"], removal["engine_type"]) == (f"'{MARKUP_TEXT}", "CFM56-5B")
    assert [wash["date"] for wash in washes] == ["2026-05-01", "2026-08-29", "2026-12-27"]
    (margins,) = read_rows(send_request("/margins.csv")[1])
    assert (margins["margin_out_date"], int(margins["cycles_left"])) == (removal["zero_margin_date"], cycles)
    for path in ("/", "/engines/1", "/engines/1/record.html", "/planning", "/planning/plan.html"):
        page = send_request(path)[1]
        assert (path, removal["zero_margin_date"] in page, "2027-04-04" in page, "<img" in page) == (
            path,
            True,
            False,
            False,
        )


def test_recorded_wash_updates_its_engine_without_a_complete_computation(sqlite_desk):
    sqlite_desk.add_scores(*make_wear_lines())
    forecaster = Forecaster(sqlite_desk.database, Fleet(), {})
    assert [list(forecaster.update_forecasts()) for _ in range(2)] == [[True], []]
    before = sqlite_desk.run_query(load_forecasts)[1]

    sqlite_desk.run_transaction(record_work, 1, WorkEntry("wash", START_S + DAYS * DAY_S, "", "line"))
    list(forecaster.update_forecasts())

    after = sqlite_desk.run_query(load_forecasts)[1]
    assert [before.recoverable_c[0], after.recoverable_c[0]] == pytest.approx([6.1, 0], abs=0.6)
    assert (after.washes[-1].date, after.washes[-1].source) == (date(2027, 2, 25), "recorded")


@pytest.mark.parametrize(
    ("type_name", "user_types", "expected"),
    [
        ("CFM56-5B4", {}, (950 - 30 + 273.15) / 1000),
        ("XY100", {"XY100": EngineType(ratings={"A": Rating(30, egt_redline_c=850)})}, 1.09315),
        ("XY100", {"XY100": EngineType(ratings={"A": Rating(30, egt_redline_c=600)})}, math.nan),
        ("XY100", {}, math.nan),
    ],
    ids=["built_in", "configured", "below_takeoff_egt", "unknown"],
)
def test_takeoff_factor_follows_the_redline_and_takeoff_egt(sqlite_desk, type_name, user_types, expected):
    fields = {"egt_margin_c": 30.0, "readings": {"position": 1, "type": type_name}}
    sqlite_desk.add_scores(
        make_score_line(0, phase="takeoff", egt_c=1000 - 273.15, **fields), make_score_line(0.1, **fields)
    )

    (engine,) = sqlite_desk.run_query(list_stored_engines)
    history = sqlite_desk.run_query(load_history, Fleet(), engine, user_types)

    assert history.takeoff_factor == pytest.approx(expected, abs=0.001, nan_ok=True)


@pytest.mark.parametrize("failing_name", ["load_history", "learn_type_model", "assess_engine"])
def test_failure_of_one_engine_is_reported_and_spares_the_others(
    sqlite_desk, monkeypatch, caplog, failing_name
):
    sqlite_desk.add_scores(*make_wear_lines(), *make_wear_lines("F-TWO", "697002"))
    listed = FleetEngine(serial="697002", life_limit_date=date(2030, 1, 1))
    original = getattr(forecasting, failing_name)

    def fail_for_second_engine(*arguments):
        result = original(*arguments)
        histories = {
            "load_history": [result],
            "learn_type_model": arguments[0],
            "assess_engine": arguments[:1],
        }
        if any(history.engine_id == 2 for history in histories[failing_name]):
            raise np.linalg.LinAlgError("Singular matrix")
        return result

    monkeypatch.setattr(forecasting, failing_name, fail_for_second_engine)

    forecaster = Forecaster(sqlite_desk.database, Fleet({"F-TWO": FleetAircraft(engines=(listed,))}), {})
    ((first, second),) = forecaster.generate_forecasts()

    assert (len(first.washes), first.removal_cause, first.notes) == (3, "margin", ())
    if failing_name == "learn_type_model":  # the engine is assessed with the model of the others
        assert second.zero_margin_date is not None
    else:
        assert (second.removal_cause, second.removal_date[0]) == ("life limit", date(2030, 1, 1))
        assert "LinAlgError: Singular matrix" in second.notes[0]
        assert "F-TWO" in caplog.text


def test_wrong_thrust_curve_is_corrected_from_the_stored_takeoffs(sqlite_desk):
    lines = []
    for takeoff in map(Takeoffs._make, np.transpose(make_takeoffs(200, margin_error_c=6.0)).tolist()):
        fields = takeoff._asdict()
        margin_c, readings = fields.pop("margin_c"), {"position": 1, "type": "CFM56-5B4"}
        readings |= {name: fields.pop(name) for name in ("n1_pct", "n1_limit_pct")}
        fields |= {"egt_margin_c": margin_c, "egt_margin_interval_c": (margin_c - 7, margin_c + 7)}
        lines.append(make_score_line(phase="takeoff", readings=readings, margin_basis="rating 5B4", **fields))
    sqlite_desk.add_scores(*lines)

    (engine,) = sqlite_desk.run_query(list_stored_engines)
    history = sqlite_desk.run_query(load_history, Fleet(), engine, {})

    assert (history.margin_correction_c, history.margin_sd_c) == pytest.approx((-6, 2), abs=1)


def test_new_engine_has_the_utilisation_of_its_aircraft(sqlite_desk):
    readings = {"position": 2, "type": "CFM56-5B4", "cycles": 100, "oem_egt_margin_c": 60.0}
    new_line = make_score_line(DAYS, "F-ONE", 2, "NEW", egt_margin_c=60.0, readings=readings, model=None)
    sqlite_desk.add_scores(*make_wear_lines(), new_line)

    sqlite_desk.update_forecasts()

    forecast = sqlite_desk.run_query(load_forecasts)[2]
    assert (forecast.engine.cycles_per_day, forecast.notes) == (CYCLES_PER_DAY, ())
    assert forecast.cycles_to_zero_margin[0] == pytest.approx(50 / WEAR_C_PER_CYCLE, rel=0.25)


def test_history_follows_the_serial_to_another_aircraft(sqlite_desk):
    sqlite_desk.add_scores(*make_wear_lines()[:100], make_score_line(300, serial="SPARE"))
    sqlite_desk.add_scores(*make_wear_lines("F-TWO")[100:])

    sqlite_desk.update_forecasts()

    forecasts = {each.engine.serial: each for each in sqlite_desk.run_query(load_forecasts).values()}
    assert (forecasts["697001"].engine.aircraft, len(forecasts["697001"].washes)) == ("F-TWO", 3)
    assert (forecasts["SPARE"].removal_date, forecasts["SPARE"].notes) == (None, ("no recent EGT margin",))


@pytest.mark.parametrize(
    ("scored_cycles", "expected"), [(100, 100), (396, None)], ids=["classifier", "extrapolation"]
)
def test_console_keeps_only_the_classifiers_cycles_from_a_score(
    sqlite_desk, start_console, scored_cycles, expected
):
    sqlite_desk.configure(fleet=Fleet({"F-ONE": FleetAircraft(cycles_per_day=4)}))
    outlook = {"margin_basis": "rating 5B4", "margin_out_date": "2026-04-10", "cycles_left": scored_cycles}
    sqlite_desk.add_scores(make_score_line(0, egt_margin_c=30.0, **outlook))

    (row,) = read_rows(start_console(sqlite_desk)("/margins.csv")[1])

    assert (float(row["cycles_left"]) if row["cycles_left"] else None) == expected


def test_reliability_report_has_one_months_figures_by_type(desk, database_setting, start_console, tmp_path):
    for day in (20, 40, 50, 70):  # 21 January, 10 and 20 February, and 12 March
        values = {"model": "A@1", "egt_margin_c": 100.0 - day, "oil_consumption_qt_h": day / 100}
        desk.add_scores(
            make_score_line(day, "F-ONE", 1, "697001", **values),
            make_score_line(
                day, "F-ONE", 2, "OLD" if day < 45 else "NEW", **values | {"egt_margin_c": float(day)}
            ),
            make_score_line(day, "F-TWO", 1, "B1", model="B@1"),
        )
    desk.apply_alerts(
        *(
            make_alert(name, day=day)
            for name, day in (("january", 20), ("hit", 40), ("miss", 41), ("open", 42))
        ),
        make_alert("aircraft", "F-TWO", None, 45, serial=None, severity="critical"),
        make_alert("info", day=45, kind="wash", severity="info"),
    )
    send_request = start_console(desk)
    for name, component in (("january", "fan"), ("hit", "hpt"), ("miss", "no_fault_found")):
        action = {"action": "close", "who": "mcc", "text": "Inspected.", "component": component}
        assert send_request(f"/api/alerts/{name}/actions", json=action)[0] == 200

    run_on_database(desk, database_setting, "reliability", tmp_path)

    text = (tmp_path / "reliability.csv").read_bytes().decode()
    assert [",".join(row.values()) for row in read_rows(text)] == [
        "2026-02,A,3,0,3,2,1,1,50.0,1,3,50.0,40.0,3,0.5,0.5",
        "2026-02,B,1,1,0,0,0,0,,0,0,,,0,,",
        "2026-02,all types,4,1,3,2,1,1,50.0,1,3,50.0,40.0,3,0.5,0.5",
    ]
    assert send_request("/reliability.csv?month=2026-02")[1] == text
    assert "OLD" in (tmp_path / "reliability.html").read_text()
    assert send_request("/reliability?month=2026-13")[0] == 400
    apply_retention(desk.database, 31, START_S + 100 * DAY_S)
    expired = read_rows(send_request("/reliability.csv?month=2026-01")[1])[0]
    assert (expired["engines"], expired["egt_margin_min_c"], expired["oil_consumption_max_qt_h"]) == (
        "2",
        "20.0",
        "0.2",
    )


@pytest.mark.parametrize("name", ["missing", "empty", "text.csv", "other.sqlite"])
def test_source_without_history_is_refused_and_left_unchanged(tmp_path, name):
    (tmp_path / "empty").mkdir()
    (tmp_path / "text.csv").write_text("serial,egt\n" * 100)
    with closing(sqlite3.connect(tmp_path / "other.sqlite")) as connection:
        connection.execute("CREATE TABLE other (id)")
    before = {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    result = run_command("plan", tmp_path / name, "--out", tmp_path / "plan")

    assert (result.returncode, name in result.stderr, "Traceback" in result.stderr) == (1, True, False)
    assert {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")} == before


def test_plan_uses_the_fleet_file_of_the_replay(tmp_path):
    rows = (
        f"X-ONE,{date(2025, 1, 1) + timedelta(days=day)} 08:00,takeoff,1,700101,{compute_margin_c(day):.1f}\n"
        for day in range(0, DAYS, 3)
    )
    (tmp_path / "in.csv").write_text("Tail,Time,Phase,Pos,ESN,EGTHDM\n" + "".join(rows))
    (tmp_path / "fleet.toml").write_text(f'[aircraft."X-ONE"]\ncycles_per_day = {CYCLES_PER_DAY}\n')
    cycles = []

    for options in (("--fleet", tmp_path / "fleet.toml"), ()):
        assert run_command("replay", tmp_path / "in.csv", "--out", tmp_path / "out", *options).returncode == 0
        assert run_command("plan", tmp_path / "out", "--out", tmp_path / "plan").returncode == 0
        cycles += [
            row["cycles_to_zero_margin"] for row in read_rows((tmp_path / "plan/removals.csv").read_text())
        ]

    expected = CYCLES_PER_DAY * (compute_margin_c(np.arange(DAYS - 3, 3000)) <= 0).argmax()
    assert (int(cycles[0]), cycles[1]) == (pytest.approx(expected, rel=0.1), "")


def test_wear_case_lasts_eight_to_eleven_years(shared, tmp_path):
    cases = shared / "cases/monitoring"
    options = "--models", tmp_path / "models", "--config", cases / "settings.toml"
    lines = gzip.decompress((cases / "history.csv.gz").read_bytes()).splitlines(keepends=True)
    (tmp_path / "history.csv").write_bytes(
        b"".join([lines[0], *(line for line in lines if b"CFM56-7B" in line)])
    )

    for command in (
        ("train", tmp_path / "history.csv", "--baseline", "physical", "--out", tmp_path / "models"),
        ("replay", cases / "plan.csv.gz", *options, "--out", tmp_path / "replay"),
        ("plan", tmp_path / "replay", "--out", tmp_path / "plan"),
    ):
        assert run_command(*command).returncode == 0

    rows = read_rows((tmp_path / "plan/removals.csv").read_text())
    columns = [f"cycles_to_zero_margin{suffix}" for suffix in ("", "_low", "_high")]
    years, low, high = np.array([[row[name] for name in columns] for row in rows], float).T / (5 * 365.25)
    assert (len(rows), np.median(years)) == (8, pytest.approx(9.5, abs=1))
    assert ((low < 11) & (high > 8) & (high - low < years / 2)).all()
    assert len(read_rows((tmp_path / "plan/washes.csv").read_text())) == 24
    scores = map(json.loads, (tmp_path / "replay/scores.jsonl").read_bytes().splitlines())
    last_takeoffs = {score["serial"]: score for score in scores if score["phase"] == "takeoff"}
    for row in rows:
        earliest, latest = last_takeoffs[row["serial"]]["margin_out_interval"]
        assert earliest < row["no_wash_zero_margin_date"] < latest
