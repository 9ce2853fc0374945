"""Extracts an ACARS block from a receiver's JSON envelope. `envelopes.toml` describes the built-in ones."""

import re
import tomllib
from collections.abc import Iterable
from datetime import UTC, datetime
from functools import cache
from importlib.resources import files
from itertools import takewhile
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from enginewatch.processors.schema.input_limits import MAX_ACARS_CHARACTERS
from enginewatch.processors.schema.messages import AcarsBlock, Label

REPORT_LABEL = "H1"
REPORT_SUBLABEL = "DF"
BLOCK_PREFIX = f"#{REPORT_SUBLABEL}B"
MESSAGE_NUMBER = re.compile(r"([A-Z]\d\d)([A-Z])", re.ASCII)
# Satellite receivers leave each block's message number and flight number in the text.
BLOCK_HEADING = re.compile(rf"([A-Z]\d\d)([A-Z])([A-Z0-9 ]{{6}}){BLOCK_PREFIX}", re.ASCII)
# A provider's teletype heading (ARINC 620) ends at the hyphen that starts the free text.
PROVIDER_HEADING = re.compile(r"\A.{0,300}?\nDT [^\n]*\n- {1,2}", re.DOTALL)
YEAR_9000_S = 221_845_392_000

Document = dict[str, Any]
KeyPath = tuple[str, ...]
Paths = str | list[str]  # keys joined by dots; in a list, the first path with a value is used
Condition = dict[str, list[str | bool | int]]  # true if any path has one of its values


