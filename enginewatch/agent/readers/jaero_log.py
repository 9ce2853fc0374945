"""Converts JAERO's text log (output formats 2 and 3) to its JSON envelope."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from enginewatch.agent.readers.chunks import NumberedLine, encode_unreadable_row
from enginewatch.agent.readers.text_records import read_records

HEADING = re.compile(
    r"(\d\d):(\d\d):(\d\d) (\d\d)-(\d\d)-(\d\d) (?:UTC )?AES:(?P<address>\w+) GES:\w+"
    r"(?: \S (?P<tail>[.\w-]+) . (?P<label>..) (?P<block_id>\S)(?P<rest>.*))?",
    re.ASCII,
)
FLIGHT = re.compile(r" flight (\S+)\s*$", re.IGNORECASE)
CONTINUATION_MARK = " ...more to come... "
LINE_END_MARK = "●"  # format 2 writes a message on one line


def read_log(path: Path) -> Iterator[NumberedLine]:
    """Yield an envelope, or an unreadable-row message, for each entry of the log at `path`."""
    # Format 3 indents the text below its heading.
    for line_number, record in read_records(path, lambda line, _: not line[0].isspace()):
        try:
            yield line_number, msgspec.json.encode(_parse_entry(record))
        except ValueError as error:
            yield line_number, encode_unreadable_row(f"Not an entry of a JAERO log: {error}", record)


def _parse_entry(record: str) -> dict[str, object]:
    heading = HEADING.match(record)
    if heading is None:
        raise ValueError("expected a heading such as 14:31:00 09-06-25 UTC AES:000001 GES:90")
    hour, minute, second, day, month, year = map(int, heading.groups()[:6])
    time = datetime(2000 + year, month, day, hour, minute, second, tzinfo=UTC)
    rest = heading["rest"] or ""
    # A blank line separates the text from JAERO's own decoding of it.
    text = record.partition("\n")[2].lstrip("\n").partition("\n\n")[0].rstrip("\n").removeprefix("\t")
    flight = FLIGHT.search(rest) if text else None
    return {
        "TIME": time.timestamp(),
        "AESID": heading["address"],
        "REG": heading["tail"],
        "LABEL": heading["label"],
        "BI": heading["block_id"],
        "FLIGHT": flight and flight[1],
        "MESSAGE": text or rest[1:].removesuffix(CONTINUATION_MARK).replace(LINE_END_MARK, "\n"),
    }
