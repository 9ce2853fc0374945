"""Validation and failure isolation around the monitor, for every caller."""

from collections.abc import Sequence
from operator import attrgetter

import numpy as np

from enginewatch.errors import UserError
from enginewatch.processors.ingest.sample_arrays import Line
from enginewatch.processors.ingest.validation import Intake, ValidationResult
from enginewatch.processors.monitor import Monitor
from enginewatch.processors.results import BatchResult, concatenate_results
from enginewatch.processors.schema.messages import Message
from enginewatch.processors.schema.outputs import ValidationFailure

FAILURE_CODE = "monitor_error"
DEFAULT_UNDO_LOG_BYTES = 12_000_000

type RawBatch = tuple[Sequence[Line], float | Sequence[float], Sequence[str] | None]


class Checkpoint:
    """A copy-on-write checkpoint of a monitor: each aircraft is saved just before its first change."""

    def __init__(self, monitor: Monitor) -> None:
        self._monitor = monitor
        self._states: dict[str, bytes | None] = {}

    def save_aircraft(self, messages: Sequence[Message]) -> None:
        """Save each aircraft of `messages` that is not saved yet. Call this before processing `messages`."""
        if names := list({message.aircraft for message in messages}.difference(self._states)):
            self._states.update(zip(names, self._monitor.save(names), strict=True))

    def roll_back(self) -> None:
        """Restore every saved aircraft."""
        for name, state in self._states.items():
            if state is None:
                self._monitor.remove_aircraft(name)
            else:
                self._monitor.restore(name, state)


class Runner:
    """Rejects a message that makes the monitor raise, and processes the others as if it had never arrived.

    A failed batch is rolled back and bisected, which is valid because results do not depend on batch
    boundaries. Failures are rare, so state is saved only once for each `undo_log_bytes` of input, and that
    input is processed again after a failure. With 0, state is saved for each batch, and the caller may change
    the monitor between batches. With None there is no isolation, and a failure raises.
    """

    def __init__(
        self,
        monitor: Monitor,
        intake: Intake | None = None,
        undo_log_bytes: int | None = DEFAULT_UNDO_LOG_BYTES,
    ) -> None:
        self.monitor = monitor
        self._intake, self._max_log_bytes = intake or Intake(), undo_log_bytes
        self._start_checkpoint()

    def process(
        self,
        raws: Sequence[Line],
        received_s: float | Sequence[float],
        aircraft_names: Sequence[str] | None = None,
    ) -> BatchResult:
        """Validate and process the JSON messages `raws`, received at the Unix times `received_s`.

        `aircraft_names` overrides each message's aircraft. The result's indexes refer to `raws`.
        """
        validated = self._validate_messages(raws, received_s, aircraft_names)
        if self._max_log_bytes is None:
            result = self.monitor.step(validated.messages)
        else:
            result = self._step_with_undo_log(validated.messages, (raws, received_s, aircraft_names))
            if self._log_bytes >= self._max_log_bytes:
                self._start_checkpoint()
        failures = [ValidationFailure(validated.indexes[f.index], f.code, f.reason) for f in result.failures]
        result.failures = sorted(validated.failures + failures, key=attrgetter("index"))
        if len(validated.indexes) < len(raws):
            raw_indexes = np.array(validated.indexes, np.intp)
            result.score_indexes = raw_indexes[result.score_indexes]
            result.alert_indexes = raw_indexes[result.alert_indexes]
        result.counts += validated.counts
        return result

    def process_messages(self, messages: Sequence[Message]) -> BatchResult:
        """Process `messages`, which are already valid."""
        self._start_checkpoint()
        return self.monitor.step(messages) if self._max_log_bytes is None else self._step_isolated(messages)

    def _start_checkpoint(self) -> None:
        self._checkpoint, self._log, self._log_bytes = Checkpoint(self.monitor), list[RawBatch](), 0

    def _validate_messages(
        self, raws: Sequence[Line], received_s: float | Sequence[float], aircraft_names: Sequence[str] | None
    ) -> ValidationResult:
        validated = self._intake.validate(raws, received_s, uses_arrays=self.monitor.returns_arrays)
        if aircraft_names is not None:
            for index, message in zip(validated.indexes, validated.messages, strict=True):
                message.aircraft = aircraft_names[index]
        return validated

    def _step_with_undo_log(self, messages: Sequence[Message], raw_batch: RawBatch) -> BatchResult:
        self._checkpoint.save_aircraft(messages)
        try:
            result = self.monitor.step(messages)
        except Exception:
            self._checkpoint.roll_back()
            for logged in self._log:
                self.monitor.step(self._validate_messages(*logged).messages)
            return self.process_messages(messages)
        self._log.append(raw_batch)
        self._log_bytes += sum(map(len, raw_batch[0]))
        return result

    def _step_isolated(self, messages: Sequence[Message]) -> BatchResult:
        checkpoint = Checkpoint(self.monitor)
        checkpoint.save_aircraft(messages)
        try:
            return self.monitor.step(messages)
        except MemoryError, UserError:
            raise  # these errors are not caused by a single message
        except Exception as error:
            reason = f"The monitor failed on this message: {type(error).__name__}: {error}"
        checkpoint.roll_back()
        if len(messages) == 1:
            return BatchResult(failures=[ValidationFailure(0, FAILURE_CODE, reason)])
        half = len(messages) // 2
        return concatenate_results(
            self._step_isolated(messages[:half]), self._step_isolated(messages[half:]), half
        )
