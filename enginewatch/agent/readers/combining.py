"""Combines the reports or frames that several files contain for the same aircraft and time."""

import heapq
import time
from bisect import insort
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import count, islice
from typing import Any

import msgspec
from msgspec.structs import asdict, replace

from enginewatch.agent.readers.entries import Entry
from enginewatch.agent.readers.frames import slice_frame, split_oversized_frame, upsample_frame
from enginewatch.processors.ingest.validation import Intake
from enginewatch.processors.schema.identity import normalize_serial
from enginewatch.processors.schema.input_limits import MAX_FRAME_SAMPLES
from enginewatch.processors.schema.messages import Frame, Report, count_frame_samples

MAX_BUFFER_BYTES = 32 * 1024 * 1024
MAX_CANDIDATE_COUNT = 64
REPORT_IDENTITY_FIELDS = ("phase", "report", "flight")

QueueItem = tuple[
    float, tuple[int, int], Entry
]  # the time in seconds, the arrival and push indexes, the entry
Fields = dict[str, Any]


def combine_entries(entries: Iterable[Entry], intake: Intake) -> Iterator[Entry]:
    """Yield the time-ordered `entries`, with complementary ones combined. `intake` decodes them.

    A duplicate of one part becomes a duplicate of the combination. Conflicting entries are not combined.
    """
    buffer = _LookaheadBuffer(intake)
    for arrival_index, entry in enumerate(entries):
        if entry.kind == "other":
            yield entry
            continue
        while buffer.is_head_complete(entry.time_s):
            yield from buffer.pop_combined_entries()
        buffer.push_entry(entry, arrival_index)
    while buffer.queue:
        yield from buffer.pop_combined_entries()


@dataclass(slots=True)
class _Part:
    item: QueueItem
    message: Report | Frame


class _LookaheadBuffer:
    """Buffers each entry until no overlapping entry can follow. A consumed entry has an empty line."""

    def __init__(self, intake: Intake) -> None:
        self.queue: list[QueueItem] = []
        self._items_by_aircraft = defaultdict[str, list[QueueItem]](list)
        self._size_bytes = 0
        self._intake = intake
        self._push_indexes = count()  # distinguishes a frame from its replacement at another rate

    def push_entry(self, entry: Entry, arrival_index: int) -> None:
        """Buffer `entry`. `arrival_index` orders entries with equal times."""
        item = entry.time_s, (arrival_index, next(self._push_indexes)), entry
        heapq.heappush(self.queue, item)
        insort(self._items_by_aircraft[entry.aircraft], item)
        self._size_bytes += len(entry.line)

    def is_head_complete(self, next_time_s: float) -> bool:
        """Return whether the earliest entry ends before `next_time_s`, or the buffer is full."""
        if not self.queue:
            return False
        return next_time_s > _get_max_end_s(self.queue[0][2]) or self._size_bytes > MAX_BUFFER_BYTES

    def pop_combined_entries(self) -> list[Entry]:
        """Remove the earliest entry, and return the result of combining it with overlapping entries."""
        item = heapq.heappop(self.queue)
        head = item[2]
        later_items = self._items_by_aircraft[head.aircraft]
        del later_items[0]
        if not later_items:
            del self._items_by_aircraft[head.aircraft]
        if not head.line:
            return []
        if later_items and head.rate_hz and self._align_rates(item, later_items):
            return []
        if later_items and head.kind == "readings" and (parts := self._find_parts(item, later_items)):
            return self._combine_parts(parts)
        self._size_bytes -= len(head.line)
        return [head]

    def _align_rates(self, item: QueueItem, later_items: list[QueueItem]) -> bool:
        """Give one rate to the frame `item` and other files' overlapping frames with other readings.

        The slower frames are replaced in the queue. Return whether `item` is one of them.
        """
        head = item[2]
        candidates = [
            later_item
            for later_item in islice(later_items, MAX_CANDIDATE_COUNT)
            if (entry := later_item[2]).line
            and entry.rate_hz not in (0, head.rate_hz)
            and entry.source != head.source
        ]
        if (
            not candidates
            or not (parts := self._decode_parts([item]))
            or not isinstance(frame := parts[0].message, Frame)
        ):
            return False
        end_s = head.time_s + count_frame_samples(frame) / frame.rate_hz
        parts += [
            part
            for part in self._decode_parts([other for other in candidates if other[0] < end_s])
            if _list_channels(part.message) != _list_channels(frame)
        ]
        rate_hz = max(part.item[2].rate_hz for part in parts)
        for part in parts:
            _, (arrival_index, _), entry = part.item
            if entry.rate_hz < rate_hz and isinstance(part.message, Frame):
                for segment in upsample_frame(part.message, rate_hz):
                    line = msgspec.json.encode(segment)
                    self.push_entry(
                        replace(entry, time_s=segment.time.timestamp(), rate_hz=rate_hz, line=line),
                        arrival_index,
                    )
                self._size_bytes -= len(entry.line)
                entry.line = b""
        return not head.line

    def _find_parts(self, item: QueueItem, later_items: list[QueueItem]) -> list[_Part]:
        """Return `item` and the `followers` that overlap it, if another file has other readings."""
        head = item[2]
        candidates = [
            later_item
            for later_item in islice(later_items, MAX_CANDIDATE_COUNT)
            if (entry := later_item[2]).line
            and (entry.kind, entry.rate_hz) == (head.kind, head.rate_hz)
            and entry.time_s <= _get_max_end_s(head)
        ]
        if all(entry.source == head.source or entry.line == head.line for *_, entry in candidates):
            return []
        if not (parts := self._decode_parts([item])):
            return []
        if isinstance(frame := parts[0].message, Frame):
            sample_count = count_frame_samples(frame)
            candidates = [other for other in candidates if _get_offset(head, other[2]) < sample_count]
        parts += self._decode_parts(candidates)
        return parts if len({_list_channels(part.message) for part in parts}) > 1 else []

    def _decode_parts(self, items: list[QueueItem]) -> list[_Part]:
        """Omit invalid `items`, which are rejected later under their own line numbers."""
        validated = self._intake.validate([bytes(entry.line) for *_, entry in items], time.time())
        return [
            _Part(items[index], message)
            for index, message in zip(validated.indexes, validated.messages, strict=True)
            if isinstance(message, Report | Frame)
        ]

    def _combine_parts(self, parts: list[_Part]) -> list[Entry]:
        """Combine `parts[0]` with the parts that start with it, up to the next start or end of a frame."""
        head = parts[0].item[2]
        offsets = [_get_offset(head, part.item[2]) for part in parts]
        sample_count = min(
            offset or (count_frame_samples(part.message) if isinstance(part.message, Frame) else 1)
            for offset, part in zip(offsets, parts, strict=True)
        )
        members: list[Report | Frame] = []
        output_entries = []
        for offset, part in zip(offsets, parts, strict=True):
            _, (arrival_index, _), entry = part.item
            message = part.message
            segment = slice_frame(message, 0, sample_count) if isinstance(message, Frame) else message
            if offset or not all(_are_compatible(segment, member) for member in members):
                continue
            if not members or any(
                engine in member.engines for member in members for engine in segment.engines
            ):
                output_entries.append(replace(entry))
            members.append(segment)
            if isinstance(message, Frame) and count_frame_samples(message) > sample_count:
                remainder = slice_frame(message, sample_count, MAX_FRAME_SAMPLES)
                remainder_entry = replace(
                    entry, time_s=remainder.time.timestamp(), line=msgspec.json.encode(remainder)
                )
                self.push_entry(remainder_entry, arrival_index)
            self._size_bytes -= len(entry.line)
            entry.line = b""
        lines = split_oversized_frame(_encode_union(members))
        return [replace(entry, line=line) for entry in output_entries for line in lines]


