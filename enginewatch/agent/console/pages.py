"""Rendering of pages, forms and downloads."""

import re
import secrets
import time
from collections.abc import Mapping
from typing import Any, Self
from urllib.parse import quote

from aiohttp import web
from msgspec import Struct

from enginewatch.agent.console import views
from enginewatch.agent.console.context import RequestContext
from enginewatch.agent.console.forms import RECORDABLE_KINDS
from enginewatch.agent.desk.field_errors import InvalidFieldsError
from enginewatch.agent.notifications.text import format_related_findings, format_subject
from enginewatch.agent.presentation.pages import create_template_environment
from enginewatch.agent.storage.cases import to_utc_datetime
from enginewatch.errors import UserError

AUTHOR_COOKIE = "enginewatch_name"
INVALID_FILE_NAME_CHARACTER = re.compile(r"[^A-Za-z0-9.-]")

templates = create_template_environment("enginewatch.agent.console", "enginewatch.agent.planning")
templates.globals.update(
    to_utc_datetime=to_utc_datetime,
    format_subject=format_subject,
    format_related_findings=format_related_findings,
    omit_event_end=views.omit_event_end,
    create_request_id=secrets.token_urlsafe,
    recordable_kinds=RECORDABLE_KINDS,
)


class FormState(Struct, frozen=True):
    """What a page's form shows."""

    values: Mapping[str, Any] = {}
    field_errors: Mapping[str, str] = {}
    error: str | None = None  # an error that concerns no single field
    needs_confirmation: bool = False

    @classmethod
    def from_error(cls, values: Mapping[str, Any], error: UserError) -> Self:
        """Return the state of a form whose submitted `values` caused `error`."""
        if isinstance(error, InvalidFieldsError):
            return cls(values, error.messages, "Nothing was recorded. Correct the marked fields.")
        return cls(values, error=f"Nothing was recorded. {error}")


def render_template(template_name: str, variables: Mapping[str, Any], status: int = 200) -> web.Response:
    """Return a response with the HTTP `status`, and `template_name` rendered with `variables`."""
    text = templates.get_template(template_name).render(variables, now=to_utc_datetime(time.time()))
    return web.Response(
        body=text.encode(errors="replace"), status=status, content_type="text/html", charset="utf-8"
    )


def render_page(
    context: RequestContext, template_name: str, form: FormState | None = None, **variables: object
) -> web.Response:
    """Return `template_name` rendered with `form` and `variables`, in the layout for `context`."""
    form = form or FormState()
    layout_variables = {"principal": context.principal, "status": context.load_status(), "form": form}
    variables = {**context.template_variables, **layout_variables, **variables}
    return render_template(template_name, variables, 400 if form.error else 200)


def build_download(file_name: str, body: bytes, content_type: str = "text/csv") -> web.Response:
    """Return `body` as an attachment named `file_name`."""
    disposition = f'attachment; filename="{INVALID_FILE_NAME_CHARACTER.sub("_", file_name)}"'
    return web.Response(
        body=body, content_type=content_type, charset="utf-8", headers={"Content-Disposition": disposition}
    )


def build_redirect(context: RequestContext, path: str) -> web.Response:
    """Return the response to the accepted form in `context`, which leads to `path`."""
    response = web.Response(status=303, headers={"Location": path})
    if author := context.parameters.get("who"):  # the cookie prefills `who` in the next form
        response.set_cookie(AUTHOR_COOKIE, quote(author), httponly=True, samesite="Lax")
    return response
