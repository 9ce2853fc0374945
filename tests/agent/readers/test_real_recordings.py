import csv
import gzip
import time
from datetime import datetime

import pytest
from scipy.io import loadmat

from enginewatch.agent.config.settings import Settings
from enginewatch.agent.readers.config_files import open_intake
from enginewatch.agent.readers.files import read_chunks
from enginewatch.agent.wiring import create_monitor_factory
from tests.support.decoding import decode_files

NUMBER_FIELDS = ("altitude_ft", "mach", "tat_c", "n1_pct", "n2_pct", "epr", "egt_c", "fuel_flow_kg_h")


def flatten_reports(reports):
    rows = [report | engine for report in reports for engine in report["engines"]]
    return sorted(
        (
            *(row[name] for name in ("aircraft", "time", "report", "phase", "position")),
            row["type"].removesuffix("-5B"),
            *(row.get(name) for name in ("serial", *NUMBER_FIELDS)),
        )
        for row in rows
    )


def concatenate_samples(frames, name, position=None):
    parts = (frame if position is None else frame["engines"][position - 1] for frame in frames)
    return [sample for part in parts for sample in part[name]]


def test_recorded_acars_decodes_to_expected_rows(shared):
    with (shared / "acars" / "expected.csv").open() as file:
        expected = sorted(
            (
                *(row[name] for name in ("aircraft", "time", "report", "phase")),
                int(row["position"]),
                row["family"],
                row["serial"] or None,
                *(float(row[name]) if row[name] else None for name in NUMBER_FIELDS),
            )
            for row in csv.DictReader(file)
        )

    reports, rejects, counts = decode_files(*sorted((shared / "acars").glob("*.gz")))

    assert len(expected) == 994
    assert (
        flatten_reports(reports)
        == flatten_reports(decode_files(shared / "acars" / "expected.csv").messages)
        == expected
    )
    assert ([reject.code for reject in rejects], counts["near_idle"]) == (["clock_ahead"] * 14, 2)
    assert counts.total() + len(rejects) == 5649 + 238


def test_monitor_and_decode_yield_same_reports(shared):
    paths, settings = sorted((shared / "acars").glob("*.gz")), Settings()
    intake, monitor = open_intake(settings.input), create_monitor_factory(settings, None)()

    scores = [
        score
        for chunk in read_chunks(paths, settings.input)
        for score in monitor.step(intake.validate(chunk.lines, time.time()).messages).scores
    ]

    decoded_keys = {
        (row[0], datetime.fromisoformat(row[1])) for row in flatten_reports(decode_files(*paths).messages)
    }
    assert {
        (score.aircraft, score.time) for score in scores if "low_power" not in score.flags
    } == decoded_keys


def test_all_receiver_envelopes_are_decoded_or_counted(shared):
    paths = sorted((shared / "acars" / "envelopes").iterdir())

    reports, rejects, counts = decode_files(*paths)

    assert (len(reports), counts["event"], rejects) == (5, 1, [])
    assert counts.total() == sum(len(path.read_bytes().splitlines()) for path in paths)
    assert all(1000 < engine["fuel_flow_kg_h"] < 1700 for report in reports for engine in report["engines"])


@pytest.mark.parametrize("name", ["citation-1.csv.gz", "citation-2.csv.gz"])
def test_recorder_csv_preserves_samples_times_and_units(shared, name):
    with gzip.open(shared / "flights" / name, "rt") as file:
        rows = list(csv.DictReader(file))

    frames, rejects, _ = decode_files(shared / "flights" / name)

    assert rejects == []
    assert concatenate_samples(frames, "altitude_ft") == [float(row["Dadc1_alt"]) for row in rows]
    assert concatenate_samples(frames, "egt_c", 2) == [float(row["rh_engine_itt"]) for row in rows]
    kg_h = [float(row["lh_engine_FMF"]) * 0.45359237 for row in rows]
    assert concatenate_samples(frames, "fuel_flow_kg_h", 1) == pytest.approx(kg_h, abs=1e-5)
    last = frames[-1]
    assert last["rate_hz"] == 10
    assert datetime.fromisoformat(last["time"]) == datetime.fromisoformat(
        rows[-len(last["mach"])]["utc"] + "Z"
    )


def test_dashlink_flight_with_invalid_final_clock_preserves_samples(shared):
    (path,) = (shared / "flights").glob("*.mat")
    channels = loadmat(path, simplify_cells=True)

    frames, rejects, _ = decode_files(path)

    assert rejects == []
    assert concatenate_samples(frames, "egt_c", 4) == channels["EGT_4"]["data"].tolist()
    assert concatenate_samples(frames, "tat_c")[::4] == channels["TAT"]["data"].tolist()
    assert concatenate_samples(frames, "fuel_flow_kg_h", 1) == pytest.approx(
        channels["FF_1"]["data"] * 0.45359237, abs=1e-5
    )
    assert (frames[0]["time"][:18], frames[-1]["time"][:18]) == ("2004-02-02T06:30:2", "2004-02-02T08:19:2")
