"""Monthly figures, and the retention job that replaces expired readings with monthly aggregates."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from sqlalchemy import Connection, Table, delete, exists, select

from enginewatch.agent.presentation.channels import DEVIATION_FIELDS, MECHANICAL_CHANNELS
from enginewatch.agent.presentation.readings import Floats, Readings, build_readings
from enginewatch.agent.storage.database import Database, build_column_sums, build_nullable_max, upsert
from enginewatch.agent.storage.history import list_reporting_days
from enginewatch.agent.storage.installations import get_latest_score_s
from enginewatch.agent.storage.queries import ALERT_APPLIES_TO_INSTALLATION, MAX_FLIGHT_DURATION_S
from enginewatch.agent.storage.schema import (
    alerts,
    flight_summaries,
    installations,
    journal,
    months,
    readings,
    recordings,
    traces,
)
from enginewatch.processors.schema.outputs import CRUISE
from enginewatch.processors.schema.units import DAY_S

# Only cruise reports count for these means, because each phase has a different baseline.
CRUISE_MEAN_FIELDS = (*DEVIATION_FIELDS, *(channel.name for channel in MECHANICAL_CHANNELS))
MEAN_FIELDS = (*CRUISE_MEAN_FIELDS[:3], "egt_margin_c", *CRUISE_MEAN_FIELDS[3:], "oil_consumption_qt_h")
MAXIMUM_FIELDS = {"egt_c": "peak_egt_c", "cycles": "cycles"}  # maps a stored figure to its key in a month
MONTHLY_FIELDS = ("reports", "samples", "peak_egt_c", *MEAN_FIELDS, "cycles")
AGGREGATED_COLUMNS = (
    "phase", "egt_trend_c", *MAXIMUM_FIELDS, *MEAN_FIELDS,
    *(channel.trend_field for channel in MECHANICAL_CHANNELS),
)  # fmt: skip

MIN_SPIKE_OVER_TREND_C = 10.0  # an `outlier` report that is closer to the trend had another channel rejected
UNALERTED_TRACE_LIFETIME_S = DAY_S  # an alert may be stored after the scores of its flight
INSTALLATIONS_PER_TRANSACTION = 20  # short transactions, so that other writers are not blocked

# A reporting day is confirmed if the window of `CONFIRMATION_WINDOW_DAYS` that ends on that day contains at
# least `MIN_CONFIRMING_DAYS` reporting days.
MIN_CONFIRMING_DAYS, CONFIRMATION_WINDOW_DAYS = 3, 14

Totals = dict[tuple[int, str, str], dict[str, Any]]


def _add_to_totals(
    totals: Totals, installation_id: int, month: str, figure: str, count: int, total: float, maximum: float
) -> None:
    key = {"installation": installation_id, "month": month, "figure": figure}
    row = totals.setdefault(
        (installation_id, month, figure), key | {"count": 0, "total": 0.0, "highest": maximum}
    )
    row.update(count=row["count"] + count, total=row["total"] + total, highest=max(row["highest"], maximum))


def _group_by_month(times_s: Floats, values: Floats) -> Iterator[tuple[str, int, float, float]]:
    """Yield each month of the sorted `times_s`, with the count, sum and maximum of its known `values`."""
    is_known = ~np.isnan(values)
    if is_known.any():
        known_months = times_s[is_known].astype("datetime64[s]").astype("datetime64[M]")
        unique_months, starts, counts = np.unique(known_months, return_index=True, return_counts=True)
        sums, maxima = (each.reduceat(values[is_known], starts).tolist() for each in (np.add, np.maximum))
        yield from zip(map(str, unique_months), counts.tolist(), sums, maxima, strict=True)


def _find_spikes(connection: Connection, installation_id: int, reports: Readings) -> Any:
    """Return a mask of the `reports` whose EGT the trend rejected, and which raised no exceedance."""
    is_outlier, excess_c = (
        reports.get("is_outlier"),
        reports.get("egt_deviation_c") - reports.get("egt_trend_c"),
    )
    # Revision 0001 stored no flags, so `is_outlier` is NaN in its rows.
    is_spike = np.where(
        np.isnan(excess_c), is_outlier == 1, (is_outlier != 0) & (excess_c > MIN_SPIKE_OVER_TREND_C)
    )
    if is_spike.any():
        query = (
            select(journal.c.time_s)
            .select_from(installations.join(alerts, ALERT_APPLIES_TO_INSTALLATION))
            .join(journal, journal.c.alert == alerts.c.id)
            .where(installations.c.id == installation_id, alerts.c.kind.in_(("exceedance", "hot_start")))
        )
        is_spike &= ~np.isin(reports.times_s, connection.scalars(query).all())
    return is_spike


def _list_report_figures(
    connection: Connection, installation_id: int, reports: Readings
) -> dict[str, Floats]:
    figures = {name: reports.get(name) for name in (*MAXIMUM_FIELDS, *MEAN_FIELDS)}
    for channel in MECHANICAL_CHANNELS:  # a reading in a later ACARS block reaches only the trend
        deviations = figures[channel.deviation_field]
        figures[channel.deviation_field] = np.where(
            np.isnan(deviations), reports.get(channel.trend_field), deviations
        )
    is_cruise, is_spike = reports.get("phase") == CRUISE, _find_spikes(connection, installation_id, reports)
    figures |= {name: np.where(is_cruise, figures[name], np.nan) for name in CRUISE_MEAN_FIELDS}
    figures |= {name: np.where(is_spike, np.nan, figures[name]) for name in ("egt_c", "egt_deviation_c")}
    return figures | {"reports": np.zeros(len(reports))}


def _aggregate_by_month(
    connection: Connection, installation_id: int, totals: Totals, cutoff_s: float | None = None
) -> None:
    """Add the rows of `installation_id` to `totals`. With `cutoff_s`, take and delete only earlier rows."""

    def fetch_rows(table: Table, names: Sequence[str], *columns: Any) -> Readings:
        columns = table.c.time_s, *(table.c[name] for name in names), *columns
        statement = (
            select(*columns)
            if cutoff_s is None
            else delete(table).where(table.c.time_s < cutoff_s).returning(*columns)
        )
        rows = connection.execute(statement.where(table.c.installation == installation_id)).all()
        return build_readings([each.name for each in columns[1:]], rows)

    reports = fetch_rows(
        readings, AGGREGATED_COLUMNS, readings.c.flags.contains("outlier").label("is_outlier")
    )
    for figure, values in _list_report_figures(connection, installation_id, reports).items():
        for month, count, total, peak in _group_by_month(reports.times_s, values):
            _add_to_totals(totals, installation_id, month, figure, count, total, peak)
    hours = fetch_rows(recordings, ("samples", "peak_egt_c"))
    for month, _, sample_count, _ in _group_by_month(hours.times_s, hours.get("samples")):
        _add_to_totals(totals, installation_id, month, "samples", int(sample_count), 0.0, 0.0)
    for month, _, _, peak_c in _group_by_month(hours.times_s, hours.get("peak_egt_c")):
        _add_to_totals(totals, installation_id, month, "egt_c", 0, 0.0, peak_c)


def get_monthly_figures(connection: Connection, installation_ids: Sequence[int]) -> list[dict[str, Any]]:
    """Return a row per month for each of `installation_ids`. Retention does not change the result."""
    totals: Totals = {}
    for installation_id in installation_ids:
        _aggregate_by_month(connection, installation_id, totals)
    for row in connection.execute(select(months).where(months.c.installation.in_(installation_ids))):
        _add_to_totals(totals, *row)
    defaults = dict.fromkeys(MONTHLY_FIELDS) | {"reports": 0, "samples": 0}
    figures: dict[tuple[str, int], dict[str, Any]] = {}
    for (installation_id, month, figure), sums in totals.items():
        figure_row = figures.setdefault(
            (month, installation_id), {"month": month, "installation": installation_id} | defaults
        )
        if figure in MAXIMUM_FIELDS:
            figure_row[MAXIMUM_FIELDS[figure]] = sums["highest"]
        else:
            figure_row[figure] = (
                round(sums["total"] / sums["count"], 3) if figure in MEAN_FIELDS else sums["count"]
            )
    return [figures[key] for key in sorted(figures)]


def apply_retention(database: Database, keep_days: int, now_s: float) -> None:
    """Aggregate and delete the readings in `database` that are older than `keep_days`.

    Age counts from the newest report, or from `now_s` if that is earlier, so that a historical data set is
    not deleted entirely.
    """
    with database.open_connection() as connection:
        cutoff_s = _find_retention_reference_s(connection, now_s) - keep_days * DAY_S
        installation_ids = connection.scalars(
            select(installations.c.id).where(installations.c.first_s < cutoff_s)
        ).all()
    for start in range(0, len(installation_ids), INSTALLATIONS_PER_TRANSACTION):
        batch_ids = installation_ids[start : start + INSTALLATIONS_PER_TRANSACTION]
        with database.begin_transaction() as connection:
            totals: Totals = {}
            for installation_id in batch_ids:
                _aggregate_by_month(connection, installation_id, totals, cutoff_s)
            upsert(connection, months, list(totals.values()), merge_months)
            for table in (flight_summaries, traces):
                connection.execute(
                    delete(table).where(table.c.installation.in_(batch_ids), table.c.time_s < cutoff_s)
                )
    _delete_unalerted_traces(database, now_s)


def _delete_unalerted_traces(database: Database, now_s: float) -> None:
    """Delete the traces stored long before `now_s`, except those around an alert line of their aircraft."""
    is_near_alert = exists().where(
        installations.c.id == traces.c.installation,
        alerts.c.aircraft == installations.c.aircraft,
        journal.c.alert == alerts.c.id,
        journal.c.fingerprint.is_not(None),
        journal.c.time_s.between(
            traces.c.time_s - MAX_FLIGHT_DURATION_S, traces.c.last_s + MAX_FLIGHT_DURATION_S
        ),
    )
    with database.open_connection() as connection:
        installation_ids = connection.scalars(select(traces.c.installation).distinct()).all()
    for installation_id in installation_ids:
        with database.begin_transaction() as connection:
            is_expired = traces.c.stored_s < now_s - UNALERTED_TRACE_LIFETIME_S
            connection.execute(
                delete(traces).where(traces.c.installation == installation_id, is_expired, ~is_near_alert)
            )


def _find_retention_reference_s(connection: Connection, now_s: float) -> float:
    """Return the newest score time up to `now_s` on a confirmed reporting day, or -inf if there is none.

    Unconfirmed days are ignored, because a stray date would irreversibly delete valid readings.
    """
    report_days = list_reporting_days(connection, now_s)
    for day, earlier_day in zip(report_days, report_days[MIN_CONFIRMING_DAYS - 1 :], strict=False):
        if day - earlier_day <= CONFIRMATION_WINDOW_DAYS:
            return min(now_s, get_latest_score_s(connection), (day + 1) * DAY_S)
    return -math.inf


def merge_months(old: Any, new: Any) -> dict[str, Any]:
    """Return the columns of the sum of the `months` rows `old` and `new`."""
    return build_column_sums(old, new, "count", "total") | {
        "highest": build_nullable_max(old.highest, new.highest)
    }
