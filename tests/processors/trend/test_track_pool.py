"""Tracks keep their state when they grow, and when the pool is compacted."""

from operator import attrgetter

from enginewatch.processors.trend.state import TRACK
from tests.support.monitoring import create_monitor, make_healthy_reports


def make_growing_reports(seed):
    """Return reports that gain engines and then channels."""
    reports = make_healthy_reports(6, 1 + seed % 4, seed, f"X-{seed}", channel_count=6)
    del reports[0].engines[1:]
    for report in reports[:3]:
        for engine in report.engines:
            engine.t25_c = engine.t3_c = engine.ps3_psi = None
    return reports


def test_state_is_independent_of_other_aircraft_in_the_pool():
    fleet, monitor = list(map(make_growing_reports, range(300))), create_monitor()
    reports = sorted((report for own_reports in fleet for report in own_reports), key=attrgetter("time"))

    monitor.step(reports[:600])
    for name in list(monitor.get_aircraft_names())[::3]:
        monitor.restore(name, monitor.save([name])[0])
    monitor.step(reports[600:])

    single_monitor = create_monitor()
    for own_reports in fleet[::7]:
        name = own_reports[0].aircraft
        single_monitor.step(own_reports)
        assert monitor.save([name]) == single_monitor.save([name])
        single_monitor.remove_aircraft(name)


def test_memory_is_bounded_by_the_packed_size_under_repeated_restores():
    monitor = create_monitor()
    monitor.step(make_healthy_reports(3))
    (state,) = monitor.save(["X-TEST"])

    for index in range(5000):
        monitor.restore(f"X-{index % 500}", state)

    assert monitor.store.tracks.packed.words.nbytes < 500 * TRACK.itemsize / 3
