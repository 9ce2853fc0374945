"""Read-only queries for the console: ranked engines, and an engine's installations and alerts."""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

import msgspec
from sqlalchemy import ColumnElement, Connection, Text, case, cast, exists, func, literal, or_, select, true

from enginewatch.agent.presentation.channels import FLIGHT_SUMMARY_METRICS
from enginewatch.agent.presentation.flights import TRACE_INTERVAL_S
from enginewatch.agent.presentation.ranking import HEALTH_RANK, AlertCriteria, EngineCriteria, build_order_by
from enginewatch.agent.presentation.readings import (
    FLIGHT_SUMMARY_PHASE,
    PHASE_NAMES,
    Readings,
    build_readings,
    concatenate_readings,
)
from enginewatch.agent.storage.cases import Case, decode_case
from enginewatch.agent.storage.decoding import READING_FIELDS
from enginewatch.agent.storage.frames import decode_trace
from enginewatch.agent.storage.schema import alerts, flight_summaries, installations, readings, traces
from enginewatch.processors.schema.fleet import Fleet
from enginewatch.processors.schema.identity import normalize_registration
from enginewatch.processors.schema.outputs import INSPECTION_REQUIRED_KINDS
from enginewatch.processors.schema.units import DAY_S

MAX_FLIGHT_DURATION_S = 20 * 3600.0
# A search such as "F-ABCD engine 1", and one such as "serial 697001".
POSITION_SEARCH = re.compile(
    r"(.*?)[\s,]*(?:\b(?:engine|eng\.?|position|pos\.?)[\s#]*|#)([1-4])", re.IGNORECASE
)
SERIAL_PREFIX = re.compile(r"\A(?:engine|serial|esn|s/n)\s+", re.IGNORECASE)

_engine, _other_engine = installations.c, installations.alias().c

# A parked aircraft reports no removal, so a later installation of the serial also ends an installation.
HAS_LATER_INSTALLATION = exists().where(
    _other_engine.serial == _engine.serial, _other_engine.first_s > _engine.last_s
)
# Joins alerts to installations by serial. An alert with no serial is joined by position and time.
ALERT_APPLIES_TO_INSTALLATION = (alerts.c.serial == _engine.serial) | (
    (alerts.c.aircraft == _engine.aircraft)
    & alerts.c.serial.is_(None)
    & (alerts.c.position.is_(None) | (alerts.c.position == _engine.position))
    & (_engine.removed_s.is_(None) | (alerts.c.opened_s < _engine.removed_s))
    & ((alerts.c.opened_s >= _engine.first_s) | (alerts.c.is_open & alerts.c.position.is_(None)))
)
IS_INSPECTION_DUE = alerts.c.is_open & alerts.c.kind.in_(INSPECTION_REQUIRED_KINDS)
# An `installations` row without `unwatched`. Its attributes are quicker to read than those of a result row.
EngineRow = msgspec.defstruct(
    "EngineRow",
    ["outlook", *(str(each.name) for each in _engine if each.name not in ("outlook", "unwatched"))],
    gc=False,
)


def _build_health_rank(health: ColumnElement[str]) -> ColumnElement[int]:
    return case(HEALTH_RANK, value=health, else_=0)


def build_alert_order() -> list[ColumnElement[Any]]:
    """Return the ORDER BY terms that sort `alerts` worst first."""
    health_rank = select(func.max(_build_health_rank(_other_engine.health))).where(
        alerts.c.is_open,
        _other_engine.aircraft == alerts.c.aircraft,
        _other_engine.position == alerts.c.position,
        _other_engine.removed_s.is_(None),
    )
    criteria = AlertCriteria[ColumnElement[Any]](
        is_inspection_due=IS_INSPECTION_DUE,
        severity_rank=alerts.c.rank,
        is_open=alerts.c.is_open,
        is_unacknowledged=alerts.c.acknowledged_by.is_(None),
        health_rank=func.coalesce(health_rank.correlate(alerts).scalar_subquery(), 0),
        is_engine_alert=alerts.c.position.is_not(None),
        opened_s=alerts.c.opened_s,
    )
    return build_order_by(criteria)


def build_search_condition(columns: Any, search: str, fleet: Fleet) -> ColumnElement[bool]:
    """Match `search` as the console writes an engine's name, with an optional position, or as plain text."""
    condition = _match_text(columns, search, fleet)
    if match := POSITION_SEARCH.fullmatch(search):
        is_position: ColumnElement[bool] = columns.position.is_(None) | (columns.position == int(match[2]))
        return condition | (_match_text(columns, match[1], fleet) & is_position)
    if SERIAL_PREFIX.match(search):
        return condition | _match_text(columns, SERIAL_PREFIX.sub("", search), fleet)
    return condition


