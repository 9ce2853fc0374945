"""Infers the flight phase of each report whose row has none."""

import numpy as np

from enginewatch.agent.readers.tables.column_names import normalize_name, split_camel_case
from enginewatch.agent.readers.tables.row_blocks import (
    NAMED_PHASE_FIELD,
    Floats,
    Mask,
    RowBlock,
    RowSchema,
    fill_missing,
)
from enginewatch.processors.schema.messages import Phase

REPORT_PHASES: dict[str, Phase] = {"01": "cruise", "02": "cruise", "04": "takeoff"}  # Airbus report numbers
NAMED_PHASES: tuple[Phase, ...] = ("takeoff", "climb", "cruise")
MIN_CRUISE_ALTITUDE_FT, MIN_CRUISE_MACH = 20_000, 0.55
MAX_TAKEOFF_ALTITUDE_FT, MAX_TAKEOFF_MACH = 16_000, 0.4
MAX_USUAL_AIRFIELD_ALTITUDE_FT = 8000
MAX_TAKEOFF_IAS_KT = 140  # of a turboprop, whose rows have no Mach number
MAX_TAXI_MACH = 0.1
MIN_HIGH_POWER_N1_PCT = 70
MAX_FLIGHT_IDLE_N1_PCT = 50


def find_named_phase(name: str) -> Phase | None:
    """Return the only phase that the name of a sheet or file mentions, or None.

    >>> find_named_phase("fleet_Take-off_2025"), find_named_phase("takeoff and cruise")
    ('takeoff', None)
    """
    words = normalize_name(split_camel_case(name)).replace("take off", "takeoff").split()
    phases = [phase for phase in NAMED_PHASES if phase in words]
    return phases[0] if len(phases) == 1 else None


def infer_phases(rows: RowBlock, schema: RowSchema) -> Floats:
    """Return the phase that each report's number or name or its air data establishes, or NaN."""
    report, altitude_ft, mach, n1_pct, named_phase = _read_columns(
        rows, schema, "report", "altitude_ft", "mach", "n1_pct", NAMED_PHASE_FIELD
    )
    phases = schema.map_labels(report, lambda name: REPORT_PHASES.get(name) or find_named_phase(name))
    is_high_and_fast = (altitude_ft >= MIN_CRUISE_ALTITUDE_FT) & (mach >= MIN_CRUISE_MACH)
    is_low_and_slow = (altitude_ft < MAX_TAKEOFF_ALTITUDE_FT) & (mach < MAX_TAKEOFF_MACH)
    # The top of a climb and an idle descent have the air data of cruise.
    is_idle = (n1_pct != 0) & (n1_pct < MAX_FLIGHT_IDLE_N1_PCT)
    rules: list[tuple[Mask, Phase]] = [
        (is_high_and_fast & ~is_idle & (named_phase != schema.encode_label("climb")), "cruise"),
        (is_low_and_slow & (n1_pct >= MIN_HIGH_POWER_N1_PCT), "takeoff"),
    ]
    fill_missing(phases, _apply_rules(rules, None, schema))
    return phases


def guess_phases(rows: RowBlock, schema: RowSchema) -> Floats:
    """Return the likeliest phase of each report, for use where `infer_phases` has too little evidence."""
    altitude_ft, mach, ias_kt, n1_pct, margin_c, deviation_c, phases = _read_columns(
        rows, schema, "altitude_ft", "mach", "ias_kt", "n1_pct", "oem_egt_margin_c", "oem_egt_deviation_c",
        NAMED_PHASE_FIELD,
    )  # fmt: skip
    has_no_air_data = np.isnan(altitude_ft) & np.isnan(mach)
    # Each negated comparison is also true for a missing value.
    is_low = ~(altitude_ft >= MAX_USUAL_AIRFIELD_ALTITUDE_FT)
    is_slow = np.where(np.isnan(mach), ~(ias_kt >= MAX_TAKEOFF_IAS_KT), mach < MAX_TAKEOFF_MACH)
    is_low_power = n1_pct < MIN_HIGH_POWER_N1_PCT
    rules: list[tuple[Mask, Phase]] = [
        # Manufacturers compute the margin at take-off. Most aircraft send only cruise reports.
        (has_no_air_data & ~np.isnan(margin_c) & np.isnan(deviation_c), "takeoff"),
        (has_no_air_data, "cruise"),
        (is_low_power & is_low & ~(mach >= MAX_TAXI_MACH), "ground"),
        (is_low_power, "descent"),
        (is_low & is_slow, "takeoff"),
        # A jet at high power below its cruise level or speed is climbing. A turboprop has no Mach or N1.
        (~np.isnan(altitude_ft + mach + n1_pct), "climb"),
    ]
    return np.where(np.isnan(phases), _apply_rules(rules, "cruise", schema), phases)


def _read_columns(rows: RowBlock, schema: RowSchema, *fields: str) -> list[Floats]:
    """Return each of `fields` for every row. An engine field has the maximum over the engines."""
    return [
        np.fmax.reduce(schema.get_column(rows, field).reshape(len(rows), -1), axis=1)
        if schema.has_field(field)
        else np.full(len(rows), np.nan)
        for field in fields
    ]


def _apply_rules(rules: list[tuple[Mask, Phase]], default: Phase | None, schema: RowSchema) -> Floats:
    """Return, for each row, the phase of the first of `rules` that holds, or else `default`."""
    phases = [schema.encode_label(phase) for _, phase in rules]
    return np.select([condition for condition, _ in rules], phases, schema.encode_label(default))
