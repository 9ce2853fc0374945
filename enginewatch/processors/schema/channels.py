"""The channel table: each monitored reading's name, unit, plausible range and role."""

import math
from collections.abc import Iterable
from enum import IntEnum
from typing import NamedTuple

from enginewatch.processors.schema.messages import Engine, SwitchValue


class Role(IntEnum):
    """How a channel is monitored. The table is sorted by role, so each role is a range of indexes."""

    BASELINE = 0  # the baseline predicts the channel, and the deviation is trended
    POWER_SETTING = 1  # an input of the baseline
    MECHANICAL = 2  # oil and vibration that are also compared in flight
    LIMIT_ONLY = 3
    CONTEXT = 4  # only copied into snapshots, or checked against a limit


class Channel(NamedTuple):
    name: str  # the field name in input messages
    label: str
    unit: str  # the suffix appended to a number in alert text
    # A value outside this range is a sensor fault. The range is wide, so that no real exceedance is
    # discarded.
    plausible_range: tuple[float, float]
    role: Role = Role.CONTEXT
    sensor_cause: str = "unknown"  # the cause reported when its sensor fails


ENGINE_CHANNELS = (
    Channel("egt_c", "EGT", " °C", (-80.0, 1500.0), Role.BASELINE, "egt_probe"),
    Channel("fuel_flow_kg_h", "Fuel flow", " kg/h", (0.0, 40_000.0), Role.BASELINE, "fuel_meter"),
    Channel("n2_pct", "N2", "%", (0.0, 150.0), Role.BASELINE),
    Channel("n1_pct", "N1", "%", (0.0, 150.0), Role.POWER_SETTING, "n1_indication"),
    # At a collapse of oil pressure, a transducer's offset can make the reading negative.
    Channel("oil_pressure_psi", "Oil pressure", " psi", (-8.0, 600.0), Role.MECHANICAL),
    Channel("oil_temp_c", "Oil temperature", " °C", (-80.0, 300.0), Role.MECHANICAL),
    Channel("vibration", "Vibration", " units", (0.0, 100.0), Role.MECHANICAL),
    Channel("n3_pct", "N3", "%", (0.0, 150.0), Role.LIMIT_ONLY),
    Channel("n1_limit_pct", "N1 limit", "%", (0.0, 150.0)),
    Channel("t25_c", "T25", " °C", (-90.0, 400.0), sensor_cause="other_sensor"),
    Channel("t3_c", "T3", " °C", (-90.0, 900.0), sensor_cause="other_sensor"),
    Channel("ps3_psi", "PS3", " psi", (0.0, 1200.0), sensor_cause="other_sensor"),
    Channel("bleed_valve_open", "Bleed valve", "", (0.0, 100.0)),
    Channel("pack_on", "Pack", "", (0.0, 100.0)),
    Channel("anti_ice_on", "Engine anti-ice", "", (0.0, 100.0)),
    Channel("core_vibration", "Core vibration", " units", (0.0, 100.0)),
    Channel("oil_quantity_qt", "Oil quantity", " qt", (0.0, 200.0)),
)
# Frames pass these channels only to their snapshots.
POWER_CHANNELS = (
    Channel("epr", "EPR", "", (0.3, 4.0), sensor_cause="other_sensor"),
    Channel("torque_pct", "Torque", "%", (-20.0, 200.0), sensor_cause="other_sensor"),
    Channel("torque_ft_lb", "Torque", " ft·lb", (-1000.0, 50_000.0), sensor_cause="other_sensor"),
    Channel("torque_psi", "Torque", " psi", (-10.0, 300.0), sensor_cause="other_sensor"),
    Channel("np_pct", "NP", "%", (0.0, 150.0), sensor_cause="other_sensor"),
    Channel("np_rpm", "NP", " rpm", (0.0, 3500.0), sensor_cause="other_sensor"),
)
REPORT_CHANNELS = (
    *ENGINE_CHANNELS,
    *POWER_CHANNELS,
    Channel("oem_egt_deviation_c", "Manufacturer's EGT deviation", " °C", (-300.0, 300.0)),
    Channel("oem_fuel_flow_deviation_pct", "Manufacturer's fuel flow deviation", "%", (-50.0, 50.0)),
    Channel("oem_n2_deviation_pct", "Manufacturer's N2 deviation", "%", (-20.0, 20.0)),
    Channel("oem_egt_margin_c", "Manufacturer's EGT margin", " °C", (-200.0, 400.0)),
)
AIR_DATA_CHANNELS = (
    Channel("tat_c", "TAT", " °C", (-90.0, 80.0)),
    Channel("altitude_ft", "Altitude", " ft", (-2500.0, 60_000.0)),
    Channel("mach", "Mach", "", (0.0, 1.2)),
)
# These replace a missing TAT and a missing Mach.
ALTERNATE_AIR_DATA_CHANNELS = (
    Channel("oat_c", "OAT", " °C", (-90.0, 70.0)),
    Channel("ias_kt", "IAS", " kt", (0.0, 600.0)),
)
CHANNEL_NAMES = tuple(channel.name for channel in ENGINE_CHANNELS)
REPORT_CHANNEL_NAMES = tuple(channel.name for channel in REPORT_CHANNELS)
CHANNEL_BY_NAME = {
    channel.name: channel for channel in (*REPORT_CHANNELS, *AIR_DATA_CHANNELS, *ALTERNATE_AIR_DATA_CHANNELS)
}
PLAUSIBLE_RANGES = {name: channel.plausible_range for name, channel in CHANNEL_BY_NAME.items()}

