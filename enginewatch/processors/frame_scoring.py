"""Builds the scores of frames, and merges them with those of reports in input order."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec import structs
from numpy.typing import NDArray

from enginewatch.processors.flight.preprocessing import PreprocessedFrames
from enginewatch.processors.flight.records import FLAG_NAMES
from enginewatch.processors.flight.stage import FlightResult
from enginewatch.processors.ingest.aircraft import HealthSummary
from enginewatch.processors.ingest.batch import MessageBatch
from enginewatch.processors.ingest.deduplication import Ordering
from enginewatch.processors.ingest.installations import Installations
from enginewatch.processors.ingest.sample_arrays import convert_to_list
from enginewatch.processors.registry import ModelRegistry
from enginewatch.processors.schema.events import AlertFlagChange
from enginewatch.processors.schema.health import (
    BASIS_TEXT,
    HAS_CRITICAL_MECHANICAL_FAULT,
    REQUIRES_INSPECTION,
    HealthBasis,
    compute_alert_flags,
    override_health,
)
from enginewatch.processors.schema.messages import Frame, FrameEngine
from enginewatch.processors.schema.outputs import PHASES, FrameScore, FrameTrace, Score
from enginewatch.processors.scoring import ReportScores, list_flag_combinations

NO_SUMMARY = HealthSummary(0, "unknown", "no snapshot yet; margin not measured")
INSPECTION_BASES = (BASIS_TEXT[HealthBasis.EXCEEDANCE], BASIS_TEXT[HealthBasis.INSPECTION_REQUIRED])
LASTING_FLAGS = REQUIRES_INSPECTION | HAS_CRITICAL_MECHANICAL_FAULT  # these outlast the flight
INSPECTED_BASIS = "no snapshot since the inspection"
BASIS_BY_OVERRIDE = {"unsafe": "exceedance or engine event in flight", "unknown": "open warning in flight"}
PHASE_TABLE = (*PHASES, None)  # index `NO_PHASE` (-1) maps to None
FLAGS_TABLE = list_flag_combinations(FLAG_NAMES)
PER_SAMPLE_FIELDS = (
    "egt_c", "egt_baseline_c", "egt_expected_c", "egt_imputed_c", "egt_deviation_c", "egt_trend_c",
    "fuel_flow_deviation_pct", "fuel_flow_trend_pct", "n2_deviation_pct", "n2_trend_pct",
)  # fmt: skip
TRACE_INTERVAL_S = 4.0
TRACED_READINGS = (
    "n1_pct", "n2_pct", "fuel_flow_kg_h", "oil_pressure_psi", "oil_temp_c", "vibration", "core_vibration",
)  # fmt: skip


def update_health_summaries(
    batch: MessageBatch, ordering: Ordering, installations: Installations, report_scores: ReportScores
) -> list[HealthSummary]:
    """Save the health in `report_scores` for aircraft that send frames, in the order of `batch`.

    Returns, for each frame row, the summary that was current when its frame arrived.
    """
    if not (batch.frames or ordering.health_sources):
        return []
    scored_by_index = defaultdict[int, list[tuple[Score, int]]](list)
    for score, row in zip(report_scores.scores, report_scores.rows.tolist(), strict=True):
        index = batch.message_of_report[batch.columns.report_of_row[row]]
        if index in ordering.health_sources and "late" not in score.flags:
            scored_by_index[index].append((score, installations.by_row[row].number))
    frames, summaries = dict(zip(batch.message_of_frame, batch.frames, strict=True)), list[HealthSummary]()
    for index in sorted([*frames, *scored_by_index]):
        flight = batch.entries[index].state.flight
        assert flight
        for score, number in scored_by_index.get(index, ()):
            flight.health_summaries[score.position] = HealthSummary(
                number,
                score.health,
                score.health_basis,
                score.egt_margin_c,
                score.fuel_margin_pct,
                score.cycles_left,
            )
        for engine in frames[index].engines if index in frames else ():
            summary = flight.health_summaries.get(engine.position, NO_SUMMARY)
            is_current = summary.installation == installations.by_frame_row[len(summaries)].number
            summaries.append(summary if is_current else NO_SUMMARY)
    return summaries


def build_frame_scores(
    batch: MessageBatch, ordering: Ordering, frames: PreprocessedFrames, flights: FlightResult,
    summaries: Sequence[HealthSummary], flag_changes: Sequence[AlertFlagChange], registry: ModelRegistry,
) -> dict[int, list[FrameScore]]:  # fmt: skip
    """Return the scores of each non-duplicate frame of `batch`, keyed by message index."""
    changes_by_slot = defaultdict[int, list[AlertFlagChange]](list)
    for change in flag_changes:
        changes_by_slot[change.slot].append(change)
    names = [profile.flight_model_name for profile in registry.profiles]
    rows = zip(
        flights.output_offsets,
        flights.flags,
        flights.alert_flags,
        flights.profiles,
        summaries,
        range(len(summaries)),
        strict=True,
    )
    scores: dict[int, list[FrameScore]] = {}
    for frame_index, (sample_count, phase) in enumerate(
        frames.arrays.frames[["sample_count", "phase"]].tolist()
    ):
        frame, index = batch.frames[frame_index], batch.message_of_frame[frame_index]
        open_flags = _find_open_flags(batch, frame_index, changes_by_slot.get(batch.entries[index].slot, ()))
        for engine, (offset, flags, alert_flags, profile, summary, row) in zip(
            frame.engines, rows, strict=False
        ):
            if index in ordering.repeats:
                continue
            health, basis = summary.health, summary.basis
            if basis in INSPECTION_BASES:  # `open_flags` determines whether the inspection is still required
                health, basis = "unknown", INSPECTED_BASIS
            if alert_flags := alert_flags | open_flags[engine.position - 1] & LASTING_FLAGS:
                override = override_health("unknown", alert_flags)
                if override_health(health, alert_flags) == override:
                    health, basis = override, BASIS_BY_OVERRIDE[override]
            values: Any = flights.outputs[:, offset : offset + sample_count]
            score = FrameScore(
                frame.aircraft, frame.time, engine.position, engine.serial, PHASE_TABLE[phase],
                [None] * sample_count if engine.egt_c is None else engine.egt_c,
                values[0], values[1], values[2], values[3], values[4], values[5], values[6], values[7],
                values[8], health, basis, names[profile], FLAGS_TABLE[flags],
                summary.egt_margin_c, summary.fuel_margin_pct, summary.cycles_left, rate_hz=frame.rate_hz,
                snapshots=(), flight_summaries=flights.summaries.get(row),
                trace=_build_trace(frame, engine, sample_count),
            )  # fmt: skip
            scores.setdefault(index, []).append(score)
    return scores


def _build_trace(frame: Frame, engine: FrameEngine, sample_count: int) -> FrameTrace | None:
    """Select samples of `engine` by their absolute time, so that the frame length does not affect them."""
    stride = max(round(TRACE_INTERVAL_S * frame.rate_hz), 1)
    first_index = -round(frame.time.timestamp() * frame.rate_hz) % stride
    if first_index >= sample_count:
        return None
    selection = slice(first_index, None, stride)
    readings = {
        name: samples[selection] for name in TRACED_READINGS if (samples := getattr(engine, name)) is not None
    }
    if frame.altitude_ft is not None:
        readings["altitude_ft"] = frame.altitude_ft[selection]
    return FrameTrace(first_index / frame.rate_hz, stride / frame.rate_hz, readings)


def convert_samples_to_lists(scores: Sequence[Score]) -> None:
    """Replace each sample array in the frame scores among `scores` with a list."""
    for score in scores:
        if isinstance(score, FrameScore):
            for name in PER_SAMPLE_FIELDS:
                setattr(score, name, convert_to_list(getattr(score, name)))
            if trace := score.trace:
                trace.readings = {name: convert_to_list(samples) for name, samples in trace.readings.items()}


def _find_open_flags(batch: MessageBatch, frame_index: int, changes: Sequence[AlertFlagChange]) -> list[int]:
    """Return the aircraft's alert flags after frame `frame_index`, given all of its flag `changes`."""
    if not changes:
        alerts = batch.entries[batch.message_of_frame[frame_index]].state.alerts
        return compute_alert_flags([alert.line for alert in alerts.values()])
    last_index = batch.get_last_index(frame_index)
    later = next((change for change in changes if change.order[0] > last_index), None)
    return later.previous_flags if later else changes[-1].flags


def merge_scores(
    batch: MessageBatch, report_scores: ReportScores, frame_scores: dict[int, list[FrameScore]]
) -> tuple[Sequence[Score], NDArray[np.intp]]:
    """Return all scores in the order of `batch`, and the message index of each.

    Snapshot scores are nested in `FrameScore.snapshots`.
    """
    message_indexes = np.array(batch.message_of_report, np.intp)[
        batch.columns.report_of_row[report_scores.rows]
    ]
    if not batch.frames:
        return report_scores.scores, message_indexes
    scores_by_index = defaultdict[int, list[Score]](
        list, {index: list(own) for index, own in frame_scores.items()}
    )
    for score, index in zip(report_scores.scores, message_indexes.tolist(), strict=True):
        if index not in batch.snapshots:
            scores_by_index[index].append(score)
            continue
        while index in batch.snapshots:
            index -= 1
        for frame_score in frame_scores[index]:
            if frame_score.position == score.position:
                frame_score.snapshots += (structs.replace(score, flags=(*score.flags, "snapshot")),)
    indexes = sorted(scores_by_index)
    return (
        [score for index in indexes for score in scores_by_index[index]],
        np.array([index for index in indexes for _ in scores_by_index[index]], np.intp),
    )
