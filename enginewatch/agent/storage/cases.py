"""A case is a stored alert: its latest line from the monitor, and its workflow state."""

import logging
from collections.abc import Sequence
from datetime import UTC, datetime
from operator import itemgetter
from typing import Any

from msgspec import DecodeError, Struct, json, structs
from sqlalchemy import ColumnElement, Connection, bindparam, insert, select

from enginewatch.agent.presentation.finding_times import update_finding_times_s
from enginewatch.agent.storage.database import replace_columns, upsert
from enginewatch.agent.storage.decoding import ALERT_DECODER
from enginewatch.agent.storage.installations import find_stored_serial
from enginewatch.agent.storage.schema import alerts, journal
from enginewatch.processors.schema.outputs import INSPECTION_REQUIRED_KINDS, SEVERITY_RANK, Alert

log = logging.getLogger(__name__)

# The monitor resolves these kinds immediately. Their cases remain open, except during a backlog.
FAILED_START_KINDS = frozenset({"hung_start", "failed_start", "failed_relight"})

# These run for each alert line, and building a statement takes longer than executing it.
CASE_QUERY = select(alerts).where(alerts.c.id == bindparam("id"))
LOCKED_CASE_QUERY, JOURNAL_INSERT = CASE_QUERY.with_for_update(), insert(journal)
JOURNAL_LINE_QUERY = select(journal.c.id).where(
    journal.c.alert == bindparam("id"), journal.c.fingerprint == bindparam("fingerprint")
)


class NotFoundError(Exception):
    """The requested engine or alert does not exist."""


def to_utc_datetime(time_s: float) -> datetime:
    """Return the Unix timestamp `time_s` as a UTC datetime."""
    return datetime.fromtimestamp(time_s, UTC)


class Case(Struct):
    """An alert and its workflow state. The field names are columns of the `alerts` table."""

    line: Alert  # the latest firing line
    opened_s: float
    raised_s: float
    is_firing: bool = True
    # Whether notifications are delayed during a backlog. They are cancelled if the backlog resolves the
    # alert.
    is_held: bool = False
    removed: bool = False
    on_watch: bool = False
    escalated: bool = False
    acknowledged_by: str | None = None
    closed_by: str | None = None
    finding: str | None = None
    closed_s: float | None = None
    component: str | None = None  # the code of the finding
    diagnosis: str | None = None  # the last likeliest component that a line named before `closed_s`
    stays_open: bool = False  # set if a user reopens an alert that the monitor has resolved
    last_action: str | None = None
    last_action_by: str | None = None
    last_action_s: float | None = None
    resolved_s: float | None = None  # when the desk received the resolved line, unless `is_firing`
    # The `component` and the `diagnosis` of the last coded closure that a worse line has ended.
    superseded_component: str | None = None
    superseded_diagnosis: str | None = None
    related_kinds: str | None = None  # of every related finding so far, each between spaces
    finding_times_s: Sequence[float] = ()  # from `update_finding_times_s`

    def reset_workflow(self, now_s: float) -> None:
        """Make the case new at `now_s`: not acknowledged, escalated or closed."""
        self.raised_s = now_s
        self.on_watch = self.escalated = self.stays_open = False
        self.acknowledged_by = self.closed_by = self.finding = self.closed_s = self.component = None

    def supersede_closure(self) -> None:
        """Keep the coded finding for the hit rate: unlike a reopening, a worse line does not withdraw it."""
        if self.component:
            self.superseded_component, self.superseded_diagnosis = self.component, self.diagnosis

    def set_line(self, line: Alert) -> None:
        """Make the firing `line` the latest one."""
        self.finding_times_s = update_finding_times_s(self.line, self.finding_times_s, line)
        kinds = {*(self.related_kinds or "").split(), *(finding.kind for finding in line.findings)}
        self.line, self.related_kinds = line, "".join(f" {kind} " for kind in sorted(kinds)) or None

    def update_diagnosis(self) -> None:
        """Set `diagnosis` from `line`, which has no `components` once only related findings remain."""
        if self.line.components:
            self.diagnosis = self.line.components[0].component

    @property
    def requires_inspection(self) -> bool:
        """Whether the alert is of a kind that only an inspection closes."""
        return self.line.kind in INSPECTION_REQUIRED_KINDS

    @property
    def is_inspection_due(self) -> bool:
        """Whether the required inspection has not been recorded yet."""
        return self.requires_inspection and self.is_open

    @property
    def occurrence_count(self) -> int | None:
        """The `count` of an inspection alert, or None for other kinds. A format-1 line counts as 1."""
        return (self.line.count or 1) if self.requires_inspection else None

    @property
    def is_open(self) -> bool:
        """Whether the alert still requires attention from a user."""
        if self.closed_by or self.line.severity == "info":
            return False
        requires_closure = self.requires_inspection or (
            self.line.kind in FAILED_START_KINDS and not self.is_held
        )
        return self.is_firing or self.on_watch or self.stays_open or requires_closure

    @property
    def can_reopen(self) -> bool:
        """Whether a user has closed the alert, or the monitor has ended one that was open."""
        return bool(self.closed_by) or (not self.is_open and self.line.severity != "info")

    @property
    def status(self) -> str:
        """The workflow status that the console and the HTTP API show."""
        if self.closed_by:
            return "closed"
        if not self.is_open:  # only an `info` alert fires without being open
            return "firing" if self.is_firing else "removed, not cleared" if self.removed else "resolved"
        return "on watch" if self.on_watch else "acknowledged" if self.acknowledged_by else "new"


