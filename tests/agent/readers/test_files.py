import gzip
import json
import os
import socket
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import given
from hypothesis import strategies as st

from enginewatch.agent.config.input import InputSettings
from enginewatch.agent.readers import json_lines, terminal
from enginewatch.agent.readers.files import read_chunks
from enginewatch.agent.readers.json_lines import read_json
from enginewatch.agent.readers.udp import open_listener
from enginewatch.errors import UserError
from enginewatch.processors.schema.input_limits import MAX_MESSAGE_BYTES
from tests.support.acars import encode_envelope, make_a320_cruise_text, split_into_blocks
from tests.support.decoding import decode_files

REPORTS = [
    {
        "aircraft": "X-ABCD",
        "time": f"2025-03-0{day}T09:00:00Z",
        "phase": "cruise",
        "engines": [{"position": 1}],
    }
    for day in (3, 1, 2)
]
LINES = [json.dumps(report).encode() for report in REPORTS]


@pytest.fixture
def write_file(tmp_path):
    def write_file(content, name="input.jsonl"):
        (tmp_path / name).write_bytes(content)
        return tmp_path / name

    return write_file


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (b"\xef\xbb\xbf" + b"\r\n\r\n".join(LINES), "windows.jsonl"),
        (gzip.compress(b"\n".join(LINES)), "packed.log"),
        (json.dumps(REPORTS, indent=2).encode(), "list.json"),
        (json.dumps(REPORTS).encode(), "no-suffix"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_json_variants_preserve_message_order(write_file, content, name):
    assert decode_files(write_file(content, name))[:2] == (REPORTS, [])


def test_reject_source_has_file_and_line(write_file):
    path = write_file(b"\n".join([b"{", b"", LINES[0], b"oops"]))

    assert [reject.source for reject in decode_files(path).rejects] == [f"{path}:1", f"{path}:4"]


def test_missing_file_raises_before_reading(write_file, tmp_path):
    with pytest.raises(UserError, match=r"absent\.csv: No such file"):
        read_chunks([write_file(LINES[0]), tmp_path / "absent.csv"], InputSettings())


def test_truncated_gzip_yields_lines_before_error(write_file):
    chunks = read_chunks([write_file(gzip.compress(b"\n".join(LINES) + b"\n")[:-8])], InputSettings())

    assert next(chunks).lines == LINES
    with pytest.raises(UserError, match="truncated"):
        next(chunks)


def test_oversized_line_is_truncated_and_next_line_is_read(monkeypatch):
    monkeypatch.setattr(json_lines, "MAX_LINE_BYTES", 2 * MAX_MESSAGE_BYTES)
    blocks = iter([b"x" * MAX_MESSAGE_BYTES] * 20 + [b"\n" + LINES[0]])

    lines = [line for chunk in read_json("test", blocks) for line in chunk.lines]

    assert lines == [b"x" * (MAX_MESSAGE_BYTES + 1), LINES[0]]


def test_oversized_frame_is_split_with_sample_times_preserved(write_file):
    egt_c = [600 + sample / 7 for sample in range(40_000)]
    frame = REPORTS[0] | {"rate_hz": 8, "engines": [{"position": 2, "egt_c": egt_c, "cycles": 5}]}

    frames, rejects, _ = decode_files(write_file(json.dumps(frame).encode()))

    assert rejects == []
    assert [sample for segment in frames for sample in segment["engines"][0]["egt_c"]] == egt_c
    elapsed = datetime.fromisoformat(frames[-1]["time"]) - datetime.fromisoformat(frame["time"])
    assert elapsed.total_seconds() * 8 == egt_c.index(frames[-1]["engines"][0]["egt_c"][0])


def test_pipe_yields_each_line_without_buffering(monkeypatch):
    read_descriptor, write_descriptor = os.pipe()
    with os.fdopen(read_descriptor) as stdin, os.fdopen(write_descriptor, "wb", buffering=0) as feed:
        monkeypatch.setattr("sys.stdin", stdin)
        chunks = read_chunks(["-"], InputSettings())
        for line in LINES:
            feed.write(line + b"\n")
            assert next(chunks).lines == [line]


def test_progress_is_shown_only_after_initial_delay(write_file, monkeypatch, capsys):
    path = write_file(b"\n".join(LINES) + b"\n")
    decode_files(path)
    assert capsys.readouterr().err == ""

    monkeypatch.setattr(terminal, "INITIAL_DELAY_S", 0)
    decode_files(path)

    assert capsys.readouterr().err == f"{path}: 3 lines so far (100%)\n"


def test_deduplication_merges_supplements_and_preserves_order(write_file):
    envelopes = [encode_envelope(block) for block in split_into_blocks(make_a320_cruise_text())]
    path = write_file(b"\n".join([*envelopes[:2], LINES[0], envelopes[2], LINES[0]]))

    from_acars, from_json = decode_files(path).messages

    assert (from_acars["engines"][0]["oil_temp_c"], from_json) == (88, REPORTS[0])
    assert decode_files(path, path).messages == [from_json, from_acars]


@given(st.lists(st.binary(max_size=12).map(lambda line: b"x" + line.replace(b"\n", b""))), st.integers(1, 30))
def test_line_splitting_is_independent_of_block_size(lines, size):
    content = b"\n".join(lines)

    chunks = read_json("test", (content[start : start + size] for start in range(0, len(content), size)))

    numbered = [pair for chunk in chunks for pair in zip(chunk.line_numbers, chunk.lines, strict=True)]
    assert numbered == list(enumerate(lines, 1))


@given(
    st.sampled_from([b"", b"PAR1", b"PK\x03\x04", b"MATLAB", b"\x1f\x8b", b"time,egt1\n", b"[{"]), st.binary()
)
def test_random_bytes_yield_no_message_or_one_line_error(start, random_bytes):
    with TemporaryDirectory() as directory:
        (path := Path(directory, "junk")).write_bytes(start + random_bytes)
        try:
            outcome = decode_files(path).messages
        except UserError as error:
            outcome = str(error).splitlines()[1:]

    assert outcome == []


@pytest.fixture
def bound_socket():
    with socket.socket(type=socket.SOCK_DGRAM) as udp_socket:
        udp_socket.bind(("127.0.0.1", 0))
        yield udp_socket


def test_udp_listener_defaults_to_loopback(bound_socket):
    address = bound_socket.getsockname()
    bound_socket.close()
    chunks = open_listener(str(address[1]))

    with socket.socket(type=socket.SOCK_DGRAM) as sender:
        sender.sendto(LINES[0] + b"\n" + LINES[1] + b"\n", address)
        first = next(chunks)
        sender.sendto(LINES[2], address)
        second = next(chunks)
    chunks.close()

    assert (first.lines + second.lines, second.line_numbers) == (LINES, [3])
    assert first.source == f"udp:127.0.0.1:{address[1]}"


def test_udp_listener_error_names_invalid_or_bound_address(bound_socket):
    for address in (str(bound_socket.getsockname()[1]), "127.0.0.1", "99999"):
        with pytest.raises(UserError, match=f"Cannot listen on {address}"):
            open_listener(address)
