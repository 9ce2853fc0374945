"""View models of an alert, shared by the pages and the API."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from msgspec import Struct, structs
from sqlalchemy import Connection, select

from enginewatch.agent.notifications.notification import WHOLE_FLEET
from enginewatch.agent.storage import queries
from enginewatch.agent.storage.cases import Case, require_case, to_utc_datetime
from enginewatch.agent.storage.schema import alerts, journal
from enginewatch.processors.schema.finding_codes import GAS_PATH_CODES, MECHANICAL_CODES, NO_FAULT_FOUND
from enginewatch.processors.schema.outputs import SEVERITY_RANK

JsonObject = dict[str, Any]

OMITTED_LINE_FIELDS = ("resolution", "after")  # these fields are unset in a firing line
MISSING_DATA_KINDS = ("aircraft_silent", "late_reports")


class JournalEntry(Struct):
    """An alert line or a user's action. The field names are keys of the API."""

    time: datetime
    action: str
    who: str | None
    text: str
    component: str | None  # the coded finding of a closure


def serialize_alert(alert: Case) -> JsonObject:
    """Return the latest firing line of `alert`, with its current `state` and its workflow fields."""
    line = {
        name: value for name, value in structs.asdict(alert.line).items() if name not in OMITTED_LINE_FIELDS
    }
    return line | {
        "state": "firing" if alert.is_firing or alert.is_inspection_due else "resolved",
        "count": alert.occurrence_count,
        "inspection_due": alert.is_inspection_due,
        "opened": to_utc_datetime(alert.opened_s),
        "open": alert.is_open,
        "status": alert.status,
        "escalated": alert.escalated,
        "acknowledged_by": alert.acknowledged_by,
        "closed_by": alert.closed_by,
        "finding": alert.finding,
        "component": alert.component,
        "last_action": alert.last_action_s
        and {
            "action": alert.last_action,
            "who": alert.last_action_by,
            "time": to_utc_datetime(int(alert.last_action_s)),
        },
    }


def group_finding_options(alert: Case, codes: Sequence[str]) -> dict[str, list[str]]:
    """Return the finding `codes` by menu heading, likeliest first. An `alert` about data has none."""
    if alert.line.aircraft == WHOLE_FLEET or alert.line.kind in MISSING_DATA_KINDS:
        return {}
    groups = {
        "Nothing found": [NO_FAULT_FOUND],
        "Named by this alert": [entry.component for entry in alert.line.components],
        "Gas path and its sensors": GAS_PATH_CODES,
        "Mechanical": MECHANICAL_CODES,
        "Other": codes,
    }
    options, remaining_codes = {}, set(codes)
    for heading, group in groups.items():
        options[heading] = [code for code in group if code in remaining_codes]
        remaining_codes -= set(group)
    return options


def load_alert(connection: Connection, alert_id: str) -> tuple[Case, list[JournalEntry]]:
    """Return the alert `alert_id` and its journal, or raise `NotFoundError`."""
    return require_case(connection, alert_id), load_journals(connection, [alert_id])[alert_id]


def load_journals(connection: Connection, alert_ids: Sequence[str]) -> dict[str, list[JournalEntry]]:
    """Return the journal entries of each of `alert_ids`, oldest first."""
    journals: dict[str, list[JournalEntry]] = {alert_id: [] for alert_id in alert_ids}
    query = select(journal, queries.IS_INSPECTION_DUE.label("is_inspection_due")).join(
        alerts, alerts.c.id == journal.c.alert
    )
    for row in connection.execute(query.where(journal.c.alert.in_(alert_ids)).order_by(journal.c.id)):
        entry = decode_journal_entry(row)
        if row.is_inspection_due and entry.action == "resolved":
            entry.action = "inspection due"
        journals[row.alert].append(entry)
    return journals


def decode_journal_entry(row: Any) -> JournalEntry:
    """Return the entry stored in `row` of the `journal` table."""
    time_s = row.time_s if row.fingerprint else int(row.time_s)  # only alert lines retain fractional seconds
    return JournalEntry(to_utc_datetime(time_s), row.action, row.who, row.text, row.component)


def omit_event_end(entries: Sequence[JournalEntry]) -> list[JournalEntry]:
    """Return `entries` without the resolved line of an event, which repeats the firing line before it."""
    firing_lines = {(entry.time, entry.text) for entry in entries if entry.action in SEVERITY_RANK}
    return [
        entry
        for entry in entries
        if entry.action != "resolved" or (entry.time, entry.text) not in firing_lines
    ]
