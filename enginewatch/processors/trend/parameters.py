"""Packs an engine type's settings and learned noise, for one phase, into the record that the kernels read."""

import numpy as np

from enginewatch.models.baseline.physical import CONDITION_COUNT
from enginewatch.models.bundle import Baseline, compute_fingerprint
from enginewatch.models.compiled import Floats, Records
from enginewatch.models.deterioration import PRIOR_WEAR_PCT_PER_DAY
from enginewatch.models.engine_types import EngineType
from enginewatch.models.noise import GENERIC, PRIOR, PRIOR_WEAR_RATE_VARIANCE, complete_noise
from enginewatch.models.physics.gas_path import EGT, FUEL_FLOW, MAX_CHANNELS, OFFSET_SD_PCT, TYPICAL_SHIFT_PCT
from enginewatch.processors.checks import diagnosis
from enginewatch.processors.schema.outputs import CRUISE
from enginewatch.processors.trend.learned_baseline import TERM_COUNT
from enginewatch.processors.trend.sources import OEM_SOURCES

# Shiryaev-Roberts odds of A are reached at most about once in A reports. With `THRESHOLD_FACTOR`, the false
# alert rate on simulated healthy fleets is somewhat below `false_alerts_per_1000`.
THRESHOLD_FACTOR = 0.15
INTERMITTENT_FALSE_ALERT_FRACTION = 0.01  # of the false alert rate, for each channel and sign
EXCURSION_AGE_BOUNDS = (4, 60)  # in reports
OEM_OFFSET_FACTOR = 2.5  # a margin can be over 100 °C
# The first three fields of `LEARNING`.
TRAINED_NOISE_LEARNING, GENERIC_NOISE_LEARNING = (6.0, 0.0, 26.0), (2.0, 1.0, 100.0)
# Generic noise is on the high side, so a track may lower it, down to about that of real CFM56 cruise reports.
# In the other phases the engine is not stabilized, and its errors have heavy tails.
MIN_CRUISE_NOISE_RATIOS = np.array([0.25, 0.17, 0.16, 0.1, 0.13, 0.11, 0.16, 0.2])
EXTRAPOLATION_SD, BLEED_SD, GENERIC_WANDER_DAYS_PER_REPORT = 1.5, 4.0, 1.0
# Without a bundle, it is not known how far healthy sisters wander apart.
GENERIC_ACTIONABLE_FACTOR = 1.1
# More channels show more hypotheses, each of which adds false alerts. Generic noise already allows for that.
THRESHOLD_EXPONENT, GENERIC_THRESHOLD_EXPONENT = 2.0, 0.0
COEFFICIENT_SD = np.array([10.0, 3.0, 8.0, 2.0, 6.0])  # multiples of the noise, for each term
COEFFICIENT_DRIFT_FRACTION = 1e-6  # of the prior variance, in each report
# In standard deviations of the difference between two engines, and then of an engine's level.
INSTALLATION_SD, HOT_INSTALLATION_SD, TYPE_OFFSET_SD = 3.5, 2.5, 2.0
HOT_INSTALLATION_BOUNDS_PCT = (2.8, 4.3)  # 25 and 38 °C in cruise

NOISE = np.dtype(
    [
        ("own", "f8", (MAX_CHANNELS, MAX_CHANNELS)),
        ("common", "f8", (MAX_CHANNELS, MAX_CHANNELS)),
        ("own_per_day", "f8", MAX_CHANNELS),  # `own_per_day` and `common_per_day` are process noise variances
        ("common_per_day", "f8", MAX_CHANNELS),
        ("slope_variance", "f8", (MAX_CHANNELS, CONDITION_COUNT)),
        ("offset_variance", "f8", MAX_CHANNELS),  # the prior of an engine's offset
    ]
)
WEAR_MODEL = np.dtype(
    [
        ("direction", "f8", MAX_CHANNELS),
        ("pct_per_day", "f8"),
        ("rate_variance", "f8"),
        ("max_pct_per_day", "f8"),
    ]
)
# How far a track may depart from the model's noise and, without a bundle, from the similarity exponents.
LEARNING = np.dtype(
    [
        ("noise_prior_report_count", "f8"),  # the weight of the model's noise
        ("noise_margin_sd", "f8"),  # a reduced variance keeps this many standard errors
        ("max_noise_ratio", "f8"),  # the bounds on the track's variance over the model's
        ("min_noise_ratio", "f8", MAX_CHANNELS),
        ("extrapolation_sd", "f8"),  # the polynomial's error 10% of N1 from the mean, in units of the noise
        ("bleed_sd", "f8"),  # likewise, its error with anti-ice or unusual pack flow
        ("wander_days_per_report", "f8"),  # engines also change with each flight, however short the gap
        ("prior_variance", "f8", TERM_COUNT),  # in units of the noise variance
        ("process_variance", "f8", TERM_COUNT),
    ]
)
# The limits on a new engine's difference from its sisters, and on its offset from the type's baseline.
INSTALLATION = np.dtype(
    [
        (name, "f8", MAX_CHANNELS)
        for name in ("max_excess_pct", "max_deficit_pct", "max_type_offset_pct", "difference_variance")
    ]
)
MODEL = np.dtype(
    [
        ("id", "u4"),
        ("has_baseline", "?"),
        ("source", "i8"),
        ("learning", LEARNING),
        ("installation", INSTALLATION),
        ("noise", NOISE),
        ("wear", WEAR_MODEL),
        ("diagnosis", diagnosis.MODEL),
        ("odds_threshold", "f8"),
        ("threshold_exponent", "f8"),  # the threshold grows with this power of the channel count
        ("actionable_factor", "f8"),  # the multiple of `ACTIONABLE_PCT` that is a warning on one sister
        ("max_excursion_ages", "f8", MAX_CHANNELS),
        ("critical_egt_c", "f8"),
    ],
    align=True,
)


