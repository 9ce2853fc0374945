"""Seeded input messages for the tests of the live worker."""

import itertools
import json
import random
from datetime import UTC, datetime, timedelta

TRAFFIC_START_TIME = datetime(2024, 1, 1, tzinfo=UTC)


def make_report_line(aircraft, number, egt_c=616.0):
    """Return cruise report `number` of `aircraft` as JSON, with seeded noise and engine 1 at `egt_c`."""
    noise = random.Random(f"{aircraft}{number}")
    engines = [
        {
            "position": position,
            "serial": f"{aircraft}-{position}",
            "type": "CFM56-5B",
            "n1_pct": 84.8,
            "n2_pct": round(noise.gauss(94.0, 0.04), 2),
            "egt_c": round(noise.gauss(egt_c if position == 1 else 616.0, 1.5), 1),
            "fuel_flow_kg_h": round(noise.gauss(1380, 2)),
        }
        for position in (1, 2)
    ]
    time = (TRAFFIC_START_TIME + timedelta(hours=4 * number)).isoformat()
    conditions = {"phase": "cruise", "altitude_ft": 33000, "mach": 0.78, "tat_c": -21.5}
    return json.dumps({"aircraft": aircraft, "time": time, **conditions, "engines": engines}).encode()


def make_fleet_lines(aircraft_count, numbers):
    """Return one report line for each of `numbers` from each of `aircraft_count` aircraft."""
    return [
        make_report_line(f"T-{aircraft_index:04d}", number)
        for number in numbers
        for aircraft_index in range(aircraft_count)
    ]


def write_lines(path, lines):
    """Write `lines` to `path`, and return `path`."""
    path.write_bytes(b"".join(line + b"\n" for line in lines))
    return path


def make_frame_line(aircraft, number, sample_count=5):
    """Return report `number` of `aircraft` as a JSON frame of `sample_count` identical samples."""

    def repeat_samples(fields):
        scalar_fields = ("position", "rate_hz")
        return {
            name: [value] * sample_count
            if type(value) in (int, float) and name not in scalar_fields
            else value
            for name, value in fields.items()
        }

    fields = repeat_samples(json.loads(make_report_line(aircraft, number)) | {"rate_hz": 1})
    return json.dumps(fields | {"engines": [repeat_samples(engine) for engine in fields["engines"]]}).encode()


def make_acars_lines(aircraft, number):
    """Return report `number` of `aircraft` as two acarsdec blocks, split before engine 2's readings."""
    time = TRAFFIC_START_TIME + timedelta(hours=4 * number)
    egt_tenths_c = [
        round(engine["egt_c"] * 10) for engine in json.loads(make_report_line(aircraft, number))["engines"]
    ]
    texts = (
        f"A01/A32101,1,1/CC{aircraft},{f'{time:%b%d}'.upper()},{time:%H%M%S},AAAA,BBBB,0001"
        "/C106,00100,5000,50,0000,0,0000,50,X/CEN215,33000,277,780,6500,300,C00000"
        f"/EC570001,00100,00120,00050,70,10/EE570002,00100,00120,00050,70/N10848,0848,0940,{egt_tenths_c[0]},1380,",
        f"XXXXX/N20848,0848,0940,{egt_tenths_c[1]},1380,XXXXX/",
    )
    return [
        json.dumps(
            {
                "timestamp": time.timestamp() + 4 * sequence,
                "tail": aircraft,
                "label": "H1",
                "msgno": f"D{number % 100:02d}{'AB'[sequence]}",
                "text": "#DFB" + text,
            }
            | ({} if sequence else {"end": True})
        ).encode()
        for sequence, text in enumerate(texts)
    ]


def generate_mixed_traffic(seed, aircraft_count=240):
    """Yield (aircraft, line) indefinitely: reports, frames, ACARS blocks, duplicates and invalid lines.

    `seed` determines the lines of the `aircraft_count` aircraft. Faults are periodic, so alerts open and
    resolve throughout. A second ACARS block is dropped or delayed by one round of the fleet, so some
    messages are always partly reassembled.
    """
    rng = random.Random(seed)
    second_blocks = {}
    for number in itertools.count():
        for aircraft_index in range(aircraft_count):
            name = f"T-{aircraft_index:04d}"
            if aircraft_index % 6 == 0:
                if name in second_blocks:
                    yield name, second_blocks.pop(name)
                first_block, second_block = make_acars_lines(name, number)
                yield name, first_block
                if rng.random() < 0.8:
                    second_blocks[name] = second_block
                continue
            is_faulty = aircraft_index % 4 == 1 and (number + aircraft_index) % 40 >= 25
            egt_c = 990.0 if rng.random() < 0.005 else 646.0 if is_faulty else 616.0
            line = (
                make_frame_line(name, number)
                if aircraft_index % 12 == 2
                else make_report_line(name, number, egt_c)
            )
            yield name, line
            if rng.random() < 0.02:
                yield name, line if rng.random() < 0.5 else line[:-9]
