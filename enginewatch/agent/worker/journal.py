"""The journal: by-aircraft records that are copied to the state topic, so that state is saved less often.

A restore applies a journaled message if its aircraft's state record has a lower offset. The journal is in the
compacted state topic, and not read from the by-aircraft topic, so that no retention can delete it.
"""

from collections import deque
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import msgspec

from enginewatch.agent.kafka.aiokafka_internals import Record

JOURNAL_KEY_PREFIX = b" journal/"  # validation strips aircraft names, so none starts with a space
# A release without a journal reads this as the format of an aircraft's state, and exits because it is newer.
JOURNAL_FORMAT = 100

# These limits bound the time that a restore spends on replay.
BYTES_PER_AIRCRAFT = 2000  # about four reports
MAX_RECORD_COUNT = 512
MAX_AGE_S = 60.0
MAX_EXPIRED_AIRCRAFT = 500  # per transaction, so that expiry does not delay scoring
MIN_JOURNALED_AIRCRAFT = 16  # a batch with fewer aircraft saves their state, which costs little

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(tuple[int, bytes]).decode


def decode_journal_value(value: bytes) -> bytes:
    """Return the by-aircraft record in `value`. Raise `msgspec.DecodeError` if `value` is damaged."""
    return _decode(value)[1]


@dataclass(slots=True, eq=False)
class JournalEntry:
    """Journal records that are deleted together."""

    keys: list[bytes]
    size_bytes: int
    time_s: float
    unsaved_names: set[str]  # the aircraft for which this is the oldest entry after their saved state


class Journal:
    """Tracks the journal records of one partition, and selects the aircraft whose state must be saved."""

    def __init__(self) -> None:
        self._entries: deque[JournalEntry] = deque()
        self._entry_by_name: dict[str, JournalEntry] = {}
        self._size_bytes = 0
        # Keys are reused, because compaction retains a tombstone for some time.
        self._free_keys = dict.fromkeys(
            JOURNAL_KEY_PREFIX + b"%d" % index for index in reversed(range(MAX_RECORD_COUNT))
        )

    def add_entry(self, keys: list[bytes], size_bytes: int, time_s: float, names: Iterable[str]) -> None:
        """Register the records `keys`, which were written at `time_s` and change the aircraft `names`."""
        unsaved_names = {name for name in names if name not in self._entry_by_name}
        entry = JournalEntry(keys, size_bytes, time_s, unsaved_names)
        self._entries.append(entry)
        self._entry_by_name.update(dict.fromkeys(unsaved_names, entry))
        self._size_bytes += size_bytes
        for key in keys:
            self._free_keys.pop(key, None)

    def mark_saved(self, names: Iterable[str]) -> None:
        """Record that the state of the aircraft `names` was saved or deleted after all entries."""
        for name in names:
            if entry := self._entry_by_name.pop(name, None):
                entry.unsaved_names.remove(name)

    def append_batch(
        self, packs: Sequence[bytes], names: Collection[str], aircraft_count: int, now_s: float
    ) -> tuple[list[Record], set[str]]:
        """Add `packs`, which changed the aircraft `names` of the partition's `aircraft_count`, at `now_s`.

        Return the records to write, and the aircraft whose state must be saved after those records.
        """
        size_bytes, max_bytes = sum(map(len, packs)), BYTES_PER_AIRCRAFT * aircraft_count
        records, names_to_save = self.expire_entries(now_s - MAX_AGE_S)
        if len(names) < MIN_JOURNALED_AIRCRAFT or size_bytes > max_bytes or len(packs) > MAX_RECORD_COUNT:
            return records, names_to_save.union(names)
        while self._size_bytes + size_bytes > max_bytes or len(self._free_keys) < len(packs):
            self._remove_oldest_entry(records, names_to_save)
        keys = [self._free_keys.popitem()[0] for _ in packs]
        self.add_entry(keys, size_bytes, now_s, names)
        records += [(key, _encode((JOURNAL_FORMAT, pack))) for key, pack in zip(keys, packs, strict=True)]
        return records, names_to_save

    def expire_entries(self, before_s: float) -> tuple[list[Record], set[str]]:
        """Remove some of the entries older than `before_s`. Return what `append_batch` does."""
        records, names_to_save = list[Record](), set[str]()
        while (
            self._entries and self._entries[0].time_s < before_s and len(names_to_save) < MAX_EXPIRED_AIRCRAFT
        ):
            self._remove_oldest_entry(records, names_to_save)
        return records, names_to_save

    def _remove_oldest_entry(self, records: list[Record], names_to_save: set[str]) -> None:
        entry = self._entries.popleft()
        self._size_bytes -= entry.size_bytes
        self._free_keys.update(dict.fromkeys(entry.keys))
        records += [(key, None) for key in entry.keys]
        names_to_save |= entry.unsaved_names
