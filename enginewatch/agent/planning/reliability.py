"""The monthly reliability report: alerts, findings, removals, margins and oil consumption by engine type."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, NamedTuple

from dateutil.relativedelta import relativedelta
from msgspec import Struct
from sqlalchemy import Connection, func, select

from enginewatch.agent.planning.forecasts import get_engine_type
from enginewatch.agent.storage.findings import AlertOutcome, count_findings, list_alert_outcomes
from enginewatch.agent.storage.installations import get_latest_score_s
from enginewatch.agent.storage.schema import installations, months, readings
from enginewatch.errors import UserError
from enginewatch.processors.schema.units import DAY_S

ALL_TYPES, NO_ENGINE = "all types", "no engine"  # the latter is the type of an alert on the fleet or the feed
MONTH_FORMAT, YEAR_RANGE = "%Y-%m", range(1970, 9999)


class TypeFigures(Struct, frozen=True):
    """One type's figures for a month. The field names are the columns of the CSV file."""

    engine_type: str
    engines: int
    critical_alerts: int
    warning_alerts: int
    coded_findings: int
    confirmed_findings: int
    no_fault_found: int
    no_fault_found_pct: float | None
    removals: int
    engines_with_margin: int
    egt_margin_median_c: float | None
    egt_margin_min_c: float | None
    engines_with_oil_consumption: int
    oil_consumption_median_qt_h: float | None
    oil_consumption_max_qt_h: float | None


class EngineMonth(NamedTuple):
    """An installation, with its last values of the month."""

    installation: Any
    engine_type: str
    has_reported: bool
    is_removed: bool
    egt_margin_c: float | None
    oil_consumption_qt_h: float | None


@dataclass(frozen=True, slots=True)
class ReliabilityReport:
    month: str
    previous_month: str
    next_month: str
    is_complete: bool  # the fleet has reported on or after the month's last day
    types: list[TypeFigures]
    total: TypeFigures
    alert_counts: list[tuple[tuple[str, str], int]]  # by type and alert kind
    finding_counts: list[tuple[tuple[str, str], int]]  # by type and finding code
    removals: list[EngineMonth]


def parse_month(text: str) -> datetime:
    """Return the start of the month `text`, which is YYYY-MM. Raise `UserError` for anything else."""
    try:
        start = datetime.strptime(text, MONTH_FORMAT).replace(tzinfo=UTC)
    except ValueError:
        start = None
    if start is None or start.year not in YEAR_RANGE:
        raise UserError(f"The month {text!r} is not a year and a month such as 2026-03")
    return start


