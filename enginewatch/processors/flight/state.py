"""The saved in-flight state: one nested record per component. A layout change is a new state format."""

import math

import numpy as np

from enginewatch.models.compiled import Records
from enginewatch.processors.flight import (
    conditions,
    divergence,
    drift,
    exceedances,
    filtering,
    mechanical,
    phases,
    power_readings,
    regression,
    run_state,
    sensors,
    sisters,
    snapshots,
    summary,
    summary_trend,
)
from enginewatch.processors.flight.records import AIRCRAFT_FIELD_COUNT
from enginewatch.processors.ingest.aircraft import FlightState
from enginewatch.processors.schema.channels import CHANNEL_COUNT
from enginewatch.processors.schema.messages import MAX_ENGINES

NEW_FLIGHT_GAP_S = 1800.0

CLOCK = np.dtype([("last_sample_s", "f8"), ("contiguous_since_s", "f8")])
SCREENING = np.dtype(
    [
        ("held_air", "f8", AIRCRAFT_FIELD_COUNT),
        ("held_air_s", "f8", AIRCRAFT_FIELD_COUNT),
        ("recent", "f8", (MAX_ENGINES, CHANNEL_COUNT, 2)),
    ]
)
# The state of one aircraft. The initial value is all zeros.
FLIGHT = np.dtype(
    [
        ("engine_count", "i8"),
        ("clock", CLOCK),
        ("screening", SCREENING),
        ("phase", phases.STATE),
        ("snapshot", snapshots.STATE),
        ("conditions", conditions.STATE),
        ("sisters", sisters.AIRCRAFT_STATE),
        ("divergence", divergence.STATE),  # of all engines together
        ("summary", summary.AIRCRAFT_STATE),
        ("trend", summary_trend.LEVELS),
        ("power", power_readings.STATE),  # last, because a record of state format 2 ends before it
    ],
    align=True,
)
ENGINE = np.dtype(
    [
        ("installation", "i8"),  # the installation number plus 1
        ("work_s", "f8"),  # the time of the latest recorded work that has been applied
        ("sensors", sensors.STATE),
        ("run", run_state.STATE),
        ("exceedances", exceedances.STATE),
        ("filter", filtering.STATE),
        ("regression", regression.STATE),
        ("drift", drift.STATE),
        ("divergence", divergence.STATE),
        ("mechanical", mechanical.STATE),
        ("summary", summary.STATE),
        ("trend", summary_trend.STATE),
    ],
    align=True,
)
INITIAL_ENGINE = np.zeros(1, ENGINE)
for _component, _fields in {
    "sensors": ("level", "thrust_at_change_pct", "switches"),
    "run": ("fast_ewma", "slow_ewma", "min_egt_c", "start_duration_s", "start_peak_egt_c"),
    "filter": ("lagged_n1_pct", "mean_deviation_c", "sister_offset_c"),
    "mechanical": ("mean_oil_pressure_psi",),
    "summary": ("extremes",),
    "trend": ("window",),
}.items():
    for _field in _fields:
        INITIAL_ENGINE[_component][_field] = math.nan

# The names of the timestamp fields, keyed by component.
FLIGHT_TIMESTAMPS = {
    "clock": ("last_sample_s", "contiguous_since_s"),
    "screening": ("held_air_s",),
    "phase": ("since_s", "departed_s"),
    "snapshot": ("window_start_s",),
    "conditions": ("last_ground_s", "compared_s", "switched_s"),
}
ENGINE_TIMESTAMPS = {
    "sensors": ("resumed_s",),
    "run": ("last_surge_s", "last_start_s"),
    "exceedances": ("checked_s",),
    "filter": ("updated_s",),
}


def unpack_records(saved: list[bytes], dtype: np.dtype[np.void], count: int) -> Records:
    """Return a writable array of `dtype`, in which each item of `saved` is zero-padded to `count` records."""
    return np.frombuffer(
        bytearray().join([part.ljust(count * dtype.itemsize, b"\0") for part in saved]), dtype
    )


def has_critical_divergence(state: FlightState | None, position: int) -> bool:
    """Return whether the engine at `position` in `state` has an open critical divergence."""
    engines = np.frombuffer(state.engine_records if state else b"", ENGINE)
    return bool(engines["divergence"]["is_critical"][position - 1 : position].any())
