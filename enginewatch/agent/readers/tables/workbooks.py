"""Reads worksheets in bounded memory.

calamine allocates every cell between a sheet's first and last one, so one stray cell can require gigabytes.
Each worksheet of an XLSX file is therefore passed to it in slices of rows.
"""

import posixpath
import re
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from io import BytesIO
from itertools import chain
from pathlib import Path
from typing import IO, Any
from xml.etree import ElementTree
from zipfile import BadZipFile, ZipFile, is_zipfile

from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum

from enginewatch.agent.readers.tables.spool import Spool
from enginewatch.errors import UserError
from enginewatch.processors.schema.input_limits import MAX_WORKBOOK_BYTES

WORKBOOK_PART, RELATIONSHIPS_PART = "xl/workbook.xml", "xl/_rels/workbook.xml.rels"
SHARED_PART = re.compile(r"_rels/\.rels|xl/(workbook|styles|sharedstrings)\.xml|xl/_rels/.*", re.IGNORECASE)
MIN_SLICE_BYTES = 2 * 1024 * 1024
MAX_SLICE_CELL_COUNT = 1_000_000
MAX_REFERENCE_LENGTH = 12
ASSUMED_COLUMN_COUNT = 256  # if cells have no references
ROW_END = re.compile(rb"</(?:\w+:)?row\s*>")
DATA_TAG = re.compile(rb"<(/?)(?:\w+:)?sheetData\s*>")
COLUMN_REFERENCE = re.compile(rb"""r=["']([A-Za-z]+)[0-9]""")
CELL_ROW_REFERENCE = re.compile(rb"""r=["'][A-Za-z]+([0-9]+)""")
ROW_REFERENCE = re.compile(rb"""r=["']([0-9]+)""")
READ_ERRORS = (CalamineError, BadZipFile, ElementTree.ParseError, KeyError, EOFError, zlib.error)

Rows = list[tuple[int, list[Any]]]
RowSource = Callable[[], Iterator[tuple[int, list[Any]]]]


def read_worksheets(path: Path, selected_name: str | None) -> dict[str, RowSource]:
    """Return the numbered non-empty rows of each worksheet in `path` that has any, or of `selected_name`."""
    try:
        with path.open("rb") as file:
            if not is_zipfile(file):
                return _spool_sheets(_read_whole_workbook(file), selected_name)
            with ZipFile(file) as archive:
                if sum(member.file_size for member in archive.infolist()) > MAX_WORKBOOK_BYTES:
                    raise UserError(
                        f"the workbook decompresses to over {MAX_WORKBOOK_BYTES >> 20} MiB. Save it as CSV"
                    )
                is_xlsx = WORKBOOK_PART in archive.namelist()
                sheets = _read_sliced_workbook(archive) if is_xlsx else _read_whole_workbook(file)
                return _spool_sheets(sheets, selected_name)
    except READ_ERRORS as error:
        raise UserError(f"the file is not a readable workbook: {error}") from error


def _spool_sheets(sheets: dict[str, Iterator[Rows]], selected_name: str | None) -> dict[str, RowSource]:
    if selected_name and selected_name not in sheets:
        raise UserError(f"the workbook has no sheet {selected_name!r}, only {', '.join(sheets)}")
    spool = Spool()  # a table is read several times
    offsets_by_name = {
        name: list(map(spool.add_item, filter(None, sheets[name])))
        for name in ([selected_name] if selected_name else sheets)
    }
    return {name: partial(_load_rows, spool, offsets) for name, offsets in offsets_by_name.items() if offsets}


def _load_rows(spool: Spool, offsets: list[int]) -> Iterator[tuple[int, list[Any]]]:
    return chain.from_iterable(map(spool.load_item, offsets))


def _read_whole_workbook(file: IO[bytes]) -> dict[str, Iterator[Rows]]:
    """Read a workbook in a format other than XLSX, such as XLS."""
    file.seek(0)
    workbook = CalamineWorkbook.from_filelike(file)

    def read_sheet(name: str) -> Iterator[Rows]:
        yield _list_rows(workbook, name, 0)

    return {
        sheet.name: read_sheet(sheet.name)
        for sheet in workbook.sheets_metadata
        if sheet.typ == SheetTypeEnum.WorkSheet
    }


