"""Runs the monitor over recorded input, with the results that a worker would have produced."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from time import time
from typing import Any, NamedTuple

import numpy as np

from enginewatch.agent.batch.flight_scores import FlightScore, FlightSummarizer
from enginewatch.agent.batch.sharding import (
    Batch,
    Indexed,
    IndexedLines,
    Indexes,
    generate_batches,
    merge_items,
    merge_lines,
    run_shards,
)
from enginewatch.agent.config.replay_files import (
    ALERTS_FILE,
    OUTPUT_FILES,
    PARQUET_SCORES_FILE,
    REJECTS_FILE,
    REPORT_FILE,
    SCORES_FILE,
)
from enginewatch.agent.config.settings import Settings
from enginewatch.agent.readers.chunks import Chunk
from enginewatch.agent.readers.config_files import open_intake
from enginewatch.agent.report.alert_log import AlertLog
from enginewatch.agent.report.fleet_report import FleetReport, ReportCollector, ReportPart
from enginewatch.agent.wiring import ModelSource, create_monitor_factory
from enginewatch.errors import UserError
from enginewatch.processors.ingest.sample_arrays import JSON_ENCODER, Line
from enginewatch.processors.ingest.validation import make_reject
from enginewatch.processors.results import BatchResult
from enginewatch.processors.runner import Runner
from enginewatch.processors.schema.outputs import Alert, Reject, Score, ValidationFailure
from enginewatch.processors.score_table import ScoreTable
lazy from enginewatch.agent.batch import parquet_scores


class ReplayOptions(NamedTuple):
    """The output and the parallelism of a replay."""

    is_summary: bool = False  # if True, a score for each flight replaces those of its frames
    is_parquet: bool = False
    job_count: int | None = None  # None uses every core


@dataclass
class ReplaySummary:
    """The totals of a replay whose results were written to files."""

    report: FleetReport
    counts: Counter[str]  # accepted message counts, keyed by kind
    reject_counts: Counter[str]  # keyed by reject code
    first_reject: str  # the source and reason of the first reject


class _ShardOutput(NamedTuple):
    score_lines: IndexedLines
    tables: list[Indexed[Any]]  # the Parquet rows
    alerts: Indexed[Alert]
    failures: list[ValidationFailure]
    counts: Counter[str]


class _ReplayShard:
    """Scores some of the aircraft with `runner`, and encodes their scores as `options` say."""

    def __init__(self, runner: Runner, options: ReplayOptions) -> None:
        self._runner, self._options, self._start_s = runner, options, time()
        self._collector, self._summarizer = ReportCollector(), FlightSummarizer()

    def process_lines(self, lines: Sequence[Line], indexes: Indexes) -> _ShardOutput:
        """Score `lines`, which are at `indexes` in their batch."""
        result, tables = self._runner.process(lines, self._start_s), []
        self._collector.add_result(result)
        all_scores = Indexed(result.scores, indexes[result.score_indexes])
        scores: Indexed[Any] = all_scores
        if self._options.is_summary or self._options.is_parquet:
            scores = self._summarizer.summarize_scores(result.scores, all_scores.indexes)
        if self._options.is_parquet:
            tables.append(parquet_scores.build_summary_rows(scores))
            if not (self._options.is_summary or isinstance(result.scores, ScoreTable)):
                tables.append(parquet_scores.build_sample_rows(all_scores))
        return _ShardOutput(
            IndexedLines(JSON_ENCODER.encode_lines(scores.items), scores.indexes),
            tables,
            Indexed(result.alerts, indexes[result.alert_indexes]),
            [ValidationFailure(int(indexes[each.index]), each.code, each.reason) for each in result.failures],
            result.counts,
        )

    def finish(self) -> tuple[ReportPart, list[FlightScore]]:
        """Return this shard's part of the report, and the scores of its aircraft's last flights."""
        return self._collector.finish(), self._summarizer.list_open_flights()


class _OutputWriter:
    """Writes the shards' outputs in input order to files in `directory`, which `stack` closes."""

    def __init__(self, directory: Path, is_parquet: bool, stack: ExitStack) -> None:
        self.alert_log, self.counts, self.reject_counts = AlertLog(), Counter[str](), Counter[str]()
        self.first_reject = ""
        self._scores_file, self._alerts_file, self._rejects_file = (
            stack.enter_context((directory / name).open("wb"))
            for name in (SCORES_FILE, ALERTS_FILE, REJECTS_FILE)
        )
        self._parquet_writer = None
        if is_parquet:
            writer = parquet_scores.ParquetScoreWriter(directory / PARQUET_SCORES_FILE)
            self._parquet_writer = stack.enter_context(closing(writer))

    def write_outputs(self, batch: Batch, outputs: list[_ShardOutput]) -> None:
        """Write the `outputs` of all shards for `batch`."""
        self._scores_file.write(merge_lines([output.score_lines for output in outputs]))
        if self._parquet_writer:
            self._parquet_writer.write_rows([table for output in outputs for table in output.tables])
        alerts = merge_items([output.alerts for output in outputs])
        self._alerts_file.write(JSON_ENCODER.encode_lines(alerts))
        self.alert_log.add_lines(alerts)
        failures = [*batch.failures, *(failure for output in outputs for failure in output.failures)]
        rejects = _build_rejects(batch, sorted(failures, key=attrgetter("index")))
        self._rejects_file.write(JSON_ENCODER.encode_lines(rejects))
        self.reject_counts.update(reject.code for reject in rejects)
        if rejects and not self.first_reject:
            self.first_reject = f"{rejects[0].source}: {rejects[0].reason}"
        for output in outputs:
            self.counts += output.counts

    def write_last_flights(self, scores: Iterable[FlightScore]) -> None:
        """Write the `scores` of the flights that the end of the input completes."""
        rows: list[Score | FlightScore] = sorted(scores, key=attrgetter("time", "aircraft", "position"))
        self._scores_file.write(JSON_ENCODER.encode_lines(rows))
        if self._parquet_writer:
            self._parquet_writer.write_rows(
                [parquet_scores.build_summary_rows(Indexed(rows, np.arange(len(rows))))]
            )


