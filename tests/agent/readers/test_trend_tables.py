import io
import tomllib
from datetime import date, datetime, time, timedelta

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from enginewatch.agent.cli.app import app, main
from enginewatch.errors import UserError
from tests.support.decoding import decode_table

KEYS = "aircraft_id,flight_datetime,flight_phase,engine_position,engine_id"
LONG_HEADER = f"{KEYS},parameter_name,float_value,integer_value,unit"


def save_workbook(workbook):
    content = io.BytesIO()
    workbook.save(content)
    return content.getvalue()


def test_manufacturer_codes_are_read_with_their_units():
    content = f"{KEYS},ZPCN12,ZPCN25,ZT49,ZWF36,ZT25,ZT3,ZPS3,ZVB1R,ZVB1F,ZALT,ZT1A,ZXM\n"
    content += "42,2025-03-04 09:41:07,CRUISE,2,880123.0,85,94,620,2000,80,430,120,0.9,0.4,35000,-22,0.78"

    assert decode_table(content).messages == [
        {"aircraft": "42", "time": "2025-03-04T09:41:07Z", "phase": "cruise"}
        | {"altitude_ft": 35000, "mach": 0.78, "tat_c": -22}
        | {
            "engines": [
                {
                    "position": 2,
                    "serial": "880123",
                    "n1_pct": 85,
                    "n2_pct": 94,
                    "egt_c": 620,
                    "vibration": 0.4,
                }
                | {"fuel_flow_kg_h": 907.18474, "t25_c": 80, "t3_c": 430, "ps3_psi": 120}
            ]
        }
    ]


def test_corrected_egt_among_manufacturer_codes_is_not_read_as_egt(capsys):
    (report,) = decode_table(f"{KEYS},EGTC,DEGT\n42,2025-03-04,CRUISE,1,7,780,12").messages

    assert report["engines"] == [{"position": 1, "serial": "7", "oem_egt_deviation_c": 12}]
    assert "EGTC" in capsys.readouterr().err


def test_engine_type_overrides_usual_fuel_flow_unit():
    content = f"{KEYS},engine_type,ZPCN12,ZWF36,ZALT,ZT1A,ZXM\n"
    content += "42,2025-03-04,CRUISE,1,7,CFM56-5B,85,1200,35000,-22,0.78"

    assert decode_table(content).messages[0]["engines"][0]["fuel_flow_kg_h"] == 1200


def test_engine_id_with_only_positions_is_the_position():
    (report,) = decode_table(
        "Tail,Date,Phase,engine_id,EGT\nX,2025-03-04,CR,1,600\nX,2025-03-04,CR,2,610"
    ).messages

    assert report["engines"] == [{"position": 1, "egt_c": 600}, {"position": 2, "egt_c": 610}]


LONG_ROWS = [
    f"42,2025-03-0{day} 09:00,CRUISE,{row}"
    for day in (4, 5)
    for row in (
        "1,A1,ZT49,1112,,F",
        "1,A1,zpcn12,,85,",
        "2,A2,zt49,1130,,F",
        ",,ZALT,35000,,ft",
        "2,A2,ZVSV,3,,",
    )
]


@given(st.permutations(LONG_ROWS))
def test_row_for_each_parameter_gives_same_reports_in_any_order(rows):
    reports, rejects, _ = decode_table("\n".join([LONG_HEADER, *rows]))

    engines = [
        {"position": 1, "serial": "A1", "n1_pct": 85, "egt_c": 600},
        {"position": 2, "serial": "A2", "egt_c": 610},
    ]
    assert [(report["altitude_ft"], report["engines"]) for report in reports] == [(35000, engines)] * 2
    assert rejects == []


def test_unknown_parameter_is_named_and_invalid_value_is_rejected(capsys):
    reports, rejects, _ = decode_table(
        "\n".join([LONG_HEADER, *LONG_ROWS, "42,2025-03-06,CRUISE,1,A1,ZT49,hot,,F"])
    )

    assert (len(reports), [reject.source[-3:] for reject in rejects]) == (2, [":12"])
    assert "engine readings are not used: ZVSV" in capsys.readouterr().err


def test_mapping_adds_names_that_take_positions_and_units():
    content = "Tail,Date,Phase,Abgastemperatur 1 (F),Eng2 Abgastemperatur\nX,2025-03-04,cruise,1112,610"

    (report,) = decode_table(content, 'names = { egt = ["Abgastemperatur"] }').messages

    assert [engine["egt_c"] for engine in report["engines"]] == [600, 610]


def test_unit_column_applies_to_its_reading():
    content = "Tail,Date,Phase,EGT1,EGT unit\nX,2025-03-04,cruise,1112,F\n"

    assert decode_table(content).messages[0]["engines"][0]["egt_c"] == 600
    with pytest.raises(UserError, match="several units"):
        decode_table(content + "X,2025-03-05,cruise,600,C")


