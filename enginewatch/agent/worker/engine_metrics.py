"""Per-engine Prometheus series, read from state at scrape time, so deleted state has no series.

The text is rendered here because prometheus_client escapes every label of every sample in one call, which
for a large fleet would block the event loop.
"""

import asyncio
import math
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from enginewatch.processors.mechanical.records import CORE_VIBRATION, FAN_VIBRATION, PRESSURE, TEMPERATURE
from enginewatch.processors.monitor import Monitor
from enginewatch.processors.state.engine_status import EngineStatus

# The aircraft rendered between yields to the event loop. During a backlog, each yield waits for scoring.
AIRCRAFT_PER_CHUNK = 2500
ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


class Gauge(NamedTuple):
    name: str  # the metric name without the prefix `enginewatch_engine_`
    help_text: str
    get_value: Callable[[EngineStatus], float]


GAUGES = (
    Gauge("egt_deviation_celsius", "Filtered cruise EGT over the baseline.", lambda e: e.egt_trend_c),
    Gauge(
        "fuel_flow_deviation_ratio",
        "Filtered cruise fuel flow over the baseline.",
        lambda e: e.fuel_flow_trend_pct / 100,
    ),
    Gauge("n2_deviation_ratio", "Filtered cruise N2 over the baseline.", lambda e: e.n2_trend_pct / 100),
    Gauge(
        "oil_pressure_deviation_ratio",
        "Filtered oil pressure over the engine's own level, at equal core speed.",
        lambda e: e.mechanical_trends[PRESSURE] / 100,
    ),
    Gauge(
        "oil_temperature_deviation_celsius",
        "Filtered oil temperature over the engine's own level.",
        lambda e: e.mechanical_trends[TEMPERATURE],
    ),
    Gauge(
        "vibration_deviation",
        "Filtered fan vibration over the engine's own level, in the aircraft's units.",
        lambda e: e.mechanical_trends[FAN_VIBRATION],
    ),
    Gauge(
        "core_vibration_deviation",
        "Filtered core vibration over the engine's own level, in the aircraft's units.",
        lambda e: e.mechanical_trends[CORE_VIBRATION],
    ),
    Gauge("oil_consumption_quarts_per_hour", "Rolling oil consumption.", lambda e: e.oil_consumption_qt_h),
    Gauge("egt_margin_celsius", "EGT margin at full thrust on the corner day.", lambda e: e.egt_margin_c),
    Gauge("fuel_margin_ratio", "Remaining fuel flow allowance.", lambda e: e.fuel_margin_pct / 100),
    Gauge("health", "0 is unknown, 1 safe, 2 middle and 3 unsafe.", lambda e: e.health),
    Gauge("last_report_timestamp_seconds", "Timestamp of the latest report.", lambda e: e.last_report_s),
)
HELP_TEXTS = {gauge.name: gauge.help_text for gauge in GAUGES} | {
    "open_alerts": "Open monitor alerts of the engine or its aircraft.",
    "info": "The engine at this position.",
}


async def render_engine_metrics(monitors: Sequence[Monitor], max_aircraft: int) -> bytes:
    """Render the series of `monitors` for up to `max_aircraft`, giving priority to those with open alerts."""
    aircraft_count = sum(len(monitor.get_aircraft_names()) for monitor in monitors)
    texts = {name: [_render_header(f"engine_{name}", help_text)] for name, help_text in HELP_TEXTS.items()}
    unyielded_count = 0
    for monitor, names in _select_aircraft(
        monitors, max_aircraft, is_over_limit=aircraft_count > max_aircraft
    ):
        for start in range(0, len(names), AIRCRAFT_PER_CHUNK):
            if unyielded_count >= AIRCRAFT_PER_CHUNK:
                await asyncio.sleep(0)
                unyielded_count = 0
            chunk = names[start : start + AIRCRAFT_PER_CHUNK]
            for name, lines in _render_samples(monitor.get_engine_statuses(chunk)):
                texts[name].append("".join(lines).encode())
            unyielded_count += len(chunk)
    totals = (
        ("aircraft", "Aircraft in this worker's partitions.", aircraft_count),
        (
            "unexported_aircraft",
            "Aircraft over max_exported_aircraft, which have no series.",
            max(aircraft_count - max_aircraft, 0),
        ),
    )
    parts = [
        _render_header(name, help_text) + f"enginewatch_{name} {count}\n".encode()
        for name, help_text, count in totals
    ]
    return b"".join(parts + [part for text in texts.values() for part in text])


def _select_aircraft(
    monitors: Sequence[Monitor], remaining_count: int, is_over_limit: bool
) -> list[tuple[Monitor, list[str]]]:
    if not is_over_limit:
        return [(monitor, list(monitor.get_aircraft_names())) for monitor in monitors]
    selection: dict[Monitor, list[str]] = {monitor: [] for monitor in monitors}
    for has_alerts in (True, False):
        for monitor, names in selection.items():
            candidates = (
                name for name in monitor.get_aircraft_names() if monitor.has_open_alerts(name) == has_alerts
            )
            selected_names = list(islice(candidates, remaining_count))
            names += selected_names
            remaining_count -= len(selected_names)
    return list(selection.items())


def _render_samples(engines: Sequence[EngineStatus]) -> Iterator[tuple[str, list[str]]]:
    labelled = [
        (f'aircraft="{_escape_label(engine.aircraft)}",position="{engine.position}"', engine)
        for engine in engines
    ]
    for name, _, get_value in GAUGES:
        yield name, [
            f"enginewatch_engine_{name}{{{labels}}} {value:.12g}\n"
            for labels, engine in labelled
            if math.isfinite(value := get_value(engine))
        ]  # fmt: skip
    yield "open_alerts", [
        f'enginewatch_engine_open_alerts{{{labels},severity="{severity}"}} '
        f"{engine.open_severities.count(severity)}\n"
        for labels, engine in labelled
        for severity in ("critical", "warning")
    ]  # fmt: skip
    yield "info", [
        f'enginewatch_engine_info{{{labels},serial="{_escape_label(engine.installation.serial)}",'
        f'engine_type="{_escape_label(engine.installation.type)}"}} 1\n'
        for labels, engine in labelled
    ]  # fmt: skip


def _render_header(name: str, help_text: str) -> bytes:
    return f"# HELP enginewatch_{name} {help_text}\n# TYPE enginewatch_{name} gauge\n".encode()


def _escape_label(text: str | None) -> str:
    return (text or "").translate(ESCAPES)
