"""One aircraft's state, apart from kernel records. A change to these structs is a new state format."""

import math
from datetime import datetime

from msgspec import Struct, field

from enginewatch.processors.ingest.acars.receiver import ReassemblyState
from enginewatch.processors.schema.messages import MAX_ENGINES
from enginewatch.processors.schema.outputs import Alert, Health

REMOVED = 0  # installation number of a removed engine that appears in a late message


class EngineInstallation(Struct, array_like=True, gc=False, frozen=True):
    """The engine at a position. A serial or type that a message omits keeps its last value."""

    serial: str | None
    type: str | None
    number: int  # 1-based installation number, unique per engine on this aircraft
    since_s: float
    replaced_serial: str | None = None  # set from a change in a ground run until it is announced


class OpenAlert(Struct, array_like=True):
    line: Alert  # the most recently emitted line
    sources: list[str]  # the alert resolves when all of these sources have cleared
    last_occurrence_s: float = -math.inf  # the time of the latest event that raised it
    # The line emitted for this alert together with its related ones, which all have the same `case`.
    case: Alert | None = None


class Occurrence(Struct, array_like=True, gc=False):
    """The time range and peak of one exceedance."""

    start_s: float
    end_s: float
    peak: float


class RecordedWork(Struct, array_like=True, gc=False, frozen=True):
    kind: str
    time_s: float
    position: int | None
    serial: str | None
    event_id: str = ""


class Timeline(Struct, array_like=True):
    """The aircraft's recent spans of messages, oldest first, as flat lists of start and end times."""

    reports: list[float] = []
    frames: list[float] = []
    complete_after_s: float = -math.inf  # spans before this time have been dropped
    first_s: float = math.inf
    vote_count: int = 0
    last_vote_s: float = 0.0
    # Serials in the first message after the last gap over `MIN_STRAY_OFFSET_S`, keyed by position.
    serials_after_gap: dict[int, str] = {}
    serials_before_gap: list[str | None] = []  # from the last message before that gap
    latest_serials: list[str | None] = []  # from the newest message


class LateRun(Struct, array_like=True, gc=False):
    """Consecutive late messages of one kind."""

    span_count: int = 0
    last_s: float = -math.inf
    is_republished: bool = False


class HealthSummary(Struct, array_like=True, gc=False, frozen=True):
    """An engine's health at its latest take-off or cruise report. Frame scores copy these values."""

    installation: int
    health: Health
    basis: str
    egt_margin_c: float | None = None
    fuel_margin_pct: float | None = None
    cycles_left: float | None = None


class FlightState(Struct, array_like=True):
    """The in-flight state of an aircraft. It is created when the aircraft's first frame arrives."""

    flight_record: bytes = b""
    engine_records: bytes = b""
    last_report_s: list[float] = []  # latest report time, excluding snapshots; indexed by phase
    # Flight start time and snapshot time, keyed by phase.
    snapshot_windows: dict[int, tuple[float, float]] = {}
    health_summaries: dict[int, HealthSummary] = {}  # keyed by position
    # Separate `flight_record` and `engine_records` for frames that arrive out of order.
    late_flight_record: bytes = b""
    late_engine_records: bytes = b""
    event_times_s: dict[tuple[int, int], list[float]] = {}  # keyed by engine index and event code


class AircraftState(Struct, array_like=True):
    latest_s: float = -math.inf
    fingerprints: bytearray = bytearray()
    engines: list[EngineInstallation | None] = field(default_factory=lambda: [None] * MAX_ENGINES)
    installation_count: int = 0
    past_engines: dict[str, int] = {}  # installation numbers, keyed by normalized serial
    alerts: dict[str, OpenAlert] = {}
    health_alerts: dict[str, OpenAlert] = {}  # separate from `alerts`, which is an input of the health stage
    assembly: ReassemblyState | None = None
    # Time and phase of the last wash, keyed by position (0 for all engines).
    last_washes: dict[int, tuple[float, str]] = {}
    flight: FlightState | None = None
    timeline: Timeline = field(default_factory=Timeline)
    last_message_time: datetime | None = None  # timestamp of the most recently received message
    late_runs: dict[str, LateRun] = {}  # the keys are "reports" and "frames"
    occurrences: dict[str, list[Occurrence]] = {}  # keyed by "position/channel"
    removed_alerts: dict[str, OpenAlert] = {}  # open inspection alerts of removed engines
    maintenance_ids: list[str] = []
    work: tuple[RecordedWork, ...] = ()
    mechanical: bytes = b""  # a `mechanical.records.AIRCRAFT`, without trailing zeros
    oil: bytes = b""  # an encoded `mechanical.consumption.OilState`


class AircraftEntry(Struct):
    """An aircraft in a state store."""

    state: AircraftState
    slot: int  # the aircraft's index in the store's arrays
