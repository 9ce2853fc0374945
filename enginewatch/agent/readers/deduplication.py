"""Emits each distinct report, frame and maintenance event once, with all supplements, in bounded memory."""

from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from time import time

import msgspec

from enginewatch.agent.readers.chunks import Chunk
from enginewatch.agent.readers.temporary_database import open_temporary_database
from enginewatch.errors import UserError
from enginewatch.processors.ingest.acars.layouts import Layouts
from enginewatch.processors.ingest.acars.reassembly import get_timeout_s
from enginewatch.processors.ingest.acars.receiver import ReassemblyState, receive_block
from enginewatch.processors.ingest.sample_arrays import Line, PackedFrame
from enginewatch.processors.ingest.validation import Intake, decode_report, make_reject
from enginewatch.processors.schema.fleet import Fleet
from enginewatch.processors.schema.messages import AcarsBlock, Frame, MaintenanceEvent, Report
from enginewatch.processors.schema.outputs import Reject, ValidationFailure

NEAR_IDLE_N1_PCT = 50.0
MAX_PENDING_BYTES = 4 * 1024 * 1024
# Above this count, the least recently received aircraft's state is evicted.
MAX_ACARS_AIRCRAFT_COUNT = 20_000

OUTCOME_BY_TYPE = {Report: "report", Frame: "frame", MaintenanceEvent: "maintenance event"}

DecodedMessage = Report | Frame | MaintenanceEvent

_encode_json = msgspec.json.Encoder().encode
_encode_identity = msgspec.msgpack.Encoder().encode  # several times faster, since it formats no numbers


@dataclass(slots=True)
class _DistinctLine:
    """An output line. It is pending while it, or a line before it, awaits further ACARS blocks."""

    line: bytes
    message: DecodedMessage | None = None  # None for a report from ACARS, which a supplement may replace
    key: str | None = None
    deadline_s: float = 0.0


