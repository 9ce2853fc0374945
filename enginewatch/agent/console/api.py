"""Request handlers of the JSON API."""

import msgspec
from aiohttp import web

from enginewatch.agent.console import actions, views
from enginewatch.agent.console.context import RequestContext
from enginewatch.agent.console.engine_views import load_engine, serialize_engine, serialize_installation
from enginewatch.agent.storage.monthly import get_monthly_figures


def build_json_response(value: object, status: int = 200) -> web.Response:
    """Return a response with the HTTP `status`, and `value` as its JSON body."""
    return web.Response(body=msgspec.json.encode(value), status=status, content_type="application/json")


def list_engines(context: RequestContext) -> web.Response:
    """Return the page of engines that the query in `context` selects."""
    engines, total = context.list_engines()
    return build_json_response({"total": total, "engines": list(map(serialize_engine, engines))})


def get_engine(context: RequestContext) -> web.Response:
    """Return the current state and the history of the engine in the path of `context`."""
    return _build_engine_response(context, context.installation_id)


def _build_engine_response(context: RequestContext, installation_id: int) -> web.Response:
    with context.database.open_connection() as connection:
        engine = load_engine(connection, context.fleet, installation_id)
        months = get_monthly_figures(connection, engine.installation_ids)
    history = {
        "installations": list(map(serialize_installation, engine.installations)),
        "alerts": list(map(views.serialize_alert, engine.alerts)),
        "maintenance": engine.maintenance,
        "voided_maintenance": [work for work in engine.work_history if work.voided],
        "months": months,
    }
    return build_json_response(serialize_engine(engine.summary) | history)


def list_alerts(context: RequestContext) -> web.Response:
    """Return the page of alerts that the query in `context` selects."""
    alerts, total = context.list_alerts()
    return build_json_response({"total": total, "alerts": list(map(views.serialize_alert, alerts))})


def get_alert(context: RequestContext) -> web.Response:
    """Return the alert in the path of `context`, with its journal."""
    with context.database.open_connection() as connection:
        alert, entries = views.load_alert(connection, context.path_parameters["alert"])
    return build_json_response(views.serialize_alert(alert) | {"journal": entries})


def get_status(context: RequestContext) -> web.Response:
    """Return the status of the desk and its routes, from the database of `context`."""
    return build_json_response(context.load_status())


def post_alert_action(context: RequestContext) -> web.Response:
    """Apply the action in `context`, and return the updated alert."""
    actions.apply_alert_action(context)
    return get_alert(context)


def post_maintenance(context: RequestContext) -> web.Response:
    """Record the maintenance in `context`, and return the updated engine."""
    actions.record_work(context)
    return get_engine(context)


def post_amendment(context: RequestContext) -> web.Response:
    """Correct or void the work in the path of `context`, and return its updated engine."""
    return _build_engine_response(context, actions.amend_work(context))
