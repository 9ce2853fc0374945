"""Runs a per-aircraft computation on several cores, with the results that one core gives.

An aircraft's results depend only on its own messages, so each aircraft is assigned to one shard. The calling
process reads the input, and each shard runs in a forked process, which inherits the loaded kernels.
"""

import multiprocessing
import pickle
import signal
import socket
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from itertools import chain, islice
from multiprocessing.connection import wait
from time import time
from typing import Any, NamedTuple, Protocol, cast

import numpy as np
from numpy.typing import NDArray
lazy import joblib

from enginewatch.agent.config.settings import Settings
from enginewatch.agent.readers.chunks import Chunk
from enginewatch.agent.readers.config_files import open_fleet, open_intake
from enginewatch.agent.runtime.gc_tuning import configure_gc
from enginewatch.errors import UserError
from enginewatch.processors.ingest.sample_arrays import Line
from enginewatch.processors.pipeline import make_capacity_failure
from enginewatch.processors.schema.outputs import ValidationFailure

# A shard's batch is small enough for its objects to stay in the CPU cache.
BATCH_LINES = 1024
BATCH_BYTES = 2 * 1024 * 1024
MAX_PENDING_BATCH_COUNT = 4  # a shard may be this far ahead of the slowest one
UNASSIGNED = -1  # in place of a shard index
CONNECTION_ERRORS = (EOFError, ConnectionError, pickle.UnpicklingError)  # the last is for a partly sent item

type Indexes = NDArray[np.intp]
type Request = tuple[list[Line], Indexes] | None  # the arguments of `process_lines`, or None to finish


class Shard[Output, Total](Protocol):
    """The state of the computation for some of the aircraft. `Output` and `Total` must be picklable."""

    def process_lines(self, lines: Sequence[Line], indexes: Indexes) -> Output:
        """Process `lines`, which are at `indexes` in their batch."""

    def finish(self) -> Total:
        """Return the result at the end of the input."""


@dataclass(slots=True)
class Batch:
    """Consecutive input lines, which are divided between the shards."""

    lines: list[Line] = field(default_factory=list)
    chunks: list[Chunk] = field(default_factory=list)
    size_bytes: int = 0
    failures: list[ValidationFailure] = field(default_factory=list)  # of the lines that no shard received

    def get_location(self, index: int) -> str:
        """Return `file:line` of the line at `index`."""
        for chunk in self.chunks:
            if index < len(chunk.lines):
                break
            index -= len(chunk.lines)
        return chunk.get_location(index)


class Indexed[Item](NamedTuple):
    """A shard's `items`, with the batch index of the line that caused each."""

    items: Sequence[Item]
    indexes: Indexes


class IndexedLines(NamedTuple):
    """A shard's lines, each with its newline, and the batch index of the input line that caused each."""

    text: bytes
    indexes: Indexes


def compute_merge_order(parts: Iterable[Indexed[Any] | IndexedLines]) -> Indexes:
    """Return the permutation that sorts the concatenated items of `parts` into input order."""
    return np.concatenate([part.indexes for part in parts]).argsort(kind="stable")


def merge_items[Item](parts: Sequence[Indexed[Item]]) -> list[Item]:
    """Return the items of all `parts` in input order."""
    items = [item for part in parts for item in part.items]
    return list(map(items.__getitem__, compute_merge_order(parts).tolist()))


def merge_lines(parts: Sequence[IndexedLines]) -> bytes:
    """Return the lines of all `parts` in input order."""
    parts = [part for part in parts if part.text]
    if len(parts) < 2:
        return b"".join(part.text for part in parts)
    views, spans = [memoryview(part.text) for part in parts], []
    for number, view in enumerate(views):
        stops = np.flatnonzero(np.frombuffer(view, np.uint8) == ord("\n")) + 1
        spans.append([np.full(len(stops), number), np.append(0, stops[:-1]), stops])
    numbers, starts, stops = np.hstack(spans)[:, compute_merge_order(parts)]
    firsts = np.flatnonzero(np.diff(numbers, prepend=-1))  # of each run of lines from one part
    runs = np.array([numbers[firsts], starts[firsts], stops[np.append(firsts[1:], len(stops)) - 1]])
    return b"".join([views[number][start:stop] for number, start, stop in runs.T.tolist()])


