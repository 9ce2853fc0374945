"""Create the initial schema."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    """Create the tables and indexes of revision 0001."""
    op.create_table(
        "alerts",
        sa.Column("id", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("aircraft", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("line", sa.Text(), nullable=False),
        sa.Column("rank", sa.SmallInteger(), nullable=False),
        sa.Column("opened_s", sa.Double(), nullable=False),
        sa.Column("raised_s", sa.Double(), nullable=False),
        sa.Column("is_open", sa.Boolean(), nullable=False),
        sa.Column("is_firing", sa.Boolean(), nullable=False),
        sa.Column("is_held", sa.Boolean(), nullable=False),
        sa.Column("removed", sa.Boolean(), nullable=False),
        sa.Column("on_watch", sa.Boolean(), nullable=False),
        sa.Column("escalated", sa.Boolean(), nullable=False),
        sa.Column("position", sa.SmallInteger()),
        sa.Column("serial", sa.Text()),
        sa.Column("acknowledged_by", sa.Text()),
        sa.Column("closed_by", sa.Text()),
        sa.Column("finding", sa.Text()),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("alerts_by_aircraft", "alerts", ["aircraft", "is_open"])
    op.create_index("alerts_by_kind", "alerts", ["kind", "is_firing"])
    op.create_index("alerts_by_opening", "alerts", ["opened_s"])
    op.create_index("alerts_by_serial", "alerts", ["serial", "is_open"])
    op.create_index("alerts_by_standing", "alerts", ["is_open", "rank"])
    op.create_table(
        "bookmarks",
        sa.Column("name", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("value", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "days",
        sa.Column("day", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("model", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("compared", sa.BigInteger(), nullable=False),
        sa.Column("egt_deviation_sum_c", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("day", "model"),
    )
    op.create_table(
        "followers",
        sa.Column("alert", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("route", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("shown", sa.Text()),
        sa.PrimaryKeyConstraint("alert", "route"),
    )
    op.create_table(
        "installations",
        sa.Column("id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("aircraft", sa.Text(), nullable=False),
        sa.Column("health", sa.Text(), nullable=False),
        sa.Column("health_basis", sa.Text(), nullable=False),
        sa.Column("position", sa.Integer(), nullable=False),
        sa.Column("reports", sa.Integer(), nullable=False),
        sa.Column("first_s", sa.Double(), nullable=False),
        sa.Column("last_s", sa.Double(), nullable=False),
        sa.Column("reported_s", sa.Double(), nullable=False),
        sa.Column("serial", sa.Text()),
        sa.Column("model", sa.Text()),
        sa.Column("removed_s", sa.Double()),
        sa.Column("egt_margin_c", sa.Double()),
        sa.Column("egt_trend_c", sa.Double()),
        sa.Column("fuel_flow_trend_pct", sa.Double()),
        sa.Column("n2_trend_pct", sa.Double()),
        sa.Column("outlook", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("installations_by_aircraft", "installations", ["aircraft"])
    op.create_index("installations_by_serial", "installations", ["serial"])
    op.create_table(
        "journal",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("alert", sa.Text(), nullable=False),
        sa.Column("action", sa.Text(), nullable=False),
        sa.Column("text", sa.Text(), nullable=False),
        sa.Column("time_s", sa.Double(), nullable=False),
        sa.Column("who", sa.Text()),
        sa.Column("fingerprint", sa.Text()),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("journal_by_alert", "journal", ["alert", "fingerprint"], unique=True)
    op.create_table(
        "maintenance",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("installation", sa.Integer(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("note", sa.Text(), nullable=False),
        sa.Column("who", sa.Text(), nullable=False),
        sa.Column("time_s", sa.Double(), nullable=False),
        sa.Column("recorded_s", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("maintenance_by_installation", "maintenance", ["installation"])
    op.create_table(
        "months",
        sa.Column("installation", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("month", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("figure", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("count", sa.BigInteger(), nullable=False),
        sa.Column("total", sa.Double(), nullable=False),
        sa.Column("highest", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("installation", "month", "figure"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "outbox",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("route", sa.Text(), nullable=False),
        sa.Column("alert", sa.Text(), nullable=False),
        sa.Column("notice", sa.Text(), nullable=False),
        sa.Column("urgent", sa.Boolean(), nullable=False),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.Column("ready_s", sa.Double()),
        sa.Column("due_s", sa.Double()),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("outbox_by_alert", "outbox", ["alert", "route"])
    op.create_index("outbox_by_route", "outbox", ["route", "due_s"])
    op.create_table(
        "readings",
        sa.Column("installation", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("time_s", sa.Double(), autoincrement=False, nullable=False),
        sa.Column("phase", sa.SmallInteger(), autoincrement=False, nullable=False),
        sa.Column("egt_c", sa.Double()),
        sa.Column("egt_deviation_c", sa.Double()),
        sa.Column("fuel_flow_deviation_pct", sa.Double()),
        sa.Column("n2_deviation_pct", sa.Double()),
        sa.Column("egt_trend_c", sa.Double()),
        sa.Column("fuel_flow_trend_pct", sa.Double()),
        sa.Column("n2_trend_pct", sa.Double()),
        sa.Column("egt_margin_c", sa.Double()),
        sa.PrimaryKeyConstraint("installation", "time_s", "phase"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "recordings",
        sa.Column("installation", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("time_s", sa.Double(), autoincrement=False, nullable=False),
        sa.Column("samples", sa.BigInteger(), nullable=False),
        sa.Column("compared", sa.BigInteger(), nullable=False),
        sa.Column("egt_deviation_sum_c", sa.Double(), nullable=False),
        sa.Column("peak_egt_c", sa.Double()),
        sa.PrimaryKeyConstraint("installation", "time_s"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "route_tallies",
        sa.Column("route", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("delivered", sa.BigInteger(), nullable=False),
        sa.Column("failed", sa.BigInteger(), nullable=False),
        sa.Column("error", sa.Text()),
        sa.PrimaryKeyConstraint("route"),
    )
