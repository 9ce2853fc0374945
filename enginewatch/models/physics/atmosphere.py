"""The International Standard Atmosphere (ISA), and the ratios that correct readings to a standard day."""

import numpy as np
from numpy.typing import NDArray

# This alias is not imported from `compiled`, so that ACARS decoding does not load numba.
Floats = NDArray[np.float64]

ZERO_CELSIUS_K = 273.15
ISA_SEA_LEVEL_K = 288.15
LAPSE_K_PER_FT = 0.0019812
SEA_LEVEL_SPEED_OF_SOUND_KT = 661.479
TROPOPAUSE_FT = 36_089.0
STRATOSPHERE_SCALE_HEIGHT_FT = 20_806.0


def compute_isa_temperature_k(altitude_ft: Floats) -> Floats:
    """Return the ISA static temperature at the pressure altitude `altitude_ft`."""
    return ISA_SEA_LEVEL_K - LAPSE_K_PER_FT * np.minimum(altitude_ft, TROPOPAUSE_FT)


def compute_ram_rise(mach: Floats) -> Floats:
    """Return the ratio of total to static temperature at `mach`."""
    return 1 + 0.2 * mach**2


def compute_mach(ias_kt: Floats, altitude_ft: Floats) -> Floats:
    """Return the subsonic Mach number at `altitude_ft`, taking `ias_kt` as the calibrated airspeed.

    >>> compute_mach(np.array([250.0]), np.array([10_000.0])).round(3)
    array([0.452])
    """
    impact_pressure = compute_ram_rise(ias_kt / SEA_LEVEL_SPEED_OF_SOUND_KT) ** 3.5 - 1
    total_over_static = 1 + impact_pressure / compute_pressure_ratio(altitude_ft, 0 * altitude_ft)
    return np.asarray(np.sqrt(5 * (total_over_static ** (1 / 3.5) - 1)))


def compute_tat_c(oat_c: Floats, mach: Floats) -> Floats:
    """Return the total air temperature at the static temperature `oat_c` and `mach`."""
    return (oat_c + ZERO_CELSIUS_K) * compute_ram_rise(mach) - ZERO_CELSIUS_K


def compute_temperature_ratio(tat_c: Floats) -> Floats:
    """Return θ: the inlet total temperature `tat_c` divided by the ISA sea-level temperature."""
    return (tat_c + ZERO_CELSIUS_K) / ISA_SEA_LEVEL_K


def compute_pressure_ratio(altitude_ft: Floats, mach: Floats) -> Floats:
    """Return δ: the inlet total pressure at `altitude_ft` and `mach` divided by the ISA sea-level pressure.

    >>> compute_pressure_ratio(np.array([0.0, 35_000.0, 40_000.0]), np.zeros(3)).round(4)
    array([1.    , 0.2353, 0.1851])
    """
    troposphere = (compute_isa_temperature_k(altitude_ft) / ISA_SEA_LEVEL_K) ** 5.25588
    stratosphere = np.exp(-np.maximum(altitude_ft - TROPOPAUSE_FT, 0) / STRATOSPHERE_SCALE_HEIGHT_FT)
    ratio: Floats = troposphere * stratosphere * compute_ram_rise(mach) ** 3.5
    return ratio
