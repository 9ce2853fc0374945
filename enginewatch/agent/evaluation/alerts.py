"""`evaluate alerts`: a backtest of the monitor against known events, at one or more sensitivities."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from operator import attrgetter
from pathlib import Path
from time import time
from typing import NamedTuple

from enginewatch.agent.batch.replay import create_runner
from enginewatch.agent.batch.sharding import Batch, Indexed, Indexes, merge_items, run_shards
from enginewatch.agent.config.settings import Settings
from enginewatch.agent.evaluation.alert_sections import build_alert_sections
from enginewatch.agent.evaluation.results import write_results
from enginewatch.agent.evaluation.scoring import CAUSE_NAMES, Scorecard, score_alerts
from enginewatch.agent.presentation.formatting import format_count
from enginewatch.agent.readers.config_files import open_fleet, open_mapping
from enginewatch.agent.readers.events import Event, convert_maintenance_events, read_events
from enginewatch.agent.readers.files import read_chunks
from enginewatch.agent.readers.terminal import format_message_counts
from enginewatch.errors import UserError
from enginewatch.models.components import COMPONENT_BY_NAME
from enginewatch.processors.ingest.sample_arrays import Line
from enginewatch.processors.runner import Runner
from enginewatch.processors.schema.fleet import Fleet
from enginewatch.processors.schema.identity import normalize_registration
from enginewatch.processors.schema.messages import MaintenanceEvent
from enginewatch.processors.schema.outputs import Alert
from enginewatch.processors.score_table import ScoreTable

MAX_LISTED_NAME_COUNT = 5


@dataclass
class BacktestResult:
    """The alerts of each trial, and the counts that all trials share."""

    alerts_by_trial: list[list[Alert]]
    report_counts: defaultdict[str, Counter[datetime]] = field(default_factory=lambda: defaultdict(Counter))
    counts: Counter[str] = field(default_factory=Counter)
    rejected_count: int = 0
    maintenance: list[MaintenanceEvent] = field(default_factory=list)


def evaluate_alerts(
    files: Sequence[Path],
    events_file: Path | None,
    default_deadline: timedelta,
    trials: Sequence[Settings],
    models_directory: Path | None,
    output_directory: Path,
    job_count: int | None = None,
) -> None:
    """Score the alerts for `files` against `events_file`, and write the results to `output_directory`.

    `trials` are settings that differ only in sensitivity. `default_deadline` applies to events without a
    deadline, and `models_directory` has the user's bundles. Without `events_file`, the events are the
    maintenance events in `files`. `job_count` processes do the scoring, or else one for each core.
    """
    input_settings = trials[0].input
    mapping = open_mapping(input_settings)
    events = read_events(events_file, mapping, default_deadline) if events_file else []
    result = run_backtest(files, trials, models_directory, job_count)
    counts_text = format_message_counts(result.counts, result.rejected_count)
    if not result.report_counts:
        raise UserError(f"No report was scored, of {counts_text}. `decode` shows why.")
    if events_file is None:
        events = convert_maintenance_events(result.maintenance, default_deadline)
        if not any(event.time_basis != "onset" for event in events):
            raise UserError("The files have no coded finding. Give the known events with --events")
    events = _match_registrations(events, result.report_counts, open_fleet(input_settings))
    scorecards = {
        settings.monitor.false_alerts_per_1000: score_alerts(
            alerts, events, result.report_counts, default_deadline
        )
        for settings, alerts in zip(trials, result.alerts_by_trial, strict=True)
    }
    notes = [f"{counts_text}.", *_describe_scorecard(next(iter(scorecards.values())))]
    write_results(
        output_directory,
        "Backtest of alerts",
        notes,
        build_alert_sections(scorecards),
        [*files, *([events_file] if events_file else [])],
    )


class _BacktestOutput(NamedTuple):
    alerts_by_trial: list[Indexed[Alert]]
    maintenance: list[MaintenanceEvent]
    counts: Counter[str]
    rejected_count: int


class _BacktestShard:
    """Scores some of the aircraft with each of `runners`."""

    def __init__(self, runners: Sequence[Runner]) -> None:
        self._runners, self._start_s = runners, time()
        self._report_counts = defaultdict[str, Counter[datetime]](Counter)

    def process_lines(self, lines: Sequence[Line], indexes: Indexes) -> _BacktestOutput:
        """Score `lines`, which are at `indexes` in their batch."""
        alerts_by_trial = []
        for runner in self._runners:
            result = runner.process(lines, self._start_s)
            alerts_by_trial.append(Indexed(result.alerts, indexes[result.alert_indexes]))
        # The set of scored reports does not depend on the sensitivity, so use the last runner's scores.
        keys: Iterable[tuple[str, datetime]] = (
            zip(scores.columns["aircraft"], scores.columns["time"], strict=True)
            if isinstance(scores := result.scores, ScoreTable)
            else map(attrgetter("aircraft", "time"), scores)
        )
        for aircraft, score_time in keys:
            self._report_counts[aircraft][score_time] += 1
        maintenance = [
            message
            for stage in result.stages
            for message in stage.batch.messages
            if isinstance(message, MaintenanceEvent)
        ]
        return _BacktestOutput(alerts_by_trial, maintenance, result.counts, len(result.failures))

    def finish(self) -> dict[str, Counter[datetime]]:
        """Return the number of scores of each aircraft at each time."""
        return self._report_counts


def run_backtest(
    files: Sequence[Path],
    trials: Sequence[Settings],
    models_directory: Path | None,
    job_count: int | None = None,
) -> BacktestResult:
    """Read `files` once, and run one monitor with the bundles in `models_directory` for each of `trials`."""
    chunks = read_chunks(files, trials[0].input)
    shard = _BacktestShard([create_runner(settings, models_directory) for settings in trials])
    result = BacktestResult([[] for _ in trials])

    def add_outputs(batch: Batch, outputs: list[_BacktestOutput]) -> None:
        for trial, alerts in enumerate(result.alerts_by_trial):
            alerts += merge_items([output.alerts_by_trial[trial] for output in outputs])
        result.rejected_count += len(batch.failures)
        for output in outputs:
            result.maintenance += output.maintenance
            result.counts += output.counts
            result.rejected_count += output.rejected_count

    totals = run_shards(chunks, shard, trials[0], job_count, add_outputs)
    # Sorting by aircraft makes the result independent of `job_count`.
    result.report_counts.update(sorted(item for total in totals for item in total.items()))
    result.maintenance.sort(key=attrgetter("aircraft"))
    return result


def _match_registrations(events: Iterable[Event], registrations: Iterable[str], fleet: Fleet) -> list[Event]:
    """Return `events` with each aircraft spelled as in `registrations`, ignoring hyphens and case."""
    spellings = {
        spelling: registration
        for registration in registrations
        for spelling in (normalize_registration(registration), registration)
    }

    def match_registration(name: str) -> str:
        return spellings.get(name) or spellings.get(normalize_registration(name), name)

    return [
        replace(event, aircraft=match_registration(fleet.resolve_name(event.aircraft))) for event in events
    ]


def _describe_scorecard(scorecard: Scorecard) -> list[str]:
    notes = [
        f"Faults: {len(scorecard.outcomes):,}. Washes: {scorecard.washes:,}. "
        f"Healthy engine reports: {scorecard.healthy_engine_reports:,}."
    ]
    if scorecard.no_fault_findings or any(o.fault.time_basis != "onset" for o in scorecard.outcomes):
        notes.append(
            f"No fault found: {scorecard.no_fault_findings:,}. An alert without a finding counts as false, "
            "and a finding gives no delay."
        )
    if scorecard.unobserved:
        notes.append(
            f"Left out: {format_count(len(scorecard.unobserved), 'event')} "
            "with no report between start and deadline, "
            f"on {_format_names(event.aircraft for event in scorecard.unobserved)}."
        )
    names = {
        outcome.fault.event
        for outcome in scorecard.outcomes
        if outcome.is_diagnosable and not outcome.has_right_cause
    }
    if unknown_causes := names - CAUSE_NAMES - COMPONENT_BY_NAME.keys():
        notes.append(
            f"Counted as faults, though the monitor names no such cause: {_format_names(unknown_causes)}."
        )
    return notes


def _format_names(names: Iterable[str]) -> str:
    distinct = sorted(set(names))
    suffix = " and others" if len(distinct) > MAX_LISTED_NAME_COUNT else ""
    return ", ".join(distinct[:MAX_LISTED_NAME_COUNT]) + suffix
