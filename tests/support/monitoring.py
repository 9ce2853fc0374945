"""Synthetic cruise reports that follow the built-in baseline, and helpers to run them through a monitor."""

import re
from datetime import UTC, datetime, timedelta
from functools import cache
from operator import attrgetter
from string import Formatter

import msgspec
import numpy as np

from enginewatch.agent.wiring import load_active_bundles
from enginewatch.models.baseline import physical
from enginewatch.models.physics.gas_path import IS_TEMPERATURE, TRENDED_NAMES
from enginewatch.processors.alerts.templates import RULES
from enginewatch.processors.monitor import Monitor
from enginewatch.processors.registry import ModelRegistry
from enginewatch.processors.schema.messages import Engine, Report
from enginewatch.processors.schema.settings import MonitorSettings

TYPE = "CFM56-5B"
START = datetime(2025, 3, 1, 6, tzinfo=UTC)
REPORT_INTERVAL_H = 8
# Each fault signature is the change in EGT (°C), fuel flow (%), N2 (%), T25 (°C), T3 (°C) and PS3 (%).
TURBINE = (10, 1.1, -0.5, 1.7, -2.9, -1.1)  # the high-pressure turbine
COMPRESSOR = (10, 1.1, 0.03, 1.9, 5.4, 0.1)  # the high-pressure compressor
BLEED_LEAK = (10, 0.95, 0.3, -1.3, -0.4, -0.75)
WASH = (-8, -0.8, -0.15, -1.0, -4.0, 0.05)
WEAR = (10, 1.0, -0.06, 1.6, 2.6, -0.3)


@cache
def load_built_in_bundles():
    """Return the built-in bundles by engine type. The result is cached, so callers must not modify it."""
    return load_active_bundles(None)


def create_monitor(bundles=None, fleet=None, **settings):
    """Return a monitor with `bundles` (default: the built-in ones), `fleet` and the [monitor] `settings`."""
    bundles = load_built_in_bundles() if bundles is None else bundles
    return Monitor(ModelRegistry(bundles, msgspec.convert(settings, MonitorSettings)), fleet)


def get_report_time(index):
    """Return the time of the synthetic cruise report at `index`."""
    return START + timedelta(hours=REPORT_INTERVAL_H * index)


def make_healthy_reports(
    count, engine_count=2, seed=0, aircraft="X-TEST", engine_type=TYPE, noise_scale=1.0, channel_count=3
):
    """Return `count` fault-free cruise reports. `noise_scale` 1 is slightly below real noise."""
    random = np.random.default_rng(seed)
    inputs = random.uniform((81, -28, 30_000, 0.74), (86, -12, 35_000, 0.79), (count, 4)).round(3)
    cruise_baseline = load_built_in_bundles()[TYPE].baselines["cruise"]
    baseline = np.exp(cruise_baseline.predict(inputs, physical.compute_conditions(inputs)))[:, :channel_count]
    own_sd_pct, common_sd_pct, offset_sd_pct = np.array(
        [
            (0.15, 0.13, 0.03, 0.04, 0.04, 0.08),
            (0.2, 0.3, 0.05, 0.08, 0.08, 0.2),
            (0.5, 0.5, 0.2, 0.4, 0.4, 0.5),
        ]
    )[:, :channel_count]
    noise_pct = random.normal(0, own_sd_pct, (count, engine_count, channel_count))
    noise_pct += random.normal(0, common_sd_pct, (count, 1, channel_count))
    offsets_pct = random.normal(0, offset_sd_pct, (engine_count, channel_count))
    readings = baseline[:, None] * (1 + (noise_scale * noise_pct + offsets_pct) / 100)
    readings -= 273.15 * IS_TEMPERATURE[:channel_count]
    return [
        Report(
            aircraft=aircraft,
            time=get_report_time(index),
            phase="cruise",
            tat_c=tat_c,
            altitude_ft=altitude_ft,
            mach=mach,
            engines=[
                Engine(
                    position,
                    f"E{position}",
                    engine_type,
                    n1_pct=n1_pct,
                    **dict(zip(TRENDED_NAMES, values, strict=False)),
                )
                for position, values in enumerate(readings[index].tolist(), 1)
            ],
        )
        for index, (n1_pct, tat_c, altitude_ft, mach) in enumerate(inputs.tolist())
    ]


def inject_shift(reports, signature, positions=(1,), size=1.0, ramp=1):
    """Add `size` × `signature` to the engines at `positions`, in place, linearly over `ramp` reports."""
    for index, report in enumerate(reports):
        for position in positions:
            engine = report.engines[position - 1]
            for name, is_temperature, value in zip(TRENDED_NAMES, IS_TEMPERATURE, signature, strict=False):
                change, reading = size * min((index + 1) / ramp, 1) * value, getattr(engine, name)
                if reading is not None:
                    setattr(
                        engine, name, reading + change if is_temperature else reading * (1 + change / 100)
                    )


def set_engine_fields(reports, position, **fields):
    """Set `fields` on the engine at `position` in each of `reports`."""
    for report in reports:
        for name, value in fields.items():
            setattr(report.engines[position - 1], name, value)


def filter_warning_alerts(alerts):
    """Return the `alerts` whose severity is warning or critical."""
    return [alert for alert in alerts if alert.severity != "info"]


def filter_firing_alerts(alerts, kind=None):
    """Return the `alerts` whose state is firing, filtered by `kind` if it is not None."""
    return [alert for alert in alerts if alert.state == "firing" and kind in (None, alert.kind)]


def encode_results(results):
    """Return the scores and alerts of all batch `results` as JSON lines, stably sorted by aircraft."""
    lines_by_output = {
        "scores": [score for result in results for score in result.scores],
        "alerts": [alert for result in results for alert in result.alerts],
    }
    return {
        output: [msgspec.json.encode(line) for line in sorted(lines, key=attrgetter("aircraft"))]
        for output, lines in lines_by_output.items()
    }


def restart_monitor(monitor):
    """Return a new monitor that has the registry of `monitor` and has restored its saved state."""
    restarted, names = Monitor(monitor.registry), list(monitor.get_aircraft_names())
    # Restoring in reverse order assigns each aircraft a different table slot.
    for name, state in reversed(list(zip(names, monitor.save(names), strict=True))):
        restarted.restore(name, state)
    return restarted


def compute_alerts(messages, **options):
    """Return the alerts that `create_monitor(**options)` produces for `messages`."""
    return create_monitor(**options).step(messages).alerts


def list_open_alerts(alerts):
    """Return the position (0: the aircraft), kind, severity and cause of the `alerts` that are left open."""
    last_by_id = {alert.id: alert for alert in alerts}
    return sorted(
        (alert.position or 0, alert.kind, alert.severity, alert.causes[0].cause)
        for alert in filter_firing_alerts(last_by_id.values())
    )


def extract_numbers(text):
    """Return the unsigned numbers in `text`, except the digits of names such as N1."""
    return [float(number) for number in re.findall(r"(?<![\w.])\d+(?:\.\d+)?", text)]


def is_rendered_from(alert, event_type):
    """Return whether the summary of `alert` matches the template of `event_type`, whatever its wording."""
    literals = [literal for literal, *_ in Formatter().parse(RULES[event_type].summary)]
    return re.match(".*".join(map(re.escape, literals)), alert.summary) is not None


def run_batches_with_restarts(messages, batch_size):
    """Return the result of each batch of `batch_size` `messages`, restarting the monitor between batches."""
    monitor, results = create_monitor(), []
    for start in range(0, len(messages), batch_size):
        results.append(monitor.step(messages[start : start + batch_size]))
        monitor = restart_monitor(monitor)
    return results
