"""The plots of an engine's reports over time, for the console and the report."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from enginewatch.agent.presentation.channels import (
    FLIGHT_SUMMARY_METRICS,
    GAS_PATH_CHANNELS,
    MARGIN,
    OIL_CONSUMPTION,
    RAW_QUANTITIES,
    TREND_CHANNEL_BY_NAME,
    TREND_CHANNELS,
    Quantity,
    TrendChannel,
)
from enginewatch.agent.presentation.chart_data import ChartSet, Marker, Panel, Series
from enginewatch.agent.presentation.finding_times import list_finding_times_s
from enginewatch.agent.presentation.formatting import format_age, format_code, format_date, format_headline
from enginewatch.agent.presentation.onset import apply_median_filter, estimate_onset_s, find_first_excursion_s
from enginewatch.agent.presentation.readings import FLIGHT_SUMMARY_PHASE, PHASE_NAMES, Floats, Readings
from enginewatch.processors.schema.outputs import PHASES, TRENDED_PHASE_COUNT, Alert
from enginewatch.processors.schema.units import DAY_S

PLOTTED_PHASES = (*PHASES[:TRENDED_PHASE_COUNT], FLIGHT_SUMMARY_PHASE)
MAX_POINT_COUNT = 5000  # of one phase
MAX_ONSET_COUNT = 16  # of the latest alerts
MIN_PERIOD_REPORT_COUNT = 8
RESTORATION_KINDS = ("wash", "shop_visit", "engine_change")  # each has a marker style of its own
ONSET_KINDS = ("shift", "oil", "vibration")
# The manufacturer's deltas, and the deviations that they become if there are no raw readings.
DEVIATION_BY_OEM_FIELD = {
    "oem_egt_deviation_c": "egt_deviation_c",
    "oem_fuel_flow_deviation_pct": "fuel_flow_deviation_pct",
    "oem_n2_deviation_pct": "n2_deviation_pct",
}
MARGIN_FIELDS = ("egt_margin_c", "egt_margin_low_c", "egt_margin_high_c", "oem_egt_margin_c")
OIL_USE_FIELDS = ("oil_consumption_qt_h", "oil_consumption_latest_qt_h")
PLOTTED_FIELDS = frozenset(
    (
        *(name for channel in TREND_CHANNELS for name in channel.field_names),
        *DEVIATION_BY_OEM_FIELD,
        *MARGIN_FIELDS,
        *OIL_USE_FIELDS,
        "oil_quantity_qt",
        "cycles",
    )
)


class PlottedAlert(NamedTuple):
    line: Alert  # the latest firing line
    opened_s: float
    finding_times_s: Sequence[float] = ()  # from `update_finding_times_s`

    @property
    def raised_s(self) -> float:
        """When a finding was last raised or revised."""
        return max(list_finding_times_s(self.line, self.finding_times_s))

    @property
    def detected_s(self) -> float:
        """When the finding that supplies `line.evidence` was raised: the shift, or else the first finding."""
        findings = sorted(self.line.findings, key=lambda finding: finding.kind != "shift")
        return findings[0].time.timestamp() if findings else self.opened_s


@dataclass(frozen=True, slots=True)
class EngineHistory:
    """Everything that is plotted of one engine."""

    readings: Readings
    sisters: Mapping[int, Readings] = field(default_factory=dict)  # keyed by position
    alerts: Sequence[PlottedAlert] = ()
    work: Sequence[Marker] = ()  # recorded maintenance
    estimated_cycles: tuple[Floats, Floats] | None = None  # applies if no report has `cycles`

    def select_phase(self, phase: str) -> EngineHistory:
        """Return the history with only the rows of `phase`."""
        sisters = {position: sister.select_phase(phase) for position, sister in self.sisters.items()}
        return EngineHistory(self.readings.select_phase(phase), sisters, self.alerts, self.work)

    def find_phase(self, time_s: float) -> str | None:
        """Return the phase of the report at `time_s`, or None if there is no such report."""
        indexes = self.readings.get("phase")[self.readings.times_s == time_s].tolist()
        return next((PHASE_NAMES[int(index)] for index in indexes if index >= 0), None)


def make_work_marker(time_s: float, kind: str) -> Marker:
    """Return the marker of recorded maintenance of `kind` at `time_s`."""
    return Marker(time_s, kind if kind in RESTORATION_KINDS else "info", f"recorded {kind.replace('_', ' ')}")


def list_sister_fields(readings: Readings) -> list[str]:
    """Return the fields of the sisters that `build_trend_charts` plots beside an engine's `readings`."""
    names = [*DEVIATION_BY_OEM_FIELD, "oil_quantity_qt"]
    phase_readings = [each for phase in PLOTTED_PHASES if len(each := readings.select_phase(phase))]
    for channel in TREND_CHANNELS:
        names += [channel.deviation_field, channel.trend_field]
        if any(each.has(channel.name) and not each.has(channel.deviation_field) for each in phase_readings):
            names.append(channel.name)
    return list(filter(readings.has, names))


