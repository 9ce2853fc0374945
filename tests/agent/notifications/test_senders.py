import asyncio
import hmac
import ssl
import subprocess
from contextlib import closing

import msgspec
import pytest
from aiosmtpd.smtp import AuthResult
from typer.testing import CliRunner

from enginewatch.agent.cli.app import app
from enginewatch.agent.desk.status import get_desk_status
from enginewatch.errors import UserError
from tests.agent.report.builders import make_alert
from tests.support.desk import make_exceedance
from tests.support.servers import MailServer, write_routes


def test_webhook_posts_signed_line_with_unique_idempotency_key(sqlite_desk, pager):
    sqlite_desk.configure(
        {"kind": "webhook", "url": pager.url, "secret": "shared"}, console_url="https://mcc.example/"
    )
    sqlite_desk.apply_alerts(make_exceedance(), make_exceedance(state="resolved"))
    sqlite_desk.dispatch_notifications()

    (first, body), (second, _) = pager.requests
    assert body == msgspec.json.encode(make_exceedance())
    signed = f"{first['Enginewatch-Timestamp']}.".encode() + body
    assert first["Enginewatch-Signature"] == "sha256=" + hmac.new(b"shared", signed, "sha256").hexdigest()
    assert first["Idempotency-Key"] != second["Idempotency-Key"]
    assert second["Enginewatch-Open"] == "true"
    assert second["Enginewatch-Link"] == "https://mcc.example/alerts/x"


@pytest.mark.parametrize(
    "name", ["F-A\r\nBcc: x@example.com", "=?utf-8?q?A=0D=0ABcc:_x@example.com?=", "Ø\u2028x"]
)
def test_mail_prevents_header_injection_and_threads_lines(sqlite_desk, mail, name):
    sqlite_desk.configure(mail.start().build_route())
    sqlite_desk.apply_alerts(
        make_alert(aircraft=name), make_alert(aircraft=name, state="resolved", summary="Recovered.")
    )
    sqlite_desk.dispatch_notifications()

    opened, resolved = mail.messages
    assert (opened["Bcc"], mail.recipients) == (None, [["mcc@example.com"]] * 2)
    assert opened["Subject"].lstrip().startswith("[WARNING] ")
    assert opened["Subject"].endswith(" engine 1: trend shift")
    assert opened["References"] == resolved["References"]
    assert "Likely cause: turbine 80%" in opened.get_content()
    assert "First seen: EGT is up 11 °C." in resolved.get_content()


def test_mail_authenticates_over_tls_only_to_trusted_server(sqlite_desk, tmp_path):
    key, certificate, ca_key, ca_file = (tmp_path / name for name in ("key", "certificate", "ca_key", "ca"))
    command = ["openssl", "req", "-x509", "-newkey", "ed25519", "-nodes"]
    for options in (
        ("-subj", "/CN=ca", "-keyout", ca_key, "-out", ca_file),  # it has no key usage extension
        ("-subj", "/CN=mail", "-keyout", key, "-out", certificate, "-CA", ca_file, "-CAkey", ca_key,
         "-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"),
    ):  # fmt: skip
        subprocess.run([*command, *options], check=True, capture_output=True)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(certificate, key)

    def check_login(server, session, envelope, mechanism, login):
        return AuthResult(success=(login.login, login.password) == (b"desk", b"secret"), handled=False)

    with closing(MailServer(tls_context=tls, authenticator=check_login, auth_required=True).start()) as mail:
        route = mail.build_route(security="starttls", username="desk", password="secret")
        sqlite_desk.configure(route)
        sqlite_desk.apply_alerts(make_alert())
        sqlite_desk.dispatch_notifications()
        assert mail.messages == []
        sqlite_desk.configure(route | {"ca_file": str(ca_file)})
        sqlite_desk.now_s += 60
        sqlite_desk.dispatch_notifications()
        assert len(mail.messages) == 1


def test_route_test_command_tries_all_routes_and_names_failures(
    tmp_path, pager, receiver, mail, alertmanager
):
    config = write_routes(
        tmp_path,
        {"kind": "webhook", "url": receiver.url + "/secret-path", "name": "failing"},
        mail.start().build_route(),
        {"kind": "alertmanager", "url": alertmanager.start().url},
    )

    result = CliRunner().invoke(app, ["test-route", "--config", str(config)])

    assert result.stdout == "email: delivered\nalertmanager: delivered\n"
    assert isinstance(result.exception, UserError)
    assert str(result.exception).startswith("failing: cannot connect")
    assert "secret-path" not in str(result.exception)
    assert (mail.messages[0]["Subject"], alertmanager.get_label_values("kind")) == (
        "[TEST] Fleet: test",
        ["test"],
    )


class FullMailboxServer(MailServer):
    async def handle_RCPT(self, server, session, envelope, address, options):  # noqa: N802 (aiosmtpd's name)
        if address == "full@example.com":
            return "452 Mailbox full"
        envelope.rcpt_tos.append(address)
        return "250 OK"


def test_full_mailbox_causes_no_duplicates_and_blocks_no_later_line(sqlite_desk, monkeypatch):
    desk = sqlite_desk

    with closing(FullMailboxServer().start()) as mail:
        desk.configure(mail.build_route(to=["mcc@example.com", "full@example.com"]))
        desk.apply_alerts(make_alert(), make_alert(severity="critical"))
        with desk.open_dispatchers() as dispatch:
            for attempt in range(6):
                if attempt == 4:
                    monkeypatch.setattr("enginewatch.agent.notifications.mail.RECIPIENT_RETRY_TIMEOUT_S", 0)
                dispatch()
                desk.now_s += 60

    assert [message["Subject"].split()[0] for message in mail.messages] == ["[WARNING]", "[CRITICAL]"]


class SlowMailServer(MailServer):
    async def handle_DATA(self, server, session, envelope):  # noqa: N802 (aiosmtpd's name)
        reply = await super().handle_DATA(server, session, envelope)
        await asyncio.sleep(1.0)
        return reply


def test_confirmation_slower_than_command_timeout_causes_no_duplicate(sqlite_desk, monkeypatch):
    monkeypatch.setattr("enginewatch.agent.notifications.mail.COMMAND_TIMEOUT_S", 0.5)
    with closing(SlowMailServer().start()) as mail:
        sqlite_desk.configure(mail.build_route())
        sqlite_desk.apply_alerts(make_alert())
        for _ in range(10):  # under load, an attempt may time out before it sends the message
            sqlite_desk.dispatch_notifications()
            sqlite_desk.now_s += 60

    assert len(mail.messages) == 1


@pytest.mark.parametrize(("reply", "expected_refused_count"), [("554 Rejected", 1), ("451 Try later", 0)])
def test_only_permanent_mail_reply_is_refusal(sqlite_desk, reply, expected_refused_count):
    class RejectingServer(MailServer):
        async def handle_DATA(self, server, session, envelope):  # noqa: N802 (aiosmtpd's name)
            return reply

    with closing(RejectingServer().start()) as mail:
        sqlite_desk.configure(mail.build_route())
        sqlite_desk.apply_alerts(make_alert())
        sqlite_desk.dispatch_notifications()

    (status,) = sqlite_desk.run_query(get_desk_status, ["email"], sqlite_desk.now_s).routes
    assert (status.waiting, status.refused) == (1, expected_refused_count)
