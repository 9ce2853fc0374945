"""The second stage: runs the monitor on one partition's aircraft, and stores their state in Kafka."""

import asyncio
import heapq
import logging
import math
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import repeat
from operator import attrgetter, itemgetter

import msgspec
from aiokafka import ConsumerRecord

from enginewatch.agent.config.kafka import KafkaSettings
from enginewatch.agent.kafka.aiokafka_internals import Header, Record
from enginewatch.agent.kafka.outbox import get_aircraft_key
from enginewatch.agent.kafka.records import read_latest_records
from enginewatch.agent.kafka.steps import StepResult, format_source
from enginewatch.agent.kafka.topics import Topic, Topics
from enginewatch.agent.runtime.tasks import pause_after_blocking
from enginewatch.agent.worker.journal import JOURNAL_KEY_PREFIX, Journal, decode_journal_value
from enginewatch.agent.worker.packs import Pack, PackedMessage, decode_pack, group_messages
from enginewatch.agent.worker.routing import (
    PREVIOUS_NAME_HEADER,
    SOURCE_NAME_HEADER,
    AircraftRouter,
    read_name_header,
)
from enginewatch.errors import UserError
from enginewatch.processors.ingest.acars.envelopes import Envelope
from enginewatch.processors.ingest.sample_arrays import JSON_ENCODER
from enginewatch.processors.ingest.validation import Intake, make_reject
from enginewatch.processors.monitor import Monitor
from enginewatch.processors.results import BatchResult
from enginewatch.processors.runner import FAILURE_CODE, Runner
from enginewatch.processors.schema.messages import MaintenanceEvent, Message
from enginewatch.processors.schema.outputs import Alert, Score, ValidationFailure

log = logging.getLogger(__name__)

SWEEP_INTERVAL_S = 3600.0
ESTABLISHED_MESSAGE_COUNT = 10  # an aircraft with this many messages is never evicted
RESTORES_PER_YIELD = 1000  # yielding to the event loop lets heartbeats run
SAVE_CHUNK_SIZE = 64  # the states of this many aircraft fit in the CPU cache


