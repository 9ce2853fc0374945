"""Snapshots of recordings whose power setting is not N1."""

from datetime import timedelta

import numpy as np
import pytest
from msgspec.structs import replace

from tests.support.flights import make_healthy_flight, slice_frame, split_frame
from tests.support.monitoring import (
    compute_alerts,
    create_monitor,
    list_open_alerts,
    run_batches_with_restarts,
)

CONVERSIONS = {
    "epr": {"epr": lambda n1_pct: 1.45 * np.exp(0.017 * (n1_pct - 90))},
    "torque": {
        "torque_psi": lambda n1_pct: 45 * np.exp((n1_pct - 90) / 18),
        "np_rpm": lambda n1: 1700 + 0 * n1,
    },
}


def make_flight(power_setting, keeps_n1=False):
    flight = make_healthy_flight(engine_type="XYZ-1")
    for engine in flight.engines:
        n1_pct = np.array(engine.n1_pct, float)
        for name, convert in CONVERSIONS[power_setting].items():
            setattr(engine, name, convert(n1_pct).tolist())
        engine.n1_pct, engine.core_vibration = engine.n1_pct if keeps_n1 else None, [0.4] * len(n1_pct)
        engine.oem_fuel_flow_deviation_pct = 1.5
    return flight


def list_snapshots(flight):
    return create_monitor().step([flight]).scores[0].snapshots


@pytest.mark.parametrize("power_setting", CONVERSIONS)
def test_snapshot_has_the_mean_of_every_channel(power_setting):
    snapshots = list_snapshots(make_flight(power_setting, keeps_n1=True))

    assert [snapshot.phase for snapshot in snapshots] == ["takeoff", "cruise"]
    for readings in (snapshot.readings for snapshot in snapshots):
        assert (readings.core_vibration, readings.oem_fuel_flow_deviation_pct) == (0.4, 1.5)
        for name, convert in CONVERSIONS[power_setting].items():
            assert getattr(readings, name) == pytest.approx(convert(readings.n1_pct), rel=0.01)


@pytest.mark.parametrize("power_setting", CONVERSIONS)
def test_shift_between_recordings_without_n1_is_found(power_setting):
    flight, random, flights = make_flight(power_setting), np.random.default_rng(0), []
    for number in range(14):
        flights.append(replace(slice_frame(flight, 0, 2200), time=flight.time + timedelta(hours=8 * number)))
        for engine in flights[-1].engines:
            change_c = random.normal(0, 1.5) + 40 * (number >= 11 and engine.position == 2)
            engine.egt_c = (np.array(engine.egt_c, float) + change_c).tolist()

    alerts = compute_alerts(flights)

    assert [alert[:2] for alert in list_open_alerts(alerts)] == [(2, "shift")]
    assert alerts[0].time > flights[11].time


def test_snapshots_without_n1_are_independent_of_frames_and_restarts():
    flight = make_flight("torque")

    results = run_batches_with_restarts(split_frame(flight, 47), 1)

    actual = [
        s.readings for r in results for score in r.scores if score.position == 1 for s in score.snapshots
    ]
    assert actual == [snapshot.readings for snapshot in list_snapshots(flight)]
    assert len(actual) == 2
