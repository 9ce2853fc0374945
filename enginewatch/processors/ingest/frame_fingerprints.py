"""Fingerprints of frames, which identify a repeat."""

import zlib
from collections.abc import Sequence

import msgspec
import numpy as np
from numpy.typing import NDArray

from enginewatch.processors.ingest.sample_arrays import JSON_ENCODER
from enginewatch.processors.schema.messages import Frame

_encode = msgspec.msgpack.Encoder().encode
_decode_frame = msgspec.json.Decoder(Frame).decode


def compute_fingerprints(frames: Sequence[Frame], checksums: NDArray[np.uint64]) -> list[bytes]:
    """Return the fingerprint of each of `frames`. `checksums` has a row for each, computed from its arrays.

    A fingerprint is the same whether the samples arrived as JSON or as arrays.
    """
    headers = ((frame.time, frame.rate_hz, [engine.serial for engine in frame.engines]) for frame in frames)
    return [
        zlib.crc32(row, zlib.crc32(_encode(header))).to_bytes(4)
        for header, row in zip(headers, checksums, strict=True)
    ]


def compute_format_1_fingerprint(frame: Frame) -> bytes:
    """Return the fingerprint that a state migrated from format 1 has of `frame`."""
    return zlib.crc32(_encode(_decode_frame(JSON_ENCODER.encode(frame)))).to_bytes(4)
