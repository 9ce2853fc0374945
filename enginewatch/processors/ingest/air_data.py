"""Derives a missing TAT and Mach from OAT and IAS."""

import math

import numpy as np

from enginewatch.models.physics import atmosphere
from enginewatch.models.physics.atmosphere import Floats
from enginewatch.processors.schema.channels import ALTERNATE_AIR_DATA_CHANNELS
from enginewatch.processors.schema.messages import Frame

LOWEST, HIGHEST = np.array([channel.plausible_range for channel in ALTERNATE_AIR_DATA_CHANNELS]).T


def complete_air_data(air_data: Floats, alternates: Floats) -> Floats:
    """Return rows of TAT, altitude and Mach: `air_data`, with its gaps filled from rows of OAT and IAS.

    >>> complete_air_data(np.array([[np.nan, 17_000, np.nan]]), np.array([[-15.0, 205.0]])).round(2).tolist()
    [[-5.67, 17000.0, 0.43]]
    """
    tat_c, altitude_ft, mach = air_data.T
    oat_c, ias_kt = np.where((alternates >= LOWEST) & (alternates <= HIGHEST), alternates, np.nan).T
    with np.errstate(all="ignore"):  # an implausible altitude is discarded later
        mach = np.where(np.isnan(mach), atmosphere.compute_mach(ias_kt, altitude_ft), mach)
        tat_c = np.where(np.isnan(tat_c), atmosphere.compute_tat_c(oat_c, mach), tat_c)
    return np.column_stack([tat_c, altitude_ft, mach])


def complete_frame_air_data(frame: Frame, sample_count: int) -> None:
    """Give `frame`, whose arrays have `sample_count` samples, the TAT and Mach that its OAT and IAS imply."""
    arrays = frame.tat_c, frame.altitude_ft, frame.mach, frame.oat_c, frame.ias_kt
    values = np.array([samples or [None] * sample_count for samples in arrays], float).T
    tat_c, _, mach = complete_air_data(values[:, :3], values[:, 3:]).round(4).T
    for name, samples in (("tat_c", tat_c), ("mach", mach)):
        if getattr(frame, name) is None and np.isfinite(samples).any():
            setattr(frame, name, [x if math.isfinite(x) else None for x in samples.tolist()])
