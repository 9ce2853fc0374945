"""Request handlers of the fleet and engine pages, and of their downloads."""

import time
from typing import Annotated, Any, Literal

from aiohttp import web
from msgspec import Meta, Struct
from sqlalchemy import Connection

from enginewatch.agent.console import engine_tables, exports, views
from enginewatch.agent.console.charts import list_latest_recordings, load_history
from enginewatch.agent.console.context import ListQuery, RequestContext
from enginewatch.agent.console.engine_views import EngineView, load_engine, load_engine_figures, load_fleet
from enginewatch.agent.console.pages import build_download, render_page, render_template, templates
from enginewatch.agent.notifications.notification import WHOLE_FLEET
from enginewatch.agent.presentation.fleet_view import build_type_views
from enginewatch.agent.presentation.trends import build_trend_charts
from enginewatch.agent.storage import queries
from enginewatch.agent.storage.cases import find_cases
from enginewatch.agent.storage.installations import get_latest_score_s
from enginewatch.agent.storage.monthly import get_monthly_figures
from enginewatch.agent.storage.schema import alerts as alert_table
from enginewatch.processors.schema.outputs import SEVERITY_RANK

templates.globals.update(engine_tables=engine_tables)


class ChartQuery(Struct):
    """The query parameters of the engine page, which set what its plots show at first."""

    days: Annotated[int, Meta(ge=0, le=100_000)] = 0  # 0 selects the whole history
    phase: Literal["cruise", "takeoff", "climb"] | None = None


def show_fleet(context: RequestContext) -> web.Response:
    """Return the fleet page, with the engines that the query in `context` selects."""
    engines, total = context.list_engines()
    with context.database.open_connection() as connection:
        counts_by_rank = queries.count_open_alerts(connection)
        fleet_alerts = find_cases(connection, alert_table.c.aircraft == WHOLE_FLEET, alert_table.c.is_open)
        reference_s = _get_reference_s(connection, context)
    return render_page(
        context,
        "engines.html",
        engines=engines,
        total=total,
        query=context.parse_parameters(ListQuery),
        counts={severity: counts_by_rank.get(rank, (0, 0)) for severity, rank in SEVERITY_RANK.items()},
        fleet_alerts=fleet_alerts,
        reference_s=reference_s,
    )


def show_types(context: RequestContext) -> web.Response:
    """Return the page that compares the installed engines of each type in the database of `context`."""
    with context.database.open_connection() as connection:
        engines = load_engine_figures(connection, context.fleet)
    return render_page(context, "types.html", views=build_type_views(engines))


def show_engine(context: RequestContext) -> web.Response:
    """Return the page of the engine in the path of `context`."""
    query = context.parse_parameters(ChartQuery)
    with context.database.open_connection() as connection:
        engine = load_engine(connection, context.fleet, context.installation_id)
        variables = _load_engine_variables(connection, context, engine, query)
        sisters = queries.list_sister_installations(connection, engine.installations[-1])
        hours = list_latest_recordings(connection, engine)
    return render_page(
        context,
        "engine.html",
        None,
        sisters=[sister for sister in sisters if sister.removed_s is None],
        hours=hours,
        **variables,
    )


def export_margins(context: RequestContext) -> web.Response:
    """Return the margins of the engines that match the search in `context`, as CSV or a printable page."""
    search = context.parse_parameters(ListQuery).q.strip()
    with context.database.open_connection() as connection:
        engines, _ = load_fleet(connection, context.fleet, search)
        reference_s = _get_reference_s(connection, context)
    if context.path_parameters["format"] == "csv":
        return build_download("margins.csv", exports.encode_margins_csv(engines))
    return render_template("margins.html", {"engines": engines, "reference_s": reference_s, "search": search})


def export_record(context: RequestContext) -> web.Response:
    """Return the record of the engine in the path of `context`, as CSV or a printable page."""
    with context.database.open_connection() as connection:
        engine = load_engine(connection, context.fleet, context.installation_id)
        months = get_monthly_figures(connection, engine.installation_ids)
        journals = views.load_journals(connection, [alert.line.id for alert in engine.alerts])
        if context.path_parameters["format"] == "csv":
            return build_download(
                f"{_get_file_stem(engine)}.csv", exports.encode_record_csv(engine, months, journals)
            )
        variables = _load_engine_variables(connection, context, engine, ChartQuery())
    return render_template("record.html", variables | {"months": months, "journals": journals})


def export_readings(context: RequestContext) -> web.Response:
    """Return every stored report of the engine in the path of `context`, as CSV."""
    with context.database.open_connection() as connection:
        engine = load_engine(connection, context.fleet, context.installation_id)
        rows = [(each, queries.list_reading_rows(connection, each)) for each in engine.installations]
    return build_download(f"{_get_file_stem(engine)}-readings.csv", exports.encode_readings_csv(rows))


def _get_file_stem(engine: EngineView) -> str:
    latest = engine.installations[-1]
    return f"engine-{latest.serial or f'{latest.aircraft}-{latest.position}'}"


def _get_reference_s(connection: Connection, context: RequestContext) -> float:
    """Return the time to which ages count: now in a worker, and the end of the data in a replay's console."""
    return time.time() if context.supervision else get_latest_score_s(connection)


def _load_engine_variables(
    connection: Connection, context: RequestContext, engine: EngineView, query: ChartQuery
) -> dict[str, Any]:
    """Return the template variables that the page and the record of `engine` share."""
    history, reference_s = (
        load_history(connection, context.fleet, engine),
        _get_reference_s(connection, context),
    )
    return {
        "engine": engine,
        "reference_s": reference_s,
        "charts": build_trend_charts("trends", history, reference_s, query.phase, query.days),
        "neighbours": [
            queries.find_adjacent_installations(connection, each) for each in engine.installations
        ],
    }
