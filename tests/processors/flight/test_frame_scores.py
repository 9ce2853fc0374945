"""The per-sample baseline and filters, the derived phase, and each flight's snapshots."""

from datetime import timedelta
from itertools import groupby

import numpy as np
import pytest

from enginewatch.models.bundle import UNTYPED
from enginewatch.processors.schema.outputs import FrameScore
from enginewatch.processors.training.flights import extract_snapshots, split_flights
from tests.support.flights import simulate_flight, simulate_frames, split_frame, train_flight_bundles
from tests.support.monitoring import TYPE, create_monitor, filter_firing_alerts, filter_warning_alerts


def make_training_frames(engine_type):
    flights = (
        simulate_frames(flight=index, aircraft=index, seed=5, engine_type=engine_type)[0]
        for index in range(6)
    )
    return [frame for frames in flights for frame in frames]


@pytest.fixture(scope="module")
def bundles():
    return train_flight_bundles(make_training_frames(TYPE))


def compute_first_score(bundles, flight):
    return create_monitor(bundles).step([flight]).scores[0]


def list_snapshots(result):
    return [
        snapshot for score in result.scores if isinstance(score, FrameScore) for snapshot in score.snapshots
    ]


def test_lag_features_reduce_held_out_error(bundles):
    errors = bundles[TYPE].flight.held_out_errors

    assert errors["with lags"][0] < errors["steady state only"][0]
    assert errors["with lags"][1] < errors["steady state only"][1]


def test_trend_tracks_step_and_rejects_spike(bundles):
    flight = simulate_flight()
    before_c = np.array(compute_first_score(bundles, flight).egt_trend_c)
    egt_c = flight.engines[0].egt_c
    egt_c[1500] += 200
    egt_c[1800:] = [value and value + 20 for value in egt_c[1800:]]

    score = compute_first_score(bundles, flight)

    trend_change_c = np.array(score.egt_trend_c) - before_c
    assert abs(trend_change_c[1500:1800]).max() < 0.5
    assert trend_change_c[1900] == pytest.approx(20, abs=1)
    assert score.egt_deviation_c[1500] == pytest.approx(egt_c[1500] - score.egt_baseline_c[1500])


def test_n1_spike_in_training_does_not_extend_baseline_range():
    flight = simulate_flight()
    flight.engines[0].n1_pct[1500] = 135.0

    baseline_c = compute_first_score(train_flight_bundles([flight]), flight).egt_baseline_c

    assert np.isnan(baseline_c[1499:1502]).tolist() == [False, True, False]


@pytest.mark.parametrize("is_trained", [True, False])
def test_missing_egt_is_imputed_from_sister(bundles, is_trained):
    flight = simulate_flight()
    true_c, flight.engines[0].egt_c[900:940] = np.array(flight.engines[0].egt_c[900:940], float), [None] * 40

    score = compute_first_score(bundles if is_trained else None, flight)

    assert np.nanmean(abs(score.egt_imputed_c[900:940] - true_c)) < 4
    assert np.isnan([score.egt_imputed_c[899], score.egt_deviation_c[910]]).all()


def test_expected_egt_is_independent_of_own_sample(bundles):
    flight = simulate_flight()
    expected_c = compute_first_score(bundles, flight).egt_expected_c[1500]
    for name in ("egt_c", "n2_pct", "fuel_flow_kg_h"):
        getattr(flight.engines[0], name)[1500] *= 1.03

    assert compute_first_score(bundles, flight).egt_expected_c[1500] == expected_c


def test_spike_does_not_affect_expected_egt_of_sister(bundles):
    flight = simulate_flight()
    expected_c = compute_first_score(bundles, flight).egt_expected_c[1500:1510]
    flight.engines[1].egt_c[1500] += 300

    assert compute_first_score(bundles, flight).egt_expected_c[1500:1510] == pytest.approx(expected_c, abs=3)


def test_step_alerts_outside_training_range_without_baseline(bundles):
    flight = simulate_flight()
    flight.altitude_ft = [value + 14_000 for value in flight.altitude_ft]
    flight.engines[0].egt_c[1900:] = [value and value + 25 for value in flight.engines[0].egt_c[1900:]]

    result = create_monitor(bundles).step([flight])

    assert np.isnan(result.scores[0].egt_baseline_c[1850:1950]).all()
    assert [
        (alert.position, (alert.time - flight.time).seconds < 1930)
        for alert in filter_firing_alerts(result.alerts)
    ] == [(1, True)]


@pytest.mark.slow
def test_typed_and_untyped_engines_do_not_share_baseline(bundles):
    untyped = train_flight_bundles(make_training_frames(None))

    def has_baseline(models, engine_type):
        score = compute_first_score(models, simulate_flight(engine_type=engine_type))
        return bool(np.isfinite(score.egt_baseline_c).any())

    assert [has_baseline(untyped, name) for name in (None, TYPE, "OTHER", UNTYPED)] == [
        True,
        False,
        False,
        False,
    ]
    assert [has_baseline(bundles, name) for name in (None, TYPE, "OTHER")] == [False, True, False]


def test_phase_is_derived_unless_given():
    frames, _ = simulate_frames(sample_count=10)

    derived = [phase for phase, _ in groupby(score.phase for score in create_monitor().step(frames).scores)]
    frames[0].phase = "descent"

    assert derived[:5] == ["ground", "takeoff", "climb", "cruise", "descent"]
    assert derived[-1] == "ground"
    assert create_monitor().step(frames[:1]).scores[0].phase == "descent"


def test_takeoff_and_cruise_snapshots_detect_shift_between_flights():
    monitor, detections = create_monitor(), []
    for index in range(24):
        flight = simulate_flight(flight=index)
        if index >= 18:
            flight.engines[1].egt_c = [value and value + 15 for value in flight.engines[1].egt_c]
        result = monitor.step([flight])
        detections += [
            (index, alert.position, alert.kind)
            for alert in filter_warning_alerts(filter_firing_alerts(result.alerts))
        ]

        assert len(result.scores) == 2
        assert [snapshot.phase for snapshot in result.scores[0].snapshots] == ["takeoff", "cruise"]
        assert result.counts == {"scored": 1}

    assert np.isfinite([snapshot.egt_trend_c for snapshot in list_snapshots(result)]).all()
    assert detections[0][0] in (18, 19, 20)
    assert {detection[1:] for detection in detections} == {(2, "shift")}


@pytest.mark.parametrize("reports_lead_by_s", [30, -200])
def test_flight_sent_as_reports_and_frames_is_trended_once(reports_lead_by_s):
    frames = [frame for index in range(3) for frame in split_frame(simulate_flight(flight=index), 20)]
    reports = list(extract_snapshots(split_flights(frames)))
    for report in reports:
        report.report, report.time = "01", report.time - timedelta(seconds=reports_lead_by_s)

    result = create_monitor().step(sorted([*frames, *reports], key=lambda message: message.time))

    report_scores = [score for score in result.scores if not isinstance(score, FrameScore)]
    assert len(report_scores) == 2 * len(reports) == 12
    trended = [
        score for score in (*report_scores, *list_snapshots(result)) if "same_moment" not in score.flags
    ]
    assert len(trended) == 12
    assert np.isfinite([score.egt_trend_c for score in report_scores]).all()
