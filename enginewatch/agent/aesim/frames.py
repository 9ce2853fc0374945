"""Converts a 1 Hz flight to frames, and writes them as JSON Lines."""

from collections.abc import Iterable, Iterator
from datetime import timedelta
from typing import Any, BinaryIO

import msgspec
import numpy as np

from enginewatch.agent.aesim.recordings import SWITCH_SOURCES, ResampledFlight
from enginewatch.agent.readers.frames import compute_frame_length
from enginewatch.models.aesim.metadata import ModelMetadata
from enginewatch.models.aesim.record import (
    AIRFRAME_ANTI_ICE,
    ALTITUDE_FT,
    ENGINE_ANTI_ICE,
    MACH,
    OUTPUT_CHANNELS,
    SWITCH_COLUMNS,
    THROTTLE,
    compute_tat_c,
)
from enginewatch.models.physics.atmosphere import Floats
from enginewatch.processors.schema.messages import AIRFRAME_ANTI_ICE_LEVEL, Frame, FrameEngine

DECIMALS_BY_CHANNEL = {
    "n1_pct": 2,
    "t3_c": 1,
    "egt_c": 1,
    "throttle_deg": 2,
    "n2_pct": 2,
    "fuel_flow_kg_h": 1,
    "tat_c": 2,
    "altitude_ft": 0,
    "mach": 4,
}


def build_frames(
    flight: ResampledFlight, metadata: ModelMetadata, start_s: int = 0, end_s: int | None = None
) -> Iterator[Frame]:
    """Yield frames of `flight` from `start_s` to `end_s` (exclusive), with the channels in `metadata`."""
    mission, frame_duration_s = flight.records[0].mission, compute_frame_length(1.0)
    air_data = {
        "tat_c": compute_tat_c(mission),
        "altitude_ft": mission[:, ALTITUDE_FT],
        "mach": mission[:, MACH],
    }
    # The switches that the model responds to are written, so that the monitor can correct for them.
    switch_fields = {
        column: SWITCH_SOURCES[SWITCH_COLUMNS.index(column)][0] for column in metadata.switch_columns
    }
    if ENGINE_ANTI_ICE in switch_fields or AIRFRAME_ANTI_ICE in switch_fields:
        states = np.max(
            [record.mission[:, [ENGINE_ANTI_ICE, AIRFRAME_ANTI_ICE]] for record in flight.records], axis=0
        )
        air_data["anti_ice"] = (states * [1, AIRFRAME_ANTI_ICE_LEVEL]).max(axis=1).astype(int)
    series_by_engine = [
        {channel: record.readings[:, OUTPUT_CHANNELS.index(channel)] for channel in metadata.output_channels}
        | {metadata.throttle_channel: record.mission[:, THROTTLE]}
        | {field: record.mission[:, column].astype(int) for column, field in switch_fields.items() if field}
        for record in flight.records
    ]
    end_s = len(mission) if end_s is None else end_s
    for offset_s in range(start_s, end_s, frame_duration_s):
        rows = slice(offset_s, min(offset_s + frame_duration_s, end_s))
        engines = [
            FrameEngine(
                engine.position, engine.serial, engine.type, engine.rating, cycles=record.cycles,
                **_extract_samples(series, rows),
            )
            for engine, record, series in zip(flight.engines, flight.records, series_by_engine, strict=True)
        ]  # fmt: skip
        time = flight.start_time + timedelta(seconds=offset_s)
        yield Frame(
            aircraft=flight.aircraft,
            time=time,
            rate_hz=1.0,
            engines=engines,
            **_extract_samples(air_data, rows),
        )


def _extract_samples(series: dict[str, Floats], rows: slice) -> dict[str, Any]:
    return {
        channel: np.round(values[rows], DECIMALS_BY_CHANNEL.get(channel, 0)).tolist()
        for channel, values in series.items()
    }


def write_frames(frames: Iterable[Frame], file: BinaryIO) -> None:
    """Write `frames` to `file` as JSON Lines, and flush it."""
    file.writelines(msgspec.json.encode(frame) + b"\n" for frame in frames)
    file.flush()
