from datetime import UTC, datetime, timedelta

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import asdict, replace

from enginewatch.agent.config.input import InputSettings
from enginewatch.agent.readers.config_files import open_layouts
from enginewatch.processors.ingest.acars.receiver import ReassemblyState, receive_block
from enginewatch.processors.schema.input_limits import MAX_UNFINISHED_MESSAGES
from enginewatch.processors.schema.messages import Report
from tests.support.acars import (
    RECEPTION_TIME,
    REGISTRATION,
    make_a320_cruise_text,
    make_a330_cruise_text,
    make_single_block,
    split_into_blocks,
)

LAYOUTS = open_layouts(InputSettings())
EVENT_TEXT = f"A07/A32007,1,1/CC{REGISTRATION},JUN09,142900,ZZAA,ZZBB,0101/C106,1/" + "E10000,1111/" * 30


def receive_blocks(blocks, state=None):
    state = state or ReassemblyState()
    return [receive_block(state, block, LAYOUTS) for block in blocks]


def decode_reports(blocks):
    return [report for result in receive_blocks(blocks) for report in result.reports]


def flatten_values(report):
    """Return the non-None values of `report` by (engine position or 0, field name)."""
    parts = enumerate([replace(report, engines=None), *report.engines])
    return {
        (index, name): value
        for index, part in parts
        for name, value in asdict(part).items()
        if value is not None
    }


def test_cruise_report_applies_scales_and_signs():
    (report,) = decode_reports([make_single_block(make_a320_cruise_text())])

    assert (report.time, report.phase, report.report) == (
        datetime(2025, 6, 9, 14, 30, 5, tzinfo=UTC),
        "cruise",
        "01",
    )
    assert (report.tat_c, report.altitude_ft, report.mach, report.aircraft_type) == (
        -25.1,
        34000,
        0.772,
        "A320",
    )
    engine = report.engines[1]
    assert (engine.position, engine.serial, engine.type) == (2, "700102", "CFM56-5B")
    assert (engine.n1_pct, engine.n2_pct, engine.egt_c, engine.fuel_flow_kg_h) == (84.3, 92.9, 604.8, 1250)
    assert (engine.t3_c, engine.vibration, engine.oil_pressure_psi, engine.oil_temp_c) == (420.2, 0.9, 41, 86)
    assert [each.core_vibration for each in report.engines] == [0.2, 0.3]


def test_optional_values_are_emitted_as_supplement():
    first, second, third = receive_blocks(split_into_blocks(make_a320_cruise_text()))

    assert [first.outcome, second.outcome, third.outcome] == ["awaiting_blocks", "decoded", "supplement"]
    assert second.reports[0].engines[0].oil_pressure_psi is None
    assert third.supplements == decode_reports([make_single_block(make_a320_cruise_text())])


@pytest.mark.parametrize(
    ("text", "kg_h"),
    [
        (make_a320_cruise_text(weight="1450", fuel="0275"), 1247.4),
        (make_a320_cruise_text(weight="XXXX"), None),
        (make_a330_cruise_text(fuel="02700"), 2700),
        (make_a330_cruise_text(fuel="05950"), 2698.9),
        (make_a330_cruise_text(fuel="04500"), None),
    ],
    ids=["tens of pounds", "no weight", "kilograms", "pounds", "ambiguous"],
)
def test_fuel_flow_is_converted_or_none_if_unit_is_ambiguous(text, kg_h):
    assert decode_reports([make_single_block(text)])[0].engines[0].fuel_flow_kg_h == kg_h


@pytest.mark.parametrize(
    "text",
    [
        make_a330_cruise_text(tagged=False),
        "1" * 21 + "\r\n" + make_a330_cruise_text(),
        make_a330_cruise_text().replace("\r", "").strip(),
    ],
    ids=["untagged", "after digits", "trimmed"],
)
def test_a330_framing_variants_decode_identically(text):
    (report,) = decode_reports([make_single_block(text)])

    assert [report] == decode_reports([make_single_block(make_a330_cruise_text())])
    assert (report.tat_c, report.engines[1].egt_c, report.engines[1].type) == (-25.0, 625, "Trent700")


