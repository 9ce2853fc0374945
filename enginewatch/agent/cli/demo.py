"""The `demo` command: the monitor and the planner on a simulated fleet."""

import shlex
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import typer
lazy from rich.console import Console
lazy from rich.progress import track

from enginewatch.agent.cli.options import OutputDirectory, format_examples
from enginewatch.agent.cli.planning import print_plan_summary, save_plan
from enginewatch.agent.config.replay_files import REPORT_FILE, save_replayed_fleet
lazy from enginewatch.agent.batch.replay import (
    ReplayOptions,
    ReplaySummary,
    remove_outdated_scores,
    write_replay,
)
lazy from enginewatch.agent.batch.simulation import FleetSimulation, MissionSimulation
lazy from enginewatch.agent.config.settings import Settings
lazy from enginewatch.agent.desk.sources import open_source
lazy from enginewatch.agent.report.terminal import print_alerts
lazy from enginewatch.models.simulator.fleet import FleetPlan
lazy from enginewatch.models.simulator.missions import MissionPlan
lazy from enginewatch.staging import stage_output

commands = typer.Typer()

AIRCRAFT_COUNT, DAY_COUNT = 12, 270
FLEET_FAULTS = ("bearing", "hpt", "hpc", "egt_sensor")
FLIGHT_FAULTS = ("turbine", "surge")
TRAINING_FLIGHT_COUNT = 4
TRUTH_FILE = "truth.csv"


@commands.command("demo", epilog=format_examples("demo --out out/demo"))
def run_demo(output_directory: OutputDirectory = Path("out/demo")) -> None:
    """Monitor a simulated fleet, and write the same files as `replay` and `plan`."""
    print("Simulating a fleet. The first run may also compile the monitor.", file=sys.stderr)
    settings = Settings()
    with stage_output(output_directory) as staging_directory:
        summary = _replay_simulation(settings, staging_directory)
        with open_source(str(staging_directory), settings) as database:
            plan = save_plan(database, settings, staging_directory)
    remove_outdated_scores(output_directory, ReplayOptions())
    save_replayed_fleet(settings, output_directory)
    print(f"\n{AIRCRAFT_COUNT} simulated aircraft, {DAY_COUNT} days, and {len(FLIGHT_FAULTS)} whole flights.")
    print_alerts(summary.report, is_one_per_kind=True)
    print()
    print_plan_summary(plan)
    print(f"\nAlerts and trends:    {output_directory / REPORT_FILE}")
    print(f"Removals and washes:  {output_directory / 'plan.html'}")
    print(f"The simulated faults: {output_directory / TRUTH_FILE}")
    print(f"To work the alerts in a browser, run: enginewatch console {shlex.quote(str(output_directory))}")


def _replay_simulation(settings: Settings, output_directory: Path) -> ReplaySummary:
    """Replay the simulated fleet with `settings`. Write the results and the truth in `output_directory`."""
    plan = FleetPlan(
        AIRCRAFT_COUNT, DAY_COUNT, flights_per_day=1, faulty_share=0, fault_components=FLEET_FAULTS,
        max_fault_size=2.0, max_initial_wear_c=45.0, cycles_per_day=5.0, wash_interval_days=100.0, seed=3,
    )  # fmt: skip
    simulation, missions = FleetSimulation(plan), MissionSimulation()
    flights = [
        missions.simulate_chunk(MissionPlan(aircraft=index), 0, 1, fault)
        for index, fault in enumerate(FLIGHT_FAULTS)
    ]
    chunks = track(
        [*simulation.generate_chunks(), *flights],
        f"Monitoring {simulation.report_count:,} reports",
        console=Console(stderr=True),
    )
    simulation.write_truth(output_directory / TRUTH_FILE, missions.events)
    options = ReplayOptions(job_count=1)  # the progress bar has a thread, which makes a fork unsafe
    with TemporaryDirectory() as model_directory:
        missions.save_flight_baseline(TRAINING_FLIGHT_COUNT, Path(model_directory))
        return write_replay(chunks, settings, Path(model_directory), output_directory, options)
