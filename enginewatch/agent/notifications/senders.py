"""Creates the sender for each kind of route."""

import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from uuid import uuid4

import aiohttp

from enginewatch.agent.notifications import routes
from enginewatch.agent.notifications.alertmanager import AlertmanagerSender
from enginewatch.agent.notifications.http import HttpClient
from enginewatch.agent.notifications.mail import MailSender
from enginewatch.agent.notifications.notification import WHOLE_FLEET, Notification, Sender
from enginewatch.agent.notifications.pagerduty import PagerDutySender
from enginewatch.agent.notifications.routes import Route
from enginewatch.agent.notifications.slack import SlackSender
from enginewatch.agent.notifications.teams import TeamsSender
from enginewatch.agent.notifications.webhook import WebhookSender
from enginewatch.errors import UserError
from enginewatch.processors.schema.outputs import Alert


@asynccontextmanager
async def open_sender(route: Route) -> AsyncIterator[Sender]:
    """Yield the sender for `route`. This reads its certificate and secret files, but does not connect."""
    try:
        tls_context = ssl.create_default_context(cafile=route.ca_file)
    except OSError as error:
        raise UserError(f"Cannot load ca_file {route.ca_file}: {error.strerror}") from error
    if route.ca_file:  # strict verification refuses a private CA that has no key usage extension
        tls_context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if isinstance(route, routes.EmailRoute):
        yield MailSender(route, tls_context)
        return
    async with aiohttp.ClientSession() as session:
        client = HttpClient(session, tls_context, route.MIN_REQUEST_INTERVAL_S)
        match route:
            case routes.WebhookRoute():
                yield WebhookSender(route, client)
            case routes.AlertmanagerRoute():
                yield AlertmanagerSender(route, client)
            case routes.SlackRoute():
                yield SlackSender(route, client)
            case routes.TeamsRoute():
                yield TeamsSender(route, client)
            case routes.PagerDutyRoute():
                yield PagerDutySender(route, client)


async def send_test_notification(route: Route) -> None:
    """Send a test alert to `route` at its minimum severity, so that it is routed like a real alert."""
    now, key = datetime.now(UTC).replace(microsecond=0), uuid4().hex
    summary = "This is a test of this route. No engine is meant."
    line = Alert(
        id=key, aircraft=WHOLE_FLEET, position=None, serial=None, time=now, kind="test",
        severity="critical" if route.escalation_only else route.min_severity, state="firing", causes=(),
        summary=summary, advice="No action is needed.",
    )  # fmt: skip
    async with open_sender(route) as sender:
        await sender.send_notification(Notification(key, "test", line, now, summary), None)
