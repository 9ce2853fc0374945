"""Packs a type's hypotheses for the diagnosis kernel, and ranks the components and causes in its output."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from enginewatch.models.bundle import Baseline
from enginewatch.models.compiled import Floats, Record, Records
from enginewatch.models.components import SHOP_VISIT, UNKNOWN, WASH, Component
from enginewatch.models.engine_types import EngineType
from enginewatch.models.hypotheses import (
    Hypothesis,
    compute_three_spool_variance,
    get_typical_k,
    list_components,
    list_hypotheses,
)
from enginewatch.models.hypothesis_refinement import refine_hypotheses
from enginewatch.models.learned_components import LearnedComponent
from enginewatch.models.physics.gas_path import (
    EGT,
    MAX_CHANNELS,
    MIN_CHANNELS,
    UNMEASURED_VARIANCE,
    get_units_per_pct,
)
from enginewatch.models.physics.power import PowerSetting
from enginewatch.processors.checks import diagnosis
from enginewatch.processors.schema.events import UNKNOWN_CAUSE, Finding, Shift
from enginewatch.processors.schema.outputs import Cause

MIN_LISTED_PROBABILITY = 0.01
IN_FLIGHT_SD = (3.0, 1.0, 0.3)  # standard deviation of an in-flight shift: EGT °C, fuel flow %, N2 %
MIN_MEASURED_CHANNEL_COUNT = 2  # a single channel fits every signature


class Ranking(NamedTuple):
    """The likely faults, likeliest first, by cause and by component."""

    causes: tuple[Cause, ...]
    findings: tuple[Finding, ...]


def _pack_diagnosis_model(
    hypotheses: Sequence[Hypothesis], components: Sequence[Component], typical_k: Floats
) -> Records:
    """Return an array of one `diagnosis.MODEL`. The searched `hypotheses` must come first."""
    models, count = np.zeros(1, diagnosis.MODEL), len(hypotheses)
    model, names, (rows, columns) = models[0], [c.name for c in components], np.tril_indices(MAX_CHANNELS)
    model["typical_egt_k"], model["units_per_pct"] = typical_k[EGT], get_units_per_pct(typical_k)
    model["wash_egt_pct"] = next(h.signature_pct[EGT] for h in hypotheses if h.component == "wash")
    model["hypothesis_count"], model["searched_count"] = count, sum(h.is_searched for h in hypotheses)
    model["signature"][:count] = signatures = np.array([h.signature_pct for h in hypotheses])
    model["products"][:count] = signatures[:, rows] * signatures[:, columns] * (2 - (rows == columns))
    model["covariance"][:count] = np.array([h.covariance for h in hypotheses])[:, rows, columns]
    model["three_spool_variance"][:count] = list(map(compute_three_spool_variance, hypotheses))
    model["log_median_size"][:count] = np.log([h.median_size for h in hypotheses])
    model["size_log_sd"][:count] = [h.size_log_sd for h in hypotheses]
    model["component"][:count] = [names.index(h.component) for h in hypotheses]
    priors = np.array([(*h.priors, sum(h.priors)) for h in hypotheses]).T
    model["prior"][:, :count] = priors[..., None] * [
        (0.5, 0.5) if h.is_two_sided else (1, 0) for h in hypotheses
    ]
    model["cause"][: len(components)] = [diagnosis.CAUSES.index(component.cause) for component in components]
    return models


class Diagnoser:
    """The hypotheses and components of one engine type and phase."""

    def __init__(
        self,
        engine_type: EngineType,
        baseline: Baseline | None,
        learned: Mapping[str, LearnedComponent],
        power_setting: PowerSetting = "n1_pct",
    ) -> None:
        """Build the hypotheses that `list_hypotheses` gives for these arguments, refined by `learned`."""
        hypotheses = refine_hypotheses(list_hypotheses(engine_type, baseline, power_setting), learned)
        self._hypotheses = sorted(hypotheses, key=lambda h: not h.is_searched)
        self._components = list_components(engine_type)
        self.models = _pack_diagnosis_model(self._hypotheses, self._components, get_typical_k(baseline))

    def rank_faults(self, fit: Record) -> Ranking:
        """Return the ranking for the `FIT` record `fit`, given that the shift is not a restoration."""
        probabilities = fit["probability"][: len(self._components)].copy()
        probabilities[[WASH, SHOP_VISIT]] = 0.0
        probabilities[UNKNOWN] += 1e-300  # all faults may have underflowed
        probabilities /= probabilities.sum()
        by_cause: Counter[str] = Counter()
        findings = []
        for index in np.argsort(-probabilities, kind="stable").tolist():
            component, probability = self._components[index], float(probabilities[index])
            by_cause[component.cause] += probability  # type: ignore[assignment]
            if probability >= MIN_LISTED_PROBABILITY:
                size_text = self._format_size(fit["hypothesis"][index], fit["size"][index])
                findings.append(
                    Finding(
                        component.name, round(probability, 2), component.description, size_text,
                        component.advice, self._predict_shift(fit["hypothesis"][index], fit["size"][index]),
                    )
                )  # fmt: skip
        causes = (Cause(c, round(p, 2)) for c, p in by_cause.most_common() if p >= MIN_LISTED_PROBABILITY)
        return Ranking(tuple(causes), tuple(findings))

    def _format_size(self, hypothesis_index: int, size: float) -> str:
        if hypothesis_index == diagnosis.NO_HYPOTHESIS:
            return ""
        hypothesis = self._hypotheses[hypothesis_index]
        return hypothesis.size_text.format(size * hypothesis.size_unit)

    def _predict_shift(self, hypothesis_index: int, size: float) -> tuple[float, ...]:
        if hypothesis_index == diagnosis.NO_HYPOTHESIS:
            return ()
        (model,) = self.models
        shift_pct = 100 * np.expm1(size * model["signature"][hypothesis_index] / 100)
        return tuple((shift_pct * model["units_per_pct"]).tolist())

    def diagnose_in_flight(self, shift: Shift) -> Ranking:
        """Return the likely faults for `shift`, which was measured against the engine's sisters."""
        (model,), (result,) = self.models, np.zeros(1, diagnosis.DIAGNOSIS)
        units_per_pct = model["units_per_pct"][:MIN_CHANNELS]
        change_pct = np.array([shift.egt_c, shift.fuel_flow_pct, shift.n2_pct]) / units_per_pct
        is_measured = np.isfinite(change_pct) & (change_pct > -100)
        if is_measured.sum() < MIN_MEASURED_CHANNEL_COUNT:
            unknown = self._components[UNKNOWN]
            return Ranking(
                UNKNOWN_CAUSE, (Finding(unknown.name, 1.0, unknown.description, "", unknown.advice),)
            )
        is_fault = ~np.isin(model["component"], (WASH, SHOP_VISIT))  # neither can occur in flight
        result["prior"] = model["prior"][diagnosis.ONE_ENGINE] * is_fault[:, None]
        result["channel_count"], result["unknown_prior"] = (
            MIN_CHANNELS,
            diagnosis.UNKNOWN_PRIORS[diagnosis.ONE_ENGINE],
        )
        variances = np.where(is_measured, (IN_FLIGHT_SD / units_per_pct) ** 2, UNMEASURED_VARIANCE)
        triangle = np.diag(variances)[np.tril_indices(MIN_CHANNELS)]
        result["covariance"][: len(triangle)] = triangle
        diagnosis.diagnose_shift(model, 100 * np.log1p(np.where(is_measured, change_pct, 0) / 100), result)
        return self.rank_faults(result["fit"])
