"""The hypotheses of gas-path diagnosis: each is a signature, its uncertainty, and priors on size and rate.

A component has several hypotheses, for its mixes of efficiency and flow capacity and for each source of
coefficients. A shift of size m under a hypothesis has the mean m × `signature_pct` and the covariance
m² × `covariance`.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from msgspec import structs

from enginewatch.models.bundle import Baseline
from enginewatch.models.compiled import Floats
from enginewatch.models.components import (
    COMPONENT_BY_NAME,
    COMPONENTS,
    FAULT_MEDIAN_SIZE,
    FAULT_SIZE_LOG_SD,
    Component,
)
from enginewatch.models.engine_types import EngineType
from enginewatch.models.physics import gas_path
from enginewatch.models.physics.gas_path import (
    EGT,
    EPR,
    FUEL_FLOW,
    MAX_CHANNELS,
    N2,
    N3,
    TYPICAL_SHIFT_PCT,
    pad_channels,
)
from enginewatch.models.physics.influence import (
    EROSION,
    INFLUENCES,
    TYPICAL_WASH_PCT,
    TYPICAL_WEAR_DIRECTION,
    Influence,
    combine_influences,
)
from enginewatch.models.physics.power import REFERENCE_TORQUES, PowerSetting

COEFFICIENT_SD = 0.13  # the relative standard deviation of each coefficient
COEFFICIENT_FLOOR = 0.035  # the standard deviation of any coefficient, relative to the whole signature
SENSOR_FLOOR = 0.01
RECOVERY_LIKE_FACTOR = 6
RESTORATION_SD, RESTORATION_FLOOR, LEARNED_WASH_FLOOR = 0.15, 0.1, 0.05
UNSTATED_SD = 0.6  # like `COEFFICIENT_FLOOR`, for a channel that a signature omits
FAULT_PRIOR, PUBLISHED_PRIOR_FRACTION = 0.06, 0.05  # of each component, on one engine
SHOP_VISIT_MEDIAN_EGT_PCT, SHOP_VISIT_MIX_SD = 2.5, 0.3
# The prior of each ratio of flow capacity loss to efficiency loss. Compressor damage usually costs more flow
# than efficiency, and a damaged turbine passes more flow, not less.
COMPRESSOR_MIXES, TURBINE_MIXES = {0.0: 0.15, 1.0: 0.35, 1.8: 0.5}, {0.0: 0.15, -0.8: 0.85}
FLOW_RATIO_PRIORS = {
    "fan": {0.0: 0.35, 0.6: 0.1, 1.2: 0.35, 1.8: 0.2}, "lpc": COMPRESSOR_MIXES, "hpc": COMPRESSOR_MIXES,
    "hpt": TURBINE_MIXES, "lpt": TURBINE_MIXES,
}  # fmt: skip
FLOW_RATIO_SD = 0.3
# The component and the size-1 error, in pct, of each channel's sensor.
SENSOR_ERRORS = (
    ("egt_sensor", 1.1), ("fuel_flow_sensor", 3.0), ("n2_sensor", 0.5), ("t25_sensor", 0.8),
    ("t3_sensor", 0.8), ("ps3_sensor", 1.5), ("n3_sensor", 0.5), ("epr_sensor", 1.5),
)  # fmt: skip
N1_ERROR_PCT, TAT_ERROR_C = 0.8, 5.0
CORRECTED_N1_PCT_PER_TAT_C = 0.2
# A turboprop's gas generator is taken to behave like a turbofan's at constant EPR, with this much more error.
TURBOPROP_SD_FACTOR = 1.5
TURBOFAN_COMPONENTS = ("fan", "vbv", "vsv", "lpt", "epr_sensor")
N1_PCT_PER_POWER_PCT = 0.2
# The component, the label, and the change in equivalent N1 for 1% of each power setting.
POWER_SENSORS = {
    "n1_pct": ("n1_sensor", "N1", 1.0),
    "epr": ("epr_sensor", "EPR", 0.6),
    **dict.fromkeys(REFERENCE_TORQUES, ("torque_sensor", "torque", N1_PCT_PER_POWER_PCT)),
}
PRESSURE_ERROR_PCT = np.array([0.0, 2.0, 0.0, 0.0, 0.0, 2.0, 0.0, 0.0])  # an error in altitude or Mach
# Signatures in EGT °C, fuel flow % and N2 %, from Wang et al., Chinese Journal of Aeronautics 37(5), 2024,
# figure 1. Their N2 responses are larger than pyCycle's. The other channels follow the given influences.
PUBLISHED_SIGNATURES = (
    ("vsv", (4, 0.3, 1), {"hpc_flow": 3.0}, ""),
    ("vsv", (-1, 0, -1.2), {"hpc_flow": -2.0}, ""),
    ("vbv", (11, 1, 0.1), {"vbv_bleed": 2.0}, ""),
    ("bleed", (10, 1.3, 0.2), {"hpc_exit_bleed": 1.0}, "leak of about {:.1f}% of core flow"),
    ("bleed", (9, 0.8, 0.2), {"customer_bleed": 1.0}, "leak of about {:.1f}% of core flow"),
    ("fan", (6, 1.3, 0.7), {"fan_efficiency": 1.0}, "fan efficiency -{:.1f}%"),
    ("fan", (-13, -2, -0.9), {"fan_flow": 1.0}, ""),
    ("lpc", (4, 0.4, 0.1), {"lpc_efficiency": 1.5}, "LPC efficiency -{:.1f}%"),
    ("hpc", (6, 0.6, -0.8), {"hpc_efficiency": 1.0}, "HPC efficiency -{:.1f}%"),
    ("hpt", (8, 0.8, -1), {"hpt_efficiency": 1.0}, "HPT efficiency -{:.1f}%"),
    ("hpt", (2, 0.2, -0.4), {"hpt_efficiency": 0.25}, ""),  # clearance control
    ("lpt", (8, 1.7, 0.8), {"lpt_efficiency": 1.0}, "LPT efficiency -{:.1f}%"),
)
# The component, and whether either sign is possible, for each cause in the `signatures` setting.
SETTING_COMPONENTS = {
    "turbine": ("turbine", False), "compressor": ("compressor", False), "bleed_leak": ("bleed", False),
    "egt_probe": ("egt_sensor", True), "fuel_meter": ("fuel_flow_sensor", True),
    "n1_indication": ("n1_sensor", True), "wash": ("wash", False),
}  # fmt: skip
# The prior of a change on all engines at once, by component. Other components have none.
ALL_ENGINE_PRIORS = {
    "air_data": 0.3, "egt_sensor": 0.005, "hpc": 0.01, "compressor": 0.004, "hpt": 0.001, "bleed": 0.002,
    "wash": 0.15, "shop_visit": 0.003,
}  # fmt: skip
ONE_ENGINE_PRIORS = {
    "air_data": 0.0, "wash": 0.22, "shop_visit": 0.03, "turbine": 0.12, "compressor": 0.2, "hpc": 0.1,
    "fan": 0.08, "bleed": 0.07, "egt_sensor": 0.12,
}  # fmt: skip


@dataclass(frozen=True, slots=True)
class Hypothesis:
    component: str
    signature_pct: Floats
    covariance: Floats
    weight: float = 1.0  # the fraction of the component's prior
    is_two_sided: bool = False
    size_text: str = ""  # a format for the signed size × `size_unit`
    size_unit: float = 1.0
    median_size: float = FAULT_MEDIAN_SIZE
    size_log_sd: float = FAULT_SIZE_LOG_SD
    is_searched: bool = True  # False if the detector relies on a similar hypothesis
    is_two_spool: bool = False  # its N2 applies to the high-pressure spool

    @property
    def priors(self) -> tuple[float, float]:
        """The relative rate of this change on all engines at once, and on one engine."""
        return (
            self.weight * ALL_ENGINE_PRIORS.get(self.component, 0.0),
            self.weight * ONE_ENGINE_PRIORS.get(self.component, FAULT_PRIOR),
        )


def compute_signature_covariance(
    signature_pct: Floats, relative_sd: float, floor_sd: float | Floats
) -> Floats:
    """Return independent errors of `relative_sd` of each coefficient, plus `floor_sd` of `signature_pct`."""
    magnitude = np.abs(signature_pct / TYPICAL_SHIFT_PCT).max()
    return np.diag((relative_sd * signature_pct) ** 2 + (floor_sd * magnitude * TYPICAL_SHIFT_PCT) ** 2)


def _build_physical_hypothesis(
    component: str, influence: Influence, weight: float, size_text: str, size_unit: float = 1.0
) -> Hypothesis:
    covariance = compute_signature_covariance(influence.mean_pct, COEFFICIENT_SD, COEFFICIENT_FLOOR)
    covariance += np.outer(influence.map_spread_pct, influence.map_spread_pct)
    return Hypothesis(
        component, influence.mean_pct, covariance, weight, size_text=size_text, size_unit=size_unit,
        is_two_spool=True,
    )  # fmt: skip


def _build_partial_hypothesis(component: str, stated_pct: Floats, others_pct: Floats) -> Hypothesis:
    """Return a hypothesis with `stated_pct`. Its NaN channels are uncertain, around `others_pct`."""
    signature_pct = pad_channels(stated_pct, others_pct)
    is_unstated = np.isnan(pad_channels(stated_pct, np.full(MAX_CHANNELS, np.nan)))
    floor_sd = np.where(is_unstated, np.where(others_pct == 0, UNSTATED_SD, UNSTATED_SD / 3), 0.03)
    return Hypothesis(
        component, signature_pct, compute_signature_covariance(signature_pct, COEFFICIENT_SD, floor_sd)
    )


def _generate_module_hypotheses() -> Iterator[Hypothesis]:
    for module, weights in FLOW_RATIO_PRIORS.items():
        flow_pct = INFLUENCES[f"{module}_flow"].mean_pct
        for ratio, weight in weights.items():
            scale = (1 + ratio**2) ** -0.5  # size 1 is 1% of efficiency and flow capacity together
            influence = combine_influences(**{f"{module}_efficiency": scale, f"{module}_flow": scale * ratio})
            label = module if module == "fan" else module.upper()
            hypothesis = _build_physical_hypothesis(
                module, influence, weight, f"{label} efficiency {{:.1f}}%", -scale
            )
            mix_covariance = (FLOW_RATIO_SD * scale) ** 2 * np.outer(flow_pct, flow_pct)
            yield replace(hypothesis, covariance=hypothesis.covariance + mix_covariance)


@cache
def _list_built_in_faults() -> list[Hypothesis]:
    leak_text = "leak of about {:.1f}% of core flow"
    vsv = _build_physical_hypothesis(
        "vsv", combine_influences(hpc_flow=2.0), 1.0, "HPC flow capacity {:+.1f}%", -2.0
    )
    hypotheses = [
        *_generate_module_hypotheses(),
        _build_physical_hypothesis("bleed", INFLUENCES["customer_bleed"], 0.7, leak_text),
        _build_physical_hypothesis("bleed", INFLUENCES["hpc_exit_bleed"], 0.3, leak_text),
        _build_physical_hypothesis("vbv", combine_influences(vbv_bleed=2.0), 1.0, leak_text, 2.0),
        replace(vsv, is_two_sided=True),
    ]
    for channel, (component, error_pct) in enumerate(SENSOR_ERRORS):
        signature_pct = error_pct * np.eye(MAX_CHANNELS)[channel]
        covariance = compute_signature_covariance(signature_pct, 0.0, SENSOR_FLOOR)
        hypotheses.append(Hypothesis(component, signature_pct, covariance, is_two_sided=True))
    units_per_pct = gas_path.get_units_per_pct(gas_path.TYPICAL_K)
    for component, stated, amounts, size_text in PUBLISHED_SIGNATURES:
        hypothesis = _build_partial_hypothesis(
            component, stated / units_per_pct[: len(stated)], combine_influences(**amounts).mean_pct
        )
        # A fault that lowers EGT and fuel flow could pass for maintenance, which would be costly.
        weight = PUBLISHED_PRIOR_FRACTION * (RECOVERY_LIKE_FACTOR if stated[FUEL_FLOW] < 0 else 1)
        hypotheses.append(
            replace(
                hypothesis, weight=weight, size_text=size_text, is_searched=False,
                is_two_spool=True, median_size=FAULT_MEDIAN_SIZE * 1.5,
            )
        )  # fmt: skip
    return hypotheses


def _generate_faults(power_setting: PowerSetting) -> Iterator[Hypothesis]:
    """Yield the built-in faults at constant `power_setting`."""
    if power_setting == "n1_pct":
        yield from _list_built_in_faults()
        return
    # N1 changes until it cancels the fault's effect on EPR.
    n1_pct, is_turboprop = INFLUENCES["n1"].mean_pct, power_setting in REFERENCE_TORQUES
    projection = np.eye(MAX_CHANNELS) - np.outer(n1_pct / n1_pct[EPR], np.eye(MAX_CHANNELS)[EPR])
    for fault in _list_built_in_faults():
        if fault.component not in (TURBOFAN_COMPONENTS if is_turboprop else ("epr_sensor",)):
            covariance = projection @ fault.covariance @ projection.T
            yield replace(
                fault,
                signature_pct=projection @ fault.signature_pct,
                covariance=covariance * (TURBOPROP_SD_FACTOR**2 if is_turboprop else 1),
            )
    if is_turboprop:  # the gas generator makes up the power that a damaged power turbine loses
        influence = combine_influences(n1=2 * N1_PCT_PER_POWER_PCT)
        yield _build_physical_hypothesis("lpt", influence, 1.0, "power turbine efficiency {:.1f}%", -2.0)


def _generate_input_errors(baseline: Baseline | None, power_setting: PowerSetting) -> Iterator[Hypothesis]:
    """Yield the errors of the baseline's inputs. An input that reads high has the opposite of its effect."""
    component, label, n1_pct_per_pct = POWER_SENSORS[power_setting]
    power_text, power_unit = f"{label} reads {{:+.1f}}% of its value", N1_ERROR_PCT / n1_pct_per_pct
    power = _build_physical_hypothesis(
        component, combine_influences(n1=-N1_ERROR_PCT), 0.5, power_text, power_unit
    )
    yield replace(power, is_two_sided=True, is_searched=False, is_two_spool=False)
    n1_pct = pad_channels(baseline.pct_per_n1_pct if baseline else (), gas_path.PCT_PER_N1_PCT)
    tat_pct = pad_channels(baseline.pct_per_tat_c if baseline else (), gas_path.PCT_PER_TAT_C)
    if power_setting != "n1_pct":  # TAT then has little or no effect on the corrected power
        tat_pct += CORRECTED_N1_PCT_PER_TAT_C * n1_pct
    for name, signature_pct, weight, size_text, size_unit in (
        (component, -N1_ERROR_PCT * n1_pct, 0.5, power_text, power_unit),
        ("air_data", -TAT_ERROR_C * tat_pct, 0.85, "TAT reads {:+.1f} °C", TAT_ERROR_C),
        ("air_data", PRESSURE_ERROR_PCT, 0.15, "altitude or Mach is in error", 1.0),
    ):
        covariance = compute_signature_covariance(signature_pct, COEFFICIENT_SD, COEFFICIENT_FLOOR)
        yield Hypothesis(name, signature_pct, covariance, weight, True, size_text, size_unit)


