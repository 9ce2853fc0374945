"""The fields that the history keeps, and the label, unit and scale with which each is shown."""

from collections.abc import Collection
from typing import NamedTuple


class Quantity(NamedTuple):
    """How one field is shown."""

    label: str
    unit: str
    digits: int
    min_span: float  # the smallest range of a plot's y axis, which stops autoscaling from magnifying noise

    def format_value(self, value: float, *, is_signed: bool = False) -> str:
        """Return `value` with its unit, and with a plus sign if `is_signed`.

        >>> Quantity("EGT", "°C", 1, 20.0).format_value(2.44, is_signed=True)
        '+2.4 °C'
        """
        separator = "" if self.unit in ("", "%") else " "
        return f"{value:{'+' * is_signed}z,.{self.digits}f}{separator}{self.unit}"


class TrendChannel(NamedTuple):
    """A reading that is trended. `quantity` describes its deviation and its trend."""

    name: str  # the field name in input messages
    deviation_field: str
    trend_field: str
    quantity: Quantity

    @property
    def field_names(self) -> tuple[str, str, str]:
        """The fields of the reading, its deviation and its trend."""
        return self.name, self.deviation_field, self.trend_field


def _make_channel(name: str, field_format: str, quantity: Quantity) -> TrendChannel:
    return TrendChannel(name, field_format.format("deviation"), field_format.format("trend"), quantity)


GAS_PATH_CHANNELS = (
    _make_channel("egt_c", "egt_{}_c", Quantity("EGT", "°C", 1, 20.0)),
    _make_channel("fuel_flow_kg_h", "fuel_flow_{}_pct", Quantity("Fuel flow", "%", 2, 3.0)),
    _make_channel("n2_pct", "n2_{}_pct", Quantity("N2", "%", 2, 0.8)),
    _make_channel("n3_pct", "n3_{}_pct", Quantity("N3", "%", 2, 0.8)),
    _make_channel("epr", "epr_{}_pct", Quantity("EPR", "%", 2, 2.0)),
    _make_channel("t25_c", "t25_{}_c", Quantity("T25", "°C", 1, 4.0)),
    _make_channel("t3_c", "t3_{}_c", Quantity("T3", "°C", 1, 8.0)),
    _make_channel("ps3_psi", "ps3_{}_pct", Quantity("PS3", "%", 2, 2.0)),
)
MECHANICAL_CHANNELS = (
    _make_channel("oil_pressure_psi", "oil_pressure_{}_pct", Quantity("Oil pressure", "%", 1, 20.0)),
    _make_channel("oil_temp_c", "oil_temp_{}_c", Quantity("Oil temperature", "°C", 1, 20.0)),
    _make_channel("vibration", "vibration_{}", Quantity("Fan vibration", "units", 2, 1.0)),
    _make_channel("core_vibration", "core_vibration_{}", Quantity("Core vibration", "units", 2, 1.0)),
)
TREND_CHANNELS = (*GAS_PATH_CHANNELS, *MECHANICAL_CHANNELS)
TREND_CHANNEL_BY_NAME = {channel.name: channel for channel in TREND_CHANNELS}

MARGIN = Quantity("EGT margin", "°C", 0, 20.0)
OIL_CONSUMPTION = Quantity("Oil consumption", "qt/h", 2, 0.3)
# The readings of input messages, except `egt_c`, are in a score's `readings`.
ENGINE_READINGS = {
    "n1_pct": Quantity("N1", "%", 1, 5.0),
    "n2_pct": Quantity("N2", "%", 1, 5.0),
    "n3_pct": Quantity("N3", "%", 1, 5.0),
    "epr": Quantity("EPR", "", 3, 0.1),
    "torque_pct": Quantity("Torque", "%", 1, 10.0),
    "torque_ft_lb": Quantity("Torque", "ft·lb", 0, 200.0),
    "torque_psi": Quantity("Torque", "psi", 1, 5.0),
    "np_pct": Quantity("NP", "%", 1, 5.0),
    "np_rpm": Quantity("NP", "rpm", 0, 100.0),
    "n1_limit_pct": Quantity("N1 limit", "%", 1, 5.0),
    "fuel_flow_kg_h": Quantity("Fuel flow", "kg/h", 0, 100.0),
    "t25_c": Quantity("T25", "°C", 1, 10.0),
    "t3_c": Quantity("T3", "°C", 1, 20.0),
    "ps3_psi": Quantity("PS3", "psi", 1, 10.0),
    "oil_pressure_psi": Quantity("Oil pressure", "psi", 1, 10.0),
    "oil_temp_c": Quantity("Oil temperature", "°C", 1, 20.0),
    "oil_quantity_qt": Quantity("Oil quantity", "qt", 1, 4.0),
    "vibration": Quantity("Fan vibration", "units", 2, 1.0),
    "core_vibration": Quantity("Core vibration", "units", 2, 1.0),
    "oem_egt_deviation_c": Quantity("Manufacturer's EGT deviation", "°C", 1, 20.0),
    "oem_fuel_flow_deviation_pct": Quantity("Manufacturer's fuel flow deviation", "%", 2, 3.0),
    "oem_n2_deviation_pct": Quantity("Manufacturer's N2 deviation", "%", 2, 0.8),
    "oem_egt_margin_c": Quantity("Manufacturer's EGT margin", "°C", 1, 20.0),
    "cycles": Quantity("Cycles since new", "", 0, 100.0),
    "hours": Quantity("Flight hours", "h", 1, 100.0),
}
FLIGHT_SUMMARY_METRICS = {
    "start_duration_s": Quantity("Start time", "s", 0, 20.0),
    "start_peak_egt_c": Quantity("Peak EGT at start", "°C", 0, 100.0),
    "takeoff_peak_egt_c": Quantity("Peak EGT at take-off", "°C", 0, 100.0),
    "peak_vibration": Quantity("Peak vibration", "units", 2, 1.0),
    "peak_vibration_n1_pct": Quantity("N1 at peak vibration", "%", 1, 10.0),
    "min_oil_pressure_psi": Quantity("Minimum oil pressure", "psi", 1, 10.0),
}
# The fields that are plotted as they are, and not as deviations.
RAW_QUANTITIES = {
    "egt_c": Quantity("EGT", "°C", 1, 50.0),
    "altitude_ft": Quantity("Altitude", "ft", 0, 2000.0),
    **ENGINE_READINGS,
    **FLIGHT_SUMMARY_METRICS,
}

DEVIATION_FIELDS = tuple(channel.deviation_field for channel in TREND_CHANNELS)
TREND_FIELDS = tuple(channel.trend_field for channel in TREND_CHANNELS)


def get_baseline_kind(flags: Collection[str]) -> str | None:
    """Return what a score with `flags` deviates from: "model", "learned", "oem", or None for nothing."""
    if "no_baseline" not in flags:
        return "model"
    return "learned" if "learned_baseline" in flags else "oem" if "oem_baseline" in flags else None
