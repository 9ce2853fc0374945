"""The daily digest, which lists a route's open and recently ended alerts."""

from sqlalchemy import Connection

from enginewatch.agent.desk.alert_service import AlertService
from enginewatch.agent.notifications import outbox
from enginewatch.agent.notifications.notification import WHOLE_FLEET, Notification
from enginewatch.agent.notifications.selection import get_last_occurrence_s
from enginewatch.agent.notifications.text import format_subject
from enginewatch.agent.presentation import formatting
from enginewatch.agent.presentation.ranking import AlertCriteria, build_sort_key
from enginewatch.agent.storage.cases import Case, find_cases, to_utc_datetime
from enginewatch.agent.storage.database import get_bookmark, set_bookmark
from enginewatch.agent.storage.decoding import compute_fingerprint
from enginewatch.agent.storage.schema import alerts
from enginewatch.processors.schema.outputs import SEVERITY_RANK, Alert
from enginewatch.processors.schema.units import DAY_S

MAX_LISTED_CASES = 100


def enqueue_digests(connection: Connection, alert_service: AlertService, now_s: float) -> None:
    """Queue the digest of each route of `alert_service` that is due at `now_s`.

    After downtime, only the latest missed digest is sent. An empty digest is sent too, as a heartbeat.
    """
    for name, route in alert_service.routes.items():
        if route.digest_at is None:
            continue
        scheduled_s = get_last_occurrence_s(route, route.digest_at, now_s)
        previous_s = get_bookmark(connection, f"digest {name}")
        if previous_s is not None and previous_s >= scheduled_s:
            continue
        set_bookmark(connection, f"digest {name}", scheduled_s)
        if previous_s is None:  # a new route receives its first digest at the next `digest_at`
            continue
        recent_cases = find_cases(connection, alerts.c.is_open | (alerts.c.opened_s > scheduled_s - DAY_S))
        summary = _format_summary(
            [case for case in recent_cases if name in alert_service.select_routes(case)]
        )
        key, time = compute_fingerprint("digest", name, scheduled_s), to_utc_datetime(scheduled_s)
        line = Alert(key, WHOLE_FLEET, None, None, time, "digest", "info", "firing", (), summary, "")
        notification = Notification(
            key, "digest", line, time, summary, link=alert_service.settings.console_url
        )
        outbox.enqueue_notification(connection, [name], notification, now_s)


def _build_case_sort_key(case: Case) -> tuple[float, ...]:
    """Rank open cases first, because the list is truncated. The digest does not load engine health."""
    criteria = AlertCriteria[float](
        is_inspection_due=case.is_inspection_due,
        severity_rank=SEVERITY_RANK[case.line.severity],
        is_open=case.is_open,
        is_unacknowledged=case.status == "new",
        health_rank=0,
        is_engine_alert=case.line.position is not None,
        opened_s=case.opened_s,
    )
    return (not case.is_open, *build_sort_key(criteria))


def _format_summary(cases: list[Case]) -> str:
    cases.sort(key=_build_case_sort_key)
    open_count = sum(case.is_open for case in cases)
    ended_count = len(cases) - open_count
    lines = [
        f"{formatting.format_count(open_count, 'alert')} open; {ended_count:,} came and went in the last day."
    ]
    lines += [
        f"{case.line.severity.upper()} ({case.status}) {format_subject(case.line)}. {case.line.summary}"
        for case in cases[:MAX_LISTED_CASES]
    ]
    if len(cases) > MAX_LISTED_CASES:
        lines.append(f"And {len(cases) - MAX_LISTED_CASES:,} more, in the console.")
    return "\n\n".join(lines)
