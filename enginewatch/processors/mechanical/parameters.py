"""Packs the thresholds of the oil and vibration trends into the record that the kernels read."""

from typing import NamedTuple

import numpy as np

from enginewatch.models.compiled import Records
from enginewatch.models.engine_types import EngineType

# The thresholds in SDs at one false alert per 1,000 reports. Real residuals have heavy tails, so they follow
# the rate by a power law.
EXCURSION_SD, TREND_SD, TAIL_EXPONENT = 3.5, 2.0, 10.0


class ChannelSettings(NamedTuple):
    """Sizes are in per cent for oil pressure, °C for oil temperature, and levels for vibration."""

    direction: float  # the sign of the likelier fault
    min_relative_shift: float  # the smallest shift against the sisters that is worth an alert
    min_lone_shift: float  # the same against the engine's own level
    min_shared_shift: float  # the same on an engine with sisters, because weather moves them all
    installation_tolerance: float  # the difference between sisters that no healthy pair has shown
    relative_prior_sd: float
    own_prior_sd: float
    speed_slope: float  # the prior change per 1% of core speed
    speed_slope_sd: float
    tat_slope_sd: float


VIBRATION = ChannelSettings(1, np.nan, 0.7, 1.4, 3.0, np.nan, 0.3, 0.0, 0.02, 0.0)
CHANNELS = (
    ChannelSettings(-1, 4.25, 4.25, 20.0, 30.0, 2.0, 4.0, 1.3, 0.7, 0.2),
    ChannelSettings(1, 9.0, 12.0, 22.0, 22.0, 3.0, 5.0, 0.5, 0.7, 0.3),
    VIBRATION,
    VIBRATION,
)
SETTINGS = np.dtype(
    [
        *((name, "f8") for name in ChannelSettings._fields),
        ("configured_shift", "f8"),  # in the unit of the reading; NaN if the user has set none
        ("excursion_sd", "f8"),
        ("trend_sd", "f8"),
    ]
)


def pack_mechanical_settings(configured: EngineType, false_alerts_per_1000: float) -> Records:
    """Return a `SETTINGS` record for each channel. `configured` is a type's settings without the defaults."""
    thresholds, factor = configured.thresholds, false_alerts_per_1000 ** (-1 / TAIL_EXPONENT)
    shifts = [
        thresholds.oil_pressure_shift_psi,
        thresholds.oil_temp_shift_c,
        *[thresholds.vibration_rise] * 2,
    ]
    settings = np.array(
        [
            (*channel, shift, factor * EXCURSION_SD, factor * TREND_SD)
            for channel, shift in zip(CHANNELS, shifts, strict=True)
        ],
        SETTINGS,
    )
    for name in ("min_relative_shift", "min_lone_shift", "min_shared_shift"):
        settings[name] *= factor
    return settings
