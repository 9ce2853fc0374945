"""Desk write throughput, and the response time of every console page for a large fleet with a long history.

Run: python -m benchmarks.console [--engines 5000] [--days 365] [--database postgresql://...] [--data DIR]
"""

import argparse
import asyncio
import itertools
import math
import random
import statistics
import tempfile
import time
from contextlib import closing
from pathlib import Path

from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer
from msgspec import structs

from enginewatch.agent.config.console import ConsoleSettings
from enginewatch.agent.console.server import ENDPOINTS, Console
from enginewatch.agent.desk.forecasting import Forecaster
from enginewatch.agent.desk.maintenance import WorkEntry, record_work
from enginewatch.agent.desk.watches import run_watches
from enginewatch.agent.planning.store import complete_forecasts, save_forecasts
from enginewatch.agent.presentation.channels import TREND_CHANNELS
from enginewatch.agent.runtime.gc_tuning import configure_gc
from enginewatch.agent.storage.database import Database, build_database_url
from enginewatch.agent.storage.frames import INPUT_FIELDS
from enginewatch.agent.storage.schema import readings
from enginewatch.processors.schema.fleet import Fleet
from enginewatch.processors.schema.outputs import Evidence, Pattern
from enginewatch.processors.schema.units import DAY_S
from tests.agent.report.builders import make_alert
from tests.support.desk import START_S, DeskHarness, make_score_line

DAILY_PHASES = ("takeoff", "cruise") * 2
CHANNELS = [channel for channel in TREND_CHANNELS if channel.name not in ("n3_pct", "epr")]
ALERTS_PER_ENGINE_YEAR, OPEN_ALERT_FRACTION, CLOSED_ALERT_FRACTION = 3, 0.05, 0.1
FLIGHT_DURATION_S, FRAME_DURATION_S = 8 * 3600, 600
FORECAST_BATCH_COUNT = 2  # the forecasts of these batches are computed, and copied to the other engines
MAX_RESPONSE_MS = 300
# `{}` is replaced by the number of a random engine.
PATHS = (
    "/", "/?q={}", "/types", "/margins.html", "/margins.csv", "/engines/{}", "/engines/{}/record.html",
    "/engines/{}/record.csv", "/engines/{}/readings.csv", "/alerts", "/alerts?status=all&kind=shift",
    "/alerts/a{}", "/alerts/flight", "/alerts/aircraft", "/handover", "/hit-rate",
    "/maintenance/1/correct", "/maintenance.jsonl", "/planning", "/planning/plan.html",
    "/planning/removals.csv",
    "/planning/washes.csv", "/reliability", "/reliability.html", "/reliability.csv", "/api/status",
    "/api/engines", "/api/engines/{}", "/api/alerts", "/api/alerts/a{}",
)  # fmt: skip

# The desk stores STORED_DAYS days. SQL then replicates those rows, which is faster than the desk's inserts.
STORED_DAYS, ENGINES_PER_TRANSACTION = 5, 50
CHANGE_PER_DAY = {
    "time_s": DAY_S, "cycles": 2, "egt_deviation_c": 0.03, "egt_trend_c": 0.03, "egt_margin_c": -0.03,
}  # fmt: skip


def get_engine_identity(engine_index):
    """Return the aircraft, position and serial of the engine with `engine_index`."""
    return f"T-{engine_index // 2:05d}", engine_index % 2 + 1, f"S{engine_index:06d}"


def make_full_score_line(day, engine_index, phase, rng):
    """Return a score on `day` with six gas-path channels, oil and vibration, and their readings."""
    fields = {"altitude_ft": 33_000, "mach": 0.78, "tat_c": -21.5, "oil_consumption_qt_h": 0.3}
    engine = {"position": 1, "type": "CFM56-5B", "n1_pct": 84.8, "cycles": engine_index * 4 + int(2 * day)}
    for channel in CHANNELS:
        trend = random.Random(engine_index).gauss(0, 0.2) if channel.name == "egt_c" else 0.1
        deviation = (trend + rng.gauss(0, 0.1)) * channel.quantity.min_span
        fields[channel.deviation_field] = round(deviation, 3)
        fields[channel.trend_field] = round(trend * channel.quantity.min_span, 3)
        engine[channel.name] = round(60 + deviation, 2)
    fields["egt_margin_c"] = margin_c = round(90 - engine_index * 37 % 80 + rng.random(), 1)
    if phase == "takeoff":
        fields |= {"egt_margin_interval_c": [margin_c - 4, margin_c + 4], "margin_basis": "at full thrust"}
    return make_score_line(day, *get_engine_identity(engine_index), phase=phase, readings=engine, **fields)


