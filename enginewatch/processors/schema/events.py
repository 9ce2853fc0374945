"""Typed events that the pipeline stages emit. The `alerts` package converts them to alert lines."""

import math
from datetime import datetime
from enum import Enum, IntEnum, auto
from typing import NamedTuple

from msgspec import Struct

from enginewatch.processors.schema.channels import Channel
from enginewatch.processors.schema.messages import MaintenanceEvent
from enginewatch.processors.schema.outputs import Cause, Score, Severity

UNKNOWN_CAUSE = (Cause("unknown", 1.0),)
FRAMES_SOURCE = "frames"
# These follow the phase in the source of a trend event.
SECOND_TRACK_SOURCE_SUFFIX, INTERMITTENT_SOURCE_SUFFIX, DROP_SOURCE_SUFFIX = " second", " outliers", " drop"


class EventType(Enum):
    """The type of an `Event`. Each member has one rule in `alerts.templates.RULES`."""

    # Ingest
    ENGINE_REMOVED = auto()
    ENGINE_CHANGED = auto()
    ENGINE_INSTALLED = auto()
    ACARS_ENGINE_EVENT = auto()
    MESSAGES_STAY_LATE = auto()
    MESSAGES_IN_ORDER = auto()
    MESSAGES_REPUBLISHED = auto()
    MAINTENANCE_RECORDED = auto()
    INSPECTION_DONE = auto()
    INSPECTION_DUE = auto()
    # Operating limits
    LIMIT_EXCEEDED = auto()
    EXCEEDANCE_CONTINUES = auto()
    EXCEEDANCE_ENDED = auto()
    HOT_START = auto()
    HOT_START_CONTINUES = auto()
    HOT_START_ENDED = auto()
    # Flight-to-flight trends
    SHIFT_WARNING = auto()
    SHIFT_CRITICAL = auto()
    INSTALLATION_ABNORMAL = auto()
    SHIFT_RECOVERED = auto()
    SHIFT_SUPERSEDED = auto()
    SHIFT_WAS_WASH = auto()
    PROBABLE_WASH = auto()
    RECORDED_WASH = auto()
    PROBABLE_SHOP_VISIT = auto()
    RECORDED_SHOP_VISIT = auto()
    INTERMITTENT_WARNING = auto()
    INTERMITTENT_CRITICAL = auto()
    INTERMITTENT_ENDED = auto()
    MARGIN_DROPPED = auto()
    MARGIN_DROP_ENDED = auto()
    SENSOR_STUCK = auto()
    SENSOR_LOST = auto()
    SENSOR_RECOVERED = auto()
    AIR_DATA_STUCK = auto()
    AIR_DATA_LOST = auto()
    AIR_DATA_RECOVERED = auto()
    # Oil and vibration
    OIL_SHIFTED = auto()
    OIL_INTERMITTENT = auto()
    OIL_UNLIKE_SISTERS = auto()
    OIL_PRESSURE_COLLAPSED = auto()
    OIL_RECOVERED = auto()
    VIBRATION_SHIFTED = auto()
    VIBRATION_INTERMITTENT = auto()
    VIBRATION_UNLIKE_SISTERS = auto()
    VIBRATION_RECOVERED = auto()
    READING_STOPPED = auto()
    OIL_CONSUMPTION_HIGH = auto()
    OIL_CONSUMPTION_SPIKED = auto()
    OIL_CONSUMPTION_RECOVERED = auto()
    # In flight
    DIVERGENCE_WARNING = auto()
    DIVERGENCE_CRITICAL = auto()
    DIVERGENCE_ENDED = auto()
    SENSOR_STUCK_IN_FLIGHT = auto()
    SENSOR_LOST_IN_FLIGHT = auto()
    OIL_SHIFTED_IN_FLIGHT = auto()
    VIBRATION_SHIFTED_IN_FLIGHT = auto()
    SURGE = auto()
    FLAMEOUT = auto()
    HUNG_START = auto()
    FAILED_START = auto()
    FAILED_RELIGHT = auto()
    ALL_ENGINES_SHIFTED = auto()
    ALL_ENGINES_RECOVERED = auto()
    # Trends of flight summaries
    STEADY_EGT_SHIFTED = auto()
    STEADY_EGT_RECOVERED = auto()
    TAKEOFF_PEAK_SHIFTED = auto()
    TAKEOFF_PEAK_RECOVERED = auto()
    START_SHIFTED = auto()
    START_RECOVERED = auto()
    VIBRATION_PEAK_SHIFTED = auto()
    VIBRATION_PEAK_RECOVERED = auto()
    MIN_OIL_PRESSURE_SHIFTED = auto()
    MIN_OIL_PRESSURE_RECOVERED = auto()
    # Health
    MARGIN_LOW = auto()
    MARGIN_EXHAUSTED = auto()
    MARGIN_RECOVERED = auto()
    ALL_MARGINS_LOW = auto()
    ALL_MARGINS_EXHAUSTED = auto()
    ALL_MARGINS_RECOVERED = auto()
    HEALTH_MIDDLE = auto()
    HEALTH_UNSAFE = auto()
    HEALTH_IMPROVED = auto()


