"""Detection of records that were deleted before a stage consumed them."""

from aiokafka import TopicPartition

from enginewatch.agent.kafka.steps import format_source
from enginewatch.processors.schema.outputs import Reject

GAP_CODE = "gap"


def find_gap(
    partition: TopicPartition, committed_offset: int | None, start_offset: int, end_offset: int
) -> Reject | None:
    """Return a reject if `committed_offset` is outside `start_offset` to `end_offset` of `partition`.

    >>> find_gap(TopicPartition("input", 2), 40, 40, 90) is None
    True
    >>> find_gap(TopicPartition("input", 2), 40, 55, 90).reason
    'Offsets 40 to 54 of input[2] were deleted before they were read. Publish that data again'
    """
    if committed_offset is None or start_offset <= committed_offset <= end_offset:
        return None
    location = f"{partition.topic}[{partition.partition}]"
    if committed_offset < start_offset:
        reason = (
            f"Offsets {committed_offset} to {start_offset - 1} of {location} were deleted "
            "before they were read. Publish that data again"
        )
    else:
        reason = (
            f"{location} was consumed up to offset {committed_offset} but now ends at {end_offset}: it was "
            "truncated or recreated, and messages may be lost. Consuming from its start offset"
        )
    return Reject(reason, GAP_CODE, format_source(partition.topic, partition.partition, committed_offset), "")