def test_a320_long_and_short_headers_decode_identically():
    text = make_a320_cruise_text().replace(
        "A01/A32001,1,1", "/QUXXXXX.A320,000001,1,1,TB000000/REP001,00,00,1"
    )

    assert decode_reports([make_single_block(text.replace("/C1", "/\r\nC1"))]) == decode_reports(
        [make_single_block(make_a320_cruise_text())]
    )


@pytest.mark.parametrize(
    ("date", "reception_time", "year"),
    [("DEC31", datetime(2026, 1, 1, tzinfo=UTC), 2025), ("FEB29", datetime(2025, 1, 5, tzinfo=UTC), 2024)],
)
def test_missing_year_is_nearest_to_reception_time(date, reception_time, year):
    assert (
        decode_reports([make_single_block(make_a320_cruise_text(date=date), reception_time)])[0].time.year
        == year
    )


@pytest.mark.parametrize(
    ("text", "code"),
    [
        (make_a320_cruise_text(date="AUG09"), "clock_ahead"),
        (make_a330_cruise_text(date="77JUN09"), "clock_ahead"),
        (make_a320_cruise_text(egt=("61v3", "6048")), "garbled"),
        (make_a320_cruise_text(egt=("61.3", "6048")), "garbled"),
        (make_a320_cruise_text(time="14305"), "garbled"),
    ],
)
def test_clock_ahead_or_garbled_field_is_rejected_once(text, code):
    results = receive_blocks(split_into_blocks(text, size=100))

    assert [result.failure[0] for result in results if result.failure] == [code]
    assert not any(result.reports or result.supplements for result in results)


def test_placeholder_field_decodes_to_none():
    (report,) = decode_reports(
        [make_single_block(make_a320_cruise_text(egt=("XXXX", "6048")).replace("EC700101", "EC000000"))]
    )

    assert [(engine.serial, engine.egt_c) for engine in report.engines] == [(None, None), ("700102", 604.8)]


@pytest.mark.parametrize(
    ("text", "outcome"),
    [
        (make_a320_cruise_text(software="W10000"), "unknown_layout"),
        (make_a320_cruise_text(report="19"), "unknown_layout"),
        (make_a320_cruise_text(fuel="1250,0001"), "unknown_layout"),
        (make_a330_cruise_text(software="D9999GE01C00000"), "unknown_layout"),
        (make_a330_cruise_text().replace("A330", "A340"), "unknown_layout"),
        (make_a320_cruise_text().partition("/S1")[0], "incomplete"),
        ("WIND 270/45", "not_a_report"),
    ],
)
def test_undecodable_text_is_skipped_with_outcome_code(text, outcome):
    (result,) = receive_blocks([make_single_block(text)])

    assert (result.outcome, result.reports, result.failure) == (outcome, [], None)


def test_valid_block_replaces_corrupted_copy_in_either_order():
    first, second, _ = split_into_blocks(make_a320_cruise_text())
    garbled = replace(first, text=first.text.replace("34000", "34v00"))

    assert (
        decode_reports([garbled, first, second])
        == decode_reports([first, garbled, second])
        == decode_reports([first, second])
        != []
    )


def test_reused_message_number_does_not_join_messages():
    old = split_into_blocks(make_a320_cruise_text())
    new = split_into_blocks(
        make_a320_cruise_text(time="150000", egt=("7000", "7001")),
        reception_time=RECEPTION_TIME + timedelta(minutes=30),
    )

    assert decode_reports([old[0], *new[1:]]) == []


def test_final_block_with_full_text_does_not_duplicate_report():
    *leading_blocks, last = split_into_blocks(make_a320_cruise_text())

    results = receive_blocks([*leading_blocks, replace(last, text=make_a320_cruise_text())])

    assert [result.outcome for result in results] == ["awaiting_blocks", "decoded", "supplement"]
    assert results[-1].supplements == decode_reports([make_single_block(make_a320_cruise_text())])


