"""Request handlers of the forms that record, correct and void maintenance work, and of its export."""

from aiohttp import web

from enginewatch.agent.console import actions
from enginewatch.agent.console.context import RequestContext
from enginewatch.agent.console.engine_views import load_engine
from enginewatch.agent.console.pages import FormState, build_download, build_redirect, render_page
from enginewatch.agent.desk.event_queue import export_events
from enginewatch.agent.desk.maintenance import decode_work, list_joint_work
from enginewatch.errors import UserError


def post_work(context: RequestContext) -> web.Response:
    """Record the form in `context` and redirect to the engine's page, or return the form with its errors."""
    try:
        actions.record_work(context)
    except UserError as error:
        with context.database.open_connection() as connection:
            engine = load_engine(connection, context.fleet, context.installation_id)
        form = FormState.from_error(context.parameters, error)
        return render_page(context, "work_form.html", form, engine=engine)
    return build_redirect(context, f"/engines/{context.installation_id}#maintenance")


def show_amendment(context: RequestContext, form: FormState | None = None) -> web.Response:
    """Return the page that corrects or voids the work in the path of `context`, with the submitted `form`."""
    with context.database.open_connection() as connection:
        row, *sister_rows = list_joint_work(connection, context.work_id)
    work = decode_work(row)
    stored_values = {
        "kind": work.kind,
        "date": work.time.date(),
        "time": f"{work.time:%H:%M}",
        "note": work.note,
        "quantity_qt": work.quantity_qt,
        "flight_hours": work.flight_hours,
        "all_engines": bool(sister_rows),
    }
    return render_page(
        context, "amendment.html", form or FormState(stored_values), work=work, engine=row,
        sister_rows=sister_rows, amendment=context.path_parameters["amendment"],
    )  # fmt: skip


def post_amendment(context: RequestContext) -> web.Response:
    """Apply the form in `context` and redirect to the engine's page, or return the form with its errors."""
    try:
        installation_id = actions.amend_work(context)
    except UserError as error:
        return show_amendment(context, FormState.from_error(context.parameters, error))
    return build_redirect(context, f"/engines/{installation_id}#maintenance")


def export_maintenance(context: RequestContext) -> web.Response:
    """Return all maintenance events in the database of `context`, as JSON lines for `replay`."""
    with context.database.open_connection() as connection:
        body = export_events(connection, context.fleet)
    return build_download("maintenance.jsonl", body, "application/x-ndjson")
