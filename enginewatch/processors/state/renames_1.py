"""Maps the record field paths of state format 1 to the current paths. Unlisted paths are unchanged."""

TRACK = {
    "last_tat": "air_data.last_tat", "last_pressure": "air_data.last_pressure",
    "tat_unmoved": "air_data.stuck_count", "air_absent": "air_data.missing_count",
    "air_state": "air_data.fault", "episode": "changes.status", "age": "changes.age",
    "calm": "changes.reports_since_jump", "recovering": "changes.recovery_count",
    "leading_cause": "changes.leading_cause", "wash_weight": "changes.wash_weight",
    "peak": None, "reference": "changes.reference",
    "reference_variance": "changes.reference_variance", "rebasing": "changes.rebasing_count",
    "removed": "changes.removed_installation", "removed_reference": "changes.removed_reference",
    "odds": None, "unabsorbed": None, "pull": None, "information": None, "absorbed": None,
    "anchor": "drift.anchor",
    "engines": "engine_count", "installation": "engines.installation",
    "clean_reports": "engines.valid_report_count", "mean": "filter.mean", "covariance": "filter.covariance",
    "condition_reports": "filter.condition_report_count", "usual_conditions": "filter.mean_conditions",
    "slope": "filter.slope", "slope_variance": "filter.slope_variance", "fast": "filter.deviation_ewma",
    **dict.fromkeys(("accessory_time_s", "accessory_level", "accessory_learned", "accessory_variance")),
    **dict.fromkeys(("accessory_reports", "accessory_run", "accessory_shifted")),
    "scatter_reports": "noise.report_count",
    "scatter_excess": "noise.excess_variance", "last_surprise": "noise.last_residual",
    "surprise": "outliers.last_innovation", "surprises": "outliers.run_length",
    "engine_time_s": "screening.last_report_s", "usual_packs": "screening.mean_packs",
    "last_expected_c": "screening.last_expected_c", "last_reading": "sensors.last_reading",
    "sensor_state": "sensors.fault", "unmoved": "sensors.stuck_count", "absent": "sensors.missing_count",
}  # fmt: skip

FLIGHT = {
    "engines": "engine_count", "last_s": "clock.last_sample_s",
    "unbroken_since_s": "clock.contiguous_since_s", "air": "screening.held_air",
    "air_s": "screening.held_air_s", "recent": "screening.recent", "phase": "phase.phase",
    "phase_since_s": "phase.since_s", "turning_s": "phase.transition_s", "departed_s": "phase.departed_s",
    "field_ft": "phase.field_altitude_ft", "lagged_altitude_ft": "phase.lagged_altitude_ft",
    "window_phase": "snapshot.window_phase", "window_s": "snapshot.window_start_s",
    "window_samples": "snapshot.sample_count", "window_start": "snapshot.window_start",
    "sums": "snapshot.sums", "counts": "snapshot.counts", "best": "snapshot.best_means",
    "merit": "snapshot.best_rank", "taken": "snapshot.is_emitted", "on_ground_s": "conditions.last_ground_s",
    "compared_s": "conditions.compared_s",
    **dict.fromkeys(("newest", "checkpoint_s", "expiry_s", "power_moved", "valve_moved_s")),
}  # fmt: skip

# The fields of `exceedances`, which had a leading dimension of 2.
EXCEEDANCES = {
    "checked_s": "checked_s", "over_samples": "over_sample_count", "over_s": "over_s", "within_s": "within_s",
    "unread_s": "missing_s", "peak": "peak", "exceeding": "is_exceeding",
}  # fmt: skip

FLIGHT_ENGINE = {
    "owed_s": None, "level": "sensors.level", "seen": "sensors.is_seen", "suspect": "sensors.is_suspect",
    "sensor_fault": "sensors.fault", "absent_s": "sensors.missing_s", "flat_s": "sensors.constant_s",
    "unmoved_s": "sensors.unresponsive_s", "resumed_s": "sensors.resumed_s",
    "n1_or_n2_when_moved": "sensors.thrust_at_change_pct", "state": "run.mode",
    "state_s": "run.mode_duration_s", "running": "run.is_running", "fuel_was_off": "run.was_fuel_off",
    "start_told": "run.is_start_reported", "flamed_out": "run.is_flamed_out", "failing_s": "run.failing_s",
    "fuelled_s": "run.fuel_on_s", "stalled_s": "run.stalled_s", "surging_s": "run.surging_s",
    "surged_s": "run.last_surge_s", "started_s": "run.last_start_s", "best_n2_pct": "run.max_n2_pct",
    "hottest_takeoff_c": "run.max_takeoff_egt_c", "lately": "run.fast_ewma", "before": "run.slow_ewma",
    "coldest_c": "run.min_egt_c", **dict.fromkeys(EXCEEDANCES),
    "egt_limit_kind": "exceedances.egt_limit_kind",
    "model_id": "filter.model_id", "filtered_s": "filter.updated_s", "mean": "filter.mean",
    "covariance": "filter.covariance", "surprised": "filter.was_outside_gate",
    "lagged_n1_pct": "filter.lagged_n1_pct", "usual_deviation_c": "filter.mean_deviation_c",
    "usual_gap_c": "filter.sister_offset_c",
    "apart_s": "divergence.evidence_s", "parted": "divergence.sign",
    "parted_far": "divergence.is_critical", "widest_c": "divergence.max_divergence_c",
    **dict.fromkeys(("unsteadiness", "moved_with_power", "parted_s", "before_parting", "checkpoints")),
    "away": "mechanical.is_shifted", "away_s": "mechanical.evidence_s", "usual_gap": None,
    "usual_oil_psi": "mechanical.mean_oil_pressure_psi",
}  # fmt: skip

HEALTH = {
    "concerns": "alert_flags", "standing": "margin_level", "standing_of_all": "aircraft_margin_level",
    "model_id": "classifier.model_id", "cruise_s": "classifier.cruise_s",
    "fuel_trend_pct": "classifier.fuel_trend_pct", "days_left": "classifier.days_left",
    "classified": "classifier.health_class", "alerted_class": "classifier.alerted_class",
    "memory.readings": "classifier.memory.readings", "memory.fast": "classifier.memory.fast",
    "memory.medium": "classifier.memory.medium", "memory.slow": "classifier.memory.slow",
    "memory.first": "classifier.memory.first", "margin.yardstick": "margin.scale_id",
    "margin.readings": "margin.reading_count", "margin.out_s": "margin.exhaustion_s",
    "margin.spread_c": "margin.half_interval_c", "margin.flight_variance": "margin.reading_variance",
    "margin.first_c": "margin.initial_c", "margin.first_derate_pct": "margin.initial_derate_pct",
    "margin.lowest_c": "margin.min_c", "margin.fuel_at_lowest_pct": "margin.fuel_at_min_pct",
    "margin.run": "margin.cusum", "margin.run_readings": "margin.run_length",
}  # fmt: skip
