"""The cells of the fleet's table and of an engine's monthly tables."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from functools import cache
from html import escape
from typing import NamedTuple
from urllib.parse import quote

from markupsafe import Markup

from enginewatch.agent.console.engine_views import EngineSummary
from enginewatch.agent.console.views import JsonObject
from enginewatch.agent.presentation.channels import (
    ENGINE_READINGS,
    GAS_PATH_CHANNELS,
    MARGIN,
    MECHANICAL_CHANNELS,
    OIL_CONSUMPTION,
    Quantity,
)
from enginewatch.agent.presentation.formatting import (
    MIN_STALE_DAYS,
    format_age,
    format_code,
    format_interval,
    format_number,
    format_signed,
    format_time,
)
from enginewatch.agent.storage.cases import Case, to_utc_datetime
from enginewatch.processors.schema.units import DAY_S

MAX_BADGE_COUNT = 3  # in an engine's row


class MonthColumn(NamedTuple):
    key: str  # of a result of `get_monthly_figures`
    label: str
    digits: int = 0
    is_signed: bool = False

    def format_cell(self, month: JsonObject) -> str:
        """Return this column's value in `month`."""
        return (format_signed if self.is_signed else format_number)(month[self.key], self.digits)


def _make_column(key: str, quantity: Quantity, suffix: str = "", *, is_signed: bool = False) -> MonthColumn:
    return MonthColumn(key, f"{quantity.label}{suffix}, {quantity.unit}", quantity.digits, is_signed)


GAS_PATH_COLUMNS = (
    MonthColumn("cycles", "Cycles"),
    MonthColumn("reports", "Reports"),
    MonthColumn("samples", "Samples"),
    MonthColumn("peak_egt_c", "Peak EGT, °C"),
    *(_make_column(each.deviation_field, each.quantity, is_signed=True) for each in GAS_PATH_CHANNELS),
    _make_column("egt_margin_c", MARGIN),
)
MECHANICAL_COLUMNS = (
    *(
        column
        for each in MECHANICAL_CHANNELS
        for column in (
            _make_column(each.name, ENGINE_READINGS[each.name]),
            _make_column(each.deviation_field, each.quantity, " deviation", is_signed=True),
        )
    ),
    _make_column("oil_consumption_qt_h", OIL_CONSUMPTION),
)


def select_month_columns(columns: Iterable[MonthColumn], months: Sequence[JsonObject]) -> list[MonthColumn]:
    """Return those of `columns` that have a value in `months`. A count of zero is no value."""
    return [
        column
        for column in columns
        if any(
            month[column.key] is not None and (column.key != "samples" or month[column.key])
            for month in months
        )
    ]


def render_engine_rows(engines: Iterable[EngineSummary], reference_s: float, has_links: bool) -> Markup:
    """Return a table row for each of `engines`, linked if `has_links`. Ages count to `reference_s`.

    A template would take several times as long for a whole fleet.
    """
    stale_time = to_utc_datetime(reference_s - MIN_STALE_DAYS * DAY_S)

    def render_age(time: datetime | None) -> str:
        if time is None or time > stale_time:
            return ""
        return f'<small class="age">{format_age(time.timestamp(), reference_s)}</small>'

    @cache
    def render_health(health: str, basis: str) -> str:
        label = "" if health == "unknown" else f'<b class="health {escape(health)}">{escape(health)}</b>'
        return f"{label}<small>{escape(basis)}</small>"

    rows = []
    for engine in engines:
        name = f"{escape(engine.aircraft)} engine {engine.position}"
        link = f'<a href="/engines/{engine.id}">{name}</a>' if has_links else name
        removal = engine.removed and f"removed on {engine.removed.date()}"
        details = escape(" · ".join(filter(None, (engine.serial, engine.operator, removal))))
        margin_c, egt_c, cycles_left = engine.egt_margin_c, engine.egt_trend_c, engine.cycles_left
        margin_age = "" if margin_c is None else render_age(engine.margin_time)
        trend_age = "" if egt_c is None else render_age(engine.trend_time)
        cycles_note = "" if cycles_left is None else f"<small>{format_number(cycles_left)} cycles</small>"
        rows.append(
            f"<tr><td>{link}<small>{details}</small><td>{_render_badges(engine.open_alerts)}"
            f"<td>{render_health(engine.health, engine.health_basis)}"
            f"<td>{format_number(margin_c)}<small>{format_interval(engine.egt_margin_interval_c)}</small>"
            f"{margin_age}<td>{engine.margin_out_date or '–'}{cycles_note}"
            f"<td>{format_signed(egt_c)}{trend_age}<td>{format_signed(engine.fuel_flow_trend_pct, 2)}"
            f"<td>{format_signed(engine.n2_trend_pct, 2)}"
            f"<td>{format_time(engine.last_seen)}{render_age(engine.last_seen)}"
        )
    return Markup("\n".join(rows))


def _render_badges(alerts: Sequence[Case]) -> str:
    badges = []
    for alert in alerts[:MAX_BADGE_COUNT]:
        line = alert.line
        code = line.condition or (line.findings[0].kind if line.findings else line.kind)
        if code == "shift" and line.causes and line.causes[0].cause != "unknown":
            code = line.causes[0].cause
        style = line.severity if alert.status == "new" else f"{line.severity} acknowledged"
        badges.append(
            f'<a class="badge {style}" href="/alerts/{quote(line.id, safe="")}" '
            f'title="{line.severity}, {alert.status}">{escape(format_code(code))}</a>'
        )
    if len(alerts) > MAX_BADGE_COUNT:
        badges.append(f"<small>and {len(alerts) - MAX_BADGE_COUNT} more</small>")
    return "\n".join(badges)
