"""Sorts a table's rows in bounded memory, by an external merge sort of blocks."""

from collections import Counter
from collections.abc import Callable, Iterator

import numpy as np

from enginewatch.agent.readers.chunks import NumberedLine
from enginewatch.agent.readers.tables.row_blocks import (
    AIRCRAFT,
    POSITION,
    US_PER_S,
    Integers,
    ParsedRow,
    RowBlock,
    RowSchema,
    concatenate_blocks,
    map_values,
)
from enginewatch.agent.readers.tables.spool import Spool
from enginewatch.processors.schema.messages import MAX_ENGINES
from enginewatch.processors.schema.units import IDENTITY, Unit

SAMPLE_ROWS = 1000
# A run is sorted in memory and stored as pages. Merging holds about one page of each run.
RUN_BYTES, PAGES_PER_RUN = 4 * 1024 * 1024, 64
MIN_PAGE_ROW_COUNT = 64
OUTPUT_ROW_COUNT = 2048

type KeyFunction = Callable[[RowBlock], tuple[Integers, Integers]]  # the major key, and the minor key
type Page = tuple[tuple[int, ...], int]  # the keys and the input index of its first row, and its spool offset


class RowSorter:
    """Stores blocks of `schema` in a spool, and returns their rows sorted. Equal rows keep their order."""

    def __init__(self, schema: RowSchema) -> None:
        self._schema, self._spool = schema, Spool()
        self._block_offsets: list[int] = []
        self._unreadable_offsets: list[int] = []
        self._pages_by_order: dict[str, list[Page]] = {}
        self.row_count = 0
        self._max_position = 1
        self._sheet_first_block = self._sheet_first_row = 0

    def start_sheet(self) -> None:
        """Mark the blocks that are added from now on as the last sheet."""
        self._sheet_first_block, self._sheet_first_row = len(self._block_offsets), self.row_count

    def add_block(self, rows: RowBlock, unreadable: list[NumberedLine]) -> None:
        """Store the parsed `rows` and the messages of the `unreadable` ones."""
        if unreadable:
            self._unreadable_offsets.append(self._spool.add_item(unreadable))
        if rows:
            self._block_offsets.append(self._spool.add_item(rows))
            self.row_count += len(rows)
            self._max_position = int(np.nanmax(rows.engines[:, :, POSITION], initial=self._max_position))

    def sample_last_sheet(self) -> list[ParsedRow]:
        """Return evenly spaced rows of the last sheet."""
        # The step is odd, so that the sample includes all engines.
        step = (self.row_count - self._sheet_first_row) // SAMPLE_ROWS | 1
        parts, row_count = [], self._sheet_first_row
        for rows in map(self._spool.load_item, self._block_offsets[self._sheet_first_block :]):
            parts.append(rows[np.arange(-(row_count + 1) % step, len(rows), step)])
            row_count += len(rows)
        return self._schema.decode_rows(concatenate_blocks(parts)) if parts else []

    def convert_last_sheet(self, field: str, unit: Unit) -> None:
        """Convert `field` from `unit` in the last sheet."""
        for index in range(self._sheet_first_block, len(self._block_offsets)) if unit != IDENTITY else ():
            rows = self._spool.load_item(self._block_offsets[index])
            column = self._schema.get_column(rows, field)
            column[:] = map_values(column, unit.convert)
            self._block_offsets[index] = self._spool.add_item(rows)

    def iter_unreadable(self) -> Iterator[NumberedLine]:
        """Yield the row number and message of each unreadable row."""
        for offset in self._unreadable_offsets:
            yield from self._spool.load_item(offset)

    def iter_by_time(self) -> Iterator[RowBlock]:
        """Yield the rows, sorted by time and then by aircraft, with each engine at its position - 1."""
        ranks = self._rank_labels()
        return self._sort_rows("time", lambda rows: (rows.times_us, _look_up_aircraft(ranks, rows)))

    def iter_by_aircraft(self) -> Iterator[RowBlock]:
        """Yield the rows, sorted by aircraft and then by time, with each engine at its position - 1."""
        ranks = self._rank_labels()
        return self._sort_rows("aircraft", lambda rows: (_look_up_aircraft(ranks, rows), rows.times_us))

    def count_rows_by_time(self) -> list[tuple[int, float, int]]:
        """Return an aircraft's rank, the Unix time and the row count of the first distinct times."""
        ranks, max_count = self._rank_labels(), MAX_ENGINES * SAMPLE_ROWS
        keys = np.zeros((2, 0), np.int64)
        for rows in self._read_runs():
            keys = np.hstack([keys, [rows.times_us, _look_up_aircraft(ranks, rows)]])
            keys = keys[:, np.lexsort(keys)[:max_count]]
        counts = Counter(zip(*keys.tolist(), strict=True))
        return [(rank, time_us / US_PER_S, count) for (time_us, rank), count in counts.items()]

    def _rank_labels(self) -> Integers:
        """Return the alphabetical rank of each label."""
        names = list(map(str, self._schema.labels))
        return np.argsort(sorted(range(len(names)), key=names.__getitem__))

    def _read_runs(self) -> Iterator[RowBlock]:
        blocks, size_bytes = [], 0
        for rows in map(self._spool.load_item, self._block_offsets):
            blocks.append(rows)
            size_bytes += sum(array.nbytes for array in rows.get_arrays())
            if size_bytes >= RUN_BYTES:
                yield concatenate_blocks(blocks)
                blocks, size_bytes = [], 0
        if blocks:
            yield concatenate_blocks(blocks)

    def _sort_rows(self, order_name: str, get_keys: KeyFunction) -> Iterator[RowBlock]:
        if order_name not in self._pages_by_order:
            self._pages_by_order[order_name] = sorted(self._write_pages(get_keys))
        for rows in self._merge_pages(self._pages_by_order[order_name], get_keys):
            for start in range(0, len(rows), OUTPUT_ROW_COUNT):
                yield self._index_by_position(rows[start : start + OUTPUT_ROW_COUNT])

    def _write_pages(self, get_keys: KeyFunction) -> Iterator[Page]:
        row_count = 0
        for rows in self._read_runs():
            major, minor = get_keys(rows)
            order = np.lexsort((minor, major))
            page_row_count = max(len(rows) // PAGES_PER_RUN, MIN_PAGE_ROW_COUNT)
            for start in range(0, len(rows), page_row_count):
                indexes, first = order[start : start + page_row_count], order[start]
                first_keys = int(major[first]), int(minor[first]), int(row_count + first)
                yield first_keys, self._spool.add_item((rows[indexes], row_count + indexes))
            row_count += len(rows)

    def _merge_pages(self, pages: list[Page], get_keys: KeyFunction) -> Iterator[RowBlock]:
        """Yield the rows of the sorted `pages` in order. No unread row precedes the last loaded page."""
        loaded: list[tuple[RowBlock, Integers]] = []  # rows, and their input indexes
        carried_count = new_count = 0
        for page_number, (first_keys, offset) in enumerate(pages, 1):
            loaded.append(self._spool.load_item(offset))
            new_count += len(loaded[-1][0])
            is_last = page_number == len(pages)
            if is_last or new_count >= max(OUTPUT_ROW_COUNT, carried_count):
                rows = concatenate_blocks([rows for rows, _ in loaded])
                input_indexes = np.concatenate([indexes for _, indexes in loaded])
                major, minor = get_keys(rows)
                order = np.lexsort((input_indexes, minor, major))
                ready_count = len(order) if is_last else (input_indexes[order] == first_keys[-1]).argmax()
                yield rows[order[:ready_count]]
                carried = order[ready_count:]
                loaded, carried_count, new_count = [(rows[carried], input_indexes[carried])], len(carried), 0

    def _index_by_position(self, rows: RowBlock) -> RowBlock:
        has_engine = rows.has_engine()
        engines = rows.engines[has_engine]
        rows.engines = np.full((len(rows), self._max_position, engines.shape[1]), np.nan)
        rows.engines[has_engine.nonzero()[0], engines[:, POSITION].astype(int) - 1] = engines
        return rows


def _look_up_aircraft(ranks: Integers, rows: RowBlock) -> Integers:
    return ranks.take(rows.aircraft[:, AIRCRAFT].astype(np.int64))
