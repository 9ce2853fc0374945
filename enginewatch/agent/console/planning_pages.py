"""Request handlers of the Planning page, the reliability report, and their downloads."""

from datetime import UTC, datetime

from aiohttp import web
from msgspec import Struct

from enginewatch.agent.console.context import ListQuery, RequestContext
from enginewatch.agent.console.forms import ShortText
from enginewatch.agent.console.pages import build_download, render_page
from enginewatch.agent.planning.files import PLAN_FILES, RELIABILITY_FILES
from enginewatch.agent.planning.forecasts import EngineStatus
from enginewatch.agent.planning.reliability import ReliabilityReport, build_reliability_report, parse_month
from enginewatch.agent.planning.schedule import Plan, build_plan, find_plan_date
from enginewatch.agent.planning.store import get_computed_time_s, load_forecasts
from enginewatch.agent.storage.queries import POSITION_SEARCH
from enginewatch.errors import UserError
from enginewatch.processors.schema.fleet import Fleet
from enginewatch.processors.schema.identity import normalize_registration


class MonthQuery(Struct):
    """The query parameters of the reliability report."""

    month: ShortText = ""  # YYYY-MM; the default is the last complete month


def show_planning(context: RequestContext) -> web.Response:
    """Return the Planning page, for the engines that match the search in `context`."""
    query = context.parse_parameters(ListQuery)
    plan, computed_s = _load_plan(context, query.q.strip())
    return render_page(context, "planning.html", plan=plan, computed_s=computed_s, query=query)


def export_plan(context: RequestContext) -> web.Response:
    """Return the file of `enginewatch plan` that the path of `context` names."""
    plan, computed_s = _load_plan(context)
    if computed_s is None:
        raise UserError("The forecasts are being computed for the first time. Try again shortly.")
    name = context.path_parameters["file"]
    return _build_file_response(name, PLAN_FILES[name](plan))


def show_reliability(context: RequestContext) -> web.Response:
    """Return the reliability page of the month in the query of `context`."""
    return render_page(context, "reliability.html", report=_load_report(context))


def export_reliability(context: RequestContext) -> web.Response:
    """Return the reliability report of the month in the query of `context`, as CSV or a printable page."""
    report, suffix = _load_report(context), context.path_parameters["format"]
    body = RELIABILITY_FILES[f"reliability.{suffix}"](report)
    return _build_file_response(f"reliability-{report.month}.{suffix}", body)


def _load_plan(context: RequestContext, search: str = "") -> tuple[Plan, float | None]:
    """Return the stored plan of the engines that match `search`, and the time of its computation."""
    with context.database.open_connection() as connection:
        forecasts, computed_s = load_forecasts(connection).values(), get_computed_time_s(connection)
    matches = (
        each for each in forecasts if not search or _matches_search(each.engine, search, context.fleet)
    )
    return build_plan(matches, find_plan_date(forecasts, datetime.now(UTC).date())), computed_s


def _matches_search(engine: EngineStatus, search: str, fleet: Fleet) -> bool:
    """Return whether `search` is in a name of `engine`, ignoring case and a registration's punctuation."""
    if match := POSITION_SEARCH.fullmatch(search):  # such as "F-ABCD engine 1"
        return engine.position == int(match[2]) and _matches_search(engine, match[1], fleet)
    key = normalize_registration(search)
    names = engine.aircraft, engine.serial, engine.engine_type, fleet.get_operator(engine.aircraft)
    return any(key in normalize_registration(name) for name in names if name)


def _load_report(context: RequestContext) -> ReliabilityReport:
    month = context.parse_parameters(MonthQuery).month
    with context.database.open_connection() as connection:
        return build_reliability_report(connection, parse_month(month) if month else None)


def _build_file_response(name: str, body: bytes) -> web.Response:
    if name.endswith(".csv"):
        return build_download(name, body)
    return web.Response(body=body, content_type="text/html", charset="utf-8")
