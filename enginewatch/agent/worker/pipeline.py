"""The intake and monitor stages as one Faust service, which stops the worker if a stage stalls."""

import asyncio
import faulthandler
import logging
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from mode import Service

from enginewatch.agent.config.settings import Settings
from enginewatch.agent.kafka.membership import run_stage
from enginewatch.agent.kafka.stage import Stage, StageStatus
from enginewatch.agent.kafka.steps import Step
from enginewatch.agent.kafka.topics import Topic, Topics, prepare_topics
from enginewatch.agent.readers.config_files import open_envelopes
from enginewatch.agent.runtime.tasks import gather_all, wait_first_completed
from enginewatch.agent.worker.capacity import compute_max_aircraft
from enginewatch.agent.worker.intake_step import IntakeStep
from enginewatch.agent.worker.metrics import Metrics
from enginewatch.agent.worker.monitor_step import MonitorStep
from enginewatch.agent.worker.routing import AircraftRouter, compute_fleet_digest, load_router
from enginewatch.errors import UserError
from enginewatch.processors.ingest.validation import Intake
from enginewatch.processors.monitor import Monitor
from enginewatch.processors.schema.fleet import Fleet

log = logging.getLogger(__name__)

SHUTDOWN_TIMEOUT_S = 5.0  # time allowed for open transactions to commit after a stop request
SECONDS_PER_DAY = 86_400


class Pipeline(Service):
    """Runs the intake and monitor stages, and passes any fatal error to `on_failure`."""

    mundane_level = "debug"

    def __init__(
        self,
        settings: Settings,
        fleet: Fleet,
        make_monitor: Callable[[], Monitor],
        model_names: Mapping[str, str],
        on_failure: Callable[[Exception], None],
    ) -> None:
        super().__init__()
        self._settings = settings
        self._fleet = fleet
        self._envelopes = open_envelopes(settings.input)
        self._fleet_digest = compute_fleet_digest(settings.input)
        self._make_monitor = make_monitor
        self._on_failure = on_failure
        self._stop_event = asyncio.Event()
        self._is_connected = False
        self._task: asyncio.Task[None] | None = None
        self.statuses = {"intake": StageStatus(), "monitor": StageStatus()}
        self.metrics = Metrics(self.statuses, model_names)

    @property
    def monitors(self) -> list[Monitor]:
        """The monitors of the partitions that are currently assigned to this worker."""
        return [step.monitor for step in self.statuses["monitor"].steps if isinstance(step, MonitorStep)]

    async def on_start(self) -> None:
        """Start the task that runs both stages."""
        self._task = asyncio.create_task(self._run_pipeline())

    async def on_stop(self) -> None:
        """Stop both stages, and wait up to `SHUTDOWN_TIMEOUT_S` for their open transactions."""
        self._stop_event.set()
        if self._task:
            await asyncio.wait([self._task], timeout=SHUTDOWN_TIMEOUT_S if self._is_connected else 0)

    async def _run_pipeline(self) -> None:
        with self._report_failure():
            topics = await prepare_topics(self._settings.kafka)
            router = await load_router(self._settings.kafka, topics, self._fleet, self._fleet_digest)
            stages = self._build_stages(topics, router)
            self._is_connected = True
            for stage in stages:
                stage.status.progress_s = time.monotonic()  # startup has its own timeout
            await wait_first_completed(gather_all(map(self._run_stage, stages)), self._run_watchdog())

    async def _run_stage(self, stage: Stage) -> None:
        with self._report_failure():  # errors are caught per stage, so that the other stage stops cleanly
            await run_stage(stage, self._stop_event)

    @contextmanager
    def _report_failure(self) -> Iterator[None]:
        """Pass any error to `on_failure`. Faust's crash handler would print a traceback for a UserError."""
        try:
            yield
        except Exception as error:
            self._on_failure(error)

    def _build_stages(self, topics: Topics, router: AircraftRouter) -> list[Stage]:
        kafka, worker = self._settings.kafka, self._settings.worker
        max_aircraft = compute_max_aircraft(self._settings, topics.state.partition_count)

        def make_limited_monitor() -> Monitor:
            monitor = self._make_monitor()
            monitor.max_aircraft = max_aircraft
            return monitor

        def make_intake_step(partition: int) -> IntakeStep:
            return IntakeStep(Intake(self._fleet, self._envelopes), topics, router, partition)

        def make_monitor_step(partition: int) -> MonitorStep:
            retire_after_s = worker.retire_after_days * SECONDS_PER_DAY
            return MonitorStep(
                make_limited_monitor, topics, router, kafka, retire_after_s, partition, self._envelopes
            )

        def build_stage(name: str, source: Topic, make_step: Callable[[int], Step]) -> Stage:
            return Stage(name, source, make_step, topics, kafka, worker, self.metrics, self.statuses[name])

        log.info("Reading %s from %s", topics.input.name, kafka.brokers)
        return [
            build_stage("intake", topics.input, make_intake_step),
            build_stage("monitor", topics.by_aircraft, make_monitor_step),
        ]

    async def _run_watchdog(self) -> None:
        give_up_s = self._settings.worker.give_up_s
        try:
            while True:
                # This timer runs without the event loop or the GIL, so it also terminates a hung kernel.
                faulthandler.dump_traceback_later(give_up_s + SHUTDOWN_TIMEOUT_S, exit=True)
                await asyncio.sleep(min(1.0, give_up_s / 4))
                for name, status in self.statuses.items():
                    if status.stalled_s > give_up_s:
                        cause = f" Last error: {status.error}" if status.error else ""
                        message = f"The {name} stage made no progress in {give_up_s:g} s.{cause}"
                        self._on_failure(UserError(message))
        finally:
            faulthandler.cancel_dump_traceback_later()
