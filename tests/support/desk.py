"""A synchronous test harness for the desk, with a simulated clock, and its fixtures."""

import asyncio
import json
from contextlib import AsyncExitStack, closing, contextmanager

import msgspec
import pytest

from enginewatch.agent.config.settings import Settings
from enginewatch.agent.desk.alert_service import AlertService
from enginewatch.agent.desk.event_queue import export_events
from enginewatch.agent.desk.forecasting import Forecaster
from enginewatch.agent.desk.renames import rename_aircraft
from enginewatch.agent.notifications.dispatcher import NotificationDispatcher
from enginewatch.agent.notifications.routes import index_routes_by_name
from enginewatch.agent.notifications.senders import open_sender
from enginewatch.agent.planning.forecasts import EngineForecast, EngineStatus
from enginewatch.agent.planning.store import complete_forecasts, save_forecasts
from enginewatch.agent.storage.cases import find_case, find_cases, to_utc_datetime
from enginewatch.agent.storage.database import Database, build_database_url, get_bookmark
from enginewatch.agent.storage.decoding import SCORE_DECODER, decode_alerts, decode_lines
from enginewatch.agent.storage.history import HistoryWriter
from enginewatch.agent.storage.schema import alerts
from enginewatch.processors.schema.fleet import Fleet
from enginewatch.processors.schema.messages import MaintenanceEvent
from enginewatch.processors.schema.outputs import ComponentProbability, RelatedFinding
from enginewatch.processors.schema.units import DAY_S
from tests.agent.report.builders import START_TIME, make_alert
from tests.support.broker import wait_until
from tests.support.servers import Alertmanager, MailServer, WebhookReceiver, run_postgres

START_S = START_TIME.timestamp()  # midnight on 1 January 2026


def make_score_line(day, aircraft="F-ONE", position=1, serial="697001", egt=0.0, **overrides):
    """Return an encoded cruise score on `day` whose EGT deviation is `egt` °C, with any `overrides`."""
    line = {"aircraft": aircraft, "position": position, "serial": serial, "phase": "cruise", "model": "m1"}
    line |= {"time": to_utc_datetime(START_S + day * DAY_S).isoformat(), "health_basis": "no adverse trend"}
    line |= {"egt_c": 600 + egt, "egt_deviation_c": egt, "egt_trend_c": egt}
    line |= dict.fromkeys(
        ("fuel_flow_deviation_pct", "fuel_flow_trend_pct", "n2_deviation_pct", "n2_trend_pct"), egt / 10
    )
    return json.dumps(line | overrides).encode()


def make_forecast(installation_id, aircraft="F-ONE", position=1, **fields):
    """Return the forecast with `fields` of an installed engine that last reported at `START_TIME`."""
    identity = installation_id, aircraft, position, f"S{installation_id}", "CFM56-5B"
    return EngineForecast(EngineStatus(*identity, True, START_TIME.date(), 40.0, 10_000, 5.0), **fields)


def make_exceedance(id="x", **overrides):
    """Return a critical exceedance alert line with `id` and any `overrides`."""
    return make_alert(
        id, **{"kind": "exceedance", "severity": "critical", "summary": "EGT reached 990 °C."} | overrides
    )


def make_case_line(id="a", **overrides):
    """Return an alert line with `id` and any `overrides` that joins a shift and a vibration finding."""
    findings = (
        RelatedFinding("shift", "", "warning", START_TIME, "EGT is up 11 °C."),
        RelatedFinding("vibration", "vibration", "warning", START_TIME, "Fan vibration is up 1.5."),
    )
    fields = {"condition": "foreign_object_damage", "components": (ComponentProbability("fan", 0.9),)}
    return make_alert(id, findings=findings, **fields | overrides)


