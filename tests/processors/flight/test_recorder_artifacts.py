"""Artifacts of real recorders: low-rate channels, dropouts and clamped readings."""

from datetime import timedelta

import numpy as np
import pytest
from msgspec.structs import replace

from tests.support.flights import (
    CRUISE_INDEX,
    RECORDED_FILE_NAMES,
    concatenate_frames,
    get_samples_by_channel,
    make_healthy_flight,
    read_recorded_flight,
    simulate_frames,
    slice_frame,
    split_frame,
)
from tests.support.monitoring import (
    compute_alerts,
    create_monitor,
    extract_numbers,
    filter_firing_alerts,
    filter_warning_alerts,
)


def upsample_flight(flight, factor, pad_with_nulls=False):
    """Return `flight` at `factor` times its rate, padding each engine sample with repeats or with nulls."""

    def upsample_channels(struct, pad_with_nulls):
        upsampled = {
            channel: [
                None if pad_with_nulls and index else value for value in samples for index in range(factor)
            ]
            for channel, samples in get_samples_by_channel(struct).items()
        }
        return replace(struct, **upsampled)

    engines = [upsample_channels(engine, pad_with_nulls) for engine in flight.engines]
    return replace(upsample_channels(flight, False), rate_hz=flight.rate_hz * factor, engines=engines)


@pytest.mark.parametrize("min_mach", [0.1, 0.15])
def test_shutdown_with_clamped_mach_is_not_flameout(min_mach):
    flight = make_healthy_flight()
    flight.mach = [max(mach, min_mach) for mach in flight.mach]

    result = create_monitor().step([flight])

    assert result.alerts == []
    assert result.scores[0].phase == "ground"


def test_dropped_frames_in_recorded_flight_raise_no_surge(shared):
    frames = split_frame(read_recorded_flight(shared / "flights" / RECORDED_FILE_NAMES[0]), 16)
    random = np.random.default_rng(0)
    for _ in range(4):
        alerts = compute_alerts([frame for frame in frames if random.random() > 0.2])

        assert [alert for alert in alerts if alert.kind == "surge"] == []


def test_egt_sampled_every_four_seconds_raises_no_warning(shared):
    flight = read_recorded_flight(shared / "flights" / RECORDED_FILE_NAMES[0])
    engines = [
        replace(engine, egt_c=[None if index % 16 else value for index, value in enumerate(engine.egt_c)])
        for engine in flight.engines
    ]

    assert filter_warning_alerts(compute_alerts([replace(flight, engines=engines)])) == []


def test_spike_repeated_by_upsampling_is_not_exceedance():
    flight = make_healthy_flight()
    flight.engines[0].egt_c[CRUISE_INDEX] = 1100.0

    assert compute_alerts([upsample_flight(flight, 4)]) == []


def test_two_spikes_separated_by_dropout_are_not_exceedance():
    flight = make_healthy_flight()
    flight.engines[0].n1_pct[CRUISE_INDEX : CRUISE_INDEX + 22] = [120.0, *[None] * 20, 121.0]

    assert [alert for alert in compute_alerts([flight]) if alert.kind == "exceedance"] == []


@pytest.mark.parametrize("pad_with_nulls", [False, True])
def test_exceedance_duration_is_correct_for_low_rate_channel(pad_with_nulls):
    flight = make_healthy_flight()
    flight.engines[1].n1_pct[CRUISE_INDEX : CRUISE_INDEX + 4] = [106.2] * 4

    _, ended = compute_alerts([upsample_flight(flight, 8, pad_with_nulls)])

    assert ended.peak == 106.2
    assert extract_numbers(ended.summary) == [106.2, 4]  # the peak, and the duration in seconds
    assert (ended.time - flight.time).total_seconds() <= CRUISE_INDEX + 10


@pytest.mark.parametrize("factor", [1, 8])
def test_stuck_egt_in_climb_alerts_only_its_engine(factor):
    frames, fault = simulate_frames("stuck_sensor", aircraft=1)

    alerts = filter_firing_alerts(
        compute_alerts([upsample_flight(concatenate_frames(frames), factor, pad_with_nulls=True)])
    )

    assert [(alert.kind, alert.position) for alert in alerts] == [("sensor", fault.position)]


def test_zeros_after_gap_are_not_flameout():
    flight = make_healthy_flight()
    for channel in ("egt_c", "n1_pct", "n2_pct", "fuel_flow_kg_h"):
        getattr(flight.engines[0], channel)[CRUISE_INDEX : CRUISE_INDEX + 20] = [0.0] * 20

    frames = [slice_frame(flight, 0, CRUISE_INDEX - 10), slice_frame(flight, CRUISE_INDEX, len(flight.mach))]

    assert compute_alerts(frames) == []


def test_oil_temperature_of_new_engine_raises_no_warning():
    first, second = make_healthy_flight(), make_healthy_flight()
    second.time += timedelta(hours=8)
    new_engine = second.engines[1]
    new_engine.serial = "NEW"
    new_engine.oil_temp_c = [value and value - 25 for value in new_engine.oil_temp_c]

    assert filter_warning_alerts(compute_alerts([first, second])) == []


@pytest.mark.parametrize(("rise_factor", "surge_count"), [(1.4, 0), (3, 1)])
def test_bleed_valve_opening_on_throttle_reduction_is_not_surge(shared, rise_factor, surge_count):
    flight = slice_frame(
        read_recorded_flight(shared / "flights" / RECORDED_FILE_NAMES[0]), 4 * 5500, 4 * 5675
    )
    egt_c, opening_index = flight.engines[1].egt_c, 4 * 162
    egt_c[opening_index:] = [
        egt_c[opening_index] + rise_factor * (value - egt_c[opening_index]) for value in egt_c[opening_index:]
    ]

    assert len(filter_firing_alerts(compute_alerts([flight]), "surge")) == surge_count
