"""Three recorded flights with no known fault, unmodified and with an EGT rise injected into one engine."""

import numpy as np
import pytest

from tests.support.flights import RECORDED_FILE_NAMES, read_recorded_flight, run_egt_rise_trial, split_frame
from tests.support.monitoring import create_monitor, filter_warning_alerts

# Each flight is its aircraft's first, so the sister model is still learning during the climb.
MIN_DETECTION_RATE = 0.95


@pytest.fixture(params=RECORDED_FILE_NAMES)
def flight(request, shared):
    return read_recorded_flight(shared / "flights" / request.param)


def test_recorded_flight_raises_no_warning_and_yields_takeoff_snapshots(flight):
    result = create_monitor().step(split_frame(flight, 300))

    assert filter_warning_alerts(result.alerts) == []
    takeoffs = [
        snapshot for score in result.scores for snapshot in score.snapshots if snapshot.phase == "takeoff"
    ]
    assert len(takeoffs) == len(flight.engines)
    assert min(snapshot.egt_c for snapshot in takeoffs) > 550


def test_egt_step_alerts_only_its_engine_within_30_s(flight):
    assert (
        np.mean(run_egt_rise_trial(flight, None, ramp_s=0, deadline_s=30, interval_s=29) <= 30)
        >= MIN_DETECTION_RATE
    )


def test_egt_ramp_alerts_only_its_engine_within_360_s(flight):
    assert (
        np.mean(run_egt_rise_trial(flight, None, ramp_s=300, deadline_s=360, interval_s=17) <= 360)
        >= MIN_DETECTION_RATE
    )
