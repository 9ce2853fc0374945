"""The interface between a stage and its per-partition processing step."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

import msgspec
from aiokafka import ConsumerRecord

from enginewatch.agent.kafka.outbox import Outbox
from enginewatch.agent.kafka.topics import Topics
from enginewatch.processors.schema.outputs import Alert, Reject


@dataclass(slots=True)
class StepResult:
    """One partition's records in a transaction, and the counts for the metrics after its commit."""

    topics: Topics
    outbox: Outbox = field(default_factory=Outbox)
    outcomes: Counter[str] = field(default_factory=Counter)
    reject_codes: Counter[str] = field(default_factory=Counter)
    alerts: list[Alert] = field(default_factory=list)
    score_count: int = 0
    retired_count: int = 0
    oldest_receipt_s: float | None = None  # Unix time at which the oldest message reached the input topic

    def add_reject(self, reject: Reject) -> None:
        """Queue `reject` for the rejects topic, and count its code."""
        self.outbox.add(self.topics.rejects.name, 0, None, msgspec.json.encode(reject))
        self.reject_codes[reject.code] += 1


class Step(Protocol):
    """The processing logic and state of one partition."""

    async def restore(self) -> StepResult:
        """Load the committed state, once all previous owners are fenced. The result is committed next."""

    def flush(self) -> StepResult:
        """Return records that shorten the next restore. A stopping stage calls this until there are none."""

    async def process(self, records: Sequence[ConsumerRecord], now_s: float) -> StepResult:
        """Process `records` at Unix time `now_s` without writing to Kafka. `records` is empty when idle."""


def format_source(topic: str, partition: int, offset: int) -> str:
    """Return a reject's `source` for the record at `offset` in `partition` of `topic`."""
    return f"{topic}[{partition}]@{offset}"
