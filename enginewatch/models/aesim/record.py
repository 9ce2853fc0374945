"""The engine record: one engine's inputs and readings over one flight, at 1 Hz."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import binary_dilation, uniform_filter1d

from enginewatch.models.physics import atmosphere
from enginewatch.models.physics.atmosphere import ZERO_CELSIUS_K, Floats

Mask = NDArray[np.bool_]
Indexes = NDArray[np.intp]

AMBIENT_C, ALTITUDE_FT, MACH, THROTTLE, RUNNING = range(5)  # column indexes of a mission
BLEED_VALVE, PACK, ENGINE_ANTI_ICE, AIRFRAME_ANTI_ICE = SWITCH_COLUMNS = range(5, 9)  # 1 is open or on
DEFAULT_SWITCHES = (1.0, 1.0, 0.0, 0.0)  # for a switch that is not recorded
SISTER_COLUMNS = [THROTTLE, RUNNING, BLEED_VALVE, PACK]
POSITION_COUNT = 4  # the most engines on one aircraft
OUTPUT_CHANNELS = ("n1_pct", "t3_c", "egt_c", "n2_pct", "fuel_flow_kg_h")
N1, T3, EGT, N2, FUEL_FLOW = range(len(OUTPUT_CHANNELS))
PHASES = ("before cruise", "cruise", "after cruise")
BEFORE_CRUISE, CRUISE, AFTER_CRUISE = range(len(PHASES))

MIN_CRUISE_ALTITUDE_FRACTION = 0.8  # a fraction of the mission's maximum altitude
MAX_CRUISE_CLIMB_RATE_FT_PER_S = 3.0
MIN_AIRBORNE_MACH = 0.2
START_STOP_TRANSIENT_S = 45


@dataclass(frozen=True)
class EngineRecord:
    """One engine on one flight. Every array has one row per second."""

    engine_key: str  # the serial, or AIRCRAFT/POSITION if the serial is unknown
    flight_id: str  # The sister engines of one flight have the same id.
    mission: Floats  # The columns are `AMBIENT_C` to `AIRFRAME_ANTI_ICE`. No value is NaN.
    readings: Floats  # one column per `OUTPUT_CHANNELS` entry; NaN where missing
    is_interpolated: Mask  # True where a mission input was missing and is interpolated
    cycles: float | None = None
    off_duration_s: float | None = None  # from the previous shutdown to the first row; None if unknown
    sister_inputs: Floats | None = None  # see `attach_sisters`; None if the sisters follow this engine
    # For each of `OUTPUT_CHANNELS`, the mean and the minimum step between recorded levels; NaN if unknown.
    resolutions: tuple[float, ...] = (np.nan,) * len(OUTPUT_CHANNELS)
    rounding_steps: tuple[float, ...] = (np.nan,) * len(OUTPUT_CHANNELS)
    rate_hz: float = 1.0
    position: int | None = None  # from 1; None for the order of the flight's records
    start_time_s: float = 0.0  # Unix time

    def __len__(self) -> int:
        return len(self.mission)

    @property
    def record_id(self) -> str:
        """The identifier under which `ModelMetadata.record_ids` stores this record."""
        return f"{self.engine_key} on {self.flight_id}"

    @property
    def valid_readings(self) -> Floats:
        """`readings`, with NaN in the rows whose mission inputs are interpolated."""
        return np.where(self.is_interpolated[:, None], np.nan, self.readings)

    def resolve_sister_inputs(self) -> Floats:
        """Return `sister_inputs`, or else those of sisters that follow this engine."""
        if self.sister_inputs is not None:
            return self.sister_inputs
        throttles = np.full((len(self), POSITION_COUNT), np.nan)
        return np.column_stack([self.mission[:, SISTER_COLUMNS], throttles])

    def shift_ambient_temperature(self, offset_c: float) -> EngineRecord:
        """Return a copy with `offset_c` added to the ambient temperature."""
        return replace(self, mission=self.mission + offset_c * np.eye(self.mission.shape[1])[AMBIENT_C])


def attach_sisters(records: Sequence[EngineRecord]) -> list[EngineRecord]:
    """Return the `records` of one flight, each with the means of its running sisters' `SISTER_COLUMNS`.

    The `RUNNING` mean is over all sisters. Where none runs, the other columns are the engine's own. The
    means are followed by the throttle at each position: NaN unless that engine is a running sister.
    """
    if len(records) == 1:
        return list(records)
    inputs = np.stack([record.mission[:, SISTER_COLUMNS] for record in records])
    weights = np.stack([record.mission[:, [RUNNING]] for record in records])
    counts, sums = weights.sum(axis=0) - weights, (inputs * weights).sum(axis=0) - inputs * weights
    means = np.divide(sums, counts, out=inputs, where=counts > 0)
    means[..., SISTER_COLUMNS.index(RUNNING)] = counts[..., 0] / (len(records) - 1)
    throttles = np.full((len(records), len(records[0]), POSITION_COUNT), np.nan)
    for index, record in enumerate(records):
        column = record.position - 1 if record.position else index
        throttles[..., column] = np.where(record.mission[:, RUNNING], record.mission[:, THROTTLE], np.nan)
        throttles[index, :, column] = np.nan
    return [
        replace(record, sister_inputs=sister_inputs)
        for record, sister_inputs in zip(records, np.concatenate([means, throttles], axis=-1), strict=True)
    ]


def compute_tat_c(mission: Floats) -> Floats:
    """Return the total air temperature for each row of `mission`."""
    return (mission[:, AMBIENT_C] + ZERO_CELSIUS_K) * atmosphere.compute_ram_rise(
        mission[:, MACH]
    ) - ZERO_CELSIUS_K


def compute_ambient_c(tat_c: Floats, mach: Floats) -> Floats:
    """Return the static air temperature for total air temperature `tat_c` at `mach`."""
    return (tat_c + ZERO_CELSIUS_K) / atmosphere.compute_ram_rise(mach) - ZERO_CELSIUS_K


def compute_climb_rate_ft_per_s(mission: Floats) -> Floats:
    """Return the climb rate for each row of `mission`, as a centred 61 s moving average."""
    altitude_ft = mission[:, ALTITUDE_FT]
    return np.asarray(uniform_filter1d(np.diff(altitude_ft, prepend=altitude_ft[0]), 61, mode="nearest"))


def classify_phases(mission: Floats) -> Indexes:
    """Return an index into `PHASES` for each row of `mission`.

    Cruise spans the first to the last second of level flight near the maximum altitude. Without level
    flight, the maximum altitude separates the other two phases.
    """
    altitude_ft, is_airborne = mission[:, ALTITUDE_FT], mission[:, MACH] > MIN_AIRBORNE_MACH
    is_at_cruise_altitude = is_airborne & (altitude_ft >= MIN_CRUISE_ALTITUDE_FRACTION * altitude_ft.max())
    is_level = np.abs(compute_climb_rate_ft_per_s(mission)) < MAX_CRUISE_CLIMB_RATE_FT_PER_S
    cruise_rows = np.flatnonzero(is_at_cruise_altitude & is_level)
    peak_row = altitude_ft.argmax() if is_airborne.any() else len(mission)
    boundaries = (cruise_rows[0], cruise_rows[-1] + 1) if len(cruise_rows) else (peak_row, peak_row)
    return np.digitize(np.arange(len(mission)), np.array(boundaries))


def compute_running_mask(mission: Floats) -> Mask:
    """Return True for the rows of `mission` more than START_STOP_TRANSIENT_S from any engine-off row."""
    return np.asarray(~binary_dilation(mission[:, RUNNING] == 0, iterations=START_STOP_TRANSIENT_S))


def interpolate_gaps(values: Floats) -> Floats:
    """Return `values` with NaN interpolated linearly, and with constant extrapolation at both ends.

    >>> interpolate_gaps(np.array([np.nan, 1.0, np.nan, 3.0]))
    array([1., 1., 2., 3.])
    """
    indexes = np.flatnonzero(np.isfinite(values))
    return np.interp(np.arange(len(values)), indexes, values[indexes]) if len(indexes) else values


def impute_from_sisters(values: Floats, sister_series: Iterable[Floats]) -> Floats:
    """Replace NaN in `values` with the first available of `sister_series`, plus the interpolated offset.

    This assumes that the throttles of one aircraft move together.
    """
    for sister_values in sister_series:
        values = np.where(np.isnan(values), sister_values + interpolate_gaps(values - sister_values), values)
    return values
