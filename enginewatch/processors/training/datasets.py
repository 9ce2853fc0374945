"""Converts the reports that the monitor would trend to training arrays for each engine type."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter

import numpy as np
from numpy.typing import NDArray

from enginewatch.models.baseline.selection import History
from enginewatch.models.compiled import Floats
from enginewatch.models.physics.gas_path import MIN_CHANNELS
from enginewatch.models.physics.influence import BLEED_PCT, MAX_PACK_FLOW, PACKS_BLEED
from enginewatch.models.physics.power import POWER_SETTINGS
from enginewatch.models.type_names import get_family, normalize_type_name
from enginewatch.processors.ingest.aircraft import AircraftState
from enginewatch.processors.ingest.columns import SAME_MOMENT_S, build_report_columns
from enginewatch.processors.ingest.installations import resolve_installation
from enginewatch.processors.schema.channels import ENGINE_ANTI_ICE, PACK
from enginewatch.processors.schema.messages import Engine, Report
from enginewatch.processors.schema.outputs import PHASES, TRENDED_PHASE_COUNT
from enginewatch.processors.schema.units import DAY_S
from enginewatch.processors.trend.sources import (
    ABSOLUTE_OFFSETS,
    MIN_POWER_READINGS,
    N1_SOURCE,
    NO_READING,
    POWER_INDEXES,
    READING_INDEXES,
    SOURCE_PRIORITY,
    compute_power_inputs,
)

MIN_SOURCE_FRACTION = 0.5  # of the rows of the most complete power setting

type Integers = NDArray[np.intp]


@dataclass
class Histories:
    by_type: dict[str, dict[str, History]]  # keyed by engine type, then by phase
    engines: dict[tuple[str, str], list[Engine]]  # each row's source, keyed by engine type and phase
    untyped_row_count: int


def resolve_family(type_name: str, spellings: dict[str, str]) -> str:
    """Return the family of `type_name`, or else its first spelling, which is kept in `spellings`."""
    name = get_family(type_name)
    return spellings.setdefault(normalize_type_name(name), name)


def _normalize_pack_flows(reports: Sequence[Report], packs: Floats) -> Floats:
    """Return each report's flow in `packs` relative to its aircraft's first flow, as the monitor does."""
    normal_flows: dict[str, float] = {}
    flows = np.where(packs <= 0, 0.0, 1.0)
    for index in np.flatnonzero(packs > 0).tolist():
        flows[index] = packs[index] / normal_flows.setdefault(reports[index].aircraft, packs[index])
    return np.minimum(flows, MAX_PACK_FLOW)


def _identify_engines(reports: Sequence[Report]) -> tuple[Integers, Integers, Integers, list[str]]:
    """Return each row's aircraft, engine and index of its type, and the types. `reports` must be sorted."""
    engine_ids: dict[tuple[int, int, int], int] = {}
    type_ids: dict[str, int] = {}
    identities: list[int] = []
    for aircraft_id, (_, aircraft_reports) in enumerate(groupby(reports, attrgetter("aircraft"))):
        state, known = AircraftState(), dict[int, tuple[tuple[str | None, ...], tuple[int, ...]]]()
        for report in aircraft_reports:
            for engine in report.engines:
                position, labels = engine.position, (engine.serial, engine.type)
                if position not in known or known[position][0] != labels:
                    installed = resolve_installation(state, engine, report.time.timestamp())
                    key = aircraft_id, position, installed.number
                    engine_id = engine_ids.setdefault(key, len(engine_ids))
                    type_id = type_ids.setdefault(installed.type or "", len(type_ids))
                    known[position] = labels, (aircraft_id, engine_id, type_id)
                identities += known[position][1]
    aircraft, engines, types = np.array(identities, np.intp).reshape(-1, 3).T
    return aircraft, engines, types, list(type_ids)


