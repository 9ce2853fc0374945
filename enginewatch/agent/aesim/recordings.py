"""Converts recorded frames to engine records, for training and as missions."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
from scipy.ndimage import median_filter

from enginewatch.agent.aesim.resampling import FrameResampler
from enginewatch.agent.batch.flight_spool import FlightSpool, open_flight_spool
from enginewatch.agent.batch.history import read_history
from enginewatch.agent.config.settings import Settings
from enginewatch.agent.presentation.formatting import replace_unprintable
from enginewatch.agent.readers.config_files import open_fleet
from enginewatch.agent.readers.terminal import ProgressDisplay
from enginewatch.errors import UserError
from enginewatch.models.aesim.metadata import ThrottleChannel
from enginewatch.models.aesim.record import (
    DEFAULT_SWITCHES,
    N1,
    N2,
    OUTPUT_CHANNELS,
    EngineRecord,
    attach_sisters,
    compute_ambient_c,
    impute_from_sisters,
    interpolate_gaps,
)
from enginewatch.models.physics.atmosphere import Floats
from enginewatch.processors.flight.preprocessing import DRIVING_N2_PCT, STOPPED_N1_PCT
from enginewatch.processors.flight.run_state import RUNNING_N1_PCT, RUNNING_N2_PCT
from enginewatch.processors.schema.fleet import Fleet
from enginewatch.processors.schema.identity import normalize_serial
from enginewatch.processors.schema.messages import AIRFRAME_ANTI_ICE_LEVEL, EngineIdentity, Frame

AIR_DATA_CHANNELS = ("tat_c", "altitude_ft", "mach")
MAX_FLIGHT_DURATION_S = 7 * 86_400
# For each of `SWITCH_COLUMNS`: the engine's field, the aircraft's field, and its minimum level for on.
SWITCH_SOURCES = (
    ("bleed_valve_open", None, 0),
    ("pack_on", "packs", 0),
    ("anti_ice_on", "anti_ice", 0),
    (None, "anti_ice", AIRFRAME_ANTI_ICE_LEVEL),
)


@dataclass
class ResampledFlight:
    """One flight of one aircraft at 1 Hz."""

    aircraft: str
    start_time: datetime
    engines: list[EngineIdentity]
    records: list[EngineRecord]  # `records[i]` is the record of `engines[i]`


class UnusableFlightError(Exception):
    """A flight is too long, or has no samples of an air data channel."""


def print_notice(text: str) -> None:
    """Print `text` to standard error."""
    ProgressDisplay().print_note(text)


def normalize_engine_key(label: str) -> str:
    """Return the engine key for `label`: a serial, or an aircraft and position such as X-ABCD/1."""
    return normalize_serial(label).upper()


def collect_records(flights: Sequence[ResampledFlight]) -> list[EngineRecord]:
    """Return the records of all `flights`, in order."""
    return [record for flight in flights for record in flight.records]


@contextmanager
def read_flights(
    paths: Sequence[Path],
    settings: Settings,
    on_frame: Callable[[Frame], None] | None = None,
    *,
    uses_arrays: bool = True,
) -> Iterator[FlightSpool]:
    """Yield the flights in `paths`, read with `settings`, and pass each frame to `on_frame` beforehand.

    `uses_arrays` is passed to `read_history`. Raise UserError if there are no flights.
    """
    with open_flight_spool() as spool:

        def add_frame(frame: Frame) -> None:
            spool.add_frame(frame)
            if on_frame:
                on_frame(frame)

        read_history(paths, settings, add_frame, uses_arrays=uses_arrays)
        if not spool.frame_count:
            raise UserError(
                "The input contains no frames. AESim requires continuous flight data, not reports"
            )
        yield spool


class FlightBuilder:
    """Resamples flights, which must be in time order for each aircraft, and skips unusable ones.

    `settings` supplies the fleet file, and `throttle_channel` names the throttle input. With
    `allow_n1_fallback`, N1 determines the running state of an engine without N2. Only training may set
    this flag, because N1 is a model output.
    """

    def __init__(
        self, settings: Settings, throttle_channel: ThrottleChannel, *, allow_n1_fallback: bool = False
    ) -> None:
        self._fleet, self._throttle_channel = open_fleet(settings.input), throttle_channel
        self._allow_n1_fallback = allow_n1_fallback
        self._skip_reasons: list[str] = []
        self._shutdown_times: dict[tuple[str, str], datetime] = {}  # keyed by aircraft and engine key

    def build_flights(self, flights: Iterable[list[Frame]]) -> Iterator[ResampledFlight]:
        """Yield the usable `flights`, and then report the others. Raise UserError if none is usable."""
        has_usable_flight = False
        for frames in flights:
            try:
                flight = self._resample_flight(frames)
            except UnusableFlightError as error:
                self._skip_reasons.append(str(error))
                continue
            if flight.records:
                has_usable_flight = True
                yield replace(flight, records=attach_sisters(flight.records))
        if not has_usable_flight:
            required_channels = f"{', '.join(AIR_DATA_CHANNELS)}, {self._throttle_channel} and n2_pct"
            raise UserError(
                replace_unprintable(f"{self._skip_reasons[0]}. AESim requires {required_channels}")
            )
        for reason in self._skip_reasons:
            print_notice(f"{reason}, and is skipped.")

    def _resample_flight(self, frames: Sequence[Frame]) -> ResampledFlight:
        aircraft, start_time = frames[0].aircraft, frames[0].time
        flight_id = f"{aircraft} at {start_time:%Y-%m-%dT%H:%M:%SZ}"
        resampler = FrameResampler(frames)
        if resampler.duration_s > MAX_FLIGHT_DURATION_S:
            raise UnusableFlightError(f"The flight of {flight_id} is longer than {MAX_FLIGHT_DURATION_S:,} s")
        air_data = {channel: resampler.resample_channel(channel) for channel in AIR_DATA_CHANNELS}
        if missing_channels := [channel for channel, values in air_data.items() if np.isnan(values).all()]:
            raise UnusableFlightError(f"The flight of {flight_id} has no {' or '.join(missing_channels)}")
        tat_c, altitude_ft, mach = map(interpolate_gaps, air_data.values())
        air_inputs = compute_ambient_c(tat_c, mach), altitude_ft, mach

        engines = _merge_identities(frames)
        throttles = [
            resampler.resample_channel(self._throttle_channel, engine.position) for engine in engines
        ]
        readings_by_engine = [_resample_readings(resampler, engine.position) for engine in engines]
        n2_series_pct = [readings[:, N2] for readings in readings_by_engine]
        flight = ResampledFlight(aircraft, start_time, [], [])
        for engine, own_throttle, readings in zip(engines, throttles, readings_by_engine, strict=True):
            speed_pct, threshold_pct = impute_from_sisters(readings[:, N2], n2_series_pct), RUNNING_N2_PCT
            if self._allow_n1_fallback and np.isnan(speed_pct).all():
                speed_pct, threshold_pct = readings[:, N1], RUNNING_N1_PCT
            throttle = impute_from_sisters(own_throttle, throttles)
            if np.isnan(throttle).all() or np.isnan(speed_pct).all():
                missing_channel = self._throttle_channel if np.isnan(throttle).all() else "n2_pct"
                self._skip_reasons.append(f"Engine {engine.position} of {flight_id} has no {missing_channel}")
                continue
            running = median_filter(1.0 * (interpolate_gaps(speed_pct) >= threshold_pct), 5, mode="nearest")
            engine_key = normalize_engine_key(engine.serial or f"{aircraft}/{engine.position}")
            switches = _resample_switches(resampler, engine.position)
            level_steps = [
                resampler.level_steps.get((channel, engine.position), (np.nan, np.nan))
                for channel in OUTPUT_CHANNELS
            ]
            resolutions, rounding_steps = zip(*level_steps, strict=True)
            flight.engines.append(engine)
            flight.records.append(
                EngineRecord(
                    engine_key=engine_key,
                    flight_id=flight_id,
                    mission=np.column_stack([*air_inputs, interpolate_gaps(throttle), running, switches]),
                    readings=readings,
                    is_interpolated=np.isnan(sum(air_data.values(), own_throttle)),
                    cycles=_resolve_cycles(frames, engine, self._fleet),
                    off_duration_s=self._track_shutdown(flight, engine_key, running),
                    resolutions=resolutions,
                    rounding_steps=rounding_steps,
                    rate_hz=resampler.rate_hz,
                    position=engine.position,
                    start_time_s=start_time.timestamp(),
                )
            )
        return flight

    def _track_shutdown(self, flight: ResampledFlight, engine_key: str, running: Floats) -> float | None:
        """Return the time from the last shutdown of `engine_key` to `flight`; store the one in `running`."""
        key = flight.aircraft, engine_key
        previous_time = self._shutdown_times.get(key)
        if running.any():
            self._shutdown_times[key] = flight.start_time + timedelta(
                seconds=int(np.flatnonzero(running)[-1])
            )
        return None if previous_time is None else max((flight.start_time - previous_time).total_seconds(), 0)


def _resample_readings(resampler: FrameResampler, position: int) -> Floats:
    readings = np.column_stack([resampler.resample_channel(channel, position) for channel in OUTPUT_CHANNELS])
    # A fan cannot stand still behind a running core, so this is a failed N1 sensor.
    readings[(readings[:, N1] < STOPPED_N1_PCT) & (readings[:, N2] > DRIVING_N2_PCT), N1] = np.nan
    return readings


def _resample_switches(resampler: FrameResampler, position: int) -> Floats:
    """Return the `SWITCH_COLUMNS` of the engine at `position`. Its own switches override the aircraft's."""
    columns = []
    for (engine_channel, aircraft_channel, on_level), default in zip(
        SWITCH_SOURCES, DEFAULT_SWITCHES, strict=True
    ):
        states = np.full(resampler.duration_s, np.nan)
        if engine_channel:
            states = resampler.resample_switch(engine_channel, position)
        if aircraft_channel and np.isnan(states[0]):
            states = resampler.resample_switch(aircraft_channel, None, on_level)
        columns.append(np.nan_to_num(states, nan=default))
    return np.column_stack(columns)


def _merge_identities(frames: Sequence[Frame]) -> list[EngineIdentity]:
    """Return one identity per position in `frames`, with the first serial, type and rating given for it."""
    identities: dict[int, EngineIdentity] = {}
    for engine in (engine for frame in frames for engine in frame.engines):
        identity = identities.setdefault(engine.position, EngineIdentity(engine.position))
        identity.serial, identity.type = identity.serial or engine.serial, identity.type or engine.type
        identity.rating = identity.rating or engine.rating
    return [identities[position] for position in sorted(identities)]


def _resolve_cycles(frames: Sequence[Frame], identity: EngineIdentity, fleet: Fleet) -> float | None:
    """Return the cycles of `identity` from `fleet`, falling back to the median in `frames`."""
    fleet_cycles = fleet.estimate_cycles(
        frames[0].aircraft, identity.position, identity.serial, frames[0].time
    )
    frame_cycles = [
        cycles
        for frame in frames
        for engine in frame.engines
        if engine.position == identity.position
        for cycles in (engine.cycles if isinstance(engine.cycles, list) else [engine.cycles])
        if cycles is not None
    ]
    return fleet_cycles if fleet_cycles is not None or not frame_cycles else float(np.median(frame_cycles))
