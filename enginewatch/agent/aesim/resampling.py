"""Resamples a flight's frames, at any sample rates and with any gaps, to 1 Hz."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.ndimage import binary_opening, median_filter

from enginewatch.models.aesim.record import interpolate_gaps
from enginewatch.models.physics.atmosphere import Floats
from enginewatch.processors.flight.records import HOLD_S
from enginewatch.processors.ingest.sample_arrays import SAMPLE_ARRAY_TYPES, concatenate_samples
from enginewatch.processors.schema.channels import PLAUSIBLE_RANGES, parse_switch
from enginewatch.processors.schema.messages import Frame, count_frame_samples

VALID_RANGES = PLAUSIBLE_RANGES | {"t3_c": (-80.0, 1000.0), "throttle_deg": (-180.0, 180.0)}
# A sample whose distance from the three-sample median exceeds its channel's threshold is discarded as a
# spike.
SPIKE_THRESHOLDS = {
    "n1_pct": 8.0, "n2_pct": 8.0, "egt_c": 50.0, "t3_c": 50.0, "tat_c": 5.0,
    "altitude_ft": 1000.0, "mach": 0.1,
}  # fmt: skip
MIN_LEVEL_COUNT = 50  # fewer distinct values do not show the quantisation step
STEP_SPAN = 10
# A recorder that restarts writes zeros at first. Interpolated across the gap, they would be a shutdown.
RECORDER_RESTART_S = 3.0


class FrameResampler:
    """Resamples the `frames` of one flight to a 1 Hz grid that starts at the first sample."""

    def __init__(self, frames: Sequence[Frame]) -> None:
        self.frames = frames
        self.times_s_by_frame = [
            (frame.time - frames[0].time).total_seconds()
            + np.arange(count_frame_samples(frame)) / frame.rate_hz
            for frame in frames
        ]
        self.rate_hz = float(np.median([frame.rate_hz for frame in frames]))
        # The mean and the minimum step between the levels of each channel, keyed by channel and position.
        self.level_steps: dict[tuple[str, int | None], tuple[float, float]] = {}
        self.duration_s = int(max(times_s[-1] for times_s in self.times_s_by_frame) + 1e-6) + 1

    def resample_channel(self, channel: str, position: int | None = None) -> Floats:
        """Return `channel` of the engine at `position`, or of the aircraft if None; NaN in gaps."""
        times_s, parts = self._collect_samples(channel, position)
        if not parts:
            return np.full(self.duration_s, np.nan)
        values = concatenate_samples(parts)
        min_value, max_value = VALID_RANGES[channel]
        follows_gap = np.diff(times_s, prepend=times_s[0]) > HOLD_S + 1 / self.rate_hz
        restart_times_s = np.maximum.accumulate(np.where(follows_gap, times_s, -np.inf))
        is_restart_zero = (values == 0) & (np.abs(times_s - restart_times_s) < RECORDER_RESTART_S)
        valid_indexes = np.flatnonzero((values >= min_value) & (values <= max_value) & ~is_restart_zero)
        deviations = np.abs(values[valid_indexes] - median_filter(values[valid_indexes], 3))
        valid_indexes = valid_indexes[deviations < SPIKE_THRESHOLDS.get(channel, np.inf)]
        if len(levels := np.unique(values[valid_indexes])) >= MIN_LEVEL_COUNT:
            # Average over several levels, as a converter's steps are rounded again in the recording.
            steps = (levels[STEP_SPAN:] - levels[:-STEP_SPAN]) / STEP_SPAN
            self.level_steps[channel, position] = np.percentile(steps, 10), np.diff(levels).min()
        means = self._average_seconds(times_s[valid_indexes], values[valid_indexes])
        # Interpolate gaps shorter than HOLD_S, which always occur in channels sampled below 1 Hz.
        is_long_gap = binary_opening(np.isnan(means), np.ones(round(HOLD_S)))
        return np.where(is_long_gap, np.nan, interpolate_gaps(means))

    def resample_switch(self, channel: str, position: int | None = None, on_level: float = 0.0) -> Floats:
        """Return 1 where the switch `channel` at `position` is above 0 and at least `on_level`, otherwise 0.

        Gaps take the nearest state. The result is all NaN if the switch is not recorded.
        """
        times_s, parts = self._collect_samples(channel, position)
        levels = concatenate_samples(list(map(_parse_switches, parts)))
        is_valid = np.isfinite(levels)
        states = (levels > 0) & (levels >= on_level)
        return interpolate_gaps(
            self._average_seconds(times_s[is_valid], states[is_valid].astype(float))
        ).round()

    def _collect_samples(self, channel: str, position: int | None) -> tuple[Floats, list[Any]]:
        """Return the times of `channel` at `position`, and each frame's samples; a scalar is repeated."""
        times_s, parts = [np.empty(0)], []
        for frame, frame_times_s in zip(self.frames, self.times_s_by_frame, strict=True):
            for source in (
                [engine for engine in frame.engines if engine.position == position] if position else [frame]
            ):
                if (samples := getattr(source, channel)) is not None:
                    times_s.append(frame_times_s)
                    parts.append(
                        samples if type(samples) in SAMPLE_ARRAY_TYPES else [samples] * len(frame_times_s)
                    )
        return np.concatenate(times_s), parts

    def _average_seconds(self, times_s: Floats, values: Floats) -> Floats:
        bins = np.minimum(times_s + 0.5, self.duration_s - 1).astype(np.intp)
        sums, counts = (np.bincount(bins, weights, self.duration_s) for weights in (values, None))
        return np.asarray(np.divide(sums, counts, out=np.full(self.duration_s, np.nan), where=counts > 0))


def _parse_switches(switches: Any) -> Any:
    if isinstance(switches, np.ndarray):
        return switches
    levels = {switch: parse_switch(switch) for switch in set(switches)}
    return list(map(levels.__getitem__, switches))
