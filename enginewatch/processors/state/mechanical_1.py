"""Migrates the oil and vibration levels that state format 1 kept in its tracks."""

from collections.abc import Sequence

import numpy as np

from enginewatch.processors.mechanical import records
from enginewatch.processors.mechanical.parameters import CHANNELS

MAX_READING_COUNT = 15  # format 1 had no corrections for speed and sisters, so the levels continue to learn


def migrate_mechanical(tracks: Sequence[np.void | None]) -> bytes:
    """Return the `AircraftState.mechanical` for the format 1 `tracks`, which are indexed by phase."""
    states = records.unpack_states([b""])
    for phase, track in enumerate(tracks):
        if track is None:
            continue
        for engine, k in np.argwhere(track["accessory_reports"] > 0).tolist():
            # A track learns of an engine change only with its own next report.
            installation = track["installation"][engine]
            if installation != max(
                other["installation"][engine : engine + 1].sum() for other in tracks if other is not None
            ):
                continue
            states["installation"][0, engine] = installation
            series, level = states["series"][0, phase, engine, k], float(track["accessory_level"][engine, k])
            value = records.convert_to_value(k, level)
            scale = 100 / max(level, records.MIN_PRESSURE) if k == records.PRESSURE else 1.0
            variance = scale**2 * track["accessory_variance"][engine, k]
            count = min(track["accessory_reports"][engine, k], MAX_READING_COUNT)
            series["own"] = value, variance, 0.0, count
            if k < records.FAN_VIBRATION:
                series["relative"] = value, max(variance, CHANNELS[k].relative_prior_sd ** 2), 0.0, count
            series["last_report_s"] = series["last_reading_s"] = track["accessory_time_s"][engine, k]
            series["mean_conditions"], series["last_normal_value"] = np.nan, value
            series["last_speed_pct"], series["reported_deviation"] = np.nan, np.inf
            series["status"] = records.Status.SHIFTED if track["accessory_shifted"][engine, k] else 0
    return records.pack_states(states)[0]
