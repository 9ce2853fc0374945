"""Packs an engine type's settings and in-flight baseline into the record that the kernels read."""

import numpy as np

from enginewatch.models import transient
from enginewatch.models.compiled import Floats, Record, Records
from enginewatch.models.engine_types import EngineType, Thresholds
from enginewatch.models.physics.influence import BLEED_PCT, MAX_PACK_FLOW, PACKS_BLEED
from enginewatch.processors.checks.limits import LIMITS, pack_limits
from enginewatch.processors.flight import regression, summary, summary_trend
from enginewatch.processors.flight.sisters import CHANNEL_SCALES
from enginewatch.processors.schema.channels import (
    BASELINE_CHANNEL_COUNT,
    CHANNEL_NAMES,
    OIL_PRESSURE,
    SENSOR_CHANNEL_COUNT,
)

# At one false alert per 1,000 flights, a shift exceeds `THRESHOLD_SD` and `MIN_SHIFT_FRACTION` of the
# critical shift. Real innovations have heavy tails, so both follow the rate by a power law.
THRESHOLD_SD, SUMMARY_THRESHOLD_SD, MIN_SHIFT_FRACTION, TAIL_EXPONENT = 3.5, 2.0, 0.62, 10.0
DRIFT_SD, MIN_DRIFT_C = 1.2, 3.0  # learning is suspended while EGT drifts by more than both
# Within a flight, sisters' oil readings vary more than between cruise reports.
IN_FLIGHT_OIL_FACTOR = 1.5
# Levels differ between types, and so do the units of vibration. Unless the user sets a threshold, the minimum
# shifts are these fractions of the level: for samples, and for a flight's extreme.
OIL_PRESSURE_FRACTION, MIN_OIL_PRESSURE_FRACTION = 0.07, 0.12
VIBRATION_FRACTION, PEAK_VIBRATION_FRACTION = 1.2, 0.5
NO_THRESHOLDS = Thresholds()

# The prior SD of each term's coefficient, in °C: for an engine against its sisters, and for their mean.
ENGINE_COEFFICIENT_SD = np.array([20, 4, 2, 4, 3, 2, 1.5, 1, 2, 2, 2, 2, 2.5, 3, 4, 2.5, 4, 2, 1.5])
COMMON_COEFFICIENT_SD = np.array(
    [200, 100, 40, 60, 30, 20, 60, 15, 40, 30, 20, 20, 10, 15, 20, 15, 30, 4, 3.0]
)
# The effect of supplying no pack while a sister supplies one at high flow: EGT in °C at a level of 880 K,
# then fuel flow and N2 in per cent.
PACK_OFF_EFFECT = -MAX_PACK_FLOW * PACKS_BLEED * BLEED_PCT[:BASELINE_CHANNEL_COUNT] * (8.8, 1.0, 1.0)
# The drift of the coefficients in one flying hour, as a fraction of their prior SD.
ENGINE_DRIFT_FRACTION, COMMON_DRIFT_FRACTION = 0.015, 0.004
# The prior scatter of EGT in °C. The rows are power bins, and the columns transient bins.
ENGINE_SCATTER_C = np.array([[5, 8, 14], [2.5, 5, 10], [2.2, 4, 8], [2, 3.5, 7]])
COMMON_SCATTER_C = np.array([[20, 25, 35], [20, 25, 40], [12, 18, 25], [4, 7, 12]])

MODEL = np.dtype(
    [
        ("id", "i8"),  # 0 without a baseline
        ("is_untyped", "?"),
        ("coefficients", "f8", (BASELINE_CHANNEL_COUNT, transient.TERM_COUNT)),
        ("minimum", "f8", len(transient.BOUNDED_TERMS)),
        ("maximum", "f8", len(transient.BOUNDED_TERMS)),
        ("limits", LIMITS),
        ("critical_shift_c", "f8"),
        ("min_shift_c", "f8"),
        ("drift_sd", "f8"),
        ("min_drift_c", "f8"),
        ("threshold_sd", "f8"),
        ("summary_threshold_sd", "f8"),
        ("engine_prior", regression.PRIOR),
        ("common_prior", regression.PRIOR),
        ("metrics", summary_trend.METRICS),
        ("mechanical_thresholds", "f8", SENSOR_CHANNEL_COUNT),  # negative where a fall is the fault
        ("is_threshold_relative", "u1", SENSOR_CHANNEL_COUNT),
    ],
    align=True,
)


