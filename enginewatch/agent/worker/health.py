"""The worker's health check."""

from collections.abc import Mapping

from msgspec import Struct

from enginewatch.agent.kafka.stage import StageStatus


class StageHealth(Struct):
    """One stage's entry in the /healthz response."""

    state: str  # ok, starting or stalled
    partitions: list[int]
    lag_offsets: int
    seconds_since_progress: float
    error: str | None


class Health(Struct):
    """The /healthz response."""

    healthy: bool
    stages: dict[str, StageHealth]


def check_health(statuses: Mapping[str, StageStatus], stall_s: float) -> Health:
    """Return the health of `statuses`. A stage is stalled after `stall_s` without `record_progress`."""
    stages = {
        name: StageHealth(
            "stalled" if status.stalled_s > stall_s else "ok" if status.has_progressed else "starting",
            sorted(status.lag),
            sum(status.lag.values()),
            round(status.stalled_s, 1),
            status.error,
        )
        for name, status in statuses.items()
    }
    return Health(all(stage.state == "ok" for stage in stages.values()), stages)
