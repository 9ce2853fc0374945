"""The recent moments at which each aircraft's alerts opened, recurred or escalated."""

from array import array
from collections import defaultdict

from enginewatch.processors.schema.outputs import SEVERITY_RANK, Alert

MAX_MARKERS_PER_AIRCRAFT = 128
NO_ALERT_RANK = -1


class AlertMarkers:
    """The time and severity rank of each aircraft's latest `MAX_MARKERS_PER_AIRCRAFT` markers."""

    def __init__(self) -> None:
        self._peaks: dict[str, tuple[int, int]] = {}  # each firing alert's highest rank and count, by id
        # Each array interleaves times and ranks, using a sixth of the memory of tuples.
        self._markers: defaultdict[str, array[float]] = defaultdict(lambda: array("d"))

    def add_line(self, line: Alert) -> None:
        """Add a marker if `line` opens an alert, or raises its peak severity or its occurrence count."""
        if line.state != "firing" or line.kind == "maintenance":
            self._peaks.pop(line.id, None)
            return
        rank, count = SEVERITY_RANK[line.severity], line.count or 1
        peak_rank, peak_count = self._peaks.get(line.id, (NO_ALERT_RANK, 0))
        self._peaks[line.id] = max(rank, peak_rank), max(count, peak_count)
        if rank > peak_rank or count > peak_count:
            packed = self._markers[line.aircraft]
            packed.extend((line.time.timestamp(), rank))
            del packed[: -2 * MAX_MARKERS_PER_AIRCRAFT]

    def find_highest_rank(self, aircraft: str, first_s: float, last_s: float) -> int:
        """Return the highest severity rank of the markers of `aircraft` from `first_s` to `last_s`."""
        packed = self._markers.get(aircraft, ())
        pairs = zip(packed[::2], packed[1::2], strict=True)
        ranks = (int(rank) for time_s, rank in pairs if first_s <= time_s <= last_s)
        return max(ranks, default=NO_ALERT_RANK)
