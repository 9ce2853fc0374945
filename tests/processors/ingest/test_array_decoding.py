import json

import msgspec
import numpy as np
import pytest

from enginewatch.processors.ingest.array_decoding import AIRCRAFT_SAMPLE_FIELDS, ENGINE_SAMPLE_FIELDS
from enginewatch.processors.ingest.sample_arrays import JSON_ENCODER
from enginewatch.processors.ingest.validation import Intake
from enginewatch.processors.runner import Runner
from tests.support.flights import simulate_frames
from tests.support.monitoring import create_monitor

RECEIVED_S = 4e9
SAMPLE_COUNT = 120


@pytest.fixture(scope="module")
def lines():
    return list(map(msgspec.json.encode, simulate_frames("surge", sample_count=SAMPLE_COUNT)[0]))


def score_lines(lines, returns_arrays):
    monitor = create_monitor()
    monitor.returns_arrays = returns_arrays
    result = Runner(monitor, undo_log_bytes=None).process(lines, RECEIVED_S)
    output = JSON_ENCODER.encode((list(result.scores), result.alerts, result.failures, result.counts))
    return output, monitor.save(["X-TEST"])


def test_samples_are_decoded_into_arrays_unless_one_is_missing(lines):
    document = json.loads(lines[0])
    document["engines"][1]["egt_c"][5] = None

    (frame,) = Intake().validate([msgspec.json.encode(document)], RECEIVED_S, uses_arrays=True).messages

    assert [type(engine.egt_c) for engine in frame.engines] == [np.ndarray, list]
    assert frame.mach.tolist() == document["mach"]


def test_arrays_in_every_sample_field_give_same_scores_and_state_as_lists(lines):
    documents = list(map(json.loads, lines))
    for document in documents:
        for name in AIRCRAFT_SAMPLE_FIELDS:
            document.setdefault(name, [1] * len(document["mach"]))
        for engine in document["engines"]:
            for name in ENGINE_SAMPLE_FIELDS:
                engine.setdefault(name, [1.5] * len(document["mach"]))
    full_lines = list(map(msgspec.json.encode, [*documents, documents[3]]))

    output, state = score_lines(full_lines, returns_arrays=True)

    assert (output, state) == score_lines(full_lines, returns_arrays=False)
    assert b'"kind":"surge"' in output
    assert b'"repeat":1' in output


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b'"mach":[', b'"mach":[0.5,'),
        (b'"mach":[', b'"mach":[0.5],"mach":['),
        (b'"altitude_ft":[435.0,', b'"altitude_ft":[[435],'),
        (b'"altitude_ft":[435.0,', b'"altitude_ft":["0",'),
        (b'"altitude_ft":[435.0,', b'"altitude_ft":[NaN,'),
        (b'"altitude_ft":[435.0,', b'"altitude_ft":[true,'),
        (b'"mach":', b'"oat_c":'),
        (b'"egt_c":', b'"egt_filled":'),
        (b'"position":1', b'"position":2'),
        (b'"position":1', b'"position":1.0'),
        (b'"position":1', b'"position":1,"rating":[1]'),
        (b'"rate_hz":1.0', b'"rate_hz":0'),
        (b'"rate_hz":1.0', b'"rate_hz":1,"filled":true'),
        (b'"rate_hz":1.0', b'"rate_hz":1,"note":{"a":"\\ud800"}'),
        (b'"engines":[', b'"engines":[7,'),
        (b'"time":"2', b'"time":"3'),
    ],
)
def test_unusual_or_invalid_frame_gives_same_result_as_with_lists(lines, old, new):
    assert old in lines[0]
    changed_lines = [lines[0].replace(old, new, 1)]

    assert score_lines(changed_lines, returns_arrays=True) == score_lines(changed_lines, returns_arrays=False)
