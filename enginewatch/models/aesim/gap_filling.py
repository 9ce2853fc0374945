"""Imputes an engine's missing readings from its mission, its sister engines and each gap's boundaries."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d

from enginewatch.models.aesim.record import EngineRecord, Mask, compute_running_mask, interpolate_gaps
from enginewatch.models.aesim.simulator import Simulator
from enginewatch.models.physics.atmosphere import Floats

BOUNDARY_SMOOTHING_S = 1.5  # Smoothing prevents one noisy boundary sample from biasing the whole gap.
DIFFERENCE_LAG_S, MIN_DIFFERENCE_COUNT, RIDGE_PENALTY = 40, 300, 0.05


class PredictedRecord(NamedTuple):
    """A record, and the simulator's mean readings for it."""

    record: EngineRecord
    mean: Floats


def predict_engines(
    simulator: Simulator, records: Sequence[EngineRecord]
) -> list[tuple[PredictedRecord, list[PredictedRecord]]]:
    """Return each of the `records` of one flight with its sisters, all with their means from `simulator`."""
    engines = [PredictedRecord(record, simulator.predict_mean(record)) for record in records]
    return [(engine, [sister for sister in engines if sister is not engine]) for engine in engines]


def impute_channel(engine: PredictedRecord, sisters: Sequence[PredictedRecord], channel_index: int) -> Floats:
    """Return the readings of `engine` at `channel_index` with NaN imputed, if the channel is predicted.

    The estimate is the mean response plus a regression of its residual on the other channels and on
    `sisters`, fitted on the rest of the flight. The remaining residual varies slowly, so it is interpolated
    across each gap.
    """
    record, estimate = engine.record, engine.mean[:, channel_index]
    recorded, is_running = record.readings[:, channel_index], compute_running_mask(record.mission)
    is_missing = np.isnan(recorded)
    if not is_missing.any() or np.isnan(estimate).all():
        return recorded
    covariates = _build_covariates(engine, sisters, is_running, is_missing)
    residual = record.valid_readings[:, channel_index] - estimate
    estimate = estimate + _regress_residual(residual, covariates, is_running)
    return np.where(is_missing, estimate + _interpolate_residual(recorded - estimate), recorded)


def _build_covariates(
    engine: PredictedRecord, sisters: Sequence[PredictedRecord], is_running: Mask, is_missing: Mask
) -> Floats:
    """Return the mean and the residuals of `engine`, and the residuals and differences of its `sisters`.

    Sister engines share air data and bleed demand, so their residuals are correlated. A covariate that is
    absent from most of the `is_missing` rows is excluded, because it would take weight from the others.
    """
    columns = [engine.mean, engine.record.valid_readings - engine.mean]
    for sister, sister_mean in sisters:
        is_sister_running = compute_running_mask(sister.mission)[:, None]
        differences = [sister.valid_readings - sister_mean, sister_mean - engine.mean]
        # A channel that the model does not predict has no residuals.
        differences.append(np.where(np.isnan(engine.mean), engine.record.readings - sister.readings, np.nan))
        columns += [np.where(is_sister_running, difference, np.nan) for difference in differences]
    covariates = np.where(is_running[:, None], np.column_stack(columns), np.nan)
    is_usable = 2 * np.isfinite(covariates[is_missing]).sum(axis=0) > (is_missing & is_running).sum()
    return (
        np.array([interpolate_gaps(column) for column in covariates.T[is_usable]])
        .reshape(-1, len(is_running))
        .T
    )


def _regress_residual(residual: Floats, covariates: Floats, is_running: Mask) -> Floats:
    """Predict `residual` from `covariates` by ridge regression on the rows where `is_running`.

    The fit uses lagged differences, because `_interpolate_residual` sets the offset.
    """
    later, earlier = slice(DIFFERENCE_LAG_S, None), slice(None, -DIFFERENCE_LAG_S)
    inputs, targets = covariates[later] - covariates[earlier], residual[later] - residual[earlier]
    mask = np.isfinite(targets) & is_running[later] & is_running[earlier]
    if mask.sum() < MIN_DIFFERENCE_COUNT:
        return np.zeros(len(residual))
    # Scale the penalty over the whole flight, so that a covariate that varies only in a gap has zero weight.
    penalty = np.diag(RIDGE_PENALTY * (inputs**2).sum(axis=0) + 1e-9)
    coefficients = np.linalg.solve(inputs[mask].T @ inputs[mask] + penalty, inputs[mask].T @ targets[mask])
    return np.asarray((covariates - covariates[is_running].mean(axis=0)) @ coefficients * is_running)


def _interpolate_residual(residual: Floats) -> Floats:
    """Smooth the finite values of `residual`, and interpolate them linearly across its gaps."""
    mask = np.isfinite(residual)
    weighted_sums = gaussian_filter1d(np.nan_to_num(residual), BOUNDARY_SMOOTHING_S)
    weights = gaussian_filter1d(1.0 * mask, BOUNDARY_SMOOTHING_S)
    smoothed = np.divide(weighted_sums, weights, out=np.full_like(weighted_sums, np.nan), where=mask)
    return np.nan_to_num(interpolate_gaps(smoothed))
