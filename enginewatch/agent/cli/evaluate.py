"""Commands that compare methods and backtest alerts."""

from datetime import timedelta
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option, Typer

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
from enginewatch.errors import UserError
lazy from enginewatch.agent.config.settings import load_settings
lazy from enginewatch.agent.evaluation.alerts import evaluate_alerts
lazy from enginewatch.agent.evaluation.baseline import evaluate_baseline
lazy from enginewatch.agent.evaluation.health import evaluate_health
lazy from enginewatch.agent.evaluation.health_cmapss import evaluate_cmapss
lazy from enginewatch.models.baseline.paper.comparison import Experiment

commands = Typer()


@commands.command("baseline", epilog=format_examples("evaluate baseline history.csv --out out/baseline"))
def compare_baselines(
    files: Files,
    output_directory: OutputDirectory,
    target: Annotated[
        Literal["measured", "oem"],
        Option(help="Measured EGT, or the manufacturer's baseline: EGT minus oem_egt_deviation_c."),
    ] = "measured",
    engine_type: Annotated[
        str | None, Option("--type", help="Engine type; default: the most frequent.")
    ] = None,
    phase: Annotated[Literal["cruise", "takeoff"], Option(help="The flight phase to evaluate.")] = "cruise",
    folds: Annotated[int, Option(min=2, help="Number of cross-validation folds, grouped by aircraft.")] = 5,
    training_rows: Annotated[
        int, Option(min=100, max=20_000, help="Maximum number of training rows.")
    ] = 2000,
    preprocess: Annotated[
        bool, Option(help="Apply the paper's UKF denoising and EWMA imputation to the six-input methods.")
    ] = True,
    fleet: FleetFile = None,
    mapping: MappingFile = None,
    layouts: LayoutsDirectory = None,
    config: Config = None,
) -> None:
    """Compare GRNN, RBF network, SVR, random forest and enginewatch's EGT baseline."""
    settings = load_input_settings(config, fleet, mapping, layouts)
    experiment = Experiment(folds, training_rows, preprocess, egt_is_measured=target == "measured")
    evaluate_baseline(files, settings, engine_type, phase, experiment, output_directory)


@commands.command(
    "alerts", epilog=format_examples("evaluate alerts fleet.jsonl --events truth.csv --out out/alerts")
)
def backtest_alerts(
    files: Files,
    output_directory: OutputDirectory,
    events: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="A table of known events, or the console's maintenance.jsonl; default: the files' findings.",
        ),
    ] = None,
    sensitivities: Annotated[
        list[float] | None,
        Option(
            "--false-alerts-per-1000",
            metavar="X",
            help="A sensitivity to evaluate; repeat the option for more.",
        ),
    ] = None,
    deadline_days: Annotated[
        int, Option(min=1, max=3650, help="Default deadline of an event, in days after its start.")
    ] = 14,
    models: Models = None,
    job_count: Jobs = None,
    fleet: FleetFile = None,
    mapping: MappingFile = None,
    layouts: LayoutsDirectory = None,
    config: Config = None,
) -> None:
    """Backtest the monitor on a history with known faults, findings and washes."""
    input_options = {"fleet": fleet, "mapping": mapping, "layouts": layouts}
    trial_settings = [
        load_settings(config, input=input_options, monitor={"false_alerts_per_1000": sensitivity})
        for sensitivity in (sorted(set(sensitivities)) if sensitivities else [None])
    ]
    evaluate_alerts(
        files, events, timedelta(days=deadline_days), trial_settings, models, output_directory, job_count
    )


@commands.command("health", epilog=format_examples("evaluate health --cmapss cmapss --out out/health"))
def compare_classifiers(
    output_directory: OutputDirectory,
    files: Annotated[
        list[Path] | None, Argument(metavar="FILE", help="Engine history; omit it with --cmapss.")
    ] = None,
    labels: Annotated[
        Literal["column", "removals", "failures", "egt-margin", "fuel-margin"] | None,
        Option(help="Label source; default: the health column if present, or else the EGT margin."),
    ] = None,
    events: LabelEvents = None,
    engine_type: Annotated[
        str | None, Option("--type", help="Engine type; default: the most frequent.")
    ] = None,
    cmapss: Annotated[
        Path | None, Option(metavar="DIR", help="A directory with any of NASA's C-MAPSS sets FD001 to FD004.")
    ] = None,
    predictions: Annotated[
        Path | None,
        Option(metavar="FILE", help="Write the prediction for each C-MAPSS test cycle to this file."),
    ] = None,
    compare: Annotated[bool, Option(help="On C-MAPSS, also compare the paper's methods.")] = True,
    training_rows: Annotated[
        int, Option(min=100, max=100_000, help="Maximum number of training rows for each compared method.")
    ] = 3000,
    fleet: FleetFile = None,
    mapping: MappingFile = None,
    layouts: LayoutsDirectory = None,
    config: Config = None,
) -> None:
    """Compare health classifiers: the paper's network, its seven other families, and enginewatch's."""
    if cmapss and not (files or labels or events):
        evaluate_cmapss(cmapss, predictions, training_rows if compare else None, output_directory)
    elif files and compare and not (cmapss or predictions):
        settings = load_input_settings(config, fleet, mapping, layouts)
        evaluate_health(files, settings, engine_type, labels, events, training_rows, output_directory)
    else:
        raise UserError(
            "Give files or --cmapss. --labels and --events go with files; --predictions and --no-compare "
            "go with --cmapss"
        )