def _match_text(columns: Any, search: str, fleet: Fleet) -> ColumnElement[bool]:
    """Match `search` as a substring of the serial, the operator, or the registration without punctuation."""
    if not search:
        return true()
    key = normalize_registration(search) or search
    matching_aircraft = [
        name
        for name, entry in fleet.aircraft.items()
        if search.casefold() in (entry.operator or "").casefold()
        or key in map(normalize_registration, entry.aliases)
    ]
    registration = func.replace(func.replace(func.replace(columns.aircraft, "-", ""), " ", ""), ".", "")
    return or_(
        registration.icontains(key, autoescape=True),
        columns.serial.icontains(search, autoescape=True),
        columns.aircraft.in_(matching_aircraft),
    )


def list_worst_engines(
    connection: Connection, fleet: Fleet, search: str = "", offset: int = 0, limit: int | None = None
) -> tuple[list[Any], int]:
    """Return up to `limit` `EngineRow`s from `offset`, worst first, and the unpaged total.

    A `search` also matches removed engines. `fleet` supplies the operators and aliases.
    """
    open_alerts = (
        select(
            _engine.id,
            func.count().filter(IS_INSPECTION_DUE).label("inspection_count"),
            func.max(alerts.c.rank).label("severity_rank"),
            func.count().filter(alerts.c.acknowledged_by.is_(None)).label("unacknowledged_count"),
            func.count(alerts.c.position).label("engine_alert_count"),
        )
        .select_from(alerts.join(installations, ALERT_APPLIES_TO_INSTALLATION))
        .where(alerts.c.is_open)
        .group_by(_engine.id)
        .subquery()
    )
    is_inspection_due = func.coalesce(open_alerts.c.inspection_count, 0) > 0
    criteria = EngineCriteria[ColumnElement[Any]](
        is_inspection_due=is_inspection_due,
        is_installed_with_inspection_due=is_inspection_due & _engine.removed_s.is_(None),
        severity_rank=func.coalesce(open_alerts.c.severity_rank, 0),
        health_rank=_build_health_rank(_engine.health),
        has_unacknowledged_alert=func.coalesce(open_alerts.c.unacknowledged_count, 0) > 0,
        has_engine_alert=func.coalesce(open_alerts.c.engine_alert_count, 0) > 0,
        egt_margin_c=_engine.egt_margin_c,
        egt_trend_c=_engine.egt_trend_c,
    )
    condition = build_search_condition(_engine, search, fleet) if search else _engine.removed_s.is_(None)
    query = (
        select(_engine.id)
        .outerjoin(open_alerts, open_alerts.c.id == _engine.id)
        .where(~HAS_LATER_INSTALLATION, condition)
        .order_by(*build_order_by(criteria), _engine.id)
    )
    ranked_ids = connection.scalars(query).all()  # sorting whole rows takes several times as long
    page_ids = ranked_ids[offset:][:limit]
    rows = connection.execute(
        select(
            *(_engine[name] for name in EngineRow.__struct_fields__[1:]), cast(_engine.outlook, Text)
        ).where(_engine.id.in_(page_ids) if limit else condition)
    )
    rows_by_id = {row[0]: EngineRow(msgspec.json.decode(row[-1]), *row[:-1]) for row in rows.all()}
    return [rows_by_id[each] for each in page_ids if each in rows_by_id], len(ranked_ids)


def group_alerts_by_installation(
    connection: Connection, *conditions: ColumnElement[bool]
) -> defaultdict[int, list[Case]]:
    """Return the alerts that satisfy `conditions`, by installation id, worst first."""
    query = (
        select(alerts, _engine.id.label("installation_id"))
        .select_from(installations.join(alerts, ALERT_APPLIES_TO_INSTALLATION))
        .where(*conditions)
        .order_by(*build_alert_order(), alerts.c.id)
    )
    alerts_by_installation = defaultdict[int, list[Case]](list)
    for row in connection.execute(query):
        alerts_by_installation[row.installation_id].append(decode_case(row))
    return alerts_by_installation


def list_engine_installations(connection: Connection, installation_id: int) -> Sequence[Any]:
    """Return every installation row of the engine that has `installation_id`, oldest first."""
    serial = select(_engine.serial).where(_engine.id == installation_id).correlate(None).scalar_subquery()
    query = select(installations).where((_engine.id == installation_id) | (_engine.serial == serial))
    return connection.execute(query.order_by(_engine.last_s, _engine.id)).all()


def list_sister_installations(connection: Connection, installation: Any) -> Sequence[Any]:
    """Return the rows at the aircraft's other positions that overlap the row `installation` in time."""
    query = select(installations).where(
        _engine.aircraft == installation.aircraft,
        _engine.position != installation.position,
        _engine.first_s <= installation.last_s,
        _engine.last_s >= installation.first_s,
    )
    return connection.execute(query.order_by(_engine.position, _engine.first_s)).all()


