"""The view model of the hit rate: how often coded findings confirmed the alerts and their diagnoses."""

from collections import Counter, defaultdict

from msgspec import Struct
from sqlalchemy import Connection, func, select

from enginewatch.agent.storage.findings import (
    COUNTED_FINDING,
    FindingCounts,
    FindingKey,
    build_period_filter,
    sum_findings,
)
from enginewatch.agent.storage.schema import alerts
from enginewatch.processors.schema.units import DAY_S


class HitRate(Struct):
    """The counts of the alerts that opened from `first_s`. Each dictionary has its largest group first."""

    first_s: float
    total: FindingCounts
    by_kind: dict[str, FindingCounts]
    by_diagnosis: dict[str, FindingCounts]
    findings_by_diagnosis: dict[str, dict[str | None, int]]  # the count of each code, commonest first


def load_hit_rate(connection: Connection, day_count: int, now_s: float) -> HitRate:
    """Return the counts of `day_count` days up to the newest alert before `now_s`. A replay may be old."""
    newest_s = connection.scalar(select(func.max(alerts.c.opened_s)).where(alerts.c.opened_s <= now_s))
    first_s = max(0.0, (newest_s or 0.0) - day_count * DAY_S)
    counted = select(alerts.c.kind, *COUNTED_FINDING).where(build_period_filter(first_s)).subquery().c
    columns = counted.kind, counted.diagnosis, counted.component
    query = select(*columns, func.count()).group_by(*columns)
    by_kind, by_diagnosis = (defaultdict[str, Counter[FindingKey]](Counter) for _ in range(2))
    for kind, diagnosis, component, count in connection.execute(query.order_by(*columns)):
        by_kind[kind][diagnosis, component] += count
        if diagnosis and component:
            by_diagnosis[diagnosis][diagnosis, component] += count
    return HitRate(
        first_s,
        sum_findings(sum(by_kind.values(), Counter())),
        _sum_groups(by_kind),
        _sum_groups(by_diagnosis),
        {
            diagnosis: {component: count for (_, component), count in counts.most_common()}
            for diagnosis, counts in by_diagnosis.items()
        },
    )


def _sum_groups(groups: dict[str, Counter[FindingKey]]) -> dict[str, FindingCounts]:
    return {
        name: sum_findings(groups[name]) for name in sorted(groups, key=lambda name: -groups[name].total())
    }
