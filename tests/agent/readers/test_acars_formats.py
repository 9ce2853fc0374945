import json
import os
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from tests.support.acars import (
    RECEPTION_TIME,
    REGISTRATION,
    encode_envelope,
    make_a320_cruise_text,
    make_a330_cruise_text,
    make_single_block,
    split_into_blocks,
)
from tests.support.decoding import decode_files, decode_table

TEXT = make_a320_cruise_text()
START = "start = 2025-01-01"


def decode_text(content, mapping="", name="feed.log"):
    return decode_table(content, mapping, name)


def decode_documents(documents):
    return decode_text("\n".join(map(json.dumps, documents)), name="feed.jsonl")


def list_readings(messages):
    return [(report["aircraft"], report["time"], report["engines"]) for report in messages]


def decode_expected(text=TEXT):
    """Return the readings of `text` in a provider's envelope."""
    messages = decode_text(encode_envelope(make_single_block(text)).decode(), name="a.jsonl").messages
    assert len(messages) == 1
    return list_readings(messages)


def make_documents(block):
    """Return the envelope of `block` for each program."""
    number, time_s = block.number + "ABCDEF"[block.sequence], block.time.timestamp()
    iso_time = block.time.isoformat()
    common = {"tail": block.aircraft, "label": "H1", "block_id": "4"}
    headed_text = f"{number}XX0101#DFB{block.text}"
    return {
        "xng": {"mode": "vdl2", "timestamp": iso_time.replace("+00:00", ".123456789Z")}
        | {
            "body": common
            | {"type": "acars", "msg_num": number, "text": block.text, "more_to_come": block.more}
        },
        "SatDump": {
            "msg_name": "ACARS",
            "timestamp": time_s,
            "plane_reg": f".{block.aircraft}",
            "bi": ord("4"),
        }
        | {"label": "H1", "message": headed_text, "more_to_come": block.more},
        "airframes.io": common
        | {"timestamp": iso_time, "message_number": number, "block_end": False, "text": f"#DFB{block.text}"}
        | {"flight": {"id": 7}},
        "JAERO dump": {"t": {"sec": int(time_s), "usec": 0}}
        | {"isu": {"acars": {"reg": block.aircraft, "label": "H1", "blk_id": "4", "msg_text": headed_text}}},
        "JAERO": {
            "TIME": time_s,
            "AESID": "000001",
            "REG": block.aircraft,
            "BI": "4",
            "MESSAGE": headed_text,
        },
        "Iridium": {
            "acars": common
            | {"timestamp": iso_time[:19], "errors": 0, "message_number": number, "text": block.text}
            | {"block_end": not block.more}
        },
        "ACARS Hub": common
        | {"msg_time": str(int(time_s)), "msgno": number, "msg_text": block.text, "flight": ""},
    }


PROGRAMS = list(make_documents(split_into_blocks(TEXT)[0]))


@pytest.mark.parametrize("program", PROGRAMS)
def test_blocks_in_each_envelope_join_into_one_report(program):
    messages, rejects, _ = decode_documents(
        make_documents(block)[program] for block in split_into_blocks(TEXT)
    )

    assert (list_readings(messages), rejects) == (decode_expected(), [])


def test_blocks_that_receiver_concatenated_lose_their_headings():
    documents = [make_documents(block)["JAERO"] for block in split_into_blocks(TEXT)]
    joined = documents[0] | {"MESSAGE": "".join(document["MESSAGE"] for document in documents)}

    assert list_readings(decode_documents([joined]).messages) == decode_expected()


@pytest.mark.parametrize(
    ("program", "changes", "outcome"),
    [
        ("xng", {"decode": {"crc_ok": False}}, "damaged_frame"),
        ("xng", {"body": {"type": "ais"}}, "no_text"),
        ("SatDump", {"bi": ord("K")}, "uplink"),
        ("JAERO", {"LABEL": "Q0"}, "other_label"),
        ("ACARS Hub", {"msgno": "7F"}, "incomplete"),
    ],
)
def test_other_traffic_in_each_envelope_is_counted(program, changes, outcome):
    assert decode_documents([make_documents(split_into_blocks(TEXT)[0])[program] | changes]).counts == {
        outcome: 1
    }


