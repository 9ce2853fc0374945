"""`simulate flight`: generates frames for a mission, and plots its prediction band."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from enginewatch.agent.aesim.frames import build_frames, write_frames
from enginewatch.agent.aesim.missions import AVERAGE_ENGINE_KEY, collect_warnings, override_engine
from enginewatch.agent.aesim.recordings import ResampledFlight, collect_records, print_notice
from enginewatch.errors import UserError
from enginewatch.models.aesim.metadata import ModelMetadata
from enginewatch.models.aesim.simulator import Simulator, compute_prediction_band
from enginewatch.models.physics.atmosphere import Floats
from enginewatch.processors.schema.messages import MAX_ENGINES, EngineIdentity, Frame
lazy from enginewatch.agent.aesim import figures

MAX_AIRCRAFT_NAME_LENGTH = 64


def replace_engines(
    flight: ResampledFlight, engine_labels: Sequence[str], cycles: float | None, metadata: ModelMetadata
) -> ResampledFlight:
    """Return `flight` with the engines `engine_labels` at `cycles`, validated against `metadata`.

    The new engines reuse the flight's throttle series cyclically. Empty `engine_labels` keeps the engines.
    """
    if len(engine_labels) > MAX_ENGINES:
        raise UserError(f"--engine was given {len(engine_labels)} times, but the maximum is {MAX_ENGINES}")
    if not engine_labels:
        records = [override_engine(record, None, cycles, metadata) for record in flight.records]
        return replace(flight, records=records)
    records = [
        override_engine(flight.records[index % len(flight.records)], label, cycles, metadata)
        for index, label in enumerate(engine_labels)
    ]
    serials = [None if record.engine_key == AVERAGE_ENGINE_KEY else record.engine_key for record in records]
    engines = [
        EngineIdentity(position, serial, metadata.engine_type) for position, serial in enumerate(serials, 1)
    ]
    return replace(flight, engines=engines, records=records)


def generate_flights(simulator: Simulator, flights: Sequence[ResampledFlight], seed: int) -> None:
    """Generate readings for `flights` with `simulator` and `seed`, and write frames to standard output."""
    for warning in collect_warnings(collect_records(flights), simulator.metadata):
        print_notice(warning)
    rng = np.random.default_rng(seed)
    for flight in flights:
        write_frames(generate_frames(simulator, flight, rng), sys.stdout.buffer)


def generate_frames(
    simulator: Simulator, flight: ResampledFlight, rng: np.random.Generator, embeddings: Floats | None = None
) -> Iterator[Frame]:
    """Return the frames of `flight`, with readings from `simulator.generate_flight(..., rng, embeddings)`."""
    draws = simulator.generate_flight(flight.records, rng, embeddings)
    records = [replace(record, readings=draw) for record, draw in zip(flight.records, draws, strict=True)]
    return build_frames(replace(flight, records=records), simulator.metadata)


def set_off_duration(flight: ResampledFlight, duration_min: float) -> None:
    """Set the time from the engines' previous shutdown to the start of `flight` to `duration_min`."""
    if not duration_min >= 0:
        raise UserError(f"--off-minutes must be 0 or more, not {duration_min:g}")
    flight.records = [replace(record, off_duration_s=60 * duration_min) for record in flight.records]


def save_band_plot(
    simulator: Simulator, flight: ResampledFlight, seed: int, draw_count: int, path: Path
) -> None:
    """Plot the bands of `flight` to `path`, from `draw_count` draws of `simulator` with `seed`."""
    rng = np.random.default_rng(seed)
    bands = {
        f"{engine.position}: {record.engine_key}": compute_prediction_band(
            simulator.generate_draws(record, rng, draw_count)
        )
        for engine, record in zip(flight.engines, flight.records, strict=True)
    }
    figure = figures.plot_bands(flight.records[0], bands, simulator.metadata)
    if path.suffix[1:].lower() not in figure.canvas.get_supported_filetypes():
        raise UserError(f"--plot {path} has an unsupported image format: use the extension .png or .svg")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=100)


def rename_aircraft(flights: Sequence[ResampledFlight], aircraft: str) -> None:
    """Set the name `aircraft` on all `flights`, in place. They must belong to one aircraft."""
    if (aircraft_count := len({flight.aircraft for flight in flights})) > 1:
        raise UserError(f"--aircraft requires flights of one aircraft, but the input has {aircraft_count}")
    if not 0 < len(aircraft.strip()) <= MAX_AIRCRAFT_NAME_LENGTH:
        raise UserError(f"--aircraft must have 1 to {MAX_AIRCRAFT_NAME_LENGTH} characters")
    for flight in flights:
        flight.aircraft = aircraft.strip()
