"""Route filters and quiet hours."""

import logging
from collections.abc import Mapping
from datetime import datetime, time, timedelta
from zoneinfo import ZoneInfo

from enginewatch.agent.notifications.notification import WHOLE_FLEET
from enginewatch.agent.notifications.routes import Route
from enginewatch.processors.schema.fleet import Fleet
from enginewatch.processors.schema.identity import normalize_registration
from enginewatch.processors.schema.outputs import SEVERITY_RANK, Alert, get_kinds

log = logging.getLogger(__name__)


def matches_route(route: Route, line: Alert, fleet: Fleet) -> bool:
    """Return whether `line` passes the filters of `route`. `fleet` supplies operators and aliases."""
    if SEVERITY_RANK[line.severity] < SEVERITY_RANK[route.min_severity] or (
        route.kinds and get_kinds(line).isdisjoint(route.kinds)
    ):
        return False
    if line.aircraft == WHOLE_FLEET:  # fleet-wide alerts bypass the operator and aircraft filters
        return True
    if route.operators and fleet.get_operator(line.aircraft) not in route.operators:
        return False
    selected_keys = {normalize_registration(fleet.resolve_name(name)) for name in route.aircraft}
    return not selected_keys or normalize_registration(line.aircraft) in selected_keys


def warn_of_unknown_operators(routes: Mapping[str, Route], fleet: Fleet) -> None:
    """Log each operator of `routes` that is not in `fleet`, because such a filter matches no aircraft."""
    known_operators = {entry.operator for entry in fleet.aircraft.values()}
    for name, route in routes.items():
        for operator in sorted(set(route.operators) - known_operators):
            log.warning(
                "desk: route %s filters on operator %r, which no aircraft in the fleet file has",
                name,
                operator,
            )


def get_last_occurrence_s(route: Route, local_time: str, now_s: float, day_offset: int = 0) -> float:
    """Return the last time up to `now_s` that was `local_time` (HH:MM) in the time zone of `route`.

    The result is shifted by `day_offset` calendar days.
    """
    now = datetime.fromtimestamp(now_s, ZoneInfo(route.timezone))
    today = datetime.combine(now.date(), time.fromisoformat(local_time), now.tzinfo)
    return (today + timedelta(days=day_offset - (today.timestamp() > now_s))).timestamp()


def get_quiet_hours_end_s(route: Route, now_s: float) -> float | None:
    """Return when the quiet hours of `route` end, or None if `now_s` is outside them."""
    if route.quiet_hours is None:
        return None
    start, end = route.quiet_hours
    is_quiet = get_last_occurrence_s(route, start, now_s) > get_last_occurrence_s(route, end, now_s)
    return get_last_occurrence_s(route, end, now_s, day_offset=1) if is_quiet else None
