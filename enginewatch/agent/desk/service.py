"""The desk's main loop: two topic consumers, a dispatcher per route, the event publisher and housekeeping."""

import asyncio
import logging
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from sqlalchemy import Connection

from enginewatch.agent.config.kafka import KafkaSettings
from enginewatch.agent.desk.alert_service import AlertService
from enginewatch.agent.desk.consumer import MAX_BATCH_RECORDS, LostOffsets, TopicConsumer
from enginewatch.agent.desk.data_loss import report_topic_loss
from enginewatch.agent.desk.digest import enqueue_digests
from enginewatch.agent.desk.event_queue import enqueue_moved_inspections
from enginewatch.agent.desk.forecasting import Forecaster
from enginewatch.agent.desk.publisher import publish_events
from enginewatch.agent.desk.renames import rename_aircraft
from enginewatch.agent.desk.sender_election import MAX_PROGRESS_DIFFERENCE_S, SenderElection
from enginewatch.agent.desk.status import HEARTBEAT_KEY, LAST_SCORE_TIME_KEY
from enginewatch.agent.desk.watches import run_watches
from enginewatch.agent.kafka.topics import get_topic_name
from enginewatch.agent.notifications.dispatcher import NotificationDispatcher
from enginewatch.agent.notifications.outbox import delete_orphaned_entries
from enginewatch.agent.notifications.retries import delete_expired_refusals, resume_suspended_entries
from enginewatch.agent.notifications.routes import Route
from enginewatch.agent.notifications.selection import warn_of_unknown_operators
from enginewatch.agent.notifications.senders import open_sender
from enginewatch.agent.runtime.tasks import wait_first_completed
from enginewatch.agent.storage.database import Database, describe_error, get_bookmark, set_bookmark
from enginewatch.agent.storage.decoding import SCORE_DECODER, decode_alerts, decode_lines
from enginewatch.agent.storage.history import HistoryWriter
from enginewatch.agent.storage.monthly import apply_retention
from enginewatch.errors import UserError

log = logging.getLogger(__name__)

HOUSEKEEPING_INTERVAL_S = 1.0
BASE_THREAD_COUNT, THREADS_PER_ROUTE = 8, 4
RETENTION_INTERVAL_S = 6 * 3600.0
SCORES_PAUSE_S = 0.5
MAX_WATCH_INTERVAL_S = 3600.0  # a continuous stream of old reports must not disable the watches


async def run_desk(database: Database, alert_service: AlertService, kafka: KafkaSettings) -> None:
    """Acquire the leader lock of `database`, then apply the output topics of `kafka` to `alert_service`.

    Runs until it is cancelled or the database fails.
    """
    # DNS lookups also use `executor`, and one route's slow resolver must not exhaust its threads.
    executor = ThreadPoolExecutor(BASE_THREAD_COUNT + THREADS_PER_ROUTE * len(alert_service.routes))
    asyncio.get_running_loop().set_default_executor(executor)
    database.migrate()
    with database.open_leader_lock() as try_acquire_lock:
        if not try_acquire_lock():
            log.info("desk: another worker is the leader of %s; standing by", database.name)
            while not try_acquire_lock():
                await asyncio.sleep(HOUSEKEEPING_INTERVAL_S)
        log.info(
            "desk: elected leader of %s, with routes: %s",
            database.name,
            ", ".join(alert_service.routes) or "none",
        )
        warn_of_unknown_operators(alert_service.routes, alert_service.fleet)
        await _DeskLeader(database, alert_service, kafka, try_acquire_lock).run()


async def run_periodically(interval_s: float, task: Callable[[], None]) -> None:
    """Run the blocking `task` in a thread, with `interval_s` between runs, until cancelled."""
    while True:
        await asyncio.to_thread(task)
        await asyncio.sleep(interval_s)


