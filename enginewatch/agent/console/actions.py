"""Write operations, shared by the HTML forms and the API."""

import datetime
import time
from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection

from enginewatch.agent.console.context import RequestContext
from enginewatch.agent.console.forms import (
    AlertActionRequest,
    CorrectionRequest,
    VoidRequest,
    WorkRequest,
    WriteRequest,
    parse_fields,
)
from enginewatch.agent.desk import maintenance
from enginewatch.agent.desk.field_errors import InvalidFieldsError
from enginewatch.agent.notifications.notification import has_worse_extreme
from enginewatch.agent.presentation.formatting import format_occurrences
from enginewatch.agent.storage.cases import Case, NotFoundError, require_case
from enginewatch.agent.storage.decoding import compute_fingerprint
from enginewatch.agent.storage.queries import list_engine_installations, list_installations_on_date
from enginewatch.agent.storage.sessions import register_submission
from enginewatch.errors import UserError
from enginewatch.processors.schema.units import DAY_S

UNDETERMINED_COMPONENT = "undetermined"  # the form's choice for a closure without a coded finding
MISSING_REASON_MESSAGE = "Enter what was wrong with the record."


class ConfirmationRequiredError(Exception):
    """The action is valid, but the user must confirm it before it is applied."""


def apply_alert_action(context: RequestContext, *, is_form: bool = False) -> None:
    """Apply the `AlertActionRequest` in `context` to the alert that the URL path identifies.

    If `is_form`, a closure needs a choice of component and, to record an inspection, a confirmation.
    """
    request, alert_id = parse_fields(context.parameters, AlertActionRequest), context.path_parameters["alert"]
    author, is_form_closure = context.resolve_author(request.who), is_form and request.action == "close"
    component = None if request.component == UNDETERMINED_COMPONENT else request.component
    with context.database.begin_transaction() as connection:
        if _is_repeat(connection, context, request):
            return
        case = require_case(connection, alert_id, lock=True)
        context.alert_service.validate_action(case, request.action, request.text, component)
        _check_reviewed_values(case, request)
        if is_form_closure and "component" in context.parameters and request.component is None:
            raise InvalidFieldsError(component="Choose the component that was confirmed, or no fault found.")
        if is_form_closure and case.requires_inspection and not request.is_confirmed:
            raise ConfirmationRequiredError
        context.alert_service.apply_action(
            connection, alert_id, request.action, author, request.text, time.time(), component
        )


def _check_reviewed_values(case: Case, request: AlertActionRequest) -> None:
    """Raise `UserError` if `case` has worsened since the client read the values in `request`."""
    if request.action in ("comment", "reopen"):
        return
    has_extreme = request.peak is not None or request.lowest is not None
    is_worse = has_extreme and has_worse_extreme(case.line, request.peak, request.lowest)
    has_recurred = request.count is not None and (case.occurrence_count or 0) > request.count
    if is_worse or (has_recurred and request.action == "close"):
        raise UserError(f"The alert has worsened: now {format_occurrences(case.line)}. Review it again.")


def record_work(context: RequestContext) -> None:
    """Record the `WorkRequest` in `context` for the engine that the URL path identifies."""
    request, now_s = parse_fields(context.parameters, WorkRequest), time.time()
    entry = _build_entry(context, request, now_s)
    with context.database.begin_transaction() as connection:
        if not _is_repeat(connection, context, request):
            for engine in _list_engines(connection, context.installation_id, entry, request.all_engines):
                maintenance.record_work(connection, engine.id, entry, now_s)


def amend_work(context: RequestContext) -> int:
    """Correct or void the work in the URL path of `context`, and return the id of its installation."""
    with context.database.open_connection() as connection:
        installation_id: int = maintenance.list_joint_work(connection, context.work_id)[0].installation
    if context.path_parameters["amendment"] == "correct":
        _correct_work(context)
    else:
        _void_work(context)
    return installation_id


def _correct_work(context: RequestContext) -> None:
    """Replace the work that the URL path identifies with the `CorrectionRequest` in `context`."""
    request, now_s = parse_fields(context.parameters, CorrectionRequest), time.time()
    entry = _build_entry(context, request, now_s)
    if not request.reason:
        raise InvalidFieldsError(reason=MISSING_REASON_MESSAGE)
    with context.database.begin_transaction() as connection:
        if _is_repeat(connection, context, request):
            return
        original, *sister_rows = maintenance.list_joint_work(connection, context.work_id, lock=True)
        engine, *sisters = _list_engines(connection, original.installation, entry, request.all_engines)
        maintenance.correct_work(connection, original, engine.id, entry, request.reason, now_s)
        rows_by_position = {row.position: row for row in sister_rows if request.all_engines}
        for sister in sisters:
            if row := rows_by_position.pop(sister.position, None):
                maintenance.correct_work(connection, row, sister.id, entry, request.reason, now_s)
            else:
                maintenance.record_work(connection, sister.id, entry, now_s)
        for row in rows_by_position.values():  # no sister was at these positions on the corrected date
            maintenance.void_work(connection, row, entry.who, request.reason, now_s)


def _void_work(context: RequestContext) -> None:
    """Apply the `VoidRequest` in `context` to the work that the URL path identifies."""
    request, now_s = parse_fields(context.parameters, VoidRequest), time.time()
    author = context.resolve_author(request.who)
    if not request.reason:
        raise InvalidFieldsError(reason=MISSING_REASON_MESSAGE)
    with context.database.begin_transaction() as connection:
        if not _is_repeat(connection, context, request):
            rows = maintenance.list_joint_work(connection, context.work_id, lock=True)
            for row in rows if request.all_engines else rows[:1]:
                maintenance.void_work(connection, row, author, request.reason, now_s)


def _build_entry(context: RequestContext, request: WorkRequest, now_s: float) -> maintenance.WorkEntry:
    time_of_day = datetime.time.fromisoformat(request.time)
    time_s = datetime.datetime.combine(request.date, time_of_day, datetime.UTC).timestamp()
    if not 0 <= time_s - time_s % DAY_S < now_s + DAY_S:  # a local date can be one day ahead of UTC
        raise InvalidFieldsError(date=f"Enter a date from 1970 to today, not {request.date}.")
    author = context.resolve_author(request.who)
    if request.kind != "oil_uplift":  # the form sends its hidden oil fields too
        return maintenance.WorkEntry(request.kind, time_s, request.note, author)
    if request.quantity_qt is None:
        raise InvalidFieldsError(quantity_qt="Enter the oil added, in US quarts.")
    return maintenance.WorkEntry(
        request.kind, time_s, request.note, author, request.quantity_qt, request.flight_hours
    )


def _list_engines(
    connection: Connection, installation_id: int, entry: maintenance.WorkEntry, has_sisters: bool
) -> Sequence[Any]:
    """Return the row of the engine of `installation_id` on the date of `entry`, then any sisters' rows."""
    if not list_engine_installations(connection, installation_id):
        raise NotFoundError("There is no such engine.")
    rows = list_installations_on_date(connection, installation_id, entry.time_s - entry.time_s % DAY_S)
    return rows if has_sisters else rows[:1]


def _is_repeat(connection: Connection, context: RequestContext, request: WriteRequest) -> bool:
    """Return whether the same user has already applied `request` with its idempotency key."""
    if not (key := context.idempotency_key or request.request_id):
        return False
    # The content is included, so that a form that is changed and sent again is not ignored.
    content = context.principal.name, dict(context.path_parameters), request
    submission_id = compute_fingerprint(ascii(key), content)  # a header need not be valid UTF-8
    return not register_submission(connection, submission_id, time.time())
