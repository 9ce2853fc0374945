"""The transactional outbox. A notification is queued in the transaction that causes it, so none is lost."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from msgspec import DecodeError, json, structs
from sqlalchemy import Connection, delete, exists, insert, select, update

from enginewatch.agent.notifications.notification import Notification
from enginewatch.agent.storage.cases import encode_json, find_case, to_utc_datetime
from enginewatch.agent.storage.database import build_column_sums, upsert
from enginewatch.agent.storage.decoding import compute_fingerprint
from enginewatch.agent.storage.schema import followers, outbox, route_tallies

log = logging.getLogger(__name__)

BATCH_SIZE = 500  # also the maximum number of alerts in one storm notification
ORPHAN_RETENTION_S = 7 * 86_400.0

IS_SUSPENDED = outbox.c.due_s.is_(None) & (outbox.c.refusals > 0)
_earlier, _later = outbox.alias(), outbox.alias()
# Whether no earlier entry of the same alert and route awaits an attempt. A suspended entry blocks nothing.
IS_NEXT_OF_ALERT = ~exists().where(
    _earlier.c.alert == outbox.c.alert,
    _earlier.c.route == outbox.c.route,
    _earlier.c.id < outbox.c.id,
    _earlier.c.due_s.is_not(None),
)
PRECEDES_URGENT_ENTRY = exists().where(
    _later.c.alert == outbox.c.alert,
    _later.c.route == outbox.c.route,
    _later.c.id > outbox.c.id,
    _later.c.urgent,
    _later.c.due_s.is_not(None),
)

_decode_notification = json.Decoder(Notification).decode


@dataclass(frozen=True, slots=True)
class OutboxEntry:
    """One notification queued for one route."""

    id: int
    alert_id: str
    notification: Notification | None  # None if the row is invalid and has no case, so nothing can be sent
    previous: Notification | None  # the alert's last delivered notification, if it was open
    is_urgent: bool
    attempt_count: int
    refusal_count: int
    ready_s: float

    @property
    def is_local(self) -> bool:
        """Whether the cause is in this desk's database, so that a desk with another database lacks it."""
        return self.notification is not None and (
            self.notification.occasion in ("acknowledgement", "closure", "reopening")
            or self.notification.line.kind == "data_lost"
        )


@dataclass(frozen=True, slots=True)
class Delivery:
    """One request to a receiver, which delivers `entries`. Only a storm has more than one."""

    entries: Sequence[OutboxEntry]
    notification: Notification | None
    previous: Notification | None


def _load_notification(connection: Connection, alert_id: str, text: str) -> Notification | None:
    """Decode the notification `text`. If invalid, rebuild it from the case `alert_id`, or return None."""
    try:
        return _decode_notification(text)
    except DecodeError as error:
        log.error("desk: a stored notification of alert %s is invalid: %s", alert_id, error)
    if case := find_case(connection, alert_id):
        line = case.line if case.is_open else structs.replace(case.line, state="resolved")
        key, opened = compute_fingerprint("alert", line), to_utc_datetime(case.opened_s)
        return Notification(key, "alert", line, opened, line.summary, case.is_open, case.escalated)
    return None


def get_subscribed_routes(connection: Connection, alert_id: str) -> set[str]:
    """Return the names of the routes for which a notification of `alert_id` has been queued."""
    return set(connection.scalars(select(followers.c.route).where(followers.c.alert == alert_id)))


def enqueue_notification(
    connection: Connection, route_names: Iterable[str], notification: Notification, ready_s: float | None
) -> None:
    """Queue `notification` for `route_names`, for delivery from `ready_s`.

    If `ready_s` is None, the entries are held until `release_entries` or `cancel_entries`.
    """
    keys = [{"alert": notification.line.id, "route": name} for name in sorted(route_names)]
    if not keys:
        return
    is_critical = notification.line.severity == "critical"
    if is_critical and ready_s:  # an earlier line of this alert must not delay it
        earlier_lines = update(outbox).where(outbox.c.alert == notification.line.id)
        deferred_lines = earlier_lines.where(~outbox.c.urgent)
        connection.execute(deferred_lines.values(urgent=True, ready_s=ready_s, due_s=ready_s))
        connection.execute(earlier_lines.where(outbox.c.refusals > 0).values(due_s=ready_s))
    # `digest_at` overrides quiet hours, and an acknowledgement stops a pager.
    is_urgent = is_critical or notification.occasion in ("digest", "acknowledgement")
    row = {"notice": encode_json(notification), "urgent": is_urgent, "attempts": 0}
    connection.execute(insert(outbox), [key | row | {"ready_s": ready_s, "due_s": ready_s} for key in keys])
    upsert(connection, followers, keys)


def release_entries(connection: Connection, alert_id: str, now_s: float, *, is_urgent: bool) -> None:
    """Make the held entries of `alert_id` due at `now_s`. `is_urgent` exempts them from quiet hours."""
    statement = update(outbox).where(outbox.c.alert == alert_id)
    connection.execute(statement.values(ready_s=now_s, due_s=now_s, urgent=is_urgent))


def cancel_entries(connection: Connection, alert_id: str) -> None:
    """Delete the entries and the route subscriptions of `alert_id`."""
    for table in (outbox, followers):
        connection.execute(delete(table).where(table.c.alert == alert_id))


