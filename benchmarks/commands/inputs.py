"""Simulated input files of any size, for timing the commands."""

import csv
import gzip
import json
import shutil
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from itertools import count, cycle, islice
from pathlib import Path

import msgspec
from msgspec.structs import replace
from openpyxl import Workbook

from enginewatch.agent.batch.simulation import FleetSimulation, MissionSimulation
from enginewatch.models.simulator.fleet import FleetPlan
from enginewatch.models.simulator.missions import MissionPlan
from enginewatch.processors.ingest.validation import decode_report
from enginewatch.processors.schema.messages import AcarsBlock, Frame, Report
from tests.support.acars import encode_envelope, make_a320_cruise_text, split_into_blocks
from tests.support.flights import split_frame

SEED = 29  # This seed was not used for tuning.
REPORTS_PER_AIRCRAFT = 400
MISSION_AIRCRAFT_COUNT = 10
DECODER_NAMES = ("acarsdec", "dumpvdl2")
AIR_DATA_COLUMNS = {"Alt": "altitude_ft", "Mach": "mach", "TAT": "tat_c"}
ENGINE_COLUMNS = {
    "ESN": "serial", "Type": "type", "N1": "n1_pct", "N2": "n2_pct", "EGT": "egt_c",
    "FF (kg/h)": "fuel_flow_kg_h", "Oil pressure": "oil_pressure_psi", "Vib": "vibration",
}  # fmt: skip


