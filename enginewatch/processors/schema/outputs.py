"""Output messages: scores, alerts and rejects.

The field names are the public contract (docs/reference/messages.md).

An unknown number is NaN here, which JSON writes as `null`.
"""

from datetime import datetime
from typing import Literal

import numpy as np
from msgspec import Struct

from enginewatch.processors.schema.messages import Engine, Phase, Samples

Health = Literal["safe", "middle", "unsafe", "unknown"]
Severity = Literal["info", "warning", "critical"]
AlertKind = Literal[
    "exceedance", "shift", "sensor", "oil", "vibration", "margin", "health",
    "surge", "flameout", "hot_start", "hung_start", "failed_start", "failed_relight", "start",
    "wash", "shop_visit", "engine_change", "engine_event", "late_reports", "maintenance",
    # The desk raises the following kinds.
    "aircraft_silent", "feed_silent", "back_in_service", "baseline_stale", "data_lost",
]  # fmt: skip
Resolution = Literal["cleared", "event", "inspected", "removed", "superseded"]
Condition = Literal[
    "bearing_distress", "foreign_object_damage", "core_damage", "oil_loss", "oil_system_fault",
    "rotor_imbalance", "hot_gas_leak",
]  # fmt: skip
INSPECTION_REQUIRED_KINDS = frozenset({"exceedance", "surge", "flameout", "hot_start"})
INSPECTION_DUE_KIND = "inspection_due"  # the kind of an internal open alert that emits no alert lines
SEVERITY_RANK = {"info": 0, "warning": 1, "critical": 2}


class Score(Struct, gc=False, omit_defaults=True):
    """The score of one engine in one report. In a `FrameScore`, per-sample values are lists."""

    aircraft: str
    time: datetime
    position: int
    serial: str | None
    phase: Phase | None
    egt_c: Samples | float | None
    egt_baseline_c: Samples | float | None
    egt_expected_c: Samples | float | None
    egt_imputed_c: Samples | float | None
    egt_deviation_c: Samples | float | None
    egt_trend_c: Samples | float | None
    fuel_flow_deviation_pct: Samples | float | None
    fuel_flow_trend_pct: Samples | float | None
    n2_deviation_pct: Samples | float | None
    n2_trend_pct: Samples | float | None
    health: Health
    health_basis: str
    model: str | None
    flags: tuple[str, ...]
    egt_margin_c: float | None
    fuel_margin_pct: float | None
    cycles_left: float | None
    # The following fields are omitted from JSON when they are None.
    health_probabilities: tuple[float, float, float] | None = None  # safe, middle, unsafe
    cycles_left_interval: tuple[float, float] | None = None
    egt_margin_interval_c: tuple[float, float] | None = None
    egt_margin_loss_c: float | None = None
    oat_limit_c: float | None = None
    margin_out_date: str | None = None
    margin_out_interval: tuple[str, str] | None = None
    margin_basis: str | None = None
    t25_deviation_c: float | None = None
    t25_trend_c: float | None = None
    t3_deviation_c: float | None = None
    t3_trend_c: float | None = None
    ps3_deviation_pct: float | None = None
    ps3_trend_pct: float | None = None
    n3_deviation_pct: float | None = None
    n3_trend_pct: float | None = None
    epr_deviation_pct: float | None = None
    epr_trend_pct: float | None = None
    # The readings that arrived and were not trended: a key of `unwatched.REASON_TEXT` for each field name.
    unwatched: dict[str, str] | None = None
    oil_pressure_deviation_pct: float | None = None
    oil_pressure_trend_pct: float | None = None
    oil_temp_deviation_c: float | None = None
    oil_temp_trend_c: float | None = None
    vibration_deviation: float | None = None
    vibration_trend: float | None = None
    core_vibration_deviation: float | None = None
    core_vibration_trend: float | None = None
    oil_consumption_qt_h: float | None = None  # the rolling rate
    oil_consumption_latest_qt_h: float | None = None  # the rate between the last two readings or uplifts
    # The input of a report's score, so that a consumer of scores has the complete history.
    readings: Engine | None = None
    altitude_ft: float | None = None
    mach: float | None = None
    tat_c: float | None = None


# The `Score` fields of `MECHANICAL_CHANNELS`, to be formatted with "deviation" or "trend".
MECHANICAL_FIELD_FORMATS = ("oil_pressure_{}_pct", "oil_temp_{}_c", "vibration_{}", "core_vibration_{}")


class FlightSummary(Struct, gc=False, frozen=True):
    """One engine's extremes in one flight. `time` is the end of the flight."""

    time: datetime
    start_duration_s: float
    start_peak_egt_c: float
    takeoff_peak_egt_c: float
    peak_vibration: float
    peak_vibration_n1_pct: float
    min_oil_pressure_psi: float


class FrameTrace(Struct, gc=False):
    """One frame's readings at a reduced rate. `offset_s` is the first sample's offset in the frame."""

    offset_s: float
    interval_s: float
    readings: dict[str, Samples]  # keyed by the input's field name


