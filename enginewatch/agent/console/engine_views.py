"""View models of the fleet and an engine, shared by the pages and the API."""

from collections.abc import Sequence
from functools import reduce
from operator import attrgetter, or_
from typing import Any

from msgspec import Struct, defstruct, structs
from sqlalchemy import Connection

from enginewatch.agent.console.views import JsonObject, serialize_alert
from enginewatch.agent.desk.maintenance import Work, list_work
from enginewatch.agent.planning.forecasts import EngineForecast, MarginForecast
from enginewatch.agent.planning.outlook import build_forecast_fields
from enginewatch.agent.planning.store import load_forecasts, load_margin_forecasts
from enginewatch.agent.presentation.channels import TREND_FIELDS
from enginewatch.agent.presentation.fleet_view import FIGURE_FIELDS, EngineFigures
from enginewatch.agent.storage import queries
from enginewatch.agent.storage.cases import Case, NotFoundError, to_utc_datetime
from enginewatch.agent.storage.decoding import OUTLOOK_FIELDS
from enginewatch.agent.storage.schema import alerts, installations
from enginewatch.processors.schema.fleet import Fleet
from enginewatch.processors.schema.health import (
    BASIS_TEXT,
    UNKNOWN,
    HealthBasis,
    apply_alert_flags,
    get_alert_flags,
)
from enginewatch.processors.schema.outputs import HEALTH_CLASSES
from enginewatch.processors.schema.units import DAY_S

MAX_WASH_DETECTION_DELAY_S = 30 * DAY_S
SCORED_BASIS = -1  # sentinel: no alert overrides the stored `health_basis` text
INSTALLATION_FIELDS = (
    "id",
    "aircraft",
    "position",
    "serial",
    "reports",
    "first_seen",
    "last_seen",
    "removed",
)
SUMMARY_FIELDS = (
    *INSTALLATION_FIELDS, "operator", "health", "health_basis", *TREND_FIELDS, *OUTLOOK_FIELDS, "type",
    "cycles", "oil_consumption_qt_h", "trend_time", "margin_time", "open_alerts",
)  # fmt: skip

# An engine's current state. The field names are keys of the API, and `open_alerts` has cases.
EngineSummary: Any = defstruct("EngineSummary", SUMMARY_FIELDS, gc=False)

_get_trends = attrgetter(*TREND_FIELDS)


class EngineView(Struct):
    """One engine across all its installations."""

    installations: Sequence[Any]  # `installations` rows, oldest first
    summary: EngineSummary
    alerts: list[Case]  # sorted by `opened_s`, newest first
    work_history: list[Work]  # includes voided work
    forecast: EngineForecast | None

    @property
    def maintenance(self) -> list[Work]:
        """The work that has not been voided or corrected."""
        return [work for work in self.work_history if not work.voided]

    @property
    def installation_ids(self) -> list[int]:
        """The ids of `installations`."""
        return [installation.id for installation in self.installations]

    def is_recorded_wash(self, alert: Case) -> bool:
        """Return whether `alert` is a detected wash that a recorded wash confirms."""
        return alert.line.kind == "wash" and any(
            event.kind == "wash"
            and -DAY_S < alert.opened_s - event.time.timestamp() < MAX_WASH_DETECTION_DELAY_S
            for event in self.maintenance
        )


def serialize_installation(installation: Any) -> JsonObject:
    """Return the API fields of the row `installation`."""
    return dict(zip(INSTALLATION_FIELDS, _list_installation_values(installation), strict=True))


def _list_installation_values(row: Any) -> tuple[object, ...]:
    removed = row.removed_s and to_utc_datetime(row.removed_s)
    times = to_utc_datetime(row.first_s), to_utc_datetime(row.last_s), removed
    return row.id, row.aircraft, row.position, row.serial, row.reports, *times


def estimate_cycles(fleet: Fleet, installation: Any, time_s: float) -> float | None:
    """Return the cycles since new that `fleet` gives the engine of the row `installation` at `time_s`."""
    if not fleet:
        return None
    identity = installation.aircraft, installation.position, installation.serial
    return fleet.estimate_cycles(*identity, to_utc_datetime(time_s))


