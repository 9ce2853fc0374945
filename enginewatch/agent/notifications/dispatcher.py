"""Delivers one route's outbox entries. Each route has its own dispatcher, so failures are isolated."""

import asyncio
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from enginewatch.agent.notifications import outbox, retries
from enginewatch.agent.notifications.alertmanager import AlertmanagerSender
from enginewatch.agent.notifications.notification import DeliveryError, Notification, RefusalError, Sender
from enginewatch.agent.notifications.outbox import Delivery, OutboxEntry
from enginewatch.agent.notifications.routes import PagerDutyRoute, Route
from enginewatch.agent.notifications.selection import get_quiet_hours_end_s
from enginewatch.agent.notifications.storms import StormGrouper
from enginewatch.agent.storage.database import Database

log = logging.getLogger(__name__)

POLL_INTERVAL_S, STANDBY_POLL_INTERVAL_S = 0.2, 1.0
MAX_BATCH_DURATION_S = 1.0  # the commit interval of deliveries, which bounds duplicates after a crash


@dataclass(slots=True)
class SenderRole:
    """Whether this desk sends notifications, or another desk with its own database does."""

    is_standby: bool = False
    # The other desk has delivered the entries that were due at this Unix time. Keyed by route name.
    delivered_until_s: dict[str, float] = field(default_factory=dict)


def _convert_to_delivery_error(error: Exception) -> DeliveryError:
    """Return `error` with a message that is safe to log. A library's message may contain the URL."""
    if isinstance(error, DeliveryError):
        return error
    return DeliveryError(f"the sender raised {type(error).__name__}")


