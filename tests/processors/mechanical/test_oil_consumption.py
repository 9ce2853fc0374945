"""Oil consumption from quantity readings and from uplifts."""

from datetime import timedelta

import numpy as np
import pytest

from enginewatch.processors.schema.events import EventType
from enginewatch.processors.schema.messages import Engine, MaintenanceEvent, Report
from tests.support.flights import simulate_flight
from tests.support.monitoring import (
    START,
    create_monitor,
    encode_results,
    filter_firing_alerts,
    filter_warning_alerts,
    is_rendered_from,
    run_batches_with_restarts,
)

FLIGHT_H, FULL_QT = 6.0, 20.0
LIMITED = {"types": {"XYZ": {"limits": {"oil_consumption_qt_h": 0.6}}}}


def make_report(time_h, phase="cruise", serial="E1", **readings):
    time = START + timedelta(hours=time_h)
    return Report(aircraft="X-TEST", time=time, phase=phase, engines=[Engine(1, serial, "XYZ-1", **readings)])


def make_uplift(day, quantity_qt, **fields):
    return MaintenanceEvent(
        maintenance="oil_uplift", aircraft="X-TEST", time=START + timedelta(days=day, hours=12),
        quantity_qt=quantity_qt, **{"position": 1, "flight_hours": FLIGHT_H} | fields,
    )  # fmt: skip


def make_quantity_reports(rates_qt_h, has_counter=True, seed=0):
    """Return a cruise report a day, with a noisy gauge. The tank is refilled unrecorded when half empty."""
    random, quantity_qt, reports = np.random.default_rng(seed), FULL_QT, []
    for day, rate_qt_h in enumerate(rates_qt_h):
        quantity_qt = (FULL_QT if quantity_qt < FULL_QT / 2 else quantity_qt) - rate_qt_h * FLIGHT_H
        reading_qt = round(2 * random.normal(quantity_qt, 0.25)) / 2
        reports.append(
            make_report(24 * day, oil_quantity_qt=reading_qt, hours=FLIGHT_H * day if has_counter else None)
        )
    return reports


def run_monitor(messages, **settings):
    """Return the last score and the warning lines of `messages`."""
    result = create_monitor(**settings).step(messages)
    return result.scores[-1] if result.scores else None, filter_warning_alerts(result.alerts)


@pytest.mark.parametrize("has_counter", [True, False])
@pytest.mark.parametrize("rate_qt_h", [0.03, 0.2, 0.45])
def test_steady_consumption_raises_no_alert(rate_qt_h, has_counter):
    score, alerts = run_monitor(make_quantity_reports([rate_qt_h] * 500, has_counter), **LIMITED)

    assert alerts == []
    assert score.oil_consumption_qt_h == (pytest.approx(rate_qt_h, abs=0.05) if has_counter else None)


@pytest.mark.parametrize("has_counter", [True, False])
def test_loss_in_one_flight_alerts_at_once_and_then_resolves(has_counter):
    reports = make_quantity_reports([0.1] * 25 + [0.9] + [0.1] * 20, has_counter)

    _, (opened, resolved) = run_monitor(reports)

    assert (opened.kind, opened.position, opened.time) == ("oil", 1, reports[25].time)
    assert is_rendered_from(opened, EventType.OIL_CONSUMPTION_SPIKED)
    assert resolved.state == "resolved"


def test_gradual_rise_raises_rolling_alert():
    rates_qt_h = np.linspace(0.15, 0.45, 300)

    _, (opened, *_) = run_monitor(make_quantity_reports(rates_qt_h))

    assert is_rendered_from(opened, EventType.OIL_CONSUMPTION_HIGH)
    assert 0.24 < rates_qt_h[(opened.time - START).days] < 0.36


def test_rolling_rate_over_limit_alerts_without_any_change():
    messages = [make_report(0), *(make_uplift(day, 4.0) for day in range(6))]

    assert run_monitor(messages)[1] == []
    assert [alert.time for alert in run_monitor(messages, **LIMITED)[1]] == [messages[3].time]