def test_notable_unused_columns_are_named_however_many_others_there_are(capsys):
    notable_names = ["Temp units", "Offset", "EGT 1 (°R)", "Oil Pressure Smoothed", "VIB_X1", "ZT49_D"]
    names = ["Tail", "Date", "Phase", "N1_1", *(f"Other {index}" for index in range(50)), *notable_names]

    decode_table(f"{','.join(names)}\nX,2025-03-04,cruise,85\n")

    notes = capsys.readouterr().err
    assert [name for name in notable_names if name not in notes] == []


@pytest.mark.parametrize(
    ("names", "values", "phase"),
    [
        ("Alt,Mach,N1_1", "15000,0.6,90", "climb"),
        ("Alt,Mach,N1_1", "12000,0.45,35", "descent"),
        ("Alt,Mach,N1_1", "300,0,21", "ground"),
        ("Alt,N1_1", "35000,85", "cruise"),
        ("Alt,N1_1", "900,92", "takeoff"),
        ("Alt,ITT1", "17000,700", "cruise"),
        ("EGTHDM1", "40", "takeoff"),
        ("DEGT1", "12", "cruise"),
        ("EGT1", "600", "cruise"),
    ],
)
def test_row_without_phase_gets_likeliest_phase_and_note(capsys, names, values, phase):
    (report,) = decode_table(f"Tail,Date,{names}\nX,2025-03-04,{values}").messages

    assert report["phase"] == phase
    assert f"1 {phase}" in capsys.readouterr().err


def test_file_name_gives_missing_phase():
    assert (
        decode_table("Tail,Date,EGT1\nX,2025-03-04,800", name="Take-off 2025.csv").messages[0]["phase"]
        == "takeoff"
    )


@pytest.mark.parametrize(
    "cells", ["2025-03-04,24:00", "2025-03-04,2400", "4 Mar 2025 24:00:00,", "2025-03-04T24:00Z,"]
)
def test_hour_24_is_end_of_day(cells):
    names = "Time,Other" if cells.endswith(",") else "Date,Time"

    assert (
        decode_table(f"Tail,{names},Phase,EGT1\nX,{cells},cruise,600").messages[0]["time"]
        == "2025-03-05T00:00:00Z"
    )


@pytest.mark.parametrize(("value", "number_format"), [(timedelta(days=1), "[h]:mm"), (1, "h:mm")])
def test_hour_24_in_workbook_is_end_of_day(value, number_format):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Tail", "Date", "Time", "Phase", "EGT1"])
    workbook.active.append(["X", date(2025, 3, 4), value, "cruise", 600])
    workbook.active["C2"].number_format = number_format

    assert decode_table(save_workbook(workbook), name="a.xlsx").messages[0]["time"] == "2025-03-05T00:00:00Z"


@pytest.mark.parametrize(
    "columns",
    [
        {"Time": pyarrow.array([1741081267_000000123], pyarrow.int64())},
        {"Date": [date(2025, 3, 4)], "Time": pyarrow.array([34867_000000123], pyarrow.time64("ns"))},
        {"Date": [date(2025, 3, 4)], "Time": pyarrow.array([34867_000000123], pyarrow.duration("ns"))},
    ],
    ids=["integer", "time", "duration"],
)
def test_parquet_nanosecond_times(columns):
    content = io.BytesIO()
    pyarrow.parquet.write_table(
        pyarrow.table({"Tail": ["X"], "Phase": ["CR"], "EGT1": [600]} | columns), content
    )

    assert decode_table(content.getvalue(), name="a.parquet").messages[0]["time"] == "2025-03-04T09:41:07Z"


def test_workbook_is_read_in_slices_whatever_its_stray_cells(monkeypatch):
    monkeypatch.setattr("enginewatch.agent.readers.tables.workbooks.MIN_SLICE_BYTES", 1)
    workbook = openpyxl.Workbook()
    workbook.active.append([None, "Tail", "Date", "Time", "Phase", "EGT1"])
    for day in range(300):
        workbook.active.append([None, "X", date(2024, 1, 1) + timedelta(day), time(9), "cruise", 500 + day])
    workbook.active["XFD7"] = workbook.active["XFD1048576"] = "stray"

    reports, rejects, _ = decode_table(save_workbook(workbook), name="a.xlsx")

    assert [report["engines"][0]["egt_c"] for report in reports] == [*range(500, 800)]
    assert (
        datetime.fromisoformat(reports[-1]["time"]).replace(tzinfo=None).isoformat() == "2024-10-26T09:00:00"
    )
    assert [reject.source[-8:] for reject in rejects] == [":1048576"]