def _build_simulation(
    report_count: int,
    aircraft_count: int | None = None,
    max_initial_wear_c: float = FleetPlan.max_initial_wear_c,
) -> FleetSimulation:
    aircraft_count = aircraft_count or max(report_count // REPORTS_PER_AIRCRAFT, 10)
    # The estimate assumes two reports per flight, with an allowance for lost reports.
    flights_per_aircraft = 0.6 * report_count / aircraft_count + 1
    day_count = min(round(flights_per_aircraft / 2) + 1, 10_000)
    return FleetSimulation(
        FleetPlan(
            aircraft_count,
            day_count,
            flights_per_aircraft / day_count,
            max_initial_wear_c=max_initial_wear_c,
            seed=SEED,
        )
    )


def _generate_lines(simulation: FleetSimulation) -> Iterator[bytes]:
    return (line for chunk in simulation.generate_chunks() for line in chunk.lines)


def _generate_reports(report_count: int) -> Iterator[Report]:
    return map(decode_report, _generate_lines(_build_simulation(report_count)))


def _generate_frames(engine_count: int = 2, rate_hz: float = 1.0) -> Iterator[Frame]:
    missions = MissionSimulation()
    for flight in count():
        for number in range(MISSION_AIRCRAFT_COUNT):
            yield from missions.simulate_frames(
                MissionPlan(engine_count, rate_hz, 3600, number, SEED), flight, 1000
            )


def _write_lines(path: Path, lines: Iterable[bytes], max_line_count: int) -> None:
    with path.open("wb") as file:
        file.writelines(line + b"\n" for line in islice(lines, max_line_count))


def _write_rows(path: Path, rows: Iterable[list[object]]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)


def write_json_reports(path: Path, report_count: int) -> None:
    """Write `report_count` JSON reports to `path`, and their ground truth to a sibling truth.csv."""
    simulation = _build_simulation(report_count)
    simulation.write_truth(path.with_name("truth.csv"))
    _write_lines(path, _generate_lines(simulation), report_count)


def write_worn_fleet_reports(path: Path, report_count: int) -> None:
    """Write `report_count` JSON reports to `path`, with engines in every EGT margin class."""
    _write_lines(
        path,
        _generate_lines(
            _build_simulation(report_count, max(report_count // 400, 20), max_initial_wear_c=110)
        ),
        report_count,
    )


def write_gzipped_reports(path: Path, report_count: int) -> None:
    """Write `report_count` gzipped JSON reports to `path`."""
    write_json_reports(path.with_suffix(""), report_count)
    with path.with_suffix("").open("rb") as source_file, gzip.open(path, "wb", compresslevel=3) as gzip_file:
        shutil.copyfileobj(source_file, gzip_file)


def write_single_aircraft_reports(path: Path, report_count: int) -> None:
    """Write `report_count` JSON reports of one aircraft to `path`."""
    _write_lines(path, _generate_lines(_build_simulation(report_count, aircraft_count=1)), report_count)


def write_one_report_per_aircraft(path: Path, report_count: int) -> None:
    """Write `report_count` JSON reports to `path`, each of a different aircraft."""
    renamed = (
        replace(report, aircraft=f"X-{number}")
        for number, report in enumerate(_generate_reports(report_count))
    )
    _write_lines(path, map(msgspec.json.encode, renamed), report_count)


def write_mostly_invalid_lines(path: Path, line_count: int) -> None:
    """Write `line_count` lines to `path`: 50% truncated, 40% with an invalid position, and 10% valid."""

    def corrupt_line(number: int, line: bytes) -> bytes:
        if number % 2:
            return line[:-9]
        return line.replace(b'"position":2', b'"position":9') if number % 10 else line

    _write_lines(path, map(corrupt_line, count(), _generate_lines(_build_simulation(line_count))), line_count)


def _generate_history_rows(report_count: int) -> Iterator[list[object]]:
    yield ["Tail", "Time", "Phase", "Position", *AIR_DATA_COLUMNS, *ENGINE_COLUMNS]
    for report in islice(_generate_reports(report_count), report_count):
        air_data = [getattr(report, field) for field in AIR_DATA_COLUMNS.values()]
        for engine in report.engines:
            engine_values = [getattr(engine, field) for field in ENGINE_COLUMNS.values()]
            yield [
                report.aircraft,
                report.time.replace(tzinfo=None),
                report.phase,
                engine.position,
                *air_data,
                *engine_values,
            ]


def write_csv_history(path: Path, report_count: int) -> None:
    """Write `report_count` reports to the CSV file `path`, with one row per engine."""
    _write_rows(path, _generate_history_rows(report_count))


def write_excel_history(path: Path, report_count: int) -> None:
    """Write `report_count` reports to the Excel file `path`, with one row per engine."""
    workbook = Workbook(write_only=True)
    sheet = workbook.create_sheet()
    for row in _generate_history_rows(report_count):
        sheet.append(row)
    workbook.save(path)


def _generate_acars_lines(block_count: int) -> Iterator[bytes]:
    """Yield at least `block_count` blocks of cruise reports, three per report."""

    def format_tenths(value: float | None) -> str:
        return "XXXX" if value is None else f"{10 * value:04.0f}"

    cruise_reports = (
        report for report in _generate_reports(block_count * 3 // 4) if report.phase == "cruise"
    )
    for number, (report, decoder_name) in enumerate(zip(cruise_reports, cycle(DECODER_NAMES))):
        text = make_a320_cruise_text(date=f"{report.time:%b%d}".upper(), time=f"{report.time:%H%M%S}")
        tat_text = format_tenths(report.tat_c).replace("-", "N")
        air_data = f"{tat_text},{report.altitude_ft:.0f},268,{1000 * report.mach:.0f}"
        text = text.replace("N251,34000,268,772", air_data)
        for engine, template_readings in zip(
            report.engines, ("0842,0842,0931,6123", "0843,0843,0929,6048"), strict=True
        ):
            readings = map(format_tenths, (engine.n1_pct, engine.n1_pct, engine.n2_pct, engine.egt_c))
            flow = "XXXX" if engine.fuel_flow_kg_h is None else f"{engine.fuel_flow_kg_h:04.0f}"
            text = text.replace(f"{template_readings},1250", ",".join([*readings, flow]))
        for block in split_into_blocks(
            text, f"D{number % 100:02}", reception_time=report.time + timedelta(seconds=30)
        ):
            yield encode_envelope(replace(block, aircraft=report.aircraft), decoder_name)


def write_acars_blocks(path: Path, line_count: int) -> None:
    """Write `line_count` ACARS blocks of engine reports to `path`."""
    _write_lines(path, _generate_acars_lines(line_count), line_count)


def write_radio_traffic(path: Path, line_count: int) -> None:
    """Write `line_count` ACARS blocks to `path`, of which 2% belong to engine reports."""

    def generate_lines() -> Iterator[bytes]:
        for number, line in enumerate(_generate_acars_lines(line_count // 50)):
            yield line
            time = json.loads(line).get("timestamp") or json.loads(line)["vdl2"]["t"]["sec"]
            position_block = AcarsBlock(
                aircraft=f"Y-{number % 3000}",
                time=datetime.fromtimestamp(time, UTC),
                text=f"POSN48123E011456,ZZAAA,{number:06},350,ZZBBB,143900,ZZCCC,M52,270045,112",
                number=f"F{number % 100:02}",
                more=False,
            )
            non_report_lines = [
                encode_envelope(position_block, name, label=label)
                for name in DECODER_NAMES
                for label in ("Q0", "_d", "SA")
            ]
            yield from 7 * [*non_report_lines, encode_envelope(position_block)]

    _write_lines(path, generate_lines(), line_count)


def write_json_frames(path: Path, frame_count: int) -> None:
    """Write `frame_count` twin-engine 1 Hz frames to `path`."""
    _write_lines(path, map(msgspec.json.encode, _generate_frames()), frame_count)


def write_high_rate_frames(path: Path, frame_count: int) -> None:
    """Write `frame_count` four-engine 16 Hz frames to `path`."""
    _write_lines(path, map(msgspec.json.encode, _generate_frames(engine_count=4, rate_hz=16)), frame_count)


def write_single_sample_frames(path: Path, frame_count: int) -> None:
    """Write `frame_count` frames of one sample each to `path`."""
    _write_lines(
        path,
        (
            msgspec.json.encode(sample_frame)
            for frame in _generate_frames()
            for sample_frame in split_frame(frame, 1)
        ),
        frame_count,
    )


def write_recorder_csv(path: Path, row_count: int) -> None:
    """Write `row_count` rows of 1 Hz recorder data to the CSV file `path`."""

    def generate_rows() -> Iterator[list[object]]:
        yield ["Tail", "Time", *AIR_DATA_COLUMNS, *(f"{name} {n}" for n in (1, 2) for name in ENGINE_COLUMNS)]
        for frame in _generate_frames():
            values = [getattr(frame, field) for field in AIR_DATA_COLUMNS.values()]
            values += [
                getattr(engine, field) for engine in frame.engines for field in ENGINE_COLUMNS.values()
            ]
            for second in range(len(frame.mach)):
                cells = [value[second] if isinstance(value, list) else value for value in values]
                yield [frame.aircraft, frame.time + timedelta(seconds=second), *cells]

    _write_rows(path, islice(generate_rows(), row_count + 1))
