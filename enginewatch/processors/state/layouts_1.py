"""The record layouts of state format 1. They are frozen: released state is decoded against them."""

import numpy as np

FLIGHT = np.dtype([
    ("engines", "<i8"), ("last_s", "<f8"), ("unbroken_since_s", "<f8"), ("air", "<f8", 5),
    ("air_s", "<f8", 5), ("recent", "<f8", (4, 9, 2)), ("phase", "<i8"), ("phase_since_s", "<f8"),
    ("turning_s", "<f8"), ("departed_s", "<f8"), ("field_ft", "<f8"), ("lagged_altitude_ft", "<f8"),
    ("window_phase", "<i8"), ("window_s", "<f8"), ("window_samples", "<i8"), ("window_start", "<f8", 6),
    ("sums", "<f8", 41), ("counts", "<i4", 41), ("best", "<f4", (2, 41)), ("merit", "<f8", 2),
    ("taken", "u1", 2), ("on_ground_s", "<f8"), ("compared_s", "<f8"), ("newest", "<i8"),
    ("checkpoint_s", "<f8", 26), ("expiry_s", "<f8", 26), ("power_moved", "<f8"), ("valve_moved_s", "<f8"),
], align=True)  # fmt: skip

FLIGHT_ENGINE = np.dtype([
    ("installation", "<i8"), ("model_id", "<i8"), ("owed_s", "<f8"), ("seen", "u1", 7), ("suspect", "u1", 7),
    ("sensor_fault", "i1", 7), ("absent_s", "<f8", 7), ("flat_s", "<f8", 4), ("unmoved_s", "<f8", 4),
    ("resumed_s", "<f8", 4), ("state", "<i8"), ("state_s", "<f8"), ("running", "?"), ("fuel_was_off", "?"),
    ("start_told", "?"), ("flamed_out", "?"), ("failing_s", "<f8"), ("fuelled_s", "<f8"),
    ("stalled_s", "<f8"), ("surging_s", "<f8"), ("surged_s", "<f8"), ("started_s", "<f8"),
    ("best_n2_pct", "<f8"), ("hottest_takeoff_c", "<f8"), ("checked_s", "<f8", 2),
    ("over_samples", "<i4", (2, 8)), ("over_s", "<f8", (2, 8)), ("within_s", "<f8", (2, 8)),
    ("unread_s", "<f8", (2, 8)), ("peak", "<f8", (2, 8)), ("exceeding", "u1", (2, 8)),
    ("egt_limit_kind", "<i8"), ("filtered_s", "<f8"), ("mean", "<f8", 3), ("covariance", "<f8", (3, 3)),
    ("surprised", "u1", 3), ("unsteadiness", "<f8"), ("moved_with_power", "<f8"), ("apart_s", "<f8"),
    ("parted", "<i8"), ("parted_s", "<f8"), ("parted_far", "?"), ("widest_c", "<f8"),
    ("before_parting", "<f4", (4, 5)), ("away", "u1", 7), ("away_s", "<f8", 7), ("level", "<f8", 7),
    ("n1_or_n2_when_moved", "<f8", 4), ("lately", "<f8", 4), ("before", "<f8", 4), ("coldest_c", "<f8"),
    ("lagged_n1_pct", "<f8", 4), ("usual_deviation_c", "<f8"), ("usual_gap_c", "<f8"),
    ("checkpoints", "<f4", (26, 5)), ("usual_gap", "<f8", 7), ("usual_oil_psi", "<f8"),
], align=True)  # fmt: skip

MEMORY = np.dtype([
    ("readings", "<i4"), ("fast", "<f4", 3), ("medium", "<f4", 3), ("slow", "<f4", 3), ("first", "<f4", 3),
], align=True)  # fmt: skip

