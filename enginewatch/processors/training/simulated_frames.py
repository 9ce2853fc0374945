"""Converts a simulated mission to frames."""

from datetime import UTC, datetime
from typing import Any

import numpy as np

from enginewatch.models.simulator.missions import ARRAY_CHANNEL_ORDER, Mission, MissionPlan
from enginewatch.processors.schema.messages import Frame, FrameEngine

FIRST_SERIAL = 800_000
SERIALS_PER_SEED = 1_000_000  # each seed simulates different engines


def convert_to_frames(
    mission: Mission, plan: MissionPlan, aircraft: str, engine_type: str | None, start_s: float, samples: int
) -> list[Frame]:
    """Return `mission`, flown by `plan`, as frames of `samples` samples each, starting at `start_s`."""
    readings: Any = mission.readings.astype(object)
    readings[np.isnan(mission.readings)] = None
    frames = []
    for first in range(0, len(mission.time_s), samples):
        tat_c, altitude_ft, mach = mission.air[:, first : first + samples].tolist()
        engines = [
            FrameEngine(
                n + 1,
                str(FIRST_SERIAL + SERIALS_PER_SEED * plan.seed + 4 * plan.aircraft + n),
                engine_type,
                cycles=plan.cycles,
                **dict(zip(ARRAY_CHANNEL_ORDER, engine_readings, strict=True)),
            )
            for n, engine_readings in enumerate(readings[..., first : first + samples].tolist())
        ]
        if plan.throttle_and_t3 and mission.t3_c is not None:
            for n, engine in enumerate(engines):
                engine.throttle_deg = mission.throttle_deg[n, first : first + samples].tolist()
                engine.t3_c = mission.t3_c[n, first : first + samples].tolist()
        frames.append(
            Frame(
                aircraft=aircraft, time=datetime.fromtimestamp(start_s + mission.time_s[first], UTC),
                rate_hz=plan.rate_hz, altitude_ft=altitude_ft, mach=mach, tat_c=tat_c, engines=engines,
            )
        )  # fmt: skip
    return frames
