"""The case state machine: applies alert lines, user actions and timeouts, and queues notifications."""

from collections.abc import Iterable, Mapping
from typing import Literal
from urllib.parse import quote

from msgspec import structs
from sqlalchemy import Connection

from enginewatch.agent.config.desk import DeskSettings
from enginewatch.agent.desk import event_queue
from enginewatch.agent.desk.field_errors import InvalidFieldsError
from enginewatch.agent.notifications import outbox
from enginewatch.agent.notifications.notification import (
    WHOLE_FLEET,
    Notification,
    Occasion,
    has_worse_findings,
    has_worsened,
)
from enginewatch.agent.notifications.routes import AlertmanagerRoute, PagerDutyRoute, Route
from enginewatch.agent.notifications.selection import matches_route
from enginewatch.agent.presentation import formatting
from enginewatch.agent.storage.cases import (
    Case,
    append_journal_entry,
    find_case,
    find_cases,
    is_journalled,
    require_case,
    save_case,
    to_utc_datetime,
)
from enginewatch.agent.storage.decoding import compute_fingerprint
from enginewatch.agent.storage.schema import alerts
from enginewatch.errors import UserError
from enginewatch.models.components import COMPONENT_BY_NAME
from enginewatch.models.engine_types import EngineType
from enginewatch.processors.schema import finding_codes
from enginewatch.processors.schema.fleet import Fleet
from enginewatch.processors.schema.outputs import (
    INSPECTION_REQUIRED_KINDS,
    SEVERITY_RANK,
    Alert,
    RelatedFinding,
)

Action = Literal["acknowledge", "comment", "watch", "close", "reopen"]

EXTERNAL_CLOSER = "maintenance event"  # `closed_by` of an inspection recorded outside the console
MISSING_TEXT_MESSAGES = {
    "comment": "The comment is empty.",
    "close": "A finding is required: enter what was found.",
    "reopen": "Enter why the alert is reopened.",
}
MIN_NAMED_PROBABILITY = 0.25
MAX_HOLD_S = 600.0  # maximum duration for which a backlog delays the notification of an open alert


def _list_mechanical_findings(line: Alert) -> list[RelatedFinding]:
    """Return the oil and vibration findings of `line`. The monitor revises one only if it has worsened."""
    return [finding for finding in line.findings if finding.kind != "shift"]


def _is_minor_update(case: Case, line: Alert) -> bool:
    """Return whether `line` changes only the `count` or the numbers of the open `case`. It is not sent."""
    if line.state == "firing" and (
        has_worse_findings(line, case.line)
        or _list_mechanical_findings(line) != _list_mechanical_findings(case.line)
    ):
        return False
    if line.components and case.is_firing and line.state == "firing":
        # Two components that the readings cannot tell apart may alternate, and an alert names both.
        is_named = line.components[0].component in [
            entry.component
            for entry in case.line.components[:2]
            if entry.probability >= MIN_NAMED_PROBABILITY
        ]
        return is_named and line.severity == case.line.severity
    if line.count is None or not case.is_open:
        return False
    if line.state == "resolved":  # the monitor repeats the removal after each late occurrence
        return case.removed and line.resolution == "removed"
    is_reinstalled = not case.is_firing and line.count == case.line.count
    return not (is_reinstalled or has_worsened(line, case.line))


def _requires_review(case: Case, line: Alert) -> bool:
    """Return whether the firing `line` invalidates the acknowledgement or closure of `case`."""
    if SEVERITY_RANK[line.severity] > SEVERITY_RANK[case.line.severity] or not case.is_firing:
        return True
    if case.closed_by:
        return case.requires_inspection or has_worse_findings(line, case.line)
    return case.acknowledged_by is not None and has_worsened(line, case.line)


def _check_action(case: Case, action: Action, text: str) -> None:
    """Raise `UserError` unless the state of `case` allows `action` with `text`."""
    if action == "reopen" and not case.can_reopen:
        raise UserError("This alert is already open." if case.is_open else "This alert was never open.")
    if action not in ("comment", "reopen") and case.closed_by:
        raise UserError(f"{case.closed_by} has already closed this alert.")
    if action in ("acknowledge", "watch") and not case.is_open:
        raise UserError("This alert is no longer open.")
    if not text and action in MISSING_TEXT_MESSAGES:
        raise InvalidFieldsError(text=MISSING_TEXT_MESSAGES[action])


