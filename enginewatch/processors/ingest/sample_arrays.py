"""Frames whose samples are NumPy arrays, and the JSON encoding of such arrays.

A recording's samples stay in arrays from the reader to the output. A sample field of a `Frame` or of a
`FrameScore` is therefore either a list or a float array, in which NaN is a missing sample.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from itertools import chain, islice
from typing import Any

import msgspec
import numpy as np
import ssrjson
from msgspec.structs import replace
from numpy.typing import NDArray

from enginewatch.processors.schema.messages import Frame

SAMPLE_ARRAY_TYPES = (list, np.ndarray)
INFINITY = re.compile(rb"-?Infinity")

ssrjson.setup_numpy_types(np)


@lru_cache(maxsize=64)
def _encode_missing_samples(count: int) -> tuple[bytes, msgspec.Raw]:
    return np.full(count, np.nan).tobytes(), msgspec.Raw(msgspec.json.encode([None] * count))


def _encode_array(samples: NDArray[np.float64]) -> msgspec.Raw:
    """Encode `samples` without a Python object for each. As in msgspec, a non-finite value is `null`."""
    missing_bytes, missing_text = _encode_missing_samples(len(samples))
    if samples.tobytes() == missing_bytes:  # most arrays of an engine without a baseline
        return missing_text
    text = ssrjson.dumps_to_bytes(np.ascontiguousarray(samples)).replace(b"NaN", b"null")
    return msgspec.Raw(INFINITY.sub(b"null", text) if b"I" in text else text)


JSON_ENCODER = msgspec.json.Encoder(enc_hook=_encode_array)


@dataclass(slots=True, eq=False)
class PackedFrame:
    """A frame as one array, which a reader yields in place of a JSON line.

    `samples` has a row for each of `field_names`: first those of the aircraft, then those of each engine of
    `header`, each of which has `egt_c`. Like a line, it has a size in bytes and converts to `bytes`.
    """

    header: Frame  # a valid frame without samples, which all frames of a recording share
    field_names: tuple[tuple[str, ...], ...]
    time: datetime
    samples: NDArray[np.float64]

    def __len__(self) -> int:
        return self.samples.nbytes

    def __bytes__(self) -> bytes:
        return JSON_ENCODER.encode(self.unpack())

    def unpack(self) -> Frame:
        """Return a new frame, whose sample fields are views of `samples`."""
        rows = iter(self.samples)
        aircraft_fields, *engine_fields = (
            dict(zip(names, islice(rows, len(names)), strict=True)) for names in self.field_names
        )
        engines = [
            replace(engine, **fields)
            for engine, fields in zip(self.header.engines, engine_fields, strict=True)
        ]
        return replace(self.header, time=self.time, engines=engines, **aircraft_fields)


type Line = bytes | PackedFrame


def concatenate_samples(parts: Sequence[Any]) -> NDArray[np.float64]:
    """Return the lists or arrays `parts` as one array, with NaN for None."""
    if np.ndarray in map(type, parts):
        return np.concatenate([np.asarray(part, float) for part in parts])
    return np.fromiter(chain.from_iterable(parts), float, sum(map(len, parts)))


def number_samples(sample_counts: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return each sample's index within its frame, for consecutive frames with `sample_counts`.

    >>> number_samples(np.array([2, 0, 3])).tolist()
    [0, 1, 0, 1, 2]
    """
    return np.arange(sample_counts.sum()) - np.repeat(np.cumsum(sample_counts) - sample_counts, sample_counts)


def convert_to_list(value: Any) -> Any:
    """Return the sample field `value` as a list if it is an array, and otherwise unchanged."""
    return value.tolist() if type(value) is np.ndarray else value
