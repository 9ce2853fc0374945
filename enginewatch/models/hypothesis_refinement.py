"""Applies a bundle's learned signatures and priors to the hypotheses of the diagnosis."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from enginewatch.models.components import MAX_HYPOTHESES
from enginewatch.models.hypotheses import UNSTATED_SD, Hypothesis
from enginewatch.models.learned_components import LearnedComponent, LearnedSignature
from enginewatch.models.physics.gas_path import MAX_CHANNELS, TYPICAL_SHIFT_PCT, pad_channels

NON_ENGINE_FAULTS = ("wash", "shop_visit", "air_data")  # findings do not change these hypotheses
DEFAULT_FINDING_COUNT = 2  # a component's default signatures weigh as much as this many findings
# Size 1 is the median finding. Small faults are seldom confirmed, so the median fault is smaller.
LEARNED_MEDIAN_SIZE = 0.7
MIN_SIZE_TEXT_COSINE = 0.95


def refine_hypotheses(
    hypotheses: Sequence[Hypothesis], learned: Mapping[str, LearnedComponent]
) -> list[Hypothesis]:
    """Return `hypotheses` with the signatures and priors of `learned`, which is keyed by component.

    The total prior of a fault is unchanged, so the sensitivity setting keeps its meaning.
    """
    unchanged = [h for h in hypotheses if h.component in NON_ENGINE_FAULTS]
    defaults = [h for h in hypotheses if h.component not in NON_ENGINE_FAULTS]
    if not any(h.component in learned for h in defaults):
        return list(hypotheses)
    faults = [h for h in defaults if h.component not in learned]
    for name, component in learned.items():
        faults += _refine_component([h for h in defaults if h.component == name], component)
    faults = sorted(faults, key=lambda h: -h.priors[1])[: MAX_HYPOTHESES - len(unchanged)]
    scale = sum(h.priors[1] for h in defaults) / sum(h.priors[1] for h in faults)
    return [*(replace(h, weight=scale * h.weight) for h in faults), *unchanged]


def _refine_component(defaults: Sequence[Hypothesis], learned: LearnedComponent) -> list[Hypothesis]:
    if not defaults:  # the settings no longer define this component
        return []
    total_count = learned.finding_count + DEFAULT_FINDING_COUNT
    default_count = total_count - sum(signature.finding_count for signature in learned.signatures)
    factor_per_finding = learned.prior_factor / total_count
    weight_per_finding = factor_per_finding * sum(h.weight for h in defaults)
    return [
        *(replace(h, weight=h.weight * factor_per_finding * default_count) for h in defaults),
        *(_build_hypothesis(s, defaults, weight_per_finding * s.finding_count) for s in learned.signatures),
    ]


def _build_hypothesis(learned: LearnedSignature, defaults: Sequence[Hypothesis], weight: float) -> Hypothesis:
    signature_pct, count = (
        pad_channels(learned.signature_pct, np.zeros(MAX_CHANNELS)),
        len(learned.covariance),
    )
    scaled = signature_pct / TYPICAL_SHIFT_PCT
    covariance = np.diag((UNSTATED_SD * np.abs(scaled).max() * TYPICAL_SHIFT_PCT) ** 2)
    covariance[:count, :count] = learned.covariance
    hypothesis = Hypothesis(
        defaults[0].component, signature_pct, covariance, weight, any(h.is_two_sided for h in defaults),
        "{:.1f} × the median confirmed fault", median_size=LEARNED_MEDIAN_SIZE,
    )  # fmt: skip
    # A physical size, such as a loss of efficiency, applies only near a default signature.
    min_cosine = MIN_SIZE_TEXT_COSINE
    for default in defaults:
        direction = (signature_pct != 0) * default.signature_pct / TYPICAL_SHIFT_PCT
        size = scaled @ direction / max(direction @ direction, 1e-12)
        cosine = (abs(size) if default.is_two_sided else size) * np.linalg.norm(direction)
        if (cosine := cosine / np.linalg.norm(scaled)) > min_cosine:
            min_cosine = cosine
            hypothesis = replace(hypothesis, size_text=default.size_text, size_unit=size * default.size_unit)
    return hypothesis
