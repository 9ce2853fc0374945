"""The outcomes of alerts, and the rates at which coded findings confirm them."""

import math
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, case, func, select

from enginewatch.agent.storage.schema import alerts, installations
from enginewatch.models.components import COMPONENT_BY_NAME
from enginewatch.processors.schema.finding_codes import NO_FAULT_FOUND
from enginewatch.processors.schema.outputs import SEVERITY_RANK

type FindingKey = tuple[str | None, str | None]  # the `diagnosis` and the `component` of an alert

# The finding that counts, and the diagnosis that it judges: the latest coded closure that was not reopened.
_is_superseded = alerts.c.component.is_(None) & alerts.c.superseded_component.is_not(None)
COUNTED_FINDING = (
    case((_is_superseded, alerts.c.superseded_diagnosis), else_=alerts.c.diagnosis).label("diagnosis"),
    func.coalesce(alerts.c.component, alerts.c.superseded_component).label("component"),
)


class AlertOutcome(NamedTuple):
    """An alert, and what its closure recorded."""

    id: str
    aircraft: str
    position: int | None
    serial: str | None
    kind: str
    severity: str
    opened_s: float
    closed_s: float | None
    component: str | None  # the coded finding
    diagnosis: str | None  # the alert's likeliest component when it was closed
    installation_id: int | None  # None for an alert on a whole aircraft or on the fleet


class FindingCounts(NamedTuple):
    """The numbers of alerts with each outcome."""

    alert_count: int
    confirmed_count: int
    no_fault_found_count: int
    diagnosed_count: int  # confirmed alerts that had a `diagnosis`
    right_component_count: int

    @property
    def coded_count(self) -> int:
        """The number of alerts that were closed with a coded finding."""
        return self.confirmed_count + self.no_fault_found_count

    @property
    def hit_rate(self) -> float | None:
        """The fraction of coded findings that confirmed a fault."""
        return self.confirmed_count / self.coded_count if self.coded_count else None

    @property
    def no_fault_found_share(self) -> float | None:
        """The fraction of coded findings that are `no_fault_found`."""
        return self.no_fault_found_count / self.coded_count if self.coded_count else None

    @property
    def right_component_rate(self) -> float | None:
        """The fraction of diagnosed, confirmed faults that were in the likeliest component."""
        return self.right_component_count / self.diagnosed_count if self.diagnosed_count else None


def build_period_filter(first_s: float, last_s: float = math.inf) -> ColumnElement[bool]:
    """Match the warning and critical alerts that opened from `first_s` until before `last_s`."""
    is_in_period = (alerts.c.opened_s >= first_s) & (alerts.c.opened_s < last_s)
    return is_in_period & (alerts.c.rank > SEVERITY_RANK["info"])


def list_alert_outcomes(
    connection: Connection, first_s: float = 0.0, last_s: float = math.inf
) -> list[AlertOutcome]:
    """Return the alerts that match `build_period_filter(first_s, last_s)`, oldest first."""
    alert, engine = alerts.c, installations.c
    installation_id = (
        select(engine.id)
        .where(engine.aircraft == alert.aircraft, engine.position == alert.position)
        .where(func.coalesce(engine.serial == alert.serial, engine.first_s <= alert.opened_s))
        .order_by(engine.first_s.desc())
        .limit(1)
    )
    severity = case({rank: name for name, rank in SEVERITY_RANK.items()}, value=alert.rank)
    computed = {"severity": severity, "installation_id": installation_id.scalar_subquery()}
    computed |= {column.name: column for column in COUNTED_FINDING}
    query = select(*(computed[name] if name in computed else alert[name] for name in AlertOutcome._fields))
    query = query.where(build_period_filter(first_s, last_s))
    return list(map(AlertOutcome._make, connection.execute(query.order_by(alert.opened_s, alert.id)).all()))


def is_same_component(diagnosis: str, component: str) -> bool:
    """Return whether `diagnosis` and `component` are equal, or one is the family that includes the other.

    >>> [is_same_component("hpt", component) for component in ("hpt", "turbine", "lpt")]
    [True, True, False]
    """
    return diagnosis == component or any(
        member in COMPONENT_BY_NAME and COMPONENT_BY_NAME[member].cause == family
        for member, family in ((diagnosis, component), (component, diagnosis))
    )


def count_findings(outcomes: Iterable[AlertOutcome]) -> FindingCounts:
    """Return the counts of `outcomes`."""
    return sum_findings(Counter((outcome.diagnosis, outcome.component) for outcome in outcomes))


def sum_findings(alert_counts: Counter[FindingKey]) -> FindingCounts:
    """Return the totals of `alert_counts`."""
    confirmed_count = no_fault_found_count = diagnosed_count = right_count = 0
    for (diagnosis, component), count in alert_counts.items():
        if component == NO_FAULT_FOUND:
            no_fault_found_count += count
        elif component:
            confirmed_count += count
            if diagnosis:
                diagnosed_count += count
                right_count += count * is_same_component(diagnosis, component)
    return FindingCounts(
        alert_counts.total(), confirmed_count, no_fault_found_count, diagnosed_count, right_count
    )
