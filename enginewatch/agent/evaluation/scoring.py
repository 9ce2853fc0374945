"""Scoring of alerts against known events. docs/guides/evaluation.md defines the metrics."""

import math
import statistics
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import get_args

from enginewatch.agent.readers.events import MAX_DATETIME, MIN_DATETIME, REPAIRS, WASH, Event, add_duration
from enginewatch.models.components import COMPONENT_BY_NAME, CauseName
from enginewatch.processors.schema.finding_codes import (
    MECHANICAL_CODES,
    NO_FAULT_FOUND,
    OTHER_COMPONENT,
    normalize_finding_code,
)
from enginewatch.processors.schema.identity import is_about_engine
from enginewatch.processors.schema.outputs import Alert, get_kinds

CAUSE_NAMES = frozenset(get_args(CauseName))
DEFAULT_FINDING_WINDOW = timedelta(days=14)
EnginesByTime = Mapping[datetime, int]  # the number of one aircraft's engines that reported at each time


@dataclass(slots=True)
class FaultOutcome:
    """The detection outcome of one fault."""

    fault: Event
    start: datetime  # for a finding, an estimate
    end: datetime  # the time of the repair
    alert_ids: set[str] = field(default_factory=set)
    first_alert: datetime | None = None  # None if no alert opened by the deadline
    delay_reports: int | None = None  # 1 means the fault's first report; None for a finding
    reported_cause: str | None = None  # the most probable cause at the deadline
    reported_component: str | None = None
    has_shift_alert: bool = False

    @property
    def is_diagnosable(self) -> bool:
        """False for a mechanical fault, which has no cause or component in an alert."""
        name = self.fault.component or self.fault.event
        return name not in (*MECHANICAL_CODES, OTHER_COMPONENT) or name == self.reported_component

    @property
    def expected_component(self) -> str | None:
        """The fault's component, or None if the events name only its cause, or no diagnosis names it."""
        name = self.fault.component or self.fault.event
        if not self.is_diagnosable:
            return None
        is_component = name not in CAUSE_NAMES and (
            name in COMPONENT_BY_NAME or name == self.reported_component
        )
        return name if self.fault.component or is_component or name == "air_data" else None

    @property
    def has_right_cause(self) -> bool:
        """Whether the reported cause is the fault's, or that of the component that names the fault."""
        component = COMPONENT_BY_NAME.get(self.fault.event)
        expected_cause = component.cause if component else self.fault.event
        return self.reported_cause == expected_cause or self.reported_component == self.fault.event

    def matches_alert(self, alert: Alert) -> bool:
        """Return whether `alert` is on the fault's engine and between its start and its repair."""
        return self.start <= alert.time < self.end and _is_on_engine(alert, self.fault)


@dataclass(frozen=True, slots=True)
class FaultMetrics:
    """Detection metrics of a set of faults. A ratio with a zero denominator is NaN."""

    faults: int
    missed_pct: float
    median_delay_reports: float
    right_cause_pct: float
    alerts_per_fault: float
    right_component_pct: float  # of the detected faults whose component is known


