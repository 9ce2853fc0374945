"""The console's login sessions and idempotency keys. Workers that share a database share both."""

from collections.abc import Iterable

from sqlalchemy import Connection, Table, delete, select

from enginewatch.agent.storage.database import insert_if_absent
from enginewatch.agent.storage.schema import sessions, submissions
from enginewatch.processors.schema.units import DAY_S

SUBMISSION_RETENTION_S = 7 * DAY_S


def create_session(connection: Connection, session_id: str, now_s: float, lifetime_s: float) -> None:
    """Store `session_id`, valid for `lifetime_s` from `now_s`."""
    _insert_expiring_id(connection, sessions, session_id, now_s, lifetime_s)


def find_valid_session(connection: Connection, session_ids: Iterable[str], now_s: float) -> str | None:
    """Return the one of `session_ids` that is valid at `now_s`, or None."""
    query = select(sessions.c.id).where(sessions.c.id.in_(session_ids), sessions.c.expires_s > now_s)
    session_id: str | None = connection.scalar(query)
    return session_id


def delete_sessions(connection: Connection, session_ids: Iterable[str]) -> None:
    """End the sessions with `session_ids`."""
    connection.execute(delete(sessions).where(sessions.c.id.in_(session_ids)))


def register_submission(connection: Connection, submission_id: str, now_s: float) -> bool:
    """Store `submission_id` at `now_s`. Return False if a committed transaction has already stored it."""
    return _insert_expiring_id(connection, submissions, submission_id, now_s, SUBMISSION_RETENTION_S)


def _insert_expiring_id(
    connection: Connection, table: Table, row_id: str, now_s: float, lifetime_s: float
) -> bool:
    connection.execute(delete(table).where(table.c.expires_s <= now_s))
    return insert_if_absent(connection, table, {"id": row_id, "expires_s": now_s + lifetime_s})
