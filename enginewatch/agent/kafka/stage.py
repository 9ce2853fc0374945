"""A pipeline stage's configuration and runtime status."""

import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Protocol

from enginewatch.agent.config.kafka import KafkaSettings, WorkerSettings
from enginewatch.agent.kafka.steps import Step, StepResult
from enginewatch.agent.kafka.topics import Topic, Topics


class Observer(Protocol):
    """Receives a stage's events, for the metrics."""

    def on_commit(self, stage: str, results: Collection[StepResult], duration_s: float) -> None:
        """Record that `stage` committed `results` in one transaction of `duration_s`."""

    def on_restore(self, stage: str, duration_s: float) -> None:
        """Record that `stage` restored an assignment in `duration_s`."""

    def on_gap(self, stage: str, offset_count: int) -> None:
        """Record a gap of `offset_count` offsets in the source topic of `stage`."""

    def on_rejoin(self, stage: str) -> None:
        """Record that `stage` rejoined its consumer group after an error."""


@dataclass(slots=True)
class StageStatus:
    """The runtime status of a stage, which the health check and the metrics read."""

    is_restoring: bool = False
    lag: dict[int, int] = field(default_factory=dict)  # lag in offsets, keyed by assigned partition
    steps: list[Step] = field(default_factory=list)  # one step per assigned partition
    error: str | None = None  # the latest error since the last progress
    has_progressed: bool = False  # whether `record_progress` has been called since startup
    progress_s: float = field(default_factory=time.monotonic)

    def record_progress(self) -> None:
        """Record that every assigned partition has advanced or has zero lag."""
        self.progress_s, self.error, self.has_progressed = time.monotonic(), None, True

    @property
    def stalled_s(self) -> float:
        """Seconds since the last `record_progress`."""
        return time.monotonic() - self.progress_s


@dataclass(frozen=True, slots=True)
class Stage:
    """The source topic, step factory and settings of one consumer group."""

    name: str
    source: Topic
    make_step: Callable[[int], Step]  # the argument is the partition number
    topics: Topics
    kafka: KafkaSettings
    worker: WorkerSettings
    observer: Observer
    status: StageStatus

    @property
    def group(self) -> str:
        """The consumer group id."""
        return f"{self.kafka.prefix}.{self.name}"

    def should_consume(self, partition: int) -> bool:
        """Return whether to consume `partition`. Added partitions are consumed only for the input topic."""
        return self.source is self.topics.input or partition < self.source.partition_count
