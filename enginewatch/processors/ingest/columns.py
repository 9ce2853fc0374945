"""Converts reports to record arrays, and replaces implausible readings with NaN."""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from enginewatch.models.baseline.physical import CONDITION_COUNT
from enginewatch.models.compiled import Floats, Records, kernel
from enginewatch.models.physics.gas_path import MAX_CHANNELS
from enginewatch.processors.ingest.air_data import complete_air_data
from enginewatch.processors.schema.channels import (
    AIR_DATA_CHANNELS,
    CHANNEL_COUNT,
    FUEL_FLOW,
    LIMIT_CHANNEL_COUNT,
    N1,
    REPORT_CHANNELS,
    flatten_readings,
    parse_switch,
)
from enginewatch.processors.schema.messages import Engine, Report
from enginewatch.processors.schema.outputs import PHASE_INDEX

SAME_MOMENT_S = 10.0  # ACARS reports 01 and 02 often describe one moment, a few seconds apart
MIN_ZERO_FUEL_FLOW_KG_H = -50.0  # with no flow, a meter's offset can make the reading this negative
BLOCK_ENGINE_COUNT = 1024  # the readings of this many engines stay in the CPU cache
READING_COUNT = len(REPORT_CHANNELS)
ENGINE_RANGES = np.array([channel.plausible_range for channel in REPORT_CHANNELS])
AIR_DATA_RANGES = np.array([channel.plausible_range for channel in AIR_DATA_CHANNELS])

# Kernel input. `model_inputs.link_reports` fills `REPORT` from `is_repeat` on, and `ROW` from `installation`
# on.
REPORT = np.dtype(
    [
        ("time_s", "f8"),
        ("first_row", "i8"),
        ("end_row", "i8"),
        ("phase", "i8"),
        ("packs", "f8"),
        ("has_anti_ice", "?"),

        ("is_repeat", "?"),
        ("is_supplement", "?"),  # later ACARS blocks of a report that was already scored
        ("is_snapshot", "?"),
        ("follows_snapshot", "?"),  # a snapshot of the same flight and phase was already trended
        ("trend_time_s", "f8"),  # the snapshot's time if `follows_snapshot`, else `time_s`
        ("source", "i8"),  # see `trend.sources`
        ("slot", "i8"),
        ("track", "i8"),
        ("other_track", "i8"),  # for a manufacturer's margin: the phase's track of other readings, or -1
        ("is_second_track", "?"),
    ],
    align=True,
)  # fmt: skip
# One engine in one report.
ROW = np.dtype(
    [
        ("readings", "f8", READING_COUNT),
        ("engine", "i4"),  # position - 1
        ("has_implausible_reading", "?"),

        ("installation", "i4"),
        ("model", "i4"),  # profile index × PHASE_COUNT + phase
        ("trend_model", "i4"),  # the same as `model`, unless that model needs another source
        ("power_pct", "f8"),  # N1, or its equivalent
        ("conditions", "f8", CONDITION_COUNT),
        ("baseline_pct", "f8", MAX_CHANNELS),  # 100 × log of the baseline
        # The time of the engine's latest recorded work of each kind, or -inf:
        ("wash_s", "f8"),
        ("repair_s", "f8"),
        ("replacement_s", "f8"),
    ],
    align=True,
)  # fmt: skip


@dataclass(slots=True)
class ReportColumns:
    reports: Records
    rows: Records
    report_of_row: NDArray[np.intp]
    inputs: Floats  # each row's N1, TAT, altitude and Mach
    engines: list[Engine]  # indexed by row
    fingerprints: list[bytes]  # indexed by report


