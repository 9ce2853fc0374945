"""Divides each aircraft's frame scores into flights."""

import math
from dataclasses import dataclass
from itertools import count

from enginewatch.agent.presentation.flights import MIN_TURNAROUND_S
from enginewatch.processors.flight.state import NEW_FLIGHT_GAP_S
from enginewatch.processors.ingest.sample_arrays import SAMPLE_ARRAY_TYPES
from enginewatch.processors.schema.outputs import FrameScore


@dataclass(slots=True)
class Flight:
    """The period of one flight's frames."""

    number: int  # unique among the flights of one `FlightSplitter`
    aircraft: str
    first_s: float
    last_s: float
    last_airborne_s: float = math.inf
    is_on_ground: bool = False

    def includes(self, aircraft: str, time_s: float) -> bool:
        """Return whether the sample of `aircraft` at `time_s` belongs to this flight."""
        return aircraft == self.aircraft and self.first_s <= time_s <= self.last_s


class FlightSplitter:
    """Tracks the latest flight of each aircraft."""

    def __init__(self) -> None:
        self.latest_flights: dict[str, Flight] = {}
        self._numbers = count()

    def add_score(self, score: FrameScore) -> Flight | None:
        """Extend the flight of `score`. If `score` starts a new one, return the flight that has ended."""
        previous = flight = self.latest_flights.get(score.aircraft)
        if flight is None or _is_new_flight(flight, score):
            time_s = score.time.timestamp()
            flight = Flight(next(self._numbers), score.aircraft, time_s, time_s)
            self.latest_flights[score.aircraft] = flight
        _extend_flight(flight, score)
        return None if flight is previous else previous


def count_samples(score: FrameScore) -> int:
    """Return the length of the arrays of `score`."""
    return len(score.egt_c) if isinstance(score.egt_c, SAMPLE_ARRAY_TYPES) else 1


def _is_new_flight(flight: Flight, score: FrameScore) -> bool:
    time_s = score.time.timestamp()
    is_takeoff = flight.is_on_ground and score.phase != "ground"
    if is_takeoff and time_s > flight.last_airborne_s + MIN_TURNAROUND_S:
        return True
    # An earlier frame that is not late means that the monitor has rewound from a stray date.
    is_rewound = time_s < flight.first_s - NEW_FLIGHT_GAP_S and "late" not in score.flags
    return is_rewound or time_s > flight.last_s + NEW_FLIGHT_GAP_S


def _extend_flight(flight: Flight, score: FrameScore) -> None:
    flight.last_s = max(flight.last_s, score.time.timestamp() + (count_samples(score) - 1) / score.rate_hz)
    if score.phase:
        flight.is_on_ground = score.phase == "ground"
        if not flight.is_on_ground:
            flight.last_airborne_s = flight.last_s
