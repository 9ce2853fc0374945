"""Stores the state of many aircraft, with their kernel records in arrays that the kernels index."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from msgspec import structs
from numpy.typing import NDArray

from enginewatch.models.compiled import Records
from enginewatch.processors.flight import state as flight
from enginewatch.processors.health import records as health
from enginewatch.processors.ingest.aircraft import AircraftEntry, AircraftState, FlightState
from enginewatch.processors.mechanical.consumption import rewind_oil_consumption
from enginewatch.processors.mechanical.stage import rewind_mechanical_trends
from enginewatch.processors.schema.messages import MAX_ENGINES
from enginewatch.processors.schema.outputs import TRACK_COUNT
from enginewatch.processors.state.codec import decode_state, encode_state
from enginewatch.processors.state.saved_state import HEALTH_BYTE_COUNT, read_track_layout
from enginewatch.processors.trend.state import TRACK_TIMESTAMPS
from enginewatch.processors.trend.track_pool import TrackPool

NO_TRACK = -1
INITIAL_CAPACITY = 64


class RecordPool:
    """A growable array of records, with a free list."""

    def __init__(self, dtype: np.dtype[np.void], shape: tuple[int, ...] = ()) -> None:
        self.records: Records = np.zeros((INITIAL_CAPACITY, *shape), dtype)
        self._free_indexes: list[int] = []
        self._used_count = 0

    def view_bytes(self) -> NDArray[np.uint8]:
        """Return the records as a row of bytes for each index."""
        return self.records.view(np.uint8).reshape(len(self.records), -1)

    def allocate(self) -> int:
        """Return the index of a zeroed record."""
        if self._free_indexes:
            index = self._free_indexes.pop()
            self.view_bytes()[index] = 0
            return index
        index, self._used_count = self._used_count, self._used_count + 1
        if index == len(self.records):
            previous = self.view_bytes()
            self.records = np.zeros((2 * index, *self.records.shape[1:]), self.records.dtype)
            self.view_bytes()[:index] = previous
        return index

    def release(self, index: int) -> None:
        """Add `index` to the free list."""
        self._free_indexes.append(index)


class StateStore:
    def __init__(self) -> None:
        self.entries: dict[str, AircraftEntry] = {}
        self.tracks = TrackPool()
        # Indexed by slot, then engine. The last record is scratch space for rows of removed engines.
        self.health = RecordPool(health.ENGINE, (MAX_ENGINES + 1,))
        # Indexed by slot, then by phase for a first track, or phase + `TRENDED_PHASE_COUNT` for a second.
        self.track_indexes = np.full((INITIAL_CAPACITY, TRACK_COUNT), NO_TRACK)

    def add_aircraft(self, name: str, state: AircraftState) -> int:
        """Add the aircraft `name` with `state` and empty records, and return its slot."""
        slot = self.health.allocate()
        if slot == len(self.track_indexes):
            self.track_indexes = np.vstack([self.track_indexes, np.full_like(self.track_indexes, NO_TRACK)])
        self.entries[name] = AircraftEntry(state, slot)
        return slot

    def remove_aircraft(self, name: str) -> None:
        """Delete the state of the aircraft `name`, if there is any."""
        if entry := self.entries.pop(name, None):
            self.health.release(entry.slot)
            for index in set(self.track_indexes[entry.slot].tolist()) - {NO_TRACK}:
                self.tracks.release(index)
            self.track_indexes[entry.slot] = NO_TRACK

    def allocate_tracks(self, slots: NDArray[np.intp], phases: NDArray[np.intp]) -> NDArray[np.intp]:
        """Return the track index of each of `slots` in each of `phases`, adding missing tracks."""
        is_missing = self.track_indexes[slots, phases] == NO_TRACK
        for key in dict.fromkeys(zip(slots[is_missing].tolist(), phases[is_missing].tolist(), strict=True)):
            self.track_indexes[key] = self.tracks.allocate()
        return self.track_indexes[slots, phases]

    def save(self, names: Sequence[str]) -> list[bytes | None]:
        """Return the encoded state of each of `names`, or None for an aircraft that is not in the store."""
        entries = list(map(self.entries.get, names))
        slots = np.array([entry.slot for entry in entries if entry], np.intp)
        indexes = self.track_indexes[slots]
        used_indexes = indexes[indexes != NO_TRACK]
        get_track = dict(zip(used_indexes.tolist(), self.tracks.save(used_indexes), strict=True)).get
        # The `S` dtype strips trailing zeros, which removes the records of unused engine positions.
        health_bytes = (
            self.health.view_bytes()[slots, :HEALTH_BYTE_COUNT].view(f"S{HEALTH_BYTE_COUNT}").ravel()
        )
        encoded = (
            encode_state(entry.state, list(map(get_track, track_indexes)), records)
            for entry, track_indexes, records in zip(
                filter(None, entries), indexes.tolist(), health_bytes.tolist(), strict=True
            )
        )
        return [next(encoded) if entry else None for entry in entries]

    def restore(self, name: str, saved: bytes) -> None:
        """Replace the state of aircraft `name` with `saved`, which may have a different aircraft name."""
        state, tracks, health_bytes = decode_state(name, saved)
        for alerts in (state.alerts, state.health_alerts, state.removed_alerts):
            for alert in alerts.values():
                alert.line = structs.replace(alert.line, aircraft=name)
                alert.case = alert.case and structs.replace(alert.case, aircraft=name)
        self.remove_aircraft(name)
        slot = self.add_aircraft(name, state)
        self.health.view_bytes()[slot, : len(health_bytes)] = np.frombuffer(health_bytes, np.uint8)
        for phase, track in enumerate(tracks):
            if track is not None:
                self.track_indexes[slot, phase] = self.tracks.restore(track, read_track_layout(track))

    def rewind(self, entry: AircraftEntry, valid_s: float) -> None:
        """Clamp the timestamps of `entry` to `valid_s`. Filter estimates and alerts are retained."""
        state = entry.state
        state.latest_s = min(state.latest_s, valid_s)
        state.engines = [e and structs.replace(e, since_s=min(e.since_s, valid_s)) for e in state.engines]
        state.last_washes = {
            group: (min(s, valid_s), phase) for group, (s, phase) in state.last_washes.items()
        }
        for index in set(self.track_indexes[entry.slot].tolist()) - {NO_TRACK}:
            track = self.tracks.read_track(index)
            _limit_timestamps(track, TRACK_TIMESTAMPS, valid_s)
            self.tracks.write_track(index, track)
        _limit_timestamps(self.health.records[entry.slot], health.ENGINE_TIMESTAMPS, valid_s)
        rewind_mechanical_trends(state, valid_s)
        rewind_oil_consumption(state, valid_s)
        if state.flight:
            _rewind_flight(state.flight, valid_s)


def _rewind_flight(state: FlightState, valid_s: float) -> None:
    state.last_report_s = [min(time_s, valid_s) for time_s in state.last_report_s]
    state.snapshot_windows = {
        phase: times for phase, times in state.snapshot_windows.items() if times[1] <= valid_s
    }
    flights = np.frombuffer(bytearray(state.flight_record), flight.FLIGHT)
    engines = np.frombuffer(bytearray(state.engine_records), flight.ENGINE)
    if flights["clock"]["last_sample_s"][0] > valid_s + flight.NEW_FLIGHT_GAP_S:
        # Make the next sample start a new flight, because the stored recent readings do not precede it in
        # time.
        _limit_timestamps(flights, flight.FLIGHT_TIMESTAMPS, valid_s - flight.NEW_FLIGHT_GAP_S)
        _limit_timestamps(engines, flight.ENGINE_TIMESTAMPS, valid_s - flight.NEW_FLIGHT_GAP_S)
        state.flight_record, state.engine_records = (
            flights.view(np.uint8).tobytes(),
            engines.view(np.uint8).tobytes(),
        )


def _limit_timestamps(records: Records, fields: Mapping[str, Iterable[str]], max_s: float) -> None:
    for component, names in fields.items():
        part = records[component] if component else records
        for name in names:
            part[name] = np.minimum(part[name], max_s)
