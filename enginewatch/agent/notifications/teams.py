"""The sender for Microsoft Teams Workflows webhooks. Alert text is in `TextRun`s, which have no Markdown."""

import re

import msgspec

from enginewatch.agent.notifications import text
from enginewatch.agent.notifications.http import HttpClient
from enginewatch.agent.notifications.notification import Notification
from enginewatch.agent.notifications.routes import TeamsRoute
from enginewatch.agent.presentation.formatting import DISCLAIMER

# With the link and the card's structure, these total less than Teams' limit of 28 KB.
MAX_TITLE_BYTES, MAX_SUMMARY_BYTES, MAX_DETAIL_BYTES = 300, 15_000, 1000
PARAGRAPH_OVERHEAD_BYTES = 70
SEVERITY_COLORS = {"info": "default", "warning": "warning", "critical": "attention"}
# Adaptive Cards evaluate {{DATE(...)}} and {{TIME(...)}} in all text. A word joiner prevents the match.
TEXT_FUNCTION_START, WORD_JOINER = re.compile(r"(?<=\{\{)(?=DATE|TIME)"), "\u2060"


def _get_encoded_size(character: str) -> int:
    return PARAGRAPH_OVERHEAD_BYTES if character == "\n" else len(msgspec.json.encode(character)) - 2


def _fit_text(value: str, max_bytes: int) -> str:
    return text.truncate_text(TEXT_FUNCTION_START.sub(WORD_JOINER, value), max_bytes, _get_encoded_size)


def _build_run(value: str, **style: object) -> dict[str, object]:
    return {"type": "TextRun", "text": value, **style}


def _build_paragraph(*runs: dict[str, object], **style: object) -> dict[str, object]:
    return {"type": "RichTextBlock", "inlines": runs, **style}


def _build_message(notification: Notification) -> dict[str, object]:
    line = notification.line
    color = SEVERITY_COLORS[line.severity] if line.state == "firing" or notification.is_open else "default"
    title = _fit_text(text.format_title(notification), MAX_TITLE_BYTES)
    paragraphs = filter(str.strip, _fit_text(line.summary, MAX_SUMMARY_BYTES).split("\n"))
    link = text.get_link(notification)
    card = {
        "$schema": "http://adaptivecards.io/schemas/adaptive-card.json",
        "type": "AdaptiveCard",
        "version": "1.2",  # the first version with `RichTextBlock`, which every Teams client renders
        "msteams": {"width": "Full"},
        "body": [
            _build_paragraph(_build_run(title, weight="bolder", size="medium", color=color)),
            *(_build_paragraph(_build_run(paragraph)) for paragraph in paragraphs),
            *(
                _build_paragraph(
                    _build_run(f"{label}: ", weight="bolder"),
                    _build_run(_fit_text(value, MAX_DETAIL_BYTES)),
                    spacing="small",
                )
                for label, value in text.build_details(notification).items()
            ),
            _build_paragraph(_build_run(DISCLAIMER, size="small", isSubtle=True)),
        ],
        "actions": [{"type": "Action.OpenUrl", "title": text.LINK_LABEL, "url": link}] if link else [],
    }
    attachment = {"contentType": "application/vnd.microsoft.card.adaptive", "contentUrl": None}
    return {"type": "message", "attachments": [attachment | {"content": card}]}


class TeamsSender:
    """Posts notifications to the workflow of `route`."""

    def __init__(self, route: TeamsRoute, client: HttpClient) -> None:
        self._url, self._client = route.read_url(), client

    async def send_notification(self, notification: Notification, previous: Notification | None) -> None:
        """Post `notification` as one Adaptive Card. `previous` is unused."""
        await self._client.post_json(self._url, msgspec.json.encode(_build_message(notification)))
