"""Migrates the rows stored under an aircraft's former name to its name in the fleet file."""

import logging
from typing import Any

from msgspec import structs
from sqlalchemy import Connection, delete, select, tuple_, union, update

from enginewatch.agent.desk.alert_service import AlertService
from enginewatch.agent.storage.cases import find_cases, save_case
from enginewatch.agent.storage.database import get_bookmark, set_bookmark, upsert
from enginewatch.agent.storage.monthly import merge_months
from enginewatch.agent.storage.schema import (
    alerts,
    flight_summaries,
    installations,
    maintenance,
    maintenance_events,
    months,
    readings,
    recordings,
    traces,
)
from enginewatch.processors.schema.identity import is_engine_change

log = logging.getLogger(__name__)

RENAMES_BOOKMARK = "aircraft renames"  # maps each former name to the name that replaced it
HISTORY_TABLES = (readings, recordings, flight_summaries, traces)


def rename_aircraft(connection: Connection, alert_service: AlertService, now_s: float) -> None:
    """Apply the names of `alert_service.fleet` at `now_s`. Call this before creating a `HistoryWriter`."""
    tables = installations, alerts, maintenance_events
    stored_names = connection.scalars(union(*(select(table.c.aircraft) for table in tables))).all()
    renames = {old: new for old in stored_names if (new := alert_service.resolve_aircraft(old)) != old}
    for old_name, new_name in renames.items():
        log.info("desk: renaming aircraft %r to %r", old_name, new_name)
        for table in (installations, maintenance_events):
            connection.execute(update(table).where(table.c.aircraft == old_name).values(aircraft=new_name))
        _merge_installations(connection, new_name)
        for case in find_cases(connection, alerts.c.aircraft == old_name, lock=True):
            case.line = structs.replace(case.line, aircraft=new_name)
            save_case(connection, case)
            alert_service.relabel_case(connection, case, now_s)
    if renames:
        set_bookmark(
            connection, RENAMES_BOOKMARK, (get_bookmark(connection, RENAMES_BOOKMARK) or {}) | renames
        )


def _merge_installations(connection: Connection, aircraft: str) -> None:
    """Merge the overlapping installations at each position of `aircraft`, which had two names."""
    query = select(installations).where(installations.c.aircraft == aircraft).order_by("first_s", "id")
    latest: dict[int, dict[str, Any]] = {}
    for row in connection.execute(query).mappings().all():
        earlier, later = latest.get(row["position"]), dict(row)
        latest[row["position"]] = later
        if earlier is None or (earlier["removed_s"] is not None and earlier["removed_s"] <= later["first_s"]):
            continue
        if is_engine_change(earlier["serial"], later["serial"]):
            earlier["removed_s"] = later["first_s"]
        else:
            duplicate_count = _move_history(connection, later["id"], earlier["id"])
            latest[row["position"]] = earlier = max(later, earlier, key=lambda each: each["last_s"]) | {
                "id": earlier["id"],
                "first_s": earlier["first_s"],
                "serial": earlier["serial"] or later["serial"],
                "reports": earlier["reports"] + later["reports"] - duplicate_count,
            }
        connection.execute(update(installations).where(installations.c.id == earlier["id"]).values(earlier))


def _move_history(connection: Connection, source_id: int, target_id: int) -> int:
    """Merge installation `source_id` into `target_id`, and return the number of duplicate readings."""
    duplicate_counts = {}
    for table in HISTORY_TABLES:
        key = [column for column in table.primary_key if column.name != "installation"]
        existing = select(*key).where(table.c.installation == target_id).correlate(None)
        duplicates = delete(table).where(table.c.installation == source_id, tuple_(*key).in_(existing))
        duplicate_counts[table] = connection.execute(duplicates).rowcount
    for table in (*HISTORY_TABLES, maintenance):
        connection.execute(
            update(table).where(table.c.installation == source_id).values(installation=target_id)
        )
    totals = connection.execute(delete(months).where(months.c.installation == source_id).returning(months))
    upsert(
        connection, months, [{**row, "installation": target_id} for row in totals.mappings()], merge_months
    )
    connection.execute(delete(installations).where(installations.c.id == source_id))
    return duplicate_counts[readings]
