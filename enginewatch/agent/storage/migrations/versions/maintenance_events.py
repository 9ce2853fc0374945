"""Add `maintenance_events`, with the work and inspections that 0001 did not publish, and delivery state."""

import json
from collections.abc import Iterator
from datetime import UTC, datetime
from hashlib import blake2b
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

WORK_QUERY = """
    SELECT m.id, kind, aircraft, position, serial, time_s, recorded_s, who, note
    FROM maintenance m JOIN installations i ON i.id = m.installation ORDER BY m.id
"""
# The monitor's state already contains the firing alerts. A removed engine's alert is queued on
# reinstallation.
INSPECTIONS_QUERY = """
    SELECT id, aircraft, position, serial, opened_s, is_open, closed_by, finding,
        (SELECT max(time_s) FROM journal WHERE alert = alerts.id AND action = 'close') AS closed_s
    FROM alerts
    WHERE kind IN ('exceedance', 'surge', 'flameout', 'hot_start')
        AND (is_firing AND closed_by IS NOT NULL OR is_open AND NOT is_firing AND NOT removed)
    ORDER BY opened_s, id
"""


def upgrade() -> None:
    """Add and fill `maintenance_events`, add delivery columns, and remove implausible EGT aggregates."""
    table = op.create_table(
        "maintenance_events",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True),
        *(sa.Column(name, sa.Text(), nullable=False) for name in ("event_id", "kind", "aircraft", "event")),
        sa.Column("recorded_s", sa.Double(), nullable=False),
        sa.Column("is_published", sa.Boolean(), nullable=False, server_default=sa.false()),
        sa.Column("is_acknowledged", sa.Boolean(), nullable=False, server_default=sa.false()),
        sa.Column("alert", sa.Text()),
        sa.Column("after_s", sa.Double()),
    )
    for column in ("event_id", "alert", "is_published", "is_acknowledged"):
        op.create_index(f"maintenance_events_by_{column}", "maintenance_events", [column])
    if rows := list(_build_rows(op.get_bind())):
        op.bulk_insert(table, rows)

    op.add_column("outbox", sa.Column("refusals", sa.Integer(), nullable=False, server_default="0"))
    op.add_column("followers", sa.Column("storm", sa.Text()))
    op.create_index("followers_by_storm", "followers", ["storm"])

    # Revision 0001 stored any EGT. Aggregation filters `readings` itself, so that table is not scanned.
    op.execute("UPDATE recordings SET peak_egt_c = NULL WHERE peak_egt_c NOT BETWEEN -80 AND 1500")
    op.execute("DELETE FROM months WHERE figure = 'egt_c' AND highest NOT BETWEEN -80 AND 1500")


def _build_rows(connection: sa.Connection) -> Iterator[dict[str, Any]]:
    for row in connection.execute(sa.text(WORK_QUERY)).all():
        yield _build_row(row, row.kind, row.time_s, who=row.who[:200], note=row.note)
    for row in connection.execute(sa.text(INSPECTIONS_QUERY)).all():
        if row.is_open:
            yield _build_row(row, "inspection_due", row.opened_s, alert=row.id)
        else:
            closure = {"alert": row.id, "count": 1, "who": row.closed_by[:200], "note": row.finding}
            yield _build_row(row, "inspection", int(row.closed_s or row.opened_s), **closure)


def _build_row(source: Any, kind: str, time_s: float, **fields: object) -> dict[str, Any]:
    event_id = blake2b(repr(tuple(source)).encode(), digest_size=10).hexdigest()
    event = {"maintenance": kind, "id": event_id, "time": datetime.fromtimestamp(time_s, UTC).isoformat()}
    event |= {name: getattr(source, name) for name in ("aircraft", "position", "serial")}
    return {
        "event_id": event_id,
        "kind": kind,
        "aircraft": source.aircraft,
        "alert": fields.get("alert"),
        "event": json.dumps(event | fields),
        "recorded_s": datetime.now(UTC).timestamp(),
    }
