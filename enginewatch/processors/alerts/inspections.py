"""Alerts that require an inspection: one for each engine and limit, open until a person closes it."""

import math
from collections.abc import Iterator

from msgspec import structs

from enginewatch.processors.alerts.lines import get_alert_key, make_firing_line, make_resolved_line
from enginewatch.processors.alerts.rules import Action
from enginewatch.processors.alerts.templates import RULES, render_total
from enginewatch.processors.ingest.aircraft import AircraftState, Occurrence, OpenAlert
from enginewatch.processors.schema.events import EngineChange, Event, EventType, Exceedance, LimitKind
from enginewatch.processors.schema.identity import normalize_serial
from enginewatch.processors.schema.messages import MaintenanceEvent
from enginewatch.processors.schema.outputs import Alert, requires_inspection

MAX_OCCURRENCE_COUNT = 1024  # limit per position and channel
MAX_REMOVED_ALERT_COUNT = 64


def record_occurrence(event: Event, aircraft: AircraftState) -> Iterator[Alert]:
    """Open or update the alert of `event` on `aircraft`, unless the reading is already in `occurrences`."""
    action, time_s = RULES[event.type].action, event.time.timestamp()
    peak, is_higher, is_minimum = None, False, False
    if isinstance(event.details, Exceedance):
        is_minimum = event.details.limit_kind is LimitKind.MINIMUM
        peak = -event.details.peak if is_minimum else event.details.peak  # a higher value is always worse
        subject = event.subject if is_minimum else event.details.channel.name
        history = aircraft.occurrences.setdefault(f"{event.position}/{subject}", [])
        if _is_in_history(history, time_s, peak):
            return
        is_higher = _add_to_history(history, time_s, peak, is_new=action is Action.RAISE)
    alerts, key = _locate_alert(event, aircraft)
    known = alerts.get(key)
    if known is None:
        if action is Action.END and not is_higher:
            return  # the alert was closed at this peak before the exceedance ended
        known = alerts[key] = OpenAlert(_set_extreme(make_firing_line(event), 1, peak, is_minimum), [])
    elif action is Action.CONTINUE and not is_higher:
        return
    else:
        line, count = make_firing_line(event), (known.line.count or 1) + (action is Action.RAISE)
        known_peak = known.line.peak if known.line.lowest is None else -known.line.lowest
        peak = max((value for value in (known_peak, peak) if value is not None), default=None)
        line = _set_extreme(line, count, peak, is_minimum)
        summary = line.summary + render_total(count, line.peak, event.details)
        evidence = (line if action is Action.RAISE else known.line).evidence  # only the start has the limit
        known.line = structs.replace(line, id=known.line.id, summary=summary, evidence=evidence)
    known.last_occurrence_s = max(known.last_occurrence_s, time_s)
    yield known.line
    if event.is_engine_removed:
        removal = structs.replace(
            event, type=EventType.ENGINE_REMOVED, details=EngineChange(event.serial, None)
        )
        yield make_resolved_line(known.line, removal)


def _set_extreme(line: Alert, count: int, peak: float | None, is_minimum: bool) -> Alert:
    """Return `line` with `count` and `peak`, which is the negated lowest reading if `is_minimum`."""
    if is_minimum and peak is not None:
        return structs.replace(line, count=count, lowest=-peak)
    return structs.replace(line, count=count, peak=peak)


def _is_in_history(history: list[Occurrence], time_s: float, peak: float) -> bool:
    """Return whether an occurrence in `history` covers `time_s` and `peak`.

    In a date-only table a day's flights share one timestamp, so a zero-length occurrence must match exactly.
    """
    return any(
        past.start_s <= time_s <= past.end_s
        and (peak == past.peak or (peak < past.peak and past.start_s < past.end_s))
        for past in history
    )


