"""Reads JSON Lines messages in bounded memory."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from itertools import chain

import msgspec

from enginewatch.agent.readers.chunks import CHUNK_LINES, Chunk, NumberedLine, build_chunks
from enginewatch.agent.readers.frames import MAX_UNCHECKED_LINE_BYTES, split_oversized_frame
from enginewatch.processors.ingest.notation import replace_nan
from enginewatch.processors.ingest.validation import JSON_ERRORS
from enginewatch.processors.schema.input_limits import MAX_LINE_BYTES, MAX_MESSAGE_BYTES

# A lone bracket or a list of objects is not a message, so it starts a multi-line JSON document.
DOCUMENT_START = re.compile(rb"\s*(\[\s*\{|[\[{][ \t]*\r?\n)")
decode_list = msgspec.json.Decoder(list[msgspec.Raw]).decode


def read_json(source: str, blocks: Iterator[bytes]) -> Iterator[Chunk]:
    """Yield the messages in the byte `blocks` of `source`: JSON Lines, or one JSON object or array."""
    head = next(blocks, b"").removeprefix(BOM_UTF8)
    if DOCUMENT_START.match(head):
        document = bytearray(head)
        while len(document) <= MAX_LINE_BYTES and (block := next(blocks, None)) is not None:
            document += block
        head = bytes(document)
        if (messages := _split_document(head)) is not None:
            return build_chunks(source, _enumerate_messages(messages, 1))
    return _read_lines(source, chain([head], blocks))


def _split_document(document: bytes) -> list[bytes] | None:
    document = replace_nan(document)
    try:
        raws = decode_list(document) if document.lstrip().startswith(b"[") else [document]
        return [msgspec.json.format(raw, indent=-1) for raw in map(bytes, raws)]
    except (*JSON_ERRORS, RecursionError):
        return None


def _read_lines(source: str, blocks: Iterable[bytes]) -> Iterator[Chunk]:
    """Yield a chunk as soon as a block completes a line, so that a slow pipe adds no latency."""
    first_line_number = 1
    for lines in _split_lines(blocks):
        is_within_limits = len(lines) <= CHUNK_LINES and max(map(len, lines)) <= MAX_UNCHECKED_LINE_BYTES
        if is_within_limits and all(map(bytes.strip, lines)):
            yield Chunk(source, range(first_line_number, first_line_number + len(lines)), lines)
        else:
            yield from build_chunks(source, _enumerate_messages(lines, first_line_number))
        first_line_number += len(lines)


def _split_lines(blocks: Iterable[bytes]) -> Iterator[list[bytes]]:
    partial_line = bytearray()
    for block in blocks:
        lines = block.split(b"\n")
        if len(partial_line) <= MAX_LINE_BYTES:
            partial_line += lines[0]
        if len(lines) > 1:
            lines[0] = _truncate_line(partial_line)
            partial_line = bytearray(lines.pop())
            yield lines
    if partial_line:
        yield [_truncate_line(partial_line)]


def _truncate_line(line: bytearray) -> bytes:
    return bytes(line if len(line) <= MAX_LINE_BYTES else line[: MAX_MESSAGE_BYTES + 1])


def _enumerate_messages(lines: list[bytes], first_line_number: int) -> Iterator[NumberedLine]:
    for line_number, line in enumerate(lines, first_line_number):
        if line.strip():
            for message in split_oversized_frame(line):
                yield line_number, message
