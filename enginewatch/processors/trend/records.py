"""The measurement, output and event records that the trend kernels share.

Gas-path values are in "pct": 100 × the natural log of a reading, so that a difference is in per cent.
A channel is an index into `gas_path.TRENDED_CHANNELS`, and a track has the first `channel_count` of them.
A group is a set of engines that can change together: group 0 is all engines, and group p is the engine at
position p.
"""

import math
from enum import IntEnum

import numpy as np

from enginewatch.models.baseline.physical import CONDITION_COUNT
from enginewatch.models.compiled import Floats, Record, kernel
from enginewatch.models.physics.gas_path import MAX_CHANNELS, MIN_CHANNELS
from enginewatch.processors.checks.diagnosis import ALL_ENGINES, FIT, LONE_ENGINE, ONE_ENGINE
from enginewatch.processors.schema.channels import CHANNEL_COUNT
from enginewatch.processors.schema.messages import MAX_ENGINES

MAX_STATES, MAX_MEASUREMENTS = (MAX_CHANNELS + 1) * MAX_ENGINES, MAX_CHANNELS * MAX_ENGINES
AIRCRAFT = 0  # the index of the all-engine group
COMMON, OWN = range(2)  # indexes of the noise components: shared by the sisters, and per engine
POWER, TAT, PRESSURE, MACH = range(CONDITION_COUNT)  # indexes into a row's conditions
# A reading below this value, in any unit, is a dropout whose logarithm would distort the filter.
MIN_READING = 0.5
SETTLING_REPORT_COUNT = 6  # the reports that the filter needs to converge on an engine's level

FLAG_NAMES = (
    "late", "same_moment", "low_power", "no_baseline", "implausible", "outlier", "stuck", "bleed",
    "learned_baseline", "oem_baseline",
)  # fmt: skip
(
    FLAG_LATE, FLAG_SAME_MOMENT, FLAG_LOW_POWER, FLAG_NO_BASELINE, FLAG_IMPLAUSIBLE, FLAG_OUTLIER, FLAG_STUCK,
    FLAG_BLEED, FLAG_LEARNED_BASELINE, FLAG_OEM_BASELINE,
) = (1 << bit for bit in range(len(FLAG_NAMES)))  # fmt: skip


class EventCode(IntEnum):
    """The type of a kernel event.

    Each comment lists `EVENT.values` for its code and for the uncommented codes that follow. `SENSOR_STUCK`
    and `SENSOR_LOST` are stored in saved state, so their numbers must not change.
    """

    SHIFT_WARNING = 0  # each channel's change, in °C or %
    SHIFT_CRITICAL = 1
    SHIFT_RECOVERED = 2
    SHIFT_SUPERSEDED = 3
    SHIFT_WAS_WASH = 4
    WASH = 5
    SENSOR_STUCK = 6  # reading
    SENSOR_LOST = 7
    SENSOR_RECOVERED = 8
    SHOP_VISIT = 20  # each channel's change
    INTERMITTENT_WARNING = 21
    INTERMITTENT_CRITICAL = 22
    INTERMITTENT_ENDED = 23
    MARGIN_DROPPED = 24  # the loss in °C
    MARGIN_DROP_ENDED = 25


MAX_EVENTS_PER_REPORT = 5 + MAX_ENGINES * (4 + CHANNEL_COUNT)

