"""The status of the desk and its routes, which any process can read from the database."""

import math
from collections.abc import Iterable

from msgspec import Struct, field
from sqlalchemy import Connection, func, select

from enginewatch.agent.notifications.outbox import IS_NEXT_OF_ALERT
from enginewatch.agent.storage.database import get_bookmark
from enginewatch.agent.storage.schema import maintenance_events, outbox, route_tallies

HEARTBEAT_KEY = "pulse"  # bookmark key of the last progress time and the lag in offsets
LAST_SCORE_TIME_KEY = "heard"  # bookmark key of the time at which the last score was received
ACTIVE_SENDER_KEY = "active sender"  # bookmark key of the other desk that sends the notifications, if any
HEARTBEAT_TIMEOUT_S = 60.0


class SupervisorState(Struct):
    """The state of the desk process as recorded by the worker, including process failures."""

    up_after_s: float = 0.0  # `DeskStatus.up` requires a heartbeat after this Unix time
    failure: str | None = None  # the reason for the last process exit
    # The offset ranges available in Kafka, keyed by topic and partition.
    offsets: dict[tuple[str, int], range] = field(default_factory=dict)
    stall_s: float = math.inf  # the time without progress after which the broker or the monitor is stalled
    broker_response_s: float | None = None  # Unix time of the broker's last response, or of startup
    # Unix time of the last progress in the input partition that has had unread messages for longest.
    backlog_progress_s: float | None = None

    def get_stall_duration_s(self, progress_s: float | None, now_s: float) -> float | None:
        """Return the time from `progress_s` to `now_s` if it exceeds `stall_s`, and otherwise None."""
        return now_s - progress_s if progress_s and now_s - progress_s > self.stall_s else None


class RouteStatus(Struct):
    """A route's queue and delivery counters. The field names are keys of the HTTP API."""

    name: str
    configured: bool
    waiting: int = 0
    oldest_s: float = 0.0  # time since the oldest entry became due, excluding quiet hours and backlog holds
    delivered: int = 0
    failed: int = 0
    error: str | None = None
    refused: int = 0  # the number of `waiting` entries that the receiver has refused permanently


class DeskStatus(Struct):
    """The desk's liveness and lag. The field names are keys of the HTTP API."""

    idle_s: float | None  # time since the last heartbeat; None if no heartbeat is stored
    lag_offsets: int
    routes: list[RouteStatus]
    up: bool
    failure: str | None  # the reason for the last process exit, until the desk recovers
    pending_maintenance_events: int  # number of events that the monitor has not acknowledged
    pending_maintenance_age_s: float
    standby_for: str | None  # the desk with another database that sends the notifications, if any
    broker_stalled_s: float | None  # time since the broker last responded, if that is a stall
    monitor_stalled_s: float | None  # time for which input has waited unread, if that is a stall

    @property
    def has_stopped(self) -> bool:
        """Whether the last heartbeat is older than `HEARTBEAT_TIMEOUT_S`."""
        return self.idle_s is not None and self.idle_s > HEARTBEAT_TIMEOUT_S


def get_desk_status(
    connection: Connection,
    route_names: Iterable[str],
    now_s: float,
    supervisor_state: SupervisorState | None = None,
) -> DeskStatus:
    """Return the status at `now_s` of the desk and of `route_names`, using `supervisor_state` if given.

    A route that is no longer configured is listed while it has outbox entries.
    """
    routes = {name: RouteStatus(name, True) for name in route_names}
    active_sender = get_bookmark(connection, ACTIVE_SENDER_KEY) if routes else None
    queue_query = select(
        outbox.c.route,
        func.count(),
        func.count().filter(outbox.c.refusals > 0),
        func.min(outbox.c.ready_s).filter(IS_NEXT_OF_ALERT),  # a later entry may wait for a deferred one
    ).group_by(outbox.c.route)
    for name, count, refused_count, ready_s in connection.execute(queue_query):
        route = routes.setdefault(name, RouteStatus(name, False))
        route.waiting, route.refused = count, refused_count
        route.oldest_s = 0.0 if active_sender else max(0.0, now_s - (ready_s or now_s))
    for row in connection.execute(select(route_tallies).where(route_tallies.c.route.in_(routes))):
        route = routes[row.route]
        route.delivered, route.failed, route.error = row.delivered, row.failed, row.error
    heartbeat_s, lag_offsets = get_bookmark(connection, HEARTBEAT_KEY) or (None, 0)
    supervisor_state = supervisor_state or SupervisorState()
    is_up = heartbeat_s is not None and heartbeat_s > max(
        supervisor_state.up_after_s, now_s - HEARTBEAT_TIMEOUT_S
    )
    pending = select(func.count(), func.min(maintenance_events.c.recorded_s))
    pending_count, recorded_s = connection.execute(pending.where(~maintenance_events.c.is_acknowledged)).one()
    return DeskStatus(
        idle_s=heartbeat_s and max(0.0, now_s - heartbeat_s),
        lag_offsets=_compute_lag(connection, supervisor_state.offsets)
        if supervisor_state.offsets
        else lag_offsets,
        routes=list(routes.values()),
        up=is_up,
        failure=None if is_up else supervisor_state.failure,
        pending_maintenance_events=pending_count,
        pending_maintenance_age_s=max(0.0, now_s - (recorded_s or now_s)),
        standby_for=active_sender,
        broker_stalled_s=supervisor_state.get_stall_duration_s(supervisor_state.broker_response_s, now_s),
        monitor_stalled_s=supervisor_state.get_stall_duration_s(supervisor_state.backlog_progress_s, now_s),
    )


def _compute_lag(connection: Connection, offsets: dict[tuple[str, int], range]) -> int:
    next_offsets = {
        topic: get_bookmark(connection, f"reached {topic}") or {} for topic in {t for t, _ in offsets}
    }
    return sum(
        len(range(max(available.start, next_offsets[topic].get(str(partition), 0)), available.stop))
        for (topic, partition), available in offsets.items()
    )