_get_workflow_values = itemgetter(*Case.__struct_fields__[1:])


def decode_case(row: Any) -> Case:
    """Return the case stored in `row` of the `alerts` table."""
    return Case(_decode_line(row), *_get_workflow_values(row._mapping))


def _decode_line(row: Any) -> Alert:
    """Decode `row.line`, or rebuild a corrupt line from the other columns, so that no query fails."""
    try:
        return ALERT_DECODER.decode(row.line)
    except DecodeError as error:
        log.error("desk: the stored line of alert %s is invalid: %s", row.id, error)
    severity: Any = next(name for name, rank in SEVERITY_RANK.items() if rank == row.rank)
    identity = row.id, row.aircraft, row.position, row.serial, to_utc_datetime(row.opened_s), row.kind
    return Alert(*identity, severity, "firing", (), "The stored text is invalid: see the journal.", "")


def find_cases(connection: Connection, *conditions: ColumnElement[bool], lock: bool = False) -> list[Case]:
    """Return the cases that match `conditions`, oldest first.

    Set `lock` if the cases will be saved, because the console and the topic consumer update the same rows.
    """
    query = select(alerts).where(*conditions).order_by(alerts.c.opened_s, alerts.c.id)
    return list(map(decode_case, connection.execute(query.with_for_update() if lock else query)))


def find_case(connection: Connection, alert_id: str, *, lock: bool = False) -> Case | None:
    """Return the case of `alert_id`, or None. `lock` locks its row."""
    row = connection.execute(LOCKED_CASE_QUERY if lock else CASE_QUERY, {"id": alert_id}).first()
    return None if row is None else decode_case(row)


def require_case(connection: Connection, alert_id: str, *, lock: bool = False) -> Case:
    """Return the case of `alert_id`, or raise `NotFoundError`. `lock` locks its row."""
    if case := find_case(connection, alert_id, lock=lock):
        return case
    raise NotFoundError(f"There is no such alert: {alert_id!r}.")


def save_case(connection: Connection, case: Case) -> None:
    """Insert or update the row of `case`."""
    line = case.line
    row = structs.asdict(case) | {name: getattr(line, name) for name in ("id", "aircraft", "position")}
    row["serial"] = find_stored_serial(connection, line.aircraft, line.serial)
    row |= {
        "kind": line.kind,
        "line": encode_json(line),
        "rank": SEVERITY_RANK[line.severity],
        "is_open": case.is_open,
    }
    upsert(connection, alerts, [row], replace_columns)


def append_journal_entry(
    connection: Connection, case: Case, action: str, text: str, time_s: float, **columns: str | None
) -> None:
    """Append `action` and `text` at `time_s` to the journal of `case`, with any optional `columns`."""
    connection.execute(
        JOURNAL_INSERT, {"alert": case.line.id, "action": action, "text": text, "time_s": time_s, **columns}
    )


def is_journalled(connection: Connection, alert_id: str, fingerprint: str) -> bool:
    """Return whether the journal of `alert_id` has the line with `fingerprint`."""
    return connection.scalar(JOURNAL_LINE_QUERY, {"id": alert_id, "fingerprint": fingerprint}) is not None


def encode_json(value: object) -> str:
    """Return `value` as JSON text."""
    return json.encode(value).decode()
