"""The state, input and output records of the health kernels."""

from enum import IntEnum

import numpy as np

from enginewatch.models.health.memory import (
    FEATURES_PER_CHANNEL,
    build_memory_dtype,
    build_optional_memory_dtype,
    count_features,
)
from enginewatch.models.health.serving import PREDICTION_DTYPE
from enginewatch.processors.schema.channels import BASELINE_CHANNEL_COUNT
from enginewatch.processors.schema.messages import MAX_ENGINES

# The classifier's channels, and the approximate noise of one report in the unit of their trends. Those after
# the first `BASELINE_CHANNEL_COUNT` are optional. Bundles index this table, so add entries only at the end.
TREND_NOISE_BY_NAME = {
    "egt_c": 2.0, "fuel_flow_kg_h": 0.2, "n2_pct": 0.05, "t25_c": 0.3, "t3_c": 0.6, "ps3_psi": 0.15,
    "n3_pct": 0.05, "oil_pressure_psi": 2.0, "oil_temp_c": 2.0, "vibration": 0.1, "core_vibration": 0.1,
}  # fmt: skip
CLASSIFIER_CHANNEL_NAMES, TREND_NOISE = tuple(TREND_NOISE_BY_NAME), np.array([*TREND_NOISE_BY_NAME.values()])
CLASSIFIER_CHANNEL_COUNT = len(CLASSIFIER_CHANNEL_NAMES)
FIRST_MECHANICAL_CHANNEL = CLASSIFIER_CHANNEL_NAMES.index("oil_pressure_psi")
OPTIONAL_CHANNEL_COUNT = CLASSIFIER_CHANNEL_COUNT - BASELINE_CHANNEL_COUNT
FIRST_OPTIONAL_FEATURE = count_features(BASELINE_CHANNEL_COUNT)
FEATURE_COUNT = FIRST_OPTIONAL_FEATURE + FEATURES_PER_CHANNEL * OPTIONAL_CHANNEL_COUNT
# The classifier's age input is constant: neither an aircraft's cycle counter nor its report count measures an
# engine's age.
CONSTANT_AGE = 1.0
OEM_SCALE_ID = -1.0  # the `scale_id` of a manufacturer's margin
# Indexes of the margin filter's states: margin in °C, rate in °C per day, and projection error in °C per 1%
# of derate.
LEVEL, RATE, DERATE = range(MARGIN_STATE_COUNT := 3)
# Indexes of the wear filter's states: the margin in °C once fouling has saturated, its rate in °C per day,
# and the margin in °C that fouling has yet to take.
FOULED_LEVEL, WEAR_RATE, FOULING_LEFT = range(WEAR_STATE_COUNT := 3)
CURVE_TERM_COUNT = 4  # a thrust curve has three cubic coefficients, then the exponent
EXPONENT = CURVE_TERM_COUNT - 1


class MarginLevel(IntEnum):
    NORMAL = 0
    LOW = 1
    EXHAUSTED = 2
    CERTAINLY_EXHAUSTED = 3  # the whole interval is at or below zero


class ReadingStatus(IntEnum):
    """The result of processing a margin reading. Values from `NO_RATING` upward are rejection reasons."""

    USED = 0
    CAPPED = 1  # the reading was used, but the margin gain is limited by the fall in fuel flow
    NO_RATING = 2
    INVALID = 3
    OUTSIDE_MODEL = 4
    NO_N1_LIMIT = 5
    FULL_THRUST_OUTSIDE_MODEL = 6
    OUTLIER = 7
    UNRELIABLE = 8
    NOT_NEW = 9
    SUPERSEDED_BY_OEM = 10
    OVER_N1_LIMIT = 11
    UNSUPPORTED = 12  # the engine's type or rating has no limit or curve


# Bits of `ROW_RESULT.changes`.
MARGIN_CHANGED, ALL_MARGINS_CHANGED, CLASS_WORSENED, CLASS_IMPROVED = (1 << bit for bit in range(4))