def build_trend_charts(
    chart_id: str, history: EngineHistory, reference_s: float, phase: str | None = None, day_count: int = 0
) -> ChartSet | None:
    """Return a plot of every channel of `history`, or None if it has none. Ages count to `reference_s`.

    `phase`, and the last `day_count` days if that is not 0, are selected at first.
    """
    histories = {name: history.select_phase(name) for name in PLOTTED_PHASES}
    panels = [
        panel for name, each in histories.items() for panel in _list_phase_panels(each, name, reference_s)
    ]
    phases = list(dict.fromkeys(panel.phase for panel in panels if panel.phase))
    trended_phases = [name for name in phases if histories[name].readings.has("egt_deviation_c")]
    panels += filter(
        None, (build(history, reference_s) for build in (build_margin_panel, build_oil_use_panel))
    )
    if not panels:
        return None
    last_s = float(history.readings.times_s[-1])
    onsets_s = (find_onset_s(history, alert) for alert in _list_latest_changes(history))
    return ChartSet(
        chart_id,
        panels,
        [*list_markers(history), *(make_onset_marker(each) for each in onsets_s if each is not None)],
        phase if phase in phases else next(iter(trended_phases + phases), None),
        compute_cycle_axis(history),
        initial_period_s=(last_s - day_count * DAY_S, last_s) if day_count else None,
        phase_labels={name: format_code(name) for name in phases},
    )


def _list_latest_changes(history: EngineHistory) -> list[PlottedAlert]:
    changes = [alert for alert in history.alerts if alert.line.kind in ONSET_KINDS]
    return sorted(changes, key=lambda alert: alert.opened_s)[-MAX_ONSET_COUNT:]


def _list_phase_panels(history: EngineHistory, phase: str, reference_s: float) -> Iterator[Panel]:
    readings = _thin_readings(history.readings)
    sisters = {position: _thin_readings(sister) for position, sister in history.sisters.items()}
    raw_names = [*FLIGHT_SUMMARY_METRICS, "oil_quantity_qt"]
    for channel in TREND_CHANNELS:
        if series := list_deviation_series(readings, sisters, channel):
            yield _build_panel(f"{channel.quantity.label} deviation", series, phase, reference_s)
        elif readings.has(channel.name):
            series = list_raw_series(readings, sisters, channel.name)
            yield _build_panel(f"{channel.quantity.label} as read", series, phase, reference_s)
    for name, deviation_field in DEVIATION_BY_OEM_FIELD.items():
        if (
            np.abs(readings.get(name) - np.nan_to_num(readings.get(deviation_field), nan=np.inf)) > 0.05
        ).any():
            raw_names.append(name)
    for name in filter(readings.has, raw_names):
        yield _build_panel(
            RAW_QUANTITIES[name].label, list_raw_series(readings, sisters, name), phase, reference_s
        )


def _thin_readings(readings: Readings) -> Readings:
    """Return about `MAX_POINT_COUNT` of `readings`: the latest, those far from a trend, and a sample."""
    if len(readings) <= MAX_POINT_COUNT:
        return readings
    indexes, half_count = np.arange(len(readings)), MAX_POINT_COUNT // 2
    is_kept = (indexes % math.ceil(len(readings) / half_count) == 0) | (indexes >= len(readings) - half_count)
    for channel in TREND_CHANNELS:
        residuals = readings.get(channel.deviation_field) - readings.get(channel.trend_field)
        is_kept |= np.abs(residuals) > channel.quantity.min_span
    return readings.select(is_kept)


def _select_series(
    readings: Readings, name: str, label: str, style: str, quantity: Quantity, *, is_signed: bool = False
) -> list[Series]:
    """Return the series of the field `name`, or none. A late report has no place on a line."""
    values = readings.get(name)
    if style in ("trend", "sister"):
        values = np.where(readings.get("is_late") == 1, np.nan, values)
    return (
        []
        if np.isnan(values).all()
        else [Series(label, style, readings.times_s, values, quantity, is_signed)]
    )


