"""Stuck and lost sensors in reports."""

import pytest

from enginewatch.processors.schema.events import EventType
from tests.support.monitoring import (
    compute_alerts,
    get_report_time,
    is_rendered_from,
    make_healthy_reports,
    set_engine_fields,
)


@pytest.mark.parametrize(
    ("channel", "value", "event_type", "cause"),
    [
        ("egt_c", 610.0, EventType.SENSOR_STUCK, "egt_probe"),
        ("egt_c", None, EventType.SENSOR_LOST, "egt_probe"),
        ("fuel_flow_kg_h", 99_999.0, EventType.SENSOR_LOST, "fuel_meter"),
        ("n1_pct", None, EventType.SENSOR_LOST, "n1_indication"),
    ],
)
def test_stuck_or_lost_sensor_raises_only_sensor_alert(channel, value, event_type, cause):
    reports = make_healthy_reports(90)
    set_engine_fields(reports[40:70], 1, **{channel: value})

    opened, resolved = compute_alerts(reports)

    assert (opened.kind, opened.position, opened.causes[0].cause) == ("sensor", 1, cause)
    assert is_rendered_from(opened, event_type)
    assert (resolved.id, resolved.state, resolved.time) == (opened.id, "resolved", get_report_time(70))


@pytest.mark.parametrize(
    ("inject_failure", "position", "cause"),
    [
        (lambda report: setattr(report.engines[0], "n1_pct", 0.0), 1, "n1_indication"),
        (lambda report: setattr(report.engines[0], "n1_pct", 83.5), 1, "n1_indication"),
        (lambda report: setattr(report, "tat_c", -20.0), None, "air_data"),
        (lambda report: setattr(report, "mach", None), None, "air_data"),
        (lambda report: report.engines.pop(), 2, "egt_probe"),
    ],
)
def test_stuck_or_lost_n1_air_data_or_engine_raises_sensor_alert(inject_failure, position, cause):
    reports = make_healthy_reports(140)
    for report in reports[40:]:
        inject_failure(report)

    alerts = compute_alerts(reports)

    assert [(alert.position, alert.kind, alert.causes[0].cause) for alert in alerts] == [
        (position, "sensor", cause)
    ]
