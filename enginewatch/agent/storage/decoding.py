"""Decodes the monitor's output. Unknown fields are ignored, for compatibility with other releases."""

import logging
from collections.abc import Iterable
from hashlib import blake2b
from operator import attrgetter
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct, field, structs

from enginewatch.agent.presentation.channels import (
    DEVIATION_FIELDS,
    ENGINE_READINGS,
    FLIGHT_SUMMARY_METRICS,
    TREND_FIELDS,
)
from enginewatch.agent.presentation.readings import get_plausible_range
from enginewatch.processors.schema.messages import AwareDatetime, Engine, Position, Samples
from enginewatch.processors.schema.outputs import PHASES, Alert, FrameTrace

log = logging.getLogger(__name__)

Value = Samples | float | None

FORMAT_1_REMOVAL_TEXT = "removed, not cleared"

MARGIN_FIELDS = ("egt_margin_c", "fuel_margin_pct", "cycles_left", "cycles_left_interval")
MARGIN_DETAIL_FIELDS = (
    "egt_margin_interval_c",
    "egt_margin_loss_c",
    "margin_out_date",
    "margin_out_interval",
    "margin_basis",
)
OUTLOOK_FIELDS = MARGIN_FIELDS + MARGIN_DETAIL_FIELDS
_get_margin_values, _get_outlook_values = attrgetter(*MARGIN_FIELDS), attrgetter(*OUTLOOK_FIELDS)

# The fields that are lists in a frame's score.
PER_SAMPLE_FIELDS = ("egt_c", *DEVIATION_FIELDS[:3], *TREND_FIELDS[:3])
SCORE_FIELDS = (
    *PER_SAMPLE_FIELDS, "egt_margin_c", *DEVIATION_FIELDS[3:], *TREND_FIELDS[3:], "oil_consumption_qt_h",
    "oil_consumption_latest_qt_h", "altitude_ft", "mach", "tat_c",
)  # fmt: skip
# The values that the history keeps of a report, in the order of `ScoreLine.get_reading_values`.
READING_FIELDS = (*SCORE_FIELDS, "egt_margin_low_c", "egt_margin_high_c", *ENGINE_READINGS)
INDEX_BY_PHASE: dict[str | None, int] = {phase: index for index, phase in enumerate(PHASES)}
_get_score_values, _get_engine_readings = attrgetter(*SCORE_FIELDS), attrgetter(*ENGINE_READINGS)
get_per_sample_values, get_summary_values = (
    attrgetter(*PER_SAMPLE_FIELDS),
    attrgetter(*FLIGHT_SUMMARY_METRICS),
)


class FlightSummaryLine(Struct, gc=False):
    """A `FlightSummary` as it is decoded: an unknown value is None."""

    time: AwareDatetime
    start_duration_s: float | None = None
    start_peak_egt_c: float | None = None
    takeoff_peak_egt_c: float | None = None
    peak_vibration: float | None = None
    peak_vibration_n1_pct: float | None = None
    min_oil_pressure_psi: float | None = None


