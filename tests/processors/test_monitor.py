"""Properties of the whole pipeline: determinism, score fields and capacity."""

import math
from functools import cache
from itertools import pairwise

import msgspec
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from enginewatch.processors.schema.messages import Frame, FrameEngine, Report
from tests.support.monitoring import (
    TURBINE,
    TYPE,
    WASH,
    create_monitor,
    encode_results,
    filter_warning_alerts,
    get_report_time,
    inject_shift,
    make_healthy_reports,
    restart_monitor,
    set_engine_fields,
)


@cache
def make_mixed_scenario():
    """Return interleaved messages of three aircraft with faults, washes, repeats and an engine change."""
    twin, quad = (
        make_healthy_reports(70, aircraft="X-TWIN"),
        make_healthy_reports(70, 4, seed=1, aircraft="X-QUAD"),
    )
    other = make_healthy_reports(70, seed=2, aircraft="X-OTHER", engine_type="XYZ-1")
    inject_shift(twin[20:], WASH, (1, 2))
    inject_shift(twin[40:], TURBINE, size=3, ramp=10)
    set_engine_fields(twin[60:], 1, serial="NEW")
    set_engine_fields(twin[30:32], 2, egt_c=930.0)
    inject_shift(quad[30:55], TURBINE, [3])
    set_engine_fields(quad[10:20], 4, n2_pct=None)
    inject_shift(other[35:], TURBINE, size=2)
    for report in twin[::3]:
        report.phase = "takeoff"
    twin.insert(63, twin.pop(57))
    twin.insert(25, twin[22])
    overheated_engines = [FrameEngine(1, "E1", TYPE, egt_c=[900.0, 960.0, 965.0, 900.0])]
    quad.insert(
        45, Frame(aircraft="X-QUAD", time=get_report_time(44.5), rate_hz=1, engines=overheated_engines)
    )
    return [message for messages in zip(twin, quad, [*other, other[0]], strict=True) for message in messages]


@cache
def encode_single_batch_result():
    return encode_results([create_monitor().step(make_mixed_scenario())])


def test_mixed_scenario_raises_each_expected_alert_kind():
    kinds = {msgspec.json.decode(alert)["kind"] for alert in encode_single_batch_result()["alerts"]}

    assert kinds >= {"wash", "shift", "exceedance", "engine_change", "sensor"}


@given(st.lists(st.integers(0, 213), max_size=25), st.booleans())
def test_output_is_independent_of_batch_boundaries_and_restarts(boundaries, restart_at_boundaries):
    monitor, results = create_monitor(), []
    for start, end in pairwise([0, *sorted(boundaries), None]):
        results.append(monitor.step(make_mixed_scenario()[start:end]))
        if restart_at_boundaries:
            monitor = restart_monitor(monitor)

    assert encode_results(results) == encode_single_batch_result()


def test_output_is_independent_of_other_aircraft():
    results_by_aircraft = [
        create_monitor().step([message for message in make_mixed_scenario() if message.aircraft == name])
        for name in ("X-QUAD", "X-TWIN", "X-OTHER")
    ]

    assert encode_results(results_by_aircraft) == encode_single_batch_result()


def test_repeated_messages_are_ignored():
    monitor = create_monitor()
    monitor.step(make_mixed_scenario())

    result = monitor.step(make_mixed_scenario())

    assert (result.scores, result.alerts, result.counts) == ([], [], {"repeat": len(make_mixed_scenario())})


def test_missing_egt_is_imputed_in_separate_field():
    reports = make_healthy_reports(30)
    measured_c, reports[-1].engines[0].egt_c = reports[-1].engines[0].egt_c, None

    missing, sister = create_monitor().step(reports).scores[-2:]

    assert missing.egt_c is None
    assert math.isnan(missing.egt_deviation_c)
    assert missing.egt_imputed_c == pytest.approx(measured_c, abs=8)
    assert math.isnan(sister.egt_imputed_c)


def test_deviation_is_reading_minus_baseline():
    for score in create_monitor().step(make_healthy_reports(20)).scores:
        assert score.egt_deviation_c == pytest.approx(score.egt_c - score.egt_baseline_c, abs=0.006)


def test_aircraft_beyond_max_aircraft_are_rejected_without_affecting_others():
    reports = [make_healthy_reports(1, aircraft=name)[0] for name in ("X-A", "X-B", "X-C")]

    result = create_monitor(max_aircraft=2).step(reports)

    assert [(failure.index, failure.code) for failure in result.failures] == [(2, "too_many_aircraft")]
    assert {score.aircraft for score in result.scores} == {"X-A", "X-B"}


READING_VALUES = (
    st.none() | st.floats(allow_nan=False, allow_infinity=False) | st.sampled_from([0.0, 50.0, 85.0, 600.0])
)


@given(
    st.lists(
        st.tuples(
            st.integers(0, 29),
            st.sampled_from(["n1_pct", "n2_pct", "egt_c", "fuel_flow_kg_h", "tat_c", "mach", "altitude_ft"]),
            READING_VALUES,
        ),
        max_size=12,
    )
)
@example([(0, "tat_c", None), (0, "n2_pct", 1e-116)])
def test_fault_is_detected_after_implausible_readings(corruptions):
    reports = make_healthy_reports(90)
    for index, name, value in corruptions:
        setattr(reports[index] if hasattr(Report, name) else reports[index].engines[0], name, value)
    inject_shift(reports[80:], TURBINE, size=2)

    result = create_monitor().step(reports)

    assert math.isfinite(result.scores[-2].egt_trend_c)
    assert any(
        alert.position == 1 and alert.time > get_report_time(80)
        for alert in filter_warning_alerts(result.alerts)
    )
