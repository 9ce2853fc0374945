"""Infers whether fuel flow is in kilograms or pounds, which Airbus reports do not state."""

lazy import numpy as np

from enginewatch.processors.ingest.acars.layouts import FuelRule
from enginewatch.processors.schema.messages import Report
from enginewatch.processors.schema.units import KG_PER_LB
lazy from enginewatch.models.physics.atmosphere import compute_pressure_ratio, compute_temperature_ratio

# An A320 weighs over 3,000 tens of kilograms, and under 3,000 hundreds of pounds.
MIN_WEIGHT_TENS_OF_KG = 3000
# An A330's corrected cruise fuel flow is under 14,000 in kg/h and over 17,000 in lb/h.
MAX_CORRECTED_KG_H = 14_000
MIN_CORRECTED_LB_H = 17_000


def convert_fuel_flows_to_kg_h(
    rule: FuelRule, report: Report, gross_weight: float | None
) -> list[float | None]:
    """Return the unconverted fuel flows of `report` in kg/h, or None for each if the unit is ambiguous.

    `rule` selects whether the unit is inferred from `gross_weight` or from the corrected fuel flow.
    """
    flows = [engine.fuel_flow_kg_h for engine in report.engines]
    factor = (
        _infer_factor_from_weight(gross_weight)
        if rule == "by_gross_weight"
        else _infer_factor_from_flow(report)
    )
    return [None if flow is None or factor is None else round(flow * factor, 1) for flow in flows]


def _infer_factor_from_weight(gross_weight: float | None) -> float | None:
    if gross_weight is None or gross_weight <= 0:
        return None
    return 1.0 if gross_weight >= MIN_WEIGHT_TENS_OF_KG else 10 * KG_PER_LB


def _infer_factor_from_flow(report: Report) -> float | None:
    corrected = compute_corrected_fuel_flow(report)
    if corrected is None:
        return None
    if corrected < MAX_CORRECTED_KG_H:
        return 1.0
    return KG_PER_LB if corrected > MIN_CORRECTED_LB_H else None


def compute_corrected_fuel_flow(report: Report) -> float | None:
    """Return fuel flow / (δ √θ) for `report`, or None without valid air data.

    The highest flow is used, because another engine may be throttled back.
    """
    flows = [engine.fuel_flow_kg_h for engine in report.engines if engine.fuel_flow_kg_h is not None]
    altitude_ft, mach, tat_c = report.altitude_ft, report.mach, report.tat_c
    if not flows or altitude_ft is None or mach is None or tat_c is None:
        return None
    if not (-2000 <= altitude_ft <= 60_000 and 0 <= mach <= 1 and -100 <= tat_c <= 100):
        return None
    delta, theta = (
        compute_pressure_ratio(np.array(altitude_ft), np.array(mach)),
        compute_temperature_ratio(np.array(tat_c)),
    )
    return float(max(flows) / (delta * np.sqrt(theta)))