class ScoreLine(Struct, gc=False):
    """The fields of a score that the database stores."""

    aircraft: str
    time: AwareDatetime
    position: Position
    serial: str | None = None
    phase: str | None = None
    health: str = "unknown"
    health_basis: str = ""
    model: str | None = None
    flags: tuple[str, ...] = ()
    egt_c: Value = None
    egt_expected_c: Value = None
    egt_deviation_c: Value = None
    fuel_flow_deviation_pct: Value = None
    n2_deviation_pct: Value = None
    egt_trend_c: Value = None
    fuel_flow_trend_pct: Value = None
    n2_trend_pct: Value = None
    n3_deviation_pct: float | None = None
    n3_trend_pct: float | None = None
    epr_deviation_pct: float | None = None
    epr_trend_pct: float | None = None
    t25_deviation_c: float | None = None
    t25_trend_c: float | None = None
    t3_deviation_c: float | None = None
    t3_trend_c: float | None = None
    ps3_deviation_pct: float | None = None
    ps3_trend_pct: float | None = None
    oil_pressure_deviation_pct: float | None = None
    oil_pressure_trend_pct: float | None = None
    oil_temp_deviation_c: float | None = None
    oil_temp_trend_c: float | None = None
    vibration_deviation: float | None = None
    vibration_trend: float | None = None
    core_vibration_deviation: float | None = None
    core_vibration_trend: float | None = None
    oil_consumption_qt_h: float | None = None
    oil_consumption_latest_qt_h: float | None = None
    altitude_ft: float | None = None
    mach: float | None = None
    tat_c: float | None = None
    readings: Engine = field(default_factory=lambda: Engine(1))
    unwatched: dict[str, str] | None = None
    egt_margin_c: float | None = None
    egt_margin_interval_c: tuple[float | None, float | None] | None = None
    egt_margin_loss_c: float | None = None
    margin_out_date: str | None = None
    margin_out_interval: tuple[str | None, str | None] | None = None
    margin_basis: str | None = None
    fuel_margin_pct: float | None = None
    cycles_left: float | None = None
    cycles_left_interval: tuple[float | None, float | None] | None = None
    snapshots: tuple[ScoreLine, ...] = ()  # take-off or cruise snapshots of a frame, scored as reports
    flight_summaries: list[FlightSummaryLine] | None = None
    rate_hz: Annotated[float, Meta(gt=0)] = 1.0
    trace: FrameTrace | None = None
    sample_count: int | None = None  # only in a flight's score, which stands for all of its frames

    @property
    def is_late(self) -> bool:
        """Whether the monitor had already scored a later time."""
        return "late" in self.flags or "overlap" in self.flags

    def get_reading_values(self) -> tuple[float | None, ...]:
        """Return the `READING_FIELDS` of a report's score."""
        margin_bounds_c = self.egt_margin_interval_c or (None, None)
        return *_get_score_values(self), *margin_bounds_c, *_get_engine_readings(self.readings)

    def update_outlook(self, outlook: dict[str, Any]) -> None:
        """Set the margin and forecast fields in `outlook`, with the details only if `margin_basis` is set."""
        if self.margin_basis:
            outlook.update(zip(OUTLOOK_FIELDS, _get_outlook_values(self), strict=True))
        else:
            outlook.update(zip(MARGIN_FIELDS, _get_margin_values(self), strict=True))


SCORE_DECODER, ALERT_DECODER = msgspec.json.Decoder(ScoreLine), msgspec.json.Decoder(Alert)


def compute_fingerprint(*parts: object) -> str:
    """Return a stable identifier of `parts`, which must be encodable as JSON."""
    return blake2b(msgspec.json.encode(parts), digest_size=10).hexdigest()


def is_plausible(field_name: str, value: float) -> bool:
    """Return whether `value` is in the plausible range of the score field `field_name`."""
    minimum, maximum = get_plausible_range(field_name)
    return minimum <= value <= maximum


def decode_alerts(lines: Iterable[bytes]) -> list[Alert]:
    """Decode the alert `lines` of any release into the current format."""
    return list(map(_migrate_format_1, decode_lines(ALERT_DECODER, lines)))


def _migrate_format_1(line: Alert) -> Alert:
    """Infer the `resolution` of a format-1 `line`, in which only `summary` indicates a removal."""
    if line.state == "firing" or line.resolution:
        return line
    return structs.replace(line, resolution="removed" if FORMAT_1_REMOVAL_TEXT in line.summary else "cleared")


def decode_lines[T](decoder: msgspec.json.Decoder[T], lines: Iterable[bytes]) -> list[T]:
    """Decode `lines` with `decoder`. Invalid lines are logged and skipped, so that processing continues."""
    decoded, errors = [], []
    for line in lines:
        try:
            decoded.append(decoder.decode(line.replace(rb"\u0000", rb"\ufffd")))  # PostgreSQL rejects NUL
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            errors.append(error)
    if errors:
        log.error("desk: skipped %d invalid lines. First error: %s", len(errors), errors[0])
    return decoded