def _drop_same_moments(rows: Integers, series_ids: Integers, times_s: Floats) -> Integers:
    """Return `rows`, without those within `SAME_MOMENT_S` of the last kept row of their series."""
    rows = rows[np.argsort(series_ids[rows], kind="stable")]
    series_ids, times_s = series_ids[rows], times_s[rows]
    is_kept = (np.diff(series_ids, prepend=-1) != 0) | (np.diff(times_s, prepend=-np.inf) > SAME_MOMENT_S)
    kept_s = -np.inf
    for index in np.flatnonzero(~is_kept).tolist():
        kept_s = times_s[index - 1] if is_kept[index - 1] else kept_s
        is_kept[index] = times_s[index] > kept_s + SAME_MOMENT_S
    return np.sort(rows.compress(is_kept))


def build_histories(reports: Sequence[Report]) -> Histories:
    """Return each engine's usable rows of `reports` in time order, at most one per `SAME_MOMENT_S`."""
    reports = sorted(reports, key=attrgetter("aircraft", "time"))
    columns = build_report_columns(reports)
    times_s, phases, has_anti_ice = (
        columns.reports[name][columns.report_of_row] for name in ("time_s", "phase", "has_anti_ice")
    )
    readings = columns.rows["readings"]
    with np.errstate(divide="ignore"):
        targets = np.log(readings[:, READING_INDEXES[N1_SOURCE]] + ABSOLUTE_OFFSETS[N1_SOURCE])
    pack_flows = _normalize_pack_flows(reports, columns.reports["packs"])[columns.report_of_row]
    pack_flows = np.where(np.isnan(readings[:, PACK]), pack_flows, np.minimum(readings[:, PACK], 1))
    targets -= np.outer(PACKS_BLEED * (pack_flows - 1), BLEED_PCT / 100)  # a baseline is for packs on
    targets[~np.isfinite(targets)] = np.nan
    # Indexed by source and row.
    n1_inputs = np.array(
        [compute_power_inputs(s, readings, columns.inputs)[1] for s in range(len(POWER_SETTINGS))]
    )
    sources = slice(len(POWER_SETTINGS))
    has_power = (
        np.isfinite(n1_inputs) & (readings[:, POWER_INDEXES[sources]] >= MIN_POWER_READINGS[sources]).T
    )
    is_usable = (
        (phases < TRENDED_PHASE_COUNT)
        & ~has_anti_ice
        & ~(readings[:, ENGINE_ANTI_ICE] > 0)
        & has_power.any(axis=0)
        & np.isfinite(columns.inputs[:, 1:]).all(axis=1)
        & np.isfinite(targets[:, :MIN_CHANNELS]).any(axis=1)
    )
    aircraft_ids, engine_ids, type_ids, type_names = _identify_engines(reports)
    rows = _drop_same_moments(np.flatnonzero(is_usable), engine_ids * len(PHASES) + phases, times_s)

    spellings: dict[str, str] = {}
    pooled = defaultdict[tuple[str, int], list[int]](list)
    groups = type_ids[rows] * len(PHASES) + phases[rows]
    for group in dict.fromkeys(groups.tolist()):
        type_id, phase = divmod(group, len(PHASES))
        pooled[resolve_family(type_names[type_id], spellings), phase].append(group)
    result = Histories({}, {}, 0)
    for (type_name, phase), members in sorted(pooled.items()):
        indexes = rows[np.isin(groups, members)]
        if not type_name:
            result.untyped_row_count += len(indexes)
            continue
        row_counts = has_power[:, indexes].sum(axis=1)
        source = next(s for s in SOURCE_PRIORITY if row_counts[s] >= MIN_SOURCE_FRACTION * row_counts.max())
        indexes = indexes[has_power[source, indexes]]
        result.engines[type_name, PHASES[phase]] = [columns.engines[row] for row in indexes.tolist()]
        result.by_type.setdefault(type_name, {})[PHASES[phase]] = History(
            aircraft=aircraft_ids[indexes],
            engine=engine_ids[indexes],
            report=columns.report_of_row[indexes],
            day=times_s[indexes] / DAY_S,
            inputs=np.column_stack([n1_inputs[source, indexes], columns.inputs[indexes, 1:]]),
            targets=np.where(READING_INDEXES[source] == NO_READING, np.nan, targets[indexes]),
            power_setting=POWER_SETTINGS[source],
        )
    return result
