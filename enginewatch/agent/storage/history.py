"""Stores scores: one row per report, and a trace and hourly aggregates of continuous data."""

import time
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from itertools import compress, groupby
from operator import attrgetter, itemgetter
from typing import Any

import msgspec
import numpy as np
from sqlalchemy import Connection, bindparam, column, select, table, update

from enginewatch.agent.presentation.channels import TREND_FIELDS, get_baseline_kind
from enginewatch.agent.presentation.readings import (
    MAX_DERIVED_MAGNITUDE,
    NO_READINGS,
    Readings,
    get_plausible_range,
    has_value,
)
from enginewatch.agent.storage.database import (
    build_column_sums,
    build_nullable_max,
    replace_columns,
    upsert,
    upsert_many,
)
from enginewatch.agent.storage.decoding import (
    INDEX_BY_PHASE,
    PER_SAMPLE_FIELDS,
    ScoreLine,
    get_per_sample_values,
    get_summary_values,
    is_plausible,
)
from enginewatch.agent.storage.frames import FrameSamples, encode_trace, remove_spikes
from enginewatch.agent.storage.installations import (
    GAS_PATH_TREND_FIELDS,
    MECHANICAL_TREND_FIELDS,
    NO_GAS_PATH_TRENDS,
    NO_MECHANICAL_TRENDS,
    Installation,
    InstallationIndex,
    get_latest_score_s,
)
from enginewatch.agent.storage.schema import (
    alerts,
    days,
    flight_summaries,
    installations,
    readings,
    recordings,
    traces,
)
from enginewatch.processors.schema.fleet import Fleet
from enginewatch.processors.schema.units import DAY_S

HOUR_S = 3600.0
MAX_FLEET_DEVIATION_C = 40.0  # limits the effect of one faulty probe on the fleet mean
MIN_EGT_C, MAX_EGT_C = get_plausible_range("egt_c")
MIN_CYCLES, MAX_CYCLES = get_plausible_range("cycles")
CHECKED_FIELDS = (*PER_SAMPLE_FIELDS, "egt_margin_c")  # readers of the other fields check them

_get_gas_path_trends, _get_mechanical_trends = (
    attrgetter(*GAS_PATH_TREND_FIELDS),
    attrgetter(*MECHANICAL_TREND_FIELDS),
)
# The columns of `installations` before the trends, and those between the trends and the JSON columns.
_get_first_columns, _get_middle_columns = (
    attrgetter(*names)
    for is_trend, names in groupby(installations.c.keys()[:-2], TREND_FIELDS.__contains__)
    if not is_trend
)


class RecordedHour:
    """The frames of one installation that start in one hour, within one batch."""

    def __init__(self) -> None:
        self.samples = FrameSamples()
        self.totals = {"samples": 0, "compared": 0, "egt_deviation_sum_c": 0.0}

    def add_frame(self, score: ScoreLine) -> None:
        """Add the frame's `score` to `samples` and `totals`."""
        self.samples.add_frame(score)
        deviations_c = [
            value
            for value in (score.egt_deviation_c if isinstance(score.egt_deviation_c, list) else ())
            if value is not None and abs(value) <= MAX_DERIVED_MAGNITUDE
        ]
        sample_lists = [values for values in get_per_sample_values(score) if isinstance(values, list)]
        self.totals["samples"] += max(map(len, sample_lists), default=score.sample_count or 0)
        self.totals["compared"] += len(deviations_c)
        self.totals["egt_deviation_sum_c"] += sum(deviations_c)


