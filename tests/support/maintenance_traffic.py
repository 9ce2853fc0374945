"""Adds maintenance events and misdated reports to the fault test's traffic."""

import itertools
import json
import random
import time

from enginewatch.processors.ingest.validation import Intake
from enginewatch.processors.schema.outputs import INSPECTION_REQUIRED_KINDS
from tests.support.monitoring import create_monitor
from tests.support.traffic import make_report_line

WORK_KINDS = ("wash", "repair")
MISDATED_REPORT_NUMBER = -2000  # about 11 months before the first report


def add_maintenance_events(traffic, seed):
    """Yield the (aircraft, line) pairs of `traffic`, with events from `seed` for one in four aircraft.

    A local monitor provides the alert ids for the inspections. An event may be sent again much later.
    """
    rng, monitor, event_numbers = random.Random(seed), create_monitor(), itertools.count()
    open_alerts, sent_events = {}, []

    def process_line(aircraft, line):
        for alert in monitor.step(Intake().validate([line], time.time()).messages).alerts:
            if alert.kind in INSPECTION_REQUIRED_KINDS:
                open_alerts[aircraft] = alert if alert.state == "firing" else None
        return aircraft, line

    def process_event(aircraft, event_time, kind, **fields):
        event = {"maintenance": kind, "aircraft": aircraft, "time": event_time, **fields}
        sent_events.append((aircraft, json.dumps(event | {"id": f"event-{next(event_numbers)}"}).encode()))
        return process_line(*sent_events[-1])

    for aircraft, line in traffic:
        # Skip the lines of unselected aircraft, and truncated copies of reports.
        if int(aircraft.removeprefix("T-")) % 4 != 3 or not line.endswith(b"]}"):
            yield aircraft, line
            continue
        yield process_line(aircraft, line)
        event_time = json.loads(line)["time"]
        if (alert := open_alerts.get(aircraft)) and rng.random() < 0.3:
            fields = {"alert": alert.id, "count": alert.count, "peak": alert.peak}
            yield process_event(aircraft, event_time, "inspection", **fields)
        if rng.random() < 0.02:
            yield process_event(aircraft, event_time, rng.choice(WORK_KINDS), position=rng.choice((1, 2)))
        if sent_events and rng.random() < 0.02:
            yield process_line(*rng.choice(sent_events))
        if rng.random() < 0.005:
            yield process_line(aircraft, make_report_line(aircraft, MISDATED_REPORT_NUMBER))
