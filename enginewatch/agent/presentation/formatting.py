"""Text formatting shared by pages, exports, notifications and the terminal."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from math import isnan

from enginewatch.processors.schema.outputs import INSPECTION_REQUIRED_KINDS, PHASES, Alert, Health
from enginewatch.processors.schema.units import DAY_S
from enginewatch.processors.schema.unwatched import describe_unwatched

DISCLAIMER = (
    "enginewatch advises. It does not replace the manufacturer's limits or an approved maintenance programme."
)
ABBREVIATIONS = frozenset(
    ("egt", "hpc", "hpt", "lpc", "lpt", "n1", "n2", "n3", "ps3", "t3", "t25", "vbv", "vsv")
)
CODE_LABELS = {
    "wash": "probable wash",
    "shift": "trend shift",
    "takeoff": "take-off",
    "flight_summary": "flight summaries",
    "not_json": "not JSON",
    "late_reports": "persistently late reports",
}
RESOLUTION_LABELS = {"inspected": "inspected", "removed": "removed, not cleared", "superseded": "superseded"}
DISPOSITION_LABELS = {
    "scored": "scored",
    "repeat": "repeats, counted once",
    "maintenance": "maintenance events",
    "late": "late: older than a report already scored for that aircraft",
    "decoded": "ACARS blocks that completed a report",
    "awaiting_blocks": "ACARS blocks that did not yet complete a report",
    "supplement": "ACARS blocks that added oil or vibration values to a report",
    "later_block": "ACARS blocks that added nothing more to a report",
    "incomplete": "ACARS messages that ended with blocks missing",
    "unknown_layout": "ACARS messages in a layout that is not known",
    "not_a_report": "ACARS messages that are no engine report",
    "event": "ACARS reports of an engine event",
    "other_label": "radio traffic of other kinds",
}
BASELINE_LABELS = {
    "model": "a healthy engine of the type in the same conditions",
    "learned": "a baseline learned from this aircraft's own reports",
    "oem": "the manufacturer's baseline",
}
MIN_STALE_DAYS = 7
MIN_DISPLAYED_PROBABILITY = 0.01
FORMULA_PREFIX = re.compile(r"\s*[-=+@\t\r]")


def format_code(code: str) -> str:
    """Return the display label of `code`, which is an alert kind, a cause, a phase or a reject code.

    >>> format_code("bleed_leak"), format_code("egt_probe")
    ('bleed leak', 'EGT probe')
    """
    words = (word.upper() if word in ABBREVIATIONS else word for word in code.split("_"))
    return CODE_LABELS.get(code) or " ".join(words)


def format_disposition(code: str) -> str:
    """Return the display label of `code`, which is a key of a batch's message counts."""
    return DISPOSITION_LABELS.get(code) or format_code(code)