def list_deviation_series(
    readings: Readings, sisters: Mapping[int, Readings], channel: TrendChannel
) -> list[Series]:
    """Return the deviations and the trend of `channel` in `readings`, and its trend in the `sisters`."""
    quantity = channel.quantity
    series = _select_series(
        readings, channel.deviation_field, "deviation", "points", quantity, is_signed=True
    )
    series += _select_series(readings, channel.trend_field, "trend", "trend", quantity, is_signed=True)
    for position, sister in sisters.items() if series else ():
        label = f"engine {position} trend"
        series += _select_series(sister, channel.trend_field, label, "sister", quantity, is_signed=True)
    return series and series + _select_series(
        readings, channel.name, "reading", "tooltip", RAW_QUANTITIES[channel.name]
    )


def list_raw_series(readings: Readings, sisters: Mapping[int, Readings], name: str) -> list[Series]:
    """Return the field `name` of `readings` and of the `sisters`, or nothing if `readings` lacks it."""
    series = _select_series(readings, name, "reading", "points", RAW_QUANTITIES[name])
    for position, sister in sisters.items() if series else ():
        series += _select_series(sister, name, f"engine {position}", "sister-points", RAW_QUANTITIES[name])
    return series


def _build_panel(label: str, series: Sequence[Series], phase: str | None, reference_s: float) -> Panel:
    """Return the panel of `series`, whose caption has the latest point and the latest trend."""
    parts, times_s = [], []
    for each in series:
        if each.style in ("points", "trend"):
            index = np.flatnonzero(~np.isnan(each.values))[-1]
            text = each.quantity.format_value(each.values[index], is_signed=each.is_signed)
            parts.append(f"{'latest' if each.style == 'points' else each.label} {text}")
            times_s.append(each.times_s[index])
    return Panel(label, series, ", ".join(parts), format_age(min(times_s), reference_s), phase)


def build_margin_panel(history: EngineHistory, reference_s: float) -> Panel | None:
    """Return the plot of the EGT margin in `history`. Its caption has the margin of the latest report."""
    is_report = history.readings.get("phase") != PHASE_NAMES.index(FLIGHT_SUMMARY_PHASE)
    readings = _thin_readings(history.readings.select(is_report & (history.readings.get("is_late") != 1)))
    if not readings.has("egt_margin_c"):
        return None
    precise = MARGIN._replace(digits=1)
    series = _select_series(readings, "egt_margin_c", "margin", "estimate", precise)
    series += _select_series(readings, "egt_margin_low_c", "90% interval from", "bound", precise)
    series += _select_series(readings, "egt_margin_high_c", "90% interval to", "bound", precise)
    series += _select_series(readings, "oem_egt_margin_c", "manufacturer's", "points", precise)
    margins_c = readings.get("egt_margin_c")
    measured_field = "egt_margin_low_c" if readings.has("egt_margin_low_c") else "egt_margin_c"
    measured_s = readings.times_s[~np.isnan(readings.get(measured_field))][-1]
    if np.isnan(margins_c[-1]):
        return Panel(MARGIN.label, series, f"not measured since {format_date(measured_s)}")
    return Panel(
        MARGIN.label, series, MARGIN.format_value(margins_c[-1]), format_age(measured_s, reference_s)
    )


def build_oil_use_panel(history: EngineHistory, reference_s: float) -> Panel | None:
    """Return the plot of the oil consumption in `history`. Ages count to `reference_s`."""
    readings = _thin_readings(history.readings)
    series = _select_series(
        readings, "oil_consumption_latest_qt_h", "last interval", "points", OIL_CONSUMPTION
    )
    series += _select_series(readings, "oil_consumption_qt_h", "rolling", "trend", OIL_CONSUMPTION)
    return _build_panel(OIL_CONSUMPTION.label, series, None, reference_s) if series else None


def list_alert_markers(alert: PlottedAlert) -> list[Marker]:
    """Return a marker at the opening of `alert`, and one at its latest recurrence."""
    line = alert.line
    if line.kind == "maintenance":
        return [Marker(alert.opened_s, "info", line.summary)]
    if line.kind in RESTORATION_KINDS:
        return [Marker(alert.opened_s, line.kind, format_code(line.kind))]
    times_s = {alert.opened_s, alert.raised_s if (line.count or 1) > 1 else alert.opened_s}
    return [
        Marker(each, line.severity, f"{line.severity}, {format_headline(line)}") for each in sorted(times_s)
    ]


def list_markers(history: EngineHistory) -> list[Marker]:
    """Return the markers of the alerts and the work within a day of the reports of `history`."""
    first_s, last_s = history.readings.times_s[[0, -1]].tolist()
    markers = [*history.work, *(marker for alert in history.alerts for marker in list_alert_markers(alert))]
    return sorted(marker for marker in markers if first_s - DAY_S <= marker.time_s <= last_s + DAY_S)


