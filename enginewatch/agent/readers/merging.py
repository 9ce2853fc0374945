"""Merges several files into one stream in time order, in bounded memory."""

import heapq
import math
import sqlite3
import sys
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter, itemgetter

import msgspec
import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from enginewatch.agent.readers.chunks import Chunk, batch_by_size
from enginewatch.agent.readers.combining import combine_entries
from enginewatch.agent.readers.entries import Entry, parse_entries, preserve_dependent_order
from enginewatch.agent.readers.formats import FileFormat
from enginewatch.agent.readers.temporary_database import open_temporary_database
from enginewatch.processors.ingest.notation import normalize_line
from enginewatch.processors.ingest.validation import Intake, decode_maintenance
from enginewatch.processors.schema.fleet import Fleet

MAX_OPEN_FILE_COUNT = 32  # Overlapping files beyond this count are spooled to the database.


class _SpooledEntry(Entry, gc=False):
    line: bytes


_encode_entry = msgspec.msgpack.Encoder().encode
_decode_entry = msgspec.msgpack.Decoder(_SpooledEntry).decode


@dataclass(frozen=True, slots=True)
class InputFile:
    """A file that `read_chunks()` reads from its start at each call."""

    format: FileFormat
    read_chunks: Callable[[], Iterator[Chunk]]
    start_s: float | None = None  # set if `format` is always in time order


@dataclass(frozen=True, slots=True)
class _SortedRun:
    start_s: float
    file: InputFile
    # None if the file is already in time order. Such a file is read again when the merge reaches its start.
    spool_id: int | None


def merge_files(files: Sequence[InputFile], fleet: Fleet, intake: Intake) -> Iterator[Chunk]:
    """Yield the lines of `files` in time order. `fleet` resolves aliases, and `intake` decodes lines.

    If the only data file is JSON, its line order is preserved, because that is the order of arrival.
    """
    with open_temporary_database() as database:
        merger = _Merger(database, fleet, intake)
        json_files, runs, events = [], [], list[Entry]()
        for file in files:
            if file.format.convert_file:
                runs += merger.prepare_run(file)
            elif any(entry.kind in ("readings", "block") for entry in merger.read_entries(file)):
                json_files.append(file)
            else:
                yield from _build_entry_chunks(_extract_events(merger.read_entries(file), events))
        events = _sort_events(events)
        if len(json_files) == 1 and not runs:
            entries = _insert_events(lambda: merger.read_entries(json_files[0]), events, database)
        else:
            runs += [run for file in json_files for run in merger.prepare_run(file)]
            streams = map(merger.read_run, sorted(runs, key=attrgetter("start_s")))
            merged = heapq.merge(*streams, events, key=attrgetter("time_s"))
            entries = combine_entries(filter(attrgetter("line"), merged), intake)
        yield from _build_entry_chunks(entries)


class _Merger:
    def __init__(self, database: sqlite3.Connection, fleet: Fleet, intake: Intake) -> None:
        self._database, self._fleet, self._intake = database, fleet, intake
        self._spool_count = self._open_file_count = 0
        database.execute("CREATE TABLE spool (spool_id, time_s, entry)")
        database.execute("CREATE INDEX spool_order ON spool (spool_id, time_s)")

    def read_entries(self, file: InputFile) -> Iterator[Entry]:
        """Return an iterator over the entries of `file`, in file order."""
        return parse_entries(file.read_chunks(), self._fleet, self._intake)

    def prepare_run(self, file: InputFile) -> list[_SortedRun]:
        """Return the run of `file`, or [] if it is empty. Tables are spooled, as parsing is slow."""
        if file.start_s is not None:
            return [_SortedRun(file.start_s, file, None)]
        if not file.format.convert_file and (start_s := self._find_start_if_sorted(file)) is not None:
            return [_SortedRun(start_s, file, None)]
        spool_id = self._spool_file(file)
        query = "SELECT time_s FROM spool WHERE spool_id = ? ORDER BY time_s LIMIT 1"
        return [
            _SortedRun(time_s, file, spool_id) for (time_s,) in self._database.execute(query, (spool_id,))
        ]

    def read_run(self, run: _SortedRun) -> Iterator[Entry]:
        """Yield an entry with an empty line first, so that the merge opens `run` only at its start time."""
        yield Entry(run.start_s, "other", "", 0.0, "", 0, b"")
        if run.spool_id is None and self._open_file_count < MAX_OPEN_FILE_COUNT:
            self._open_file_count += 1
            yield from preserve_dependent_order(self.read_entries(run.file))
            self._open_file_count -= 1
            return
        spool_id = run.spool_id or self._spool_file(run.file)
        query = "SELECT entry FROM spool WHERE spool_id = ? ORDER BY time_s, rowid"
        for (encoded,) in self._database.execute(query, (spool_id,)):
            yield _decode_entry(encoded)

    def _find_start_if_sorted(self, file: InputFile) -> float | None:
        start_s, previous_s = math.inf, -math.inf
        for entry in preserve_dependent_order(self.read_entries(file)):
            if entry.kind != "other":
                if entry.time_s < previous_s:
                    return None
                start_s, previous_s = min(start_s, entry.time_s), entry.time_s
        return start_s

    def _spool_file(self, file: InputFile) -> int:
        self._spool_count += 1
        entries = preserve_dependent_order(self.read_entries(file))
        rows = (
            (self._spool_count, entry.time_s, _encode_entry(replace(entry, line=bytes(entry.line))))
            for entry in entries
        )
        self._database.executemany("INSERT INTO spool VALUES (?, ?, ?)", rows)
        return self._spool_count


