"""The notification type, the delivery errors and the sender protocol."""

from datetime import datetime
from typing import Literal, Protocol

from msgspec import Struct, field

from enginewatch.processors.schema.outputs import SEVERITY_RANK, Alert

WHOLE_FLEET = "fleet"  # the `aircraft` of a fleet-wide alert

Occasion = Literal[
    "alert", "escalation", "acknowledgement", "closure", "reopening", "storm", "digest", "test"
]


class Notification(Struct, frozen=True):
    """An alert line and the state of its case. It is stored as JSON, so the encoded field names are fixed."""

    key: str  # idempotency key, equal on every delivery attempt
    occasion: Occasion
    line: Alert
    opened: datetime
    firing_summary: str = field(name="seen")  # the `summary` of the alert's latest firing line
    is_open: bool = False
    escalated: bool = False
    operator: str | None = None
    link: str | None = None
    is_acknowledged: bool = False
    storm_id: str | None = None  # in a delivered notification: the storm whose incident includes the alert

    @property
    def is_event_end(self) -> bool:
        """Whether `line` is the resolved line of an `info` event, which repeats its firing line."""
        return (self.line.severity, self.line.state) == ("info", "resolved")

    @property
    def original_summary(self) -> str | None:
        """`firing_summary` if `line` is a resolved line with a different summary, and otherwise None."""
        is_replaced = self.line.state == "resolved" and self.line.summary != self.firing_summary
        return self.firing_summary if is_replaced else None


class DeliveryError(Exception):
    """A delivery failed. The message is logged and displayed, so it must contain no URL or password.

    `retry_after_s` is the pause that the receiver requests, or 0 if it requests one without a duration.
    """

    def __init__(self, message: str, *, retry_after_s: float | None = None) -> None:
        super().__init__(message)
        self.retry_after_s = retry_after_s

    @property
    def description(self) -> str:
        """The text to display."""
        return str(self)


class RefusalError(DeliveryError):
    """The receiver refused the request, and would refuse it again until a person changes something."""

    @property
    def description(self) -> str:
        """The text to display."""
        return f"refused permanently: {self}"


class Sender(Protocol):
    """Delivers notifications to one route's receiver."""

    async def send_notification(self, notification: Notification, previous: Notification | None) -> None:
        """Deliver `notification`, or raise `DeliveryError`.

        `previous` is the last notification of the same alert that the receiver accepted, if it was open.
        """


def has_worse_extreme(line: Alert, peak: float | None, lowest: float | None) -> bool:
    """Return whether `line` has a reading above the earlier `peak` or below the earlier `lowest`."""
    is_higher = line.peak is not None and (peak is None or line.peak > peak)
    return is_higher or (line.lowest is not None and (lowest is None or line.lowest < lowest))


def has_worse_findings(line: Alert, previous: Alert) -> bool:
    """Return whether `line` has a finding or `condition` that `previous` lacks, or a more severe finding."""
    ranks, previous_ranks = (
        {(finding.kind, finding.subject): SEVERITY_RANK[finding.severity] for finding in each.findings}
        for each in (line, previous)
    )
    if any(rank > previous_ranks.get(key, -1) for key, rank in ranks.items()):
        return True
    # The `condition` also changes when a finding clears, which is an improvement.
    return len(ranks) == len(previous_ranks) and line.condition not in (None, previous.condition)


def has_worsened(line: Alert, previous: Alert) -> bool:
    """Return whether `line` is more severe than `previous`, or has a worse reading or worse findings."""
    return (
        SEVERITY_RANK[line.severity] > SEVERITY_RANK[previous.severity]
        or has_worse_extreme(line, previous.peak, previous.lowest)
        or has_worse_findings(line, previous)
    )
