"""The pipeline: the stages that a batch of valid messages passes through, in order."""

from collections.abc import Sequence
from functools import reduce
from itertools import chain
from operator import attrgetter

import numpy as np
from numpy.typing import NDArray

from enginewatch.models.compiled import Records
from enginewatch.processors.alerts.lifecycle import update_alerts, update_health_alerts
from enginewatch.processors.checks.limits import check_limits
from enginewatch.processors.flight.preprocessing import preprocess_frames
from enginewatch.processors.flight.stage import update_flights
from enginewatch.processors.frame_scoring import build_frame_scores, merge_scores, update_health_summaries
from enginewatch.processors.health.stage import assess_health, list_health_events
from enginewatch.processors.ingest.acars.layouts import Layouts
from enginewatch.processors.ingest.aircraft import AircraftState
from enginewatch.processors.ingest.assembly import Segment, assemble_messages, split_at_rewinds
from enginewatch.processors.ingest.batch import MessageBatch, list_acars_events, normalize_messages
from enginewatch.processors.ingest.deduplication import count_outcomes, deduplicate_messages
from enginewatch.processors.ingest.installations import list_engine_change_events, resolve_installations
from enginewatch.processors.ingest.lateness import update_late_runs
from enginewatch.processors.mechanical.consumption import list_landings, update_oil_consumption
from enginewatch.processors.mechanical.stage import escalate_collapse, update_mechanical_trends
from enginewatch.processors.model_inputs import link_reports
from enginewatch.processors.registry import ModelRegistry
from enginewatch.processors.results import BatchResult, StageOutputs, concatenate_results
from enginewatch.processors.schema.fleet import Fleet
from enginewatch.processors.schema.messages import Message
from enginewatch.processors.schema.outputs import ValidationFailure
from enginewatch.processors.scoring import build_report_scores
from enginewatch.processors.state.store import StateStore
from enginewatch.processors.trend.records import FLAG_LATE
from enginewatch.processors.trend.stage import update_trends


def process_batch(
    messages: Sequence[Message],
    store: StateStore,
    registry: ModelRegistry,
    fleet: Fleet,
    layouts: Layouts,
    max_aircraft: int,
) -> BatchResult:
    """Apply `messages` to `store`, with the models in `registry`, `fleet` and the ACARS `layouts`."""
    names, capacity_failures = _register_aircraft(messages, store, fleet, max_aircraft)
    assembled = assemble_messages(messages, store.entries, layouts)
    results = []
    for segment in split_at_rewinds(assembled):  # each rewind adds a segment
        if segment.rewind:
            store.rewind(*segment.rewind)
        results.append(process_segment(segment, names, store, registry, fleet))
    result = reduce(concatenate_results, results)
    result.failures = sorted(capacity_failures + assembled.failures, key=attrgetter("index"))
    result.counts += assembled.counts
    return result


