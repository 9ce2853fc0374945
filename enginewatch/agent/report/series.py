"""Every engine's current state and report counts, for the report's ranking and its view by type.

An engine's current state is its last score, in arrival order, that has no `late` flag.
"""

from collections.abc import Iterable, Sequence
from itertools import compress
from operator import attrgetter

import numpy as np
from numpy.typing import NDArray

from enginewatch.agent.report.alert_log import Location
from enginewatch.models.compiled import Record, kernel
from enginewatch.processors.results import BatchResult
from enginewatch.processors.schema.identity import is_engine_change
from enginewatch.processors.schema.messages import MAX_ENGINES
from enginewatch.processors.schema.outputs import CRUISE, PHASES, TAKEOFF, FrameScore, Score
from enginewatch.processors.score_table import ScoreTable

MAX_PENDING_SCORE_COUNT = 40_000  # about 30 MB
LATE_KEY = -1
ENGINE_DTYPE = np.dtype(
    [
        ("aircraft", np.int32),
        ("position", np.int8),
        ("health", np.int8),
        ("phase", np.int8),  # cruise, or take-off until a cruise report has a gas-path deviation
        ("report_count", np.int64),
        ("point_count", np.int64),  # the reports of `phase` that have a gas-path deviation
        ("first_s", np.float64),
        ("last_s", np.float64),
        ("egt_margin_c", np.float64),
        ("egt_trend_c", np.float64),
    ],
    align=True,
)


@kernel
def _update_engines(batch: Record, rows: NDArray[np.int32], engines: Record) -> None:
    for index in range(len(batch)):
        point, engine = batch[index], engines[rows[index]]
        if not point.is_late or engine.report_count == 0:
            engine.first_s, engine.last_s = min(engine.first_s, point.time_s), point.time_s
            engine.health, engine.egt_margin_c = point.health, point.egt_margin_c
        engine.report_count += 1
        if np.isnan(point.deviation[0]) and np.isnan(point.deviation[1]) and np.isnan(point.deviation[2]):
            continue
        if point.phase == CRUISE and engine.phase == TAKEOFF:
            engine.phase, engine.point_count = CRUISE, 0
        if point.phase == engine.phase:
            engine.point_count += 1
            if not point.is_late:
                engine.egt_trend_c = point.trend[0]


def _list_report_scores(scores: Sequence[Score]) -> list[Score]:
    """Return the scores of the reports and the snapshots among `scores`."""
    return [
        each for score in scores for each in (score.snapshots if isinstance(score, FrameScore) else (score,))
    ]


