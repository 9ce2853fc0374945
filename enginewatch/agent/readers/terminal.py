"""Terminal output while reading: progress, rejects and message counts."""

import sys
from collections import Counter
from collections.abc import Callable
from math import inf
from operator import itemgetter
from time import monotonic
from typing import BinaryIO

import msgspec

from enginewatch.agent.presentation.formatting import format_count, replace_unprintable
from enginewatch.processors.schema.outputs import Reject

INITIAL_DELAY_S = 2.0
TERMINAL_INTERVAL_S = 0.25
LOG_INTERVAL_S = 5.0
CLEAR_LINE = "\r\x1b[K"

MAX_PRINTED_REJECT_COUNT = 20
COUNTABLE_OUTCOMES = {"report", "frame", "repeat", "event", "supplement", "uplink", "maintenance event"}


class ProgressDisplay:
    """Shows a rate-limited status on standard error, starting after `INITIAL_DELAY_S`.

    With `on_note`, it prints nothing and passes each note to that function.
    """

    def __init__(self, on_note: Callable[[str], None] | None = None) -> None:
        self._write_note = on_note or (lambda text: print(text, file=sys.stderr))
        self._next_update_s = inf if on_note else monotonic() + INITIAL_DELAY_S
        self._is_status_visible = False
        self._printed_notes: set[str] = set()

    def show_status(self, text: str) -> None:
        """Show `text` as the current status, unless the previous update was too recent."""
        if monotonic() < self._next_update_s:
            return
        self._is_status_visible = sys.stderr.isatty()
        self._next_update_s = monotonic() + (
            TERMINAL_INTERVAL_S if self._is_status_visible else LOG_INTERVAL_S
        )
        sys.stderr.write(CLEAR_LINE + text if self._is_status_visible else text + "\n")
        sys.stderr.flush()

    def print_note(self, text: str) -> None:
        """Print `text` as a permanent line. Duplicates are dropped, because a merge reads files twice."""
        if text in self._printed_notes:
            return
        self._printed_notes.add(text)
        self.close()
        self._write_note(replace_unprintable(text))

    def close(self) -> None:
        """Clear the status line."""
        if self._is_status_visible:
            sys.stderr.write(CLEAR_LINE)
            sys.stderr.flush()


class RejectLog:
    """Shows the first rejects on standard error, and writes them all to `file` if there is one."""

    def __init__(self, file: BinaryIO | None = None) -> None:
        self.count = 0
        self._file = file

    def __call__(self, reject: Reject) -> None:
        self.count += 1
        if self._file:
            self._file.write(msgspec.json.encode(reject) + b"\n")
        if self.count <= MAX_PRINTED_REJECT_COUNT:
            print(replace_unprintable(f"{reject.source}: rejected: {reject.reason}"), file=sys.stderr)
        elif self.count == MAX_PRINTED_REJECT_COUNT + 1 and not self._file:
            print("More rejects follow; `decode --rejects FILE` saves all of them.", file=sys.stderr)


def format_message_counts(counts: Counter[str], rejected_count: int) -> str:
    """Return a one-line summary of `counts` by outcome and of `rejected_count`.

    >>> format_message_counts(Counter(report=1200, other_label=3), rejected_count=1)
    '1,204 messages: 1,200 reports, 3 other label, 1 rejected'
    """
    parts = [
        format_count(count, outcome)
        if outcome in COUNTABLE_OUTCOMES
        else f"{count:,} {outcome.replace('_', ' ')}"
        for outcome, count in sorted(counts.items(), key=itemgetter(1, 0), reverse=True)
    ]
    total = format_count(counts.total() + rejected_count, "message")
    return f"{total}: " + ", ".join([*parts, f"{rejected_count:,} rejected"])