def process_segment(
    segment: Segment, names: list[str], store: StateStore, registry: ModelRegistry, fleet: Fleet
) -> BatchResult:
    """Run `segment`, whose aircraft are among `names`, through every stage."""
    # Ingest
    frames = preprocess_frames(segment)
    batch = normalize_messages(segment, frames.snapshots if frames else {}, fleet)
    ordering = deduplicate_messages(
        batch,
        frames.arrays.frames["new_sample_count"].tolist() if frames else [],
        frames.arrays.fingerprints if frames else [],
    )
    installations = resolve_installations(
        batch, ordering, frames.arrays.frames["phase"].tolist() if frames else []
    )
    trend_input = link_reports(batch, ordering, installations, store, registry, fleet)

    # Detection
    trends = update_trends(
        batch,
        trend_input,
        installations,
        store.tracks,
        registry.trend_models,
        registry.baselines,
        registry.diagnosers,
    )
    flights = frames and update_flights(
        frames, batch, ordering, installations,
        [registry.get_profile_index(engine.type) for engine in installations.by_frame_row],
        registry.flight_models, registry.flight_diagnosers,
    )  # fmt: skip
    mechanical = update_mechanical_trends(batch, ordering, installations, registry.mechanical_settings)
    landings = (
        list_landings(batch, frames.arrays.frame_of_row, flights.summaries) if frames and flights else {}
    )
    oil = update_oil_consumption(batch, ordering, installations, landings, registry.get_oil_limit_qt_h)
    exceedances = check_limits(batch, installations, registry.limits)

    # Alerts are updated first, because the health stage reads the alert flags.
    events = chain(
        list_engine_change_events(batch, installations, trends.rows["recovered_c"]),
        installations.maintenance_events,
        list_acars_events(batch),
        update_late_runs(batch, ordering, trends.rows["flags"] & FLAG_LATE != 0),
        *exceedances.values(),
        map(escalate_collapse, flights.events if flights else ()),
        trends.events,
        mechanical.events,
        oil.events,
    )
    updates = update_alerts(events, batch.entries)
    health = assess_health(
        batch, installations, trends, mechanical.rows["trend"], updates.flag_changes, exceedances,
        store.health.records, registry.health_models, registry.rating_resolver, fleet,
    )  # fmt: skip

    # Scores are built first, because health alerts include score values.
    reports = build_report_scores(batch, trends, health, mechanical.rows, oil.rates_qt_h, registry, fleet)
    summaries = update_health_summaries(batch, ordering, installations, reports)
    frame_scores = {}
    if frames and flights:
        frame_scores = build_frame_scores(
            batch, ordering, frames, flights, summaries, updates.flag_changes, registry
        )
    health_events = list_health_events(
        batch, installations, health, reports.scores, reports.rows, registry.health_models
    )
    scores, score_indexes = merge_scores(batch, reports, frame_scores)
    alert_lines = update_health_alerts(health_events, updates, batch.entries)
    input_indexes = _list_input_indexes(segment, batch)
    return BatchResult(
        aircraft=names,
        scores=scores,
        alerts=[line for _, line in alert_lines],
        score_indexes=input_indexes[score_indexes],
        alert_indexes=input_indexes[[index for (index, _), _ in alert_lines]],
        counts=count_outcomes(batch, ordering),
        trend_points=_index_points_by_name(reports.points, names, store),
        stages=[StageOutputs(batch, trends.rows, health.rows)],
    )


def _list_input_indexes(segment: Segment, batch: MessageBatch) -> NDArray[np.intp]:
    """Return the input index of each message of `batch`. A snapshot has that of its frame."""
    is_input = np.ones(len(batch.messages), np.bool_)
    is_input[list(batch.snapshots)] = False
    return np.array(segment.input_indexes, np.intp)[np.cumsum(is_input) - 1]


def _register_aircraft(
    messages: Sequence[Message], store: StateStore, fleet: Fleet, max_aircraft: int
) -> tuple[list[str], list[ValidationFailure]]:
    """Add the new aircraft of `messages` to `store`. Returns the accepted names, and the failures.

    `max_aircraft` never excludes an aircraft of `fleet`.
    """
    names = list(dict.fromkeys([message.aircraft for message in messages]))
    new_names = [name for name in names if name not in store.entries]
    for name in new_names:
        if len(store.entries) < max_aircraft or name in fleet.aircraft:
            store.add_aircraft(name, AircraftState())
    if all(name in store.entries for name in new_names):
        return names, []
    return [name for name in names if name in store.entries], [
        make_capacity_failure(index, max_aircraft)
        for index, message in enumerate(messages)
        if message.aircraft not in store.entries
    ]


def make_capacity_failure(index: int, max_aircraft: int) -> ValidationFailure:
    """Return the failure of message `index`, whose aircraft would exceed `max_aircraft`."""
    reason = (
        f"The monitor already holds its limit of {max_aircraft:,} aircraft (`max_aircraft` under [monitor], "
        "which a worker lowers to fit `memory_limit_mib`). Aircraft in the fleet file are exempt"
    )
    return ValidationFailure(index, "too_many_aircraft", reason)


def _index_points_by_name(points: Records, names: list[str], store: StateStore) -> Records:
    """Replace the slots in `points` with indexes into `names`."""
    index_by_slot = np.empty(len(store.track_indexes), np.int32)
    index_by_slot[[store.entries[name].slot for name in names]] = np.arange(len(names))
    points["aircraft"] = index_by_slot[points["aircraft"]]
    return points
