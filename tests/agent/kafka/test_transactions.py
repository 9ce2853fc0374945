"""Transaction atomicity, fencing and offset recovery with aiokafka on the real broker."""

import asyncio
from contextlib import asynccontextmanager, suppress

import pytest
from aiokafka import TopicPartition
from aiokafka.errors import KafkaError

from enginewatch.agent.kafka.checkpoints import LastRead
from enginewatch.agent.kafka.outbox import Outbox
from enginewatch.agent.kafka.records import read_latest_records
from enginewatch.agent.kafka.transactions import RECOVERABLE_ERRORS, acquire_partitions


@pytest.fixture
def topics(deployment):
    return deployment.create_topics()


@pytest.fixture
def partition(topics):
    return TopicPartition(topics.input.name, 0)


@pytest.fixture
def acquire_committer(deployment, topics, partition):
    @asynccontextmanager
    async def acquire(is_sole_owner=False):
        group = deployment.get_topic_name("intake")
        partitions = topics.input.list_partitions() if is_sole_owner else [partition]
        async with acquire_partitions(
            deployment.settings, topics.checkpoints, group, partitions, is_sole_owner
        ) as (committer,):
            yield committer

    return acquire


@pytest.fixture
def make_outbox(topics):
    def build_outbox(value):
        outbox = Outbox()
        outbox.add(topics.scores.name, 0, b"F-ABCD", value)
        outbox.add(topics.state.name, 0, b"F-ABCD", value)
        return outbox

    return build_outbox


def test_commit_writes_outputs_state_and_offset_atomically(
    deployment, acquire_committer, make_outbox, partition
):
    async def run_scenario():
        async with acquire_committer() as committer:
            await committer.commit(make_outbox(b"first"), {partition: 7})
            await committer.commit(make_outbox(b"second"), {partition: 9})

    asyncio.run(run_scenario())

    assert deployment.read_values("scores") == deployment.read_values("state") == [b"first", b"second"]
    assert deployment.get_group_offsets("intake") == {partition: 9}


def test_aborted_transaction_leaves_no_record_or_offset(
    deployment, acquire_committer, make_outbox, partition
):
    async def run_scenario():
        async with acquire_committer() as committer:
            await committer.producer.begin_transaction()
            await make_outbox(b"aborted").send(committer.producer)
            await committer.producer.send_offsets_to_transaction({partition: 7}, committer.group)
            await committer.producer.abort_transaction()

    asyncio.run(run_scenario())

    # The record was appended.
    assert sum(deployment.get_end_offsets(deployment.list_partitions("scores")).values()) > 0
    assert deployment.read_values("scores") == deployment.read_values("state") == []
    assert deployment.get_group_offsets("intake") == {}


@pytest.mark.parametrize("was_sole_owner", [False, True])
@pytest.mark.parametrize("is_sole_owner", [False, True])
def test_new_owner_aborts_open_transaction_of_previous_owner(
    deployment, acquire_committer, make_outbox, partition, was_sole_owner, is_sole_owner
):
    async def run_scenario():
        async with acquire_committer(was_sole_owner) as stale_committer:
            await stale_committer.producer.begin_transaction()
            await make_outbox(b"stale").send(stale_committer.producer)
            await stale_committer.producer.send_offsets_to_transaction({partition: 99}, stale_committer.group)
            async with acquire_committer(is_sole_owner) as current_committer:
                with pytest.raises(KafkaError):
                    await stale_committer.producer.commit_transaction()
                await current_committer.commit(make_outbox(b"current"), {partition: 7})

    asyncio.run(run_scenario())

    assert deployment.read_values("scores") == deployment.read_values("state") == [b"current"]
    assert deployment.get_group_offsets("intake") == {partition: 7}


