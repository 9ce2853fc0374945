"""A streaming health monitor for aircraft engines. docs/reference/python.md describes this API."""

# The imports are lazy, because every command imports this package and numba takes seconds to load.
lazy from enginewatch.agent.api import (
    Monitor,
    MonitorResult,
    read_messages,
    replay,
    save_bundles,
    train_bundles,
)
lazy from enginewatch.agent.batch.dataframes import ReplayResult
lazy from enginewatch.errors import UserError
lazy from enginewatch.models.bundle import Bundle
lazy from enginewatch.processors.schema.messages import Engine, Frame, FrameEngine, MaintenanceEvent, Report
lazy from enginewatch.processors.schema.outputs import Alert, Cause, FrameScore, Reject, Score

__all__ = [
    "Alert",
    "Bundle",
    "Cause",
    "Engine",
    "Frame",
    "FrameEngine",
    "FrameScore",
    "MaintenanceEvent",
    "Monitor",
    "MonitorResult",
    "Reject",
    "ReplayResult",
    "Report",
    "Score",
    "UserError",
    "read_messages",
    "replay",
    "save_bundles",
    "train_bundles",
]