def build_report_columns(reports: Sequence[Report]) -> ReportColumns:
    """Return `reports` as arrays, with NaN for each missing or implausible reading."""
    engines: list[Engine] = []
    headers: list[float | None] = []
    indexes_with_options, indexes_with_alternates = [], []
    for index, r in enumerate(reports):
        engines += r.engines
        headers += r.tat_c, r.altitude_ft, r.mach, r.time.timestamp(), PHASE_INDEX[r.phase], len(engines)
        if r.report is not None or r.packs is not None or r.anti_ice is not None:
            indexes_with_options.append(index)
        if r.oat_c is not None or r.ias_kt is not None:
            indexes_with_alternates.append(index)
    readings = _gather_readings(engines)
    air_data = np.fromiter(headers, float, len(headers)).reshape(-1, len(AIR_DATA_CHANNELS) + 3)
    if indexes_with_alternates:
        alternates = np.array([(reports[i].oat_c, reports[i].ias_kt) for i in indexes_with_alternates], float)
        columns = indexes_with_alternates, slice(len(AIR_DATA_CHANNELS))
        air_data[columns] = complete_air_data(air_data[columns], alternates)

    table = np.zeros(len(reports), REPORT)
    table["time_s"], table["phase"], table["end_row"] = air_data[:, len(AIR_DATA_CHANNELS) :].T
    engine_counts = np.diff(table["end_row"], prepend=0)
    table["first_row"] = table["end_row"] - engine_counts
    table["packs"] = math.nan
    number_digests = np.zeros(len(reports), np.uint64)
    for index in indexes_with_options:
        report = reports[index]
        if report.packs is not None or report.anti_ice is not None:
            table["packs"][index] = parse_switch(report.packs)
            table["has_anti_ice"][index] = parse_switch(report.anti_ice) > 0
        if report.report is not None:
            number_digests[index] = zlib.crc32(report.report.encode())

    rows, inputs = np.empty(len(engines), ROW), np.empty((len(engines), 1 + len(AIR_DATA_CHANNELS)))
    fingerprints = np.empty(len(reports), np.uint32)
    _screen_rows(table, readings, air_data, number_digests, rows, inputs, fingerprints)
    report_of_row = np.repeat(np.arange(len(reports)), engine_counts)
    return ReportColumns(table, rows, report_of_row, inputs, engines, fingerprints.view("V4").tolist())


def _gather_readings(engines: list[Engine]) -> Floats:
    """Return a row for each of `engines`, with its readings and then its position."""
    readings = np.full((len(engines), READING_COUNT + 1), math.nan)
    for start in range(0, len(engines), BLOCK_ENGINE_COUNT):
        rows = slice(start, start + BLOCK_ENGINE_COUNT)
        values = flatten_readings(engines[rows])
        for k in range(READING_COUNT + 1):
            column = values[k :: READING_COUNT + 1]
            # Most channels are absent, and counting None is much faster than converting it.
            if column[0] is not None or column.count(None) < len(column):
                readings[rows, k] = np.fromiter(column, float, len(column))
    return readings


@kernel
def _update_digest(digest: np.uint64, value: float) -> np.uint64:
    bits = np.uint64(0) if math.isnan(value) else np.float64(value).view(np.uint64)
    mixed = (digest ^ bits) * np.uint64(0x9E3779B97F4A7C15)
    return mixed ^ (mixed >> np.uint64(32))


@kernel
def _screen_rows(
    reports: Records, readings: Floats, air_data: Floats, number_digests: NDArray[np.uint64], rows: Records,
    inputs: Floats, fingerprints: NDArray[np.uint32],
) -> None:  # fmt: skip
    """Fill `rows`, `inputs` and `fingerprints`: a hash of each report's time, phase, number and readings."""
    for index in range(len(reports)):
        report = reports[index]
        header_digest = _update_digest(
            _update_digest(number_digests[index], report.time_s), report.phase + 0.0
        )
        total = np.uint64(0)  # summing makes the fingerprint independent of engine order
        for r in range(report.first_row, report.end_row):
            row, digest = rows[r], _update_digest(header_digest, readings[r, -1])
            row.engine, row.has_implausible_reading = int(readings[r, -1]) - 1, False
            row.wash_s = row.repair_s = row.replacement_s = -math.inf
            for k in range(READING_COUNT):
                row.readings[k] = readings[r, k]
                # Released state has fingerprints of the first channels, which identify any report with N1.
                if k < LIMIT_CHANNEL_COUNT or (
                    k >= CHANNEL_COUNT and math.isnan(readings[r, N1]) and not math.isnan(readings[r, k])
                ):
                    digest = _update_digest(digest, readings[r, k])
                if k == FUEL_FLOW and MIN_ZERO_FUEL_FLOW_KG_H <= readings[r, k] < 0:
                    row.readings[k] = 0.0
                elif readings[r, k] < ENGINE_RANGES[k, 0] or readings[r, k] > ENGINE_RANGES[k, 1]:
                    row.readings[k], row.has_implausible_reading = math.nan, True
            inputs[r, 0] = row.readings[N1]
            for k in range(len(AIR_DATA_RANGES)):
                inputs[r, 1 + k] = air_data[index, k]
                if air_data[index, k] < AIR_DATA_RANGES[k, 0] or air_data[index, k] > AIR_DATA_RANGES[k, 1]:
                    inputs[r, 1 + k], row.has_implausible_reading = math.nan, True
            total += digest
        fingerprints[index] = _update_digest(total, 0.0) & np.uint64(0xFFFFFFFF)
