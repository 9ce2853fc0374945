"""Simulated and recorded flights as frames, and the detection trials that tests and benchmarks share."""

from datetime import timedelta
from functools import cache

import numpy as np
from msgspec.structs import asdict, replace
from numpy.lib.stride_tricks import sliding_window_view

from enginewatch.agent.batch.history import read_history
from enginewatch.agent.config.settings import Settings
from enginewatch.models.simulator.fault_injection import simulate_mission
from enginewatch.models.simulator.missions import MissionPlan
from enginewatch.processors.flight.divergence import IDLE_N1_PCT
from enginewatch.processors.monitor import Monitor
from enginewatch.processors.schema.messages import list_sample_arrays
from enginewatch.processors.training.bundles import attach_flight_baseline
from enginewatch.processors.training.flights import sample_recordings, split_flights, train_flight_baseline
from enginewatch.processors.training.simulated_frames import convert_to_frames
from tests.support.monitoring import (
    START,
    TYPE,
    create_monitor,
    filter_firing_alerts,
    filter_warning_alerts,
    load_built_in_bundles,
    restart_monitor,
)

RECORDED_FILE_NAMES = ("666200402020631.mat", "citation-1.csv.gz", "citation-2.csv.gz")
# A fault that is not listed raises the alert kind with the fault's name.
ALERT_KIND_BY_FAULT = {
    "turbine": "shift", "oil_loss": "oil", "stuck_sensor": "sensor", "lost_sensor": "sensor",
}  # fmt: skip
FLIGHT_INTERVAL_S = 8 * 3600
CRUISE_INDEX = 1950  # the index of a cruise sample in the 1 Hz flight of `make_healthy_flight`


def simulate_frames(event=None, flight=0, sample_count=600, engine_type=TYPE, **plan_fields):
    """Return flight number `flight` in frames of `sample_count` samples, and the fault named `event`.

    The fault's times are in seconds since `START`. `plan_fields` are those of `MissionPlan`.
    """
    plan = MissionPlan(**{"cruise_s": 600} | plan_fields)
    mission, fault = simulate_mission(load_built_in_bundles()[TYPE], plan, flight, event)
    start_s = START.timestamp() + FLIGHT_INTERVAL_S * flight
    return convert_to_frames(mission, plan, "X-TEST", engine_type, start_s, sample_count), fault


def simulate_flight(event=None, **options):
    """Return the frames of `simulate_frames(event, **options)` as one frame."""
    return concatenate_frames(simulate_frames(event, **options)[0])


def make_healthy_flight(**options):
    """Return a fault-free flight with 20 minutes of cruise. `options` are those of `simulate_frames`."""
    return simulate_flight(cruise_s=1200, **options)


@cache
def read_recorded_flight(path):
    """Return the recording at `path` as one frame. The result is cached, so callers must not modify it."""
    frames = []
    read_history([path], Settings(), frames.append, uses_arrays=False)
    return concatenate_frames(frames)


def train_flight_bundles(frames):
    """Return the built-in bundles, with a flight baseline trained on `frames` for each engine type."""
    bundles = dict(load_built_in_bundles())
    for engine_type, sample in sample_recordings(split_flights(frames)).items():
        baseline = train_flight_baseline(sample, split_flights(frames))
        bundles[engine_type] = attach_flight_baseline(bundles.get(engine_type), engine_type, baseline)
    return bundles


def get_samples_by_channel(struct):
    """Return the sample lists of `struct`, which is a frame or one of its engines."""
    return {
        name: value for name, value in asdict(struct).items() if type(value) is list and name != "engines"
    }


def concatenate_frames(frames):
    """Return contiguous `frames` as one frame."""

    def concatenate_samples(structs):
        samples_by_channel = {
            channel: [value for struct in structs for value in getattr(struct, channel)]
            for channel in get_samples_by_channel(structs[0])
        }
        return replace(structs[0], **samples_by_channel)

    parts_by_engine = zip(*(frame.engines for frame in frames), strict=True)
    return replace(concatenate_samples(frames), engines=list(map(concatenate_samples, parts_by_engine)))


