"""Trains a type's prior for the in-flight sister model, from what its aircraft learn on recorded flights."""

import zlib
from collections.abc import Iterable

import numpy as np

from enginewatch.models.compiled import Records
from enginewatch.models.engine_types import GENERIC_TURBOFAN
from enginewatch.models.transient import SisterPrior
from enginewatch.processors.flight import regression
from enginewatch.processors.flight.detection import FRAME_ENGINES, detect_frames
from enginewatch.processors.flight.parameters import ENGINE_COEFFICIENT_SD, pack_flight_model
from enginewatch.processors.flight.preprocessing import preprocess_flight
from enginewatch.processors.flight.state import ENGINE
from enginewatch.processors.schema.channels import CHANNEL_NAMES, SENSOR_CHANNEL_COUNT
from enginewatch.processors.schema.identity import normalize_serial
from enginewatch.processors.schema.messages import MAX_ENGINES, Frame

MIN_COMPARED_S = 7200.0  # an engine with less time beside a sister has learned too little
DEFAULT_ENGINE_COUNT = 4  # the weight of the default prior
SCATTER_FACTOR = 1.25  # another aircraft may scatter more than those in the training data
DIAGONAL = [term * (term + 3) // 2 for term in range(regression.TERM_COUNT)]


def train_sister_prior(flights: Iterable[list[Frame]]) -> SisterPrior | None:
    """Return the prior for `flights`, which are in time order for each aircraft, or None if too few."""
    learned = []
    for engines in _learn_aircraft(flights):
        compared_s = (engines["scatter_weight_s"] - regression.PRIOR_SCATTER_WEIGHT_S).sum(axis=1)
        if (compared_s > MIN_COMPARED_S).sum() > 1:
            learned.append(engines[compared_s > MIN_COMPARED_S])
    if not learned:
        return None
    states = np.concatenate(learned)
    # The posterior variance keeps the default for a term that the flights never exercised.
    squares = sum(len(own) * own["coefficients"][:, 0].var(axis=0, ddof=1) for own in learned)
    squares += states["covariance"][:, DIAGONAL].sum(axis=0) + DEFAULT_ENGINE_COUNT * ENGINE_COEFFICIENT_SD**2
    coefficient_sd = np.sqrt(squares / (len(states) + DEFAULT_ENGINE_COUNT))
    coefficient_sd[regression.FLIGHT_LEVEL :] = ENGINE_COEFFICIENT_SD[regression.FLIGHT_LEVEL :]
    scatter_sd = SCATTER_FACTOR * np.sqrt(states["scatter_variance"].mean(axis=0, dtype=float))
    return SisterPrior(
        coefficient_sd.round(3).tolist(),
        {
            name: scatter_sd[:, k].round(4).tolist()
            for k, name in enumerate(CHANNEL_NAMES[:SENSOR_CHANNEL_COUNT])
            if states["has_level"][:, k].any()
        },
    )


def _learn_aircraft(flights: Iterable[list[Frame]]) -> list[Records]:
    """Return the regression states of each aircraft's engines after `flights`."""
    model = pack_flight_model(GENERIC_TURBOFAN, None, False, 1.0)
    saved: dict[str, tuple[bytes, bytes]] = {}
    installations: dict[str, list[int]] = {}
    for frames in flights:
        aircraft, frame_engines = frames[0].aircraft, np.zeros(len(frames), FRAME_ENGINES)
        installed = installations.setdefault(aircraft, [1] * MAX_ENGINES)
        for engine in frames[0].engines:
            if engine.serial:
                installed[engine.position - 1] = 1 + zlib.crc32(normalize_serial(engine.serial).encode())
        frame_engines["installation"] = installed
        flight_record, engine_records = saved.get(aircraft, (b"", b""))
        detection = detect_frames(
            preprocess_flight(frames, flight_record), frame_engines, [engine_records], model
        )
        (saved[aircraft],) = detection.saved_records
    return [np.frombuffer(engine_records, ENGINE)["regression"] for _, engine_records in saved.values()]