WEAR_STATE = np.dtype(
    [
        ("mean", "f4", WEAR_STATE_COUNT),
        ("covariance", "f4", (WEAR_STATE_COUNT, WEAR_STATE_COUNT)),
        ("reading_variance", "f4"),
        ("reading_count", "i4"),
        ("cusum", "f4"),  # the signed log likelihood ratio of a jump
        ("run_sum_c", "f4"),
        ("run_length", "i4"),
    ]
)
MARGIN_STATE = np.dtype(
    [
        ("time_s", "f8"),  # the time of the last accepted reading
        ("first_s", "f8"),
        # Identifies the redline and corner temperature. Margins on different scales are not comparable.
        ("scale_id", "f8"),
        ("reading_count", "i8"),
        ("mean", "f8", MARGIN_STATE_COUNT),
        ("covariance", "f8", (MARGIN_STATE_COUNT, MARGIN_STATE_COUNT)),
        ("exhaustion_s", "f8", 3),  # forecast times of zero margin: most likely, earliest and latest
        ("margin_c", "f4"),  # the filtered level, with gains limited by the fall in fuel flow
        ("half_interval_c", "f4"),
        ("reading_variance", "f4"),
        ("initial_c", "f4"),  # the mean of the first `INITIAL_READING_COUNT` readings
        ("initial_derate_pct", "f4"),
        ("min_c", "f4"),
        ("fuel_at_min_pct", "f4"),
        ("cusum", "f4"),  # the signed CUSUM of normalized innovations
        ("run_sum_c", "f4"),
        ("run_length", "i4"),
        ("curve", "f4", CURVE_TERM_COUNT),  # the last reading's thrust curve; zero if not recorded
        ("curve_offset_c", "f4"),  # added to each reading for continuity with earlier thrust curves
        ("has_dropped", "i2"),  # nonzero if the last reading was a downward jump of a manufacturer's margin
        # Nonzero if the bundle has no thrust curve. The margin is then retained but not reported.
        ("is_suspended", "i2"),
        ("wear", WEAR_STATE),
    ]
)
CLASSIFIER_STATE = np.dtype(
    [
        ("cruise_s", "f8"),
        ("model_id", "u4"),
        ("fuel_trend_pct", "f4"),
        ("days_left", "f4", 3),
        ("memory", build_memory_dtype(BASELINE_CHANNEL_COUNT)),
        ("health_class", "i1"),
        ("alerted_class", "i1"),
        # The class from an earlier bundle, which is a minimum until the trend falls from `held_trend`.
        ("held_class", "i1"),
        ("safe_count", "i1"),  # see `PREDICTION_DTYPE`
        ("held_trend", "f4"),
        ("optional_memory", build_optional_memory_dtype(OPTIONAL_CHANNEL_COUNT)),
    ],
    align=True,
)
# The saved state of one position. A layout change is a new state format.
ENGINE = np.dtype(
    [
        ("installation", "i4"),
        ("alert_flags", "u1"),
        ("margin_level", "i1"),
        ("aircraft_margin_level", "i1"),  # the minimum `margin_level` of all engines; stored at position 1
        ("classifier", CLASSIFIER_STATE),
        ("margin", MARGIN_STATE),
    ],
    align=True,
)
# The names of the timestamp fields, keyed by component.
ENGINE_TIMESTAMPS = {"classifier": ("cruise_s",), "margin": ("time_s", "first_s")}

# Sets the alert `flags` of each position of the aircraft in `slot`, starting at report index `report`.
FLAG_CHANGE = np.dtype([("report", "i8"), ("slot", "i8"), ("flags", "u1", MAX_ENGINES)], align=True)

# The margin of one take-off, or a manufacturer's margin.
READING = np.dtype(
    [
        ("row", "i8"),
        ("plan", "i8"),  # see `RatingResolver`
        ("n1_limit_pct", "f8"),
        ("reference_c", "f8"),  # the reference margin from the fleet file, or NaN
        ("margin_c", "f8"),
        ("derate_pct", "f8"),  # the derate in corrected N1
        ("scale_id", "f8"),
        ("redline_c", "f8"),
        ("corner_c", "f8"),
        ("exponent", "f8"),
        ("curve", "f4", CURVE_TERM_COUNT),
        ("status", "i8"),
    ]
)

# Row indexes of the `details` array, which describes the margin after each reading in whole °C and days.
PLAN, STATUS, SINCE_DAY, LOW_C, HIGH_C, LOSS_C, OAT_C, EXHAUSTION_DAY, EARLIEST_DAY, LATEST_DAY = range(
    DETAIL_COUNT := 10
)
MISSING, SINCE_REFERENCE = -(2**40), 2**40

ROW_RESULT = np.dtype(
    [
        ("health", "i1"),  # an index into `HEALTH_CLASSES`
        ("basis", "i1"),
        ("changes", "i1"),
        ("margin_level", "i1"),
        ("aircraft_margin_level", "i1"),
        ("alerted_class", "i1"),
        ("has_features", "?"),
        ("has_prediction", "?"),
        ("is_margin_stale", "?"),
        ("days_left", "f4", 3),
        ("margin_c", "f8"),
        ("fuel_margin_pct", "f8"),
        ("prediction", PREDICTION_DTYPE),
        (
            "trends",
            "f8",
            CLASSIFIER_CHANNEL_COUNT,
        ),  # the classifier's input, which is set before the kernel runs
        ("features", "f8", FEATURE_COUNT),
    ],
    align=True,
)
