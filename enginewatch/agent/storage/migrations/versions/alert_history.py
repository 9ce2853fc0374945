"""Add what an alert's latest line does not hold: receipt and finding times, and a superseded finding."""

import sqlalchemy as sa
from alembic import op

revision = "alert_history"
down_revision = "alert_workflow"

# Earlier revisions stored only the report time of a resolution, which is at most its receipt time.
SET_RESOLUTION_TIME = """
    UPDATE alerts SET resolved_s = (
        SELECT CASE WHEN max(time_s) > alerts.raised_s THEN max(time_s) ELSE alerts.raised_s END
        FROM journal WHERE alert = alerts.id AND action = 'resolved'
    ) WHERE NOT is_firing
"""
SET_SUPERSEDED_FINDING = """
    UPDATE alerts SET superseded_diagnosis = diagnosis, superseded_component = (
        SELECT component FROM journal AS closure
        WHERE alert = alerts.id AND component IS NOT NULL AND 'reopen' <> coalesce((
            SELECT action FROM journal
            WHERE alert = closure.alert AND id > closure.id AND action IN ('close', 'reopen')
            ORDER BY id LIMIT 1
        ), '')
        ORDER BY id DESC LIMIT 1
    ) WHERE component IS NULL AND last_action IS NOT NULL
"""


def upgrade() -> None:
    """Add the columns, and fill them from `journal`."""
    op.add_column("alerts", sa.Column("resolved_s", sa.Double()))
    op.add_column("alerts", sa.Column("finding_times_s", sa.JSON(), nullable=False, server_default="[]"))
    for name in ("superseded_component", "superseded_diagnosis"):
        op.add_column("alerts", sa.Column(name, sa.Text()))
    op.execute(SET_RESOLUTION_TIME)
    op.execute(SET_SUPERSEDED_FINDING)
    op.drop_index("journal_by_time", "journal")
