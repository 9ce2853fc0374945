"""The queue of maintenance events for the monitor. An event commits with the change that causes it."""

from collections.abc import Iterable, Sequence
from typing import Any

from msgspec import json, structs
from sqlalchemy import Connection, func, insert, select, update

from enginewatch.agent.notifications.notification import WHOLE_FLEET
from enginewatch.agent.storage.cases import Case, decode_case, encode_json, to_utc_datetime
from enginewatch.agent.storage.decoding import compute_fingerprint
from enginewatch.agent.storage.queries import HAS_LATER_INSTALLATION
from enginewatch.agent.storage.schema import alerts, installations, maintenance_events
from enginewatch.processors.schema.fleet import Fleet
from enginewatch.processors.schema.messages import MaintenanceEvent, drop_voided_events
from enginewatch.processors.schema.outputs import INSPECTION_REQUIRED_KINDS, Alert

MAX_WHO_LENGTH = 200  # the length limit of `MaintenanceEvent.who`

_columns = maintenance_events.c
_decode_event = json.Decoder(MaintenanceEvent).decode


def enqueue_event(connection: Connection, event: MaintenanceEvent, now_s: float) -> str:
    """Queue `event`, recorded at `now_s`, and return its id, which every publication attempt reuses."""
    previous_id = connection.scalar(select(func.max(_columns.id)))
    event.who = event.who and event.who[:MAX_WHO_LENGTH]
    event.id = compute_fingerprint(event, now_s, previous_id)
    row = {"event_id": event.id, "kind": event.maintenance, "aircraft": event.aircraft, "alert": event.alert}
    row |= {"event": encode_json(event)}
    connection.execute(insert(maintenance_events).values(recorded_s=now_s), row)
    return event.id


def enqueue_void(connection: Connection, event_id: str, who: str, reason: str, now_s: float) -> None:
    """Queue the event by which `who` withdraws the queued event `event_id` for `reason`, at `now_s`."""
    row = connection.execute(select(maintenance_events).where(_columns.event_id == event_id)).one()
    original = _decode_event(row.event)
    event = MaintenanceEvent(
        maintenance="void",
        aircraft=row.aircraft,
        time=to_utc_datetime(int(now_s)),
        position=original.position,
        serial=original.serial,
        alert=original.alert,
        voids=event_id,
        who=who,
        note=reason,
    )
    enqueue_event(connection, event, now_s)


def enqueue_closure(connection: Connection, case: Case, now_s: float, *, notify_origin: bool = True) -> None:
    """Queue the closure of `case` at `now_s` for each aircraft on which its inspection is due.

    `notify_origin` is False if the monitor has already closed the alert on the aircraft that raised it.
    """
    line = case.line
    if line.aircraft == WHOLE_FLEET:
        return
    positions = {line.aircraft: line.position} if notify_origin else {}
    for aircraft, position in (_get_due_positions(connection, line.id) | positions).items():
        event = MaintenanceEvent(
            maintenance="inspection" if case.requires_inspection else "finding",
            aircraft=aircraft,
            time=to_utc_datetime(int(now_s)),
            position=position,
            serial=line.serial,
            alert=line.id,
            alert_time=to_utc_datetime(case.opened_s),
            component=case.component,
            count=case.occurrence_count,
            peak=line.peak,
            lowest=line.lowest,
            who=case.closed_by,
            note=case.finding,
        )
        enqueue_event(connection, event, now_s)


def void_closure(connection: Connection, case: Case, who: str, reason: str, now_s: float) -> None:
    """Queue at `now_s` a void by `who`, for `reason`, of each event of the latest closure of `case`."""
    if case.closed_s is None:
        return
    for event in drop_voided_events(_list_alert_events(connection, case.line.id)):
        is_closure = event.maintenance in ("inspection", "finding")
        if event.id and is_closure and event.time.timestamp() == int(case.closed_s):
            enqueue_void(connection, event.id, who, reason, now_s)


