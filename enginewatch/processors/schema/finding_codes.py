"""Coded findings: the component that a person confirmed, or no fault found."""

import re
from collections.abc import Iterable
from datetime import datetime
from typing import Literal, NamedTuple

from enginewatch.models.components import COMPONENTS, SHOP_VISIT

NO_FAULT_FOUND = "no_fault_found"
OTHER_COMPONENT = "other"  # a confirmed fault in a component that has no code
GAS_PATH_CODES = tuple(component.name for component in COMPONENTS[SHOP_VISIT + 1 :])
MECHANICAL_CODES = (
    "bearing", "gearbox", "oil_leak", "oil_pump", "oil_filter", "oil_cooler", "oil_sensor", "fan_imbalance",
    "core_imbalance", "vibration_sensor", "combustor", "fuel_system", "ignition", "starter",
)  # fmt: skip
CODE_BY_ALIAS = {"nff": NO_FAULT_FOUND, "no_fault": NO_FAULT_FOUND, "no_findings": NO_FAULT_FOUND}

# What a time marks: the start of the fault, the opening of its alert, or its discovery.
TimeBasis = Literal["onset", "alert", "finding"]


class ConfirmedFinding(NamedTuple):
    aircraft: str
    position: int | None
    serial: str | None
    component: str  # a normalized code
    time: datetime
    time_basis: TimeBasis


def list_finding_codes(user_components: Iterable[str] = ()) -> list[str]:
    """Return each code once: the built-in ones, `user_components`, `other` and `no_fault_found`."""
    codes = (*GAS_PATH_CODES, *MECHANICAL_CODES, *user_components, OTHER_COMPONENT, NO_FAULT_FOUND)
    return list(dict.fromkeys(codes))


def normalize_finding_code(text: str) -> str:
    """Return the key under which the code `text` is compared.

    >>> [normalize_finding_code(text) for text in (" HPT", "EGT sensor", "NFF", "No fault found")]
    ['hpt', 'egt_sensor', 'no_fault_found', 'no_fault_found']
    """
    code = re.sub(r"[\s-]+", "_", text.strip().lower())
    return CODE_BY_ALIAS.get(code, code)
