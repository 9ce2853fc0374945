"""Replays the reports of aircraft that have findings, and locates each finding's alert and shift in them."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import batched
from operator import attrgetter

import numpy as np

from enginewatch.models.baseline.physical import CONDITION_COUNT
from enginewatch.models.bundle import Baseline, Bundle
from enginewatch.models.compiled import Records
from enginewatch.models.hypotheses import get_typical_k
from enginewatch.models.noise import complete_noise
from enginewatch.models.physics.gas_path import MAX_CHANNELS, get_units_per_pct
from enginewatch.models.shift_measurement import DeviationSeries, MeasuredShift, OnsetBounds, measure_shift
from enginewatch.processors.health.update import UNTRENDED_FLAGS
from enginewatch.processors.monitor import Monitor
from enginewatch.processors.results import StageOutputs
from enginewatch.processors.runner import Runner
from enginewatch.processors.schema.finding_codes import ConfirmedFinding, TimeBasis
from enginewatch.processors.schema.identity import normalize_registration, normalize_serial
from enginewatch.processors.schema.messages import MAX_ENGINES, Report
from enginewatch.processors.schema.outputs import PHASES, Alert, ComponentProbability, get_kinds
from enginewatch.processors.schema.units import DAY_S
from enginewatch.processors.training.simulated_reports import BATCH_REPORT_COUNT

# In reports from a finding's time: the first and last onset of its shift, and the first end of its ramp.
ONSET_OFFSETS: dict[TimeBasis, tuple[int, int, int]] = {
    "onset": (-3, 10, -3), "alert": (-100, 0, -20), "finding": (-100, 0, -60),
}  # fmt: skip
REPORTS_BEFORE, REPORTS_AFTER = 130, 50  # the series that is analysed, around a finding's time
# The alert may open this many days after a finding's time, which may be only a date. An alert of this replay
# may also open later than the live one did.
MAX_ALERT_DELAY_DAYS: dict[TimeBasis, float] = {"onset": 0.0, "alert": 3.0, "finding": 1.0}
MAX_FINDING_DELAY_DAYS = 30.0  # after the alert resolved, or after the engine's last report
UNDIAGNOSED = ComponentProbability("unknown", 0.0)

ROW = np.dtype(
    [
        ("day", "f8"),
        ("phase", "i8"),
        ("position", "i8"),
        ("installation", "i8"),
        ("conditions", "f8", CONDITION_COUNT),
        ("deviation", "f8", MAX_CHANNELS),
    ]
)


@dataclass(slots=True)
class ShiftAlert:
    position: int | None
    opened_day: float
    # The most confident diagnosis of the alert's lines. The last one may follow the repair.
    diagnosis: ComponentProbability = UNDIAGNOSED
    resolved_day: float = math.inf


@dataclass
class AircraftHistory:
    """One aircraft's deviations from `baselines`, and its shift alerts."""

    baselines: dict[str, Baseline]
    rows: Records  # of `ROW`, in time order
    serials: list[str]  # each row's normalized serial; empty if it has none
    alerts: list[ShiftAlert] = field(default_factory=list)

    def find_position(self, finding: ConfirmedFinding) -> int | None:
        """Return the position of the engine of `finding` at its time, or None if it is ambiguous."""
        if len(rows := self._select_serial(finding)):
            return int(rows["position"][np.abs(rows["day"] - _get_day(finding)).argmin()])
        if finding.serial and any(self.serials):
            return None
        positions = np.unique(self.rows["position"]).tolist()
        if finding.position is None:
            return positions[0] if len(positions) == 1 else None
        return finding.position if finding.position in positions else None

    def find_shift_alert(self, finding: ConfirmedFinding, position: int) -> ShiftAlert | None:
        """Return the last shift alert at `position` that `finding` may have closed."""
        day = self._get_engine_day(finding)
        last_opened_day = day + MAX_ALERT_DELAY_DAYS[finding.time_basis]
        first_resolved_day = day - MAX_FINDING_DELAY_DAYS * (finding.time_basis == "finding")
        alerts = (
            alert
            for alert in self.alerts
            if alert.position == position
            and alert.opened_day <= last_opened_day
            and alert.resolved_day >= first_resolved_day
        )
        return max(alerts, key=attrgetter("opened_day"), default=None)

    def measure_shift(self, finding: ConfirmedFinding, position: int) -> MeasuredShift | None:
        """Return the shift of `finding` at `position`, from the phase in which it is clearest."""
        alert = self.find_shift_alert(finding, position)
        day = alert.opened_day if alert else self._get_engine_day(finding)
        offsets = np.array(ONSET_OFFSETS["alert" if alert else finding.time_basis])
        shifts = []
        for phase, baseline in self.baselines.items():
            series = _build_series(
                self.rows[self.rows["phase"] == PHASES.index(phase)], position, day, baseline
            )
            if series:
                indexes = np.searchsorted(series.day, day) + offsets
                shifts.append(measure_shift(series, OnsetBounds(*series.day.take(indexes, mode="clip"))))
        return max(filter(None, shifts), key=attrgetter("chi_squared"), default=None)

    def _select_serial(self, finding: ConfirmedFinding) -> Records:
        serial = normalize_serial(finding.serial)
        return np.asarray(self.rows[[bool(serial) and each == serial for each in self.serials]])

    def _get_engine_day(self, finding: ConfirmedFinding) -> float:
        """Return the day of `finding` or, if its engine had been removed, that of its last report."""
        days = self._select_serial(finding)["day"]
        is_removed = len(days) and days[-1] < self.rows["day"][-1]
        return min(_get_day(finding), float(days[-1])) if is_removed else _get_day(finding)


