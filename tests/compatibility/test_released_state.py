"""The release's saved state and bundle, with no broker."""

import gzip
import time

import msgspec
import pytest

from enginewatch.agent.config.settings import Settings
from enginewatch.agent.wiring import create_monitor_factory
from enginewatch.processors.ingest.validation import Intake
from tests.compatibility.released import (
    MODELS_DIRECTORY,
    RELEASED_DIRECTORY,
    assert_open_alerts_resolve_under_same_ids,
    assert_scores_match_release,
    read_saved_states,
)


def restore_monitor(state_by_aircraft):
    monitor = create_monitor_factory(Settings(), MODELS_DIRECTORY)()
    for aircraft, state in state_by_aircraft.items():
        monitor.restore(aircraft, state)
    return monitor


@pytest.fixture(scope="module", params=["as_released", "saved_again"])
def continuation(request):
    """The output for the continuation input, as decoded JSON."""
    states = read_saved_states()
    if request.param == "saved_again":
        states = dict(zip(states, restore_monitor(states).save(list(states)), strict=True))
    lines = gzip.decompress((RELEASED_DIRECTORY / "continuation.jsonl.gz").read_bytes()).splitlines()
    result = restore_monitor(states).step(Intake().validate(lines, time.time()).messages)
    return msgspec.json.decode(msgspec.json.encode({"scores": result.scores, "alerts": result.alerts}))


def test_trends_margins_frames_and_acars_message_continue(continuation):
    assert_scores_match_release(continuation["scores"])


def test_open_alerts_resolve_under_same_ids(continuation):
    assert_open_alerts_resolve_under_same_ids(continuation["alerts"])
