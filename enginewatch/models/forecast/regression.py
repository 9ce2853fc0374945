"""One engine's deterioration as a linear model, for each candidate time constant of fouling.

    loss = level + rate × exposure + break-in + fouling(exposure since a wash) + steps + season + errors

The first `SHARED_COUNT` coefficients have the prior of the engine's type. The others are the engine's own.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from enginewatch.models.forecast import terms
from enginewatch.models.forecast.detection import LossEvent
from enginewatch.models.forecast.history import Floats
from enginewatch.models.forecast.series import LossSeries

TIME_CONSTANTS_DAYS = np.array([15.0, 25.0, 40.0, 60.0, 90.0, 135.0, 200.0, 350.0, 1000.0])
REFERENCE_INTERVAL_DAYS, BIN_DAYS = 180.0, 6
BREAK_IN_CYCLES = 1000.0
# `RATE` is in °C per year of exposure, `FOULING` is its size `REFERENCE_INTERVAL_DAYS` after a wash, and the
# break-in terms count from the first reading (`EARLY_LOSS`) and from new or from a shop visit (`BREAK_IN`).
RATE, FOULING, FIRST_FOULING, EARLY_LOSS, BREAK_IN, SINE, COSINE = range(SHARED_COUNT := 7)
PARTIAL_WASH_SD_C = 6.0  # of the fouling that such a wash leaves
PAST_RATE_SD_C_PER_YEAR = 2.0  # between the current rate and that before a shop visit
# The indexes of the state that a forecast starts from. The break-in terms are the losses still to come.
LEVEL_NOW, RATE_NOW, FOULING_USUAL, FOULING_CURRENT, RESIDUE_NOW, EARLY_LOSS_LEFT, BREAK_IN_LEFT = range(
    STATE_COUNT := 7
)


class NoiseScales(NamedTuple):
    """The type's variation that is not white noise."""

    wash_sd_c: float  # between washes, in the fouling that is left and in the fouling that follows
    wander_variance_c2_per_day: float
    transient_sd_c: float  # of errors that last for weeks but do not accumulate, such as a missed wash


@dataclass(frozen=True, slots=True)
class EngineRegression:
    """The design and normal equations of one engine. A leading axis indexes `TIME_CONSTANTS_DAYS`."""

    design: Floats  # the shape is (time constant count, row count, coefficient count)
    row_sizes: NDArray[np.intp]  # the number of readings in each row
    precision: Floats
    information: Floats
    state_map: Floats  # the shape is (time constant count, `STATE_COUNT`, coefficient count)
    fixed_sd: Floats  # the prior standard deviation of each own coefficient; 0 if `NoiseScales` sets it
    interval_starts: NDArray[np.intp]  # the index of the first reading of each wash interval
    residue_columns: slice  # of each wash interval
    fouling_columns: slice  # of each wash interval
    wander_columns: slice
    transient_columns: slice
    days_since_wash: float  # exposure days

    def build_prior_precision(self, scales: NoiseScales) -> Floats:
        """Return the prior precision of each coefficient under `scales`, with 0 for the shared ones."""
        sd = self.fixed_sd.copy()
        sd[self.residue_columns] = sd[self.residue_columns].clip(scales.wash_sd_c)
        sd[self.fouling_columns] = scales.wash_sd_c
        sd[self.wander_columns] = np.sqrt(scales.wander_variance_c2_per_day)
        sd[self.transient_columns] = scales.transient_sd_c
        return np.concatenate([np.zeros(SHARED_COUNT), sd[SHARED_COUNT:] ** -2])


def compute_fouling_shape(days_since_wash: Floats | float, time_constant_days: Floats | float) -> Floats:
    """Return the fouling `days_since_wash` after a wash, as a multiple of that at the reference interval."""
    shape: Floats = np.expm1(-np.divide(days_since_wash, time_constant_days))
    return np.asarray(shape / np.expm1(-REFERENCE_INTERVAL_DAYS / np.asarray(time_constant_days)))


