"""The webhook sender. The body of each POST is one alert line, and the case state is in headers."""

import hmac
import time

import msgspec

from enginewatch.agent.notifications.http import HttpClient
from enginewatch.agent.notifications.notification import Notification
from enginewatch.agent.notifications.routes import WebhookRoute, read_single_line_secret
from enginewatch.agent.runtime.secrets import read_secret


class WebhookSender:
    """Posts notifications to the URL of `route`."""

    def __init__(self, route: WebhookRoute, client: HttpClient) -> None:
        self._url, self._client = route.url, client
        self._secret = read_secret(route.secret, route.secret_file)
        self._headers = route.headers | {
            name: read_single_line_secret(None, path) for name, path in route.header_files.items()
        }

    async def send_notification(self, notification: Notification, previous: Notification | None) -> None:
        """Post `notification`, signed if the route has a secret. `previous` is unused."""
        body = msgspec.json.encode(notification.line)
        headers = self._headers | {
            "Idempotency-Key": notification.key,
            "Enginewatch-Occasion": notification.occasion,
            "Enginewatch-Open": str(notification.is_open).lower(),
        }
        if notification.link:
            headers["Enginewatch-Link"] = notification.link
        if self._secret:
            timestamp = str(int(time.time()))  # signed, so that a receiver can reject a replayed request
            signature = hmac.new(self._secret.encode(), f"{timestamp}.".encode() + body, "sha256").hexdigest()
            headers |= {"Enginewatch-Timestamp": timestamp, "Enginewatch-Signature": f"sha256={signature}"}
        await self._client.post_json(self._url, body, headers)
