"""Keep every reading and trend of a report, and add flight traces and flight summaries."""

import sqlalchemy as sa
from alembic import op

revision = "all_channels"
down_revision = "0003"

CHANNEL_FORMATS = (
    "n3_{}_pct", "epr_{}_pct", "t25_{}_c", "t3_{}_c", "ps3_{}_pct", "oil_pressure_{}_pct", "oil_temp_{}_c",
    "vibration_{}", "core_vibration_{}",
)  # fmt: skip
TREND_COLUMNS = (*(each.format("trend") for each in CHANNEL_FORMATS), "oil_consumption_qt_h")
READING_COLUMNS = (
    *(each.format("deviation") for each in CHANNEL_FORMATS), *TREND_COLUMNS, "oil_consumption_latest_qt_h",
    "altitude_ft", "mach", "tat_c", "egt_margin_low_c", "egt_margin_high_c", "n1_pct", "n2_pct", "n3_pct",
    "epr", "torque_pct", "torque_ft_lb", "np_pct", "np_rpm", "n1_limit_pct", "fuel_flow_kg_h", "t25_c",
    "t3_c", "ps3_psi", "oil_pressure_psi", "oil_temp_c", "oil_quantity_qt", "vibration", "core_vibration",
    "oem_egt_deviation_c", "oem_fuel_flow_deviation_pct", "oem_n2_deviation_pct", "oem_egt_margin_c",
    "cycles", "hours",
)  # fmt: skip
SUMMARY_COLUMNS = (
    "start_duration_s", "start_peak_egt_c", "takeoff_peak_egt_c", "peak_vibration", "peak_vibration_n1_pct",
    "min_oil_pressure_psi",
)  # fmt: skip
# Phase 0 is cruise, and phase 1 is take-off.
SET_FIGURE_TIME = """
    UPDATE installations SET {time_column} = (
        SELECT time_s FROM readings
        WHERE installation = installations.id AND time_s <= reported_s AND phase = {phase}
            AND readings.{figure} IS NOT NULL
        ORDER BY time_s DESC LIMIT 1
    ) WHERE {figure} IS NOT NULL
"""


def upgrade() -> None:
    """Add the columns and tables. The new columns are nullable, so `readings` is not rewritten."""
    for name in READING_COLUMNS:
        op.add_column("readings", sa.Column(name, sa.Double()))
    op.add_column("readings", sa.Column("flags", sa.Text()))

    for name in (*TREND_COLUMNS, "cycles", "trend_s", "margin_s"):
        op.add_column("installations", sa.Column(name, sa.Double()))
    for name in ("engine_type", "baseline"):
        op.add_column("installations", sa.Column(name, sa.Text()))
    op.add_column("installations", sa.Column("unwatched", sa.JSON(), nullable=False, server_default="{}"))
    op.execute(SET_FIGURE_TIME.format(time_column="trend_s", phase=0, figure="egt_trend_c"))
    op.execute(SET_FIGURE_TIME.format(time_column="margin_s", phase=1, figure="egt_margin_c"))
    op.execute("UPDATE installations SET baseline = 'model' WHERE egt_trend_c IS NOT NULL")

    op.create_table(
        "flight_summaries",
        *_make_key_columns(),
        *(sa.Column(name, sa.Double()) for name in SUMMARY_COLUMNS),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "traces",
        *_make_key_columns(),
        *(sa.Column(name, sa.Double(), nullable=False) for name in ("last_s", "stored_s")),
        sa.Column("samples", sa.LargeBinary(), nullable=False),
    )


def _make_key_columns() -> tuple[sa.Column[int], sa.Column[float]]:
    return (
        sa.Column("installation", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("time_s", sa.Double(), primary_key=True, autoincrement=False),
    )
