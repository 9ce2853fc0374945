"""The retry policy: backoff after a failure, a pause for `Retry-After`, and suspension after refusals."""

import logging
from collections.abc import Sequence

from sqlalchemy import Connection, delete, insert, select, update

from enginewatch.agent.notifications.notification import DeliveryError, RefusalError
from enginewatch.agent.notifications.outbox import IS_SUSPENDED, PRECEDES_URGENT_ENTRY, OutboxEntry
from enginewatch.agent.storage.database import get_bookmark, set_bookmark
from enginewatch.agent.storage.schema import journal, outbox

log = logging.getLogger(__name__)

# The maximum delay plus the HTTP timeout is under 60 s.
MIN_RETRY_DELAY_S, MAX_RETRY_DELAY_S = 1.0, 45.0
MAX_PAUSE_S = 3600.0  # bounds the effect of a wrong `Retry-After`
# A gateway returns 403 or 404 while a receiver is redeployed, so a refusal is retried after these delays.
REFUSAL_DELAYS_S = (5.0, 30.0, 180.0)
SUSPENDED_RETRY_INTERVAL_S, SUSPENDED_RETENTION_S = 3600.0, 7 * 86_400.0


def compute_retry_delay_s(attempt_count: int) -> float:
    """Return the exponential backoff of an entry that had failed `attempt_count` times before.

    >>> [compute_retry_delay_s(count) for count in (0, 1, 2, 5, 6, 100_000)]
    [1.0, 2.0, 4.0, 32.0, 45.0, 45.0]
    """
    return min(MAX_RETRY_DELAY_S, MIN_RETRY_DELAY_S * 2.0 ** min(attempt_count, 16))


def get_pause_end_s(connection: Connection, route_name: str) -> float:
    """Return the Unix time before which the receiver of `route_name` has asked for no requests."""
    return get_bookmark(connection, f"pause {route_name}") or 0.0


def record_failure(
    connection: Connection,
    route_name: str,
    entries: Sequence[OutboxEntry],
    error: DeliveryError,
    now_s: float,
) -> None:
    """Record that one attempt to send `entries` to `route_name` raised `error` at `now_s`.

    The entries receive one due time, so that a storm is retried as one notification.
    """
    attempt_count = min((entry.attempt_count for entry in entries), default=0)
    refusal_count = min((entry.refusal_count for entry in entries), default=0)
    is_refusal = isinstance(error, RefusalError)
    due_s: float | None = now_s + compute_retry_delay_s(attempt_count)
    if is_refusal:
        due_s = now_s + REFUSAL_DELAYS_S[refusal_count] if refusal_count < len(REFUSAL_DELAYS_S) else None
        if refusal_count == len(REFUSAL_DELAYS_S):
            _report_suspension(connection, route_name, entries, error, now_s)
    elif error.retry_after_s is not None:  # a rate limit applies to the receiver, not to one notification
        due_s = now_s + (min(error.retry_after_s, MAX_PAUSE_S) or compute_retry_delay_s(attempt_count))
        set_bookmark(connection, f"pause {route_name}", due_s)
    values = {"attempts": attempt_count + 1, "refusals": refusal_count + is_refusal, "due_s": due_s}
    statement = update(outbox).where(outbox.c.id.in_([entry.id for entry in entries]))
    connection.execute(statement.values(values))
    if is_refusal:  # a refused line must not delay a later urgent line of its alert
        connection.execute(statement.where(PRECEDES_URGENT_ENTRY).values(due_s=None))


def _report_suspension(
    connection: Connection,
    route_name: str,
    entries: Sequence[OutboxEntry],
    error: DeliveryError,
    now_s: float,
) -> None:
    message = f"Route {route_name} refused the notification permanently: {error}."
    for alert_id in (entry.alert_id for entry in entries):
        log.error("desk: alert %s is not delivered, and is now retried hourly. %s", alert_id, message)
        row = {"alert": alert_id, "action": "undelivered", "text": message, "time_s": now_s}
        connection.execute(insert(journal), row)


def resume_suspended_entries(connection: Connection, now_s: float, route_name: str | None = None) -> None:
    """Make the suspended entries of `route_name`, or of all routes, due at `now_s` for one more attempt."""
    statement = update(outbox).where(IS_SUSPENDED).values(due_s=now_s)
    connection.execute(statement.where(outbox.c.route == route_name) if route_name else statement)


def get_first_suspended_ids(connection: Connection, route_name: str) -> dict[str, int]:
    """Return the lowest id of the suspended entries of `route_name`, keyed by alert id."""
    query = select(outbox.c.alert, outbox.c.id).where(IS_SUSPENDED, outbox.c.route == route_name)
    return {row.alert: row.id for row in connection.execute(query.order_by(outbox.c.id.desc()))}


def resume_alert_entries(
    connection: Connection, route_name: str, alert_ids: Sequence[str], now_s: float
) -> None:
    """Make the suspended entries of `alert_ids` for `route_name` due at `now_s`."""
    statement = update(outbox).where(IS_SUSPENDED, outbox.c.route == route_name)
    connection.execute(statement.where(outbox.c.alert.in_(alert_ids)).values(due_s=now_s))


def delete_expired_refusals(connection: Connection, now_s: float) -> int:
    """Delete the suspended entries older than `SUSPENDED_RETENTION_S` at `now_s`, and return their count."""
    is_expired = IS_SUSPENDED & (outbox.c.ready_s < now_s - SUSPENDED_RETENTION_S)
    return connection.execute(delete(outbox).where(is_expired)).rowcount
