"""Influence coefficients: the effect of each physical change on the trended channels, at constant N1.

They were computed with NASA's pyCycle 4.4.0 for its generic high-bypass turbofan in cruise. That engine is
not calibrated to any real type. N2's response differs up to 2.9 times between two HPC maps, so both are kept.
"""

from typing import NamedTuple

import numpy as np

from enginewatch.models.compiled import Floats
from enginewatch.models.physics.gas_path import N2


class Influence(NamedTuple):
    """The mean effect over the two HPC maps, and half of their difference, in pct for each channel."""

    mean_pct: Floats
    map_spread_pct: Floats


def _combine_maps(first: tuple[float, ...], second: tuple[float, ...], epr_pct: float) -> Influence:
    # The model has two spools. On an engine with three, N3 is the speed of the high-pressure spool.
    first_pct, second_pct = (np.array([*row, row[N2], epr_pct]) for row in (first, second))
    return Influence((first_pct + second_pct) / 2, (second_pct - first_pct) / 2)


# Each row is EGT, fuel flow, N2, T25, T3 and PS3 with each map, then EPR. Efficiency and flow capacity fall
# by 1%; a bleed takes 1% of the core flow; N1 rises by 1%.
INFLUENCES = {
    name: _combine_maps(first, second, epr_pct)
    for name, first, second, epr_pct in (
        ("fan_efficiency", (.64, 1.13, .16, -.08, .28, .42), (.66, 1.16, .34, -.07, .31, .42), .45),
        ("fan_flow", (-.84, -2.27, -.22, .12, -.38, -1.35), (-.88, -2.31, -.46, .10, -.42, -1.35), -1.39),
        ("lpc_efficiency", (.21, .26, .10, .18, .19, .10), (.21, .26, .11, .18, .19, .10), .12),
        ("lpc_flow", (.15, -.17, -.05, -.38, -.11, -.47), (.17, -.15, .06, -.37, -.09, -.46), -.47),
        ("hpc_efficiency", (.61, .60, -.14, .30, .41, .05), (.62, .61, -.39, .31, .39, .05), .11),
        ("hpc_flow", (.113, .113, .216, .056, .092, .013), (.154, .154, .355, .077, .137, .019), .02),
        ("hpt_efficiency", (.81, .76, -.18, .39, -.12, -.04), (.81, .76, -.50, .39, -.15, -.05), .13),
        ("hpt_flow", (-.14, -.12, .05, -.07, .27, 1.15), (-.09, -.07, .11, -.04, .32, 1.15), -.02),
        ("lpt_efficiency", (.67, 1.41, .13, -.26, .21, .60), (.70, 1.45, .35, -.25, .25, .60), .85),
        ("lpt_flow", (.09, -.35, -.17, .37, -.18, -.36), (.07, -.37, -.48, .36, -.22, -.36), -.40),
        ("customer_bleed", (.71, .58, .11, -.25, -.06, -.50), (.76, .63, .29, -.23, -.01, -.49), -.42),
        ("vbv_bleed", (.20, -.14, -.05, -.43, -.12, -.51), (.22, -.12, .09, -.42, -.09, -.51), -.52),
        ("hpc_exit_bleed", (.98, 1.06, .01, -.05, -.13, -.65), (.99, 1.06, .03, -.04, -.13, -.65), -.31),
        ("n1", (1.03, 3.28, .41, .54, .75, 2.37), (1.04, 3.30, .54, .54, .78, 2.37), 2.43),
    )
}  # fmt: skip


def combine_influences(**amounts: float) -> Influence:
    """Return the effect of several changes. `amounts` are multiples of the rows of `INFLUENCES`.

    >>> combine_influences(hpt_efficiency=1, hpt_flow=-1).mean_pct[:2].round(2).tolist()
    [0.92, 0.86]
    """
    return Influence(*sum(amount * np.array(INFLUENCES[name]) for name, amount in amounts.items()))  # type: ignore[misc]


# Fouling costs the compressors more flow capacity than efficiency, so a wash lowers N2.
FOULING = combine_influences(lpc_efficiency=0.3, lpc_flow=0.3, hpc_efficiency=0.7, hpc_flow=1.0)
# Permanent wear is mostly the opening of clearances in the core.
EROSION = combine_influences(hpc_efficiency=0.3, hpc_flow=0.3, hpt_efficiency=0.5, hpt_flow=-0.25)
TYPICAL_WASH_PCT = -FOULING.mean_pct
TYPICAL_WEAR_DIRECTION = (FOULING.mean_pct + EROSION.mean_pct) / (FOULING.mean_pct + EROSION.mean_pct)[0]
BLEED_PCT = INFLUENCES["customer_bleed"].mean_pct  # the effect of 1% of bleed air
# The bleed, in per cent of core flow, for normal pack flow and for anti-ice.
PACKS_BLEED, ANTI_ICE_BLEED = 1.2, 1.5
MAX_PACK_FLOW = 1.5  # a multiple of the normal flow
