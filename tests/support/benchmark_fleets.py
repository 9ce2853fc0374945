"""Trains on and replays the benchmark fleets, for tests that assert their metrics and for a benchmark."""

import csv
import gzip
import runpy
from datetime import datetime, timedelta

import msgspec

from enginewatch.processors.schema.messages import Report
from enginewatch.processors.training.bundles import train_bundle
from enginewatch.processors.training.datasets import build_histories
from tests.support.monitoring import create_monitor, filter_firing_alerts, filter_warning_alerts

BATCH_REPORT_COUNT = 4096
# Constants were tuned on the aircraft with even numbers.
PARITIES = {"tuning": (0,), "held out": (1,), "all": (0, 1)}
PHM_RECOGNITION_TIME = timedelta(days=10)  # ten reported flights


def read_reports(path, channel_count=6):
    """Return the reports in `path`, with only EGT, fuel flow and N2 if `channel_count` is 3."""
    reports = msgspec.json.Decoder(Report).decode_lines(gzip.decompress(path.read_bytes()))
    for engine in (engine for report in reports for engine in report.engines if channel_count == 3):
        engine.t25_c = engine.t3_c = engine.ps3_psi = None
    return reports


def compute_trained_alerts(history, reports):
    """Return the alerts for `reports`, with bundles trained on `history`."""
    histories = build_histories(history).by_type
    monitor = create_monitor(
        {name: train_bundle(name, phases, "physical") for name, phases in histories.items()}
    )
    return replay_reports(monitor, reports)


def replay_reports(monitor, reports):
    """Return the alerts of `monitor` for `reports`."""
    starts = range(0, len(reports), BATCH_REPORT_COUNT)
    return [
        alert
        for start in starts
        for alert in monitor.step(reports[start : start + BATCH_REPORT_COUNT]).alerts
    ]


def compute_alert_lines(directory, channel_count=6, keep=lambda aircraft: True):
    """Return the alerts of the fleet in `directory` as decoded JSON, for the aircraft that `keep` accepts."""
    history, reports = (
        read_reports(directory / f"{name}.jsonl.gz", channel_count) for name in ("history", "fleet")
    )
    alerts = compute_trained_alerts(history, [report for report in reports if keep(report.aircraft)])
    return msgspec.json.decode(msgspec.json.encode(alerts))


def compute_untrained_alert_lines(directory, channel_count, keep):
    """Return what `compute_alert_lines` does, but with the fleet's type renamed to one that has no bundle."""
    reports = [r for r in read_reports(directory / "fleet.jsonl.gz", channel_count) if keep(r.aircraft)]
    for engine in (engine for report in reports for engine in report.engines):
        engine.type = "XYZ-1"
    return msgspec.json.decode(msgspec.json.encode(replay_reports(create_monitor(), reports)))


def score_gas_path(shared, channel_count, parts, compute_lines=compute_alert_lines):
    """Return the metrics of the gas-path benchmark for each of `parts`, which are keys of `PARITIES`."""
    directory = shared / "gas_path"
    score_alerts = runpy.run_path(str(directory / "score.py"))["score_alerts"]
    scorer = score_alerts.__globals__
    times, events = scorer["read_report_times"](directory), scorer["read_events"](directory)

    def select_aircraft(*names):
        return {aircraft for aircraft in times for name in names if int(aircraft[-1]) % 2 in PARITIES[name]}

    lines, metrics = compute_lines(directory, channel_count, select_aircraft(*parts).__contains__), {}
    for part in parts:
        selected = select_aircraft(part)
        scorer["read_report_times"] = lambda _, selected=selected: {name: times[name] for name in selected}
        scorer["read_events"] = lambda _, selected=selected: [e for e in events if e["aircraft"] in selected]
        metrics[part] = score_alerts([line for line in lines if line["aircraft"] in selected], directory)
    return metrics


def score_trial(shared):
    """Return the metrics of the three-channel trial."""
    trial = runpy.run_path(str(shared / "trial/score.py"))["Trial"](shared / "trial")
    return trial.score(compute_alert_lines(shared / "trial"))


def score_phm(shared, trained_on, replayed):
    """Return the counts of events and alerts of the aircraft `replayed`, after training on `trained_on`."""
    reports = read_reports(shared / "phm2025/reports.jsonl.gz")
    history, reports = ([r for r in reports if r.aircraft == name] for name in (trained_on, replayed))
    alerts = compute_trained_alerts(history, reports)
    with (shared / "phm2025/events.csv").open() as file:
        events = [row for row in csv.DictReader(file) if row["aircraft"] == replayed]
    counts = {"reports": len(reports), "warnings": len({alert.id for alert in filter_warning_alerts(alerts)})}
    for kind in ("wash", "shop_visit"):
        starts = [datetime.fromisoformat(row["start"]) for row in events if row["event"].endswith(kind)]
        times = [alert.time for alert in filter_firing_alerts(alerts, kind)]
        matches = [(s, t) for s in starts for t in times if s <= t < s + PHM_RECOGNITION_TIME]
        counts |= {
            kind: len(starts),
            f"{kind}_recognised": len({start for start, _ in matches}),
            f"{kind}_invented": len(times) - len({time for _, time in matches}),
        }
    return counts