def enqueue_due_inspection(
    connection: Connection, case: Case, aircraft: str, position: int | None, now_s: float
) -> None:
    """Queue `inspection_due` for `case` at `position` of `aircraft` at `now_s`, unless already queued."""
    if aircraft not in _get_due_positions(connection, case.line.id):
        event = MaintenanceEvent(
            maintenance="inspection_due",
            aircraft=aircraft,
            time=to_utc_datetime(case.opened_s),
            position=position,
            serial=case.line.serial,
            alert=case.line.id,
        )
        enqueue_event(connection, event, now_s)


def enqueue_moved_inspections(connection: Connection, now_s: float) -> None:
    """Queue `inspection_due` at `now_s` for each serial that was reinstalled with an inspection open."""
    engine = installations.c
    is_reinstalled = (engine.first_s > alerts.c.opened_s) & (
        alerts.c.removed | (engine.aircraft != alerts.c.aircraft) | (engine.position != alerts.c.position)
    )
    query = (
        select(alerts, engine.aircraft.label("new_aircraft"), engine.position.label("new_position"))
        .join(installations, engine.serial == alerts.c.serial)
        .where(alerts.c.is_open, alerts.c.kind.in_(INSPECTION_REQUIRED_KINDS))
        .where(is_reinstalled, engine.removed_s.is_(None), ~HAS_LATER_INSTALLATION)
        .order_by(alerts.c.opened_s, alerts.c.id)
        .with_for_update(of=alerts)  # a concurrent closure must read the queued event
    )
    for row in connection.execute(query).all():
        enqueue_due_inspection(connection, decode_case(row), row.new_aircraft, row.new_position, now_s)


def _get_due_positions(connection: Connection, alert_id: str) -> dict[str, int | None]:
    """Return the engine position on each aircraft whose latest event for `alert_id` is `inspection_due`."""
    rows = connection.execute(select(maintenance_events).where(_columns.alert == alert_id).order_by("id"))
    latest = {row.aircraft: row for row in rows}
    return {
        aircraft: _decode_event(row.event).position
        for aircraft, row in latest.items()
        if row.kind == "inspection_due"
    }


def is_own_inspection(connection: Connection, line: Alert) -> bool:
    """Return whether a closure that this desk queued caused the resolved `line`."""
    return any(
        event.maintenance == "inspection" and event.time == line.time
        for event in _list_alert_events(connection, line.id)
    )


def _list_alert_events(connection: Connection, alert_id: str) -> list[MaintenanceEvent]:
    query = select(_columns.event).where(_columns.alert == alert_id).order_by(_columns.id)
    return list(map(_decode_event, connection.scalars(query)))


def get_unpublished_events(connection: Connection, limit: int) -> Sequence[Any]:
    """Return the oldest `limit` rows that Kafka has not yet accepted."""
    query = select(maintenance_events).where(~_columns.is_published).order_by(_columns.id).limit(limit)
    return connection.execute(query).all()


def mark_published(connection: Connection, row_ids: Iterable[int]) -> None:
    """Record that Kafka has accepted the rows with `row_ids`."""
    connection.execute(update(maintenance_events).where(_columns.id.in_(row_ids)).values(is_published=True))


def store_acknowledgement(connection: Connection, line: Alert) -> None:
    """Mark the event of the `maintenance` alert `line` as acknowledged, and store its `after` time."""
    pending = update(maintenance_events).where(_columns.event_id == line.id, ~_columns.is_acknowledged)
    connection.execute(pending.values(is_acknowledged=True, after_s=line.after and line.after.timestamp()))


def export_events(connection: Connection, fleet: Fleet) -> bytes:
    """Return all events as JSON lines for `replay`, under the aircraft names of `fleet`.

    For an unacknowledged event, `after` is the time of the aircraft's last report.
    """
    last_report_s = select(func.max(installations.c.last_s)).where(
        installations.c.aircraft == _columns.aircraft
    )
    query = select(maintenance_events, last_report_s.scalar_subquery().label("last_report_s"))
    events = []
    for row in connection.execute(query.order_by(_columns.id)):
        after_s = row.after_s if row.is_acknowledged else row.last_report_s
        after = None if after_s is None else to_utc_datetime(after_s)
        events.append(
            structs.replace(_decode_event(row.event), aircraft=fleet.resolve_name(row.aircraft), after=after)
        )
    return json.Encoder().encode_lines(events)
