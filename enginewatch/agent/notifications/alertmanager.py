"""The sender for Alertmanager's API v2.

Alertmanager identifies an alert by its labels, so a label change must resolve the old alert. An alert expires
unless it is resent, and `endsAt` is compared with the wall clock, not with report times.
"""

import asyncio
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

import msgspec

from enginewatch.agent.notifications.http import HttpClient
from enginewatch.agent.notifications.notification import Notification, RefusalError
from enginewatch.agent.notifications.routes import AlertmanagerRoute
from enginewatch.agent.notifications.text import format_subject
from enginewatch.agent.presentation import formatting
from enginewatch.agent.presentation.formatting import replace_unprintable

# An alert expires after this number of resend intervals, which covers a worker restart.
EXPIRY_INTERVAL_COUNT = 10
MAX_CLOCK_SKEW_S = 120.0  # the tolerated difference from Alertmanager's clock, in either direction
MAX_ALERTS_PER_REQUEST = 200


def _build_labels(notification: Notification) -> dict[str, str]:
    line = notification.line
    labels = {
        "alertname": f"Engine{line.kind.title().replace('_', '')}",
        "alert_id": line.id,
        "aircraft": line.aircraft,
        "position": line.position,
        "operator": notification.operator,
        "kind": line.kind,
        "severity": line.severity,
        "escalated": "true" if notification.escalated else None,
        # Alertmanager notifies again only for new labels. A line that only raises `count` is not sent.
        "peak": line.peak and f"{line.peak:g}",
        "lowest": None if line.lowest is None else f"{line.lowest:g}",
        "count": line.count,
        "condition": line.condition,
        "findings": len(line.findings),
    }
    # Alertmanager rejects the whole request if a label value is not a string.
    return {name: replace_unprintable(str(value)) for name, value in labels.items() if value}


def _build_postable_alert(notification: Notification, now: datetime, end: datetime) -> dict[str, object]:
    line = notification.line
    annotations = {
        "summary": format_subject(line),
        "description": " ".join(filter(None, (notification.original_summary, line.summary))),
        "advice": line.advice,
        "causes": formatting.format_causes(line),
        "serial": line.serial,
    }
    return {
        "labels": _build_labels(notification),
        "annotations": {name: text for name, text in annotations.items() if text},
        "startsAt": min(notification.opened, now - timedelta(seconds=1)),  # an aircraft's clock may run ahead
        "endsAt": end,
    } | ({"generatorURL": notification.link} if notification.link else {})


class AlertmanagerSender:
    """Posts notifications to every Alertmanager instance of `route`."""

    def __init__(self, route: AlertmanagerRoute, client: HttpClient) -> None:
        self._urls = [f"{url.rstrip('/').removesuffix('/api/v2/alerts')}/api/v2/alerts" for url in route.urls]
        self._client = client
        self.resend_interval_s = route.resend_s

    async def send_notification(self, notification: Notification, previous: Notification | None) -> None:
        """Post `notification`, and resolve `previous` if its labels differ."""
        # An event resolves immediately, and Alertmanager would send no notification, so post it as firing
        # until it expires.
        is_event = notification.line.severity == "info" or notification.occasion == "test"
        firing = [notification] if notification.is_open or is_event else []
        if previous and _build_labels(previous) != _build_labels(notification):
            await self._post_alerts(firing, resolved=[previous])
        else:
            await self._post_alerts(firing, resolved=[] if firing else [notification])

    async def resend_notifications(self, notifications: Sequence[Notification]) -> None:
        """Post the open `notifications` again, so that they do not expire."""
        for start in range(0, len(notifications), MAX_ALERTS_PER_REQUEST):
            await self._post_alerts(notifications[start : start + MAX_ALERTS_PER_REQUEST], resolved=[])

    async def _post_alerts(self, firing: Sequence[Notification], resolved: Sequence[Notification]) -> None:
        """Post `firing` and `resolved` to each instance (alerts are not replicated). Raise if all fail."""
        now, interval_s = datetime.now(UTC), self.resend_interval_s
        lifetime_s = max(EXPIRY_INTERVAL_COUNT * interval_s, 2 * interval_s + MAX_CLOCK_SKEW_S)
        # Alertmanager ignores an `endsAt` in its own future if the alert has a later one.
        past, expiry = now - timedelta(seconds=MAX_CLOCK_SKEW_S), now + timedelta(seconds=lifetime_s)
        body = msgspec.json.encode(
            [_build_postable_alert(notification, past, past) for notification in resolved]
            + [_build_postable_alert(notification, now, expiry) for notification in firing]
        )
        requests = (self._client.post_json(url, body) for url in self._urls)
        failures = [failure for failure in await asyncio.gather(*requests, return_exceptions=True) if failure]
        if len(failures) == len(self._urls):  # a refusal is permanent only if every instance refuses
            raise min(failures, key=lambda failure: isinstance(failure, RefusalError))
