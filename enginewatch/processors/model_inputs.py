"""Fills the report columns that depend on the state, the registry and the fleet file."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from enginewatch.models.baseline import physical
from enginewatch.models.bundle import Baseline
from enginewatch.models.compiled import Floats, Records
from enginewatch.models.physics.gas_path import MAX_CHANNELS, pad_channels
from enginewatch.processors.ingest.air_data import complete_air_data
from enginewatch.processors.ingest.batch import MessageBatch
from enginewatch.processors.ingest.columns import ReportColumns
from enginewatch.processors.ingest.deduplication import Ordering
from enginewatch.processors.ingest.installations import Installations
from enginewatch.processors.registry import ModelRegistry
from enginewatch.processors.schema.fleet import Fleet
from enginewatch.processors.schema.identity import is_about_engine
from enginewatch.processors.schema.outputs import PHASE_COUNT, TRENDED_PHASE_COUNT
from enginewatch.processors.state.store import NO_TRACK, StateStore
from enginewatch.processors.trend import sources
from enginewatch.processors.trend.records import MACH, POWER, PRESSURE, TAT
from enginewatch.processors.trend.sources import (
    MARGIN_SOURCE,
    N1_SOURCE,
    NO_SOURCE,
    NOMINAL_READINGS,
    OEM_MARGIN,
    OEM_SOURCES,
)
from enginewatch.processors.trend.stage import TrendInput

NOMINAL_BASELINE_PCT = pad_channels(100 * np.log(NOMINAL_READINGS), np.full(MAX_CHANNELS, np.nan))
# The row field for each kind of work. A repair may lower EGT without lowering fuel flow.
FIELD_BY_WORK_KIND = {
    "wash": "wash_s",
    **dict.fromkeys(("shop_visit", "repair", "probe_change"), "repair_s"),
    "engine_change": "replacement_s",
}


def link_reports(
    batch: MessageBatch, ordering: Ordering, installations: Installations, store: StateStore,
    registry: ModelRegistry, fleet: Fleet,
) -> TrendInput:  # fmt: skip
    """Fill the `REPORT` fields from `is_repeat` on and the `ROW` fields from `installation` on in `batch`.

    The track fields are filled only in the result.
    """
    columns, indexes = batch.columns, batch.message_of_report
    reports, rows = columns.reports, columns.rows
    for name, members in (
        ("is_repeat", ordering.repeats),
        ("is_supplement", batch.supplements),
        ("is_snapshot", batch.snapshots),
        ("follows_snapshot", ordering.snapshot_times_s),
    ):
        if members:
            reports[name] = [index in members for index in indexes]
    reports["trend_time_s"] = reports["time_s"]
    reports["trend_time_s"][reports["follows_snapshot"]] = list(ordering.snapshot_times_s.values())
    entries = (
        batch.entries if len(indexes) == len(batch.entries) else [batch.entries[index] for index in indexes]
    )
    reports["slot"] = [entry.slot for entry in entries]

    rows["installation"] = [installation.number for installation in installations.by_row]
    profiles = list(
        map(registry.get_profile_index, [installation.type for installation in installations.by_row])
    )
    rows["model"] = PHASE_COUNT * np.array(profiles, int) + reports["phase"][columns.report_of_row]
    if fleet or installations.work:
        _fill_work_times(batch, installations, fleet)
    sources.select_sources(reports, rows, columns.inputs, registry.baseline_sources)
    inputs = _apply_sources(columns, _approximate_air_data(batch), registry)
    _evaluate_baselines(columns, inputs, registry.baselines)
    trend_input = _add_margin_copies(columns, registry)
    _allocate_tracks(trend_input.reports, store)
    return trend_input


def _fill_work_times(batch: MessageBatch, installations: Installations, fleet: Fleet) -> None:
    columns = batch.columns
    for row, report_index in enumerate(columns.report_of_row.tolist()):
        report, installation = batch.reports[report_index], installations.by_row[row]
        recorded = installations.work.get(batch.message_of_report[report_index], ())
        if not (recorded or fleet.has_events(report.aircraft, installation.serial)):
            continue
        engine, time_s = (columns.engines[row].position, installation.serial), report.time.timestamp()
        work = [
            (w.kind, w.time_s)
            for w in recorded
            if w.time_s <= time_s and is_about_engine(w.position, w.serial, *engine)
        ]
        work += [
            (e.kind, e.time.timestamp())
            for e in fleet.find_events(report.aircraft, *engine, -math.inf, time_s)
        ]
        for kind, work_s in work:
            # If serials are reported, engine changes are detected from the serials, not from work records.
            is_ignored = kind == "engine_change" and (installation.serial or not installation.number)
            if (field := FIELD_BY_WORK_KIND.get(kind)) and not is_ignored:
                columns.rows[field][row] = max(columns.rows[field][row], work_s)


def _approximate_air_data(batch: MessageBatch) -> Floats:
    """Return the baseline inputs of `batch`, with static air data for raw readings that lack Mach.

    The ram rise varies little within a phase, so a learned baseline absorbs it.
    """
    columns = batch.columns
    inputs, selected = columns.inputs, np.flatnonzero(np.isnan(columns.inputs[:, MACH]))
    selected = selected[~np.isin(columns.reports["source"][columns.report_of_row[selected]], OEM_SOURCES)]
    if len(selected):
        inputs = inputs.copy()
        inputs[selected, MACH] = 0.0
        alternates = [
            (batch.reports[index].oat_c, None) for index in columns.report_of_row[selected].tolist()
        ]
        inputs[selected, TAT:] = complete_air_data(inputs[selected, TAT:], np.array(alternates, float))
    return inputs


def _apply_sources(columns: ReportColumns, inputs: Floats, registry: ModelRegistry) -> Floats:
    """Fill `trend_model`, `power_pct` and any nominal `baseline_pct`. Return `inputs` with equivalent N1."""
    rows = columns.rows
    rows["trend_model"], rows["power_pct"], rows["baseline_pct"] = rows["model"], inputs[:, POWER], np.nan
    row_sources = columns.reports["source"][columns.report_of_row]
    # Most reports need nothing more: they have N1, and no baseline that needs another power setting.
    other_rows = np.flatnonzero(np.maximum(row_sources, registry.baseline_sources[rows["model"]]) > N1_SOURCE)
    if not len(other_rows):
        return inputs
    inputs = inputs.copy()
    for source in set(row_sources[other_rows].tolist()) - {NO_SOURCE}:
        selected = other_rows[row_sources[other_rows] == source]
        inputs[selected, POWER] = _apply_source(rows, selected, source, inputs[selected], registry)
    return inputs


def _apply_source(
    rows: Records, selected: NDArray[np.intp], source: int, inputs: Floats, registry: ModelRegistry
) -> Floats:
    """Put the `selected` of `rows`, which have `inputs`, on `source`. Return their baseline's N1 input."""
    rows["power_pct"][selected], n1_pct = sources.compute_power_inputs(
        source, rows["readings"][selected], inputs
    )
    rows["trend_model"][selected] = [
        registry.get_trend_model_index(model, source) for model in rows["model"][selected].tolist()
    ]
    if source in OEM_SOURCES:
        rows["baseline_pct"][selected] = NOMINAL_BASELINE_PCT
    return n1_pct


