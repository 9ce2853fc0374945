"""Classifies an engine's health from its cruise trends, its margin and its open alerts."""

import math

from enginewatch.models.compiled import Floats, Record, kernel
from enginewatch.models.health.memory import update_features, update_optional_features
from enginewatch.models.health.model import MIDDLE, SAFE, UNLABELLED, UNSAFE
from enginewatch.models.health.serving import MIN_READING_COUNT, predict_health
from enginewatch.processors.health.bundle_change import rebase_optional_channels, select_channels
from enginewatch.processors.health.margin_filter import has_margin
from enginewatch.processors.health.records import (
    CLASS_IMPROVED,
    CLASS_WORSENED,
    CLASSIFIER_CHANNEL_COUNT,
    CONSTANT_AGE,
    FIRST_OPTIONAL_FEATURE,
    OEM_SCALE_ID,
    TREND_NOISE,
    MarginLevel,
)
from enginewatch.processors.schema.channels import BASELINE_CHANNEL_COUNT, EGT, FUEL_FLOW
from enginewatch.processors.schema.health import (
    HAS_UNRELIABLE_FUEL_FLOW,
    HAS_UNRELIABLE_READINGS,
    HealthBasis,
    apply_alert_flags,
)
from enginewatch.processors.schema.units import DAY_S

# The fall in trend, in units of `TREND_NOISE`, that clears `held_class`. A wash causes a larger fall.
MIN_IMPROVEMENT = 2.5

_apply_alert_flags = kernel(apply_alert_flags)


@kernel
def update_classifier(engine: Record, model: Record, time_s: float, values: Floats, result: Record) -> None:
    """Add the cruise trends of `result` at `time_s` to `engine`, and classify. `values` is scratch space."""
    state, trends = engine.classifier, result.trends
    if engine.alert_flags & HAS_UNRELIABLE_READINGS:
        return
    state.cruise_s, state.fuel_trend_pct = time_s, trends[FUEL_FLOW]
    for channel in range(BASELINE_CHANNEL_COUNT):
        values[channel] = trends[channel] / TREND_NOISE[channel] if model.uses_channel[channel] else 0.0
        if math.isnan(values[channel]):
            return
    for channel in range(BASELINE_CHANNEL_COUNT, CLASSIFIER_CHANNEL_COUNT):
        values[channel] = trends[channel] / TREND_NOISE[channel] if model.uses_channel[channel] else math.nan
    optional_values = values[BASELINE_CHANNEL_COUNT:]
    is_new_bundle, state.model_id = state.model_id != model.id, model.id
    if is_new_bundle:
        select_channels(state.memory, model, values)
        rebase_optional_channels(state.optional_memory, optional_values)
    update_features(state.memory, values[:BASELINE_CHANNEL_COUNT], CONSTANT_AGE, result.features)
    update_optional_features(state.optional_memory, optional_values, result.features[FIRST_OPTIONAL_FEATURE:])
    result.has_features = True
    if not model.classifier_basis or state.memory.readings < MIN_READING_COUNT:
        return
    previous_class = state.health_class + 0
    predict_health(model.classifier, result.features, previous_class, state.safe_count + 0, result.prediction)
    state.safe_count = result.prediction.safe_count
    result.has_prediction, state.health_class = True, result.prediction.health
    if is_new_bundle or state.held_class > SAFE:
        _hold_class(state, model, previous_class, is_new_bundle)
    for k in range(3):
        state.days_left[k] = result.prediction.life[k]

    trend_class = _get_trend_class(engine, model, time_s)
    # An adverse first class raises an alert only if the classifier was trained on the operator's labels.
    has_worsened = state.health_class > previous_class and not is_new_bundle
    has_worsened &= (
        previous_class != UNLABELLED or model.classifier_basis == HealthBasis.LABEL_CLASSIFIER.value
    )
    if has_worsened and trend_class > state.alerted_class and not (engine.alert_flags or engine.margin_level):
        state.alerted_class = trend_class
        result.changes |= CLASS_WORSENED
    elif state.health_class < state.alerted_class:
        state.alerted_class = SAFE
        result.changes |= CLASS_IMPROVED
    result.alerted_class = state.alerted_class


@kernel
def _hold_class(state: Record, model: Record, previous_class: int, is_new_bundle: bool) -> None:
    """Use the class from before a bundle change as a minimum, until the trend falls by `MIN_IMPROVEMENT`."""
    trend = state.memory.fast[EGT if model.uses_channel[EGT] else FUEL_FLOW]
    if is_new_bundle:
        state.held_class, state.held_trend = max(previous_class, SAFE), trend
    state.held_trend = max(state.held_trend, trend)
    if trend < state.held_trend - MIN_IMPROVEMENT:
        state.held_class = SAFE
    state.health_class = max(state.health_class, state.held_class)


