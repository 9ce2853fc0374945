"""A straightforward implementation of the monitor: filterpy and scikit-learn, called for each message.

    python plain.py loop REPORTS    prints reports per CPU second, from a file to a file
    python plain.py ukf             prints the steps per CPU second of filterpy's UKF alone

It does less than the product (no diagnosis, alerts, deduplication, limits or report). It uses small models,
and calls each once for all the engines of a message.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from filterpy.kalman import MerweScaledSigmaPoints, UnscentedKalmanFilter
from sklearn.linear_model import Ridge
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

STATE_COUNT, CHANNEL_COUNT = 6, 3  # The state is an offset and a rate for each of EGT, fuel flow and N2.
EWMA_ALPHA = 0.3
UKF_STEP_COUNT = 5000
INITIAL_ENGINE_STATE = {
    "mean": [0.0] * STATE_COUNT,
    "covariance": np.diag([9, 16, 1, 1e-5, 1e-5, 1e-6]).tolist(),
    "averages": [0.0] * CHANNEL_COUNT,
}


def propagate_state(state, interval_days):
    """Return `state` after `interval_days` at constant rates."""
    return np.concatenate(
        [state[:CHANNEL_COUNT] + interval_days * state[CHANNEL_COUNT:], state[CHANNEL_COUNT:]]
    )


def predict_measurement(state):
    """Return the readings that `state` implies, in percent of the baseline."""
    return 100 * np.exp(state[:CHANNEL_COUNT] / 100)


def make_filter():
    """Return a UKF with the initial covariance and the noise model."""
    points = MerweScaledSigmaPoints(STATE_COUNT, alpha=1.0, beta=2.0, kappa=0.0)
    ukf = UnscentedKalmanFilter(
        dim_x=STATE_COUNT,
        dim_z=CHANNEL_COUNT,
        dt=0.3,
        fx=propagate_state,
        hx=predict_measurement,
        points=points,
    )
    ukf.P = np.array(INITIAL_ENGINE_STATE["covariance"])
    ukf.Q, ukf.R = 1e-4 * np.diag([1, 1, 0.02, 1e-4, 1e-4, 1e-5]), np.diag([0.1, 0.3, 0.01])
    return ukf


def extract_arrays(report):
    """Return the baseline inputs and the readings of `report`, with one row per engine."""
    engines = report["engines"]
    inputs = [
        [engine["n1_pct"], report["tat_c"], report["altitude_ft"], report["mach"]] for engine in engines
    ]
    readings = [[engine.get(name) for name in ("egt_c", "fuel_flow_kg_h", "n2_pct")] for engine in engines]
    return np.array(inputs), np.array(readings, float) + np.array([273.15, 0, 0])


class PlainMonitor:
    """A baseline, a UKF and a classifier, trained on the reports in `history_path`."""

    def __init__(self, history_path: Path):
        reports = map(json.loads, history_path.read_bytes().splitlines())
        inputs, readings = map(np.concatenate, zip(*map(extract_arrays, reports), strict=True))
        is_complete = np.isfinite(readings).all(axis=1)
        self.baseline = make_pipeline(StandardScaler(), PolynomialFeatures(3), Ridge(1e-3))
        self.baseline.fit(inputs[is_complete], readings[is_complete])
        deviations = 100 * (readings[is_complete] / self.baseline.predict(inputs[is_complete]) - 1)
        self.classifier = MLPClassifier((10,), "logistic", tol=1e-2, random_state=0)
        self.classifier.fit(np.tile(deviations, 3), np.digitize(deviations[:, 0], (-0.5, 0.5)))
        self.ukf = make_filter()

    def score_report(self, report, states):
        """Return one score per engine of `report`, and update `states`, which maps serials to lists."""
        inputs, readings = extract_arrays(report)
        measured = 100 * readings / self.baseline.predict(inputs)
        ukf, features = self.ukf, []
        for engine, percent_of_baseline in zip(report["engines"], measured, strict=True):
            state = states.get(engine["serial"], INITIAL_ENGINE_STATE)
            ukf.x, ukf.P, averages = np.array(state["mean"]), np.array(state["covariance"]), state["averages"]
            ukf.predict()
            if np.isfinite(percent_of_baseline).all():
                ukf.update(percent_of_baseline)
                averages = (averages + EWMA_ALPHA * (percent_of_baseline - 100 - averages)).tolist()
            mean = ukf.x.tolist()
            states[engine["serial"]] = {"mean": mean, "covariance": ukf.P.tolist(), "averages": averages}
            features.append(mean + averages)
        classes = self.classifier.predict(features).tolist()
        report_fields = {"aircraft": report["aircraft"], "time": report["time"]}
        return [
            report_fields | {"position": engine["position"], "trend": row[:CHANNEL_COUNT], "health": health}
            for engine, row, health in zip(report["engines"], features, classes, strict=True)
        ]


def measure_report_rate(path: Path) -> float:
    """Return the reports scored per CPU second from `path`, excluding start-up and training."""
    monitor, lines, states = PlainMonitor(path), path.read_bytes().splitlines(), {}
    started_s = time.process_time()
    with tempfile.TemporaryFile("w") as scores_file:
        for line in lines:
            scores_file.writelines(
                json.dumps(score) + "\n" for score in monitor.score_report(json.loads(line), states)
            )
    return len(lines) / (time.process_time() - started_s)


def measure_ukf_step_rate() -> float:
    """Return filterpy's predict and update steps per CPU second."""
    ukf, measurements = (
        make_filter(),
        np.random.default_rng(0).normal(100, 0.3, (UKF_STEP_COUNT, CHANNEL_COUNT)),
    )
    started_s = time.process_time()
    for measured in measurements:
        ukf.predict()
        ukf.update(measured)
    return UKF_STEP_COUNT / (time.process_time() - started_s)


if __name__ == "__main__":
    print(measure_report_rate(Path(sys.argv[2])) if sys.argv[1] == "loop" else measure_ukf_step_rate())
