"""Loads the evidence on an alert's page."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection

from enginewatch.agent.console.charts import load_history
from enginewatch.agent.console.engine_views import load_engine
from enginewatch.agent.presentation.evidence import (
    AlertEvidence,
    build_evidence,
    list_evidence_fields,
    list_flight_times_s,
)
from enginewatch.agent.presentation.flights import find_flight_period_s
from enginewatch.agent.presentation.readings import Readings
from enginewatch.agent.presentation.trends import PlottedAlert
from enginewatch.agent.storage import queries
from enginewatch.agent.storage.cases import Case
from enginewatch.processors.schema.fleet import Fleet
from enginewatch.processors.schema.units import DAY_S

EVIDENCE_WINDOW_S = 365 * DAY_S  # before and after an alert; the plots select fewer reports by count


@dataclass(frozen=True, slots=True)
class PageEvidence:
    engines: Sequence[Any]  # an `installations` row for each engine that the alert concerns
    predecessor: Any  # the row of the engine that an engine change removed, or None
    plots: AlertEvidence


def load_evidence(connection: Connection, fleet: Fleet, alert: Case) -> PageEvidence:
    """Return the evidence of `alert`, with the maintenance and the cycles in `fleet`."""
    plotted = PlottedAlert(alert.line, alert.opened_s, alert.finding_times_s)
    line, time_s = alert.line, plotted.raised_s
    rows_by_engine: dict[object, Any] = {}
    for row in sorted(queries.list_alert_installations(connection, line.id), key=lambda row: row.first_s):
        # Of an engine's installations, select the one in which the alert was raised.
        if (key := row.serial or row.id) not in rows_by_engine or row.first_s <= time_s:
            rows_by_engine[key] = row
    rows = sorted(rows_by_engine.values(), key=lambda row: (row.position, row.first_s))
    period_s, histories, predecessor = (
        (alert.opened_s - EVIDENCE_WINDOW_S, time_s + EVIDENCE_WINDOW_S),
        [],
        None,
    )
    field_names = list_evidence_fields(line)
    for row in rows:
        engine = load_engine(connection, fleet, row.id)
        if line.kind == "engine_change":
            predecessor, _ = queries.find_adjacent_installations(connection, row)
        if predecessor:  # two engines share no cycle axis
            history = load_history(
                connection, Fleet(), engine, period_s, field_names - {"cycles"}, [predecessor, row]
            )
        else:
            history = load_history(connection, fleet, engine, period_s, field_names)
        histories.append((f"{row.aircraft} engine {row.position}", None, history))
    flights = (
        (each, _load_flight(connection, rows[0], each)) for each in list_flight_times_s(plotted) if rows
    )
    return PageEvidence(rows, predecessor, build_evidence(plotted, histories, flights))


def _load_flight(connection: Connection, installation: Any, time_s: float) -> dict[int, Readings]:
    """Return each position's trace of the flight that the row `installation` made at `time_s`."""
    duration_s = queries.MAX_FLIGHT_DURATION_S
    trace = queries.load_trace(connection, installation.id, time_s - duration_s, time_s + duration_s)
    if (period_s := find_flight_period_s(trace, time_s)) is None:
        return {}
    traces = {installation.position: trace.select_period(*period_s)}
    for sister in queries.list_sister_installations(connection, installation):
        if len(sister_trace := queries.load_trace(connection, sister.id, *period_s)):
            traces[sister.position] = sister_trace
    return traces
