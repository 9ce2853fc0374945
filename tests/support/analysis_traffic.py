"""Messages with everything that the plots show, for the tests of the console and the report."""

import random
from datetime import timedelta

from msgspec import structs

from enginewatch.processors.schema.messages import Engine, Report
from tests.support.flights import simulate_frames
from tests.support.monitoring import TURBINE, TYPE, get_report_time, inject_shift, make_healthy_reports

REPORT_COUNT, SPIKE_INDEX, ENGINE_CHANGE_INDEX, ONSET_INDEX = 100, 20, 50, 70
SPIKE_C, FIRST_CYCLES = 126.0, 5000


def make_takeoff(aircraft, index, margins_c, cycles, serials=None):
    """Return take-off `index` of `aircraft`, with each engine's manufacturer's margin in `margins_c`."""
    serials = serials or [f"{aircraft}-{position}" for position in (1, 2)]
    engines = [
        Engine(
            position,
            serial,
            TYPE,
            cycles=cycles + index,
            vibration=1.2 + index % 3 / 50,
            oem_egt_margin_c=margin_c,
        )
        for position, (serial, margin_c) in enumerate(zip(serials, margins_c, strict=True), 1)
    ]
    return Report(
        aircraft=aircraft, time=get_report_time(index) - timedelta(hours=1), phase="takeoff", engines=engines
    )


def make_history_reports():
    """Return the reports of A-1, whose engine 1 has a spike and a turbine fault, and engine 2 is replaced."""
    noise, reports = random.Random(0), []
    cruises = make_healthy_reports(REPORT_COUNT, aircraft="A-1", channel_count=6)
    inject_shift(cruises[ONSET_INDEX:], TURBINE, size=1.5)
    cruises[SPIKE_INDEX].engines[0].egt_c += SPIKE_C
    for index, cruise in enumerate(cruises):
        serials = ["A-1-1", "A-1-OLD" if index < ENGINE_CHANGE_INDEX else "A-1-NEW"]
        for engine, serial in zip(cruise.engines, serials, strict=True):
            engine.serial, engine.cycles, engine.throttle_deg = serial, FIRST_CYCLES + index, 25.0
            engine.oil_pressure_psi, engine.oil_temp_c = noise.gauss(45, 0.4), noise.gauss(90, 0.8)
            engine.vibration, engine.core_vibration = noise.gauss(0.8, 0.03), noise.gauss(0.5, 0.03)
        margins_c = [round(noise.gauss(82 - index / 20, 0.5), 1) for _ in serials]
        reports += [make_takeoff("A-1", index, margins_c, FIRST_CYCLES, serials), cruise]
    return reports


def make_fleet_reports():
    """Return take-offs of six aircraft whose margins fall with age. Engine 2 of B-3 has 40 °C too little."""
    return [
        make_takeoff(
            f"B-{number}", index, [100 - 8 * number, 101 - 8 * number - 40 * (number == 3)], 2000 * number
        )
        for number in range(6)
        for index in range(3)
    ]


def make_flight_frames():
    """Return a flight of A-2 with a turbine fault, and that fault."""
    frames, fault = simulate_frames("turbine")
    return [structs.replace(frame, aircraft="A-2") for frame in frames], fault


def make_analysis_messages():
    """Return the messages of the functions above."""
    return [*make_history_reports(), *make_fleet_reports(), *make_flight_frames()[0]]
