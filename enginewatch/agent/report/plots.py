"""Arranges a replay's history for the plots that the report shares with the console."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from enginewatch.agent.presentation.channels import get_baseline_kind
from enginewatch.agent.presentation.chart_data import ChartSet
from enginewatch.agent.presentation.evidence import AlertEvidence, build_evidence, list_flight_times_s
from enginewatch.agent.presentation.fleet_view import FIGURE_FIELDS, EngineFigures
from enginewatch.agent.presentation.flights import build_flight_charts
from enginewatch.agent.presentation.formatting import format_headline, format_position
from enginewatch.agent.presentation.readings import NO_READINGS, Readings
from enginewatch.agent.presentation.trends import (
    EngineHistory,
    PlottedAlert,
    build_trend_charts,
    list_alert_markers,
)
from enginewatch.agent.report.alert_log import AlertHistory, Location
from enginewatch.agent.report.flights import Flight
from enginewatch.agent.report.score_reader import ReplayHistory
from enginewatch.agent.report.series import FleetSeries
from enginewatch.processors.ingest.timeline import MIN_STRAY_OFFSET_S
from enginewatch.processors.schema.identity import normalize_serial
from enginewatch.processors.schema.messages import MAX_ENGINES
from enginewatch.processors.schema.outputs import Severity


class EngineChange(NamedTuple):
    """One engine replaced another. A URL is that of the card where the engine is now, if it has one."""

    time_s: float
    old_serial: str
    old_url: str | None
    new_serial: str
    new_url: str | None


@dataclass(frozen=True, slots=True)
class FlightCard:
    """The template data of one flight."""

    flight: Flight
    badges: list[tuple[Severity, str]]
    charts: ChartSet


class ReportPlots:
    """Builds the plots of `history`. `card_urls` links to the engines that have a card."""

    def __init__(
        self,
        series: FleetSeries,
        history: ReplayHistory,
        flights: Sequence[Flight],
        card_urls: Mapping[Location, str],
    ) -> None:
        self._series, self._history, self._flights, self._card_urls = series, history, flights, card_urls
        self._reference_s = float(series.engines["last_s"].max(initial=0.0))
        self._urls_by_serial = {
            normalize_serial(history.serials[location][-1][1]): url
            for location, url in card_urls.items()
            if history.serials.get(location)
        }

    def _get_readings(self, aircraft: str, position: int) -> Readings:
        """Return the readings at `position` of `aircraft`, without those that have a stray date."""
        readings = self._history.readings.get((aircraft, position), NO_READINGS)
        if (row := self._series.get_rows(aircraft).get(position)) is None:
            return readings
        return readings.select_period(-math.inf, self._series.engines["last_s"][row] + MIN_STRAY_OFFSET_S)

    def _build_history(self, aircraft: str, position: int) -> EngineHistory:
        readings = self._get_readings(aircraft, position)
        if len(serials := self._history.serials.get((aircraft, position), [])) > 1:
            # The cycles of the engines that were there earlier are on another scale.
            cycles = np.where(readings.times_s >= serials[-1][0], readings.get("cycles"), np.nan)
            readings = replace(readings, columns={**readings.columns, "cycles": cycles})
        others = (each for each in self._series.get_rows(aircraft) if each != position)
        alerts = [each for each in self._history.alerts[aircraft] if each.line.position in (position, None)]
        return EngineHistory(readings, {each: self._get_readings(aircraft, each) for each in others}, alerts)

    def build_engine_charts(self, aircraft: str, position: int, card_number: int) -> ChartSet | None:
        """Return the trends at `position` of `aircraft`, for the card with `card_number`."""
        return build_trend_charts(
            f"trends-{card_number}", self._build_history(aircraft, position), self._reference_s
        )

    def list_engine_changes(self, aircraft: str, position: int) -> list[EngineChange]:
        """Return the engine changes at `position` of `aircraft`, oldest first."""
        get_url = self._urls_by_serial.get
        return [
            EngineChange(time_s, old, get_url(normalize_serial(old)), new, get_url(normalize_serial(new)))
            for (_, old), (time_s, new) in pairwise(self._history.serials.get((aircraft, position), ()))
        ]

    def build_alert_evidence(self, history: AlertHistory) -> AlertEvidence:
        """Return the evidence of the alert of `history`."""
        line = history.firing_line
        positions = [line.position] if line.position else range(1, MAX_ENGINES + 1)
        engines = [
            (
                f"{line.aircraft} engine {each}",
                self._card_urls.get((line.aircraft, each)),
                self._build_history(line.aircraft, each),
            )
            for each in positions
        ]
        times_by_id = {each.line.id: each.finding_times_s for each in self._history.alerts[line.aircraft]}
        alert = PlottedAlert(line, history.lines[0].time.timestamp(), times_by_id.get(line.id, ()))
        flights = (
            (time_s, self._history.traces[index])
            for time_s in list_flight_times_s(alert)
            for index, flight in enumerate(self._flights)
            if flight.includes(line.aircraft, time_s)
        )
        return build_evidence(alert, engines, flights)

    def build_flight_cards(self) -> list[FlightCard]:
        """Return a card for each of the flights."""
        cards = []
        for index, flight in enumerate(self._flights):
            badges, markers = set(), []
            for alert in self._history.alerts[flight.aircraft]:
                subject = f"{format_position(alert.line)}: {format_headline(alert.line)}"
                for marker in list_alert_markers(alert):
                    if flight.includes(flight.aircraft, marker.time_s):
                        badges.add((alert.line.severity, subject))
                        markers.append(marker._replace(label=subject))
            if charts := build_flight_charts(f"flight-{index + 1}", self._history.traces[index], markers):
                cards.append(FlightCard(flight, sorted(badges), charts))
        return cards


def list_engine_figures(series: FleetSeries, card_urls: Mapping[Location, str]) -> list[EngineFigures]:
    """Return the latest figures of every engine in `series`, with its URL in `card_urls`."""
    names, figures = list(series.aircraft_indexes), []
    for aircraft_index, position, margin_c in series.engines[
        ["aircraft", "position", "egt_margin_c"]
    ].tolist():
        location = names[aircraft_index], position
        scores = series.list_latest_scores(*location)
        cruise = next((score for score in scores if score.phase == "cruise"), None)
        values = {name: getattr(cruise, name, None) for name in FIGURE_FIELDS} | {
            "cycles": next(
                (s.readings.cycles for s in scores if s.readings and s.readings.cycles is not None), None
            ),
            "egt_margin_c": margin_c,
            "oil_consumption_qt_h": scores[0].oil_consumption_qt_h if scores else None,
        }
        baseline = get_baseline_kind(cruise.flags) if cruise else None
        name, engine_type = f"{location[0]} engine {position}", series.engine_types.get(location)
        figures.append(
            EngineFigures(name, card_urls.get(location), engine_type, baseline, list(values.values()))
        )
    return figures
