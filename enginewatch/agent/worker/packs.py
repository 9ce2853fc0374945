"""The records of the by-aircraft topic. Each contains many messages, to amortize per-record overhead."""

from collections.abc import Iterable, Iterator

import msgspec
from msgspec import Raw, Struct

from enginewatch.errors import UserError

PACK_FORMAT = 1
TARGET_PACK_BYTES = 200_000  # the total size of the messages in one pack
STEP_BYTES = 400_000  # the objects that the monitor creates for this much input fit in the CPU cache

# Input offset, receipt time in Unix seconds, resolved aircraft name, and unmodified JSON.
PackedMessage = tuple[int, float, str, bytes]


class Envelope(Struct, array_like=True):
    format: int
    body: Raw


class Pack(Struct, array_like=True, gc=False):
    partition: int  # the input topic partition from which `messages` were read
    messages: list[PackedMessage]


_encode = msgspec.msgpack.Encoder().encode
_decode_envelope = msgspec.msgpack.Decoder(Envelope).decode
_decode_pack = msgspec.msgpack.Decoder(Pack).decode


def encode_packs(partition: int, messages: list[PackedMessage]) -> Iterator[bytes]:
    """Yield record values of about `TARGET_PACK_BYTES` that contain `messages` of the input `partition`."""
    start_index = size_bytes = 0
    for end_index, message in enumerate(messages, 1):
        size_bytes += len(message[-1])
        if size_bytes >= TARGET_PACK_BYTES or end_index == len(messages):
            yield _encode((PACK_FORMAT, Pack(partition, messages[start_index:end_index])))
            start_index, size_bytes = end_index, 0


def decode_pack(value: bytes) -> Pack:
    """Decode `value`. Raise `msgspec.DecodeError` or ValueError if `encode_packs` did not produce it."""
    envelope = _decode_envelope(value)
    if envelope.format > PACK_FORMAT:
        raise UserError(
            f"A newer enginewatch has written to the by-aircraft topic (format {envelope.format}; this one "
            f"reads up to {PACK_FORMAT}). Upgrade this worker"
        )
    return _decode_pack(envelope.body)


def group_messages(packs: Iterable[Pack]) -> Iterator[tuple[list[int], list[PackedMessage]]]:
    """Yield the messages of `packs` in groups of about STEP_BYTES, with each one's input partition."""
    partitions: list[int] = []
    messages: list[PackedMessage] = []
    size_bytes = 0
    for pack in packs:
        messages += pack.messages
        partitions += [pack.partition] * len(pack.messages)
        size_bytes += sum([len(message[-1]) for message in pack.messages])
        if size_bytes >= STEP_BYTES:
            yield partitions, messages
            partitions, messages, size_bytes = [], [], 0
    if messages:
        yield partitions, messages
