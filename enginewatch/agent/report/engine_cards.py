"""Selection of the worst engines and alerts for the report, and the template data of each engine."""

import heapq
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import reduce
from operator import itemgetter, or_

import numpy as np

from enginewatch.agent.presentation.channels import get_baseline_kind
from enginewatch.agent.presentation.formatting import format_health
from enginewatch.agent.presentation.ranking import HEALTH_RANK, EngineCriteria, build_sort_key
from enginewatch.agent.report.alert_log import AlertHistory, AlertLog, Location
from enginewatch.agent.report.series import FleetSeries
from enginewatch.processors.schema.health import get_alert_flags, override_health
from enginewatch.processors.schema.identity import normalize_serial
from enginewatch.processors.schema.outputs import HEALTH_CLASSES, SEVERITY_RANK, Alert, Health


@dataclass(slots=True)
class EngineCard:
    """The template data of one engine."""

    aircraft: str
    position: int
    report_count: int
    health: Health
    health_text: str
    open_alerts: list[AlertHistory]
    serial: str | None
    baseline: str | None = None  # a result of `get_baseline_kind`
    unwatched: dict[str, dict[str, str]] = field(default_factory=dict)  # keyed by phase


def select_worst_alerts(series: FleetSeries, log: AlertLog, limit: int) -> list[AlertHistory]:
    """Return the worst `limit` alerts in `log`, worst first. `series` supplies each engine's health."""

    def get_health_rank(line: Alert) -> int:
        row = series.get_rows(line.aircraft).get(line.position or 0)
        return 0 if row is None else HEALTH_RANK[HEALTH_CLASSES[series.engines["health"][row]]]

    return heapq.nsmallest(
        limit,
        log.list_histories(),
        key=lambda history: history.build_sort_key(get_health_rank(history.firing_line)),
    )


def build_engine_cards(
    series: FleetSeries, log: AlertLog, limit: int, serials: Mapping[Location, str] | None = None
) -> list[EngineCard]:
    """Return the cards of the worst `limit` engines in `series` and `log`, worst first.

    `serials` maps each position to its last reported serial, to locate a moved engine with an inspection due.
    """
    alerts_by_location, inspections_without_series = _group_open_alerts(series, log, serials or {})
    engines, names = series.engines, list(series.aircraft_indexes)
    candidates: list[tuple[tuple[float, ...], tuple[str, int] | None, list[AlertHistory]]] = [
        (
            _build_engine_key(alerts, is_installed=not all(alert.is_engine_removed for alert in alerts)),
            None,
            alerts,
        )
        for alerts in inspections_without_series
    ]
    rows = engines[["aircraft", "position", "health", "egt_margin_c", "egt_trend_c"]].tolist()
    for aircraft_index, position, health_index, margin_c, trend_c in rows:
        aircraft = names[aircraft_index]
        alerts = [
            *alerts_by_location.get((aircraft, position), ()),
            *alerts_by_location.get((aircraft, None), ()),
        ]
        key = _build_engine_key(alerts, HEALTH_CLASSES[health_index], margin_c, trend_c)
        candidates.append((key, (aircraft, position), alerts))
    return [
        _build_card(series, *location, alerts) if location else _build_card_without_series(alerts)
        for _, location, alerts in heapq.nsmallest(limit, candidates, key=itemgetter(0))
    ]


def _build_engine_key(
    open_alerts: list[AlertHistory],
    health: Health = "unknown",
    margin_c: float = np.nan,
    trend_c: float = np.nan,
    is_installed: bool = True,
) -> tuple[float, ...]:
    is_inspection_due = any(history.is_inspection_due for history in open_alerts)
    criteria = EngineCriteria[float](
        is_inspection_due=is_inspection_due,
        is_installed_with_inspection_due=is_installed and is_inspection_due,
        severity_rank=max((SEVERITY_RANK[history.severity] for history in open_alerts), default=0),
        health_rank=HEALTH_RANK[health],
        has_unacknowledged_alert=bool(open_alerts),  # only the desk records acknowledgements
        has_engine_alert=any(history.firing_line.position for history in open_alerts),
        egt_margin_c=margin_c,
        egt_trend_c=trend_c,
    )
    return build_sort_key(criteria)


def _group_open_alerts(
    series: FleetSeries, log: AlertLog, serials: Mapping[Location, str]
) -> tuple[dict[Location, list[AlertHistory]], list[list[AlertHistory]]]:
    """Return the open alerts at each location, and the due inspections of each engine with no series."""
    locations_by_serial = defaultdict(set)
    for location, serial in serials.items():
        locations_by_serial[normalize_serial(serial)].add(location)
    alerts_by_location, inspections_by_engine = defaultdict(list), defaultdict(list)
    for history in sorted(log.open_alerts.values(), key=AlertHistory.build_sort_key):
        line = history.firing_line
        locations = set() if history.is_engine_removed else {(line.aircraft, line.position)}
        if history.is_inspection_due:
            if key := normalize_serial(line.serial):
                locations |= locations_by_serial[key]
            if not any(position in series.get_rows(aircraft) for aircraft, position in locations):
                inspections_by_engine[line.aircraft, line.position, key].append(history)
        if history.severity != "info":
            for location in locations:
                alerts_by_location[location].append(history)
    return dict(alerts_by_location), list(inspections_by_engine.values())


def _apply_open_alerts(health: Health, open_alerts: list[AlertHistory]) -> Health:
    return override_health(
        health, reduce(or_, (get_alert_flags(alert.firing_line) for alert in open_alerts), 0)
    )


def _build_card(
    series: FleetSeries, aircraft: str, position: int, open_alerts: list[AlertHistory]
) -> EngineCard:
    engine, scores = (
        series.engines[series.get_rows(aircraft)[position]],
        series.list_latest_scores(aircraft, position),
    )
    # The series has the health of the last report, which may precede an alert that a frame raised.
    health = _apply_open_alerts(HEALTH_CLASSES[engine["health"]], open_alerts)
    return EngineCard(
        aircraft=aircraft,
        position=position,
        report_count=int(engine["report_count"]),
        health=health,
        health_text=format_health(
            health,
            float(engine["egt_margin_c"]),
            has_open_warning=bool(open_alerts),
            point_count=int(engine["point_count"]),
        ),
        open_alerts=open_alerts,
        serial=next((score.serial for score in scores if score.serial), None),
        baseline=next(filter(None, (get_baseline_kind(score.flags) for score in scores)), None),
        unwatched={score.phase: score.unwatched for score in scores if score.phase and score.unwatched},
    )


def _build_card_without_series(inspections: list[AlertHistory]) -> EngineCard:
    line = inspections[0].firing_line
    health = _apply_open_alerts("unknown", inspections)
    return EngineCard(
        aircraft=line.aircraft,
        position=line.position or 0,
        report_count=0,
        health=health,
        health_text=format_health(health, np.nan, has_open_warning=True, point_count=0),
        open_alerts=inspections,
        serial=line.serial,
    )
