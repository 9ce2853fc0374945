"""Request handlers of the pages about alerts: the list, one alert, the shift handover and the hit rate."""

import time
from typing import Annotated, get_args
from urllib.parse import quote

from aiohttp import web
from msgspec import Meta, Struct

from enginewatch.agent.console import actions, views
from enginewatch.agent.console.context import AlertQuery, RequestContext
from enginewatch.agent.console.evidence import load_evidence
from enginewatch.agent.console.handover import load_handover
from enginewatch.agent.console.hit_rate import load_hit_rate
from enginewatch.agent.console.pages import FormState, build_redirect, render_page
from enginewatch.agent.storage.alert_lists import OPEN_CONDITIONS, StatusFilter
from enginewatch.errors import UserError
from enginewatch.processors.schema.outputs import AlertKind

LISTED_KINDS = sorted(set(get_args(AlertKind)) - {"maintenance"})  # an acknowledgement opens no case


class HandoverQuery(Struct):
    hours: Annotated[int, Meta(ge=1, le=168)] = 12


class HitRateQuery(Struct):
    days: Annotated[int, Meta(ge=1, le=100_000)] = 365


def show_alerts(context: RequestContext) -> web.Response:
    """Return the list of the alerts that the query in `context` selects."""
    alerts, total = context.list_alerts()
    query = context.parse_parameters(AlertQuery)
    return render_page(
        context, "alerts.html", alerts=alerts, total=total, query=query, statuses=get_args(StatusFilter),
        kinds=LISTED_KINDS, is_worst_first=query.selected_status in OPEN_CONDITIONS,
    )  # fmt: skip


def show_alert(context: RequestContext, form: FormState | None = None) -> web.Response:
    """Return the page of the alert in the path of `context`, with its evidence and the submitted `form`."""
    with context.database.open_connection() as connection:
        alert, entries = views.load_alert(connection, context.path_parameters["alert"])
        evidence = load_evidence(connection, context.fleet, alert)
    return render_page(
        context, "alert.html", form, alert=alert, entries=entries, evidence=evidence,
        finding_options=views.group_finding_options(alert, context.alert_service.list_finding_codes(alert)),
        undetermined_component=actions.UNDETERMINED_COMPONENT,
    )  # fmt: skip


def post_alert_action(context: RequestContext) -> web.Response:
    """Apply the form in `context` and redirect, or return the form with its errors or for confirmation."""
    try:
        actions.apply_alert_action(context, is_form=True)
    except actions.ConfirmationRequiredError:
        return show_alert(context, FormState(context.parameters, needs_confirmation=True))
    except UserError as error:
        return show_alert(context, FormState.from_error(context.parameters, error))
    return build_redirect(context, f"/alerts/{quote(context.path_parameters['alert'], safe='')}")


def show_handover(context: RequestContext) -> web.Response:
    """Return the open alerts, and what has happened in the `hours` of the query in `context`."""
    hours = context.parse_parameters(HandoverQuery).hours
    with context.database.open_connection() as connection:
        handover = load_handover(connection, time.time() - 3600 * hours)
    return render_page(context, "handover.html", handover=handover, hours=hours)


def show_hit_rate(context: RequestContext) -> web.Response:
    """Return how often findings confirmed the alerts of the `days` of the query in `context`."""
    days = context.parse_parameters(HitRateQuery).days
    with context.database.open_connection() as connection:
        hit_rate = load_hit_rate(connection, days, time.time())
    return render_page(context, "hit_rate.html", hit_rate=hit_rate, days=days)