@kernel
def _get_trend_class(engine: Record, model: Record, time_s: float) -> int:
    """Return the classifier's health class, capped at `MIDDLE` if `engine` has a measured margin.

    The cap applies only to a classifier trained without the operator's labels, which only estimates the
    margin.
    """
    if model.classifier_basis != HealthBasis.LABEL_CLASSIFIER.value and has_margin(
        engine.margin, model, time_s
    ):
        return min(engine.classifier.health_class + 0, MIDDLE)
    return int(engine.classifier.health_class)


@kernel
def classify_health(engine: Record, model: Record, time_s: float, result: Record) -> None:
    """Write to `result` the health of `engine` at `time_s`: the worst class from trends, margin and alerts.

    Trends alone produce `safe` only if the classifier of `model` was trained on the operator's labels.
    """
    margin, is_measured = engine.margin, has_margin(engine.margin, model, time_s)
    health = UNLABELLED + 0
    basis = HealthBasis.TOO_FEW_REPORTS.value if model.has_baseline else HealthBasis.NO_BASELINE.value
    trend_class = _get_trend_class(engine, model, time_s)
    may_be_safe = model.classifier_basis == HealthBasis.LABEL_CLASSIFIER.value and _has_recent_cruise(
        engine, model, time_s
    )
    if trend_class > SAFE or (trend_class == SAFE and may_be_safe):
        health, basis = trend_class, model.classifier_basis
    elif engine.classifier.memory.readings >= MIN_READING_COUNT:
        basis = HealthBasis.NO_ADVERSE_TREND.value

    margin_class = MIDDLE if engine.margin_level == MarginLevel.LOW.value else UNLABELLED
    if engine.margin_level >= MarginLevel.EXHAUSTED.value:
        margin_class = UNSAFE
    if is_measured:
        min_safe_c = max(model.low_margin_c, margin.half_interval_c)
        # A jump needs three outliers, but two with a mean margin <= 0 are enough to exclude `safe`.
        is_falling = margin.cusum < 0 and margin.run_length > 1 and margin.run_sum_c <= 0
        is_falling |= margin.has_dropped != 0
        margin_class = max(margin_class, SAFE if margin.margin_c >= min_safe_c and not is_falling else MIDDLE)
    elif margin.reading_count and margin.margin_c <= 0:
        margin_class = max(margin_class, MIDDLE)
    if margin_class != UNLABELLED and margin_class >= health:
        health = margin_class
        basis = (
            HealthBasis.OEM_MARGIN.value
            if margin.scale_id == OEM_SCALE_ID
            else HealthBasis.TAKEOFF_MARGIN.value
        )
    # Each class code of the classifier is its index into `HEALTH_CLASSES` minus 1.
    result.health, result.basis = _apply_alert_flags(
        health - UNLABELLED, basis, engine.alert_flags + 0, is_measured
    )


@kernel
def _has_recent_cruise(engine: Record, model: Record, time_s: float) -> bool:
    return bool(abs(time_s - engine.classifier.cruise_s) <= model.max_age_s)


@kernel
def estimate_remaining_life(engine: Record, model: Record, time_s: float, result: Record) -> None:
    """Write to `result` the margins of `engine` at `time_s`, and the shorter of its two life forecasts."""
    margin, state, is_measured = engine.margin, engine.classifier, has_margin(engine.margin, model, time_s)
    result.margin_level, result.is_margin_stale = (
        engine.margin_level,
        margin.reading_count > 0 and not is_measured,
    )
    result.margin_c = margin.margin_c if is_measured else math.nan
    is_unreliable = engine.alert_flags & (HAS_UNRELIABLE_FUEL_FLOW | HAS_UNRELIABLE_READINGS)
    has_trends = _has_recent_cruise(engine, model, time_s) and not is_unreliable
    result.fuel_margin_pct = model.fuel_allowance_pct - state.fuel_trend_pct if has_trends else math.nan
    uses_life_model = has_trends and state.health_class != UNLABELLED and not math.isnan(state.days_left[0])
    has_forecast = is_measured and not math.isnan(margin.exhaustion_s[0])
    if uses_life_model and has_forecast:
        uses_life_model = state.days_left[0] < (margin.exhaustion_s[0] - time_s) / DAY_S
    for k in range(3):
        if uses_life_model:
            result.days_left[k] = state.days_left[k]
        else:
            result.days_left[k] = (
                max((margin.exhaustion_s[k] - time_s) / DAY_S, 0.0) if has_forecast else math.nan
            )