def find_adjacent_installations(connection: Connection, installation: Any) -> tuple[Any, Any]:
    """Return the rows before and after the row `installation` at its position. Either may be None."""
    query = select(installations).where(
        _engine.aircraft == installation.aircraft, _engine.position == installation.position
    )
    rows = [None, *connection.execute(query.order_by(_engine.removed_s.is_(None), _engine.first_s)), None]
    index = next(index for index, row in enumerate(rows) if row and row.id == installation.id)
    return rows[index - 1], rows[index + 1]


def list_installed_engines(connection: Connection, column_names: Sequence[str]) -> Sequence[Any]:
    """Return `column_names` of each installation whose engine is on wing."""
    query = select(*(_engine[name] for name in column_names))
    return connection.execute(
        query.where(_engine.removed_s.is_(None), ~HAS_LATER_INSTALLATION).order_by(_engine.id)
    ).all()


def list_installations_on_date(connection: Connection, installation_id: int, day_start_s: float) -> list[Any]:
    """Return the row of the engine that has `installation_id`, then its sisters' rows, on one day.

    The day begins at `day_start_s`. An engine that was off wing on that day has no sisters.
    """

    def find_current(rows: Sequence[Any]) -> Any:
        return next((row for row in reversed(rows) if row.first_s < day_start_s + DAY_S), rows[0])

    own = find_current(list_engine_installations(connection, installation_id))
    query = select(installations).where(_engine.aircraft == own.aircraft)
    rows_by_position = defaultdict[int, list[Any]](list)
    for row in connection.execute(query.order_by(_engine.position, _engine.first_s)):
        rows_by_position[row.position].append(row)
    installed = [find_current(rows) for rows in rows_by_position.values()]
    # Between one engine's last report and its successor's first, either may have been on wing.
    occupant = next(row for row in installed if row.position == own.position)
    has_left = own.removed_s is not None and own.removed_s < day_start_s
    if has_left or (occupant.first_s < own.first_s and occupant.last_s >= day_start_s + DAY_S):
        return [own]
    sisters = [
        row
        for row in installed
        if row.position != own.position
        and find_current(list_engine_installations(connection, row.id)).id == row.id  # else it was elsewhere
    ]
    return [own, *sisters]


def list_alert_installations(connection: Connection, alert_id: str) -> Sequence[Any]:
    """Return the installation rows to which the alert `alert_id` applies."""
    query = select(installations).join(alerts, ALERT_APPLIES_TO_INSTALLATION).where(alerts.c.id == alert_id)
    return connection.execute(query.order_by(_engine.position, _engine.first_s)).all()


def load_readings(
    connection: Connection,
    installation_id: int,
    first_s: float = -math.inf,
    last_s: float = math.inf,
    field_names: Collection[str] = READING_FIELDS,
) -> Readings:
    """Return `field_names` of the reports of `installation_id`, and its flight summaries, in a period."""
    summary_phase = literal(PHASE_NAMES.index(FLIGHT_SUMMARY_PHASE)).label("phase")
    is_late = readings.c.flags.contains("late").label("is_late")
    parts = []
    for table, columns in (
        (
            readings,
            [
                readings.c.phase,
                is_late,
                *(readings.c[name] for name in READING_FIELDS if name in field_names),
            ],
        ),
        (flight_summaries, [summary_phase, *(flight_summaries.c[name] for name in FLIGHT_SUMMARY_METRICS)]),
    ):
        query = select(table.c.time_s, *columns).where(
            table.c.installation == installation_id, table.c.time_s.between(first_s, last_s)
        )
        parts.append(build_readings([each.name for each in columns], connection.execute(query).all()))
    return concatenate_readings(parts)


def list_reading_rows(connection: Connection, installation: Any) -> Sequence[Any]:
    """Return the `readings` rows of the row `installation` as they are stored, oldest first."""
    query = select(readings).where(readings.c.installation == installation.id)
    return connection.execute(query.order_by(readings.c.time_s, readings.c.phase)).all()


def load_trace(connection: Connection, installation_id: int, first_s: float, last_s: float) -> Readings:
    """Return the continuous data of `installation_id` from `first_s` to `last_s`."""
    query = select(traces.c.samples).where(
        traces.c.installation == installation_id,
        traces.c.time_s <= last_s + TRACE_INTERVAL_S,
        traces.c.last_s >= first_s,
    )
    return decode_trace(b"".join(connection.scalars(query))).select_period(first_s, last_s)


def count_open_alerts(connection: Connection) -> dict[int, tuple[int, int]]:
    """Return, for each severity rank, the number of open alerts and of unacknowledged open alerts."""
    query = select(alerts.c.rank, func.count(), func.count(alerts.c.acknowledged_by)).where(alerts.c.is_open)
    rows = connection.execute(query.group_by(alerts.c.rank))
    return {rank: (count, count - acknowledged_count) for rank, count, acknowledged_count in rows}
