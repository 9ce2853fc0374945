"""Consoles for the browser tests: a standalone one on SQLite, and a live worker's on PostgreSQL."""

import json
import subprocess
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress

import msgspec
import pytest

from enginewatch.agent.storage.database import Database, build_database_url
from tests.support.analysis_traffic import make_analysis_messages
from tests.support.broker import find_free_port, wait_until
from tests.support.commands import run_command
from tests.support.deployment import ENGINEWATCH_COMMAND, Deployment
from tests.support.desk import DeskHarness, wait_until_output_stored
from tests.support.servers import NO_PROXY_OPENER, WebhookReceiver
from tests.support.traffic import make_report_line, write_lines

TOKENS = {"night shift": "n" * 20, "day shift": "d" * 20}
LIVE_PARAMETER = pytest.param("postgresql", marks=[pytest.mark.broker, pytest.mark.database])
STALL_S = 6
TIMEOUT_MS = 60_000  # reached only if a page hangs
CONSOLE_SETTINGS = "[console]\nrefresh_s = 0.5\n" + "".join(
    f'[[console.users]]\nname = "{name}"\nrole = "controller"\ntoken = "{token}"\n'
    for name, token in TOKENS.items()
)


def make_console_lines():
    """Return the messages that both consoles hold.

    T-3 has one EGT exceedance, and T-1 has a 12 °C shift in its last 15 reports. The aircraft A-* and B-*
    are those of `analysis_traffic`.
    """
    egt_c = {(3, 50): 990.0} | {(1, index): 628.0 for index in range(45, 60)}
    return [
        make_report_line(f"T-{aircraft_index}", index, egt_c.get((aircraft_index, index), 616.0))
        for index in range(60)
        for aircraft_index in range(5)
    ] + list(map(msgspec.json.encode, make_analysis_messages()))


def call_in_thread(function, *arguments):
    """Return `function(*arguments)`. `asyncio.run` cannot run in the thread of Playwright's event loop."""
    with ThreadPoolExecutor(1) as executor:
        return executor.submit(function, *arguments).result()


def assert_fits_viewport(page):
    """Assert that `page` needs no horizontal scrolling."""
    assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]


class ConsoleServer:
    """A running console on `port`.

    `desk` writes alerts to its database. It must not add scores, because the console assigns the ids of
    installations. `broker`, `deployment`, `worker` and `pager`, which receives its route, are None unless
    it is live.
    """

    def __init__(self, port):
        self.url = f"http://127.0.0.1:{port}"
        self.desk = self.broker = self.deployment = self.worker = self.pager = None

    def get_body(self, path, body=None, user="day shift"):
        """Return the response to `user` at `path`, or None after an error. `body` is posted as JSON."""
        headers = {"Authorization": f"Bearer {TOKENS[user]}"}
        request = urllib.request.Request(self.url + path, body and json.dumps(body).encode(), headers)
        with suppress(OSError), NO_PROXY_OPENER.open(request, timeout=30) as response:
            return response.read()

    def get_json(self, path, body=None):
        """Return `get_body(path, body)`, decoded from JSON."""
        return json.loads(self.get_body(path, body) or "null")

    def find_engine_id(self, aircraft, position=1):
        """Return the id of the engine that is installed at `position` of `aircraft`, or None."""
        engines = self.get_json(f"/api/engines?q={aircraft}")["engines"]
        locations = {(each["aircraft"], each["position"], each["removed"]): each["id"] for each in engines}
        return locations.get((aircraft, position, None))

    def publish_lines(self, *lines):
        """Send `lines` to the input topic of the live worker."""
        call_in_thread(self.deployment.send_records, "input", [(0, None, line) for line in lines])


@contextmanager
def run_console_process(directory, port, *options):
    """Run `enginewatch console` on `directory` with `options`, from when it responds on `port`."""
    with subprocess.Popen(
        [*ENGINEWATCH_COMMAND, "console", directory, "--port", str(port), *options]
    ) as process:
        try:
            wait_until(lambda: ConsoleServer(port).get_body("/api/status"), "the console to start")
            yield
        finally:
            process.kill()


def replay_console_lines(directory):
    """Replay `make_console_lines()` into `directory`."""
    input_path = write_lines(directory / "in.jsonl", make_console_lines())
    result = call_in_thread(run_command, "replay", input_path, "--out", directory)
    assert result.returncode == 0, result.stderr


@contextmanager
def run_standalone_console(replay_directory, directory):
    """Yield the `ConsoleServer` of `enginewatch console` on `replay_directory`. It writes in `directory`."""
    (config := directory / "settings.toml").write_text(CONSOLE_SETTINGS)
    with run_console_process(
        replay_directory, port := find_free_port(), "--config", config, "--data", directory
    ):
        (sqlite_path,) = directory.glob("desk-*.sqlite")
        with closing(Database(build_database_url(None, sqlite_path))) as database:
            console = ConsoleServer(port)
            console.desk = DeskHarness(database)
            yield console


@contextmanager
def run_live_console(directory, broker, database_url):
    """Yield the `ConsoleServer` of a worker on `broker` and `database_url`, with its files in `directory`."""
    with (
        closing(WebhookReceiver().start()) as pager,
        Deployment(broker.address, directory, partitions=1) as deployment,
        closing(Database(build_database_url(database_url, directory))) as database,
    ):
        config = directory / "settings.toml"
        config.write_text(f'{CONSOLE_SETTINGS}[[routes]]\nkind = "webhook"\nurl = "{pager.url}"\n')
        desk_settings = {
            "desk_enabled": "true",
            "desk_database": database_url,
            "desk_aircraft_silent_days": 0,
        }
        worker = deployment.start_worker("--config", config, worker_stall_s=STALL_S, **desk_settings)
        console = ConsoleServer(worker.wait_until_healthy().port)
        console.broker, console.deployment, console.worker, console.pager = broker, deployment, worker, pager
        console.publish_lines(*make_console_lines())
        call_in_thread(deployment.wait_until_drained)
        wait_until(lambda: (console.get_json("/api/status") or {}).get("up"), "the desk to start")
        console.desk = DeskHarness(database)
        call_in_thread(wait_until_output_stored, console.desk, deployment)
        yield console
        deployment.print_worker_logs()


def parametrize_console(*combinations):
    """Parametrize a test with `combinations` of a database and a width. Two cover both of each."""
    parameters = [
        pytest.param(database, width, marks=LIVE_PARAMETER.marks if database == "postgresql" else ())
        for database, width in combinations
    ]
    return pytest.mark.parametrize(("console", "page"), parameters, indirect=True)
