"""Merging several files into one stream, independent of the argument order."""

import json
from datetime import UTC, datetime, timedelta
from itertools import batched, permutations

import pytest

from enginewatch.agent.config.input import InputSettings
from enginewatch.agent.readers import merging
from enginewatch.agent.readers.files import read_chunks
from tests.support.acars import encode_envelope, make_a320_cruise_text, split_into_blocks
from tests.support.decoding import decode_files


def format_time(day, second=0):
    return f"{datetime(2025, 3, 1, tzinfo=UTC) + timedelta(day, second):%FT%TZ}"


def make_report(day, *positions, egt_c=600.0, aircraft="X-ABCD"):
    engines = [{"position": position, "egt_c": egt_c + position} for position in positions or (1,)]
    return {"aircraft": aircraft, "time": format_time(day), "phase": "cruise", "engines": engines}


def make_event(name, day, after_day=None, aircraft="X-ABCD"):
    after = {} if after_day is None else {"after": format_time(after_day)}
    return {"maintenance": "wash", "aircraft": aircraft, "time": format_time(day), "id": name} | after


def list_days_and_events(messages):
    return [message.get("id") or int(message["time"][8:10]) - 1 for message in messages]


def read_messages(*paths):
    return [json.loads(line) for chunk in read_chunks(paths, InputSettings()) for line in chunk.lines]


@pytest.fixture
def write_lines(tmp_path):
    def write_lines(name, messages):
        (tmp_path / name).write_text("".join(json.dumps(message) + "\n" for message in messages))
        return tmp_path / name

    return write_lines


@pytest.mark.parametrize("max_open_file_count", [1, 32])
def test_files_merge_by_time_despite_outlier_date(write_lines, monkeypatch, max_open_file_count):
    monkeypatch.setattr(merging, "MAX_OPEN_FILE_COUNT", max_open_file_count)
    paths = [
        write_lines(f"{name}.jsonl", map(make_report, days))
        for name, days in {"a": (1, 25, 4, 7), "b": (2, 5, 8), "c": (0, 3, 6)}.items()
    ]

    for arguments in permutations(paths):
        assert list_days_and_events(read_messages(*arguments)) == [*range(9), 25]


def test_rows_of_each_engine_combine_and_rejects_keep_location(write_lines, tmp_path):
    table = tmp_path / "a.csv"
    rows = [f"X-ABCD,{format_time(day)},cruise,2,{egt}" for day, egt in enumerate((602, "hot", 602))]
    table.write_text("\n".join(["Tail,Time,Phase,Pos,EGT", *rows]))
    lines = write_lines("b.jsonl", [make_report(0), make_report(1), make_report(2, 9), make_report(2)])

    messages, rejects, _ = decode_files(table, lines)

    assert messages == [make_report(0, 1, 2), make_report(1), make_report(2, 1, 2)]
    assert sorted(reject.source for reject in rejects) == [f"{table}:3", f"{lines}:3"]


def test_duplicate_is_counted_and_conflict_is_kept(write_lines):
    conflict = make_report(0, 1, egt_c=900.0)
    contents = [make_report(0, 1), make_report(0, 2), make_report(0, 2), conflict]
    paths = [write_lines(f"{index}.jsonl", [report]) for index, report in enumerate(contents)]

    for arguments in (paths, paths[::-1]):
        messages, _, counts = decode_files(*arguments)
        assert (messages, counts) == ([make_report(0, 1, 2), conflict], {"report": 2, "repeat": 1})


@pytest.mark.parametrize(("slow_start_s", "fast_start_s"), [(0, 0), (0, 7), (7, 0)])
def test_frames_of_different_rates_combine_without_losing_or_inventing_samples(
    write_lines, slow_start_s, fast_start_s
):
    paths, expected = [], set()
    for name, rate_hz, start_s in (("egt_c", 1, slow_start_s), ("n1_pct", 8, fast_start_s)):
        times_s = [start_s + index / rate_hz for index in range(100 * rate_hz)]
        expected |= {(name, time_s, time_s) for time_s in times_s}
        frames = [
            make_report(0)
            | {"time": format_time(0, part[0]), "rate_hz": rate_hz, "altitude_ft": part}
            | {"engines": [{"position": 1, name: part}]}
            for part in batched(times_s, 50 * rate_hz, strict=True)
        ]
        paths.append(write_lines(f"{name}.jsonl", frames))

    samples = [
        {
            (name, offset_s + index / frame["rate_hz"], values[index])
            for name, values in frame["engines"][0].items()
            if name != "position"
        }
        for frame in read_messages(*paths)
        for offset_s in [
            (datetime.fromisoformat(frame["time"]) - datetime.fromisoformat(format_time(0))).total_seconds()
        ]
        for index in range(len(frame["altitude_ft"]))
    ]

    assert {reading for sample in samples for reading in sample if reading[2] is not None} == expected
    times_s = [min(sample)[1] for sample in samples]
    assert times_s == sorted(set(times_s))


