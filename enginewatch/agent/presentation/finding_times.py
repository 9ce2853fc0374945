"""When each finding of an alert was last raised or revised.

A line's own time may be that of another event, such as a related finding that cleared, or a reinstallation.
"""

from collections.abc import Sequence

from enginewatch.processors.schema.outputs import Alert


def list_finding_times_s(line: Alert, stored_times_s: Sequence[float]) -> Sequence[float]:
    """Return `stored_times_s`, or the times in `line` if none were stored. A plain line is one finding."""
    return stored_times_s or [each.time.timestamp() for each in line.findings or (line,)]


def update_finding_times_s(previous: Alert, previous_times_s: Sequence[float], line: Alert) -> list[float]:
    """Return the time of each finding of the firing `line`, which follows the firing line `previous`."""
    times_s = list_finding_times_s(previous, previous_times_s)
    time_by_revision = dict(zip(_list_revisions(previous), times_s, strict=False))
    return [time_by_revision.get(each, line.time.timestamp()) for each in _list_revisions(line)]


def _list_revisions(line: Alert) -> list[tuple[object, ...]]:
    return [(each.summary, each.severity, line.count) for each in line.findings or (line,)]