def format_integer(value: int) -> str:
    """Return `value` with thousands separators."""
    return f"{value:,}"


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by `noun`, in the plural unless `count` is 1.

    >>> format_count(1, "warning"), format_count(1200, "warning")
    ('1 warning', '1,200 warnings')
    """
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_position(line: Alert) -> str:
    """Return the engine position of `line`, or "whole aircraft" if it has none."""
    return "whole aircraft" if line.position is None else f"engine {line.position}"


def format_causes(line: Alert) -> str:
    """Return the likeliest causes of `line` with their probabilities, or "" if it has no diagnosis."""
    if [entry.cause for entry in line.causes] == ["unknown"]:
        return ""
    likely_causes = [entry for entry in line.causes[:3] if entry.probability >= MIN_DISPLAYED_PROBABILITY]
    return ", ".join(f"{format_code(entry.cause)} {entry.probability:.0%}" for entry in likely_causes)


def format_kind(line: Alert) -> str:
    """Return the condition of `line`, or else the kinds of its open findings, or else its own kind."""
    # `line.kind` is that of the first finding, which may have cleared.
    kinds = dict.fromkeys(finding.kind for finding in line.findings) or [line.kind]
    return " and ".join(map(format_code, [line.condition] if line.condition else kinds))


def format_headline(line: Alert) -> str:
    """Return the condition or kind of `line`, and its likeliest cause if it has one."""
    cause = line.causes[0].cause if line.causes else "unknown"
    return format_kind(line) if cause == "unknown" else f"{format_kind(line)}: {format_code(cause)}"


def format_resolution(line: Alert) -> str:
    """Return the display label of the resolution of `line`, which is a resolved line."""
    default_label = "ended, not inspected" if line.kind in INSPECTION_REQUIRED_KINDS else "resolved"
    return RESOLUTION_LABELS.get(line.resolution or "", default_label)


def format_occurrences(line: Alert) -> str:
    """Return the `count`, `peak` and `lowest` that `line` has, such as "3 occurrences, peak 1,060"."""
    count_text = line.count and format_count(line.count, "occurrence")
    peak_text = None if line.peak is None else f"peak {line.peak:,g}"
    lowest_text = None if line.lowest is None else f"lowest {line.lowest:,g}"
    return ", ".join(text for text in (count_text, peak_text, lowest_text) if text)


def format_transition(line: Alert, is_first: bool) -> str:
    """Return the state change that `line` reports. `is_first` is True for the line that opened the alert."""
    if line.state == "resolved":
        return f"{format_resolution(line)}."
    if not is_first and (occurrences := format_occurrences(line)):
        return f"now {occurrences}."
    cause = f" ({format_code(line.causes[0].cause)})" if format_causes(line) else ""
    return f"{'opened as' if is_first else 'now'} {line.severity}{cause}."


def format_time(time: datetime) -> str:
    """Return `time` as YYYY-MM-DD HH:MM."""
    return time.isoformat(" ", "minutes")[:16]


def format_unix_time(time_s: float) -> str:
    """Return the Unix time `time_s` as YYYY-MM-DD HH:MM, in UTC."""
    return format_time(datetime.fromtimestamp(time_s, UTC))


def format_date(time_s: float) -> str:
    """Return the UTC date of the Unix time `time_s` as YYYY-MM-DD."""
    return datetime.fromtimestamp(max(time_s, 0), UTC).date().isoformat()


def format_age(time_s: float | None, reference_s: float) -> str:
    """Return the age at `reference_s` of a figure from `time_s` if it is stale, and otherwise "".

    >>> format_age(0.0, 42.5 * DAY_S), format_age(0.0, 2 * DAY_S)
    ('42 days old', '')
    """
    if time_s is None or reference_s - time_s < MIN_STALE_DAYS * DAY_S:
        return ""
    return f"{format_count(int((reference_s - time_s) // DAY_S), 'day')} old"


def format_signed(value: float | None, digits: int = 1) -> str:
    """Return `value` with its sign and `digits` decimals, or a dash for None."""
    return "–" if value is None else f"{value:+z.{digits}f}"


def format_number(value: float | None, digits: int = 0, unit: str = "") -> str:
    """Return `value` with thousands separators, `digits` decimals and `unit`, or a dash for None."""
    return "–" if value is None else f"{value:z,.{digits}f}{unit}"


def format_interval(bounds: Sequence[float | None] | None) -> str:
    """Return the lower and the upper of `bounds`, or "" without them.

    >>> format_interval((900.4, None))
    '900 to more'
    """
    if not bounds:
        return ""
    return f"{format_number(bounds[0])} to {'more' if bounds[1] is None else format_number(bounds[1])}"


def list_unwatched_lines(unwatched_by_phase: Mapping[str, Mapping[str, str]]) -> list[str]:
    """Return the readings that are not trended, and why, from the latest `Score.unwatched` of each phase."""
    phases_by_line = defaultdict[str, list[str]](list)
    for phase in PHASES:
        for line in describe_unwatched(unwatched_by_phase.get(phase, {})):
            phases_by_line[line].append(format_code(phase))
    return [f"In {' and '.join(phases)} reports, {line}." for line, phases in phases_by_line.items()]


def format_health(health: Health, margin_c: float, *, has_open_warning: bool, point_count: int) -> str:
    """Return `health` with `margin_c`, or else the reason that the class is unknown.

    The reason depends on `has_open_warning`, and on the `point_count` of the engine's trend series.
    """
    if not isnan(margin_c):
        return f"health: {health}; EGT margin {margin_c:z.0f} °C"
    if health != "unknown":
        return f"health: {health}"
    if has_open_warning:
        return "margin not measured"
    if point_count == 1:
        return "one reading, so no trend yet; margin not measured"
    return "no adverse trend; margin not measured" if point_count else "no baseline, so health is not judged"


def escape_formula(text: str) -> str:
    """Prefix `text` with an apostrophe if a spreadsheet would evaluate it as a formula.

    >>> [escape_formula(text) for text in ("=1+1", " @x", "F-ABCD")]
    ["'=1+1", "' @x", 'F-ABCD']
    """
    return f"'{text}" if FORMULA_PREFIX.match(text) else text


def replace_unprintable(text: str) -> str:
    """Replace each control character in `text` with "?", so that a terminal does not interpret it."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else "?" for character in text)
