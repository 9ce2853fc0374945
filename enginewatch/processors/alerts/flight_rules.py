"""The rules for changes of all engines in flight, and for trends of flight summaries."""

from enginewatch.processors.alerts.rules import NO_ACTION, RECOVERED, Action, Rule
from enginewatch.processors.schema.events import EventType as Type

RAISE, CLEAR = Action.RAISE, Action.CLEAR
ALL_SHIFTED = "All running engines changed together in flight: {flight_shift}."
ALL_ADVICE = "Check the air data and the bleed system, and the log book for icing, ash or a bird strike."
SHIFTED = "{d.channel.label} has been {value} in recent flights, where {reference} was expected."

FLIGHT_SUMMARY_RULES = {
    Type.ALL_ENGINES_SHIFTED: Rule("shift", RAISE, "warning", ALL_SHIFTED, ALL_ADVICE),
    Type.ALL_ENGINES_RECOVERED: Rule(
        "shift", CLEAR, "info", "All have recovered: {flight_shift} from before the change.", NO_ACTION
    ),
    Type.STEADY_EGT_SHIFTED: Rule(
        "shift", RAISE, "warning",
        "Apart from its {sisters} in recent flights: {flight_shift}. {diagnosis}", "{cause_advice}",
    ),
    Type.STEADY_EGT_RECOVERED: Rule(
        "shift", CLEAR, "info", "Back with its {sisters}: {flight_shift} from before the shift.", NO_ACTION
    ),
    Type.TAKEOFF_PEAK_SHIFTED: Rule(
        "shift", RAISE, "warning", SHIFTED, "Measure the EGT margin, and check turbine clearance control."
    ),
    Type.TAKEOFF_PEAK_RECOVERED: Rule("shift", CLEAR, "info", RECOVERED, NO_ACTION),
    Type.START_SHIFTED: Rule(
        "start", RAISE, "warning", SHIFTED,
        "Check the starter and its supply, the igniters, the fuel nozzles and the start fuel schedule.",
    ),
    Type.START_RECOVERED: Rule("start", CLEAR, "info", RECOVERED, NO_ACTION),
    Type.VIBRATION_PEAK_SHIFTED: Rule("vibration", RAISE, "warning", SHIFTED, "{channel_advice}"),
    Type.VIBRATION_PEAK_RECOVERED: Rule("vibration", CLEAR, "info", RECOVERED, NO_ACTION),
    Type.MIN_OIL_PRESSURE_SHIFTED: Rule("oil", RAISE, "warning", SHIFTED, "{channel_advice}"),
    Type.MIN_OIL_PRESSURE_RECOVERED: Rule("oil", CLEAR, "info", RECOVERED, NO_ACTION),
}  # fmt: skip
