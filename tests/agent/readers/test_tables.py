import csv
import gzip
import io
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from enginewatch.agent.config.input import InputSettings
from enginewatch.agent.readers.files import read_chunks
from enginewatch.errors import UserError
from tests.support.decoding import decode_table

CANONICAL_CSV = """\
Tail,Time,Phase,Pos,ESN,Type,Alt,Mach,TAT,N1,EGT,FF (kg/h)
X-ABCD,2025-03-04 09:41:07,cruise,1,700101,CFM56-5B,33000,0.78,-21.5,84.8,616.3,1187
X-ABCD,2025-03-04 09:41:07,cruise,2,700102,CFM56-5B,33000,0.78,-21.5,84.7,,1179
X-ABCD,2025-03-20 14:05:00,takeoff,1,700101,CFM56-5B,1500,0.25,16.2,88.1,735.5,3433
"""
HEADER, *ROWS = CANONICAL_CSV.splitlines()
ENGINE = {"position": 1, "serial": "700101", "type": "CFM56-5B"}
REPORTS = [
    {"aircraft": "X-ABCD", "time": "2025-03-04T09:41:07Z", "phase": "cruise"}
    | {"altitude_ft": 33000, "mach": 0.78, "tat_c": -21.5}
    | {
        "engines": [
            ENGINE | {"n1_pct": 84.8, "egt_c": 616.3, "fuel_flow_kg_h": 1187},
            ENGINE | {"position": 2, "serial": "700102", "n1_pct": 84.7, "fuel_flow_kg_h": 1179},
        ]
    },
    {"aircraft": "X-ABCD", "time": "2025-03-20T14:05:00Z", "phase": "takeoff"}
    | {"altitude_ft": 1500, "mach": 0.25, "tat_c": 16.2}
    | {"engines": [ENGINE | {"n1_pct": 88.1, "egt_c": 735.5, "fuel_flow_kg_h": 3433}]},
]
WIDE_CSV = """\
,,,,,,Engine 1,,,,,Engine 2,,,,
Reg,Date,UTC,Altitude,Mach,TAT,ESN,Type,N1,EGT,FF,ESN,Type,N1,EGT,FF
,,,ft,,°C,,,%,°C,kg/h,,,%,°C,kg/h
X-ABCD,4 Mar 2025,094107,33000,0.78,-21.5,700101,CFM56-5B,84.8,616.3,1187,700102,CFM56-5B,84.7,n/a,1179
X-ABCD,20-Mar-25,2:05 PM,1500,0.25,16.2,700101,CFM56-5B,88.1,735.5,3433,,,,,
"""


def make_csv_with_times(first, second):
    return CANONICAL_CSV.replace("2025-03-04 09:41:07", first).replace("2025-03-20 14:05:00", second)


def make_typed_rows():
    def convert_cell(cell):
        for convert in (float, datetime.fromisoformat):
            try:
                return convert(cell)
            except ValueError:
                pass
        return cell or None

    return [[convert_cell(cell) for cell in row] for row in csv.reader(CANONICAL_CSV.splitlines())]


CSV_VARIANTS = {
    "canonical": CANONICAL_CSV,
    "gzipped": gzip.compress(CANONICAL_CSV.encode()),
    "decimal comma": CANONICAL_CSV.replace(",", ";")
    .replace(".", ",")
    .replace("33000", "33.000")
    .replace("1187", "1 187"),
    "grouped thousands": CANONICAL_CSV.replace("33000", '"33,000"').replace("700101", '"700,101"'),
    "tabs and lower case": CANONICAL_CSV.replace(",", "\t").lower(),
    "BOM, CRLF, title and empty rows": "\ufeffEngine data, March\r\n\r\n"
    + CANONICAL_CSV.replace("\n", "\r\n,,,\r\n"),
    "reversed": "\n".join([HEADER, *reversed(ROWS)]),
    "concatenated files": "\n".join([HEADER, ROWS[0], HEADER, *ROWS[1:]]),
    "merged cells": CANONICAL_CSV.replace("X-ABCD,2025-03-04 09:41:07,cruise,2", ",,,2"),
    "alternative spellings": CANONICAL_CSV.replace("cruise,1", "CRZ,LH")
    .replace("takeoff", "T/O")
    .replace("84.8", "84.8 %"),
    "wide format": WIDE_CSV,
    "negative in parentheses": CANONICAL_CSV.replace("-21.5", "(21.5)"),
    "trailing minus": CANONICAL_CSV.replace(",", ";").replace("-21.5", "21.5-").replace(".", ","),
    "inferred fuel unit": CANONICAL_CSV.replace(" (kg/h)", ""),
    "day first": make_csv_with_times("04.03.2025 09:41:07", "20.03.2025 14:05"),
    "month first": make_csv_with_times("3/4/25 9:41:07 AM", "3/20/25 2:05 PM"),
    "offsets": make_csv_with_times("2025-03-04T10:41:07+01:00", "2025/03/20 09:05:00 UTC-5"),
    "month names": make_csv_with_times('"March 4, 2025 09:41:07"', "20MAR2025 14:05Z"),
    "unix and excel numbers": make_csv_with_times("1741081267", "45736.586805556"),
}


