import json
from datetime import UTC, date, datetime, timedelta

import openpyxl
import pytest

from enginewatch.agent.evaluation.scoring import Event
from enginewatch.agent.readers.events import read_events
from enginewatch.agent.readers.mapping import TableMapping
from enginewatch.errors import UserError

HEADER = "aircraft,position,event,start,deadline\n"


def make_march_date(day):
    return datetime(2026, 3, day, tzinfo=UTC)


EXPECTED = [
    Event("F-ONE", 2, "bleed_leak", make_march_date(20), make_march_date(25)),
    Event("F-ONE", None, "wash", make_march_date(2), make_march_date(9)),
]


@pytest.fixture
def read_events_text(tmp_path):
    def read_text(text, **mapping):
        (tmp_path / "events.csv").write_text(text, encoding="utf-8")
        return read_events(tmp_path / "events.csv", TableMapping(**mapping), timedelta(days=7))

    return read_text


@pytest.mark.parametrize(
    "text",
    [
        HEADER
        + "F-ONE,2,bleed_leak,2026-03-20T01:00:00+01:00,2026-03-25T00:00:00Z\nF-ONE,,wash,2026-03-02\n",
        "\ufeffFindings\r\n\r\nEvent;Tail;Engine;Start;Deadline;Note\r\n"
        "Bleed leak;F-ONE;2,0;20.03.2026;25.03.2026;duct\r\n;;;;;\r\nWASH; F-ONE ;both;02.03.2026;n/a;\r\n",
        2 * (HEADER + "F-ONE,2,bleed_leak,2026-03-20,2026-03-25\nF-ONE,,wash,2026-03-02,\n"),
        HEADER + "F-ONE,2,Bleed leak.,2026-03-20,2026-03-25\nF-ONE,,wash\0,2026-03-02,\n",
    ],
    ids=["plain", "spreadsheet_export", "duplicated", "trailing_characters"],
)
def test_read_events_accepts_csv_variants(read_events_text, text):
    assert read_events_text(text) == EXPECTED


def test_read_events_accepts_workbook(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(HEADER.strip().split(","))
    workbook.active.append(["F-ONE", 2, "bleed_leak", date(2026, 3, 20), date(2026, 3, 25)])
    workbook.active.append(["F-ONE", None, "wash", date(2026, 3, 2)])
    workbook.save(tmp_path / "events.xlsx")

    assert read_events(tmp_path / "events.xlsx", TableMapping(), timedelta(days=7)) == EXPECTED


def test_read_events_requires_date_order_for_ambiguous_date(read_events_text):
    text = "aircraft,position,event,start\nF-ONE,,wash,02/03/2026\n"

    with pytest.raises(UserError, match="date_order"):
        read_events_text(text)
    assert read_events_text(text, date_order="day-first") == EXPECTED[1:]


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("", "no header"),
        ("aircraft,event,start\nF-ONE,wash,2026-03-02\n", "no header"),
        (HEADER + "F-ONE,7,wash,2026-03-02,\n", "row 2: the position is '7'"),
        (HEADER + "F-ONE,#REF!,wash,2026-03-02,\n", "row 2: the position is .* '#REF!'"),
        (HEADER + "F-ONE,1,wash,soon,\n", "row 2: the start is 'soon'"),
        (HEADER + "F-ONE,1,,2026-03-02,\n", "row 2: the event is empty"),
        (HEADER + "F-ONE,1,wash,2026-03-02,2026-03-01\n", "row 2: the deadline is before the start"),
        (HEADER + 'F-ONE,1,"wash,2026-03-02,\n', "row 2: .* quotation mark"),
    ],
)
def test_read_events_error_names_file_and_row(read_events_text, text, expected_message):
    with pytest.raises(UserError, match=f"events.csv: .*{expected_message}"):
        read_events_text(text)


def make_finding_event(component, start_day, time_basis, serial=None):
    return Event(
        "F-ONE", 1, component, make_march_date(start_day), make_march_date(21), component, serial, time_basis
    )


def test_read_events_reads_coded_findings_from_table(read_events_text):
    events = read_events_text(
        "aircraft,position,event,start,component,serial,alert,alert time\n"
        "F-ONE,1,Finding,2026-03-19,LPT,,A1,\n"
        "F-ONE,1,Inspection,2026-03-20,HPT,700101.0,A1,2026-03-10\n"
        "F-ONE,1,NFF,2026-03-20,,,,\n"
        "F-ONE,1,repair,2026-03-20,Oil leak,,,\n"
    )

    assert events == [
        Event("F-ONE", 1, "repair", make_march_date(20), make_march_date(27), "oil_leak"),
        make_finding_event("hpt", 10, "alert", "700101"),
        make_finding_event("no_fault_found", 20, "finding"),
        make_finding_event("oil_leak", 20, "finding"),
    ]


def test_read_events_reads_export_without_voided_and_uncoded_closures(tmp_path):
    common = {"aircraft": "F-ONE", "position": 1, "time": "2026-03-20T00:00:00Z"}
    lines = [
        {"maintenance": "finding", "id": "1", "alert": "A1", "component": "lpt"},
        {"maintenance": "void", "voids": "1", "alert": "A1"},
        {"maintenance": "finding", "alert": "A2"},
        {
            "maintenance": "inspection",
            "alert": "A3",
            "component": "hpt",
            "alert_time": "2026-03-10T00:00:00Z",
        },
        {"maintenance": "wash"},
    ]
    (path := tmp_path / "maintenance.jsonl").write_text(
        "".join(f"{json.dumps(common | line)}\n" for line in lines)
    )

    assert read_events(path, TableMapping(), timedelta(days=7)) == [
        Event("F-ONE", 1, "wash", make_march_date(20), make_march_date(27)),
        make_finding_event("hpt", 10, "alert"),
    ]


def test_read_events_rejects_invalid_export_line(tmp_path):
    (path := tmp_path / "maintenance.jsonl").write_text('\n{"maintenance": "finding", "aircraft": "F-ONE"}\n')

    with pytest.raises(UserError, match=r"line 2: .*time"):
        read_events(path, TableMapping(), timedelta(days=7))


def test_oil_uplift_is_not_a_fault(read_events_text):
    assert (
        read_events_text(HEADER + "F-ONE,2,Oil uplift,2026-03-01\nF-ONE,,wash,2026-03-02\n") == EXPECTED[1:]
    )