class Envelope(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """The location of each ACARS field in one program's JSON (docs/reference/acars.md)."""

    name: str
    recognised_by: Annotated[list[str], Meta(min_length=1)]
    time: Paths
    microseconds: Paths = []
    is_time_utc: bool = False
    is_slow_link: bool = False
    slow_link_if: Condition = {}
    complete_if: Condition = {}
    damaged_if_set: list[str] = []
    damaged_if_false: list[str] = []
    other_keys: frozenset[str] | None = None
    ignore_invalid_number: bool = False
    within: str = ""  # the path of the object to which the following paths are relative
    tail: Paths = "tail"
    text: Paths = "text"
    label: Paths = "label"
    sublabel: Paths = "sublabel"
    flight: Paths = "flight"
    block_id: Paths = "block_id"
    number: Paths = []
    sequence: Paths = []
    more: Paths = []
    last: Paths = []


class AcarsFields(Struct, gc=False):
    """The values of one envelope, for type validation."""

    time: Annotated[float, Meta(ge=0, le=YEAR_9000_S)] | Label | None = None
    microseconds: Annotated[int, Meta(ge=0, le=999_999)] = 0
    tail: Label = ""
    text: Annotated[str, Meta(max_length=MAX_ACARS_CHARACTERS)] = ""
    label: Label = REPORT_LABEL
    sublabel: Label = REPORT_SUBLABEL
    flight: Label = ""
    block_id: Label | int = ""
    number: Label = ""
    sequence: Label = ""
    more: bool | None = None
    last: bool | None = None


class EnvelopeError(Exception):
    """A field of a recognised envelope is invalid."""


@cache
def load_built_in_envelopes() -> tuple[Envelope, ...]:
    """Return the envelopes of `envelopes.toml`."""
    tables = tomllib.loads(files(__package__).joinpath("envelopes.toml").read_text(encoding="utf-8"))
    return msgspec.convert(tables["envelopes"], tuple[Envelope, ...])


class EnvelopeParser:
    """Parses the `custom_envelopes` and the built-in ones, in that order of priority."""

    def __init__(self, custom_envelopes: Iterable[Envelope] = ()) -> None:
        readers = [_EnvelopeReader(envelope) for envelope in (*custom_envelopes, *load_built_in_envelopes())]
        self._markers = [
            (path[0], path, reader)
            for reader in readers
            for path in _split_paths(reader.envelope.recognised_by)
        ]

    def parse_document(self, document: Document) -> AcarsBlock | str | None:
        """Return the block in `document`, or a skip code, or None if its envelope is not recognised.

        Raises `EnvelopeError` if a used field has an invalid type or value.
        """
        for first_key, path, reader in self._markers:
            if first_key in document and (len(path) == 1 or _get_value(document, path) is not None):
                return reader.read_block(document)
        return None


class _EnvelopeReader:
    def __init__(self, envelope: Envelope) -> None:
        self.envelope = envelope
        self._within = tuple(envelope.within.split(".")) if envelope.within else ()
        paths = [
            (field, path, field in ("time", "microseconds"))
            for field in AcarsFields.__struct_fields__
            for path in reversed(_split_paths(getattr(envelope, field)))  # the first path overwrites the rest
        ]
        self._root_paths = [(field, path) for field, path, is_root in paths if is_root]
        self._keys = [(field, path[0]) for field, path, is_root in paths if not is_root and len(path) == 1]
        self._nested_paths = [
            (field, path) for field, path, is_root in paths if not is_root and len(path) > 1
        ]
        self._error_paths = _split_paths(envelope.damaged_if_set)
        self._checksum_paths = _split_paths(envelope.damaged_if_false)

    def read_block(self, document: Document) -> AcarsBlock | str | None:
        """Return the block in `document`, a skip code, or None if it has fields under unknown keys."""
        for path in self._error_paths:
            if _get_value(document, path):
                return "damaged_frame"
        for path in self._checksum_paths:
            if _get_value(document, path) is False:
                return "damaged_frame"
        fields = self._read_fields(document)
        if (skip_code := _find_skip_code(fields)) is None:
            return self._build_block(document, fields)
        known_keys = self.envelope.other_keys
        if known_keys is not None and skip_code.startswith("no_"):
            # A key such as `timestamp` is common, so the missing field may be under another program's key.
            unknown_values = (document[key] for key in document.keys() - known_keys)
            if any(value and isinstance(value, str | dict | list) for value in unknown_values):
                return None
        return skip_code

    def _read_fields(self, document: Document) -> AcarsFields:
        values = {}
        for field, path in self._root_paths:
            if (value := _get_value(document, path)) is not None:
                values[field] = value
        if type(acars := _get_value(document, self._within)) is dict:
            for field, path in self._nested_paths:
                if (value := _get_value(acars, path)) not in (None, ""):
                    values[field] = value
            for field, key in self._keys:
                if key in acars and (value := acars[key]) is not None and value != "":
                    values[field] = value
        if type(values.get("flight")) is dict:  # an aggregator's record of the flight, not its number
            del values["flight"]
        try:
            return msgspec.convert(values, AcarsFields)
        except msgspec.ValidationError as error:
            problem, _, field = str(error).removesuffix("`").partition(" - at `$.")
            raise self._build_error(field, values[field], problem) from None

    def _build_error(self, field: str, value: object, problem: str) -> EnvelopeError:
        kind = f"ACARS envelope of {self.envelope.name}"
        return EnvelopeError(f"Not a valid {kind}: the {field} is {repr(value)[:60]}. {problem}")

    def _parse_time(self, fields: AcarsFields) -> datetime:
        try:
            if isinstance(fields.time, float):
                return datetime.fromtimestamp(fields.time + fields.microseconds / 1e6, UTC)
            if re.fullmatch(r"[0-9]{9,10}(\.[0-9]+)?", text := fields.time or ""):
                return datetime.fromtimestamp(float(text), UTC)
            time = datetime.fromisoformat(text)
        except ValueError:
            raise self._build_error("time", fields.time, "Expected Unix seconds or RFC 3339") from None
        if time.tzinfo is None and not self.envelope.is_time_utc:
            raise self._build_error("time", fields.time, "Expected a timezone offset")
        return time if time.tzinfo else time.replace(tzinfo=UTC)

    def _build_block(self, document: Document, fields: AcarsFields) -> AcarsBlock | str:
        envelope = self.envelope
        block = AcarsBlock(
            aircraft=fields.tail.strip().lstrip("."),
            time=self._parse_time(fields),
            text=fields.text.replace("\n\t", "\n").removeprefix(BLOCK_PREFIX),  # JAERO indents each line
            flight=fields.flight.strip() or None,
            is_slow_link=envelope.is_slow_link or _is_met(envelope.slow_link_if, document),
        )
        match = MESSAGE_NUMBER.fullmatch(fields.number + fields.sequence)
        is_complete = _is_met(envelope.complete_if, document)
        if fields.number and not (match or is_complete or envelope.ignore_invalid_number):
            return "damaged_frame"
        if match is None and (match := BLOCK_HEADING.match(block.text)):
            block.text, block_count = _join_headed_blocks(block.text)
            block.flight = block.flight or match[3].strip() or None
            is_complete = is_complete or block_count > 1
        if match is None or is_complete:
            block.text = PROVIDER_HEADING.sub("", block.text)
            return block
        block.number, block.sequence = match[1], ord(match[2]) - ord("A")
        block.more = fields.more if fields.last is None else not fields.last
        return block


def _find_skip_code(fields: AcarsFields) -> str | None:
    if not fields.text:
        return "no_text"
    block_id = fields.block_id  # a digit in a downlink and a letter in an uplink, or that character's code
    if block_id >= ord("A") if isinstance(block_id, int) else block_id.isalpha():
        return "uplink"
    if fields.label != REPORT_LABEL or fields.sublabel != REPORT_SUBLABEL:
        return "other_label"
    if not fields.tail.strip().lstrip("."):
        return "no_tail"
    return "no_time" if fields.time is None else None


def _join_headed_blocks(text: str) -> tuple[str, int]:
    """Return `text` without its block headings, up to the first lost block, and its number of headings.

    >>> _join_headed_blocks("D20AXX0101#DFBone,D20BXX0101#DFBtwo,D20DXX0101#DFBfour")
    ('one,two,', 3)
    """
    parts = BLOCK_HEADING.split(text)
    letters, texts = parts[2::4], parts[4::4]
    consecutive = takewhile(lambda index: ord(letters[index]) - ord(letters[0]) == index, range(len(texts)))
    return "".join(texts[index] for index in consecutive), len(texts)


def _split_paths(paths: Paths) -> list[KeyPath]:
    return [tuple(path.split(".")) for path in ([paths] if isinstance(paths, str) else paths)]


def _get_value(value: Any, path: Iterable[str]) -> Any:
    for key in path:
        if type(value) is not dict:
            return None
        value = value.get(key)
    return value


def _is_met(condition: Condition, document: Document) -> bool:
    return any(_get_value(document, path.split(".")) in values for path, values in condition.items())
