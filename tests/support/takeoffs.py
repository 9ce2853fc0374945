"""Synthetic take-off reports with a known EGT margin, timed before the cruise reports of `monitoring`."""

from datetime import timedelta

import numpy as np

from enginewatch.models.baseline import physical
from enginewatch.processors.schema.messages import Engine, Report
from tests.support.monitoring import TYPE, get_report_time, load_built_in_bundles

REDLINE_K = 950 + 273.15
FULL_THRUST_N1_PCT, MACH = 92.0, 0.26


def make_takeoff_reports(
    margins_c, corner_c=45, rating="5B4", derate_pct=0.0, oat_c=15.0, noise_c=0.0, seed=0
):
    """Return sea-level take-off reports. `margins_c` has a row per flight and a true margin per engine.

    Fuel flow and N2 vary with EGT as in wear, so that a margin change is not diagnosed as a probe fault.
    """
    margins_c, random = np.array(margins_c, float), np.random.default_rng(seed)
    bundle, count = load_built_in_bundles()[TYPE], len(margins_c)
    oat_k, corrected_n1_pct = np.full(count, 273.15) + oat_c, np.full(count, FULL_THRUST_N1_PCT) - derate_pct
    tat_k = oat_k * (1 + 0.2 * MACH**2)
    root_theta = np.sqrt(tat_k / 288.15)
    inputs = np.column_stack(
        [corrected_n1_pct * root_theta, tat_k - 273.15, np.zeros(count), np.full(count, MACH)]
    )
    baseline = np.exp(bundle.baselines["takeoff"].predict(inputs, physical.compute_conditions(inputs)))
    curve = np.polynomial.Polynomial([0, *bundle.thrust_curve.cubic])
    egt_ratio = np.exp(curve((corrected_n1_pct - 90) / 10) - curve((FULL_THRUST_N1_PCT - 90) / 10))
    egt_ratio *= (oat_k / (corner_c + 273.15)) ** bundle.thrust_curve.theta_exponent
    egt_c = (REDLINE_K - margins_c + random.normal(0, noise_c, (count, 1))) * egt_ratio[:, None] - 273.15
    return [
        Report(
            aircraft="X-TEST",
            time=get_report_time(index) - timedelta(minutes=40),
            phase="takeoff",
            tat_c=inputs[index, 1].item(),
            altitude_ft=0.0,
            mach=MACH,
            engines=[
                Engine(
                    position, f"E{position}", TYPE, rating,
                    n1_pct=inputs[index, 0].item(), egt_c=egt_c[index, position - 1].item(),
                    n1_limit_pct=FULL_THRUST_N1_PCT * root_theta[index].item(),
                    fuel_flow_kg_h=(baseline[index, 1] * (1 + (60 - margin_c) / 1000)).item(),
                    n2_pct=(baseline[index, 2] * (1 - (60 - margin_c) * 6e-5)).item(),
                )
                for position, margin_c in enumerate(margins_c[index], 1)
            ],
        )
        for index in range(count)
    ]  # fmt: skip


def merge_by_time(*report_lists):
    """Return the reports of all `report_lists`, sorted by time."""
    return sorted((report for reports in report_lists for report in reports), key=lambda report: report.time)
