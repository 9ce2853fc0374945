"""Starts, surges and flameouts on readings shaped like those of real recorders."""

import numpy as np
import pytest

from enginewatch.processors.schema.messages import Frame, FrameEngine
from tests.support.flights import read_recorded_flight
from tests.support.monitoring import START, compute_alerts, filter_firing_alerts

CRUISE = {"n1_pct": 86.0, "n2_pct": 93.0, "egt_c": 640.0, "fuel_flow_kg_h": 1200.0}


def make_frame(duration_s, altitude_ft=0.0, rate_hz=1, **points):
    """Return one engine's frame. Each of `points` maps seconds to readings, which are held for a second."""
    seconds = np.arange(duration_s * rate_hz) // rate_hz
    readings = {name: np.interp(seconds, list(p), list(p.values())).tolist() for name, p in points.items()}
    return Frame(
        aircraft="X-TEST", time=START, rate_hz=rate_hz, altitude_ft=[altitude_ft] * len(seconds),
        mach=[0.75 * (altitude_ft > 0)] * len(seconds), engines=[FrameEngine(1, **readings)],
    )  # fmt: skip


def make_cruise(rate_hz=1, **changes):
    """Return 75 s of cruise, with the `changes` of each channel from 60 s."""
    points = {
        name: dict(sorted(({59: value} | changes.get(name, {})).items())) for name, value in CRUISE.items()
    }
    return make_frame(75, 31_000.0, rate_hz, **points)


def list_alerts(frame):
    return [(alert.kind, alert.severity) for alert in filter_firing_alerts(compute_alerts([frame]))]


def test_start_with_fuel_flow_dropout_is_good():
    frame = make_frame(
        80,
        n2_pct={5: 0, 15: 18, 45: 52},
        egt_c={17: 20, 35: 520, 50: 400},
        fuel_flow_kg_h={14: 0, 15: 140, 24: 140, 25: 0, 32: 0, 33: 160},
    )

    assert list_alerts(frame) == []


def test_slow_start_that_reaches_idle_is_good():
    frame = make_frame(
        140, n2_pct={5: 0, 25: 30, 75: 31, 100: 55}, egt_c={17: 20, 35: 500}, fuel_flow_kg_h={14: 0, 15: 140}
    )

    assert list_alerts(frame) == []


def test_lit_start_aborted_twice_is_info_then_warning():
    def repeat_attempt(points):
        return points | {second + 100: value for second, value in points.items()}

    frame = make_frame(
        200,
        n2_pct=repeat_attempt({5: 0, 15: 18, 30: 32, 60: 0}),
        egt_c=repeat_attempt({17: 150, 30: 600, 50: 200}),
        fuel_flow_kg_h=repeat_attempt({14: 0, 15: 140, 30: 150, 31: 0}),
    )

    assert list_alerts(frame) == [("failed_start", "info"), ("failed_start", "warning")]


def test_fuel_cutoff_in_flight_is_flameout_within_10_s():
    frame = make_cruise(fuel_flow_kg_h={60: 0}, n1_pct={70: 30}, n2_pct={80: 55}, egt_c={75: 430})

    (alert,) = compute_alerts([frame])

    assert alert.kind == "flameout"
    assert (alert.time - START).total_seconds() <= 70


def test_fuel_flow_dropout_is_not_flameout():
    assert list_alerts(make_cruise(fuel_flow_kg_h={60: 0})) == []


@pytest.mark.parametrize("rate_hz", [1, 4, 8])
@pytest.mark.parametrize(
    ("egt_c", "n1_pct", "expected"),
    [
        ({60: 760, 61: 640}, {60: 70, 61: 86}, []),
        ({60: 1023, 62: 1023, 63: 640}, {60: 70}, []),
        ({60: 700, 62: 740, 70: 640}, {60: 72, 61: 68, 70: 86}, [("surge", "critical")]),
    ],
)
def test_surge_needs_more_than_one_valid_reading(rate_hz, egt_c, n1_pct, expected):
    assert list_alerts(make_cruise(rate_hz, egt_c=egt_c, n1_pct=n1_pct)) == expected


def test_surge_is_detected_soon_after_hotter_running():
    egt_c = {0: 950, 10: 950, 15: 640, 59: 640, 60: 700, 62: 740, 70: 640}

    assert list_alerts(make_cruise(egt_c=egt_c, n1_pct={60: 72, 61: 68, 70: 86})) == [("surge", "critical")]


def test_egt_recovery_at_idle_is_not_surge():
    frame = make_frame(
        90,
        n1_pct={60: 38, 66: 21},
        n2_pct={60: 79, 66: 60},
        egt_c={60: 700, 65: 600, 66: 600, 67: 675, 70: 695},
    )

    assert list_alerts(frame) == []


def test_all_ones_words_exceed_no_limit():
    frame = make_cruise(egt_c={60: 1023, 64: 1023, 65: 640}, n2_pct={60: 127.875, 64: 127.875, 65: 93})
    frame.engines[0].type = "CFM56-5B"

    assert list_alerts(frame) == []


def test_egt_that_rises_to_full_scale_is_exceedance():
    frame = make_cruise(egt_c={70: 1023})
    frame.engines[0].type = "CFM56-5B"

    assert max(alert.peak for alert in compute_alerts([frame]) if alert.kind == "exceedance") == 1023


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("cases/monitoring/idle-egt-recovery.csv", []),
        ("cases/monitoring/cutoff-in-flight.csv", [("flameout", "critical")]),
        ("cases/files/invalid-words.csv", []),
        ("flights/dashlink/687/687200109181457.mat", [("failed_start", "info")]),
    ],
)
def test_recording_gives_expected_alerts(shared, name, expected):
    assert list_alerts(read_recorded_flight(shared / name)) == expected