@pytest.mark.parametrize("content", CSV_VARIANTS.values(), ids=CSV_VARIANTS)
def test_csv_variants_decode_identically(content):
    assert decode_table(content)[:2] == (REPORTS, [])


def test_workbook_sheets_are_merged_in_time_order():
    header, *rows = make_typed_rows()
    workbook, content = openpyxl.Workbook(), io.BytesIO()
    workbook.active.append(["Notes"])
    for title, sheet_rows in (("Take-off", rows[2:]), ("Empty", None), ("Cruise", [*rows[:2], ["Total", 2]])):
        sheet = workbook.create_sheet(title)
        for row in [[], header, *sheet_rows] if sheet_rows else []:
            sheet.append(row)
    workbook.save(content)

    reports, (reject,), _ = decode_table(gzip.compress(content.getvalue()), name="book.xlsx.gz")

    assert reports == REPORTS
    assert (reject.source[-2:], reject.reason[:12]) == (":5", "Sheet Cruise")
    assert decode_table(content.getvalue(), 'sheet = "Take-off"', "book.xlsx").messages == REPORTS[1:]


def test_parquet_decodes_identically_to_csv():
    header, *rows = make_typed_rows()
    column_types = {"Time": pyarrow.timestamp("ns", "UTC"), "N1": pyarrow.float32()}
    column_types |= {"Tail": pyarrow.binary(), "Phase": pyarrow.dictionary(pyarrow.int8(), pyarrow.binary())}
    columns = zip(header, zip(*rows, strict=True), strict=True)
    content = io.BytesIO()
    pyarrow.parquet.write_table(
        pyarrow.table({name: pyarrow.array(cells, column_types.get(name)) for name, cells in columns}),
        content,
    )

    assert decode_table(content.getvalue(), name="table.parquet")[:2] == (REPORTS, [])


def test_mapping_supplies_names_units_and_defaults():
    mapping = """
        aircraft = "X-ABCD"
        phase = "cruise"
        date_order = "day-first"
        time_zone = "Europe/Berlin"
        encoding = "cp1252"
        missing = [-999]
        columns = { Zeit = "time", "Höhe" = "altitude (m)", Links = "EGT 1", Rechts = "EGT 2" }
        units = { egt = "F", ff = "lb/h" }
    """
    content = "Zeit;Höhe;Links;Rechts;FF2\n03/07/2025 12:00;9144;1112,0;-999;1000".encode("cp1252")

    assert decode_table(content, mapping).messages == [
        {"aircraft": "X-ABCD", "time": "2025-07-03T10:00:00Z", "phase": "cruise", "altitude_ft": 30_000}
        | {"engines": [{"position": 1, "egt_c": 600}, {"position": 2, "fuel_flow_kg_h": 453.59237}]}
    ]


def test_date_order_in_header_resolves_ambiguity():
    content = make_csv_with_times("03/04/2025 09:41", "04/04/2025 14:05").replace(
        "Time", "Time (MM/DD/YYYY hh:mm)"
    )

    assert decode_table(content).messages[0]["time"] == "2025-03-04T09:41:00Z"


