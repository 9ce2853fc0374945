"""Allocates the memory of packed tracks."""

import math
from functools import cache

import numpy as np
from numpy.typing import NDArray

from enginewatch.models.compiled import Records
from enginewatch.models.record_migration import RecordMigration
from enginewatch.processors.trend.packed_tracks import (
    HEADER_WORD_COUNT,
    LAYOUT_SHAPE,
    MAX_WORD_COUNT,
    WORD_BYTES,
    PackedTracks,
    gather_bytes,
    pack_track,
    select_layout,
    unpack_track,
)
from enginewatch.processors.trend.state import HEADER, TRACK, make_track_dtype

type Layout = tuple[int, int, bool]  # the arguments of `make_track_dtype`

INITIAL_TRACK_COUNT, MIN_FREE_WORD_COUNT = 64, 16 * MAX_WORD_COUNT
EMPTY_LAYOUT = 0  # that of a track with no engines

# All pools share these two fields of `PackedTracks`.
_word_counts = np.zeros(math.prod(LAYOUT_SHAPE), np.intp)
_word_indexes = np.zeros((len(_word_counts), MAX_WORD_COUNT), np.uint16)


@cache
def find_track_words(engine_count: int, channel_count: int, has_bundle: bool) -> NDArray[np.intp]:
    """Return the indexes of the 32-bit words that a `TRACK` uses, given the arguments of its dtype."""
    dtype = make_track_dtype(engine_count, channel_count, has_bundle)
    return np.unique(_find_byte_indexes(dtype) // WORD_BYTES)


@cache
def _find_byte_indexes(dtype: np.dtype[np.void]) -> NDArray[np.intp]:
    """Return the index in a `TRACK` of each byte of the fields of `dtype`."""
    indexes: NDArray[np.intp] = RecordMigration(dtype, TRACK).target_indexes
    return indexes


@cache
def _register_layout(engine_count: int, channel_count: int, has_bundle: bool) -> int:
    """Fill the word indexes of the layout with these arguments, and return its index."""
    layout = int(np.ravel_multi_index((engine_count, channel_count, int(has_bundle)), LAYOUT_SHAPE))
    indexes = find_track_words(engine_count, channel_count, has_bundle)
    _word_indexes[layout, : len(indexes)], _word_counts[layout] = indexes, len(indexes)
    return layout


class TrackPool:
    """Packed tracks in one array. A track that grows is moved to the end, and a full array is compacted."""

    def __init__(self) -> None:
        _register_layout(0, 0, False)
        # New tracks share the zeros at the start, so that they leave no gap.
        self._empty_word_count = int(_word_counts[EMPTY_LAYOUT])
        self.packed = PackedTracks(
            np.zeros(MIN_FREE_WORD_COUNT, np.uint32), np.array([self._empty_word_count]),
            np.zeros(INITIAL_TRACK_COUNT, np.intp), np.full(INITIAL_TRACK_COUNT, EMPTY_LAYOUT), _word_counts,
            _word_indexes,
        )  # fmt: skip
        self._free_indexes = list(reversed(range(INITIAL_TRACK_COUNT)))

    def allocate(self) -> int:
        """Return the index of a track with no engines."""
        if not self._free_indexes:
            count = len(self.packed.starts)
            self.packed = self.packed._replace(
                starts=np.pad(self.packed.starts, (0, count)), layouts=np.pad(self.packed.layouts, (0, count))
            )
            self._free_indexes += reversed(range(count, 2 * count))
        return self._free_indexes.pop()

    def release(self, index: int) -> None:
        """Delete the track at `index`."""
        self.packed.starts[index], self.packed.layouts[index] = 0, EMPTY_LAYOUT
        self._free_indexes.append(index)

    def restore(self, saved: bytes, layout: Layout) -> int:
        """Add the packed track `saved`, which has `layout`, and return its index."""
        index, words = self.allocate(), np.frombuffer(saved, "<u4")
        self._reserve_words(len(words))
        packed, start = self.packed, self.packed.used_count[0]
        packed.words[start : start + len(words)], packed.used_count[0] = words, start + len(words)
        packed.starts[index], packed.layouts[index] = start, _register_layout(*layout)
        return index

    def save(self, indexes: NDArray[np.intp]) -> list[memoryview]:
        """Return the packed tracks at `indexes`, as views that are valid until the next change."""
        starts, data = WORD_BYTES * self.packed.starts[indexes], self.packed.words.data.cast("B")
        ends = starts + WORD_BYTES * _word_counts[self.packed.layouts[indexes]]
        return [data[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]

    def read_headers(self, indexes: NDArray[np.intp]) -> Records:
        """Return the `HEADER` of each track at `indexes`."""
        word_indexes = self.packed.starts[indexes, None] + np.arange(HEADER_WORD_COUNT)
        headers: Records = self.packed.words[word_indexes].view(HEADER)[:, 0]
        return headers

    def read_fields(self, indexes: NDArray[np.intp], dtype: np.dtype[np.void]) -> Records:
        """Return the tracks at `indexes` as `dtype`, which has some fields of `TRACK` and no padding."""
        gathered = gather_bytes(self.packed, indexes, _find_byte_indexes(dtype), np.empty(1, TRACK))
        return gathered.view(dtype)[:, 0]

    def read_track(self, index: int) -> Records:
        """Return a copy of the track at `index`, as an array of one `TRACK`."""
        track = np.empty(1, TRACK)
        unpack_track(self.packed, index, track)
        return track

    def write_track(self, index: int, track: Records) -> None:
        """Store `track`, an array of one `TRACK`, at `index`."""
        engine_count, channel_count, has_bundle = np.unravel_index(select_layout(track[0]), LAYOUT_SHAPE)
        layout = _register_layout(int(engine_count), int(channel_count), bool(has_bundle))
        self._reserve_words(_word_counts[layout])
        pack_track(self.packed, index, track)

    def _reserve_words(self, word_count: int) -> None:
        """Unless `word_count` words are free, compact the tracks into an array of twice their size."""
        old = self.packed
        if old.used_count[0] + word_count <= len(old.words):
            return
        indexes = np.flatnonzero(old.starts)
        counts = _word_counts[old.layouts[indexes]]
        used_count = self._empty_word_count + int(counts.sum())
        words = np.zeros(2 * used_count + MIN_FREE_WORD_COUNT, np.uint32)
        starts = used_count - counts.cumsum()
        for start, old_start, count in zip(
            starts.tolist(), old.starts[indexes].tolist(), counts.tolist(), strict=True
        ):
            words[start : start + count] = old.words[old_start : old_start + count]
        old.starts[indexes], old.used_count[0] = starts, used_count
        self.packed = old._replace(words=words)
