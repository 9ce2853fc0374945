"""Events in frames that arrive after newer ones."""

import pytest

from enginewatch.processors.schema.input_limits import MAX_FINGERPRINT_COUNT
from tests.support.flights import (
    concatenate_frames,
    simulate_flight,
    simulate_frames,
    split_frame,
    transform_samples,
)
from tests.support.monitoring import create_monitor, filter_firing_alerts, filter_warning_alerts

EVENTS = ("surge", "flameout", "hung_start", "hot_start")


def list_warnings(alerts):
    """Return the kind, position, time and count of each firing line in `alerts` that is not `info`."""
    warnings = filter_warning_alerts(filter_firing_alerts(alerts))
    return [(line.kind, line.position, line.time, line.count) for line in warnings]


def create_monitor_after_flight(flight):
    """Return a monitor that has processed the healthy flight number `flight`."""
    monitor = create_monitor()
    monitor.step(simulate_frames(flight=flight)[0])
    return monitor


@pytest.mark.parametrize("event", EVENTS)
def test_late_flight_raises_same_event_as_flight_in_order(event):
    frames, _ = simulate_frames(event)
    expected = [line for line in list_warnings(create_monitor().step(frames).alerts) if line[0] == event]

    result = create_monitor_after_flight(1).step(frames)

    assert expected
    assert [line for line in list_warnings(result.alerts) if line[0] == event] == expected
    assert result.counts == {"late": len(frames)}


def test_healthy_late_flights_raise_nothing():
    monitor = create_monitor_after_flight(3)

    result = monitor.step([frame for flight in (1, 2, 0) for frame in simulate_frames(flight=flight)[0]])

    assert result.alerts == []


def test_flights_in_reverse_order_each_raise_their_event():
    monitor = create_monitor_after_flight(2)

    result = monitor.step(simulate_frames("flameout", flight=1)[0] + simulate_frames("surge", flight=0)[0])

    assert [kind for kind, *_ in list_warnings(result.alerts)] == ["flameout", "surge"]


@pytest.mark.parametrize("event", EVENTS)
def test_republished_flight_raises_nothing(event):
    frames, monitor = simulate_frames(event)[0], create_monitor()
    monitor.step(frames)
    later_frames = split_frame(concatenate_frames(simulate_frames(flight=1)[0]), 2)
    assert len(later_frames) > MAX_FINGERPRINT_COUNT
    monitor.step(later_frames)

    result = monitor.step(frames)

    assert result.counts == {"late": len(frames)}
    assert result.alerts == []


@pytest.mark.slow
def test_late_surge_is_detected_across_restarts_and_interleaved_new_frames():
    late_frames = simulate_frames("surge", sample_count=5)[0]
    new_frames = simulate_frames(flight=1, sample_count=5)[0]
    frames = [frame for pair in zip(new_frames, late_frames, strict=False) for frame in pair]
    expected = create_monitor().step(frames).alerts

    monitor, alerts = create_monitor(), []
    for frame in frames:
        alerts += monitor.step([frame]).alerts
        (state,) = monitor.save([frame.aircraft])
        monitor.remove_aircraft(frame.aircraft)
        monitor.restore(frame.aircraft, state)

    assert [kind for kind, *_ in list_warnings(expected)] == ["surge"]
    assert alerts == expected


def test_late_hot_start_is_detected_without_start_limit():
    monitor, flight = create_monitor(), simulate_flight("hot_start", flight=1, engine_type=None)
    for position in (1, 2):
        transform_samples(flight, position, "egt_c", 0, 500, lambda value: value + 150 * (value > 735))
    monitor.step(simulate_frames(flight=2, engine_type=None)[0])

    result = monitor.step([flight])

    assert {kind for kind, *_ in list_warnings(result.alerts)} == {"hot_start"}
