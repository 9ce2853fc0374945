"""Reads the histories of the few aircraft that the report plots back from a replay's output files.

The replay itself therefore keeps no series, and its memory does not depend on the length of the input.
"""

import math
from bisect import bisect_right
from collections import defaultdict, deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Raw, Struct

from enginewatch.agent.presentation.channels import FLIGHT_SUMMARY_METRICS
from enginewatch.agent.presentation.finding_times import update_finding_times_s
from enginewatch.agent.presentation.onset import REPORTS_AFTER_ALERT, REPORTS_BEFORE_ALERT
from enginewatch.agent.presentation.readings import (
    FLIGHT_SUMMARY_PHASE,
    PHASE_NAMES,
    Readings,
    build_readings,
    concatenate_readings,
)
from enginewatch.agent.presentation.trends import PlottedAlert
from enginewatch.agent.report.alert_log import Location
from enginewatch.agent.storage.decoding import (
    ALERT_DECODER,
    INDEX_BY_PHASE,
    READING_FIELDS,
    SCORE_DECODER,
    FlightSummaryLine,
    decode_lines,
    get_summary_values,
)
from enginewatch.processors.schema.identity import is_engine_change

SAMPLED_REPORT_COUNT = 300  # of a position, besides its latest reports and those around its alerts
MAX_DETAILED_ALERT_COUNT = 16  # of an aircraft: the latest
MAX_OUTLIER_COUNT = 200  # of a position in one phase
# Most frames have nothing but samples. This text marks them, and is near the end of the line.
NO_SNAPSHOT_OR_SUMMARY = b',"snapshots":[],"trace":'


class ScoreHeader(Struct, gc=False):
    """The fields that decide whether a score line is needed."""

    time: datetime
    position: int
    phase: str | None = None  # a flight's score has none
    flags: tuple[str, ...] = ()
    rate_hz: float | None = None
    snapshots: tuple[Raw, ...] = ()
    flight_summaries: list[FlightSummaryLine] | None = None


_decode_header = msgspec.json.Decoder(ScoreHeader).decode


class ReportSampler:
    """Selects the score lines of one position and phase that are plotted.

    These are every `stride`-th, the outliers, the latest, and all around each of the sorted `alert_times_s`.
    """

    def __init__(self, stride: int, alert_times_s: Sequence[float]) -> None:
        self._stride, self._alert_times_s = stride, alert_times_s
        self._selected: list[bytes] = []
        self._recent = deque[bytes | None](maxlen=REPORTS_BEFORE_ALERT)  # None for a selected line
        self._line_count = self._passed_alert_count = self._detailed_until = self._outlier_count = 0

    def add_line(self, line: bytes, header: ScoreHeader) -> None:
        """Consider `line`, which has `header`."""
        passed_alert_count = bisect_right(self._alert_times_s, header.time.timestamp())
        if passed_alert_count > self._passed_alert_count:
            self._select_recent()
            self._detailed_until = self._line_count + REPORTS_AFTER_ALERT
        self._passed_alert_count = passed_alert_count
        self._outlier_count += (is_outlier := "outlier" in header.flags)
        is_selected = (
            self._line_count % self._stride == 0
            or self._line_count <= self._detailed_until
            or (is_outlier and self._outlier_count <= MAX_OUTLIER_COUNT)
        )
        if is_selected:
            self._selected.append(line)
        self._recent.append(None if is_selected else line)
        self._line_count += 1

    def _select_recent(self) -> None:
        self._selected += filter(None, self._recent)
        self._recent.clear()

    def take_lines(self) -> list[bytes]:
        """Return the selected lines, once all have been added."""
        self._select_recent()
        lines, self._selected = self._selected, []
        return lines


@dataclass(slots=True)
class ReplayHistory:
    """The plotted data of some aircraft."""

    alerts: dict[str, list[PlottedAlert]]  # keyed by aircraft
    readings: dict[Location, Readings] = field(default_factory=dict)
    # The serials of each position in time order, each with the time of its first plotted report.
    serials: dict[Location, list[tuple[float, str]]] = field(default_factory=dict)
    traces: list[dict[int, Readings]] = field(default_factory=list)  # of each plotted flight, by position


