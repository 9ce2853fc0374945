"""Consoles for tests. Consecutive browser tests share one Chromium and one console for each database."""

import asyncio
from contextlib import ExitStack, contextmanager

import msgspec
import pytest
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer
from playwright.sync_api import expect, sync_playwright

from enginewatch.agent.config.console import ConsoleSettings
from enginewatch.agent.console.server import Console
from tests.support.console import (
    LIVE_PARAMETER,
    TIMEOUT_MS,
    TOKENS,
    call_in_thread,
    replay_console_lines,
    run_live_console,
    run_standalone_console,
)

VIEWPORTS = {"desktop": {"width": 1280, "height": 900}, "phone": {"width": 375, "height": 740}}

# A session fixture would leave Playwright's event loop running, which breaks `asyncio.run` in later tests.
_exit_stack, _resources = ExitStack(), {}


def get_shared_resource(name, open_resource):
    """Return the resource `name`. The first call enters the context manager `open_resource()`."""
    if name not in _resources:
        _resources[name] = _exit_stack.enter_context(open_resource())
    return _resources[name]


@pytest.hookimpl(trylast=True)
def pytest_runtest_teardown(nextitem):
    if nextitem is None or "browser" not in nextitem.fixturenames:
        _resources.clear()
        _exit_stack.close()


@contextmanager
def open_browser(executable_path):
    expect.set_options(timeout=TIMEOUT_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable_path)


@pytest.fixture
def browser(chromium):
    """The shared Chromium."""
    return get_shared_resource("browser", lambda: open_browser(chromium))


@pytest.fixture(scope="session")
def replay_directory(tmp_path_factory):
    """The output of `replay` for `make_console_lines()`."""
    replay_console_lines(directory := tmp_path_factory.mktemp("replay"))
    return directory


@pytest.fixture(params=["sqlite", LIVE_PARAMETER])
def console(request, tmp_path_factory):
    """The standalone console on SQLite, and a live worker's on PostgreSQL. Both hold `make_console_lines()`.

    For only the second, use `pytest.mark.parametrize("console", [LIVE_PARAMETER], indirect=True)`.
    """

    def open_console():
        directory = tmp_path_factory.mktemp(request.param)
        if request.param == "sqlite":
            return run_standalone_console(request.getfixturevalue("replay_directory"), directory)
        broker = call_in_thread(request.getfixturevalue, "broker")
        postgres = request.getfixturevalue("postgres")
        return run_live_console(directory, broker, postgres.create_database())

    return get_shared_resource(request.param, open_console)


@pytest.fixture(params=list(VIEWPORTS))
def page(request, browser, console):
    """A page of each width, logged in to `console` as "night shift".

    The test fails after a script error or a request to another host.
    """
    requested_urls, errors = [], []
    with browser.new_context(base_url=console.url, viewport=VIEWPORTS[request.param]) as context:
        context.set_default_timeout(TIMEOUT_MS)
        context.request.post("/login", form={"token": TOKENS["night shift"]}, max_redirects=0)
        context.on("request", lambda each: requested_urls.append(each.url))
        context.on("weberror", lambda each: errors.append(each.error))
        yield context.new_page()
    assert [url for url in requested_urls if not url.startswith((console.url, "data:", "blob:"))] == []
    assert errors == []


@pytest.fixture
def start_console():
    """Yield a function that starts a console and returns a client, which gives (status, text, headers)."""
    with asyncio.Runner() as runner:
        clients = []

        async def start_client(desk, settings):
            Console(settings, desk.database, desk.alert_service).register_routes(app := web.Application())
            clients.append(TestClient(TestServer(app)))
            await clients[-1].start_server()
            return clients[-1]

        async def fetch_response(client, path, **options):
            method = "POST" if options.keys() & {"json", "data"} else "GET"
            async with client.request(method, path, allow_redirects=False, **options) as response:
                return response.status, await response.text("utf-8-sig"), response.headers

        def start_server(desk, users=(), **settings):
            settings = msgspec.convert({"users": users} | settings, ConsoleSettings)
            client = runner.run(start_client(desk, settings))
            return lambda path, **options: runner.run(fetch_response(client, path, **options))

        yield start_server
        for client in clients:
            runner.run(client.close())
