from enginewatch.processors.schema.fleet import Fleet, FleetAircraft, FleetEngine, FleetEvent
from tests.support.monitoring import START


def test_engine_lookup_ignores_leading_zeros_of_serial():
    engine = FleetEngine(serial="041205", rating="5B4")
    fleet = Fleet({"X-ABCD": FleetAircraft(engines=(engine,))})

    assert fleet.find_engine("X-OTHER", 2, "41205") is engine
    assert fleet.find_engine("X-ABCD", 1, "412050") is None


def test_event_lookup_ignores_leading_zeros_of_serial():
    wash = FleetEvent("wash", START, serial="041205")
    fleet = Fleet(events=[wash])

    assert fleet.find_events("X-OTHER", 2, "41205", 0, START.timestamp()) == [wash]
