import json
import math

import pytest

from tests.support.decoding import decode_files

ENGINE = {"position": 1, "serial": "700101", "egt_c": 610.5}
REPORT = {"aircraft": "9001", "time": "2025-06-09T14:30:05Z", "phase": "takeoff", "report": "04"}
LOOSE_REPORT = {
    "aircraft": 9001,
    "time": 1749479405000,
    "phase": "Take-off",
    "report": 4,
    "mach": math.nan,
} | {"engines": [{"position": 1.0, "serial": 700101.0, "egt_c": "610.5", "n1_pct": math.nan}]}


@pytest.mark.parametrize("content", [json.dumps(LOOSE_REPORT), json.dumps([LOOSE_REPORT], indent=2)])
def test_loose_notation_decodes_like_strict_notation(tmp_path, content):
    (tmp_path / "a.json").write_text(content)

    assert decode_files(tmp_path / "a.json")[:2] == ([REPORT | {"engines": [ENGINE]}], [])


def test_nan_in_long_frame_is_missing_and_nan_in_text_is_kept(tmp_path):
    engines = [{"position": 1, "egt_c": [600, math.nan] * 1000}]
    (tmp_path / "a.jsonl").write_text(
        json.dumps(REPORT | {"flight": "NaN", "rate_hz": 1, "engines": engines})
    )

    frames = decode_files(tmp_path / "a.jsonl").messages

    assert [value for frame in frames for value in frame["engines"][0]["egt_c"]] == [600, None] * 1000
    assert frames[0]["flight"] == "NaN"


def test_loose_messages_merge_by_time(tmp_path):
    event = {"maintenance": "wash", "aircraft": 9001, "time": "2025-06-09T15:00:00Z", "serial": 700101}
    (tmp_path / "a.jsonl").write_text(json.dumps(event))
    (tmp_path / "b.jsonl").write_text(json.dumps(LOOSE_REPORT))

    report, wash = decode_files(tmp_path).messages

    assert (report["engines"], wash["serial"]) == ([ENGINE], "700101")


@pytest.mark.parametrize(
    "changes", [{"position": 1.5}, {"position": True}, {"serial": 7.5}, {"egt_c": math.inf}]
)
def test_ambiguous_value_is_rejected(tmp_path, changes):
    (tmp_path / "a.jsonl").write_text(json.dumps(REPORT | {"engines": [ENGINE | changes]}))

    messages, rejects, _ = decode_files(tmp_path / "a.jsonl")

    assert (messages, len(rejects)) == ([], 1)
