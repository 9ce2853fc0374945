"""A collapse of oil pressure, on a type that has no limits."""

from datetime import timedelta

import numpy as np
import pytest

from enginewatch.processors.schema.messages import MaintenanceEvent
from tests.support.flights import CRUISE_INDEX, make_healthy_flight, slice_frame, transform_samples
from tests.support.mechanical import make_mechanical_reports, scale_readings
from tests.support.monitoring import compute_alerts, create_monitor, get_report_time, set_engine_fields


@pytest.mark.parametrize("unit_factor", [0.07, 1, 5])
@pytest.mark.parametrize(("engine_count", "index"), [(1, 1), (1, 30), (2, 0), (2, 30), (4, 0)])
def test_collapse_is_critical_and_unsafe_at_first_report(engine_count, index, unit_factor):
    reports = make_mechanical_reports(index + 1, engine_count)
    for position in range(1, engine_count + 1):
        scale_readings(reports, position, oil_pressure_psi=unit_factor)
    scale_readings(reports[index:], 1, oil_pressure_psi=0.3)

    result = create_monitor().step(reports)

    assert [(a.kind, a.severity, a.position, a.time) for a in result.alerts] == [
        ("oil", "critical", 1, get_report_time(index))
    ]
    assert [score.health for score in result.scores[-engine_count:]][:2] == ["unsafe", "unknown"][
        :engine_count
    ]


@pytest.mark.parametrize("engine_count", [1, 2])
@pytest.mark.parametrize(
    ("readings", "is_critical"),
    [
        ({"oil_pressure_psi": 8.0}, True),
        ({"oil_pressure_psi": 1.0}, True),
        ({"oil_pressure_psi": 4.0, "oil_temp_c": 165.0}, True),
        ({"oil_pressure_psi": 4.0}, False),
        ({"oil_pressure_psi": 14.0}, False),
        ({"oil_pressure_psi": 11.0, "n2_pct": 60.0}, False),
        ({"oil_pressure_psi": 0.0, "oil_temp_c": None}, False),
    ],
)
def test_collapse_without_any_reference_uses_generic_pressure(engine_count, readings, is_critical):
    reports, positions = make_mechanical_reports(1, engine_count), range(1, engine_count + 1)
    for position in positions:
        set_engine_fields(reports, position, **readings)

    assert [(a.severity, a.position) for a in compute_alerts(reports)] == [
        ("critical", position) for position in positions if is_critical
    ]


@pytest.mark.parametrize(
    ("phase", "readings", "positions", "expected_positions"),
    [
        ("cruise", {"oil_pressure_psi": 9.0}, (1, 2), [1, 2]),
        ("cruise", {"oil_pressure_psi": 0.0}, (1,), [1]),
        ("takeoff", {"oil_pressure_psi": 9.0}, (1, 2), [1, 2]),
        ("descent", {"oil_pressure_psi": 4.0, "n2_pct": 65.0}, (2,), [2]),
        ("descent", {"oil_pressure_psi": 18.0, "n2_pct": 62.0}, (1, 2), []),
        ("cruise", {"oil_pressure_psi": 18.0, "n2_pct": 62.0}, (1,), []),
        ("ground", {"oil_pressure_psi": 14.0, "n2_pct": None, "n1_pct": 45.0}, (1, 2), []),
        ("ground", {"oil_pressure_psi": 0.5, "n2_pct": 0.0}, (1,), []),
        ("cruise", {"oil_pressure_psi": 2.0, "n2_pct": 18.0}, (1,), []),
        ("cruise", {"oil_pressure_psi": 0.0}, (1, 2), []),
        ("cruise", {"oil_pressure_psi": 0.0, "oil_temp_c": 0.0}, (1,), []),
    ],
)
def test_collapse_excludes_idle_shutdown_and_zero_fill(phase, readings, positions, expected_positions):
    reports = make_mechanical_reports(21)
    reports[-1].phase = phase
    for position in positions:
        set_engine_fields(reports[-1:], position, **readings)

    assert [(a.severity, a.position) for a in compute_alerts(reports)] == [
        ("critical", p) for p in expected_positions
    ]


