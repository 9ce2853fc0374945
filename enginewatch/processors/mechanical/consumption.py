"""The oil consumption stage: applies quantity readings and uplifts in message order, and tests the rates."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

import msgspec
import numpy as np
from numpy.typing import NDArray

from enginewatch.models.compiled import Floats
from enginewatch.processors.ingest.aircraft import REMOVED, AircraftState
from enginewatch.processors.ingest.batch import MessageBatch
from enginewatch.processors.ingest.deduplication import Ordering
from enginewatch.processors.ingest.installations import Installations
from enginewatch.processors.ingest.maintenance import get_event_id
from enginewatch.processors.mechanical import oil_accounts
from enginewatch.processors.mechanical.consumption_rates import OilUse, assess_consumption
from enginewatch.processors.mechanical.flight_clock import FlightClock
from enginewatch.processors.mechanical.oil_accounts import UPLIFTS, Account, EngineOil, OilState, Uplift
from enginewatch.processors.schema.channels import ENGINE_CHANNELS, OIL_QUANTITY
from enginewatch.processors.schema.events import (
    ChannelReading,
    Event,
    EventSequence,
    EventType,
    OilConsumption,
)
from enginewatch.processors.schema.messages import Frame, MaintenanceEvent, Report
from enginewatch.processors.schema.outputs import FlightSummary

SUBJECT = "oil_consumption_qt_h"
RECOVERY_COUNT = 3

_decode = msgspec.msgpack.Decoder(OilState).decode
_encode = msgspec.msgpack.Encoder().encode

type Finding = tuple[EventType, OilConsumption | ChannelReading]


@dataclass(slots=True)
class ConsumptionResult:
    rates_qt_h: Floats  # the rolling and the latest rate of each row, or NaN
    events: list[Event] = field(default_factory=list)


def list_landings(
    batch: MessageBatch, frame_of_row: NDArray[np.intp], summaries: Mapping[int, Sequence[FlightSummary]]
) -> dict[int, list[datetime]]:
    """Return the times of `summaries`, which are keyed by frame row, by the message index of their frame."""
    return {
        batch.message_of_frame[frame_of_row[row]]: [summary.time for summary in flights]
        for row, flights in summaries.items()
    }


def update_oil_consumption(
    batch: MessageBatch, ordering: Ordering, installations: Installations,
    landings: Mapping[int, Sequence[datetime]], get_limit_qt_h: Callable[[str | None], float],
) -> ConsumptionResult:  # fmt: skip
    """Apply the oil quantities and uplifts of `batch` to its aircraft.

    `landings` has the ends of recorded flights, keyed by the message index of their frame. `get_limit_qt_h`
    returns the limit of an engine type, or NaN.
    """
    columns = batch.columns
    result = ConsumptionResult(np.full((len(columns.rows), 2), np.nan))
    quantities_qt = columns.rows["readings"][:, OIL_QUANTITY]
    # A quantity of zero in a report is a gauge or a feed without a reading.
    measured_reports = np.unique(columns.report_of_row[quantities_qt > 0]).tolist()
    starts = {
        batch.message_of_report[index] for index in measured_reports
    } | installations.engines_at_uplift.keys()
    if not (starts or any(entry.state.oil for entry in batch.entries)):
        return result

    first_rows = columns.reports["first_row"].tolist()
    stage = _Stage(batch, installations, get_limit_qt_h, result, first_rows, quantities_qt.tolist())
    report_indexes = dict(zip(batch.message_of_report, range(len(batch.reports)), strict=True))
    states: dict[int, tuple[AircraftState, OilState]] = {}
    pending_landings_s: list[float] = []
    for index, (message, entry) in enumerate(zip(batch.messages, batch.entries, strict=True)):
        if type(message) is Frame:
            pending_landings_s = [time.timestamp() for time in landings.get(index, ())]
        if entry.slot not in states and (entry.state.oil or index in starts):
            saved = entry.state.oil
            states[entry.slot] = entry.state, _decode(saved) if saved else OilState(FlightClock())
        if entry.slot not in states:
            pending_landings_s = pending_landings_s if index + 1 in batch.snapshots else []
            continue
        state = states[entry.slot][1]
        if index not in ordering.repeats and index not in ordering.late:
            if type(message) is Report:
                stage.apply_report(state, report_indexes[index])
            elif type(message) is MaintenanceEvent:
                stage.apply_maintenance(state, message, index)
        # A frame's snapshots follow it, and may be earlier or later than a landing in it.
        next_s = batch.messages[index + 1].time.timestamp() if index + 1 in batch.snapshots else math.inf
        while pending_landings_s and pending_landings_s[0] < next_s:
            state.clock.advance(pending_landings_s.pop(0), "ground")
    for aircraft, state in states.values():
        aircraft.oil = _encode(state)
    return result


@dataclass(slots=True)
class _Stage:
    batch: MessageBatch
    installations: Installations
    get_limit_qt_h: Callable[[str | None], float]
    result: ConsumptionResult
    first_rows: list[int]  # indexed by report
    quantities_qt: list[float]  # indexed by row

    def apply_report(self, state: OilState, report_index: int) -> None:
        report, index = self.batch.reports[report_index], self.batch.message_of_report[report_index]
        time_s, first_row = report.time.timestamp(), self.first_rows[report_index]
        state.clock.advance(time_s, report.phase)
        for row, readings in enumerate(report.engines, first_row):
            installation = self.installations.by_row[row]
            if installation.number == REMOVED:
                continue
            engine = _get_engine(state, readings.position, installation.number)
            engine.counter_h = math.nan if readings.hours is None else readings.hours
            quantity_qt = self.quantities_qt[row]
            if quantity_qt > 0 or report.phase in engine.accounts:
                for finding in self._apply_quantity(state, engine, report, quantity_qt, installation.type):
                    self._add_event(finding, index, readings.position, installation.serial, report.phase)
            self.result.rates_qt_h[row] = engine.get_rates_qt_h(time_s)

    def _apply_quantity(
        self, state: OilState, engine: EngineOil, report: Report, quantity_qt: float, type_name: str | None
    ) -> Iterator[Finding | None]:
        account, time_s = engine.accounts.setdefault(report.phase, Account()), report.time.timestamp()
        if oil_accounts.count_report(account, time_s, quantity_qt > 0):
            details = ChannelReading(
                ENGINE_CHANNELS[OIL_QUANTITY], quantity_qt, report_count=account.missing_count
            )
            yield EventType.READING_STOPPED if account.is_stopped else EventType.SENSOR_RECOVERED, details
        moment = oil_accounts.make_moment(time_s, engine, state.clock)
        if quantity_qt > 0 and oil_accounts.add_quantity(engine, account, moment, quantity_qt):
            yield _assess_account(account, account.uses, time_s, self.get_limit_qt_h(type_name))

    def apply_maintenance(self, state: OilState, event: MaintenanceEvent, index: int) -> None:
        time_s = event.time.timestamp()
        for position, installation in enumerate(self.installations.engines_at_uplift.get(index, ()), 1):
            serial, type_name = (
                (installation.serial, installation.type) if installation else (event.serial, None)
            )
            if event.voids:
                engine = state.engines.get(position)
                if not (engine and any(uplift.event_id == event.voids for uplift in engine.uplifts)):
                    continue
                engine.uplifts = [uplift for uplift in engine.uplifts if uplift.event_id != event.voids]
            elif (
                event.applies_to(position, serial) and time_s >= installation.since_s
                if installation
                else event.position == position
            ):
                engine = _get_engine(state, position, installation.number if installation else 0)
                moment = oil_accounts.make_moment(time_s, engine, state.clock)
                uplift = Uplift(get_event_id(event), moment, event.quantity_qt or 0.0, event.flight_hours)
                oil_accounts.add_uplift(engine, uplift)
            else:
                continue
            account = engine.accounts.setdefault(UPLIFTS, Account())
            if event.voids:  # the rates, and an alert, may have rested on the voided uplift alone
                account.recovery_count, account.rated_s = min(account.recovery_count, 1), -math.inf
            uses = oil_accounts.list_uplift_uses(engine.uplifts)
            finding = _assess_account(account, uses, time_s, self.get_limit_qt_h(type_name))
            self._add_event(finding, index, position, serial, UPLIFTS)

    def _add_event(
        self, finding: Finding | None, index: int, position: int, serial: str | None, source: str
    ) -> None:
        if finding:
            message, (event_type, details) = self.batch.messages[index], finding
            subject = details.channel.name if isinstance(details, ChannelReading) else SUBJECT
            self.result.events.append(
                Event(
                    event_type, index, EventSequence.MECHANICAL, message.aircraft, message.time, position,
                    serial, details, subject, source,
                )
            )  # fmt: skip


def _get_engine(state: OilState, position: int, installation: int) -> EngineOil:
    """Return the state of the engine at `position`, which is reset if `installation` has changed."""
    engine = state.engines.get(position)
    if engine is None or engine.installation not in (0, installation):
        engine = state.engines[position] = EngineOil(installation)
    engine.installation = installation
    return engine


def _assess_account(
    account: Account, uses: Sequence[OilUse], time_s: float, limit_qt_h: float
) -> Finding | None:
    """Update the rates and the alert state of `account` from `uses`. Return the finding, if any."""
    assessment = assess_consumption(uses, limit_qt_h)
    if not math.isnan(assessment.latest_qt_h):
        account.rates_qt_h = assessment.rolling_qt_h, assessment.latest_qt_h
        account.rated_s = max(account.rated_s, time_s)
    if assessment.event_type is not EventType.OIL_CONSUMPTION_RECOVERED:
        account.recovery_count = RECOVERY_COUNT
    elif account.recovery_count != 1:
        account.recovery_count = max(account.recovery_count - 1, 0)
        return None
    else:
        account.recovery_count = 0
    return assessment.event_type, assessment.details


def read_consumption_qt_h(aircraft: AircraftState, position: int) -> float:
    """Return the rolling oil consumption of the engine at `position` of `aircraft`, or NaN."""
    engine = _decode(aircraft.oil).engines.get(position) if aircraft.oil else None
    installation = aircraft.engines[position - 1]
    if engine and installation and engine.installation in (0, installation.number):
        return engine.get_rates_qt_h(aircraft.latest_s)[0]
    return math.nan


def rewind_oil_consumption(aircraft: AircraftState, valid_s: float) -> None:
    """Discard the open intervals of `aircraft` that start after `valid_s`, and restart its flight clock."""
    if not aircraft.oil:
        return
    state = _decode(aircraft.oil)
    state.clock = FlightClock(gap_count=state.clock.gap_count + 1)
    for engine in state.engines.values():
        for account in engine.accounts.values():
            account.rated_s, account.report_s = min(account.rated_s, valid_s), min(account.report_s, valid_s)
            if account.moment and account.moment.time_s > valid_s:
                account.moment = None
    aircraft.oil = _encode(state)
