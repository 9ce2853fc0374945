"""Simulated flights and file helpers, shared by the AESim tests and benchmark."""

import csv
import json
from itertools import product

import msgspec
import numpy as np

from enginewatch.agent.batch.simulation import MissionSimulation
from enginewatch.models.simulator.missions import MissionPlan
from enginewatch.processors.flight.run_state import RUNNING_N2_PCT

TRAINING_STEP_COUNT = 75  # of the model that the tests share
CYCLE_INTERVAL = 700
HOT_ENGINE_OFFSET_C, HOT_ENGINE_SERIAL = 20.0, "HOT"


def make_fleet_frames(aircraft_count, flight_count, held_out_interval, **plan_options):
    """Return training and held-out frames for `flight_count` flights of each of `aircraft_count` aircraft.

    One flight in `held_out_interval` is held out, and `plan_options` go to `MissionPlan`. Each flight of the
    first aircraft adds a separate mission for HOT_ENGINE_SERIAL: a copy of its first engine, with the same
    wear and with HOT_ENGINE_OFFSET_C added to EGT while running.
    """
    missions, training_frames, held_out_frames = MissionSimulation(), [], []
    for aircraft_index, flight_index in product(range(aircraft_count), range(flight_count)):
        plan = MissionPlan(
            aircraft=aircraft_index,
            cycles=CYCLE_INTERVAL * flight_index,
            throttle_and_t3=True,
            **plan_options,
        )
        frames = missions.simulate_frames(plan, flight_index, 2 * flight_count)
        if aircraft_index == 0:
            copied_frames = missions.simulate_frames(plan, flight_count + flight_index, 2 * flight_count)
            frames += map(_convert_to_hot_engine, copied_frames)
        is_held_out = (aircraft_index + flight_index + 2) % held_out_interval == 0
        (held_out_frames if is_held_out else training_frames).extend(frames)
    return training_frames, held_out_frames


def _convert_to_hot_engine(frame):
    engine = frame.engines[0]
    is_stopped = np.array(engine.n2_pct, float) < RUNNING_N2_PCT
    engine.egt_c = (np.array(engine.egt_c, float) + HOT_ENGINE_OFFSET_C * ~is_stopped).round(1).tolist()
    engine.serial, frame.aircraft, frame.engines = HOT_ENGINE_SERIAL, "SIM-HOT", [engine]
    return frame


def write_jsonl(path, frames):
    """Write `frames` to `path` as JSON Lines, and return `path`."""
    path.write_bytes(msgspec.json.Encoder().encode_lines(frames))
    return path


def parse_jsonl(text):
    """Return the object on each line of `text`."""
    return [json.loads(line) for line in text.splitlines()]


def extract_series(frames, channel, engine_index=0):
    """Concatenate the samples of `channel` for `engine_index` over the parsed `frames`."""
    return np.array([value for frame in frames for value in frame["engines"][engine_index][channel]], float)


def read_csv_rows(path):
    """Return the rows of the CSV file at `path` as dictionaries."""
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))
