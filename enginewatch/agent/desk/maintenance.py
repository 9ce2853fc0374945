"""Maintenance work on an engine, from the console and from the fleet file."""

import math
from collections.abc import Sequence
from datetime import datetime
from typing import Any, Literal

from msgspec import Struct, structs
from sqlalchemy import Connection, Select, insert, select, update

from enginewatch.agent.desk.event_queue import enqueue_event, enqueue_void
from enginewatch.agent.storage.cases import NotFoundError, to_utc_datetime
from enginewatch.agent.storage.schema import installations, maintenance
from enginewatch.errors import UserError
from enginewatch.processors.schema.fleet import Fleet
from enginewatch.processors.schema.messages import MaintenanceEvent, WorkKind
from enginewatch.processors.schema.units import DAY_S

RecordableKind = Literal[WorkKind, "oil_uplift"]

# The columns that the monitor uses. A correction that changes none of them queues no event.
MONITORED_COLUMNS = ("installation", "kind", "time_s", "quantity_qt", "flight_hours")


class WorkEntry(Struct, frozen=True):
    """What a user enters about one maintenance action. The field names are columns of `maintenance`."""

    kind: RecordableKind
    time_s: float
    note: str
    who: str
    quantity_qt: float | None = None
    flight_hours: float | None = None


class Work(Struct, frozen=True):
    """One maintenance action. The field names are keys of the HTTP API."""

    time: datetime
    kind: str
    note: str
    # The remaining fields are None for work from the fleet file.
    who: str | None = None
    recorded: datetime | None = None
    id: int | None = None
    quantity_qt: float | None = None
    flight_hours: float | None = None
    replaces: int | None = None  # the `id` of the work that this corrects
    voided: datetime | None = None
    voided_by: str | None = None
    void_reason: str | None = None


def decode_work(row: Any) -> Work:
    """Return the work stored in `row` of the `maintenance` table."""
    return Work(
        to_utc_datetime(row.time_s), row.kind, row.note, row.who, to_utc_datetime(int(row.recorded_s)),
        row.id, row.quantity_qt, row.flight_hours, row.replaces,
        row.voided_s and to_utc_datetime(int(row.voided_s)), row.voided_by, row.void_reason,
    )  # fmt: skip


def select_work() -> Select[Any]:
    """Return a query of `maintenance`, with each row's `aircraft`, `position` and `serial`."""
    engine = installations.c
    return select(maintenance, engine.aircraft, engine.position, engine.serial).join(
        installations, engine.id == maintenance.c.installation
    )


def list_joint_work(connection: Connection, work_id: int, *, lock: bool = False) -> list[Any]:
    """Return the row `work_id` of `select_work`, then the unvoided rows recorded with it on sister engines.

    Raise `NotFoundError` if the row does not exist. `lock` locks the rows.
    """
    query = select_work().order_by(maintenance.c.id)
    row = connection.execute(query.where(maintenance.c.id == work_id)).first()
    if row is None:
        raise NotFoundError("There is no such maintenance record.")
    is_joint = (maintenance.c.recorded_s == row.recorded_s) & (maintenance.c.who == row.who)
    query = query.where(installations.c.aircraft == row.aircraft, is_joint)
    rows = connection.execute(query.with_for_update(of=maintenance) if lock else query).all()
    sisters = [each for each in rows if each.position != row.position and each.voided_s is None]
    return [each for each in rows if each.id == work_id] + sisters


def record_work(connection: Connection, installation_id: int, entry: WorkEntry, now_s: float) -> None:
    """Store `entry` for `installation_id` at `now_s`, and queue it for the monitor."""
    event_id = _enqueue_work(connection, installation_id, entry, now_s)
    _insert_work(connection, installation_id, entry, now_s, event_id=event_id)


def void_work(connection: Connection, row: Any, who: str, reason: str, now_s: float) -> None:
    """Mark the `maintenance` `row` as voided by `who` for `reason` at `now_s`, and withdraw its event."""
    _mark_voided(connection, row, who, reason, now_s)
    enqueue_void(connection, row.event_id, who, reason, now_s)


def correct_work(
    connection: Connection, row: Any, installation_id: int, entry: WorkEntry, reason: str, now_s: float
) -> None:
    """Replace the `maintenance` `row` with `entry` for `installation_id`, for `reason`, at `now_s`."""
    values = structs.asdict(entry) | {"installation": installation_id}
    if all(getattr(row, name) == values[name] for name in MONITORED_COLUMNS):
        _mark_voided(connection, row, entry.who, reason, now_s)
        event_id = row.event_id
    else:
        void_work(connection, row, entry.who, reason, now_s)
        event_id = _enqueue_work(connection, installation_id, entry, now_s)
    _insert_work(connection, installation_id, entry, now_s, event_id=event_id, replaces=row.id)


def _mark_voided(connection: Connection, row: Any, who: str, reason: str, now_s: float) -> None:
    if row.voided_s is not None:
        raise UserError(f"{row.voided_by} has already corrected or voided this record.")
    statement = update(maintenance).where(maintenance.c.id == row.id)
    connection.execute(statement.values(voided_s=now_s, voided_by=who, void_reason=reason))


def _insert_work(
    connection: Connection, installation_id: int, entry: WorkEntry, now_s: float, **columns: object
) -> None:
    row = structs.asdict(entry) | {"installation": installation_id, "recorded_s": now_s}
    connection.execute(insert(maintenance), row | columns)


def _enqueue_work(connection: Connection, installation_id: int, entry: WorkEntry, now_s: float) -> str:
    engine = connection.execute(select(installations).where(installations.c.id == installation_id)).one()
    event = MaintenanceEvent(
        maintenance=entry.kind,
        aircraft=engine.aircraft,
        time=to_utc_datetime(entry.time_s),
        position=engine.position,
        serial=engine.serial,
        quantity_qt=entry.quantity_qt,
        flight_hours=entry.flight_hours,
        who=entry.who,
        note=entry.note or None,
    )
    return enqueue_event(connection, event, now_s)


def list_work(
    connection: Connection, fleet: Fleet, installation_rows: Sequence[Any], *, include_voided: bool = False
) -> list[Work]:
    """Return the stored and the `fleet` file's work for one engine's `installation_rows`, oldest first.

    Work that was voided or corrected is omitted, unless `include_voided`.
    """
    query = select(maintenance).where(maintenance.c.installation.in_([each.id for each in installation_rows]))
    rows = connection.execute(query.order_by(maintenance.c.id))
    work = [decode_work(row) for row in rows if include_voided or row.voided_s is None]
    fleet_events = {
        event
        for installation in installation_rows
        for event in fleet.find_events(
            installation.aircraft, installation.position, installation.serial, -math.inf, math.inf
        )
        # Work without a serial applies to the engine installed at that time.
        if (event.serial and installation.serial)
        or installation.first_s - DAY_S < event.time.timestamp() < (installation.removed_s or math.inf)
    }
    work += [Work(event.time, event.kind, event.note or "") for event in fleet_events]
    return sorted(work, key=lambda each: (each.time, each.kind))
