"""Sensor fusion: reduces many noisy sensors, at a few operating points, to a few condition channels.

For C-MAPSS data, fusion replaces the baseline and the Kalman filter that process reports.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import eigh
from scipy.ndimage import gaussian_filter1d
from scipy.spatial.distance import cdist

from enginewatch.models.compiled import Floats

# The tolerances are in C-MAPSS units: 1000 ft, Mach and throttle degrees.
OPERATING_POINT_TOLERANCE = (1.0, 0.05, 5.0)
MIN_SIGNAL_TO_NOISE, MAX_CHANNEL_COUNT = 3.0, 6
SMOOTHING_CYCLES = 6.0
# A standardised sensor's variance needs a lower bound, because some sensors are constant.
MIN_VARIANCE = 1e-3
MIN_ROWS_PER_POINT = 100


@dataclass(frozen=True)
class Fusion:
    """A linear map from sensors to channels for each operating point."""

    points: Floats
    means: Floats  # indexed by operating point and sensor
    weights: Floats  # indexed by operating point, sensor and channel

    def compute_channels(self, settings: Floats, sensors: Floats) -> Floats:
        """Return the channels for each row of `sensors`, at the operating point nearest to its `settings`."""
        point = _find_nearest_points(self.points, settings)
        return np.asarray(((sensors - self.means[point])[:, :, None] * self.weights[point]).sum(axis=1))


def _find_nearest_points(points: Floats, settings: Floats) -> NDArray[np.intp]:
    return np.asarray(
        cdist(settings / OPERATING_POINT_TOLERANCE, points / OPERATING_POINT_TOLERANCE).argmin(axis=1)
    )


def _find_operating_points(settings: Floats) -> Floats:
    points, remaining = [], settings
    while len(remaining):
        is_near = (np.abs(remaining - remaining[0]) <= OPERATING_POINT_TOLERANCE).all(axis=1)
        if is_near.sum() >= MIN_ROWS_PER_POINT:
            points.append(remaining[is_near].mean(axis=0))
        remaining = remaining[~is_near]
    return np.array(points or [settings.mean(axis=0)])


def _extract_slow_features(engine_ids: NDArray[np.intp], values: Floats) -> tuple[Floats, Floats]:
    """Slow feature analysis: return projections with unit cycle-to-cycle noise and their variances.

    The projections are sorted by decreasing variance.
    """
    steps = np.diff(values, axis=0)[engine_ids[1:] == engine_ids[:-1]]
    noise = steps.T @ steps / (2 * len(steps)) + MIN_VARIANCE * np.eye(values.shape[1])
    variances, directions = eigh(np.atleast_2d(np.cov(values.T)), noise)
    return directions[:, ::-1], variances[::-1]


def fit_fusion(engine_ids: NDArray[np.intp], settings: Floats, sensors: Floats) -> Fusion:
    """Fit a `Fusion` to `sensors` and `settings`, whose rows are sorted by `engine_ids` and then by cycle.

    An initial common projection is smoothed over each engine's life. Each operating point is regressed on it
    to get generalised least-squares weights, because the sensors' sensitivity to wear differs by point.
    """
    points = _find_operating_points(settings)
    point = _find_nearest_points(points, settings)
    point_masks = [point == point_index for point_index in range(len(points))]
    means = np.array([sensors[rows].mean(axis=0) for rows in point_masks])
    scales = np.array(
        [np.where(np.ptp(sensors[mask], axis=0), sensors[mask].std(axis=0), np.inf) for mask in point_masks]
    )
    standardized = (sensors - means[point]) / scales[point]
    directions, variances = _extract_slow_features(engine_ids, standardized)
    channel_count = int(np.clip((variances > MIN_SIGNAL_TO_NOISE).sum(), 1, MAX_CHANNEL_COUNT))
    channels = standardized @ directions[:, :channel_count]
    weights = np.zeros((len(points), sensors.shape[1], channel_count))
    for _ in range(2):
        lives = np.split(channels, np.flatnonzero(np.diff(engine_ids)) + 1)
        smoothed = np.vstack([gaussian_filter1d(life, SMOOTHING_CYCLES, 0, mode="nearest") for life in lives])
        for point_index, rows in enumerate(point_masks):
            centre = smoothed[rows].mean(axis=0)
            response = np.linalg.lstsq(smoothed[rows] - centre, standardized[rows])[0]
            noise = np.cov((standardized[rows] - (smoothed[rows] - centre) @ response).T)
            weighted = np.linalg.solve(noise + MIN_VARIANCE * np.eye(len(noise)), response.T)
            weights[point_index] = weighted @ np.linalg.pinv(response @ weighted)
            channels[rows] = standardized[rows] @ weights[point_index] + centre
            shift = centre @ response  # `shift` removes the mean wear of this operating point's rows.
            offsets = np.where(np.isfinite(scales[point_index]), scales[point_index], 0) * shift
            means[point_index] = sensors[rows].mean(axis=0) - offsets
    return Fusion(
        points, means, weights @ _extract_slow_features(engine_ids, channels)[0] / scales[:, :, None]
    )
