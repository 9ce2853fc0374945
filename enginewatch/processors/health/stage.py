"""The health stage of the pipeline: runs the kernel, and converts its results to events."""

import math
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from msgspec import structs
from numpy.typing import NDArray

from enginewatch.models.compiled import Floats, Record, Records
from enginewatch.models.health.memory import FEATURES_PER_CHANNEL
from enginewatch.models.health.model import SAFE, UNSAFE
from enginewatch.models.health.serving import evaluate_network
from enginewatch.processors.health import records
from enginewatch.processors.health.records import MarginLevel
from enginewatch.processors.health.takeoff_margins import RatingResolver, compute_margin_readings
from enginewatch.processors.health.update import update_health
from enginewatch.processors.ingest.batch import MessageBatch
from enginewatch.processors.ingest.installations import Installations
from enginewatch.processors.schema import health
from enginewatch.processors.schema.channels import BASELINE_CHANNEL_COUNT
from enginewatch.processors.schema.events import (
    AlertFlagChange,
    Event,
    EventSequence,
    EventType,
    HealthChange,
    MarginChange,
)
from enginewatch.processors.schema.fleet import Fleet
from enginewatch.processors.schema.outputs import PHASE_COUNT, Score
from enginewatch.processors.trend.stage import TrendResult

MIN_NAMED_CONTRIBUTION = 0.25  # a fraction of the largest channel's contribution to a class change
# Keyed by margin level: the event type for one engine, then the type for all engines.
MARGIN_EVENT_TYPES = {
    MarginLevel.NORMAL: (EventType.MARGIN_RECOVERED, EventType.ALL_MARGINS_RECOVERED),
    MarginLevel.LOW: (EventType.MARGIN_LOW, EventType.ALL_MARGINS_LOW),
    MarginLevel.EXHAUSTED: (EventType.MARGIN_EXHAUSTED, EventType.ALL_MARGINS_EXHAUSTED),
    MarginLevel.CERTAINLY_EXHAUSTED: (EventType.MARGIN_EXHAUSTED, EventType.ALL_MARGINS_EXHAUSTED),
}


@dataclass(slots=True)
class HealthResult:
    rows: Records  # a `ROW_RESULT` for each row
    reading_rows: NDArray[np.int64]  # the row of each margin reading
    details: NDArray[np.int64]  # one column per margin reading


def assess_health(
    batch: MessageBatch,
    installations: Installations,
    trends: TrendResult,
    mechanical_trends: Floats,
    flag_changes: Sequence[AlertFlagChange],
    exceeded_rows: Iterable[int],
    states: Records,
    models: Records,
    resolver: RatingResolver,
    fleet: Fleet,
) -> HealthResult:
    """Apply the reports of `batch` to the health `states`, given their trends and alert `flag_changes`.

    `exceeded_rows` are classified as unsafe even without an open alert, for example on a removed engine.
    """
    columns = batch.columns
    readings = compute_margin_readings(batch, installations.by_row, trends.rows, resolver)
    if fleet:
        readings["reference_c"] = [
            _find_reference_c(batch, installations, fleet, row) for row in readings["row"].tolist()
        ]
    changes = [
        (bisect_left(batch.message_of_report, index + (sequence > EventSequence.HEALTH)), slot, flags)
        for (index, sequence), slot, _, flags in flag_changes
    ]
    result = HealthResult(
        np.zeros(len(columns.rows), records.ROW_RESULT),
        readings["row"],
        np.full((records.DETAIL_COUNT, len(readings)), records.MISSING),
    )
    gas_path_count = records.FIRST_MECHANICAL_CHANNEL
    result.rows["trends"][:, :gas_path_count] = trends.rows["trend"][:, :gas_path_count]
    result.rows["trends"][:, gas_path_count:] = mechanical_trends
    update_health(
        columns.reports,
        columns.rows,
        trends.rows,
        trends.shifts,
        np.array(changes, records.FLAG_CHANGE),
        models,
        readings,
        states,
        result.rows,
        result.details,
        np.empty(records.CLASSIFIER_CHANNEL_COUNT),
    )
    if rows := list(exceeded_rows):
        flags = health.REQUIRES_INSPECTION | health.HAS_EXCEEDANCE
        result.rows["health"][rows], result.rows["basis"][rows] = health.apply_alert_flags(0, 0, flags, False)
    return result


