"""Resolves each reading's engine installation, and applies maintenance events in message order."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec import structs

from enginewatch.models.compiled import Floats
from enginewatch.processors.ingest.aircraft import REMOVED, AircraftState, EngineInstallation, RecordedWork
from enginewatch.processors.ingest.batch import MessageBatch
from enginewatch.processors.ingest.deduplication import Ordering
from enginewatch.processors.ingest.maintenance import apply_maintenance
from enginewatch.processors.schema.events import EngineChange, Event, EventSequence, EventType
from enginewatch.processors.schema.identity import is_engine_change, normalize_serial
from enginewatch.processors.schema.messages import EngineIdentity, Frame, MaintenanceEvent, Report
from enginewatch.processors.schema.outputs import DESCENT, GROUND

MAX_PAST_ENGINE_COUNT = 16
# Placeholder for the engines of a duplicate message.
UNRESOLVED = EngineInstallation(None, None, REMOVED, 0.0)


class DetectedChange(NamedTuple):
    message_index: int
    row: int | None  # None if the message is a frame
    position: int
    details: EngineChange
    is_new: bool
    is_announced: bool


@dataclass(slots=True)
class Installations:
    by_row: list[EngineInstallation] = field(default_factory=list)
    by_frame_row: list[EngineInstallation] = field(default_factory=list)  # one item per engine per frame
    changes: list[DetectedChange] = field(default_factory=list)
    # Work recorded before each message, keyed by message index.
    work: dict[int, tuple[RecordedWork, ...]] = field(default_factory=dict)
    maintenance_events: list[Event] = field(default_factory=list)
    # The aircraft's engines at each oil uplift or void event, keyed by message index.
    engines_at_uplift: dict[int, list[EngineInstallation | None]] = field(default_factory=dict)


def resolve_installations(
    batch: MessageBatch, ordering: Ordering, frame_phases: Sequence[int]
) -> Installations:
    """Return the installation of each row of `batch`, given `ordering`, and update the aircraft states.

    `frame_phases` is indexed by frame. A change in a ground run takes effect at once, but is announced with
    the engine's first report or snapshot, which gives the EGT recovered, or else in its first descent.
    """
    phase_by_index = dict(zip(batch.message_of_frame, frame_phases, strict=True))
    result, repeats, out_of_order = Installations(), ordering.repeats, ordering.out_of_order
    for index, (message, entry) in enumerate(zip(batch.messages, batch.entries, strict=True)):
        aircraft = entry.state
        if type(message) is Report:
            resolved = result.by_row
        elif type(message) is Frame:
            resolved = result.by_frame_row
        else:
            if isinstance(message, MaintenanceEvent) and index not in repeats:
                latest_s = ordering.received_after_s[index]
                result.maintenance_events += apply_maintenance(message, index, aircraft, latest_s)
                if message.maintenance in ("oil_uplift", "void"):
                    result.engines_at_uplift[index] = list(aircraft.engines)
            continue
        if index in repeats:
            resolved += [UNRESOLVED] * len(message.engines)
            continue
        if aircraft.work:
            result.work[index] = aircraft.work
        is_late = index in out_of_order
        for engine in message.engines:
            known = aircraft.engines[engine.position - 1]
            if (
                known
                and not (is_late or known.replaced_serial)
                and engine.serial == known.serial
                and engine.type == known.type
            ):
                resolved.append(known)
                continue
            current = resolve_installation(aircraft, engine, message.time.timestamp(), is_late)
            is_new = known is not None and current.number not in (REMOVED, known.number)
            if known and (is_new or current.replaced_serial):
                phase = phase_by_index.get(index)
                is_announced = phase != GROUND if is_new else phase in (None, DESCENT) and not is_late
                details = EngineChange(known.serial if is_new else known.replaced_serial, current.serial)
                current = structs.replace(
                    current, replaced_serial=None if is_announced else details.old_serial
                )
                if not is_late:
                    aircraft.engines[engine.position - 1] = current
                row = len(resolved) if resolved is result.by_row else None
                result.changes.append(
                    DetectedChange(index, row, engine.position, details, is_new, is_announced)
                )
            resolved.append(current)
    return result


def resolve_installation(
    aircraft: AircraftState, engine: EngineIdentity, time_s: float, is_late: bool = False
) -> EngineInstallation:
    """Return the installation of `engine` on `aircraft` at `time_s`.

    A new serial replaces the old one in `aircraft`, unless the message `is_late`.
    """
    known = aircraft.engines[engine.position - 1]
    if known is None:
        current = EngineInstallation(engine.serial, engine.type, _assign_number(aircraft, None), -math.inf)
    else:
        current = structs.replace(known, serial=engine.serial or known.serial, type=engine.type or known.type)
        is_changed = is_engine_change(known.serial, engine.serial)
        if is_late:
            is_removed = is_changed or time_s < known.since_s
            return (
                EngineInstallation(engine.serial, current.type, REMOVED, -math.inf) if is_removed else current
            )
        if is_changed:
            aircraft.past_engines[normalize_serial(known.serial)] = known.number
            current = structs.replace(
                current, number=_assign_number(aircraft, current.serial), since_s=time_s
            )
    aircraft.engines[engine.position - 1] = current
    return current


def _assign_number(aircraft: AircraftState, serial: str | None) -> int:
    """Return the installation number for `serial`. A reinstalled or moved engine retains its number."""
    if len(aircraft.past_engines) > MAX_PAST_ENGINE_COUNT:
        del aircraft.past_engines[next(iter(aircraft.past_engines))]
    installed = {normalize_serial(engine.serial): engine.number for engine in aircraft.engines if engine}
    if serial and (number := (aircraft.past_engines | installed).get(normalize_serial(serial))):
        return number
    aircraft.installation_count += 1
    return aircraft.installation_count


def list_engine_change_events(
    batch: MessageBatch, installations: Installations, egt_recovered_c: Floats
) -> list[Event]:
    """Return the events of the engine changes in `installations`. `egt_recovered_c` is indexed by row."""
    events: list[Event] = []
    for index, row, position, details, is_new, is_announced in installations.changes:
        message = batch.messages[index]
        if row is not None:
            details = structs.replace(details, egt_recovered_c=float(egt_recovered_c[row]))
        events += [
            Event(event_type, index, sequence, message.aircraft, message.time, position, serial, details)
            for is_due, event_type, sequence, serial in (
                (is_new, EventType.ENGINE_REMOVED, EventSequence.ENGINE_CHANGE, details.old_serial),
                (is_announced, EventType.ENGINE_CHANGED, EventSequence.ENGINE_CHANGE, details.new_serial),
                (is_new, EventType.ENGINE_INSTALLED, EventSequence.INSTALLATION, details.new_serial),
            )
            if is_due
        ]
    return events
