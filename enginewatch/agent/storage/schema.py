"""The desk's tables. A change here needs a migration. Times are Unix timestamps in seconds."""

from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    SmallInteger,
    Table,
    Text,
    false,
)

from enginewatch.agent.presentation.channels import FLIGHT_SUMMARY_METRICS, TREND_FIELDS
from enginewatch.agent.storage.decoding import READING_FIELDS

metadata = MetaData()


def _make_key_column(name: str, column_type: Any) -> Column[Any]:
    return Column(name, column_type, primary_key=True, autoincrement=False)


def _make_autoincrement_key() -> Column[Any]:
    return Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True)


def _make_required_columns(column_type: Any, *names: str) -> list[Column[Any]]:
    return [Column(name, column_type, nullable=False) for name in names]


def _make_nullable_columns(column_type: Any, *names: str) -> list[Column[Any]]:
    return [Column(name, column_type) for name in names]


# One row per installation of an engine at a position of an aircraft, with its latest state.
installations = Table(
    "installations",
    metadata,
    _make_key_column("id", Integer),
    *_make_required_columns(Text, "aircraft", "health", "health_basis"),
    *_make_required_columns(Integer, "position", "reports"),
    *_make_required_columns(Double, "first_s", "last_s", "reported_s"),
    *_make_nullable_columns(Text, "serial", "model", "engine_type", "baseline"),
    *_make_nullable_columns(
        Double, "removed_s", "egt_margin_c", *TREND_FIELDS, "oil_consumption_qt_h", "cycles"
    ),
    *_make_nullable_columns(Double, "trend_s", "margin_s"),  # when the gas path and the margin were measured
    Column("unwatched", JSON, nullable=False, server_default="{}"),  # `Score.unwatched`, keyed by phase
    Column("outlook", JSON, nullable=False),  # the latest score's margins and forecasts
    Index("installations_by_aircraft", "aircraft"),
    Index("installations_by_serial", "serial"),
)

# WITHOUT ROWID clusters the rows by installation, so a year of readings occupies few SQLite pages.
readings = Table(
    "readings",
    metadata,
    _make_key_column("installation", Integer),
    _make_key_column("time_s", Double),
    _make_key_column("phase", SmallInteger),  # an index into `PHASES`, or -1
    *_make_nullable_columns(Double, *READING_FIELDS),
    Column("flags", Text),  # separated by spaces; NULL in the rows of revision 0001
    sqlite_with_rowid=False,
)

flight_summaries = Table(
    "flight_summaries",
    metadata,
    _make_key_column("installation", Integer),
    _make_key_column("time_s", Double),
    *_make_nullable_columns(Double, *FLIGHT_SUMMARY_METRICS),
    sqlite_with_rowid=False,
)

# Continuous data at a reduced rate, from `time_s` to `last_s`. `stored_s` is a wall-clock time.
traces = Table(
    "traces",
    metadata,
    _make_key_column("installation", Integer),
    _make_key_column("time_s", Double),
    *_make_required_columns(Double, "last_s", "stored_s"),
    Column("samples", LargeBinary, nullable=False),  # records of `frames.TRACE_DTYPE`
)

# Hourly aggregates of continuous data.
recordings = Table(
    "recordings",
    metadata,
    _make_key_column("installation", Integer),
    _make_key_column("time_s", Double),
    *_make_required_columns(BigInteger, "samples", "compared"),
    *_make_required_columns(Double, "egt_deviation_sum_c"),
    *_make_nullable_columns(Double, "peak_egt_c"),
    sqlite_with_rowid=False,
)

# Monthly aggregates of expired readings, stored as sums so that a late reading can still be added.
months = Table(
    "months",
    metadata,
    _make_key_column("installation", Integer),
    _make_key_column("month", Text),
    _make_key_column("figure", Text),
    *_make_required_columns(BigInteger, "count"),
    *_make_required_columns(Double, "total", "highest"),
    sqlite_with_rowid=False,
)

# One row per reporting day and model, with the sum of the fleet's cruise EGT deviations.
days = Table(
    "days",
    metadata,
    _make_key_column("day", Integer),
    _make_key_column("model", Text),
    *_make_required_columns(BigInteger, "compared"),
    *_make_required_columns(Double, "egt_deviation_sum_c"),
)

# The deterioration model's latest result for each engine, under the id of its latest installation.
forecasts = Table(
    "forecasts",
    metadata,
    _make_key_column("installation", Integer),
    *_make_required_columns(Text, "forecast"),
)