def test_fuel_unit_is_inferred_for_known_engine_type(capsys):
    pounds = (
        CANONICAL_CSV.replace(" (kg/h)", "")
        .replace("1187", "2617")
        .replace("1179", "2599")
        .replace("3433", "7568")
    )

    assert decode_table(pounds).messages[0]["engines"][0]["fuel_flow_kg_h"] == pytest.approx(1187, abs=0.1)
    assert "can only be lb/h" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("content", "expected_text"),
    [
        (make_csv_with_times("03/04/2025 09:41", "04/04/2025 14:05"), "row 2.*03/04/2025.*date_order"),
        (make_csv_with_times("13/04/2025 09:41", "04/13/2025 14:05"), "date_order"),
        (CANONICAL_CSV.replace(" (kg/h)", "").replace("CFM56-5B", "Other"), "fuel_flow = "),
        ("Tail;Time;EGT1;Alt\nX;2025-03-04 09:41;600;1,500", "1,500.*decimal = "),
        (HEADER + f"\n{ROWS[0]}".replace("616.3", "1141") * 3, 'egt = "F"'),
        (HEADER + f"\n{ROWS[0]}".replace("33000", "10058") * 3, 'altitude = "m"'),
        (CANONICAL_CSV.replace("Tail", "Owner"), "aircraft = "),
        (CANONICAL_CSV.replace("Pos", "Side"), "Position"),
        (CANONICAL_CSV.replace("N1", "EGT"), "both match egt_c"),
        ("a,b\n1,2", r"found: a, b.*\[columns\]"),
        (CANONICAL_CSV.replace("cruise", "croisière").encode("cp1252"), "encoding = "),
        ("Tail,Time,N1,EGT,N1.1,EGT.1\nX,2025-03-04 09:41,84,600,85,601\n", "both match n1_pct"),
    ],
    ids=lambda value: value if len(value) < 35 else "",
)
def test_ambiguous_table_error_names_mapping_setting(content, expected_text):
    with pytest.raises(UserError, match=f"table.csv: .*{expected_text}"):
        decode_table(content)


@pytest.mark.parametrize(
    "mapping",
    [
        'columns = { A = "warp" }',
        'units = { egt = "lb/h" }',
        'time_zone = "Mars"',
        'encoding = "x"',
        "dat = 1",
    ],
)
def test_invalid_mapping_error_names_file(mapping):
    with pytest.raises(UserError, match=r"mapping\.toml"):
        decode_table(CANONICAL_CSV, mapping)


@pytest.mark.parametrize(
    ("old", "new", "expected_text"),
    [
        ("616.3", "hot", "EGT is 'hot', not a number"),
        ("616.3", "1141 F", "column's unit"),
        ("616.3", "616,3", "13 cells"),
        ("616.3", '"616.3', "quotation mark"),
        ("700101", "7.001E+05", "rounded"),
        ("cruise,1", "cruise,5", "position from 1 to 4"),
        ("cruise", "hover", "'hover'"),
        ("2025-03-04", "2025-02-30", "not a date"),
        ("2025-03-04 ", "", "not a date"),
        ("2025-03-04", "4 March", "not a date"),
        ("09:41:07", "09:41:07 CET", "not a date"),
        ("2025-03-04", "2925-03-04", "future"),
        ("X-ABCD", "", "names no aircraft"),
    ],
)
def test_invalid_row_is_rejected_without_affecting_other_rows(old, new, expected_text):
    invalid_row = ROWS[0].replace(old, new).replace(":07", ":08")

    reports, (reject,), _ = decode_table("\n".join([HEADER, invalid_row, *ROWS]))

    assert (reports, reject.source[-2:]) == (REPORTS, ":2")
    assert expected_text in reject.reason


@pytest.mark.parametrize(("other_time", "time"), [("941", "14:05:00"), ("94107", "00:14:05")])
def test_numeric_time_uses_digit_count_of_column(other_time, time):
    content = f"Tail,Date,Time,Phase,EGT1\nX,2025-03-04,1405,cruise,600\nX,2025-03-05,{other_time},cruise,600"

    assert decode_table(content).messages[0]["time"] == f"2025-03-04T{time}Z"


def test_oversized_workbook_is_rejected_before_decompression(monkeypatch):
    content = io.BytesIO()
    openpyxl.Workbook().save(content)
    monkeypatch.setattr("enginewatch.agent.readers.tables.workbooks.MAX_WORKBOOK_BYTES", 1000)

    with pytest.raises(UserError, match="Save it as CSV"):
        decode_table(content.getvalue(), name="book.xlsx")


def test_table_iterator_can_move_between_threads(tmp_path):
    (tmp_path / "long.csv").write_text("\n".join([HEADER, *[ROWS[0]] * 5000]))
    chunks = read_chunks([tmp_path / "long.csv"], InputSettings())

    with ThreadPoolExecutor() as executor:
        first = executor.submit(next, chunks).result()

    assert sum(len(chunk.lines) for chunk in (first, *chunks)) == 5000


def test_truncated_last_row_is_rejected():
    reports, (reject,), _ = decode_table(CANONICAL_CSV.partition("5.5,3433")[0])

    assert (reports, reject.reason) == (REPORTS[:1], "The file ends in the middle of this row")