def slice_frame(frame, start, end):
    """Return a copy of `frame` with the samples from index `start` up to `end`."""

    def slice_samples(struct):
        channels = get_samples_by_channel(struct).items()
        return replace(struct, **{channel: samples[start:end] for channel, samples in channels})

    time = frame.time + timedelta(seconds=start / frame.rate_hz)
    return replace(slice_samples(frame), time=time, engines=list(map(slice_samples, frame.engines)))


def split_frame(frame, sample_count):
    """Return `frame` as consecutive frames of at most `sample_count` samples."""
    starts = range(0, len(list_sample_arrays(frame)[0]), sample_count)
    return [slice_frame(frame, start, start + sample_count) for start in starts]


def run_fault_trial(event, flight_count, seed=0):
    """Simulate `flight_count` flights with the fault named `event`, or with none.

    Returns two flight counts: fault detected by its deadline, and warning on a fault-free engine.
    """
    monitor = create_monitor()
    detected_count = false_alert_count = 0
    for index in range(flight_count):
        rate_hz = (1, 1, 1, 4)[index % 4]
        frames, fault = simulate_frames(
            event, engines=2 + index % 3, rate_hz=rate_hz, aircraft=index, seed=seed
        )
        alerts = filter_firing_alerts(Monitor(monitor.registry).step(frames).alerts)
        false_alert_count += any(
            not fault or alert.position != fault.position for alert in filter_warning_alerts(alerts)
        )
        detected_count += fault is not None and any(
            (alert.kind, alert.position) == (ALERT_KIND_BY_FAULT.get(event, event), fault.position)
            and fault.start_s <= (alert.time - START).total_seconds() <= fault.deadline_s
            for alert in alerts
        )
    return detected_count, false_alert_count


def find_steady_sample_indexes(flight, interval_s):
    """Return indexes, one per `interval_s`, that end an airborne minute above idle with N1 within 2%."""
    rate_hz = round(flight.rate_hz)
    n1_pct = np.array([engine.n1_pct for engine in flight.engines], float)[:, ::rate_hz]
    is_airborne = sliding_window_view(np.array(flight.mach[::rate_hz], float) > 0.15, 61).all(axis=1)
    is_steady = np.ptp(sliding_window_view(n1_pct, 61, axis=1), axis=2).max(axis=0) < 2
    is_steady &= n1_pct.min(axis=0)[60:] > IDLE_N1_PCT
    return (rate_hz * (np.flatnonzero(is_airborne & is_steady)[::interval_s] + 60)).tolist()


def run_egt_rise_trial(flight, bundles, ramp_s, deadline_s, interval_s):
    """Return the detection delays of a 25 °C EGT rise over `ramp_s`, injected at steady samples of `flight`.

    A delay is infinite unless the modified engine, and no other, has a warning within `deadline_s`.
    """
    monitor, processed_count, delays_s = create_monitor(bundles), 0, []
    sample_count = round(deadline_s * flight.rate_hz) + 1
    for trial_index, start in enumerate(find_steady_sample_indexes(flight, interval_s)):
        if start + sample_count > len(flight.mach):
            break
        monitor.step([slice_frame(flight, processed_count, start)])
        processed_count, frame = start, slice_frame(flight, start, start + sample_count)
        engine = frame.engines[trial_index % len(frame.engines)]
        rise_c = 25 * np.minimum((np.arange(sample_count) + 1) / (ramp_s * flight.rate_hz or 1), 1)
        engine.egt_c = (np.array(engine.egt_c, float) + rise_c).tolist()
        alerts = filter_warning_alerts(filter_firing_alerts(restart_monitor(monitor).step([frame]).alerts))
        is_detected = {alert.position for alert in alerts} == {engine.position}
        delays_s.append((alerts[0].time - frame.time).total_seconds() if is_detected else np.inf)
    return np.array(delays_s)


def transform_samples(frame, position, channel, start, end, transform):
    """Apply `transform` to the samples `start` to `end` of `channel` of the engine at `position`."""
    values = getattr(frame.engines[position - 1], channel)
    values[start:end] = [None if value is None else transform(value) for value in values[start:end]]
