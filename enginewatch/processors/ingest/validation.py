"""Decodes and validates raw JSON messages."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import accumulate, islice
from typing import Any

import msgspec
from msgspec import Struct

from enginewatch.processors.ingest.acars.envelopes import Envelope, EnvelopeError, EnvelopeParser
from enginewatch.processors.ingest.air_data import complete_frame_air_data
from enginewatch.processors.ingest.array_decoding import MIN_ARRAY_FRAME_BYTES, decode_array_frame
from enginewatch.processors.ingest.notation import normalize_message, replace_nan
from enginewatch.processors.ingest.sample_arrays import Line, PackedFrame
from enginewatch.processors.schema import input_limits
from enginewatch.processors.schema.fleet import Fleet
from enginewatch.processors.schema.messages import (
    Frame,
    MaintenanceEvent,
    Message,
    Registration,
    Report,
    drop_filled_samples,
    list_sample_arrays,
)
from enginewatch.processors.schema.outputs import Reject, ValidationFailure

# A reader that cannot convert a row sends the reason under this key, so that the row is rejected in the
# same way in a replay and on a topic.
UNREADABLE_KEY = "unreadable"

EARLIEST_TIME = datetime(input_limits.EARLIEST_YEAR, 1, 1, tzinfo=UTC)
MAX_LISTED_KEY_COUNT = 12
MIN_NESTED_BYTES = 2 * input_limits.MAX_NESTING
NOT_A_BRACKET = re.compile(rb'"(?:[^"\\]++|\\.?)*+"?|[^\[\]{}"]++', re.DOTALL)
JSON_ERRORS = (msgspec.DecodeError, UnicodeDecodeError)

decode_report = msgspec.json.Decoder(Report).decode
decode_frame = msgspec.json.Decoder(Frame).decode
decode_maintenance = msgspec.json.Decoder(MaintenanceEvent).decode
decode_document = msgspec.json.Decoder(dict[str, Any]).decode


class AircraftHeader(Struct, gc=False):
    aircraft: Registration


decode_header = msgspec.json.Decoder(AircraftHeader).decode


class InvalidMessageError(Exception):
    """A message is invalid. `args` contains the `code` and `reason` of a `ValidationFailure`."""


@dataclass(slots=True)
class ValidationResult:
    messages: list[Message] = field(default_factory=list)
    indexes: list[int] = field(default_factory=list)  # the input index of each item of `messages`
    failures: list[ValidationFailure] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)  # counts of skipped messages, keyed by reason


@dataclass(slots=True)
class RoutingResult:
    aircraft: list[str | None]  # one name per message; None if rejected or skipped
    failures: list[ValidationFailure]
    counts: Counter[str]


class Intake:
    """Validates messages, converts their times to UTC and resolves aircraft names. It is stateless.

    `fleet` has the aliases, and `envelopes` are tried before the built-in ACARS envelopes.
    """

    def __init__(self, fleet: Fleet | None = None, envelopes: Iterable[Envelope] = ()) -> None:
        self._envelope_parser = EnvelopeParser(envelopes)
        self._resolve = fleet.resolve_name if fleet else None

    def route(self, raws: Sequence[Line], receipts_s: Sequence[float]) -> RoutingResult:
        """Return the aircraft of each of `raws`, received at the Unix times `receipts_s`.

        A message with an `aircraft` field is not validated here, so that it is fully decoded only once.
        """
        aircraft = list(map(_read_aircraft_name, raws))
        if resolve := self._resolve:
            aircraft = [name and resolve(name) for name in aircraft]
        unnamed_indexes = [index for index, name in enumerate(aircraft) if name is None]
        result = self.validate(
            [raws[index] for index in unnamed_indexes], [receipts_s[index] for index in unnamed_indexes]
        )
        for index, message in zip(result.indexes, result.messages, strict=True):
            aircraft[unnamed_indexes[index]] = message.aircraft
        failures = [ValidationFailure(unnamed_indexes[r.index], r.code, r.reason) for r in result.failures]
        return RoutingResult(aircraft, failures, result.counts)

    def validate(
        self, raws: Sequence[Line], received_s: float | Sequence[float], *, uses_arrays: bool = False
    ) -> ValidationResult:
        """Decode `raws`, received at Unix time `received_s`, into messages, failures and skip counts.

        If `uses_arrays`, a JSON frame's samples may be decoded into NumPy arrays.
        """
        result = ValidationResult()
        receipts_s = [received_s] * len(raws) if isinstance(received_s, float | int) else received_s
        earliest_receipt = datetime.fromtimestamp(min(receipts_s, default=0), UTC)
        resolve, add_message, add_index = self._resolve, result.messages.append, result.indexes.append
        message: Message | str
        for index, raw in enumerate(raws):
            try:
                if isinstance(raw, PackedFrame):
                    message = raw.unpack()
                    _check_sample_count(message, raw.samples.shape[1], receipts_s[index])
                elif (
                    uses_arrays
                    and MIN_ARRAY_FRAME_BYTES <= len(raw) <= input_limits.MAX_MESSAGE_BYTES
                    and (decoded := decode_array_frame(raw))
                ):
                    message, sample_count = decoded
                    _check_sample_count(message, sample_count, receipts_s[index])
                else:
                    if len(raw) > MIN_NESTED_BYTES:
                        _check_size(raw)
                    try:
                        message = decode_report(raw)
                    except JSON_ERRORS:
                        message = _decode_other_kind(raw, self._envelope_parser)
                        if isinstance(message, str):
                            result.counts[message] += 1
                            continue
                        if isinstance(message, Frame):
                            _check_frame(message, receipts_s[index])
                if isinstance(message, (Report, Frame)):
                    _check_engines(message)
                time = message.time
                if time.tzinfo is not UTC or not EARLIEST_TIME <= time <= earliest_receipt:
                    _check_time(time, time.timestamp(), receipts_s[index])
                    message.time = time.astimezone(UTC)
                aircraft = message.aircraft.strip()
                if not aircraft:
                    raise InvalidMessageError("invalid", "`aircraft` is blank")
            except InvalidMessageError as error:
                result.failures.append(ValidationFailure(index, *error.args))
            else:
                message.aircraft = resolve(aircraft) if resolve else aircraft
                add_message(message)
                add_index(index)
        return result


def make_reject(failure: ValidationFailure, source: str, line: Line) -> Reject:
    """Return the reject for `failure` of the message `line`, which was read from `source`."""
    raw = bytes(line)
    text = raw[: input_limits.MAX_REJECT_BYTES].decode(errors="replace")
    if len(raw) > input_limits.MAX_REJECT_BYTES:
        text += "... (cut)"
    return Reject(failure.reason[: input_limits.MAX_REASON_CHARACTERS], failure.code, source, text)


def _read_aircraft_name(raw: Line) -> str | None:
    if isinstance(raw, PackedFrame):
        return raw.header.aircraft.strip() or None
    try:
        if len(raw) > MIN_NESTED_BYTES:
            _check_size(raw)
        return decode_header(raw).aircraft.strip() or None
    except (InvalidMessageError, *JSON_ERRORS):
        return None


def _check_size(raw: bytes) -> None:
    if len(raw) > input_limits.MAX_MESSAGE_BYTES:
        raise InvalidMessageError(
            "too_large", f"The message is over the limit of {input_limits.MAX_MESSAGE_BYTES:,} bytes"
        )
    if raw.count(b"[") + raw.count(b"{") > input_limits.MAX_NESTING:
        depths = accumulate(1 if bracket in b"[{" else -1 for bracket in NOT_A_BRACKET.sub(b"", raw))
        if any(depth > input_limits.MAX_NESTING for depth in depths):
            raise InvalidMessageError(
                "too_deep", f"The message is nested over {input_limits.MAX_NESTING} levels deep"
            )


def _decode_other_kind(raw: bytes, envelope_parser: EnvelopeParser) -> Message | str:
    """Decode `raw`, which is not a report in strict notation. A returned string is a skip code."""
    if b'"rate_hz"' in raw:
        with suppress(*JSON_ERRORS):
            frame = decode_frame(raw)
            return "filled" if frame.filled else frame
    try:
        document = decode_document(replace_nan(raw))
    except msgspec.ValidationError as error:
        raise InvalidMessageError("invalid", f"Not a valid message: {error}") from None
    except JSON_ERRORS as error:
        raise InvalidMessageError("not_json", f"Not valid JSON: {error}") from None
    if "aircraft" in document or "engines" in document or "maintenance" in document:
        return _decode_loose_notation(document)
    if isinstance(reason := document.get(UNREADABLE_KEY), str):
        raise InvalidMessageError("unreadable_row", reason)
    try:
        if block := envelope_parser.parse_document(document):
            return block
    except EnvelopeError as error:
        raise InvalidMessageError("invalid", str(error)) from None
    raise InvalidMessageError(
        "unknown_kind",
        "Neither a report or frame (with `aircraft` and `engines`) nor a recognised ACARS envelope (such as "
        "`timestamp`, `tail` and `text`). Describe a new envelope under [[envelopes]] in a layout file. "
        f"Its keys: {', '.join(islice(document, MAX_LISTED_KEY_COUNT))}",
    )


def _decode_loose_notation(document: dict[str, Any]) -> Message | str:
    normalize_message(document)
    rate_hz = document.get("rate_hz")
    decode: Callable[[bytes], Message]
    if "maintenance" in document and "engines" not in document:
        kind, decode = "maintenance event", decode_maintenance
    elif isinstance(rate_hz, float | int) and rate_hz > 0:
        kind, decode = "frame", decode_frame
    else:
        kind, decode = "report", decode_report
    try:
        message = decode(msgspec.json.encode(document))
    except msgspec.ValidationError as error:
        raise InvalidMessageError("invalid", _describe_error(kind, error, document)) from None
    return "filled" if isinstance(message, Frame) and message.filled else message


def _describe_error(kind: str, error: Exception, document: dict[str, Any]) -> str:
    """Describe the validation `error`, adding the value that `document` has at its field path."""
    problem, _, field_path = str(error).partition(" - at `$.")
    if not field_path:
        return f"Not a valid {kind}: {problem}"
    field_path = field_path.removesuffix("`")
    value: Any = document
    for step in re.findall(r"\w+", field_path):
        value = value[int(step) if step.isdigit() else step]
    return f"Not a valid {kind}: `{field_path}` is {msgspec.json.encode(value).decode()[:60]}. {problem}"


def _check_engines(message: Report | Frame) -> None:
    used_positions = 0
    for engine in message.engines:
        bit = 1 << engine.position
        if used_positions & bit:
            raise InvalidMessageError("invalid", f"Two engines are at position {engine.position}")
        used_positions |= bit
        if (serial := engine.serial) is not None and not serial.strip():
            engine.serial = None


def _check_frame(frame: Frame, received_s: float) -> None:
    lengths = set(map(len, list_sample_arrays(frame)))
    if len(lengths) != 1 or 0 in lengths:
        value = ", ".join(map(str, sorted(lengths))) or "no arrays"
        raise InvalidMessageError(
            "invalid", f"A frame's arrays need one length, of one or more; found {value}"
        )
    sample_count = lengths.pop()
    _check_sample_count(frame, sample_count, received_s)
    for engine in frame.engines:
        if engine.egt_filled or engine.n1_filled or engine.t3_filled:
            drop_filled_samples(engine)
    if (frame.oat_c and frame.tat_c is None) or (frame.ias_kt and frame.mach is None):
        complete_frame_air_data(frame, sample_count)


def _check_sample_count(frame: Frame, sample_count: int, received_s: float) -> None:
    if sample_count > input_limits.MAX_FRAME_SAMPLES:
        raise InvalidMessageError(
            "too_large",
            f"The frame has {sample_count:,} samples, over the limit of {input_limits.MAX_FRAME_SAMPLES:,}",
        )
    _check_time(frame.time, frame.time.timestamp() + (sample_count - 1) / frame.rate_hz, received_s)


def _check_time(start: datetime, end_s: float, received_s: float) -> None:
    if end_s > received_s + input_limits.MAX_AHEAD_OF_RECEIPT_S:
        raise InvalidMessageError(
            "future_time", f"The data of {start.isoformat()} lies more than a day in the future"
        )
    if start < EARLIEST_TIME:
        raise InvalidMessageError(
            "invalid", f"The time {start.isoformat()} is before {input_limits.EARLIEST_YEAR}"
        )
