"""The filtered lists of alerts that the console and the HTTP API show."""

from typing import Literal

from sqlalchemy import ColumnElement, Connection, func, select, true

from enginewatch.agent.storage.cases import Case, decode_case
from enginewatch.agent.storage.queries import IS_INSPECTION_DUE, build_alert_order
from enginewatch.agent.storage.schema import alerts
from enginewatch.processors.schema.outputs import SEVERITY_RANK, Severity

StatusFilter = Literal[
    "open", "new", "acknowledged", "on_watch", "escalated", "inspection_due", "closed", "resolved", "all"
]

_alert = alerts.c
OPEN_CONDITIONS: dict[StatusFilter, ColumnElement[bool]] = {
    "open": _alert.is_open,
    "new": _alert.is_open & _alert.acknowledged_by.is_(None),
    "acknowledged": _alert.is_open & _alert.acknowledged_by.is_not(None) & ~_alert.on_watch,
    "on_watch": _alert.is_open & _alert.on_watch,
    "escalated": _alert.is_open & _alert.escalated,
    "inspection_due": IS_INSPECTION_DUE,
}
STATUS_CONDITIONS: dict[StatusFilter, ColumnElement[bool]] = {
    **OPEN_CONDITIONS,
    "closed": _alert.closed_by.is_not(None),
    "resolved": ~_alert.is_open & ~_alert.is_firing & _alert.closed_by.is_(None),
    "all": true(),
}


def build_alert_filter(severity: Severity | None, kind: str | None) -> ColumnElement[bool]:
    """Match the alerts of `severity` that have or had a finding of `kind`. None matches all."""
    has_severity = _alert.rank == SEVERITY_RANK[severity] if severity else true()
    if not kind:
        return has_severity
    return has_severity & (
        (_alert.kind == kind) | _alert.related_kinds.contains(f" {kind} ", autoescape=True)
    )


def list_alerts(
    connection: Connection,
    status: StatusFilter,
    *conditions: ColumnElement[bool],
    offset: int = 0,
    limit: int,
) -> tuple[list[Case], int]:
    """Return up to `limit` alerts with `status` and `conditions`, from `offset`, and the unpaged total.

    Open alerts are sorted worst first, and the other lists newest first.
    """
    conditions = STATUS_CONDITIONS[status], *conditions
    order = build_alert_order() if status in OPEN_CONDITIONS else [_alert.opened_s.desc()]
    query = select(alerts).where(*conditions).order_by(*order, _alert.id)
    page = list(map(decode_case, connection.execute(query.offset(offset).limit(limit))))
    return page, connection.scalar(select(func.count()).select_from(alerts).where(*conditions)) or 0