def pack_trend_model(
    engine_type: EngineType,
    baseline: Baseline | None,
    source: int,
    phase: int,
    diagnosis_models: Records,
    false_alerts_per_1000: float,
) -> Records:
    """Return an array of one `MODEL` for `engine_type` in `phase`, with `baseline` and `source`."""
    model, noise = np.zeros(1, MODEL), complete_noise(baseline.noise) if baseline else GENERIC
    model["id"], model["has_baseline"] = (
        compute_fingerprint(baseline) if baseline else 0,
        baseline is not None,
    )
    model["noise"] = (
        noise.own,
        noise.common,
        noise.own_wander_per_day,
        noise.common_wander_per_day,
        noise.slope,
        (OFFSET_SD_PCT * (OEM_OFFSET_FACTOR if source in OEM_SOURCES else 1)) ** 2,
    )
    model["source"], model["installation"] = source, _compute_installation_limits(noise.level_sd, baseline)
    model["learning"] = (
        *(TRAINED_NOISE_LEARNING if baseline else GENERIC_NOISE_LEARNING),
        1.0 if baseline or phase != CRUISE else MIN_CRUISE_NOISE_RATIOS,
        EXTRAPOLATION_SD,
        BLEED_SD,
        0.0 if baseline else GENERIC_WANDER_DAYS_PER_REPORT,
        COEFFICIENT_SD**2,
        COEFFICIENT_DRIFT_FRACTION * COEFFICIENT_SD**2,
    )
    model["diagnosis"] = diagnosis_models
    wear_pct_per_day = baseline.noise.wear_pct_per_day if baseline else PRIOR_WEAR_PCT_PER_DAY
    rate_variance = baseline.noise.wear_rate if baseline else PRIOR_WEAR_RATE_VARIANCE
    model["wear"] = (
        noise.wear_direction,
        wear_pct_per_day,
        rate_variance,
        wear_pct_per_day + 3 * rate_variance**0.5,
    )
    model["odds_threshold"] = THRESHOLD_FACTOR * 1000 / false_alerts_per_1000
    model["threshold_exponent"] = THRESHOLD_EXPONENT if baseline else GENERIC_THRESHOLD_EXPONENT
    model["actionable_factor"] = 1.0 if baseline else GENERIC_ACTIONABLE_FACTOR
    # At an outlier rate p, two more follow one within n reports at the rate p³ n² / 2.
    chance_rate = INTERMITTENT_FALSE_ALERT_FRACTION * false_alerts_per_1000 / 1000
    model["max_excursion_ages"] = np.clip(
        np.sqrt(2 * chance_rate / noise.outlier_rate**3), *EXCURSION_AGE_BOUNDS
    )
    model["critical_egt_c"] = engine_type.thresholds.critical_egt_shift_c or np.inf
    return model


def _compute_installation_limits(level_sd_pct: Floats, baseline: Baseline | None) -> tuple[Floats, ...]:
    """Return the fields of `INSTALLATION` for a type whose engines' levels spread by `level_sd_pct`."""
    difference_sd_pct = 2**0.5 * np.maximum(level_sd_pct, PRIOR.level_sd / 2)
    max_excess_pct, max_deficit_pct = np.tile(INSTALLATION_SD * difference_sd_pct, (2, 1))
    max_excess_pct[EGT] = np.clip(HOT_INSTALLATION_SD * difference_sd_pct[EGT], *HOT_INSTALLATION_BOUNDS_PCT)
    if not baseline:  # an overhauled engine is far cooler than a worn sister
        max_deficit_pct[[EGT, FUEL_FLOW]] = np.inf
    variance = np.minimum(difference_sd_pct, 2 * TYPICAL_SHIFT_PCT) ** 2
    return max_excess_pct, max_deficit_pct, TYPE_OFFSET_SD * level_sd_pct, variance
