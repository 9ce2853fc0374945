"""The per-sample baseline, UKF and expected EGT.

The UKF's state is the engine's offset x from the baseline in EGT, fuel flow and N2. Its measurement is

    100 × reading / baseline = 100 × exp(x / 100) + noise

The baseline's error is largest just after a throttle movement, so the noise grows with that movement.
"""

import math

import numpy as np

from enginewatch.models import transient
from enginewatch.models.compiled import Record, Records, inline_kernel
from enginewatch.models.filters import ukf
from enginewatch.models.filters.ewma import update_ewma
from enginewatch.models.physics.atmosphere import ZERO_CELSIUS_K
from enginewatch.processors.flight.conditions import MAX_N1_SPLIT_PCT, estimate_relative_egt_c
from enginewatch.processors.flight.records import (
    ANTI_ICE,
    BASELINE_C,
    DEVIATION,
    EXPECTED_C,
    FLAG_NO_BASELINE,
    FLAG_OUTLIER,
    FLAG_UNTYPED_MODEL,
    IMPUTED_C,
    LOG_DELTA,
    LOG_THETA,
    MACH,
    TREND,
    compute_ewma_alpha,
)
from enginewatch.processors.flight.run_state import START_SETTLING_S
from enginewatch.processors.schema.channels import BASELINE_CHANNEL_COUNT as CHANNELS
from enginewatch.processors.schema.channels import EGT, FUEL_FLOW, N1
from enginewatch.processors.schema.messages import MAX_ENGINES

# The standard deviations are in per cent of EGT (in kelvin), fuel flow and N2.
INITIAL_OFFSET_SD = np.array([3.0, 8.0, 2.0])
NOISE_SD_AT_1_HZ = np.array([0.3, 1.0, 0.15])
NOISE_SD_PER_N1_MOVEMENT_PCT = np.array([0.3, 1.0, 0.2])
PROCESS_SD = np.array([0.03, 0.1, 0.015])
PROCESS_COVARIANCE_PER_S = np.outer(PROCESS_SD, PROCESS_SD) * [[1, 0.5, 0], [0.5, 1, 0], [0, 0, 1]]
RESET_AFTER_S = 3600.0
GATE_SD = 5.0
OFFSET_LAG_S = 30.0
SPIKE_C = 40.0  # a spike differs by more than this value from the median of the last three samples
# An untyped model is rejected as another engine type's if measured and baseline fuel flow differ by more than
# this ratio.
MAX_UNTYPED_FUEL_RATIO = 1.4

STATE = np.dtype(
    [
        ("model_id", "i8"),
        ("updated_s", "f8"),
        ("mean", "f8", CHANNELS),
        ("covariance", "f8", (CHANNELS, CHANNELS)),
        ("lagged_n1_pct", "f8", transient.LAG_COUNT),
        ("mean_deviation_c", "f8"),
        ("sister_offset_c", "f8"),
        ("was_outside_gate", "u1", CHANNELS),
    ],
    align=True,
)
WORKSPACE = np.dtype(
    [
        ("terms", "f8", transient.TERM_COUNT),
        ("baseline", "f8", CHANNELS),
        ("reference_c", "f8", MAX_ENGINES),
        ("sigma_offsets", "f8", (CHANNELS, CHANNELS)),
        ("sigma_measurements", "f8", (2 * CHANNELS + 1, CHANNELS)),
        ("predicted", "f8", CHANNELS),
        ("innovation", "f8", CHANNELS),
        ("innovation_covariance", "f8", (CHANNELS, CHANNELS)),
        ("cross_covariance", "f8", (CHANNELS, CHANNELS)),
        ("precision", "f8", (CHANNELS, CHANNELS)),
        ("gain", "f8", CHANNELS),
        ("is_present", "u1", CHANNELS),
    ],
    align=True,
)


