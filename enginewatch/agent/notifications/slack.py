"""The sender for Slack's incoming webhooks. Alert text is `plain_text`, in which Slack parses no markup."""

from html import escape
from urllib.parse import quote

import msgspec

from enginewatch.agent.notifications import text
from enginewatch.agent.notifications.http import HttpClient
from enginewatch.agent.notifications.notification import Notification
from enginewatch.agent.notifications.routes import SlackRoute
from enginewatch.agent.presentation.formatting import DISCLAIMER

MAX_HEADER_LENGTH, MAX_TEXT_LENGTH = 150, 3000  # Block Kit's limits
MAX_SUMMARY_LENGTH, MAX_DETAIL_LENGTH, MAX_PREVIEW_LENGTH = 9000, 1000, 300


def _escape_markup(value: str) -> str:
    """Encode the `&`, `<` and `>` in `value`, which delimit Slack's mentions and links."""
    return escape(value, quote=False)


def _get_escaped_length(value: str) -> int:
    return text.get_utf16_length(_escape_markup(value))


def _build_plain_text(value: str, max_length: int = MAX_TEXT_LENGTH) -> dict[str, object]:
    truncated = text.truncate_text(value, max_length, _get_escaped_length)
    return {"type": "plain_text", "text": _escape_markup(truncated), "emoji": False}


def _build_message(notification: Notification) -> dict[str, object]:
    title, summary = text.format_title(notification), notification.line.summary
    details = "\n".join(
        f"{label}: {text.truncate_text(value, MAX_DETAIL_LENGTH, _get_escaped_length)}"
        for label, value in text.build_details(notification).items()
    )
    sections = [
        _build_plain_text(chunk)
        for paragraph in (text.truncate_text(summary, MAX_SUMMARY_LENGTH, _get_escaped_length), details)
        for chunk in text.split_text(paragraph, MAX_TEXT_LENGTH, _get_escaped_length)
    ]
    if link := text.get_link(notification):  # a button would require an interactive app
        markup = f"<{_escape_markup(quote(link, safe=':/?#[]@&=%'))}|{text.LINK_LABEL}>"
        sections.append({"type": "mrkdwn", "text": markup, "verbatim": True})
    return {
        "text": _build_plain_text(f"{title}. {summary}", MAX_PREVIEW_LENGTH)[
            "text"
        ],  # for push notifications
        "mrkdwn": False,
        "unfurl_links": False,
        "unfurl_media": False,
        "blocks": [
            {"type": "header", "text": _build_plain_text(title, MAX_HEADER_LENGTH)},
            *({"type": "section", "text": section} for section in sections),
            {"type": "context", "elements": [_build_plain_text(DISCLAIMER)]},
        ],
    }


class SlackSender:
    """Posts notifications to the channel of `route`."""

    def __init__(self, route: SlackRoute, client: HttpClient) -> None:
        self._url, self._client = route.read_url(), client

    async def send_notification(self, notification: Notification, previous: Notification | None) -> None:
        """Post `notification` as one message. `previous` is unused."""
        await self._client.post_json(self._url, msgspec.json.encode(_build_message(notification)))
