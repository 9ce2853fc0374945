"""Decodes a JSON frame's samples into arrays, without a Python object for each."""

from contextlib import suppress
from typing import Any

import msgspec
import numpy as np
import simdjson
from msgspec import inspect
from msgspec.structs import replace

from enginewatch.processors.schema.messages import Frame, FrameEngine

# Below this size, the cost of each array exceeds the gain.
MIN_ARRAY_FRAME_BYTES = 4096
LIST_FIELDS = frozenset({"oat_c", "ias_kt"})  # validation derives air data from these as lists


def _list_sample_fields(struct_type: type[msgspec.Struct]) -> frozenset[str]:
    """Return the fields of `struct_type` that may be a list of numbers."""
    struct: Any = inspect.type_info(struct_type)
    names = frozenset(
        field.name
        for field in struct.fields
        for member in getattr(field.type, "types", ())
        if isinstance(member, inspect.ListType)
        and inspect.FloatType in map(type, getattr(member.item_type, "types", ()))
    )
    return names - LIST_FIELDS


AIRCRAFT_SAMPLE_FIELDS, ENGINE_SAMPLE_FIELDS = _list_sample_fields(Frame), _list_sample_fields(FrameEngine)


def decode_array_frame(raw: bytes) -> tuple[Frame, int] | None:
    """Return the frame `raw` and its sample count. Each of its arrays that has only numbers is a NumPy array.

    The result is None if `raw` needs the general decoder, which also describes any error.
    """
    with suppress(ValueError, TypeError, KeyError, AttributeError, RuntimeError):  # not a frame's structure
        document: Any = simdjson.Parser().parse(raw)
        lengths: list[int] = []
        engine_parts = [
            _split_fields(engine, ENGINE_SAMPLE_FIELDS, lengths) for engine in document["engines"]
        ]
        fields, arrays = _split_fields(document, AIRCRAFT_SAMPLE_FIELDS, lengths)
        frame = msgspec.convert(fields | {"engines": [each for each, _ in engine_parts]}, Frame)
        engines = [
            replace(engine, **each) for engine, (_, each) in zip(frame.engines, engine_parts, strict=True)
        ]
        # simdjson flattens a nested array, so the brackets show whether the message has any other structure.
        is_flat = raw.count(b"[") == len(lengths) + 1 and raw.count(b"{") == len(engines) + 1
        has_samples = len(set(lengths)) == 1 and lengths[0] > 0 and engines[0].egt_c is not None
        if is_flat and has_samples and not frame.filled:
            return replace(frame, engines=engines, **arrays), lengths[0]
    return None


def _split_fields(
    part: Any, sample_fields: frozenset[str], lengths: list[int]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the fields of the JSON object `part` that need validation, and its arrays of numbers.

    The length of each of `sample_fields` that is an array is appended to `lengths`.
    """
    fields, arrays, names = {}, {}, list(part.keys())
    if len(set(names)) < len(names):
        raise ValueError("of duplicate keys, simdjson reads the first and msgspec the last")
    for name in names:
        if type(value := part[name]) is not simdjson.Array:
            fields[name] = value
        elif name in sample_fields:
            lengths.append(len(value))
            try:
                arrays[name] = np.frombuffer(value.as_buffer(of_type="d"))
            except TypeError:  # the array has a null, a Boolean or a text
                fields[name] = value.as_list()
    return fields, arrays
