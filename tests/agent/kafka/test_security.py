"""TLS, mutual TLS, SASL logins and ACLs, against real listeners that require them."""

import asyncio
import base64
import json
import ssl
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs

import pytest
from aiokafka.protocol.admin import CreateAclsRequest

from enginewatch.agent.config.kafka import KafkaSettings
from enginewatch.agent.config.settings import load_settings
from enginewatch.agent.kafka.aiokafka_internals import send_request
from enginewatch.agent.kafka.clients import wait_for_broker
from enginewatch.agent.kafka.security import build_security_options
from enginewatch.errors import UserError
from tests.support.broker import wait_until
from tests.support.deployment import Deployment
from tests.support.fault_trial import assert_pipeline_equals_replay, compare_with_replay, run_replay
from tests.support.secured_broker import PASSWORD, USERNAME
from tests.support.traffic import make_fleet_lines, write_lines

# Kafka's protocol codes.
TOPIC, GROUP, TRANSACTIONAL_ID = 2, 3, 5
READ, WRITE, CREATE, DESCRIBE_CONFIGS = 3, 4, 5, 10
PREFIXED, ALLOW = 4, 3
DOCUMENTED_ACLS = (
    (GROUP, READ),
    (TRANSACTIONAL_ID, WRITE),
    (TOPIC, READ),
    (TOPIC, WRITE),
    (TOPIC, DESCRIBE_CONFIGS),
    (TOPIC, CREATE),
)


class TokenHandler(BaseHTTPRequestHandler):
    """A token endpoint that enforces the client credentials grant of RFC 6749."""

    def do_POST(self):
        form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        credentials = base64.b64encode(f"{USERNAME}:{PASSWORD}".encode()).decode()
        if self.server.is_down:
            self.send_error(503)
        elif self.headers["Authorization"] != f"Basic {credentials}":
            self.send_error(401)
        elif form != {"grant_type": ["client_credentials"], "scope": ["kafka"]}:
            self.send_error(400)
        else:
            self.server.tokens.append(self.server.issue_token(3600 + len(self.server.tokens)))
            body = {"access_token": self.server.tokens[-1], "token_type": "Bearer", "expires_in": "3600"}
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())


