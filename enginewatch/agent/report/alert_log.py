"""Alert lines grouped by alert, in bounded memory: all open alerts, the worst resolved ones, and counts."""

import heapq
from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass

from enginewatch.agent.presentation import formatting, ranking
from enginewatch.processors.schema.outputs import INSPECTION_REQUIRED_KINDS, SEVERITY_RANK, Alert, Severity

MIN_RETAINED_RESOLVED_COUNT = 200
MAX_LINES_PER_ALERT = 8
MAX_MAINTENANCE_EVENTS = 100

Location = tuple[str, int | None]  # an aircraft, and an engine position or None for the whole aircraft


@dataclass(slots=True)
class AlertHistory:
    """The first and the most recent lines of one alert."""

    lines: list[Alert]
    firing_line: Alert  # the latest firing line; a resolved line describes only the resolution
    peak_severity: Severity
    omitted_line_count: int = 0

    @property
    def is_firing(self) -> bool:
        """Whether the latest line is firing."""
        return self.lines[-1].state == "firing"

    @property
    def is_inspection_due(self) -> bool:
        """Whether a required inspection is due, even after the engine's removal.

        This is False for a superseded alert, because the alert that replaces it requires the inspection.
        """
        last_line = self.lines[-1]
        is_closed = last_line.resolution in ("inspected", "superseded")
        return last_line.kind in INSPECTION_REQUIRED_KINDS and not is_closed

    @property
    def is_engine_removed(self) -> bool:
        """Whether the engine's removal resolved the alert."""
        return self.lines[-1].resolution == "removed"

    @property
    def is_open(self) -> bool:
        """Whether the alert is firing or its inspection is due."""
        return self.is_firing or self.is_inspection_due

    @property
    def status(self) -> str:
        """The alert's current state, as text for the page and the terminal."""
        if self.is_inspection_due:
            return "engine removed, inspection due" if self.is_engine_removed else "inspection due"
        return "still open" if self.is_firing else formatting.format_resolution(self.lines[-1])

    @property
    def headline(self) -> str:
        """The text of the alert's badge, which includes `status` if the kind requires an inspection."""
        text = formatting.format_headline(self.firing_line)
        return f"{text}, {self.status}" if self.firing_line.kind in INSPECTION_REQUIRED_KINDS else text

    @property
    def severity(self) -> Severity:
        """The current severity of an open alert, or the peak severity of a resolved one."""
        return self.firing_line.severity if self.is_open else self.peak_severity

    def build_sort_key(self, health_rank: int = 0) -> tuple[tuple[float, ...], str]:
        """Return the key that sorts worst first, given the `health_rank` of the alert's engine."""
        is_open = self.is_open and self.severity != "info"
        criteria = ranking.AlertCriteria[float](
            is_inspection_due=self.is_inspection_due,
            severity_rank=SEVERITY_RANK[self.severity],
            is_open=is_open,
            is_unacknowledged=True,  # only the desk records acknowledgements
            health_rank=health_rank if is_open else 0,
            is_engine_alert=self.firing_line.position is not None,
            opened_s=self.lines[0].time.timestamp(),
        )
        return ranking.build_sort_key(criteria), self.firing_line.id

    def append_line(self, line: Alert) -> None:
        """Append `line`. Beyond `MAX_LINES_PER_ALERT`, discard the oldest line after the first."""
        self.lines.append(line)
        if len(self.lines) > MAX_LINES_PER_ALERT:
            del self.lines[1]
            self.omitted_line_count += 1
        if line.state == "firing":
            self.firing_line = line


class AlertLog:
    """The alerts and maintenance events of one replay."""

    def __init__(self) -> None:
        self.open_alerts: dict[str, AlertHistory] = {}
        self.due_inspections: dict[str, AlertHistory] = {}  # a subset of `open_alerts`
        # Only the latest `MAX_MAINTENANCE_EVENTS` events are retained.
        self.maintenance_events: deque[Alert] = deque(maxlen=MAX_MAINTENANCE_EVENTS)
        self.maintenance_event_count = 0
        self._resolved_alerts: list[AlertHistory] = []
        self._resolved_counts: Counter[Severity] = Counter()

    def add_lines(self, lines: Iterable[Alert]) -> None:
        """Add each of `lines` to its alert's history, or to the maintenance events."""
        for line in lines:
            if line.kind != "maintenance":
                self._add_alert_line(line)
            elif line.state == "firing":  # an acknowledgement has a firing and a resolved line
                self.maintenance_events.append(line)
                self.maintenance_event_count += 1

    def list_histories(self) -> list[AlertHistory]:
        """Return all open alerts, and at least the worst `MIN_RETAINED_RESOLVED_COUNT` resolved ones."""
        return [*self.open_alerts.values(), *self._resolved_alerts]

    def count_open_alerts(self) -> Counter[Severity]:
        """Return the number of open alerts of each severity."""
        return Counter(history.severity for history in self.open_alerts.values())

    def count_alerts(self) -> Counter[Severity]:
        """Return the number of alerts of each severity, open or resolved."""
        return self.count_open_alerts() + self._resolved_counts

    def _add_alert_line(self, line: Alert) -> None:
        history = self.open_alerts.get(line.id)
        if history is None:
            history = self.open_alerts[line.id] = AlertHistory([], line, line.severity)
        elif SEVERITY_RANK[line.severity] > SEVERITY_RANK[history.peak_severity]:
            history.peak_severity = line.severity
        history.append_line(line)
        if history.is_inspection_due:
            self.due_inspections[line.id] = history
        else:
            self.due_inspections.pop(line.id, None)
        if not history.is_open:
            self._archive_alert(self.open_alerts.pop(line.id))

    def _archive_alert(self, history: AlertHistory) -> None:
        self._resolved_counts[history.peak_severity] += 1
        self._resolved_alerts.append(history)
        if len(self._resolved_alerts) >= 2 * MIN_RETAINED_RESOLVED_COUNT:
            self._resolved_alerts = heapq.nsmallest(
                MIN_RETAINED_RESOLVED_COUNT, self._resolved_alerts, key=AlertHistory.build_sort_key
            )
