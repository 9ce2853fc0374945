"""Splits frames that exceed the size or sample limit."""

from collections.abc import Iterator
from datetime import timedelta

import msgspec
from msgspec.structs import asdict, replace

from enginewatch.processors.ingest.notation import normalize_line
from enginewatch.processors.ingest.validation import JSON_ERRORS, decode_frame
from enginewatch.processors.schema.input_limits import MAX_FRAME_SAMPLES, MAX_MESSAGE_BYTES
from enginewatch.processors.schema.messages import Frame, FrameEngine, count_frame_samples, list_sample_arrays

# At 25 bytes per number, a frame of this length with all channels of four engines is within the size limit.
SAFE_FRAME_SAMPLES = 300
MAX_UNCHECKED_LINE_BYTES = 2 * MAX_FRAME_SAMPLES


def compute_frame_length(rate_hz: float) -> int:
    """Return the sample count of a frame at `rate_hz`: one minute, up to `SAFE_FRAME_SAMPLES`."""
    return max(1, min(round(60 * rate_hz), SAFE_FRAME_SAMPLES))


def split_oversized_frame(line: bytes) -> list[bytes]:
    """Return `line` as several frames if it is a valid frame that is too long, or else as the only item.

    Any other oversized line is truncated to one byte over the size limit, so that intake rejects it.
    """
    is_oversized = len(line) > MAX_MESSAGE_BYTES or (
        line.count(b",") >= MAX_FRAME_SAMPLES
        and any(array.count(b",") >= MAX_FRAME_SAMPLES for array in line.split(b"["))
    )
    if is_oversized:
        try:
            frame = decode_frame(normalize_line(line))
            if len(lengths := set(map(len, list_sample_arrays(frame)))) == 1 and (
                sample_count := lengths.pop()
            ):
                return [msgspec.json.encode(segment) for segment in _split_frame(frame, sample_count)]
        except (*JSON_ERRORS, RecursionError, OverflowError):
            pass  # intake rejects the line and reports the reason
    return [line[: MAX_MESSAGE_BYTES + 1]]


def slice_frame(frame: Frame, start: int, stop: int) -> Frame:
    """Return the samples of `frame` from index `start` up to `stop`, as a frame with its own time."""
    segment = _slice_arrays(frame, start, stop)
    segment.time += timedelta(seconds=start / frame.rate_hz)
    segment.engines = [_slice_arrays(engine, start, stop) for engine in frame.engines]
    return segment


def upsample_frame(frame: Frame, rate_hz: float) -> Iterator[Frame]:
    """Yield `frame` at the higher `rate_hz`, with each reading at its nearest sample and None between."""
    ratio = rate_hz / frame.rate_hz
    step = max(1, int(SAFE_FRAME_SAMPLES / ratio))
    for start in range(0, count_frame_samples(frame), step):
        segment = slice_frame(frame, start, start + step)
        segment.rate_hz = rate_hz
        for part in (segment, *segment.engines):
            for name, values in asdict(part).items():
                if isinstance(values, list) and name != "engines":
                    spaced_values = [None] * min(round(len(values) * ratio), SAFE_FRAME_SAMPLES)
                    for index, value in enumerate(values):
                        spaced_values[round(index * ratio)] = value
                    setattr(part, name, spaced_values)
        yield segment


def _split_frame(frame: Frame, sample_count: int) -> Iterator[Frame]:
    for start in range(0, sample_count, SAFE_FRAME_SAMPLES):
        yield slice_frame(frame, start, start + SAFE_FRAME_SAMPLES)


def _slice_arrays[Part: (Frame, FrameEngine)](part: Part, start: int, stop: int) -> Part:
    arrays = {name: value for name, value in asdict(part).items() if isinstance(value, list)}
    return replace(part, **{name: array[start:stop] for name, array in arrays.items()})
