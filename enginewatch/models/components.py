"""The components that a gas-path diagnosis can name, with their causes and advice."""

from typing import Literal, NamedTuple

CauseName = Literal[
    "turbine", "compressor", "bleed_leak", "egt_probe", "fuel_meter", "n1_indication", "air_data", "unknown",
    "other_sensor",
]  # fmt: skip


class Component(NamedTuple):
    name: str
    cause: str  # a `CauseName`, or the component's name for a restoration
    description: str  # completes "Looks like ..."
    advice: str


def _describe_sensor(name: str, label: str) -> Component:
    advice = f"Check the {label} sensor and its wiring. No other reading confirms a change in the engine."
    return Component(name, "other_sensor", f"{label} indication error", advice)


# Saved state contains indexes into this table, so add entries only at the end. Users' components follow them.
COMPONENTS = (
    Component(
        "unknown", "unknown", "no known fault",
        "Have powerplant engineering review the trends, the log book and recent work. If fuel flow moved "
        "with EGT, borescope the gas path; if one reading moved alone, check its sensor first.",
    ),
    Component("wash", "wash", "a wash", ""),
    Component("shop_visit", "shop_visit", "a shop visit", ""),
    Component(
        "fan", "compressor", "fan damage or fouling",
        "Inspect the fan blades, the rub strip and the outlet guide vanes for impact damage and dirt.",
    ),
    Component(
        "lpc", "compressor", "booster (LPC) damage",
        "Borescope the booster for foreign object damage, and inspect the fan for the same impact.",
    ),
    Component(
        "hpc", "compressor", "high-pressure compressor damage or fouling",
        "Borescope the high-pressure compressor for foreign object damage and tip rubs. If it is only "
        "dirty, wash it.",
    ),
    Component(
        "hpt", "turbine", "high-pressure turbine damage",
        "Borescope the high-pressure turbine blades, nozzles and shrouds and the combustor, and check "
        "turbine clearance control.",
    ),
    Component(
        "lpt", "turbine", "low-pressure turbine damage",
        "Look for metal in the exhaust, borescope the low-pressure turbine, and check its clearance control.",
    ),
    Component(
        "bleed", "bleed_leak", "a bleed air leak",
        "Check the bleed ducts and seals for leaks, and that the bleed and anti-ice valves close.",
    ),
    Component(
        "vsv", "compressor", "variable stator vanes off schedule",
        "Check the rigging, actuators, lever arms and position feedback of the variable stator vanes.",
    ),
    Component(
        "vbv", "compressor", "a variable bleed valve open",
        "Check that every variable bleed valve door closes, then its seals, drive and position feedback.",
    ),
    Component(
        "egt_sensor", "egt_probe", "an EGT indication fault",
        "Test the EGT thermocouples and harness. Until then distrust this EGT: it may hide a hot engine.",
    ),
    Component(
        "fuel_flow_sensor", "fuel_meter", "a fuel flow indication fault",
        "Compare fuel used with fuel on board. Check for a fuel leak, then the flow transmitter.",
    ),
    Component(
        "n1_sensor", "n1_indication", "an N1 indication fault",
        "Check the N1 sensor and its wiring: the engine may not be giving the thrust that is shown.",
    ),
    _describe_sensor("n2_sensor", "N2"),
    _describe_sensor("t25_sensor", "T25"),
    _describe_sensor("t3_sensor", "T3"),
    _describe_sensor("ps3_sensor", "PS3"),
    _describe_sensor("n3_sensor", "N3"),
    Component(
        "air_data", "air_data", "an air data fault",
        "Compare the TAT probes with each other, and check the air data sources.",
    ),
    # These two are used only with the `signatures` setting, which does not tell the modules apart.
    Component(
        "turbine", "turbine", "turbine damage",
        "Borescope the turbines and the combustor, and check turbine clearance control.",
    ),
    Component(
        "compressor", "compressor", "compressor damage or fouling",
        "Inspect the fan and compressor for foreign object damage. Check the variable stator vanes.",
    ),
    Component(
        "epr_sensor", "other_sensor", "an EPR indication fault",
        "Check the EPR probes and their lines for leaks, blockage and ice: the engine may not be giving the "
        "thrust that is shown.",
    ),
    Component(
        "torque_sensor", "other_sensor", "a torque indication fault",
        "Check the torque sensor and its calibration: the engine may not be giving the power that is shown.",
    ),
)  # fmt: skip
COMPONENT_BY_NAME = {component.name: component for component in COMPONENTS}
UNKNOWN, WASH, SHOP_VISIT = range(3)  # indexes into `COMPONENTS`
MAX_USER_COMPONENTS = 16
MAX_COMPONENTS = len(COMPONENTS) + MAX_USER_COMPONENTS
MAX_HYPOTHESES = 48 + MAX_USER_COMPONENTS
FAULT_MEDIAN_SIZE, FAULT_SIZE_LOG_SD = (
    0.5,
    0.85,
)  # the log-normal prior of a size; 1 is about 1% of efficiency
