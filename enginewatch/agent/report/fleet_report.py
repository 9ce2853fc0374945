"""The HTML report of a replay."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from enginewatch.agent.config.replay_files import ALERTS_FILE
from enginewatch.agent.presentation.fleet_view import build_type_views
from enginewatch.agent.presentation.pages import write_page
from enginewatch.agent.report.alert_log import AlertLog, Location
from enginewatch.agent.report.engine_cards import build_engine_cards, select_worst_alerts
from enginewatch.agent.report.flight_log import FlightLog, RankedFlight, build_traces, select_worst_flights
from enginewatch.agent.report.plots import ReportPlots, list_engine_figures
from enginewatch.agent.report.score_reader import read_history
from enginewatch.agent.report.series import FleetSeries
from enginewatch.processors.results import BatchResult

MAX_DISPLAYED_ENGINES = 50
MAX_DISPLAYED_ALERTS = 100
MAX_EXPANDED_ALERTS = 5


class ReportPart(NamedTuple):
    """The final state of a `ReportCollector`."""

    series: FleetSeries
    flights: list[RankedFlight]
    flight_count: int


class ReportCollector:
    """Accumulates some aircraft's results. Memory depends on their number, and not on the input length."""

    def __init__(self) -> None:
        self._series, self._flights = FleetSeries(), FlightLog()

    def add_result(self, result: BatchResult) -> None:
        """Add the trend points, alert lines and frame scores of `result`."""
        self._series.add_result(result)
        self._flights.add_result(result)

    def finish(self) -> ReportPart:
        """Return what the report needs of the results."""
        self._series.apply_pending_scores()
        return ReportPart(self._series, self._flights.take_worst_flights(), self._flights.flight_count)


class FleetReport:
    """The report on the aircraft of all `parts`, whose alert lines are in `alerts`."""

    def __init__(self, parts: Sequence[ReportPart], alerts: AlertLog) -> None:
        self.series, self.alerts = FleetSeries.merge([part.series for part in parts]), alerts
        self.flights = select_worst_flights(flight for part in parts for flight in part.flights)
        self.flight_count = sum(part.flight_count for part in parts)

    def write_html(
        self,
        path: Path,
        scores_path: Path,
        message_counts: Mapping[str, int],
        reject_counts: Mapping[str, int],
    ) -> None:
        """Write the page to `path`, with `message_counts` per disposition and `reject_counts` per code.

        The trends are read from the JSON lines at `scores_path`, and the alerts in the directory of `path`.
        """
        engines = self.series.engines
        # An engine whose inspection is due may have moved, so it is located by its serial.
        opened_times_s = [each.lines[0].time.timestamp() for each in self.alerts.due_inspections.values()]
        serials = self.series.get_serials(min(opened_times_s)) if opened_times_s else {}
        cards = build_engine_cards(self.series, self.alerts, MAX_DISPLAYED_ENGINES, serials)
        card_urls: dict[Location, str] = {
            (card.aircraft, card.position): f"#engine-{number}"
            for number, card in enumerate(cards, 1)
            if card.report_count
        }
        histories = select_worst_alerts(self.series, self.alerts, MAX_DISPLAYED_ALERTS)
        flights = [ranked.flight for ranked in self.flights]
        names = {each.aircraft for group in (cards, flights) for each in group}
        names |= {history.firing_line.aircraft for history in histories}
        report_counts = {
            name: int(engines["report_count"][list(self.series.get_rows(name).values())].max(initial=0))
            for name in names
        }
        history = read_history(scores_path, path.with_name(ALERTS_FILE), report_counts)
        history.traces = list(map(build_traces, self.flights))
        report_plots = ReportPlots(self.series, history, flights, card_urls)
        write_page(
            path,
            "fleet.html",
            aircraft_count=len(set(engines["aircraft"].tolist())),
            engine_count=len(engines),
            untrended_engine_count=int((engines["point_count"] == 0).sum()),
            period_s=(engines["first_s"].min(), engines["last_s"].max()) if len(engines) else None,
            message_counts=_sort_counts(message_counts),
            reject_counts=_sort_counts(reject_counts),
            alert_counts=self.alerts.count_alerts(),
            open_counts=self.alerts.count_open_alerts(),
            due_inspection_count=len(self.alerts.due_inspections),
            maintenance_events=self.alerts.maintenance_events,
            maintenance_event_count=self.alerts.maintenance_event_count,
            histories=histories,
            expanded_count=MAX_EXPANDED_ALERTS,
            cards=cards,
            report_plots=report_plots,
            type_views=build_type_views(list_engine_figures(self.series, card_urls)),
            flights=report_plots.build_flight_cards(),
            flight_count=self.flight_count,
        )


def _sort_counts(counts: Mapping[str, int]) -> list[tuple[str, int]]:
    """Return the nonzero items of `counts`, in descending order of count."""
    return sorted((item for item in counts.items() if item[1]), key=lambda item: (-item[1], item[0]))
