"""Builders of synthetic monitor output."""

from collections import Counter
from datetime import UTC, datetime, timedelta
from itertools import batched

import msgspec
import numpy as np

from enginewatch.agent.report.alert_log import AlertLog
from enginewatch.agent.report.fleet_report import FleetReport, ReportCollector
from enginewatch.processors.results import BatchResult
from enginewatch.processors.schema.outputs import HEALTH_CLASSES, PHASES, TREND_POINT, Alert, Cause

START_TIME = datetime(2026, 1, 1, tzinfo=UTC)


def make_points(
    deviations_c, *, aircraft=0, position=1, phase="cruise", health="unknown", first_day=0, margin_c=np.nan
):
    """Return one trend point for each EGT deviation in `deviations_c`, daily from `first_day`."""
    batch = np.zeros(len(deviations_c), TREND_POINT)
    batch["aircraft"], batch["position"] = aircraft, position
    batch["egt_margin_c"] = margin_c
    batch["phase"], batch["health"] = PHASES.index(phase), HEALTH_CLASSES.index(health)
    batch["time_s"] = START_TIME.timestamp() + 86_400.0 * (first_day + np.arange(len(deviations_c)))
    batch["deviation"] = batch["trend"] = np.outer(deviations_c, [1, 0.1, -0.05])
    return batch


def make_alert(id="a", aircraft="F-ONE", position=1, day=0, **overrides):
    """Return a firing turbine warning dated `day` days after `START_TIME`, with `overrides` applied."""
    fields = {
        "serial": "697001",
        "time": START_TIME + timedelta(days=day),
        "kind": "shift",
        "severity": "warning",
        "state": "firing",
        "causes": (Cause("turbine", 0.8), Cause("egt_probe", 0.2)),
        "summary": "EGT is up 11 °C.",
        "advice": "Borescope the turbine.",
    }
    return Alert(id=id, aircraft=aircraft, position=position, **fields | overrides)


def make_result(*batches, aircraft=("F-ONE",), alerts=()):
    """Return a batch result with `alerts`, and the trend points of `batches`, which index `aircraft`."""
    trend_points = np.concatenate([np.zeros(0, TREND_POINT), *batches], dtype=TREND_POINT)
    result = BatchResult(list(aircraft), [], list(alerts), [], Counter(), trend_points)
    result.alert_indexes = np.zeros(len(result.alerts), np.intp)
    return result


def collect_report(results):
    """Return the report of the batch `results`."""
    collector, alert_log = ReportCollector(), AlertLog()
    for result in results:
        collector.add_result(result)
        alert_log.add_lines(result.alerts)
    return FleetReport([collector.finish()], alert_log)


def make_report(*batches, **options):
    """Return a report of `make_result(*batches, **options)`."""
    return collect_report([make_result(*batches, **options)])


def replay_messages(monitor, messages, output_directory, batch_size=100):
    """Write the outputs of `monitor` for `messages` to `output_directory`. Return the report and its page."""
    encode_lines = msgspec.json.Encoder().encode_lines
    results = [monitor.step(batch) for batch in batched(messages, batch_size, strict=False)]
    report = collect_report(results)
    for name in ("scores", "alerts"):
        lines = b"".join(encode_lines(getattr(result, name)) for result in results)
        (output_directory / f"{name}.jsonl").write_bytes(lines)
    report.write_html(output_directory / "report.html", output_directory / "scores.jsonl", {}, {})
    return report, (output_directory / "report.html").read_text(encoding="utf-8")
