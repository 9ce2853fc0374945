"""Three generators of fleets with two years of wear, fouling and unrecorded washes, and their true lives.

`simulate_regular_fleet` has the model's own form. The other two differ from it in every shape.
"""

from dataclasses import dataclass

import numpy as np
from scipy.signal import lfilter

HISTORY_DAYS, FUTURE_DAYS = 730, 60 * 365


@dataclass
class SimulatedAircraft:
    """A twin. Arrays have a row for each day of the history, and a column for each engine."""

    cycles: np.ndarray  # cycles since new
    margin_c: np.ndarray  # the true margin
    noise_c: np.ndarray  # the measurement error; the last axis is take-off, then cruise
    is_reported: np.ndarray  # has no engine axis
    cycles_per_day: float
    has_cycles: bool  # whether reports have cycles since new
    wash_days: np.ndarray
    cycles_to_zero_margin: np.ndarray  # from the last reported day; has no day axis


def build_aircraft(flown_cycles, first_cycles, loss_c, final_margin_c, noise_c, is_reported, **fields):
    """Return the aircraft with `loss_c` on past and future days, and `final_margin_c` at its last report."""
    last_day = np.flatnonzero(is_reported)[-1]
    margin_c = final_margin_c + loss_c[last_day] - loss_c
    zero_day = last_day + (margin_c[last_day:] <= 0).argmax(axis=0)
    assert (zero_day > last_day).all(), "FUTURE_DAYS is too short"
    return SimulatedAircraft(
        cycles=(flown_cycles[:HISTORY_DAYS, None] + first_cycles).round(),
        margin_c=margin_c[:HISTORY_DAYS],
        noise_c=noise_c,
        is_reported=is_reported,
        cycles_to_zero_margin=flown_cycles[zero_day] - flown_cycles[last_day],
        **fields,
    )


def simulate_regular_fleet(seed, aircraft_count):
    """Return a fleet with linear wear, exponential fouling, and complete washes at nearly fixed intervals."""
    random, day = np.random.default_rng([1, seed]), np.arange(HISTORY_DAYS + FUTURE_DAYS)
    time_constant_days, interval_days = random.uniform(40, 150), random.uniform(90, 240)
    wear_c_per_cycle, fouling_c, noise_sd_c = (
        random.uniform(0.002, 0.005),
        random.uniform(7, 14),
        random.uniform(2, 4),
    )
    fleet = []
    for _ in range(aircraft_count):
        cycles_per_day = random.uniform(4, 6)
        intervals_days = interval_days * random.uniform(0.9, 1.1, int(len(day) / interval_days * 1.2) + 2)
        wash_days = (np.cumsum(intervals_days) - intervals_days[0] * random.uniform(1, 2)).astype(int)
        days_since_wash = day - wash_days[np.searchsorted(wash_days, day, "right") - 1]
        loss_c = np.outer(cycles_per_day * day, wear_c_per_cycle * random.uniform(0.7, 1.3, 2))
        loss_c -= np.outer(
            np.expm1(-days_since_wash / time_constant_days), fouling_c * random.uniform(0.8, 1.2, 2)
        )
        fleet.append(
            build_aircraft(
                cycles_per_day * day,
                random.integers(4000, 12000, 2),
                loss_c,
                random.uniform(20, 60, 2),
                random.normal(0, noise_sd_c, (HISTORY_DAYS, 2, 2)),
                np.ones(HISTORY_DAYS, bool),
                cycles_per_day=cycles_per_day,
                has_cycles=True,
                wash_days=wash_days[(wash_days > 0) & (wash_days < HISTORY_DAYS)],
            )
        )
    return fleet


