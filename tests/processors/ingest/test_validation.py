"""Decoding, validation and routing of raw messages."""

import json
from datetime import UTC, datetime

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from enginewatch.agent.readers.frames import split_oversized_frame
from enginewatch.processors.ingest.validation import Intake, make_reject
from enginewatch.processors.schema import input_limits
from enginewatch.processors.schema.fleet import Fleet, FleetAircraft
from enginewatch.processors.schema.messages import FILL_MASKS, Frame, FrameEngine, Report
from tests.support.acars import (
    REGISTRATION,
    encode_envelope,
    make_a320_cruise_text,
    make_single_block,
    split_into_blocks,
)

NOW_S = datetime(2026, 3, 21, tzinfo=UTC).timestamp()
REPORT = {
    "aircraft": "X-ABCD",
    "time": "2026-03-20T09:41:07Z",
    "phase": "cruise",
    "engines": [{"position": 1, "egt_c": 616.3}],
}
FRAME = REPORT | {"rate_hz": 2, "mach": [0.7, None], "engines": [{"position": 1, "egt_c": [600, 601]}]}
MAINTENANCE_EVENT = {"maintenance": "wash", "aircraft": " X-TEST", "time": "2025-03-01T12:00:00+02:00"}
BLOCK = split_into_blocks(make_a320_cruise_text())[0]


def encode_message(message, **changes):
    return json.dumps(message | changes).encode()


def validate_messages(*raws):
    return Intake().validate(raws, NOW_S)


def test_times_are_converted_to_utc():
    (report,) = validate_messages(encode_message(REPORT, time="2026-03-20T11:41:07+02:00")).messages

    assert msgspec.json.encode(report.time) == b'"2026-03-20T09:41:07Z"'


def test_unknown_keys_are_ignored():
    (report,) = validate_messages(encode_message(REPORT, remark={"a": [1]})).messages

    assert [report] == validate_messages(encode_message(REPORT)).messages


def test_message_type_is_detected():
    result = validate_messages(
        encode_message(REPORT),
        encode_message(FRAME),
        encode_message(REPORT, rate_hz=0),
        encode_envelope(BLOCK),
    )

    assert [type(message) for message in result.messages] == [Report, Frame, Report, type(BLOCK)]


def test_implausible_reading_passes_validation():
    assert (
        validate_messages(encode_message(REPORT, engines=[{"position": 1, "egt_c": 9999}]))
        .messages[0]
        .engines[0]
        .egt_c
        == 9999
    )


