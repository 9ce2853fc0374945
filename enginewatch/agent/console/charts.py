"""Loads the history of an engine, across all its installations, for its plots."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from sqlalchemy import Connection, select

from enginewatch.agent.console.engine_views import EngineView, estimate_cycles
from enginewatch.agent.presentation.readings import Floats, Readings, concatenate_readings
from enginewatch.agent.presentation.trends import (
    PLOTTED_FIELDS,
    EngineHistory,
    PlottedAlert,
    list_sister_fields,
    make_work_marker,
)
from enginewatch.agent.storage.queries import list_sister_installations, load_readings
from enginewatch.agent.storage.schema import recordings
from enginewatch.processors.schema.fleet import Fleet

MAX_DISPLAYED_RECORDING_HOURS = 12


def load_history(
    connection: Connection,
    fleet: Fleet,
    engine: EngineView,
    period_s: tuple[float, float] = (-math.inf, math.inf),
    field_names: Collection[str] | None = None,
    installations: Sequence[Any] | None = None,
) -> EngineHistory:
    """Return the history of `engine` in `period_s`, with its cycles from `fleet` if no report has them.

    `field_names` default to all that `build_trend_charts` plots, and the rows `installations` to the
    engine's own.
    """
    parts, sister_parts = [], defaultdict[int, list[Readings]](list)
    for installation in installations or engine.installations:
        overlap_s = max(period_s[0], installation.first_s), min(period_s[1], installation.last_s)
        parts.append(load_readings(connection, installation.id, *overlap_s, field_names or PLOTTED_FIELDS))
        sister_fields = field_names or list_sister_fields(parts[-1])
        for sister in list_sister_installations(connection, installation):
            sister_parts[sister.position].append(
                load_readings(connection, sister.id, *overlap_s, sister_fields)
            )
    return EngineHistory(
        concatenate_readings(parts),
        {position: concatenate_readings(each) for position, each in sister_parts.items()},
        [PlottedAlert(alert.line, alert.opened_s, alert.finding_times_s) for alert in engine.alerts],
        [make_work_marker(work.time.timestamp(), work.kind) for work in engine.maintenance],
        _estimate_cycle_axis(fleet, engine.installations[-1]),
    )


def _estimate_cycle_axis(fleet: Fleet, installation: Any) -> tuple[Floats, Floats] | None:
    times_s = np.array([installation.first_s, installation.last_s])
    cycles = np.array(
        [estimate_cycles(fleet, installation, time_s) for time_s in times_s.tolist()], np.float64
    )
    return (times_s, cycles) if cycles[1] - cycles[0] >= 1 else None


def list_latest_recordings(connection: Connection, engine: EngineView) -> list[Any]:
    """Return the latest hourly summaries of the continuous data of `engine`, newest first."""
    query = select(recordings).where(recordings.c.installation.in_(engine.installation_ids))
    query = query.order_by(recordings.c.time_s.desc()).limit(MAX_DISPLAYED_RECORDING_HOURS)
    return list(connection.execute(query))
