"""Kernels that expand a packed track into a `TRACK` record, and pack it again.

A `TRACK` has room for four engines and eight channels. A packed track has only the 32-bit words that its
engines and channels use, which for a twin with three channels is a seventh. It is also the saved form.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from enginewatch.models.compiled import Record, Records, kernel
from enginewatch.models.physics.gas_path import MAX_CHANNELS
from enginewatch.processors.schema.messages import MAX_ENGINES
from enginewatch.processors.trend.state import HEADER, TRACK

WORD_BYTES = 4
MAX_WORD_COUNT, HEADER_WORD_COUNT = TRACK.itemsize // WORD_BYTES, HEADER.itemsize // WORD_BYTES
# A layout is an index into this shape: the arguments of `make_track_dtype`.
LAYOUT_SHAPE = (MAX_ENGINES + 1, MAX_CHANNELS + 1, 2)


class PackedTracks(NamedTuple):
    words: NDArray[np.uint32]  # all tracks, with gaps where one has been moved or released
    used_count: NDArray[np.intp]  # its one element is the index of the first free word
    starts: NDArray[np.intp]  # indexed by track: its first word; 0 for a new track, which is all zeros
    layouts: NDArray[np.intp]  # indexed by track
    word_counts: NDArray[np.intp]  # indexed by layout; 0 until its `word_indexes` are filled
    word_indexes: NDArray[np.uint16]  # indexed by layout: the index in a `TRACK` of each packed word


@kernel
def select_layout(track: Record) -> int:
    """Return the smallest layout that holds `track`."""
    has_bundle = track.model_id != 0
    for channel in range(MAX_CHANNELS):
        has_bundle &= track.learned.report_count[channel] == 0
    return int((track.engine_count * LAYOUT_SHAPE[1] + track.channel_count) * LAYOUT_SHAPE[2] + has_bundle)


@kernel
def unpack_track(tracks: PackedTracks, index: int, target: Records) -> None:
    """Write the track at `index` of `tracks` to `target`, an array of one `TRACK`."""
    target_words, layout = target.view(np.uint32), tracks.layouts[index]
    words, word_indexes = tracks.words[tracks.starts[index] :], tracks.word_indexes[layout]
    for i in range(MAX_WORD_COUNT):
        target_words[i] = 0
    for i in range(np.uintp(tracks.word_counts[layout])):
        target_words[word_indexes[i]] = words[i]


@kernel
def pack_track(tracks: PackedTracks, index: int, source: Records) -> bool:
    """Store `source`, an array of one `TRACK`, at `index` of `tracks`.

    Return False, and store nothing, if its layout has no `word_indexes` yet or `tracks` is full.
    """
    source_words, layout = source.view(np.uint32), select_layout(source[0])
    word_count = tracks.word_counts[layout]
    if layout != tracks.layouts[index] or not tracks.starts[index]:
        if not 0 < word_count <= len(tracks.words) - tracks.used_count[0]:
            return False
        tracks.starts[index], tracks.layouts[index] = tracks.used_count[0], layout
        tracks.used_count[0] += word_count
    words, word_indexes = tracks.words[tracks.starts[index] :], tracks.word_indexes[layout]
    for i in range(np.uintp(word_count)):
        words[i] = source_words[word_indexes[i]]
    return True


@kernel
def read_time_s(tracks: PackedTracks, index: int) -> float:
    """Return the `time_s` of the track at `index` of `tracks`, which is its first two words."""
    start = tracks.starts[index]
    bits = np.uint64(tracks.words[start]) | np.uint64(tracks.words[start + 1]) << np.uint64(32)
    return float(np.uint64(bits).view(np.float64))


@kernel
def gather_bytes(
    tracks: PackedTracks, indexes: NDArray[np.intp], byte_indexes: NDArray[np.intp], scratch: Records
) -> NDArray[np.uint8]:
    """Return the bytes at `byte_indexes` of each `TRACK` at `indexes`. `scratch` is an array of one."""
    gathered, track_bytes = np.empty((len(indexes), len(byte_indexes)), np.uint8), scratch.view(np.uint8)
    for n in range(len(indexes)):
        unpack_track(tracks, indexes[n], scratch)
        for i in range(len(byte_indexes)):
            gathered[n, i] = track_bytes[byte_indexes[i]]
    return gathered
