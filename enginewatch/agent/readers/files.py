"""Expands a command's file arguments and reads the files as chunks of JSON messages."""

import gzip
import sys
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from datetime import datetime
from functools import partial
from io import BufferedReader
from itertools import chain
from pathlib import Path
from shutil import copyfileobj
from tempfile import TemporaryDirectory
from typing import cast

from enginewatch.agent.config.input import InputSettings
from enginewatch.agent.presentation.formatting import replace_unprintable
from enginewatch.agent.readers.chunks import CHUNK_BYTES, Chunk, build_chunks
from enginewatch.agent.readers.config_files import open_envelopes, open_fleet, open_mapping
from enginewatch.agent.readers.context import ReaderContext
from enginewatch.agent.readers.formats import FileFormat, detect_format
from enginewatch.agent.readers.json_lines import read_json
from enginewatch.agent.readers.mapping import TableMapping
from enginewatch.agent.readers.terminal import ProgressDisplay
from enginewatch.errors import UserError
from enginewatch.processors.ingest.validation import Intake
from enginewatch.processors.schema.fleet import Fleet
lazy from enginewatch.agent.readers.merging import InputFile, merge_files
lazy from enginewatch.agent.readers.tables.sheets import Sheet, open_csv_sheets

GZIP_MAGIC = b"\x1f\x8b"
GZIP_ERRORS = (EOFError, gzip.BadGzipFile, zlib.error)
STANDARD_INPUT = "-"


def read_chunks(
    paths: Iterable[Path | str],
    settings: InputSettings,
    errors: ReadErrors | None = None,
    output_directory: Path | None = None,
    on_note: Callable[[str], None] | None = None,
) -> Iterator[Chunk]:
    """Return the files and directories in `paths` as JSON input messages, merged by time.

    An unreadable file is added to `errors`; without `errors`, it raises a `UserError`. Directories are
    searched recursively, except for `output_directory` and the files that `settings` names. `on_note`
    receives the readers' notes, which otherwise go to standard error.
    """
    files = expand_paths(paths, (output_directory, settings.fleet, settings.mapping, settings.layouts))
    if errors:
        errors.file_count = len(set(files))
    mapping = open_mapping(settings)
    fleet = open_fleet(settings)
    intake = Intake(fleet, open_envelopes(settings))
    return _read_files(files, mapping, fleet, intake, errors, ProgressDisplay(on_note))


def _read_files(
    paths: list[Path],
    mapping: TableMapping,
    fleet: Fleet,
    intake: Intake,
    errors: ReadErrors | None,
    display: ProgressDisplay,
) -> Iterator[Chunk]:
    with closing(display), ExitStack() as stack:
        files, estimated_ends = [], dict[str, datetime]()
        for path in paths:
            source = "stdin" if str(path) == STANDARD_INPUT else str(path)
            context = ReaderContext(source, mapping, fleet, display, estimated_ends)
            if len(paths) == 1:
                yield from _read_file_or_report_error(path, context, errors)
                return
            with _report_errors(context, errors):
                if str(path) == STANDARD_INPUT or not path.is_file():  # merging needs a seekable file
                    with _open_binary(path) as pipe:
                        path = Path(stack.enter_context(TemporaryDirectory()), path.name)
                        with path.open("wb") as copy:
                            copyfileobj(pipe, copy)
                read_file = partial(_read_file_or_report_error, path, context, errors)
                file_format, start_s = _detect_file_format(path), None
                if file_format.read_start_time:
                    with _open_decompressed(path) as decompressed_path:
                        start_s = file_format.read_start_time(decompressed_path, context).timestamp()
                files.append(InputFile(file_format, read_file, start_s))
        yield from merge_files(files, fleet, intake)


@contextmanager
def _report_errors(context: ReaderContext, errors: ReadErrors | None) -> Iterator[None]:
    try:
        yield
    except (*GZIP_ERRORS, OSError, UserError) as error:
        if isinstance(error, GZIP_ERRORS):
            message = replace_unprintable(f"{context.source} is corrupt or truncated: {error}")
        else:
            message = replace_unprintable(f"{context.source}: {getattr(error, 'strerror', None) or error}")
        if errors is None:
            raise UserError(message) from error
        errors.add_error(context.source, message, context.display)


def _read_file_or_report_error(
    path: Path, context: ReaderContext, errors: ReadErrors | None
) -> Iterator[Chunk]:
    with _report_errors(context, errors):
        is_empty = True
        for chunk in _read_file(path, context):
            is_empty = False
            yield chunk
        if is_empty:
            context.print_note("the file contains no data")


def _open_binary(path: Path) -> AbstractContextManager[BufferedReader]:
    if str(path) == STANDARD_INPUT:
        return nullcontext(cast(BufferedReader, sys.stdin.buffer))
    return path.open("rb")


def _decompress_stream(file: BufferedReader) -> BufferedReader:
    return cast(BufferedReader, gzip.open(file)) if file.peek(2).startswith(GZIP_MAGIC) else file


