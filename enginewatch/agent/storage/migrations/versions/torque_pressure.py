"""Add the torque of a hydraulic torquemeter to the readings."""

import sqlalchemy as sa
from alembic import op

revision = "torque_pressure"
down_revision = "alert_history"


def upgrade() -> None:
    """Add the column."""
    op.add_column("readings", sa.Column("torque_psi", sa.Double()))