MARGIN = np.dtype([
    ("time_s", "<f8"), ("first_s", "<f8"), ("yardstick", "<f8"), ("readings", "<i8"), ("mean", "<f8", 3),
    ("covariance", "<f8", (3, 3)), ("out_s", "<f8", 3), ("margin_c", "<f4"), ("spread_c", "<f4"),
    ("flight_variance", "<f4"), ("first_c", "<f4"), ("first_derate_pct", "<f4"), ("lowest_c", "<f4"),
    ("fuel_at_lowest_pct", "<f4"), ("run", "<f4"), ("run_sum_c", "<f4"), ("run_readings", "<i4"),
], align=False)  # fmt: skip

HEALTH = np.dtype([
    ("installation", "<i4"), ("model_id", "<u4"), ("cruise_s", "<f8"), ("fuel_trend_pct", "<f4"),
    ("days_left", "<f4", 3), ("memory", MEMORY), ("classified", "i1"), ("alerted_class", "i1"),
    ("concerns", "i1"), ("standing", "i1"), ("standing_of_all", "i1"), ("margin", MARGIN),
], align=True)  # fmt: skip


def make_track_layout(engines: int) -> np.dtype[np.void]:
    """Return the layout of a saved track with `engines` positions. Each field starts on a 4-byte boundary."""
    groups, states = engines + 1, 4 * engines
    packed = np.dtype([
        ("time_s", "<f8"), ("mean", "<f8", states), ("covariance", "<f8", (states, states)),
        ("engine_time_s", "<f8", engines), ("accessory_time_s", "<f8", (engines, 3)), ("engines", "<i4"),
        ("model_id", "<u4"), ("installation", "<i4", engines), ("clean_reports", "<i4", engines),
        ("condition_reports", "<i4"), ("usual_conditions", "<f4", 4), ("usual_packs", "<f4"),
        ("slope", "<f4", (engines, 3, 4)), ("slope_variance", "<f4", (engines, 3, 4)),
        ("fast", "<f4", (engines, 3)), ("anchor", "<f4", (engines, 3)), ("last_expected_c", "<f4", engines),
        ("scatter_reports", "<i4", 2), ("scatter_excess", "<f4", (2, 3)),
        ("last_surprise", "<f4", (groups, 3)), ("surprise", "<f4", 3 * engines), ("surprises", "<i4"),
        ("odds", "<f4", (groups, 56)), ("unabsorbed", "<f4", (groups, 56)), ("pull", "<f4", (groups, 3)),
        ("information", "<f4", (groups, 3, 3)), ("absorbed", "<f4", (groups, 3)), ("episode", "<i4", groups),
        ("age", "<i4", groups), ("calm", "<i4", groups), ("recovering", "<i4", groups),
        ("leading_cause", "<i4", groups), ("wash_weight", "<f4", groups), ("peak", "<f4", groups),
        ("reference", "<f4", (groups, 3)), ("reference_variance", "<f4", (groups, 3)),
        ("rebasing", "<i4", groups), ("removed", "<i4", engines), ("removed_reference", "<f4", (engines, 3)),
        ("last_tat", "<f4"), ("last_pressure", "<f4"), ("tat_unmoved", "<i4"), ("air_absent", "<i4"),
        ("air_state", "<i4"), ("last_reading", "<f4", (engines, 4)), ("sensor_state", "<i2", (engines, 4)),
        ("unmoved", "<i2", (engines, 4)), ("absent", "<i2", (engines, 4)),
        ("accessory_level", "<f4", (engines, 3)), ("accessory_learned", "<f4", (engines, 3)),
        ("accessory_variance", "<f4", (engines, 3)), ("accessory_reports", "<i2", (engines, 3)),
        ("accessory_run", "<i2", (engines, 3)), ("accessory_shifted", "<i2", (engines, 3)),
    ])  # fmt: skip
    names = packed.names or ()
    offsets = np.cumsum([0, *((packed[name].itemsize + 3) // 4 * 4 for name in names)]).tolist()
    formats = [packed[name] for name in names]
    return np.dtype({"names": names, "formats": formats, "offsets": offsets[:-1], "itemsize": offsets[-1]})
