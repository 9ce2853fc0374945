"""Measures an aircraft's flight time from the phases and times of its reports."""

import math

from msgspec import Struct

from enginewatch.processors.schema.messages import Phase

HOUR_S = 3600.0
SAME_TAKEOFF_S = 900.0  # a snapshot and a report may describe the same take-off
MAX_FLIGHT_S = 18 * HOUR_S
MAX_GAP_WITHOUT_TAKEOFF_S = 1.25 * HOUR_S  # hourly reports are one flight; a longer gap may hide a turnaround


class FlightClock(Struct, array_like=True, gc=False):
    """The difference in `hours` between two moments is valid only if `gap_count` is equal at both."""

    hours: float = 0.0
    gap_count: int = 0  # the intervals whose flight time is unknown
    time_s: float = -math.inf
    phase: Phase = "ground"
    takeoff_s: float = -math.inf  # of the current flight, if it was reported

    def advance(self, time_s: float, phase: Phase) -> None:
        """Add a report of `phase` at `time_s`. A flight lasts from its take-off to its last report."""
        elapsed_s, has_landed = time_s - self.time_s, self.phase in ("descent", "ground")
        if elapsed_s < 0:
            return
        is_same_flight = elapsed_s <= MAX_GAP_WITHOUT_TAKEOFF_S or (
            time_s - self.takeoff_s <= MAX_FLIGHT_S and not has_landed
        )
        if phase == "takeoff" and time_s - self.takeoff_s > SAME_TAKEOFF_S:
            self.gap_count += not has_landed
            self.takeoff_s = time_s
        elif self.phase != "ground" and is_same_flight:
            self.hours += elapsed_s / HOUR_S
        elif not (has_landed and phase == "ground"):
            self.gap_count += 1
            self.takeoff_s = -math.inf
        self.time_s, self.phase = time_s, phase