def test_fenced_owner_cannot_commit(deployment, acquire_committer, make_outbox, partition):
    async def run_scenario():
        async with acquire_committer() as stale_committer:
            await stale_committer.commit(make_outbox(b"before"), {partition: 3})
            async with acquire_committer():
                with pytest.raises(KafkaError):
                    await stale_committer.commit(make_outbox(b"stale"), {partition: 99})

    asyncio.run(run_scenario())

    assert deployment.read_values("scores") == [b"before"]
    assert deployment.get_group_offsets("intake") == {partition: 3}


def test_at_most_one_of_two_concurrent_owners_commits(deployment, acquire_committer, make_outbox, partition):
    async def acquire_and_commit(is_sole_owner, barrier):
        async with acquire_committer(is_sole_owner) as committer:
            await barrier.wait()
            with suppress(*RECOVERABLE_ERRORS):
                await committer.commit(make_outbox(b"value"), {partition: 1})
                return True
        return False

    async def run_scenario():
        barrier = asyncio.Barrier(2)
        return await asyncio.gather(acquire_and_commit(True, barrier), acquire_and_commit(False, barrier))

    assert sum(asyncio.run(run_scenario())) == len(deployment.read_values("scores")) <= 1


def test_rejected_send_does_not_advance_offset(deployment, topics, acquire_committer, make_outbox, partition):
    async def run_scenario():
        async with acquire_committer() as committer:
            await committer.commit(make_outbox(b"small"), {partition: 3})
            outbox = make_outbox(b"beside the refused record")
            outbox.add(topics.alerts.name, 0, None, bytes(2_000_000))
            with pytest.raises(KafkaError, match=r"alerts rejected a batch.*MessageSizeTooLarge"):
                await committer.commit(outbox, {partition: 99})

    asyncio.run(run_scenario())

    assert deployment.read_values("scores") == deployment.read_values("state") == [b"small"]
    assert deployment.get_group_offsets("intake") == {partition: 3}


def test_records_spanning_batches_arrive_in_order(deployment, topics):
    values = [b"%06d" % number * 100 for number in range(5000)]

    deployment.send_records("input", [(1, None, value) for value in values])

    assert deployment.read_values("input") == values


class ExpiredOffsetConsumer:
    """A consumer whose group offset has expired, as it does after a week with no member, or is stale."""

    def __init__(self, offset):
        self._offset = offset

    async def committed(self, partition):
        return self._offset


def resume_after_expiry(deployment, acquire_committer, group_offset=None):
    async def run_scenario():
        async with acquire_committer() as committer:
            checkpoints = await read_latest_records(
                deployment.settings, deployment.get_topic_name("checkpoints"), 0
            )
            return await committer.get_committed_offset(
                committer.partitions[0], ExpiredOffsetConsumer(group_offset), checkpoints
            )

    return asyncio.run(run_scenario())


def commit_offset(acquire_committer, offset, records):
    async def run_scenario():
        async with acquire_committer() as committer:
            (partition,) = committer.partitions
            committer.last_reads[partition] = LastRead.from_record(records[offset - 1])
            await committer.commit(Outbox(), {partition: offset})

    asyncio.run(run_scenario())


def test_checkpoint_restores_offset_after_group_offset_expires(deployment, acquire_committer):
    deployment.send_records("input", [(0, None, b"{}")] * 5)
    assert resume_after_expiry(deployment, acquire_committer) is None

    commit_offset(acquire_committer, 2, deployment.read_records("input"))
    commit_offset(acquire_committer, 4, deployment.read_records("input"))

    assert resume_after_expiry(deployment, acquire_committer) == 4
    assert resume_after_expiry(deployment, acquire_committer, group_offset=2) == 4


@pytest.mark.parametrize("record_count", [2, 5])
def test_checkpoint_is_ignored_for_recreated_topic(deployment, acquire_committer, record_count):
    deployment.send_records("rejects", [(0, None, b"of the old topic")] * 5)
    commit_offset(acquire_committer, 4, deployment.read_records("rejects"))
    deployment.send_records("input", [(0, None, b"{}")] * record_count)

    assert resume_after_expiry(deployment, acquire_committer) is None