def test_uplift_by_serial_gives_rate_in_scores():
    uplifts = [
        make_uplift(day, quantity_qt, position=None, serial="E1") for day, quantity_qt in enumerate((1, 2))
    ]

    score, _ = run_monitor([make_report(0), *uplifts, make_report(48)])

    assert (score.oil_consumption_qt_h, score.oil_consumption_latest_qt_h) == (0.25, 0.333)


def test_uplifts_without_flight_hours_use_times_of_takeoff_and_landing_reports():
    messages = []
    for day in range(4):
        messages += [
            make_report(24 * day + h, phase) for h, phase in ((0, "takeoff"), (1, "cruise"), (5, "ground"))
        ]
        messages.append(make_uplift(day, 1.5, flight_hours=None))

    assert run_monitor([*messages, make_report(96)])[0].oil_consumption_qt_h == 0.3


def test_hourly_reports_of_one_flight_give_rate_and_show_leak():
    reports = [make_report(h, oil_quantity_qt=FULL_QT - 0.25 * h - 3 * (h == 9)) for h in range(10)]

    assert run_monitor(reports[:-1])[0].oil_consumption_qt_h == 0.25
    assert [alert.time for alert in run_monitor(reports)[1]] == [reports[9].time]


def test_level_that_depends_on_phase_is_not_consumption():
    reports = [
        make_report(24 * day + h, phase, oil_quantity_qt=FULL_QT - 0.5 * day - drop_qt)
        for day in range(12)
        for h, phase, drop_qt in ((0, "takeoff", 4), (2, "cruise", 3), (5, "ground", 0))
    ]

    score, alerts = run_monitor(reports, **LIMITED)

    assert (score.oil_consumption_qt_h, alerts) == (0.1, [])


def test_recorded_flights_give_rate_per_airborne_hour():
    frames = [simulate_flight(flight=flight, cruise_s=3600) for flight in range(5)]
    for flight, frame in enumerate(frames):
        frame.engines[0].oil_quantity_qt = [FULL_QT - 0.5 * flight] * len(frame.mach)
    airborne_h = np.mean([np.sum(np.array(frame.mach) > 0.2) for frame in frames]) / 3600

    scores = create_monitor().step(frames).scores

    assert scores[-2].snapshots[0].oil_consumption_qt_h == pytest.approx(0.5 / airborne_h, rel=0.08)


def test_voiding_mistyped_uplift_resolves_its_alert():
    uplifts = [make_uplift(day, 1.0) for day in range(8)]
    void = MaintenanceEvent(
        maintenance="void", aircraft="X-TEST", time=START + timedelta(days=9), voids="typo"
    )
    messages = [
        make_report(0),
        *uplifts,
        make_uplift(8, 10.0, id="typo"),
        void,
        make_uplift(8, 1.0),
        make_report(240),
    ]

    score, alerts = run_monitor(messages)

    assert [alert.state for alert in alerts] == ["firing", "resolved"]
    assert score.oil_consumption_qt_h == 0.167
    assert encode_results(run_batches_with_restarts(messages, 1)) == encode_results(
        [create_monitor().step(messages)]
    )


def test_new_engine_does_not_inherit_consumption():
    messages = [make_report(0), *(make_uplift(day, 0.5) for day in range(8)), make_report(200, serial="NEW")]

    assert run_monitor(messages)[0].oil_consumption_qt_h is None
    assert filter_firing_alerts(run_monitor([*messages, make_uplift(9, 3.0)])[1]) == []


def test_quantity_that_stops_raises_sensor_alert_until_it_resumes():
    reports = make_quantity_reports([0.05] * 30)
    for report in reports[15:25]:
        report.engines[0].oil_quantity_qt = None

    _, (opened, resolved) = run_monitor(reports)

    assert (opened.kind, opened.time, resolved.time) == ("sensor", reports[22].time, reports[25].time)


def test_uplift_needs_quantity():
    with pytest.raises(ValueError, match="quantity_qt"):
        make_uplift(0, None)
