"""Applies maintenance events to an aircraft's state."""

from hashlib import blake2b
from typing import get_args

import msgspec
from msgspec import structs

from enginewatch.processors.ingest.aircraft import AircraftState, RecordedWork
from enginewatch.processors.schema.events import Event, EventSequence, EventType
from enginewatch.processors.schema.messages import MaintenanceEvent, WorkKind
from enginewatch.processors.schema.units import DAY_S

MAX_EVENT_ID_COUNT = 256
MAX_WORK_COUNT = 64
MAX_BACKDATING_S = 30 * DAY_S


def get_event_id(event: MaintenanceEvent) -> str:
    """Return the id of `event` or, if it has none, a digest of its contents."""
    if event.id:
        return event.id
    return blake2b(msgspec.json.encode(structs.replace(event, after=None)), digest_size=10).hexdigest()


def register_event_id(aircraft: AircraftState, event_id: str) -> bool:
    """Add `event_id` to `aircraft.maintenance_ids`. Return False if it is already present."""
    if event_id in aircraft.maintenance_ids:
        return False
    aircraft.maintenance_ids = [*aircraft.maintenance_ids[1 - MAX_EVENT_ID_COUNT :], event_id]
    return True


def apply_maintenance(
    maintenance: MaintenanceEvent, message_index: int, aircraft: AircraftState, latest_s: float
) -> list[Event]:
    """Record `maintenance` in `aircraft`, and return its events at `message_index`.

    `latest_s` is the time of the aircraft's latest message before `maintenance`.
    """
    receipt = Event(
        EventType.MAINTENANCE_RECORDED, message_index, EventSequence.INGEST, maintenance.aircraft,
        maintenance.time, maintenance.position, maintenance.serial, maintenance, get_event_id(maintenance),
    )  # fmt: skip
    events, kind = [receipt], maintenance.maintenance
    if kind == "inspection":
        events.append(structs.replace(receipt, type=EventType.INSPECTION_DONE))
    elif kind == "inspection_due":
        due = structs.replace(
            receipt, type=EventType.INSPECTION_DUE, subject=maintenance.alert or receipt.subject
        )
        engines = [(position, engine.serial) for position, engine in enumerate(aircraft.engines, 1) if engine]
        matches = [
            structs.replace(due, position=position, serial=serial)
            for position, serial in engines
            if maintenance.applies_to(position, serial)
        ]
        # Without a match, the engine is not installed on this aircraft, or the aircraft has no messages yet.
        events += matches or [structs.replace(due, is_engine_removed=bool(engines and maintenance.serial))]
    elif kind == "void":
        aircraft.work = tuple(work for work in aircraft.work if work.event_id != maintenance.voids)
    elif kind in get_args(WorkKind):
        time_s = maintenance.time.timestamp()
        # The margin filter ignores work dated before its last reading, so recent work is moved to just after
        # `latest_s`.
        if kind != "wash" and time_s > latest_s - MAX_BACKDATING_S:
            time_s = max(time_s, latest_s + 0.001)
        work = RecordedWork(kind, time_s, maintenance.position, maintenance.serial, receipt.subject)
        aircraft.work = (*aircraft.work[1 - MAX_WORK_COUNT :], work)
    return events