class FrameScore(Score, gc=False, kw_only=True):
    """The score of one engine in one frame."""

    rate_hz: float
    snapshots: tuple[Score, ...]  # scores of the take-off or cruise snapshots completed in this frame
    flight_summaries: list[FlightSummary] | None = None  # of the flights that ended in this frame
    trace: FrameTrace | None = None


class Cause(Struct, gc=False, frozen=True):
    cause: str
    probability: float


class ComponentProbability(Struct, gc=False, frozen=True):
    component: str
    probability: float


class RelatedFinding(Struct, gc=False, frozen=True):
    """One of the findings of an alert that combines several. `time` is when it was first raised."""

    kind: str
    subject: str  # the field name of the reading; empty for a gas-path shift
    severity: Severity
    time: datetime
    summary: str


class Pattern(Struct, gc=False, frozen=True):
    """The shift that a fault of `component` causes at its best-fitting size, by `Evidence.channels`."""

    component: str
    shift: tuple[float, ...]


class Evidence(Struct, gc=False, frozen=True, omit_defaults=True):
    """The data that raised an alert line."""

    source: str  # a phase, "report", "frame" or "flight_summary"
    channels: tuple[str, ...]  # field names
    shift: tuple[float, ...] = ()  # each channel's change: °C for a temperature, and otherwise per cent
    patterns: tuple[Pattern, ...] = ()  # of the likeliest components
    limit: float | None = None
    is_intermittent: bool = False


class Alert(Struct, gc=False, frozen=True, omit_defaults=True):
    """One state change of an alert: it opens, is updated, or resolves."""

    id: str
    aircraft: str
    position: int | None
    serial: str | None
    time: datetime
    kind: str  # an `AlertKind`, or one that a newer release has added
    severity: Severity
    state: Literal["firing", "resolved"]
    causes: tuple[Cause, ...]
    summary: str
    advice: str
    resolution: str | None = None  # on a resolved line: a `Resolution`, or one that a newer release has added
    count: int | None = None  # the occurrence count, for an alert that requires an inspection
    peak: float | None = None  # the highest reading of an exceedance or hot start
    after: datetime | None = None  # on a `maintenance` line: the time of the aircraft's preceding message
    components: tuple[ComponentProbability, ...] = ()  # of a `shift`, likeliest first
    lowest: float | None = None  # the lowest reading of an exceedance of a minimum limit
    condition: str | None = None  # what `findings` indicate: a `Condition`, or one of a newer release
    findings: tuple[RelatedFinding, ...] = ()  # the open findings, once the alert has had more than one
    evidence: Evidence | None = None


class Reject(Struct, gc=False, frozen=True):
    reason: str  # a sentence that includes the invalid value
    code: str  # a stable identifier, for counting
    source: str  # "file:line" or "topic[partition]@offset"
    message: str


class ValidationFailure(Struct, gc=False, frozen=True):
    """The rejection of the message at `index`. The caller adds the source to build the `Reject`."""

    index: int
    code: str
    reason: str


TREND_POINT = np.dtype(
    [
        ("aircraft", np.int32),  # an index into `BatchResult.aircraft`
        ("position", np.int8),
        ("phase", np.int8),  # an index into `PHASES`
        ("health", np.int8),  # an index into `HEALTH_CLASSES`
        ("is_late", np.bool_),
        ("time_s", np.float64),
        ("deviation", np.float64, 3),  # EGT °C, fuel flow %, N2 %
        ("trend", np.float64, 3),
        ("egt_margin_c", np.float64),
        ("mechanical_deviation", np.float64, len(MECHANICAL_FIELD_FORMATS)),
        ("mechanical_trend", np.float64, len(MECHANICAL_FIELD_FORMATS)),
        ("oil_consumption_qt_h", np.float64),
    ],
    align=True,
)
PHASES: tuple[Phase, ...] = ("cruise", "takeoff", "climb", "descent", "ground")
CRUISE, TAKEOFF, CLIMB, DESCENT, GROUND = range(PHASE_COUNT := len(PHASES))
PHASE_INDEX = {phase: index for index, phase in enumerate(PHASES)}
TRENDED_PHASE_COUNT = 3  # only the first 3 items of `PHASES` are trended
# An aircraft has a second track in a phase if it sends a manufacturer's margin and other gas-path readings.
TRACK_COUNT = 2 * TRENDED_PHASE_COUNT
HEALTH_CLASSES: tuple[Health, ...] = ("unknown", "safe", "middle", "unsafe")


def get_kinds(line: Alert) -> set[str]:
    """Return the kind of `line`, and the kinds of its related findings."""
    return {line.kind, *(finding.kind for finding in line.findings)}


def requires_inspection(line: Alert) -> bool:
    """Return whether the alert of `line` remains open until a person records an inspection."""
    return line.kind in INSPECTION_REQUIRED_KINDS or line.kind == INSPECTION_DUE_KIND