@pytest.mark.parametrize(("is_repaired", "resolved_index"), [(False, 40), (True, 23)])
def test_collapse_resolves_after_long_quiet_period_or_soon_after_repair(is_repaired, resolved_index):
    messages = make_mechanical_reports(50)
    scale_readings(messages[20:21], 1, oil_pressure_psi=0.2)
    if is_repaired:
        time = get_report_time(20) + timedelta(hours=2)
        messages.insert(21, MaintenanceEvent(maintenance="repair", aircraft="X-TEST", time=time, position=1))

    _, resolved = (alert for alert in compute_alerts(messages) if alert.kind == "oil")

    assert (resolved.state, resolved.time) == ("resolved", get_report_time(resolved_index))


def test_lone_new_engine_is_compared_with_its_predecessor():
    reports = make_mechanical_reports(21, engine_count=1)
    set_engine_fields(reports[20:], 1, serial="NEW", oil_pressure_psi=10.0)

    assert compute_alerts(reports)[-1].severity == "critical"


def test_oil_pressure_shift_in_flight_becomes_critical_when_it_collapses():
    frame = make_healthy_flight()
    pressures_psi = frame.engines[0].oil_pressure_psi
    for start, factor in ((CRUISE_INDEX, 0.65), (CRUISE_INDEX + 120, 0.5)):
        pressures_psi[start:] = [value and factor * value for value in pressures_psi[start:]]

    result = create_monitor().step([slice_frame(frame, 0, CRUISE_INDEX + 200)])

    warning, critical = result.alerts
    assert result.scores[0].health == "unsafe"
    assert (warning.severity, critical.severity, critical.id) == ("warning", "critical", warning.id)
    assert critical.time - frame.time < timedelta(seconds=CRUISE_INDEX + 180)


@pytest.mark.parametrize(("engine_count", "index"), [(1, 0), (1, 30), (2, 30)])
@pytest.mark.parametrize(
    ("pressure_psi", "is_collapse"), [(-1, True), (-4.5, True), (-99, False), (-999, False)]
)
def test_small_negative_pressure_is_a_collapse_and_a_sentinel_is_not(
    pressure_psi, is_collapse, engine_count, index
):
    reports = make_mechanical_reports(index + 1, engine_count)
    set_engine_fields(reports[index:], 1, oil_pressure_psi=pressure_psi)

    assert [(a.kind, a.severity) for a in compute_alerts(reports)] == [("oil", "critical")] * is_collapse


def test_same_negative_pressure_on_every_engine_is_missing():
    reports = make_mechanical_reports(35)
    for position in (1, 2):
        set_engine_fields(reports[30:], position, oil_pressure_psi=-1.0)

    assert compute_alerts(reports) == []


@pytest.mark.parametrize(
    ("start_index", "positions", "expected"), [(CRUISE_INDEX, [1], [("oil", "critical")]), (0, [1, 2], [])]
)
def test_negative_pressure_in_flight_is_a_collapse_unless_it_is_constant(start_index, positions, expected):
    flight = slice_frame(make_healthy_flight(), 0, CRUISE_INDEX + 120)
    for position in positions:
        transform_samples(flight, position, "oil_pressure_psi", start_index, None, lambda _: -1.0)

    assert [(a.kind, a.severity) for a in compute_alerts([flight])] == expected


@pytest.mark.parametrize("seed", range(3))
def test_slow_fall_of_pressure_on_a_steady_lone_engine_warns_before_seven_per_cent(seed):
    reports, random = make_mechanical_reports(54, 1, seed), np.random.default_rng(seed)
    for index, report in enumerate(reports):
        pressure_psi = random.normal(90, 0.7) * (1 - 0.005 * max(index - 40, 0))
        set_engine_fields([report], 1, n2_pct=92.0, oil_pressure_psi=pressure_psi)

    assert [(a.kind, a.time > get_report_time(40)) for a in compute_alerts(reports)] == [("oil", True)]
