"""The `void` event, which withdraws recorded work from the monitor."""

from datetime import timedelta

import msgspec
import pytest

from enginewatch.processors.schema.messages import MaintenanceEvent, drop_voided_events
from tests.support.monitoring import create_monitor, get_report_time
from tests.support.takeoffs import make_takeoff_reports


def make_event(kind, **fields):
    return MaintenanceEvent(maintenance=kind, aircraft="X-TEST", time=get_report_time(200), **fields)


def compute_final_margin_c(*events):
    """Return the margin after `events` and a fall of 14 °C in EGT, which counts only after recorded work."""
    reports = make_takeoff_reports([[30, 60]] * 80)
    for report in reports:
        report.engines[0].fuel_flow_kg_h = report.engines[0].n2_pct = None
        report.engines[1:] = []
    for report in reports[40:]:
        report.time += timedelta(days=400)
        report.engines[0].egt_c -= 14
    return create_monitor().step([*reports[:40], *events, *reports[40:]]).scores[-1].egt_margin_c


def test_voided_repair_earns_no_margin():
    repair = make_event("repair", id="WO-1")

    unrecorded_c, voided_c, recorded_c = (
        compute_final_margin_c(*events)
        for events in (
            [],
            [repair, make_event("void", voids="WO-1")],
            [repair, make_event("void", voids="WO-2")],
        )
    )

    assert voided_c == unrecorded_c < recorded_c - 5


def test_drop_voided_events_keeps_other_events():
    events = [make_event("wash", id="a"), make_event("wash"), make_event("void", voids="a")]

    assert drop_voided_events(events) == events[1:2]


def test_void_requires_event_id():
    with pytest.raises(msgspec.ValidationError, match="`voids`"):
        msgspec.convert(
            {"maintenance": "void", "aircraft": "X", "time": get_report_time(0)}, MaintenanceEvent
        )
