"""The input, output and event records that all in-flight kernels share."""

from enum import IntEnum

import numpy as np

from enginewatch.models.compiled import Record, inline_kernel
from enginewatch.processors.schema.channels import (
    AIR_DATA_CHANNELS,
    BASELINE_CHANNEL_COUNT,
    CHANNEL_COUNT,
    LIMIT_CHANNEL_COUNT,
    SENSOR_CHANNEL_COUNT,
)
from enginewatch.processors.schema.messages import MAX_ENGINES

AIRCRAFT_FIELDS = (*(channel.name for channel in AIR_DATA_CHANNELS), "anti_ice", "packs")
AIRCRAFT_FIELD_COUNT = len(AIRCRAFT_FIELDS)
# Row indexes of the `air` arrays: `AIRCRAFT_FIELDS`, then two derived values.
TAT, ALTITUDE, MACH, ANTI_ICE, PACKS, LOG_THETA, LOG_DELTA = range(AIR_ROW_COUNT := AIRCRAFT_FIELD_COUNT + 2)
SNAPSHOT_VALUE_COUNT = AIRCRAFT_FIELD_COUNT + MAX_ENGINES * CHANNEL_COUNT

# State format 1 had a separate in-flight alert. It keeps that subject if the trend's alert was open too.
FORMAT_1_SHIFT_SUBJECT = "in_flight"

NO_PHASE = -1
ALL_ENGINES = -1  # the engine index of an event on the aircraft
# Sentinel phases for a sample that is not newer than the last sample: a duplicate, or a late sample.
PHASE_OVERLAP, PHASE_LATE = -2, -3
HOLD_S = 5.0  # the validity period of a reading, since a channel's rate may be lower than the frame's rate

# The least level to which a minimum shift is relative. A healthy engine's vibration can be 0.1 units, and
# rise by 0.2 for minutes.
MIN_LEVEL = 0.2

# Indexes of a score's per-sample fields. Each baseline channel has a deviation and then a trend.
BASELINE_C, EXPECTED_C, IMPUTED_C, DEVIATION, TREND = range(5)
OUTPUT_COUNT = DEVIATION + 2 * BASELINE_CHANNEL_COUNT
FLAG_NAMES = ("late", "overlap", "no_baseline", "implausible", "outlier", "stuck", "untyped_model")
FLAG_LATE, FLAG_OVERLAP, FLAG_NO_BASELINE, FLAG_IMPLAUSIBLE, FLAG_OUTLIER, FLAG_STUCK, FLAG_UNTYPED_MODEL = (
    1 << bit for bit in range(len(FLAG_NAMES))
)


class EventCode(IntEnum):
    """The type of a kernel event.

    Each comment lists `EVENT.values` for its code and for the uncommented codes that follow. `SENSOR_LOST`
    and `SENSOR_STUCK` are stored in saved state, so their numbers must not change.
    """

    EXCEEDANCE_STARTED = 0  # peak, limit, limit kind
    EXCEEDANCE_CONTINUES = 1  # peak, duration, limit kind
    EXCEEDANCE_ENDED = 2
    DIVERGENCE_WARNING = 3  # EGT °C, fuel flow %, N2 %, sister count
    DIVERGENCE_CRITICAL = 4
    DIVERGENCE_ENDED = 5
    SENSOR_LOST = 6  # reading, reference, duration
    SENSOR_STUCK = 7
    SENSOR_RECOVERED = 8
    LEVEL_SHIFTED = 9
    LEVEL_RECOVERED = 10
    SURGE = 11  # changes of EGT, N1 and N2
    FLAMEOUT = 12  # N2, EGT, fuel flow
    HUNG_START = 13  # N2, EGT, duration
    FAILED_START = 14
    FAILED_RELIGHT = 15
    ABORTED_START = 16
    # `EVENT.channel` is a metric of `summary`. Its value and expected value, or else as a divergence:
    SUMMARY_SHIFTED = 17
    SUMMARY_RECOVERED = 18
    FLIGHT_SUMMARY = 19  # the fields of `FlightSummary`


