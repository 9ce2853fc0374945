"""The first stage: repartition messages by aircraft, and drop radio traffic that is not an engine report."""

from collections.abc import Sequence
from dataclasses import dataclass

from aiokafka import ConsumerRecord

from enginewatch.agent.kafka.steps import StepResult, format_source
from enginewatch.agent.kafka.topics import Topics
from enginewatch.agent.worker.packs import PackedMessage, encode_packs
from enginewatch.agent.worker.routing import AircraftRouter
from enginewatch.processors.ingest.validation import Intake, make_reject

EARLIEST_TIMESTAMP_MS = 100_000_000_000  # a time in 1973; a lower value is in seconds or is invalid


@dataclass(frozen=True, slots=True)
class IntakeStep:
    """Routes the records of one input partition to the by-aircraft topic."""

    intake: Intake
    topics: Topics
    router: AircraftRouter
    partition: int

    async def restore(self) -> StepResult:
        """Return an empty result: this step has no state."""
        return StepResult(self.topics)

    def flush(self) -> StepResult:
        """Return an empty result: this step has no state."""
        return StepResult(self.topics)

    async def process(self, records: Sequence[ConsumerRecord], now_s: float) -> StepResult:
        """Pack `records` by aircraft partition. `now_s` replaces an implausible record timestamp."""
        result = StepResult(self.topics)
        if not records:
            return result
        raws = [record.value or b"" for record in records]
        # The producer sets the timestamp, and may omit it or use the wrong unit.
        now_ms = now_s * 1000
        receipts_s = [
            record.timestamp / 1000 if EARLIEST_TIMESTAMP_MS < record.timestamp < now_ms else now_s
            for record in records
        ]
        routing_result = self.intake.route(raws, receipts_s)

        output_topic = self.topics.by_aircraft
        shards: list[list[PackedMessage]] = [[] for _ in range(output_topic.partition_count)]
        for record, receipt_s, aircraft, raw in zip(
            records, receipts_s, routing_result.aircraft, raws, strict=True
        ):
            if aircraft:
                shard = self.router.get_partition(aircraft)
                shards[shard].append((record.offset, receipt_s, aircraft, raw))
        for shard, messages in enumerate(shards):
            for pack in encode_packs(self.partition, messages):
                result.outbox.add(output_topic.name, shard, None, pack)

        for failure in routing_result.failures:
            source = format_source(self.topics.input.name, self.partition, records[failure.index].offset)
            result.add_reject(make_reject(failure, source, raws[failure.index]))
        result.outcomes = routing_result.counts
        result.outcomes["passed_on"] = sum(map(len, shards))
        return result