def build_regression(series: LossSeries, events: Sequence[LossEvent]) -> EngineRegression:
    """Return the regression of `series`, whose washes, shop visits and steps are `events`."""
    # Work after the last reading has no measured size, so only a wash applies.
    reading_count = len(series.day)
    events = [event for event in events if event.index < reading_count or event.kind == "wash"]
    # Each row is the mean of a few readings between events. One more row represents the present.
    bin_starts = np.flatnonzero(np.diff(series.day // BIN_DAYS, prepend=-np.inf))
    rows = np.unique([*bin_starts.tolist(), *(event.index for event in events), reading_count])
    weight = np.add.reduceat(series.weight, rows[:-1])
    day, exposure_days, loss_c = (
        np.append(np.add.reduceat(series.weight * values, rows[:-1]) / weight, values[-1])
        for values in (series.day, series.exposure_days, series.loss_c)
    )
    cleanings = np.unique([0, *(event.index for event in events if event.kind != "step")])
    shop_visits = np.unique([0, *(event.index for event in events if event.kind == "shop_visit")])
    steps = np.unique([event.index for event in events if event.kind != "wash"]).astype(np.intp)

    interval, run = (np.searchsorted(starts, rows, "right") - 1 for starts in (cleanings, shop_visits))
    days_since_wash = exposure_days - series.exposure_days.take(cleanings[interval], mode="clip")
    decay = np.exp(-days_since_wash / TIME_CONSTANTS_DAYS[:, None])
    fouling = compute_fouling_shape(days_since_wash, TIME_CONSTANTS_DAYS[:, None])
    is_in_interval = interval[:, None] == np.arange(len(cleanings))
    run_days = exposure_days - series.exposure_days[shop_visits[run]]
    age_cycles = run_days * series.cycles_per_exposure_day + np.where(run, 0.0, series.first_age_cycles)
    past_rates = (run[:, None] == np.arange(len(shop_visits) - 1)) * run_days[:, None] / terms.YEAR_DAYS
    wander = terms.build_wander_terms(exposure_days)

    permanent_blocks = (np.ones((len(rows), 1)), rows[:, None] >= steps, past_rates, wander)
    permanent_sds = (terms.LEVEL_SD_C, terms.STEP_SD_C, PAST_RATE_SD_C_PER_YEAR, 0.0)
    permanent = np.hstack(permanent_blocks)
    permanent_end = SHARED_COUNT + permanent.shape[1]
    residue_columns = slice(permanent_end, permanent_end + len(cleanings))
    fouling_columns = slice(residue_columns.stop, residue_columns.stop + len(cleanings))
    transients = -np.diff(wander / wander[-1].clip(1e-9), prepend=1, append=0)  # triangles between the ramps
    transient_columns = slice(fouling_columns.stop, fouling_columns.stop + transients.shape[1])
    design = np.empty((len(TIME_CONSTANTS_DAYS), len(rows), transient_columns.stop))
    design[:, :, transient_columns] = transients
    design[:, :, RATE] = run_days / terms.YEAR_DAYS
    design[:, :, FOULING] = fouling
    design[:, :, FIRST_FOULING] = decay * (interval == 0)
    design[:, :, EARLY_LOSS] = -np.exp(-exposure_days / terms.BREAK_IN_DAYS)
    design[:, :, BREAK_IN] = -np.exp(-age_cycles / BREAK_IN_CYCLES)
    design[:, :, SINE : COSINE + 1] = terms.build_season_terms(day)
    design[:, :, SHARED_COUNT:permanent_end] = permanent
    design[:, :, residue_columns] = decay[:, :, None] * is_in_interval
    design[:, :, fouling_columns] = fouling[:, :, None] * is_in_interval

    present = design[:, -1]
    state_map = np.zeros((len(TIME_CONSTANTS_DAYS), STATE_COUNT, design.shape[2]))
    level_columns = [RATE, EARLY_LOSS, BREAK_IN, *range(SHARED_COUNT, permanent_end)]
    state_map[:, LEVEL_NOW, level_columns] = present[:, level_columns]
    state_map[:, RATE_NOW, RATE] = 1 / terms.YEAR_DAYS
    state_map[:, [FOULING_USUAL, FOULING_CURRENT], FOULING] = 1.0
    state_map[:, FOULING_CURRENT, fouling_columns.stop - 1] = 1.0
    residue_now_columns = [FIRST_FOULING, residue_columns.stop - 1]
    state_map[:, RESIDUE_NOW, residue_now_columns] = present[:, residue_now_columns]
    state_map[:, EARLY_LOSS_LEFT, EARLY_LOSS] = -present[:, EARLY_LOSS]
    state_map[:, BREAK_IN_LEFT, BREAK_IN] = -present[:, BREAK_IN]

    fixed_sd = np.zeros(design.shape[2])
    block_widths = [block.shape[1] for block in permanent_blocks]
    fixed_sd[SHARED_COUNT:permanent_end] = np.repeat(permanent_sds, block_widths)
    partial_washes = [event.index for event in events if event.kind == "wash" and event.is_partial]
    fixed_sd[residue_columns] = PARTIAL_WASH_SD_C * np.isin(cleanings, partial_washes)
    design = design[:, :-1]
    weighted = design.mT * weight
    return EngineRegression(
        design=design,
        row_sizes=np.diff(rows),
        precision=weighted @ design,
        information=weighted @ loss_c[:-1],
        state_map=state_map,
        fixed_sd=fixed_sd,
        interval_starts=cleanings,
        residue_columns=residue_columns,
        fouling_columns=fouling_columns,
        wander_columns=slice(permanent_end - wander.shape[1], permanent_end),
        transient_columns=transient_columns,
        days_since_wash=float(days_since_wash[-1]),
    )
