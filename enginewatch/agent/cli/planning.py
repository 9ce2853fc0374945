"""Commands for planning removals and washes, and for the monthly reliability report."""

from pathlib import Path
from typing import Annotated
lazy from datetime import UTC, datetime

import typer
from typer import Argument, Option

from enginewatch.agent.cli.options import Config, FleetFile, OutputDirectory, format_examples
lazy from enginewatch.agent.config.replay_files import apply_replayed_fleet
lazy from enginewatch.agent.config.settings import Settings, load_settings
lazy from enginewatch.agent.desk.forecasting import Forecaster
lazy from enginewatch.agent.desk.sources import open_source
lazy from enginewatch.agent.planning.files import PLAN_FILES, RELIABILITY_FILES
lazy from enginewatch.agent.planning.reliability import build_reliability_report, parse_month
lazy from enginewatch.agent.planning.schedule import Plan, build_plan, find_plan_date
lazy from enginewatch.agent.presentation.formatting import format_count, replace_unprintable
lazy from enginewatch.agent.readers.config_files import open_fleet
lazy from enginewatch.agent.runtime.gc_tuning import configure_gc
lazy from enginewatch.agent.storage.database import Database
lazy from enginewatch.staging import stage_output

commands = typer.Typer()

Source = Annotated[
    str | None,
    Argument(
        metavar="SOURCE",
        help="The --out directory of `replay` or `demo`, a desk's SQLite file, or a PostgreSQL URL.",
        show_default="the desk's database in the settings",
    ),
]


@commands.command(
    "plan",
    epilog=format_examples("plan out/replay --out out/plan", "plan --config enginewatch.toml --out out/plan"),
)
def write_plan(
    output_directory: OutputDirectory,
    source: Source = None,
    fleet_file: FleetFile = None,
    config: Config = None,
) -> None:
    """Forecast engine removals and rank washes. Writes plan.html, removals.csv and washes.csv."""
    settings = _load_source_settings(source, fleet_file, config)
    configure_gc()
    with (
        open_source(source, settings) as database,
        stage_output(output_directory) as staging_directory,
    ):
        plan = save_plan(database, settings, staging_directory)
    print_plan_summary(plan)
    print(f"Open {output_directory / 'plan.html'} to see them.")


def save_plan(database: Database, settings: Settings, output_directory: Path) -> Plan:
    """Return the plan of the engines in `database` with `settings`. Write its files in `output_directory`."""
    batches = Forecaster(database, open_fleet(settings.input), settings.monitor.types).generate_forecasts()
    forecasts = [each for batch in batches for each in batch]
    plan = build_plan(forecasts, find_plan_date(forecasts, datetime.now(UTC).date()))
    for name, encode_file in PLAN_FILES.items():
        (output_directory / name).write_bytes(encode_file(plan))
    return plan


def print_plan_summary(plan: Plan) -> None:
    """Print the totals of `plan`, and the engine that would gain most from a wash."""
    dated_count = sum(forecast.removal_date is not None for forecast in plan.removals)
    print(f"{format_count(len(plan.removals), 'engine')} on wing, {dated_count:,} with a removal forecast")
    print(
        "Removals due:",
        ", ".join(f"{each.expected_count:,} in {each.months} months" for each in plan.horizons),
    )
    print(f"Washes found: {plan.wash_count:,}")
    for forecast in plan.wash_ranking[:1]:
        name = replace_unprintable(f"{forecast.engine.aircraft} engine {forecast.engine.position}")
        if forecast.recoverable_c and (recoverable_c := forecast.recoverable_c[0]):
            print(f"Wash first: {name}, to recover about {recoverable_c:.0f} °C")


@commands.command(
    "reliability", epilog=format_examples("reliability out/replay --month 2026-03 --out out/march")
)
def write_reliability_report(
    output_directory: OutputDirectory,
    source: Source = None,
    month: Annotated[
        str | None, Option(metavar="YYYY-MM", help="The month.", show_default="the last complete one")
    ] = None,
    fleet_file: FleetFile = None,
    config: Config = None,
) -> None:
    """Report a month's alerts, findings, removals, margins and oil consumption by engine type."""
    settings, start = (
        _load_source_settings(source, fleet_file, config),
        parse_month(month) if month else None,
    )
    with open_source(source, settings) as database, database.open_connection() as connection:
        report = build_reliability_report(connection, start)
    with stage_output(output_directory) as staging_directory:
        for name, encode_file in RELIABILITY_FILES.items():
            (staging_directory / name).write_bytes(encode_file(report))
    total = report.total
    counts = (
        (total.engines, "engine"),
        (total.critical_alerts + total.warning_alerts, "alert"),
        (total.removals, "removal"),
    )
    print(f"{report.month}:", ", ".join(format_count(*count) for count in counts))
    print(f"Open {output_directory / 'reliability.html'} to print the report.")


def _load_source_settings(source: str | None, fleet_file: str | None, config: Path | None) -> Settings:
    settings = load_settings(config, input={"fleet": fleet_file})
    return apply_replayed_fleet(settings, Path(source)) if source else settings
