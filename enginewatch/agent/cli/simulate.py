"""Generate synthetic data, with its ground truth."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from typing import Annotated, BinaryIO

import typer
from typer import Option

from enginewatch.agent.batch.pacing import throttle_lines
from enginewatch.agent.cli.options import Seed, format_examples
from enginewatch.errors import UserError
lazy from enginewatch.agent.batch.simulation import FleetSimulation, MissionSimulation
lazy from enginewatch.models.simulator.fault_injection import FAULT_INJECTORS
lazy from enginewatch.models.simulator.fleet import FleetPlan
lazy from enginewatch.models.simulator.missions import MissionPlan
lazy from enginewatch.staging import stage_output

commands = typer.Typer()

MAX_FLIGHT_COUNT = 10_000_000  # Flights are sorted by time in memory, which takes about 1 kB per flight.


@contextmanager
def _open_output(
    output_directory: Path | None, file_name: str, write_truth: Callable[[Path], None]
) -> Iterator[BinaryIO]:
    """Yield standard output, or a file that becomes `file_name` in `output_directory` once it is complete."""
    if output_directory is None:
        yield sys.stdout.buffer
        return
    with stage_output(output_directory) as staging_directory:
        with (staging_directory / file_name).open("wb") as file:
            yield file
        write_truth(staging_directory / "truth.csv")


@commands.command(
    "fleet",
    epilog=format_examples(
        "simulate fleet --aircraft 20 --days 90 --out out/fleet",
        "simulate fleet --per-second 5 | enginewatch publish -",
    ),
)
def generate_fleet(
    output_directory: Annotated[
        Path | None,
        Option(
            "--out",
            metavar="DIR",
            help="Write fleet.jsonl and truth.csv here, rather than reports to standard output.",
        ),
    ] = None,
    aircraft: Annotated[int, Option(min=1, help="Number of aircraft.")] = 50,
    days: Annotated[int, Option(min=1, max=10_000, help="Number of days, ending on 1 January 2026.")] = 120,
    flights_per_day: Annotated[
        float, Option(min=0.01, max=12, help="Mean daily flights per aircraft.")
    ] = 3.0,
    faulty_share: Annotated[
        float, Option(min=0, max=1, help="Fraction of aircraft with an injected fault.")
    ] = 0.3,
    noise: Annotated[
        float, Option(min=0, max=10, help="Noise level, as a multiple of that of real reports.")
    ] = 1.0,
    seed: Seed = 0,
    per_second: Annotated[
        float | None,
        Option(min=0.001, metavar="N", help="Limit the output to N reports per second."),
    ] = None,
) -> None:
    """Take-off and cruise reports of CFM56-5B twins, with wear, washes, engine changes and faults."""
    if not aircraft * days * flights_per_day <= MAX_FLIGHT_COUNT:
        raise UserError(
            f"The fleet exceeds the limit of {MAX_FLIGHT_COUNT:,} flights: reduce --aircraft or --days"
        )
    simulation = FleetSimulation(
        FleetPlan(aircraft, days, flights_per_day, faulty_share, noise_factor=noise, seed=seed)
    )
    with _open_output(output_directory, "fleet.jsonl", simulation.write_truth) as file:
        for chunk in simulation.generate_chunks():
            for lines in throttle_lines(chunk.encode_lines(), per_second):
                file.write(b"\n".join(lines) + b"\n")
                file.flush()
    if output_directory:
        print(
            f"Wrote {simulation.report_count:,} reports to {output_directory / 'fleet.jsonl'}, and truth.csv."
        )


@commands.command(
    "missions", epilog=format_examples("simulate missions --aircraft 2 --event surge --out out/missions")
)
def generate_missions(
    output_directory: Annotated[
        Path | None,
        Option(
            "--out",
            metavar="DIR",
            help="Write missions.jsonl and truth.csv here, rather than frames to standard output.",
        ),
    ] = None,
    aircraft: Annotated[int, Option(min=1, max=100_000, help="Number of aircraft.")] = 4,
    flights: Annotated[int, Option(min=1, max=10_000, help="Flights per aircraft.")] = 1,
    engines: Annotated[int, Option(min=2, max=4, help="Engines per aircraft.")] = 2,
    rate_hz: Annotated[float, Option(min=1, max=16, help="Sample rate.")] = 1.0,
    cruise_minutes: Annotated[int, Option(min=5, max=900, help="Duration of cruise.")] = 20,
    event: Annotated[
        list[str] | None,
        Option(
            help="A fault in each aircraft's last flight, such as surge. Several are assigned round-robin."
        ),
    ] = None,
    cycles_apart: Annotated[
        int,
        Option(min=0, max=5000, help="Cycles between flights. 1,000 cycles add 4 °C of wear."),
    ] = 0,
    seed: Seed = 0,
) -> None:
    """Complete CFM56-5B flights as frames, from start to shutdown, with lags and events."""
    if unknown_names := [name for name in event or () if name not in FAULT_INJECTORS]:
        raise UserError(f"There is no event {unknown_names[0]!r}. Choose from {', '.join(FAULT_INJECTORS)}")
    simulation = MissionSimulation()
    with _open_output(output_directory, "missions.jsonl", simulation.write_truth) as file:
        for flight_index, aircraft_index in product(range(flights), range(aircraft)):
            cycles = flight_index * cycles_apart if cycles_apart else None
            plan = MissionPlan(
                engines, rate_hz, 60 * cruise_minutes, aircraft_index, seed, cycles, throttle_and_t3=True
            )
            fault_name = event[aircraft_index % len(event)] if event and flight_index == flights - 1 else None
            file.write(
                b"\n".join(simulation.simulate_chunk(plan, flight_index, flights, fault_name).encode_lines())
                + b"\n"
            )
    if output_directory:
        print(
            f"Wrote {aircraft * flights:,} flights to {output_directory / 'missions.jsonl'}, and truth.csv."
        )