MAX_EVENTS_PER_SAMPLE = MAX_ENGINES * (2 * LIMIT_CHANNEL_COUNT + 2 * SENSOR_CHANNEL_COUNT + 16)
EVENT_VALUE_COUNT = 7
AGE_INDEX = 6  # the index of the value that backdates an event from its sample, in seconds

FRAME = np.dtype(
    [
        ("start_s", "f8"),
        ("rate_hz", "f8"),
        ("sample_count", "i8"),
        ("first_sample", "i8"),  # an index into the batch's samples
        ("slot", "i8"),  # the aircraft's index among the aircraft with frames in the batch
        ("given_phase", "i8"),
        # The offset of each channel in `FrameArrays.values`, or -1 if the channel is absent.
        ("value_offsets", "i8", (MAX_ENGINES, CHANNEL_COUNT)),
        ("output_offsets", "i8", MAX_ENGINES),  # each engine's offset in the outputs, or -1 if absent
        # Preprocessing writes the following fields.
        ("new_sample_count", "i8"),
        ("phase", "i8"),
        ("screening_flags", "i8", MAX_ENGINES),
    ],
    align=True,
)
SAMPLE = np.dtype(
    [
        ("time_s", "f8"),
        ("elapsed_s", "f8"),
        ("phase", "i4"),  # negative unless the sample is new
        ("is_airborne", "?"),
        ("follows_gap", "?"),
        ("starts_flight", "?"),
        ("is_mach_constant", "?"),
    ],
    align=True,
)
EVENT = np.dtype(
    [
        ("frame", "i8"),
        ("time_s", "f8"),
        ("code", "i8"),
        ("engine", "i8"),
        ("channel", "i8"),
        ("values", "f8", EVENT_VALUE_COUNT),
    ]
)

# The detectors' input for one sample.
SAMPLE_INPUT = np.dtype(
    [
        ("time_s", "f8"),
        ("elapsed_s", "f8"),  # time since the previous sample
        ("step_s", "f8"),  # the sampling period, which excludes gaps so that they add no evidence
        ("phase", "i8"),
        ("is_airborne", "?"),
        ("air", "f8", AIR_ROW_COUNT),
        ("raw", "f8", (MAX_ENGINES, CHANNEL_COUNT)),
        ("median", "f8", (MAX_ENGINES, SENSOR_CHANNEL_COUNT)),  # the median of the last three readings
    ],
    align=True,
)
# The detectors' output for one sample.
SAMPLE_OUTPUT = np.dtype(
    [
        ("values", "f8", (MAX_ENGINES, OUTPUT_COUNT)),
        ("flags", "i8", MAX_ENGINES),
        ("event_count", "i8"),
        ("event_keys", "i8", (MAX_EVENTS_PER_SAMPLE, 3)),  # code, engine and channel
        ("event_values", "f8", (MAX_EVENTS_PER_SAMPLE, EVENT_VALUE_COUNT)),
    ]
)


@inline_kernel
def emit_event(
    output: Record, code: EventCode, engine: int, channel: int, a: float, b: float, c: float
) -> None:
    """Append to `output` an event `code` about `channel` of `engine`, with the values `a`, `b` and `c`."""
    n = output.event_count
    output.event_keys[n, 0], output.event_keys[n, 1], output.event_keys[n, 2] = code.value, engine, channel
    output.event_values[n, 0], output.event_values[n, 1], output.event_values[n, 2] = a, b, c
    output.event_values[n, AGE_INDEX] = 0.0
    output.event_count += 1


@inline_kernel
def compute_ewma_alpha(elapsed_s: float, lag_s: float) -> float:
    """Return the EWMA weight for a step of `elapsed_s` and the time constant `lag_s`."""
    return elapsed_s / (lag_s + elapsed_s)
