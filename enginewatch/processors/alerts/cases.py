"""Combines the related findings on one engine into one alert: a case.

Each finding keeps its own `OpenAlert` and life cycle. The members of a case share `OpenAlert.case`, the line
that is emitted in place of their own. It has the id and the kind of the first finding.
"""

from collections.abc import Iterable, Mapping
from datetime import datetime
from enum import Flag, auto
from typing import NamedTuple

from msgspec import structs

from enginewatch.processors.ingest.aircraft import OpenAlert
from enginewatch.processors.schema.health import FLAGS_BY_CAUSE, HAS_GAS_PATH_FAULT
from enginewatch.processors.schema.outputs import SEVERITY_RANK, Alert, Condition, RelatedFinding
from enginewatch.processors.schema.units import DAY_S

MAX_ONSET_GAP_S = 14 * DAY_S  # between a gas-path shift and an oil or vibration finding of one case
CASE_KINDS = ("shift", "oil", "vibration")


class Symptom(Flag):
    GAS_PATH = auto()
    FAN_VIBRATION = auto()
    CORE_VIBRATION = auto()
    OIL_PRESSURE = auto()
    OIL_TEMP = auto()
    OIL_CONSUMPTION = auto()
    VIBRATION = FAN_VIBRATION | CORE_VIBRATION
    OIL = OIL_PRESSURE | OIL_TEMP | OIL_CONSUMPTION


class Pattern(NamedTuple):
    """A `condition` is indicated by any symptom of `first` together with any of `second`."""

    first: Symptom
    second: Symptom
    condition: Condition


SYMPTOM_BY_SUBJECT = {
    "vibration": Symptom.FAN_VIBRATION,
    "core_vibration": Symptom.CORE_VIBRATION,
    "oil_pressure_psi": Symptom.OIL_PRESSURE,
    "oil_temp_c": Symptom.OIL_TEMP,
    "oil_consumption_qt_h": Symptom.OIL_CONSUMPTION,
}
PATTERNS = (  # the first match applies
    Pattern(Symptom.VIBRATION, Symptom.OIL, "bearing_distress"),
    Pattern(Symptom.OIL_CONSUMPTION, Symptom.OIL_PRESSURE, "oil_loss"),
    Pattern(Symptom.OIL_PRESSURE, Symptom.OIL_TEMP, "bearing_distress"),
    Pattern(Symptom.GAS_PATH, Symptom.FAN_VIBRATION, "foreign_object_damage"),
    Pattern(Symptom.GAS_PATH, Symptom.CORE_VIBRATION, "core_damage"),
    Pattern(Symptom.GAS_PATH, Symptom.OIL, "hot_gas_leak"),
    Pattern(Symptom.OIL_CONSUMPTION, Symptom.OIL_TEMP, "oil_system_fault"),
    Pattern(Symptom.FAN_VIBRATION, Symptom.CORE_VIBRATION, "rotor_imbalance"),
)
# The title and the advice of each condition.
CONDITION_TEXT: dict[Condition, tuple[str, str]] = {
    "bearing_distress": (
        "bearing distress",
        "Before the next flight, inspect the chip detectors and the oil filter for metal, check the oil "
        "quantity, and turn the rotors by hand.",
    ),
    "oil_loss": (
        "loss of oil",
        "Before the next flight, check the oil quantity, the filler cap, the drains and the oil lines for "
        "leaks, and inspect the chip detectors.",
    ),
    "foreign_object_damage": (
        "foreign object damage",
        "Before the next flight, inspect the inlet and the fan blades, borescope the gas path, "
        "and check the log book for a bird strike or ice.",
    ),
    "core_damage": (
        "blade or foreign object damage in the core",
        "Before the next flight, borescope the high-pressure compressor and turbine, and look for metal in "
        "the tail pipe.",
    ),
    "hot_gas_leak": (
        "hot air leaking into a bearing sump",
        "Borescope for oil wetting and coking, and check the sump seals, breather and chip detectors.",
    ),
    "oil_system_fault": (
        "a low oil level or a failing sump seal",
        "Check the oil quantity, the breather, the drains and the chip detectors.",
    ),
    "rotor_imbalance": (
        "imbalance or a bearing fault that affects both rotors",
        "Inspect the fan, the engine mounts and the chip detectors, and survey vibration.",
    ),
}


def get_emitted_line(alert: OpenAlert) -> Alert:
    """Return the latest line that was emitted for `alert`."""
    return alert.case or alert.line


def list_emitted_lines(alerts: Iterable[OpenAlert]) -> list[Alert]:
    """Return the latest emitted line of `alerts`, once for each case."""
    return list({line.id: line for line in map(get_emitted_line, alerts)}.values())


def join_case(alert: OpenAlert, open_alerts: Mapping[str, OpenAlert]) -> None:
    """Add the new `alert` to the case of the related alert in `open_alerts` that was last raised, if any."""
    related = [other for other in open_alerts.values() if other is not alert and _is_related(alert, other)]
    if related:
        other = max(related, key=lambda each: each.last_occurrence_s)
        alert.case = other.case = get_emitted_line(other)


def _is_related(alert: OpenAlert, other: OpenAlert) -> bool:
    kinds, position = {alert.line.kind, other.line.kind}, alert.line.position
    if position is None or other.line.position != position or not kinds.issubset(CASE_KINDS):
        return False
    if "shift" not in kinds:
        return True
    return len(kinds) > 1 and alert.last_occurrence_s - other.last_occurrence_s <= MAX_ONSET_GAP_S


def update_case(case: Alert, time: datetime, open_alerts: Mapping[str, OpenAlert]) -> Alert | None:
    """Rebuild at `time` the line `case` from its members in `open_alerts`. Return None if it has none."""
    members = {key: alert for key, alert in open_alerts.items() if alert.case and alert.case.id == case.id}
    if not members:
        return None
    lines = [alert.line for alert in members.values()]
    names = [(alert.line.kind, key.split("/", 2)[2]) for key, alert in members.items()]
    previous_times = {(finding.kind, finding.subject): finding.time for finding in case.findings}
    findings = tuple(
        RelatedFinding(*name, line.severity, previous_times.get(name, line.time), line.summary)
        for name, line in zip(names, lines, strict=True)
    )
    shift = next((line for line in lines if line.kind == "shift"), None)
    condition = _find_condition(findings, shift)
    summaries, advice = [line.summary for line in lines], [line.advice for line in lines]
    if condition:
        title, condition_advice = CONDITION_TEXT[condition]
        summaries.insert(0, f"Possible {title}.")
        advice = [condition_advice, *([shift.advice] if shift else [])]
    updated = structs.replace(
        shift or lines[0], id=case.id, kind=case.kind, time=time, condition=condition, findings=findings,
        severity=max((line.severity for line in (case, *lines)), key=SEVERITY_RANK.__getitem__),
        summary=" ".join(summaries), advice=" ".join(advice),
    )  # fmt: skip
    for alert in members.values():
        alert.case = updated
    return updated


def _find_condition(findings: Iterable[RelatedFinding], shift: Alert | None) -> Condition | None:
    symptoms = Symptom(0)
    for finding in findings:
        symptoms |= SYMPTOM_BY_SUBJECT.get(finding.subject, Symptom(0))
    # A shift that is diagnosed as a sensor fault is no evidence of damage.
    if shift and FLAGS_BY_CAUSE.get(shift.causes[0].cause, HAS_GAS_PATH_FAULT) == HAS_GAS_PATH_FAULT:
        symptoms |= Symptom.GAS_PATH
    return next((p.condition for p in PATTERNS if symptoms & p.first and symptoms & p.second), None)