def get_due_entries(connection: Connection, route_name: str, now_s: float) -> list[OutboxEntry]:
    """Return each alert's oldest entry for `route_name`, if it is due at `now_s`.

    Urgent entries come first. Ties go by attempt count, so that a failing entry does not block other alerts.
    """
    query = (
        select(outbox, followers.c.shown)
        .join(followers, (followers.c.alert == outbox.c.alert) & (followers.c.route == route_name))
        .where(outbox.c.route == route_name, outbox.c.due_s <= now_s, IS_NEXT_OF_ALERT)
        .order_by(outbox.c.urgent.desc(), outbox.c.attempts, outbox.c.id)
        .limit(BATCH_SIZE)
    )
    return [
        OutboxEntry(
            row.id,
            row.alert,
            _load_notification(connection, row.alert, row.notice),
            row.shown and _load_notification(connection, row.alert, row.shown),
            row.urgent,
            row.attempts,
            row.refusals,
            row.ready_s,
        )
        for row in connection.execute(query).all()
    ]


def get_open_notifications(connection: Connection, route_name: str) -> list[Notification]:
    """Return each alert's last notification delivered to `route_name`, if its `is_open` is true."""
    query = select(followers).where(followers.c.route == route_name, followers.c.shown.is_not(None))
    rows = connection.execute(query).all()
    return [each for row in rows if (each := _load_notification(connection, row.alert, row.shown))]


def mark_delivered(
    connection: Connection, route_name: str, entry: OutboxEntry, storm_id: str | None = None
) -> None:
    """Delete `entry`, and store its notification as the last one delivered to `route_name`, in `storm_id`.

    The alert's earlier entries, which were just refused, are deleted too: they would arrive out of order.
    """
    notification = entry.notification
    connection.execute(delete(outbox).where(outbox.c.id == entry.id))
    if notification is None:
        return
    is_earlier = (outbox.c.alert == notification.line.id) & (outbox.c.id < entry.id)
    if count := connection.execute(delete(outbox).where(is_earlier, outbox.c.route == route_name)).rowcount:
        log.warning(
            "desk: deleted %d refused lines of alert %s, since route %s has a later one",
            count, notification.line.id, route_name,
        )  # fmt: skip
    subscription = (followers.c.alert == notification.line.id) & (followers.c.route == route_name)
    encoded = encode_json(structs.replace(notification, storm_id=storm_id)) if notification.is_open else None
    connection.execute(update(followers).where(subscription).values(shown=encoded, storm=storm_id))


def mark_incident_delivered(
    connection: Connection, route_name: str, delivery: Delivery, now_s: float
) -> None:
    """Mark `delivery` as delivered to `route_name`, whose receiver keeps one incident open for a storm.

    If the last alert of a storm has ended or has its own incident, queue the storm's resolution at `now_s`.
    """
    notification, storm_id = delivery.notification, None
    previous_storm_id = delivery.previous.storm_id if delivery.previous else None
    if notification and notification.is_open:
        if notification.occasion == "storm":
            storm_id = notification.line.id
        elif notification.occasion == "acknowledgement" or notification.line.state == "resolved":
            storm_id = previous_storm_id
    for entry in delivery.entries:
        mark_delivered(connection, route_name, entry, storm_id)
    if not notification or not previous_storm_id or storm_id:
        return
    if not connection.scalar(select(exists().where(followers.c.storm == previous_storm_id))):
        line = structs.replace(notification.line, id=previous_storm_id, state="resolved")
        resolution = Notification(compute_fingerprint("storm", line), "storm", line, notification.opened, "")
        enqueue_notification(connection, [route_name], resolution, now_s)


def defer_entries(
    connection: Connection, route_name: str, until_s: float, entries: Iterable[OutboxEntry] | None = None
) -> None:
    """Defer `entries`, or all entries of `route_name`, until `until_s`. An urgent entry is not deferred."""
    statement = update(outbox).where(outbox.c.route == route_name, ~outbox.c.urgent, outbox.c.due_s < until_s)
    if entries is not None:
        statement = statement.where(outbox.c.id.in_([entry.id for entry in entries]))
    connection.execute(statement.values(ready_s=until_s, due_s=until_s))


def get_pending_routes(connection: Connection) -> set[str]:
    """Return the names of the routes that have an undelivered entry, even a suspended one."""
    return set(connection.scalars(select(outbox.c.route).distinct()))


def delete_orphaned_entries(connection: Connection, route_names: Iterable[str], now_s: float) -> int:
    """Delete the entries of routes outside `route_names`, and return their count.

    Entries younger than `ORPHAN_RETENTION_S` at `now_s` are kept, in case the route was removed by mistake.
    """
    is_orphan = outbox.c.route.not_in(list(route_names)) & (outbox.c.ready_s < now_s - ORPHAN_RETENTION_S)
    return connection.execute(delete(outbox).where(is_orphan)).rowcount


def update_route_counters(
    connection: Connection, route_name: str, delivered_count: int, error: str | None
) -> None:
    """Add `delivered_count` deliveries to the counters of `route_name`, and one failure if `error` is set."""
    row = {
        "route": route_name,
        "delivered": delivered_count,
        "failed": int(error is not None),
        "error": error,
    }
    upsert(
        connection,
        route_tallies,
        [row],
        lambda old, new: build_column_sums(old, new, "delivered", "failed") | {"error": new.error},
    )
