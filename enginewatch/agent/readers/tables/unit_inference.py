"""Infers or checks the units of columns whose names specify no unit."""

from collections import Counter
from collections.abc import Callable

import msgspec

from enginewatch.agent.readers.mapping import format_mapping_hint
from enginewatch.agent.readers.tables.row_blocks import ParsedRow, Values
from enginewatch.errors import UserError
from enginewatch.processors.ingest.acars.fuel_units import compute_corrected_fuel_flow
from enginewatch.processors.schema.fleet import Fleet
from enginewatch.processors.schema.identity import normalize_registration
from enginewatch.processors.schema.messages import Report
from enginewatch.processors.schema.units import IDENTITY, POUNDS_PER_HOUR, Unit

# Corrected fuel flow in kg/h at cruise or take-off power, keyed by engine or aircraft type prefix.
# The same flows in lb/h are 2.2 times higher, which is outside each range.
CORRECTED_FLOW_RANGES_KG_H = {
    ("CFM56", "V25", "LEAP", "PW11", "A318", "A319", "A320", "A321"): (2400, 5100),
    ("TRENT7", "CF6", "PW4", "A330"): (6500, 12_500),
}
UNIT_NAMES = {IDENTITY: "kg/h", POUNDS_PER_HOUR: "lb/h"}
MIN_N1_PCT = 70.0
MIN_SUSPECT_VALUE_COUNT = 3

# Maps a field to the mapping entry for its likely unit, and a predicate that is true for values in that unit.
UNIT_CHECKS: dict[str, tuple[str, Callable[[float, Values], bool]]] = {
    "egt_c": (
        'egt = "F"',
        lambda egt, aircraft: 1100 < egt < 2000 or (_is_at_cruise_speed(aircraft) and 950 < egt < 2000),
    ),
    "tat_c": ('tat = "K"', lambda tat, _: 180 < tat < 340),
    "altitude_ft": (
        'altitude = "m" or "FL"',
        lambda altitude, aircraft: _is_at_cruise_speed(aircraft) and altitude < 13_500,
    ),
    "n1_pct": ('n1 = "fraction"', lambda n1, _: 0.1 < n1 < 1.2),
    "n2_pct": ('n2 = "fraction"', lambda n2, _: 0.1 < n2 < 1.2),
}


def _is_at_cruise_speed(aircraft: Values) -> bool:
    return bool(0.7 < aircraft.get("mach", 0) < 1)


def check_assumed_units(fields: set[str], sample: list[ParsedRow]) -> None:
    """Raise `UserError` if the rows in `sample` contradict the default unit of one of `fields`."""
    for field, (suggested_entry, is_suspect) in UNIT_CHECKS.items():
        if field not in fields:
            continue
        values = [
            (part[field], row.aircraft)
            for row in sample
            for part in (row.aircraft, *row.engines)
            if field in part
        ]
        cruise_values = [
            (value, aircraft) for value, aircraft in values if _is_at_cruise_speed(aircraft)
        ] or values
        suspect_values = [value for value, aircraft in cruise_values if is_suspect(value, aircraft)]
        if len(suspect_values) >= max(MIN_SUSPECT_VALUE_COUNT, 0.8 * len(cruise_values)):
            hint = format_mapping_hint(f"it under [units], such as {suggested_entry},")
            raise UserError(
                f"a column has no unit, and values such as {suspect_values[0]:g} are unlikely for {field}. "
                f"Add the unit to the column's name, or {hint}"
            )


def infer_fuel_unit(
    sample: list[ParsedRow], fleet: Fleet, usual_unit: Unit | None
) -> tuple[Unit, str] | None:
    """Return the fuel flow unit of the rows in `sample` and the reason, or None if they have no flow.

    The unit follows from the flow range of the engine type, which `fleet` may supply, or else it is the
    `usual_unit` of the column's name. Raises `UserError` if the unit is ambiguous.
    """
    flows = [
        engine["fuel_flow_kg_h"] for row in sample for engine in row.engines if engine.get("fuel_flow_kg_h")
    ]
    if not flows:
        return None
    votes = Counter(_infer_row_fuel_unit(row, fleet) for row in sample)
    for unit, other in ((IDENTITY, POUNDS_PER_HOUR), (POUNDS_PER_HOUR, IDENTITY)):
        if votes[unit] > 10 * votes[other] and votes[unit] > votes["neither"]:
            return unit, f"for these engines its values can only be {UNIT_NAMES[unit]}"
    if usual_unit:
        return usual_unit, f"it is read as {UNIT_NAMES[usual_unit]}, as is usual for its name"
    hint = format_mapping_hint('fuel_flow = "kg/h" or "lb/h" under [units]')
    raise UserError(
        f"the fuel flow column has no unit, and {flows[0]:g} could be kg/h or lb/h. "
        f"Add the unit to the column's name, or {hint}"
    )


def _infer_row_fuel_unit(row: ParsedRow, fleet: Fleet) -> Unit | str:
    values = {"aircraft": "?", **row.aircraft, "time": row.time, "phase": "cruise"}
    try:
        report = msgspec.convert(values | {"engines": row.engines}, Report)
    except msgspec.ValidationError:
        return "no evidence"
    report.aircraft = fleet.resolve_name(report.aircraft)
    engine = fleet.fill_engine_types(report).engines[0]
    corrected = compute_corrected_fuel_flow(report)
    if corrected is None or (engine.n1_pct or 0) < MIN_N1_PCT:
        return "no evidence"
    types = [normalize_registration(name or "") for name in (engine.type, report.aircraft_type)]
    for prefixes, (min_kg_h, max_kg_h) in CORRECTED_FLOW_RANGES_KG_H.items():
        if any(name.startswith(prefixes) for name in types):
            units = (
                unit
                for unit in (IDENTITY, POUNDS_PER_HOUR)
                if min_kg_h <= unit.convert(corrected) <= max_kg_h
            )
            return next(units, "neither")
    return "no evidence"
