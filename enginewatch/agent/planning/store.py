"""Stores the latest forecasts, so that pages need not compute them.

An incompatible change to `EngineForecast` needs a migration that empties the table.
"""

from collections.abc import Collection, Sequence

import msgspec
from sqlalchemy import Connection, delete, select

from enginewatch.agent.planning.forecasts import EngineForecast, MarginForecast
from enginewatch.agent.storage.database import get_bookmark, set_bookmark, upsert_many
from enginewatch.agent.storage.schema import forecasts as forecast_table

COMPUTED_TIME_KEY = "forecasts computed"  # the start of the last complete computation


def save_forecasts(connection: Connection, forecasts: Sequence[EngineForecast]) -> None:
    """Store `forecasts`, replacing those of the same installations."""
    rows = [(each.engine.installation_id, msgspec.json.encode(each).decode()) for each in forecasts]
    upsert_many(connection, forecast_table, rows, lambda _, new: {"forecast": new.forecast})


def complete_forecasts(connection: Connection, installation_ids: Collection[int], started_s: float) -> None:
    """Record that the computation from `started_s` is complete, and keep only `installation_ids`."""
    stored_ids = connection.scalars(select(forecast_table.c.installation))
    for installation_id in set(stored_ids).difference(installation_ids):
        connection.execute(delete(forecast_table).where(forecast_table.c.installation == installation_id))
    set_bookmark(connection, COMPUTED_TIME_KEY, started_s)


def get_computed_time_s(connection: Connection) -> float | None:
    """Return the time at which the last complete computation started, or None if there was none."""
    computed_s: float | None = get_bookmark(connection, COMPUTED_TIME_KEY)
    return computed_s


def load_forecasts(
    connection: Connection, installation_ids: Sequence[int] | None = None
) -> dict[int, EngineForecast]:
    """Return the stored forecasts of `installation_ids`, or all of them, by installation id."""
    return _load_rows(connection, installation_ids, EngineForecast)


def load_margin_forecasts(
    connection: Connection, installation_ids: Sequence[int] | None
) -> dict[int, MarginForecast]:
    """Return the margin fields of the forecasts of `installation_ids`, or of all if it is None."""
    return _load_rows(connection, installation_ids, MarginForecast)


def _load_rows[T](
    connection: Connection, installation_ids: Sequence[int] | None, row_type: type[T]
) -> dict[int, T]:
    query, decode = select(forecast_table), msgspec.json.Decoder(row_type).decode
    if installation_ids is not None:
        query = query.where(forecast_table.c.installation.in_(installation_ids))
    return {installation_id: decode(text) for installation_id, text in connection.execute(query).all()}