def _extract_events(entries: Iterable[Entry], events: list[Entry]) -> Iterator[Entry]:
    """Append the maintenance events among `entries` to `events`, and yield all other entries."""
    for entry in entries:
        if entry.kind == "event":
            events.append(entry)
        else:
            yield entry


def _build_entry_chunks(entries: Iterable[Entry]) -> Iterator[Chunk]:
    for batch in batch_by_size(entries, attrgetter("line")):
        sources = [entry.source for entry in batch]
        yield Chunk(
            sources[0], [entry.line_number for entry in batch], [entry.line for entry in batch], sources
        )


def _sort_events(events: Iterable[Entry]) -> list[Entry]:
    """Return `events` sorted by time, preserving the order of each aircraft's events within a file."""
    latest_times_s: dict[tuple[str, str], float] = {}
    delayed_events = []
    for event in events:
        key = event.source, event.aircraft
        event.time_s = latest_times_s[key] = max(event.time_s, latest_times_s.get(key, event.time_s))
        delayed_events.append(event)
    return sorted(delayed_events, key=attrgetter("time_s"))


def _insert_events(
    read_data: Callable[[], Iterator[Entry]], events: Sequence[Entry], database: sqlite3.Connection
) -> Iterator[Entry]:
    """Yield the entries of `read_data()` in their own order, with the sorted `events` among them.

    The data is read twice, and `database` stores its timestamps between the passes.
    """
    events_by_aircraft = defaultdict[str, list[Entry]](list)
    for event in events:
        events_by_aircraft[event.aircraft].append(event)
    database.execute("CREATE TABLE times (aircraft, data_index, time_s, PRIMARY KEY (aircraft, data_index))")
    database.executemany(
        "INSERT INTO times VALUES (?, ?, ?)",
        (
            (entry.aircraft, index, entry.time_s)
            for index, entry in enumerate(read_data())
            if entry.aircraft in events_by_aircraft and entry.kind in ("readings", "block")
        ),
    )
    insertions = []
    for aircraft, aircraft_events in events_by_aircraft.items():
        query = "SELECT data_index, time_s FROM times WHERE aircraft = ? ORDER BY data_index"
        rows = np.fromiter(database.execute(query, (aircraft,)), [("index", int), ("time_s", float)])
        preceding_count = 0
        for event in aircraft_events:
            preceding_count = _count_preceding_messages(rows["time_s"], event, preceding_count)
            if preceding_count:
                insertions.append((int(rows["index"][preceding_count - 1]) + 1, event))
            else:
                insertions.append((int(rows["index"][0]) if len(rows) else sys.maxsize, event))
    pending = deque(sorted(insertions, key=itemgetter(0)))
    for index, entry in enumerate(read_data()):
        while pending and pending[0][0] == index:
            yield pending.popleft()[1]
        yield entry
    yield from map(itemgetter(1), pending)


def _count_preceding_messages(times_s: NDArray[np.float64], event: Entry, min_count: int) -> int:
    """Return how many of an aircraft's messages, at `times_s`, precede `event`: `min_count` or more."""
    message = decode_maintenance(normalize_line(bytes(event.line)))
    time_s = (message.after or message.time).timestamp()
    is_match = times_s == time_s
    if message.after and is_match.any():
        run_ends = np.flatnonzero(is_match & ~np.append(is_match[1:], False)) + 1
        return int(next(iter(run_ends[run_ends >= min_count]), min_count))
    # Choose the split with the fewest misordered messages, which is robust to a single wrong date.
    balances = np.cumsum(np.append(0, np.where(times_s <= time_s, 1, -1)))
    return max(min_count, int(np.flatnonzero(balances == balances.max())[-1]))
