"""Holds frames in a temporary file, so that training needs only one flight in memory at a time."""

import pickle
import sqlite3
from collections.abc import Iterator
from compression import zstd
from contextlib import contextmanager

from enginewatch.agent.readers.temporary_database import open_temporary_database
from enginewatch.processors.schema.messages import Frame
from enginewatch.processors.training.flights import group_flights


class FlightSpool:
    """Accepts frames in any order. Each iteration yields the flights, sorted by aircraft and time."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database, self.frame_count = database, 0
        database.execute("CREATE TABLE frames (aircraft, time_s, frame)")
        database.execute("CREATE INDEX frame_order ON frames (aircraft, time_s)")

    def add_frame(self, frame: Frame) -> None:
        """Store `frame`."""
        # Pickle keeps NumPy arrays, and is safe because only this process can open the file.
        row = frame.aircraft, frame.time.timestamp(), zstd.compress(pickle.dumps(frame), level=1)
        self._database.execute("INSERT INTO frames VALUES (?, ?, ?)", row)
        self.frame_count += 1

    def __iter__(self) -> Iterator[list[Frame]]:
        rows = self._database.execute("SELECT frame FROM frames ORDER BY aircraft, time_s, rowid")
        return group_flights(pickle.loads(zstd.decompress(encoded)) for (encoded,) in rows)


@contextmanager
def open_flight_spool() -> Iterator[FlightSpool]:
    """Yield an empty spool, whose file is deleted on exit."""
    with open_temporary_database() as database:
        yield FlightSpool(database)
