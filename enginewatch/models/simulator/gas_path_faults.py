"""Samples the gas-path faults, wear and washes of simulated engines from the influence coefficients.

Each sample has its own coefficient errors and mix of efficiency and flow, so it matches no hypothesis of the
diagnosis exactly. Changes are in °C for temperatures, and otherwise in per cent.
"""

import numpy as np

from enginewatch.models.compiled import Floats
from enginewatch.models.physics.gas_path import EGT, EPR, TYPICAL_K, get_units_per_pct
from enginewatch.models.physics.influence import (
    FOULING,
    TYPICAL_WEAR_DIRECTION,
    Influence,
    combine_influences,
)

CHANNEL_COUNT = EPR  # the trended channels before EPR are simulated
UNITS_PER_PCT = get_units_per_pct(TYPICAL_K)[:CHANNEL_COUNT]
WEAR_PER_C = TYPICAL_WEAR_DIRECTION[:CHANNEL_COUNT] * UNITS_PER_PCT / UNITS_PER_PCT[EGT]
COEFFICIENT_SD = 0.1
# The range of each module's loss of flow capacity per loss of efficiency.
FLOW_RATIO_RANGES = {"fan": (0, 2), "lpc": (0, 2), "hpc": (0, 2), "hpt": (-1, 0), "lpt": (-1, 0)}
VALVE_FAULTS = {"bleed": {"customer_bleed": 1.0}, "vbv": {"vbv_bleed": 2.0}, "vsv": {"hpc_flow": 2.0}}
# The size-1 error of each channel's sensor, in channel order.
SENSOR_ERRORS = {
    "egt_sensor": 10.0, "fuel_flow_sensor": 3.0, "n2_sensor": 0.5, "t25_sensor": 3.0, "t3_sensor": 5.0,
    "ps3_sensor": 1.5,
}  # fmt: skip
GAS_PATH_COMPONENTS = (*FLOW_RATIO_RANGES, *VALVE_FAULTS)
FAULT_COMPONENTS = (*GAS_PATH_COMPONENTS, *SENSOR_ERRORS, "n1_sensor", "air_data")
ONE_SIDED_COMPONENTS = (*FLOW_RATIO_RANGES, "bleed", "vbv")


def _sample_change(influence: Influence, rng: np.random.Generator) -> Floats:
    change_pct = influence.mean_pct + rng.uniform(-1, 1) * influence.map_spread_pct
    return np.asarray(
        UNITS_PER_PCT * change_pct[:CHANNEL_COUNT] * rng.normal(1, COEFFICIENT_SD, CHANNEL_COUNT)
    )


def sample_wash(rng: np.random.Generator) -> Floats:
    """Return the change in each channel due to a wash of size 1."""
    return -_sample_change(FOULING, rng)


def sample_fault(component: str, rng: np.random.Generator) -> Floats:
    """Return the change in each channel due to a fault of size 1 in an engine's `component`."""
    if component in SENSOR_ERRORS:
        return np.asarray(
            SENSOR_ERRORS[component] * np.eye(CHANNEL_COUNT)[list(SENSOR_ERRORS).index(component)]
        )
    if component in FLOW_RATIO_RANGES:
        amounts = {
            f"{component}_efficiency": 1.0,
            f"{component}_flow": rng.uniform(*FLOW_RATIO_RANGES[component]),
        }
    else:
        amounts = {"n1": -1.0} if component == "n1_sensor" else VALVE_FAULTS[component]
    return _sample_change(combine_influences(**amounts), rng)