class MonitorStep:
    """The monitor and the saved state of the aircraft in one `partition` of the by-aircraft topic."""

    def __init__(
        self,
        make_monitor: Callable[[], Monitor],
        topics: Topics,
        router: AircraftRouter,
        settings: KafkaSettings,
        retire_after_s: float,
        partition: int,
        envelopes: Iterable[Envelope] = (),
    ) -> None:
        self._make_monitor = make_monitor
        # The intake stage has already resolved the aircraft names, so no fleet file is passed.
        self._validate_messages = Intake(envelopes=envelopes).validate
        self._topics = topics
        self._router = router
        self._settings = settings
        self._partition = partition
        self._retire_after_s = retire_after_s
        self._last_sweep_s: float | None = None
        # Failure isolation saves state before every batch, which is slow, so it is enabled only after a
        # failure.
        self._has_failed = False
        self._has_evicted = False
        self._reset_state()

    def _reset_state(self) -> None:
        self.monitor = self._make_monitor()
        self.monitor.returns_arrays = True
        self._runner = Runner(self.monitor, undo_log_bytes=0 if self._has_failed else None)
        # The next three dictionaries are keyed by the aircraft names in `monitor`.
        self._received_s: dict[str, float] = {}  # the time of the latest message
        self._source_names: dict[str, str] = {}  # see SOURCE_NAME_HEADER
        self._previous_names: dict[str, str] = {}  # contains only renamed aircraft
        self._journal = Journal()
        self._names_to_save: set[str] = set()  # the aircraft whose changes in this batch cannot be replayed

    async def restore(self) -> StepResult:
        """Load the partition's state, apply the fleet file's renames, and replay the journal."""
        result = StepResult(self._topics)
        records = await read_latest_records(self._settings, self._topics.state.name, self._partition)
        journal_records = [records.pop(key) for key in list(records) if key.startswith(JOURNAL_KEY_PREFIX)]
        offsets = {key.decode(): record.offset for key, record in records.items() if record.value is not None}
        renames = await self._restore_states(records)
        packs = (
            self._load_journal_record(record, offsets, renames)
            for record in sorted(journal_records, key=attrgetter("offset"))
            if record.value is not None
        )
        try:
            # The scores of these messages are already committed. They had no alerts or rejects, so any that
            # they have now result from a change of settings, bundle or release, and are emitted.
            for partitions, messages in group_messages(packs):
                self._apply_messages(partitions, messages, result)
                await asyncio.sleep(0)
        except Exception as error:
            return await self._restore_after_failure(error)
        # Write the new key before the tombstone, so that a concurrent `load_router` scan finds at least one
        # key.
        self._save_state([*self._names_to_save.difference(renames.values()), *renames.values()], result)
        for old_name in renames:
            self._write_tombstone(old_name, result)
        return result

    async def _restore_after_failure(self, error: Exception) -> StepResult:
        """Enable failure isolation and restore the committed state. Raise `error` if that cannot help."""
        if self._has_failed or isinstance(error, MemoryError | UserError):
            raise error
        self._has_failed = True
        self._reset_state()
        return await self.restore()

    async def _restore_states(self, records: dict[bytes, ConsumerRecord]) -> dict[str, str]:
        """Move `records` into the monitor, and return the new name of each aircraft that is renamed."""
        renames: dict[str, str] = {}
        outdated_records = []
        while records:
            key, record = records.popitem()
            if record.value is not None:
                aircraft, source_name = key.decode(), read_name_header(record, SOURCE_NAME_HEADER)
                if (new_name := self._resolve_local_name(aircraft, source_name)) == aircraft:
                    self._restore_aircraft(aircraft, source_name, record)
                else:
                    outdated_records.append((record.timestamp, aircraft, new_name, source_name, record))
            if len(records) % RESTORES_PER_YIELD == 0:
                await asyncio.sleep(0)
        # If several states resolve to one name, rename the most recently saved state, as `load_router`
        # assumes.
        for index, (_, aircraft, new_name, source_name, record) in enumerate(sorted(outdated_records)[::-1]):
            if new_name in self._source_names:
                self._restore_aircraft(aircraft, source_name, record)
            else:
                self._restore_aircraft(new_name, source_name, record)
                self._previous_names[new_name], renames[aircraft] = aircraft, new_name
            if index % RESTORES_PER_YIELD == 0:
                await asyncio.sleep(0)
        return renames

    def _load_journal_record(
        self, record: ConsumerRecord, state_offsets: Mapping[str, int], renames: Mapping[str, str]
    ) -> Pack:
        """Add `record` to the journal, and return its messages whose aircraft have lower `state_offsets`."""
        try:
            pack = decode_pack(decode_journal_value(record.value))
        except (ValueError, msgspec.DecodeError) as error:
            location = f"'{record.key.decode()}' from {record.topic}[{record.partition}]"
            raise UserError(f"Cannot restore {location}. The journal record is damaged: {error}") from error
        messages = [
            (input_offset, receipt_s, renames.get(name, name), raw)
            for input_offset, receipt_s, name, raw in pack.messages
            if state_offsets.get(name, math.inf) < record.offset
        ]
        names = {name for _, _, name, _ in messages}
        self._received_s.update(zip(names, repeat(record.timestamp / 1000)))
        self._journal.add_entry([record.key], len(record.value), time.time(), names)
        return Pack(pack.partition, messages)

    def _restore_aircraft(self, aircraft: str, source_name: str, record: ConsumerRecord) -> None:
        try:
            self.monitor.restore(aircraft, record.value)
        except UserError as error:
            location = f"{record.key.decode()} from {record.topic}[{record.partition}]"
            raise UserError(f"Cannot restore {location}. {error}") from error
        self._received_s[aircraft] = record.timestamp / 1000
        self._source_names[aircraft] = source_name
        if record.headers and (previous_name := read_name_header(record, PREVIOUS_NAME_HEADER)) != aircraft:
            self._previous_names[aircraft] = previous_name

    def _resolve_local_name(self, stored_name: str, source_name: str) -> str:
        """Return the current name if it is routed to this partition, and otherwise `stored_name`."""
        name = self._router.resolve_name(stored_name, source_name)
        is_local = name == stored_name or self._router.get_partition(name) == self._partition
        return name if is_local else stored_name

    def _register_name(self, packed_name: str, message: Message) -> str:
        """Return the current aircraft name of `message`. `packed_name` may be from an earlier fleet file."""
        name, is_maintenance = packed_name, isinstance(message, MaintenanceEvent)
        if name not in self._source_names:
            name = self._resolve_local_name(name, message.aircraft)
        # A maintenance event uses the name shown in the console, which may differ from the name in the
        # aircraft's feed.
        if not is_maintenance:
            self._source_names[name] = message.aircraft
        elif name not in self._source_names:
            name = next((new for new, old in self._previous_names.items() if old == name), name)
            self._source_names.setdefault(name, name)
        return name

    async def process(self, records: Sequence[ConsumerRecord], now_s: float) -> StepResult:
        """Score `records`, and retire the aircraft that are idle at Unix time `now_s`."""
        try:
            result = await self._process_records(records, now_s, StepResult(self._topics))
        except Exception as error:
            result = await self._process_records(records, now_s, await self._restore_after_failure(error))
        # The first sweep is delayed by one interval, so that a backlog is consumed before idle time counts.
        if self._last_sweep_s is None:
            self._last_sweep_s = now_s
        elif now_s - self._last_sweep_s > min(SWEEP_INTERVAL_S, self._retire_after_s):
            self._last_sweep_s = now_s
            self._retire_aircraft(result, now_s)
        return result

    def flush(self) -> StepResult:
        """Replace a part of the journal with saved state. The result is empty if the journal is."""
        result = StepResult(self._topics)
        self._write_journal(*self._journal.expire_entries(math.inf), result)
        return result

    async def _process_records(
        self, records: Sequence[ConsumerRecord], now_s: float, result: StepResult
    ) -> StepResult:
        changed_names, valid_values = set[str](), list[bytes]()

        def decode_packs() -> Iterator[Pack]:
            for record in records:
                raw = record.value or b""
                try:
                    pack = decode_pack(raw)
                except (ValueError, msgspec.DecodeError) as error:
                    failure = ValidationFailure(0, "invalid", f"Not written by intake: {error}")
                    source = format_source(record.topic, record.partition, record.offset)
                    result.add_reject(make_reject(failure, source, raw))
                else:
                    valid_values.append(raw)
                    yield pack

        started_s = time.monotonic()
        for partitions, messages in group_messages(decode_packs()):
            started_s = await pause_after_blocking(started_s)
            changed_names.update(self._score_messages(partitions, messages, result))
        stored_names = self.monitor.get_aircraft_names()  # excludes those that a later chunk has evicted
        names = [name for name in changed_names if name in stored_names]
        self._received_s.update(zip(names, repeat(now_s)))
        journaled_names = [name for name in names if name not in self._names_to_save]
        self._write_journal(
            *self._journal.append_batch(valid_values, journaled_names, len(stored_names), now_s), result
        )
        return result

    def _write_journal(self, records: list[Record], names_to_save: set[str], result: StepResult) -> None:
        # The states are written last, because their higher offsets exclude the messages from replay.
        result.outbox.extend(self._topics.state.name, self._partition, records)
        self._save_state(names_to_save | self._names_to_save, result)

    def _save_state(self, candidates: Collection[str], result: StepResult) -> None:
        topic, stored_names = self._topics.state.name, self.monitor.get_aircraft_names()
        names = [name for name in candidates if name in stored_names]
        source_names, previous_names = self._source_names, self._previous_names
        for start in range(0, len(names), SAVE_CHUNK_SIZE):
            chunk = names[start : start + SAVE_CHUNK_SIZE]
            records: list[Record] = []
            for name, state in zip(chunk, self.monitor.save(chunk), strict=True):
                record = get_aircraft_key(name)[0], state
                if source_names.get(name, name) == name and name not in previous_names:
                    records.append(record)
                else:
                    result.outbox.extend(topic, self._partition, [record], self._build_headers(name))
            result.outbox.extend(topic, self._partition, records)
        self._journal.mark_saved(names)
        self._names_to_save.clear()

    def _build_headers(self, aircraft: str) -> list[Header]:
        names = {
            SOURCE_NAME_HEADER: self._source_names[aircraft],
            PREVIOUS_NAME_HEADER: self._previous_names.get(aircraft, aircraft),
        }
        return [(header, name.encode()) for header, name in names.items() if name != aircraft]

    def _write_tombstone(self, aircraft: str, result: StepResult) -> None:
        result.outbox.add(self._topics.state.name, self._partition, get_aircraft_key(aircraft)[0], None)

    def _score_messages(
        self, partitions: list[int], packed: list[PackedMessage], result: StepResult
    ) -> list[str]:
        """Add the outputs of `packed` to `result`, and return the aircraft whose state may have changed."""
        batch_result = self._apply_messages(partitions, packed, result)
        _add_lines(result, self._topics.scores, batch_result.scores)
        result.score_count += len(batch_result.scores)
        result.outcomes.update(batch_result.counts)
        result.oldest_receipt_s = min(result.oldest_receipt_s or math.inf, *map(itemgetter(1), packed))
        return batch_result.aircraft

    def _apply_messages(
        self, partitions: list[int], packed: list[PackedMessage], result: StepResult
    ) -> BatchResult:
        """Run the monitor on `packed`, from the input `partitions`. Add the alerts and rejects to `result`.

        An aircraft with an alert, a reject or a new name is saved in the same transaction. So a replay
        repeats no output, and an emitted alert stays open under its id whatever the replay's settings are.
        """
        offsets, receipts_s, names, raws = zip(*packed, strict=True)
        validation = self._validate_messages(raws, receipts_s, uses_arrays=True)
        get_source_name = self._source_names.get
        for index, message in zip(validation.indexes, validation.messages, strict=True):
            if get_source_name(name := names[index]) != message.aircraft:
                self._names_to_save.add(name := self._register_name(name, message))
            message.aircraft = name

        self._evict_aircraft({message.aircraft for message in validation.messages}, result)
        batch_result = self._runner.process_messages(validation.messages)
        batch_result.counts += validation.counts

        _add_lines(result, self._topics.alerts, batch_result.alerts)
        result.alerts += batch_result.alerts
        self._names_to_save.update(alert.aircraft for alert in batch_result.alerts)
        for failure in batch_result.failures:
            if (name := validation.messages[failure.index].aircraft) not in self.monitor.get_aircraft_names():
                self._source_names.pop(name, None)
        monitor_failures = [
            ValidationFailure(validation.indexes[failure.index], failure.code, failure.reason)
            for failure in batch_result.failures
        ]
        for failure in validation.failures + monitor_failures:
            source = format_source(self._topics.input.name, partitions[failure.index], offsets[failure.index])
            result.add_reject(make_reject(failure, source, raws[failure.index]))
            self._names_to_save.add(names[failure.index])
        if error_reasons := [failure.reason for failure in monitor_failures if failure.code == FAILURE_CODE]:
            log.error("monitor: rejecting %d messages. %s", len(error_reasons), error_reasons[0])
        return batch_result

    def _retire_aircraft(self, result: StepResult, now_s: float) -> None:
        """Delete the state of idle aircraft, and state that was superseded by a rename.

        An aircraft with an open alert is retained, so that the alert can still resolve.
        """
        for aircraft, received_s in list(self._received_s.items()):
            idle_s = now_s - received_s
            is_expired = idle_s > self._retire_after_s or (
                idle_s > SWEEP_INTERVAL_S
                and self._router.resolve_name(aircraft, self._source_names.get(aircraft, aircraft))
                != aircraft
            )
            if is_expired and not self.monitor.has_open_alerts(aircraft):
                self._delete_aircraft(aircraft, result)

    def _evict_aircraft(self, incoming_names: set[str], result: StepResult) -> None:
        """Free capacity for `incoming_names` by deleting the unlisted aircraft with the fewest messages.

        A corrupt registration rarely recurs, so junk replaces junk and cannot exclude a real aircraft.
        """
        monitor, stored_names = self.monitor, self.monitor.get_aircraft_names()
        new_count = sum(name not in stored_names for name in incoming_names)
        if not new_count or (excess_count := len(stored_names) + new_count - monitor.max_aircraft) <= 0:
            return
        candidates = [
            (message_count, self._received_s.get(name, math.inf), name)
            for name in stored_names
            if (message_count := monitor.count_messages(name)) < ESTABLISHED_MESSAGE_COUNT
            and name not in incoming_names
            and name not in self._router.fleet.aircraft
            and not monitor.has_open_alerts(name)
        ]
        for *_, name in heapq.nsmallest(excess_count, candidates):
            self._delete_aircraft(name, result)
        if candidates and not self._has_evicted:
            self._has_evicted = True
            message = "monitor: partition %d holds its limit of %d aircraft. Evicting those with few messages"
            log.warning(message, self._partition, monitor.max_aircraft)

    def _delete_aircraft(self, aircraft: str, result: StepResult) -> None:
        self.monitor.remove_aircraft(aircraft)
        for mapping in (self._received_s, self._source_names, self._previous_names):
            mapping.pop(aircraft, None)
        self._journal.mark_saved([aircraft])
        self._write_tombstone(aircraft, result)
        result.retired_count += 1


def _add_lines(result: StepResult, topic: Topic, lines: Sequence[Score] | Sequence[Alert]) -> None:
    keyed_values = [(line.aircraft, JSON_ENCODER.encode(line)) for line in lines]
    result.outbox.add_by_aircraft(topic.name, topic.partition_count, keyed_values)
