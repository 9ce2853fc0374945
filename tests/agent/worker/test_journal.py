"""The monitor step's journal, on an in-memory state topic. The fault tests cover a real broker."""

import asyncio
import itertools
import json
import random
import time
from collections import defaultdict
from functools import cache, partial
from types import SimpleNamespace

import pytest
from aiokafka.record import MemoryRecords

from enginewatch.agent.config.kafka import KafkaSettings
from enginewatch.agent.kafka.topics import TOPIC_CONFIGS, Topic, Topics
from enginewatch.agent.worker import journal, monitor_step
from enginewatch.agent.worker.journal import JOURNAL_KEY_PREFIX
from enginewatch.agent.worker.packs import encode_packs
from enginewatch.agent.worker.routing import AircraftRouter
from enginewatch.errors import UserError
from enginewatch.processors.ingest.validation import Intake
from enginewatch.processors.monitor import Monitor
from enginewatch.processors.schema.fleet import Fleet, FleetAircraft
from enginewatch.processors.state.codec import decode_state
from tests.support.failing_monitor import FATAL_EGT_C, step_and_fail
from tests.support.monitoring import create_monitor
from tests.support.traffic import generate_mixed_traffic, make_fleet_lines, make_report_line

TOPICS = Topics(*(Topic(role, 1) for role in TOPIC_CONFIGS))
AIRCRAFT_COUNT = 2 * journal.MIN_JOURNALED_AIRCRAFT


@cache
def load_default_registry():
    return create_monitor().registry


def make_default_monitor():
    return Monitor(load_default_registry())


class InMemoryPartition:
    """A monitor step whose results are committed to lists."""

    def __init__(self, monkeypatch):
        self.values = defaultdict(list)  # by topic
        self.state_records = {}  # the latest by key, as after compaction
        self._monkeypatch = monkeypatch
        self.restore_step()

    def restore_step(self, make_monitor=make_default_monitor, fleet=None):
        """Replace the step, as a take-over after a crash does."""

        async def read_latest_records(*arguments):
            return dict(self.state_records)

        self._monkeypatch.setattr(monitor_step, "read_latest_records", read_latest_records)
        router = AircraftRouter(fleet or Fleet(), 1, {})
        self.step = monitor_step.MonitorStep(make_monitor, TOPICS, router, KafkaSettings(), 1e9, 0)
        self.commit_result(asyncio.run(self.step.restore()))

    def process_lines(self, lines, delay_s=0.0):
        now_s = time.time() + delay_s
        names = Intake().route(lines, [now_s] * len(lines)).aircraft
        messages = [(0, now_s, name, line) for name, line in zip(names, lines, strict=True) if name]
        records = [SimpleNamespace(value=pack) for pack in encode_packs(0, messages)]
        self.commit_result(asyncio.run(self.step.process(records, now_s)))

    def commit_result(self, result):
        for (topic, _), batches in result.outbox.batches.items():
            for batch in batches:
                for record in MemoryRecords(bytes(batch._build())).next_batch():
                    self.values[topic].append(record.value)
                    if topic == "state":
                        fields = {
                            name: getattr(record, name) for name in ("key", "value", "headers", "timestamp")
                        }
                        self.state_records[record.key] = SimpleNamespace(
                            topic=topic, partition=0, offset=len(self.values[topic]), **fields
                        )

    def get_journal_records(self):
        return [r for r in self.state_records.values() if r.key.startswith(JOURNAL_KEY_PREFIX) and r.value]

    def save_states(self):
        names = sorted(self.step.monitor.get_aircraft_names())
        return dict(zip(names, self.step.monitor.save(names), strict=True))


@pytest.fixture
def partition(monkeypatch):
    """A partition whose last two reports of each aircraft are only in the journal."""
    partition = InMemoryPartition(monkeypatch)
    for number in range(3):
        partition.process_lines(make_fleet_lines(AIRCRAFT_COUNT, [number]))
    assert len(partition.values["state"]) == AIRCRAFT_COUNT + 2
    return partition


