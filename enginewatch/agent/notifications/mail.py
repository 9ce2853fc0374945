"""The sender for plain-text e-mail. The messages of one alert form a thread."""

import logging
import ssl
import time
from collections.abc import Iterable
from email.message import EmailMessage
from email.utils import formatdate
from hashlib import blake2b

import aiosmtplib

from enginewatch.agent.notifications.notification import DeliveryError, Notification, RefusalError
from enginewatch.agent.notifications.routes import EmailRoute
from enginewatch.agent.notifications.text import build_details, format_title
from enginewatch.agent.presentation import formatting
from enginewatch.agent.runtime.secrets import read_secret

log = logging.getLogger(__name__)

DEFAULT_PORTS = {"starttls": 587, "tls": 465, "none": 25}
COMMAND_TIMEOUT_S = 60.0
# A server that is slow to confirm a message has usually accepted it, so a retry would be a duplicate.
DATA_TIMEOUT_S = 600.0  # RFC 5321, section 4.5.3.2.6
# This timeout exceeds greylisting delays. Retries block the alert's later lines.
RECIPIENT_RETRY_TIMEOUT_S = 900.0


class _SmtpClient(aiosmtplib.SMTP):
    async def data(self, message: str | bytes, /, *, timeout: object = None) -> aiosmtplib.SMTPResponse:
        """Send `message` with `DATA_TIMEOUT_S` instead of `timeout`."""
        return await super().data(message, timeout=DATA_TIMEOUT_S)


def _format_body(notification: Notification) -> str:
    details = build_details(notification) | {"Console": notification.link}
    detail_lines = "\n".join(f"{label}: {value}" for label, value in details.items() if value)
    return f"{notification.line.summary}\n\n{detail_lines}\n\n{formatting.DISCLAIMER}\n"


def _build_error(message: str, codes: Iterable[int]) -> DeliveryError:
    """Return the error with `message` for the SMTP reply `codes`, of which 5xx are permanent."""
    return RefusalError(message) if all(code >= 500 for code in codes) else DeliveryError(message)


def _build_message_id(text: str) -> str:
    return f"<{blake2b(text.encode(), digest_size=12).hexdigest()}@enginewatch.invalid>"


class MailSender:
    """Sends notifications through the SMTP server of `route`."""

    def __init__(self, route: EmailRoute, tls_context: ssl.SSLContext) -> None:
        self._route, self._tls_context = route, tls_context
        self._password = read_secret(route.password, route.password_file)
        # The temporarily rejected recipients and the time of the first attempt, keyed by `Notification.key`.
        self._deferred: dict[str, tuple[list[str], float]] = {}

    async def send_notification(self, notification: Notification, previous: Notification | None) -> None:
        """Send `notification`. A retry goes only to temporarily rejected recipients. `previous` is unused."""
        route, line = self._route, notification.line
        message = EmailMessage()
        # `email` would decode an RFC 2047 encoded word in a name, including any line breaks.
        message["Subject"] = format_title(notification).replace("=?", "= ?")
        message["From"], message["To"] = route.sender, ", ".join(route.to)
        message["Date"] = formatdate(usegmt=True)
        message["Message-ID"], message["References"] = (
            _build_message_id(notification.key),
            _build_message_id(line.id),
        )
        message["Auto-Submitted"] = "auto-generated"
        message.set_content(_format_body(notification), cte="quoted-printable")
        recipients, first_attempt_s = self._deferred.get(notification.key, (list(route.to), time.monotonic()))
        try:
            async with _SmtpClient(
                hostname=route.host,
                port=route.port or DEFAULT_PORTS[route.security],
                use_tls=route.security == "tls",
                start_tls=route.security == "starttls",
                tls_context=self._tls_context,
                username=route.username,
                password=self._password,
                timeout=COMMAND_TIMEOUT_S,
            ) as client:
                rejections, _ = await client.send_message(message, sender=route.sender, recipients=recipients)
        except aiosmtplib.SMTPRecipientsRefused as error:
            codes = {each.recipient: each.code for each in error.recipients}
            if notification.key not in self._deferred:
                reason = f"the mail server rejected all recipients: {error}"
                raise _build_error(reason, codes.values()) from error
        except aiosmtplib.SMTPResponseException as error:
            raise _build_error(
                f"the mail server did not accept the message: {error}", [error.code]
            ) from error
        except (aiosmtplib.SMTPException, OSError) as error:
            raise DeliveryError(f"the mail server did not accept the message: {error}") from error
        else:
            codes = {address: response.code for address, response in rejections.items()}
        can_retry = time.monotonic() - first_attempt_s < RECIPIENT_RETRY_TIMEOUT_S
        deferred = [address for address, code in codes.items() if code < 500 and can_retry]
        if failed_addresses := sorted(codes.keys() - deferred):
            log.error(
                "The mail server rejected %s: alert %s is not delivered to them",
                ", ".join(failed_addresses),
                line.id,
            )
        if deferred:
            self._deferred[notification.key] = deferred, first_attempt_s
            raise DeliveryError(f"the mail server temporarily rejected {', '.join(deferred)}")
        self._deferred.pop(notification.key, None)
