"""The flights that the report plots: each aircraft's latest, and the worst earlier ones."""

import heapq
import sqlite3
from collections import defaultdict, deque
from collections.abc import Buffer, Iterable, Sequence
from contextlib import ExitStack
from datetime import UTC, datetime
from functools import cached_property
from itertools import accumulate, pairwise
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec
import numpy as np

from enginewatch.agent.presentation.readings import NO_READINGS, Floats, Readings
from enginewatch.agent.readers.temporary_database import open_temporary_database, translate_database_errors
from enginewatch.agent.report.alert_markers import AlertMarkers
from enginewatch.agent.report.flights import Flight, FlightSplitter
from enginewatch.agent.storage.decoding import ScoreLine
from enginewatch.agent.storage.frames import (
    PLOTTED_SCORE_FIELDS,
    FrameSamples,
    get_plotted_samples,
    merge_traces,
    remove_spikes,
)
from enginewatch.processors.ingest.sample_arrays import concatenate_samples
from enginewatch.processors.results import BatchResult
from enginewatch.processors.schema.messages import Phase
from enginewatch.processors.schema.outputs import FrameScore, FrameTrace
from enginewatch.processors.score_table import ScoreTable

MAX_DISPLAYED_FLIGHTS = 12
MAX_BUFFERED_FRAME_COUNT = 1000
DATABASE_PAGE_BYTES = 65_536  # SQLite writes each page with its own system call


class _FrameHeader(msgspec.Struct, array_like=True, gc=False):
    """A stored frame score. Its arrays are `PLOTTED_SCORE_FIELDS` and then the readings of its trace."""

    time_s: float
    position: int
    phase: Phase | None
    rate_hz: float
    array_lengths: list[int]
    trace: tuple[float, float, list[str]] | None  # the offset, the interval and the names of the readings


_decode_headers = msgspec.msgpack.Decoder(list[_FrameHeader]).decode

type EncodedFrames = tuple[bytes, Buffer]  # the headers of some frame scores, and all their samples


class RankedFlight(NamedTuple):
    """A flight that may be plotted. The greatest `sort_key` is the worst."""

    sort_key: tuple[int, float, str]
    flight: Flight
    frames: Sequence[EncodedFrames] = ()  # one item for each batch


def select_worst_flights(flights: Iterable[RankedFlight]) -> list[RankedFlight]:
    """Return up to `MAX_DISPLAYED_FLIGHTS` of `flights`, worst first."""
    return heapq.nlargest(MAX_DISPLAYED_FLIGHTS, flights, key=attrgetter("sort_key"))


class FlightLog:
    """Keeps the frames of the flights that may be plotted in a temporary file, until `take_worst_flights`.

    A flight's rank and frames depend only on its aircraft's messages, so `--jobs` cannot affect them.
    """

    def __init__(self) -> None:
        self._markers, self._splitter, self._stack = AlertMarkers(), FlightSplitter(), ExitStack()
        self._earlier_flights: list[RankedFlight] = []
        self._ended_count = 0

    @cached_property
    def _database(self) -> sqlite3.Connection:
        """The file is opened at first use, because a connection must not cross a fork."""
        database = self._stack.enter_context(open_temporary_database())
        database.execute(f"PRAGMA page_size = {DATABASE_PAGE_BYTES}")
        database.execute("CREATE TABLE frames (flight_number, headers, samples)")
        database.execute("CREATE INDEX frames_of_flight ON frames (flight_number)")
        return database

    @property
    def flight_count(self) -> int:
        """The number of flights so far."""
        return self._ended_count + len(self._splitter.latest_flights)

    @translate_database_errors()
    def add_result(self, result: BatchResult) -> None:
        """Extend the flight of each frame score in `result`, and rank the flights that they end."""
        alerts = deque(zip(result.alert_indexes.tolist(), result.alerts, strict=True))
        candidates, frames_by_flight = self._earlier_flights, defaultdict[int, list[FrameScore]](list)
        for index, score in _list_frame_scores(result):
            while alerts and alerts[0][0] <= index:
                self._markers.add_line(alerts.popleft()[1])
            if ended := self._splitter.add_score(score):
                candidates.append(self._rank_flight(ended))
                self._ended_count += 1
            time_s, flights = score.time.timestamp(), [self._splitter.latest_flights[score.aircraft]]
            if time_s < flights[0].first_s:  # a late frame
                flights = [each.flight for each in candidates if each.flight.includes(score.aircraft, time_s)]
            for flight in flights:
                frames_by_flight[flight.number].append(score)
        for _, line in alerts:
            self._markers.add_line(line)
        self._earlier_flights = select_worst_flights(candidates)
        if frames_by_flight:
            rows = ((number, *_encode_frames(frames)) for number, frames in frames_by_flight.items())
            self._database.executemany("INSERT INTO frames VALUES (?, ?, ?)", rows)
            discarded = [(each.flight.number,) for each in candidates if each not in self._earlier_flights]
            self._database.executemany("DELETE FROM frames WHERE flight_number = ?", discarded)

    def take_worst_flights(self) -> list[RankedFlight]:
        """Return the worst flights with their frames, and delete the temporary file."""
        latest_flights = map(self._rank_flight, self._splitter.latest_flights.values())
        query = "SELECT headers, samples FROM frames WHERE flight_number = ? ORDER BY rowid"
        with self._stack:
            return [
                ranked._replace(frames=self._database.execute(query, (ranked.flight.number,)).fetchall())
                for ranked in select_worst_flights([*self._earlier_flights, *latest_flights])
            ]

    def _rank_flight(self, flight: Flight) -> RankedFlight:
        rank = self._markers.find_highest_rank(flight.aircraft, flight.first_s, flight.last_s)
        return RankedFlight((rank, flight.first_s, flight.aircraft), flight)