def find_default_month(connection: Connection) -> datetime:
    """Return the start of the last complete month of reports, or of the only month."""
    last_day = datetime.fromtimestamp(get_latest_score_s(connection) // DAY_S * DAY_S, UTC)
    end = (last_day + relativedelta(days=1)).replace(day=1)
    first_s = connection.scalar(select(func.min(installations.c.first_s)))
    return end - relativedelta(months=1) if first_s is not None and first_s < end.timestamp() else end


def build_reliability_report(connection: Connection, start: datetime | None) -> ReliabilityReport:
    """Return the report of the month from `start`, or of the default month."""
    start = start or find_default_month(connection)
    end = start + relativedelta(months=1)
    engines = _list_engine_months(connection, start, end)
    type_by_id = {engine.installation.id: engine.engine_type for engine in engines}
    type_by_aircraft = {engine.installation.aircraft: engine.engine_type for engine in engines}
    outcomes = list_alert_outcomes(connection, start.timestamp(), end.timestamp())
    outcomes_by_type = defaultdict[str, list[AlertOutcome]](list)
    for outcome in outcomes:
        engine_type = type_by_id.get(outcome.installation_id) or type_by_aircraft.get(
            outcome.aircraft, NO_ENGINE
        )
        outcomes_by_type[engine_type].append(outcome)
    engines = [each for each in engines if each.is_removed or each.has_reported]
    typed_outcomes = [(name, outcome) for name, group in outcomes_by_type.items() for outcome in group]
    return ReliabilityReport(
        month=start.strftime(MONTH_FORMAT),
        previous_month=(start - relativedelta(months=1)).strftime(MONTH_FORMAT),
        next_month=end.strftime(MONTH_FORMAT),
        is_complete=get_latest_score_s(connection) >= end.timestamp() - DAY_S,
        types=[
            _summarize_type(
                name, [each for each in engines if each.engine_type == name], outcomes_by_type[name]
            )
            for name in sorted({engine.engine_type for engine in engines} | outcomes_by_type.keys())
        ],
        total=_summarize_type(ALL_TYPES, engines, outcomes),
        alert_counts=sorted(Counter((name, each.kind) for name, each in typed_outcomes).items()),
        finding_counts=sorted(
            Counter((name, each.component) for name, each in typed_outcomes if each.component).items()
        ),
        removals=sorted(
            (each for each in engines if each.is_removed), key=lambda each: each.installation.removed_s
        ),
    )


def _list_engine_months(connection: Connection, start: datetime, end: datetime) -> list[EngineMonth]:
    """Return every installation that began before `end`, with its values for the month from `start`."""
    engine, start_s, end_s, earlier = installations.c, start.timestamp(), end.timestamp(), readings.alias().c
    last_s = select(func.max(earlier.time_s)).where(earlier.installation == engine.id, earlier.time_s < end_s)
    is_last = (readings.c.installation == engine.id) & (
        readings.c.time_s == last_s.correlate(installations).scalar_subquery()
    )
    query = (
        select(
            *(
                engine[name]
                for name in ("id", "aircraft", "position", "serial", "model", "engine_type", "removed_s")
            ),
            *(readings.c[name] for name in ("time_s", "egt_margin_c", "oil_consumption_qt_h")),
        )
        .select_from(installations.outerjoin(readings, is_last))
        .where(engine.first_s < end_s)
    )
    # Retention replaces old readings with monthly sums, which have a mean margin and no oil consumption.
    expired = connection.execute(select(months).where(months.c.month == start.strftime(MONTH_FORMAT))).all()
    expired_ids = {row.installation for row in expired}
    mean_margins_c = {
        row.installation: row.total / row.count for row in expired if row.figure == "egt_margin_c"
    }
    engines = {}
    for row in connection.execute(query.order_by(engine.first_s, engine.id)):
        has_reading = row.time_s is not None and row.time_s >= start_s
        engines[row.id] = EngineMonth(
            row,
            get_engine_type(row),
            has_reading or row.id in expired_ids,
            row.removed_s is not None and start_s <= row.removed_s < end_s,
            row.egt_margin_c if has_reading else mean_margins_c.get(row.id),
            row.oil_consumption_qt_h if has_reading else None,
        )
    return list(engines.values())


def _summarize_type(
    name: str, engines: Sequence[EngineMonth], outcomes: Sequence[AlertOutcome]
) -> TypeFigures:
    # An engine that moved during the month counts once, with the values of its last installation.
    latest = {each.installation.serial or each.installation.id: each for each in engines if each.has_reported}
    margins_c = [each.egt_margin_c for each in latest.values() if each.egt_margin_c is not None]
    oil_qt_h = [
        each.oil_consumption_qt_h for each in latest.values() if each.oil_consumption_qt_h is not None
    ]
    findings, severities = count_findings(outcomes), Counter(outcome.severity for outcome in outcomes)
    share = findings.no_fault_found_share
    return TypeFigures(
        engine_type=name,
        engines=len(latest),
        critical_alerts=severities["critical"],
        warning_alerts=severities["warning"],
        coded_findings=findings.coded_count,
        confirmed_findings=findings.confirmed_count,
        no_fault_found=findings.no_fault_found_count,
        no_fault_found_pct=None if share is None else round(100 * share, 1),
        removals=sum(each.is_removed for each in engines),
        engines_with_margin=len(margins_c),
        egt_margin_median_c=round(statistics.median(margins_c), 1) if margins_c else None,
        egt_margin_min_c=round(min(margins_c), 1) if margins_c else None,
        engines_with_oil_consumption=len(oil_qt_h),
        oil_consumption_median_qt_h=round(statistics.median(oil_qt_h), 3) if oil_qt_h else None,
        oil_consumption_max_qt_h=max(oil_qt_h, default=None),
    )
