"""Detection of in-flight faults in simulated flights."""

import pytest

from enginewatch.models.simulator.fault_injection import FAULT_INJECTORS
from tests.support.flights import (
    CRUISE_INDEX,
    make_healthy_flight,
    run_fault_trial,
    simulate_flight,
    simulate_frames,
    slice_frame,
    transform_samples,
)
from tests.support.monitoring import (
    compute_alerts,
    create_monitor,
    extract_numbers,
    filter_firing_alerts,
    filter_warning_alerts,
)


@pytest.mark.slow
@pytest.mark.parametrize("event", FAULT_INJECTORS)
def test_each_fault_is_detected_by_deadline_on_its_engine(event):
    detected_count, false_alert_count = run_fault_trial(event, 20)

    assert detected_count >= 19
    assert false_alert_count == 0


@pytest.mark.slow
def test_normal_starts_shutdowns_and_single_engine_taxi_raise_no_warning():
    assert run_fault_trial(None, 40) == (0, 0)


def test_exceedance_reports_peak_and_duration_and_marks_engine_unsafe():
    flight = make_healthy_flight()
    flight.engines[1].n1_pct[CRUISE_INDEX : CRUISE_INDEX + 4] = [104.5, 104.8, 106.2, 104.1]

    result = create_monitor().step([flight])

    opened, ended = result.alerts
    assert (opened.kind, opened.severity, opened.position) == ("exceedance", "critical", 2)
    assert (opened.time - flight.time).total_seconds() == CRUISE_INDEX + 1
    assert ended.peak == 106.2
    assert extract_numbers(ended.summary) == [106.2, 4]  # the peak, and the duration in seconds
    assert [score.health for score in result.scores] == ["unknown", "unsafe"]


@pytest.mark.parametrize("channel", ["egt_c", "n1_pct", "n2_pct"])
@pytest.mark.parametrize("factor", [0, 0.5, 1.6])
def test_single_sample_spike_raises_no_alert(channel, factor):
    flight = make_healthy_flight()
    transform_samples(flight, 1, channel, CRUISE_INDEX, CRUISE_INDEX + 1, lambda value: value * factor)

    assert compute_alerts([flight]) == []


def test_zero_filled_recorder_dropout_raises_no_alert():
    flight = make_healthy_flight()
    for channel in ("egt_c", "n1_pct", "n2_pct", "fuel_flow_kg_h", "oil_pressure_psi"):
        transform_samples(flight, 1, channel, CRUISE_INDEX, CRUISE_INDEX + 20, lambda _: 0.0)

    assert compute_alerts([flight]) == []


def test_type_without_limits_raises_no_exceedance():
    frames, _ = simulate_frames("exceedance", engine_type="OTHER")

    assert [alert for alert in compute_alerts(frames) if alert.kind == "exceedance"] == []


def test_start_hotter_than_takeoff_is_hot_start_without_start_limit():
    monitor, second = (create_monitor(), simulate_flight("hot_start", flight=1, engine_type=None))
    for position in (1, 2):
        transform_samples(second, position, "egt_c", 0, 500, lambda value: value + 150 * (value > 735))

    monitor.step(simulate_frames(engine_type=None)[0])

    assert list({alert.id: alert.kind for alert in monitor.step([second]).alerts}.values()) == ["hot_start"]


@pytest.mark.parametrize("engine_count", [2, 4])
@pytest.mark.parametrize("change_c", [25, -25])
def test_temporary_egt_probe_offset_raises_one_alert_on_its_engine(engine_count, change_c):
    flight = make_healthy_flight(engines=engine_count)
    transform_samples(flight, 2, "egt_c", CRUISE_INDEX, CRUISE_INDEX + 200, lambda value: value + change_c)

    opened, resolved = compute_alerts([flight])

    assert (opened.position, opened.kind, opened.causes[0].cause) == (2, "shift", "egt_probe")
    assert (resolved.id, resolved.state) == (opened.id, "resolved")


def test_turbine_damage_is_diagnosed():
    frames, _ = simulate_frames("turbine")

    assert filter_firing_alerts(compute_alerts(frames))[0].causes[0].cause == "turbine"


def test_bleed_on_one_engine_raises_no_alert():
    flight = make_healthy_flight()
    transform_samples(flight, 1, "egt_c", CRUISE_INDEX, CRUISE_INDEX + 300, lambda value: value + 20)
    transform_samples(
        flight, 1, "fuel_flow_kg_h", CRUISE_INDEX, CRUISE_INDEX + 300, lambda value: value * 1.032
    )

    assert compute_alerts([flight]) == []


@pytest.mark.parametrize(
    ("event", "expected_kinds"), [(None, []), ("surge", ["surge"]), ("hung_start", ["hung_start"])]
)
def test_faults_are_detected_without_air_data(event, expected_kinds):
    flight = simulate_flight(event)
    flight.mach = flight.altitude_ft = flight.tat_c = None

    alerts = filter_warning_alerts(filter_firing_alerts(compute_alerts([flight])))

    assert [alert.kind for alert in alerts] == expected_kinds


def test_exceedance_in_late_frame_is_reported_once():
    flight, monitor = make_healthy_flight(), create_monitor()
    flight.engines[0].egt_c[CRUISE_INDEX : CRUISE_INDEX + 3] = [990.0] * 3
    monitor.step(
        [slice_frame(flight, 0, CRUISE_INDEX - 30), slice_frame(flight, CRUISE_INDEX + 30, CRUISE_INDEX + 90)]
    )

    result = monitor.step([slice_frame(flight, CRUISE_INDEX - 30, CRUISE_INDEX + 30)] * 2)

    assert {(alert.kind, alert.state, alert.count, alert.peak) for alert in result.alerts} == {
        ("exceedance", "firing", 1, 990)
    }
    assert result.counts == {"late": 1, "repeat": 1}
    assert "late" in result.scores[0].flags
