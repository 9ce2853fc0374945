"""Loads missions from profiles or recordings, and checks them against a model's training data."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from enginewatch.agent.aesim.profiles import read_profile
from enginewatch.agent.aesim.recordings import (
    FlightBuilder,
    ResampledFlight,
    normalize_engine_key,
    print_notice,
    read_flights,
)
from enginewatch.agent.config.settings import Settings
from enginewatch.agent.presentation.formatting import replace_unprintable
from enginewatch.agent.readers.config_files import open_mapping
from enginewatch.errors import UserError
from enginewatch.models.aesim.metadata import ModelMetadata
from enginewatch.models.aesim.record import OUTPUT_CHANNELS, EngineRecord
from enginewatch.models.type_names import find_families
from enginewatch.processors.schema.messages import EngineIdentity

AVERAGE_ENGINE_KEY = "AVERAGE"  # This engine key selects the fleet average.
PROFILE_AIRCRAFT, PROFILE_START_TIME, PROFILE_ENGINE_COUNT = "AESIM", datetime(2026, 1, 1, tzinfo=UTC), 2
MAX_LISTED_ENGINE_COUNT, MAX_CYCLES = 12, 100_000


def read_missions(
    paths: Sequence[Path], settings: Settings, metadata: ModelMetadata
) -> list[ResampledFlight]:
    """Read the profiles and recordings in `paths` with `settings`, as missions for the model of `metadata`.

    All readings are set to NaN, so that recorded outputs cannot leak into a prediction.
    """
    mapping = open_mapping(settings.input)
    flights, recording_paths = [], []
    for path in paths:
        if (mission := read_profile(path, mapping, metadata.throttle_channel)) is None:
            recording_paths.append(path)
            continue
        record = EngineRecord(
            AVERAGE_ENGINE_KEY, path.name, mission, np.empty(0), np.zeros(len(mission), bool)
        )
        engines = [
            EngineIdentity(index + 1, type=metadata.engine_type) for index in range(PROFILE_ENGINE_COUNT)
        ]
        start_time = mapping.start or PROFILE_START_TIME
        start_time = start_time.astimezone(UTC) if start_time.tzinfo else start_time.replace(tzinfo=UTC)
        aircraft = mapping.aircraft or PROFILE_AIRCRAFT
        flights.append(ResampledFlight(aircraft, start_time, engines, [record] * len(engines)))
    if recording_paths:
        with read_flights(recording_paths, settings) as spool:
            flights += FlightBuilder(settings, metadata.throttle_channel).build_flights(spool)
    for flight in flights:
        flight.records = [
            replace(record, readings=np.broadcast_to(np.nan, (len(record), len(OUTPUT_CHANNELS))))
            for record in flight.records
        ]
    check_engine_types(flights, metadata)
    return flights


def read_first_record(path: Path, settings: Settings, metadata: ModelMetadata) -> EngineRecord:
    """Return the first engine's record on the first flight that `read_missions` finds in `path`.

    `settings` and `metadata` are passed to `read_missions`.
    """
    flights = read_missions([path], settings, metadata)
    record = flights[0].records[0]
    if len(flights) > 1:
        print_notice(f"{path} contains {len(flights):,} flights; using the first, {record.flight_id}.")
    return record


def check_engine_types(flights: Sequence[ResampledFlight], metadata: ModelMetadata) -> None:
    """Print a notice for each engine type in `flights` that is not of the family `metadata.engine_type`."""
    model_type = metadata.engine_type
    for input_type in dict.fromkeys(engine.type for flight in flights for engine in flight.engines):
        if model_type and input_type and not find_families(input_type, [model_type]):
            print_notice(
                f"The model was trained on {model_type}, and is not valid for the input's {input_type}."
            )


def override_engine(
    record: EngineRecord, engine_label: str | None, cycles: float | None, metadata: ModelMetadata
) -> EngineRecord:
    """Return `record` with the engine `engine_label` and with `cycles`, each only if it is not None.

    An engine that is not in `metadata` is an error, so that a typo does not select the fleet average.
    """
    if engine_label is not None:
        engine_key = normalize_engine_key(engine_label)
        if engine_key != AVERAGE_ENGINE_KEY and engine_key not in metadata.engine_keys:
            valid_keys = ", ".join(metadata.engine_keys[:MAX_LISTED_ENGINE_COUNT])
            suffix = " and others" if len(metadata.engine_keys) > MAX_LISTED_ENGINE_COUNT else ""
            raise UserError(
                replace_unprintable(
                    f"Unknown --engine {engine_label}. Valid values: `average`, {valid_keys}{suffix}"
                )
            )
        record = replace(record, engine_key=engine_key, cycles=None)
    if cycles is None:
        return record
    if metadata.cycle_range is None:
        raise UserError(
            "--cycles requires a model of wear, but the training data had no range of engine cycles. "
            "Provide `cycles` in the frames or in a fleet file, and retrain"
        )
    if not 0 <= cycles <= MAX_CYCLES:
        raise UserError(f"--cycles must be from 0 to {MAX_CYCLES:,}, not {cycles:g}")
    return replace(record, cycles=cycles)


def collect_warnings(records: Sequence[EngineRecord], metadata: ModelMetadata) -> list[str]:
    """Return warnings for interpolated inputs in `records`, and for values outside `metadata`'s ranges."""
    warnings = []
    if unseen_keys := sorted(
        {record.engine_key for record in records} - {*metadata.engine_keys, AVERAGE_ENGINE_KEY}
    ):
        listed_keys = ", ".join(unseen_keys[:MAX_LISTED_ENGINE_COUNT])
        warnings.append(f"Not in the training data, so simulated as the fleet average: {listed_keys}.")
    is_out_of_range = np.concatenate(
        [metadata.find_out_of_range_inputs(record.mission) for record in records]
    )
    input_names = "Ambient temperature", "Altitude", "Mach", "Throttle"
    for name, fraction in zip(input_names, is_out_of_range.mean(axis=0), strict=True):
        if fraction >= 0.01:
            warnings.append(f"{name} is outside the training range for {fraction:.0%} of the time.")
    if metadata.cycle_range and any(abs(metadata.compute_wear(record)) > 1 for record in records):
        min_cycles, max_cycles = metadata.cycle_range
        warnings.append(
            f"Wear is outside the training range of {min_cycles:,.0f} to {max_cycles:,.0f} cycles."
        )
    if interpolated_s := max(int(record.is_interpolated.sum()) for record in records):
        warnings.append(
            f"Air data or throttle is missing for up to {interpolated_s:,} s per flight, and is interpolated."
        )
    return list(map(replace_unprintable, warnings))
