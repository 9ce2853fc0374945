"""`simulate fill`: imputes missing N1, T3 and EGT in recorded frames, and flags the imputed samples."""

import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from operator import attrgetter
from pathlib import Path

import numpy as np
from scipy.ndimage import find_objects, label

from enginewatch.agent.aesim.frames import DECIMALS_BY_CHANNEL, build_frames, write_frames
from enginewatch.agent.aesim.missions import check_engine_types, collect_warnings
from enginewatch.agent.aesim.recordings import (
    FlightBuilder,
    ResampledFlight,
    collect_records,
    print_notice,
    read_flights,
)
from enginewatch.agent.aesim.resampling import FrameResampler
from enginewatch.agent.config.settings import Settings
from enginewatch.models.aesim.gap_filling import impute_channel, predict_engines
from enginewatch.models.aesim.record import OUTPUT_CHANNELS, EngineRecord
from enginewatch.models.aesim.simulator import Simulator
from enginewatch.models.physics.atmosphere import Floats
from enginewatch.processors.schema.messages import FILL_MASKS, Frame, FrameEngine


def fill_gaps(simulator: Simulator, paths: Sequence[Path], settings: Settings) -> None:
    """Write the frames in `paths`, read with `settings`, to standard output with gaps imputed by `simulator`.

    A flight with a missing input channel is written unchanged.
    """
    metadata, counts = simulator.metadata, Counter[str]()
    with read_flights(paths, settings, uses_arrays=False) as spool:
        flights = list(FlightBuilder(settings, metadata.throttle_channel).build_flights(spool))
        check_engine_types(flights, metadata)
        for warning in collect_warnings(collect_records(flights), metadata):
            print_notice(warning)
        flights_by_key = {(flight.aircraft, flight.start_time): flight for flight in flights}
        for frames in spool:
            if flight := flights_by_key.get((frames[0].aircraft, frames[0].time)):
                frames = _fill_flight(simulator, flight, FrameResampler(frames), counts)
            write_frames(frames, sys.stdout.buffer)
    print_notice(
        f"Filled {counts['samples']:,} samples in existing frames, "
        f"and {counts['engine_seconds']:,} engine seconds in new frames."
    )


def _fill_flight(
    simulator: Simulator, flight: ResampledFlight, resampler: FrameResampler, counts: Counter[str]
) -> list[Frame]:
    """Return the filled frames of `flight` in time order, and add the imputed amounts to `counts`."""
    records = [
        replace(
            engine.record,
            readings=np.column_stack(
                [impute_channel(engine, sisters, index) for index in range(len(OUTPUT_CHANNELS))]
            ),
        )
        for engine, sisters in predict_engines(simulator, flight.records)
    ]
    records_by_position = {
        engine.position: record for engine, record in zip(flight.engines, records, strict=True)
    }
    for frame, times_s in zip(resampler.frames, resampler.times_s_by_frame, strict=True):
        for engine in frame.engines:
            if record := records_by_position.get(engine.position):
                counts["samples"] += _fill_engine(engine, record, times_s)
    engine_indexes_by_interval = defaultdict[tuple[int, int], list[int]](list)
    for index, position in enumerate(records_by_position):
        for interval in _find_missing_intervals(resampler, position):
            engine_indexes_by_interval[interval].append(index)
    new_frames: list[Frame] = []
    for (start_s, end_s), indexes in engine_indexes_by_interval.items():
        counts["engine_seconds"] += (end_s - start_s) * len(indexes)
        partial_flight = replace(
            flight,
            engines=[flight.engines[index] for index in indexes],
            records=[records[index] for index in indexes],
        )
        new_frames += build_frames(partial_flight, simulator.metadata, start_s, end_s)
    for frame in new_frames:
        frame.filled = True
    return sorted([*resampler.frames, *new_frames], key=attrgetter("time"))


def _fill_engine(engine: FrameEngine, record: EngineRecord, times_s: Floats) -> int:
    """Fill the missing samples of `engine` in place from `record` at `times_s`, and return their count.

    Recorded samples are kept, even if implausible.
    """
    sample_count = 0
    for channel, mask_field in FILL_MASKS.items():
        column = record.readings[:, OUTPUT_CHANNELS.index(channel)]
        recorded = np.array(getattr(engine, channel) or [None] * len(times_s), float)
        imputed = np.interp(times_s, np.arange(len(column)), column).round(DECIMALS_BY_CHANNEL[channel])
        is_filled = np.isnan(recorded) & np.isfinite(imputed)
        if is_filled.any():
            setattr(engine, channel, np.where(is_filled, imputed, recorded).tolist())
            setattr(engine, mask_field, is_filled.tolist())
            sample_count += int(is_filled.sum())
    return sample_count


def _find_missing_intervals(resampler: FrameResampler, position: int) -> Iterator[tuple[int, int]]:
    """Return (start_s, end_s) for each interval in which no frame contains the engine at `position`."""
    is_missing = np.ones(resampler.duration_s, bool)
    for frame, times_s in zip(resampler.frames, resampler.times_s_by_frame, strict=True):
        if any(engine.position == position for engine in frame.engines):
            is_missing[round(times_s[0]) : round(times_s[-1] + 1 / frame.rate_hz)] = False
    return ((rows.start, rows.stop) for (rows,) in find_objects(label(is_missing)[0]))
