"""Masks intervals of a record, and compares the EGT error of several imputation methods on them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter

from enginewatch.models.aesim.gap_filling import PredictedRecord, impute_channel
from enginewatch.models.aesim.metrics import compute_rms
from enginewatch.models.aesim.record import (
    AFTER_CRUISE,
    BEFORE_CRUISE,
    EGT,
    MACH,
    MIN_AIRBORNE_MACH,
    OUTPUT_CHANNELS,
    THROTTLE,
    EngineRecord,
    Mask,
    classify_phases,
    compute_running_mask,
    impute_from_sisters,
    interpolate_gaps,
)
from enginewatch.models.aesim.simulator import Simulator
from enginewatch.models.physics.atmosphere import Floats

GAP_S, EWMA_ALPHA, PASS_COUNT = 120, 0.2, 4
MASKED_CHANNELS = ("n1_pct", "t3_c", "egt_c")
METHOD_LABELS = {
    "aesim_engine_lost": "AESim, all channels missing",
    "aesim_outputs_lost": "AESim, N1, T3 and EGT missing",
    "aesim_no_sisters": "The same, without sister engines",
    "linear": "Linear",
    "ewma": "EWMA",
}
EVALUATED_PHASES = {"climb": BEFORE_CRUISE, "descent": AFTER_CRUISE}


class GapResult(NamedTuple):
    """The EGT imputation errors in one gap."""

    phase_name: str
    errors_c: Floats  # one row per `METHOD_LABELS` entry


def evaluate_gaps(
    simulator: Simulator, engine: PredictedRecord, sisters: Sequence[PredictedRecord]
) -> Iterator[GapResult]:
    """Mask each consecutive GAP_S interval in the climb and descent of `engine`, and yield its errors.

    One interval in PASS_COUNT is masked at a time. The AESim methods impute with `simulator` and `sisters`.
    """
    record, gaps = engine.record, list(_list_gaps(engine.record))
    for pass_index in range(min(PASS_COUNT, len(gaps))):
        is_masked = np.zeros(len(record), bool)
        for _, rows in gaps[pass_index::PASS_COUNT]:
            is_masked[rows] = True
        readings = np.where(
            is_masked[:, None] & np.isin(OUTPUT_CHANNELS, MASKED_CHANNELS), np.nan, record.readings
        )
        masked = engine._replace(record=replace(record, readings=readings))
        lost_record = _mask_engine(record, is_masked, [sister.record for sister in sisters])
        estimates_c = [
            impute_channel(PredictedRecord(lost_record, simulator.predict_mean(lost_record)), sisters, EGT),
            impute_channel(masked, sisters, EGT),
            impute_channel(masked, (), EGT),
            interpolate_gaps(readings[:, EGT]),
            _compute_held_ewma(readings[:, EGT]),
        ]
        errors_c = estimates_c - record.valid_readings[:, EGT]
        for phase_name, rows in gaps[pass_index::PASS_COUNT]:
            if (is_evaluated := np.isfinite(errors_c[:, rows]).all(axis=0)).any():
                yield GapResult(phase_name, errors_c[:, rows][:, is_evaluated])


def _list_gaps(record: EngineRecord) -> Iterator[tuple[str, slice]]:
    is_airborne = compute_running_mask(record.mission) & (record.mission[:, MACH] > MIN_AIRBORNE_MACH)
    for phase_name, phase in EVALUATED_PHASES.items():
        rows = np.flatnonzero(is_airborne & (classify_phases(record.mission) == phase))
        for start_s in range(rows[0], rows[-1] + 2 - GAP_S, GAP_S) if len(rows) else ():
            # A recording can contain several legs, and the time on the ground between them is excluded.
            if is_airborne[start_s : start_s + GAP_S].all():
                yield phase_name, slice(start_s, start_s + GAP_S)


def _compute_held_ewma(values: Floats) -> Floats:
    """Return the EWMA of the finite `values`, held through each gap; NaN before the first value."""
    is_finite = np.isfinite(values)
    history = values[is_finite]
    ewma = history[:1] + lfilter([EWMA_ALPHA], [1, EWMA_ALPHA - 1], history - history[:1])
    return np.asarray(np.append(np.nan, ewma)[np.cumsum(is_finite)])


def _mask_engine(record: EngineRecord, is_masked: Mask, sisters: Sequence[EngineRecord]) -> EngineRecord:
    """Mask the throttle and readings of `record` where `is_masked`; impute the throttle from `sisters`."""
    mission, sister_throttles = record.mission.copy(), (sister.mission[:, THROTTLE] for sister in sisters)
    throttle = impute_from_sisters(np.where(is_masked, np.nan, mission[:, THROTTLE]), sister_throttles)
    mission[:, THROTTLE] = interpolate_gaps(throttle)
    return replace(record, mission=mission, readings=np.where(is_masked[:, None], np.nan, record.readings))


def summarize_gaps(gaps: Sequence[GapResult]) -> dict[str, tuple[int, list[float]]]:
    """Return the count of `gaps` and each method's RMSE, for each phase and for "both"."""
    groups = {name: [gap for gap in gaps if gap.phase_name == name] for name in EVALUATED_PHASES}
    groups["both"] = list(gaps)
    return {
        name: (len(group), [compute_rms(row) for row in np.hstack([gap.errors_c for gap in group])])
        for name, group in groups.items()
        if group
    }
