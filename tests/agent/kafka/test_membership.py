"""A stage replaces its clients if it stalls after the loss of a broker."""

import asyncio
from types import SimpleNamespace

import pytest

from enginewatch.agent.kafka import membership

STALL_S = membership.BROKER_LOSS_STALL_S + 1


@pytest.mark.parametrize(
    ("stalled_s", "probe_results", "expected_error"),
    [
        (STALL_S, [{1, 2, 3}, {1, 3}], "the loss of broker 2"),
        (STALL_S, [{1, 2}, {1, 2, 3}, {1, 2}], "the loss of broker 3"),
        (STALL_S, [{1}, ConnectionRefusedError()], "the loss of broker 1"),
        (STALL_S, [{1, 2, 3}, TimeoutError(), {1, 2, 3}], None),
        (0.0, [{1, 2, 3}, {1, 3}], None),
    ],
)
def test_stage_rejoins_only_if_stalled_after_broker_loss(
    monkeypatch, stalled_s, probe_results, expected_error
):
    stop_event, remaining_results = asyncio.Event(), list(probe_results)

    async def probe_cluster(settings):
        if not remaining_results:
            stop_event.set()
            await asyncio.Future()
        if isinstance(result := remaining_results.pop(0), Exception):
            raise result
        return "", result

    monkeypatch.setattr(membership, "probe_cluster", probe_cluster)
    monkeypatch.setattr(membership, "_run_membership", lambda stage, event: event.wait())
    monkeypatch.setattr(membership, "WATCHDOG_INTERVAL_S", 0.0)
    monkeypatch.setattr(membership, "BROKER_POLL_INTERVAL_S", -1.0)
    stage = SimpleNamespace(
        name="monitor",
        kafka=None,
        worker=SimpleNamespace(stall_s=60.0),
        status=SimpleNamespace(stalled_s=stalled_s, progress_s=0.0, error=None),
        observer=SimpleNamespace(on_rejoin=lambda name: stop_event.set()),
    )

    asyncio.run(membership.run_stage(stage, stop_event))

    assert stage.status.error == expected_error