def make_onset_marker(onset_s: float) -> Marker:
    """Return the marker of a change that began at `onset_s`."""
    return Marker(onset_s, "onset", "estimated onset")


def _list_changed_fields(line: Alert) -> dict[str, float | None]:
    """Return the fields in which `line` reports a change, each with that change if it is known."""
    if (evidence := line.evidence) is None:  # a line of an earlier release
        return dict.fromkeys(each.deviation_field for each in GAS_PATH_CHANNELS if line.kind == "shift")
    if metrics := FLIGHT_SUMMARY_METRICS.keys() & evidence.channels:
        return dict.fromkeys(metrics)
    changes = sorted(get_observed_shift(line).items(), key=compute_relative_size, reverse=True)
    names = [name for name in evidence.channels if name in TREND_CHANNEL_BY_NAME]
    return {
        TREND_CHANNEL_BY_NAME[name].deviation_field: change
        for name, change in changes or dict.fromkeys(names).items()
    }


def find_onset_s(history: EngineHistory, alert: PlottedAlert) -> float | None:
    """Return when the change of `alert` began in `history`, or None if reports did not show one."""
    line, evidence = alert.line, alert.line.evidence
    is_in_flight = evidence is not None and evidence.source == "frame"
    if line.kind not in ONSET_KINDS or is_in_flight or not (changes := _list_changed_fields(line)):
        return None
    history = history.select_phase(find_alert_phase(history, alert))
    # An earlier restoration or change would be a second step, so the fit starts at the last one that leaves
    # enough reports.
    kinds, detected_s = (*RESTORATION_KINDS, line.kind), alert.detected_s
    events_s = [
        each.opened_s for each in history.alerts if each.line.kind in kinds and each.line.id != line.id
    ]
    events_s += [marker.time_s for marker in history.work if marker.style in RESTORATION_KINDS]
    earlier_s = history.readings.times_s[history.readings.times_s < detected_s]
    latest_start_s = earlier_s[-MIN_PERIOD_REPORT_COUNT:].min(initial=detected_s - 1)
    start_s = max((each for each in events_s if each <= latest_start_s), default=-math.inf)
    readings = history.readings.select_period(start_s, math.inf)
    if evidence and evidence.is_intermittent:
        return find_first_excursion_s(readings, next(iter(changes)), detected_s)
    sisters = list(history.sisters.values()) if line.position else []
    return estimate_onset_s(readings, sisters, changes, detected_s)


def get_observed_shift(line: Alert) -> dict[str, float]:
    """Return the observed change of each channel of `line` that this release knows."""
    pairs = zip(line.evidence.channels, line.evidence.shift, strict=False) if line.evidence else ()
    return {name: change for name, change in pairs if name in TREND_CHANNEL_BY_NAME}


def compute_relative_size(channel_change: tuple[str, float]) -> float:
    """Return the magnitude of a channel's change, in multiples of that channel's `min_span`."""
    name, change = channel_change
    return abs(change) / TREND_CHANNEL_BY_NAME[name].quantity.min_span


def find_alert_phase(history: EngineHistory, alert: PlottedAlert) -> str:
    """Return the phase of the rows of `history` in which `alert` was detected."""
    evidence = alert.line.evidence
    if evidence and evidence.source in PHASES:
        return evidence.source
    if evidence and not FLIGHT_SUMMARY_METRICS.keys().isdisjoint(evidence.channels):
        return FLIGHT_SUMMARY_PHASE
    phase = history.find_phase(alert.raised_s)
    if phase and phase != FLIGHT_SUMMARY_PHASE:
        return phase
    return next((name for name in PHASES if len(history.readings.select_phase(name))), PHASES[0])


def compute_cycle_axis(history: EngineHistory) -> tuple[Floats, Floats] | None:
    """Return the times at which the cycles since new of `history` rose, and their values; or None."""
    is_known = ~np.isnan(history.readings.get("cycles"))
    times_s, cycles = history.readings.times_s[is_known], history.readings.get("cycles")[is_known]
    if not is_known.any():
        return history.estimated_cycles
    # The minimum of all later values ignores a count that was too high, and the median a single low one.
    cycles = np.minimum.accumulate(apply_median_filter(cycles)[::-1])[::-1]
    cycles, first_indexes = np.unique(cycles, return_index=True)
    return (times_s[first_indexes], cycles) if len(cycles) > 1 else None