def _add_margin_copies(columns: ReportColumns, registry: ModelRegistry) -> TrendInput:
    """Return the reports of `columns`, with a copy on `MARGIN_SOURCE` of each that has another source too."""
    reports, rows, is_copied = columns.reports, columns.rows, np.zeros(len(columns.reports), bool)
    is_copied[columns.report_of_row[~np.isnan(rows["readings"][:, OEM_MARGIN])]] = True
    is_copied &= reports["source"] != MARGIN_SOURCE
    if not is_copied.any():
        return TrendInput(reports, rows, np.arange(len(reports)))
    origins, copied_rows = np.repeat(np.arange(len(reports)), 1 + is_copied), is_copied[columns.report_of_row]
    result = TrendInput(
        reports[origins], np.concatenate([rows, rows[copied_rows]], dtype=rows.dtype), origins
    )
    copies = np.flatnonzero(np.diff(origins, prepend=-1) == 0)
    row_counts = (reports["end_row"] - reports["first_row"])[is_copied]
    result.reports["end_row"][copies] = end_rows = len(rows) + np.cumsum(row_counts)
    result.reports["first_row"][copies], result.reports["source"][copies] = (
        end_rows - row_counts,
        MARGIN_SOURCE,
    )
    selected = np.arange(len(rows), len(result.rows))
    result.rows["conditions"][selected, POWER] = _apply_source(
        result.rows, selected, MARGIN_SOURCE, columns.inputs[copied_rows], registry
    )
    return result


def _allocate_tracks(reports: Records, store: StateStore) -> None:
    """Fill the track fields of `reports`.

    A manufacturer's margin never shares a track with another source. Whichever kind an aircraft sends first
    in a phase has its first track.
    """
    trended = np.flatnonzero((reports["phase"] < TRENDED_PHASE_COUNT) & ~reports["is_repeat"])
    slots, phases, report_sources = (reports[name][trended] for name in ("slot", "phase", "source"))
    reports["track"][trended] = tracks = store.allocate_tracks(slots, phases)
    reports["other_track"] = NO_TRACK
    headers = store.tracks.read_headers(tracks)
    is_margin, is_margin_track = report_sources == MARGIN_SOURCE, headers["source"] == MARGIN_SOURCE
    if not (is_margin.any() or is_margin_track.any()):
        return
    _, first_reports, track_numbers = np.unique(tracks, return_index=True, return_inverse=True)
    is_margin_track |= (headers["engine_count"] == 0) & is_margin[first_reports][track_numbers]
    is_second = (is_margin != is_margin_track) & (report_sources != NO_SOURCE)
    second_phases = phases + TRENDED_PHASE_COUNT
    reports["track"][trended[is_second]] = store.allocate_tracks(slots[is_second], second_phases[is_second])
    reports["other_track"][trended] = np.where(is_second, tracks, store.track_indexes[slots, second_phases])
    reports["is_second_track"][trended] = is_second


def _evaluate_baselines(
    columns: ReportColumns, all_inputs: Floats, baselines: Sequence[Baseline | None]
) -> None:
    """Fill `conditions`, and the `baseline_pct` of the rows that lie in their model's training range."""
    rows, conditions = columns.rows, physical.compute_conditions(all_inputs)
    conditions[np.isnan(columns.inputs[:, MACH] + conditions[:, PRESSURE]), MACH] = np.nan
    rows["conditions"] = conditions
    models = rows["trend_model"].copy()
    for model in np.flatnonzero(np.bincount(models)).tolist():
        if baseline := baselines[model]:
            covered = np.flatnonzero((models == model) & baseline.covers(conditions))
            inputs = all_inputs.take(covered, axis=0)
            predicted = baseline.predict(inputs, conditions.take(covered, axis=0))
            rows["baseline_pct"][covered, : predicted.shape[1]] = 100 * predicted