alerts = Table(
    "alerts",
    metadata,
    _make_key_column("id", Text),
    *_make_required_columns(Text, "aircraft", "kind", "line"),  # `line` is the latest firing line, as JSON
    *_make_required_columns(SmallInteger, "rank"),
    # `opened_s` is the report time of the first line. `raised_s` is the wall-clock time of the last
    # (re)opening.
    *_make_required_columns(Double, "opened_s", "raised_s"),
    *_make_required_columns(Boolean, "is_open", "is_firing", "is_held", "removed", "on_watch", "escalated"),
    *_make_nullable_columns(SmallInteger, "position"),
    *_make_nullable_columns(Text, "serial", "acknowledged_by", "closed_by", "finding"),
    *_make_nullable_columns(Double, "closed_s", "resolved_s", "last_action_s"),
    *_make_nullable_columns(Text, "component", "diagnosis", "last_action", "last_action_by"),
    *_make_nullable_columns(Text, "superseded_component", "superseded_diagnosis", "related_kinds"),
    Column("finding_times_s", JSON, nullable=False, server_default="[]"),
    Column("stays_open", Boolean, nullable=False, server_default=false()),
    Index("alerts_by_aircraft", "aircraft", "is_open"),
    Index("alerts_by_serial", "serial", "is_open"),
    Index("alerts_by_standing", "is_open", "rank"),
    Index("alerts_by_kind", "kind", "is_firing"),
    Index("alerts_by_opening", "opened_s"),
)

# Append-only log of each alert's lines and user actions.
journal = Table(
    "journal",
    metadata,
    _make_autoincrement_key(),
    *_make_required_columns(Text, "alert", "action", "text"),
    *_make_required_columns(Double, "time_s"),
    *_make_nullable_columns(Text, "who", "fingerprint", "component"),
    Index("journal_by_alert", "alert", "fingerprint", unique=True),
)

# Recorded work. A correction voids a row, and adds one that `replaces` it.
maintenance = Table(
    "maintenance",
    metadata,
    _make_autoincrement_key(),
    *_make_required_columns(Integer, "installation"),
    *_make_required_columns(Text, "kind", "note", "who"),
    *_make_required_columns(Double, "time_s", "recorded_s"),
    *_make_nullable_columns(Double, "quantity_qt", "flight_hours", "voided_s"),
    *_make_nullable_columns(Text, "event_id", "voided_by", "void_reason"),
    *_make_nullable_columns(BigInteger, "replaces"),
    *(Index(f"maintenance_by_{column}", column) for column in ("installation", "recorded_s", "voided_s")),
)

# Events for the monitor, published in `id` order. Published rows are retained for `export_events`.
maintenance_events = Table(
    "maintenance_events",
    metadata,
    _make_autoincrement_key(),
    *_make_required_columns(Text, "event_id", "kind", "aircraft", "event"),  # `event` is the message, as JSON
    *_make_required_columns(Double, "recorded_s"),
    Column("is_published", Boolean, nullable=False, server_default=false()),
    Column("is_acknowledged", Boolean, nullable=False, server_default=false()),
    *_make_nullable_columns(Text, "alert"),
    # `after_s` is the time of the aircraft's preceding message, from the monitor's acknowledgement.
    *_make_nullable_columns(Double, "after_s"),
    *(
        Index(f"maintenance_events_by_{column}", column)
        for column in ("event_id", "alert", "is_published", "is_acknowledged")
    ),
)

outbox = Table(
    "outbox",
    metadata,
    _make_autoincrement_key(),
    *_make_required_columns(Text, "route", "alert", "notice"),
    *_make_required_columns(Boolean, "urgent"),
    *_make_required_columns(Integer, "attempts"),
    # `ready_s` is the earliest delivery time, and `due_s` the time of the next attempt. Both are NULL while
    # the case is held, and `due_s` alone after repeated refusals.
    *_make_nullable_columns(Double, "ready_s", "due_s"),
    Column("refusals", Integer, nullable=False, server_default="0"),
    Index("outbox_by_alert", "alert", "route"),
    Index("outbox_by_route", "route", "due_s"),
)

# Subscriptions: a route that receives one line of an alert receives all its later lines.
followers = Table(
    "followers",
    metadata,
    _make_key_column("alert", Text),
    _make_key_column("route", Text),
    *_make_nullable_columns(Text, "shown"),  # the last delivered notification, if its `is_open` is true
    *_make_nullable_columns(Text, "storm"),  # the id of the storm whose incident includes the alert
    Index("followers_by_storm", "storm"),
)

route_tallies = Table(
    "route_tallies",
    metadata,
    _make_key_column("route", Text),
    *_make_required_columns(BigInteger, "delivered", "failed"),
    *_make_nullable_columns(Text, "error"),
)

# The console's logins, and the idempotency keys of the requests that it has applied. Each `id` is a digest.
sessions, submissions = (
    Table(
        name,
        metadata,
        _make_key_column("id", Text),
        *_make_required_columns(Double, "expires_s"),
        Index(f"{name}_by_expiry", "expires_s"),
    )
    for name in ("sessions", "submissions")
)

# Key-value store for offsets and other values that must commit atomically with the rows they describe.
bookmarks = Table(
    "bookmarks", metadata, _make_key_column("name", Text), Column("value", JSON, nullable=False)
)
