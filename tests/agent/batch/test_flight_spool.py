"""Training on frames in bounded memory: the spool of flights, and the sample of their rows."""

import tracemalloc
from datetime import timedelta

import numpy as np
from msgspec.structs import replace

from enginewatch.agent.batch.flight_spool import open_flight_spool
from enginewatch.processors.training import flights
from tests.support.flights import simulate_frames
from tests.support.monitoring import TYPE


def generate_frames(flight_count):
    frames, _ = simulate_frames()
    for day in range(flight_count):
        yield from (replace(frame, time=frame.time + timedelta(days=day)) for frame in frames)


def test_spool_yields_sorted_flights_on_every_iteration():
    frames = list(generate_frames(2))
    frames += [replace(frame, aircraft="A-TEST") for frame in frames]

    with open_flight_spool() as spool:
        for index in np.random.default_rng(0).permutation(len(frames)):
            spool.add_frame(frames[index])

        assert len(list(spool)) == 4
        assert [frame for flight in spool for frame in flight] == sorted(frames, key=lambda f: f.aircraft)


def test_sample_keeps_evenly_spaced_rows_up_to_limit(monkeypatch):
    complete = flights.sample_recordings(flights.split_flights(generate_frames(5)))[TYPE]
    monkeypatch.setattr(flights, "MAX_ROW_COUNT", complete.running_time_s // 5)

    sample = flights.sample_recordings(flights.split_flights(generate_frames(5)))[TYPE]

    assert (sample.running_time_s, sample.flight_count) == (complete.running_time_s, 5)
    for actual, expected in zip(sample.concatenate_rows(), complete.concatenate_rows(), strict=True):
        np.testing.assert_array_equal(actual, expected[::8])


def test_peak_memory_is_independent_of_flight_count(monkeypatch):
    monkeypatch.setattr(flights, "MAX_ROW_COUNT", 4000)

    def measure_peak_bytes(flight_count):
        with open_flight_spool() as spool:
            for frame in generate_frames(flight_count):
                spool.add_frame(frame)
            tracemalloc.start()
            flights.sample_recordings(spool)
            _, peak_bytes = tracemalloc.get_traced_memory()
            tracemalloc.stop()
        return peak_bytes

    flights.sample_recordings(flights.split_flights(generate_frames(1)))  # loads the kernels

    assert measure_peak_bytes(16) < 1.2 * measure_peak_bytes(4)