@inline_kernel
def _evaluate_baseline(
    engine: Record, model: Record, sample: Record, n1_pct: float, workspace: Record
) -> bool:
    """Fill `workspace.baseline`. Return False if `model` does not cover `engine` at `sample`."""
    is_settled = sample.time_s > engine.run.last_start_s + START_SETTLING_S
    if not (model.id != 0 and engine.run.is_running and is_settled and not engine.sensors.is_suspect[N1]):
        return False
    air, terms = sample.air, workspace.terms
    transient.fill_terms(
        n1_pct, engine.filter.lagged_n1_pct, air[LOG_THETA], air[LOG_DELTA], air[MACH], air[ANTI_ICE], terms
    )
    for k in range(len(transient.BOUNDED_TERMS)):
        if not model.minimum[k] <= terms[transient.SPEED + k] <= model.maximum[k]:
            return False
    for channel in range(CHANNELS):
        total = 0.0
        for term in range(transient.TERM_COUNT):
            total += model.coefficients[channel, term] * terms[term]
        workspace.baseline[channel] = math.exp(total)
    fuel_ratio = engine.sensors.level[FUEL_FLOW] / workspace.baseline[FUEL_FLOW]
    return not (model.is_untyped and max(fuel_ratio, 1 / fuel_ratio) > MAX_UNTYPED_FUEL_RATIO)


@inline_kernel
def _predict_measurement(state: Record, model_id: int, time_s: float, workspace: Record) -> None:
    elapsed_s = time_s - state.updated_s
    is_reset = state.model_id != model_id or elapsed_s > RESET_AFTER_S
    if state.model_id != model_id:  # `mean_deviation_c` is relative to the previous baseline
        state.mean_deviation_c = math.nan
    state.model_id, state.updated_s = model_id, time_s
    for i in range(CHANNELS):
        for j in range(CHANNELS):
            state.covariance[i, j] += PROCESS_COVARIANCE_PER_S[i, j] * elapsed_s
            if is_reset:
                state.mean[i], state.covariance[i, j] = 0.0, INITIAL_OFFSET_SD[i] ** 2 if i == j else 0.0
    ukf.compute_sigma_offsets(state.covariance, CHANNELS, workspace.sigma_offsets)
    points = workspace.sigma_measurements
    for i in range(CHANNELS):
        centre = points[0, i] = 100 * math.exp(state.mean[i] / 100)
        for k in range(CHANNELS):
            factor = math.exp(workspace.sigma_offsets[i, k] / 100) if k <= i else 1.0
            points[1 + k, i], points[1 + CHANNELS + k, i] = centre * factor, centre / factor
    ukf.compute_unscented_moments(
        workspace.sigma_offsets,
        points,
        CHANNELS,
        CHANNELS,
        workspace.predicted,
        workspace.innovation_covariance,
        workspace.cross_covariance,
    )