def _find_reference_c(batch: MessageBatch, installations: Installations, fleet: Fleet, row: int) -> float:
    aircraft = batch.reports[batch.columns.report_of_row[row]].aircraft
    listed = fleet.find_engine(
        aircraft, batch.columns.engines[row].position, installations.by_row[row].serial
    )
    return math.nan if listed is None or listed.reference_margin_c is None else listed.reference_margin_c


def list_health_events(
    batch: MessageBatch,
    installations: Installations,
    result: HealthResult,
    scores: Sequence[Score],
    scored_rows: NDArray[np.intp],
    models: Records,
) -> Iterator[Event]:
    """Yield an event for each change in `result`. `scores[n]` is the score of row `scored_rows[n]`."""
    for n in np.flatnonzero(result.rows["changes"][scored_rows]).tolist():
        row, score = scored_rows[n], scores[n]
        row_result, report_index = result.rows[row], batch.columns.report_of_row[row]
        model, changes = models[batch.columns.rows["model"][row] // PHASE_COUNT], row_result["changes"]
        event = Event(
            EventType.HEALTH_IMPROVED,
            batch.message_of_report[report_index],
            EventSequence.HEALTH,
            score.aircraft,
            score.time,
            score.position,
            installations.by_row[row].serial,
        )
        if changes & records.MARGIN_CHANGED:
            details = MarginChange((score,), model["low_margin_c"])
            yield _make_margin_event(event, MarginLevel(row_result["margin_level"]), details)
        if changes & records.ALL_MARGINS_CHANGED:
            details = MarginChange(
                tuple(scores[n : n + len(batch.reports[report_index].engines)]), model["low_margin_c"]
            )
            aircraft_event = structs.replace(event, position=None, serial=None)
            yield _make_margin_event(
                aircraft_event, MarginLevel(row_result["aircraft_margin_level"]), details
            )
        if changes & records.CLASS_IMPROVED:
            yield event
        if changes & records.CLASS_WORSENED:
            named = tuple(
                (records.CLASSIFIER_CHANNEL_NAMES[channel], row_result["trends"][channel])
                for channel in _rank_channels(model, row_result)
            )
            yield structs.replace(
                event,
                type=EventType.HEALTH_UNSAFE
                if row_result["alerted_class"] == UNSAFE
                else EventType.HEALTH_MIDDLE,
                details=HealthChange(named, health.BASIS_TEXT[model["classifier_basis"]]),
            )


def _make_margin_event(event: Event, level: MarginLevel, details: MarginChange) -> Event:
    return structs.replace(
        event,
        type=MARGIN_EVENT_TYPES[level][event.position is None],
        severity="critical" if level is MarginLevel.CERTAINLY_EXHAUSTED else None,
        details=details,
    )


def _rank_channels(model: Record, row_result: Record) -> list[int]:
    """Return the main contributing channels, ranked by ablation.

    A channel's contribution is the fall in the logit of `alerted_class` against `safe` when the channel's
    features are set to zero.
    """
    network, features = model["classifier"]["classes"], row_result["features"]

    def compute_logit(inputs: Floats) -> float:
        outputs = evaluate_network(network, inputs)
        return float(outputs[row_result["alerted_class"]] - outputs[SAFE])

    contributions = {}
    for channel in np.flatnonzero(model["uses_channel"] & np.isfinite(row_result["trends"])).tolist():
        ablated = features.copy()
        if channel < BASELINE_CHANNEL_COUNT:
            ablated[channel : FEATURES_PER_CHANNEL * BASELINE_CHANNEL_COUNT : BASELINE_CHANNEL_COUNT] = 0
        else:
            optional_features = ablated[records.FIRST_OPTIONAL_FEATURE :].reshape(-1, FEATURES_PER_CHANNEL)
            optional_features[channel - BASELINE_CHANNEL_COUNT] = 0
        contributions[channel] = compute_logit(features.copy()) - compute_logit(ablated)
    first, *others = sorted(contributions, key=contributions.__getitem__, reverse=True)
    minimum = MIN_NAMED_CONTRIBUTION * abs(contributions[first])
    return [first, *(channel for channel in others if contributions[channel] > minimum)]