@pytest.mark.parametrize("max_record_count", [3, journal.MAX_RECORD_COUNT])
def test_restores_change_no_output_or_state(monkeypatch, max_record_count):
    monkeypatch.setattr(journal, "MAX_RECORD_COUNT", max_record_count)
    rng, aircraft_count = random.Random(max_record_count), 60
    traffic = (line for _, line in generate_mixed_traffic(max_record_count, aircraft_count))
    uninterrupted, restored = InMemoryPartition(monkeypatch), InMemoryPartition(monkeypatch)
    sent_lines, replay_count = [], 0

    for _ in range(60):
        lines = list(itertools.islice(traffic, rng.choice([5, 30, 30, 45, 90])))
        lines[0] = lines[0].replace(b'"cruise"', b'"no phase"')
        sent_lines += lines
        restored.process_lines(lines)
        records = restored.get_journal_records()
        assert len(records) <= max_record_count
        assert sum(len(r.value) - 10 for r in records) <= aircraft_count * journal.BYTES_PER_AIRCRAFT
        if rng.random() < 0.3:
            replay_count += bool(records)
            restored.restore_step()
    uninterrupted.process_lines(sent_lines)

    assert replay_count > 8
    assert restored.save_states() == uninterrupted.save_states()
    for role in ("scores", "alerts", "rejects"):
        assert sorted(restored.values[role]) == sorted(uninterrupted.values[role]) != []


def test_replay_with_lower_limit_emits_its_alerts_once(partition):
    make_monitor = partial(create_monitor, types={"CFM56-5B": {"limits": {"egt_continuous_c": 600.0}}})

    for _ in range(2):
        partition.restore_step(make_monitor)

    alerts = [json.loads(line) for line in partition.values["alerts"]]
    assert len({alert["id"] for alert in alerts}) == 2 * AIRCRAFT_COUNT
    assert len(set(partition.values["alerts"])) == len(alerts)
    assert all(map(partition.step.monitor.has_open_alerts, partition.save_states()))
    assert len(partition.values["scores"]) == 3 * 2 * AIRCRAFT_COUNT


def test_journaled_message_that_raises_in_replay_is_rejected_once(partition, monkeypatch):
    fatal = json.loads(make_report_line("T-0000", 3))
    fatal["engines"][0]["egt_c"] = FATAL_EGT_C
    partition.process_lines([json.dumps(fatal).encode(), *make_fleet_lines(AIRCRAFT_COUNT, [3])[1:]])
    monkeypatch.setattr(Monitor, "step", step_and_fail)

    for _ in range(2):
        partition.restore_step()

    assert [json.loads(line)["code"] for line in partition.values["rejects"]] == ["monitor_error"]
    assert [partition.step.monitor.count_messages(name) for name in ("T-0000", "T-0001")] == [3, 4]


def test_journal_follows_renamed_aircraft(partition):
    for _ in range(2):
        partition.restore_step(fleet=Fleet({"T0-001": FleetAircraft()}))

        assert "T-0001" not in partition.save_states()
        assert partition.step.monitor.count_messages("T0-001") == 3


@pytest.mark.parametrize("is_compacted", [False, True])
def test_journal_does_not_recreate_deleted_aircraft(partition, is_compacted):
    partition.state_records[b"T-0001"].value = None
    if is_compacted:
        del partition.state_records[b"T-0001"]

    partition.restore_step()

    assert len(partition.save_states()) == AIRCRAFT_COUNT - 1


@pytest.mark.parametrize("is_flushed", [False, True])
def test_expiry_and_flush_replace_journal_with_state(partition, is_flushed):
    partition.restore_step()
    if is_flushed:
        partition.commit_result(partition.step.flush())
    else:
        partition.process_lines([], delay_s=journal.MAX_AGE_S + 1)

    saved = {key.decode(): record.value for key, record in partition.state_records.items() if record.value}
    assert saved == partition.save_states()
    assert not partition.step.flush().outbox.batches


def test_journal_record_is_newer_format_for_release_without_journal(partition):
    with pytest.raises(UserError, match="written by a newer version"):
        decode_state("journal", partition.get_journal_records()[0].value)


def test_damaged_journal_record_is_named_and_can_be_deleted(partition):
    record = partition.get_journal_records()[0]
    record.value = record.value[:-9]

    with pytest.raises(UserError, match=r"Cannot restore ' journal/0' from state\[0\]"):
        partition.restore_step()

    record.value = None
    partition.restore_step()
    assert partition.step.monitor.count_messages("T-0000") == 2
