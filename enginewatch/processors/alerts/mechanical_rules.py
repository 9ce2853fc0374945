"""The rules and phrases for oil, vibration and oil consumption."""

import math

from enginewatch.processors.alerts.rules import NO_ACTION, RECOVERED, Action, Rule
from enginewatch.processors.schema.events import EventType as Type
from enginewatch.processors.schema.events import OilConsumption

RAISE, CLEAR = Action.RAISE, Action.CLEAR
ADVICE = "{channel_advice}"
SHIFTED = "{d.channel.label} is {value} {phase}, where {reference} was expected."
SHIFTED_IN_FLIGHT = "{d.channel.label} is {value} in flight, where {reference} was expected."
RECURRED = (
    "{d.channel.label} is intermittently abnormal {phase}: {d.report_count} recent excursions, the last to "
    "{value}, where {reference} was expected."
)
UNLIKE_SISTERS = "{d.channel.label} of this new installation is {value} {phase}, against a usual {reference}."
INSTALLATION_ADVICE = "Check the installation and the engine's test-cell record. {channel_advice}"
CONSUMPTION_ADVICE = (
    "Find the cause before the next extended-range flight: check the filler cap, the drain mast and the tail "
    "pipe for leaks, and inspect the chip detectors."
)

MECHANICAL_RULES = {
    Type.OIL_SHIFTED: Rule("oil", RAISE, "warning", SHIFTED, ADVICE),
    Type.OIL_SHIFTED_IN_FLIGHT: Rule("oil", RAISE, "warning", SHIFTED_IN_FLIGHT, ADVICE),
    Type.OIL_INTERMITTENT: Rule("oil", RAISE, "warning", RECURRED, ADVICE),
    Type.OIL_UNLIKE_SISTERS: Rule("oil", RAISE, "warning", UNLIKE_SISTERS, INSTALLATION_ADVICE),
    Type.OIL_PRESSURE_COLLAPSED: Rule(
        "oil", RAISE, "critical",
        "Oil pressure has collapsed to {value} with the engine running, where {reference} was expected.",
        "Do not dispatch until the cause is known. {channel_advice}",
    ),
    Type.OIL_RECOVERED: Rule("oil", CLEAR, "info", RECOVERED, NO_ACTION),
    Type.VIBRATION_SHIFTED: Rule("vibration", RAISE, "warning", SHIFTED, ADVICE),
    Type.VIBRATION_SHIFTED_IN_FLIGHT: Rule("vibration", RAISE, "warning", SHIFTED_IN_FLIGHT, ADVICE),
    Type.VIBRATION_INTERMITTENT: Rule("vibration", RAISE, "warning", RECURRED, ADVICE),
    Type.VIBRATION_UNLIKE_SISTERS: Rule("vibration", RAISE, "warning", UNLIKE_SISTERS, INSTALLATION_ADVICE),
    Type.VIBRATION_RECOVERED: Rule("vibration", CLEAR, "info", RECOVERED, NO_ACTION),
    Type.READING_STOPPED: Rule(
        "sensor", RAISE, "warning",
        "{d.channel.label} has been missing or implausible in {d.report_count} reports running.",
        "Check the sensor, its wiring and the data feed. Until then this reading is not watched.",
    ),
    Type.OIL_CONSUMPTION_HIGH: Rule(
        "oil", RAISE, "warning", "Rolling oil consumption is {rate}, {reference}: {use}.", CONSUMPTION_ADVICE
    ),
    Type.OIL_CONSUMPTION_SPIKED: Rule(
        "oil", RAISE, "warning", "Oil consumption since the last measurement is {rate}, {reference}: {use}.",
        CONSUMPTION_ADVICE,
    ),
    Type.OIL_CONSUMPTION_RECOVERED: Rule(
        "oil", CLEAR, "info", "Oil consumption is back to normal, at {rate}.", NO_ACTION
    ),
}  # fmt: skip

CHANNEL_ADVICE = {
    "oil_pressure_psi": "Check the oil quantity, filter and chip detectors, then the pressure transmitter.",
    "oil_temp_c": "Check the oil quantity, the oil cooler and the chip detectors, then the sensor.",
    "vibration": (
        "Inspect the fan blades and their lubrication, check the chip detectors, and survey vibration."
    ),
    "core_vibration": (
        "Check the chip detectors, borescope the high-pressure compressor and turbine, and survey vibration."
    ),
}


def build_consumption_phrases(consumption: OilConsumption) -> dict[str, object]:
    """Return the phrases of the rules whose event details are `consumption`."""
    has_hours = not math.isnan(consumption.hours)
    unit = "qt/h" if has_hours else "qt a day"
    comparison = "over the limit of" if consumption.is_limit else "against a usual"
    duration = f" in {consumption.hours:.1f} h" if has_hours else ", in an unknown flight time"
    return {
        "rate": f"{consumption.rate:z.2f} {unit}",
        "reference": f"{comparison} {consumption.reference:z.2f} {unit}",
        "use": f"{consumption.used_qt:.1f} qt{duration}",
    }
