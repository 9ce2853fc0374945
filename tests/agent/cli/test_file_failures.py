"""Unreadable input and interrupted runs lose neither the other input nor earlier output."""

import gzip
import json
import signal
import subprocess
import sys
from unittest.mock import Mock

import msgspec
import numpy as np
import pytest

from enginewatch.agent.cli import inputs, offline, simulate
from enginewatch.agent.readers.chunks import Chunk
from enginewatch.errors import UserError
from enginewatch.models.bundle import BUILT_IN_DIRECTORY, load_bundle, load_bundles, save_bundle
from enginewatch.staging import STAGING_NAME
from tests.support.monitoring import make_healthy_reports

encode_lines = msgspec.json.Encoder().encode_lines


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.fixture
def input_directory(tmp_path):
    (directory := tmp_path / "input").mkdir()
    (directory / "a.mat").write_bytes(b"MATLAB 5.0, truncated")
    (directory / "b.jsonl").write_bytes(encode_lines(make_healthy_reports(5)))
    return directory


@pytest.fixture
def earlier_results(tmp_path):
    (directory := tmp_path / "out").mkdir()
    for name in ("scores.jsonl", "alerts.jsonl", "report.html", "desk.sqlite"):
        (directory / name).write_text("earlier")
    return directory


@pytest.fixture
def bundle():
    return load_bundle(BUILT_IN_DIRECTORY / "CFM56-5B")


def test_replay_writes_readable_files_and_then_fails(input_directory, earlier_results):
    with pytest.raises(UserError, match=r"1 of 2 .*a\.mat"):
        offline.replay_files([input_directory], earlier_results)

    assert len((earlier_results / "scores.jsonl").read_text().splitlines()) == 10
    assert (earlier_results / "desk.sqlite").read_text() == "earlier"


@pytest.mark.parametrize(
    ("command", "marker", "count"), [(inputs.decode_files, "{", 15), (inputs.check_coverage, "Data", 2)]
)
def test_decode_and_check_print_readable_files_and_then_fail(input_directory, capsys, command, marker, count):
    with pytest.raises(UserError, match="1 of 2"):
        command([input_directory])

    assert capsys.readouterr().out.count(marker) == count


def test_train_saves_bundle_from_readable_files_and_then_fails(input_directory, tmp_path):
    reports = [
        report
        for seed in range(4)
        for report in make_healthy_reports(60, seed=seed, aircraft=f"X-{seed}", engine_type="XYZ")
    ]
    (input_directory / "b.jsonl").write_bytes(encode_lines(reports))
    (input_directory / "c.jsonl").write_text(
        '{"maintenance": "wash", "aircraft": "X-0", "time": "2025-03-05T00:00:00Z"}'
    )

    with pytest.raises(UserError, match="1 of 3"):
        offline.train_models([input_directory], tmp_path / "models", baseline="physical")

    assert list(load_bundles(tmp_path / "models")) == ["XYZ"]


@pytest.mark.parametrize(
    "content",
    [b"MATLAB", b"not JSON", gzip.compress(encode_lines(make_healthy_reports(5)))[:-8]],
    ids=["mat", "text", "gzip"],
)
def test_replay_without_readable_file_keeps_earlier_results(tmp_path, earlier_results, content):
    expected = read_files(earlier_results)
    (tmp_path / "input").write_bytes(content)

    with pytest.raises(UserError):
        offline.replay_files([tmp_path / "input"], earlier_results)

    assert read_files(earlier_results) == expected


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_interrupted_replay_keeps_earlier_results(earlier_results, input_directory, signal_number):
    expected = read_files(earlier_results)
    command = [sys.executable, "-m", "enginewatch", "replay", "-", "--out", earlier_results]
    # A shell's background job inherits an ignored SIGINT.
    with subprocess.Popen(["env", "--default-signal=INT", *command], stdin=subprocess.PIPE) as process:
        process.stdin.write(
            encode_lines(make_healthy_reports(5)) * 200
        )  # exceeds the pipe buffer, so the replay has started
        process.stdin.flush()
        process.send_signal(signal_number)
        assert process.wait() != 0

    assert {path: path.read_bytes() for path in expected} == expected
    assert (earlier_results / STAGING_NAME).exists() == (signal_number == signal.SIGKILL)
    offline.replay_files([input_directory / "b.jsonl"], earlier_results)
    assert not (earlier_results / STAGING_NAME).exists()


def test_bundle_is_replaced_only_by_complete_save(tmp_path, bundle, monkeypatch):
    (save_bundle(bundle, tmp_path) / "notes.txt").write_text("kept")
    expected = read_files(tmp_path)
    retrained = msgspec.structs.replace(bundle, name="retrained")

    def write_partially(path, **_):
        path.write_bytes(b"PK")
        raise OSError("No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(np, "savez_compressed", write_partially)
        with pytest.raises(OSError, match="No space"):
            save_bundle(retrained, tmp_path)
    assert read_files(tmp_path) == expected

    save_bundle(retrained, tmp_path)
    assert read_files(tmp_path).keys() == expected.keys()
    assert load_bundles(tmp_path)["CFM56-5B"].name == "retrained"


def test_second_bundle_for_one_type_is_rejected_unless_hidden(tmp_path, bundle):
    backup = save_bundle(bundle, tmp_path).rename(tmp_path / "CFM56-5B.old")
    current = save_bundle(bundle, tmp_path)

    with pytest.raises(UserError, match=f"{current} and {backup}"):
        load_bundles(tmp_path)
    backup.rename(tmp_path / STAGING_NAME)
    assert list(load_bundles(tmp_path)) == ["CFM56-5B"]


def test_check_ignores_leading_zeros_in_serials(tmp_path, capsys):
    reports = json.loads(msgspec.json.encode(make_healthy_reports(4)))
    for report, serial in zip(reports, ("0123", "0123", "123", "123"), strict=True):
        report["engines"] = [report["engines"][0] | {"serial": serial}]
    (tmp_path / "input.jsonl").write_bytes(encode_lines(reports))

    inputs.check_coverage([tmp_path / "input.jsonl"])

    assert "4 cruise" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("command", "file_name"),
    [(simulate.generate_fleet, "fleet.jsonl"), (simulate.generate_missions, "missions.jsonl")],
)
def test_failed_simulation_keeps_earlier_output(tmp_path, monkeypatch, command, file_name):
    command(tmp_path, aircraft=1)
    expected = read_files(tmp_path)
    assert {path.name for path in expected} == {file_name, "truth.csv"}
    monkeypatch.setattr(Chunk, "encode_lines", Mock(side_effect=OSError("No space left on device")))

    with pytest.raises(OSError, match="No space"):
        command(tmp_path, aircraft=4, seed=1)

    assert read_files(tmp_path) == expected
