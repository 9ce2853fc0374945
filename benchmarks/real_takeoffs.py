"""Scatter of single-flight EGT margins on real CFM56 take-offs.

python -m benchmarks.real_takeoffs [DIRECTORY]
"""

import sys
from pathlib import Path

from msgspec import structs

from enginewatch.models.margin import fit_thrust_curve
from enginewatch.processors.training.datasets import build_histories
from tests.support.monitoring import TYPE, load_built_in_bundles
from tests.support.real_reports import read_reports_by_aircraft
from tests.support.real_takeoffs import compute_margins_by_serial


def main() -> None:
    """Print each engine's margin statistics, in sample and with its aircraft held out of the thrust curve."""
    fleet = read_reports_by_aircraft(Path(sys.argv[1] if len(sys.argv) > 1 else "../shared"))
    print("engine  take-offs  mean °C  scatter °C  derate bias °C  held-out scatter and derate bias °C")
    for aircraft, reports in fleet.items():
        training_reports = [
            report
            for other_aircraft, aircraft_reports in fleet.items()
            if other_aircraft != aircraft
            for report in aircraft_reports
        ]
        history = build_histories(training_reports).by_type[TYPE]["takeoff"]
        curve = fit_thrust_curve(history.inputs, history.targets[:, 0], history.engine)
        held_out = compute_margins_by_serial(
            {aircraft: reports}, {TYPE: structs.replace(load_built_in_bundles()[TYPE], thrust_curve=curve)}
        )
        for serial, in_sample in compute_margins_by_serial({aircraft: reports}).items():
            cells = (
                f"{margins.standard_deviation_c:12.1f}{margins.derate_bias_c:+15.1f}"
                for margins in (in_sample, held_out[serial])
            )
            print(f"{serial}{len(in_sample.margins_c):11}{in_sample.margins_c.mean():9.0f}", *cells)


if __name__ == "__main__":
    main()
