"""The text of a notification for a person, and its truncation to a service's size limits."""

from bisect import bisect_right
from collections.abc import Callable
from itertools import accumulate

from enginewatch.agent.notifications.notification import WHOLE_FLEET, Notification
from enginewatch.agent.presentation import formatting
from enginewatch.agent.presentation.formatting import replace_unprintable
from enginewatch.processors.schema.outputs import Alert

LINK_LABEL = "Open in the console"
MAX_LINK_LENGTH = 2000
ELLIPSIS = "…"
OCCASION_STATUSES = {
    "escalation": "NOT ACKNOWLEDGED",
    "acknowledgement": "ACKNOWLEDGED",
    "closure": "CLOSED",
    "reopening": "REOPENED",
    "digest": "DIGEST",
    "test": "TEST",
}

GetSize = Callable[[str], int]  # returns the size of one character in a service's encoding


def format_location(line: Alert) -> str:
    """Return the aircraft and engine of `line` as one line of printable text."""
    if line.aircraft == WHOLE_FLEET:
        return "Fleet"
    return replace_unprintable(f"{line.aircraft} {formatting.format_position(line)}")


def format_subject(line: Alert) -> str:
    """Return the aircraft, engine and condition or kinds of `line` as one line of printable text."""
    return f"{format_location(line)}: {replace_unprintable(formatting.format_kind(line))}"


def format_related_findings(line: Alert) -> str:
    """Return the kind, severity and date of each finding that `line` combines, or "" if it has none."""
    return "; ".join(
        f"{formatting.format_code(finding.kind)} ({finding.severity}, since {finding.time.date()})"
        for finding in line.findings
    )


def format_status(notification: Notification) -> str:
    """Return the state that `notification` reports, in upper case."""
    if notification.occasion in OCCASION_STATUSES:
        return OCCASION_STATUSES[notification.occasion]
    if notification.line.state == "firing":
        return notification.line.severity.upper()
    return "STILL OPEN" if notification.is_open else "RESOLVED"


def format_title(notification: Notification) -> str:
    """Return the status and subject of `notification`, such as "[WARNING] F-ABCD engine 1: trend shift"."""
    return f"[{format_status(notification)}] {format_subject(notification.line)}"


def build_details(notification: Notification) -> dict[str, str]:
    """Return the nonempty details of `notification`, keyed by display label."""
    line = notification.line
    details = {
        "First seen": notification.original_summary,
        "Related findings": format_related_findings(line),
        "So far": formatting.format_occurrences(line),
        "Likely cause": formatting.format_causes(line),
        "Advice": line.advice,
        "Serial": line.serial,
        "Operator": notification.operator,
        "Time": f"{formatting.format_time(line.time)} UTC",
    }
    return {label: value for label, value in details.items() if value}


def get_link(notification: Notification) -> str | None:
    """Return the link of `notification`, or None if it would make a service refuse the message."""
    link = notification.link
    return link if link and len(link.encode()) <= MAX_LINK_LENGTH else None


def get_utf16_length(text: str) -> int:
    """Return the number of UTF-16 code units in `text`, which is at least its number of characters."""
    return len(text.encode("utf-16-le")) // 2


def _count_fitting_characters(text: str, max_size: int, get_size: GetSize) -> int:
    return bisect_right(list(accumulate(map(get_size, text[:max_size]))), max_size)


def truncate_text(text: str, max_size: int, get_size: GetSize = get_utf16_length) -> str:
    """Return `text`, shortened with an ellipsis if its characters' `get_size` sums to over `max_size`.

    >>> truncate_text("abcdef", 6), truncate_text("abcdef", 4)
    ('abcdef', 'abc…')
    """
    if _count_fitting_characters(text, max_size, get_size) == len(text):
        return text
    return text[: _count_fitting_characters(text, max_size - get_size(ELLIPSIS), get_size)] + ELLIPSIS


def split_text(text: str, max_size: int, get_size: GetSize = get_utf16_length) -> list[str]:
    """Split `text` into chunks of at most `max_size` by `get_size`, after a line or list item if possible.

    >>> split_text("ab, cd, efghijklm", 8)
    ['ab, cd,', 'efghijkl', 'm']
    """
    chunks = []
    while text := text.strip():
        end = _count_fitting_characters(text, max_size, get_size)
        if end < len(text):
            end = max(text.rfind(separator, end // 2, end) for separator in "\n,") + 1 or end
        chunks.append(text[:end].rstrip())
        text = text[end:]
    return chunks