def store_reports(desk, engine_count, day_count, rng):
    """Store `day_count` days of scores of `engine_count` engines in `desk`, and print the rate."""
    elapsed_cpu_s, reports_per_engine = 0.0, STORED_DAYS * len(DAILY_PHASES)
    for number in range(reports_per_engine):
        day, phase = day_count - STORED_DAYS + number / len(DAILY_PHASES), DAILY_PHASES[number % 4]
        lines = [make_full_score_line(day, index, phase, rng) for index in range(engine_count)]
        started_s = time.process_time()
        desk.add_scores(*lines)
        elapsed_cpu_s += time.process_time() - started_s
    report_rate = reports_per_engine * engine_count / 2 / elapsed_cpu_s
    print(f"Stored {report_rate:,.0f} twin-engine reports per CPU second")

    replicate_readings(desk.database, engine_count, day_count)
    with desk.database.begin_transaction() as connection:
        report_count = day_count * len(DAILY_PHASES)
        connection.exec_driver_sql(f"UPDATE installations SET first_s = {START_S}, reports = {report_count}")


def replicate_readings(database, engine_count, day_count):
    """Copy the readings of `engine_count` engines in `database` back in time, to cover `day_count` days."""
    names, offsets_days = readings.c.keys(), range(STORED_DAYS, day_count, STORED_DAYS)[::-1]
    values = (f"{name} - {CHANGE_PER_DAY[name]} * n" if name in CHANGE_PER_DAY else name for name in names)
    insert_sql = f"INSERT INTO readings ({', '.join(names)}) SELECT {', '.join(values)}"
    with database.begin_transaction() as connection:
        execute = connection.exec_driver_sql
        execute("CREATE TEMPORARY TABLE seed AS SELECT * FROM readings ORDER BY time_s, installation")
        # The rows are written in the layout of a live feed, with no sort: by time in PostgreSQL's heap, and
        # by engine in SQLite's tree.
        if connection.dialect.name == "postgresql":
            for offset_days in offsets_days:
                execute(f"{insert_sql} FROM seed, (SELECT {offset_days} AS n) AS repeats")
        elif offsets_days:
            execute("CREATE INDEX seed_by_engine ON seed (installation, time_s)")
            repeats_sql = " UNION ALL ".join(f"SELECT {each} AS n" for each in offsets_days)
            execute(f"CREATE TEMPORARY TABLE repeats AS {repeats_sql}")
            for installation_id in range(1, engine_count + 1):
                execute(
                    f"{insert_sql} FROM repeats CROSS JOIN seed WHERE installation = ?", (installation_id,)
                )
                if installation_id % ENGINES_PER_TRANSACTION == 0:  # a long write-ahead log is slow to search
                    execute("COMMIT")
                    execute("BEGIN")


