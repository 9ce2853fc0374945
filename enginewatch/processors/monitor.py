"""The monitor that `run`, `replay`, `demo` and `train` share.

An aircraft's results depend only on its own messages: not on the clock, on other aircraft, or on batch
boundaries.
"""

from collections.abc import Collection, Iterable, Sequence

from enginewatch.processors.frame_scoring import convert_samples_to_lists
from enginewatch.processors.ingest.acars.layouts import Layouts
from enginewatch.processors.ingest.deduplication import FINGERPRINT_BYTES
from enginewatch.processors.pipeline import process_batch
from enginewatch.processors.registry import ModelRegistry
from enginewatch.processors.results import BatchResult
from enginewatch.processors.schema.fleet import Fleet
from enginewatch.processors.schema.messages import Message
from enginewatch.processors.state.engine_status import EngineStatus, read_engine_statuses
from enginewatch.processors.state.store import StateStore


class Monitor:
    def __init__(
        self, registry: ModelRegistry, fleet: Fleet | None = None, layouts: Layouts | None = None
    ) -> None:
        self.registry, self.store = registry, StateStore()
        self._fleet, self._layouts = fleet or Fleet(), layouts or Layouts(())
        self.max_aircraft = registry.settings.max_aircraft  # a worker lowers it to fit its memory
        # If True, the samples of frame scores are NumPy arrays, and scores may be a `ScoreTable`.
        self.returns_arrays = False

    def step(self, messages: Sequence[Message]) -> BatchResult:
        """Process the valid `messages` in order. After an exception the state is undefined: see `Runner`."""
        result = process_batch(
            messages, self.store, self.registry, self._fleet, self._layouts, self.max_aircraft
        )
        if not self.returns_arrays:
            result.scores = list(result.scores)
            convert_samples_to_lists(result.scores)
        return result

    def get_aircraft_names(self) -> Collection[str]:
        """Return the aircraft that have state."""
        return self.store.entries.keys()

    def has_open_alerts(self, aircraft: str) -> bool:
        """Return whether `aircraft` has any open alert."""
        entry = self.store.entries.get(aircraft)
        return entry is not None and bool(entry.state.alerts or entry.state.health_alerts)

    def count_messages(self, aircraft: str) -> int:
        """Return the number of distinct reports and frames of `aircraft`, up to MAX_FINGERPRINT_COUNT."""
        return len(self.store.entries[aircraft].state.fingerprints) // FINGERPRINT_BYTES

    def get_engine_statuses(self, aircraft: Iterable[str]) -> list[EngineStatus]:
        """Return the engine statuses of `aircraft`, skipping names that have no state."""
        return read_engine_statuses(self.store, aircraft, self.registry)

    def save(self, aircraft: Sequence[str]) -> list[bytes | None]:
        """Return the encoded state of each of `aircraft`, or None for an aircraft without state."""
        return self.store.save(aircraft)

    def restore(self, aircraft: str, state: bytes) -> None:
        """Replace the state of `aircraft` with `state`, from `save` of this or an earlier release."""
        self.store.restore(aircraft, state)

    def remove_aircraft(self, aircraft: str) -> None:
        """Delete the state of `aircraft`."""
        self.store.remove_aircraft(aircraft)
