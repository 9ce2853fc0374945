"""Input messages: reports, frames of continuous data, ACARS blocks and maintenance events.

The field names of `Report`, `Frame` and `MaintenanceEvent` are the public contract
(docs/reference/messages.md).
"""

from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import astuple

from enginewatch.processors.schema.identity import is_about_engine

MAX_ENGINES = 4
AIRFRAME_ANTI_ICE_LEVEL = 2  # the value of `anti_ice` from which wing or tail anti-ice is on

Phase = Literal["takeoff", "climb", "cruise", "descent", "ground"]
Label = Annotated[str, Meta(max_length=64)]
Registration = Annotated[str, Meta(min_length=1, max_length=64)]
Position = Annotated[int, Meta(ge=1, le=MAX_ENGINES)]
AwareDatetime = Annotated[datetime, Meta(tz=True)]
SwitchValue = bool | float | Label
Samples = list[float | None]
EngineSwitch = list[bool | float | None] | bool | float  # a single value applies to the whole frame


class EngineIdentity(Struct, gc=False, omit_defaults=True):
    position: Position
    serial: Label | None = None
    type: Label | None = None
    rating: Label | None = None


class Engine(EngineIdentity, gc=False):
    """One engine's readings at one moment."""

    n1_pct: float | None = None
    n2_pct: float | None = None
    n3_pct: float | None = None
    epr: float | None = None
    torque_pct: float | None = None
    torque_ft_lb: float | None = None
    torque_psi: float | None = None  # the pressure of a hydraulic torquemeter
    np_pct: float | None = None  # the propeller speed
    np_rpm: float | None = None
    egt_c: float | None = None
    fuel_flow_kg_h: float | None = None
    n1_limit_pct: float | None = None
    throttle_deg: float | None = None
    t25_c: float | None = None
    t3_c: float | None = None
    ps3_psi: float | None = None
    bleed_valve_open: bool | float | None = None
    pack_on: bool | float | None = None  # the pack that this engine supplies
    anti_ice_on: bool | float | None = None
    vibration: float | None = None  # of the fan, or the only pickup
    core_vibration: float | None = None
    oil_pressure_psi: float | None = None
    oil_temp_c: float | None = None
    oil_quantity_qt: float | None = None
    hours: float | None = None  # a counter of flight hours; only its increments are used
    cycles: float | None = None
    oem_egt_deviation_c: float | None = None
    oem_fuel_flow_deviation_pct: float | None = None
    oem_n2_deviation_pct: float | None = None
    oem_egt_margin_c: float | None = None
    health_label: Label | None = None  # read by `train --labels column`, never by the monitor


class Report(Struct, gc=False, omit_defaults=True, kw_only=True):
    """One aircraft at one moment. After validation, `time` is in UTC and positions are distinct."""

    aircraft: Registration
    time: AwareDatetime
    phase: Phase
    report: Label | None = None  # the aircraft's report number, such as "01"
    flight: Label | None = None
    destination: Label | None = None
    aircraft_type: Label | None = None
    altitude_ft: float | None = None
    mach: float | None = None
    tat_c: float | None = None
    oat_c: float | None = None  # used if `tat_c` is missing
    ias_kt: float | None = None  # used if `mach` is missing
    packs: SwitchValue | None = None
    anti_ice: SwitchValue | None = None
    rate_hz: Annotated[float, Meta(ge=0, le=0)] | None = None  # a message with a rate above 0 is a frame
    engines: Annotated[list[Engine], Meta(min_length=1, max_length=MAX_ENGINES)]


class FrameEngine(EngineIdentity, gc=False):
    """One engine's sample arrays in a frame."""

    n1_pct: Samples | None = None
    n2_pct: Samples | None = None
    n3_pct: Samples | None = None
    epr: Samples | None = None
    torque_pct: Samples | None = None
    torque_ft_lb: Samples | None = None
    torque_psi: Samples | None = None
    np_pct: Samples | None = None
    np_rpm: Samples | None = None
    egt_c: Samples | None = None
    fuel_flow_kg_h: Samples | None = None
    n1_limit_pct: Samples | float | None = None
    throttle_deg: Samples | None = None
    t25_c: Samples | None = None
    t3_c: Samples | None = None
    ps3_psi: Samples | None = None
    bleed_valve_open: EngineSwitch | None = None
    pack_on: EngineSwitch | None = None
    anti_ice_on: EngineSwitch | None = None
    vibration: Samples | None = None
    core_vibration: Samples | None = None
    oil_pressure_psi: Samples | None = None
    oil_temp_c: Samples | None = None
    oil_quantity_qt: Samples | None = None
    cycles: Samples | float | None = None
    oem_egt_deviation_c: Samples | float | None = None
    oem_fuel_flow_deviation_pct: Samples | float | None = None
    oem_n2_deviation_pct: Samples | float | None = None
    oem_egt_margin_c: Samples | float | None = None
    # True for each sample that `simulate fill` generated. Validation drops those samples and these masks.
    n1_filled: list[bool] | None = None
    t3_filled: list[bool] | None = None
    egt_filled: list[bool] | None = None


FILL_MASKS = {"n1_pct": "n1_filled", "t3_c": "t3_filled", "egt_c": "egt_filled"}


