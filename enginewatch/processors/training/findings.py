"""Refines a bundle's signatures and priors with confirmed findings, whose shifts it finds in the reports."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, get_args

from enginewatch.models.bundle import Bundle
from enginewatch.models.components import CauseName
from enginewatch.models.engine_types import resolve_type_settings
from enginewatch.models.hypotheses import list_hypotheses
from enginewatch.models.hypothesis_refinement import NON_ENGINE_FAULTS
from enginewatch.models.learned_components import LearnedComponent
from enginewatch.models.shift_measurement import MeasuredShift
from enginewatch.models.signature_fitting import (
    MIN_GROUP_SIZE,
    RESTORATIONS,
    ComponentFit,
    estimate_priors,
    fit_component,
)
from enginewatch.processors.schema.finding_codes import (
    NO_FAULT_FOUND,
    ConfirmedFinding,
    list_finding_codes,
    normalize_finding_code,
)
from enginewatch.processors.schema.fleet import Fleet
from enginewatch.processors.schema.identity import normalize_registration
from enginewatch.processors.schema.messages import Report
from enginewatch.processors.schema.settings import MonitorSettings
lazy from enginewatch.processors.monitor import Monitor
lazy from enginewatch.processors.registry import ModelRegistry
lazy from enginewatch.processors.training.finding_history import AircraftHistory, replay_aircraft

SAME_SHIFT_DAYS = 5.0
NO_SHIFT_REASON = "the reports show no clear shift at that time, so only the prior changes"


class UnusedFinding(NamedTuple):
    finding: ConfirmedFinding
    reason: str


@dataclass
class FindingsResult:
    """What the findings of one engine type taught. The dictionaries are keyed by component."""

    findings: list[ConfirmedFinding] = field(default_factory=list)  # those on aircraft of this type
    unused: list[UnusedFinding] = field(default_factory=list)
    learned: dict[str, LearnedComponent] = field(default_factory=dict)
    fits: dict[str, ComponentFit] = field(default_factory=dict)
    refuted_counts: Counter[str] = field(default_factory=Counter)  # alerts closed with no fault found


class UnusableFindingError(Exception):
    """A finding cannot be used. The message is the reason."""


class _Evidence(NamedTuple):
    finding: ConfirmedFinding
    component: str
    shift: MeasuredShift


def learn_from_findings(
    bundle: Bundle,
    reports: Sequence[Report],
    findings: Sequence[ConfirmedFinding],
    settings: MonitorSettings,
    fleet: Fleet,
) -> FindingsResult:
    """Learn from the `findings` on aircraft that have `reports` of the type of `bundle`."""
    names = {normalize_registration(finding.aircraft) for finding in findings}
    monitor = Monitor(ModelRegistry({bundle.engine_type: bundle}, settings), fleet)
    histories = replay_aircraft(
        monitor, [r for r in reports if normalize_registration(r.aircraft) in names], bundle
    )
    result = FindingsResult([f for f in findings if normalize_registration(f.aircraft) in histories])
    engine_type = resolve_type_settings(bundle.engine_type, settings.types)
    hypotheses = list_hypotheses(
        engine_type, bundle.baselines.get("cruise") or next(iter(bundle.baselines.values()))
    )
    components = {
        normalize_finding_code(h.component): h.component
        for h in hypotheses
        if h.component not in NON_ENGINE_FAULTS
    }

    evidence_by_engine: defaultdict[tuple[str, int], list[_Evidence]] = defaultdict(list)
    for finding in reversed(result.findings):  # a later finding corrects an earlier one of the same shift
        history = histories[name := normalize_registration(finding.aircraft)]
        try:
            position = _check_finding(finding, history, components)
            if finding.component == NO_FAULT_FOUND:
                result.refuted_counts[_find_refuted_component(finding, history, position)] += 1
                continue
            others = evidence_by_engine[name, position]
            shift = _measure_finding(finding, history, position, others)
            others.append(_Evidence(finding, components[finding.component], shift))
        except UnusableFindingError as error:
            result.unused.append(UnusedFinding(finding, str(error)))

    evidence = sorted(
        (each for part in evidence_by_engine.values() for each in part), key=lambda each: each.finding.time
    )
    for component in sorted({each.component for each in evidence}):
        own = [each for each in evidence if each.component == component]
        fit = result.fits[component] = fit_component(component, [each.shift for each in own], hypotheses)
        result.unused += [
            UnusedFinding(each.finding, _describe_outlier(component, resemblance, len(own)))
            for each, is_used, resemblance in zip(own, fit.is_used, fit.resemblances, strict=True)
            if not is_used
        ]
    result.unused.sort(key=lambda each: (each.finding.time, each.finding.aircraft))
    unmeasured_counts = Counter(
        components[finding.component] for finding, reason in result.unused if reason == NO_SHIFT_REASON
    )
    result.learned = estimate_priors(result.fits, unmeasured_counts, result.refuted_counts, hypotheses)
    return result


def _check_finding(finding: ConfirmedFinding, history: AircraftHistory, components: Mapping[str, str]) -> int:
    """Return the position of `finding` in `history`, if its code is no fault found or one of `components`."""
    if finding.component != NO_FAULT_FOUND and finding.component not in components:
        if finding.component in (*list_finding_codes(), *get_args(CauseName)):
            raise UnusableFindingError("it names no component that has a gas-path signature on one engine")
        raise UnusableFindingError(
            "the code is unknown; correct it, or add it under `components` in the settings"
        )
    if (position := history.find_position(finding)) is None:
        raise UnusableFindingError("its position and serial identify no engine in the reports")
    return position


def _find_refuted_component(finding: ConfirmedFinding, history: AircraftHistory, position: int) -> str:
    if (alert := history.find_shift_alert(finding, position)) is None:
        raise UnusableFindingError("the reports give no shift alert at that time")
    return alert.diagnosis.component


def _measure_finding(
    finding: ConfirmedFinding, history: AircraftHistory, position: int, others: Sequence[_Evidence]
) -> MeasuredShift:
    """Return the shift of `finding` at `position`, unless one of that engine's `others` has the same."""
    if (shift := history.measure_shift(finding, position)) is None:
        raise UnusableFindingError(NO_SHIFT_REASON)
    if any(abs(other.shift.onset_day - shift.onset_day) < SAME_SHIFT_DAYS for other in others):
        raise UnusableFindingError("another finding is about the same shift")
    return shift


def _describe_outlier(component: str, resemblance: str | None, finding_count: int) -> str:
    if resemblance in RESTORATIONS:
        return "its shift looks like a wash or a repair; check its date"
    reason = f"its shift fits neither the default signatures of {component} nor "
    reason += (
        f"{MIN_GROUP_SIZE - 1} other findings"
        if finding_count < 2 * MIN_GROUP_SIZE
        else "most other findings"
    )
    return f"{reason}, and looks like {resemblance}" if resemblance else reason
