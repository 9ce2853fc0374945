"""The standalone console, which serves the output directory of `replay` or `demo`."""

import asyncio
import signal
import sys
from pathlib import Path

from aiohttp import web

from enginewatch.agent.config.settings import Settings
from enginewatch.agent.console.access import LOCAL_ONLY_MESSAGE, AccessControl, is_loopback
from enginewatch.agent.console.server import Console
from enginewatch.agent.desk.factory import create_alert_service
from enginewatch.agent.desk.forecasting import Forecaster
from enginewatch.agent.desk.replay_import import import_replay_directory, run_replay_watches
from enginewatch.agent.desk.service import run_periodically
from enginewatch.agent.runtime.gc_tuning import configure_gc
from enginewatch.agent.runtime.serving import translate_bind_errors
from enginewatch.agent.runtime.tasks import wait_first_completed
from enginewatch.errors import UserError


def serve_directory(directory: Path, settings: Settings) -> None:
    """Serve `directory` with `settings` until SIGTERM or SIGINT. Historical alerts send no notifications."""
    host, port = settings.worker.host, settings.worker.port
    if not AccessControl(settings.console).has_tokens and not is_loopback(host):
        raise UserError(LOCAL_ONLY_MESSAGE)
    alert_service = create_alert_service(settings, has_routes=False)
    print(f"Loading {directory}", file=sys.stderr)
    database = import_replay_directory(
        directory, alert_service, Path(settings.worker.data) if settings.worker.data else None
    )

    async def run_server() -> None:
        stop_event = asyncio.Event()
        for signal_number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(signal_number, stop_event.set)
        Console(settings.console, database, alert_service).register_routes(app := web.Application())
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=2)
        await runner.setup()
        configure_gc()
        with translate_bind_errors(host, port):
            await web.TCPSite(runner, host, port).start()
        print(f"Open http://{host}:{port}/ and press Ctrl-C to stop.", file=sys.stderr)
        await wait_first_completed(
            stop_event.wait(),
            Forecaster(database, alert_service.fleet, alert_service.user_types).run(),
            run_periodically(
                settings.desk.watch_interval_s, lambda: run_replay_watches(database, alert_service)
            ),
        )
        await runner.cleanup()

    try:
        asyncio.run(run_server())
    finally:
        database.close()
