"""Splits a text log into multi-line records, in bounded memory."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from enginewatch.processors.schema.input_limits import MAX_MESSAGE_BYTES


def read_records(path: Path, is_record_start: Callable[[str, str], bool]) -> Iterator[tuple[int, str]]:
    """Yield the first line number and the text of each non-blank record in `path`, with LF line ends.

    `is_record_start` receives a line and the previous non-blank line. A record is split at the message size
    limit. Undecodable bytes become U+FFFD, so that only their own record is affected.
    """
    lines: list[str] = []
    first_line_number, size, previous_line = 1, 0, ""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        for line_number, line in enumerate(iter(partial(file.readline, MAX_MESSAGE_BYTES), ""), 1):
            is_blank = line.isspace()
            if size >= MAX_MESSAGE_BYTES or (lines and not is_blank and is_record_start(line, previous_line)):
                yield first_line_number, "".join(lines)
                lines, size = [], 0
            if not lines:
                first_line_number = line_number
            if lines or not is_blank:
                lines.append(line)
                size += len(line)
            if not is_blank:
                previous_line = line
    if lines:
        yield first_line_number, "".join(lines)
