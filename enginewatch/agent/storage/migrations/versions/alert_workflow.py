"""Add coded findings, last actions, voided work, login sessions and idempotency keys."""

import sqlalchemy as sa
from alembic import op

revision = "alert_workflow"
down_revision = "all_channels"

NEW_COLUMNS: dict[str, dict[type, tuple[str, ...]]] = {
    "alerts": {
        sa.Double: ("closed_s", "last_action_s"),
        sa.Text: ("component", "diagnosis", "last_action", "last_action_by", "related_kinds"),
    },
    "journal": {sa.Text: ("component",)},
    "maintenance": {
        sa.Double: ("quantity_qt", "flight_hours", "voided_s"),
        sa.Text: ("event_id", "voided_by", "void_reason"),
        sa.BigInteger: ("replaces",),
    },
}
ALERTS_UPDATE = """
    UPDATE alerts SET
        (last_action, last_action_by, last_action_s) = (
            SELECT action, who, time_s FROM journal
            WHERE alert = alerts.id AND who IS NOT NULL ORDER BY journal.id DESC LIMIT 1
        ),
        closed_s = (
            SELECT max(time_s) FROM journal
            WHERE alert = alerts.id AND action = 'close' AND alerts.closed_by IS NOT NULL
        )
"""
# Revision 0002 queues one event for each row of work, in the same order.
WORK_UPDATE = """
    UPDATE maintenance SET event_id = events.event_id
    FROM (
        SELECT m.id, row_number() OVER (ORDER BY m.id) AS number
        FROM maintenance m JOIN installations i ON i.id = m.installation
    ) AS work_rows JOIN (
        SELECT event_id, row_number() OVER (ORDER BY id) AS number
        FROM maintenance_events WHERE alert IS NULL
    ) AS events ON events.number = work_rows.number
    WHERE maintenance.id = work_rows.id
"""


def upgrade() -> None:
    """Add the columns and tables, and fill the columns from `journal` and `maintenance_events`."""
    for table, names_by_type in NEW_COLUMNS.items():
        for column_type, names in names_by_type.items():
            for name in names:
                op.add_column(table, sa.Column(name, column_type()))
    op.add_column("alerts", sa.Column("stays_open", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.create_index("journal_by_time", "journal", ["time_s"])
    for column in ("recorded_s", "voided_s"):
        op.create_index(f"maintenance_by_{column}", "maintenance", [column])
    op.execute(ALERTS_UPDATE)
    op.execute(WORK_UPDATE)
    for table in ("sessions", "submissions"):
        op.create_table(
            table,
            sa.Column("id", sa.Text(), primary_key=True),
            sa.Column("expires_s", sa.Double(), nullable=False),
        )
        op.create_index(f"{table}_by_expiry", table, ["expires_s"])