def _generate_restorations(baseline: Baseline | None) -> Iterator[Hypothesis]:
    learned_pct = baseline.noise.wash_pct if baseline else ()
    scale = learned_pct[EGT] / TYPICAL_WASH_PCT[EGT] if learned_pct and learned_pct[EGT] else 1.0
    wash_pct = pad_channels(learned_pct, scale * TYPICAL_WASH_PCT)
    # Without washes in the history, it is unknown how much flow capacity this type recovers.
    covariance = compute_signature_covariance(
        wash_pct, RESTORATION_SD, LEARNED_WASH_FLOOR if learned_pct else RESTORATION_FLOOR
    )
    if not learned_pct:
        covariance += 0.5**2 * np.outer(*[INFLUENCES["hpc_flow"].mean_pct] * 2)
    yield Hypothesis("wash", wash_pct, covariance, median_size=1.0, size_log_sd=0.35 if learned_pct else 0.5)
    # A shop visit restores the wear of the whole engine, the HPT or the HPC, or a mix of them.
    wear_direction = pad_channels(baseline.noise.wear_direction if baseline else (), TYPICAL_WEAR_DIRECTION)
    restorations = [
        -SHOP_VISIT_MEDIAN_EGT_PCT * np.array(influence) / influence.mean_pct[EGT]
        for influence in (
            Influence(wear_direction, EROSION.map_spread_pct),
            combine_influences(hpt_efficiency=1.0, hpt_flow=-0.7),
            combine_influences(hpc_efficiency=1.0, hpc_flow=1.0),
        )
    ]
    mix_covariance = SHOP_VISIT_MIX_SD**2 * np.cov([mean_pct for mean_pct, _ in restorations], rowvar=False)
    for signature_pct, map_spread_pct in restorations:
        covariance = (
            compute_signature_covariance(signature_pct, RESTORATION_SD, RESTORATION_FLOOR) + mix_covariance
        )
        yield Hypothesis(
            "shop_visit", signature_pct, covariance + 1.5 * np.outer(map_spread_pct, map_spread_pct), 1 / 3,
            median_size=1.0, size_log_sd=0.4, is_searched=False,
        )  # fmt: skip


