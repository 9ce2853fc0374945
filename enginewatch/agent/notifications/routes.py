"""The `[[routes]]` tables of the settings file."""

import re
from collections import Counter
from collections.abc import Iterable
from datetime import time
from typing import Annotated, ClassVar, Literal, get_args
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from msgspec import Meta, Struct

from enginewatch.agent.runtime.secrets import read_secret
from enginewatch.errors import UserError
from enginewatch.processors.schema.outputs import AlertKind, Severity

TimeOfDay = Annotated[str, Meta(pattern=r"^([01]\d|2[0-3]):[0-5]\d$")]
EmailAddress = Annotated[str, Meta(pattern=r"^[^\s@<>,]+@[^\s@<>,]+\Z")]

HEADER_NAME = re.compile(r"[-!#$%&'*+.^_`|~0-9A-Za-z]+")
RESERVED_HEADER_NAME = re.compile(r"(?i)enginewatch-.*|idempotency-key|content-length|transfer-encoding")


def validate_url(url: str) -> None:
    """Raise `ValueError` unless `url` is an HTTP or HTTPS URL with a host."""
    try:
        parts = urlsplit(url)
        port = parts.port
    except ValueError:  # the exception's message can contain part of a password
        raise ValueError(
            "a url's host or port cannot be parsed: percent-encode / ? # and @ in credentials"
        ) from None
    if parts.scheme not in ("http", "https") or not parts.hostname or port == 0:
        raise ValueError("a url must begin with http:// or https:// and name a host")


def read_single_line_secret(value: str | None, path: str | None) -> str:
    """Return `value` or the content of `path`, stripped. Raise `UserError` unless it is one line of text."""
    secret = (read_secret(value, path) or "").strip()
    if not secret or not secret.isprintable():
        raise UserError(f"{path or 'A secret of a route'} must contain one line of text")
    return secret


class BaseRoute(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True, tag_field="kind"):
    """Settings of every notification route. `kind` selects the route's other settings."""

    KIND: ClassVar[str]
    GROUPS_STORMS_BY_DEFAULT: ClassVar[bool] = True
    SENDS_EVENT_ENDS: ClassVar[bool] = True  # see `Notification.is_event_end`
    MIN_REQUEST_INTERVAL_S: ClassVar[float] = 0.0  # the receiver's documented rate limit

    name: Annotated[
        Annotated[str, Meta(pattern=r"^[\w.-]{1,64}\Z")] | None,
        Meta(description="Identifies the route's queue. If unset, the kind: `email`, then `email-2`."),
    ] = None
    min_severity: Annotated[Severity, Meta(description="The minimum severity of the alerts to send.")] = (
        "warning"
    )
    kinds: Annotated[tuple[str, ...], Meta(description="The alert kinds to send; empty means all.")] = ()
    operators: Annotated[
        tuple[str, ...], Meta(description="Operators from the fleet file; empty means all.")
    ] = ()
    aircraft: Annotated[tuple[str, ...], Meta(description="Aircraft registrations; empty means all.")] = ()
    escalation_only: Annotated[bool, Meta(description="Send only escalated alerts.")] = False
    quiet_hours: Annotated[
        tuple[TimeOfDay, TimeOfDay] | None,
        Meta(description="Start and end, as `HH:MM`, of a period in which only critical alerts are sent."),
    ] = None
    digest_at: Annotated[
        TimeOfDay | None,
        Meta(description="The time, as `HH:MM`, of a daily digest. Not for Alertmanager or PagerDuty."),
    ] = None
    group_storms: Annotated[
        bool | None,
        Meta(description="Send a storm as one notice. If unset, true except for webhooks and Alertmanager."),
    ] = None
    timezone: Annotated[str, Meta(description="The time zone of `quiet_hours` and `digest_at`.")] = "UTC"
    ca_file: Annotated[
        str | None, Meta(description="CA certificates. If unset, the system's trust store.")
    ] = None

    def __post_init__(self) -> None:
        for kind in self.kinds:
            if kind not in (known_kinds := get_args(AlertKind)):
                raise ValueError(f"`kinds` has {kind!r}, but the kinds of alert are {', '.join(known_kinds)}")
        try:
            ZoneInfo(self.timezone)
        except ZoneInfoNotFoundError, ValueError, OSError:
            raise ValueError(f"timezone {self.timezone!r} is not a name such as Europe/Paris") from None
        if self.quiet_hours and len(set(map(time.fromisoformat, self.quiet_hours))) == 1:
            raise ValueError("quiet_hours must have different start and end times")

    @property
    def groups_storms(self) -> bool:
        """The value of `group_storms`, or its default for this kind of route."""
        return self.GROUPS_STORMS_BY_DEFAULT if self.group_storms is None else self.group_storms

    def __repr__(self) -> str:
        return f"{type(self).__name__}(name={self.name!r}, ...)"  # a URL can contain a secret


class WebhookRoute(BaseRoute, frozen=True, kw_only=True, tag="webhook"):
    """Posts alerts as JSON."""

    KIND = "webhook"
    GROUPS_STORMS_BY_DEFAULT = False  # a program expects every alert line

    url: Annotated[str, Meta(description="The HTTP or HTTPS endpoint.")]
    secret: Annotated[str | None, Meta(description="The HMAC key of the `Enginewatch-Signature` header.")] = (
        None
    )
    secret_file: Annotated[str | None, Meta(description="A file that contains the HMAC key.")] = None
    headers: Annotated[dict[str, str], Meta(description="Additional request headers, by name.")] = {}
    header_files: Annotated[
        dict[str, str], Meta(description="Files that contain the values of further headers, by name.")
    ] = {}

    def __post_init__(self) -> None:
        super().__post_init__()
        validate_url(self.url)
        for name in (*self.headers, *self.header_files):
            if not HEADER_NAME.fullmatch(name):  # `name` is omitted, since it may include the value
                raise ValueError("a header's name must have no space, colon or non-ASCII character")
            if RESERVED_HEADER_NAME.fullmatch(name):
                raise ValueError(f"the header {name} is set by enginewatch")
            if not self.headers.get(name, "").isprintable():
                raise ValueError(f"the value of the header {name} has a control character")
            if name.lower() == "authorization" and urlsplit(self.url).username is not None:
                raise ValueError("set either an Authorization header or credentials in the url")


