"""Learns signatures and priors from the measured shifts of confirmed findings.

A finding of size m is m × (signature + its own deviation) plus measurement error. Signatures are fitted to
groups of findings that agree, so that a wrongly coded finding changes nothing.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy from scipy.special import chdtri

from enginewatch.models.compiled import Floats
from enginewatch.models.hypotheses import (
    COEFFICIENT_FLOOR,
    COEFFICIENT_SD,
    UNSTATED_SD,
    Hypothesis,
    compute_signature_covariance,
)
from enginewatch.models.hypothesis_refinement import NON_ENGINE_FAULTS
from enginewatch.models.learned_components import LearnedComponent, LearnedSignature
from enginewatch.models.physics.gas_path import TYPICAL_SHIFT_PCT, UNMEASURED_VARIANCE
from enginewatch.models.shift_measurement import MeasuredShift

MIN_GROUP_SIZE, MAX_GROUP_COUNT = 3, 2
MAX_SEED_COUNT = 30
REGROUPING_COUNT, FIT_ITERATION_COUNT = 3, 12
OUTLIER_CHANCE = 0.002  # the probability that a finding of a signature does not fit it
SCATTER_PRIOR_COUNT = 6  # the default scatter about a signature weighs as much as this many findings
# The shape of the gamma prior of a component's rate, relative to its default. Users code some components more
# often than others, so a few findings must not decide the prior.
RATE_PRIOR_COUNT = 5
RESTORATIONS = ("wash", "shop_visit")

type Mask = NDArray[np.bool_]


class Shifts(NamedTuple):
    """Measured shifts, stacked along the first axis."""

    values: Floats
    covariances: Floats

    def select_rows(self, mask: Mask) -> Shifts:
        """Return the shifts that `mask` selects."""
        return Shifts(self.values[mask], self.covariances[mask])


class SignatureFit(NamedTuple):
    signature_pct: Floats
    scatter: Floats  # the covariance between faults of size 1
    error: Floats  # the covariance of `signature_pct`

    def convert_to_shift(self) -> Shifts:
        """Return the signature as one measured shift."""
        is_unmeasured = self.signature_pct == 0
        return Shifts(
            self.signature_pct[None], (self.error + np.diag(is_unmeasured * UNMEASURED_VARIANCE))[None]
        )


@dataclass
class ComponentFit:
    """The result for the findings of one component."""

    is_used: Mask
    resemblances: list[str | None]  # for each finding, the component whose default signature fits it best
    signatures: list[LearnedSignature] = field(default_factory=list)
    signature_resemblances: list[str | None] = field(default_factory=list)


def fit_component(
    component: str, measured: Sequence[MeasuredShift], hypotheses: Sequence[Hypothesis]
) -> ComponentFit:
    """Fit signatures to the shifts `measured` for `component`. `hypotheses` are the type's defaults."""
    shifts = Shifts(np.array([m.shift_pct for m in measured]), np.array([m.covariance for m in measured]))
    is_two_sided = any(h.is_two_sided for h in hypotheses if h.component == component)
    resemblances = _find_resemblances(shifts, hypotheses, component)
    result = ComponentFit(np.array([name == component for name in resemblances]), resemblances)
    is_remaining = np.ones(len(measured), bool)
    while len(result.signatures) < MAX_GROUP_COUNT and (
        group := _find_group(shifts, is_remaining, is_two_sided)
    ):
        is_member, fit = group
        is_remaining &= ~is_member
        (resemblance,) = _find_resemblances(fit.convert_to_shift(), hypotheses, component)
        # A minority with another component's signature was miscoded. A recovery is the repair, not the fault.
        is_minority = 2 * is_member.sum() <= len(measured)
        if resemblance in RESTORATIONS or (is_minority and resemblance not in (component, None)):
            continue
        result.is_used |= is_member
        result.signature_resemblances.append(resemblance)
        covariance = tuple(map(tuple, (fit.scatter + fit.error).round(9).tolist()))
        result.signatures.append(
            LearnedSignature(tuple(fit.signature_pct.round(5).tolist()), covariance, int(is_member.sum()))
        )
    return result


def estimate_priors(
    fits: Mapping[str, ComponentFit],
    unmeasured_counts: Counter[str],
    refuted_counts: Counter[str],
    hypotheses: Sequence[Hypothesis],
) -> dict[str, LearnedComponent]:
    """Return each component's `fits`, with the posterior mean of its rate relative to that in `hypotheses`.

    `unmeasured_counts` are the findings with no clear shift; without them, a component whose faults are small
    would seem rare. `refuted_counts` are the alerts that named each component and found no fault.
    """
    priors: dict[str, float] = {}
    for h in hypotheses:
        if h.component not in NON_ENGINE_FAULTS:
            priors[h.component] = priors.get(h.component, 0.0) + h.priors[1]
    measured_counts = Counter({name: int(fit.is_used.sum()) for name, fit in fits.items()})
    counts = measured_counts + unmeasured_counts
    if not counts.total() + sum(refuted_counts[name] for name in priors):
        return {}
    learned = {}
    for name, prior in priors.items():
        expected_count = counts.total() * prior / sum(priors.values()) + refuted_counts[name]
        factor = (RATE_PRIOR_COUNT + counts[name]) / (RATE_PRIOR_COUNT + expected_count)
        signatures = tuple(fits[name].signatures) if name in fits else ()
        learned[name] = LearnedComponent(measured_counts[name], float(f"{factor:.3g}"), signatures)
    return learned


