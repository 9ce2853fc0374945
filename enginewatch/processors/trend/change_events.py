"""The state machine of a detected change, from its first jump until it is classified and ends.

    NONE -> UNDECIDED -> WASH -> NONE
                      -> WARNING -> CRITICAL -> NONE        (RESUMED enters at UNDECIDED)

The filter's level is stepped immediately, so that sisters remain comparable and a second change is
detectable. The change stores the earlier level as its reference, so a fault never becomes the normal level.
The status `WASH` also covers a shop visit. Sizes are multiples of `ACTIONABLE_PCT`.
"""

import math

from enginewatch.models.compiled import Floats, Record, kernel
from enginewatch.models.components import SHOP_VISIT, WASH
from enginewatch.models.physics.gas_path import FUEL_FLOW, UNMEASURED_VARIANCE
from enginewatch.processors.checks.diagnosis import (
    COMPRESSOR,
    LAST_GAS_PATH_CAUSE,
    NEGATIVE,
    ONE_ENGINE,
    POSITIVE,
    UNKNOWN_PRIORS,
    diagnose_shift,
    get_triangle_index,
    is_measured,
)
from enginewatch.processors.trend import shift_estimation
from enginewatch.processors.trend.attribution import (
    NO_GROUP,
    compute_repair_log_density,
    estimate_jump,
    find_group,
)
from enginewatch.processors.trend.change_alerts import emit_restoration, emit_shift, raise_alert
from enginewatch.processors.trend.change_detection import UNSETTLED_REPORT_COUNT, has_recorded_wash
from enginewatch.processors.trend.evidence import clear_evidence
from enginewatch.processors.trend.learned_baseline import is_established, lacks_air_data
from enginewatch.processors.trend.records import (
    AIRCRAFT,
    COMMON,
    EventCode,
    compute_group_level,
    get_group_engines,
    get_scope,
)
from enginewatch.processors.trend.sources import MARGIN_SOURCE, OEM_SOURCES
from enginewatch.processors.trend.state import ChangeStatus

MIN_REFERENCE_REPORT_COUNT = 3  # with fewer reports, the reference itself may be an outlier
REFERENCE_VARIANCE_FRACTION = 0.5  # the level's error before a change is partly shared with that after it
DECISION_REPORT_COUNT = 6
RECORDED_WASH_WEIGHT = 100.0
WASH_SETTLING_REPORT_COUNT = 4
# Up to this age, a wash may be reclassified as a warning, and a warning as a wash.
WASH_REVIEW_REPORT_COUNT = 12
# A warning requires a wash probability below this value × the change's `age`.
WASH_PROBABILITY_PER_REPORT = 0.05
MIN_WASH_SD, MIN_WARNING_SD = 4.0, 1.5  # in standard deviations of the shift's estimate
MIN_WARNING_SIZE, RESUMED_SIZE = 1.0, 2.0
REPAIR_PRIOR_RATIO = 30.0  # a jump that undoes an open shift is likelier than any new change
# An alert resolves after this many recovered reports in a row, so that a wavering fault remains one alert.
RECOVERY_REPORT_COUNT = 8
RESUMED_REPORT_COUNT = 3
MAX_AGE = 1_000_000


@kernel
def _has_fuel_flow_fallen(track: Record, shift: Floats, diagnosis: Record) -> bool:
    """Return whether fuel flow fell in `shift`. Without that, an EGT fall is a sensor fault, never a wash.

    A manufacturer's margin that comes with no fuel flow is exempt, or each wash would raise a warning.
    """
    if track.source == MARGIN_SOURCE and not is_measured(diagnosis, FUEL_FLOW + 0):
        return True
    sd_pct = math.sqrt(diagnosis.covariance[get_triangle_index(FUEL_FLOW + 0, FUEL_FLOW + 0)])
    return is_measured(diagnosis, FUEL_FLOW + 0) and bool(shift[FUEL_FLOW] < -0.5 * sd_pct)


