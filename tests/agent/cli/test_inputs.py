import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from enginewatch.agent.cli.app import app
from tests.support.acars import (
    encode_envelope,
    make_a320_cruise_text,
    make_a330_cruise_text,
    make_single_block,
)

MANUAL = (Path(__file__).parents[3] / "docs" / "reference" / "inputs.md").read_text()
TABLE = re.search(r"```csv\n(.*?)```", MANUAL, re.DOTALL)[1]
MAPPING, FLEET = re.findall(r"```toml\n(.*?)```", MANUAL, re.DOTALL)
TAKEOFF = "X-ABCD,2025-03-20 14:05,takeoff,1,700101,CFM56-5B,1500,0.25,16.2,88.1,96.5,735.5,3433\n"


@pytest.fixture(autouse=True)
def _write_documented_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in {"table.csv": TABLE + TAKEOFF, "fleet.toml": FLEET, "mapping.toml": MAPPING}.items():
        Path(name).write_text(text, encoding="utf-8")


def run_command(*arguments, stdin=b""):
    command = [sys.executable, "-m", "enginewatch", *arguments]
    return subprocess.run(command, input=stdin, capture_output=True, check=False)


def run_check(*arguments):
    result = CliRunner().invoke(app, ["check", *arguments], catch_exceptions=False)
    return [" ".join(part.split()) for part in result.stdout.split("\n\n")]


def test_decode_is_idempotent():
    first = run_command(
        "decode", "-", "--fleet", "fleet.toml", stdin=TABLE.replace("X-ABCD", "YOLD").encode()
    )
    second = run_command("decode", "-", stdin=first.stdout)

    report = json.loads(first.stdout)
    assert (report["aircraft"], report["engines"][1]["type"]) == ("X-ABCD", "CFM56-5B3")
    assert (second.returncode, second.stdout) == (0, first.stdout)


def test_documented_mapping_file_reads_its_table():
    table = "Zeit;Höhe;Abgas links\n04.03.2025 10:41;9144;1112,0".encode("cp1252")

    report = json.loads(run_command("decode", "-", "--mapping", "mapping.toml", stdin=table).stdout)

    assert (report["time"], report["altitude_ft"], report["engines"][0]["egt_c"]) == (
        "2025-03-04T09:41:00Z",
        30_000,
        600,
    )


def test_decode_writes_all_rejects_and_never_overwrites_rejects_file():
    first = run_command("decode", "table.csv", "-", "--rejects", "rejects.jsonl", stdin=b"{oops\n" * 30)
    second = run_command("decode", "table.csv", "--rejects", "rejects.jsonl")

    assert (first.returncode, second.returncode) == (0, 1)
    assert first.stderr.endswith(b"32 messages: 2 reports, 30 rejected\n")
    assert len(Path("rejects.jsonl").read_bytes().splitlines()) == 30


@pytest.mark.parametrize(
    "arguments",
    [["absent.csv"], ["fleet.toml", "--mapping", "fleet.toml"], ["-", "--layouts", "absent"], ["-"]],
)
def test_decode_error_prints_one_line_and_exits_with_status_1(arguments):
    result = run_command("decode", *arguments, stdin=b"a,b\n1,2\n")

    assert (result.returncode, result.stdout, result.stderr.count(b"\n")) == (1, b"", 1)
    assert result.stderr.startswith(b"enginewatch: ")


def test_check_shows_type_rating_limits_baseline_and_last_takeoff():
    first, second, summary = run_check("table.csv", "--fleet", "fleet.toml")

    assert first.startswith(
        "X-ABCD engine 1, serial 700101 (Example Air) Type CFM56-5B3 (family CFM56-5B) Rating 5B2"
    )
    for expected_text in (
        "take-off EGT 950 °C",
        "for 2 of 2 reports",
        "2025-03-20 14:05 UTC: N1 88.1%, EGT 735.5 °C",
    ):
        assert expected_text in first
    assert "about 10,688 cycles, last work: wash on 2025-03-10" in first
    assert "Rating 5B3" in second
    assert "EGT margin not measured: " in first
    assert "Last take-off no report" in second
    assert summary.startswith("Engines: 2 on 1 aircraft; 2 with a baseline, 2 with limits.")


def test_check_lists_coverage_gaps_with_reasons():
    envelopes = [
        encode_envelope(make_single_block(make_a330_cruise_text())),
        encode_envelope(make_single_block(make_a320_cruise_text(software="W10000")), tail="X-NEO"),
    ]
    Path("radio.jsonl").write_bytes(b"\n".join(envelopes))

    trent, _, summary = run_check("radio.jsonl", "--fleet", "fleet.toml")

    for gap in ('[monitor.types."Trent700".limits]', "Trent700 has no model", "vibration: not in the data"):
        assert gap in trent
    assert "X-NEO is not watched: no layout fits" in summary
    assert "X-ABCD is not watched: it is in the fleet file, but not in these files" in summary


def test_check_names_each_reading_that_is_not_trended():
    Path("turboprop.csv").write_text(
        "Tail,Time,Phase,Pos,Type,Alt,IAS,OAT,Torque,NP,NH,NL,ITT,PLA\n"
        "X-PROP,2025-03-01 09:00,cruise,1,PW127M,15000,190,-10,70,82,93,90,700,75\n"
        "X-PROP,2025-03-02 09:00,cruise,1,PW127M,15000,,-10,70,82,93,90,701,75\n"
    )

    engine, _ = run_check("turboprop.csv")

    assert "Baseline learned from this aircraft's reports, for 1 reports" in engine
    assert "throttle angle in 2 of 2 messages: there is no trend" in engine
    assert "N1 in 1 of 2 messages: there is no trend" in engine
    assert "EGT, N2, N1, torque, NP in 1 of 2 messages: it needs TAT or OAT" in engine


def test_check_describes_currently_installed_engine():
    Path("later.csv").write_text(
        TABLE.replace("03-04", "04-04").replace("700101", "700999").replace(",0.78,", ",,")
    )

    engine_text, *_ = run_check("table.csv", "later.csv")

    for expected_text in (
        "serial 700999",
        "Before it 700101 until 2025-03-20",
        "take-off no report",
        "it needs Mach",
    ):
        assert expected_text in engine_text
