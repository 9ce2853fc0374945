"""Migrates the in-flight records of state format 1, which had no learned model of the sisters."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from enginewatch.models.compiled import Records
from enginewatch.models.record_migration import RecordMigration
from enginewatch.processors.alerts.lines import make_alert_key
from enginewatch.processors.flight import state as flight
from enginewatch.processors.flight.conditions import estimate_relative_egt_c
from enginewatch.processors.flight.records import AIRCRAFT_FIELD_COUNT, FORMAT_1_SHIFT_SUBJECT
from enginewatch.processors.flight.regression import LEVEL
from enginewatch.processors.ingest.aircraft import OpenAlert
from enginewatch.processors.schema.channels import CHANNEL_COUNT, EGT, N1
from enginewatch.processors.schema.messages import MAX_ENGINES
from enginewatch.processors.state import layouts_1, renames_1
from enginewatch.processors.state.saved_state import check_flight_lengths

FLIGHT_MIGRATION = RecordMigration(layouts_1.FLIGHT, flight.FLIGHT, renames_1.FLIGHT)
ENGINE_MIGRATION = RecordMigration(layouts_1.FLIGHT_ENGINE, flight.ENGINE, renames_1.FLIGHT_ENGINE)
# The new fields that do not start at zero, keyed by component.
NEW_FIELDS = {
    "sensors": ("switches",),
    "run": ("start_duration_s", "start_peak_egt_c"),
    "summary": ("extremes",),
    "trend": ("window",),
}


def migrate_flight(flight_record: bytes, engine_records: bytes) -> tuple[bytes, bytes]:
    """Return the format 1 `flight_record` and `engine_records` in the current layouts."""
    check_flight_lengths(flight_record, engine_records, layouts_1.FLIGHT, layouts_1.FLIGHT_ENGINE)
    flight_bytes, engine_bytes = (
        FLIGHT_MIGRATION.convert(flight_record),
        ENGINE_MIGRATION.convert(engine_records),
    )
    snapshot = flight_bytes.view(flight.FLIGHT)["snapshot"][0, 0]
    for name, missing in (("sums", 0), ("counts", 0), ("best_means", np.nan)):
        _widen_snapshot_values(snapshot[name], missing)
    old, engines = (
        np.frombuffer(engine_records, layouts_1.FLIGHT_ENGINE),
        engine_bytes.view(flight.ENGINE)[:, 0],
    )
    for component, names in NEW_FIELDS.items():
        for name in names:
            engines[component][name] = flight.INITIAL_ENGINE[component][name]
    for old_name, name in renames_1.EXCEEDANCES.items():
        values = old[old_name][:, 0]  # the second row was for late samples
        engines["exceedances"][name][tuple(map(slice, values.shape))] = values
    engines["run"]["surge_reference"] = old["lately"]
    _restore_open_shifts(old, engines)
    return flight_bytes.tobytes(), engine_bytes.tobytes()


def _widen_snapshot_values(values: NDArray[Any], missing: float) -> None:
    """Spread the 5 aircraft values and 9 values per engine of format 1 over the current `values` layout."""
    old = values[..., 5 : 5 + 9 * MAX_ENGINES].copy()
    values[..., 5:] = missing
    for engine in range(MAX_ENGINES):
        first = AIRCRAFT_FIELD_COUNT + CHANNEL_COUNT * engine
        values[..., first : first + 9] = old[..., 9 * engine : 9 * (engine + 1)]


def _restore_open_shifts(old: Records, engines: Records) -> None:
    """Set the levels of `engines` from the references in `old`, so that each open shift can recover."""
    levels, has_level = engines["regression"]["coefficients"][..., LEVEL], engines["regression"]["has_level"]
    for e in np.flatnonzero(old["parted"]):
        readings = old["before_parting"][e, : len(old)].astype(float)
        egt_c = readings[:, EGT] - list(map(estimate_relative_egt_c, readings[:, N1]))
        levels[:, EGT], has_level[:, EGT] = np.nan_to_num(egt_c), np.isfinite(egt_c)
        engines["divergence"]["shift"][e, EGT] = old["parted"][e] * old["widest_c"][e]
        engines["divergence"]["shift_n1_pct"][e] = readings[e, N1]
    for k in np.flatnonzero(old["away"].any(axis=0)):
        levels[:, k], has_level[:, k] = np.nan_to_num(old["usual_gap"][:, k]) * old["away"][:, k], True


def join_in_flight_shifts(alerts: dict[str, OpenAlert]) -> None:
    """Give each open in-flight shift in `alerts` the key of its engine's shift, unless that one is open."""
    for position in range(1, MAX_ENGINES + 1):
        old_key, key = (
            make_alert_key(position, "shift", subject) for subject in (FORMAT_1_SHIFT_SUBJECT, "")
        )
        if old_key in alerts and key not in alerts:
            alerts[key] = alerts.pop(old_key)
