"""Reports a sudden loss of a manufacturer's margin at its first report, because dispatch depends on it.

To the filter that report is an outlier. The event ends with the run of outliers: by then either the change
detector has raised a shift, which continues the alert, or the margin is back.
"""

import math

from enginewatch.models.compiled import Record, kernel
from enginewatch.models.physics.gas_path import EGT
from enginewatch.processors.trend.records import SETTLING_REPORT_COUNT, EventCode, emit_event

MIN_CRITICAL_SHIFT_FACTOR = 1.5  # the smallest loss, as a multiple of `critical_egt_c`
MIN_DROP_SD = 5.0


@kernel
def emit_drops(track: Record, model: Record, measurement: Record, innovation: Record, events: Record) -> None:
    """Append to `events` each engine of `track` whose margin has dropped in the outlier `innovation`."""
    c_per_pct = track.filter.units_per_pct[EGT]
    for engine in range(track.engine_count):
        i = track.channel_count * engine + EGT
        if not measurement.is_present[i] or track.engines.valid_report_count[engine] < SETTLING_REPORT_COUNT:
            continue
        # The part that no other reading explains. An error in the air data moves every engine's margin.
        own_pct = innovation.weighted[i] / innovation.precision[i, i]
        loss_c = c_per_pct * innovation.values[i]
        is_large = min(loss_c, c_per_pct * own_pct) >= MIN_CRITICAL_SHIFT_FACTOR * model.critical_egt_c
        if is_large and own_pct * innovation.weighted[i] > MIN_DROP_SD**2:
            emit_event(events, EventCode.MARGIN_DROPPED.value, engine + 1, EGT + 0, loss_c, math.nan)


@kernel
def end_drops(track: Record, events: Record) -> None:
    """Append to `events` the end of any drop on each engine of `track`."""
    for engine in range(track.engine_count):
        emit_event(events, EventCode.MARGIN_DROP_ENDED.value, engine + 1, EGT + 0, math.nan, math.nan)