@dataclass(slots=True)
class Scorecard:
    """The outcome of each fault, the false alerts, and the counts for their rates."""

    outcomes: list[FaultOutcome] = field(default_factory=list)
    false_alerts: list[Alert] = field(default_factory=list)
    healthy_engine_reports: int = 0
    washes: int = 0
    washes_alerted: int = 0
    no_fault_findings: int = 0
    no_fault_alerts: list[Alert] = field(default_factory=list)  # the false alerts that such a finding closes
    # Events with no report between their start and their deadline.
    unobserved: list[Event] = field(default_factory=list)

    @property
    def false_per_1000(self) -> float:
        """The number of false alerts per 1,000 reports of healthy engines."""
        return 1000 * _compute_ratio(len(self.false_alerts), self.healthy_engine_reports)

    @property
    def washes_alerted_pct(self) -> float:
        """The percentage of washes that raised an alert."""
        return 100 * _compute_ratio(self.washes_alerted, self.washes)

    @property
    def no_fault_found_pct(self) -> float:
        """The percentage of no fault found among alerts with a known result; NaN without such findings."""
        known_count = len(self.no_fault_alerts) + sum(bool(outcome.first_alert) for outcome in self.outcomes)
        return 100 * _compute_ratio(len(self.no_fault_alerts), known_count * bool(self.no_fault_findings))

    def compute_metrics(self, cause: str | None = None) -> FaultMetrics:
        """Return the metrics of the faults with `cause`, or of all faults if it is None."""
        outcomes = [outcome for outcome in self.outcomes if cause in (None, outcome.fault.event)]
        delays = [outcome.delay_reports for outcome in outcomes if outcome.delay_reports is not None]
        alert_counts = [len(outcome.alert_ids) for outcome in outcomes if outcome.alert_ids]
        detected = [outcome for outcome in outcomes if outcome.first_alert]
        cause_results = [outcome.has_right_cause for outcome in detected if outcome.is_diagnosable]
        component_results = [
            outcome.reported_component == outcome.expected_component
            for outcome in detected
            if outcome.expected_component
        ]
        return FaultMetrics(
            faults=len(outcomes),
            missed_pct=100 * _compute_ratio(len(outcomes) - len(detected), len(outcomes)),
            median_delay_reports=float(statistics.median(delays)) if delays else math.nan,
            right_cause_pct=100 * _compute_ratio(sum(cause_results), len(cause_results)),
            alerts_per_fault=_compute_ratio(sum(alert_counts), len(alert_counts)),
            right_component_pct=100 * _compute_ratio(sum(component_results), len(component_results)),
        )


def score_alerts(
    alerts: Iterable[Alert],
    events: Iterable[Event],
    report_counts: Mapping[str, EnginesByTime],
    finding_window: timedelta = DEFAULT_FINDING_WINDOW,
) -> Scorecard:
    """Score the firing warning and critical `alerts` against `events`.

    `report_counts` maps each aircraft to the number of engines that reported at each time. A finding's
    fault is assumed to last from `finding_window` before its alert until that long after the finding.
    """
    alerts_by_aircraft, events_by_aircraft = defaultdict(list), defaultdict(list)
    for alert in sorted(alerts, key=lambda alert: alert.time):
        if alert.severity != "info":
            alerts_by_aircraft[alert.aircraft].append(alert)
    for event in events:
        events_by_aircraft[event.aircraft].append(event)
    scorecard = Scorecard()
    for aircraft in sorted({*alerts_by_aircraft, *events_by_aircraft, *report_counts}):
        _score_aircraft(
            scorecard,
            alerts_by_aircraft[aircraft],
            events_by_aircraft[aircraft],
            report_counts.get(aircraft, {}),
            finding_window,
        )
    return scorecard


def _score_aircraft(
    scorecard: Scorecard,
    lines: Sequence[Alert],
    events: Sequence[Event],
    report_counts: EnginesByTime,
    finding_window: timedelta,
) -> None:
    times, alerts = sorted(report_counts), [line for line in lines if line.state == "firing"]

    def count_reports(first: datetime, last: datetime) -> int:
        return bisect_right(times, last) - bisect_left(times, first)

    starts = {event: _estimate_start(event, lines, finding_window) for event in events}
    outcomes = _list_outcomes(starts, finding_window)
    no_fault_findings = [
        event
        for event in events
        if event.event == NO_FAULT_FOUND and count_reports(starts[event], event.deadline)
    ]
    scorecard.no_fault_findings += len(no_fault_findings)
    washes = [event for event in events if event.event == WASH and count_reports(event.start, event.deadline)]
    washes_alerted = set()
    opened_during_fault: dict[str, bool] = {}
    for alert in alerts:
        candidates = [outcome for outcome in outcomes if outcome.matches_alert(alert)]
        if alert.id not in opened_during_fault:
            opened_during_fault[alert.id] = bool(candidates)
            if not candidates:
                if wash := _find_wash(alert, washes):
                    washes_alerted.add(wash)
                else:
                    scorecard.false_alerts.append(alert)
                    if any(
                        starts[each] <= alert.time <= each.deadline and _is_on_engine(alert, each)
                        for each in no_fault_findings
                    ):
                        scorecard.no_fault_alerts.append(alert)
        # An alert that opened before a fault started never counts as its detection.
        if candidates and opened_during_fault[alert.id]:
            _assign_alert(alert, candidates)

    for outcome in outcomes:
        if outcome.first_alert and outcome.fault.time_basis == "onset":
            outcome.delay_reports = count_reports(outcome.start, outcome.first_alert)
        if count_reports(outcome.start, outcome.fault.deadline):
            scorecard.outcomes.append(outcome)
    scorecard.unobserved += [
        event
        for event in events
        if event.event not in REPAIRS and not count_reports(starts[event], event.deadline)
    ]
    scorecard.washes += len(washes)
    scorecard.washes_alerted += len(washes_alerted)
    scorecard.healthy_engine_reports += sum(
        engine_count
        for time, engine_count in report_counts.items()
        if not any(outcome.start <= time < outcome.end for outcome in outcomes)
    )


