"""Groups a storm, which is one cause on many aircraft at about the same time, into one notification."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from operator import attrgetter

from msgspec import structs

from enginewatch.agent.notifications.notification import WHOLE_FLEET, Notification
from enginewatch.agent.notifications.outbox import Delivery, OutboxEntry
from enginewatch.agent.notifications.routes import PagerDutyRoute, Route
from enginewatch.agent.notifications.text import format_location, format_status
from enginewatch.agent.presentation import formatting
from enginewatch.agent.storage.decoding import compute_fingerprint

# A cause is a storm while MIN_AIRCRAFT_COUNT aircraft have notified it within DETECTION_WINDOW_S.
MIN_AIRCRAFT_COUNT, DETECTION_WINDOW_S = 5, 1800.0
COLLECTION_DELAY_S = 10.0  # the alerts of one burst arrive in several Kafka transactions
MIN_NOTICE_INTERVAL_S = 300.0
MAX_EXAMPLE_COUNT = 5


@dataclass(slots=True)
class _CauseHistory:
    last_seen_s: dict[str, float] = field(default_factory=dict)  # keyed by aircraft
    last_notice_s: float = float("-inf")
    next_notice_s: float | None = None  # set while entries are deferred


@dataclass(slots=True)
class DeliveryPlan:
    """The deliveries to attempt now, in order, and the entries to defer, keyed by their new due time."""

    deliveries: list[Delivery] = field(default_factory=list)
    deferrals: dict[float, list[OutboxEntry]] = field(default_factory=lambda: defaultdict(list))


def _build_storm_notification(members: Sequence[Notification]) -> Notification:
    first = members[0]
    lines = sorted((member.line for member in members), key=format_location)
    aircraft_count = len({line.aircraft for line in lines})
    paragraphs = [
        f"{len(lines):,} alerts on {aircraft_count:,} aircraft ({formatting.format_headline(first.line)}): "
        f"{', '.join(map(format_location, lines))}.",
        *(f"{format_location(line)}: {line.summary}" for line in lines[:MAX_EXAMPLE_COUNT]),
    ]
    if len(lines) > MAX_EXAMPLE_COUNT:
        paragraphs.append(f"The console has the other {len(lines) - MAX_EXAMPLE_COUNT:,}.")
    advice = list(dict.fromkeys(line.advice for line in lines))
    if first.line.state == "firing":
        advice.append("Check too for a common cause, such as a change of software, units or data feed.")
    # The id depends only on the first member, so that a retry with more members has the same incident key.
    line = structs.replace(
        first.line,
        id=compute_fingerprint("storm", first.key), aircraft=WHOLE_FLEET, position=None, serial=None,
        time=max(line.time for line in lines), causes=(), count=None, peak=None, lowest=None,
        condition=None, findings=(),
        summary="\n\n".join(paragraphs), advice=" ".join(advice),
    )  # fmt: skip
    return Notification(
        key=compute_fingerprint("storm", [member.key for member in members]),
        occasion="storm",
        line=line,
        opened=min(member.opened for member in members),
        firing_summary=line.summary,
        is_open=first.is_open,
        escalated=first.escalated,
        link=first.link and first.link.rpartition("/")[0],  # the console's list of alerts
    )


class StormGrouper:
    """Plans the deliveries of `route`. Deferrals are in the outbox, so a restart loses only the history."""

    def __init__(self, route: Route) -> None:
        self._route = route
        self._histories: dict[Hashable, _CauseHistory] = defaultdict(_CauseHistory)

    def _get_cause_key(self, entry: OutboxEntry) -> Hashable | None:
        """Return the value that `entry` shares with the rest of a storm, or None if it is never grouped."""
        notification = entry.notification
        if not self._route.groups_storms or not notification or notification.line.aircraft == WHOLE_FLEET:
            return None
        line = notification.line
        if notification.occasion not in ("alert", "escalation"):
            return None
        # Each critical alert has its own incident, and an existing incident receives its own updates.
        has_own_incident = entry.is_urgent or entry.previous or not notification.is_open
        if isinstance(self._route, PagerDutyRoute) and (has_own_incident or line.state == "resolved"):
            return None
        return formatting.format_headline(line), line.severity, format_status(notification), entry.is_urgent

    def plan_deliveries(self, entries: Sequence[OutboxEntry], now_s: float) -> DeliveryPlan:
        """Plan `entries`, which are due at `now_s`. An urgent entry is never deferred."""
        cause_keys = [self._get_cause_key(entry) for entry in entries]
        groups: dict[Hashable, list[OutboxEntry]] = defaultdict(list)
        for entry, cause_key in zip(entries, cause_keys, strict=True):
            if cause_key is not None:
                groups[cause_key].append(entry)
        storm_keys = {key for key, group in groups.items() if self._update_history(key, group, now_s)}
        plan = DeliveryPlan()
        for entry, cause_key in zip(entries, cause_keys, strict=True):
            if cause_key not in storm_keys:
                plan.deliveries.append(Delivery([entry], entry.notification, entry.previous))
            elif entry is groups[cause_key][0]:
                self._plan_storm(plan, self._histories[cause_key], groups[cause_key], now_s)
        return plan

    def record_delivery(self, delivery: Delivery, now_s: float) -> None:
        """Start the minimum interval of the storm whose `delivery` was accepted at `now_s`, if any."""
        history = self._histories.get(self._get_cause_key(delivery.entries[0]))
        if history and history.next_notice_s is not None:
            history.last_notice_s, history.next_notice_s = now_s, None

    def _update_history(self, cause_key: Hashable, group: Sequence[OutboxEntry], now_s: float) -> bool:
        """Add the aircraft of `group` to the history of `cause_key`, and return whether it is a storm."""
        history = self._histories[cause_key]
        history.last_seen_s = {
            name: seen_s
            for name, seen_s in history.last_seen_s.items()
            if seen_s > now_s - DETECTION_WINDOW_S
        } | {entry.notification.line.aircraft: now_s for entry in group if entry.notification}
        return len(history.last_seen_s) >= MIN_AIRCRAFT_COUNT

    def _plan_storm(
        self, plan: DeliveryPlan, history: _CauseHistory, group: list[OutboxEntry], now_s: float
    ) -> None:
        first = group[0]
        if not first.is_urgent:
            if history.next_notice_s is None:
                history.next_notice_s = max(
                    now_s + COLLECTION_DELAY_S, history.last_notice_s + MIN_NOTICE_INTERVAL_S
                )
            if now_s < history.next_notice_s:
                plan.deferrals[history.next_notice_s] += group
                return
        if len(group) == 1:
            plan.deliveries.append(Delivery(group, first.notification, first.previous))
        else:
            oldest_first = sorted(group, key=attrgetter("id"))  # `group` has the retried entries last
            members = [entry.notification for entry in oldest_first if entry.notification]
            plan.deliveries.append(Delivery(group, _build_storm_notification(members), None))
