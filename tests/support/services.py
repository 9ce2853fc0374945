"""Loopback stand-ins for Slack, Teams and PagerDuty, which enforce the documented schemas and limits.

The sources are Slack's Block Kit reference and incoming webhook guide, Microsoft's Teams webhook guide and
Adaptive Cards schema, and PagerDuty's Events API v2 reference.
"""

import html
import re
from datetime import datetime
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from tests.support.servers import WebhookReceiver

ROUTING_KEY = "0123456789abcdef0123456789abcdef"
HttpUrl = Annotated[str, Meta(pattern=r"^https?://\S+\Z")]


class ServiceStandIn(WebhookReceiver):
    """Refuses a request that `accept_message` cannot process, and records the reason in `violations`."""

    max_body_bytes = schema = success_response = error_body = None

    def __init__(self):
        super().__init__()
        self.url += "/secret-token"
        self.violations, self.texts, self.links = [], [], []  # `texts` is what a person sees of each message

    def build_response(self, headers, body):
        try:
            assert headers["Content-Type"] == "application/json", "wrong content type"
            assert len(body) <= self.max_body_bytes, f"the body has {len(body)} bytes"
            self.accept_message(msgspec.json.decode(body, type=self.schema))
        except (AssertionError, msgspec.DecodeError) as error:
            self.violations.append(str(error))
            return 400, {}, self.error_body
        return self.success_response


class SlackText(Struct, forbid_unknown_fields=True):
    type: Literal["plain_text", "mrkdwn"]
    text: Annotated[str, Meta(min_length=1, max_length=3000)]
    emoji: bool | None = None
    verbatim: bool | None = None


class SlackHeader(Struct, tag="header", forbid_unknown_fields=True):
    text: SlackText


class SlackSection(Struct, tag="section", forbid_unknown_fields=True):
    text: SlackText


class SlackContext(Struct, tag="context", forbid_unknown_fields=True):
    elements: Annotated[list[SlackText], Meta(min_length=1, max_length=10)]


class SlackMessage(Struct, forbid_unknown_fields=True):
    text: Annotated[str, Meta(min_length=1, max_length=4000)]
    blocks: Annotated[list[SlackHeader | SlackSection | SlackContext], Meta(max_length=50)] = []
    mrkdwn: bool = True
    unfurl_links: bool = True
    unfurl_media: bool = True


class SlackStandIn(ServiceStandIn):
    max_body_bytes, schema = 1 << 20, SlackMessage
    success_response, error_body = (200, {}, b"ok"), b"invalid_payload"

    def build_route(self, **overrides):
        return {"kind": "slack", "url": self.url} | overrides

    def accept_message(self, message):
        assert not message.mrkdwn, "the preview is parsed as markup"
        assert not re.search("[<>]", message.text), "the preview has a control sequence"
        paragraphs = []
        for block in message.blocks:
            if isinstance(block, SlackHeader):
                assert block.text.type == "plain_text", "a header must be plain text"
                assert len(block.text.text) <= 150, "the header is too long"
            for text in block.elements if isinstance(block, SlackContext) else [block.text]:
                assert (text.emoji if text.type == "mrkdwn" else text.verbatim) is None, "invalid text field"
                assert not re.search(r"&(?!amp;|lt;|gt;)", text.text), "unescaped ampersand"
                if text.type == "mrkdwn":
                    link = re.fullmatch(r"<(https?://[^\s|<>]+)\|[\w ]+>", text.text)
                    assert link, "the text is parsed as markup"
                    self.links.append(html.unescape(link[1]))
                else:
                    assert text.emoji is False, "emoji codes are parsed"
                    assert not re.search("[<>]", text.text), "the text has a control sequence"
                    paragraphs.append(html.unescape(text.text))
        self.texts.append("\n".join(paragraphs))


class TextRun(Struct, tag="TextRun", rename="camel", forbid_unknown_fields=True):
    text: Annotated[str, Meta(min_length=1)]
    color: Literal["default", "dark", "light", "accent", "good", "warning", "attention"] = "default"
    size: Literal["default", "small", "medium", "large", "extraLarge"] = "default"
    weight: Literal["default", "lighter", "bolder"] = "default"
    is_subtle: bool = False