def _mark_closed(case: Case, who: str, finding: str, component: str | None, now_s: float) -> None:
    case.closed_by, case.finding, case.component, case.closed_s = who, finding, component, now_s
    case.update_diagnosis()
    case.last_action, case.last_action_by, case.last_action_s = "close", who, now_s


def _build_closure_line(case: Case, now_s: float) -> Alert:
    """Return the line that reports the closure of `case` at `now_s`."""
    advice = "Act on the finding. A closure does not mean that the engine is serviceable."
    if case.is_firing and not case.requires_inspection:
        advice += " The condition has not cleared, and only a higher severity or a new finding is notified."
    code_text = f" ({formatting.format_code(case.component)})" if case.component else ""
    return structs.replace(
        case.line,
        state="resolved",
        resolution="inspected" if case.requires_inspection else "cleared",
        time=to_utc_datetime(int(now_s)),
        summary=f"Closed by {case.closed_by}{code_text}: {case.finding}",
        advice=advice,
    )


class AlertService:
    """Updates cases according to `settings`, and notifies `routes`. `fleet` resolves aircraft names.

    A finding may name a built-in component or one that `user_types` add.
    """

    def __init__(
        self,
        settings: DeskSettings,
        routes: Mapping[str, Route],
        fleet: Fleet,
        user_types: Mapping[str, EngineType] | None = None,
    ) -> None:
        self.settings, self.routes, self.fleet = settings, routes, fleet
        self.user_types = user_types or {}
        self._user_components = [
            name
            for each in self.user_types.values()
            for name in each.components
            if name not in COMPONENT_BY_NAME
        ]
        self._alertmanager_routes = {
            name for name, route in routes.items() if isinstance(route, AlertmanagerRoute)
        }
        self._pagerduty_routes = {name for name, route in routes.items() if isinstance(route, PagerDutyRoute)}

    def resolve_aircraft(self, name: str) -> str:
        """Return the fleet file's name for the aircraft `name` of an alert."""
        return name if name == WHOLE_FLEET else self.fleet.resolve_name(name)

    def list_finding_codes(self, case: Case) -> list[str]:
        """Return the codes with which `case` may be closed. Its line may name a component of old settings."""
        named = [
            entry.component for entry in case.line.components if entry.component not in COMPONENT_BY_NAME
        ]
        return finding_codes.list_finding_codes([*self._user_components, *named])

    def is_backlog_time(self, time_s: float, now_s: float) -> bool:
        """Return whether `time_s` is more than `backlog_age_h` before `now_s`."""
        return time_s < now_s - self.settings.backlog_age_h * 3600

    def apply_alerts(self, connection: Connection, lines: Iterable[Alert], now_s: float) -> None:
        """Apply the alert `lines`, received at `now_s`, to their cases. Duplicate lines are ignored."""
        for line in lines:
            if line.kind == "maintenance":
                event_queue.store_acknowledgement(connection, line)
                continue
            # Hash the line as published: format 1 had no `resolution`, and the fleet file may change.
            fingerprint = compute_fingerprint(structs.replace(line, resolution=None))
            if not is_journalled(connection, line.id, fingerprint):
                renamed = structs.replace(line, aircraft=self.resolve_aircraft(line.aircraft))
                self._apply_line(connection, renamed, fingerprint, now_s)

    def _apply_line(self, connection: Connection, line: Alert, fingerprint: str, now_s: float) -> None:
        time_s, is_firing = line.time.timestamp(), line.state == "firing"
        is_backlog = self.is_backlog_time(time_s, now_s)
        case = find_case(connection, line.id, lock=True)
        is_minor_update = case is not None and _is_minor_update(case, line)
        if case is None:
            case = Case(
                line, time_s, now_s, is_held=is_backlog and line.kind not in INSPECTION_REQUIRED_KINDS
            )
        elif is_firing and not is_minor_update and _requires_review(case, line):
            case.supersede_closure()
            case.reset_workflow(now_s)
        if is_firing:
            case.set_line(line)
        if not case.closed_by:
            case.update_diagnosis()
        if not is_minor_update:
            case.is_firing, case.removed = is_firing, line.resolution == "removed"
            case.resolved_s = None if is_firing else now_s or time_s  # a replay has no receipt time
        is_inspected = line.resolution == "inspected"
        action = line.severity if is_firing else "inspected" if is_inspected else "resolved"
        append_journal_entry(connection, case, action, line.summary, time_s, fingerprint=fingerprint)
        # The monitor's answer to a closure may arrive after a user has reopened the case.
        was_closed = case.closed_by is not None or (
            is_inspected and event_queue.is_own_inspection(connection, line)
        )
        if case.is_inspection_due and not is_firing and not was_closed:
            self._resolve_inspection(connection, case, line, now_s)
        if case.is_held and is_backlog and not is_firing:
            outbox.cancel_entries(connection, line.id)
        elif not was_closed and not is_minor_update:
            if case.is_held and not is_backlog:
                self._release_case(connection, case, now_s)
            self._notify_routes(connection, case, "alert", line, now_s)
        save_case(connection, case)

    def _resolve_inspection(self, connection: Connection, case: Case, line: Alert, now_s: float) -> None:
        """Apply the resolved `line` to `case`, whose inspection is due."""
        if line.resolution == "inspected":
            _mark_closed(case, EXTERNAL_CLOSER, line.summary, None, now_s)
            event_queue.enqueue_closure(connection, case, now_s, notify_origin=False)
        elif line.resolution == "cleared":  # a format-1 monitor has deleted the alert from its state
            event_queue.enqueue_due_inspection(connection, case, line.aircraft, line.position, now_s)

    def validate_action(self, case: Case, action: Action, text: str, component: str | None) -> str | None:
        """Return the code of `component`, or raise `UserError` unless `case` allows `action` with `text`."""
        _check_action(case, action, text)
        if action != "close" or component is None:
            return None
        codes, key = self.list_finding_codes(case), finding_codes.normalize_finding_code(component)
        for code in codes:
            if finding_codes.normalize_finding_code(code) == key:
                return code
        raise InvalidFieldsError(component=f"Choose one of {', '.join(codes)}.")

    def apply_action(
        self,
        connection: Connection,
        alert_id: str,
        action: Action,
        who: str,
        text: str,
        now_s: float,
        component: str | None = None,
    ) -> Case:
        """Apply `action` with `text` by the user `who` to `alert_id` at `now_s`, and return its case.

        `component` codes the finding of a closure. Raise `UserError` if the case does not allow the action.
        """
        case = require_case(connection, alert_id, lock=True)
        component = self.validate_action(case, action, text, component)
        append_journal_entry(connection, case, action, text, now_s, who=who, component=component)
        case.last_action, case.last_action_by, case.last_action_s = action, who, now_s
        if action == "close":
            self._close_case(connection, case, who, text, component, now_s)
        elif action == "reopen":
            self._reopen_case(connection, case, who, text, now_s)
        elif action != "comment":
            case.on_watch |= action == "watch"
            self._acknowledge_case(connection, case, who, now_s)
        save_case(connection, case)
        return case

    def _acknowledge_case(self, connection: Connection, case: Case, who: str, now_s: float) -> None:
        if case.acknowledged_by is None:
            case.acknowledged_by = who
            routes = outbox.get_subscribed_routes(connection, case.line.id) & self._pagerduty_routes
            notification = self._build_notification(case, "acknowledgement", case.line)
            outbox.enqueue_notification(connection, routes, notification, None if case.is_held else now_s)

    def _close_case(
        self, connection: Connection, case: Case, who: str, finding: str, component: str | None, now_s: float
    ) -> None:
        was_open, case.acknowledged_by = case.is_open, case.acknowledged_by or who
        _mark_closed(case, who, finding, component, now_s)
        event_queue.enqueue_closure(connection, case, now_s)
        if case.is_held:
            outbox.cancel_entries(connection, case.line.id)
            case.is_held = False
        elif was_open:
            self._notify_routes(connection, case, "closure", _build_closure_line(case, now_s), now_s)

    def _reopen_case(self, connection: Connection, case: Case, who: str, reason: str, now_s: float) -> None:
        """Make the ended `case` new at `now_s`. Its finding and its inspection are withdrawn."""
        event_queue.void_closure(connection, case, who, reason, now_s)
        case.reset_workflow(now_s)
        case.is_held, case.stays_open = False, not case.is_firing
        line = case.line
        if case.requires_inspection:
            event_queue.enqueue_due_inspection(connection, case, line.aircraft, line.position, now_s)
        if case.is_open:
            summary = f"Reopened by {who}: {reason}\n{line.summary}"
            line = structs.replace(line, state="firing", time=to_utc_datetime(int(now_s)), summary=summary)
            self._notify_routes(connection, case, "reopening", line, now_s)

    def release_held_cases(self, connection: Connection, now_s: float, *, is_backlog_over: bool) -> None:
        """Release the open cases held for `MAX_HOLD_S` at `now_s`, or all held cases if `is_backlog_over`."""
        cutoff_s = now_s if is_backlog_over else now_s - MAX_HOLD_S
        for case in find_cases(
            connection, alerts.c.is_open, alerts.c.is_held, alerts.c.raised_s <= cutoff_s, lock=True
        ):
            self._release_case(connection, case, now_s)
            save_case(connection, case)

    def escalate_overdue_cases(self, connection: Connection, now_s: float) -> None:
        """Escalate each critical case that is unacknowledged for `escalate_after_min` at `now_s`."""
        minutes = self.settings.escalate_after_min
        is_unacknowledged = alerts.c.acknowledged_by.is_(None) & ~alerts.c.escalated & ~alerts.c.is_held
        is_overdue = alerts.c.raised_s <= now_s - 60 * minutes
        for case in find_cases(
            connection,
            alerts.c.is_open,
            alerts.c.rank == SEVERITY_RANK["critical"],
            is_unacknowledged,
            is_overdue,
            lock=True,
        ):
            case.escalated, message = True, f"Nobody has acknowledged this in {minutes:g} minutes."
            append_journal_entry(connection, case, "escalated", message, now_s)
            line = structs.replace(case.line, summary=f"{message} {case.line.summary}")
            self._notify_routes(connection, case, "escalation", line, now_s)
            save_case(connection, case)

    def notify_new_routes(self, connection: Connection, now_s: float) -> None:
        """Queue at `now_s` the open, unacknowledged alerts that no configured route has received.

        Alertmanager lists all open alerts, so a new Alertmanager route receives the other open alerts too.
        """
        for case in find_cases(connection, alerts.c.is_open, ~alerts.c.is_held, lock=True):
            subscribed = outbox.get_subscribed_routes(connection, case.line.id)
            matching = self.select_routes(case)
            is_known = case.acknowledged_by or subscribed & self.routes.keys()
            new_routes = (matching & self._alertmanager_routes if is_known else matching) - subscribed
            outbox.enqueue_notification(
                connection, new_routes, self._build_notification(case, "alert", case.line), now_s
            )

    def relabel_case(self, connection: Connection, case: Case, now_s: float) -> None:
        """Replace the labels of `case` in Alertmanager at `now_s`, and notify no other route."""
        if case.is_open:
            routes = outbox.get_subscribed_routes(connection, case.line.id) & self._alertmanager_routes
            notification = self._build_notification(case, "alert", case.line)
            outbox.enqueue_notification(connection, routes, notification, None if case.is_held else now_s)

    def _release_case(self, connection: Connection, case: Case, now_s: float) -> None:
        case.is_held, case.raised_s = False, now_s
        outbox.release_entries(connection, case.line.id, now_s, is_urgent=case.line.severity == "critical")

    def select_routes(self, case: Case) -> set[str]:
        """Return the names of the routes whose filters match `case`."""
        return {
            name
            for name, route in self.routes.items()
            if matches_route(route, case.line, self.fleet) and (case.escalated or not route.escalation_only)
        }

    def _notify_routes(
        self, connection: Connection, case: Case, occasion: Occasion, line: Alert, now_s: float
    ) -> None:
        routes = outbox.get_subscribed_routes(connection, line.id)
        if line.state == "firing":
            routes |= self.select_routes(case)
        notification = self._build_notification(case, occasion, line)
        if notification.is_event_end:
            routes -= {name for name, route in self.routes.items() if not route.SENDS_EVENT_ENDS}
        outbox.enqueue_notification(connection, routes, notification, None if case.is_held else now_s)

    def _build_notification(self, case: Case, occasion: Occasion, line: Alert) -> Notification:
        console_url = self.settings.console_url
        return Notification(
            key=compute_fingerprint(occasion, line),
            occasion=occasion,
            line=line,
            opened=to_utc_datetime(case.opened_s),
            firing_summary=case.line.summary,
            is_open=case.is_open,
            escalated=case.escalated,
            is_acknowledged=case.acknowledged_by is not None,
            operator=self.fleet.get_operator(line.aircraft),
            link=console_url and f"{console_url.rstrip('/')}/alerts/{quote(line.id, safe='')}",
        )
