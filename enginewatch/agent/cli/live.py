"""Commands that connect to Kafka."""

import logging
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from enginewatch.agent.cli.options import (
    Config,
    FleetFile,
    Host,
    LayoutsDirectory,
    MappingFile,
    Models,
    format_examples,
)
from enginewatch.errors import UserError
lazy from enginewatch.agent.config.settings import load_settings
lazy from enginewatch.agent.kafka import publish as publishing
lazy from enginewatch.agent.presentation.formatting import format_count
lazy from enginewatch.agent.readers import udp
lazy from enginewatch.agent.readers.config_files import open_intake
lazy from enginewatch.agent.readers.files import ReadErrors, read_chunks
lazy from enginewatch.agent.runtime.logs import configure_logging
lazy from enginewatch.agent.worker.app import run_worker

log = logging.getLogger(__name__)
commands = typer.Typer()

Brokers = Annotated[
    str | None,
    Option("--brokers", metavar="HOST:PORT,...", help="Kafka brokers.", show_default="127.0.0.1:9092"),
]
Verbose = Annotated[bool, Option("--verbose", help="Include the Kafka client's log records.")]


@commands.command(
    "run",
    epilog=format_examples(
        "run --brokers 127.0.0.1:9092",
        "run --config enginewatch.toml --models models",
        "run --port 6067 --no-desk",
    ),
)
def start_worker(
    brokers: Brokers = None,
    models: Models = None,
    fleet: FleetFile = None,
    layouts: LayoutsDirectory = None,
    config: Config = None,
    data: Annotated[
        str | None,
        Option(
            metavar="DIR",
            help="The directory of the desk's SQLite database.",
            show_default="your user data directory",
        ),
    ] = None,
    host: Host = None,
    port: Annotated[
        int | None,
        Option(metavar="N", help="The port of the console, /metrics and /healthz.", show_default="6066"),
    ] = None,
    no_desk: Annotated[bool, Option("--no-desk", help="Only score: no history, routes or console.")] = False,
    verbose: Verbose = False,
) -> None:
    """Run a worker: score the input topic exactly once. Start more workers to share the load."""
    settings = load_settings(
        config,
        input={"fleet": fleet, "layouts": layouts},
        kafka={"brokers": brokers},
        worker={"data": data, "host": host, "port": port},
        desk={"enabled": False if no_desk else None},
    )
    configure_logging(settings.worker.log_format, verbose=verbose)

    run_worker(settings, models)


@commands.command(
    "publish",
    epilog=format_examples("publish reports.jsonl --brokers 127.0.0.1:9092", "publish --listen 5550"),
)
def publish_messages(
    files: Annotated[
        list[Path] | None,
        Argument(metavar="FILE", help="Anything that `replay` reads; - is standard input."),
    ] = None,
    brokers: Brokers = None,
    listen: Annotated[
        str | None,
        Option(metavar="[HOST:]PORT", help="Instead of files, read a receiver's UDP feed until interrupted."),
    ] = None,
    fleet: FleetFile = None,
    mapping: MappingFile = None,
    config: Config = None,
    verbose: Verbose = False,
) -> None:
    """Publish files, or a live feed, to the input topic, with each aircraft's messages in order."""
    if bool(files) == bool(listen):
        raise UserError("Give either files to publish, or --listen")
    settings = load_settings(config, input={"fleet": fleet, "mapping": mapping}, kafka={"brokers": brokers})
    configure_logging(settings.worker.log_format, verbose=verbose)
    intake = open_intake(settings.input)
    errors = ReadErrors()
    chunks = udp.open_listener(listen) if listen else read_chunks(files or (), settings.input, errors)
    topic = f"{settings.kafka.prefix}.input"
    if listen:
        log.info("Listening for UDP on %s, for %s at %s", listen, topic, settings.kafka.brokers)
    message_count = publishing.publish_chunks(chunks, intake, settings.kafka)
    print(f"Published {format_count(message_count, 'message')} to {topic}", file=sys.stderr)
    errors.raise_if_any()
