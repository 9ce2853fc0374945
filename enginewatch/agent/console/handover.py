"""The view model of the shift handover: what is open, and what happened during the shift."""

from typing import NamedTuple

from msgspec import Struct
from sqlalchemy import Connection, func, select

from enginewatch.agent.console.views import JournalEntry, decode_journal_entry
from enginewatch.agent.desk.maintenance import Work, decode_work, select_work
from enginewatch.agent.storage.alert_lists import StatusFilter, list_alerts
from enginewatch.agent.storage.cases import Case
from enginewatch.agent.storage.queries import IS_INSPECTION_DUE
from enginewatch.agent.storage.schema import alerts, journal, maintenance
from enginewatch.processors.schema.outputs import SEVERITY_RANK

MAX_ROW_COUNT = 50  # in each section
# Each open alert is in one section: the first, or the one of its status.
SECTION_TITLES: dict[StatusFilter, str] = {
    "inspection_due": "Inspection due",
    "new": "Others, not acknowledged",
    "acknowledged": "Others, acknowledged",
    "on_watch": "Others, on watch",
}


class Section(NamedTuple):
    title: str
    status: StatusFilter  # the filter of the list that has the section's alerts
    alerts: list[Case]
    total: int


class EngineWork(NamedTuple):
    installation_id: int
    aircraft: str
    position: int
    work: Work


class Handover(Struct):
    """The state at the end of a shift that began at `start_s`."""

    start_s: float
    open_sections: list[Section]
    ended_section: Section
    latest_notes: dict[str, JournalEntry]  # the latest text by a user, keyed by the id of an open alert
    work: list[EngineWork]  # recorded or voided during the shift, newest first
    work_total: int


def load_handover(connection: Connection, start_s: float) -> Handover:
    """Return the handover of the shift from `start_s` until now."""
    sections = []
    for status, title in SECTION_TITLES.items():
        conditions = [] if status == "inspection_due" else [~IS_INSPECTION_DUE]
        sections.append(
            Section(title, status, *list_alerts(connection, status, *conditions, limit=MAX_ROW_COUNT))
        )
    has_ended = ~alerts.c.is_open & (alerts.c.rank > SEVERITY_RANK["info"])
    is_recent = func.coalesce(alerts.c.closed_s, alerts.c.resolved_s) >= start_s
    ended = list_alerts(connection, "all", has_ended, is_recent, limit=MAX_ROW_COUNT)
    open_ids = [alert.line.id for section in sections for alert in section.alerts]
    notes = select(journal).where(
        journal.c.alert.in_(open_ids), journal.c.who.is_not(None), journal.c.text != ""
    )
    is_recent_work = (maintenance.c.recorded_s >= start_s) | (maintenance.c.voided_s >= start_s)
    changed_s = func.coalesce(maintenance.c.voided_s, maintenance.c.recorded_s)
    work_query = select_work().add_columns(func.count().over().label("total")).where(is_recent_work)
    work_rows = connection.execute(
        work_query.order_by(changed_s.desc(), maintenance.c.id.desc()).limit(MAX_ROW_COUNT)
    ).all()
    return Handover(
        start_s,
        sections,
        Section("Closed or resolved during the shift", "all", *ended),
        {row.alert: decode_journal_entry(row) for row in connection.execute(notes.order_by(journal.c.id))},
        [EngineWork(row.installation, row.aircraft, row.position, decode_work(row)) for row in work_rows],
        work_rows[0].total if work_rows else 0,
    )