def test_duplicate_detection_distinguishes_report_numbers():
    blocks = [
        make_single_block(make_a320_cruise_text()),
        make_single_block(make_a320_cruise_text(report="02")),
        *split_into_blocks(make_a320_cruise_text()),
    ]

    assert [report.report for report in decode_reports(blocks)] == ["01", "02"]


def test_engine_event_is_emitted_once_on_first_block():
    first, second, *_ = results = receive_blocks(
        [*split_into_blocks(EVENT_TEXT), make_single_block(EVENT_TEXT)]
    )

    (event,) = [event for result in results for event in result.events]
    assert (event.report, event.time, event.text) == (
        "07",
        RECEPTION_TIME - timedelta(minutes=2),
        EVENT_TEXT[:206],
    )
    assert (first.outcome, second.outcome) == ("event", "later_block")


def test_engine_event_with_clock_ahead_uses_reception_time():
    (result,) = receive_blocks([make_single_block(EVENT_TEXT.replace("JUN09", "SEP09"))])

    assert result.events[0].time == RECEPTION_TIME


def test_incomplete_messages_are_evicted_without_blocking_reports():
    state = ReassemblyState()
    incomplete_blocks = [
        block
        for number in range(40)
        for block in split_into_blocks("\U0001f6e9" * 220 * 26, f"D{number + 20}", size=220)[1:]
    ]

    failures = [result.failure for result in receive_blocks(incomplete_blocks, state) if result.failure]

    assert {code for code, _ in failures} == {"too_many_unfinished"}
    assert len(state.messages) == MAX_UNFINISHED_MESSAGES
    assert len(msgspec.msgpack.encode(state)) < 400_000
    assert any(result.reports for result in receive_blocks(split_into_blocks(make_a320_cruise_text()), state))


TEXTS = st.sampled_from(
    [make_a320_cruise_text(), make_a330_cruise_text(), make_a330_cruise_text(tagged=False)]
)


@given(TEXTS, st.integers(30, 220), st.data())
def test_lost_duplicated_or_reordered_blocks_yield_at_most_one_correct_report(text, size, data):
    sent = split_into_blocks(text, size=size)
    blocks = data.draw(st.lists(st.sampled_from(sent), max_size=2 * len(sent)) | st.permutations(sent * 2))
    expected = flatten_values(decode_reports([make_single_block(text)])[0])

    results = receive_blocks(blocks)

    emitted_reports = [report for result in results for report in result.reports]
    assert len(emitted_reports) == 1 if all(block in blocks for block in sent) else len(emitted_reports) <= 1
    for report in emitted_reports + [report for result in results for report in result.supplements]:
        assert flatten_values(report).items() <= expected.items()


@given(TEXTS, st.lists(st.tuples(st.integers(0, 500), st.text(max_size=2)), max_size=3), st.integers(30, 220))
def test_corrupted_text_decodes_identically_after_state_round_trip(text, corruptions, size):
    for index, replacement in corruptions:
        text = text[:index] + replacement + text[index + 1 :]
    blocks, state, restored = split_into_blocks(text, size=size), ReassemblyState(), []

    for block in blocks:
        state = msgspec.msgpack.decode(msgspec.msgpack.encode(state), type=ReassemblyState)
        restored.append(receive_block(state, block, LAYOUTS))

    assert restored == receive_blocks(blocks)
    for report in (report for result in restored for report in result.reports):
        assert msgspec.json.decode(msgspec.json.encode(report), type=Report) == report


@given(TEXTS, st.integers(0, 420), st.sampled_from("v`~#\x00é"))
def test_invalid_character_never_changes_decoded_value(text, index, replacement):
    expected = flatten_values(decode_reports([make_single_block(text)])[0])

    for report in decode_reports([make_single_block(text[:index] + replacement + text[index + 1 :])]):
        assert flatten_values(report).items() <= expected.items()
