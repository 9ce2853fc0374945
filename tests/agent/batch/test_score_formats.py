import json

import msgspec
import numpy as np
import pandas as pd
import pytest
from sqlalchemy import func, select

import enginewatch
from enginewatch.agent.batch import parquet_scores
from enginewatch.agent.batch.sharding import Indexed
from enginewatch.agent.config.settings import Settings
from enginewatch.agent.desk.sources import open_source
from enginewatch.agent.storage.schema import flight_summaries, readings
from enginewatch.errors import UserError
from enginewatch.processors.frame_scoring import PER_SAMPLE_FIELDS
from enginewatch.processors.score_table import ScoreTable
from tests.support.commands import run_command
from tests.support.flights import simulate_frames, train_flight_bundles
from tests.support.monitoring import create_monitor, make_healthy_reports

REPORT_COUNT = 3


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """Return a directory with two flights, some reports, a bundle, and their default replay in `full`."""
    directory = tmp_path_factory.mktemp("formats")
    frames = [*simulate_frames()[0], *simulate_frames("surge", flight=1)[0]]
    reports = make_healthy_reports(REPORT_COUNT)
    for report in reports:
        report.aircraft, report.engines[0].pack_on = "X-REPORTS", True
    (directory / "input.jsonl").write_bytes(msgspec.json.Encoder().encode_lines([*frames, *reports]))
    enginewatch.save_bundles(train_flight_bundles(frames), directory / "models")
    replay_input(directory, directory / "full")
    return directory


def replay_input(directory, output_directory, *options):
    arguments = directory / "input.jsonl", "--models", directory / "models", "--out", output_directory
    result = run_command("replay", *arguments, *options)
    assert result.returncode == 0, result.stderr


def read_scores(output_directory):
    return list(map(json.loads, (output_directory / "scores.jsonl").read_text().splitlines()))


def count_stored_rows(output_directory):
    with open_source(str(output_directory), Settings()) as database, database.open_connection() as connection:
        return [
            connection.scalar(select(func.count()).select_from(each)) for each in (readings, flight_summaries)
        ]


def test_summary_has_totals_of_each_engine_and_flight(directory, tmp_path):
    replay_input(directory, tmp_path, "--scores", "summary")

    scores, full_scores = read_scores(tmp_path), read_scores(directory / "full")
    flights = [score for score in scores if "end_time" in score]
    assert [score["position"] for score in flights] == [1, 2, 1, 2]
    assert [score for score in scores if score not in flights] == full_scores[-2 * REPORT_COUNT :]
    for flight in flights:
        frames = [
            score
            for score in full_scores[: -2 * REPORT_COUNT]
            if score["position"] == flight["position"]
            and flight["time"] <= score["time"] <= flight["end_time"]
        ]
        deviations_c = np.array([value for frame in frames for value in frame["egt_deviation_c"]], float)
        assert flight["sample_count"] == len(deviations_c)
        assert flight["mean_egt_deviation_c"] == pytest.approx(np.nanmean(deviations_c), abs=1e-3)
        assert flight["snapshots"] == [snapshot for frame in frames for snapshot in frame["snapshots"]] != []
        assert flight["health"] == frames[-1]["health"]
    for name in ("alerts.jsonl", "report.html"):
        assert (tmp_path / name).read_bytes() == (directory / "full" / name).read_bytes()
    assert count_stored_rows(tmp_path) == count_stored_rows(directory / "full")


@pytest.mark.parametrize("detail", ["full", "summary"])
def test_parquet_has_rows_of_python_replay_and_replaces_earlier_scores(directory, tmp_path, detail):
    (tmp_path / "scores.jsonl").write_text("of an earlier replay")

    replay_input(directory, tmp_path, "--format", "parquet", "--scores", detail)

    actual = pd.read_parquet(tmp_path / "scores.parquet")
    expected = enginewatch.replay(directory / "input.jsonl", directory / "models").scores
    expected = expected[(expected["kind"] != "sample") | (detail == "full")]
    keys = ["kind", "aircraft", "time", "position"]
    tables = [
        table[table["kind"] != "flight"].sort_values(keys, ignore_index=True)[
            [*keys, "health", "egt_margin_c", *PER_SAMPLE_FIELDS]
        ]
        for table in (actual, expected)
    ]
    pd.testing.assert_frame_equal(*tables)
    assert (actual["kind"] == "flight").sum() == 4
    assert not (tmp_path / "scores.jsonl").exists()
    assert (tmp_path / "report.html").read_bytes() == (directory / "full" / "report.html").read_bytes()


def test_parquet_output_is_rejected_as_history_source(tmp_path):
    (tmp_path / "scores.parquet").touch()
    with pytest.raises(UserError, match="--format jsonl"):
        count_stored_rows(tmp_path)


def test_parquet_rows_from_columns_equal_rows_from_objects():
    reports = make_healthy_reports(60)
    reports[3].engines[0].egt_c, reports[4].engines[0].pack_on, reports[5].phase = None, True, "takeoff"
    monitor = create_monitor()
    monitor.returns_arrays = True
    table, indexes = (result := monitor.step(reports)).scores, result.score_indexes

    actual = parquet_scores.build_summary_rows(Indexed(table, indexes))

    assert isinstance(table, ScoreTable)
    assert actual.items.equals(parquet_scores.build_summary_rows(Indexed(list(table), indexes)).items)
