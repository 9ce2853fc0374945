"""An alert's own evidence: its channels, its shift beside the expected patterns, and its flight."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from enginewatch.agent.presentation import trends
from enginewatch.agent.presentation.channels import (
    GAS_PATH_CHANNELS,
    RAW_QUANTITIES,
    TREND_CHANNEL_BY_NAME,
    TREND_CHANNELS,
)
from enginewatch.agent.presentation.chart_data import ChartSet, Marker, Panel, Series
from enginewatch.agent.presentation.finding_times import list_finding_times_s
from enginewatch.agent.presentation.flights import (
    DETAIL_WINDOW_S,
    TRACE_INTERVAL_S,
    build_flight_charts,
    compute_egt_split_c,
)
from enginewatch.agent.presentation.onset import estimate_onset_s
from enginewatch.agent.presentation.readings import Readings
from enginewatch.agent.presentation.trends import EngineHistory, PlottedAlert
from enginewatch.processors.schema.outputs import Alert

REPORTS_BEFORE_ALERT, REPORTS_AFTER_ALERT = 100, 40
# A shift's channel is plotted if its relative size is at least this fraction of the largest.
MIN_PLOTTED_FRACTION = 0.25
GAS_PATH_NAMES = tuple(channel.name for channel in GAS_PATH_CHANNELS)
# The channels of a line with no `evidence`, such as one of an earlier release.
CHANNELS_BY_KIND = {
    "exceedance": ("egt_c",),
    "oil": ("oil_pressure_psi", "oil_temp_c"),
    "vibration": ("vibration", "core_vibration"),
    "margin": ("egt_margin_c",),
}
RAW_KINDS = frozenset({"exceedance", "sensor", "oil", "vibration", "start"})  # their text cites readings
REPORT_KINDS = frozenset({"wash", "shop_visit", "engine_change", "margin", "health", "late_reports"})


class Bar(NamedTuple):
    text: str
    fraction: float  # of the longest bar, with the sign of the change


class ShiftComparison(NamedTuple):
    """A table of the observed shift and the expected patterns."""

    components: list[tuple[str, float | None]]  # each pattern's component and probability
    rows: list[tuple[str, list[Bar]]]  # each channel's label, then its observed and expected changes


@dataclass(frozen=True, slots=True)
class EngineEvidence:
    """One engine's reports around an alert."""

    title: str
    url: str | None
    phase: str
    charts: ChartSet
    onset_s: float | None


@dataclass(frozen=True, slots=True)
class AlertEvidence:
    comparison: ShiftComparison | None
    flight: ChartSet | None
    is_flight_missing: bool  # the alert was raised in flight, but there is no trace
    engines: Sequence[EngineEvidence]


def list_flight_times_s(alert: PlottedAlert) -> list[float]:
    """Return the times at which continuous data raised `alert`, or may have, the most relevant first.

    `line.evidence` is that of the shift, or else of the first finding. The others' sources are unknown.
    """
    line = alert.line
    times_s = list(list_finding_times_s(line, alert.finding_times_s))
    if line.evidence is None:
        return [] if line.kind in REPORT_KINDS else sorted(times_s, reverse=True)
    evidence_s = times_s.pop(next((n for n, each in enumerate(line.findings) if each.kind == "shift"), 0))
    is_in_flight = line.evidence.source in ("frame", "flight_summary")
    return [evidence_s] if is_in_flight else sorted(times_s, reverse=True)


def list_evidence_fields(line: Alert) -> set[str]:
    """Return the fields of reports that `build_evidence` needs for `line`."""
    names = {"cycles", *_list_channels(line), *trends.get_observed_shift(line)}
    groups = trends.MARGIN_FIELDS, trends.OIL_USE_FIELDS, *(each.field_names for each in TREND_CHANNELS)
    return names.union(*(group for group in groups if group[0] in names))


def build_evidence(
    alert: PlottedAlert,
    histories: Sequence[tuple[str, str | None, EngineHistory]],
    flights: Iterable[tuple[float, Mapping[int, Readings]]],
) -> AlertEvidence:
    """Return the evidence of `alert`.

    `histories` has a title, a URL and the history of each engine concerned. `flights` has times of
    `list_flight_times_s`, each with its flight's traces by position. The first that has a trace is shown.
    """
    line, source = alert.line, alert.line.evidence and alert.line.evidence.source
    flight = next(filter(None, (_build_flight_evidence(alert, *each) for each in flights)), None)
    engines = []
    # The trends of reports would contradict an alert that only continuous data shows.
    if source != "frame" or line.findings:
        for index, (title, url, history) in enumerate(histories):
            phase, onset_s = trends.find_alert_phase(history, alert), trends.find_onset_s(history, alert)
            if charts := _build_report_evidence(
                f"evidence-{line.id}-{index}", alert, history, phase, onset_s
            ):
                engines.append(EngineEvidence(title, url, phase, charts, onset_s))
    return AlertEvidence(_compare_shift(line), flight, source == "frame" and not flight, engines)


def _list_channels(line: Alert) -> list[str]:
    """Return the channels that raised `line`. Of a shift, those are the ones that moved."""
    names = list(line.evidence.channels if line.evidence else CHANNELS_BY_KIND.get(line.kind, GAS_PATH_NAMES))
    if sizes := {
        pair[0]: trends.compute_relative_size(pair) for pair in trends.get_observed_shift(line).items()
    }:
        min_size = MIN_PLOTTED_FRACTION * max(sizes.values())
        names = [name for name, size in sizes.items() if size >= min_size]
    for finding in line.findings:
        names += [finding.subject] if finding.subject else [] if sizes else GAS_PATH_NAMES[:3]
    return list(dict.fromkeys(names))