def generate_batches(chunks: Iterable[Chunk], shard_count: int = 1) -> Iterator[Batch]:
    """Yield the lines of `chunks` in batches that each fill `shard_count` shards."""
    batch, max_line_count = Batch(), BATCH_LINES * shard_count
    for chunk in chunks:
        start = 0
        while start < len(chunk.lines):
            rows = slice(start, start + max_line_count - len(batch.lines))
            part = Chunk(chunk.source, chunk.line_numbers[rows], chunk.lines[rows], chunk.sources[rows])
            batch.chunks.append(part)
            batch.lines += part.lines
            batch.size_bytes += sum(map(len, part.lines))
            start = rows.stop
            if len(batch.lines) >= max_line_count or batch.size_bytes >= BATCH_BYTES * shard_count:
                yield batch
                batch = Batch()
    if batch.lines:
        yield batch


def run_shards[Output, Total](
    chunks: Iterable[Chunk],
    shard: Shard[Output, Total],
    settings: Settings,
    job_count: int | None,
    on_outputs: Callable[[Batch, list[Output]], None],
) -> list[Total]:
    """Pass `chunks` to `job_count` copies of `shard`, or to one for each core, and return their totals.

    `on_outputs` receives each batch with the shards' outputs. `settings` resolve the aircraft of each line.
    """
    configure_gc()
    shard_count = job_count or joblib.cpu_count()  # unlike `os`, it respects a container's CPU quota
    batches = generate_batches(chunks, shard_count)
    first_batches = list(islice(batches, 2))
    if shard_count == 1 or len(first_batches) < 2:
        for batch in chain(first_batches, batches):
            on_outputs(batch, [shard.process_lines(batch.lines, np.arange(len(batch.lines)))])
        return [shard.finish()]

    router = _Router(settings, shard_count)
    with ExitStack() as stack:
        processes: list[_ShardProcess] = []
        for _ in range(shard_count):
            processes.append(_ShardProcess(shard, processes, stack))
        pending = deque[tuple[Batch, list[_ShardProcess]]]()  # each with the processes that have a part of it

        def complete_oldest_batch() -> None:
            batch, involved = pending.popleft()
            on_outputs(batch, _collect_results(involved, processes))

        for batch in chain(first_batches, batches):
            requests = router.divide_batch(batch)
            for number, request in requests.items():
                processes[number].submit_request(request)
            pending.append((batch, [processes[number] for number in requests]))
            if len(pending) == MAX_PENDING_BATCH_COUNT:
                complete_oldest_batch()
        for process in processes:
            process.submit_request(None)
        while pending:
            complete_oldest_batch()
        return _collect_results(processes, processes)


class _Router:
    """Assigns each new aircraft to the next shard in turn, up to the monitor's `max_aircraft`."""

    def __init__(self, settings: Settings, shard_count: int) -> None:
        self._intake, self._fleet = open_intake(settings.input), open_fleet(settings.input)
        self._shard_count, self._max_aircraft = shard_count, settings.monitor.max_aircraft
        # Any shard can reject or skip a line that is invalid or has no aircraft.
        self._shard_by_aircraft: dict[str | None, int] = {None: 0}

    def divide_batch(self, batch: Batch) -> dict[int, Request]:
        """Return the requests for `batch` by shard, at least one. The other lines go to `batch.failures`."""
        now_s, known = time(), self._shard_by_aircraft
        names = self._intake.route(batch.lines, [now_s] * len(batch.lines)).aircraft
        shards = np.array([known.get(name, UNASSIGNED) for name in names])
        # As in the monitor, only a valid message counts towards `max_aircraft`.
        new_indexes = np.flatnonzero(shards == UNASSIGNED)
        validated = self._intake.validate([batch.lines[index] for index in new_indexes.tolist()], now_s)
        shards[new_indexes] = known[None]
        shards[new_indexes[validated.indexes]] = [
            self._assign_shard(message.aircraft) for message in validated.messages
        ]
        batch.failures += [
            make_capacity_failure(index, self._max_aircraft)
            for index in np.flatnonzero(shards == UNASSIGNED).tolist()
        ]
        selections = {
            number: np.flatnonzero(shards == number) for number in set(shards.tolist()) - {UNASSIGNED} or {0}
        }
        return {
            number: (list(map(batch.lines.__getitem__, indexes.tolist())), indexes)
            for number, indexes in sorted(selections.items())
        }

    def _assign_shard(self, name: str) -> int:
        """Return the shard index of the aircraft `name`, or `UNASSIGNED` if it exceeds `max_aircraft`."""
        aircraft_count = len(self._shard_by_aircraft) - 1
        if aircraft_count < self._max_aircraft or name in self._fleet.aircraft:
            self._shard_by_aircraft.setdefault(name, aircraft_count % self._shard_count)
        return self._shard_by_aircraft.get(name, UNASSIGNED)


