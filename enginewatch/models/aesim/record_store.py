"""Temporary files for training data, so that memory does not grow with the number of flights."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import IO

import numpy as np

from enginewatch.models.aesim.metadata import Float32Array
from enginewatch.models.aesim.record import OUTPUT_CHANNELS, SWITCH_COLUMNS, EngineRecord
from enginewatch.models.physics.atmosphere import Floats

ITEM_BYTES = np.dtype(np.float32).itemsize
# A stored row has the mission, the readings, `is_interpolated` and the sister inputs.
COLUMN_BOUNDARIES = np.cumsum([SWITCH_COLUMNS.stop, len(OUTPUT_CHANNELS), 1])


class RowFile:
    """A table of 32-bit floats in `file`. It is not memory-mapped, as mapped pages count as memory in use."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._column_count = file, 0
        self.row_count = 0

    def append_rows(self, rows: Floats) -> int:
        """Write `rows`, and return the index of the first."""
        self._file.write(rows.astype(np.float32).tobytes())
        self._file.flush()
        self._column_count = rows.shape[1]
        self.row_count += len(rows)
        return self.row_count - len(rows)

    def read_blocks(self, start_rows: Iterable[int], row_count: int) -> Float32Array:
        """Return `row_count` rows from each of `start_rows`, with shape (block, row, column)."""
        row_bytes, descriptor = self._column_count * ITEM_BYTES, self._file.fileno()
        data = b"".join(os.pread(descriptor, row_count * row_bytes, row * row_bytes) for row in start_rows)
        return np.frombuffer(data, np.float32).reshape(-1, row_count, self._column_count)


@dataclass(frozen=True)
class StoredRecord:
    """A record whose arrays are in a `RowFile`."""

    header: EngineRecord  # has empty arrays
    row_count: int
    _rows: RowFile
    _start_row: int

    def load_record(self) -> EngineRecord:
        """Return the record with its arrays."""
        (table,) = self._rows.read_blocks([self._start_row], self.row_count).astype(float)
        mission, readings, flags, sister_inputs = np.split(table, COLUMN_BOUNDARIES, axis=1)
        return replace(
            self.header,
            mission=mission,
            readings=readings,
            is_interpolated=flags[:, 0] > 0,
            sister_inputs=sister_inputs,
        )


def store_record(record: EngineRecord, rows: RowFile) -> StoredRecord:
    """Append the arrays of `record` to `rows`."""
    sister_inputs = record.resolve_sister_inputs()
    table = np.column_stack([record.mission, record.readings, record.is_interpolated, sister_inputs])
    empty = np.empty(0)
    header = replace(record, mission=empty, readings=empty, is_interpolated=empty > 0, sister_inputs=None)
    return StoredRecord(header, len(record), rows, rows.append_rows(table))


def load_records(stored_records: Iterable[StoredRecord]) -> Iterator[EngineRecord]:
    """Yield `stored_records` with their arrays, one at a time."""
    return map(StoredRecord.load_record, stored_records)
