"""Saving and restoring state.

Run as a module, this writes the fixture of the current format. Never overwrite that of a released format.
"""

import copy
from pathlib import Path

import msgspec
import numpy as np
import pytest

from enginewatch.errors import UserError
from enginewatch.processors.flight.state import FLIGHT
from enginewatch.processors.state.codec import FORMAT_VERSION
from tests.support.flights import make_healthy_flight, slice_frame
from tests.support.monitoring import (
    TURBINE,
    TYPE,
    create_monitor,
    encode_results,
    filter_warning_alerts,
    get_report_time,
    inject_shift,
    load_built_in_bundles,
    make_healthy_reports,
)

FIXTURES = Path(__file__).parents[2] / "fixtures"
FAULT_SIZED_OFFSET = np.array([0.011, 0.02, -0.005, 0, 0, 0])  # in log reading
STATE_PATHS = sorted([*FIXTURES.glob("*.msgpack"), *FIXTURES.glob("released/state/*")])


def make_reports_with_fault_until(end_index):
    reports = make_healthy_reports(160)
    inject_shift(reports[40:end_index], TURBINE)
    return reports


def make_state_with_open_alert():
    monitor = create_monitor()
    monitor.step(make_reports_with_fault_until(120)[:60])
    return monitor.save(["X-TEST"])[0]


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_state_of_each_format_version_is_restored(version):
    monitor, reports = create_monitor(), make_reports_with_fault_until(120)
    monitor.restore("X-TEST", (FIXTURES / f"state-format-{version}.msgpack").read_bytes())
    assert monitor.has_open_alerts("X-TEST")

    *updates, resolved = filter_warning_alerts(monitor.step(reports[60:]).alerts)

    assert {alert.id for alert in updates} <= {resolved.id}
    assert (resolved.state, resolved.serial, resolved.causes[0].cause) == ("resolved", "E1", "turbine")
    assert get_report_time(120) < resolved.time < get_report_time(135)


def test_flight_in_progress_in_format_2_continues():
    flight, monitor, restored = make_healthy_flight(), create_monitor(), create_monitor()
    monitor.step([slice_frame(flight, 0, 1000)])
    _, aircraft, tracks, *rest = msgspec.msgpack.decode(monitor.save(["X-TEST"])[0])
    aircraft[9][0] = aircraft[9][0][: FLIGHT.fields["power"][1]]
    restored.restore("X-TEST", msgspec.msgpack.encode([2, aircraft, tracks[:3], *rest]))

    actual, expected = (each.step([slice_frame(flight, 1000, None)]) for each in (restored, monitor))

    assert encode_results([actual]) == encode_results([expected])
    assert actual.scores[0].snapshots


def test_state_of_newer_format_is_rejected():
    with pytest.raises(UserError, match="newer version"):
        create_monitor().restore("X-TEST", msgspec.msgpack.encode([FORMAT_VERSION + 1, {"anything": 1}]))


def test_truncated_state_is_rejected():
    with pytest.raises(UserError, match="X-TEST is damaged"):
        create_monitor().restore("X-TEST", make_state_with_open_alert()[:-9])


@pytest.mark.parametrize("path", STATE_PATHS, ids=lambda path: path.stem)
def test_truncated_record_is_rejected(path):
    state = msgspec.msgpack.decode(path.read_bytes())
    aircraft, tracks = state[1], state[2]
    records = [(state, 3), *((tracks, phase) for phase in range(3))]
    records += [(aircraft[9], index) for index in range(2) if aircraft[9]]
    for container, index in records:
        if original := container[index]:
            container[index] = original[: len(original) // 2]
            with pytest.raises(UserError, match="X-TEST"):
                create_monitor().restore("X-TEST", msgspec.msgpack.encode(state))
            container[index] = original


def test_state_restored_under_a_new_name_keeps_its_alert_ids():
    monitor, reports = create_monitor(), make_reports_with_fault_until(120)
    opened, *_ = filter_warning_alerts(monitor.step(reports[:60]).alerts)
    monitor.restore("X-NEW", monitor.save(["X-TEST"])[0])
    for report in reports:
        report.aircraft = "X-NEW"

    (resolved,) = filter_warning_alerts(monitor.step(reports[60:]).alerts)

    assert (resolved.id, resolved.aircraft, resolved.state) == (opened.id, "X-NEW", "resolved")


def test_restore_under_new_bundle_retains_open_alert_and_raises_no_other():
    new_bundle = copy.deepcopy(load_built_in_bundles()[TYPE])
    new_bundle.baselines["cruise"].arrays["coefficients"][0] += FAULT_SIZED_OFFSET
    monitor = create_monitor({TYPE: new_bundle})
    monitor.restore("X-TEST", make_state_with_open_alert())

    (resolved,) = filter_warning_alerts(monitor.step(make_reports_with_fault_until(120)[60:]).alerts)

    assert resolved.state == "resolved"
    assert get_report_time(120) < resolved.time < get_report_time(135)


if __name__ == "__main__":
    (FIXTURES / f"state-format-{FORMAT_VERSION}.msgpack").write_bytes(make_state_with_open_alert())
