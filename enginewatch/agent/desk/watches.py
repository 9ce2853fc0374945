"""Fleet-level alerts. Each watch yields its current alerts, which `run_watches` opens and resolves."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import groupby
from statistics import fmean
from typing import Any

from msgspec import structs
from sqlalchemy import Connection, exists, func, select
lazy from river.drift import PageHinkley

from enginewatch.agent.desk.alert_service import AlertService
from enginewatch.agent.desk.maintenance import list_work
from enginewatch.agent.desk.renames import RENAMES_BOOKMARK
from enginewatch.agent.notifications.notification import WHOLE_FLEET
from enginewatch.agent.presentation import formatting
from enginewatch.agent.storage.cases import decode_case, find_cases, to_utc_datetime
from enginewatch.agent.storage.database import Database, get_bookmark
from enginewatch.agent.storage.decoding import compute_fingerprint
from enginewatch.agent.storage.history import list_reporting_days
from enginewatch.agent.storage.schema import alerts, days, installations
from enginewatch.processors.schema.outputs import Alert, AlertKind
from enginewatch.processors.schema.units import DAY_S

RESOLVED_SUMMARIES = {
    "aircraft_silent": "The aircraft is reporting again.",
    "feed_silent": "Reports are arriving again.",
    "back_in_service": "A shop visit or a finding has been recorded.",
    "baseline_stale": "The fleet is back on its baseline, or another model has taken over.",
}
MIN_REGULAR_REPORT_COUNT = 20  # with fewer reports, an aircraft outside the fleet file is not monitored
MAX_SILENT_DAYS = 30  # an aircraft silent for longer at its first check is assumed to have left the fleet
CORRECTIVE_WORK_KINDS = ("shop_visit", "repair")
MIN_DRIFT_ENGINE_COUNT = 10  # with fewer engines, model drift is indistinguishable from engine faults
DRIFT_REFERENCE_DAYS, DRIFT_RECENT_DAYS = 14, 7


def run_watches(
    database: Database, alert_service: AlertService, now_s: float, last_score_s: float | None
) -> None:
    """Open and resolve the fleet-level alerts at `now_s`.

    `last_score_s` is when the last score was received. None disables the check for a silent feed.
    """
    with database.open_connection() as connection:
        firing = {
            c.line.id: c.line
            for c in find_cases(connection, alerts.c.kind.in_(RESOLVED_SUMMARIES), alerts.c.is_firing)
        }
        watches = _FleetWatches(connection, alert_service, now_s, firing.keys())
        detected = {
            line.id: line
            for line in (
                *watches.find_silent_feed(last_score_s),
                *watches.find_silent_aircraft(
                    {line.aircraft for line in firing.values() if line.kind == "aircraft_silent"}
                ),
                *watches.find_reinstalled_engines(),
                *watches.find_stale_baselines(),
            )
        }
    lines = [line for alert_id, line in detected.items() if alert_id not in firing] + [
        structs.replace(
            line,
            state="resolved",
            resolution="cleared",
            time=watches.now,
            summary=RESOLVED_SUMMARIES[line.kind],
            advice="No action is needed.",
        )
        for alert_id, line in firing.items()
        if alert_id not in detected
    ]
    if lines:
        with database.begin_transaction() as connection:
            alert_service.apply_alerts(connection, lines, now_s)


class _FleetWatches:
    def __init__(
        self, connection: Connection, alert_service: AlertService, now_s: float, firing_ids: Collection[str]
    ) -> None:
        self._firing_ids, self._former_names = firing_ids, defaultdict[str, list[str]](list)
        for old_name, new_name in (get_bookmark(connection, RENAMES_BOOKMARK) or {}).items():
            self._former_names[alert_service.resolve_aircraft(new_name)].append(old_name)
        self._connection = connection
        self._settings, self._fleet = alert_service.settings, alert_service.fleet
        self._now_s, self.now = now_s, to_utc_datetime(int(now_s))
        day_count = max(self._settings.aircraft_silent_days + 1, DRIFT_RECENT_DAYS)
        self._active_days = list_reporting_days(connection, now_s, day_count)

    def _build_line(
        self, kind: AlertKind, identity: object, aircraft: str, summary: str, advice: str
    ) -> Alert:
        # An alert that opened before a rename keeps its id.
        ids = [
            compute_fingerprint(kind, each, identity) for each in (aircraft, *self._former_names[aircraft])
        ]
        alert_id = next((each for each in ids if each in self._firing_ids), ids[0])
        return Alert(alert_id, aircraft, None, None, self.now, kind, "warning", "firing", (), summary, advice)

    def find_silent_feed(self, last_score_s: float | None) -> Iterator[Alert]:
        """Yield an alert if `last_score_s` is more than `feed_silent_h` ago."""
        limit_h = self._settings.feed_silent_h
        if last_score_s is not None and limit_h and self._now_s - last_score_s > 3600 * limit_h:
            since = formatting.format_time(to_utc_datetime(last_score_s))
            summary = f"Nothing scored since {since} UTC: no engine is being watched."
            advice = "Check the feed, the broker and the rejects topic."
            yield self._build_line("feed_silent", last_score_s, WHOLE_FLEET, summary, advice)

    def find_silent_aircraft(self, alerted_aircraft: set[str]) -> Iterator[Alert]:
        """Yield an alert per silent aircraft. `alerted_aircraft` are exempt from `MAX_SILENT_DAYS`.

        Only whole days on which other aircraft reported count, so a feed outage raises no aircraft alert.
        """
        silent_days = self._settings.aircraft_silent_days
        if not silent_days or len(self._active_days) <= silent_days:
            return
        cutoff_s, newest_s = self._active_days[silent_days] * DAY_S, func.max(installations.c.last_s)
        query = select(installations.c.aircraft, newest_s, func.max(installations.c.reports))
        for name, last_s, report_count in self._connection.execute(
            query.group_by(installations.c.aircraft).having(newest_s < cutoff_s)
        ):
            is_regular = report_count >= MIN_REGULAR_REPORT_COUNT or name in self._fleet.aircraft
            if name in alerted_aircraft or (is_regular and last_s > cutoff_s - MAX_SILENT_DAYS * DAY_S):
                since = formatting.format_time(to_utc_datetime(last_s))
                summary = f"No report since {since} UTC, unlike the rest of the fleet."
                advice = (
                    "If it is flying, check its data link and recorder: its engines are not being watched."
                )
                yield self._build_line("aircraft_silent", last_s, name, summary, advice)

    def find_reinstalled_engines(self) -> Iterator[Alert]:
        """Yield an alert per engine reinstalled with an unresolved alert and no corrective work."""
        later, earlier = installations, installations.alias()
        has_moved = exists().where(earlier.c.serial == later.c.serial, earlier.c.last_s < later.c.first_s)
        is_unresolved = alerts.c.closed_by.is_(None) & (alerts.c.removed | alerts.c.is_open)
        is_reinstalled = (
            (later.c.serial == alerts.c.serial) & (later.c.first_s > alerts.c.opened_s) & has_moved
        )
        query = select(alerts).where(
            is_unresolved, alerts.c.kind.not_in(RESOLVED_SUMMARIES), exists().where(is_reinstalled)
        )
        for row in self._connection.execute(query).all():
            case = decode_case(row)
            original = case.line
            installation_rows = self._connection.execute(
                select(installations)
                .where(installations.c.serial == row.serial)
                .order_by(installations.c.first_s)
            ).all()
            if any(
                work.kind in CORRECTIVE_WORK_KINDS and work.time.timestamp() > case.opened_s - DAY_S
                for work in list_work(self._connection, self._fleet, installation_rows)
            ):
                continue
            installation = next(each for each in installation_rows if each.first_s > case.opened_s)
            summary = (
                f"Engine {original.serial} left {original.aircraft} with an open alert, and has been "
                f"flying again since {formatting.format_date(installation.first_s)} with no shop visit on "
                f"record. The alert was: {original.summary}"
            )
            advice = f"Record the shop visit, if there was one. Otherwise: {original.advice}"
            line = self._build_line("back_in_service", original.id, installation.aircraft, summary, advice)
            yield structs.replace(
                line,
                position=installation.position,
                serial=original.serial,
                severity=original.severity,
                causes=original.causes,
            )

    def find_stale_baselines(self) -> Iterator[Alert]:
        """Yield an alert per model whose fleet-mean cruise EGT deviation has drifted."""
        if not self._settings.baseline_drift_c or len(self._active_days) < DRIFT_RECENT_DAYS:
            return
        is_recent = installations.c.last_s >= self._active_days[DRIFT_RECENT_DAYS - 1] * DAY_S
        models_in_use = select(installations.c.model).where(is_recent).group_by(installations.c.model)
        query = select(days).where(
            days.c.model.in_(models_in_use.having(func.count() >= MIN_DRIFT_ENGINE_COUNT)),
            days.c.compared >= MIN_DRIFT_ENGINE_COUNT,
            days.c.day < self._active_days[0],  # the newest day is incomplete
        )
        for model, rows in groupby(
            self._connection.execute(query.order_by(days.c.model, days.c.day)), lambda r: r.model
        ):
            if drift := _detect_drift(list(rows), self._settings.baseline_drift_c):
                day, drift_c = drift
                summary = (
                    f"The engines on model {model} have together moved {drift_c:+.1f} °C in cruise EGT "
                    f"from where they began; this was clear by {formatting.format_date(day * DAY_S)}."
                )
                advice = (
                    "Look for a fleet-wide change, such as software or units. Then train the model again."
                )
                yield self._build_line("baseline_stale", (model, day), WHOLE_FLEET, summary, advice)


def _detect_drift(rows: list[Any], tolerance_c: float) -> tuple[int, float] | None:
    """Return the day on which the Page-Hinkley test detects drift in `rows`, and the drift in °C.

    Return None if the recent mean is within `tolerance_c` of the reference mean.
    """
    means_c = [row.egt_deviation_sum_c / row.compared for row in rows]
    if len(means_c) < DRIFT_REFERENCE_DAYS + DRIFT_RECENT_DAYS:
        return None
    drift_c = fmean(means_c[-DRIFT_RECENT_DAYS:]) - fmean(means_c[:DRIFT_REFERENCE_DAYS])
    if abs(drift_c) < tolerance_c:
        return None

    detector = PageHinkley(
        DRIFT_REFERENCE_DAYS, delta=tolerance_c / 2, threshold=DRIFT_RECENT_DAYS * tolerance_c
    )
    for row, mean_c in zip(rows, means_c, strict=True):
        detector.update(mean_c)
        if detector.drift_detected:
            return row.day, drift_c
    return None
