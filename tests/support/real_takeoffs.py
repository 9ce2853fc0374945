"""Single-flight EGT margins of real CFM56 take-offs, which tests assert on and a benchmark prints."""

from itertools import chain
from typing import NamedTuple

import numpy as np

from enginewatch.processors.health.records import ReadingStatus
from enginewatch.processors.health.takeoff_margins import compute_margin_readings
from tests.support.monitoring import create_monitor

MIN_DERATE_N1_PCT = 1.0  # the minimum of N1 limit minus N1 for a derated take-off


class TakeoffMargins(NamedTuple):
    """The EGT margin and the derate flag of each take-off of one engine."""

    margins_c: np.ndarray
    is_derated: np.ndarray

    @property
    def standard_deviation_c(self):
        """The sample standard deviation of `margins_c`."""
        return self.margins_c.std(ddof=1)

    @property
    def derate_bias_c(self):
        """The mean margin of derated take-offs minus the mean margin of full-thrust take-offs."""
        return self.margins_c[self.is_derated].mean() - self.margins_c[~self.is_derated].mean()


def compute_margins_by_serial(reports_by_aircraft, bundles=None):
    """Return the `TakeoffMargins` of each engine in `reports_by_aircraft` that has at least two take-offs."""
    reports = [
        report for report in chain.from_iterable(reports_by_aircraft.values()) if report.phase == "takeoff"
    ]
    monitor = create_monitor(bundles)
    (stage,) = monitor.step(reports).stages
    engines, flights_by_serial = stage.batch.columns.engines, {}
    # `engines` can be passed as the installations, because only `type` is read from them.
    readings = compute_margin_readings(
        stage.batch, engines, stage.trend_rows, monitor.registry.rating_resolver
    )
    for reading in readings:
        engine = engines[reading["row"]]
        if reading["status"] == ReadingStatus.USED:
            is_derated = engine.n1_limit_pct - engine.n1_pct > MIN_DERATE_N1_PCT
            flights_by_serial.setdefault(engine.serial, []).append((reading["margin_c"], is_derated))
    return {
        serial: TakeoffMargins(*map(np.array, zip(*flights, strict=True)))
        for serial, flights in flights_by_serial.items()
        if len(flights) > 1
    }
