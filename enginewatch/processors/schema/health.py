"""Health class overrides from open alerts, shared by scores, metrics, the report and the console."""

from collections.abc import Iterable
from enum import IntEnum

from enginewatch.processors.schema.messages import MAX_ENGINES
from enginewatch.processors.schema.outputs import HEALTH_CLASSES, Alert, Health, requires_inspection

# Indexes into `HEALTH_CLASSES`. The last three are in order of severity.
UNKNOWN, SAFE, MIDDLE, UNSAFE = map(HEALTH_CLASSES.index, ("unknown", "safe", "middle", "unsafe"))

# Bit flags derived from an engine's open alerts. Saved state contains them, so the values must not change.
HAS_WARNING = 1
HAS_GAS_PATH_FAULT = 2
HAS_CRITICAL_GAS_PATH_FAULT = 4
HAS_EXCEEDANCE = 8
HAS_UNRELIABLE_READINGS = 16
HAS_UNRELIABLE_FUEL_FLOW = 32
REQUIRES_INSPECTION = 64
HAS_CRITICAL_MECHANICAL_FAULT = 128
FLAGS_BY_CAUSE = {
    **dict.fromkeys(("turbine", "compressor", "bleed_leak"), HAS_GAS_PATH_FAULT),
    **dict.fromkeys(("egt_probe", "n1_indication", "air_data"), HAS_UNRELIABLE_READINGS),
    "fuel_meter": HAS_UNRELIABLE_FUEL_FLOW,
}


class HealthBasis(IntEnum):
    """The evidence that determined a health class."""

    TOO_FEW_REPORTS = 0
    NO_ADVERSE_TREND = 1
    NO_BASELINE = 2
    SIMULATION_CLASSIFIER = 3
    MARGIN_CLASSIFIER = 4
    LABEL_CLASSIFIER = 5
    WARNING_WITHOUT_MARGIN = 6
    WARNING = 7
    GAS_PATH_ALERT = 8
    EXCEEDANCE = 9
    TAKEOFF_MARGIN = 10
    OEM_MARGIN = 11
    INSPECTION_REQUIRED = 12
    MECHANICAL_ALERT = 13


BASIS_TEXT = {
    HealthBasis.TOO_FEW_REPORTS: "too few cruise reports; margin not measured",
    HealthBasis.NO_ADVERSE_TREND: "no adverse trend; margin not measured",
    HealthBasis.NO_BASELINE: "no baseline; margin not measured",
    HealthBasis.SIMULATION_CLASSIFIER: "cruise trends, by a classifier trained on simulated engines",
    HealthBasis.MARGIN_CLASSIFIER: "cruise trends, by a classifier trained on this fleet's margins",
    HealthBasis.LABEL_CLASSIFIER: "cruise trends, by a classifier trained on the operator's labels",
    HealthBasis.WARNING_WITHOUT_MARGIN: "open warning; margin not measured",
    HealthBasis.WARNING: "open warning",
    HealthBasis.GAS_PATH_ALERT: "open gas-path alert",
    HealthBasis.EXCEEDANCE: "limit exceeded",
    HealthBasis.TAKEOFF_MARGIN: "take-off EGT margin",
    HealthBasis.OEM_MARGIN: "the manufacturer's EGT margin",
    HealthBasis.INSPECTION_REQUIRED: "inspection required",
    HealthBasis.MECHANICAL_ALERT: "critical oil or vibration alert",
}


def get_alert_flags(line: Alert) -> int:
    """Return the alert flags of the open alert whose latest line is `line`."""
    if line.severity == "info":
        return 0
    if requires_inspection(line):
        is_exceedance = line.kind in ("exceedance", "hot_start")
        return HAS_WARNING | REQUIRES_INSPECTION | (HAS_EXCEEDANCE if is_exceedance else 0)
    flags = FLAGS_BY_CAUSE.get(line.causes[0].cause, 0) if line.causes else 0
    critical_kinds = {each.kind for each in line.findings or (line,) if each.severity == "critical"}
    if "shift" in critical_kinds and flags in (0, HAS_GAS_PATH_FAULT):
        flags = HAS_GAS_PATH_FAULT | HAS_CRITICAL_GAS_PATH_FAULT  # the cause is not a sensor fault
    if critical_kinds & {"oil", "vibration"}:
        flags |= HAS_CRITICAL_MECHANICAL_FAULT
    return HAS_WARNING | flags


def compute_alert_flags(open_alerts: Iterable[Alert]) -> list[int]:
    """Return the alert flags for one aircraft's `open_alerts`, indexed by position - 1."""
    flags = [0] * MAX_ENGINES
    for line in open_alerts:
        for engine in [line.position - 1] if line.position else range(MAX_ENGINES):
            flags[engine] |= get_alert_flags(line)
    return flags


def apply_alert_flags(health: int, basis: int, alert_flags: int, has_margin: bool) -> tuple[int, int]:
    """Return `health` and `basis` overridden by `alert_flags`. Also compiled into the health kernel."""
    if alert_flags & REQUIRES_INSPECTION:
        is_exceedance = alert_flags & HAS_EXCEEDANCE
        return (
            UNSAFE,
            HealthBasis.EXCEEDANCE.value if is_exceedance else HealthBasis.INSPECTION_REQUIRED.value,
        )
    if alert_flags & HAS_CRITICAL_MECHANICAL_FAULT:
        return UNSAFE, HealthBasis.MECHANICAL_ALERT.value
    fault_health = UNSAFE if alert_flags & HAS_CRITICAL_GAS_PATH_FAULT else MIDDLE
    if alert_flags & HAS_GAS_PATH_FAULT and fault_health >= health:
        return fault_health, HealthBasis.GAS_PATH_ALERT.value
    if alert_flags and health <= SAFE:
        return UNKNOWN, HealthBasis.WARNING.value if has_margin else HealthBasis.WARNING_WITHOUT_MARGIN.value
    return health, basis


def override_health(health: str, alert_flags: int) -> Health:
    """Return the class to show for an engine scored `health` whose open alerts have `alert_flags`.

    >>> override_health("safe", HAS_WARNING), override_health("safe", HAS_WARNING | REQUIRES_INSPECTION)
    ('unknown', 'unsafe')
    """
    index = HEALTH_CLASSES.index(health) if health in HEALTH_CLASSES else UNKNOWN
    return HEALTH_CLASSES[apply_alert_flags(index, 0, alert_flags, False)[0]]
