"""Selects the operating limit that applies to a reading, and checks reports against it."""

import math

import numpy as np

from enginewatch.models.compiled import Floats, Record, Records, inline_kernel, kernel
from enginewatch.models.engine_types import Limits
from enginewatch.processors.ingest.aircraft import REMOVED
from enginewatch.processors.ingest.batch import MessageBatch
from enginewatch.processors.ingest.installations import Installations
from enginewatch.processors.schema.channels import (
    CHANNEL_NAMES,
    CORE_VIBRATION,
    EGT,
    ENGINE_CHANNELS,
    FUEL_FLOW,
    LIMIT_CHANNEL_COUNT,
    MECHANICAL_CHANNELS,
    N1,
    N2,
    N3,
    OIL_PRESSURE,
    OIL_QUANTITY,
    OIL_TEMP,
)
from enginewatch.processors.schema.events import Event, EventSequence, EventType, Exceedance, LimitKind
from enginewatch.processors.schema.outputs import GROUND, PHASE_COUNT, TAKEOFF

BELOW_IDLE_N2_PCT = 50.0
MAX_WINDMILLING_N1_PCT = 40.0
START_OVER_TAKEOFF_C = 50.0
COLLAPSE_FRACTION = 0.5  # oil pressure under this fraction of the expected one is critical on any type
EGT_LIMIT_FIELDS = {
    LimitKind.TAKEOFF: "egt_takeoff_c",
    LimitKind.CONTINUOUS: "egt_continuous_c",
    LimitKind.START: "egt_start_c",
    LimitKind.HOTTEST_TAKEOFF: "egt_start_c",
}

# A check is a channel and a sign: 1 for a maximum, -1 for a minimum. Saved state is indexed by check, and the
# first checks have the indexes of their channels.
CHECKS = (
    *((channel, 1) for channel in range(LIMIT_CHANNEL_COUNT)),
    (CORE_VIBRATION, 1),
    (OIL_PRESSURE, -1),
    (OIL_TEMP, -1),
    (OIL_QUANTITY, -1),
)
CHECK_COUNT = len(CHECKS)
CHECK_CHANNELS, CHECK_SIGNS = np.array(CHECKS).T.copy()
IS_MECHANICAL_CHECK = np.isin(CHECK_CHANNELS, (*MECHANICAL_CHANNELS, OIL_QUANTITY))

# One engine type's limits. `bound` is each check's limit times its sign, or infinity if the limit is not set.
# The bound of EGT is the take-off limit.
LIMITS = np.dtype([("bound", "f8", CHECK_COUNT), ("egt_continuous_c", "f8"), ("egt_start_c", "f8")])


def pack_limits(limits: Limits) -> Records:
    """Return `limits` as an array of one `LIMITS` record."""
    bounds = []
    for channel, sign in CHECKS:
        kind = LimitKind.MINIMUM if sign < 0 else LimitKind.TAKEOFF if channel == EGT else LimitKind.CHANNEL
        limit = getattr(limits, _get_setting_name(CHANNEL_NAMES[channel], kind), None)
        bounds.append(math.inf if limit is None else sign * limit)
    return np.array([(bounds, limits.egt_continuous_c or math.inf, limits.egt_start_c or math.inf)], LIMITS)


@kernel
def get_core_speed_pct(readings: Floats) -> float:
    """Return the speed in `readings` of the high-pressure shaft, which drives the oil pump."""
    return float(readings[N2] if math.isnan(readings[N3]) else readings[N3])


@kernel
def is_running(readings: Floats, phase: int) -> bool:
    """Return whether `readings` in `phase` show an engine at idle or above, not one that is windmilling."""
    core_speed_pct = get_core_speed_pct(readings)
    if not math.isnan(core_speed_pct):
        return core_speed_pct >= BELOW_IDLE_N2_PCT
    if readings[FUEL_FLOW] == 0 or readings[N1] < MAX_WINDMILLING_N1_PCT:
        return False
    return phase != GROUND or not math.isnan(readings[N1])