class HistoryWriter:
    """Writes scores to the database, under the aircraft names of `fleet`.

    Discard the writer if a transaction of `add_scores` fails: its cache then has uncommitted changes.
    """

    def __init__(self, connection: Connection, fleet: Fleet) -> None:
        self._index = InstallationIndex(connection)
        self._resolve_aircraft = cache(fleet.resolve_name)
        self._latest_egts: dict[int, Readings] = {}  # each installation's last samples, to recognize a spike

    def add_scores(self, connection: Connection, scores: Sequence[ScoreLine]) -> None:
        """Store `scores`, which are in arrival order, and update their installations."""
        reading_rows: list[tuple[Any, ...]] = []
        summary_rows: list[tuple[Any, ...]] = []
        hours = defaultdict[tuple[int, float], RecordedHour](RecordedHour)  # keyed by installation and start
        deviations_c = defaultdict[tuple[int, str], list[float]](list)  # keyed by day and model
        for parent, score in ((line, each) for line in scores for each in (line, *line.snapshots)):
            time_s, values = score.time.timestamp(), get_per_sample_values(score)
            score.aircraft = self._resolve_aircraft(score.aircraft)
            is_frame = list in map(type, values) or score.sample_count is not None
            is_snapshot = score is not parent
            if not is_snapshot:
                self._index.rewind_stray_date(score, time_s, is_frame=is_frame)
            installation = self._index.assign_score(score, time_s)
            daily_deviations_c = deviations_c[int(time_s // DAY_S), score.model or ""]
            if is_frame:
                _apply_frame(installation, score, time_s)
                hours[installation.id, time_s // HOUR_S * HOUR_S].add_frame(score)
                for summary in score.flight_summaries or ():
                    summary_rows.append(
                        (installation.id, summary.time.timestamp(), *get_summary_values(summary))
                    )
            else:
                for value in (*values, score.egt_margin_c):  # the EGT range is plausible for every field
                    if value is not None and not MIN_EGT_C <= value <= MAX_EGT_C:
                        _drop_implausible_values(score)
                        break
                key = installation.id, time_s, INDEX_BY_PHASE.get(score.phase, -1)
                reading_rows.append((*key, *score.get_reading_values(), " ".join(score.flags)))
                installation.reports += 1
                if _is_current_report(installation, score, time_s, is_snapshot=is_snapshot):
                    _apply_report(installation, score, time_s)
                if score.phase == "cruise" and isinstance(score.egt_deviation_c, float):
                    daily_deviations_c.append(score.egt_deviation_c)
            installation.last_s = max(installation.last_s, time_s)

        _insert_readings(connection, reading_rows)
        upsert_many(connection, flight_summaries, summary_rows)
        self._store_hours(connection, hours)
        daily_rows = [
            {"day": day, "model": model, "compared": len(each), "egt_deviation_sum_c": _sum_clipped_c(each)}
            for (day, model), each in deviations_c.items()
        ]
        upsert(connection, days, daily_rows, _merge_days)
        self._flush_installations(connection)

    def _store_hours(self, connection: Connection, hours: dict[tuple[int, float], RecordedHour]) -> None:
        hourly_rows, trace_rows = [], []
        for (installation_id, hour_s), hour in hours.items():
            egts = hour.samples.build_egt_readings()
            valid_egts, self._latest_egts[installation_id] = remove_spikes(
                self._latest_egts.get(installation_id, NO_READINGS), egts
            )
            peak_c = max(valid_egts.get("egt_c").tolist(), default=None)
            hourly_rows.append(
                {"installation": installation_id, "time_s": hour_s, "peak_egt_c": peak_c, **hour.totals}
            )
            if len(trace := hour.samples.build_trace(valid_egts)):
                period_s = egts.times_s[[0, -1]].tolist()
                trace_rows.append((installation_id, *period_s, time.time(), encode_trace(trace)))
        upsert(connection, recordings, hourly_rows, _merge_hours)
        upsert_many(connection, traces, trace_rows)

    def _flush_installations(self, connection: Connection) -> None:
        modified, self._index.modified = self._index.modified, {}
        encode = msgspec.json.encode
        rows = [
            (
                *_get_first_columns(each), *each.gas_path_trends, *each.mechanical_trends,
                *_get_middle_columns(each), encode(each.unwatched).decode(), encode(each.outlook).decode(),
            )
            for each in modified.values()
        ]  # fmt: skip
        upsert_many(connection, installations, rows, _replace_installation)
        aliases, self._index.serial_aliases = self._index.serial_aliases, {}
        if aliases:  # an alert may be stored before the scores of its engine
            statement = update(alerts).where(alerts.c.serial == bindparam("alias"))
            connection.execute(
                statement.values(serial=bindparam("stored")),
                [{"alias": alias, "stored": stored} for alias, stored in aliases.items()],
            )


def list_reporting_days(connection: Connection, now_s: float, limit: int | None = None) -> Sequence[int]:
    """Return at most `limit` days up to `now_s` on which the fleet reported, newest first.

    Days after every installation's `last_s` are stray dates, and are excluded.
    """
    last_day = int(min(now_s, get_latest_score_s(connection)) // DAY_S)
    query = select(days.c.day).where(days.c.day <= last_day).distinct().order_by(days.c.day.desc())
    return connection.scalars(query.limit(limit)).all()


def _sum_clipped_c(deviations_c: list[float]) -> float:
    return float(np.clip(deviations_c, -MAX_FLEET_DEVIATION_C, MAX_FLEET_DEVIATION_C).sum())


def _insert_readings(connection: Connection, rows: list[tuple[Any, ...]]) -> None:
    """Insert `rows`, omitting the columns that are None in all of them: each parameter costs time."""
    rows.sort(key=itemgetter(0))  # so that each installation's page is written once
    columns = list(zip(*rows, strict=True))
    is_used = list(map(has_value, columns))
    target: Any = table(readings.name, *map(column, compress(readings.c.keys(), is_used)))
    upsert_many(connection, target, list(zip(*compress(columns, is_used), strict=True)))


def _drop_implausible_values(score: ScoreLine) -> None:
    for name in CHECKED_FIELDS:
        if (value := getattr(score, name)) is not None and not is_plausible(name, value):
            setattr(score, name, None)


def _apply_frame(installation: Installation, score: ScoreLine, time_s: float) -> None:
    is_unassessed = score.model is None and score.health == "unknown"
    if time_s >= installation.last_s and not (is_unassessed and installation.reports):
        installation.health, installation.health_basis = score.health, score.health_basis


def _is_current_report(
    installation: Installation, score: ScoreLine, time_s: float, *, is_snapshot: bool
) -> bool:
    """Return whether `score` replaces the state of `installation`. The last score that is not late applies.

    Snapshots and the scores of a removed engine are ordered by `time_s`, because a snapshot may come from a
    delayed recording, and all scores of a removed engine may be late.
    """
    if installation.removed_s is not None:
        return time_s >= installation.reported_s
    return not score.is_late and (not is_snapshot or time_s >= installation.reported_s)


def _apply_report(installation: Installation, score: ScoreLine, time_s: float) -> None:
    """Make the report's `score`, at `time_s`, the current state of `installation`."""
    installation.reported_s = time_s
    installation.health, installation.health_basis = score.health, score.health_basis
    # Only take-off scores have margin details. Retain the details until the next take-off or the margin's
    # expiry.
    had_margin, has_margin = installation.egt_margin_c is not None, score.egt_margin_c is not None
    if not score.margin_basis and had_margin != has_margin:
        installation.outlook = {}
    score.update_outlook(installation.outlook)
    installation.egt_margin_c = score.egt_margin_c
    if has_margin and (score.egt_margin_interval_c or not had_margin):
        installation.margin_s = time_s
    installation.engine_type = score.readings.type or installation.engine_type
    installation.oil_consumption_qt_h = score.oil_consumption_qt_h
    if (cycles := score.readings.cycles) is not None and MIN_CYCLES <= cycles <= MAX_CYCLES:
        installation.cycles = cycles
    if score.phase:
        installation.unwatched[score.phase] = score.unwatched or {}
    if score.phase == "cruise":
        installation.model = score.model or installation.model
        if (trends := _get_mechanical_trends(score)) != NO_MECHANICAL_TRENDS:
            installation.mechanical_trends = trends
        if (trends := _get_gas_path_trends(score)) != NO_GAS_PATH_TRENDS:
            installation.gas_path_trends, installation.trend_s = trends, time_s
            installation.baseline = get_baseline_kind(score.flags) or installation.baseline


def _merge_days(old: Any, new: Any) -> dict[str, Any]:
    return build_column_sums(old, new, "compared", "egt_deviation_sum_c")


def _merge_hours(old: Any, new: Any) -> dict[str, Any]:
    peak = {"peak_egt_c": build_nullable_max(old.peak_egt_c, new.peak_egt_c)}
    return build_column_sums(old, new, "samples", "compared", "egt_deviation_sum_c") | peak


def _replace_installation(old: Any, new: Any) -> dict[str, Any]:
    return {name: value for name, value in replace_columns(old, new).items() if name != "aircraft"}
