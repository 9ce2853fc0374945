"""The table of input file formats, and format detection."""

import re
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from enginewatch.agent.readers.chunks import NumberedLine
from enginewatch.agent.readers.context import ReaderContext
from enginewatch.agent.readers.mapping import TableMapping
lazy from enginewatch.agent.readers import dashlink, jaero_log, type_b
lazy from enginewatch.agent.readers.tables import reader as tables
lazy from enginewatch.agent.readers.tables import sheets

JSON_LINE = re.compile(rb"\A\s*\[\s*(\{|\Z)|^[ \t]*\{", re.MULTILINE)
SNIFF_BYTES = 4096


@dataclass(frozen=True, slots=True)
class FileFormat:
    """The detection rules and the converter of one file format."""

    # The converter yields the messages of a decompressed, seekable file. It is None for JSON, which is
    # streamed.
    convert_file: Callable[[Path, ReaderContext], Iterator[NumberedLine]] | None
    suffixes: tuple[str, ...]  # lower-case file suffixes, without ".gz"
    signatures: tuple[bytes, ...] = ()  # the possible first bytes of a file
    # Set if the messages are always in time order, so that a merge need not read them in advance.
    read_start_time: Callable[[Path, ReaderContext], datetime] | None = None
    text_pattern: bytes | None = None  # a regular expression that identifies a text file with any suffix
    open_sheets: Callable[[Path, TableMapping], list[sheets.Sheet]] | None = None  # set for tables


# The lambdas defer each reader's import until a file of that format is read.
FORMATS = {
    "json": FileFormat(None, (".json", ".jsonl", ".ndjson")),
    "csv": FileFormat(
        lambda path, context: tables.read_csv(path, context),
        (".csv", ".tsv"),
        open_sheets=lambda path, mapping: sheets.open_csv_sheets(path, mapping),
    ),
    "excel": FileFormat(
        lambda path, context: tables.read_excel(path, context),
        (".xlsx",),
        (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"),
        open_sheets=lambda path, mapping: sheets.open_excel_sheets(path, mapping),
    ),
    "parquet": FileFormat(
        lambda path, context: tables.read_parquet(path, context),
        (".parquet",),
        (b"PAR1",),
        open_sheets=lambda path, mapping: sheets.open_parquet_sheets(path, mapping),
    ),
    "jaero": FileFormat(
        lambda path, context: jaero_log.read_log(path),
        (),
        text_pattern=rb"(?m)^\d\d:\d\d:\d\d \d\d-\d\d-\d\d (UTC )?AES:",
    ),
    "type-b": FileFormat(
        lambda path, context: type_b.read_messages(path, context),
        (".rcv",),
        text_pattern=rb"(?m)^\W?Q[A-Z] [A-Z0-9]{7}.*\n(.*\n)?\.[A-Z0-9]{7}|^(FI .*/)?AN .*\n(.*\n){0,3}DT ",
    ),
    "dashlink": FileFormat(
        lambda path, context: dashlink.read_flight(path, context),
        (".mat",),
        (b"MATLAB",),
        read_start_time=lambda path, context: dashlink.read_start_time(path, context),
    ),
}


def detect_format(head: bytes, path: Path) -> FileFormat:
    """Return the format of the file at `path`, whose decompressed content starts with `head`.

    A signature takes precedence over the suffix, which may be wrong. Any other file is identified by its
    text, as CSV or JSON unless it matches a `text_pattern`.
    """
    for file_format in FORMATS.values():
        if head.startswith(file_format.signatures):
            return file_format
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    for file_format in FORMATS.values():
        if suffix in file_format.suffixes:
            return file_format
    sample = head[:SNIFF_BYTES].removeprefix(BOM_UTF8)
    for file_format in FORMATS.values():
        if file_format.text_pattern and re.search(file_format.text_pattern, sample):
            return file_format
    return FORMATS["csv" if re.search(rb"[,;\t|]", sample) and not JSON_LINE.search(sample) else "json"]