class FleetSeries:
    """The state of each position of each aircraft."""

    def __init__(self) -> None:
        self.aircraft_indexes: dict[str, int] = {}
        self.engine_types: dict[tuple[str, int], str] = {}  # the last given, keyed by aircraft and position
        # Row numbers in `_engines`, or -1, indexed by aircraft index and `position - 1`.
        self._rows = np.full((0, MAX_ENGINES), -1, np.int32)
        self._engines = np.zeros(0, ENGINE_DTYPE)
        self._engine_count = 0
        self._latest_scores: dict[tuple[str, int, str | None], Score] = {}  # the last key is the phase
        # Most scores are soon superseded, so they stay in their tables. Each has a key of engine and phase.
        self._pending_tables: list[tuple[ScoreTable, NDArray[np.int64]]] = []
        self._pending_score_count = 0

    @property
    def engines(self) -> NDArray[np.void]:
        """One `ENGINE_DTYPE` record for each engine position that has reported."""
        return self._engines[: self._engine_count]

    def add_result(self, result: BatchResult) -> None:
        """Apply the reports of `result` to their engines."""
        batch = result.trend_points
        if not len(batch):
            return
        indexes = self.aircraft_indexes
        batch_indexes = np.array([indexes.setdefault(name, len(indexes)) for name in result.aircraft])
        if len(indexes) > len(self._rows):
            self._rows = np.pad(self._rows, ((0, len(indexes)), (0, 0)), constant_values=-1)
        engine_keys = batch_indexes[batch["aircraft"]] * MAX_ENGINES + batch["position"] - 1
        rows = self._rows.take(engine_keys)
        if rows.min() < 0:
            self._register_engines(np.unique(engine_keys[rows < 0]))
            rows = self._rows.take(engine_keys)
        _update_engines(batch, rows, self._engines)
        if not isinstance(table := result.scores, ScoreTable):
            self.apply_pending_scores()
            scores = _list_report_scores(result.scores)
            self._store_latest_scores(score for score in scores if "late" not in score.flags)
            self.engine_types |= {
                (s.aircraft, s.position): s.readings.type for s in scores if s.readings and s.readings.type
            }
            return
        types = list(map(attrgetter("type"), table.columns["readings"]))
        locations = zip(table.columns["aircraft"], table.columns["position"], strict=True)
        self.engine_types.update(compress(zip(locations, types, strict=True), types))
        keys = np.where(batch["is_late"], LATE_KEY, engine_keys * len(PHASES) + batch["phase"])
        self._pending_tables.append((table[:], keys))  # a slice does not retain the scores that were built
        self._pending_score_count += len(table)
        if self._pending_score_count > MAX_PENDING_SCORE_COUNT:
            self.apply_pending_scores()

    def apply_pending_scores(self) -> None:
        """Build the latest scores from the retained tables. Call this after the last `add_result`."""
        if not self._pending_tables:
            return
        keys = np.concatenate([keys for _, keys in self._pending_tables])
        is_latest = np.zeros(len(keys), np.bool_)
        is_latest[len(keys) - 1 - np.unique(keys[::-1], return_index=True)[1]] = True
        is_latest &= keys != LATE_KEY
        for table, _ in self._pending_tables:
            indexes, is_latest = np.flatnonzero(is_latest[: len(table)]), is_latest[len(table) :]
            self._store_latest_scores(table[indexes])
        self._pending_tables, self._pending_score_count = [], 0

    def _store_latest_scores(self, scores: Iterable[Score]) -> None:
        self._latest_scores |= {(score.aircraft, score.position, score.phase): score for score in scores}

    @classmethod
    def merge(cls, parts: Sequence[FleetSeries]) -> FleetSeries:
        """Return the union of `parts`, which share no aircraft. Sorting hides how they were divided."""
        merged = cls()
        names = sorted(name for part in parts for name in part.aircraft_indexes)
        merged.aircraft_indexes = {name: index for index, name in enumerate(names)}
        tables = []
        for part in parts:
            new_indexes = np.array(
                [merged.aircraft_indexes[name] for name in part.aircraft_indexes], np.int32
            )
            tables.append(table := part.engines.copy())
            table["aircraft"] = new_indexes[table["aircraft"]]
            merged.engine_types |= part.engine_types
            merged._latest_scores |= part._latest_scores
        engines = np.concatenate(tables, dtype=ENGINE_DTYPE)
        engine_keys = engines["aircraft"] * MAX_ENGINES + engines["position"] - 1
        merged._engines, merged._engine_count = engines[engine_keys.argsort()], len(engines)
        merged._rows = np.full((len(names), MAX_ENGINES), -1, np.int32)
        merged._rows.put(np.sort(engine_keys), np.arange(len(engines)))
        return merged

    def get_serials(self, since_s: float) -> dict[Location, str]:
        """Return the latest serial of each aircraft and position that has reported one from `since_s` on."""
        scores = sorted(self._latest_scores.values(), key=lambda score: score.time)
        return {
            (s.aircraft, s.position): s.serial for s in scores if s.serial and s.time.timestamp() >= since_s
        }

    def get_rows(self, aircraft: str) -> dict[int, int]:
        """Return the row in `engines` of each position of `aircraft`."""
        index = self.aircraft_indexes.get(aircraft)
        rows = [] if index is None else self._rows[index].tolist()
        return {position: row for position, row in enumerate(rows, 1) if row >= 0}

    def list_latest_scores(self, aircraft: str, position: int) -> list[Score]:
        """Return the latest score in each phase of the engine at `position` of `aircraft`, newest first."""
        found = (self._latest_scores.get((aircraft, position, phase)) for phase in PHASES)
        scores = sorted(filter(None, found), key=lambda score: score.time, reverse=True)
        return [score for score in scores if not is_engine_change(score.serial, scores[0].serial)]

    def _register_engines(self, engine_keys: NDArray[np.int64]) -> None:
        first_row, engine_count = self._engine_count, self._engine_count + len(engine_keys)
        if engine_count > len(self._engines):
            self._engines = np.concatenate(
                [self.engines, np.zeros(engine_count, ENGINE_DTYPE)], dtype=ENGINE_DTYPE
            )
        self._rows.put(engine_keys, np.arange(first_row, engine_count))
        engines = self._engines[first_row:engine_count]
        engines["aircraft"], engines["position"] = engine_keys // MAX_ENGINES, engine_keys % MAX_ENGINES + 1
        engines["phase"], engines["egt_trend_c"], engines["first_s"] = TAKEOFF, np.nan, np.inf
        self._engine_count = engine_count
