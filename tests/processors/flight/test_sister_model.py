"""The learned comparison of sister engines, within a flight and across flights."""

from datetime import timedelta

import msgspec
import numpy as np
import pytest

from enginewatch.models.bundle import Bundle
from enginewatch.processors.schema.messages import MaintenanceEvent
from enginewatch.processors.schema.outputs import PHASES
from tests.support.flights import (
    CRUISE_INDEX,
    make_healthy_flight,
    slice_frame,
    train_flight_bundles,
    transform_samples,
)
from tests.support.monitoring import (
    TYPE,
    create_monitor,
    filter_firing_alerts,
    filter_warning_alerts,
    restart_monitor,
)


def make_flight(number, engine_count=2):
    """Return a flight of an unknown type, so that no baseline takes part."""
    return make_healthy_flight(flight=number, engines=engine_count, engine_type=None)


def add_shift(flight, position, egt_c, fuel_flow_pct=0.0, start=0, end=None):
    transform_samples(flight, position, "egt_c", start, end, lambda value: value + egt_c * (value > 300))
    transform_samples(flight, position, "fuel_flow_kg_h", start, end, lambda v: v * (1 + fuel_flow_pct / 100))
    return flight


def list_warnings(monitor, messages):
    return filter_warning_alerts(filter_firing_alerts(monitor.step(messages).alerts))


def summarize_alerts(alerts):
    return list({alert.id: (alert.kind, alert.position) for alert in alerts}.values())


@pytest.fixture(scope="module")
def experienced_monitor():
    monitor = create_monitor()
    assert list_warnings(monitor, [make_flight(number) for number in range(8)]) == []
    return monitor


@pytest.fixture
def monitor(experienced_monitor):
    """A monitor restored from the saved state of a twin after flights 0 to 7."""
    return restart_monitor(experienced_monitor)


def test_change_between_flights_alerts_in_next_climb(monitor):
    flight = add_shift(make_flight(8), 2, 25)

    (alert,) = list_warnings(monitor, [slice_frame(flight, 0, 1000)])

    assert (alert.kind, alert.position) == ("shift", 2)


def test_lasting_change_is_one_alert_until_repaired(monitor):
    flights = [add_shift(make_flight(number), 1, 25) for number in range(8, 16)]

    lasting = monitor.step(flights).alerts
    repaired = monitor.step([make_flight(number) for number in range(16, 30)]).alerts

    assert summarize_alerts(lasting) == [("shift", 1)]
    assert {alert.state for alert in lasting} == {"firing"}
    assert [alert.id for alert in filter_warning_alerts(repaired) if alert.state == "resolved"] == [
        lasting[0].id
    ]


@pytest.mark.parametrize("position", [1, 2])
def test_small_lasting_change_alerts_within_ten_flights(monitor, position):
    flights = [add_shift(make_flight(number), position, 8, 1) for number in range(8, 18)]

    assert summarize_alerts(list_warnings(monitor, flights)) == [("shift", position)]


def test_step_in_flight_is_reported_on_alert_that_is_already_open(monitor):
    opened, *_ = list_warnings(monitor, [add_shift(make_flight(number), 1, 8, 1) for number in range(8, 18)])
    flight = add_shift(add_shift(make_flight(18), 1, 8, 1), 1, 20, start=CRUISE_INDEX)

    updates = list_warnings(monitor, [slice_frame(flight, 0, CRUISE_INDEX + 30)])

    assert updates[-1].id == opened.id
    assert updates[-1].time > flight.time + timedelta(seconds=CRUISE_INDEX)


def test_wash_of_one_twin_is_not_blamed_on_its_sister(monitor):
    monitor.step([add_shift(make_flight(number), 1, -14, -1.4) for number in range(8, 18)])

    open_alerts = monitor.store.entries["X-TEST"].state.alerts.values()

    assert {source for alert in open_alerts for source in alert.sources} <= set(PHASES)  # the trend's sources


def test_recorded_probe_change_accepts_new_level(monitor):
    flight = add_shift(make_flight(8), 1, 25)
    work = MaintenanceEvent(
        maintenance="probe_change",
        aircraft=flight.aircraft,
        time=flight.time - timedelta(hours=1),
        position=1,
    )

    assert list_warnings(monitor, [work, flight]) == []


def test_slow_egt_fall_on_twin_alerts_its_engine(monitor):
    flight = make_flight(8)
    fall_c = 30 * np.clip((np.arange(len(flight.mach)) - CRUISE_INDEX) / 300, 0, 1)
    flight.engines[0].egt_c = (np.array(flight.engines[0].egt_c, float) - fall_c).tolist()

    alerts = list_warnings(monitor, [slice_frame(flight, 0, CRUISE_INDEX + 400)])

    assert summarize_alerts(alerts) == [("shift", 1)]
    assert alerts[0].causes[0].cause == "egt_probe"


def test_change_of_all_engines_alerts_aircraft(monitor):
    flight = make_flight(8)
    for position in (1, 2):
        add_shift(flight, position, 50, start=CRUISE_INDEX)

    assert summarize_alerts(list_warnings(monitor, [slice_frame(flight, 0, CRUISE_INDEX + 120)])) == [
        ("shift", None)
    ]


@pytest.mark.parametrize(("is_lasting", "expected"), [(False, []), (True, [("shift", 1)])])
def test_rise_near_idle_is_judged_in_next_steady_segment(monitor, is_lasting, expected):
    flight = make_flight(8)
    n1_pct = np.array(flight.engines[0].n1_pct, float)
    start = CRUISE_INDEX + int(np.argmax((n1_pct[CRUISE_INDEX:] < 45) & (n1_pct[CRUISE_INDEX:] > 20)))
    add_shift(flight, 1, 22, start=start, end=None if is_lasting else start + 200)

    assert list_warnings(monitor, [slice_frame(flight, 0, start + 200)]) == []
    rest = [slice_frame(flight, start + 200, len(n1_pct)), add_shift(make_flight(9), 1, 22 * is_lasting)]
    assert summarize_alerts(list_warnings(monitor, rest)) == expected