def pack_flight_model(
    engine_type: EngineType,
    baseline: transient.FlightBaseline | None,
    is_untyped: bool,
    false_alerts_per_1000: float,
    configured: Thresholds = NO_THRESHOLDS,
) -> Records:
    """Return an array of one `MODEL` for `engine_type` and `false_alerts_per_1000`.

    `is_untyped` is True if `baseline` was trained on engines without an engine type. `configured` has only
    the thresholds that the user has set.
    """
    models = np.zeros(1, MODEL)
    model, thresholds = models[0], engine_type.thresholds
    models["limits"], model["critical_shift_c"] = (
        pack_limits(engine_type.limits),
        thresholds.critical_egt_shift_c,
    )
    oil_psi, vibration = configured.oil_pressure_shift_psi, configured.vibration_rise
    model["mechanical_thresholds"][OIL_PRESSURE:] = np.array(
        [oil_psi or OIL_PRESSURE_FRACTION, thresholds.oil_temp_shift_c, vibration or VIBRATION_FRACTION],
        float,
    ) * (-IN_FLIGHT_OIL_FACTOR, IN_FLIGHT_OIL_FACTOR, 1)
    model["is_threshold_relative"][OIL_PRESSURE:] = not oil_psi, False, not vibration
    factor = false_alerts_per_1000 ** (-1 / TAIL_EXPONENT)
    model["min_shift_c"] = factor * MIN_SHIFT_FRACTION * model["critical_shift_c"]
    model["threshold_sd"], model["summary_threshold_sd"] = (
        factor * THRESHOLD_SD,
        factor * SUMMARY_THRESHOLD_SD,
    )
    model["drift_sd"], model["min_drift_c"] = DRIFT_SD, MIN_DRIFT_C
    _pack_metrics(model["metrics"], model["critical_shift_c"], configured, factor)
    _pack_prior(model["engine_prior"], ENGINE_COEFFICIENT_SD, ENGINE_DRIFT_FRACTION, ENGINE_SCATTER_C)
    model["engine_prior"]["coefficients"][:BASELINE_CHANNEL_COUNT, regression.PACK_OFF] = PACK_OFF_EFFECT
    _pack_prior(model["common_prior"], COMMON_COEFFICIENT_SD, COMMON_DRIFT_FRACTION, COMMON_SCATTER_C)
    if baseline and (prior := baseline.sister_prior):
        model["engine_prior"]["coefficient_variance"] = np.square(prior.coefficient_sd)
        for k, name in enumerate(CHANNEL_NAMES[:SENSOR_CHANNEL_COUNT]):
            if name in prior.scatter_sd:
                model["engine_prior"]["scatter_variance"][:, k] = np.square(prior.scatter_sd[name])
    if baseline:
        model["id"], model["is_untyped"] = 1 + transient.compute_fingerprint(baseline), is_untyped
        model["coefficients"] = np.array(baseline.coefficients, float)
        model["minimum"], model["maximum"] = baseline.lowest, baseline.highest
    return models


def _pack_prior(prior: Record, coefficient_sd: Floats, drift_fraction: float, scatter_c: Floats) -> None:
    prior["coefficient_variance"] = coefficient_sd**2
    prior["drift_variance_per_s"] = (drift_fraction * coefficient_sd) ** 2 / 3600
    prior["scatter_variance"] = np.outer(scatter_c, CHANNEL_SCALES) ** 2


def _pack_metrics(metrics: Record, critical_c: float, configured: Thresholds, factor: float) -> None:
    """Fill `metrics` from `critical_c` and the `configured` thresholds. `factor` scales minimum shifts."""
    peak_rise = configured.vibration_rise / 4 if configured.vibration_rise else PEAK_VIBRATION_FRACTION
    oil_fall = configured.oil_pressure_shift_psi or MIN_OIL_PRESSURE_FRACTION
    metrics["is_relative"][summary.PEAK_VIBRATION] = not configured.vibration_rise
    metrics["is_relative"][summary.MIN_OIL_PRESSURE] = not configured.oil_pressure_shift_psi
    # The direction of a fault, whether the opposite is a fault too, the minimum shift and the prior SD.
    for metric, (direction, is_two_sided, min_shift, prior_sd) in {
        summary.START_DURATION: (1, False, 8.0, 5.0),
        summary.START_PEAK_EGT: (1, False, 50.0, 30.0),
        summary.TAKEOFF_PEAK_EGT: (1, False, 0.6 * critical_c, 5.0),
        summary.PEAK_VIBRATION: (
            1,
            False,
            peak_rise,
            peak_rise if configured.vibration_rise else peak_rise / 2,
        ),
        summary.PEAK_VIBRATION_N1: (1, True, 25.0, 20.0),
        summary.MIN_OIL_PRESSURE: (-1, False, oil_fall, oil_fall / 2),
        summary.STEADY_EGT: (1, True, 0.225 * critical_c, 2.5),
        summary.STEADY_FUEL_FLOW: (0, False, 0.0, 0.6),
        summary.STEADY_N2: (0, False, 0.0, 0.1),
    }.items():
        metrics["direction"][metric], metrics["is_two_sided"][metric] = direction, is_two_sided
        metrics["min_shift"][metric], metrics["prior_sd"][metric] = factor * min_shift, prior_sd
