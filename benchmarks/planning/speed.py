"""The time to compute a large fleet's forecasts, and the response time of the planning pages.

Run: python -m benchmarks.planning.speed [--engines 5000] [--computed 300]

The model runs on `--computed` simulated engines with a year of reports, four a day. Their readings and
forecasts are then copied to the other engines.
"""

import argparse
import asyncio
import tempfile
import time
from contextlib import closing
from pathlib import Path

from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer
from msgspec import structs
from sqlalchemy import insert, select

from benchmarks.console import get_engine_identity
from benchmarks.planning.fleets import simulate_regular_fleet
from enginewatch.agent.config.console import ConsoleSettings
from enginewatch.agent.console.server import Console
from enginewatch.agent.desk.forecasting import Forecaster
from enginewatch.agent.planning.store import load_forecasts, save_forecasts
from enginewatch.agent.runtime.gc_tuning import configure_gc
from enginewatch.agent.storage.database import Database, build_database_url
from enginewatch.agent.storage.schema import installations
from enginewatch.processors.schema.fleet import Fleet
from enginewatch.processors.schema.outputs import CRUISE, TAKEOFF
from enginewatch.processors.schema.units import DAY_S
from tests.support.desk import START_S, DeskHarness

DAYS, DAILY_PHASES, REQUEST_COUNT = 365, (TAKEOFF, CRUISE) * 2, 5
COLUMNS = "time_s, phase, cycles, egt_margin_c, egt_deviation_c, fuel_flow_deviation_pct"
INSERT_SQL = f"INSERT INTO readings (installation, {COLUMNS})"
PATHS = (
    *("/planning", "/planning?q=T-001", "/reliability", "/reliability.csv", "/", "/margins.csv"),
    *("/planning/plan.html", "/planning/removals.csv", "/planning/washes.csv"),
)


def insert_installations(connection, engine_indexes):
    """Insert an installation with a year of reports for each of `engine_indexes`."""
    last_s = START_S + DAYS * DAY_S
    shared = {"first_s": START_S, "last_s": last_s, "reported_s": last_s, "reports": DAYS * len(DAILY_PHASES)}
    shared |= {"health": "safe", "health_basis": "", "engine_type": "SIM", "outlook": {}, "egt_margin_c": 60}
    identities = (
        zip(("aircraft", "position", "serial"), get_engine_identity(n), strict=True) for n in engine_indexes
    )
    rows = [shared | dict(identity, id=n + 1) for n, identity in zip(engine_indexes, identities, strict=True)]
    connection.execute(insert(installations), rows)


def insert_readings(connection, engine_count):
    """Insert the readings of `engine_count` simulated engines."""
    for index, twin in enumerate(simulate_regular_fleet(0, engine_count // 2)):
        loss_c = (twin.noise_c - twin.margin_c[:, :, None]).tolist()
        rows = [
            (2 * index + engine + 1, START_S + (day + flight / 4) * DAY_S, phase, twin.cycles[day, engine],
             twin.margin_c[day, engine], loss_c[day][engine][phase], loss_c[day][engine][1 - phase] / 10)
            for engine in range(2) for day in range(DAYS) for flight, phase in enumerate(DAILY_PHASES)
        ]  # fmt: skip
        connection.exec_driver_sql(f"{INSERT_SQL} VALUES (?,?,?,?,?,?,?)", rows)


def copy_engines(connection, computed_count, engine_count):
    """Copy the readings and forecasts of the first `computed_count` engines, up to `engine_count`."""
    insert_installations(connection, range(computed_count, engine_count))
    forecasts, copies = load_forecasts(connection), []
    for row in connection.execute(select(installations).where(installations.c.id > computed_count)).all():
        original = forecasts[source_id := (row.id - 1) % computed_count + 1]
        connection.exec_driver_sql(
            f"{INSERT_SQL} SELECT ?, {COLUMNS} FROM readings WHERE installation = ?",
            (row.id, source_id),
        )
        engine = structs.replace(
            original.engine, installation_id=row.id, aircraft=row.aircraft, serial=row.serial
        )
        copies.append(structs.replace(original, engine=engine))
    save_forecasts(connection, copies)


async def measure_pages(desk):
    """Print the mean CPU time of each of `PATHS` on the console of `desk`."""
    Console(ConsoleSettings(), desk.database, desk.alert_service).register_routes(app := web.Application())
    async with TestClient(TestServer(app)) as client:
        for path in PATHS:
            await client.get(path, raise_for_status=True)  # compiles the templates
            started_s = time.process_time()
            for _ in range(REQUEST_COUNT):
                await (await client.get(path, raise_for_status=True)).read()
            print(f"{path:28}{1000 * (time.process_time() - started_s) / REQUEST_COUNT:6.0f} CPU ms")


def main():
    """Run the benchmark."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engines", type=int, default=5000)
    parser.add_argument("--computed", type=int, default=300)
    options = parser.parse_args()
    configure_gc()
    with (
        tempfile.TemporaryDirectory() as directory,
        closing(Database(build_database_url(None, Path(directory) / "desk.sqlite"))) as database,
    ):
        database.migrate()
        with database.begin_transaction() as connection:
            insert_installations(connection, range(options.computed))
            insert_readings(connection, options.computed)
        started_s = time.process_time()
        batch_count = sum(Forecaster(database, Fleet(), {}).update_forecasts())
        print(
            f"{options.computed} engines, {batch_count} batches: {time.process_time() - started_s:.1f} CPU s"
        )
        with database.begin_transaction() as connection:
            copy_engines(connection, options.computed, options.engines)
        asyncio.run(measure_pages(DeskHarness(database)))


if __name__ == "__main__":
    main()
