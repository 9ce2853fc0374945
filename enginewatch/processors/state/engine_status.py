"""Reads each engine's current status from the state store, for metrics."""

from collections.abc import Iterable, Sequence

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from enginewatch.models.compiled import Floats, Records
from enginewatch.models.physics.atmosphere import ZERO_CELSIUS_K
from enginewatch.models.physics.gas_path import MIN_CHANNELS
from enginewatch.processors.alerts.cases import list_emitted_lines
from enginewatch.processors.flight.state import has_critical_divergence
from enginewatch.processors.health.records import ROW_RESULT
from enginewatch.processors.health.update import assess_states
from enginewatch.processors.ingest.aircraft import EngineInstallation
from enginewatch.processors.mechanical.consumption import read_consumption_qt_h
from enginewatch.processors.mechanical.stage import read_trends
from enginewatch.processors.registry import ModelRegistry
from enginewatch.processors.schema import health
from enginewatch.processors.schema.channels import EGT
from enginewatch.processors.schema.outputs import CRUISE, Severity
from enginewatch.processors.state.store import NO_TRACK, StateStore
from enginewatch.processors.trend.learned_baseline import MIN_REPORT_COUNT
from enginewatch.processors.trend.state import TRACK

# The fields of a `TRACK` from which the trends are computed.
TREND_FIELDS = np.dtype(
    [
        ("channel_count", TRACK["channel_count"]),
        *(
            (component, [(name, TRACK[component][name]) for name in names])
            for component, names in {
                "screening": ["last_expected_c"],
                "engines": ["installation"],
                "filter": ["mean", "deviation_ewma", "units_per_pct"],
                "learned": ["report_count"],
            }.items()
        ),
    ]
)


class EngineStatus(Struct, gc=False):
    """An engine as of its aircraft's last report. An unknown number is NaN."""

    aircraft: str
    position: int
    installation: EngineInstallation
    last_report_s: float
    open_severities: list[Severity]  # severities of the open alerts on the engine or its aircraft
    health: int = 0  # an index into `HEALTH_CLASSES`
    egt_margin_c: float = np.nan
    fuel_margin_pct: float = np.nan
    # The three trend fields are cruise trends.
    egt_trend_c: float = np.nan
    fuel_flow_trend_pct: float = np.nan
    n2_trend_pct: float = np.nan
    # The trends of `MECHANICAL_CHANNELS`: in cruise, or else in the first phase that has the reading.
    mechanical_trends: Sequence[float] = ()
    oil_consumption_qt_h: float = np.nan


def read_engine_statuses(
    store: StateStore, names: Iterable[str], registry: ModelRegistry
) -> list[EngineStatus]:
    """Return the engines of the aircraft `names` that are in `store`, under the models of `registry`."""
    statuses, keys = [], []
    for name in names:
        if (entry := store.entries.get(name)) is None:
            continue
        state = entry.state
        lines = list_emitted_lines((*state.alerts.values(), *state.health_alerts.values()))
        alert_flags = health.compute_alert_flags(alert.line for alert in state.alerts.values())
        for engine, installation in enumerate(state.engines):
            if installation:
                severities = [line.severity for line in lines if line.position in (None, engine + 1)]
                statuses.append(EngineStatus(name, engine + 1, installation, state.latest_s, severities))
                flags = alert_flags[engine]
                if flags and has_critical_divergence(state.flight, engine + 1):
                    flags |= health.HAS_GAS_PATH_FAULT | health.HAS_CRITICAL_GAS_PATH_FAULT
                keys.append(
                    (
                        entry.slot,
                        engine,
                        installation.number,
                        registry.get_profile_index(installation.type),
                        flags,
                    )
                )
    slots, engines, numbers, profiles, flags_by_engine = np.array(keys, np.intp).reshape(-1, 5).T

    states = store.health.records[slots, engines]
    states[states["installation"] != numbers] = 0  # reset records that belong to a previous installation
    states["alert_flags"] = flags_by_engine
    results, times_s = np.zeros(len(states), ROW_RESULT), np.array([s.last_report_s for s in statuses], float)
    assess_states(states, registry.health_models, profiles.copy(), times_s, results)
    track_indexes, trends = store.track_indexes[slots, CRUISE], np.full((len(slots), MIN_CHANNELS), np.nan)
    has_track = track_indexes != NO_TRACK
    tracks = store.tracks.read_fields(track_indexes[has_track], TREND_FIELDS)
    trends[has_track] = _compute_cruise_trends(tracks, engines[has_track], numbers[has_track])
    values = results[["health", "margin_c", "fuel_margin_pct"]].tolist()
    for status, value, trend in zip(statuses, values, trends.tolist(), strict=True):
        status.health, status.egt_margin_c, status.fuel_margin_pct = value
        status.egt_trend_c, status.fuel_flow_trend_pct, status.n2_trend_pct = trend
    aircraft = [store.entries[status.aircraft].state for status in statuses]
    mechanical_trends = read_trends(aircraft, engines, numbers).tolist()
    for status, state, trend in zip(statuses, aircraft, mechanical_trends, strict=True):
        status.mechanical_trends = trend
        status.oil_consumption_qt_h = read_consumption_qt_h(state, status.position)
    return statuses


def _compute_cruise_trends(tracks: Records, engines: NDArray[np.intp], numbers: NDArray[np.intp]) -> Floats:
    indexes = np.arange(len(tracks))
    first_states = (tracks["channel_count"] + 1) * engines
    offsets_pct = tracks["filter"]["mean"][indexes[:, None], first_states[:, None] + np.arange(MIN_CHANNELS)]
    fractions = np.expm1(offsets_pct / 100)
    scales = np.full_like(fractions, 100.0)
    # The last baseline is not saved, but the last expected EGT is that baseline × (1 + the offset).
    scales[:, EGT] = (tracks["screening"]["last_expected_c"][indexes, engines] + ZERO_CELSIUS_K) / (
        1 + fractions[:, EGT]
    )
    typical_k = 100 * tracks["filter"]["units_per_pct"][indexes, EGT]  # a manufacturer's values have no EGT
    scales[:, EGT] = np.where(np.isnan(scales[:, EGT]) & (typical_k > 0), typical_k, scales[:, EGT])
    is_tracked = tracks["engines"]["installation"][indexes, engines] == numbers
    has_trend = is_tracked[:, None] & ~np.isnan(
        tracks["filter"]["deviation_ewma"][indexes, engines, :MIN_CHANNELS]
    )
    learned_counts = tracks["learned"]["report_count"][indexes, :MIN_CHANNELS]
    has_trend &= (learned_counts == 0) | (learned_counts >= MIN_REPORT_COUNT)  # as in scores
    return np.where(has_trend, fractions * scales, np.nan)