@pytest.mark.parametrize("second_start_s", [0, 7])
def test_frames_of_each_engine_combine_sample_by_sample(write_lines, second_start_s):
    spans = {1: (0, 60), 2: (second_start_s, 45)}  # by position: the first sample, and the frame length
    paths = [
        write_lines(
            f"{position}.jsonl",
            [
                make_report(0)
                | {"time": format_time(0, start), "rate_hz": 1}
                | {"engines": [{"position": position, "egt_c": [*range(start, min(start + length, 200))]}]}
                for start in range(first, 200, length)
            ],
        )
        for position, (first, length) in spans.items()
    ]

    actual_samples = [
        (datetime.fromisoformat(frame["time"]) + timedelta(seconds=index), values)
        for frame in read_messages(*paths)
        for index, values in enumerate(zip(*(engine["egt_c"] for engine in frame["engines"]), strict=True))
    ]

    assert actual_samples == [
        (datetime.fromisoformat(format_time(0, second)), (second,) * (1 + (second >= second_start_s)))
        for second in range(200)
    ]


def test_acars_blocks_keep_order_when_receiver_clock_steps_back(write_lines):
    envelopes = [json.loads(encode_envelope(block)) for block in split_into_blocks(make_a320_cruise_text())]
    for index, message in enumerate(envelopes):
        message["timestamp"] = envelopes[0]["timestamp"] - index
    later_report = make_report(300)

    actual = read_messages(write_lines("a.jsonl", [later_report]), write_lines("b.jsonl", envelopes))

    assert actual == [*envelopes, later_report]


def test_events_are_inserted_without_reordering_single_data_file(write_lines, monkeypatch):
    reports = [make_report(day) for day in (1, 5, 2, 2, 28, 6, 7, 9, 10)]
    reports.insert(3, make_report(20, aircraft="Y-OTHER"))
    events = [
        make_event("first", 0),
        make_event("after-5", 0, after_day=5),
        make_event("after-late", 20, after_day=2),
        make_event("no-anchor", 0, after_day=8),
        make_event("back-dated", 3),
        make_event("no-data", 0, aircraft="Z-NONE"),
    ]
    expected = ["first", 1, 5, "after-5", 2, 20, 2, "after-late", 28, 6, 7, "no-anchor", "back-dated", 9, 10]
    data_path, events_path = write_lines("data.jsonl", reports), write_lines("events.jsonl", events)

    assert list_days_and_events(read_messages(events_path, data_path)) == [*expected, "no-data"]
    with events_path.open() as stdin:
        monkeypatch.setattr("sys.stdin", stdin)
        assert list_days_and_events(read_messages(data_path, "-")) == [*expected, "no-data"]


def test_decode_passes_events_through_merged_files(write_lines):
    paths = [
        write_lines("a.jsonl", [make_report(1), make_report(3), make_event("inline", 0), make_report(5)]),
        write_lines("b.jsonl", [make_report(2), make_report(4)]),
        write_lines("events.jsonl", [make_event("exported", 9, after_day=4), make_event("back-dated", 0)]),
    ]

    assert list_days_and_events(decode_files(*paths).messages) == [
        1,
        2,
        3,
        "inline",
        4,
        "exported",
        "back-dated",
        5,
    ]


def test_directory_is_read_recursively_without_hidden_files_and_output(write_lines, tmp_path):
    for name in ("2025", ".cache", "out"):
        (tmp_path / name).mkdir()
    for day, name in enumerate(("2025/b.jsonl", "a.jsonl", ".a.jsonl", ".cache/a.jsonl", "out/a.jsonl")):
        write_lines(name, [make_report(day)])
    (tmp_path / "2025/cycle").symlink_to(tmp_path)

    (chunk,) = read_chunks([tmp_path], InputSettings(), output_directory=tmp_path / "out")

    assert list_days_and_events(map(json.loads, chunk.lines)) == [0, 1]
