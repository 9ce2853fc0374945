import math

import pytest

from enginewatch.processors.ingest.columns import build_report_columns
from enginewatch.processors.schema.channels import FUEL_FLOW
from tests.support.flights import simulate_flight
from tests.support.monitoring import create_monitor, filter_firing_alerts, make_healthy_reports

NO_FLOW_KG_H = 30.0


def list_flameout_times(no_flow_reading_kg_h):
    flight = simulate_flight("flameout")
    for engine in flight.engines:
        engine.fuel_flow_kg_h = [
            no_flow_reading_kg_h if flow is not None and flow < NO_FLOW_KG_H else flow
            for flow in engine.fuel_flow_kg_h
        ]
    return [alert.time for alert in filter_firing_alerts(create_monitor().step([flight]).alerts, "flameout")]


@pytest.mark.parametrize("reading_kg_h", [-5.0, -50.0])
def test_flameout_is_detected_when_meter_reads_below_zero(reading_kg_h):
    assert list_flameout_times(reading_kg_h) == list_flameout_times(0.0) != []


@pytest.mark.parametrize(("reading_kg_h", "expected_kg_h"), [(-5.0, 0.0), (-50.0, 0.0), (-51.0, math.nan)])
def test_report_with_slightly_negative_fuel_flow_has_no_flow(reading_kg_h, expected_kg_h):
    (report,) = make_healthy_reports(1)
    report.engines[0].fuel_flow_kg_h = reading_kg_h

    row = build_report_columns([report]).rows[0]

    assert row["readings"][FUEL_FLOW] == pytest.approx(expected_kg_h, nan_ok=True)
    assert row["has_implausible_reading"] == math.isnan(expected_kg_h)