class _DeskLeader:
    def __init__(
        self,
        database: Database,
        alert_service: AlertService,
        kafka: KafkaSettings,
        try_acquire_lock: Callable[[], bool],
    ) -> None:
        self._database, self._alert_service, self._settings = database, alert_service, alert_service.settings
        self._try_acquire_lock, self._kafka = try_acquire_lock, kafka
        self._history: HistoryWriter | None = None
        self._task_errors: dict[str, str] = {}
        self._last_backlog_s = self._last_watch_s = time.time()  # a restart may have interrupted a backlog
        self._consumers = (
            TopicConsumer(
                database, kafka, get_topic_name(kafka, "alerts"), self._prepare_alerts, self._report_loss, 0.0
            ),
            TopicConsumer(
                database,
                kafka,
                get_topic_name(kafka, "scores"),
                self._prepare_scores,
                self._report_loss,
                SCORES_PAUSE_S,
            ),
        )
        self._run_transaction(
            "aircraft renames", lambda connection, now_s: rename_aircraft(connection, alert_service, now_s)
        )
        self._run_transaction("new routes", alert_service.notify_new_routes)
        self._run_transaction("refused notifications", resume_suspended_entries)  # the settings may be new
        # Workers that share PostgreSQL have one desk, but each SQLite file has its own.
        needs_election = alert_service.routes and self._settings.database is None
        self._election = (
            SenderElection(database, alert_service.routes, self._is_reading_alerts, self._has_read_all_alerts)
            if needs_election
            else None
        )
        with database.begin_transaction() as connection:
            # The initial value lets `feed_silent` fire if no score ever arrives.
            if get_bookmark(connection, LAST_SCORE_TIME_KEY) is None:
                set_bookmark(connection, LAST_SCORE_TIME_KEY, time.time())

    async def run(self) -> None:
        """Run all tasks until one of them fails."""
        await wait_first_completed(
            *(consumer.run() for consumer in self._consumers),
            *([self._election.run(self._kafka)] if self._election else []),
            *(self._dispatch_route(name, route) for name, route in self._alert_service.routes.items()),
            publish_events(self._database, self._kafka),
            Forecaster(self._database, self._alert_service.fleet, self._alert_service.user_types).run(),
            run_periodically(HOUSEKEEPING_INTERVAL_S, self._run_housekeeping),
            run_periodically(
                min(HOUSEKEEPING_INTERVAL_S, self._settings.watch_interval_s),
                partial(self._run_task, "watches", self._run_watches_if_due),
            ),
            run_periodically(RETENTION_INTERVAL_S, partial(self._run_task, "retention", self._run_retention)),
        )

    async def _dispatch_route(self, name: str, route: Route) -> None:
        async with open_sender(route) as sender:
            if self._election:
                await self._election.wait_until_decided()
            role = self._election.role if self._election else None
            await NotificationDispatcher(self._database, name, route, sender, role=role).run()

    def _is_reading_alerts(self) -> bool:
        return time.time() - (self._consumers[0].progress_s or 0.0) < MAX_PROGRESS_DIFFERENCE_S / 2

    def _has_read_all_alerts(self) -> bool:
        return self._is_reading_alerts() and not self._consumers[0].lag_offsets

    def _prepare_alerts(self, values: list[bytes]) -> Callable[[Connection], None]:
        lines = decode_alerts(values)

        def write(connection: Connection) -> None:
            self._alert_service.apply_alerts(connection, lines, time.time())
            self._track_backlog(lines[-1].time.timestamp() if lines else None)

        return write

    def _prepare_scores(self, values: list[bytes]) -> Callable[[Connection], None]:
        scores = decode_lines(SCORE_DECODER, values)

        def write(connection: Connection) -> None:
            # If `add_scores` raises, the writer's cache is invalid, so the next batch creates a new writer.
            history = self._history or HistoryWriter(connection, self._alert_service.fleet)
            self._history = None
            history.add_scores(connection, scores)
            self._history = history
            set_bookmark(connection, LAST_SCORE_TIME_KEY, time.time())
            self._track_backlog(scores[-1].time.timestamp() if scores else None)

        return write

    def _report_loss(self, connection: Connection, topic: str, lost_offsets: LostOffsets) -> None:
        report_topic_loss(connection, self._alert_service, topic, lost_offsets, time.time())

    def _track_backlog(self, time_s: float | None) -> None:
        if time_s is not None and self._alert_service.is_backlog_time(time_s, time.time()):
            self._last_backlog_s = time.time()

    def _is_backlog_over(self, now_s: float) -> bool:
        """Return whether the backlog has ended at `now_s`. The monitor may lag even at zero consumer lag."""
        is_lagging = any(consumer.lag_offsets > MAX_BATCH_RECORDS for consumer in self._consumers)
        return not is_lagging and now_s - self._last_backlog_s > self._settings.backlog_settle_s

    def _run_housekeeping(self) -> None:
        if not self._try_acquire_lock():
            raise UserError("Lost the leader lock: another worker is now the database's leader")
        self._run_transaction("backlog release", self._release_backlog)
        self._run_transaction("escalation", self._alert_service.escalate_overdue_cases)
        self._run_transaction(
            "digests", lambda connection, now_s: enqueue_digests(connection, self._alert_service, now_s)
        )
        self._run_transaction("reinstalled engines", enqueue_moved_inspections)
        if progress_s := min(consumer.progress_s or 0.0 for consumer in self._consumers):
            with self._database.begin_transaction() as connection:
                set_bookmark(
                    connection,
                    HEARTBEAT_KEY,
                    [progress_s, sum(consumer.lag_offsets for consumer in self._consumers)],
                )

    def _release_backlog(self, connection: Connection, now_s: float) -> None:
        self._alert_service.release_held_cases(
            connection, now_s, is_backlog_over=self._is_backlog_over(now_s)
        )

    def _run_task(self, name: str, task: Callable[[], None]) -> None:
        """Run the housekeeping `task`, and log any exception under `name`, so that delivery continues."""
        try:
            task()
        except Exception as error:
            if self._task_errors.get(name) != (reason := describe_error(error)):
                log.error("desk: housekeeping task %r failed: %s", name, reason)
            self._task_errors[name] = reason

    def _run_transaction(self, name: str, write: Callable[[Connection, float], None]) -> None:
        def commit() -> None:
            with self._database.begin_transaction() as connection:
                write(connection, time.time())

        self._run_task(name, commit)

    def _run_watches_if_due(self) -> None:
        """Run the watches if their interval has elapsed.

        A backlog extends the interval to `MAX_WATCH_INTERVAL_S`, since unread aircraft would appear silent.
        """
        now_s = time.time()
        interval_s = self._settings.watch_interval_s if self._is_backlog_over(now_s) else MAX_WATCH_INTERVAL_S
        if now_s - self._last_watch_s >= interval_s:
            self._last_watch_s = now_s
            with self._database.open_connection() as connection:
                last_score_s = get_bookmark(connection, LAST_SCORE_TIME_KEY)
            run_watches(self._database, self._alert_service, now_s, last_score_s)

    def _run_retention(self) -> None:
        apply_retention(self._database, self._settings.keep_days, time.time())
        with self._database.begin_transaction() as connection:
            if count := delete_orphaned_entries(connection, self._alert_service.routes, time.time()):
                log.warning("desk: deleted %d notifications of routes that are no longer configured", count)
            if count := delete_expired_refusals(connection, time.time()):
                log.error("desk: deleted %d notifications that were refused for a week", count)