def _compare_shift(line: Alert) -> ShiftComparison | None:
    if not (line.evidence and (changes := trends.get_observed_shift(line))):
        return None
    patterns = line.evidence.patterns
    columns = [changes, *(dict(zip(line.evidence.channels, each.shift, strict=False)) for each in patterns)]
    max_size = max(
        trends.compute_relative_size((name, column[name])) for column in columns for name in changes
    )
    rows = []
    for name in changes:
        quantity = TREND_CHANNEL_BY_NAME[name].quantity
        bars = [
            Bar(
                quantity.format_value(column[name], is_signed=True),
                column[name] / quantity.min_span / (max_size or 1),
            )
            for column in columns
        ]
        rows.append((quantity.label, bars))
    probabilities = {each.component: each.probability for each in line.components}
    return ShiftComparison([(each.component, probabilities.get(each.component)) for each in patterns], rows)


def _build_flight_evidence(
    alert: PlottedAlert, time_s: float, traces: Mapping[int, Readings]
) -> ChartSet | None:
    line = alert.line
    if not (traces := {position: trace for position, trace in traces.items() if len(trace)}):
        return None
    # An alert that opened in an earlier flight is marked at `time_s`.
    opened_s = (
        alert.opened_s if alert.opened_s >= min(each.times_s[0] for each in traces.values()) else time_s
    )
    markers = trends.list_alert_markers(PlottedAlert(line, opened_s, [time_s]))
    changes, limit = trends.get_observed_shift(line), line.evidence.limit if line.evidence else None
    if line.position in traces and "egt_c" in changes and line.evidence and line.evidence.source == "frame":
        splits = Readings(
            traces[line.position].times_s, {"egt_c": compute_egt_split_c(traces, line.position)}
        )
        if (onset_s := estimate_onset_s(splits, [], {"egt_c": changes["egt_c"]}, opened_s)) is not None:
            markers.append(trends.make_onset_marker(onset_s))
    charts = build_flight_charts(f"flight-{line.id}", traces, markers, _list_channels(line), limit)
    if charts is None or (line.evidence and line.evidence.source == "flight_summary"):
        return charts
    start_s = min(marker.time_s for marker in markers)
    return replace(
        charts,
        initial_period_s=(start_s - DETAIL_WINDOW_S, opened_s + DETAIL_WINDOW_S),
        focus_period_s=(start_s - 2 * TRACE_INTERVAL_S, time_s + TRACE_INTERVAL_S),
    )


def _select_window(history: EngineHistory, alert: PlottedAlert, phase: str) -> EngineHistory | None:
    """Return the rows of `phase` from before `alert` opened until after it was last raised."""
    history = history.select_phase(phase)
    times_s = history.readings.times_s
    if not len(times_s):
        return None
    start = max(int(np.searchsorted(times_s, alert.opened_s)) - REPORTS_BEFORE_ALERT, 0)
    latest_index = int(np.searchsorted(times_s, alert.raised_s))
    end = min(latest_index + REPORTS_AFTER_ALERT, len(times_s) - 1)
    period_s = times_s[[min(start, end), max(start, end)]].tolist()
    sisters = {position: sister.select_period(*period_s) for position, sister in history.sisters.items()}
    return replace(history, readings=history.readings.select_period(*period_s), sisters=sisters)


def _build_report_evidence(
    chart_id: str, alert: PlottedAlert, history: EngineHistory, phase: str, onset_s: float | None
) -> ChartSet | None:
    window = _select_window(history, alert, phase)
    if window is None or not (panels := list(_list_panels(alert, window))):
        return None
    markers: list[Marker] = trends.list_markers(window)
    if onset_s is not None:
        markers.append(trends.make_onset_marker(onset_s))
    focus_period_s = alert.opened_s if onset_s is None else onset_s, alert.raised_s
    return ChartSet(chart_id, panels, markers, None, trends.compute_cycle_axis(window), None, focus_period_s)


def _list_panels(alert: PlottedAlert, window: EngineHistory) -> Iterator[Panel]:
    line = alert.line
    changes, limit = trends.get_observed_shift(line), line.evidence.limit if line.evidence else None
    build_panel_by_name = {
        "egt_margin_c": trends.build_margin_panel,
        "oil_consumption_qt_h": trends.build_oil_use_panel,
    }
    finding_subjects = {finding.subject for finding in line.findings}
    for name in _list_channels(line):
        if name in build_panel_by_name and (panel := build_panel_by_name[name](window, -math.inf)):
            yield Panel(panel.title, panel.series, _format_alert_value(alert, panel.series), limit=limit)
        channel = TREND_CHANNEL_BY_NAME.get(name)
        deviations = trends.list_deviation_series(window.readings, window.sisters, channel) if channel else []
        is_cited = name in finding_subjects if line.findings else line.kind in RAW_KINDS
        is_raw = name in RAW_QUANTITIES and (is_cited or not deviations)
        if is_raw and (series := trends.list_raw_series(window.readings, window.sisters, name)):
            yield Panel(
                f"{RAW_QUANTITIES[name].label} as read",
                series,
                _format_alert_value(alert, series),
                limit=limit,
            )
        if channel and deviations:
            caption = _format_alert_value(alert, deviations)
            if name in changes:
                caption = f"shift {channel.quantity.format_value(changes[name], is_signed=True)}"
            yield Panel(f"{channel.quantity.label} deviation", deviations, caption)


def _format_alert_value(alert: PlottedAlert, series: Sequence[Series]) -> str:
    """Return the value of the first of `series` when `alert` was last raised, or "" if it has none."""
    first = series[0]
    values = first.values[(first.times_s == alert.raised_s) & ~np.isnan(first.values)]
    return (
        f"{first.quantity.format_value(values[-1], is_signed=first.is_signed)} at the alert"
        if len(values)
        else ""
    )