def list_components(engine_type: EngineType) -> list[Component]:
    """Return the built-in components with the texts of `engine_type`, followed by its own components."""
    components = {component.name: component for component in COMPONENTS}
    for name, setting in engine_type.components.items():
        known = components.get(name, COMPONENT_BY_NAME["unknown"]._replace(description=name))
        advice = (setting.advice or known.advice) + (f" See {setting.reference}." * bool(setting.reference))
        components[name] = Component(
            name, setting.cause or known.cause, setting.description or known.description, advice
        )
    return list(components.values())


def list_hypotheses(
    engine_type: EngineType, baseline: Baseline | None, power_setting: PowerSetting = "n1_pct"
) -> list[Hypothesis]:
    """Return the hypotheses for `baseline`, or without one for `power_setting`.

    A signature in `engine_type` replaces the built-in ones.
    """
    power_setting = baseline.power_setting if baseline else power_setting
    units_per_pct = gas_path.get_units_per_pct(get_typical_k(baseline))
    hypotheses = [
        *_generate_faults(power_setting),
        *_generate_input_errors(baseline, power_setting),
        *_generate_restorations(baseline),
    ]
    for cause, stated in structs.asdict(engine_type.signatures).items():
        if stated is not None:
            component, is_two_sided = SETTING_COMPONENTS[cause]
            # A sensor's error affects no other channel, and the other components' effects are unknown.
            others_pct = next(
                (h.signature_pct + 1e-9 for h in hypotheses if h.component == component and is_two_sided),
                np.zeros(MAX_CHANNELS),
            )
            hypothesis = _build_partial_hypothesis(component, stated / units_per_pct[:3], others_pct)
            if cause == "wash":
                hypothesis = replace(hypothesis, median_size=1.0, size_log_sd=0.4)
            hypotheses = [h for h in hypotheses if COMPONENT_BY_NAME[h.component].cause != cause]
            hypotheses.append(replace(hypothesis, is_two_sided=is_two_sided))
    for name, setting in engine_type.components.items():
        if setting.signature is not None:
            stated_pct = np.array(structs.astuple(setting.signature), float) / units_per_pct
            hypothesis = _build_partial_hypothesis(name, stated_pct, np.zeros(MAX_CHANNELS))
            hypotheses = [h for h in hypotheses if h.component != name]
            hypotheses.append(replace(hypothesis, size_text="{:.1f} × its signature"))
    return hypotheses


def compute_three_spool_variance(hypothesis: Hypothesis) -> float:
    """Return the extra variance of N2 where it is the middle spool, which the coefficients do not model."""
    signature_pct = hypothesis.signature_pct
    sd_pct = abs(signature_pct[N2]) + 0.3 * abs(signature_pct[EGT]) + 0.5 * abs(signature_pct[N3])
    return float(sd_pct**2) if hypothesis.is_two_spool else 0.0


def get_typical_k(baseline: Baseline | None) -> Floats:
    """Return the typical reading of each temperature channel under `baseline`."""
    return pad_channels(
        (baseline.typical_k or (baseline.typical_egt_k,)) if baseline else (), gas_path.TYPICAL_K
    )
