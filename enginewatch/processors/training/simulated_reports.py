"""Converts a simulated fleet to reports."""

from collections.abc import Iterator
from datetime import UTC, datetime

import numpy as np

from enginewatch.models.physics.gas_path import TRENDED_NAMES
from enginewatch.models.simulator.fleet import Reports
from enginewatch.models.simulator.gas_path_faults import CHANNEL_COUNT
from enginewatch.processors.schema.messages import Engine, Report

BATCH_REPORT_COUNT = 4096
ENGINE_FIELDS = (
    "n1_pct",
    "n1_limit_pct",
    *TRENDED_NAMES[:CHANNEL_COUNT],
    "oil_pressure_psi",
    "oil_temp_c",
    "vibration",
    "cycles",
)


def _build_engines(reports: Reports, rows: slice, engine_index: int, engine_type: str) -> Iterator[Engine]:
    values = np.column_stack(
        [
            reports.n1_pct[rows],
            reports.n1_limit_pct[rows],
            reports.readings[rows, engine_index],
            reports.accessories[rows, engine_index],
            reports.cycles[rows, engine_index],
        ]
    )
    cells = values.astype(object)
    cells[np.isnan(values)] = None
    serials, ratings = reports.serial[rows, engine_index].tolist(), reports.rating[rows].tolist()
    for serial, rating, row in zip(serials, ratings, cells.tolist(), strict=True):
        yield Engine(
            engine_index + 1,
            str(serial),
            engine_type,
            rating or None,
            **dict(zip(ENGINE_FIELDS, row, strict=True)),
        )


def convert_to_reports(reports: Reports, engine_type: str) -> Iterator[list[Report]]:
    """Yield the simulated `reports` in batches, as reports of engines of `engine_type`."""
    for start in range(0, len(reports.time_s), BATCH_REPORT_COUNT):
        rows = slice(start, start + BATCH_REPORT_COUNT)
        columns = (reports.aircraft, reports.time_s, reports.is_takeoff, reports.air)
        engines_by_position = (
            _build_engines(reports, rows, engine_index, engine_type) for engine_index in range(2)
        )
        yield [
            Report(
                aircraft=aircraft,
                time=datetime.fromtimestamp(time_s, UTC),
                phase="takeoff" if takeoff else "cruise",
                tat_c=tat_c,
                altitude_ft=altitude_ft,
                mach=mach,
                engines=engines,
            )
            for aircraft, time_s, takeoff, (tat_c, altitude_ft, mach), *engines in zip(
                *(column[rows].tolist() for column in columns), *engines_by_position, strict=True
            )
        ]
