"""Selection of the operating limit that applies to a reading."""

import numpy as np
import pytest

from enginewatch.processors.schema.messages import Engine, Frame, FrameEngine, MaintenanceEvent, Report
from tests.support.flights import CRUISE_INDEX, make_healthy_flight
from tests.support.monitoring import (
    START,
    TYPE,
    compute_alerts,
    create_monitor,
    extract_numbers,
    get_report_time,
)

EGT_LIMITS = {"egt_takeoff_c": 900, "egt_continuous_c": 850, "egt_start_c": 700}


@pytest.mark.parametrize(
    ("phase", "engine_type", "readings", "exceeded_limit"),
    [
        ("takeoff", TYPE, {"egt_c": 951}, 950),
        ("takeoff", TYPE, {"egt_c": 950}, None),
        ("cruise", "cfm56-5B4/P", {"egt_c": 920}, 915),
        ("ground", TYPE, {"egt_c": 730, "n2_pct": 40}, 725),
        ("ground", TYPE, {"egt_c": 800, "n2_pct": 95}, None),
        ("climb", TYPE, {"n1_pct": 104.5}, 104),
        ("descent", TYPE, {"n2_pct": 106}, 105),
        ("takeoff", TYPE, {"egt_c": 9999}, None),
        ("takeoff", "ABC-1", {"egt_c": 990}, None),
        ("takeoff", None, {"egt_c": 990}, None),
        ("takeoff", "XYZ-1", {"egt_c": 701}, 700),
    ],
)
def test_report_is_checked_against_limit_for_its_type_and_phase(phase, engine_type, readings, exceeded_limit):
    report = Report(
        aircraft="X-A", time=START, phase=phase, engines=[Engine(2, type=engine_type, **readings)]
    )

    result = create_monitor(types={"XYZ": {"limits": {"egt_takeoff_c": 700}}}).step([report])

    assert [(alert.kind, alert.severity, alert.position) for alert in result.alerts] == (
        [("exceedance", "critical", 2)] if exceeded_limit else []
    )
    for alert in result.alerts:
        assert alert.peak == next(iter(readings.values()))
        assert exceeded_limit in extract_numbers(alert.summary)
    assert (result.scores[0].health == "unsafe") == bool(exceeded_limit)


@pytest.mark.parametrize(
    ("phase", "n2_pct", "limits", "expected_limit_c"),
    [
        ("takeoff", 95.0, EGT_LIMITS, 900),
        ("climb", 95.0, EGT_LIMITS, 850),
        ("cruise", 95.0, EGT_LIMITS, 850),
        ("descent", 95.0, EGT_LIMITS, 850),
        ("ground", 95.0, EGT_LIMITS, 900),
        ("ground", 40.0, EGT_LIMITS, 700),
        ("ground", 40.0, {"egt_takeoff_c": 900}, 900),
        ("cruise", 95.0, {"egt_takeoff_c": 900}, 900),
        ("cruise", 95.0, {"egt_takeoff_c": 900, "egt_continuous_c": 920}, 900),
    ],
)
def test_reports_and_frames_select_same_egt_limit(phase, n2_pct, limits, expected_limit_c):
    header = {"aircraft": "X-A", "time": START, "phase": phase}
    report = Report(**header, engines=[Engine(1, type="XYZ", egt_c=990.0, n2_pct=n2_pct)])
    # N2 rises from 0, so that the frame's engine is starting for as long as it is below idle.
    n2_samples = [0.0] * 10 + np.linspace(0, n2_pct, 40).tolist() + [n2_pct] * 30
    egt_samples = [20.0] * 20 + np.linspace(20, 600, 30).tolist() + [600.0] * 27 + [990.0] * 3
    engine = FrameEngine(1, type="XYZ", egt_c=egt_samples, n2_pct=n2_samples)
    frame = Frame(**header, rate_hz=1, engines=[engine])

    for message in (report, frame):
        alerts = compute_alerts([message], types={"XYZ": {"limits": limits}})

        (alert,) = [alert for alert in alerts if alert.kind in ("exceedance", "hot_start")]
        assert extract_numbers(alert.summary) == [990, expected_limit_c]


MECHANICAL_LIMITS = {
    "core_vibration": 4, "oil_pressure_psi": 90, "min_oil_pressure_psi": 13, "min_oil_temp_c": -10,
    "min_oil_quantity_qt": 6,
}  # fmt: skip


def check_mechanical_limits(messages):
    alerts = compute_alerts(messages, types={"XYZ": {"limits": MECHANICAL_LIMITS}})
    return [alert for alert in alerts if alert.kind == "exceedance"]


@pytest.mark.parametrize(
    ("phase", "readings", "expected_extremes"),
    [
        ("cruise", {"core_vibration": 4.5}, [(4.5, None)]),
        ("cruise", {"oil_pressure_psi": 95}, [(95, None)]),
        ("cruise", {"oil_pressure_psi": 12}, [(None, 12)]),
        ("cruise", {"oil_pressure_psi": 13}, []),
        ("ground", {"oil_pressure_psi": 12, "n2_pct": 60}, [(None, 12)]),
        ("ground", {"oil_pressure_psi": 5, "n2_pct": 30}, []),
        ("ground", {"oil_pressure_psi": 0}, []),
        ("cruise", {"oil_pressure_psi": 2, "fuel_flow_kg_h": 0}, []),
        ("takeoff", {"oil_temp_c": -15}, [(None, -15)]),
        ("ground", {"oil_temp_c": -15, "n2_pct": 60}, []),
        ("cruise", {"oil_quantity_qt": 5}, [(None, 5)]),
    ],
)
def test_minimum_limit_applies_only_to_running_engine(phase, readings, expected_extremes):
    report = Report(aircraft="X-A", time=START, phase=phase, engines=[Engine(1, type="XYZ-1", **readings)])

    assert [(alert.peak, alert.lowest) for alert in check_mechanical_limits([report])] == expected_extremes


def test_minimum_limit_alert_keeps_lowest_reading():
    reports = [
        Report(
            aircraft="X-A", time=get_report_time(index), phase="cruise",
            engines=[Engine(1, type="XYZ-1", oil_pressure_psi=pressure_psi)],
        )
        for index, pressure_psi in enumerate((12, 9, 11))
    ]  # fmt: skip

    assert [(alert.count, alert.lowest) for alert in check_mechanical_limits(reports)] == [
        (1, 12),
        (2, 9),
        (3, 9),
    ]


@pytest.mark.parametrize(("inspected_psi", "expected_state"), [(9, "resolved"), (12, "firing")])
def test_inspection_covers_minimum_limit_down_to_its_lowest_reading(inspected_psi, expected_state):
    engines = [Engine(1, type="XYZ-1", oil_pressure_psi=9)]
    report = Report(aircraft="X-A", time=START, phase="cruise", engines=engines)
    (alert,) = check_mechanical_limits([report])
    inspection = MaintenanceEvent(
        maintenance="inspection", aircraft="X-A", time=START, alert=alert.id, count=1, lowest=inspected_psi
    )

    assert check_mechanical_limits([report, inspection])[-1].state == expected_state


@pytest.mark.parametrize(("pressure_psi", "expected_lowest"), [(None, []), (0.0, []), (10.0, [10.0])])
def test_minimum_limit_in_frames_ignores_start_shutdown_and_dropout(pressure_psi, expected_lowest):
    frame = make_healthy_flight(engine_type="XYZ-1")
    frame.engines[0].oil_pressure_psi[CRUISE_INDEX : CRUISE_INDEX + 8] = [pressure_psi] * 8

    assert list({alert.lowest for alert in check_mechanical_limits([frame])}) == expected_lowest
