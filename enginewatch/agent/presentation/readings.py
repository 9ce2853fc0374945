"""An engine's history as columns, whether it comes from the database or from a replay's scores."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from enginewatch.processors.schema.channels import PLAUSIBLE_RANGES
from enginewatch.processors.schema.outputs import PHASES

type Floats = NDArray[np.float64]

MAX_DERIVED_MAGNITUDE = 1e6  # limit on a deviation, trend or margin, so that sums remain finite
FLIGHT_SUMMARY_PHASE = "flight_summary"  # stands in for the phase in the row of a flight's summary
PHASE_NAMES = (*PHASES, FLIGHT_SUMMARY_PHASE)


def get_plausible_range(field_name: str) -> tuple[float, float]:
    """Return the minimum and the maximum of a plausible value of the field `field_name`."""
    minimum = 0.0 if field_name == "cycles" else -MAX_DERIVED_MAGNITUDE
    return PLAUSIBLE_RANGES.get(field_name, (minimum, MAX_DERIVED_MAGNITUDE))


@dataclass(frozen=True, slots=True)
class Readings:
    """Rows in time order. `columns` is keyed by the messages' field names, and NaN is a missing value.

    The column `phase` has indexes into `PHASE_NAMES`, and `is_late` is 1 for a report with the `late` flag.
    """

    times_s: Floats
    columns: Mapping[str, Floats]

    def __len__(self) -> int:
        return len(self.times_s)

    def get(self, field_name: str) -> Floats:
        """Return the column `field_name`, which is all NaN if no row has it."""
        return self.columns[field_name] if field_name in self.columns else np.full(len(self), np.nan)

    def has(self, field_name: str) -> bool:
        """Return whether any row has a value of `field_name`."""
        return field_name in self.columns and not np.isnan(self.columns[field_name]).all()

    def select(self, rows: NDArray[Any]) -> Readings:
        """Return the rows that the mask or the indexes `rows` select."""
        indexes = np.flatnonzero(rows) if rows.dtype == np.bool_ else rows
        return Readings(
            self.times_s[indexes], {name: column[indexes] for name, column in self.columns.items()}
        )

    def select_phase(self, phase: str) -> Readings:
        """Return the rows of `phase`, which is one of `PHASE_NAMES`."""
        return self.select(self.get("phase") == PHASE_NAMES.index(phase))

    def select_period(self, first_s: float, last_s: float) -> Readings:
        """Return the rows from `first_s` to `last_s`, inclusive."""
        return self.select((self.times_s >= first_s) & (self.times_s <= last_s))


NO_READINGS = Readings(np.empty(0), {})


def has_value(values: Sequence[Any]) -> bool:
    """Return whether any of `values` is not None."""
    # Counting is quick only for a column of None, so a filled column returns before it.
    return bool(values) and (values[-1] is not None or values.count(None) < len(values))


def build_readings(field_names: Sequence[str], rows: Sequence[Sequence[Any]]) -> Readings:
    """Return `rows`, each a time and then the values of `field_names`. Implausible values become NaN."""
    if not rows:
        return NO_READINGS
    times_s, *value_lists = zip(*rows, strict=True)
    columns = {
        name: np.array(values, np.float64)
        for name, values in zip(field_names, value_lists, strict=True)
        if has_value(values)
    }
    return screen_columns(np.array(times_s, np.float64), columns)


def screen_columns(times_s: Floats, columns: Mapping[str, Floats]) -> Readings:
    """Return `columns`, whose rows are at `times_s`, in time order. Implausible values become NaN."""
    screened = {}
    for name, column in columns.items():
        minimum, maximum = get_plausible_range(name)
        screened[name] = np.where((column >= minimum) & (column <= maximum), column, np.nan)
    return concatenate_readings([Readings(times_s, screened)])


def concatenate_readings(parts: Iterable[Readings]) -> Readings:
    """Return the rows of all `parts`, in time order."""
    parts = [NO_READINGS, *parts]
    times_s = np.concatenate([part.times_s for part in parts])
    names = dict.fromkeys(name for part in parts for name in part.columns)
    columns = {name: np.concatenate([part.get(name) for part in parts]) for name in names}
    readings = Readings(times_s, columns)
    return readings if (np.diff(times_s) >= 0).all() else readings.select(times_s.argsort(kind="stable"))


def merge_intervals(readings: Readings, interval_s: float) -> Readings:
    """Return one row for each multiple of `interval_s` that has `readings`, with each column's maximum."""
    times_s, starts = np.unique(readings.times_s // interval_s * interval_s, return_index=True)
    return Readings(
        times_s, {name: np.fmax.reduceat(column, starts) for name, column in readings.columns.items()}
    )
