"""The `simulate` commands that train and use AESim, the learned simulator of whole flights."""

from importlib.util import find_spec
from math import inf
from pathlib import Path
from time import monotonic
from typing import Annotated

from typer import Argument, Option, Typer

from enginewatch.agent.cli.options import (
    Config,
    Files,
    FleetFile,
    MappingFile,
    OutputDirectory,
    Seed,
    format_examples,
    load_input_settings,
)
from enginewatch.errors import UserError
lazy from enginewatch.agent.aesim import (
    comparison,
    evaluation,
    export,
    flight_generation,
    gap_filling,
    sweep,
    training,
)
lazy from enginewatch.agent.aesim.missions import override_engine, read_first_record, read_missions
lazy from enginewatch.agent.config.settings import Settings
lazy from enginewatch.models.aesim.storage import load_simulator

commands = Typer()

OPTIONAL_DEPENDENCIES = ("jax", "equinox", "optax")
DEFAULT_MINUTES = 15.0

MissionPath = Annotated[
    Path, Argument(metavar="MISSION", help="A CSV profile, or a file of recorded flights.")
]
ModelDirectory = Annotated[
    Path, Option("--models", metavar="DIR", help="A model directory from `simulate train`.")
]
EngineLabels = Annotated[
    list[str] | None,
    Option("--engine", metavar="SERIAL", help="A trained engine, or `average`; repeat the option for more."),
]
CycleCounts = Annotated[
    list[float] | None,
    Option("--cycles", metavar="N", help="Engine cycles (wear); repeat the option for more."),
]


def _load_command_settings(config: Path | None, fleet: str | None, mapping: str | None) -> Settings:
    """Check that the `aesim` extra is installed; load `config`, overridden by `fleet` and `mapping`."""
    if missing_packages := [name for name in OPTIONAL_DEPENDENCIES if not find_spec(name)]:
        raise UserError(
            f"AESim requires {', '.join(missing_packages)}: run `pip install '.[aesim]'` in the clone"
        )
    return load_input_settings(config, fleet, mapping)


@commands.command(
    "train",
    epilog=format_examples(
        "simulate train flights.jsonl --minutes 15 --out aesim",
        "simulate train flights.jsonl --minutes 5 --out aesim --resume",
    ),
)
def train_model(
    files: Files,
    output_directory: OutputDirectory,
    minutes: Annotated[
        float | None,
        Option(metavar="N", help=f"Time limit; {DEFAULT_MINUTES:g} unless --steps is given."),
    ] = None,
    steps: Annotated[int | None, Option(min=1, help="Stop at this step, for a reproducible run.")] = None,
    resume: Annotated[bool, Option("--resume", help="Continue from the checkpoint in --out.")] = False,
    engine_type: Annotated[
        str | None, Option("--type", help="Engine type; default: the most frequent.")
    ] = None,
    leave_out: Annotated[
        list[str] | None, Option(metavar="SERIAL", help="An engine to hold out for `simulate evaluate`.")
    ] = None,
    seed: Seed = 0,
    fleet: FleetFile = None,
    mapping: MappingFile = None,
    config: Config = None,
) -> None:
    """Train AESim, a simulator of N1, N2, fuel flow, T3 and EGT, on recorded flights."""
    if minutes is not None and not minutes > 0:
        raise UserError(f"--minutes must be greater than 0, not {minutes:g}")
    deadline_s = monotonic() + 60 * (minutes or (inf if steps else DEFAULT_MINUTES))
    settings = _load_command_settings(config, fleet, mapping)
    options = training.TrainingOptions(deadline_s, steps or inf, seed, resume, engine_type, leave_out or ())
    training.train_model(files, settings, options, output_directory)


@commands.command(
    "flight",
    epilog=format_examples(
        "simulate flight recorded.mat --models aesim --seed 1 > flight.jsonl",
        "simulate flight profile.csv --models aesim --plot band.png | enginewatch publish -",
    ),
)
def generate_flight(
    mission_path: MissionPath,
    model_directory: ModelDirectory,
    seed: Seed = 0,
    engine_labels: EngineLabels = None,
    cycles: Annotated[
        float | None, Option(metavar="N", help="Engine cycles (wear), for all engines.")
    ] = None,
    aircraft: Annotated[
        str | None, Option(metavar="TAIL", help="Override the aircraft name in the frames.")
    ] = None,
    off_minutes: Annotated[
        float | None, Option(metavar="N", help="Time from the previous shutdown to the first flight.")
    ] = None,
    plot: Annotated[
        Path | None, Option(metavar="FILE", help="Plot the first flight with its prediction band.")
    ] = None,
    draw_count: Annotated[int, Option("--draws", min=20, max=500, help="Number of draws for the band.")] = 40,
    fleet: FleetFile = None,
    mapping: MappingFile = None,
    config: Config = None,
) -> None:
    """Simulate a mission with AESim, and write its frames to standard output."""
    settings, simulator = _load_command_settings(config, fleet, mapping), load_simulator(model_directory)
    flights = read_missions([mission_path], settings, simulator.metadata)
    flights = [
        flight_generation.replace_engines(flight, engine_labels or (), cycles, simulator.metadata)
        for flight in flights
    ]
    if aircraft is not None:
        flight_generation.rename_aircraft(flights, aircraft)
    if off_minutes is not None:
        flight_generation.set_off_duration(flights[0], off_minutes)
    if plot:
        flight_generation.save_band_plot(simulator, flights[0], seed, draw_count, plot)
    flight_generation.generate_flights(simulator, flights, seed)


