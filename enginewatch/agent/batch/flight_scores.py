"""Reduces the scores of frames to one score for each engine and flight, for `--scores summary`."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from operator import attrgetter

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from enginewatch.agent.batch.sharding import Indexed, Indexes
from enginewatch.agent.report.flights import FlightSplitter, count_samples
from enginewatch.processors.frame_scoring import PER_SAMPLE_FIELDS
from enginewatch.processors.schema.identity import is_engine_change
from enginewatch.processors.schema.outputs import FlightSummary, FrameScore, Health, Score
from enginewatch.processors.score_table import ScoreTable

AVERAGED_FIELDS = ("egt_deviation_c", "fuel_flow_deviation_pct", "n2_deviation_pct")
# Deviations have at most three decimals. As whole thousandths, their sum is the same in any grouping.
STEPS_PER_UNIT = 1000

_get_averaged_arrays = attrgetter(*AVERAGED_FIELDS)


class FlightScore(Struct, gc=False):
    """One engine's frame scores in one flight. Health and margins are those of the last frame."""

    aircraft: str
    time: datetime
    position: int
    serial: str | None
    end_time: datetime
    sample_count: int
    rate_hz: float
    health: Health
    health_basis: str
    model: str | None
    flags: tuple[str, ...]
    egt_margin_c: float | None
    fuel_margin_pct: float | None
    cycles_left: float | None
    mean_egt_deviation_c: float
    mean_fuel_flow_deviation_pct: float
    mean_n2_deviation_pct: float
    snapshots: list[Score]
    flight_summaries: list[FlightSummary]


@dataclass(slots=True)
class _EngineFlight:
    """The totals of one engine's frame scores in one flight."""

    last_score: FrameScore
    start_time: datetime
    end_s: float = -math.inf
    serial: str | None = None
    sample_count: int = 0
    flags: set[str] = field(default_factory=set)
    snapshots: list[Score] = field(default_factory=list)
    summaries: list[FlightSummary] = field(default_factory=list)
    pending_scores: list[FrameScore] = field(default_factory=list)  # not yet in `sums` and `counts`
    sums: np.ndarray = field(default_factory=lambda: np.zeros(len(AVERAGED_FIELDS)))
    counts: np.ndarray = field(default_factory=lambda: np.zeros(len(AVERAGED_FIELDS), int))

    def add_score(self, score: FrameScore) -> None:
        """Add the frame's `score`."""
        sample_count = count_samples(score)
        self.end_s = max(self.end_s, score.time.timestamp() + (sample_count - 1) / score.rate_hz)
        self.last_score, self.serial = score, score.serial or self.serial
        self.sample_count += sample_count
        self.flags.update(score.flags)
        self.snapshots += score.snapshots
        self.summaries += score.flight_summaries or ()
        self.pending_scores.append(score)

    def sum_pending_scores(self) -> None:
        """Move the deviations of `pending_scores` into the totals."""
        if self.pending_scores:
            columns = zip(*map(_get_averaged_arrays, self.pending_scores), strict=True)
            deviations = np.array(list(map(np.concatenate, columns)))
            is_valid = np.isfinite(deviations)
            self.sums += np.rint(deviations * STEPS_PER_UNIT).sum(axis=1, where=is_valid)
            self.counts += is_valid.sum(axis=1)
            self.pending_scores.clear()
            # The arrays are views, which would keep those of the whole batch in memory.
            self.last_score = replace(self.last_score, trace=None, **dict.fromkeys(PER_SAMPLE_FIELDS))

    def build_score(self) -> FlightScore:
        """Return the totals as a score."""
        self.sum_pending_scores()
        last, end_time = self.last_score, datetime.fromtimestamp(self.end_s, UTC)
        egt_c, fuel_flow_pct, n2_pct = (
            round(total / count) / STEPS_PER_UNIT if count else math.nan
            for total, count in zip(self.sums.tolist(), self.counts.tolist(), strict=True)
        )
        return FlightScore(
            last.aircraft, self.start_time, last.position, self.serial, end_time, self.sample_count,
            last.rate_hz, last.health, last.health_basis, last.model,
            tuple(sorted(self.flags)), last.egt_margin_c, last.fuel_margin_pct, last.cycles_left, egt_c,
            fuel_flow_pct, n2_pct, self.snapshots, self.summaries,
        )  # fmt: skip


class FlightSummarizer:
    """Accumulates the latest flight of each aircraft."""

    def __init__(self) -> None:
        self._splitter = FlightSplitter()
        self._engines = defaultdict[str, dict[int, _EngineFlight]](dict)  # keyed by aircraft and position

    def summarize_scores(self, scores: Sequence[Score], indexes: Indexes) -> Indexed[Score | FlightScore]:
        """Return the scores of reports among `scores`, and those of the flights that their frames end."""
        if isinstance(scores, ScoreTable):  # a batch without frames
            return Indexed(scores, indexes)
        rows: list[Score | FlightScore] = []
        row_indexes: list[int] = []
        for score, index in zip(scores, indexes.tolist(), strict=True):
            rows += self._add_score(score) if isinstance(score, FrameScore) else [score]
            row_indexes += [index] * (len(rows) - len(row_indexes))
        for aircraft in {score.aircraft for score in scores} & self._engines.keys():
            for engine in self._engines[aircraft].values():
                engine.sum_pending_scores()
        return Indexed(rows, np.array(row_indexes, np.intp))

    def list_open_flights(self) -> list[FlightScore]:
        """Return the scores of the flights that no later one has ended."""
        return [engine.build_score() for engines in self._engines.values() for engine in engines.values()]

    def _add_score(self, score: FrameScore) -> list[FlightScore]:
        engines, ended_positions = self._engines[score.aircraft], []
        if self._splitter.add_score(score):
            ended_positions = sorted(engines)
        elif score.position in engines and is_engine_change(engines[score.position].serial, score.serial):
            ended_positions = [score.position]
        ended_scores = [engines.pop(position).build_score() for position in ended_positions]
        if score.position not in engines:
            engines[score.position] = _EngineFlight(score, score.time)
        engines[score.position].add_score(score)
        return ended_scores
