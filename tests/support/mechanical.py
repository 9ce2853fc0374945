"""Synthetic reports that have oil and vibration readings."""

import numpy as np

from enginewatch.processors.schema.messages import Engine, Report
from tests.support.monitoring import get_report_time

# The level and the SD of each reading. The oil readings also share an error of the same SD between sisters.
NORMAL_READINGS = {
    "oil_pressure_psi": (50.0, 0.6),
    "oil_temp_c": (95.0, 2.0),
    "vibration": (0.6, 0.08),
    "core_vibration": (0.4, 0.05),
}
CRUISE_N2_PCT, PRESSURE_EXPONENT = 92.0, 1.8


def add_mechanical_readings(reports, seed=0):
    """Give each engine of `reports` healthy oil and vibration readings, in place. Return `reports`."""
    random = np.random.default_rng(seed)
    for report in reports:
        for name, (level, sd) in NORMAL_READINGS.items():
            shared = random.normal(0, sd) if name.startswith("oil") else 0.0
            for engine in report.engines:
                setattr(engine, name, round(level + shared + random.normal(0, sd), 2))
        for engine in report.engines:
            engine.oil_pressure_psi *= (engine.n2_pct / CRUISE_N2_PCT) ** PRESSURE_EXPONENT
    return reports


def make_mechanical_reports(count, engine_count=2, seed=0):
    """Return `count` healthy cruise reports of an unknown type, with only N2, oil and vibration."""
    speeds_pct = np.random.default_rng(seed).uniform(CRUISE_N2_PCT - 3, CRUISE_N2_PCT + 3, count).tolist()
    reports = [
        Report(
            aircraft="X-TEST", time=get_report_time(index), phase="cruise",
            engines=[Engine(p, f"E{p}", "XYZ-1", n2_pct=n2_pct) for p in range(1, engine_count + 1)],
        )
        for index, n2_pct in enumerate(speeds_pct)
    ]  # fmt: skip
    return add_mechanical_readings(reports, seed + 1)


def scale_readings(reports, position, **factors):
    """Multiply each reading named in `factors` on the engine at `position` of `reports`."""
    for report in reports:
        engine = report.engines[position - 1]
        for name, factor in factors.items():
            setattr(engine, name, factor * getattr(engine, name))
