"""The context of one authenticated request, which handlers receive in a worker thread."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from msgspec import Meta, Struct

from enginewatch.agent.console.access import Principal
from enginewatch.agent.console.engine_views import EngineSummary, load_fleet
from enginewatch.agent.console.forms import ShortText, parse_query
from enginewatch.agent.desk.alert_service import AlertService
from enginewatch.agent.desk.field_errors import InvalidFieldsError
from enginewatch.agent.desk.status import DeskStatus, SupervisorState, get_desk_status
from enginewatch.agent.storage import alert_lists, queries
from enginewatch.agent.storage.alert_lists import StatusFilter
from enginewatch.agent.storage.cases import Case
from enginewatch.agent.storage.database import Database
from enginewatch.agent.storage.schema import alerts
from enginewatch.processors.schema.fleet import Fleet
from enginewatch.processors.schema.outputs import Severity


class ListQuery(Struct):
    """The query parameters of a list of engines or alerts."""

    q: ShortText = ""
    offset: Annotated[int, Meta(ge=0, le=10**9)] = 0
    limit: Annotated[int, Meta(ge=1, le=1000)] = 50


class AlertQuery(ListQuery):
    """The query parameters of a list of alerts."""

    status: StatusFilter | None = None
    severity: Severity | None = None
    kind: ShortText | None = None
    all: bool = False  # equivalent to the `status` "all"

    @property
    def selected_status(self) -> StatusFilter:
        """The status filter that `status` and `all` select."""
        return self.status or ("all" if self.all else "open")


@dataclass(frozen=True, slots=True)
class RequestContext:
    database: Database
    alert_service: AlertService
    principal: Principal
    path_parameters: Mapping[str, str]
    parameters: Mapping[str, Any]  # the query of a GET, or the form or JSON body of a POST
    template_variables: Mapping[str, Any]  # passed to every interactive page
    supervision: SupervisorState | None  # None in the standalone console
    idempotency_key: str | None = None  # from the `Idempotency-Key` header

    @property
    def installation_id(self) -> int:
        """The installation id in the request's path."""
        return int(self.path_parameters["engine"])

    @property
    def work_id(self) -> int:
        """The id of the recorded work in the request's path."""
        return int(self.path_parameters["work"])

    @property
    def fleet(self) -> Fleet:
        """The contents of the fleet file."""
        return self.alert_service.fleet

    def parse_parameters[T](self, struct_type: type[T]) -> T:
        """Convert `parameters` to `struct_type`. An invalid parameter raises `UserError`."""
        return parse_query(self.parameters, struct_type)

    def resolve_author(self, submitted_name: str) -> str:
        """Return the principal's name. `submitted_name` is used only if no tokens are configured."""
        if name := self.principal.name or submitted_name:
            return name
        raise InvalidFieldsError(who="Enter your name.")

    def list_engines(self) -> tuple[list[EngineSummary], int]:
        """Return the page of engines that `parameters` select, and the unpaged total."""
        query = self.parse_parameters(ListQuery)
        with self.database.open_connection() as connection:
            return load_fleet(connection, self.fleet, query.q.strip(), query.offset, query.limit)

    def list_alerts(self) -> tuple[list[Case], int]:
        """Return the page of alerts that `parameters` select, and the unpaged total."""
        query = self.parse_parameters(AlertQuery)
        conditions = (
            queries.build_search_condition(alerts.c, query.q.strip(), self.fleet),
            alert_lists.build_alert_filter(query.severity, query.kind),
        )
        with self.database.open_connection() as connection:
            return alert_lists.list_alerts(
                connection, query.selected_status, *conditions, offset=query.offset, limit=query.limit
            )

    def load_status(self) -> DeskStatus:
        """Return the current status of the desk and its routes."""
        with self.database.open_connection() as connection:
            return get_desk_status(connection, self.alert_service.routes, time.time(), self.supervision)