class DeskHarness:
    """Runs the desk's operations on `database` at the simulated time `now_s`."""

    def __init__(self, database):
        self.database, self.now_s, self.role = database, START_S + 3600, None
        self.configure()

    def configure(self, *routes, fleet=None, **desk_settings):
        """Apply `routes`, `fleet` and `desk_settings`, and discard all in-memory state, as a restart does."""
        settings = msgspec.convert({"routes": routes, "desk": desk_settings}, Settings)
        self.alert_service = AlertService(
            settings.desk, index_routes_by_name(settings.routes), fleet or Fleet()
        )
        if fleet:
            self.run_transaction(rename_aircraft, self.alert_service)
        self._history = self.run_query(HistoryWriter, self.alert_service.fleet)

    def run_query(self, query, *arguments, **options):
        """Return `query(connection, *arguments, **options)`."""
        with self.database.open_connection() as connection:
            return query(connection, *arguments, **options)

    def run_transaction(self, write, *arguments, **options):
        """Return `write(connection, *arguments, now_s, **options)`, and commit."""
        with self.database.begin_transaction() as connection:
            return write(connection, *arguments, self.now_s, **options)

    def add_scores(self, *lines):
        """Store the encoded score `lines`."""
        with self.database.begin_transaction() as connection:
            self._history.add_scores(connection, decode_lines(SCORE_DECODER, lines))

    def apply_alerts(self, *lines):
        """Encode, decode and apply the alert `lines`."""
        self.run_transaction(self.alert_service.apply_alerts, decode_alerts(map(msgspec.json.encode, lines)))

    def update_forecasts(self):
        """Compute and store every engine's forecast."""
        list(Forecaster(self.database, self.alert_service.fleet, {}).update_forecasts())

    def store_forecasts(self, *forecasts):
        """Store `forecasts` as the result of a complete computation."""
        with self.database.begin_transaction() as connection:
            save_forecasts(connection, forecasts)
            complete_forecasts(connection, [each.engine.installation_id for each in forecasts], self.now_s)

    def get_events(self, *field_names):
        """Return `field_names` of each exported maintenance event."""
        events = msgspec.json.Decoder(MaintenanceEvent).decode_lines(
            self.run_query(export_events, self.alert_service.fleet)
        )
        return [tuple(getattr(event, name) for name in field_names) for event in events]

    def apply_action(self, alert_id, action, text="", who="night shift", component=None):
        """Apply `action` with `text` and `component` by the user `who` to `alert_id`."""
        self.run_transaction(
            self.alert_service.apply_action, alert_id, action, who, text, component=component
        )

    def get_case(self, alert_id):
        """Return the case of `alert_id`, or None."""
        return self.run_query(find_case, alert_id)

    def get_open_lines(self, kind):
        """Return the lines of the open cases of `kind`."""
        return [case.line for case in self.run_query(find_cases, alerts.c.is_open, alerts.c.kind == kind)]

    @contextmanager
    def open_dispatchers(self):
        """Yield a function that runs each route's dispatcher until no entry is due or one fails."""
        stack, dispatchers = AsyncExitStack(), []

        async def dispatch_all():
            for dispatcher in dispatchers:
                while await dispatcher.dispatch_batch():
                    pass

        with asyncio.Runner() as runner:
            try:
                for name, route in self.alert_service.routes.items():
                    sender = runner.run(stack.enter_async_context(open_sender(route)))
                    dispatchers.append(
                        NotificationDispatcher(
                            self.database, name, route, sender, lambda: self.now_s, self.role
                        )
                    )
                yield lambda: runner.run(dispatch_all())
            finally:
                runner.run(stack.aclose())

    def dispatch_notifications(self):
        """Dispatch once with new dispatchers, as after a restart."""
        with self.open_dispatchers() as dispatch:
            dispatch()


def wait_until_output_stored(desk, deployment):
    """Wait until `desk` has stored all scores and alerts that `deployment` has now."""
    partitions = deployment.list_partitions("alerts") + deployment.list_partitions("scores")
    end_offsets = deployment.get_end_offsets(partitions)

    def has_stored_output():
        return all(
            (desk.run_query(get_bookmark, f"reached {topic}") or {}).get(str(partition), 0) >= end_offset
            for (topic, partition), end_offset in end_offsets.items()
        )

    wait_until(has_stored_output, "the desk to store the output")


def _open_desk(url, directory):
    with closing(Database(build_database_url(url, directory / "desk.sqlite"))) as database:
        database.migrate()
        yield DeskHarness(database)


@pytest.fixture(scope="session")
def postgres():
    """A PostgreSQL server that the session's tests share."""
    with run_postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def database_setting(request):
    """The `database` setting for each backend: None for SQLite, or a new PostgreSQL database's URL."""
    return request.getfixturevalue("postgres").create_database() if request.param == "postgresql" else None


@pytest.fixture
def desk(database_setting, tmp_path):
    """A harness on each supported database."""
    yield from _open_desk(database_setting, tmp_path)


@pytest.fixture
def sqlite_desk(tmp_path):
    """A `DeskHarness` on SQLite."""
    yield from _open_desk(None, tmp_path)


@pytest.fixture
def receiver():
    """A webhook receiver that has not been started."""
    with closing(WebhookReceiver()) as server:
        yield server


@pytest.fixture
def pager():
    """A running webhook receiver."""
    with closing(WebhookReceiver().start()) as server:
        yield server


@pytest.fixture
def mail():
    """An SMTP server that has not been started."""
    with closing(MailServer()) as server:
        yield server


@pytest.fixture
def alertmanager(tmp_path, pager):
    """An Alertmanager that forwards alerts to `pager` and has not been started."""
    with closing(Alertmanager(tmp_path, pager)) as server:
        yield server