class NotificationDispatcher:
    """Sends the outbox entries of `route_name` through `sender`, at least once, and retries failures."""

    def __init__(
        self,
        database: Database,
        route_name: str,
        route: Route,
        sender: Sender,
        clock: Callable[[], float] = time.time,
        role: SenderRole | None = None,
    ) -> None:
        self._database, self._route_name, self._route, self._sender = database, route_name, route, sender
        self._clock, self._role = clock, role or SenderRole()
        self._grouper = StormGrouper(route)
        self._next_resend_s = 0.0
        self._next_resume_s = clock() + retries.SUSPENDED_RETRY_INTERVAL_S
        # The attempt before which an entry's suspended predecessors were last resumed, keyed by entry id.
        self._prepared_attempts: dict[int, tuple[int, float]] = {}
        self._last_error: str | None = None

    async def run(self) -> None:
        """Dispatch batches until cancelled."""
        while True:
            if not await self.dispatch_batch():
                await asyncio.sleep(STANDBY_POLL_INTERVAL_S if self._role.is_standby else POLL_INTERVAL_S)

    async def dispatch_batch(self) -> bool:
        """Send the due entries, up to the first failure. Return True if some were sent and none failed."""
        await self._resend_open_alerts(self._clock())
        start_s = self._clock()
        delivered, failed, error = [], None, None
        for delivery in await asyncio.to_thread(self._plan_deliveries, start_s):
            try:
                if delivery.notification:
                    await self._sender.send_notification(delivery.notification, delivery.previous)
            except Exception as failure:
                failed, error = delivery, _convert_to_delivery_error(failure)
                break
            delivered.append(delivery)
            self._grouper.record_delivery(delivery, self._clock())
            if self._clock() - start_s > MAX_BATCH_DURATION_S:
                break
        if delivered or failed:
            await asyncio.to_thread(self._record_results, delivered, failed, error)
        return bool(delivered) and not failed

    def _plan_deliveries(self, now_s: float) -> list[Delivery]:
        """Return the deliveries to attempt at `now_s`, and defer the entries that wait for a storm."""
        if now_s >= self._next_resume_s:
            self._next_resume_s = now_s + retries.SUSPENDED_RETRY_INTERVAL_S
            with self._database.begin_transaction() as connection:
                retries.resume_suspended_entries(connection, now_s, self._route_name)
        fetch_entries = self._fetch_standby_entries if self._role.is_standby else self._fetch_entries
        if not (entries := fetch_entries(now_s)) or self._is_paused(now_s):
            return []
        if self._resume_predecessors(entries, now_s):
            entries = fetch_entries(now_s)
        plan = self._grouper.plan_deliveries(entries, now_s)
        for until_s, deferred in plan.deferrals.items():
            with self._database.begin_transaction() as connection:
                outbox.defer_entries(connection, self._route_name, until_s, deferred)
        return plan.deliveries

    def _resume_predecessors(self, entries: list[OutboxEntry], now_s: float) -> bool:
        """Make the suspended lines that precede `entries` due at `now_s`. Return whether there were any.

        The delivery of an entry deletes them, so they are retried once before each of its attempts.
        """
        with self._database.open_connection() as connection:
            first_suspended_ids = retries.get_first_suspended_ids(connection, self._route_name)
        if not first_suspended_ids:
            return False
        alert_ids = []
        for entry in entries:
            attempt = entry.attempt_count, entry.ready_s
            has_predecessor = first_suspended_ids.get(entry.alert_id, entry.id) < entry.id
            if has_predecessor and self._prepared_attempts.get(entry.id) != attempt:
                self._prepared_attempts[entry.id] = attempt
                alert_ids.append(entry.alert_id)
        if alert_ids:
            with self._database.begin_transaction() as connection:
                retries.resume_alert_entries(connection, self._route_name, alert_ids, now_s)
        return bool(alert_ids)

    def _fetch_entries(self, now_s: float) -> list[OutboxEntry]:
        """Return the entries due at `now_s`. During quiet hours, defer those that are not urgent."""
        with self._database.open_connection() as connection:
            entries = outbox.get_due_entries(connection, self._route_name, now_s)
        quiet_end_s = get_quiet_hours_end_s(self._route, now_s)
        if quiet_end_s is None or all(entry.is_urgent for entry in entries):
            return entries
        with self._database.begin_transaction() as connection:
            outbox.defer_entries(connection, self._route_name, quiet_end_s)
            return outbox.get_due_entries(connection, self._route_name, now_s)

    def _fetch_standby_entries(self, now_s: float) -> list[OutboxEntry]:
        """Dequeue what the other desk has delivered. Return the due entries that only this desk has."""
        delivered_until_s = self._role.delivered_until_s.get(self._route_name, 0.0)
        entries = self._fetch_entries(now_s)
        if duplicates := [e for e in entries if not e.is_local and e.ready_s <= delivered_until_s]:
            with self._database.begin_transaction() as connection:
                for entry in duplicates:
                    outbox.mark_delivered(connection, self._route_name, entry)
        return [entry for entry in entries if entry.is_local]

    def _is_paused(self, now_s: float) -> bool:
        with self._database.open_connection() as connection:
            return now_s < retries.get_pause_end_s(connection, self._route_name)

    def _record_results(
        self, delivered: list[Delivery], failed: Delivery | None, error: DeliveryError | None
    ) -> None:
        name, now_s = self._route_name, self._clock()
        description = error.description if error else None
        with self._database.begin_transaction() as connection:
            for delivery in delivered:
                for entry in delivery.entries:
                    self._prepared_attempts.pop(entry.id, None)
                if isinstance(self._route, PagerDutyRoute):
                    outbox.mark_incident_delivered(connection, name, delivery, now_s)
                else:
                    for entry in delivery.entries:
                        outbox.mark_delivered(connection, name, entry)
            delivered_count = sum(len(each.entries) for each in delivered if each.notification)
            if delivered_count:  # the receiver works, so the cause of earlier refusals may have been fixed
                retries.resume_suspended_entries(connection, now_s, name)
            if error:
                retries.record_failure(connection, name, failed.entries if failed else (), error, now_s)
            outbox.update_route_counters(connection, name, delivered_count, description)
        if error and description != self._last_error:
            level = logging.ERROR if isinstance(error, RefusalError) else logging.WARNING
            log.log(level, "desk: route %s is failing: %s", name, description)
        elif self._last_error and not error:
            log.info("desk: route %s has recovered", name)
        self._last_error = description

    async def _resend_open_alerts(self, now_s: float) -> None:
        if not isinstance(self._sender, AlertmanagerSender) or now_s < self._next_resend_s:
            return
        if self._role.is_standby or await asyncio.to_thread(self._is_paused, now_s):
            return
        self._next_resend_s = now_s + self._sender.resend_interval_s
        notifications, error = await asyncio.to_thread(self._load_open_notifications), None
        try:
            await self._sender.resend_notifications(notifications)
        except Exception as failure:
            error = _convert_to_delivery_error(failure)
        if notifications and (error or self._last_error):
            await asyncio.to_thread(self._record_results, [], None, error)

    def _load_open_notifications(self) -> list[Notification]:
        with self._database.open_connection() as connection:
            return outbox.get_open_notifications(connection, self._route_name)