class RichTextBlock(Struct, forbid_unknown_fields=True):
    type: Literal["RichTextBlock"]  # a TextBlock or FactSet would render the text as Markdown
    inlines: list[TextRun]
    spacing: Literal["default", "none", "small", "medium", "large", "extraLarge", "padding"] = "default"


class OpenUrlAction(Struct, forbid_unknown_fields=True):
    type: Literal["Action.OpenUrl"]
    title: str
    url: HttpUrl


class AdaptiveCard(Struct, forbid_unknown_fields=True):
    type: Literal["AdaptiveCard"]
    schema: Literal["http://adaptivecards.io/schemas/adaptive-card.json"] = msgspec.field(name="$schema")
    version: Literal["1.2", "1.3", "1.4", "1.5"]
    body: list[RichTextBlock]
    actions: list[OpenUrlAction] = []
    msteams: dict[Literal["width"], Literal["Full"]] = {}


class TeamsAttachment(Struct, rename="camel", forbid_unknown_fields=True):
    content_type: Literal["application/vnd.microsoft.card.adaptive"]
    content_url: None
    content: AdaptiveCard


class TeamsMessage(Struct, forbid_unknown_fields=True):
    type: Literal["message"]
    attachments: Annotated[list[TeamsAttachment], Meta(min_length=1)]


class TeamsStandIn(ServiceStandIn):
    max_body_bytes, schema = 28_000, TeamsMessage
    success_response, error_body = (202, {}, b""), b'{"error": {"code": "InvalidRequestContent"}}'

    def build_route(self, **overrides):
        return {"kind": "teams", "url": self.url} | overrides

    def accept_message(self, message):
        for card in (attachment.content for attachment in message.attachments):
            text = "\n".join("".join(run.text for run in block.inlines) for block in card.body)
            assert not re.search(r"\{\{(DATE|TIME)\(", text), "the text has a function call"
            self.texts.append(text.replace("\u2060", ""))  # a word joiner is invisible
            self.links += [action.url for action in card.actions]


class PagerDutyPayload(Struct, forbid_unknown_fields=True):
    summary: Annotated[str, Meta(min_length=1, max_length=1024)]
    source: Annotated[str, Meta(min_length=1)]
    severity: Literal["critical", "error", "warning", "info"]
    timestamp: datetime | None = None
    component: str = ""
    group: str = ""
    event_class: str = msgspec.field(default="", name="class")
    custom_details: dict[str, Any] = {}


class PagerDutyLink(Struct, forbid_unknown_fields=True):
    href: HttpUrl
    text: str = ""


class PagerDutyEvent(Struct, forbid_unknown_fields=True):
    routing_key: Annotated[str, Meta(min_length=32, max_length=32)]
    event_action: Literal["trigger", "acknowledge", "resolve"]
    dedup_key: Annotated[str, Meta(min_length=1, max_length=255)]
    payload: PagerDutyPayload | None = None
    client: str = ""
    client_url: HttpUrl | None = None
    links: list[PagerDutyLink] = []


class PagerDutyStandIn(ServiceStandIn):
    """Only a trigger that opens an incident pages, and so adds to `texts`."""

    max_body_bytes, schema = 512_000, PagerDutyEvent
    success_response, error_body = (202, {}, b'{"status": "success"}'), b'{"status": "invalid event"}'

    def __init__(self):
        super().__init__()
        self.incidents = {}  # the state of each open incident, keyed by `dedup_key`

    def build_route(self, **overrides):
        return {"kind": "pagerduty", "url": self.url, "routing_key": ROUTING_KEY} | overrides

    def accept_message(self, event):
        key, payload = event.dedup_key, event.payload
        assert payload or event.event_action != "trigger", "a trigger requires a payload"
        if event.event_action == "resolve":
            self.incidents.pop(key, None)
        elif event.event_action == "acknowledge" and key in self.incidents:
            self.incidents[key] = "acknowledged"
        elif event.event_action == "trigger" and key not in self.incidents:
            self.incidents[key] = "triggered"
            details = (f"{label}: {value}" for label, value in payload.custom_details.items())
            self.texts.append("\n".join([payload.summary, *details]))
            self.links += [link.href for link in event.links]
