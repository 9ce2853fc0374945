"""The power settings, and their conversion to the equivalent N1 on which every baseline depends.

The conversions are logarithmic, and scaled so that fuel flow and EGT respond as they do to N1. A baseline's
own coefficients absorb the rest.
"""

from typing import Literal

import numpy as np

from enginewatch.models.physics import atmosphere
from enginewatch.models.physics.atmosphere import Floats

PowerSetting = Literal["n1_pct", "epr", "torque_pct", "torque_ft_lb", "torque_psi"]  # message field names
# Indexed by the source of a trend, which is a number in saved state. Sources 4 and 5 are a manufacturer's
# values, which are stated at constant N1.
POWER_SETTINGS: tuple[PowerSetting, ...] = (
    "n1_pct", "epr", "torque_pct", "torque_ft_lb", "n1_pct", "n1_pct", "torque_psi",
)  # fmt: skip
# Real V2500, Trent 700 and PW4000 reports gain 11 to 20% of EPR for 10% of corrected N1.
EPR_AT_REFERENCE, N1_PCT_PER_LOG_EPR = 1.4, 55.0
N1_PCT_PER_LOG_POWER = 18.0
REFERENCE_N1_PCT = 90.0
REFERENCE_TORQUES = {"torque_pct": 100.0, "torque_ft_lb": 2000.0, "torque_psi": 50.0}
REFERENCE_NP_RPM = 1800.0


def compute_equivalent_n1_pct(setting: PowerSetting, readings: Floats, np_fractions: Floats) -> Floats:
    """Return the N1 that `readings` of `setting` stand for, apart from the air data.

    A turboprop's power is its torque times `np_fractions`, the propeller speeds.

    >>> compute_equivalent_n1_pct("torque_pct", np.array([100.0, 80.0]), np.array([0.8, 1.0])).round(1)
    array([86., 86.])
    """
    if setting == "n1_pct":
        return readings
    with np.errstate(divide="ignore", invalid="ignore"):
        if setting == "epr":
            offsets_pct = N1_PCT_PER_LOG_EPR * np.log(readings / EPR_AT_REFERENCE)
        else:
            offsets_pct = N1_PCT_PER_LOG_POWER * np.log(readings * np_fractions / REFERENCE_TORQUES[setting])
    return np.where(np.isfinite(offsets_pct), REFERENCE_N1_PCT + offsets_pct, np.nan)


def compute_baseline_n1_pct(setting: PowerSetting, equivalent_n1_pct: Floats, air_data: Floats) -> Floats:
    """Return the N1 input of a baseline for `equivalent_n1_pct`, at rows of TAT, altitude and Mach.

    A baseline divides that input by √θ. EPR needs no such correction, and shaft power is divided by δ√θ.
    """
    if setting == "n1_pct":
        return equivalent_n1_pct
    tat_c, altitude_ft, mach = air_data.T
    root_theta = np.sqrt(atmosphere.compute_temperature_ratio(tat_c))
    if setting == "epr":
        return equivalent_n1_pct * root_theta
    correction = np.log(atmosphere.compute_pressure_ratio(altitude_ft, mach) * root_theta)
    return np.asarray((equivalent_n1_pct - N1_PCT_PER_LOG_POWER * correction) * root_theta)