EGT, FUEL_FLOW, N2, N1, OIL_PRESSURE, OIL_TEMP, VIBRATION = map(
    CHANNEL_NAMES.index,
    ("egt_c", "fuel_flow_kg_h", "n2_pct", "n1_pct", "oil_pressure_psi", "oil_temp_c", "vibration"),
)
N3, T25, T3, PS3, BLEED_VALVE, PACK, ENGINE_ANTI_ICE = map(
    CHANNEL_NAMES.index, ("n3_pct", "t25_c", "t3_c", "ps3_psi", "bleed_valve_open", "pack_on", "anti_ice_on")
)
# Each count includes the channels of all earlier roles.
BASELINE_CHANNEL_COUNT, GAS_PATH_CHANNEL_COUNT, SENSOR_CHANNEL_COUNT, LIMIT_CHANNEL_COUNT, CHANNEL_COUNT = (
    sum(channel.role <= role for channel in ENGINE_CHANNELS) for role in Role
)
CORE_VIBRATION, OIL_QUANTITY = map(CHANNEL_NAMES.index, ("core_vibration", "oil_quantity_qt"))
MECHANICAL_CHANNELS = (OIL_PRESSURE, OIL_TEMP, VIBRATION, CORE_VIBRATION)  # trended by `mechanical`

OFF_WORDS = {"", "0", "off", "false", "no", "n", "closed"}
PACK_FLOW_BY_WORD = {"lo": 0.5, "low": 0.5, "econ": 0.5, "hi": 1.5, "high": 1.5}


def flatten_readings(engines: Iterable[Engine]) -> list[float | None]:
    """Return, for each of `engines`, its `REPORT_CHANNELS` and then its position.

    >>> engine = Engine(1, **{name: index for index, name in enumerate(REPORT_CHANNEL_NAMES)})
    >>> flatten_readings([engine]) == [*range(len(REPORT_CHANNELS)), 1]
    True
    """
    values: list[float | None] = []
    for e in engines:  # named attributes are several times faster than `attrgetter`
        values += (
            e.egt_c, e.fuel_flow_kg_h, e.n2_pct, e.n1_pct, e.oil_pressure_psi, e.oil_temp_c, e.vibration,
            e.n3_pct, e.n1_limit_pct, e.t25_c, e.t3_c, e.ps3_psi, e.bleed_valve_open, e.pack_on,
            e.anti_ice_on, e.core_vibration, e.oil_quantity_qt, e.epr, e.torque_pct, e.torque_ft_lb,
            e.torque_psi, e.np_pct, e.np_rpm, e.oem_egt_deviation_c, e.oem_fuel_flow_deviation_pct,
            e.oem_n2_deviation_pct, e.oem_egt_margin_c, e.position,
        )  # fmt: skip
    return values


def parse_switch(value: SwitchValue | None) -> float:
    """Return the `packs` or `anti_ice` setting `value` as a number: 0 for off, NaN if missing."""
    if isinstance(value, str):
        word = value.strip().casefold()
        return 0.0 if word in OFF_WORDS else PACK_FLOW_BY_WORD.get(word, 1.0)
    return math.nan if value is None else float(value)
