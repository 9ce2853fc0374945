"""Commands that run the monitor, or train it, without a broker."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from enginewatch.agent.cli.options import (
    Config,
    Files,
    FleetFile,
    Jobs,
    LabelEvents,
    LayoutsDirectory,
    MappingFile,
    Models,
    OutputDirectory,
    format_examples,
    load_input_settings,
)
from enginewatch.agent.config.replay_files import REJECTS_FILE, REPORT_FILE, save_replayed_fleet
from enginewatch.agent.runtime.gc_tuning import configure_gc
from enginewatch.errors import UserError
lazy from enginewatch.agent.batch.flight_spool import open_flight_spool
lazy from enginewatch.agent.batch.history import read_history
lazy from enginewatch.agent.batch.labelling import read_findings, read_labelling
lazy from enginewatch.agent.batch.replay import (
    ReplayOptions,
    ReplaySummary,
    check_inputs_not_overwritten,
    list_output_files,
    remove_outdated_scores,
    write_replay,
)
lazy from enginewatch.agent.batch.training import Trainer, TrainingOptions, collect_bundles
lazy from enginewatch.agent.batch.training_text import format_training_result, format_unused_findings
lazy from enginewatch.agent.presentation.formatting import replace_unprintable
lazy from enginewatch.agent.readers.files import ReadErrors, read_chunks
lazy from enginewatch.agent.readers.terminal import format_message_counts
lazy from enginewatch.models.bundle import save_bundles
lazy from enginewatch.processors.schema.messages import MaintenanceEvent
lazy from enginewatch.staging import stage_output

commands = typer.Typer()


@commands.command(
    "replay",
    epilog=format_examples(
        "replay reports.jsonl --out out/replay",
        "replay history.csv --fleet fleet.toml --models models --out out/replay",
        "replay recordings/ --scores summary --format parquet --out out/replay",
    ),
)
def replay_files(
    files: Files,
    output_directory: OutputDirectory,
    models: Models = None,
    scores: Annotated[
        Literal["full", "summary"],
        typer.Option(help="With `summary`, a score for each engine and flight replaces those of its frames."),
    ] = "full",
    scores_format: Annotated[
        Literal["jsonl", "parquet"],
        typer.Option(
            "--format", help="The scores' format. `console`, `plan` and `reliability` read `jsonl`."
        ),
    ] = "jsonl",
    job_count: Jobs = None,
    fleet: FleetFile = None,
    mapping: MappingFile = None,
    layouts: LayoutsDirectory = None,
    config: Config = None,
) -> None:
    """Run the monitor over files, and write scores, alerts, rejects and an HTML report."""
    configure_gc()  # the imports alone would cause many collections
    settings = load_input_settings(config, fleet, mapping, layouts)
    check_inputs_not_overwritten(files, output_directory)
    errors = ReadErrors()
    chunks = read_chunks(files, settings.input, errors, output_directory)
    options = ReplayOptions(scores == "summary", scores_format == "parquet", job_count)
    with stage_output(output_directory) as staging_directory:
        summary = write_replay(chunks, settings, models, staging_directory, options)
        print(format_message_counts(summary.counts, summary.reject_counts.total()))
        is_all_rejected = bool(summary.reject_counts) and not summary.counts
        is_empty = not (summary.counts or summary.reject_counts)
        has_earlier_results = bool(list_output_files(output_directory))
        # The partial output of a failed run is kept, unless it would replace earlier results.
        if is_empty or (has_earlier_results and (is_all_rejected or errors.is_every_file_unreadable())):
            errors.raise_if_any()
            if is_all_rejected:
                raise UserError(
                    replace_unprintable(f"Every message was rejected. The first: {summary.first_reject}")
                )
            if has_earlier_results:
                raise UserError(f"The input has no message, so the results in {output_directory} are kept")
    remove_outdated_scores(output_directory, options)
    save_replayed_fleet(settings, output_directory)
    _print_replay_summary(summary, output_directory)
    errors.raise_if_any()
    if is_all_rejected:
        raise UserError("Every message was rejected")


def _print_replay_summary(summary: ReplaySummary, output_directory: Path) -> None:
    if summary.first_reject:
        rejects_path = output_directory / REJECTS_FILE
        print(replace_unprintable(f"The first reject, of those in {rejects_path}: {summary.first_reject}"))
    counts = summary.report.alerts.count_alerts()
    print(f"Alerts: {counts['critical']:,} critical, {counts['warning']:,} warning, {counts['info']:,} info")
    print(f"Open {output_directory / REPORT_FILE} to see them.")


@commands.command("train", epilog=format_examples("train history.csv --out models"))
def train_models(
    files: Files,
    output_directory: OutputDirectory,
    baseline: Annotated[
        Literal["physical", "grnn", "rbf", "svr", "forest"] | None,
        typer.Option(help="Baseline method; default: selected by error on held-out aircraft."),
    ] = None,
    engine_type: Annotated[str | None, typer.Option("--type", help="Train this engine type only.")] = None,
    labels: Annotated[
        Literal["simulated", "column", "removals", "failures", "egt-margin", "fuel-margin"],
        typer.Option(help="Label source of the health classifier."),
    ] = "simulated",
    events: LabelEvents = None,
    job_count: Jobs = None,
    fleet: FleetFile = None,
    mapping: MappingFile = None,
    layouts: LayoutsDirectory = None,
    config: Config = None,
) -> None:
    """Train a model bundle for each engine type in the files."""
    configure_gc()
    settings = load_input_settings(config, fleet, mapping, layouts)
    options = TrainingOptions(read_labelling(labels, events, settings), baseline, engine_type, job_count)
    errors = ReadErrors()
    maintenance: list[MaintenanceEvent] = []
    with open_flight_spool() as flights:
        reports = read_history(
            files, settings, flights.add_frame, errors, output_directory, maintenance.append
        )
        if errors.is_every_file_unreadable():
            errors.raise_if_any()
        trainer = Trainer(reports, flights, read_findings(events, maintenance, settings), options, settings)
        if trainer.untyped_row_count:
            print(
                f"{trainer.untyped_row_count:,} engine readings name no engine type and were skipped. "
                "To include them, give a `type` in the data, or `engine_type` in a fleet file."
            )
        results = []
        for result in trainer.train_types():
            print(*map(replace_unprintable, format_training_result(result)), sep="\n", flush=True)
            results.append(result)
    for line in format_unused_findings(trainer.list_unmatched_findings(results)):
        print(replace_unprintable(line))
    for bundle_directory in save_bundles(list(collect_bundles(results, options).values()), output_directory):
        print(replace_unprintable(f"saved in {bundle_directory}"))
    errors.raise_if_any()
