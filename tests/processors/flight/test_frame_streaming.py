"""Output depends only on the samples: not on frame length, batch boundaries, repeats or restarts."""

import msgspec
import numpy as np
import pytest

from enginewatch.processors.schema.input_limits import MAX_FRAME_SAMPLES
from tests.support.flights import (
    RECORDED_FILE_NAMES,
    read_recorded_flight,
    simulate_flight,
    simulate_frames,
    slice_frame,
    split_frame,
    train_flight_bundles,
)
from tests.support.monitoring import compute_alerts, create_monitor, encode_results, restart_monitor

PER_SAMPLE_FIELDS = (
    "egt_baseline_c",
    "egt_expected_c",
    "egt_trend_c",
    "fuel_flow_trend_pct",
    "n2_deviation_pct",
)


@pytest.fixture(scope="module")
def bundles():
    return train_flight_bundles(
        [frame for index in range(3) for frame in simulate_frames(flight=index, aircraft=index, seed=5)[0]]
    )


def encode_flight_outputs(bundles, frames):
    result = create_monitor(bundles).step(frames)
    scores = [score for score in result.scores if score.position == 1]
    values = [[value for score in scores for value in getattr(score, name)] for name in PER_SAMPLE_FIELDS]
    return msgspec.json.encode(
        (result.alerts, [snapshot for score in scores for snapshot in score.snapshots], values)
    )


@pytest.mark.parametrize(
    ("event", "rate_hz"), [("turbine", 1), ("failed_relight", 1), ("exceedance", 3), ("stuck_sensor", 1)]
)
def test_simulated_flight_output_is_independent_of_frame_length(bundles, event, rate_hz):
    flight = simulate_flight(event, rate_hz=rate_hz, cruise_s=300)

    output_1, output_10, output_600 = (
        encode_flight_outputs(bundles, split_frame(flight, sample_count)) for sample_count in (1, 10, 600)
    )

    assert b'"firing"' in output_600
    assert output_1 == output_10 == output_600


def test_recorded_flight_output_is_independent_of_frame_length(shared):
    flight = slice_frame(read_recorded_flight(shared / "flights" / RECORDED_FILE_NAMES[0]), 0, 7000)
    flight.engines[2].egt_c[6000:] = [value + 25 for value in flight.engines[2].egt_c[6000:]]

    output_1, output_10, output_600 = (
        encode_flight_outputs(None, split_frame(flight, sample_count)) for sample_count in (1, 10, 600)
    )

    assert b'"firing"' in output_600
    assert output_1 == output_10 == output_600


def test_frame_output_is_independent_of_batches_other_aircraft_and_restarts(bundles):
    frames = [
        *simulate_frames("surge", sample_count=90)[0],
        *simulate_frames("oil_loss", flight=1, sample_count=90)[0],
    ]
    other_aircraft_frames = simulate_frames("flameout", sample_count=90, engines=4, aircraft=1)[0]
    for frame in other_aircraft_frames:
        frame.aircraft = "X-OTHER"
    reference_monitor = create_monitor(bundles)
    expected = encode_results([reference_monitor.step(other_aircraft_frames), reference_monitor.step(frames)])

    mixed = sorted([*frames, *other_aircraft_frames], key=lambda frame: frame.time)
    monitor, results = create_monitor(bundles), []
    for start in range(0, len(mixed), 7):
        results.append(monitor.step(mixed[start : start + 7]))
        monitor = restart_monitor(monitor)

    assert encode_results(results) == expected
    assert monitor.save(["X-TEST"]) == reference_monitor.save(["X-TEST"])


def test_overlapping_and_repeated_samples_are_processed_once():
    flight = simulate_flight("exceedance")
    overlapping = [
        slice_frame(flight, max(start - 25, 0), start + 60) for start in range(0, len(flight.mach), 60)
    ]

    result = create_monitor().step([frame for frame in overlapping for _ in range(2)])

    assert result.alerts == compute_alerts([flight]) != []
    assert result.counts == {"scored": len(overlapping), "repeat": len(overlapping)}
    assert len(result.scores) == 2 * len(overlapping)
    assert "overlap" in result.scores[-1].flags


@pytest.mark.parametrize("sample_count", [7, 60, 400])
def test_dropped_frames_raise_no_alert(sample_count):
    random = np.random.default_rng(sample_count)
    for flight in range(6):
        frames = [
            frame
            for frame in simulate_frames(flight=flight, sample_count=sample_count)[0]
            if random.random() > 0.3
        ]

        assert compute_alerts(frames) == []


def test_score_of_longest_frame_fits_in_kafka_message(bundles):
    frames, _ = simulate_frames(sample_count=MAX_FRAME_SAMPLES)

    assert (
        max(len(msgspec.json.encode(score)) for score in create_monitor(bundles).step(frames).scores)
        < 200_000
    )
