"""A `ScoreTable` has the same scores, and writes the same JSON, as a list of `Score`."""

import msgspec
import numpy as np

from enginewatch.processors.ingest.sample_arrays import JSON_ENCODER
from enginewatch.processors.score_table import ScoreTable
from tests.support.mechanical import add_mechanical_readings
from tests.support.monitoring import create_monitor, make_healthy_reports, set_engine_fields


def make_reports():
    reports = add_mechanical_readings(make_healthy_reports(60, aircraft='X-"É\n', channel_count=6))
    for index, report in enumerate(reports):
        report.phase = ("cruise", "takeoff", "descent")[index % 3]
    set_engine_fields(reports[10:20], 1, egt_c=None, serial=None, t3_c=None)
    set_engine_fields(reports, 2, oem_egt_margin_c=30.0, serial="null")
    return reports


def compute_table(reports):
    monitor = create_monitor()
    monitor.returns_arrays = True
    table = monitor.step(reports).scores
    assert isinstance(table, ScoreTable)
    return table


def test_json_equals_that_of_score_objects():
    expected = create_monitor().step(make_reports()).scores

    table = compute_table(make_reports())

    assert JSON_ENCODER.encode_lines(table) == msgspec.json.Encoder().encode_lines(expected)
    assert msgspec.json.encode([table[7], *table[-2:]]) == msgspec.json.encode([expected[7], *expected[-2:]])


def test_missing_optional_number_is_none():
    scores = compute_table(make_reports())[np.array([0, 24])]

    assert [score.t3_deviation_c is None for score in scores] == [False, True]


def test_empty_table_has_no_lines():
    assert JSON_ENCODER.encode_lines(compute_table(make_reports())[:0]) == b""
