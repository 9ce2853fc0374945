"""The result of one batch of messages."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from enginewatch.models.compiled import Records
from enginewatch.processors.ingest.batch import MessageBatch
from enginewatch.processors.schema.outputs import TREND_POINT, Alert, Score, ValidationFailure


class StageOutputs(NamedTuple):
    """The unrounded results of one segment, indexed by row of `batch`, for use in training."""

    batch: MessageBatch
    trend_rows: Records
    health_rows: Records


@dataclass(slots=True)
class BatchResult:
    """The output of one batch. Each aircraft's scores and alerts are in input order."""

    aircraft: list[str] = field(default_factory=list)  # the batch's aircraft, whose state may have changed
    scores: Sequence[Score] = field(default_factory=list)  # a list, unless `Monitor.returns_arrays`
    alerts: list[Alert] = field(default_factory=list)
    failures: list[ValidationFailure] = field(default_factory=list)
    # Counts of the messages not in `failures`, keyed by outcome, such as "scored" or "repeat".
    counts: Counter[str] = field(default_factory=Counter)
    # The scores of reports, as columns.
    trend_points: Records = field(default_factory=lambda: np.empty(0, TREND_POINT))
    stages: list[StageOutputs] = field(default_factory=list)
    # The index of the message that caused each of `scores` and each of `alerts`.
    score_indexes: NDArray[np.intp] = field(default_factory=lambda: np.empty(0, np.intp))
    alert_indexes: NDArray[np.intp] = field(default_factory=lambda: np.empty(0, np.intp))


def concatenate_results(first: BatchResult, second: BatchResult, first_message_count: int = 0) -> BatchResult:
    """Append `second` to `first`, adding `first_message_count` to the message indexes of `second`."""
    indexes = {name: index for index, name in enumerate(dict.fromkeys(first.aircraft + second.aircraft))}
    later_points = second.trend_points.copy()
    later_points["aircraft"] = np.array([indexes[name] for name in second.aircraft], np.int32)[
        later_points["aircraft"]
    ]
    return BatchResult(
        list(indexes),
        [*first.scores, *second.scores],
        first.alerts + second.alerts,
        first.failures
        + [ValidationFailure(f.index + first_message_count, f.code, f.reason) for f in second.failures],
        first.counts + second.counts,
        np.concatenate((first.trend_points, later_points), dtype=TREND_POINT),
        first.stages + second.stages,
        np.concatenate((first.score_indexes, second.score_indexes + first_message_count)),
        np.concatenate((first.alert_indexes, second.alert_indexes + first_message_count)),
    )