def _is_on_engine(alert: Alert, event: Event) -> bool:
    return is_about_engine(event.position, event.serial, alert.position, alert.serial)


def _estimate_start(event: Event, lines: Sequence[Alert], finding_window: timedelta) -> datetime:
    """Return the start of `event`. A finding's is `finding_window` earlier, or when its open alert opened."""
    if event.time_basis == "onset":
        return event.start
    open_since: dict[str, datetime] = {}
    for line in lines:
        if line.time < event.start and _is_on_engine(line, event):
            open_since.setdefault(line.id, line.time)
            # A repair or a removal resolves the alert, often some days before the finding is recorded.
            if line.state == "resolved" and event.start - line.time > finding_window:
                del open_since[line.id]
    earliest = event.start - min(finding_window, event.start - MIN_DATETIME)
    return min(earliest, max(open_since.values(), default=earliest))


def _list_outcomes(starts: Mapping[Event, datetime], finding_window: timedelta) -> list[FaultOutcome]:
    """Return an outcome for each fault in `starts`. Several findings of one fault share an outcome."""
    outcomes: list[FaultOutcome] = []
    faults = [event for event in starts if event.is_fault]
    for fault in sorted(faults, key=lambda event: () if event.time_basis == "onset" else (event.start,)):
        repairs = [
            event.start
            for event in starts
            if event.event in REPAIRS and event.position in (None, fault.position)
        ]
        if fault.time_basis == "onset":
            end = min((time for time in repairs if time > fault.start), default=MAX_DATETIME)
        elif any(_is_same_fault(outcome, fault) for outcome in outcomes):
            continue
        else:  # repairs are often not recorded, and an endless fault would hide later false alerts
            end = min(
                [
                    add_duration(fault.deadline, finding_window),
                    *(time for time in repairs if time >= fault.start),
                ]
            )
            end = max(end, fault.deadline)
        outcomes.append(FaultOutcome(fault, starts[fault], end))
    return outcomes


def _is_same_fault(outcome: FaultOutcome, finding: Event) -> bool:
    fault = outcome.fault
    return (
        (fault.component or fault.event) == finding.component
        and is_about_engine(finding.position, finding.serial, fault.position, fault.serial)
        and outcome.start <= finding.start <= outcome.end
    )


def _find_wash(alert: Alert, washes: Sequence[Event]) -> Event | None:
    # Match a wash of either engine, since it also shifts the sister's relative deviation. Use the first
    # match.
    return next((wash for wash in washes if wash.start <= alert.time <= wash.deadline), None)


def _assign_alert(alert: Alert, candidates: Sequence[FaultOutcome]) -> None:
    """Assign `alert` to one of `candidates`, ranked by unexpired deadline, cause match and later start."""
    cause = alert.causes[0].cause if alert.causes else None
    component = normalize_finding_code(alert.components[0].component) if alert.components else None
    outcome = max(
        candidates,
        key=lambda candidate: (
            alert.time <= candidate.fault.deadline,
            candidate.fault.event in (cause, component),
            candidate.fault.start,
        ),
    )
    outcome.alert_ids.add(alert.id)
    if alert.time <= outcome.fault.deadline:
        outcome.first_alert = outcome.first_alert or alert.time
        # Other kinds have no diagnosis of the gas path, so they do not replace that of a shift.
        if "shift" in get_kinds(alert) or not outcome.has_shift_alert:
            outcome.reported_cause, outcome.reported_component = cause, component
            outcome.has_shift_alert = "shift" in get_kinds(alert)


def _compute_ratio(numerator: int, denominator: int) -> float:
    return numerator / denominator if denominator else math.nan
