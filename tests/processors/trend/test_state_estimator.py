"""The monitor's UKF and EWMA, run through the whole pipeline, against filterpy and river."""

import copy

import msgspec
import numpy as np
import pytest
from filterpy.kalman import MerweScaledSigmaPoints, UnscentedKalmanFilter
from river.stats import EWMean

from enginewatch.models.baseline import physical
from enginewatch.models.physics.gas_path import IS_TEMPERATURE, OFFSET_SD_PCT, TRENDED_NAMES
from enginewatch.processors.schema.outputs import CRUISE, PHASE_COUNT
from enginewatch.processors.trend.state_estimator import WEAR_RATE_MEMORY_DAYS
from enginewatch.processors.trend.update import DEVIATION_ALPHA
from tests.support.monitoring import (
    TYPE,
    create_monitor,
    get_report_time,
    inject_shift,
    load_built_in_bundles,
    make_healthy_reports,
)


def compute_percent_of_baseline(report, count=3):
    inputs = np.array([[report.engines[0].n1_pct, report.tat_c, report.altitude_ft, report.mach]])
    baseline = load_built_in_bundles()[TYPE].baselines["cruise"]
    expected = np.exp(baseline.predict(inputs, physical.compute_conditions(inputs)))[:, :count]
    readings = [[getattr(engine, name) for name in TRENDED_NAMES[:count]] for engine in report.engines]
    return (100 * (readings + 273.15 * IS_TEMPERATURE[:count]) / expected).ravel()


def make_filterpy_ukf(model, engine_count, count):
    """Return filterpy's UKF for `count` channels of the trend `model`, and its process noise per day."""
    noise, wear = model["noise"], model["wear"]

    def apply_wear(state, days):
        state = state.reshape(engine_count, -1).copy()
        state[:, :-1] += days * state[:, -1:] * wear["direction"][:count]
        return state.ravel()

    def predict_measurement(state):
        return 100 * np.exp(state.reshape(engine_count, -1)[:, :-1].ravel() / 100)

    state_count = (count + 1) * engine_count
    reference_ukf = UnscentedKalmanFilter(
        dim_x=state_count,
        dim_z=count * engine_count,
        dt=0.0,
        fx=apply_wear,
        hx=predict_measurement,
        points=MerweScaledSigmaPoints(state_count, alpha=1.0, beta=2.0, kappa=0.0),
    )
    reference_ukf.x = np.tile([0] * count + [wear["pct_per_day"]], engine_count)
    reference_ukf.P = np.diag(np.tile([*OFFSET_SD_PCT[:count] ** 2, wear["rate_variance"]], engine_count))
    identity, ones = np.eye(engine_count), np.ones((engine_count, engine_count))
    reference_ukf.R = np.kron(identity, noise["own"][:count, :count]) + np.kron(
        ones, noise["common"][:count, :count]
    )
    own_process_noise = np.diag(
        [*noise["own_per_day"][:count], wear["rate_variance"] / WEAR_RATE_MEMORY_DAYS]
    )
    common_process_noise = np.diag([*noise["common_per_day"][:count], 0])
    return reference_ukf, np.kron(identity, own_process_noise) + np.kron(ones, common_process_noise)


@pytest.mark.parametrize(("engine_count", "channel_count"), [(1, 3), (2, 3), (4, 3), (2, 6)])
def test_ukf_matches_filterpy_on_nonlinear_engine_model(engine_count, channel_count):
    # Slopes are estimated outside the UKF, so they are disabled. Low noise avoids outlier gating and alerts.
    bundle = copy.deepcopy(load_built_in_bundles()[TYPE])
    cruise = bundle.baselines["cruise"]
    cruise.noise = msgspec.structs.replace(cruise.noise, slope=((0.0,) * 4,) * 6)
    reports = make_healthy_reports(40, engine_count, noise_scale=0.5, channel_count=channel_count)
    inject_shift(reports, (40, 5, 1))  # large enough for the nonlinearity to matter
    gaps_days = np.array([0, *np.random.default_rng(0).exponential(3, 39).round(2) + 0.1])
    monitor = create_monitor({TYPE: bundle})
    model = monitor.registry.trend_models[monitor.registry.get_profile_index(TYPE) * PHASE_COUNT + CRUISE]
    reference_ukf, process_noise_per_day = make_filterpy_ukf(model, engine_count, channel_count)
    for report, day, days in zip(reports, gaps_days.cumsum(), gaps_days, strict=True):
        report.time = get_report_time(3 * day)
        monitor.step([report])
        reference_ukf.Q = process_noise_per_day * days
        reference_ukf.predict(dt=days)
        reference_ukf.update(compute_percent_of_baseline(report, channel_count))

        filter_state, state_count = (
            monitor.store.tracks.read_track(0)[0]["filter"],
            (channel_count + 1) * engine_count,
        )
        np.testing.assert_allclose(filter_state["mean"][:state_count], reference_ukf.x, atol=1e-8)
        np.testing.assert_allclose(
            filter_state["covariance"][:state_count, :state_count], reference_ukf.P, atol=1e-8
        )


def test_deviation_ewma_matches_river():
    reports, monitor = make_healthy_reports(50, noise_scale=0.5), create_monitor()
    ewma = EWMean(DEVIATION_ALPHA)
    for report in reports:
        ewma.update(100 * np.log(compute_percent_of_baseline(report)[0] / 100))

    monitor.step(reports)

    filter_state = monitor.store.tracks.read_track(0)[0]["filter"]
    assert filter_state["deviation_ewma"][0, 0] == pytest.approx(ewma.get(), abs=1e-5)


@pytest.mark.parametrize("engine_type", [TYPE, "no model"])
@pytest.mark.parametrize("egt_c", [None, 500.0, 900.0])
def test_expected_egt_is_independent_of_own_readings(engine_type, egt_c):
    reports = make_healthy_reports(20, engine_type=engine_type)
    expected_c = create_monitor().step(reports).scores[-2].egt_expected_c
    measured_c = reports[-1].engines[0].egt_c
    engine = reports[-1].engines[0]
    engine.egt_c, engine.fuel_flow_kg_h, engine.n2_pct = egt_c, 900.0, None

    assert create_monitor().step(reports).scores[-2].egt_expected_c == expected_c
    assert expected_c == pytest.approx(measured_c, abs=6)


@pytest.mark.parametrize(("n1_drop_pct", "expected_error_c"), [(0, 25), (8, 0)])
def test_sister_egt_is_a_spike_only_at_usual_power(n1_drop_pct, expected_error_c):
    reports = make_healthy_reports(30)
    for engine in reports[-1].engines:
        engine.n1_pct = 83.5 - n1_drop_pct
    for engine, score in zip(reports[-1].engines, create_monitor().step(reports).scores[-2:], strict=True):
        engine.egt_c = score.egt_baseline_c + score.egt_trend_c + 25
        engine.fuel_flow_kg_h = engine.n2_pct = None

    score = create_monitor().step(reports).scores[-2]

    assert score.egt_c - score.egt_expected_c == pytest.approx(expected_error_c, abs=9)