class Frame(Struct, gc=False, omit_defaults=True, kw_only=True):
    """Continuous engine data from `time` on. After validation, its arrays share one non-zero length."""

    aircraft: Registration
    time: AwareDatetime
    rate_hz: Annotated[float, Meta(gt=0)]
    phase: Phase | None = None
    flight: Label | None = None
    destination: Label | None = None
    aircraft_type: Label | None = None
    altitude_ft: Samples | None = None
    mach: Samples | None = None
    tat_c: Samples | None = None
    oat_c: Samples | None = None
    ias_kt: Samples | None = None
    packs: list[SwitchValue | None] | SwitchValue | None = None
    anti_ice: list[SwitchValue | None] | SwitchValue | None = None
    filled: bool = False  # the whole frame is generated; validation counts and skips it
    engines: Annotated[list[FrameEngine], Meta(min_length=1, max_length=MAX_ENGINES)]


class AcarsBlock(Struct, gc=False, omit_defaults=True, kw_only=True):
    """One ACARS block, or a complete text, extracted from a receiver's envelope."""

    aircraft: Registration
    time: AwareDatetime  # reception time
    text: str
    flight: Label | None = None
    # The message number that all blocks of a message share, such as "D20"; None for a complete text.
    number: Label | None = None
    sequence: int = 0  # 0 for block A
    more: bool | None = None  # whether more blocks follow; None if the feed omits the flag
    is_slow_link: bool = False  # received over HFDL or a satellite, where blocks may be further apart


WorkKind = Literal["wash", "shop_visit", "engine_change", "probe_change", "meter_change", "repair", "other"]


class MaintenanceEvent(Struct, gc=False, omit_defaults=True, kw_only=True):
    """A maintenance event on one engine, or on all engines if `position` and `serial` are None.

    inspection        closes `alert` or, without it, each alert whose inspection was due by `time`
    inspection_due    marks the engine `unsafe` until an `inspection` with the same `alert`
    finding           records the closure of an alert that requires no inspection
    clock_correction  declares that the aircraft's messages dated after `time` had wrong dates
    oil_uplift        records that `quantity_qt` of oil refilled the tank
    void              withdraws the earlier event whose `id` is `voids`
    """

    maintenance: (
        Literal["inspection", "inspection_due", "finding", "clock_correction", "oil_uplift", "void"]
        | WorkKind
    )
    aircraft: Registration
    time: AwareDatetime
    id: Label | None = None  # an event whose id the monitor has already applied is a repeat
    position: Position | None = None
    serial: Label | None = None
    alert: Label | None = None
    alert_time: AwareDatetime | None = None  # when `alert` opened; its id can differ under another bundle
    component: Label | None = None  # what was confirmed, or `no_fault_found`; see finding_codes.py
    # The alert's `count`, `peak` and `lowest` that the inspection covered. An alert beyond any remains open.
    count: Annotated[int, Meta(ge=1)] | None = None
    peak: float | None = None
    lowest: float | None = None
    quantity_qt: Annotated[float, Meta(ge=0, le=200)] | None = None  # of an `oil_uplift`, in US quarts
    flight_hours: Annotated[float, Meta(gt=0, le=10_000)] | None = None  # since the previous `oil_uplift`
    voids: Label | None = None
    who: Annotated[str, Meta(max_length=200)] | None = None
    note: Annotated[str, Meta(max_length=4000)] | None = None
    # Set in exports to the time of the aircraft's preceding message. File readers use it as the sort key.
    after: AwareDatetime | None = None

    def __post_init__(self) -> None:
        if (self.maintenance == "void") != bool(self.voids):
            raise ValueError("a `void` event, and no other, needs `voids`: the `id` of the event to withdraw")
        if self.maintenance == "oil_uplift" and self.quantity_qt is None:
            raise ValueError("an `oil_uplift` event needs `quantity_qt`")

    def applies_to(self, position: int | None, serial: str | None) -> bool:
        """Return whether this event applies to the engine with `serial` at `position`."""
        return is_about_engine(self.position, self.serial, position, serial)


Message = Report | Frame | AcarsBlock | MaintenanceEvent


def drop_voided_events(events: Sequence[MaintenanceEvent]) -> list[MaintenanceEvent]:
    """Return `events` without the `void` events, and without the events that those withdraw."""
    voided_ids = {event.voids for event in events if event.voids}
    return [event for event in events if not event.voids and event.id not in voided_ids]


def list_sample_arrays(frame: Frame) -> list[Samples]:
    """Return every per-sample array of `frame` and of its engines."""
    return [
        value
        for part in (frame, *frame.engines)
        for value in astuple(part)
        if type(value) is list and value is not frame.engines
    ]


def count_frame_samples(frame: Frame) -> int:
    """Return the length of the arrays of a valid `frame`."""
    egts_c = frame.engines[0].egt_c
    return len(list_sample_arrays(frame)[0] if egts_c is None else egts_c)


def drop_filled_samples(engine: FrameEngine) -> None:
    """Set the generated samples of `engine` to missing, to exclude them from scoring and training."""
    for name, mask in FILL_MASKS.items():
        if (filled := getattr(engine, mask)) and (values := getattr(engine, name)):
            setattr(
                engine, name, [None if is_filled else v for v, is_filled in zip(values, filled, strict=True)]
            )
        setattr(engine, mask, None)