def make_recording_csv(offsets_s, digits=6):
    start = datetime(2025, 3, 4, 9, tzinfo=UTC)
    rows = (
        f"X,{start + timedelta(seconds=round(offset_s, digits))},{500 + offset_s},{600 + offset_s}"
        for offset_s in offsets_s
    )
    return "\n".join(["Tail,Time,EGT1,EGT2", *rows])


def test_recording_gap_starts_new_frame():
    first, second = decode_table(make_recording_csv([9.5, 0, 0.5, 1, 1.5, 2, 9])).messages

    assert (first["rate_hz"], first["engines"][0]["egt_c"]) == (2, [500, 500.5, 501, 501.5, 502])
    assert (second["time"], second["engines"][1]["egt_c"]) == ("2025-03-04T09:00:09Z", [609, 609.5])


def test_sample_rate_is_detected_from_rounded_times():
    (frame,) = decode_table(make_recording_csv([sample / 16 for sample in range(200)], digits=2)).messages

    assert (frame["rate_hz"], len(frame["engines"][0]["egt_c"])) == (16, 200)


def test_configured_rate_spaces_rows_with_equal_times():
    content = make_recording_csv([0, 0.4, 1, 1.4, 2, 2.4], digits=0)

    assert decode_table(content)[:2] == decode_table(content, "rate_hz = 2")[:2]
    assert decode_table(content, "rate_hz = 2").messages[0]["engines"][0]["egt_c"] == [
        500,
        500.4,
        501,
        501.4,
        502,
        502.4,
    ]


def test_elapsed_seconds_are_relative_to_mapping_start():
    (frame,) = decode_table("Time (s),EGT L\n10,500\n11,\n12,502", "start = 2025-03-04T09:00:00Z").messages

    assert (frame["aircraft"], frame["time"]) == ("table", "2025-03-04T09:00:10Z")
    assert frame["engines"] == [{"position": 1, "egt_c": [500, None, 502]}]


def test_seconds_column_is_not_parsed_as_excel_days():
    dated = decode_table(
        "Tail,Date,Time (s),EGT1\n" + "".join(f"X,2025-03-04,3600{s},500\n" for s in range(3))
    )
    undated = decode_table("Tail,Time (s),Phase,EGT1\nX,36000,cruise,500")

    assert dated.messages[0]["time"] == "2025-03-04T10:00:00Z"
    assert "start = " in undated.rejects[0].reason


KEYS = st.tuples(st.sampled_from(["X-A", "X-B"]), st.integers(1, 28), st.integers(1, 4))
EGT_TENTHS = st.integers(-500, 9000) | st.sampled_from(["", "n/a", "hot", '"', "1e999"])


@given(st.dictionaries(KEYS, EGT_TENTHS, max_size=12), st.sampled_from([",.", ";,", "\t.", "|,"]))
def test_every_row_is_decoded_correctly_or_rejected(egts, marks):
    delimiter, decimal = marks
    content = io.StringIO()
    writer = csv.writer(content, delimiter=delimiter)
    writer.writerow(["Tail", "Date", "Phase", "Engine", "EGT"])
    for (tail, day, position), egt in egts.items():
        cell = egt if isinstance(egt, str) else str(egt / 10).replace(".", decimal)
        writer.writerow([tail, f"2025-02-{day:02}", "cruise", position, cell])

    reports, rejects, _ = decode_table(content.getvalue())

    actual = {
        (report["aircraft"], int(report["time"][8:10]), engine["position"]): engine.get("egt_c")
        for report in reports
        for engine in report["engines"]
    }
    valid_egts = {key: egt for key, egt in egts.items() if egt not in ("hot", '"', "1e999")}
    assert actual == {key: None if isinstance(egt, str) else egt / 10 for key, egt in valid_egts.items()}
    assert len(rejects) == len(egts) - len(valid_egts)
    assert [report["time"] for report in reports] == sorted(report["time"] for report in reports)


@given(st.integers(0, 11), st.text(max_size=30) | st.from_regex(r"[0-9:/. ,+\-TZaP]{1,25}", fullmatch=True))
def test_random_cell_does_not_affect_other_rows(column, random_text):
    cells = ROWS[0].replace("2025", "2024").split(",")
    cells[column] = random_text
    content = io.StringIO()
    csv.writer(content).writerows([HEADER.split(","), cells])

    reports = decode_table(content.getvalue() + "\n".join(ROWS), 'date_order = "day-first"').messages

    assert all(report in reports for report in REPORTS)