class Deduplicator:
    """Counts each input message in `counts` or passes it to `on_reject`.

    `fleet` resolves aliases and `layouts` decode ACARS. `on_block` receives the aircraft and outcome of each
    ACARS block. With `uses_arrays`, the frames of a recording keep their samples in NumPy arrays, and
    `deduplicate_chunks` must not be called.
    """

    def __init__(
        self,
        fleet: Fleet,
        layouts: Layouts,
        on_reject: Callable[[Reject], None],
        on_block: Callable[[str, str], None] | None = None,
        *,
        uses_arrays: bool = False,
    ) -> None:
        self.counts, self._uses_arrays = Counter[str](), uses_arrays
        self._fleet, self._layouts, self._on_reject, self._on_block = fleet, layouts, on_reject, on_block
        self._acars_states = OrderedDict[str, ReassemblyState]()
        self._pending = deque[_DistinctLine]()
        self._pending_bytes = 0
        self._pending_by_key: dict[str, _DistinctLine] = {}

    def deduplicate_chunks(self, chunks: Iterable[Chunk]) -> Iterator[list[bytes]]:
        """Yield the distinct valid messages of `chunks` as lists of JSON lines."""
        for distinct in self._find_distinct(chunks):
            yield [each.line for each in distinct]

    def decode_chunks(self, chunks: Iterable[Chunk]) -> Iterator[list[DecodedMessage]]:
        """Yield the distinct valid messages of `chunks` in lists."""
        for distinct in self._find_distinct(chunks):
            yield [each.message or decode_report(each.line) for each in distinct]

    def _find_distinct(self, chunks: Iterable[Chunk]) -> Iterator[list[_DistinctLine]]:
        intake = Intake(self._fleet, self._layouts.envelopes)
        with open_temporary_database() as database:
            self._seen = database.execute(
                "CREATE TABLE seen (time_s, digest, PRIMARY KEY (time_s, digest)) WITHOUT ROWID"
            )
            try:
                for chunk in chunks:
                    yield self._process_chunk(intake, chunk)
            except UserError:
                yield list(self._pending)  # lines before the read error are valid
                raise
            yield list(self._pending)

    def _process_chunk(self, intake: Intake, chunk: Chunk) -> list[_DistinctLine]:
        input_lines = chunk.lines if self._uses_arrays else chunk.encode_lines()
        validated = intake.validate(input_lines, time())
        self.counts.update(validated.counts)
        ready_lines: list[_DistinctLine] = []
        for index, message in zip(validated.indexes, validated.messages, strict=True):
            reception_s = 0.0
            if isinstance(message, AcarsBlock):
                reception_s = message.time.timestamp()
                if block_failure := self._process_block(message):
                    validated.failures.append(ValidationFailure(index, *block_failure))
            elif not self._is_new(message, line := self._encode_message(message, input_lines[index])):
                self.counts["repeat"] += 1
            else:
                self.counts[OUTCOME_BY_TYPE[type(message)]] += 1
                if self._pending:
                    self._enqueue_line(_DistinctLine(line, message))
                else:
                    ready_lines.append(_DistinctLine(line, message))
            if self._pending:
                ready_lines += self._dequeue_lines(reception_s)
        for failure in sorted(validated.failures, key=lambda failure: failure.index):
            self._on_reject(
                make_reject(failure, chunk.get_location(failure.index), chunk.lines[failure.index])
            )
        return ready_lines

    def _process_block(self, block: AcarsBlock) -> tuple[str, str] | None:
        acars_state = self._acars_states.setdefault(block.aircraft, ReassemblyState())
        self._acars_states.move_to_end(block.aircraft)
        if len(self._acars_states) > MAX_ACARS_AIRCRAFT_COUNT:
            self._acars_states.popitem(last=False)
        result = receive_block(acars_state, block, self._layouts)
        outcome = result.outcome
        for report in result.reports:
            if any(
                engine.n1_pct is not None and engine.n1_pct < NEAR_IDLE_N1_PCT for engine in report.engines
            ):
                outcome = "near_idle"
            elif self._is_new(report, key := _build_report_key(report)):
                outcome = "report"
                self._pending_by_key[key] = _DistinctLine(
                    self._encode_message(report), None, key, block.time.timestamp() + get_timeout_s(block)
                )
                self._enqueue_line(self._pending_by_key[key])
            else:
                outcome = "repeat"
        for report in result.supplements:
            if pending := self._pending_by_key.get(_build_report_key(report)):
                self._pending_bytes -= len(pending.line)
                pending.line = self._encode_message(report)
                self._pending_bytes += len(pending.line)
        if self._on_block:
            self._on_block(block.aircraft, outcome)
        if not result.failure:
            self.counts[outcome] += 1
        return result.failure

    def _encode_message(self, message: DecodedMessage, source: Line | None = None) -> bytes:
        """Return `message` as JSON, or with `uses_arrays` only an identity if it is the line `source`."""
        if self._fleet and not isinstance(message, MaintenanceEvent):
            self._fleet.fill_engine_types(message)
        if isinstance(source, PackedFrame):
            return _encode_identity((source.header, source.field_names)) + source.samples.tobytes()
        return _encode_identity(message) if self._uses_arrays and source else _encode_json(message)

    def _is_new(self, message: DecodedMessage, identity: bytes | str) -> bool:
        # The monitor applies every event that has no id.
        if isinstance(message, MaintenanceEvent) and message.id is None:
            return True
        row = (message.time.timestamp(), hash(identity))
        return self._seen.execute("INSERT OR IGNORE INTO seen VALUES (?, ?)", row).rowcount == 1

    def _enqueue_line(self, pending: _DistinctLine) -> None:
        self._pending.append(pending)
        self._pending_bytes += len(pending.line)

    def _dequeue_lines(self, reception_s: float) -> Iterator[_DistinctLine]:
        while self._pending and (
            self._pending[0].deadline_s <= reception_s or self._pending_bytes > MAX_PENDING_BYTES
        ):
            pending = self._pending.popleft()
            self._pending_bytes -= len(pending.line)
            self._pending_by_key.pop(pending.key or "", None)
            yield pending


def _build_report_key(report: Report) -> str:
    return f"{report.aircraft} {report.report or report.phase} {report.time}"
