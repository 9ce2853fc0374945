"""The plots of one recorded flight, for the console and the report."""

import math
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np

from enginewatch.agent.presentation.channels import RAW_QUANTITIES, TREND_CHANNEL_BY_NAME, Quantity
from enginewatch.agent.presentation.chart_data import ChartSet, Marker, Panel, Series
from enginewatch.agent.presentation.readings import Floats, Readings

TRACE_INTERVAL_S = 4.0
MAX_GAP_S = 1800.0  # a longer gap in a trace separates two flights
MIN_TURNAROUND_S = 300.0  # after this time on the ground, a take-off starts a new flight
MAX_POINT_COUNT = 700
DETAIL_WINDOW_S = 300.0  # no point is omitted within this time of a marker
EGT_DIFFERENCE = Quantity("EGT", "°C", 1, 30.0)
MIN_RUNNING_N2_PCT = 50.0
CONTEXT_CHANNELS = ("n1_pct", "altitude_ft")  # plotted beside the channels of any alert
# The channel, the field, the title and the quantity of each plot that shows a difference.
DIFFERENCE_PLOTS = (
    ("egt_c", "egt_split_c", "EGT difference from sisters", EGT_DIFFERENCE),
    ("egt_c", "egt_residual_c", "EGT difference from expected", EGT_DIFFERENCE),
    ("egt_c", "egt_trend_c", "EGT trend from the baseline", EGT_DIFFERENCE),
    (
        "fuel_flow_kg_h",
        "fuel_flow_deviation_pct",
        "Fuel flow deviation",
        TREND_CHANNEL_BY_NAME["fuel_flow_kg_h"].quantity,
    ),
    ("n2_pct", "n2_deviation_pct", "N2 deviation", TREND_CHANNEL_BY_NAME["n2_pct"].quantity),
)


def find_flight_period_s(trace: Readings, time_s: float) -> tuple[float, float] | None:
    """Return the period of the flight in `trace` that includes `time_s`, or None if there is none.

    Flights are separated by a gap in the data, or at the middle of a turnaround.
    """
    if not len(trace) or np.abs(trace.times_s - time_s).min() > MAX_GAP_S:
        return None
    times_s, airborne_s = trace.times_s, trace.times_s[trace.get("is_on_ground") == 0]
    cuts_s = [times_s[index : index + 2].mean() for index in np.flatnonzero(np.diff(times_s) > MAX_GAP_S)]
    for index in np.flatnonzero(np.diff(airborne_s) > MIN_TURNAROUND_S):
        landing_s, takeoff_s = airborne_s[index : index + 2]
        was_on_ground = (trace.select_period(landing_s, takeoff_s).get("is_on_ground") == 1).any()
        if was_on_ground and not any(landing_s < cut_s < takeoff_s for cut_s in cuts_s):
            cuts_s.append((landing_s + takeoff_s) / 2)
    first_s = max((cut_s for cut_s in cuts_s if cut_s <= time_s), default=-math.inf)
    last_s = min((cut_s for cut_s in cuts_s if cut_s > time_s), default=math.inf)
    first_s, last_s = trace.select_period(first_s, last_s).times_s[[0, -1]].tolist()
    return first_s, last_s


def _get_running_egt_c(trace: Readings) -> Floats:
    return np.where(trace.get("n2_pct") < MIN_RUNNING_N2_PCT, np.nan, trace.get("egt_c"))


def compute_egt_split_c(traces: Mapping[int, Readings], position: int) -> Floats:
    """Return the EGT at `position` minus the median of the others in `traces`, for each of its rows."""
    trace, sister_egts_c = traces[position], []
    for sister in (each for key, each in traces.items() if key != position and len(each)):
        indexes = np.searchsorted(sister.times_s, trace.times_s).clip(max=len(sister) - 1)
        sister_egts_c.append(
            np.where(sister.times_s[indexes] == trace.times_s, _get_running_egt_c(sister)[indexes], np.nan)
        )
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # for a row that no sister has
        return np.asarray(_get_running_egt_c(trace) - np.nanmedian(sister_egts_c, axis=0))


def build_flight_charts(
    chart_id: str,
    traces: Mapping[int, Readings],
    markers: Sequence[Marker],
    channels: Collection[str] | None = None,
    limit: float | None = None,
) -> ChartSet | None:
    """Return the plots of `traces`, which is keyed by position, or None if they are empty.

    If `channels` is given, only those are plotted, and `limit` is drawn on the first of them.
    """
    traces = {position: trace for position, trace in sorted(traces.items()) if len(trace)}
    if not traces:
        return None
    splits_c = {position: compute_egt_split_c(traces, position) for position in traces}
    point_count = max(map(len, traces.values()))
    interval_s = TRACE_INTERVAL_S * math.ceil(point_count / MAX_POINT_COUNT)
    for position, trace in traces.items():
        is_kept = (trace.times_s % interval_s == 0) | (np.diff(trace.times_s, prepend=0) >= interval_s)
        is_kept[[np.nan_to_num(trace.get("egt_c")).argmax(), -1]] = True
        for marker in markers:
            is_kept |= np.abs(trace.times_s - marker.time_s) <= DETAIL_WINDOW_S
        traces[position] = Readings(
            trace.times_s, {**trace.columns, "egt_split_c": splits_c[position]}
        ).select(is_kept)
    names = list(dict.fromkeys(RAW_QUANTITIES if channels is None else (*channels, *CONTEXT_CHANNELS)))
    panels = [
        panel
        for name in sorted(names, key=lambda name: name == "altitude_ft")
        for panel in _list_panels(traces, name, limit if name == names[0] else None)
    ]
    return ChartSet(chart_id, panels, markers, is_flight=True) if panels else None


def _list_panels(traces: Mapping[int, Readings], channel: str, limit: float | None) -> Iterator[Panel]:
    plots = (
        [(channel, RAW_QUANTITIES[channel].label, RAW_QUANTITIES[channel])]
        if channel in RAW_QUANTITIES
        else []
    )
    for name, title, quantity in (*plots, *(plot[1:] for plot in DIFFERENCE_PLOTS if plot[0] == channel)):
        series = [
            Series(
                f"engine {position}",
                f"position-{position}",
                trace.times_s,
                trace.get(name),
                quantity,
                name != channel,
            )
            for position, trace in traces.items()
            if trace.has(name)
        ]
        if name == "altitude_ft":
            series = [
                Series("altitude", "aircraft", each.times_s, each.values, quantity) for each in series[:1]
            ]
        if series:
            yield Panel(title, series, limit=limit if name == channel else None)
