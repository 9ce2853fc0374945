"""The ranking of flights for the report."""

from datetime import timedelta
from itertools import batched

import msgspec
import numpy as np
import pytest

from enginewatch.agent.report.alert_markers import MAX_MARKERS_PER_AIRCRAFT, NO_ALERT_RANK, AlertMarkers
from enginewatch.agent.report.flight_log import FlightLog, build_traces
from enginewatch.processors.schema.messages import Frame
from enginewatch.processors.schema.outputs import SEVERITY_RANK
from tests.agent.report.builders import START_TIME, make_alert
from tests.support.monitoring import create_monitor
from tests.support.traffic import make_frame_line

WARNING, CRITICAL = SEVERITY_RANK["warning"], SEVERITY_RANK["critical"]


def make_frame(index, day):
    frame = msgspec.json.decode(make_frame_line("F-ONE", index, sample_count=60), type=Frame)
    frame.time = START_TIME + timedelta(days=day, minutes=index)
    return frame


def test_markers_are_openings_escalations_and_recurrences():
    markers = AlertMarkers()
    changes = [{}, {}, {"severity": "critical"}, {}, {"count": 2}, {"state": "resolved"}, {}]
    for day, fields in enumerate(changes):
        markers.add_line(make_alert(day=day, **fields))

    times_s = [(START_TIME + timedelta(days=day)).timestamp() for day in range(len(changes))]
    actual = [markers.find_highest_rank("F-ONE", time_s, time_s) for time_s in times_s]

    assert actual == [WARNING, NO_ALERT_RANK, CRITICAL, NO_ALERT_RANK, WARNING, NO_ALERT_RANK, WARNING]


@pytest.mark.parametrize("batch_size", [1, 3])
def test_later_alerts_in_same_batch_do_not_change_rank_of_ended_flight(batch_size):
    frames = [make_frame(0, day=0), make_frame(0, day=1), make_frame(1, day=1)]
    later_alerts = [make_alert(str(n), time=frames[2].time) for n in range(MAX_MARKERS_PER_AIRCRAFT)]
    alerts_by_frame = [[make_alert(time=frames[0].time, severity="critical")], [], later_alerts]
    monitor, log = create_monitor(), FlightLog()

    for start in range(0, len(frames), batch_size):
        result, alerts = monitor.step(frames[start:][:batch_size]), alerts_by_frame[start:][:batch_size]
        result.alerts = [line for lines in alerts for line in lines]
        result.alert_indexes = np.repeat(np.arange(batch_size), list(map(len, alerts)))
        log.add_result(result)

    assert [ranked.sort_key[0] for ranked in log.take_worst_flights()] == [CRITICAL, WARNING]


@pytest.mark.parametrize("batch_size", [1, 10])
def test_late_frame_is_plotted_with_its_own_flight(batch_size):
    frames = [make_frame(0, day=0), make_frame(2, day=0), *(make_frame(index, day=1) for index in range(3))]
    monitor, log = create_monitor(), FlightLog()

    for batch in batched([*frames, make_frame(1, day=0)], batch_size, strict=False):
        log.add_result(monitor.step(batch))

    later, earlier = (build_traces(ranked)[1].times_s for ranked in log.take_worst_flights())
    assert (later - earlier).tolist() == [86_400] * len(later)
