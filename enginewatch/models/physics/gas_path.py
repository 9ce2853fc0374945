"""The trended gas-path channels and their constants.

Values are in "pct": 100 × the natural log of a reading, with temperatures in kelvin, so that a difference is
in per cent. A baseline or a track has a prefix of these channels, so a type with three pays for three.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from enginewatch.models.compiled import Floats


class TrendedChannel(NamedTuple):
    name: str  # the field name in input messages
    label: str
    typical_k: float  # the typical cruise reading of a temperature; 0 if changes are reported in per cent
    typical_shift_pct: float  # the effect of a typical fault
    actionable_pct: float  # a smaller shift raises no warning
    offset_sd_pct: float  # the spread between healthy engines, with a wide allowance
    spike_sd_pct: float
    pct_per_n1_pct: float  # the response to a relative change of 1% in N1
    pct_per_tat_c: float  # the response to 1 °C of TAT, at constant N1


TRENDED_CHANNELS = (
    TrendedChannel("egt_c", "EGT", 880.0, 1.1, 0.2, 3.0, 3.0, 1.15, 0.13),
    TrendedChannel("fuel_flow_kg_h", "fuel flow", 0.0, 1.8, 0.4, 4.0, 4.0, 3.8, -0.55),
    TrendedChannel("n2_pct", "N2", 0.0, 0.35, 0.09, 1.0, 1.0, 0.48, 0.1),
    TrendedChannel("t25_c", "T25", 340.0, 0.5, 0.14, 2.0, 2.0, 0.5, 0.3),
    TrendedChannel("t3_c", "T3", 700.0, 0.5, 0.15, 2.0, 2.0, 0.78, 0.22),
    TrendedChannel("ps3_psi", "PS3", 0.0, 1.1, 0.28, 3.0, 3.0, 2.7, -0.55),
    TrendedChannel("n3_pct", "N3", 0.0, 0.35, 0.09, 1.0, 1.0, 0.4, 0.1),
    TrendedChannel("epr", "EPR", 0.0, 1.3, 0.4, 2.0, 2.0, 1.5, -0.3),  # where N1 is the power setting
)
EGT, FUEL_FLOW, N2, T25, T3, PS3, N3, EPR = range(MAX_CHANNELS := len(TRENDED_CHANNELS))
MIN_CHANNELS = 3  # every baseline and track has EGT, fuel flow and N2
TRENDED_NAMES = tuple(channel.name for channel in TRENDED_CHANNELS)
(
    TYPICAL_K, TYPICAL_SHIFT_PCT, ACTIONABLE_PCT, OFFSET_SD_PCT, SPIKE_SD_PCT, PCT_PER_N1_PCT, PCT_PER_TAT_C,
) = np.array([channel[2:] for channel in TRENDED_CHANNELS]).T.copy()  # fmt: skip
IS_TEMPERATURE = TYPICAL_K > 0
# An excursion exceeds this many standard deviations, and this multiple of `ACTIONABLE_PCT`.
SPIKE_CUTOFF_SD, MIN_EXCURSION_SIZE = 6.0, 3.0
UNMEASURED_VARIANCE = 1e4  # large enough that a channel does not affect a diagnosis


def pad_channels(values: Sequence[float | None] | Floats, defaults: Floats) -> Floats:
    """Return `values` for all channels, with `defaults` for those that are absent, None or NaN.

    >>> pad_channels([1.0, None], np.arange(3.0)).tolist()
    [1.0, 1.0, 2.0]
    """
    padded = np.full(len(defaults), np.nan)
    padded[: len(values)] = np.array(values, float)
    return np.where(np.isnan(padded), defaults, padded)


def get_units_per_pct(typical_k: Floats) -> Floats:
    """Return each channel's reported unit (°C or %) per pct, at the temperatures `typical_k`."""
    return np.where(IS_TEMPERATURE, typical_k / 100, 1.0)