def _get_day(finding: ConfirmedFinding) -> float:
    return finding.time.timestamp() / DAY_S


def _build_series(rows: Records, position: int, day: float, baseline: Baseline) -> DeviationSeries | None:
    """Return the deviations of `position` in one phase's `rows` around `day`, relative to its sisters."""
    days, report_indexes = np.unique(rows["day"], return_inverse=True)
    if not len(days) or np.abs(days - day).min() > MAX_FINDING_DELAY_DAYS:
        return None
    table = np.zeros((len(days), MAX_ENGINES), ROW)
    table["deviation"] = np.nan
    table[report_indexes, rows["position"] - 1] = rows
    index = max(int(np.searchsorted(days, day, "right")) - 1, 0)
    # An engine change at any position is a step too, so only the engines installed on `day` are used.
    earlier = table["installation"][index::-1]
    installations = earlier[(earlier > 0).argmax(axis=0), np.arange(MAX_ENGINES)]
    window = slice(max(index - REPORTS_BEFORE, 0), index + REPORTS_AFTER)
    table, days = table[window], days[window]
    is_installed = (table["installation"] == installations) & (installations > 0)
    units_per_pct = get_units_per_pct(get_typical_k(baseline))
    with np.errstate(all="ignore"):  # an implausible reading becomes NaN
        deviation_pct = 100 * np.log1p(table["deviation"] / units_per_pct / 100)
    deviation_pct[~is_installed] = np.nan
    relative_pct, noise = deviation_pct[:, position - 1], complete_noise(baseline.noise)
    # A sister that was absent for most of the series would remove those reports.
    is_sister = 2 * is_installed.sum(axis=0) > is_installed[:, position - 1].sum()
    is_sister[position - 1] = False
    if is_sister.any():
        relative_pct = relative_pct - deviation_pct[:, is_sister].mean(axis=1)
        wander_per_day = noise.own_wander_per_day * (1 + 1 / is_sister.sum())
    else:
        wander_per_day = noise.own_wander_per_day + noise.common_wander_per_day
    return DeviationSeries(
        days,
        table["conditions"][:, position - 1],
        relative_pct,
        deviation_pct[:, position - 1],
        wander_per_day,
    )


def replay_aircraft(
    monitor: Monitor, reports: Sequence[Report], bundle: Bundle
) -> dict[str, AircraftHistory]:
    """Run `reports` through `monitor`. Return each history under `bundle`, by normalized registration."""
    baselines = monitor.registry.baselines
    models = [
        index for index, b in enumerate(baselines) if any(b is own for own in bundle.baselines.values())
    ]
    runner, lines = Runner(monitor), list[Alert]()
    rows_by_name: defaultdict[str, list[tuple[np.void, str]]] = defaultdict(list)
    for batch in batched(sorted(reports, key=attrgetter("time")), BATCH_REPORT_COUNT, strict=False):
        result = runner.process_messages(batch)
        lines += [line for line in result.alerts if "shift" in get_kinds(line)]
        for stage in result.stages:
            for name, row, serial in _extract_rows(stage, models):
                rows_by_name[name].append((row, serial))
    histories = {
        normalize_registration(name): AircraftHistory(
            bundle.baselines, np.array([row for row, _ in rows], ROW), [serial for _, serial in rows]
        )
        for name, rows in rows_by_name.items()
    }
    alerts: dict[str, ShiftAlert] = {}
    for line in lines:
        day = line.time.timestamp() / DAY_S
        if line.id not in alerts and (history := histories.get(normalize_registration(line.aircraft))):
            history.alerts.append(alerts.setdefault(line.id, ShiftAlert(line.position, day)))
        if alert := alerts.get(line.id):
            alert.diagnosis = max((alert.diagnosis, *line.components), key=attrgetter("probability"))
            alert.resolved_day = day if line.state == "resolved" else math.inf
    return histories


def _extract_rows(stage: StageOutputs, models: Sequence[int]) -> Iterator[tuple[str, np.void, str]]:
    """Yield the aircraft, the `ROW` and the serial of each trended row of `stage` under one of `models`."""
    columns = stage.batch.columns
    is_trended = (stage.trend_rows["flags"] & UNTRENDED_FLAGS == 0) & (columns.rows["installation"] > 0)
    indexes = np.flatnonzero(is_trended & np.isin(columns.rows["model"], models))
    sources, report_indexes, rows = (
        columns.rows[indexes],
        columns.report_of_row[indexes],
        np.zeros(len(indexes), ROW),
    )
    rows["day"], rows["phase"] = (
        columns.reports["time_s"][report_indexes] / DAY_S,
        columns.reports["phase"][report_indexes],
    )
    rows["position"], rows["installation"] = sources["engine"] + 1, sources["installation"]
    rows["conditions"], rows["deviation"] = sources["conditions"], stage.trend_rows["deviation"][indexes]
    for row, index, report_index in zip(rows, indexes.tolist(), report_indexes.tolist(), strict=True):
        yield stage.batch.reports[report_index].aircraft, row, normalize_serial(columns.engines[index].serial)