@inline_kernel
def is_check_active(check: int, readings: Floats, phase: int) -> bool:
    """Return whether `check` applies to an engine with `readings` in `phase`."""
    if CHECK_SIGNS[check] > 0:
        return True
    return is_running(readings, phase) and (CHECK_CHANNELS[check] != OIL_TEMP or phase == TAKEOFF)


@inline_kernel
def select_limit(
    limits: Record, check: int, is_starting: bool, is_sustained: bool, hottest_takeoff_c: float
) -> tuple[float, int]:
    """Return the bound and the `LimitKind` of the limit in `limits` that applies to `check`.

    The EGT limit depends on whether the engine `is_starting`, or `is_sustained` below take-off thrust.
    `hottest_takeoff_c` (0 if unknown) determines the start limit if `egt_start_c` is not set.
    """
    maximum = limits.bound[check]
    if check != EGT:
        return maximum, LimitKind.CHANNEL.value if CHECK_SIGNS[check] > 0 else LimitKind.MINIMUM.value
    if is_starting and limits.egt_start_c < math.inf:
        return limits.egt_start_c, LimitKind.START.value
    if is_starting and hottest_takeoff_c > 0:
        return min(maximum, hottest_takeoff_c + START_OVER_TAKEOFF_C), LimitKind.HOTTEST_TAKEOFF.value
    if is_sustained and limits.egt_continuous_c < maximum:
        return limits.egt_continuous_c, LimitKind.CONTINUOUS.value
    return maximum, LimitKind.TAKEOFF.value


def get_limit_field(exceedance: Exceedance) -> str:
    """Return the name of the limit setting that `exceedance` exceeds. Each limit has a separate alert."""
    return _get_setting_name(exceedance.channel.name, exceedance.limit_kind)


def _get_setting_name(channel_name: str, kind: LimitKind) -> str:
    return f"min_{channel_name}" if kind is LimitKind.MINIMUM else EGT_LIMIT_FIELDS.get(kind, channel_name)


def check_limits(
    batch: MessageBatch, installations: Installations, limits: Records
) -> dict[int, list[Event]]:
    """Return the exceedances in the reports of `batch`, keyed by row. `limits` is indexed by profile."""
    columns, events = batch.columns, dict[int, list[Event]]()
    for row, channel, kind, limit in _find_exceedances(columns.reports, columns.rows, limits):
        report_index, engine, installation = (
            columns.report_of_row[row],
            columns.engines[row],
            installations.by_row[row],
        )
        report, peak = batch.reports[report_index], getattr(engine, CHANNEL_NAMES[channel])
        details = Exceedance(ENGINE_CHANNELS[channel], LimitKind(kind), float(peak), limit)
        event = Event(
            EventType.LIMIT_EXCEEDED,
            batch.message_of_report[report_index],
            EventSequence.LIMITS,
            report.aircraft,
            report.time,
            engine.position,
            installation.serial,
            details,
            get_limit_field(details),
            is_engine_removed=installation.number == REMOVED,
        )
        events.setdefault(row, []).append(event)
    return events


@kernel
def _find_exceedances(reports: Records, rows: Records, limits: Records) -> list[tuple[int, int, int, float]]:
    exceedances = []
    for index in range(len(reports)):
        report = reports[index]
        if report.is_repeat or report.is_snapshot:  # a snapshot's samples are checked in its frame
            continue
        is_sustained = report.phase != TAKEOFF and report.phase != GROUND
        for r in range(report.first_row, report.end_row):
            row = rows[r]
            is_starting = report.phase == GROUND and row.readings[N2] < BELOW_IDLE_N2_PCT
            for check in range(CHECK_COUNT):
                # The other channels were checked in the report's first ACARS blocks.
                if report.is_supplement and not IS_MECHANICAL_CHECK[check]:
                    continue
                channel, sign = CHECK_CHANNELS[check], CHECK_SIGNS[check]
                bound, kind = select_limit(
                    limits[row.model // PHASE_COUNT], check, is_starting, is_sustained, 0.0
                )
                if sign * row.readings[channel] > bound and is_check_active(
                    check, row.readings, report.phase
                ):
                    exceedances.append((r, channel, kind, sign * bound))
    return exceedances