def _apply_open_alerts(installation: Any, open_alerts: Sequence[Case]) -> tuple[str, str]:
    """Return the health class and basis of the row `installation`, as `open_alerts` override them.

    A case can remain open after the monitor has resolved its alert, for example if `on_watch` is set.
    """
    if not open_alerts:
        return installation.health, installation.health_basis
    flags = reduce(or_, (get_alert_flags(alert.line) for alert in open_alerts), 0)
    index = HEALTH_CLASSES.index(installation.health) if installation.health in HEALTH_CLASSES else UNKNOWN
    index, basis = apply_alert_flags(index, SCORED_BASIS, flags, installation.egt_margin_c is not None)
    if basis == SCORED_BASIS:
        return installation.health, installation.health_basis
    return HEALTH_CLASSES[index], BASIS_TEXT[HealthBasis(basis)]


def summarize_engine(
    installation: Any,
    fleet: Fleet,
    engine_alerts: Sequence[Case],
    forecast: EngineForecast | MarginForecast | None,
) -> EngineSummary:
    """Return the row `installation` with its operator in `fleet`, open `engine_alerts` and `forecast`."""
    open_alerts = [alert for alert in engine_alerts if alert.is_open]
    outlook = installation.outlook | build_forecast_fields(installation, forecast, fleet)
    cycles = installation.cycles
    return EngineSummary(
        *_list_installation_values(installation),
        fleet.get_operator(installation.aircraft),
        *_apply_open_alerts(installation, open_alerts),
        *_get_trends(installation),
        *map(outlook.get, OUTLOOK_FIELDS),
        installation.engine_type,
        estimate_cycles(fleet, installation, installation.last_s) if cycles is None else cycles,
        installation.oil_consumption_qt_h,
        installation.trend_s and to_utc_datetime(installation.trend_s),
        installation.margin_s and to_utc_datetime(installation.margin_s),
        open_alerts,
    )


def serialize_engine(summary: EngineSummary) -> JsonObject:
    """Return the API fields of `summary`."""
    return structs.asdict(summary) | {"open_alerts": list(map(serialize_alert, summary.open_alerts))}


def load_fleet(
    connection: Connection, fleet: Fleet, search: str = "", offset: int = 0, limit: int | None = None
) -> tuple[list[EngineSummary], int]:
    """Return up to `limit` engines of `fleet` that match `search`, from `offset`, and the unpaged total."""
    rows, total = queries.list_worst_engines(connection, fleet, search, offset, limit)
    page_conditions = [installations.c.id.in_([row.id for row in rows])] if limit else []
    open_alerts = queries.group_alerts_by_installation(connection, alerts.c.is_open, *page_conditions)
    forecasts = load_margin_forecasts(connection, [row.id for row in rows] if limit else None)
    engines = [
        summarize_engine(row, fleet, open_alerts.get(row.id, ()), forecasts.get(row.id)) for row in rows
    ]
    return engines, total


def load_engine_figures(connection: Connection, fleet: Fleet) -> list[EngineFigures]:
    """Return the latest figures of every installed engine. `fleet` supplies unreported cycles."""
    names = (*FIGURE_FIELDS, "id", "aircraft", "position", "serial", "last_s", "engine_type", "baseline")
    return [
        EngineFigures(
            f"{row.aircraft} engine {row.position}",
            f"/engines/{row.id}",
            row.engine_type,
            row.baseline,
            (
                estimate_cycles(fleet, row, row.last_s) if row.cycles is None else row.cycles,
                *row[1 : len(FIGURE_FIELDS)],
            ),
        )
        for row in queries.list_installed_engines(connection, names)
    ]


def load_engine(connection: Connection, fleet: Fleet, installation_id: int) -> EngineView:
    """Return the engine that has `installation_id`, including its maintenance in `fleet`."""
    rows = queries.list_engine_installations(connection, installation_id)
    if not rows:
        raise NotFoundError("There is no such engine.")
    condition = installations.c.id.in_([row.id for row in rows])
    alerts_by_installation = queries.group_alerts_by_installation(connection, condition)
    alerts_by_id = {alert.line.id: alert for group in alerts_by_installation.values() for alert in group}
    forecast = load_forecasts(connection, [rows[-1].id]).get(rows[-1].id)
    return EngineView(
        installations=rows,
        summary=summarize_engine(rows[-1], fleet, alerts_by_installation[rows[-1].id], forecast),
        alerts=sorted(alerts_by_id.values(), key=lambda alert: -alert.opened_s),
        work_history=list_work(connection, fleet, rows, include_voided=True),
        forecast=forecast,
    )