def _estimate_sizes(shifts: Shifts, signature_pct: Floats, covariances: Floats) -> Floats:
    weights = np.linalg.solve(covariances, signature_pct)
    return np.asarray((weights * shifts.values).sum(axis=1) / (weights @ signature_pct))


def _fit_sizes(shifts: Shifts, signature_pct: Floats, scatter: Floats) -> tuple[Floats, Floats]:
    """Return the size of each of `shifts`, and the covariance of its residual."""
    initial_scatter = 0.1**2 * np.abs(shifts.values / TYPICAL_SHIFT_PCT).max(axis=1) ** 2
    covariances = shifts.covariances + np.multiply.outer(initial_scatter, np.diag(TYPICAL_SHIFT_PCT**2))
    sizes = _estimate_sizes(shifts, signature_pct, covariances)
    covariances = shifts.covariances + np.multiply.outer(sizes**2, scatter)
    return _estimate_sizes(shifts, signature_pct, covariances), covariances


def _compute_misfits(shifts: Shifts, signature_pct: Floats, scatter: Floats, is_two_sided: bool) -> Floats:
    """Return each shift's chi-squared about the signature, as a fraction of the limit for an outlier."""
    sizes, covariances = _fit_sizes(shifts, signature_pct, scatter)
    residuals = shifts.values - np.outer(sizes, signature_pct)
    chi_squared = (residuals * np.linalg.solve(covariances, residuals[..., None])[..., 0]).sum(axis=1)
    is_measured = np.diagonal(shifts.covariances, 0, 1, 2) < UNMEASURED_VARIANCE
    # An unmeasured channel would allow any size, so the measured ones must carry the signature.
    is_possible = (is_two_sided | (sizes > 0)) & (is_measured @ np.abs(signature_pct) > 0)
    return np.where(is_possible, chi_squared / chdtri(is_measured.sum(axis=1) - 1, OUTLIER_CHANCE), np.inf)


def _find_resemblances(shifts: Shifts, hypotheses: Sequence[Hypothesis], preferred: str) -> list[str | None]:
    """Return the component of `hypotheses` that fits each of `shifts`: `preferred`, the best, or None."""
    hypotheses = [h for h in hypotheses if h.priors[1]]
    misfits = np.array(
        [_compute_misfits(shifts, h.signature_pct, h.covariance, h.is_two_sided) for h in hypotheses]
    )
    # A recovery takes precedence over other faults, since mistaking it for one would make washes alert.
    ranks = np.array(
        [0 if h.component == preferred else 1 if h.component in RESTORATIONS else 2 for h in hypotheses]
    )
    scores = np.where(misfits < 1, misfits + ranks[:, None], np.inf)
    return [
        hypotheses[column.argmin()].component if np.isfinite(column).any() else None for column in scores.T
    ]


def _compute_default_scatter(signature_pct: Floats) -> Floats:
    return compute_signature_covariance(signature_pct, COEFFICIENT_SD, COEFFICIENT_FLOOR)


def _find_group(shifts: Shifts, is_remaining: Mask, is_two_sided: bool) -> tuple[Mask, SignatureFit] | None:
    """Return the largest group of the remaining `shifts` that fit one signature, if it is large enough."""
    if is_remaining.sum() < MIN_GROUP_SIZE:
        return None

    def compute_misfits(fit: SignatureFit) -> Floats:
        misfits = _compute_misfits(shifts, fit.signature_pct, fit.scatter + fit.error, is_two_sided)
        return np.where(is_remaining, misfits, np.inf)

    seeds = []
    for values, covariance in zip(*(part[is_remaining][-MAX_SEED_COUNT:] for part in shifts), strict=True):
        scatter = _compute_default_scatter(values)
        seeds.append(SignatureFit(values, scatter, scatter + covariance))
    fit = min(seeds, key=lambda seed: compute_misfits(seed).clip(max=1).sum())
    for _ in range(REGROUPING_COUNT):
        if (is_member := compute_misfits(fit) < 1).sum() < MIN_GROUP_SIZE:
            return None
        fit = _fit_signature(shifts.select_rows(is_member), fit.signature_pct)
    return is_member, fit


def _fit_signature(shifts: Shifts, signature_pct: Floats) -> SignatureFit:
    """Fit a signature and its scatter to `shifts` by expectation-maximization, from `signature_pct`."""
    scatter = _compute_default_scatter(signature_pct)
    for _ in range(FIT_ITERATION_COUNT):
        sizes, covariances = _fit_sizes(shifts, signature_pct, scatter)
        # Size 1 is the median finding, with the sign that most have.
        scale = np.copysign(np.median(np.abs(sizes)), np.median(sizes))
        sizes, signature_pct, scatter = sizes / scale, signature_pct * scale, scatter * scale**2
        precisions = sizes[:, None, None] * np.linalg.inv(covariances)
        information = np.tensordot(sizes, precisions, 1)
        prior = compute_signature_covariance(signature_pct, 0.0, UNSTATED_SD)
        error = np.linalg.inv(information + np.linalg.inv(prior))
        signature_pct = error @ np.einsum("nab,nb->a", precisions, shifts.values)
        gains = scatter @ precisions
        deviations = np.einsum("nab,nb->na", gains, shifts.values - np.outer(sizes, signature_pct))
        total = deviations.T @ deviations + (scatter - sizes[:, None, None] * gains @ scatter).sum(axis=0)
        total += SCATTER_PRIOR_COUNT * _compute_default_scatter(signature_pct)
        scatter = total / (len(sizes) + SCATTER_PRIOR_COUNT)
    return SignatureFit(signature_pct, scatter, error)
