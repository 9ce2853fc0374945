"""Commands that inspect input files."""

import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

from enginewatch.agent.cli.options import (
    Config,
    Files,
    FleetFile,
    LayoutsDirectory,
    MappingFile,
    Models,
    format_examples,
    load_input_settings,
)
from enginewatch.agent.runtime.gc_tuning import configure_gc
from enginewatch.errors import UserError
lazy from enginewatch.agent.batch.coverage import CoverageReport
lazy from enginewatch.agent.batch.coverage_text import format_coverage
lazy from enginewatch.agent.presentation.formatting import replace_unprintable
lazy from enginewatch.agent.readers.config_files import open_fleet, open_layouts
lazy from enginewatch.agent.readers.deduplication import Deduplicator
lazy from enginewatch.agent.readers.files import ReadErrors, read_chunks
lazy from enginewatch.agent.readers.mapping_suggestion import suggest_mapping_file
lazy from enginewatch.agent.readers.terminal import RejectLog, format_message_counts
lazy from enginewatch.agent.wiring import create_monitor_factory

commands = typer.Typer()

RejectsFile = Annotated[
    Path | None, typer.Option("--rejects", metavar="FILE", help="Write every reject to this new file.")
]


@commands.command("decode", epilog=format_examples("decode acars.jsonl.gz > reports.jsonl"))
def decode_files(
    files: Files,
    fleet: FleetFile = None,
    mapping: MappingFile = None,
    layouts: LayoutsDirectory = None,
    rejects: RejectsFile = None,
    config: Config = None,
) -> None:
    """Print every distinct report, frame and maintenance event in the files, as input messages."""
    settings = load_input_settings(config, fleet, mapping, layouts).input
    errors = ReadErrors()
    chunks = read_chunks(files, settings, errors)
    fleet_records, acars_layouts = open_fleet(settings), open_layouts(settings)
    with rejects.open("xb") if rejects else nullcontext() as rejects_file:
        reject_log = RejectLog(rejects_file)
        deduplicator = Deduplicator(fleet_records, acars_layouts, reject_log)
        for lines in deduplicator.deduplicate_chunks(chunks):
            if lines:
                sys.stdout.buffer.write(b"\n".join(lines) + b"\n")
                sys.stdout.buffer.flush()
    if deduplicator.counts or reject_log.count or not errors.messages:
        print(format_message_counts(deduplicator.counts, reject_log.count), file=sys.stderr)
    errors.raise_if_any()
    if reject_log.count and not deduplicator.counts:
        raise UserError("Every message was rejected")


@commands.command(
    "check",
    epilog=format_examples(
        "check history.csv --fleet fleet.toml", "check export.csv --suggest-mapping > mapping.toml"
    ),
)
def check_coverage(
    files: Files,
    models: Models = None,
    fleet: FleetFile = None,
    mapping: MappingFile = None,
    layouts: LayoutsDirectory = None,
    config: Config = None,
    suggest_mapping: Annotated[
        bool, typer.Option("--suggest-mapping", help="Instead, print a starting mapping file for one table.")
    ] = False,
) -> None:
    """Show for each engine in the files what would be monitored, and the reason for each gap."""
    settings = load_input_settings(config, fleet, mapping, layouts)
    if suggest_mapping:
        if len(files) > 1:
            raise UserError("--suggest-mapping takes one table, and prints the mapping: add > mapping.toml")
        sys.stdout.buffer.write(suggest_mapping_file(Path(files[0]), settings.input).encode())
        return
    configure_gc()
    errors = ReadErrors()
    chunks, fleet_records = read_chunks(files, settings.input, errors), open_fleet(settings.input)
    report, reject_log = CoverageReport(create_monitor_factory(settings, models)()), RejectLog()
    deduplicator = Deduplicator(
        fleet_records, open_layouts(settings.input), reject_log, report.record_acars_outcome
    )
    for lines in deduplicator.deduplicate_chunks(chunks):
        report.add_messages(lines)
    for line in format_coverage(report, fleet_records):
        print(replace_unprintable(line))
    print(format_message_counts(deduplicator.counts, reject_log.count))
    errors.raise_if_any()
    if not report.list_positions():
        raise UserError("The files contain no engine to monitor")