class ChatRoute(BaseRoute, frozen=True, kw_only=True):
    """A route whose URL is its only credential."""

    SENDS_EVENT_ENDS = False

    url: Annotated[str | None, Meta(description="The webhook's URL, which is a secret.")] = None
    url_file: Annotated[str | None, Meta(description="A file that contains the URL.")] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if bool(self.url) == bool(self.url_file):
            raise ValueError(f"a {self.KIND} route needs either url or url_file")
        if self.url:
            validate_url(self.url)

    def read_url(self) -> str:
        """Return `url` or the content of `url_file`. Raise `UserError` if it is invalid."""
        url = read_single_line_secret(self.url, self.url_file)
        try:
            validate_url(url)
        except ValueError as error:
            raise UserError(f"Invalid url_file {self.url_file}: {error}") from None
        return url


class SlackRoute(ChatRoute, frozen=True, kw_only=True, tag="slack"):
    """Posts alerts to a Slack incoming webhook."""

    KIND = "slack"
    MIN_REQUEST_INTERVAL_S = 1.0


class TeamsRoute(ChatRoute, frozen=True, kw_only=True, tag="teams"):
    """Posts alerts to a Microsoft Teams Workflows webhook."""

    KIND = "teams"
    MIN_REQUEST_INTERVAL_S = 0.25


class PagerDutyRoute(BaseRoute, frozen=True, kw_only=True, tag="pagerduty"):
    """Triggers, acknowledges and resolves PagerDuty incidents."""

    KIND = "pagerduty"

    url: Annotated[str, Meta(description="The Events API v2 endpoint.")] = (
        "https://events.pagerduty.com/v2/enqueue"
    )
    routing_key: Annotated[str | None, Meta(description="The service's integration key.")] = None
    routing_key_file: Annotated[str | None, Meta(description="A file that contains the key.")] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        validate_url(self.url)
        if bool(self.routing_key) == bool(self.routing_key_file):
            raise ValueError("a pagerduty route needs either routing_key or routing_key_file")
        if self.digest_at:
            raise ValueError("digest_at is not for pagerduty routes")


class AlertmanagerRoute(BaseRoute, frozen=True, kw_only=True, tag="alertmanager"):
    """Sends alerts to Prometheus Alertmanager."""

    KIND = "alertmanager"
    GROUPS_STORMS_BY_DEFAULT = False

    url: Annotated[
        str | Annotated[list[str], Meta(min_length=1)],
        Meta(description="One instance or a list. Each receives every alert."),
    ]
    resend_s: Annotated[
        float, Meta(ge=0.1, le=3600, description="The interval at which open alerts are resent.")
    ] = 60.0

    def __post_init__(self) -> None:
        super().__post_init__()
        for url in self.urls:
            validate_url(url)
        if self.digest_at:
            raise ValueError("digest_at is not for alertmanager routes")
        if self.group_storms:
            raise ValueError("group_storms is not for alertmanager routes: set group_by in Alertmanager")

    @property
    def urls(self) -> list[str]:
        """The value of `url`, as a list."""
        return [self.url] if isinstance(self.url, str) else self.url


class EmailRoute(BaseRoute, frozen=True, kw_only=True, tag="email"):
    """Sends alerts as plain-text email."""

    KIND = "email"
    SENDS_EVENT_ENDS = False

    host: Annotated[str, Meta(min_length=1, description="The SMTP server.")]
    sender: Annotated[EmailAddress, Meta(description="The sender's address.")]
    to: Annotated[tuple[EmailAddress, ...], Meta(min_length=1, description="The recipients' addresses.")]
    port: Annotated[
        Annotated[int, Meta(ge=1, le=65_535)] | None,
        Meta(description="If unset, 587 for `starttls`, 465 for `tls` and 25 for `none`."),
    ] = None
    security: Annotated[
        Literal["starttls", "tls", "none"], Meta(description="`none` is for a relay without authentication.")
    ] = "starttls"
    username: Annotated[str | None, Meta(description="The SMTP user name.")] = None
    password: Annotated[str | None, Meta(description="The SMTP password.")] = None
    password_file: Annotated[str | None, Meta(description="A file that contains the SMTP password.")] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if bool(self.username) != bool(self.password or self.password_file):
            raise ValueError("a login needs a username, and either password or password_file")
        if self.username and self.security == "none":
            raise ValueError("a password is not sent in plaintext: set security to starttls or tls")


Route = WebhookRoute | AlertmanagerRoute | EmailRoute | SlackRoute | TeamsRoute | PagerDutyRoute


def index_routes_by_name(routes: Iterable[Route]) -> dict[str, Route]:
    """Return `routes` keyed by name. The default name is the kind: `webhook`, then `webhook-2`."""
    routes_by_name: dict[str, Route] = {}
    unnamed_counts: Counter[str] = Counter()
    for route in routes:
        unnamed_counts[route.KIND] += route.name is None
        name = route.name or f"{route.KIND}-{unnamed_counts[route.KIND]}".removesuffix("-1")
        if routes_by_name.setdefault(name, route) is not route:
            raise ValueError(f"two routes are called {name}")
    return routes_by_name