@pytest.fixture
def token_server(broker, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(broker.directory / "keystore.pem")
    with HTTPServer(("127.0.0.1", 0), TokenHandler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        server.issue_token, server.tokens, server.is_down = broker.issue_token, [], False
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def logins(broker, token_server, tmp_path):
    """The Kafka settings of each kind of login."""
    (tmp_path / "password").write_text(PASSWORD + "\n")
    (tmp_path / "token").write_text(broker.issue_token() + "\n")
    tls = {"ca_file": str(broker.directory / "ca.pem"), "partitions": 1}
    sasl = tls | {"brokers": broker.sasl_address, "security_protocol": "SASL_SSL"}
    user = sasl | {"username": USERNAME, "password": PASSWORD}
    return {
        "scram": user,
        "plain": sasl
        | {"sasl_mechanism": "PLAIN", "username": USERNAME, "password_file": str(tmp_path / "password")},
        "oauth_endpoint": user
        | {
            "sasl_mechanism": "OAUTHBEARER",
            "oauth_token_url": f"https://127.0.0.1:{token_server.server_port}/token",
            "oauth_scope": "kafka",
            "oauth_extensions": {"logicalCluster": "lkc-1"},
        },
        "oauth_file": sasl | {"sasl_mechanism": "OAUTHBEARER", "oauth_token_file": str(tmp_path / "token")},
        "mutual_tls": tls
        | {
            "brokers": broker.mutual_tls_address,
            "security_protocol": "SSL",
            "cert_file": str(broker.directory / f"{USERNAME}.pem"),
            "key_file": str(broker.directory / f"{USERNAME}.key"),
        },
    }


def create_authorized_deployment(broker, directory, login):
    """Return a deployment with `login`, whose user has only DOCUMENTED_ACLS."""
    deployment = Deployment(directory=directory, **login)
    prefix = f"{deployment.settings.prefix}."

    async def create_acls(admin):
        for resource, operation in DOCUMENTED_ACLS:
            request = CreateAclsRequest(resource, prefix, PREFIXED, f"User:{USERNAME}", "*", operation, ALLOW)
            await send_request(admin, 1, request)

    def try_create_topics():
        with suppress(UserError):  # the broker applies ACLs asynchronously, in order
            return deployment.create_topics()

    Deployment(broker.address, directory).call_admin(create_acls)
    wait_until(try_create_topics, "the ACLs")
    return deployment


def observe_without_tls(broker, deployment):
    """Return `deployment` on the open listener, where polling costs no TLS handshakes."""
    return Deployment(broker.address, deployment.directory, prefix=deployment.settings.prefix)


@pytest.mark.parametrize("login", ["plain", "oauth_file"])
def test_login_reads_its_secret_from_file(broker, logins, login, tmp_path):
    deployment = create_authorized_deployment(broker, tmp_path, logins[login])

    assert deployment.read_values("checkpoints") == [b"1"]  # the shard count


@pytest.mark.parametrize("login", ["oauth_endpoint", "mutual_tls"])
def test_output_equals_replay_with_login_and_documented_acls(broker, logins, login, tmp_path):
    deployment = create_authorized_deployment(broker, tmp_path, logins[login])

    assert_pipeline_equals_replay(observe_without_tls(broker, deployment), kafka=logins[login])


def test_publish_and_run_use_scram_without_logging_password(broker, logins, tmp_path):
    lines = make_fleet_lines(aircraft_count=4, numbers=range(5))
    with create_authorized_deployment(broker, tmp_path, logins["scram"]) as deployment:
        published = deployment.run_command("publish", write_lines(tmp_path / "in.jsonl", lines), "--verbose")
        worker = deployment.start_worker("--verbose").wait_until_healthy()
        observer = observe_without_tls(broker, deployment)
        wait_until(observer.is_drained, "zero lag")

        assert compare_with_replay(observer, run_replay(observer, lines)) == {}
        assert "Authenticated as watch via SCRAM-SHA-512" in worker.log
        assert PASSWORD not in worker.log + published.stderr + worker.get("/metrics")[1]


@pytest.mark.parametrize(
    ("login", "overrides", "message"),
    [
        ("scram", {}, "rejected topic setup.*TopicAuthorizationFailed"),
        ("scram", {"password": "not-the-password"}, "refused the SCRAM-SHA-512 login of 'watch'"),
        ("scram", {"sasl_mechanism": "SCRAM-SHA-256"}, "refused the SCRAM-SHA-256 login of 'watch'"),
        ("scram", {"ca_file": None}, "is not trusted"),
        ("scram", {"ca_file": "other-ca.pem"}, "is not trusted"),
        ("scram", {"ca_file": "absent.pem"}, "Cannot load the TLS files absent.pem"),
        ("oauth_endpoint", {"password": "not-the-password"}, r"refused a token for 'watch' \(HTTP 401\)"),
        ("oauth_file", {"oauth_token_file": "absent.jwt"}, "Cannot read absent.jwt"),
        ("mutual_tls", {"cert_file": None, "key_file": None}, "refused the client certificate"),
        ("mutual_tls", {"cert_file": "other-ca.pem", "key_file": "other-ca.key"}, "client certificate"),
    ],
)
def test_login_error_names_cause_and_omits_password(broker, logins, monkeypatch, login, overrides, message):
    monkeypatch.chdir(broker.directory)

    with pytest.raises(UserError, match=message) as raised:
        Deployment(directory=".", **logins[login] | overrides).create_topics()

    assert overrides.get("password", PASSWORD) not in str(raised.value)


def test_private_ca_does_not_disable_host_name_check(broker, logins):
    address = broker.sasl_address.replace("127.0.0.1", "localhost")

    with pytest.raises(UserError, match=r"is not trusted \(Hostname mismatch"):
        asyncio.run(wait_for_broker(KafkaSettings(**logins["scram"] | {"brokers": address})))


def test_token_for_another_audience_is_reported_as_refused(broker, logins, tmp_path):
    (tmp_path / "token").write_text(broker.issue_token(audience="other"))

    with pytest.raises(UserError, match="refused the OAUTHBEARER login"):
        asyncio.run(wait_for_broker(KafkaSettings(**logins["oauth_file"])))


def test_token_is_shared_refreshed_and_reused_until_expiry(logins, token_server, monkeypatch):
    def get_token_at(time_s):
        monkeypatch.setattr("enginewatch.agent.kafka.oauth.monotonic", lambda: time_s)
        options = build_security_options(KafkaSettings(**logins["oauth_endpoint"]))
        return token_server.tokens.index(asyncio.run(options["sasl_oauth_token_provider"].token()))

    assert [get_token_at(time_s) for time_s in (0, 2000, 3000)] == [0, 0, 1]
    token_server.is_down = True
    assert get_token_at(6000) == 1
    with pytest.raises(ConnectionError, match="Cannot get a token from https://"):
        get_token_at(7000)


@pytest.mark.parametrize(
    "kafka",
    [
        {"username": "watch", "password": PASSWORD},
        {"security_protocol": "SASL_SSL", "username": "watch"},
        {"sasl_mechanism": "OAUTHBEARER", "oauth_token_file": "token"},
        {"security_protocol": "SASL_SSL", "oauth_token_file": "token"},
        {"security_protocol": "SASL_SSL", "sasl_mechanism": "OAUTHBEARER"},
        {
            "security_protocol": "SASL_SSL",
            "sasl_mechanism": "OAUTHBEARER",
            "oauth_token_url": "https://a.test",
        },
        {
            "security_protocol": "SASL_PLAINTEXT",
            "username": "watch",
            "password": PASSWORD,
            "ca_file": "ca.pem",
        },
    ],
)
def test_ignored_or_incomplete_security_settings_are_rejected(kafka):
    with pytest.raises(UserError, match=r"Wrong setting: .* needs? "):
        load_settings(kafka=kafka)


def test_settings_repr_omits_password():
    settings = KafkaSettings(security_protocol="SASL_SSL", username="watch", password=PASSWORD)

    assert PASSWORD not in repr(settings)
