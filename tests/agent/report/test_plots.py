"""The plots and the evidence in the report, from the monitor's output."""

import pytest

from tests.agent.report.builders import replay_messages
from tests.support.analysis_traffic import ONSET_INDEX, SPIKE_C, SPIKE_INDEX, make_analysis_messages
from tests.support.charts import parse_chart_sets, strip_tags
from tests.support.monitoring import create_monitor, get_report_time


@pytest.fixture(scope="module")
def replayed(tmp_path_factory):
    return replay_messages(create_monitor(), make_analysis_messages(), tmp_path_factory.mktemp("report"))


def find_shift(report, aircraft):
    lines = (history.firing_line for history in report.alerts.list_histories())
    return next(line for line in lines if (line.aircraft, line.kind) == (aircraft, "shift"))


def test_shift_has_typed_evidence_that_matches_leading_pattern(replayed):
    evidence = find_shift(replayed[0], "A-1").evidence

    assert (evidence.source, evidence.channels[:4]) == (
        "cruise",
        ("egt_c", "fuel_flow_kg_h", "n2_pct", "t25_c"),
    )
    assert evidence.shift[:3] == pytest.approx((15, 1.65, -0.75), rel=0.25)
    assert evidence.patterns[0].component == "hpt"
    assert evidence.patterns[0].shift[:3] == pytest.approx(evidence.shift[:3], rel=0.3)


def test_shift_evidence_has_true_onset_and_true_value_of_spike(replayed):
    report, page = replayed

    charts = parse_chart_sets(page)[f"evidence-{find_shift(report, 'A-1').id}-0"]

    series = charts.panels[None, "EGT deviation"].series
    spike_s = get_report_time(SPIKE_INDEX).timestamp()
    assert charts.list_marker_times_s("onset") == [get_report_time(ONSET_INDEX).timestamp()]
    assert series["deviation"][spike_s] - series["trend"][spike_s] == pytest.approx(SPIKE_C, abs=8)


def test_in_flight_alert_has_flight_trace_and_no_cruise_trend(replayed):
    report, page = replayed
    alert_id = find_shift(report, "A-2").id

    assert [name for name in parse_chart_sets(page) if alert_id in name] == [f"flight-{alert_id}"]


def test_report_has_type_view_and_both_serials_of_engine_change(replayed):
    text = strip_tags(replayed[1].partition("<script>")[0])

    assert "EGT margin against cycles since new" in text
    assert "B-3 engine 2EGT margin 37 °C" in text
    assert "Engine change, 2025-03-17: serial A-1-OLD was replaced by A-1-NEW." in text