@pytest.mark.parametrize(
    ("invalid_raw", "code", "reason_fragment"),
    [
        (b"{nope", "not_json", "JSON"),
        (b'{"\xff": 1}', "not_json", "JSON"),
        (b"[1]", "invalid", "array"),
        (b'{"hello": 1}', "unknown_kind", "timestamp"),
        (b'{"timestamp": "noon", "tail": "X", "text": "A"}', "invalid", "noon"),
        (encode_message(REPORT, phase="hover"), "invalid", "hover"),
        (encode_message(MAINTENANCE_EVENT, maintenance="polish"), "invalid", "polish"),
        (encode_message(REPORT, aircraft="  "), "invalid", "blank"),
        (encode_message(REPORT, time="2026-03-20T09:41:07"), "invalid", "timezone"),
        (encode_message(REPORT, time="0001-01-01T00:00:00+05:00"), "invalid", "1970"),
        (encode_message(REPORT, time="9999-12-31T23:59:59-05:00"), "future_time", "9999"),
        (
            encode_message(REPORT, engines=[{"position": 1, "egt_c": "hot"}]),
            "invalid",
            '`engines[0].egt_c` is "hot"',
        ),
        (encode_message(REPORT, engines=[{"position": 2}, {"position": 2}]), "invalid", "position 2"),
        (encode_message(REPORT, rate_hz=-1), "invalid", "rate_hz"),
        (encode_message(REPORT, padding="x" * input_limits.MAX_MESSAGE_BYTES), "too_large", "bytes"),
        (
            encode_message(REPORT)[:-1] + b', "deep": ' + b"[" * 9999 + b"]" * 9999 + b"}",
            "too_deep",
            "nested",
        ),
        (encode_message(FRAME, mach=[0.7]), "invalid", "1, 2"),
        (encode_message(FRAME, mach=[], engines=[{"position": 1}]), "invalid", "one or more"),
        (encode_message(FRAME, rate_hz=1e-300), "future_time", "future"),
        (encode_message(FRAME, mach=[0] * 1501, engines=[{"position": 1}]), "too_large", "1,501"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_message_is_rejected_without_affecting_batch(invalid_raw, code, reason_fragment):
    result = validate_messages(encode_message(REPORT), invalid_raw, encode_message(REPORT))

    (failure,) = result.failures
    assert (failure.index, failure.code, result.indexes) == (1, code, [0, 2])
    assert reason_fragment in failure.reason
    assert len(msgspec.json.encode(make_reject(failure, "test:2", invalid_raw))) < 30_000


def test_brackets_inside_strings_do_not_count_as_nesting():
    assert validate_messages(encode_message(REPORT, remark='\\"[' * 1000)).indexes == [0]


def test_future_time_check_uses_each_receipt_time():
    sent_s = datetime.fromisoformat(REPORT["time"]).timestamp()

    result = Intake().validate([encode_message(REPORT)] * 2, [sent_s - 86_401, sent_s - 86_400])

    assert (result.indexes, result.failures[0].code) == ([1], "future_time")


def test_frame_with_every_channel_is_split_into_valid_frames():
    samples = [0.1] * input_limits.MAX_FRAME_SAMPLES
    readings = dict.fromkeys(FrameEngine.__struct_fields__[4:], samples)
    readings |= dict.fromkeys(FILL_MASKS.values())  # validation removes these fields
    air_data = dict.fromkeys(("altitude_ft", "mach", "tat_c", "packs", "anti_ice"), samples)
    engines = [{"position": position} | readings for position in (1, 2, 3, 4)]

    result = validate_messages(*split_oversized_frame(encode_message(FRAME | air_data, engines=engines)))

    assert result.failures == []
    assert [value for frame in result.messages for value in frame.engines[3].egt_c] == samples


def test_aircraft_alias_is_resolved_in_reports_and_acars_blocks():
    intake = Intake(Fleet({"X-NEW": FleetAircraft(aliases=("XABCD", REGISTRATION))}))

    result = intake.validate([encode_message(REPORT), encode_envelope(BLOCK)], NOW_S)

    assert [message.aircraft for message in result.messages] == ["X-NEW", "X-NEW"]


@pytest.mark.parametrize("decoder", ["acarsdec", "vdlm2dec", "dumpvdl2", "dumphfdl"])
def test_each_decoder_envelope_yields_the_same_block(decoder):
    expected = replace(BLOCK, is_slow_link=decoder == "dumphfdl")

    assert validate_messages(encode_envelope(BLOCK, decoder)).messages == [expected]


def test_reassembled_text_and_provider_message_yield_complete_block():
    text = make_a320_cruise_text()
    header = (
        f"QU ZZZZZZZ\r\n.ZZZZZZZ 091431\r\nDFD\r\nFI XX101/AN {REGISTRATION}\r\nDT ZZZ ZZZ 091431 D10A\r\n-  "
    )
    provider = {"timestamp": "2025-06-09T16:31:00+02:00", "tail": REGISTRATION, "text": header + text}

    result = validate_messages(
        encode_envelope(replace(BLOCK, text=text, sequence=2), assstat="complete"), encode_message(provider)
    )

    assert result.messages == [make_single_block(text)] * 2


@pytest.mark.parametrize(
    ("raw_envelope", "counter_name"),
    [
        (encode_envelope(BLOCK, "dumpvdl2", crc_ok=False), "damaged_frame"),
        (encode_envelope(BLOCK, "dumphfdl", err=True), "damaged_frame"),
        (encode_envelope(BLOCK, label="Q0"), "other_label"),
        (encode_envelope(BLOCK, block_id="K"), "uplink"),
        (encode_envelope(BLOCK, tail="..."), "no_tail"),
        (b'{"timestamp": 1700000000}', "no_text"),
        (b'{"hfdl": {"spdu": {}}}', "no_text"),
        (b'{"vdl2": {"avlc": {"acars": {"reg": "X", "msg_text": "A"}}}}', "no_time"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_irrelevant_acars_traffic_is_counted_and_not_rejected(raw_envelope, counter_name):
    result = validate_messages(raw_envelope)

    assert (result.counts, result.messages, result.failures) == ({counter_name: 1}, [], [])


KEYS = st.sampled_from(
    [*Report.__struct_fields__, "position", "timestamp", "vdl2", "hfdl", "avlc", "acars", "t", "sec", "msgno"]
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=6,
)
MUTATED_MESSAGES = st.builds(
    lambda message, changes: encode_message(message, **changes),
    st.sampled_from([REPORT, FRAME, json.loads(encode_envelope(BLOCK)), {}]),
    st.dictionaries(KEYS, VALUES, max_size=2),
)


@pytest.mark.slow
@given(st.lists(MUTATED_MESSAGES | st.binary(max_size=20), max_size=12))
def test_validation_accounts_for_every_message_independently_of_batch(raws):
    result = validate_messages(*raws)

    assert len(result.messages) + len(result.failures) + result.counts.total() == len(raws)
    assert result.messages == [
        message for raw_message in raws for message in validate_messages(raw_message).messages
    ]
    for message in result.messages:
        if isinstance(message, Report | Frame):
            assert validate_messages(msgspec.json.encode(message)).messages == [message]


def test_routing_resolves_aircraft_like_validation_and_defers_other_errors():
    intake = Intake(Fleet({"X-ABCD": FleetAircraft()}))
    valid_raws = [encode_message(REPORT, aircraft=" xabcd "), encode_message(FRAME), encode_envelope(BLOCK)]
    unroutable_raws = [
        b"not json",
        encode_message(REPORT, aircraft=" "),
        encode_message(REPORT, note="x" * input_limits.MAX_MESSAGE_BYTES),
    ]
    raws = [
        *valid_raws,
        *unroutable_raws,
        encode_message(REPORT, phase="asleep"),
        encode_envelope(BLOCK, label="Q0"),
    ]

    routing = intake.route(raws, [NOW_S] * len(raws))

    result = intake.validate(raws, NOW_S)
    assert routing.aircraft == ["X-ABCD", "X-ABCD", REGISTRATION, None, None, None, "X-ABCD", None]
    assert routing.aircraft[:3] == [message.aircraft for message in result.messages]
    assert (routing.failures, routing.counts) == (result.failures[:3], result.counts)


def test_maintenance_event_is_normalized():
    (event,) = validate_messages(encode_message(MAINTENANCE_EVENT)).messages

    assert (event.aircraft, event.time.hour) == ("X-TEST", 10)


@pytest.mark.parametrize("serial", ["", " \t"])
def test_blank_serial_is_missing(serial):
    raw = encode_message(REPORT, engines=[{"position": 1, "serial": serial}])

    (report,) = Intake().validate([raw], NOW_S).messages

    assert report.engines[0].serial is None
