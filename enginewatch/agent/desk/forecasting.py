"""Computes the fleet's forecasts from the database, once or in the background."""

import asyncio
import itertools
import logging
import math
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from sqlalchemy import Connection, func, select
from sqlalchemy.exc import SQLAlchemyError

from enginewatch.agent.desk.histories import (
    StoredEngine,
    build_engine_status,
    list_stored_engines,
    load_history,
)
from enginewatch.agent.planning.forecasts import EngineForecast, build_forecast
from enginewatch.agent.planning.store import complete_forecasts, save_forecasts
from enginewatch.agent.storage.database import Database, describe_error
from enginewatch.agent.storage.schema import alerts, installations, maintenance
from enginewatch.models.engine_types import EngineType
from enginewatch.models.forecast.history import EngineHistory, estimate_cycles_per_day
from enginewatch.models.forecast.model import (
    MAX_TYPE_SAMPLE_COUNT,
    TypeModel,
    assess_engine,
    learn_type_model,
)
from enginewatch.processors.schema.fleet import Fleet

log = logging.getLogger(__name__)

ENGINES_PER_BATCH = 25  # cancellation waits for one batch
POLL_INTERVAL_S, RETRY_INTERVAL_S = 2.0, 60.0
IDLE_TIME_FACTOR = 30  # the pause after a complete computation, as a multiple of its duration