def _get_max_end_s(entry: Entry) -> float:
    return entry.time_s + (MAX_FRAME_SAMPLES / entry.rate_hz if entry.rate_hz else 0.0)


def _get_offset(head: Entry, entry: Entry) -> int:
    """Return the index of the sample of `head` at which `entry` starts; 0 for reports."""
    return round((entry.time_s - head.time_s) * head.rate_hz)


def _get_fields(struct: msgspec.Struct) -> Fields:
    return {name: value for name, value in asdict(struct).items() if value is not None}


def _list_channels(message: Report | Frame) -> frozenset[tuple[int, str]]:
    return frozenset((engine.position, name) for engine in message.engines for name in _get_fields(engine))


def _find_conflicts(first: msgspec.Struct, second: msgspec.Struct) -> set[str]:
    a, b = _get_fields(first), _get_fields(second)
    return {
        name
        for name in a.keys() & b.keys() - {"engines", "time"}
        if (
            normalize_serial(a[name]) != normalize_serial(b[name])
            if name == "serial"
            else _are_different(a[name], b[name])
        )
    }


def _are_different(first: Any, second: Any) -> bool:
    """Return whether two values differ. Arrays differ only where both have a sample."""
    if first != second and isinstance(first, list) and isinstance(second, list):
        return any(a != b and a is not None and b is not None for a, b in zip(first, second, strict=False))
    return bool(first != second)


def _overlay_fields(fields: Fields, struct: msgspec.Struct) -> None:
    """Update `fields` with those of `struct`. A missing sample does not replace a present one."""
    for name, value in _get_fields(struct).items():
        if name != "engines" and isinstance(value, list) and isinstance(fields.get(name), list):
            value = [old if new is None else new for old, new in zip(fields[name], value, strict=True)]
        fields[name] = value


def _are_compatible(first: Report | Frame, second: Report | Frame) -> bool:
    """Return whether the messages can be combined. Only different engines may differ in air data."""
    conflicts = _find_conflicts(first, second)
    if pairs := [(a, b) for a in first.engines for b in second.engines if a.position == b.position]:
        return not conflicts and not any(_find_conflicts(*pair) for pair in pairs)
    return isinstance(first, Frame) or conflicts.isdisjoint(REPORT_IDENTITY_FIELDS)


def _encode_union(members: list[Report | Frame]) -> bytes:
    """Encode the union of `members`. For conflicting air data, the lowest engine position has priority."""
    fields: Fields = {}
    engines = defaultdict[int, Fields](dict)
    for member in sorted(members, key=lambda member: -min(engine.position for engine in member.engines)):
        _overlay_fields(fields, member)
        for engine in member.engines:
            _overlay_fields(engines[engine.position], engine)
    fields |= {"time": members[0].time, "engines": [engines[position] for position in sorted(engines)]}
    return msgspec.json.encode(fields)
