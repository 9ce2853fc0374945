"""The state, workspace and output records of the oil and vibration kernels.

A channel `k` is an index into `MECHANICAL_CHANNELS`. A *value* is a reading on the scale on which it is
tested: 100 × its natural log for oil pressure, so that a difference is in per cent, or else the reading.
"""

import math
from collections.abc import Sequence
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from enginewatch.models.compiled import Records, kernel
from enginewatch.processors.schema.channels import MECHANICAL_CHANNELS
from enginewatch.processors.schema.messages import MAX_ENGINES
from enginewatch.processors.schema.outputs import TRENDED_PHASE_COUNT

PRESSURE, TEMPERATURE, FAN_VIBRATION, CORE_VIBRATION = range(CHANNEL_COUNT := len(MECHANICAL_CHANNELS))
READING_INDEXES = np.array(MECHANICAL_CHANNELS)
CORE_SPEED, TAT = range(CONDITION_COUNT := 2)
MIN_PRESSURE = 0.01  # keeps the log of a zero pressure finite


class Status(IntEnum):
    """The state of a channel's alert, and the code of an event. Saved state contains these values."""

    NORMAL = 0
    SHIFTED = 1
    INTERMITTENT = 2
    UNLIKE_SISTERS = 3
    COLLAPSED = 4
    STOPPED = 5
    RESUMED = 6


# The normal level of a series, its variance, and the EWMA of its clipped residuals.
TRACKER = np.dtype([("level", "f4"), ("variance", "f4"), ("trend", "f4"), ("count", "i4")])
# One channel of one engine in one phase. All zeros is the initial state.
SERIES = np.dtype(
    [
        ("last_report_s", "f8"),  # with or without the reading
        ("last_reading_s", "f8"),
        ("last_abnormal_s", "f8"),
        ("own", TRACKER),  # of the value, corrected to `mean_conditions`
        ("relative", TRACKER),  # of the value minus that of the sisters
        ("mean_conditions", "f4", CONDITION_COUNT),
        ("slopes", "f4", CONDITION_COUNT),
        ("slope_information", "f4", CONDITION_COUNT),
        ("smoothed_deviation", "f4"),
        ("last_speed_pct", "f4"),
        ("last_normal_value", "f4"),
        ("resolution", "f4"),  # the smallest change between normal values; 0 until there is one
        ("predecessor_level", "f4"),  # of the engine that this one replaced, or 0
        ("reported_deviation", "f4"),  # the magnitude in the alert's latest line
        ("excursions", "u4"),  # a bit for each recent reading; bit 0 is the latest
        ("large_excursions", "u2"),
        ("missing_count", "u2"),
        ("max_missing_count", "u2"),  # the longest gap after which the reading resumed without an alert
        ("abnormal_count", "u1"),  # consecutive readings
        ("normal_count", "u1"),
        ("status", "u1"),
        ("is_stopped", "?"),
    ],
    align=True,
)
# A change of this layout is a new state format.
AIRCRAFT = np.dtype(
    [
        ("installation", "i4", MAX_ENGINES),
        ("installed_s", "f8", MAX_ENGINES),  # the latest recorded engine change that has been applied
        ("series", SERIES, (TRENDED_PHASE_COUNT, MAX_ENGINES, CHANNEL_COUNT)),
    ],
    align=True,
)
RECORD_BYTES = AIRCRAFT.itemsize
TIMESTAMP_FIELDS = ("last_report_s", "last_reading_s", "last_abnormal_s")

# The workspace for one engine in one report. The fields from `value` on are those of the current channel.
UNIT = np.dtype(
    [
        ("row", "i8"),  # -1 if the report lacks the engine
        ("conditions", "f8", CONDITION_COUNT),
        ("is_at_power", "?"),
        ("is_collapsed", "?"),
        ("value", "f8"),  # NaN if the reading is missing, or the engine is not at power
        ("own_residual", "f8"),
        ("sister_reference", "f8"),  # the sisters' value minus their relative level, or NaN
        ("nearest_sister", "i8"),  # -1 without a sister to compare with
        ("sister_count", "i8"),
        ("sister_alpha", "f8"),  # the gain with which a twin's only sister learns its relative level
    ],
    align=True,
)
# The output for one row: per cent for oil pressure, and otherwise the unit of the reading.
ROW_RESULT = np.dtype([("deviation", "f8", CHANNEL_COUNT), ("trend", "f8", CHANNEL_COUNT)])
# The row, the phase of the series, `k`, the `Status`, the reading, the expected reading and a report count.
type KernelEvent = tuple[int, int, int, int, float, float, int]


def unpack_states(saved: Sequence[bytes]) -> Records:
    """Return a writable `AIRCRAFT` record for each of `saved`, which lack their trailing zeros."""
    return np.array(saved, f"S{RECORD_BYTES}").view(AIRCRAFT)


def pack_states(states: Records) -> list[bytes]:
    """Return the bytes of each of `states`, without trailing zeros."""
    data = states.view(np.uint8).data
    ends = _find_ends(states.view(np.uint8), states.view(np.uint64)).tolist()
    return [data[n * RECORD_BYTES : end].tobytes() for n, end in enumerate(ends)]


@kernel
def _find_ends(data: NDArray[np.uint8], words: NDArray[np.uint64]) -> NDArray[np.intp]:
    """Return the offset after the last nonzero byte of each record in `data`, which `words` also views."""
    ends = np.empty(len(data) // RECORD_BYTES, np.intp)
    for n in range(len(ends)):
        start, end = n * RECORD_BYTES, (n + 1) * RECORD_BYTES
        while end > start and not words[end // 8 - 1]:
            end -= 8
        while end > start and not data[end - 1]:
            end -= 1
        ends[n] = end
    return ends


@kernel
def convert_to_value(k: int, reading: float) -> float:
    """Return `reading` of channel `k` as a value."""
    return 100 * math.log(MIN_PRESSURE if reading < MIN_PRESSURE else reading) if k == PRESSURE else reading


@kernel
def convert_to_reading(k: int, value: float) -> float:
    """Return `value` of channel `k` as a reading."""
    return math.exp(value / 100) if k == PRESSURE else value


@kernel
def convert_deviation(k: int, deviation: float) -> float:
    """Return `deviation`, a difference of values of channel `k`, in the unit of `ROW_RESULT`."""
    return 100 * math.expm1(deviation / 100) if k == PRESSURE else deviation