def store_alerts(desk, engine_count, day_count, rng):
    """Store the alerts, closures and washes of `engine_count` engines over `day_count` days in `desk`."""
    shift = (10.0, 1.1, -0.5, 1.7, -2.9, -1.1)
    evidence = Evidence("cruise", tuple(each.name for each in CHANNELS[:6]), shift, (Pattern("hpt", shift),))
    lines, alert_count = [], max(engine_count * ALERTS_PER_ENGINE_YEAR * day_count // 365, engine_count)
    for number in range(alert_count):
        aircraft, position, serial = get_engine_identity(number % engine_count)
        day = rng.randrange(day_count) + 0.25
        lines.append(make_alert(f"a{number}", aircraft, position, day, serial=serial, evidence=evidence))
        if rng.random() > OPEN_ALERT_FRACTION:
            lines.append(structs.replace(lines[-1], state="resolved"))
    lines.append(make_alert("aircraft", "T-00001", None, day_count / 2, serial=None, evidence=evidence))
    started_s = time.process_time()
    desk.apply_alerts(*lines)
    print(f"Stored {len(lines) / (time.process_time() - started_s):,.0f} alert lines per CPU second")
    with desk.database.begin_transaction() as connection:
        for number in rng.sample(range(alert_count), int(CLOSED_ALERT_FRACTION * alert_count)):
            desk.alert_service.apply_action(
                connection, f"a{number}", "close", "mcc", "Worn.", time.time(), component="hpt"
            )
        for installation_id in range(1, engine_count + 1):
            entry = WorkEntry("wash", START_S + rng.randrange(day_count) * DAY_S, "", "line")
            record_work(connection, installation_id, entry, time.time())


def store_flight(desk, day):
    """Store in `desk` a long flight of the first aircraft on `day`, and an alert that it raised."""
    for start_s, engine_index in itertools.product(range(0, FLIGHT_DURATION_S, FRAME_DURATION_S), (0, 1)):
        samples = [600 + math.sin(second / 50) for second in range(start_s, start_s + FRAME_DURATION_S)]
        trace = {
            "offset_s": 0,
            "interval_s": 4,
            "readings": {name: [80.0] * len(samples[::4]) for name in INPUT_FIELDS},
        }
        fields = dict.fromkeys(("egt_c", "egt_expected_c", "egt_deviation_c", "egt_trend_c"), samples)
        desk.add_scores(
            make_score_line(day + start_s / DAY_S, *get_engine_identity(engine_index), trace=trace, **fields)
        )
    evidence = Evidence("frame", ("egt_c", "fuel_flow_kg_h", "n2_pct"), (37.0, 4.0, -1.5))
    desk.apply_alerts(make_alert("flight", "T-00000", 1, day + 0.2, serial="S000000", evidence=evidence))


def store_forecasts(desk, engine_count):
    """Store a forecast for each of the `engine_count` engines of `desk`."""
    batches = itertools.islice(
        Forecaster(desk.database, Fleet(), {}).generate_forecasts(), FORECAST_BATCH_COUNT
    )
    forecasts = []
    for index, forecast in zip(range(engine_count), itertools.cycle(itertools.chain(*batches))):
        identity = dict(zip(("aircraft", "position", "serial"), get_engine_identity(index), strict=True))
        engine = structs.replace(forecast.engine, installation_id=index + 1, **identity)
        forecasts.append(structs.replace(forecast, engine=engine))
    with desk.database.begin_transaction() as connection:
        save_forecasts(connection, forecasts)
        complete_forecasts(connection, range(1, engine_count + 1), time.time())


def populate_database(desk, engine_count, day_count):
    """Store `day_count` days of the history of `engine_count` engines in `desk`, and print rates."""
    rng = random.Random(0)
    store_reports(desk, engine_count, day_count, rng)
    store_alerts(desk, engine_count, day_count, rng)
    store_flight(desk, day_count)
    with desk.database.begin_transaction() as connection:
        if connection.dialect.name == "postgresql":
            connection.exec_driver_sql("ANALYZE")  # In production, autovacuum updates the planner statistics.
    store_forecasts(desk, engine_count)
    started_s = time.perf_counter()
    run_watches(desk.database, desk.alert_service, START_S + day_count * DAY_S, None)
    print(f"The fleet watches took {1000 * (time.perf_counter() - started_s):.0f} ms")


async def measure_page_latency(desk, engine_count, paths, request_count):
    """Print the times of `request_count` requests for each of `paths`. `desk` has `engine_count` engines."""
    Console(ConsoleSettings(), desk.database, desk.alert_service).register_routes(app := web.Application())
    rng, measured_routes = random.Random(1), set()

    async def record_route(request, response):
        measured_routes.add(request.match_info.route)

    app.on_response_prepare.append(record_route)
    print(f"{'Page':32}{'median ms':>10}{'max ms':>10}{'CPU ms':>10}{'kB':>8}")
    async with TestClient(TestServer(app)) as client:
        for path in paths:
            durations_ms, cpu_durations_ms = [], []
            for _ in range(request_count):
                started_s, started_cpu_s = time.perf_counter(), time.process_time()
                async with client.get(
                    path.format(rng.randrange(1, engine_count)), raise_for_status=True
                ) as response:
                    size_kb = len(await response.read()) / 1000
                durations_ms.append(1000 * (time.perf_counter() - started_s))
                cpu_durations_ms.append(1000 * (time.process_time() - started_cpu_s))
            median_ms, cpu_ms = statistics.median(durations_ms), statistics.median(cpu_durations_ms)
            warning = f"  over {MAX_RESPONSE_MS} ms" if median_ms > MAX_RESPONSE_MS else ""
            print(f"{path:32}{median_ms:10.0f}{max(durations_ms):10.0f}{cpu_ms:10.0f}{size_kb:8.0f}{warning}")
    print(f"Measured {len(measured_routes)} of {sum(each[0] == 'GET' for each in ENDPOINTS)} GET routes")


def main(arguments=None):
    """Run the benchmark with the command-line `arguments`."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engines", type=int, default=5000)
    parser.add_argument("--days", type=int, default=365)
    parser.add_argument("--requests", type=int, default=20, help="for each page")
    parser.add_argument("--paths", nargs="+", default=PATHS)
    parser.add_argument("--database", help="the URL of a PostgreSQL database, which is filled if it is empty")
    parser.add_argument("--data", type=Path, help="a directory that keeps the SQLite file for another run")
    options = parser.parse_args(arguments)
    configure_gc()
    with tempfile.TemporaryDirectory() as directory:
        sqlite_path = (options.data or Path(directory)) / "desk.sqlite"
        with closing(Database(build_database_url(options.database, sqlite_path))) as database:
            database.migrate()
            desk = DeskHarness(database)
            if desk.get_case("flight") is None:
                populate_database(desk, options.engines, options.days)
            reading_count = options.engines * options.days * len(DAILY_PHASES)
            size_text = (
                "" if options.database else f", {sqlite_path.stat().st_size / reading_count:.0f} bytes each"
            )
            print(f"{options.engines:,} engines, {reading_count:,} readings{size_text}")
            asyncio.run(measure_page_latency(desk, options.engines, options.paths, options.requests))


if __name__ == "__main__":
    main()