@pytest.mark.parametrize(("is_valve_closed", "expected"), [(True, []), (False, [("shift", 1)])])
def test_recorded_valve_decides_whether_rise_is_bleed(is_valve_closed, expected):
    flight = slice_frame(add_shift(make_flight(0), 1, 28, 3.5, start=CRUISE_INDEX), 0, CRUISE_INDEX + 60)
    flight.engines[0].bleed_valve_open = True
    flight.engines[1].bleed_valve_open = [True] * CRUISE_INDEX + [not is_valve_closed] * 60

    assert summarize_alerts(list_warnings(create_monitor(), [flight])) == expected


def test_bleed_leak_alerts_when_it_lasts(monitor):
    flight = add_shift(make_flight(8), 1, 20, 3.2, start=CRUISE_INDEX - 300)

    assert list_warnings(monitor, [slice_frame(flight, 0, CRUISE_INDEX)]) == []
    assert summarize_alerts(list_warnings(monitor, [slice_frame(flight, CRUISE_INDEX, 9999)])) == [
        ("shift", 1)
    ]


@pytest.mark.parametrize(("rate", "expected_count"), [(0.001, 0), (1, 1)])
def test_threshold_follows_false_alert_rate(rate, expected_count):
    flight = add_shift(make_flight(0), 1, 19, start=CRUISE_INDEX, end=CRUISE_INDEX + 100)

    assert len(list_warnings(create_monitor(false_alerts_per_1000=rate), [flight])) == expected_count


def test_trained_prior_reaches_new_aircraft():
    bundles = train_flight_bundles([make_healthy_flight(flight=number) for number in range(4)])
    bundle = bundles[TYPE]
    prior = msgspec.json.decode(
        msgspec.json.encode(Bundle(1, TYPE, "", {}, flight=bundle.flight)), type=Bundle
    )
    scatter_c = prior.flight.sister_prior.scatter_sd["egt_c"]
    flight = add_shift(make_healthy_flight(aircraft=1), 1, 19, start=CRUISE_INDEX, end=CRUISE_INDEX + 100)
    assert len(list_warnings(create_monitor(bundles), [flight])) == 1

    bundle.flight.sister_prior.scatter_sd["egt_c"] = [10 * sd for sd in scatter_c]

    assert list_warnings(create_monitor(bundles), [flight]) == []


def test_flight_summary_has_extremes_of_flight():
    flight = make_flight(0)
    engine = flight.engines[0]
    engine.vibration[CRUISE_INDEX : CRUISE_INDEX + 3] = [1.4] * 3
    engine.oil_pressure_psi[CRUISE_INDEX : CRUISE_INDEX + 3] = [12.0] * 3

    (summary,) = create_monitor().step([flight]).scores[0].flight_summaries

    assert (summary.peak_vibration, summary.min_oil_pressure_psi) == (1.4, 12)
    assert summary.peak_vibration_n1_pct == pytest.approx(engine.n1_pct[CRUISE_INDEX], abs=0.5)
    assert summary.start_duration_s == pytest.approx(35, abs=5)
    assert summary.start_peak_egt_c == pytest.approx(max(filter(None, engine.egt_c[:66])), abs=15)
    assert summary.takeoff_peak_egt_c > 600


@pytest.mark.parametrize(
    ("channel", "start", "end", "change", "expected_kind"),
    [("egt_c", 35, 62, 200, "start"), ("vibration", CRUISE_INDEX, CRUISE_INDEX + 10, 1.0, "vibration")],
)
def test_summary_that_stays_changed_alerts(monitor, channel, start, end, change, expected_kind):
    flights = [make_flight(number) for number in range(8, 16)]
    for flight in flights:
        transform_samples(flight, 1, channel, start, end, lambda value: value + change)

    assert summarize_alerts(list_warnings(monitor, flights)) == [(expected_kind, 1)]


def test_sensor_that_drops_out_in_many_flights_is_one_alert(monitor):
    flights = [make_flight(number) for number in range(8, 30)]
    for flight in flights[:6:2]:
        for start in range(CRUISE_INDEX, CRUISE_INDEX + 600, 60):
            transform_samples(flight, 2, "n1_pct", start, start + 30, lambda _: 0.5)

    opened, resolved = monitor.step(flights).alerts

    assert (opened.kind, opened.position, opened.severity) == ("sensor", 2, "warning")
    assert (resolved.id, resolved.state) == (opened.id, "resolved")
    assert resolved.time > flights[12].time


@pytest.mark.parametrize(
    ("channel", "unit_factor", "fault_factor", "expected"),
    [
        ("vibration", 0.25, 3.0, [("vibration", 1)]),
        ("vibration", 20.0, 1.3, []),
        ("vibration", 20.0, 3.0, [("vibration", 1)]),
        ("oil_pressure_psi", 6.0, 0.95, []),
        ("oil_pressure_psi", 6.0, 0.8, [("oil", 1)]),
    ],
)
def test_minimum_shift_of_oil_and_vibration_is_relative_to_the_level(
    channel, unit_factor, fault_factor, expected
):
    flight = slice_frame(make_flight(0), 0, CRUISE_INDEX + 120)
    for position in (1, 2):
        transform_samples(flight, position, channel, 0, None, lambda value: unit_factor * value)
    transform_samples(flight, 1, channel, CRUISE_INDEX, None, lambda value: fault_factor * value)

    assert summarize_alerts(list_warnings(create_monitor(), [flight])) == expected