@kernel
def _diagnose_group(
    track: Record, model: Record, group: int, shift: Floats, wash_weight: float, diagnosis: Record
) -> float:
    causes, scope = model.diagnosis, get_scope(track, group)
    diagnosis.channel_count, diagnosis.unknown_prior = track.channel_count, UNKNOWN_PRIORS[scope]
    for h in range(causes.hypothesis_count):
        weight = 1.0
        if causes.component[h] in (WASH, SHOP_VISIT):  # a wash record makes only a wash likelier
            weight = wash_weight if causes.component[h] == WASH else min(wash_weight, 1.0)
        for sign in (POSITIVE, NEGATIVE):
            diagnosis.prior[h, sign] = weight * causes.prior[scope, h, sign]
    return diagnose_shift(causes, shift, diagnosis)


@kernel
def open_change(
    track: Record, group: int, reference: Floats, wash_weight: float, is_sister_relative: bool
) -> None:
    """Open a change of `group` in `track` from the level `reference`. `wash_weight` scales the wash prior."""
    changes = track.changes
    changes.status[group], changes.wash_weight[group] = ChangeStatus.UNDECIDED.value, wash_weight
    changes.age[group] = changes.reports_since_jump[group] = 0
    changes.recovery_count[group] = changes.rebasing_count[group] = 0
    changes.peak_size[group] = changes.installed_egt_pct[group] = 0.0
    changes.is_installation[group] = False
    first, end = get_group_engines(track, group)
    for a in range(track.channel_count):
        changes.reference[group, a] = reference[a]
        variance = REFERENCE_VARIANCE_FRACTION * shift_estimation.compute_level_covariance(
            track, group, is_sister_relative, a, a
        )
        for engine in range(first, end):
            if (
                track.engines.installation[engine]
                and track.filter.reading_count[engine, a] < MIN_REFERENCE_REPORT_COUNT
            ):
                variance = UNMEASURED_VARIANCE
        is_unobservable = shift_estimation.is_unobservable(track, group, a)
        changes.reference_variance[group, a] = UNMEASURED_VARIANCE if is_unobservable else variance


@kernel
def resume_change(track: Record, model: Record, group: int, reference: Floats) -> None:
    """Reopen the change of `group`, a reinstalled engine that was removed with a fault, from `reference`."""
    open_change(track, group, reference, 1.0, not track.noise.report_count[COMMON])
    track.changes.status[group] = ChangeStatus.RESUMED.value
    for a in range(track.channel_count):
        if math.isnan(reference[a]):
            track.changes.reference[group, a] = 0.0
        else:
            track.changes.reference_variance[group, a] = model.noise.own[a, a]


@kernel
def apply_jump(
    track: Record, model: Record, members: int, is_sister_relative: bool, estimate: Record, events: Record
) -> None:
    """Add the jump of `members` to `track`, and open or extend their changes. Append to `events`."""
    whole_group = find_group(track, members)
    for group in range(track.engine_count + 1):
        is_member = group != AIRCRAFT and members >> (group - 1) & 1 != 0
        if group == whole_group or (whole_group == NO_GROUP and is_member):
            estimate_jump(track, members, estimate)
            _apply_group_jump(track, model, group, is_sister_relative, estimate, events)
    clear_evidence(track)


