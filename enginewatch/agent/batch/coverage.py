"""Counts each engine's input messages, and the subset of them that the monitor can score."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from time import time
from typing import cast

import numpy as np

from enginewatch.models.physics.gas_path import TRENDED_NAMES
from enginewatch.processors.ingest.validation import Intake
from enginewatch.processors.monitor import Monitor
from enginewatch.processors.runner import Runner
from enginewatch.processors.schema.channels import CHANNEL_NAMES, REPORT_CHANNEL_NAMES, SENSOR_CHANNEL_COUNT
from enginewatch.processors.schema.identity import is_engine_change
from enginewatch.processors.schema.messages import Engine, Frame, FrameEngine, Report
from enginewatch.processors.schema.outputs import FrameScore, Score

UNREAD_NAMES = ("throttle_deg",)  # no stage reads these
SHAFT_SPEEDS = ("n1_pct", "n2_pct", "n3_pct")  # a snapshot needs one
# The readings of a frame that are trended in its snapshots, and the power settings.
SNAPSHOT_NAMES = tuple(dict.fromkeys((*TRENDED_NAMES, *REPORT_CHANNEL_NAMES[len(CHANNEL_NAMES) :])))
# The readings that can stand in for each of the usual ones.
SUBSTITUTES = {
    "egt_c": ("oem_egt_deviation_c", "oem_egt_margin_c"),
    "fuel_flow_kg_h": ("oem_fuel_flow_deviation_pct",),
    "n2_pct": ("oem_n2_deviation_pct",),
    "n1_pct": ("epr", "torque_pct", "torque_ft_lb", "torque_psi", "oem_egt_deviation_c", "oem_egt_margin_c"),
    "vibration": ("core_vibration",),
}
AIR_DATA_SUBSTITUTES = {"altitude_ft": (), "mach": ("ias_kt",), "tat_c": ("oat_c",)}
FRAME = "frame"  # the key of frames in counters whose other keys are phases


@dataclass(slots=True)
class EngineCoverage:
    """The data of one engine at one position."""

    aircraft: str
    position: int
    serial: str | None
    first_time: datetime
    last_time: datetime
    type: str | None = None
    rating: str | None = None
    message_counts: Counter[str] = field(default_factory=Counter)  # message counts, keyed by phase or `FRAME`
    # The subset of `message_counts` that had a trained baseline.
    baseline_counts: Counter[str] = field(default_factory=Counter)
    # The counts of each flag in the engine's report scores.
    flag_counts: Counter[str] = field(default_factory=Counter)
    missing_channels: set[str] = field(default_factory=lambda: set(CHANNEL_NAMES[:SENSOR_CHANNEL_COUNT]))
    missing_air_data: set[str] = field(default_factory=lambda: set(AIR_DATA_SUBSTITUTES))
    # The counts of messages in which a reading was not trended, keyed by its field name and the reason.
    unwatched_counts: Counter[tuple[str, str]] = field(default_factory=Counter)
    last_takeoff: tuple[Report, Engine] | None = None
    margin_score: Score | None = None  # the last score with a `margin_basis`


class CoverageReport:
    """Accumulates the coverage of the messages that it passes to `monitor`."""

    def __init__(self, monitor: Monitor) -> None:
        self.registry = monitor.registry
        self.acars_outcomes = defaultdict[str, Counter[str]](Counter)  # Outcome counts, keyed by aircraft.
        # Counts of valid messages that the monitor rejected, keyed by reject code.
        self.failure_counts = Counter[str]()
        self._intake = Intake()
        self._runner = Runner(monitor, self._intake)
        self._engines_by_position = defaultdict[tuple[str, int], list[EngineCoverage]](list)

    def record_acars_outcome(self, aircraft: str, outcome: str) -> None:
        """Count the decoding `outcome` of one ACARS block of `aircraft`."""
        if aircraft in self.acars_outcomes or len(self.acars_outcomes) < self.registry.settings.max_aircraft:
            self.acars_outcomes[aircraft][outcome] += 1

    def add_messages(self, lines: list[bytes]) -> None:
        """Monitor `lines`, which are valid JSON reports, frames and maintenance events."""
        messages = self._intake.validate(lines, time()).messages
        if not messages:
            return
        result = self._runner.process_messages(messages)
        self.failure_counts.update(failure.code for failure in result.failures)
        failed_indexes = {failure.index for failure in result.failures}
        for index, message in enumerate(messages):
            if index not in failed_indexes and isinstance(message, Report | Frame):
                for engine in message.engines:
                    self._record_readings(message, engine)
        for score in result.scores:
            self._record_score(score)

    def list_positions(self) -> list[list[EngineCoverage]]:
        """Return the engines of each position, ordered by the time of their last message."""
        return [
            sorted(engines, key=lambda coverage: coverage.last_time)
            for _, engines in sorted(self._engines_by_position.items())
        ]

    def _resolve_engine(
        self, aircraft: str, position: int, serial: str | None, message_time: datetime
    ) -> EngineCoverage:
        engines = self._engines_by_position[aircraft, position]
        for coverage in reversed(engines):
            if not is_engine_change(coverage.serial, serial):
                coverage.serial = coverage.serial or serial
                return coverage
        engines.append(EngineCoverage(aircraft, position, serial, message_time, message_time))
        return engines[-1]

    def _record_readings(self, message: Report | Frame, engine: Engine | FrameEngine) -> None:
        coverage = self._resolve_engine(message.aircraft, engine.position, engine.serial, message.time)
        coverage.first_time = min(coverage.first_time, message.time)
        coverage.last_time = max(coverage.last_time, message.time)
        coverage.type, coverage.rating = engine.type or coverage.type, engine.rating or coverage.rating
        coverage.message_counts[message.phase if isinstance(message, Report) else FRAME] += 1
        if coverage.missing_channels:
            coverage.missing_channels = _find_missing(coverage.missing_channels, engine, SUBSTITUTES)
        if coverage.missing_air_data:
            coverage.missing_air_data = _find_missing(
                coverage.missing_air_data, message, AIR_DATA_SUBSTITUTES
            )
        for name in UNREAD_NAMES:
            if not _is_missing(getattr(engine, name)):
                coverage.unwatched_counts[name, "not_monitored"] += 1
        if isinstance(message, Frame) and all(_is_missing(getattr(engine, name)) for name in SHAFT_SPEEDS):
            coverage.unwatched_counts.update(
                (name, "frame_without_speed")
                for name in SNAPSHOT_NAMES
                if not _is_missing(getattr(engine, name))
            )
        is_takeoff = message.phase == "takeoff" and isinstance(message, Report)
        if is_takeoff and (coverage.last_takeoff is None or coverage.last_takeoff[0].time < message.time):
            coverage.last_takeoff = cast(tuple[Report, Engine], (message, engine))

    def _record_score(self, score: Score) -> None:
        for snapshot in score.snapshots if isinstance(score, FrameScore) else ():
            coverage = self._resolve_engine(score.aircraft, score.position, score.serial, score.time)
            coverage.unwatched_counts.update((snapshot.unwatched or {}).items())
        if score.phase and isinstance(score.egt_baseline_c, float) and not isinstance(score.egt_c, list):
            coverage = self._resolve_engine(score.aircraft, score.position, score.serial, score.time)
            coverage.baseline_counts[score.phase] += "no_baseline" not in score.flags
            if score.unwatched:
                coverage.unwatched_counts.update(score.unwatched.items())
            for flag in score.flags:
                coverage.flag_counts[flag] += 1
            if score.margin_basis:
                coverage.margin_score = score
        elif isinstance(score.egt_baseline_c, list):
            coverage = self._resolve_engine(score.aircraft, score.position, score.serial, score.time)
            coverage.baseline_counts[FRAME] += not np.isnan(np.array(score.egt_baseline_c, float)).all()


def _find_missing(names: set[str], part: object, substitutes: Mapping[str, tuple[str, ...]]) -> set[str]:
    """Return those of `names` for which `part` has no value, and none of their `substitutes`."""
    missing = set()
    for name in names:
        for each in (name, *substitutes.get(name, ())):
            if not _is_missing(getattr(part, each)):
                break
        else:
            missing.add(name)
    return missing


def _is_missing(value: object) -> bool:
    return value is None or (isinstance(value, list) and value.count(None) == len(value))
