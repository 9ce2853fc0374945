"""`Runner` rejects a message that makes the monitor raise, without affecting the other messages."""

import itertools
import time

import msgspec
import pytest

from enginewatch.agent.config.settings import Settings
from enginewatch.agent.wiring import create_monitor_factory
from enginewatch.processors.ingest.validation import Intake
from enginewatch.processors.runner import DEFAULT_UNDO_LOG_BYTES, Runner
from tests.support.monitoring import encode_results
from tests.support.traffic import generate_mixed_traffic, make_report_line

POISON_RAWS = [make_report_line("T-0003", 500, egt_c=990), make_report_line("F-NEW", 0)]


@pytest.fixture(scope="module")
def make_monitor():
    return create_monitor_factory(Settings(), None)


@pytest.fixture(scope="module")
def valid_raws():
    """Traffic that includes the aircraft of the first of `POISON_RAWS`, but not that of the second."""
    return [raw for _, raw in itertools.islice(generate_mixed_traffic(seed=5, aircraft_count=12), 700)]


def validate_messages(raws):
    return Intake().validate(raws, time.time()).messages


def inject_failure(monitor, error):
    """Make `monitor` raise `error` after it has processed a batch with one of `POISON_RAWS`."""
    step, poison_messages = monitor.step, validate_messages(POISON_RAWS)

    def step_and_fail(messages):
        result = step(messages)
        if any(message in poison_messages for message in messages):
            raise error
        return result

    monitor.step = step_and_fail
    return monitor


def insert_poison(items, poison):
    return [*items[:100], poison[0], *items[100:433], poison[1], *items[433:]]


def list_trend_points(result):
    return [
        (result.aircraft[point["aircraft"]], point["time_s"], point["trend"].tobytes())
        for point in result.trend_points
    ]


def test_failing_message_is_rejected_without_affecting_output_or_state(make_monitor, valid_raws):
    messages, reference_monitor = validate_messages(valid_raws), make_monitor()
    expected = reference_monitor.step(messages)
    monitor = inject_failure(make_monitor(), ZeroDivisionError("boom"))

    result = Runner(monitor).process_messages(insert_poison(messages, validate_messages(POISON_RAWS)))

    assert [(failure.index, failure.code) for failure in result.failures] == [
        (100, "monitor_error"),
        (434, "monitor_error"),
    ]
    assert "ZeroDivisionError: boom" in result.failures[0].reason
    assert expected.alerts
    assert msgspec.json.encode((result.scores, result.alerts)) == msgspec.json.encode(
        (expected.scores, expected.alerts)
    )
    assert +result.counts == +expected.counts
    assert list_trend_points(result) == list_trend_points(expected)
    assert sorted(monitor.get_aircraft_names()) == sorted(result.aircraft) == sorted(expected.aircraft)
    assert monitor.save(expected.aircraft) == reference_monitor.save(expected.aircraft)


@pytest.mark.parametrize("undo_log_bytes", [0, 30_000, DEFAULT_UNDO_LOG_BYTES])
def test_rollback_retains_effect_of_earlier_batches(make_monitor, valid_raws, undo_log_bytes):
    reference_monitor = make_monitor()
    expected = reference_monitor.step(validate_messages(valid_raws))
    runner = Runner(inject_failure(make_monitor(), ZeroDivisionError()), undo_log_bytes=undo_log_bytes)
    batches = itertools.batched([b"{", *insert_poison(valid_raws, POISON_RAWS)], 40, strict=False)

    results = [runner.process(batch, time.time()) for batch in batches]

    failed_indexes = [
        40 * batch_index + failure.index
        for batch_index, result in enumerate(results)
        for failure in result.failures
        if failure.code == "monitor_error"
    ]
    assert failed_indexes == [101, 435]
    assert encode_results(results) == encode_results([expected])
    assert runner.monitor.save(expected.aircraft) == reference_monitor.save(expected.aircraft)


def test_memory_error_is_not_attributed_to_message(make_monitor):
    runner = Runner(inject_failure(make_monitor(), MemoryError()))

    with pytest.raises(MemoryError):
        runner.process(POISON_RAWS, time.time())


def test_failure_raises_when_isolation_is_disabled(make_monitor):
    runner = Runner(inject_failure(make_monitor(), ZeroDivisionError()), undo_log_bytes=None)

    with pytest.raises(ZeroDivisionError):
        runner.process(POISON_RAWS, time.time())
