"""The sender for PagerDuty's Events API v2. An alert's id is the `dedup_key` of all its events."""

import msgspec

from enginewatch.agent.notifications import text
from enginewatch.agent.notifications.http import HttpClient
from enginewatch.agent.notifications.notification import Notification, RefusalError, has_worsened
from enginewatch.agent.notifications.routes import PagerDutyRoute, read_single_line_secret
from enginewatch.agent.presentation import formatting

MAX_KEY_LENGTH, MAX_SUMMARY_LENGTH = 255, 1024  # the API's limits
MAX_FIELD_LENGTH, MAX_DETAIL_LENGTH = 255, 10_000  # these keep an event under the API's 512 KB


def _build_trigger_fields(notification: Notification) -> dict[str, object]:
    line = notification.line
    summary = " ".join(f"{text.format_title(notification)}. {line.summary}".split())
    details = {"Summary": line.summary} | text.build_details(notification) | {"Note": formatting.DISCLAIMER}
    labels = {
        "source": line.aircraft,
        "component": None if line.position is None else formatting.format_position(line),
        "group": notification.operator,
        "class": line.kind,
    }
    payload = {
        "summary": text.truncate_text(summary, MAX_SUMMARY_LENGTH),
        "severity": line.severity,
        "timestamp": line.time,
        "custom_details": {
            label: text.truncate_text(value, MAX_DETAIL_LENGTH) for label, value in details.items()
        },
    } | {name: text.truncate_text(value, MAX_FIELD_LENGTH) for name, value in labels.items() if value}
    fields: dict[str, object] = {"payload": payload, "client": "enginewatch"}
    if link := text.get_link(notification):
        fields |= {"client_url": link, "links": [{"href": link, "text": text.LINK_LABEL}]}
    return fields


def _requires_new_page(notification: Notification, previous: Notification) -> bool:
    """Return whether the open `notification` must page although `previous` has an open incident."""
    is_unacknowledged_again = previous.is_acknowledged and not notification.is_acknowledged
    return is_unacknowledged_again or has_worsened(notification.line, previous.line)


class PagerDutySender:
    """Triggers, acknowledges and resolves incidents on the service of `route`."""

    def __init__(self, route: PagerDutyRoute, client: HttpClient) -> None:
        self._url, self._client = route.url, client
        self._routing_key = read_single_line_secret(route.routing_key, route.routing_key_file)

    async def send_notification(self, notification: Notification, previous: Notification | None) -> None:
        """Send the events that take the alert's incident from `previous` to the state of `notification`."""
        key, storm_id = notification.line.id, previous and previous.storm_id
        is_worse = previous is not None and _requires_new_page(notification, previous)
        if notification.line.state == "resolved" and not notification.is_open:
            if not storm_id:  # the outbox resolves a storm's incident
                await self._post_event("resolve", key)
        elif notification.line.state == "resolved" and previous and (storm_id or not is_worse):
            return  # the alert awaits an inspection, and its incident already exists
        elif notification.occasion == "acknowledgement":
            await self._post_event("acknowledge", storm_id or key)
        else:
            # A trigger on an open incident only adds a log entry: it notifies nobody, and keeps the urgency.
            if is_worse and not storm_id:
                await self._post_event("resolve", key)
            await self._post_event("trigger", key, **_build_trigger_fields(notification))
            if notification.is_acknowledged and (storm_id or not previous):
                await self._post_event("acknowledge", key)

    async def _post_event(self, action: str, key: str, **fields: object) -> None:
        event = {"routing_key": self._routing_key, "event_action": action, "dedup_key": key[:MAX_KEY_LENGTH]}
        try:
            await self._client.post_json(self._url, msgspec.json.encode(event | fields))
        except RefusalError as error:
            raise RefusalError(f"{error}; check the routing key and the url") from None
