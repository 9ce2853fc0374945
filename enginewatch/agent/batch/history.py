"""Reads the distinct messages of the input, for training and evaluation."""

import sys
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path

from enginewatch.agent.config.input import InputSettings
from enginewatch.agent.config.settings import Settings
from enginewatch.agent.readers.chunks import Chunk
from enginewatch.agent.readers.config_files import open_fleet, open_layouts
from enginewatch.agent.readers.deduplication import DecodedMessage, Deduplicator
from enginewatch.agent.readers.files import ReadErrors, read_chunks
from enginewatch.agent.readers.terminal import RejectLog, format_message_counts
from enginewatch.agent.runtime.gc_tuning import configure_gc
from enginewatch.processors.schema.messages import Frame, MaintenanceEvent, Report
from enginewatch.processors.schema.outputs import Reject


def create_deduplicator(
    settings: InputSettings, on_reject: Callable[[Reject], None], *, uses_arrays: bool = False
) -> Deduplicator:
    """Return a `Deduplicator` with `on_reject`, `uses_arrays` and the fleet and layouts of `settings`."""
    return Deduplicator(open_fleet(settings), open_layouts(settings), on_reject, uses_arrays=uses_arrays)


def decode_messages(chunks: Iterable[Chunk], deduplicator: Deduplicator) -> Iterator[DecodedMessage]:
    """Return each message of `chunks` that `deduplicator` finds valid and distinct."""
    return chain.from_iterable(deduplicator.decode_chunks(chunks))


def read_history(
    paths: Iterable[Path],
    settings: Settings,
    on_frame: Callable[[Frame], None] | None = None,
    errors: ReadErrors | None = None,
    output_directory: Path | None = None,
    on_maintenance: Callable[[MaintenanceEvent], None] | None = None,
    *,
    uses_arrays: bool = True,
) -> list[Report]:
    """Return the reports in `paths`, pass each frame to `on_frame`, and print counts to standard error.

    `settings.input`, `errors` and `output_directory` are passed to `read_chunks`. `on_maintenance`
    receives each maintenance event. With `uses_arrays`, the samples of a recording are NumPy arrays.
    """
    configure_gc()
    reject_log = RejectLog()
    deduplicator = create_deduplicator(settings.input, reject_log, uses_arrays=uses_arrays)
    reports = []
    for message in decode_messages(
        read_chunks(paths, settings.input, errors, output_directory), deduplicator
    ):
        if isinstance(message, Report):
            reports.append(message)
        elif on_frame and isinstance(message, Frame):
            on_frame(message)
        elif on_maintenance and isinstance(message, MaintenanceEvent):
            on_maintenance(message)
    print(format_message_counts(deduplicator.counts, reject_log.count), file=sys.stderr)
    return reports
