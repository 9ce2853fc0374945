"""Decodes one aircraft's blocks into reports and engine events, and emits each of them once."""

from datetime import datetime, timedelta

from msgspec import Struct

from enginewatch.processors.ingest.acars.framing import (
    Lines,
    SplitReport,
    split_airbus_report,
    split_custom_report,
)
from enginewatch.processors.ingest.acars.layouts import Layout, Layouts
from enginewatch.processors.ingest.acars.reassembly import (
    MessageBuffer,
    add_block,
    evict_excess_message,
    is_complete_message,
)
from enginewatch.processors.ingest.acars.report_parser import GarbledError, get_parser
from enginewatch.processors.ingest.acars.timestamps import parse_report_time
from enginewatch.processors.schema.input_limits import MAX_DECODED_REPORT_COUNT, MAX_UNFINISHED_MESSAGES
from enginewatch.processors.schema.messages import AcarsBlock, Report

EVENT_REPORTS = {"06", "07", "08", "09", "10", "11"}
EVENT_TIME_FORMATS = (("%b%d", "%H%M%S"), ("%y%b%d", "%H.%M.%S"))
MAX_CLOCK_LEAD = timedelta(hours=1)


class ReassemblyState(Struct, array_like=True):
    """One aircraft's persisted ACARS state."""

    messages: dict[str, MessageBuffer] = {}
    emitted: dict[str, int] = {}  # optional value count, keyed by recently emitted report or event


class EngineEvent(Struct, frozen=True):
    time: datetime
    report: str
    text: str  # may be partial: an event is emitted before later blocks, which may be lost


class BlockResult(Struct):
    outcome: str
    failure: tuple[str, str] | None = None  # code and reason
    reports: list[Report] = []
    supplements: list[Report] = []
    events: list[EngineEvent] = []


def receive_block(state: ReassemblyState, block: AcarsBlock, layouts: Layouts) -> BlockResult:
    """Add `block` to `state` and decode its message with `layouts`. The result's outcome is one of:

    `decoded`, `supplement`, `event`: the block produced a report, more values for a report, or an event
    `awaiting_blocks`, `incomplete`: required lines are missing, and more blocks are or are not expected
    `later_block`: the block adds nothing to a report, event or failure that was already emitted
    `repeat`, `not_a_report`, `unknown_layout`, `refused`
    """
    if block.number is None or is_complete_message(block, state.messages):
        state.messages.pop(block.number or "", None)
        return _decode_text(state, block, block.text, layouts, is_complete=True)
    buffer = add_block(state.messages, block.number, block)
    if buffer is None:
        return BlockResult("repeat")
    contiguous_texts = buffer.contiguous_texts
    if block.sequence < len(contiguous_texts):
        result = _decode_text(
            state, block, "".join(contiguous_texts), layouts, is_complete=buffer.is_complete
        )
    else:
        result = BlockResult("awaiting_blocks" if buffer.final_sequence is None else "incomplete")
    if result.failure and result.failure[1] == buffer.failure_reason:
        result = BlockResult("later_block")
    elif result.failure:
        buffer.failure_reason = result.failure[1]
    elif result.outcome == "repeat" and block.sequence:
        result.outcome = "later_block"
    evicted_number = evict_excess_message(state.messages)
    if evicted_number and result.outcome == "awaiting_blocks":
        return _build_failure(
            "too_many_unfinished",
            f"{block.aircraft} has over {MAX_UNFINISHED_MESSAGES} unfinished ACARS messages; "
            f"the oldest, {evicted_number}, was dropped",
        )
    return result


def _build_failure(code: str, reason: str) -> BlockResult:
    return BlockResult("refused", (code, reason))


def _decode_text(
    state: ReassemblyState, block: AcarsBlock, text: str, layouts: Layouts, *, is_complete: bool
) -> BlockResult:
    airbus_report = split_airbus_report(text)
    partial_outcome = "incomplete" if is_complete else "awaiting_blocks"
    for layout in layouts.by_priority:
        if layout.header:
            split_report = split_custom_report(text, layout.header)
        else:
            is_listed = (
                airbus_report
                and airbus_report.report in layout.reports
                and airbus_report.aircraft_type in layout.aircraft_types
            )
            split_report = airbus_report if is_listed else None
        if split_report and get_parser(layout).matches_lines(
            lines := split_report.index_by_tag(layout.order)
        ):
            if layout.required_tags <= lines.keys():
                return _decode_report(state, block, split_report, lines, layout)
            return BlockResult(partial_outcome)
    if airbus_report is None:
        return BlockResult("not_a_report")
    if airbus_report.report in EVENT_REPORTS:
        return (
            _decode_event(state, block, text, airbus_report.report, airbus_report)
            if airbus_report.rows
            else BlockResult(partial_outcome)
        )
    return BlockResult("unknown_layout")


def _decode_report(
    state: ReassemblyState, block: AcarsBlock, split_report: SplitReport, lines: Lines, layout: Layout
) -> BlockResult:
    parser = get_parser(layout)
    name = f"{block.aircraft}'s report {split_report.report or layout.name}"
    try:
        report = parser.parse_report(lines, block.aircraft, block.time)
    except GarbledError as error:
        return _build_failure("garbled", f"{name} is damaged: {error}")
    if report.time - block.time > MAX_CLOCK_LEAD:
        return _build_failure(
            "clock_ahead",
            f"{name} is dated {report.time:%Y-%m-%d %H:%M:%S}, over an hour after it was received: "
            "the aircraft's clock is wrong",
        )
    report.report, report.aircraft_type = split_report.report, split_report.aircraft_type
    report.flight = block.flight or report.flight
    optional_count = parser.add_optional_values(report, lines)
    previous_count = _record_emission(
        state, f"{split_report.report or layout.phase} {report.time.timestamp():.0f}", optional_count
    )
    if previous_count is None:
        return BlockResult("decoded", reports=[report])
    return (
        BlockResult("supplement", supplements=[report])
        if optional_count > previous_count
        else BlockResult("repeat")
    )


def _decode_event(
    state: ReassemblyState, block: AcarsBlock, text: str, number: str, split_report: SplitReport
) -> BlockResult:
    # Every Airbus report starts with the registration, the date and the time.
    time_fields = split_report.rows[0][split_report.tagged :][1:3]
    if len(time_fields) < 2:
        return BlockResult("unknown_layout")
    if _record_emission(state, f"{number} {time_fields[0][:8]} {time_fields[1][:8]}", 0) is not None:
        return BlockResult("repeat")
    for date_format, time_format in EVENT_TIME_FORMATS:
        time = parse_report_time(time_fields[0], date_format, time_fields[1], time_format, block.time)
        if time and time - block.time <= MAX_CLOCK_LEAD:
            break
    else:
        time = block.time  # emit the event even if the aircraft's clock is wrong
    return BlockResult("event", events=[EngineEvent(time, number, text)])


def _record_emission(state: ReassemblyState, key: str, optional_count: int) -> int | None:
    """Record `optional_count` for the report `key`. Return its previous count, or None if it is new."""
    previous_count = state.emitted.get(key)
    state.emitted[key] = max(optional_count, previous_count or 0)
    if len(state.emitted) > MAX_DECODED_REPORT_COUNT:
        del state.emitted[next(iter(state.emitted))]
    return previous_count