@kernel
def _apply_group_jump(
    track: Record, model: Record, group: int, is_sister_relative: bool, estimate: Record, events: Record
) -> None:
    changes, jump, shift = track.changes, estimate.jump, estimate.shift
    shift_estimation.measure_shift(track, group, shift)
    cosine = shift_estimation.compute_cosine(track, jump, shift)
    wash_weight = RECORDED_WASH_WEIGHT if has_recorded_wash(track, group) else 1.0
    if changes.status[group] >= ChangeStatus.WARNING.value:
        _classify_jump_during_alert(track, model, group, cosine, wash_weight, estimate, events)
    first, end = get_group_engines(track, group)
    is_learned = (not track.model_id and track.source not in OEM_SOURCES) or lacks_air_data(track)
    has_reference = not is_learned or get_scope(track, group) == ONE_ENGINE or is_established(track)
    engines = track.engines
    for engine in range(first, end):
        has_reference &= (
            engines.valid_report_count[engine] >= MIN_REFERENCE_REPORT_COUNT
            or engines.installation[engine] == 0
        )
    continues_wash = changes.age[group] <= DECISION_REPORT_COUNT and cosine > 0.8
    status = changes.status[group]
    if has_reference and (
        status == ChangeStatus.NONE.value or (status == ChangeStatus.WASH.value and not continues_wash)
    ):
        for a in range(track.channel_count):
            shift[a] = compute_group_level(track, group, a) - estimate.absorbed[a]
        open_change(track, group, shift, wash_weight, is_sister_relative)
    elif status == ChangeStatus.UNDECIDED.value:
        changes.wash_weight[group] = max(changes.wash_weight[group], wash_weight)
    if not changes.rebasing_count[group]:
        changes.reports_since_jump[group] = 0
    shift_estimation.step_filter(track, group, estimate)


@kernel
def _classify_jump_during_alert(
    track: Record,
    model: Record,
    group: int,
    cosine: float,
    wash_weight: float,
    estimate: Record,
    events: Record,
) -> None:
    """Report the jump in `estimate` if it is a wash or a new fault. `cosine` relates it to the open shift."""
    changes, jump, diagnosis = track.changes, estimate.jump, estimate.diagnosis
    log_repair_density = compute_repair_log_density(track, group, estimate)
    log_density = _diagnose_group(track, model, group, jump, wash_weight, diagnosis)
    is_repair = log_repair_density > log_density - math.log(REPAIR_PRIOR_RATIO)
    is_wash = diagnosis.fit.probability[WASH] > 0.5
    # A wash can correct only a compressor fault, and not one that comes and goes.
    may_be_washed_out = changes.leading_cause[group] == COMPRESSOR and not track.intermittent.status[group]
    is_restoration = (
        diagnosis.restoration_probability > 0.9
        and _has_fuel_flow_fallen(track, jump, diagnosis)
        and cosine < 0.7
    )
    if is_restoration and (not is_repair or (is_wash and may_be_washed_out)):
        emit_restoration(track, model, group, jump, diagnosis, events)
        if is_wash and not may_be_washed_out:
            changes.rebasing_count[group] = WASH_SETTLING_REPORT_COUNT
            for a in range(track.channel_count):
                changes.reference[group, a] += jump[a]
    elif not is_repair and shift_estimation.is_new_fault(track, model, group, estimate):
        # The open alert may already be acknowledged, so a larger change raises a new alert.
        emit_shift(track, EventCode.SHIFT_SUPERSEDED.value, group, estimate.shift, diagnosis, events)
        changes.is_installation[group] = False
        changes.status[group], changes.age[group], changes.wash_weight[group] = (
            ChangeStatus.UNDECIDED.value,
            0,
            0.0,
        )


