"""Formats a coverage report as the text that `check` prints."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from msgspec.structs import asdict

from enginewatch.agent.batch.coverage import FRAME, CoverageReport, EngineCoverage
from enginewatch.models.type_names import get_family
from enginewatch.processors.registry import TypeProfile
from enginewatch.processors.runner import FAILURE_CODE
from enginewatch.processors.schema.channels import CHANNEL_BY_NAME
from enginewatch.processors.schema.fleet import Fleet
from enginewatch.processors.schema.outputs import PHASES, TRENDED_PHASE_COUNT
from enginewatch.processors.schema.unwatched import REASON_TEXT, get_reading_label

# Maps a channel or limit name to its mid-sentence label and its unit.
LABELS = {name: (get_reading_label(name), channel.unit) for name, channel in CHANNEL_BY_NAME.items()} | {
    "throttle_deg": ("throttle angle", "°"),
    "egt_takeoff_c": ("take-off EGT", " °C"),
    "egt_continuous_c": ("continuous EGT", " °C"),
    "egt_start_c": ("start EGT", " °C"),
}
FRAME_REASON_TEXT = {
    "frame_without_speed": "continuous data without N1, N2 or N3 is checked against limits only",
}
DESCRIPTION_BY_FLAG = {
    "learned_baseline": "learned from this aircraft's reports",
    "oem_baseline": "the manufacturer's",
}
GAP_BY_FLAG = {
    "late": "trends, perhaps, in reports that came after a newer one ({:,})",
    "implausible": "implausible values in some reports ({:,}). Check the units",
}
REASON_BY_ACARS_OUTCOME = {
    "refused": "its reports were rejected",
    "near_idle": "its only reports were taken near idle",
    "unknown_layout": "no layout fits its reports; add one with --layouts",
    "incomplete": "its messages were received incomplete",
    "awaiting_blocks": "its messages were received incomplete",
}
REASON_BY_FAILURE_CODE = {
    "too_many_aircraft": "of aircraft past `max_aircraft`",
    FAILURE_CODE: "on which the monitor failed",
}


def format_coverage(report: CoverageReport, fleet: Fleet) -> Iterator[str]:
    """Yield the lines that describe each engine in `report`, with its records in `fleet`, and a summary."""
    positions = report.list_positions()
    baseline_engine_count = limited_engine_count = 0
    for *previous_engines, coverage in positions:
        profile = report.registry.get_profile(coverage.type)
        baseline_engine_count += any(coverage.baseline_counts.values()) or any(
            coverage.flag_counts[flag] for flag in DESCRIPTION_BY_FLAG
        )
        limited_engine_count += any(asdict(profile.limits).values())
        operator = fleet.get_operator(coverage.aircraft)
        serial = f"serial {coverage.serial}" if coverage.serial else "no serial"
        operator_suffix = f" ({operator})" if operator else ""
        yield f"{coverage.aircraft} engine {coverage.position}, {serial}{operator_suffix}"
        rows = {
            "Type": _format_type(coverage.type),
            "Rating": coverage.rating or "none given apart from the type",
            "Data": _format_message_counts(coverage),
            "Before it": ", ".join(
                f"{previous.serial} until {previous.last_time:%Y-%m-%d}" for previous in previous_engines
            ),
            "Fleet file": ", ".join(_format_fleet_records(coverage, fleet)),
            "Limits": _format_values(asdict(profile.limits)) or "none",
            "Baseline": _format_baseline_usage(coverage, profile),
            "Last take-off": _format_last_takeoff(coverage),
            "EGT margin": _format_margin(coverage),
        }
        yield from (f"  {label:<15}{text}" for label, text in rows.items() if text)
        yield from (f"  {'Not watched':<15}{gap}" for gap in _list_gaps(coverage, profile))
        yield ""
    monitored_aircraft = {coverage.aircraft for *_, coverage in positions}
    for aircraft in sorted((report.acars_outcomes.keys() | fleet.aircraft.keys()) - monitored_aircraft):
        yield f"{aircraft} is not watched: {_explain_missing_reports(report.acars_outcomes.get(aircraft))}"
    for code, count in report.failure_counts.items():
        yield f"Not watched: {count:,} messages {REASON_BY_FAILURE_CODE.get(code, f'rejected as {code}')}"
    yield (
        f"Engines: {len(positions):,} on {len(monitored_aircraft):,} aircraft; "
        f"{baseline_engine_count:,} with a baseline, {limited_engine_count:,} with limits."
    )


def _explain_missing_reports(outcomes: Counter[str] | None) -> str:
    if outcomes is None:
        return "it is in the fleet file, but not in these files"
    return next(
        (reason for outcome, reason in REASON_BY_ACARS_OUTCOME.items() if outcomes[outcome]),
        "it sent no engine report",
    )


def _format_type(type_name: str | None) -> str:
    if not type_name:
        return "not given"
    return type_name if (family := get_family(type_name)) == type_name else f"{type_name} (family {family})"


def _format_values(values: dict[str, float | None]) -> str:
    return ", ".join(
        f"{LABELS[name][0]} {value:g}{LABELS[name][1]}" for name, value in values.items() if value is not None
    )


def _format_message_counts(coverage: EngineCoverage) -> str:
    counts = ", ".join(f"{count:,} {kind}" for kind, count in coverage.message_counts.most_common())
    return f"{coverage.first_time:%Y-%m-%d} to {coverage.last_time:%Y-%m-%d}: {counts}"


def _format_fleet_records(coverage: EngineCoverage, fleet: Fleet) -> Iterator[str]:
    identity = coverage.aircraft, coverage.position, coverage.serial
    fleet_engine = fleet.find_engine(*identity)
    if fleet_engine and fleet_engine.reference_margin_c is not None:
        yield f"reference margin {fleet_engine.reference_margin_c:g} °C"
    if (cycles := fleet.estimate_cycles(*identity, coverage.last_time)) is not None:
        yield f"about {cycles:,.0f} cycles"
    if events := fleet.find_events(*identity, 0, coverage.last_time.timestamp()):
        yield f"last work: {events[-1].kind.replace('_', ' ')} on {events[-1].time:%Y-%m-%d}"


def _format_baseline_usage(coverage: EngineCoverage, profile: TypeProfile) -> str:
    descriptions = []
    if profile.bundle and profile.bundle.baselines:
        report_count = coverage.message_counts.total() - coverage.message_counts[FRAME]
        baseline_count = coverage.baseline_counts.total() - coverage.baseline_counts[FRAME]
        descriptions.append(f"{profile.bundle.name}, for {baseline_count:,} of {report_count:,} reports")
    descriptions += [
        f"{description}, for {coverage.flag_counts[flag]:,} reports"
        for flag, description in DESCRIPTION_BY_FLAG.items()
        if coverage.flag_counts[flag]
    ]
    if profile.flight_model_name and (frame_count := coverage.message_counts[FRAME]):
        baseline_count = coverage.baseline_counts[FRAME]
        descriptions.append(f"{profile.flight_model_name}, for {baseline_count:,} of {frame_count:,} frames")
    return "; ".join(descriptions) or "none"


def _format_last_takeoff(coverage: EngineCoverage) -> str:
    if coverage.last_takeoff is None:
        return "no report"
    report, engine = coverage.last_takeoff
    values = _format_values({"n1_pct": engine.n1_pct, "egt_c": engine.egt_c, "tat_c": report.tat_c})
    return f"{report.time:%Y-%m-%d %H:%M} UTC: {values}"


def _format_margin(coverage: EngineCoverage) -> str:
    if (score := coverage.margin_score) is None:
        return "not measured: there is no take-off report"
    value = f"{score.egt_margin_c:z.0f} °C, " if score.egt_margin_interval_c else ""
    return f"{value}{score.margin_basis}"


def _list_gaps(coverage: EngineCoverage, profile: TypeProfile) -> Iterator[str]:
    if coverage.type is None:
        features = (
            "limits"
            if profile.flight_model_name and coverage.baseline_counts[FRAME]
            else "limits and trained baseline"
        )
        yield f"{features}: no engine type is given. Put `engine_type` in the fleet file"
    elif not any(asdict(profile.limits).values()):
        yield f'limits: set them under [monitor.types."{coverage.type}".limits] in the settings file'
    yield from _list_unwatched_readings(coverage)
    yield from _list_baseline_gaps(coverage, profile)
    if missing_sensors := sorted(LABELS[name][0] for name in coverage.missing_channels):
        yield f"{', '.join(missing_sensors)}: not in the data"
    if coverage.serial is None:
        yield "engine changes: the data has no serial"
    if coverage.message_counts[FRAME] and not profile.flight_model_name:
        yield "baseline in frames: `train` makes one from a few recorded flights. All else is watched"
    for flag, gap in GAP_BY_FLAG.items():
        if coverage.flag_counts[flag]:
            yield gap.format(coverage.flag_counts[flag])


def _list_unwatched_readings(coverage: EngineCoverage) -> Iterator[str]:
    labels_by_group = defaultdict[tuple[str, int], list[str]](list)
    for (name, reason), count in coverage.unwatched_counts.items():
        labels_by_group[reason, count].append(LABELS[name][0])
    for (reason, count), labels in labels_by_group.items():
        scope = f"in {count:,} of {coverage.message_counts.total():,} messages"
        yield f"{', '.join(labels)} {scope}: {(REASON_TEXT | FRAME_REASON_TEXT)[reason]}"


def _list_baseline_gaps(coverage: EngineCoverage, profile: TypeProfile) -> Iterator[str]:
    """Yield what the engine of `coverage` lacks without a trained baseline, or without any."""
    counts = coverage.flag_counts
    if coverage.type and counts["learned_baseline"] and not coverage.missing_air_data:
        yield f"health class and margin from trends: {coverage.type} has no model in a phase. Use `train`"
    untrended_count = sum(coverage.message_counts[phase] for phase in PHASES[TRENDED_PHASE_COUNT:])
    replaced_count = sum(counts[flag] for flag in DESCRIPTION_BY_FLAG)
    if coverage.missing_air_data and not counts["oem_baseline"]:
        labels = ", ".join(LABELS[name][0] for name in sorted(coverage.missing_air_data))
        kind = "trained baseline" if counts["learned_baseline"] else "baseline"
        yield f"{kind}: it needs {labels}, which the data lacks"
    elif (count := counts["no_baseline"] - replaced_count - untrended_count) > 0:
        has_model = profile.bundle and profile.bundle.baselines
        reasons = "lack power or air data" + (", or lie outside the model's range" if has_model else "")
        yield f"changes on all engines together, in reports that {reasons} ({count:,})"