@pytest.mark.parametrize(
    "document",
    [
        {"timestamp": 1749479460, "payload": {"tail": REGISTRATION, "text": TEXT}},
        {"timestamp": 1749479460, "label": "H1", "tail": REGISTRATION, "content": TEXT},
        {"timestamp": 1749479460, "registration": REGISTRATION, "text": TEXT},
        {"received": 1749479460, "text": TEXT},
    ],
)
def test_unrecognised_envelope_is_rejected_with_its_keys(document):
    _, (reject,), counts = decode_documents([document])

    assert (reject.code, counts) == ("unknown_kind", {})
    assert ", ".join(document) in reject.reason


def test_layout_directory_adds_envelope(tmp_path):
    (tmp_path / "layouts").mkdir()
    (tmp_path / "layouts/feed.toml").write_text(
        '[[envelopes]]\nname = "Ours"\nrecognised_by = ["payload"]\ntime = "received"\nwithin = "payload"\n'
        'tail = "registration"\nnumber = "msn"'
    )
    paths = []
    for block in split_into_blocks(TEXT):  # The files' names are in reverse time order.
        payload = {"registration": REGISTRATION, "text": block.text, "msn": "D10" + "ABC"[block.sequence]}
        paths.append(tmp_path / f"{9 - block.sequence}.jsonl")
        paths[-1].write_text(json.dumps({"received": block.time.timestamp(), "payload": payload}))

    assert list_readings(decode_files(*paths, layouts=tmp_path / "layouts").messages) == decode_expected()


@pytest.mark.parametrize(
    ("program", "interval_s", "report_count"),
    [("dumpvdl2", 660, 1), ("dumpvdl2", 661, 0), ("dumphfdl", 1260, 1), ("dumphfdl", 1261, 0)],
)
def test_reassembly_timeout_depends_on_link(program, interval_s, report_count):
    blocks = [
        replace(block, time=RECEPTION_TIME + timedelta(seconds=interval_s * block.sequence))
        for block in split_into_blocks(TEXT)
    ]

    messages = decode_documents(json.loads(encode_envelope(block, program)) for block in blocks).messages

    assert list_readings(messages) == decode_expected() * report_count


def format_jaero_entry(text, label="H1", is_one_line=False):
    heading = f"14:31:00 09-06-25 UTC AES:000001 GES:90 2 .{REGISTRATION} ! {label} 3"
    lines = text.replace("\r", "").removesuffix("\n")
    if is_one_line:
        return f"{heading} {lines.replace('\n', '●')}\r\n"
    return f"{heading} Airbus Flight XX101\n\n\t{lines.replace('\n', '\n\t')}\n\n\tDecoded by JAERO\n\n"


def format_type_b(text, style="ARINC", identifier="DFD", day_and_time="091431"):
    body = f"FI XX101/AN {REGISTRATION}\r\nDT ZZZ ZZA1 {day_and_time} D10A\r\n-  {text}\r\n"
    address = f"QU ZZZOPXX\r\n.ZZZXCXA {day_and_time}\r\n"
    return {
        "ARINC": f"\r\n\x01{address}\x02{identifier}\r\n{body}\x03",
        "plain": f"{address}{identifier}\r\n{body}\r\n",
        "teletype": f"ZCZC 001\r\n{address}{identifier}\r\n{body}NNNN\r\n",
        "SITATEX": "=HEADER\r\nRCV,2025/06/09 14:32\r\n=PRIORITY\r\nQU\r\n"
        "=DESTINATION TYPE B\r\nSTX,ZZZOPXX\r\n"
        f"=ORIGIN\r\nZZZXCXA\r\n=SMI\r\n{identifier}\r\n=TEXT\r\n{body}",
    }[style]


