"""The output type of all readers: batches of input messages that are not yet validated."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from operator import itemgetter

import msgspec

from enginewatch.processors.ingest.sample_arrays import Line
from enginewatch.processors.ingest.validation import UNREADABLE_KEY
from enginewatch.processors.schema.input_limits import MAX_REJECT_BYTES

CHUNK_LINES = 4096
CHUNK_BYTES = 384 * 1024

NumberedLine = tuple[int, Line]


@dataclass(frozen=True, slots=True)
class Chunk:
    """A batch of unvalidated messages, with their source locations."""

    source: str
    line_numbers: Sequence[int]  # the 1-based source line or row of each message
    lines: Sequence[Line]
    # The source of each message, if files were merged. `source` is then the first message's source.
    sources: Sequence[str] = ()

    def encode_lines(self) -> list[bytes]:
        """Return `lines` as JSON."""
        return list(map(bytes, self.lines))

    def get_location(self, index: int) -> str:
        """Return `file:line` of the message at `index`."""
        return f"{self.sources[index] if self.sources else self.source}:{self.line_numbers[index]}"


def encode_unreadable_row(reason: str, content: object) -> bytes:
    """Return a message that intake rejects with `reason`, quoting the row's `content`."""
    return msgspec.json.encode({UNREADABLE_KEY: reason, "row": str(content)[:MAX_REJECT_BYTES]})


def build_chunks(source: str, numbered_lines: Iterable[NumberedLine]) -> Iterator[Chunk]:
    """Yield the `numbered_lines` of `source` as chunks of bounded size."""
    for batch in batch_by_size(numbered_lines, itemgetter(1)):
        yield Chunk(source, [number for number, _ in batch], [line for _, line in batch])


def batch_by_size[Item](items: Iterable[Item], get_line: Callable[[Item], Line]) -> Iterator[list[Item]]:
    """Yield `items` in lists of one chunk's size. `get_line` returns an item's message."""
    batch: list[Item] = []
    size_bytes = 0
    for item in items:
        batch.append(item)
        size_bytes += len(get_line(item))
        if size_bytes >= CHUNK_BYTES or len(batch) >= CHUNK_LINES:
            yield batch
            batch, size_bytes = [], 0
    if batch:
        yield batch