@inline_kernel
def update_filter(
    engine: Record, model: Record, sample: Record, e: int, workspace: Record, output: Record
) -> None:
    """Filter `sample` of engine `e` (state `engine`), and write its baseline and trends to `output`."""
    state = engine.filter
    n1_pct = engine.sensors.level[N1] if math.isnan(sample.raw[e, N1]) else sample.raw[e, N1]
    transient.update_lagged_n1(state.lagged_n1_pct, n1_pct, sample.elapsed_s)
    if not _evaluate_baseline(engine, model, sample, n1_pct, workspace):
        output.flags[e] |= FLAG_NO_BASELINE if engine.run.is_running or model.id == 0 else 0
        return
    output.flags[e] |= FLAG_UNTYPED_MODEL if model.is_untyped else 0
    _predict_measurement(state, model.id, sample.time_s, workspace)

    n1_movement_pct, baseline = n1_pct - state.lagged_n1_pct[1], workspace.baseline
    for i in range(CHANNELS):
        absolute = sample.raw[e, i] + (ZERO_CELSIUS_K if i == EGT else 0.0)
        innovation = 100 * absolute / baseline[i] - workspace.predicted[i]
        noise = NOISE_SD_AT_1_HZ[i] ** 2 + (NOISE_SD_PER_N1_MOVEMENT_PCT[i] * n1_movement_pct) ** 2
        # The first innovation outside the gate is dropped as a spike. Consecutive ones are clipped to the
        # gate.
        gate = GATE_SD * math.sqrt(workspace.innovation_covariance[i, i] + noise)
        is_spike = abs(innovation) > gate and not state.was_outside_gate[i]
        state.was_outside_gate[i] = abs(innovation) > gate
        output.flags[e] |= FLAG_OUTLIER if is_spike else 0
        workspace.is_present[i] = not (math.isnan(innovation) or is_spike or engine.sensors.is_suspect[i])
        workspace.innovation[i] = min(max(innovation, -gate), gate) if workspace.is_present[i] else 0.0
        # Samples less than a second apart are not independent.
        workspace.innovation_covariance[i, i] += noise / min(sample.step_s, 1.0)
    ukf.invert_covariance(
        workspace.innovation_covariance, workspace.is_present, CHANNELS, workspace.precision
    )
    ukf.update_state(
        state.mean,
        state.covariance,
        workspace.cross_covariance,
        workspace.precision,
        workspace.innovation,
        CHANNELS,
        CHANNELS,
        workspace.gain,
    )

    output.values[e, BASELINE_C] = np.rint(100 * (baseline[EGT] - ZERO_CELSIUS_K)) / 100
    for i in range(CHANNELS):
        scale = baseline[i] if i == EGT or math.isnan(baseline[i]) else 100.0
        output.values[e, TREND + 2 * i] = scale * (math.exp(state.mean[i] / 100) - 1)
        output.values[e, DEVIATION + 2 * i] = 100 * (sample.raw[e, i] / baseline[i] - 1)
    output.values[e, DEVIATION] = sample.raw[e, EGT] - output.values[e, BASELINE_C]


@inline_kernel
def estimate_expected_egt(
    engines: Records, first: int, engine_count: int, sample: Record, workspace: Record, output: Record
) -> None:
    """Write each engine's expected EGT to `output`, from its history and its sisters' readings in `sample`.

    `engines[first + e]` is the state of engine `e`. A missing EGT is imputed with the expected EGT.
    """
    has_baselines, values, reference_c = True, output.values, workspace.reference_c
    for e in range(engine_count):
        has_baselines &= not (engines[first + e].run.is_running and math.isnan(values[e, BASELINE_C]))
    for e in range(engine_count):
        n1_pct = engines[first + e].sensors.level[N1]
        reference_c[e] = values[e, BASELINE_C] if has_baselines else estimate_relative_egt_c(n1_pct)
    alpha = compute_ewma_alpha(sample.step_s, OFFSET_LAG_S)
    for e in range(engine_count):
        state, sensors = engines[first + e].filter, engines[first + e].sensors
        if not engines[first + e].run.is_running:
            continue
        total_c, sister_count = 0.0, 0
        for other in range(engine_count):
            sister, egt_c = engines[first + other], sample.raw[other, EGT]
            levels = sister.sensors.level
            residual_c = (levels[EGT] if abs(egt_c - levels[EGT]) > SPIKE_C else egt_c) - reference_c[other]
            is_comparable = sister.run.is_running and abs(levels[N1] - sensors.level[N1]) <= MAX_N1_SPLIT_PCT
            if (
                other != e
                and is_comparable
                and not (sister.sensors.is_suspect[EGT] or math.isnan(residual_c))
            ):
                total_c, sister_count = total_c + residual_c, sister_count + 1
        from_sisters_c = reference_c[e] + total_c / sister_count if sister_count else math.nan
        expected_c = from_sisters_c + state.sister_offset_c
        if math.isnan(expected_c):
            expected_c = values[e, BASELINE_C] + state.mean_deviation_c
        values[e, EXPECTED_C] = expected_c
        if math.isnan(sample.raw[e, EGT]):
            values[e, IMPUTED_C] = expected_c
        elif not (sensors.is_suspect[EGT] or abs(sample.raw[e, EGT] - sensors.level[EGT]) > SPIKE_C):
            state.sister_offset_c = update_ewma(
                state.sister_offset_c, sample.raw[e, EGT] - from_sisters_c, alpha
            )
            state.mean_deviation_c = update_ewma(state.mean_deviation_c, values[e, DEVIATION], alpha)