@pytest.mark.parametrize("is_one_line", [False, True])
@pytest.mark.parametrize("text", [TEXT, make_a330_cruise_text()], ids=["A320", "A330"])
def test_jaero_log_decodes_like_envelope(text, is_one_line):
    log = format_jaero_entry("WX", "5Z") + "garbage\n" + format_jaero_entry(text, is_one_line=is_one_line)

    messages, (reject,), counts = decode_text(log)

    assert (list_readings(messages), counts) == (decode_expected(text), {"report": 1, "other_label": 1})
    assert reject.source.endswith(":7")


@pytest.mark.parametrize("style", ["ARINC", "plain", "teletype", "SITATEX"])
@pytest.mark.parametrize("text", [TEXT, make_a330_cruise_text()], ids=["A320", "A330"])
def test_type_b_file_decodes_like_envelope(text, style):
    content = format_type_b("ETA 1500", style, "M12") + format_type_b(text, style) * 2

    messages, rejects, counts = decode_text(content, START, "feed.rcv" if style == "SITATEX" else "feed.txt")

    assert (list_readings(messages), rejects) == (decode_expected(text), [])
    assert counts == {"other_label": 1, "report": 1, "repeat": 1}


@pytest.mark.parametrize(
    ("name", "mapping", "date", "day_and_time", "expected_date"),
    [
        ("feed.rcv", "", "JUN09", "091431", "2023-06-09"),
        ("feed.rcv", "", "DEC31", "010002", "2023-12-31"),
        ("feed-20210601.rcv", "", "JUN09", "091431", "2021-06-09"),
        ("feed.rcv", "start = 2022-01-01", "NOV30", "301431", "2022-11-30"),
        ("feed.rcv", "start = 2022-12-20", "JAN02", "021431", "2023-01-02"),
    ],
)
def test_type_b_year_comes_from_start_or_file_date(
    tmp_path, name, mapping, date, day_and_time, expected_date
):
    (tmp_path / name).write_text(format_type_b(make_a320_cruise_text(date=date), day_and_time=day_and_time))
    os.utime(tmp_path / name, (0, datetime(2024, 2, 20, tzinfo=UTC).timestamp()))
    (tmp_path / "mapping.toml").write_text(mapping)

    (report,) = decode_files(tmp_path / name, mapping=tmp_path / "mapping.toml").messages

    assert report["time"] == f"{expected_date}T14:30:05Z"


@given(
    st.sampled_from([format_jaero_entry, format_type_b]),
    st.lists(
        st.tuples(st.integers(0, 600), st.sampled_from("v`~\x00\x01\x03é\n"), st.booleans()), max_size=3
    ),
)
def test_damaged_log_entry_invents_no_value_and_loses_no_neighbour(format_entry, corruptions):
    first, entry, last = (format_entry(make_a320_cruise_text(time=f"14300{second}")) for second in range(3))
    for index, character, is_truncated in corruptions:
        entry = entry[:index] + character + ("\n" if is_truncated else entry[index:])

    messages, rejects, counts = decode_text(f"{first}\n{entry}\n{last}", START)

    ((_, _, expected_engines),) = decode_expected()
    assert {"2025-06-09T14:30:00Z", "2025-06-09T14:30:02Z"} <= {report["time"] for report in messages}
    for report in messages:
        for engine, expected in zip(report["engines"], expected_engines, strict=True):
            assert engine.items() <= expected.items()
    assert counts.total() + len(rejects) >= 2 + ("AES" in entry or "QU" in entry)


JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["sec", "acars", "text"]), inner)
    ),
    max_leaves=3,
)


@given(st.sampled_from(PROGRAMS), st.data())
def test_envelope_with_random_value_is_counted_or_rejected(program, data):
    document = make_documents(split_into_blocks(TEXT, size=len(TEXT))[0])[program]
    part = document
    while isinstance(part[key := data.draw(st.sampled_from(list(part)))], dict) and data.draw(st.booleans()):
        part = part[key]
    part[key] = data.draw(JSON_VALUES)

    messages, rejects, counts = decode_documents([document])

    assert counts.total() + len(rejects) == 1
    assert all(report["engines"] == decode_expected()[0][2] for report in messages)
