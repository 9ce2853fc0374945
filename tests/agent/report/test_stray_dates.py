"""The report after late messages, and after the monitor rewinds from a stray date."""

from datetime import timedelta

import msgspec
import pytest

from enginewatch.processors.schema.messages import Frame
from tests.agent.report.builders import replay_messages
from tests.support.charts import parse_chart_sets
from tests.support.monitoring import create_monitor, make_healthy_reports
from tests.support.traffic import make_frame_line

STRAY_OFFSET = timedelta(days=3650)


@pytest.mark.parametrize("batch_size", [1, 100])
@pytest.mark.parametrize("stray_index", [0, 20])
def test_stray_report_does_not_extend_time_axis(tmp_path, stray_index, batch_size):
    reports = make_healthy_reports(40)
    reports[stray_index].time += STRAY_OFFSET
    reports[stray_index].engines[0].egt_c = 1100.0  # raises an alert that has the stray date

    report, page = replay_messages(create_monitor(), reports, tmp_path, batch_size)

    last_date = reports[-1].time.date().isoformat()
    assert report.alerts.count_alerts()["critical"] == 1
    assert parse_chart_sets(page)["trends-1"].period_s[1] == reports[-1].time.timestamp()
    assert f"Reports from 2025-03-01 to {last_date}." in page


@pytest.mark.parametrize("batch_size", [1, 100])
def test_late_report_does_not_replace_current_state(tmp_path, batch_size):
    reports = make_healthy_reports(40)
    late_report = reports.pop(36)
    fields = ["health", "last_s", "egt_trend_c"]
    expected = (
        replay_messages(create_monitor(), reports, tmp_path, batch_size)[0].series.engines[fields].tolist()
    )

    engines = replay_messages(create_monitor(), [*reports, late_report], tmp_path, batch_size)[
        0
    ].series.engines

    assert engines[fields].tolist() == expected
    assert engines["point_count"].tolist() == [40, 40]


@pytest.mark.parametrize("batch_size", [1, 100])
def test_late_report_with_time_of_latest_does_not_hide_latest(tmp_path, batch_size):
    reports, stale_copy = make_healthy_reports(40), make_healthy_reports(40)[-1]
    stale_copy.engines[0].egt_c += 5

    report, _ = replay_messages(create_monitor(), [*reports, stale_copy], tmp_path, batch_size)

    assert report.series.engines["last_s"].tolist() == [reports[-1].time.timestamp()] * 2


def test_flights_after_stray_frame_are_plotted(tmp_path):
    frames = [msgspec.json.decode(make_frame_line("F-ONE", index), type=Frame) for index in range(10)]
    frames[2].time += STRAY_OFFSET

    _, page = replay_messages(create_monitor(), frames, tmp_path, 1)

    starts_s = {
        charts.period_s[0] for name, charts in parse_chart_sets(page).items() if name.startswith("flight")
    }
    assert {frame.time.timestamp() for frame in frames[-3:]} <= starts_s