@pytest.mark.parametrize(
    ("header", "expected_text"),
    [
        ("Tail;Timestmp;EGT1", r"row 3 names no time \(.*'Timestmp' is like 'time stamp'"),
        ("Tail;Time;Exhaust gas tmp", r"row 3 names no engine reading \(.*like 'exhaust gas temp'"),
        ("Kennung;Zeit;Abgas", "row 3 names no time and no engine reading .*--suggest-mapping"),
        ("Tail;Time;N1_1\n;;(rpm)", r"row 3 has no usable engine reading.*N1_1 \(unknown unit \(rpm\)\)"),
    ],
)
def test_refusal_names_header_row_and_cause(header, expected_text):
    with pytest.raises(UserError, match=expected_text):
        decode_table(f"Engine data\n\n{header}\nX-ABCD;2025-03-04 09:00;600")


def test_suggested_mapping_reads_unknown_table(tmp_path):
    content = 'Kennung,Zeit,Abschnitt,Exhaust gas tmp 1 (F),N1 command,"Say ""x"""\n'
    content += "X-ABCD,2025-03-04 09:00,CRZ,1112,85,a\n"
    (tmp_path / "a.csv").write_text(content)

    result = CliRunner().invoke(app, ["check", str(tmp_path / "a.csv"), "--suggest-mapping"])

    assert list(tomllib.loads(result.stdout)["columns"]) == [
        "Kennung",
        "Zeit",
        "Abschnitt",
        "Exhaust gas tmp 1 (F)",
    ]
    assert decode_table(content, result.stdout).messages == [
        {"aircraft": "X-ABCD", "time": "2025-03-04T09:00:00Z", "phase": "cruise"}
        | {"engines": [{"position": 1, "egt_c": 600}]}
    ]


def test_output_under_ascii_encoding_replaces_other_characters(monkeypatch):
    stdout = io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True)
    monkeypatch.setattr("sys.stdout", stdout)
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    monkeypatch.setattr("enginewatch.agent.cli.app.app", lambda: print("950 °C"))

    main()

    assert stdout.buffer.getvalue() == b"950 ?C\n"


@pytest.mark.parametrize(
    ("file_name", "names", "values", "phase"),
    [
        ("table.csv", "Report type,N1", "Take-off report,95", "takeoff"),
        ("table.csv", "Alt,Mach,N1", "27000,0.72,36", "descent"),
        ("fleet_climb.csv", "Alt,Mach,N1", "22000,0.66,96", "climb"),
    ],
)
def test_row_with_evidence_of_another_phase_is_not_cruise(file_name, names, values, phase):
    content = f"Tail,Time,Position,{names}\nX-ABCD,2025-03-04 09:41,1,{values}\n"

    (report,), _, _ = decode_table(content, name=file_name)

    assert report["phase"] == phase


def test_duration_beside_date_is_not_time_of_day():
    content = "Tail,Date,Phase,Position,EGT,Hours,Minutes\nX-ABCD,2025-03-04,cruise,1,600,8412,35\n"

    (report,), rejects, _ = decode_table(content)

    assert (report["time"], rejects) == ("2025-03-04T00:00:00Z", [])


@pytest.mark.parametrize(
    ("names", "cells", "expected"),
    [
        ("Pos,Oil qty (L)", "2,18.927059", [{"position": 2, "oil_quantity_qt": 20}]),
        ("Oil qty 2 (L)", "18.927059", [{"position": 2, "oil_quantity_qt": 20}]),
        (
            "Oil qty L,Oil qty R",
            "18,17",
            [{"position": 1, "oil_quantity_qt": 18}, {"position": 2, "oil_quantity_qt": 17}],
        ),
        ("Pos,Torque,NP", "1,1450.5,1700", [{"position": 1, "torque_ft_lb": 1450.5, "np_rpm": 1700}]),
        ("Pos,Torque,NP", "1,72.5,1700", [{"position": 1, "torque_pct": 72.5, "np_rpm": 1700}]),
        ("Pos,Torque (psi),NP", "1,38.5,1700", [{"position": 1, "torque_psi": 38.5, "np_rpm": 1700}]),
        ("Pos,Torque,NP", "1,72.5,82", [{"position": 1, "torque_pct": 72.5, "np_pct": 82}]),
        ("Pos,N2 Vib,N3 Vib", "1,0.2,0.9", [{"position": 1, "core_vibration": 0.9}]),
        ("Pos,ΔEGT,EGT HDM", "1,12,55", [{"position": 1, "oem_egt_deviation_c": 12, "oem_egt_margin_c": 55}]),
    ],
)
def test_ambiguous_engine_columns_are_resolved(names, cells, expected):
    (report,) = decode_table(f"Tail,Time,Phase,{names}\nX-ABCD,2025-03-04 09:41:07,cruise,{cells}").messages

    assert report["engines"] == expected