@kernel
def update_change(
    track: Record,
    model: Record,
    group: int,
    days: float,
    is_sister_relative: bool,
    estimate: Record,
    events: Record,
) -> None:
    """Advance the open change of `group` in `track` by one report, after `days`. Append to `events`."""
    changes, shift, diagnosis = track.changes, estimate.shift, estimate.diagnosis
    changes.age[group] = min(changes.age[group] + 1, MAX_AGE)
    changes.reports_since_jump[group] = min(changes.reports_since_jump[group] + 1, MAX_AGE)
    shift_estimation.advance_reference(track, model, group, days, is_sister_relative, estimate)
    status, age = changes.status[group], changes.age[group]
    has_alert = status >= ChangeStatus.WARNING.value
    is_past_review = has_alert and age > WASH_REVIEW_REPORT_COUNT
    _diagnose_group(
        track, model, group, shift, 1.0 if is_past_review else changes.wash_weight[group] + 0.0, diagnosis
    )
    is_small = shift_estimation.update_size(track, model, group, shift, diagnosis)
    size, wash_probability = changes.size[group], diagnosis.restoration_probability

    is_decision_due = age >= DECISION_REPORT_COUNT and status == ChangeStatus.UNDECIDED.value
    is_wash = (
        age > 1
        and _has_fuel_flow_fallen(track, shift, diagnosis)
        and wash_probability > (0.5 if is_decision_due else 0.95)
    )
    may_be_ramp = (
        status != ChangeStatus.WASH.value and status != ChangeStatus.RESUMED.value and wash_probability < 0.5
    )
    if may_be_ramp and changes.reports_since_jump[group] < UNSETTLED_REPORT_COUNT:
        shift_estimation.add_ramp_noise(track, group, shift)

    is_material = size >= MIN_WARNING_SIZE and diagnosis.significance >= MIN_WARNING_SD
    # A repair often includes a wash, and leaves the engine better than its reference.
    is_repaired = is_wash and changes.leading_cause[group] <= LAST_GAS_PATH_CAUSE
    changes.recovery_count[group] = changes.recovery_count[group] + 1 if is_small or is_repaired else 0

    if has_alert:
        if is_wash and age <= WASH_REVIEW_REPORT_COUNT and not is_repaired:
            emit_shift(track, EventCode.SHIFT_WAS_WASH.value, group, shift, diagnosis, events)
            _accept_restoration(track, model, group, estimate, events)
        elif changes.recovery_count[group] >= RECOVERY_REPORT_COUNT:
            emit_shift(track, EventCode.SHIFT_RECOVERED.value, group, shift, diagnosis, events)
            changes.status[group] = ChangeStatus.NONE.value
        elif not changes.recovery_count[group]:
            raise_alert(track, model, group, estimate, events)
    elif status == ChangeStatus.RESUMED.value:
        if age >= RESUMED_REPORT_COUNT:  # the filter has converged on the engine's level
            has_fault = size >= RESUMED_SIZE and is_material and not is_wash
            changes.status[group] = ChangeStatus.UNDECIDED.value if has_fault else ChangeStatus.NONE.value
            changes.peak_size[group] = size
    elif status == ChangeStatus.WASH.value:
        if wash_probability < 0.02 and age >= DECISION_REPORT_COUNT and is_material and not is_small:
            raise_alert(track, model, group, estimate, events)
        elif age > WASH_REVIEW_REPORT_COUNT:
            changes.status[group] = ChangeStatus.NONE.value
    elif (
        is_wash and not is_small and (diagnosis.significance >= MIN_WASH_SD or changes.wash_weight[group] > 1)
    ):
        _accept_restoration(track, model, group, estimate, events)
    elif is_material and not (is_small or is_wash or _may_be_wash(diagnosis, age + 0)):
        raise_alert(track, model, group, estimate, events)
    elif changes.reports_since_jump[group] > UNSETTLED_REPORT_COUNT:
        changes.status[group] = ChangeStatus.NONE.value


@kernel
def _may_be_wash(diagnosis: Record, age: int) -> bool:
    """Return whether a change of `age` reports with `diagnosis` is too like a wash to raise a warning."""
    if age < DECISION_REPORT_COUNT:
        return bool(diagnosis.restoration_probability >= WASH_PROBABILITY_PER_REPORT * age)
    return bool(diagnosis.restoration_probability >= 0.5) and is_measured(diagnosis, FUEL_FLOW + 0)


@kernel
def _accept_restoration(track: Record, model: Record, group: int, estimate: Record, events: Record) -> None:
    emit_restoration(track, model, group, estimate.shift, estimate.diagnosis, events)
    track.changes.status[group] = ChangeStatus.WASH.value
    first, end = get_group_engines(track, group)
    for engine in range(first, end):
        track.changes.recorded_wash_count[engine] = 0