def simulate_irregular_fleet(seed, aircraft_count):
    """Return a fleet with break-in wear, hyperbolic fouling, and partial washes at irregular intervals.

    Utilisation is seasonal, reports are sparse or lost, and the noise has spikes and a slow, shared part.
    """
    random, day = np.random.default_rng([2, seed]), np.arange(HISTORY_DAYS + FUTURE_DAYS)
    half_fouling_cycles, interval_days = random.uniform(120, 700), random.uniform(70, 300)
    wear_c_per_cycle, fouling_c = random.uniform(0.002, 0.006), random.uniform(8, 18)
    noise_sd_c, report_share = random.uniform(1.5, 5), random.choice([1.0, 0.7, 0.35])
    usual_cycles_per_day, break_in_c, has_cycles = random.uniform(3, 7), random.uniform(0, 6), seed % 3 > 0
    fleet = []
    for _ in range(aircraft_count):
        cycles_per_day = usual_cycles_per_day * random.uniform(0.8, 1.2)
        cycles = np.cumsum(cycles_per_day * (1 + 0.15 * np.sin(2 * np.pi * day / 365.25)))
        first_cycles = random.choice([0, 500, 3000, 9000], 2)
        loss_c = np.outer(cycles, wear_c_per_cycle * random.lognormal(0, 0.25, 2))
        loss_c += break_in_c * np.tanh((cycles[:, None] + first_cycles) / 1200)
        intervals_days = random.gamma(16, interval_days / 16, int(len(day) / interval_days * 1.3) + 5)
        wash_days = np.unique((np.cumsum(intervals_days) - intervals_days[0] * random.random()).astype(int))
        wash_days = wash_days[(wash_days > 0) & (wash_days < len(day))]
        limit_c, share = fouling_c * random.lognormal(0, 0.2, 2), random.uniform(0.1, 0.6, 2)
        for first, end in zip([0, *wash_days], [*wash_days, len(day)], strict=True):
            dirty_cycles = half_fouling_cycles * share / (1 - share) + (
                cycles[first:end, None] - cycles[first]
            )
            shares = dirty_cycles / (dirty_cycles + half_fouling_cycles)
            loss_c[first:end] += limit_c * shares
            share = shares[-1] * random.uniform(0.05, 0.35, 2)
        noise_c = random.standard_t(6, (HISTORY_DAYS, 2, 2)) * 0.6 + random.normal(
            0, 0.6, (HISTORY_DAYS, 1, 2)
        )
        slow_noise = np.convolve(random.normal(0, 1, HISTORY_DAYS + 19), np.full(20, 20**-0.5), "valid")
        noise_c = noise_sd_c * (noise_c + 0.15 * slow_noise[:, None, None])
        noise_c += 0.7 * np.sin(2 * np.pi * day[:HISTORY_DAYS] / 365.25 + seed)[:, None, None]
        noise_c += (random.random(noise_c.shape) < 0.004) * random.choice([-30, 30], noise_c.shape)
        is_reported = random.random(HISTORY_DAYS) < report_share
        outage_day = random.integers(0, HISTORY_DAYS - 60)
        is_reported[outage_day : outage_day + random.integers(0, 45)] = False
        fleet.append(
            build_aircraft(
                cycles,
                first_cycles,
                loss_c,
                random.uniform(20, 60, 2),
                noise_c,
                is_reported,
                cycles_per_day=cycles_per_day,
                has_cycles=has_cycles,
                wash_days=wash_days[wash_days < HISTORY_DAYS],
            )
        )
    return fleet


def simulate_charter_fleet(seed, aircraft_count):
    """Return a fleet that flies most in summer, fouls most in a dusty season, and is washed on condition.

    Fouling is a tanh of the dust ingested. A wash removes most of it, and one wash in eight is poor. Early
    loss is logarithmic up to 4,000 cycles, and the noise is autoregressive.
    """
    random, day = np.random.default_rng([3, seed]), np.arange(HISTORY_DAYS + FUTURE_DAYS)
    angle = 2 * np.pi * day / 365.25
    wear_c_per_cycle, fouling_c, early_loss_c = random.uniform((0.0025, 8, 0), (0.0055, 16, 8))
    saturation_cycles, wash_share, noise_sd_c = random.uniform((300, 0.7, 2), (900, 0.95, 4.5))
    dust = 1 + 0.4 * np.sin(angle + random.uniform(0, 2 * np.pi))
    fleet = []
    for _ in range(aircraft_count):
        cycles_per_day = random.uniform(3, 6)
        flights = random.poisson(cycles_per_day * (1 + 0.35 * np.sin(angle)))
        cycles, dust_cycles = np.cumsum(flights), np.cumsum(flights * dust)
        first_cycles = random.integers(0, 12_000, 2)
        loss_c = np.outer(cycles, wear_c_per_cycle * random.gamma(25, 1 / 25, 2))
        loss_c += early_loss_c * np.log1p((cycles[:, None] + first_cycles).clip(max=4000) / 400) / np.log(11)
        limit_c, share, first, wash_days = (
            fouling_c * random.uniform(0.75, 1.25, 2),
            random.random() / 2,
            0,
            [],
        )
        while first < len(day):
            dose = (
                np.arctanh(share)
                + (dust_cycles[first : first + 1000] - dust_cycles[first]) / saturation_cycles
            )
            # A wash is ordered at `wash_share` of the limit, and done at the next opportunity.
            shares = np.tanh(dose[: np.searchsorted(dose, np.arctanh(wash_share)) + random.integers(7, 60)])
            loss_c[first : first + len(shares)] += np.outer(shares, limit_c)
            share = shares[-1] * (0.6 if random.random() < 1 / 8 else random.beta(2, 12))
            wash_days.append(first := first + len(shares))
        noise_c = noise_sd_c * lfilter([0.95], [1, -0.3], random.normal(0, 1, (HISTORY_DAYS, 2, 2)), axis=0)
        noise_c += random.uniform(0, 1.2) * np.cos(angle[:HISTORY_DAYS])[:, None, None]
        fleet.append(
            build_aircraft(
                cycles,
                first_cycles,
                loss_c,
                random.uniform(20, 60, 2),
                noise_c,
                (flights[:HISTORY_DAYS] > 0) & (random.random(HISTORY_DAYS) < 0.85),
                cycles_per_day=cycles_per_day,
                has_cycles=True,
                wash_days=np.array([each for each in wash_days if each < HISTORY_DAYS]),
            )
        )
    return fleet


GENERATORS = {
    "regular": simulate_regular_fleet,
    "irregular": simulate_irregular_fleet,
    "charter": simulate_charter_fleet,
}
