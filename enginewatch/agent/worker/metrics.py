"""The pipeline's Prometheus metrics. Counters are incremented only after a transaction commits."""

import time
from collections.abc import Collection, Iterator, Mapping
from importlib.metadata import version
from itertools import product
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric, ProcessCollector
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from enginewatch.agent.kafka.stage import StageStatus
from enginewatch.agent.kafka.steps import StepResult
from enginewatch.processors.schema.outputs import AlertKind, Severity

BUCKETS_S = (0.01, 0.025, 0.05, 0.1, 0.15, 0.25, 0.5, 1, 2.5, 5, 15, 60, 300)
REJECT_CODES = (
    "not_json", "too_large", "too_deep", "unknown_kind", "unreadable_row", "invalid", "future_time",
    "garbled", "clock_ahead", "too_many_unfinished", "too_many_aircraft", "monitor_error", "gap",
)  # fmt: skip


class Metrics(Collector):
    """The worker's metric registry, and the observer of its stages."""

    def __init__(self, statuses: Mapping[str, StageStatus], model_names: Mapping[str, str]) -> None:
        self._statuses = statuses
        self.registry = CollectorRegistry()
        self.registry.register(self)
        ProcessCollector(registry=self.registry)

        def add_counter(name: str, help_text: str, *labels: str) -> Counter:
            return Counter(f"enginewatch_{name}", help_text, labels, registry=self.registry)

        def add_histogram(name: str, help_text: str, *labels: str) -> Histogram:
            full_name = f"enginewatch_{name}_seconds"
            return Histogram(full_name, help_text, labels, buckets=BUCKETS_S, registry=self.registry)

        def add_info_gauge(name: str, help_text: str, *labels: str) -> Gauge:
            return Gauge(f"enginewatch_{name}_info", help_text, labels, registry=self.registry)

        self._messages = add_counter("messages", "Messages, by outcome.", "stage", "outcome")
        self._rejects = add_counter("rejects", "Rejects written.", "code")
        self._scores = add_counter("scores", "Scores written.")
        self._alerts = add_counter("alerts", "Alert lines written.", "kind", "severity", "state")
        self._retired = add_counter(
            "retired_aircraft", "Aircraft whose state was deleted as idle, superseded or evicted."
        )
        self._gaps = add_counter("gaps", "Ranges of records that were deleted before being read.", "stage")
        self._gap_offsets = add_counter(
            "gap_offsets", "Offsets that were deleted before being read.", "stage"
        )
        self._rejoins = add_counter("rejoins", "Consumer group rejoins after an error.", "stage")
        self._commits = add_histogram("commit_duration", "Duration of a transaction.", "stage")
        self._restores = add_histogram("restore_duration", "Duration of an assignment's restore.", "stage")
        self._latency = add_histogram(
            "latency", "From the input topic to the commit, for a batch's oldest message."
        )
        for stage in statuses:  # initialize to 0, so that `increase` counts the first increment
            for family in (self._gaps, self._gap_offsets, self._rejoins):
                family.labels(stage)
            self._messages.labels(stage, "rejected")
        for code in REJECT_CODES:
            self._rejects.labels(code)
        for outcome in ("scored", "late"):
            self._messages.labels("monitor", outcome)
        for labels in product(get_args(AlertKind), get_args(Severity), ("firing", "resolved")):
            self._alerts.labels(*labels)
        add_info_gauge("build", "The running release.", "version").labels(version("enginewatch")).set(1)
        models = add_info_gauge("model", "The bundle that serves each engine type.", "engine_type", "model")
        for engine_type, name in model_names.items():
            models.labels(engine_type, name).set(1)

    def on_commit(self, stage: str, results: Collection[StepResult], duration_s: float) -> None:
        """Count `results`, which `stage` committed in one transaction of `duration_s`."""
        self._commits.labels(stage).observe(duration_s)
        for result in results:
            self._count_result(stage, result)

    def _count_result(self, stage: str, result: StepResult) -> None:
        for outcome, count in result.outcomes.items():
            self._messages.labels(stage, outcome).inc(count)
        for code, count in result.reject_codes.items():
            self._rejects.labels(code).inc(count)
            self._messages.labels(stage, "rejected").inc(count)
        for alert in result.alerts:
            self._alerts.labels(alert.kind, alert.severity, alert.state).inc()
        self._scores.inc(result.score_count)
        self._retired.inc(result.retired_count)
        if result.oldest_receipt_s is not None:
            self._latency.observe(time.time() - result.oldest_receipt_s)

    def on_restore(self, stage: str, duration_s: float) -> None:
        """Record that `stage` restored an assignment in `duration_s`."""
        self._restores.labels(stage).observe(duration_s)

    def on_gap(self, stage: str, offset_count: int) -> None:
        """Count a gap of `offset_count` offsets in the source topic of `stage`."""
        self._gaps.labels(stage).inc()
        self._gap_offsets.labels(stage).inc(offset_count)

    def on_rejoin(self, stage: str) -> None:
        """Count a rejoin of `stage` after an error."""
        self._rejoins.labels(stage).inc()

    def collect(self) -> Iterator[Metric]:
        """Read the statuses at scrape time, so that a revoked partition has no series."""
        lag = GaugeMetricFamily(
            "enginewatch_lag_offsets", "Offsets not yet committed.", labels=("stage", "partition")
        )
        stalled = GaugeMetricFamily(
            "enginewatch_stalled_seconds", "Time since a stage advanced or had zero lag.", labels=("stage",)
        )
        for stage, status in self._statuses.items():
            stalled.add_metric((stage,), status.stalled_s)
            for partition, offset_count in status.lag.items():
                lag.add_metric((stage, str(partition)), offset_count)
        yield from (lag, stalled)