def _list_frame_scores(result: BatchResult) -> list[tuple[int, FrameScore]]:
    """Return each frame score in `result`, after the index of its message."""
    if isinstance(result.scores, ScoreTable):  # a batch without frames
        return []
    pairs = zip(result.score_indexes.tolist(), result.scores, strict=True)
    return [(index, score) for index, score in pairs if isinstance(score, FrameScore)]


def _encode_frames(scores: Sequence[FrameScore]) -> EncodedFrames:
    headers, all_arrays = list[_FrameHeader](), list[Any]()
    for score in scores:
        arrays, trace = get_plotted_samples(score), None
        if score.trace:
            arrays += tuple(score.trace.readings.values())
            trace = score.trace.offset_s, score.trace.interval_s, list(score.trace.readings)
        time_s, lengths = score.time.timestamp(), list(map(len, arrays))
        headers.append(_FrameHeader(time_s, score.position, score.phase, score.rate_hz, lengths, trace))
        all_arrays += arrays
    return msgspec.msgpack.encode(headers), concatenate_samples(all_arrays).data


def _decode_frame(header: _FrameHeader, samples: Floats, aircraft: str) -> ScoreLine:
    """Return the frame score of `header`, whose arrays are at the start of `samples`."""
    bounds = pairwise(accumulate(header.array_lengths, initial=0))
    arrays: Any = (samples[start:stop] for start, stop in bounds)
    fields = dict(zip(PLOTTED_SCORE_FIELDS, arrays, strict=False))
    if header.trace:
        offset_s, interval_s, names = header.trace
        fields["trace"] = FrameTrace(offset_s, interval_s, dict(zip(names, arrays, strict=True)))
    time = datetime.fromtimestamp(header.time_s, UTC)
    return ScoreLine(aircraft, time, header.position, phase=header.phase, rate_hz=header.rate_hz, **fields)


def build_traces(ranked: RankedFlight) -> dict[int, Readings]:
    """Return the trace of each position in the frames of `ranked`."""
    stored: list[tuple[_FrameHeader, Floats]] = []
    for headers, buffer in ranked.frames:
        remaining = np.frombuffer(buffer)
        for header in _decode_headers(headers):
            stored.append((header, remaining))
            remaining = remaining[sum(header.array_lengths) :]
    frames_by_position = defaultdict[int, list[tuple[_FrameHeader, Floats]]](list)
    for frame in sorted(stored, key=lambda frame: frame[0].time_s):
        frames_by_position[frame[0].position].append(frame)
    traces = {}
    for position, frames in frames_by_position.items():
        parts = []
        for start in range(0, len(frames), MAX_BUFFERED_FRAME_COUNT):
            samples = FrameSamples()
            for frame in frames[start : start + MAX_BUFFERED_FRAME_COUNT]:
                samples.add_frame(_decode_frame(*frame, ranked.flight.aircraft))
            valid_egts, _ = remove_spikes(NO_READINGS, samples.build_egt_readings())
            parts.append(samples.build_trace(valid_egts))
        traces[position] = merge_traces(parts)
    return traces
