"""The Faust worker: life cycle, signals and a web server around the pipeline."""

import asyncio
import logging
import signal
from pathlib import Path

import faust
import msgspec
from faust.app.base import BootStrategy
from faust.web import Request, Response, View
from faust.web.base import BlueprintManager
from prometheus_client import CONTENT_TYPE_LATEST, disable_created_metrics, generate_latest

from enginewatch.agent.config.settings import Settings
from enginewatch.agent.readers.config_files import open_fleet
from enginewatch.agent.runtime.gc_tuning import configure_gc
from enginewatch.agent.runtime.serving import translate_bind_errors
from enginewatch.agent.runtime.tasks import cancel_remaining_tasks
from enginewatch.agent.wiring import create_monitor_factory, load_active_bundles
from enginewatch.agent.worker.desk import DeskSupervisor
from enginewatch.agent.worker.engine_metrics import render_engine_metrics
from enginewatch.agent.worker.health import check_health
from enginewatch.agent.worker.pipeline import Pipeline

log = logging.getLogger(__name__)
faust_log = logging.getLogger("faust")  # separates Faust's log records from enginewatch's loggers

STOP_TIMEOUT_S, CANCEL_TIMEOUT_S = 7.0, 1.0  # the sum of both timeouts is the deadline after SIGTERM


class NoKafkaBootStrategy(BootStrategy):
    """Disables Faust's Kafka clients: its consumer reads aborted records and acknowledges failed ones."""

    enable_kafka = False


class App(faust.App):
    BootStrategy = NoKafkaBootStrategy
    logger = faust_log

    async def on_first_start(self) -> None:
        """Skip creating Faust's table directories: the monitor's state is in Kafka."""


class Worker(faust.Worker):
    logger = faust_log

    def install_signal_handlers(self) -> None:
        """Skip Faust's handlers, which stop with no deadline and open a debugger on SIGUSR2."""


def make_app(settings: Settings, pipeline: Pipeline, desk: DeskSupervisor | None) -> App:
    """Return the Faust app that runs `pipeline` and `desk`, and serves HTTP as set in `settings`."""
    app = App(
        settings.kafka.prefix,
        web_bind=settings.worker.host,
        web_port=settings.worker.port,
    )
    app.web.blueprints = BlueprintManager()  # disables Faust's built-in pages, such as /table and /router
    app.service(pipeline)  # type: ignore[arg-type]  # Faust also accepts a service instance
    if desk:
        app.service(desk)  # type: ignore[arg-type]
        desk.console.register_routes(app.web.web_app)  # type: ignore[attr-defined]  # aiohttp driver only
        pipeline.metrics.registry.register(desk)

    async def handle_metrics(view: View, request: Request) -> Response:
        body = generate_latest(pipeline.metrics.registry)
        body += await render_engine_metrics(pipeline.monitors, settings.worker.max_exported_aircraft)
        return view.bytes(body, headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def handle_healthz(view: View, request: Request) -> Response:
        health = check_health(pipeline.statuses, settings.worker.stall_s)
        status = 200 if health.healthy else 503
        return view.bytes(msgspec.json.encode(health), content_type="application/json", status=status)

    app.page("/metrics")(handle_metrics)
    app.page("/healthz")(handle_healthz)
    return app


def run_worker(settings: Settings, models_directory: Path | None) -> None:
    """Run with `settings` and the bundles in `models_directory` until SIGTERM or SIGINT.

    Raise the pipeline's error if it fails.
    """
    fleet = open_fleet(settings.input)
    desk = DeskSupervisor(settings) if settings.desk.enabled else None
    model_names = {
        engine_type: bundle.name for engine_type, bundle in load_active_bundles(models_directory).items()
    }
    # Compile the kernels now, since compiling later would delay heartbeats.
    make_monitor = create_monitor_factory(settings, models_directory)
    disable_created_metrics()  # type: ignore[no-untyped-call]
    configure_gc()

    async def serve() -> None:
        exit_queue: asyncio.Queue[Exception | None] = asyncio.Queue()
        for signal_number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(signal_number, exit_queue.put_nowait, None)
        pipeline = Pipeline(settings, fleet, make_monitor, model_names, exit_queue.put_nowait)
        worker = Worker(make_app(settings, pipeline, desk), daemon=False, quiet=True, override_logging=False)
        worker.spinner = None
        host, port = settings.worker.host, settings.worker.port
        if desk:
            await desk.check_routes()
        try:
            with translate_bind_errors(host, port):
                await worker.start()
            log.info(
                "Serving %s/metrics and /healthz at http://%s:%d/", "the console, " * bool(desk), host, port
            )
            failure = await exit_queue.get()
        finally:
            await asyncio.wait([asyncio.create_task(worker.stop())], timeout=STOP_TIMEOUT_S)
            await cancel_remaining_tasks(CANCEL_TIMEOUT_S)
        if failure:
            raise failure

    # Avoid `asyncio.run`, which would wait with no timeout for a task that ignores cancellation.
    asyncio.new_event_loop().run_until_complete(serve())
    log.info("Stopped")