def _build_rejects(batch: Batch, failures: Iterable[ValidationFailure]) -> list[Reject]:
    return [make_reject(each, batch.get_location(each.index), batch.lines[each.index]) for each in failures]


def create_runner(settings: Settings, models: ModelSource) -> Runner:
    """Return a runner with empty state, for `settings` and the bundles in `models`. It returns arrays."""
    monitor = create_monitor_factory(settings, models)()
    monitor.returns_arrays = True
    return Runner(monitor, open_intake(settings.input))


def process_chunks(chunks: Iterable[Chunk], runner: Runner) -> Iterator[tuple[BatchResult, list[Reject]]]:
    """Pass `chunks` to `runner` in batches, and yield the result and the rejects of each batch."""
    start_s = time()
    for batch in generate_batches(chunks):
        result = runner.process(batch.lines, start_s)
        yield result, _build_rejects(batch, result.failures)


def write_replay(
    chunks: Iterable[Chunk],
    settings: Settings,
    models: ModelSource,
    output_directory: Path,
    options: ReplayOptions,
) -> ReplaySummary:
    """Score `chunks` with `settings` and `models`, and write the files in `output_directory`."""
    shard = _ReplayShard(create_runner(settings, models), options)
    with ExitStack() as stack:
        writer = _OutputWriter(output_directory, options.is_parquet, stack)
        totals = run_shards(chunks, shard, settings, options.job_count, writer.write_outputs)
        writer.write_last_flights(score for _, scores in totals for score in scores)
    report = FleetReport([part for part, _ in totals], writer.alert_log)
    scores_path = output_directory / SCORES_FILE
    with ThreadPoolExecutor(1) as executor:
        # Staging would otherwise wait for the disk after the report, and not while it is built.
        synchronization = None if options.is_parquet else executor.submit(_synchronize_file, scores_path)
        report.write_html(output_directory / REPORT_FILE, scores_path, writer.counts, writer.reject_counts)
    if synchronization:
        synchronization.result()
    else:  # only the report needed the JSON lines
        scores_path.unlink()
    return ReplaySummary(report, writer.counts, writer.reject_counts, writer.first_reject)


def _synchronize_file(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file)


def remove_outdated_scores(output_directory: Path, options: ReplayOptions) -> None:
    """Delete the scores in `output_directory` that an earlier replay wrote in another format."""
    (output_directory / (SCORES_FILE if options.is_parquet else PARQUET_SCORES_FILE)).unlink(missing_ok=True)


def list_output_files(output_directory: Path) -> list[Path]:
    """Return the existing files in `output_directory` that a replay would replace."""
    return [path for name in OUTPUT_FILES if (path := output_directory / name).exists()]


def check_inputs_not_overwritten(input_paths: Iterable[Path], output_directory: Path) -> None:
    """Raise `UserError` if a replay into `output_directory` would replace one of `input_paths`."""
    output_paths = list_output_files(output_directory)
    for path in input_paths:
        if path.exists() and any(map(path.samefile, output_paths)):
            raise UserError(f"{path} would be overwritten by the results: choose another --out")