def _add_to_history(history: list[Occurrence], time_s: float, peak: float, *, is_new: bool) -> bool:
    """Add the reading to `history`. Return whether `peak` is the maximum of its occurrence so far."""
    started = [past for past in history if past.start_s <= time_s]
    if started and not is_new:
        current, previous_peak = started[-1], started[-1].peak
        current.end_s, current.peak = max(current.end_s, time_s), max(previous_peak, peak)
        return peak > previous_peak
    history.insert(len(started), Occurrence(time_s, time_s, peak))
    del history[:-MAX_OCCURRENCE_COUNT]
    return True


def _locate_alert(event: Event, aircraft: AircraftState) -> tuple[dict[str, OpenAlert], str]:
    if event.is_engine_removed:
        return aircraft.removed_alerts, _make_removed_key(event.serial, get_alert_key(event))
    return aircraft.alerts, get_alert_key(event)


def _make_removed_key(serial: str | None, key: str) -> str:
    """Replace the position in the alert key `key` with `serial`."""
    return f"{key.partition('/')[2]}\n{normalize_serial(serial)}"


def retain_removed_alerts(removal: Event, aircraft: AircraftState) -> None:
    """Store the inspection alerts of the engine of `removal` in `aircraft`, for a later reinstallation."""
    for key, alert in aircraft.alerts.items():
        if alert.line.position == removal.position and requires_inspection(alert.line):
            aircraft.removed_alerts[_make_removed_key(removal.serial, key)] = alert
    while len(aircraft.removed_alerts) > MAX_REMOVED_ALERT_COUNT:
        del aircraft.removed_alerts[next(iter(aircraft.removed_alerts))]


def reopen_removed_alerts(installation: Event, aircraft: AircraftState) -> Iterator[Alert]:
    """Reopen on `aircraft` the inspections that the engine of `installation` still requires."""
    for removed_key in list(aircraft.removed_alerts):
        kind_and_subject, _, serial = removed_key.rpartition("\n")
        if serial == normalize_serial(installation.serial):
            alert = aircraft.removed_alerts.pop(removed_key)
            alert.line = structs.replace(alert.line, position=installation.position, time=installation.time)
            aircraft.alerts[f"{installation.position}/{kind_and_subject}"] = alert
            yield alert.line


def mark_inspection_due(event: Event, aircraft: AircraftState) -> Iterator[Alert]:
    """Mark an engine of `aircraft` as requiring the inspection of the alert whose id is `event.subject`."""
    alerts, key = _locate_alert(event, aircraft)
    line = structs.replace(make_firing_line(event), id=event.subject)
    alerts[key] = OpenAlert(line, [], event.time.timestamp())
    yield line


def close_inspected_alerts(event: Event, aircraft: AircraftState) -> Iterator[Alert]:
    """Resolve each alert of `aircraft` that the inspection in `event` covers."""
    assert isinstance(event.details, MaintenanceEvent)
    for alerts in (aircraft.alerts, aircraft.removed_alerts):
        for key in [key for key, alert in alerts.items() if _is_covered(alert, event.details)]:
            yield make_resolved_line(alerts.pop(key).line, event)


def _is_covered(alert: OpenAlert, inspection: MaintenanceEvent) -> bool:
    line = alert.line
    if not requires_inspection(line):
        return False
    is_earlier = alert.last_occurrence_s <= inspection.time.timestamp()
    if inspection.alert is None:
        return is_earlier and inspection.applies_to(line.position, line.serial)
    if inspection.count is None:
        return line.id == inspection.alert and is_earlier and not _has_worse_reading(line, inspection)
    # An exceedance can arrive between an inspection and its event; the inspection does not cover it.
    has_more_occurrences = (line.count or 0) > inspection.count
    return line.id == inspection.alert and not (has_more_occurrences or _has_worse_reading(line, inspection))


def _has_worse_reading(line: Alert, inspection: MaintenanceEvent) -> bool:
    if line.lowest is not None and inspection.lowest is not None:
        return line.lowest < inspection.lowest
    return (line.peak or 0) > (inspection.peak or math.inf)
