"""Assigns each score to an installation: one engine serial at one position of one aircraft."""

from collections import defaultdict
from typing import Any

from msgspec import Struct, field
from sqlalchemy import Connection, bindparam, func, select

from enginewatch.agent.presentation.channels import GAS_PATH_CHANNELS, MECHANICAL_CHANNELS
from enginewatch.agent.storage.decoding import ScoreLine
from enginewatch.agent.storage.schema import installations
from enginewatch.processors.ingest.timeline import MIN_STRAY_OFFSET_S
from enginewatch.processors.schema.identity import is_engine_change, normalize_serial
from enginewatch.processors.schema.messages import MAX_ENGINES

GAS_PATH_TREND_FIELDS = tuple(channel.trend_field for channel in GAS_PATH_CHANNELS)
MECHANICAL_TREND_FIELDS = tuple(channel.trend_field for channel in MECHANICAL_CHANNELS)
NO_GAS_PATH_TRENDS, NO_MECHANICAL_TRENDS = (
    (None,) * len(GAS_PATH_CHANNELS),
    (None,) * len(MECHANICAL_CHANNELS),
)
SERIALS_QUERY = select(installations.c.serial).where(installations.c.aircraft == bindparam("aircraft"))


def get_latest_score_s(connection: Connection) -> float:
    """Return the latest `last_s` of all installations, or 0 if there are none."""
    return connection.scalar(select(func.max(installations.c.last_s))) or 0.0


def find_stored_serial(connection: Connection, aircraft: str, serial: str | None) -> str | None:
    """Return `serial` in the spelling that the installations of `aircraft` use, or unchanged if none does."""
    if not serial:
        return serial
    stored_serials = connection.scalars(SERIALS_QUERY, {"aircraft": aircraft}).all()
    return next(
        (each for each in stored_serials if each and not is_engine_change(each, serial)),
        serial,
    )


class Installation(Struct, gc=False):
    """A row of the `installations` table."""

    id: int
    aircraft: str
    position: int
    serial: str | None
    first_s: float
    last_s: float
    removed_s: float | None = None
    reports: int = 0
    reported_s: float = 0.0  # time of the latest report; `last_s` includes frames
    health: str = "unknown"
    health_basis: str = ""
    model: str | None = None
    egt_margin_c: float | None = None
    # The values of `GAS_PATH_TREND_FIELDS` and `MECHANICAL_TREND_FIELDS`, which are a column each.
    gas_path_trends: tuple[float | None, ...] = NO_GAS_PATH_TRENDS
    mechanical_trends: tuple[float | None, ...] = NO_MECHANICAL_TRENDS
    oil_consumption_qt_h: float | None = None
    cycles: float | None = None
    trend_s: float | None = None
    margin_s: float | None = None
    engine_type: str | None = None
    baseline: str | None = None
    unwatched: dict[str, dict[str, str]] = field(default_factory=dict)
    outlook: dict[str, Any] = field(default_factory=dict)


def _decode_installation(row: dict[str, Any]) -> Installation:
    row["gas_path_trends"] = tuple(map(row.pop, GAS_PATH_TREND_FIELDS))
    row["mechanical_trends"] = tuple(map(row.pop, MECHANICAL_TREND_FIELDS))
    return Installation(**row)


class InstallationIndex:
    """An in-memory cache of all installations, which remains valid because only the leader stores scores."""

    def __init__(self, connection: Connection) -> None:
        # Installations modified since the last flush, keyed by id.
        self.modified: dict[int, Installation] = {}
        # Maps each serial spelling received since the last flush to the stored spelling.
        self.serial_aliases: dict[str, str] = {}
        self._spellings: dict[str, str] = {}  # maps a normalized serial to its first received spelling
        # Installations, keyed by aircraft and position. The current installation is the last of each list.
        self._sequences = defaultdict[tuple[str, int], list[Installation]](list)
        self._last_id = 0
        order = installations.c.removed_s.is_(None), installations.c.first_s
        for row in connection.execute(select(installations).order_by(*order)).mappings():
            self._sequences[row["aircraft"], row["position"]].append(_decode_installation(dict(row)))
            self._last_id = max(self._last_id, row["id"])
            if row["serial"]:
                self._spellings.setdefault(normalize_serial(row["serial"]), row["serial"])

    def assign_score(self, score: ScoreLine, time_s: float) -> Installation:
        """Return the installation of `score`, whose time is `time_s`. An engine change creates one."""
        sequence = self._sequences[score.aircraft, score.position]
        if score.serial and not (sequence and sequence[-1].serial == score.serial):
            spelling = self._spellings.setdefault(normalize_serial(score.serial), score.serial)
            if spelling != score.serial:
                self.serial_aliases[score.serial] = spelling
                score.serial = spelling
        if not sequence:
            sequence.append(installation := self._create_installation(score, time_s))
        elif time_s < sequence[-1].last_s:
            installation = self._assign_late_score(sequence, score, time_s)
        elif is_engine_change(sequence[-1].serial, score.serial):
            removed = sequence[-1]
            removed.removed_s = time_s
            self.modified[removed.id] = removed
            sequence.append(installation := self._create_installation(score, time_s))
        else:
            installation = sequence[-1]
            installation.serial = installation.serial or score.serial
        self.modified[installation.id] = installation
        return installation

    def rewind_stray_date(self, score: ScoreLine, time_s: float, *, is_frame: bool) -> None:
        """Reset the aircraft's times to `time_s` if `score` shows that the monitor discarded a stray date.

        Such a `score` is not late, although it is more than a day older than `last_s`. If `is_frame`,
        a `last_s` set by a report is not reset, because recordings may arrive days after the reports.
        """
        sequence = self._sequences.get((score.aircraft, score.position))
        if not sequence or (current := sequence[-1]).last_s - time_s <= MIN_STRAY_OFFSET_S or score.is_late:
            return
        if is_frame and current.last_s == current.reported_s:
            return
        # Lateness is tracked per phase, so a score of an earlier installation may lack the `late` flag.
        if is_engine_change(current.serial, score.serial) or any(
            time_s <= removed.last_s for removed in sequence[:-1]
        ):
            return
        current.first_s = min(current.first_s, time_s)
        for removed in sequence[:-1]:
            removed.removed_s = min(removed.removed_s or time_s, time_s)
            self.modified[removed.id] = removed
        for position in range(1, MAX_ENGINES + 1):  # a sister engine may not report again
            for installation in self._sequences.get((score.aircraft, position), [])[-1:]:
                if installation.first_s <= time_s:
                    installation.last_s = min(installation.last_s, time_s)
                    installation.reported_s = min(installation.reported_s, time_s)
                    self.modified[installation.id] = installation

    def _assign_late_score(
        self, sequence: list[Installation], score: ScoreLine, time_s: float
    ) -> Installation:
        candidates = [each for each in sequence if not is_engine_change(each.serial, score.serial)]
        if candidates:
            installation = next((c for c in reversed(candidates) if c.first_s <= time_s), candidates[0])
            installation.first_s = min(installation.first_s, time_s)
        else:
            sequence.insert(0, installation := self._create_installation(score, time_s))
            installation.removed_s = max(sequence[1].first_s, time_s)
        return installation

    def _create_installation(self, score: ScoreLine, time_s: float) -> Installation:
        self._last_id += 1
        return Installation(self._last_id, score.aircraft, score.position, score.serial, time_s, time_s)
