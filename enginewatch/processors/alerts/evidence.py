"""Builds the typed evidence of an alert line: where it was detected, and on which channels."""

import math

from enginewatch.models.physics.gas_path import TRENDED_NAMES
from enginewatch.processors.schema import events
from enginewatch.processors.schema.events import Event, EventType
from enginewatch.processors.schema.outputs import PHASES, Evidence, FlightSummary, Pattern

MAX_PATTERN_COUNT = 3
SUMMARY_SOURCE_PREFIX = "summary/"  # followed by the index of a metric
INTERMITTENT_TYPES = (EventType.OIL_INTERMITTENT, EventType.VIBRATION_INTERMITTENT)
SUMMARY_METRICS = FlightSummary.__struct_fields__[1:]


def build_evidence(event: Event) -> Evidence | None:
    """Return the evidence of `event`, or None if no reading raised it."""
    source = _get_source(event)
    match details := event.details:
        case events.Shift():
            return _build_shift_evidence(source, details, event.findings)
        case events.ChannelReading(channel):
            if source == "flight_summary":
                metric_index = int(event.source.removeprefix(SUMMARY_SOURCE_PREFIX))
                return Evidence(source, (SUMMARY_METRICS[metric_index], channel.name))
            return Evidence(source, (channel.name,), is_intermittent=event.type in INTERMITTENT_TYPES)
        case events.Exceedance(channel, limit=limit):
            return Evidence(source, (channel.name,), limit=None if math.isnan(limit) else float(limit))
        case events.EngineReadings():
            names = ("egt_c", "n1_pct", "n2_pct", "fuel_flow_kg_h")
            return Evidence(source, tuple(name for name in names if not math.isnan(getattr(details, name))))
        case events.OilConsumption():
            return Evidence("report", ("oil_consumption_qt_h", "oil_quantity_qt"))
        case events.MarginChange(threshold_c=threshold_c):
            return Evidence("takeoff", ("egt_margin_c",), limit=float(threshold_c))
        case events.HealthChange(trends):
            return Evidence("cruise", tuple(name for name, _ in trends))
    return None


def _get_source(event: Event) -> str:
    if event.source == events.FRAMES_SOURCE:
        return "frame"
    if event.source.startswith(SUMMARY_SOURCE_PREFIX):
        return "flight_summary"
    return next((phase for phase in PHASES if event.source.startswith(phase)), "report")


def _build_shift_evidence(source: str, shift: events.Shift, findings: tuple[events.Finding, ...]) -> Evidence:
    changes = (shift.egt_c, shift.fuel_flow_pct, shift.n2_pct, *shift.other_channels)
    measured = [index for index, change in enumerate(changes) if not math.isnan(change)]

    def select_measured(values: tuple[float, ...]) -> tuple[float, ...]:
        return tuple(round(float(values[index]), 2) + 0.0 for index in measured)

    return Evidence(
        source,
        tuple(TRENDED_NAMES[index] for index in measured),
        shift=select_measured(changes),
        patterns=tuple(
            Pattern(finding.component, select_measured(finding.expected_shift))
            for finding in findings[:MAX_PATTERN_COUNT]
            if finding.expected_shift
        ),
        is_intermittent=shift.occurrence_count > 0,
    )
