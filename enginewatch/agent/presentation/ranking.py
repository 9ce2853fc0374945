"""The worst-first order of engines and of alerts, for the report, the terminal and the console.

Each order is a named tuple whose fields are the criteria, most significant first. The fields contain
Python values for `build_sort_key`, or with SQL expressions for `build_order_by`. A higher value is worse,
except in `ASCENDING_CRITERIA`. A missing value sorts last. The caller breaks ties.
"""

import math
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from sqlalchemy import ColumnElement

HEALTH_RANK = {"unknown": 0, "safe": 0, "middle": 1, "unsafe": 2}
ASCENDING_CRITERIA = frozenset({"egt_margin_c"})


class EngineCriteria[Value](NamedTuple):
    """The sort criteria of an engine. Its alerts include those of its whole aircraft."""

    is_inspection_due: Value
    # An installed engine ranks above a removed one, because it may fly.
    is_installed_with_inspection_due: Value
    severity_rank: Value  # the severity rank of the engine's worst open alert, or 0
    health_rank: Value  # rank of the scored health class; the preceding criteria account for open alerts
    has_unacknowledged_alert: Value
    # Aircraft alerts are excluded, because an air data fault raises the trends of healthy engines.
    has_engine_alert: Value
    egt_margin_c: Value
    egt_trend_c: Value


class AlertCriteria[Value](NamedTuple):
    """The sort criteria of an alert."""

    is_inspection_due: Value
    severity_rank: Value
    is_open: Value  # False for an `info` alert
    is_unacknowledged: Value
    health_rank: Value  # health rank of the engine now at an open alert's position, or 0
    is_engine_alert: Value
    opened_s: Value


def build_sort_key(criteria: EngineCriteria[float] | AlertCriteria[float]) -> tuple[float, ...]:
    """Return the key of `criteria` for an ascending sort. NaN is a missing value."""
    return tuple(
        math.inf if math.isnan(value) else value if name in ASCENDING_CRITERIA else -value
        for name, value in zip(criteria._fields, criteria, strict=True)
    )


def build_order_by(
    criteria: EngineCriteria[ColumnElement[Any]] | AlertCriteria[ColumnElement[Any]],
) -> list[ColumnElement[Any]]:
    """Return the ORDER BY terms of `criteria`. NULL is a missing value."""
    return [
        (column.asc() if name in ASCENDING_CRITERIA else column.desc()).nulls_last()
        for name, column in zip(criteria._fields, criteria, strict=True)
    ]
