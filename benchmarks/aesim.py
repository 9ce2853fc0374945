"""Measures the AESim figures in docs/validation.md through the command line.

python -m benchmarks.aesim [dashlink] [simulated] [--minutes N | --steps N] [--flights DIR] [--out DIR]
"""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from time import perf_counter
from typing import IO

import jax
import numpy as np

from enginewatch.models.aesim.record import DEFAULT_SWITCHES, EngineRecord
from enginewatch.models.aesim.storage import load_simulator
from enginewatch.processors.training.flights import split_flights
from enginewatch.processors.training.simulated_frames import FIRST_SERIAL
from tests.support.aesim import CYCLE_INTERVAL, HOT_ENGINE_SERIAL, make_fleet_frames, write_jsonl

AIRCRAFT_COUNT, FLIGHT_COUNT, HELD_OUT_INTERVAL = 6, 8, 4
# For each tail, the file names at which the validation and test parts start: 60% and 80% of its flights.
PART_BOUNDARIES = {
    "666": ("666200403280700", "666200404080800"),
    "687": ("687200109260600", "687200110011600"),
}
GENERATION_SEEDS = (0, 1)  # the later flights are fewer than 200, so each is generated twice
TIMED_MISSION_S = 7200


def run_command(*arguments: object, output: IO[bytes] | None = None) -> None:
    """Run `enginewatch` with `arguments` and standard `output`, and print its times and peak memory."""
    start_s = perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "enginewatch", *map(str, arguments)], stdout=output)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"enginewatch {arguments[0]} failed with wait status {status}")
    cpu_time_s, memory_mb = usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024
    costs = f"{perf_counter() - start_s:.0f} s, {cpu_time_s:.0f} CPU s, {memory_mb:.0f} MB"
    print(f"{arguments[0]} {arguments[1]}: {costs}", flush=True)


def train_and_evaluate(
    training_paths: Sequence[Path], held_out_paths: Sequence[Path], options: Sequence[str], directory: Path
) -> None:
    """Train on `training_paths` with `options`, evaluate on `held_out_paths`, and write to `directory`."""
    model_directory = directory / "models"
    run_command("simulate", "train", *training_paths, "--out", model_directory, *options)
    paths = *training_paths, *held_out_paths
    directories = "--models", model_directory, "--out", directory
    run_command("simulate", "evaluate", *paths, "--reading", "egt_c", *directories)
    for table_name in ("errors", "seams", "likeness", "gaps"):
        print((directory / f"{table_name}.csv").read_text(encoding="utf-8"), flush=True)


def count_warnings(path: Path, output_directory: Path) -> int:
    """Replay `path` into `output_directory`, and return the number of warning and critical alerts."""
    run_command("replay", path, "--scores=summary", "--out", output_directory)
    alerts = map(json.loads, (output_directory / "alerts.jsonl").read_text(encoding="utf-8").splitlines())
    return len({alert["id"] for alert in alerts if alert["severity"] != "info"})


def benchmark_dashlink(directory: Path, options: Sequence[str], output_directory: Path) -> None:
    """Train with `options` on the first part of each tail in `directory`, and evaluate on the last."""
    parts: list[list[Path]] = [[], [], []]
    for tail, boundaries in PART_BOUNDARIES.items():
        for path in sorted((directory / tail).glob("*.mat")):
            parts[sum(path.stem >= boundary for boundary in boundaries)].append(path)
    training_paths, validation_paths, test_paths = parts
    train_and_evaluate(training_paths, test_paths, options, output_directory)

    later_directory = output_directory / "later"
    later_directory.mkdir(exist_ok=True)
    for path in (*validation_paths, *test_paths):
        path.copy_into(later_directory)
    print(
        f"Warnings on the later recordings: {count_warnings(later_directory, output_directory / 'recorded')}"
    )
    for seed in GENERATION_SEEDS:
        with (generated_path := output_directory / f"generated-{seed}.jsonl").open("wb") as file:
            model_options = "--models", output_directory / "models", f"--seed={seed}"
            run_command("simulate", "flight", later_directory, *model_options, output=file)
        warning_count = count_warnings(generated_path, output_directory / f"generated-{seed}")
        print(f"Warnings on the same missions, generated with seed {seed}: {warning_count}", flush=True)
    measure_generation_time(output_directory / "models")


def benchmark_simulated_fleet(options: Sequence[str], output_directory: Path) -> None:
    """Train on a simulated fleet with `options`, and write all results to `output_directory`."""
    output_directory.mkdir(parents=True, exist_ok=True)
    training_frames, held_out_frames = make_fleet_frames(AIRCRAFT_COUNT, FLIGHT_COUNT, HELD_OUT_INTERVAL)
    training_path = write_jsonl(output_directory / "training.jsonl", training_frames)
    held_out_path = write_jsonl(output_directory / "held_out.jsonl", held_out_frames)
    train_and_evaluate([training_path], [held_out_path], options, output_directory)
    mission_path = write_jsonl(output_directory / "mission.jsonl", next(split_flights(held_out_frames)))
    for name, variants in {
        "engines": ("--engine", FIRST_SERIAL, "--engine", HOT_ENGINE_SERIAL),
        "wear": ("--cycles", 0, "--cycles", CYCLE_INTERVAL * (FLIGHT_COUNT - 1)),
    }.items():
        directories = "--models", output_directory / "models", "--out", output_directory / name
        run_command("simulate", "compare", mission_path, *variants, *directories)


def measure_generation_time(model_directory: Path) -> None:
    """Print the time that the model in `model_directory` takes to generate TIMED_MISSION_S of one engine."""
    ground, cruise = [15, 0, 0, 25, 1, *DEFAULT_SWITCHES], [-40, 28_000, 0.68, 75, 1, *DEFAULT_SWITCHES]
    waypoints, waypoint_times_s = np.array([ground, cruise, cruise, ground]), (0, 1200, 6000, TIMED_MISSION_S)
    mission = np.column_stack(
        [np.interp(np.arange(TIMED_MISSION_S), waypoint_times_s, column) for column in waypoints.T]
    )
    record = EngineRecord("unseen", "timing", mission, np.empty(0), np.zeros(TIMED_MISSION_S, bool))
    jax.clear_caches()
    simulator, rng, durations_s = load_simulator(model_directory), np.random.default_rng(0), []
    for _ in range(6):
        start_s = perf_counter()
        simulator.generate_flight([record], rng)
        durations_s.append(perf_counter() - start_s)
    print(
        f"Two hours of one engine: {durations_s[0]:.2f} s including compilation, "
        f"then at most {max(durations_s[1:]):.3f} s"
    )


def main() -> None:
    """Run the benchmark on each data set named on the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", nargs="*", default=["dashlink", "simulated"])
    parser.add_argument("--minutes", help="the time limit of `simulate train`")
    parser.add_argument("--steps", help="the step limit of `simulate train`")
    parser.add_argument("--flights", type=Path, default=Path("../shared/flights/dashlink"))
    parser.add_argument("--out", type=Path, default=Path("out/aesim"))
    arguments = parser.parse_args()
    options = [f"--{name}={value}" for name in ("minutes", "steps") if (value := getattr(arguments, name))]
    for dataset in arguments.datasets:
        if dataset == "dashlink":
            benchmark_dashlink(arguments.flights, options, arguments.out / dataset)
        elif dataset == "simulated":
            benchmark_simulated_fleet(options, arguments.out / dataset)
        else:
            parser.error(f"unknown data set {dataset}")


if __name__ == "__main__":
    main()
