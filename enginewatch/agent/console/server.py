"""The console's URL table, and the authentication, thread dispatch and error handling of each request."""

import asyncio
import logging
import math
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlsplit

import msgspec
from aiohttp import web
from sqlalchemy.exc import DBAPIError

from enginewatch.agent.config.console import ConsoleSettings
from enginewatch.agent.console import alert_pages, api, engine_pages, pages, planning_pages, work_pages
from enginewatch.agent.console.access import (
    SESSION_COOKIE,
    AccessControl,
    AccessDeniedError,
    Principal,
    require_same_origin,
)
from enginewatch.agent.console.context import RequestContext
from enginewatch.agent.desk.alert_service import AlertService
from enginewatch.agent.desk.field_errors import InvalidFieldsError
from enginewatch.agent.desk.status import SupervisorState
from enginewatch.agent.presentation.pages import STATIC_DIRECTORY
from enginewatch.agent.storage.cases import NotFoundError
from enginewatch.agent.storage.database import Database, DatabaseReplacedError, describe_error
from enginewatch.errors import UserError

log = logging.getLogger(__name__)

AsyncHandler = Callable[[web.Request], Awaitable[web.Response]]
BlockingHandler = Callable[[RequestContext], web.Response]

ENGINE_ID, ALERT_ID, FILE_FORMAT = r"{engine:\d{1,9}}", r"{alert:[\w.:-]+}", "{format:html|csv}"
AMENDMENT_PATH = r"/maintenance/{work:\d{1,9}}/{amendment:correct|void}"
ENDPOINTS: tuple[tuple[str, str, BlockingHandler], ...] = (
    ("GET", "/", engine_pages.show_fleet),
    ("GET", "/types", engine_pages.show_types),
    ("GET", f"/margins.{FILE_FORMAT}", engine_pages.export_margins),
    ("GET", f"/engines/{ENGINE_ID}", engine_pages.show_engine),
    ("GET", f"/engines/{ENGINE_ID}/record.{FILE_FORMAT}", engine_pages.export_record),
    ("GET", f"/engines/{ENGINE_ID}/readings.csv", engine_pages.export_readings),
    ("POST", f"/engines/{ENGINE_ID}/maintenance", work_pages.post_work),
    ("GET", AMENDMENT_PATH, work_pages.show_amendment),
    ("POST", AMENDMENT_PATH, work_pages.post_amendment),
    ("GET", "/maintenance.jsonl", work_pages.export_maintenance),
    ("GET", "/alerts", alert_pages.show_alerts),
    ("GET", f"/alerts/{ALERT_ID}", alert_pages.show_alert),
    ("POST", f"/alerts/{ALERT_ID}/actions", alert_pages.post_alert_action),
    ("GET", "/handover", alert_pages.show_handover),
    ("GET", "/hit-rate", alert_pages.show_hit_rate),
    ("GET", "/planning", planning_pages.show_planning),
    ("GET", r"/planning/{file:plan\.html|removals\.csv|washes\.csv}", planning_pages.export_plan),
    ("GET", "/reliability", planning_pages.show_reliability),
    ("GET", f"/reliability.{FILE_FORMAT}", planning_pages.export_reliability),
    ("GET", "/api/status", api.get_status),
    ("GET", "/api/engines", api.list_engines),
    ("GET", f"/api/engines/{ENGINE_ID}", api.get_engine),
    ("POST", f"/api/engines/{ENGINE_ID}/maintenance", api.post_maintenance),
    ("POST", f"/api{AMENDMENT_PATH}", api.post_amendment),
    ("GET", "/api/alerts", api.list_alerts),
    ("GET", f"/api/alerts/{ALERT_ID}", api.get_alert),
    ("POST", f"/api/alerts/{ALERT_ID}/actions", api.post_alert_action),
)
SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; connect-src 'self'; style-src 'unsafe-inline'; "
        "img-src data:; form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}
SCRIPT_PATH = Path(__file__).with_name("static") / "console.js"
MAX_CONCURRENT_REQUESTS = 2  # request threads compete with the monitor for the GIL


