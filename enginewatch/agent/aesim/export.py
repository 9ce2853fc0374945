"""`simulate export`: a data set of synthetic engines on perturbed missions, with no real name or date."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np

from enginewatch.agent.aesim.flight_generation import generate_frames
from enginewatch.agent.aesim.frames import write_frames
from enginewatch.agent.aesim.missions import AVERAGE_ENGINE_KEY
from enginewatch.agent.aesim.recordings import ResampledFlight
from enginewatch.agent.readers.terminal import ProgressDisplay
from enginewatch.models.aesim.record import ALTITUDE_FT, MACH, RUNNING, EngineRecord, attach_sisters
from enginewatch.models.aesim.simulator import Simulator
from enginewatch.processors.schema.messages import EngineIdentity
from enginewatch.staging import stage_output

OUTPUT_FILE = "synthetic.jsonl"
FIRST_START_TIME = datetime(1980, 1, 1, tzinfo=UTC)  # This time precedes any likely recording.
# Each perturbation is uniform within plus or minus its maximum. `*_CHANGE` values are relative.
MAX_DURATION_CHANGE, MAX_ALTITUDE_CHANGE, MAX_MACH_CHANGE = 0.1, 0.03, 0.01
MAX_AMBIENT_OFFSET_C, MAX_ALTITUDE_OFFSET_FT = 4.0, 400.0


def export_dataset(
    simulator: Simulator,
    missions: Sequence[ResampledFlight],
    aircraft_count: int,
    flight_count: int,
    seed: int,
    output_directory: Path,
) -> None:
    """Write `flight_count` flights for each of `aircraft_count` synthetic aircraft to `output_directory`.

    `simulator` generates each flight for a perturbed copy of one of `missions`; `seed` fixes all sampling.
    """
    metadata, rng = simulator.metadata, np.random.default_rng(seed)
    max_duration_s = (1 + MAX_DURATION_CHANGE) * max(len(mission.records[0]) for mission in missions)
    interval_days = 1 + int(max_duration_s + 3600) // 86_400
    min_cycles, max_cycles = metadata.cycle_range or (0, 0)
    with (
        stage_output(output_directory) as staging_directory,
        (staging_directory / OUTPUT_FILE).open("wb") as file,
        closing(ProgressDisplay()) as progress,
    ):
        for aircraft_number in range(1, aircraft_count + 1):
            aircraft = f"SYN-{aircraft_number:04}"
            engine_count = len(missions[int(rng.integers(len(missions)))].engines)
            candidates = [mission for mission in missions if len(mission.engines) == engine_count]
            engines = [
                EngineIdentity(position, f"{aircraft}-{position}", metadata.engine_type)
                for position in range(1, engine_count + 1)
            ]
            embeddings = simulator.sample_embeddings(rng, engine_count)
            cycles_by_flight = np.sort(rng.uniform(min_cycles, max_cycles, flight_count)).round().tolist()
            for flight_index, cycles in enumerate(cycles_by_flight):
                records = [
                    replace(
                        record, engine_key=AVERAGE_ENGINE_KEY, cycles=cycles if metadata.cycle_range else None
                    )
                    for record in _perturb_missions(candidates[rng.integers(len(candidates))].records, rng)
                ]
                start_time = FIRST_START_TIME + timedelta(days=flight_index * interval_days)
                flight = ResampledFlight(aircraft, start_time, engines, records)
                write_frames(generate_frames(simulator, flight, rng, embeddings), file)
                progress.show_status(f"Aircraft {aircraft_number:,} of {aircraft_count:,}")
    print(f"Wrote {aircraft_count * flight_count:,} flights to {output_directory / OUTPUT_FILE}.")
    print(
        "They contain no real name or date, but their missions resemble the input. Privacy is not guaranteed."
    )


def _perturb_missions(records: Sequence[EngineRecord], rng: np.random.Generator) -> list[EngineRecord]:
    """Apply one random perturbation of duration, temperature, altitude and Mach to all `records`."""
    duration_change, ambient_offset_c, altitude_offset_ft, altitude_change, mach_change = rng.uniform(
        -1, 1, 5
    ) * [
        MAX_DURATION_CHANGE,
        MAX_AMBIENT_OFFSET_C,
        MAX_ALTITUDE_OFFSET_FT,
        MAX_ALTITUDE_CHANGE,
        MAX_MACH_CHANGE,
    ]
    source_times_s = np.arange(len(records[0]))
    times_s = np.arange(0, len(source_times_s), 1 / (1 + duration_change))
    perturbed_records = []
    for record in records:
        mission = np.column_stack([np.interp(times_s, source_times_s, column) for column in record.mission.T])
        mission[:, RUNNING:] = mission[:, RUNNING:].round()  # the running state and the switches
        mission[:, ALTITUDE_FT] = mission[:, ALTITUDE_FT] * (1 + altitude_change) + altitude_offset_ft
        mission[:, MACH] *= 1 + mach_change
        perturbed_records.append(
            replace(record, mission=mission, sister_inputs=None).shift_ambient_temperature(ambient_offset_c)
        )
    return attach_sisters(perturbed_records)
