"""Add `forecasts`. The desk fills it from the stored readings."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    """Create the empty table."""
    op.create_table(
        "forecasts",
        sa.Column("installation", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("forecast", sa.Text(), nullable=False),
    )