class EventSequence(IntEnum):
    """The order of the events of one message. Those before `HEALTH` affect that message's health."""

    ENGINE_CHANGE = 0
    INGEST = 1
    INSTALLATION = 2  # ordered after all removals, because two engines may swap positions
    LIMITS = 3
    FLIGHT = 4
    TREND = 5
    MECHANICAL = 6
    HEALTH = 7
    AFTER_SNAPSHOT = 8  # an in-flight event that occurs after the snapshot at its `message_index`


class LimitKind(IntEnum):
    CHANNEL = 0  # the maximum of a channel other than EGT
    TAKEOFF = 1
    CONTINUOUS = 2
    START = 3
    HOTTEST_TAKEOFF = 4  # the fallback if `egt_start_c` is not set
    MINIMUM = 5


class Shift(Struct, frozen=True, gc=False):
    """A gas-path change at constant N1. A channel that was not measured is NaN."""

    egt_c: float
    fuel_flow_pct: float
    n2_pct: float
    is_sister_relative: bool = False  # measured against the sister engines, without a baseline
    sister_count: int = 0  # set only for an in-flight divergence
    other_channels: tuple[float, ...] = ()  # the remaining `TRENDED_CHANNELS`, in °C or %
    occurrence_count: int = 0  # set only for an intermittent fault
    is_oem_margin: bool = False  # `egt_c` is the loss of the manufacturer's margin


class Finding(Struct, frozen=True, gc=False):
    """A component that may explain a shift."""

    component: str
    probability: float
    description: str
    size_text: str  # such as "HPT efficiency -0.8%"; may be empty
    advice: str
    expected_shift: tuple[float, ...] = ()  # of each of `TRENDED_CHANNELS`, in °C or %; empty if unknown


class ChannelReading(Struct, frozen=True, gc=False):
    channel: Channel
    value: float = math.nan
    reference: float = math.nan
    duration_s: float = math.nan
    report_count: int = 0  # the reports in which the reading was abnormal or missing


class OilConsumption(Struct, frozen=True, gc=False):
    """Oil consumption in quarts an hour, or in quarts a day if `hours` is NaN."""

    rate: float
    reference: float  # the limit, or else the usual rate
    is_limit: bool
    used_qt: float
    hours: float


class Exceedance(Struct, frozen=True, gc=False):
    channel: Channel
    limit_kind: LimitKind
    peak: float  # the lowest reading for `LimitKind.MINIMUM`
    limit: float = math.nan  # set when the exceedance starts
    duration_s: float = math.nan  # set when the exceedance continues or ends


class EngineReadings(Struct, frozen=True, gc=False):
    """The readings at a flameout or a failed start, or their changes in a surge."""

    n1_pct: float = math.nan
    n2_pct: float = math.nan
    egt_c: float = math.nan
    fuel_flow_kg_h: float = math.nan
    duration_s: float = math.nan


class EngineChange(Struct, frozen=True, gc=False):
    old_serial: str | None
    new_serial: str | None
    egt_recovered_c: float = math.nan


class AcarsEngineEvent(Struct, frozen=True, gc=False):
    report: str
    text: str


class MarginChange(Struct, frozen=True, gc=False):
    scores: tuple[Score, ...]  # the score of one engine, or the scores of all engines in the report
    threshold_c: float


class HealthChange(Struct, frozen=True, gc=False):
    trends: tuple[tuple[str, float], ...]  # (field name, trend) pairs, sorted by descending contribution
    basis: str


type EventDetails = (
    Shift | ChannelReading | Exceedance | EngineReadings | EngineChange | AcarsEngineEvent | MarginChange
    | HealthChange | MaintenanceEvent | OilConsumption
)  # fmt: skip


class Event(Struct, gc=False):
    """A condition detected in one message. It applies to the whole aircraft if `position` is None."""

    type: EventType
    message_index: int
    sequence: EventSequence
    aircraft: str
    time: datetime
    position: int | None = None
    serial: str | None = None
    details: EventDetails | None = None
    subject: str = ""  # distinguishes the alerts of one kind on one engine
    source: str = ""  # the phase, or `FRAMES_SOURCE`. An alert resolves when all its sources have cleared it
    causes: tuple[Cause, ...] = UNKNOWN_CAUSE
    findings: tuple[Finding, ...] = ()  # of a shift, likeliest first
    severity: Severity | None = None  # overrides `Rule.severity`
    is_engine_removed: bool = False  # the message is late, and its engine has since been removed

    @property
    def order(self) -> tuple[int, EventSequence]:
        """The sort key: `message_index`, then `sequence`."""
        return self.message_index, self.sequence


class AlertFlagChange(NamedTuple):
    """The alert flags of an aircraft's positions, before and after the event at `order`."""

    order: tuple[int, EventSequence]
    slot: int
    previous_flags: list[int]
    flags: list[int]