def _list_rows(workbook: CalamineWorkbook, name: str, row_offset: int) -> Rows:
    sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
    first_row, first_column = sheet.start or (0, 0)
    rows = enumerate(sheet.to_python(), row_offset + first_row + 1)
    return [(number, [""] * first_column + row) for number, row in rows if row.count("") < len(row)]


def _read_sliced_workbook(archive: ZipFile) -> dict[str, Iterator[Rows]]:
    shared_parts = {name: archive.read(name) for name in archive.namelist() if SHARED_PART.fullmatch(name)}
    targets = {
        relationship.get("Id"): posixpath.join("/xl", relationship.get("Target", ""))
        for relationship in ElementTree.fromstring(archive.read(RELATIONSHIPS_PART))
        if relationship.get("Type", "").endswith("/worksheet")
    }
    return {
        sheet.get("name", ""): _read_slices(archive, sheet.get("name", ""), targets[value][1:], shared_parts)
        for sheet in ElementTree.fromstring(archive.read(WORKBOOK_PART)).iterfind("{*}sheets/{*}sheet")
        for key, value in sheet.items()
        if key.endswith("}id") and value in targets
    }


def _read_slices(archive: ZipFile, name: str, part: str, shared_parts: dict[str, bytes]) -> Iterator[Rows]:
    # Each slice parses the shared strings again, so a smaller slice would take quadratic time.
    slice_bytes = max(MIN_SLICE_BYTES, sum(map(len, shared_parts.values())))
    row_count = 0
    with archive.open(part) as stream:
        for block in _read_row_blocks(stream, slice_bytes):
            for xml in _split_sparse_block(block):
                buffer = BytesIO()
                with ZipFile(buffer, "w") as copy:
                    for part_name, content in shared_parts.items():
                        copy.writestr(part_name, content)
                    copy.writestr(part, b"<worksheet><sheetData>%b</sheetData></worksheet>" % xml)
                buffer.seek(0)
                is_numbered = bool(CELL_ROW_REFERENCE.search(xml) or ROW_REFERENCE.search(xml))
                yield _list_rows(
                    CalamineWorkbook.from_filelike(buffer), name, 0 if is_numbered else row_count
                )
                row_count += 0 if is_numbered else len(ROW_END.findall(xml))


def _read_row_blocks(stream: IO[bytes], block_bytes: int) -> Iterator[bytes]:
    """Yield the content of the `sheetData` element in `stream`, in blocks of whole rows."""
    pending, is_started = b"", False
    while data := stream.read(max(block_bytes, len(pending))):
        pending += data
        if not is_started and (tag := DATA_TAG.search(pending)):
            pending, is_started = pending[tag.end() :], True
        if not is_started:
            continue
        if b"sheetData" in pending and (tag := DATA_TAG.search(pending)):
            yield pending[: tag.start()]
            return
        if row_end := ROW_END.search(pending, len(pending) * 9 // 10):
            yield pending[: row_end.end()]
            pending = pending[row_end.end() :]
    if is_started:
        raise EOFError("a worksheet is truncated")


def _split_sparse_block(xml: bytes) -> Iterator[bytes]:
    """Yield the rows in `xml` in slices that each span at most `MAX_SLICE_CELL_COUNT` cells."""
    references = set(CELL_ROW_REFERENCE.findall(xml) or ROW_REFERENCE.findall(xml))
    row_numbers = [int(reference[:MAX_REFERENCE_LENGTH]) for reference in references] or [0]
    width = max(map(_parse_column_letters, set(COLUMN_REFERENCE.findall(xml))), default=ASSUMED_COLUMN_COUNT)
    if (max(row_numbers) - min(row_numbers) + 1) * width <= MAX_SLICE_CELL_COUNT:
        yield xml
        return
    row_ends = [match.end() for match in ROW_END.finditer(xml)]
    if len(row_ends) > 1:
        middle = row_ends[len(row_ends) // 2 - 1]
        yield from _split_sparse_block(xml[:middle])
        yield from _split_sparse_block(xml[middle:])
    elif COLUMN_REFERENCE.search(xml):
        raise UserError("a row of the workbook has invalid cell references. Save it as CSV")
    else:
        yield xml


def _parse_column_letters(letters: bytes) -> int:
    """Return the 1-based number of the column `letters`.

    >>> _parse_column_letters(b"XFD")
    16384
    """
    digits = reversed(letters[:MAX_REFERENCE_LENGTH].upper())
    return sum((digit - ord("A") + 1) * 26**power for power, digit in enumerate(digits))
