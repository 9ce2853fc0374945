"""The desk's handling of the alert lines that the monitor emits for related findings."""

import pytest

from enginewatch.agent.notifications.text import format_subject
from enginewatch.agent.presentation.formatting import format_headline
from tests.support.mechanical import add_mechanical_readings, scale_readings
from tests.support.monitoring import TURBINE, compute_alerts, inject_shift, make_healthy_reports


@pytest.fixture
def reports():
    return add_mechanical_readings(make_healthy_reports(80))


def apply_lines(desk, pager, lines):
    """Apply each of `lines` at its own time, and return the summaries that `pager` receives for them."""
    previous_count = len(pager.bodies)
    for line in lines:
        desk.now_s = line.time.timestamp()
        desk.apply_alerts(line)
        desk.dispatch_notifications()
    return [body["summary"] for body in pager.bodies[previous_count:]]


@pytest.mark.parametrize(
    ("action", "expected_status"), [("close", "closed"), ("acknowledge", "acknowledged")]
)
def test_cleared_finding_changes_condition_and_keeps_status(sqlite_desk, reports, action, expected_status):
    inject_shift(reports[30:], TURBINE, size=2)
    scale_readings(reports[30:], 1, vibration=4)
    scale_readings(reports[30:45], 1, oil_temp_c=1.25)
    lines = compute_alerts(reports)
    conditions = [line.condition for line in lines]
    cleared_index = conditions.index("foreign_object_damage", conditions.index("bearing_distress"))
    sqlite_desk.apply_alerts(*lines[:cleared_index])
    sqlite_desk.apply_action(lines[0].id, action, "Oil cooler replaced.")

    sqlite_desk.apply_alerts(lines[cleared_index])

    assert sqlite_desk.get_case(lines[0].id).status == expected_status


def test_doubled_vibration_is_sent_although_diagnosis_of_shift_is_unchanged(sqlite_desk, pager, reports):
    sqlite_desk.configure({"kind": "webhook", "url": pager.url})
    inject_shift(reports[30:], TURBINE, size=2)
    scale_readings(reports[30:], 1, vibration=2.5)
    scale_readings(reports[60:], 1, vibration=2.5)
    lines = compute_alerts(reports)
    later_lines = [line for line in lines if line.time >= reports[60].time]
    apply_lines(sqlite_desk, pager, lines[: -len(later_lines)])

    assert apply_lines(sqlite_desk, pager, later_lines) == [later_lines[0].summary]


def test_oil_pressure_collapse_ends_acknowledgement_of_critical_alert(sqlite_desk, reports):
    inject_shift(reports[30:], TURBINE, size=6)
    scale_readings(reports[30:], 1, oil_pressure_psi=0.8)
    scale_readings(reports[79:], 1, oil_pressure_psi=0.2)
    *earlier_lines, collapse = compute_alerts(reports)
    assert (earlier_lines[-1].severity, "collapsed" in collapse.summary) == ("critical", True)
    sqlite_desk.apply_alerts(*earlier_lines)
    sqlite_desk.apply_action(collapse.id, "acknowledge")

    sqlite_desk.apply_alerts(collapse)

    assert sqlite_desk.get_case(collapse.id).status == "new"


def test_alert_whose_shift_has_cleared_is_named_after_remainder_and_keeps_diagnosis(sqlite_desk, reports):
    inject_shift(reports[30:45], TURBINE, size=2)
    scale_readings(reports[38:], 1, vibration=4)
    lines = compute_alerts(reports)
    last_diagnosed = [line for line in lines if line.components][-1]
    sqlite_desk.apply_alerts(*lines)

    sqlite_desk.apply_action(lines[0].id, "close", "Blade tips worn.", component="hpt")

    case = sqlite_desk.get_case(lines[0].id)
    assert (case.line.kind, format_subject(case.line)) == ("shift", "X-TEST engine 1: vibration")
    assert format_headline(last_diagnosed) == "foreign object damage: turbine"
    assert case.diagnosis == last_diagnosed.components[0].component