# One report as the filter's input. Measurement i is channel i % channel_count of engine i // channel_count.
MEASUREMENT = np.dtype(
    [
        ("row", "i8", MAX_ENGINES),  # -1 for an engine that is not in the update
        ("n1_split_pct", "f8", MAX_ENGINES),  # the relative N1 difference from the reference sister
        ("reading_pct", "f8", MAX_MEASUREMENTS),  # corrected for bleed
        ("reference_pct", "f8", MAX_MEASUREMENTS),
        ("condition_offsets", "f8", CONDITION_COUNT),  # the conditions minus the aircraft's mean conditions
        ("noise_factors", "f8", (2, MAX_CHANNELS)),
        ("is_present", "u1", MAX_MEASUREMENTS),
        ("reference_row", "i8", MAX_ENGINES),  # the row whose baseline applies, or -1
        ("used_channels", "i8", MAX_ENGINES),  # a bit mask of the channels that the report's first part had
        ("learned_channels", "i8"),  # a bit mask of the channels whose baseline is the track's learned one
        ("is_supplement", "?"),  # True if the report only adds channels to the previous one
        ("is_sister_relative", "?"),  # True if no engine has a baseline
    ],
    align=True,
)
# The output for one row.
ROW_RESULT = np.dtype(
    [
        ("flags", "i8"),
        ("source", "i8"),  # that of the track; `NO_SOURCE` outside the trended phases
        ("compared_channels", "i8"),  # a bit mask of the channels that were compared with a reference
        ("learned_channels", "i8"),  # likewise, of those whose baseline is the track's learned one
        ("is_settled", "?"),  # the engine's level in this phase is known
        ("baseline_c", "f8"),
        ("expected_c", "f8"),
        ("imputed_c", "f8"),
        ("recovered_c", "f8"),  # the EGT fall at an engine change; set only in the first report after it
        ("bleed_egt_pct", "f8"),  # the effect of packs, anti-ice and bleed valves, relative to their standard
        ("deviation", "f8", MAX_CHANNELS),
        ("trend", "f8", MAX_CHANNELS),
    ],
    align=True,
)
# The output for one report: the shift of each engine's trends due to a baseline change, in trend units.
TREND_SHIFT = np.dtype([("is_set", "?"), ("values", "f4", (MAX_ENGINES, MIN_CHANNELS))], align=True)
EVENT_BUFFER = np.dtype(
    [
        ("count", "i8"),
        ("keys", "i8", (MAX_EVENTS_PER_REPORT, 3)),  # code, group, and reading index or occurrence count
        ("values", "f8", (MAX_EVENTS_PER_REPORT, MAX_CHANNELS)),
        *((name, FIT[name].base, (MAX_EVENTS_PER_REPORT, *FIT[name].shape)) for name in FIT.names or ()),
    ]
)
EVENT = np.dtype(
    [
        ("report", "i8"),
        ("model", "i8"),
        ("code", "i8"),
        ("group", "i8"),
        ("channel", "i8"),
        ("values", "f8", MAX_CHANNELS),
        ("is_sister_relative", "?"),
        ("is_installation", "?"),
        ("fit", FIT),
    ],
    align=True,
)


@kernel
def emit_event(events: Record, code: int, group: int, channel: int, value: float, reference: float) -> None:
    """Append to `events` the `EventCode` value `code`, about the reading at index `channel` of `group`."""
    n = events.count
    events.keys[n, 0], events.keys[n, 1], events.keys[n, 2] = code, group, channel
    events.values[n, 0], events.values[n, 1] = value, reference
    events.count += 1


@kernel
def has_baseline(flags: int) -> bool:
    """Return whether a row with `flags` has any baseline: a trained, a learned or a manufacturer's one."""
    return not flags & FLAG_NO_BASELINE or flags & (FLAG_LEARNED_BASELINE | FLAG_OEM_BASELINE) != 0


@kernel
def has_all_conditions(conditions: Floats) -> bool:
    """Return whether `conditions` has the power setting, the inlet temperature and pressure, and Mach."""
    return not math.isnan(conditions[POWER] + conditions[PRESSURE] + conditions[MACH])


@kernel
def get_group_engines(track: Record, group: int) -> tuple[int, int]:
    """Return the half-open range of the engine indexes of `group` in `track`."""
    return (0, track.engine_count) if group == AIRCRAFT else (group - 1, group)


@kernel
def get_scope(track: Record, group: int) -> int:
    """Return the scope of a change of `group` in `track`, which selects the priors of the diagnosis."""
    return ALL_ENGINES if group == AIRCRAFT else LONE_ENGINE if track.engine_count == 1 else ONE_ENGINE


@kernel
def get_state_index(track: Record, engine: int, channel: int) -> int:
    """Return the filter's index of `channel` of `engine`. Channel `track.channel_count` is the wear rate."""
    return int((track.channel_count + 1) * engine + channel)


@kernel
def compute_group_level(track: Record, group: int, channel: int) -> float:
    """Return the mean over the engines of `group` in `track` of the state `channel`."""
    first, end = get_group_engines(track, group)
    total = 0.0
    for engine in range(first, end):
        total += track.filter.mean[get_state_index(track, engine, channel)]
    return total / (end - first)