class Console:
    """Serves the pages and the API from `database`. `supervision` is None outside a worker."""

    def __init__(
        self,
        settings: ConsoleSettings,
        database: Database,
        alert_service: AlertService,
        supervision: SupervisorState | None = None,
    ) -> None:
        self._supervision = supervision
        self._settings, self._database, self._alert_service = settings, database, alert_service
        self.access = AccessControl(settings)
        self._request_semaphore = asyncio.Semaphore(MAX_CONCURRENT_REQUESTS)

    def register_routes(self, app: web.Application) -> None:
        """Add every HTTP route of the console to `app`."""
        for method, path, handler in ENDPOINTS:
            app.router.add_route(method, path, _wrap_handler(self._build_threaded_handler(handler)))
        app.router.add_get("/console.js", _wrap_handler(self._serve_script))
        app.router.add_static("/static", STATIC_DIRECTORY)  # public code, which browsers may cache
        app.router.add_post("/login", _wrap_handler(self._handle_login))
        app.router.add_post("/logout", _wrap_handler(self._handle_logout))
        app.router.add_route("*", "/api/{rest:.*}", _wrap_handler(self._handle_unknown_path))
        # The router tries longer prefixes first, so this hides no route that is added later.
        app.router.add_get("/{rest:.+}", _wrap_handler(self._handle_unknown_page))

    def _build_threaded_handler(self, handler: BlockingHandler) -> AsyncHandler:
        async def dispatch_request(request: web.Request) -> web.Response:
            principal = await self._authenticate_request(request)
            if request.method == "POST" and not principal.can_write:
                raise AccessDeniedError(403, f"{principal.name} has the viewer role, which is read-only.")
            context = RequestContext(
                database=self._database,
                alert_service=self._alert_service,
                principal=principal,
                path_parameters=request.match_info,
                parameters=await _read_parameters(request),
                template_variables={
                    "refresh_s": self._settings.refresh_s,
                    "default_author": unquote(request.cookies.get(pages.AUTHOR_COOKIE, "")),
                },
                supervision=self._supervision,
                idempotency_key=request.headers.get("Idempotency-Key"),
            )
            async with self._request_semaphore:
                return await asyncio.to_thread(handler, context)

        return dispatch_request

    async def _authenticate_request(self, request: web.Request) -> Principal:
        return await asyncio.to_thread(self.access.authenticate_request, self._database, request)

    async def _serve_script(self, request: web.Request) -> web.Response:
        return web.Response(body=SCRIPT_PATH.read_bytes(), content_type="text/javascript")

    async def _handle_unknown_path(self, request: web.Request) -> web.Response:
        await self._authenticate_request(request)
        raise NotFoundError(f"The API has no {request.method} endpoint at this path.")

    async def _handle_unknown_page(self, request: web.Request) -> web.Response:
        raise NotFoundError("There is no page at this address.")

    async def _handle_login(self, request: web.Request) -> web.Response:
        form = await _read_parameters(request)
        token, next_path = str(form.get("token", "")).strip(), _make_local_path(str(form.get("next", "")))
        previous_cookie = request.cookies.get(SESSION_COOKIE, "")
        try:
            cookie = await asyncio.to_thread(
                self.access.start_session, self._database, token, previous_cookie
            )
        except AccessDeniedError:
            return _build_error_response(request, 401, "That token is not known. Try again.", next_path)
        response = web.Response(status=303, headers={"Location": next_path})
        is_secure = request.headers.get("Origin", "").startswith("https:")  # a proxy terminates TLS
        response.set_cookie(
            SESSION_COOKIE,
            cookie,
            max_age=math.ceil(self.access.session_lifetime_s),
            httponly=True,
            samesite="Lax",
            secure=is_secure,
        )
        return response

    async def _handle_logout(self, request: web.Request) -> web.Response:
        if cookie := request.cookies.get(SESSION_COOKIE):
            await asyncio.to_thread(self.access.end_session, self._database, cookie)
        response = web.Response(status=303, headers={"Location": _get_page_path(request)})
        response.del_cookie(SESSION_COOKIE)
        return response


def _wrap_handler(handler: AsyncHandler) -> AsyncHandler:
    """Add the same-origin check, error responses and `SECURITY_HEADERS` to `handler`."""

    async def handle_request(request: web.Request) -> web.Response:
        try:
            if request.method == "POST":
                require_same_origin(request)
            response = await handler(request)
        except AccessDeniedError as error:
            response = _build_error_response(request, error.status, str(error))
        except NotFoundError as error:
            response = _build_error_response(request, 404, str(error))
        except (DBAPIError, DatabaseReplacedError) as error:
            log.warning("console: the database failed: %s", describe_error(error))
            response = _build_error_response(request, 503, "The database is not ready. Try again shortly.")
        except InvalidFieldsError as error:  # a form's handler shows the fields itself
            response = api.build_json_response({"error": str(error), "fields": error.messages}, 400)
        except UserError as error:
            response = _build_error_response(request, 400, str(error))
        response.headers.update(SECURITY_HEADERS)
        return response

    return handle_request


async def _read_parameters(request: web.Request) -> Mapping[str, Any]:
    if request.method == "GET":
        return dict(request.query)
    try:
        if request.path.startswith("/api/"):
            return msgspec.json.decode(await request.read(), type=dict[str, Any])
        return dict(await request.post())
    except web.HTTPRequestEntityTooLarge as error:
        raise UserError("The request's body is too large.") from error
    except (ValueError, LookupError, RecursionError, msgspec.DecodeError) as error:
        raise UserError(f"The request's body cannot be read: {error}") from error


def _make_local_path(path: str) -> str:
    """Return `path` percent-encoded and with one leading slash, which prevents an open redirect."""
    return "/" + quote(path.lstrip("/"), safe="/?=&%+", errors="replace")


def _get_page_path(request: web.Request) -> str:
    """Return the path and query of the page that `request` asks for, or whose form it submits."""
    if request.method == "GET":
        return request.raw_path
    with suppress(ValueError):
        referrer = urlsplit(request.headers.get("Referer", ""))
        return _make_local_path(f"{referrer.path}?{referrer.query}".removesuffix("?"))
    return "/"


def _build_error_response(
    request: web.Request, status: int, reason: str, next_path: str | None = None
) -> web.Response:
    if request.path.startswith("/api/"):
        response = api.build_json_response({"error": reason}, status)
    else:
        next_path = next_path or _get_page_path(request)
        variables = {"status_code": status, "reason": reason, "next_path": next_path}
        response = pages.render_template("error.html", variables, status)
    if status == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    return response