@commands.command(
    "compare",
    epilog=format_examples(
        "simulate compare profile.csv --models aesim --engine 800000 --engine 800001 --out out/pair",
        "simulate compare profile.csv --models aesim --engine 800000 --cycles 0 --cycles 5000 --out out/worn",
    ),
)
def compare_engines(
    mission_path: MissionPath,
    model_directory: ModelDirectory,
    output_directory: OutputDirectory,
    engine_labels: EngineLabels = None,
    cycle_counts: CycleCounts = None,
    seed: Seed = 0,
    fleet: FleetFile = None,
    mapping: MappingFile = None,
    config: Config = None,
) -> None:
    """Compare two engines, or one engine at two wear states, on one mission."""
    settings, simulator = _load_command_settings(config, fleet, mapping), load_simulator(model_directory)
    record = read_first_record(mission_path, settings, simulator.metadata)
    comparison.write_comparison(
        simulator, record, engine_labels or (), cycle_counts or (), seed, output_directory, mission_path
    )


@commands.command(
    "sweep",
    epilog=format_examples("simulate sweep profile.csv --models aesim --engine 800000 --out out/sweep"),
)
def sweep_conditions(
    mission_path: MissionPath,
    model_directory: ModelDirectory,
    output_directory: OutputDirectory,
    engine: Annotated[str | None, Option(metavar="SERIAL", help="A trained engine, or `average`.")] = None,
    cycle_counts: CycleCounts = None,
    limit_c: Annotated[
        float | None, Option(min=1, max=1500, help="EGT limit; default: the type's take-off limit.")
    ] = None,
    seed: Seed = 0,
    fleet: FleetFile = None,
    mapping: MappingFile = None,
    config: Config = None,
) -> None:
    """Show at what ambient temperature and wear a mission reaches the EGT limit."""
    settings, simulator = _load_command_settings(config, fleet, mapping), load_simulator(model_directory)
    metadata = simulator.metadata
    limit_c = limit_c or sweep.get_egt_limit_c(metadata, settings)
    record = override_engine(read_first_record(mission_path, settings, metadata), engine, None, metadata)
    sweep.write_sweep(simulator, record, cycle_counts or (), limit_c, seed, output_directory, mission_path)


@commands.command(
    "fill", epilog=format_examples("simulate fill recorded.jsonl --models aesim > filled.jsonl")
)
def fill_gaps(
    files: Files,
    model_directory: ModelDirectory,
    fleet: FleetFile = None,
    mapping: MappingFile = None,
    config: Config = None,
) -> None:
    """Fill gaps in recorded flights. Filled samples are flagged, and never raise an alert."""
    settings, simulator = _load_command_settings(config, fleet, mapping), load_simulator(model_directory)
    gap_filling.fill_gaps(simulator, files, settings)


@commands.command(
    "export", epilog=format_examples("simulate export flights.jsonl --models aesim --out out/synthetic")
)
def export_dataset(
    mission_paths: Annotated[
        list[Path], Argument(metavar="MISSION", help="CSV profiles or recorded flights.")
    ],
    model_directory: ModelDirectory,
    output_directory: OutputDirectory,
    aircraft_count: Annotated[int, Option("--aircraft", min=1, max=9999, help="Number of aircraft.")] = 10,
    flight_count: Annotated[int, Option("--flights", min=1, max=1000, help="Flights per aircraft.")] = 3,
    seed: Seed = 0,
    fleet: FleetFile = None,
    mapping: MappingFile = None,
    config: Config = None,
) -> None:
    """Write a synthetic data set, with no real registration, serial or date."""
    settings, simulator = _load_command_settings(config, fleet, mapping), load_simulator(model_directory)
    missions = read_missions(mission_paths, settings, simulator.metadata)
    export.export_dataset(simulator, missions, aircraft_count, flight_count, seed, output_directory)


@commands.command(
    "evaluate",
    epilog=format_examples("simulate evaluate training.jsonl later.jsonl --models aesim --out out/aesim"),
)
def evaluate_model(
    files: Annotated[
        list[Path],
        Argument(metavar="FILE", help="The training flights, and held-out flights."),
    ],
    model_directory: ModelDirectory,
    output_directory: OutputDirectory,
    channels: Annotated[
        list[str] | None,
        Option("--reading", metavar="FIELD", help="Evaluate only this output, such as egt_c; repeatable."),
    ] = None,
    seed: Seed = 0,
    fleet: FleetFile = None,
    mapping: MappingFile = None,
    config: Config = None,
) -> None:
    """Evaluate AESim on held-out flights, against a gradient boosting baseline."""
    settings, simulator = _load_command_settings(config, fleet, mapping), load_simulator(model_directory)
    evaluation.write_evaluation(simulator, files, settings, channels or (), seed, output_directory)
