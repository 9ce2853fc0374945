"""A table is parsed, sorted and merged in blocks. No result may depend on where a block ends."""

import csv
import random
from datetime import UTC, datetime, timedelta
from itertools import accumulate
from unittest.mock import Mock

import pytest

from enginewatch.agent.readers.mapping import TableMapping
from enginewatch.agent.readers.tables import rows, sheets, sorting
from enginewatch.agent.readers.tables.clock import RowClock
from enginewatch.agent.readers.tables.column_blocks import ColumnBlock
from tests.support.decoding import decode_table

START = datetime(2025, 3, 4, tzinfo=UTC)


@pytest.fixture(params=[5, 16], autouse=True)
def small_blocks(request, monkeypatch):
    monkeypatch.setattr(rows, "BLOCK_ROW_COUNT", request.param)
    monkeypatch.setattr(sheets, "ROW_BLOCK_CHARACTERS", 5 * request.param)
    monkeypatch.setattr(sheets, "COLUMN_BLOCK_CHARACTERS", 20 * request.param)
    monkeypatch.setattr(sorting, "RUN_BYTES", 400 * request.param)
    monkeypatch.setattr(sorting, "MIN_PAGE_ROW_COUNT", 3)
    monkeypatch.setattr(sorting, "OUTPUT_ROW_COUNT", request.param + 2)


def list_rejects(result):
    return [(reject.source.rpartition(":")[2], reject.reason, reject.message) for reject in result.rejects]


def list_readings(reports):
    return [
        (report["aircraft"], datetime.fromisoformat(report["time"]), [e["egt_c"] for e in report["engines"]])
        for report in reports
    ]


def test_shuffled_engine_rows_become_reports_in_time_order():
    expected = [
        (aircraft, START + timedelta(hours=hour), [600 + hour, 650 + hour])
        for hour in range(40)
        for aircraft in ("X-A", "X-B")
    ]
    lines = [
        f"{aircraft},{time},cruise,{position},{egt_c}"
        for aircraft, time, egts_c in expected
        for position, egt_c in enumerate(egts_c, 1)
    ]
    random.Random(0).shuffle(lines)
    lines.insert(97, f"X-A,{START},cruise,1,hot")

    reports, rejects, _ = decode_table("\n".join(["Tail,Time,Phase,Pos,EGT", *lines]))

    assert list_readings(reports) == expected
    assert [(reject.source[-3:], reject.reason) for reject in rejects] == [
        (":99", "EGT is 'hot', not a number")
    ]


def test_merged_cells_continue_into_next_block():
    expected = [("X-A", START + timedelta(hours=hour), [600 + hour, 650, 700]) for hour in range(20)]
    lines = [f"X-A,{time},cruise,1,{egts_c[0]}\n,,,2,650\n,,,3,700" for _, time, egts_c in expected]

    reports, rejects, _ = decode_table("\n".join(["Tail,Time,Phase,Pos,EGT", *lines]))

    assert (list_readings(reports), rejects) == (expected, [])


def test_recording_keeps_frames_and_real_words_across_blocks():
    # The ramps reach the word 1023 as a real reading; elsewhere it is an invalid word.
    egts_c = [1000, 1010, 1020, 1023, 1023, 1015, 800, 600, 600, None, 600, 600, 800] * 20
    lines = [
        f"X-A,{START + timedelta(seconds=index // 2)},{egt_c or 1023},{index}"
        for index, egt_c in enumerate(egts_c)
    ]

    frames, rejects, _ = decode_table("\n".join(["Tail,Time,EGT 1,FF (kg/h) 1", *lines]))

    assert rejects == []
    assert [(frame["time"][-9:], frame["rate_hz"]) for frame in frames] == [
        (f"00:0{minute}:00Z", 2) for minute in range(3)
    ]
    assert [egt_c for frame in frames for egt_c in frame["engines"][0]["egt_c"]] == egts_c


@pytest.mark.parametrize("seed", range(8))
def test_csv_rows_equal_those_of_csv_module(tmp_path, seed):
    rng = random.Random(seed)
    unusual_cells = ["", " 1", '"a,b"', '"a\nb"', '"a""b"', ' "a"', "a\x0cb", "1 "]
    lines = [
        ",".join(
            rng.choice(unusual_cells) if rng.random() < 0.05 else "1.5"
            for _ in range(rng.choice([0, *[3] * 20]))
        )
        + rng.choice(["\n", "\r\n"])
        for _ in range(60)
    ]
    (path := tmp_path / "table.csv").write_text("".join(lines), newline="")

    actual = list(sheets.open_csv_sheets(path, TableMapping())[0].iter_rows())

    first_line_numbers = accumulate((line.count("\n") for line in lines[:-1]), initial=1)
    assert actual == list(zip(first_line_numbers, csv.reader(lines, skipinitialspace=True), strict=True))


@pytest.mark.parametrize(
    "unusual_time",
    ["2025-03-04 23:59:60", "2025-02-30 00:00:00", "2025-03-04 24:00:00", "2025-03-04 1:2:3456"],
)
@pytest.mark.parametrize("notation", ["%F %T", "%FT%TZ", "%F %T.%f"])
def test_column_of_iso_times_equals_times_parsed_singly(monkeypatch, notation, unusual_time):
    times = [f"{START + index * timedelta(hours=7, microseconds=250):{notation}}" for index in range(40)]
    times[35] = unusual_time
    text = "Tail,Time,Phase,Position,EGT\n" + "".join(f"X-A,{time},cruise,1,600\n" for time in times)

    actual = decode_table(text).messages
    monkeypatch.setattr(RowClock, "parse_iso_columns", lambda *_: None)

    assert actual == decode_table(text).messages
    assert len(actual) >= 39


@pytest.mark.parametrize("notation", ["%F %T", "%d.%m.%Y %H:%M"])
@pytest.mark.parametrize("seed", range(3))
def test_blocks_split_by_arrow_equal_rows_split_singly(monkeypatch, seed, notation):
    rng = random.Random(seed)
    unusual_lines = ["", ",,,,,", "X-A,,,2,601,", "X-A,1", 'X-A,"open', "X-A,now,cruise,1,600,", "\ufeffTail"]
    lines = ["Tail,Time,Phase,Position,EGT,Remark"]
    for index in range(150):
        egt_c = rng.choice(["600", " 601.5", "", "hot", "-9999", "\uff16\uff110"])
        lines.append(f"X-A,{START + timedelta(days=10 + index):{notation}},cruise,1,{egt_c}, é")
        lines += [rng.choice(unusual_lines)] * (rng.random() < 0.1)
    text = "".join(line + rng.choice(["\n", "\r\n"]) for line in lines)
    get_column = Mock(wraps=ColumnBlock.get_column)
    monkeypatch.setattr(ColumnBlock, "get_column", lambda *arguments: get_column(*arguments))

    actual = decode_table(text)
    monkeypatch.setattr(ColumnBlock, "parse_text", lambda *_: None)
    expected = decode_table(text)

    assert get_column.called
    assert actual.messages == expected.messages
    assert list_rejects(actual) == list_rejects(expected) != []