@contextmanager
def _open_decompressed(path: Path) -> Iterator[Path]:
    """Yield `path`, or a temporary copy if the file is gzipped or not seekable."""
    with _open_binary(path) as file, _decompress_stream(file) as stream:
        if stream is file and str(path) != STANDARD_INPUT and path.is_file():
            yield path
            return
        with TemporaryDirectory() as directory:
            copy_path = Path(directory, path.name)
            with copy_path.open("wb") as copy:
                copyfileobj(stream, copy)
            yield copy_path


def _detect_file_format(path: Path) -> FileFormat:
    with path.open("rb") as file, _decompress_stream(file) as stream:
        return detect_format(next(_read_blocks(stream, eager=False)), path)


def _read_file(path: Path, context: ReaderContext) -> Iterator[Chunk]:
    with ExitStack() as stack:
        file = stack.enter_context(_open_binary(path))
        size_bytes = path.stat().st_size if str(path) != STANDARD_INPUT and path.is_file() else 0
        if (stream := _decompress_stream(file)) is not file:
            stack.enter_context(stream)
        blocks = _read_blocks(stream, eager=not size_bytes)
        head = next(blocks)
        convert_file = detect_format(head, path).convert_file
        if convert_file is None:
            for chunk in read_json(context.source, chain([head], blocks)):
                yield chunk
                percentage = f" ({file.tell() / size_bytes:.0%})" if size_bytes else ""
                context.show_progress(f"{chunk.line_numbers[-1]:,} lines so far{percentage}")
            return
        if stream is not file or not size_bytes:  # converters need a seekable, decompressed file
            path = Path(stack.enter_context(TemporaryDirectory()), "input")
            with path.open("wb") as copy:
                copy.writelines(chain([head], blocks))
        message_count = 0
        for chunk in build_chunks(context.source, convert_file(path, context)):
            yield chunk
            message_count += len(chunk.lines)
            context.show_progress(f"{message_count:,} messages so far")


@contextmanager
def open_sheets(path: Path, mapping: TableMapping) -> Iterator[list[Sheet]]:
    """Yield the sheets of the table file at `path`, which may be gzipped, with the formats of `mapping`.

    A file that has no table format is opened as CSV.
    """
    with ExitStack() as stack:
        try:
            path = stack.enter_context(_open_decompressed(path))
        except GZIP_ERRORS as error:
            raise UserError(f"the file is corrupt or truncated: {error}") from error
        yield (_detect_file_format(path).open_sheets or open_csv_sheets)(path, mapping)


def _read_blocks(stream: BufferedReader, *, eager: bool) -> Iterator[bytes]:
    """Yield `stream` in large blocks, or as data arrives if `eager`, up to any decompression error."""
    block = bytearray()
    try:
        while data := stream.read1(CHUNK_BYTES):
            block += data
            if eager or len(block) >= CHUNK_BYTES:
                yield bytes(block)
                block.clear()
    except GZIP_ERRORS:
        if block:
            yield bytes(block)
        raise
    yield bytes(block)


class ReadErrors:
    """The read errors of one command, which are raised after all readable files are processed."""

    def __init__(self) -> None:
        self.messages: dict[str, str] = {}  # by source
        self.file_count = 0

    def add_error(self, source: str, message: str, display: ProgressDisplay) -> None:
        """Record that `source` is unreadable, and show `message` on `display`."""
        self.messages.setdefault(source, message)
        if self.file_count > 1:  # For a single file, `raise_if_any` reports the error immediately.
            display.print_note(message)

    def is_every_file_unreadable(self) -> bool:
        """Return True if there are errors and no file was read to its end."""
        return 0 < self.file_count <= len(self.messages)

    def raise_if_any(self) -> None:
        """Raise a `UserError` with the number of unreadable files and the first error, if there is one."""
        if message := next(iter(self.messages.values()), None):
            if self.file_count == 1:
                raise UserError(message)
            raise UserError(
                f"{len(self.messages):,} of {self.file_count:,} files could not be read. The first: {message}"
            )


def expand_paths(paths: Iterable[Path | str], excluded_paths: Iterable[Path | str | None] = ()) -> list[Path]:
    """Return `paths` sorted by name, with each directory replaced by the files under it.

    Hidden entries and `excluded_paths` are skipped in directories. A path that does not exist is an error.
    """
    excluded = {Path(path).resolve() for path in excluded_paths if path}
    files = []
    for path in map(Path, paths):
        if str(path) == STANDARD_INPUT:
            files.append(path)
        elif path.is_dir():
            if not (directory_files := list(_list_files(path, excluded))):
                raise UserError(f"{path} has no input file. Hidden files and the --out directory are skipped")
            files += directory_files
        elif path.exists():
            files.append(path)
        else:
            raise UserError(f"Cannot read {path}: No such file or directory")
    return sorted(files, key=lambda file: (file.name, file))


def _list_files(path: Path, excluded: Collection[Path]) -> Iterator[Path]:
    if (resolved := path.resolve()) in excluded:
        return
    try:
        children = list(path.iterdir())
    except OSError:
        # The path is a file or an unreadable directory. The latter is reported when it is opened as a file.
        yield path
        return
    for child in children:
        if not child.name.startswith("."):
            yield from _list_files(child, {*excluded, resolved})  # a symbolic link may point to an ancestor
