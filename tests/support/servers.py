"""Real notification receivers and PostgreSQL on loopback. A test is skipped if its server is missing."""

import email
import email.policy
import json
import os
import shutil
import signal
import subprocess
import tempfile
import threading
import urllib.request
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psycopg
import pytest
from aiosmtpd.controller import Controller

from tests.support.broker import find_free_port, wait_until

NO_PROXY_OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def get_json(url):
    """Return the decoded JSON response of `url`, or None after a connection or HTTP error."""
    with suppress(OSError), NO_PROXY_OPENER.open(url, timeout=30) as response:
        return json.load(response)


class WebhookReceiver:
    """An HTTP server that refuses connections until `start`. `get_status_code` maps a body to its status."""

    def __init__(self):
        self.port = find_free_port()
        self.url = f"http://127.0.0.1:{self.port}/hook"
        self.requests = []  # the headers and raw body of each accepted request
        self.get_status_code = lambda body: 200
        self._server = None

    @property
    def bodies(self):
        """The decoded JSON bodies of the accepted requests."""
        return [json.loads(body) for _, body in self.requests]

    def build_response(self, headers, body):
        """Return the status, headers and body of the response to a request with `headers` and `body`."""
        return self.get_status_code(json.loads(body)), {}, b""

    def start(self):
        """Start listening, and return this receiver."""
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                status, headers, response_body = receiver.build_response(self.headers, body)
                if status < 300:
                    receiver.requests.append((self.headers, body))
                self.send_response_only(status)
                for name, value in headers.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(response_body)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", self.port), Handler)
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def close(self):
        """Stop the server if it is running."""
        if self._server:
            self._server.shutdown()
            self._server.server_close()


class MailServer:
    """An SMTP server that records messages. `options` are passed to aiosmtpd's Controller."""

    def __init__(self, **options):
        self.port, self.messages, self.recipients = find_free_port(), [], []
        self._controller = Controller(self, hostname="127.0.0.1", port=self.port, ready_timeout=60, **options)
        self._is_running = False

    async def handle_DATA(self, server, session, envelope):  # noqa: N802 (aiosmtpd's name)
        self.messages.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        self.recipients.append(envelope.rcpt_tos)
        return "250 OK"

    def build_route(self, **overrides):
        """Return the settings of an email route to this server, with `overrides`."""
        connection_settings = {"host": "127.0.0.1", "port": self.port, "security": "none"}
        return (
            {"kind": "email", "sender": "desk@example.com", "to": ["mcc@example.com"]}
            | connection_settings
            | overrides
        )

    def start(self):
        """Start listening, and return this server."""
        self._controller.start()
        self._is_running = True
        return self

    def close(self):
        """Stop the server if it is running."""
        if self._is_running:
            self._controller.stop()


class Alertmanager:
    """An Alertmanager process with its data in `directory`, which forwards alerts to `receiver`."""

    def __init__(self, directory, receiver):
        self._program = shutil.which("prometheus-alertmanager") or shutil.which("alertmanager")
        if not self._program:
            pytest.skip("needs Alertmanager: apt-get install prometheus-alertmanager")
        self._directory, self._process = directory, None
        self.url = f"http://127.0.0.1:{find_free_port()}"
        route = {"receiver": "pager", "group_by": ["..."], "group_wait": "0s", "group_interval": "1s"}
        receivers = [{"name": "pager", "webhook_configs": [{"url": receiver.url}]}]
        (directory / "alertmanager.yml").write_text(json.dumps({"route": route, "receivers": receivers}))

    def start(self):
        """Start the process, wait until its API responds, and return this object."""
        flags = {
            "config.file": self._directory / "alertmanager.yml",
            "storage.path": self._directory / "alertmanager",
            "web.listen-address": self.url.removeprefix("http://"),
            "cluster.listen-address": "",
        }
        command = [self._program, *(f"--{name}={value}" for name, value in flags.items())]
        self._process = subprocess.Popen(command, stderr=subprocess.DEVNULL)
        wait_until(lambda: self.list_alerts() is not None, "Alertmanager to start")
        return self

    def list_alerts(self):
        """Return the firing alerts, or None if the API does not respond."""
        return get_json(f"{self.url}/api/v2/alerts")

    def get_label_values(self, name):
        """Return the sorted values of the label `name` over the firing alerts."""
        return sorted(alert["labels"].get(name, "") for alert in self.list_alerts())

    def close(self):
        """Kill the process if it was started."""
        if self._process:
            self._process.kill()
            self._process.wait()


class Postgres:
    """A client of the PostgreSQL server on the loopback `port`."""

    def __init__(self, port):
        self._server, self._database_count = f"postgresql://postgres@127.0.0.1:{port}", 0

    def execute(self, statement):
        """Execute `statement` in the `postgres` database, with autocommit."""
        with psycopg.connect(f"{self._server}/postgres", autocommit=True) as connection:
            connection.execute(statement)

    def is_ready(self):
        """Return whether the server accepts queries."""
        with suppress(psycopg.OperationalError):
            self.execute("SELECT 1")
            return True
        return False

    def create_database(self):
        """Create an empty database, and return its URL."""
        self._database_count += 1
        self.execute(f"CREATE DATABASE desk{self._database_count}")
        return f"{self._server}/desk{self._database_count}"


@contextmanager
def run_postgres():
    """Yield a Postgres for a temporary server, or skip the test if PostgreSQL is not installed."""
    initdb_paths = [
        *sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), reverse=True),
        shutil.which("initdb"),
    ]
    if not initdb_paths[0]:
        pytest.skip("needs PostgreSQL's server: apt-get install postgresql")
    bin_directory, port = Path(initdb_paths[0]).parent, find_free_port()
    user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root
    with tempfile.TemporaryDirectory() as directory:
        if user:
            shutil.chown(directory, user)
        process_options = {
            "user": user,
            "cwd": directory,
            "stdout": subprocess.DEVNULL,
            "stderr": subprocess.DEVNULL,
        }
        initdb_command = [
            bin_directory / "initdb",
            "-D",
            "data",
            "-U",
            "postgres",
            "-A",
            "trust",
            "-E",
            "UTF8",
            "--no-sync",
        ]
        subprocess.run(initdb_command, check=True, **process_options)
        server_command = [
            bin_directory / "postgres",
            "-D",
            "data",
            "-F",
            "-h",
            "127.0.0.1",
            "-p",
            str(port),
            "-k",
            directory,
        ]
        with subprocess.Popen(server_command, **process_options) as process:
            try:
                postgres = Postgres(port)
                wait_until(postgres.is_ready, "PostgreSQL to start")
                yield postgres
            finally:
                process.send_signal(signal.SIGQUIT)


def write_routes(directory, *routes):
    """Write `routes` to a settings file in `directory`, and return its path."""
    tables = (
        "[[routes]]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in route.items())
        for route in routes
    )
    path = directory / "routes.toml"
    path.write_text("".join(tables))
    return path
