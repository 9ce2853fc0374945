"""Splits the text of a report into lines and fields.

The A320 family ends a line with `/` and prefixes its first field with a two-character tag. The A330 and A340
end a line with CR LF and put a comma after the tag, or omit the tags. An unterminated line is ignored,
because its last number may be truncated.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

MAX_HEADER_OFFSET = 80  # an address may precede the header
SLASH_HEADERS = (
    re.compile(r"A(?P<report>\d\d)/(?P<type>A3\d\d)(?P=report),[^/]*/", re.ASCII),
    re.compile(r"(?P<type>A3\d\d),[^/]*/[\r\n]*REP0?(?P<report>\d\d\d?),[^/]*/", re.ASCII),
)
LINE_HEADER = re.compile(r"R(?P<report>\d\d)/(?P<type>A3\d\d)(?P=report),[^\n]*\n", re.ASCII)
FIRST_TAG = "C1,"

Lines = dict[str, list[str]]


class SplitReport(NamedTuple):
    aircraft_type: str | None
    report: str | None
    rows: list[list[str]]  # the fields of each complete line after the header
    tagged: bool  # whether each row starts with its tag

    def index_by_tag(self, order: Sequence[str]) -> Lines:
        """Return the fields keyed by tag, ignoring repeated tags. Untagged lines are keyed by `order`."""
        if self.tagged:
            return {row[0]: row[1:] for row in reversed(self.rows)}
        return dict(zip(order, self.rows, strict=False))


def split_airbus_report(text: str) -> SplitReport | None:
    """Split `text` into lines and fields, or return None if it has no Airbus header.

    >>> split_airbus_report("A01/A32001,1,1/N10801,0802/N207").index_by_tag(())
    {'N1': ['0801', '0802']}
    """
    for pattern in SLASH_HEADERS:
        if header := _find_header(pattern, text):
            lines = text[header.end() :].replace("\r", "").replace("\n", "").split("/")[:-1]
            rows = [[line[:2], *line[2:].removesuffix(",").split(",")] for line in lines]
            return SplitReport(header["type"], header["report"], rows, tagged=True)
    if header := _find_header(LINE_HEADER, text):
        body = text[header.end() :]
        return SplitReport(
            header["type"], header["report"], _split_rows(body), tagged=body.startswith(FIRST_TAG)
        )
    return None


def split_custom_report(text: str, header: str) -> SplitReport | None:
    """Split `text` into comma-separated lines, or return None unless it starts with the regex `header`."""
    return SplitReport(None, None, _split_rows(text), tagged=False) if re.match(header, text) else None


def _find_header(pattern: re.Pattern[str], text: str) -> re.Match[str] | None:
    header = pattern.search(text, 0, 2 * MAX_HEADER_OFFSET)
    return header if header and header.start() < MAX_HEADER_OFFSET else None


def _split_rows(body: str) -> list[list[str]]:
    *lines, remainder = body.split("\n")
    if remainder.rstrip().endswith(":"):  # the report terminator, whose line ending a provider has trimmed
        lines.append(remainder)
    return [line.rstrip("\r :").split(",") for line in lines]