class Forecaster:
    """Computes forecasts from `database`, with the maintenance, utilisation and life limits in `fleet`.

    `user_types` are the settings of engine types, which may override their EGT limits.
    """

    def __init__(self, database: Database, fleet: Fleet, user_types: Mapping[str, EngineType]) -> None:
        self._database, self._fleet, self._user_types = database, fleet, user_types
        self._type_models: dict[str, TypeModel | None] = {}
        # Each aircraft's engine with the most reports, of those that report cycles.
        self._reference_engines: dict[str, StoredEngine] = {}
        self._work_counts: set[tuple[int, ...]] = set()
        self._data_version: tuple[object, ...] | None = None
        self._next_update_s = 0.0

    def generate_forecasts(self, installation_ids: set[int] | None = None) -> Iterator[list[EngineForecast]]:
        """Yield the forecasts of all engines in batches.

        With `installation_ids`, yield only those engines' forecasts, from the type models learned before.
        """
        by_type = defaultdict[str, list[StoredEngine]](list)
        with self._database.open_connection() as connection:
            stored_engines = list_stored_engines(connection)
        for engine in stored_engines:
            by_type[engine.engine_type].append(engine)
        self._reference_engines = {
            engine.installations[-1].aircraft: engine
            for engine in sorted(stored_engines, key=lambda engine: engine.installations[-1].reports)
            if engine.installations[-1].cycles is not None
        }
        for engine_type, engines in by_type.items():
            sample = {}
            if installation_ids is None or engine_type not in self._type_models:
                sample = self._load_sample(engines)
                self._type_models[engine_type] = _learn_type(list(sample.values()))
            selected = (
                engine
                for engine in engines
                if installation_ids is None or any(row.id in installation_ids for row in engine.installations)
            )
            for batch in itertools.batched(selected, ENGINES_PER_BATCH, strict=False):
                with self._database.open_connection() as connection:
                    forecasts = [self._forecast_engine(connection, engine, sample) for engine in batch]
                yield forecasts

    def update_forecasts(self) -> Iterator[bool]:
        """Store the forecasts that are out of date. Yields True after each batch, so that a caller can stop.

        New reports cause a complete computation, after a pause. Recorded work updates its engine at once.
        """
        with self._database.open_connection() as connection:
            work_counts, data_version = _count_work(connection), _get_data_version(connection)
        started_s = time.time()
        is_complete = data_version != self._data_version and started_s >= self._next_update_s
        changed_ids = {counts[0] for counts in work_counts ^ self._work_counts}
        if not is_complete and not changed_ids:
            return
        computed_ids = []
        for batch in self.generate_forecasts(None if is_complete else changed_ids):
            with self._database.begin_transaction() as connection:
                save_forecasts(connection, batch)
            computed_ids += [forecast.engine.installation_id for forecast in batch]
            yield True
        self._work_counts = work_counts
        if is_complete:
            with self._database.begin_transaction() as connection:
                complete_forecasts(connection, computed_ids, started_s)
            self._data_version = data_version
            self._next_update_s = time.time() + IDLE_TIME_FACTOR * (time.time() - started_s)

    async def run(self) -> None:
        """Keep the stored forecasts up to date until cancelled. A failure is logged and retried."""
        while True:
            batches, pause_s = self.update_forecasts(), POLL_INTERVAL_S
            try:
                while await asyncio.to_thread(next, batches, False):
                    pass
            except Exception as error:  # alerts must still be delivered
                log.error("desk: computing the forecasts failed: %s", describe_error(error))
                pause_s = RETRY_INTERVAL_S
            await asyncio.sleep(pause_s)

    def _load_sample(self, engines: Sequence[StoredEngine]) -> dict[int, EngineHistory]:
        """Return the histories, by engine id, of an even sample of the `engines` with the most reports."""
        ranked = sorted(engines, key=lambda engine: -sum(row.reports for row in engine.installations))
        candidates = ranked[: max(len(ranked) // 2, MAX_TYPE_SAMPLE_COUNT)]
        sample_count, histories = min(len(candidates), MAX_TYPE_SAMPLE_COUNT), {}
        with self._database.open_connection() as connection:
            for index in range(sample_count):
                engine = candidates[index * len(candidates) // sample_count]
                with _capture_failure():  # `_forecast_engine` fails in the same way, and reports it
                    history = load_history(connection, self._fleet, engine, self._user_types)
                    histories[history.engine_id] = history
        return histories

    def _forecast_engine(
        self, connection: Connection, engine: StoredEngine, sample: Mapping[int, EngineHistory]
    ) -> EngineForecast:
        """Return the forecast of `engine`, whose history may be in `sample`. A failure becomes its note."""
        latest = engine.installations[-1]
        status = build_engine_status(engine, None, self._fleet)
        listed = self._fleet.find_engine(latest.aircraft, latest.position, latest.serial)
        with _capture_failure() as causes:
            history = sample.get(latest.id) or load_history(connection, self._fleet, engine, self._user_types)
            if math.isnan(estimate_cycles_per_day(history)):  # a new engine flies as often as its aircraft
                history = replace(
                    history, planned_cycles_per_day=self._estimate_utilisation(connection, latest)
                )
            status = build_engine_status(engine, history, self._fleet)
            # The type has no model if no engine of its sample had an EGT reading.
            type_model = self._type_models[engine.engine_type] or learn_type_model([history])
            return build_forecast(status, assess_engine(history, type_model) if type_model else None, listed)
        log.error("The forecast of %r engine %d failed: %s", latest.aircraft, latest.position, causes[0])
        return build_forecast(status, None, listed, failure_cause=causes[0])

    def _estimate_utilisation(self, connection: Connection, installation: Any) -> float:
        """Return the cycles per day of another engine on the aircraft of `installation`, or NaN."""
        sister = self._reference_engines.get(installation.aircraft)
        if sister is None or sister.installations[-1].id == installation.id:
            return math.nan
        return estimate_cycles_per_day(load_history(connection, self._fleet, sister, self._user_types))


@contextmanager
def _capture_failure() -> Iterator[list[str]]:
    """Yield a list that receives the cause of a suppressed exception. A database error is not suppressed."""
    causes: list[str] = []
    try:
        yield causes
    except SQLAlchemyError:
        raise
    except Exception as error:
        causes.append(describe_error(error))


def _learn_type(histories: Sequence[EngineHistory]) -> TypeModel | None:
    """Return the type model of `histories`, without those that make it fail, or else None."""
    with _capture_failure():
        return learn_type_model(histories)
    valid_histories = []
    for history in histories:
        with _capture_failure():
            learn_type_model([history])
            valid_histories.append(history)
    with _capture_failure() as causes:
        return learn_type_model(valid_histories)
    log.error("The model of an engine type failed, so each engine is fitted alone: %s", causes[0])
    return None


def _count_work(connection: Connection) -> set[tuple[int, ...]]:
    """Return each installation's id with its counts of recorded and of voided work."""
    query = select(maintenance.c.installation, func.count(), func.count(maintenance.c.voided_s))
    return set(map(tuple, connection.execute(query.group_by(maintenance.c.installation))))


def _get_data_version(connection: Connection) -> tuple[object, ...]:
    """Return values that change whenever a report or a recognised wash is stored."""
    wash_count = select(func.count()).where(alerts.c.kind == "wash").scalar_subquery()
    return tuple(connection.execute(select(func.sum(installations.c.reports), wash_count)).one())
