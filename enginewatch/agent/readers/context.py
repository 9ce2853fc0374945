"""The context that is passed to each format's reader."""

from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from enginewatch.agent.readers.mapping import TableMapping
from enginewatch.agent.readers.terminal import ProgressDisplay
from enginewatch.processors.schema.fleet import Fleet


@dataclass(frozen=True, slots=True)
class ReaderContext:
    """The source name, configuration and progress display for reading one file."""

    source: str
    mapping: TableMapping
    fleet: Fleet
    display: ProgressDisplay
    # Maps the file stem of each recording dated by its file name to its end time. All contexts share this
    # dict.
    estimated_ends: dict[str, datetime] = field(default_factory=dict)

    @property
    def stem(self) -> str:
        """The file name without suffixes: the default aircraft name of a recording without a registration."""
        return Path(self.source.removesuffix(".gz")).stem[:64]

    def print_note(self, text: str) -> None:
        """Print `text` on standard error, prefixed with the source name."""
        self.display.print_note(f"{self.source}: {text}")

    def show_progress(self, text: str) -> None:
        """Show `text` as the progress status, prefixed with the source name."""
        self.display.show_status(f"{self.source}: {text}")
