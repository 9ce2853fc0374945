"""An in-flight shift that is open in state format 1."""

import msgspec
import numpy as np
import pytest

from enginewatch.processors.state import layouts_1
from tests.compatibility.released import read_saved_states
from tests.support.flights import CRUISE_INDEX, make_healthy_flight, transform_samples
from tests.support.monitoring import create_monitor

ALERTS_INDEX, FLIGHT_INDEX = 5, 9  # in the aircraft's array


def make_state_with_open_shift(healthy_flight, has_trend_alert):
    """Return the released state of X-FLY, in which engine 2 has diverged by 25 °C from `healthy_flight`."""
    state = msgspec.msgpack.decode(read_saved_states()["X-FLY"])
    alerts, flight = state[1][ALERTS_INDEX], state[1][FLIGHT_INDEX]
    engines = np.frombuffer(bytearray(flight[1]), layouts_1.FLIGHT_ENGINE)
    engines["parted"][1], engines["widest_c"][1] = 1, 25
    for index, engine in enumerate(healthy_flight.engines):
        engines["before_parting"][1, index, [0, 3]] = engine.egt_c[CRUISE_INDEX], engine.n1_pct[CRUISE_INDEX]
    flight[1] = engines.view(np.uint8).tobytes()
    line = next(iter(alerts.values()))[0] | {"kind": "shift", "position": 2, "severity": "warning"}
    alerts["2/shift/in_flight"] = [line | {"id": "diverged"}, ["frames"]]
    if has_trend_alert:
        alerts["2/shift/"] = [line | {"id": "trend"}, ["climb"]]
    return msgspec.msgpack.encode(state)


@pytest.mark.parametrize("has_trend_alert", [False, True])
def test_open_divergence_stays_open_then_resolves_under_same_id(has_trend_alert):
    faulty, repaired = make_healthy_flight(flight=1), make_healthy_flight(flight=2)
    monitor = create_monitor({})
    monitor.restore("X-TEST", make_state_with_open_shift(repaired, has_trend_alert))
    transform_samples(faulty, 2, "egt_c", 0, None, lambda value: value + 25)
    for engine in (*faulty.engines, *repaired.engines):
        engine.serial = None

    shifts = [
        [(alert.id, alert.state) for alert in monitor.step([flight]).alerts if alert.kind == "shift"]
        for flight in (faulty, repaired)
    ]

    assert shifts == [[], [("diverged", "resolved")]]
