"""The `--labels` and `--events` options of `train` and `evaluate health`."""

from collections.abc import Iterable
from datetime import timedelta
from operator import attrgetter
from pathlib import Path

from enginewatch.agent.config.settings import Settings
from enginewatch.agent.readers.config_files import open_fleet, open_mapping
from enginewatch.agent.readers.events import Event, convert_maintenance_events, read_events
from enginewatch.errors import UserError
from enginewatch.models.health.model import LabelSource
from enginewatch.models.hypotheses import SETTING_COMPONENTS
from enginewatch.processors.schema.finding_codes import NO_FAULT_FOUND, ConfirmedFinding
from enginewatch.processors.schema.messages import MaintenanceEvent
from enginewatch.processors.training.labels import Labelling, LabelSpan

EVENT_LABEL_SOURCES = ("removals", "failures")
REMOVAL_EVENTS = ("removal", "engine_change", "shop_visit")
DEFAULT_FAILURE_DURATION = timedelta(days=1)  # This duration applies to events without a deadline.


def read_labelling(source: LabelSource, events_file: Path | None, settings: Settings) -> Labelling:
    """Return the labelling for `source`, with the events of `events_file`, which is read with `settings`."""
    events = _read_events_file(events_file, settings)  # an invalid file fails before the history is read
    if source not in EVENT_LABEL_SOURCES:
        return Labelling(source)
    if events_file is None:
        raise UserError(f"--labels {source} requires --events")
    fleet = open_fleet(settings.input)
    spans = [
        LabelSpan(
            fleet.resolve_name(event.aircraft),
            event.position,
            event.start.timestamp(),
            event.deadline.timestamp(),
        )
        for event in events
        if (
            event.event in REMOVAL_EVENTS
            if source == "removals"
            else event.is_fault and event.event not in REMOVAL_EVENTS
        )
    ]
    if not spans:
        expected = f"event named {' or '.join(REMOVAL_EVENTS)}" if source == "removals" else "failure"
        raise UserError(f"{events_file} holds no {expected}")
    return Labelling(source, spans)


def read_findings(
    events_file: Path | None, maintenance: Iterable[MaintenanceEvent], settings: Settings
) -> list[ConfirmedFinding]:
    """Return the faults and findings of `events_file`, read with `settings`, and of `maintenance`."""
    fleet = open_fleet(settings.input)
    events = [
        *_read_events_file(events_file, settings),
        *convert_maintenance_events(maintenance, DEFAULT_FAILURE_DURATION),
    ]
    findings = (
        ConfirmedFinding(
            fleet.resolve_name(event.aircraft),
            event.position,
            event.serial,
            event.component or SETTING_COMPONENTS.get(event.event, (event.event,))[0],
            event.start,
            event.time_basis,
        )
        for event in events
        if event.event == NO_FAULT_FOUND or (event.is_fault and event.event not in REMOVAL_EVENTS)
    )
    return sorted(dict.fromkeys(findings), key=attrgetter("time"))


def _read_events_file(events_file: Path | None, settings: Settings) -> list[Event]:
    mapping = open_mapping(settings.input)
    return read_events(events_file, mapping, DEFAULT_FAILURE_DURATION) if events_file else []
