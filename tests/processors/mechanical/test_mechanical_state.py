"""Oil and vibration state across a migration and a clock correction, and on real reports."""

from datetime import timedelta
from pathlib import Path

import msgspec
import numpy as np

from enginewatch.agent.batch.history import read_history
from enginewatch.agent.config.settings import Settings
from enginewatch.processors.schema.messages import MaintenanceEvent
from enginewatch.processors.schema.outputs import get_kinds
from enginewatch.processors.state.layouts_1 import make_track_layout
from tests.support.mechanical import add_mechanical_readings, make_mechanical_reports, scale_readings
from tests.support.monitoring import compute_alerts, create_monitor, get_report_time, make_healthy_reports

FORMAT_1_PATH = Path(__file__).parents[2] / "fixtures/state-format-1.msgpack"


def test_format_1_levels_detect_fault_that_starts_at_upgrade():
    state = msgspec.msgpack.decode(FORMAT_1_PATH.read_bytes())
    track = np.frombuffer(bytearray(state[2][0]), make_track_layout(2))
    track["accessory_level"], track["accessory_variance"] = (50, 95, 0.6), (2, 8, 0.01)
    track["accessory_reports"], track["accessory_time_s"] = 50, get_report_time(59).timestamp()
    state[2][0] = track.view(np.uint8).tobytes()
    monitor, reports = create_monitor(), add_mechanical_readings(make_healthy_reports(70))[60:]
    monitor.restore("X-TEST", msgspec.msgpack.encode(state))
    scale_readings(reports, 2, oil_pressure_psi=0.85)  # within the tolerance of an engine that is first seen

    alerts = [alert for alert in monitor.step(reports).alerts if "oil" in get_kinds(alert)]

    assert [(alert.position, alert.time) for alert in alerts] == [(2, get_report_time(62))]


def test_trends_continue_after_clock_correction():
    reports = make_mechanical_reports(50)
    for report in reports[20:25]:
        report.time += timedelta(days=300)
    scale_readings(reports[30:], 1, vibration=4)
    correction = MaintenanceEvent(maintenance="clock_correction", aircraft="X-TEST", time=get_report_time(20))

    alerts = compute_alerts([*reports[:25], correction, *reports[25:]])

    assert [alert.time for alert in alerts if alert.kind == "vibration"] == [get_report_time(32)]


def test_real_reports_of_every_family_raise_no_oil_or_vibration_alert(shared):
    reports = read_history(sorted(shared.glob("acars/*.jsonl.gz")), Settings())

    result = create_monitor().step(sorted(reports, key=lambda report: report.time))

    assert sum(score.oil_pressure_deviation_pct is not None for score in result.scores) > 700
    assert [alert for alert in result.alerts if get_kinds(alert) & {"oil", "vibration"}] == []