def read_history(scores_path: Path, alerts_path: Path, report_counts: Mapping[str, int]) -> ReplayHistory:
    """Return the data of the aircraft in `report_counts`, which has the number of reports of each."""
    history = ReplayHistory(_read_alerts(alerts_path, report_counts))
    samplers: dict[tuple[str, int, str | None], ReportSampler] = {}
    summary_rows = defaultdict[Location, list[tuple[Any, ...]]](list)

    def add_report(aircraft: str, line: bytes, header: ScoreHeader) -> None:
        if (key := (aircraft, header.position, header.phase)) not in samplers:
            alert_times_s = sorted({alert.opened_s for alert in history.alerts[aircraft]})
            stride = max(math.ceil(report_counts[aircraft] / SAMPLED_REPORT_COUNT), 1)
            samplers[key] = ReportSampler(stride, alert_times_s[-MAX_DETAILED_ALERT_COUNT:])
        samplers[key].add_line(line, header)

    for aircraft, line in _read_aircraft_lines(scores_path, report_counts):
        if line.rfind(NO_SNAPSHOT_OR_SUMMARY) >= 0:
            continue
        header = _decode_header(line)
        if header.rate_hz is None:
            add_report(aircraft, line, header)
            continue
        for snapshot in map(bytes, header.snapshots):
            add_report(aircraft, snapshot, _decode_header(snapshot))
        for summary in header.flight_summaries or ():
            row = (
                summary.time.timestamp(),
                PHASE_NAMES.index(FLIGHT_SUMMARY_PHASE),
                *get_summary_values(summary),
            )
            summary_rows[aircraft, header.position].append(row)

    samplers_by_location = defaultdict[Location, list[ReportSampler]](list)
    for (aircraft, position, _), sampler in samplers.items():
        samplers_by_location[aircraft, position].append(sampler)
    for location in dict.fromkeys([*samplers_by_location, *summary_rows]):
        lines = [line for sampler in samplers_by_location[location] for line in sampler.take_lines()]
        reports, history.serials[location] = _decode_reports(lines)
        summaries = build_readings(("phase", *FLIGHT_SUMMARY_METRICS), summary_rows[location])
        history.readings[location] = concatenate_readings([reports, summaries])
    return history


def _read_aircraft_lines(path: Path, names: Collection[str]) -> Iterator[tuple[str, bytes]]:
    """Yield the score lines of the aircraft `names`. A line starts with its aircraft, so none is decoded."""
    names_by_prefix = {msgspec.json.encode({"aircraft": name}).removesuffix(b"}"): name for name in names}
    with path.open("rb", buffering=1 << 20) as file:
        for line in file:
            if name := names_by_prefix.get(line[: line.find(b',"time":')]):
                yield name, line


def _read_alerts(path: Path, names: Collection[str]) -> dict[str, list[PlottedAlert]]:
    alerts: dict[str, dict[str, PlottedAlert]] = {name: {} for name in names}
    with path.open("rb") as file:
        for line in map(ALERT_DECODER.decode, file):
            if line.aircraft in alerts and line.state == "firing":
                known = alerts[line.aircraft].get(line.id) or PlottedAlert(line, line.time.timestamp())
                times_s = update_finding_times_s(known.line, known.finding_times_s, line)
                alerts[line.aircraft][line.id] = PlottedAlert(line, known.opened_s, times_s)
    return {name: list(alerts_by_id.values()) for name, alerts_by_id in alerts.items()}


def _decode_reports(lines: Sequence[bytes]) -> tuple[Readings, list[tuple[float, str]]]:
    """Return the readings in the score `lines` of one position, and each change of its serial."""
    scores = sorted(decode_lines(SCORE_DECODER, lines), key=lambda score: score.time)
    serials: list[tuple[float, str]] = []
    for score in scores:
        if score.serial and (not serials or is_engine_change(serials[-1][1], score.serial)):
            serials.append((score.time.timestamp(), score.serial))
    rows = [
        (
            score.time.timestamp(),
            INDEX_BY_PHASE.get(score.phase, -1),
            score.is_late,
            *score.get_reading_values(),
        )
        for score in scores
    ]
    return build_readings(("phase", "is_late", *READING_FIELDS), rows), serials
