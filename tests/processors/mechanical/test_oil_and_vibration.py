"""Level shifts in oil pressure, oil temperature and vibration."""

import pytest

from tests.support.monitoring import compute_alerts, get_report_time, make_healthy_reports, set_engine_fields


@pytest.mark.parametrize(
    ("channel", "normal_value", "shifted_value", "kind"),
    [
        ("oil_pressure_psi", 45.0, 33.0, "oil"),
        ("oil_temp_c", 90.0, 112.0, "oil"),
        ("vibration", 0.5, 2.0, "vibration"),
    ],
)
def test_oil_or_vibration_shift_alerts_only_when_persistent(channel, normal_value, shifted_value, kind):
    reports = make_healthy_reports(200)
    set_engine_fields(reports, 2, **{channel: normal_value})
    set_engine_fields(reports[20:22] + reports[40:180], 2, **{channel: shifted_value})

    opened, resolved = compute_alerts(reports)

    assert (opened.kind, opened.position, opened.time) == (kind, 2, get_report_time(42))
    assert (resolved.state, resolved.time) == ("resolved", get_report_time(182))


def test_slow_oil_pressure_drift_is_detected():
    reports = make_healthy_reports(400)
    for index, report in enumerate(reports):
        report.engines[0].oil_pressure_psi = 45 - 0.05 * index

    assert [(alert.kind, alert.position) for alert in compute_alerts(reports)] == [("oil", 1)]


@pytest.mark.parametrize(
    ("positions", "shifted_c", "expected_positions"),
    [((1, 2), 108.0, []), ((1, 2), 130.0, [1, 2]), ((1,), 108.0, [1]), ((1,), 72.0, [])],
)
def test_shared_or_colder_oil_temperature_needs_larger_shift(positions, shifted_c, expected_positions):
    reports = make_healthy_reports(40)
    for position in (1, 2):
        set_engine_fields(reports, position, oil_temp_c=90.0)
    for position in positions:
        set_engine_fields(reports[30:], position, oil_temp_c=shifted_c)

    assert [alert.position for alert in compute_alerts(reports)] == expected_positions