class _Channel:
    """One end of a connection. Unlike `multiprocessing`'s, it does not copy an item to a buffer."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection

    def fileno(self) -> int:
        """Return the file descriptor, for `wait`."""
        return self._connection.fileno()

    def send_item(self, item: object) -> None:
        """Send `item`. The other end must receive it before the next is sent."""
        with open(self.fileno(), "wb", closefd=False) as file:
            pickle.dump(item, file)

    def receive_item(self) -> Any:
        """Return the next item. Raises one of `CONNECTION_ERRORS` if the other end is closed."""
        with open(self.fileno(), "rb", closefd=False) as file:
            return pickle.load(file)

    def close(self) -> None:
        """Close this end."""
        self._connection.close()


class _ShardProcess:
    """A forked process for `shard`, which `stack` ends. It is started after the processes `earlier`."""

    def __init__(self, shard: Shard[Any, Any], earlier: Sequence[_ShardProcess], stack: ExitStack) -> None:
        self.requests = deque[Request]()  # the first one is in progress
        self.results = deque[Any]()
        self.channel, child_end = map(_Channel, socket.socketpair())
        stack.callback(self.channel.close)
        parent_ends = [each.channel for each in (*earlier, self)]
        context = multiprocessing.get_context("fork")
        process = context.Process(target=_serve_requests, args=(shard, child_end, parent_ends))
        with closing(child_end):
            process.start()
        stack.callback(process.join)
        stack.callback(process.kill)

    def submit_request(self, request: Request) -> None:
        """Queue `request`, and send it if the process is idle."""
        self.requests.append(request)
        if len(self.requests) == 1:
            self._send_first_request()

    def receive_result(self) -> None:
        """Append the result of the request in progress to `results`, and send the next request."""
        try:
            result = self.channel.receive_item()
        except CONNECTION_ERRORS:
            raise UserError(
                "A scoring process was killed, probably for lack of memory. Lower --jobs"
            ) from None
        if isinstance(result, Exception):
            raise result
        self.results.append(result)
        self.requests.popleft()
        if self.requests:
            self._send_first_request()

    def _send_first_request(self) -> None:
        with suppress(ConnectionError):  # `receive_result` reports that the process has ended
            self.channel.send_item(self.requests[0])


def _collect_results(involved: Sequence[_ShardProcess], processes: Sequence[_ShardProcess]) -> list[Any]:
    """Return the oldest result of each of `involved`. Meanwhile, keep all `processes` busy."""
    while True:
        is_complete = all(process.results for process in involved)
        busy = {process.channel.fileno(): process for process in processes if process.requests}
        for descriptor in wait(list(busy), 0 if is_complete else None):
            busy[cast(int, descriptor)].receive_result()
        if is_complete:
            return [process.results.popleft() for process in involved]


def _serve_requests(shard: Shard[Any, Any], channel: _Channel, parent_ends: list[_Channel]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    for parent_end in parent_ends:  # with these open, the parent's death would not end the connection
        parent_end.close()
    with suppress(*CONNECTION_ERRORS):
        try:
            while request := channel.receive_item():
                channel.send_item(shard.process_lines(*request))
            channel.send_item(shard.finish())
        except Exception as error:
            error.add_note(traceback.format_exc())  # pickling drops the traceback
            channel.send_item(error)
