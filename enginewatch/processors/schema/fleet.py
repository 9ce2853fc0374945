"""The fleet file: aircraft names, engine types, ratings and maintenance records that messages lack."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from datetime import date, datetime
from typing import Annotated

from msgspec import Meta, Struct

from enginewatch.errors import UserError
from enginewatch.processors.schema.identity import is_about_engine, normalize_registration, normalize_serial
from enginewatch.processors.schema.messages import (
    AwareDatetime,
    Frame,
    Label,
    Position,
    Registration,
    Report,
    WorkKind,
)
from enginewatch.processors.schema.units import DAY_S


class FleetEngine(Struct, frozen=True, forbid_unknown_fields=True):
    """An engine in the fleet file. It is matched by `serial` if that is set, otherwise by `position`."""

    position: Position | None = None
    serial: Label | None = None
    type: Label | None = None
    rating: Label | None = None
    reference_margin_c: Annotated[float, Meta(ge=-100, le=400)] | None = None
    cycles: Annotated[float, Meta(ge=0, le=1e6)] | None = None
    cycles_on: date | None = None  # the date of the `cycles` count
    life_limit_cycles: Annotated[float, Meta(gt=0, le=1e6)] | None = None  # in cycles since new
    life_limit_date: date | None = None

    def __post_init__(self) -> None:
        if self.position is None and self.serial is None:
            raise ValueError("An engine needs a `position` or a `serial`")


class FleetAircraft(Struct, frozen=True, forbid_unknown_fields=True):
    aliases: tuple[Registration, ...] = ()
    operator: Label | None = None
    aircraft_type: Label | None = None
    engine_type: Label | None = None
    rating: Label | None = None
    cycles_per_day: Annotated[float, Meta(gt=0, le=50)] | None = None
    engines: tuple[FleetEngine, ...] = ()


class FleetEvent(Struct, frozen=True, forbid_unknown_fields=True):
    """Maintenance on one engine, or on all of an aircraft's engines if `position` and `serial` are None."""

    kind: WorkKind
    time: AwareDatetime
    aircraft: Registration | None = None
    position: Position | None = None
    serial: Label | None = None
    note: str | None = None
    all_day: bool = False  # only the date is known, and `time` is that day's start

    def __post_init__(self) -> None:
        if self.aircraft is None and self.serial is None:
            raise ValueError("An event needs an `aircraft` or a `serial`")

    def applies_to(self, position: int, serial: str | None) -> bool:
        """Return whether this event applies to the engine with `serial` at `position`."""
        return is_about_engine(self.position, self.serial, position, serial)


class Fleet:
    """The fleet file's contents. An empty fleet is falsy."""

    def __init__(
        self, aircraft: Mapping[str, FleetAircraft] | None = None, events: Iterable[FleetEvent] = ()
    ) -> None:
        self.aircraft = dict(aircraft or {})
        self._names: dict[str, str] = {}
        self._by_serial: dict[str, FleetEngine] = {}
        for name, entry in self.aircraft.items():
            for alias in (name, *entry.aliases):
                if (other := self._names.setdefault(normalize_registration(alias), name)) != name:
                    raise UserError(f"{alias} is an alias of both {other} and {name}")
            for engine in entry.engines:
                if (
                    engine.serial
                    and self._by_serial.setdefault(normalize_serial(engine.serial), engine) is not engine
                ):
                    raise UserError(f"Engine {engine.serial} is listed twice")
        self._aircraft_events = defaultdict[str, list[FleetEvent]](list)
        self._serial_events = defaultdict[str, list[FleetEvent]](list)
        for event in events:
            if event.aircraft:
                name = self._names.setdefault(normalize_registration(event.aircraft), event.aircraft)
                self._aircraft_events[name].append(event)
            else:
                self._serial_events[normalize_serial(event.serial)].append(event)

    def __bool__(self) -> bool:
        return bool(self._names or self._serial_events)

    def resolve_name(self, registration: str) -> str:
        """Return the fleet file's name for `registration`, or `registration` if it is not listed."""
        if registration in self.aircraft:
            return registration
        return self._names.get(normalize_registration(registration), registration)

    def get_operator(self, aircraft: str) -> str | None:
        """Return the operator of `aircraft`, if it is listed."""
        entry = self.aircraft.get(aircraft)
        return entry.operator if entry else None

    def find_engine(self, aircraft: str, position: int, serial: str | None) -> FleetEngine | None:
        """Return the entry for `serial`, or else for `position` on `aircraft` unless the serials conflict."""
        if serial and (listed := self._by_serial.get(normalize_serial(serial))):
            return listed
        entry = self.aircraft.get(aircraft)
        for engine in entry.engines if entry else ():
            if engine.position == position and not (serial and engine.serial):
                return engine
        return None

    def estimate_cycles(
        self, aircraft: str, position: int, serial: str | None, time: datetime
    ) -> float | None:
        """Return the engine's recorded cycles, extrapolated to `time` if `aircraft` has `cycles_per_day`."""
        engine, entry = self.find_engine(aircraft, position, serial), self.aircraft.get(aircraft)
        if engine is None or engine.cycles is None:
            return None
        if engine.cycles_on is None or entry is None or entry.cycles_per_day is None:
            return engine.cycles
        return max(0.0, engine.cycles + entry.cycles_per_day * (time.date() - engine.cycles_on).days)

    def fill_engine_types[Readings: Report | Frame](self, message: Readings) -> Readings:
        """Overwrite the types and ratings in `message` with the fleet file's, and return it."""
        entry = self.aircraft.get(message.aircraft, UNLISTED_AIRCRAFT)
        message.aircraft_type = entry.aircraft_type or message.aircraft_type
        for engine in message.engines:
            listed = self.find_engine(message.aircraft, engine.position, engine.serial)
            engine.type = (listed and listed.type) or entry.engine_type or engine.type
            engine.rating = (listed and listed.rating) or entry.rating or engine.rating
        return message

    def has_events(self, aircraft: str, serial: str | None) -> bool:
        """Return whether any event names `aircraft` or `serial`."""
        return aircraft in self._aircraft_events or normalize_serial(serial) in self._serial_events

    def find_events(
        self, aircraft: str, position: int, serial: str | None, after_s: float, until_s: float
    ) -> list[FleetEvent]:
        """Return the engine's events in (`after_s`, `until_s`], oldest first; all-day events span a day."""
        of_serial = self._serial_events.get(normalize_serial(serial), ()) if serial else ()
        events = [
            event
            for event in (*self._aircraft_events.get(aircraft, ()), *of_serial)
            if event.applies_to(position, serial)
            and after_s - DAY_S * event.all_day < event.time.timestamp() <= until_s
        ]
        return sorted(events, key=lambda event: event.time)


UNLISTED_AIRCRAFT = FleetAircraft()
