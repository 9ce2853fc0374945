"""Supervises the desk process from the worker, and serves its console and metrics."""

import asyncio
import logging
import os
import sqlite3
import sys
import time
from collections.abc import Iterator
from contextlib import suppress

import msgspec
from mode import Service
from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector
from sqlalchemy.exc import DBAPIError

from enginewatch.agent.config.settings import Settings
from enginewatch.agent.console.access import LOCAL_ONLY_MESSAGE, is_loopback
from enginewatch.agent.console.server import Console
from enginewatch.agent.desk.data_loss import report_database_loss
from enginewatch.agent.desk.factory import create_alert_service, create_database
from enginewatch.agent.desk.lag import poll_offsets
from enginewatch.agent.desk.service import run_periodically
from enginewatch.agent.desk.stalls import watch_pipeline
from enginewatch.agent.desk.status import DeskStatus, SupervisorState, get_desk_status
from enginewatch.agent.notifications.senders import open_sender
from enginewatch.agent.storage.database import (
    CORRUPTION_EXIT_STATUS,
    DatabaseReplacedError,
    describe_error,
    get_sqlite_error_code,
    is_corruption_error,
)
from enginewatch.errors import UserError

log = logging.getLogger(__name__)

MIN_RESTART_DELAY_S, MAX_RESTART_DELAY_S = 1.0, 30.0
POLL_INTERVAL_S = 1.0
STABLE_AFTER_S = 15.0  # minimum uptime after repeated failures before the process is reported as up


