"""The saved state of a track: one nested record per component. A layout change is a new state format."""

from enum import IntEnum
from typing import Any

import numpy as np

from enginewatch.models.baseline.physical import CONDITION_COUNT
from enginewatch.models.physics.gas_path import MAX_CHANNELS
from enginewatch.processors.schema.messages import MAX_ENGINES
from enginewatch.processors.trend.bleed import DEMAND_COUNT
from enginewatch.processors.trend.evidence import SLOT_COUNT
from enginewatch.processors.trend.learned_baseline import TERM_COUNT

EXCURSION_COUNT = 6  # the recent outliers that are kept to find an intermittent fault

HEADER = np.dtype(
    [("time_s", "f8"), ("engine_count", "i4"), ("channel_count", "i4"), ("model_id", "u4"), ("source", "i4")]
)


class ChangeStatus(IntEnum):
    """The classification of a group's detected change. `WARNING` and `CRITICAL` have an open alert."""

    NONE = 0
    UNDECIDED = 1
    RESUMED = 2  # an engine that was removed with a fault has been reinstalled
    WASH = 3
    WARNING = 4
    CRITICAL = 5


def make_track_dtype(engines: int, channels: int, has_bundle: bool = False) -> np.dtype[np.void]:
    """Return the dtype of a track with `engines` positions and `channels` trended channels.

    If it `has_bundle` for all its channels, the track has no learned baseline.
    """
    learned = 0 if has_bundle else channels
    groups, states = engines + 1, engines * (channels + 1)
    sensors = (engines, channels + 1)
    components: dict[str, list[tuple[Any, ...]]] = {
        "screening": [
            ("last_report_s", "f8", engines),
            ("last_expected_c", "f4", engines),
            ("mean_packs", "f4"),
            ("last_channels", "i4", engines),  # a bit mask of the channels that the last report had
            ("accepts_supplement", "i4"),
            ("other_source_count", "i4"),  # consecutive reports whose source is not the track's
        ],
        "engines": [
            ("installation", "i4", engines),
            ("own_model_id", "u4", engines),  # the engine's model ID if it differs from the track's, or 0
            ("valid_report_count", "i4", engines),
            ("is_unchecked", "i4", engines),  # see `installation_check`
            ("previous_level", "f4", (engines, channels)),  # that of the engine that was replaced
        ],
        "filter": [
            ("mean", "f8", states),
            ("covariance", "f8", (states, states)),
            ("condition_report_count", "i4"),
            ("mean_conditions", "f4", CONDITION_COUNT),
            ("slope", "f4", (engines, channels, CONDITION_COUNT)),
            ("slope_variance", "f4", (engines, channels, CONDITION_COUNT)),
            ("deviation_ewma", "f4", (engines, channels)),
            ("reading_count", "i4", (engines, channels)),
            ("units_per_pct", "f4", channels),  # converts a change to °C or %
        ],
        "bleed": [
            ("normal_packs", "f4"),
            ("packs_excess", "f4"),  # the pack flow over the normal flow, minus 1
            ("demand", "f4", (engines, DEMAND_COUNT)),
            ("first_demand", "f4", (engines, DEMAND_COUNT)),
            ("gain", "f4", (groups, DEMAND_COUNT)),
            ("gain_variance_reduction", "f4", (groups, DEMAND_COUNT)),
            ("slope", "f4", (engines, channels, DEMAND_COUNT)),
            ("slope_variance_reduction", "f4", (engines, channels, DEMAND_COUNT)),
        ],
        "noise": [  # a leading dimension of size 2 is indexed by `COMMON` or `OWN`
            ("report_count", "i4", 2),
            ("excess_variance", "f4", (2, channels)),  # as a fraction of `model_variance`
            ("model_variance", "f4", (2, channels)),
            ("last_residual", "f4", (groups, channels)),
        ],
        "outliers": [("last_innovation", "f4", engines * channels), ("run_length", "i4")],
        "evidence": [
            ("slot_count", "i4"),
            ("length", "i4", SLOT_COUNT),  # in reports
            ("score", "f4", (SLOT_COUNT, groups, channels)),
            ("information", "f4", (SLOT_COUNT, groups, channels * (channels + 1) // 2)),
            ("absorbed", "f4", (SLOT_COUNT, engines, channels)),
        ],
        "intermittent": [
            ("report_count", "i4"),
            ("status", "i4", groups),  # a `ChangeStatus`
            ("last_number", "i4", groups),  # `report_count` at the last occurrence of an alert
            ("report_number", "i4", EXCURSION_COUNT),  # 0 for an unused excursion
            ("group", "i4", EXCURSION_COUNT),
            ("jump", "f4", (EXCURSION_COUNT, channels)),
        ],
        "changes": [
            ("status", "i4", groups),
            ("age", "i4", groups),  # the number of reports since the change opened
            ("reports_since_jump", "i4", groups),
            ("recovery_count", "i4", groups),
            ("leading_cause", "i4", groups),
            ("wash_weight", "f4", groups),
            ("leading_component", "i4", groups),
            ("reported_confidence", "f4", groups),  # the probability of `leading_cause` in the last line
            ("reported_shift", "f4", (groups, channels)),
            ("recorded_wash_count", "i4", engines),  # remaining reports in which a recorded wash is expected
            ("recorded_wash_s", "f8", engines),
            ("size", "f4", groups),
            ("peak_size", "f4", groups),
            ("peak_shift", "f4", (groups, channels)),
            ("reference", "f4", (groups, channels)),  # the level before the change
            ("reference_variance", "f4", (groups, channels)),
            ("rebasing_count", "i4", groups),  # remaining reports in which `reference` tracks the level
            ("is_installation", "i4", groups),  # the change is a new engine's difference from its sisters
            ("installed_egt_pct", "f4", groups),  # that difference, which does not count as critical
            # The last installation removed from each position with a fault.
            ("removed_installation", "i4", engines),
            ("removed_reference", "f4", (engines, channels)),
        ],
        "drift": [("anchor", "f4", (engines, channels))],
        "air_data": [
            ("last_tat", "f4"),
            ("last_pressure", "f4"),
            ("stuck_count", "i4"),
            ("missing_count", "i4"),
            ("fault", "i4"),
        ],
        "sensors": [
            ("last_reading", "f4", sensors),
            ("fault", "i2", sensors),
            ("stuck_count", "i2", sensors),
            ("missing_count", "i2", sensors),
        ],
        "learned": [  # see `learned_baseline`
            ("report_count", "i4", learned),
            ("level", "f4", learned),
            ("mean_terms", "f4", (learned, TERM_COUNT)),
            ("coefficients", "f4", (learned, TERM_COUNT)),
            ("covariance", "f8", (learned, TERM_COUNT * (TERM_COUNT + 1) // 2)),
        ],
        "empirical": [  # see `empirical_baseline`
            ("report_count", "i4"),
            ("mean", "f4", CONDITION_COUNT + channels),
            ("covariance", "f4", (CONDITION_COUNT, CONDITION_COUNT + channels)),
            ("settling_count", "i4"),  # remaining reports in which a baseline change's error is corrected
        ],
    }
    nested = [(name, np.dtype(fields, align=True)) for name, fields in components.items()]
    return np.dtype([*HEADER.descr, *nested], align=True)


TRACK = make_track_dtype(MAX_ENGINES, MAX_CHANNELS)
# The names of the timestamp fields, keyed by component. The key "" is the track itself.
TRACK_TIMESTAMPS = {"": ("time_s",), "screening": ("last_report_s",)}