class DeskSupervisor(Service, Collector):
    """Restarts the desk process when it exits, and exports its status as Prometheus metrics."""

    mundane_level = "debug"

    def __init__(self, settings: Settings) -> None:
        """Raise `UserError` for invalid `settings`. An unreachable database server is not an error here."""
        super().__init__()
        self._settings = settings
        self._database, self._alert_service = create_database(settings), create_alert_service(settings)
        self._supervisor_state = SupervisorState(up_after_s=time.time(), stall_s=settings.worker.stall_s)
        self._restart_count = 0
        self._loss_cause: str | None = None  # the cause of a SQLite file loss, until the alert is stored
        self.console = Console(settings.console, self._database, self._alert_service, self._supervisor_state)
        self._status: DeskStatus | None = None
        self._background_tasks: list[asyncio.Task[None]] = []
        if settings.desk.database is None:
            try:
                self._database.migrate()
            except UserError as error:  # `_supervise_process` retries file and disk errors
                is_disk_error = get_sqlite_error_code(error) in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)
                if not is_disk_error and not is_corruption_error(error):
                    raise
        if not self.console.access.has_tokens and not is_loopback(settings.worker.host):
            log.warning(LOCAL_ONLY_MESSAGE)

    async def check_routes(self) -> None:
        """Raise `UserError` if a route's certificate or secret file cannot be read."""
        for route in self._alert_service.routes.values():
            async with open_sender(route):
                pass

    async def on_start(self) -> None:
        """Start the supervision and polling tasks."""
        offset_poller = poll_offsets(self._settings.kafka, self._supervisor_state)
        self._background_tasks = list(
            map(
                asyncio.create_task,
                (
                    self._supervise_process(),
                    run_periodically(POLL_INTERVAL_S, self._poll_status),
                    offset_poller,
                    watch_pipeline(self._settings.kafka, self._supervisor_state),
                ),
            )
        )

    async def on_stop(self) -> None:
        """Cancel the tasks, which terminates the desk process."""
        for task in self._background_tasks:
            task.cancel()
        await asyncio.gather(*self._background_tasks, return_exceptions=True)

    async def _supervise_process(self) -> None:
        delay_s, exit_status = MIN_RESTART_DELAY_S, None
        while True:
            started_s = time.monotonic()
            try:
                if self._settings.desk.database is None:
                    await asyncio.to_thread(self._recover_sqlite, exit_status == CORRUPTION_EXIT_STATUS)
                exit_status = await self._run_process()
                failure = f"exited with status {exit_status}"
            except (OSError, UserError, DBAPIError) as error:
                exit_status = CORRUPTION_EXIT_STATUS if is_corruption_error(error) else None
                failure = f"failed to start ({describe_error(error)})"
            if time.monotonic() - started_s > MAX_RESTART_DELAY_S:
                delay_s = MIN_RESTART_DELAY_S
            is_repeated = delay_s > MIN_RESTART_DELAY_S
            self._supervisor_state.up_after_s = time.time() + (
                delay_s + STABLE_AFTER_S if is_repeated else 0.0
            )
            self._supervisor_state.failure = failure
            self._restart_count += 1
            log.warning("desk: %s; restarting in %g s", failure, delay_s)
            await asyncio.sleep(delay_s)
            delay_s = min(2 * delay_s, MAX_RESTART_DELAY_S)

    def _recover_sqlite(self, is_corrupt: bool) -> None:
        """Recreate the database if the file was deleted or `is_corrupt`, and open a `data_lost` alert."""
        database = self._database
        is_replaced = database.is_replaced()
        if is_replaced or is_corrupt:
            backup_path = database.reset_file(is_corrupt=not is_replaced)
            fault = f"corrupt, and was renamed to {backup_path}" if backup_path else "deleted or replaced"
            self._loss_cause = f"The database {database.name} was {fault}."
            log.error("desk: THE DATABASE WAS LOST. %s", self._loss_cause)
        database.migrate()
        if self._loss_cause:
            with database.begin_transaction() as connection:
                report_database_loss(connection, self._alert_service, self._loss_cause, time.time())
            self._loss_cause = None

    async def _run_process(self) -> int:
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "enginewatch.agent.desk.process"),
            stdin=asyncio.subprocess.PIPE,
            env=os.environ
            | {"PYTHONPATH": os.pathsep.join(sys.path)},  # import the same package as the worker
        )
        try:
            assert process.stdin
            # The settings are passed on stdin, because `ps` would expose command-line arguments.
            process.stdin.write(msgspec.json.encode(self._settings) + b"\n")
            while process.returncode is None and not self._database.is_replaced():
                with suppress(TimeoutError):
                    await asyncio.wait_for(process.wait(), POLL_INTERVAL_S)
        finally:
            with suppress(ProcessLookupError):
                process.terminate()
            exit_status = await process.wait()
        return exit_status

    def _poll_status(self) -> None:
        """Cache the desk's status, so that a scrape never blocks on the database."""
        try:
            with self._database.open_connection() as connection:
                self._status = get_desk_status(
                    connection, self._alert_service.routes, time.time(), self._supervisor_state
                )
        except DBAPIError, DatabaseReplacedError:  # the desk process logs the cause
            self._status = None

    def collect(self) -> Iterator[Metric]:
        """Yield the desk's metrics from the cached status."""
        status = self._status
        is_up = status is not None and status.up
        yield GaugeMetricFamily("enginewatch_desk_up", "Whether a desk is making progress.", is_up)
        yield CounterMetricFamily(
            "enginewatch_desk_restarts", "Failures of this worker's desk process.", self._restart_count
        )
        if status is None:
            return
        yield GaugeMetricFamily(
            "enginewatch_desk_lag_offsets", "Scores and alerts not yet stored.", status.lag_offsets
        )
        yield GaugeMetricFamily(
            "enginewatch_maintenance_pending_age_seconds",
            "Age of the oldest maintenance event that the monitor has not acknowledged.",
            status.pending_maintenance_age_s,
        )
        deliveries = CounterMetricFamily(
            "enginewatch_deliveries", "Attempts to deliver a notice.", labels=("route", "outcome")
        )
        queue_length = GaugeMetricFamily(
            "enginewatch_outbox_notices", "Notices not yet delivered.", labels=("route",)
        )
        age = GaugeMetricFamily(
            "enginewatch_outbox_age_seconds", "How long the oldest notice has been due.", labels=("route",)
        )
        refused = GaugeMetricFamily(
            "enginewatch_outbox_refused_notices", "Notices refused permanently.", labels=("route",)
        )
        for route in status.routes:
            refused.add_metric((route.name,), route.refused)
            deliveries.add_metric((route.name, "delivered"), route.delivered)
            deliveries.add_metric((route.name, "failed"), route.failed)
            queue_length.add_metric((route.name,), route.waiting)
            age.add_metric((route.name,), route.oldest_s)
        yield from (deliveries, queue_length, age, refused)
