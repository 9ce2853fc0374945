"""The EGT margin of one take-off: the redline minus the EGT at full thrust and the corner temperature.

A flat-rated engine delivers rated thrust up to the corner temperature, and its EGT rises with OAT. Above the
corner the engine control reduces thrust and EGT is constant. In kelvin:

    EGT at the corner = EGT × curve(N1 of full thrust) / curve(N1 flown) × max(corner / OAT, 1) ** exponent
"""

import math
from collections.abc import Callable
from typing import Any, cast

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from enginewatch.models.baseline import physical
from enginewatch.models.compiled import Floats, Record, Records, kernel
from enginewatch.models.engine_types import MAX_TABLE_POINTS, Rating
from enginewatch.models.physics import atmosphere
from enginewatch.models.physics.atmosphere import ISA_SEA_LEVEL_K, ZERO_CELSIUS_K

# Derate varies by flight but OAT by season, so each fixed-effect segment must span many flights.
TAKEOFFS_PER_SEGMENT = 30
# The exponent is 1 for an ideal gas. It is bounded because it is not identifiable in a constant climate.
EXPONENT_RANGE = (0.8, 1.1)
CUBIC_TERMS, THETA_TERM = [1, 5, 6], 2  # indexes into the terms of `physical`

# The kernel record of a rating and its engine type's thrust curve.
RATING_DTYPE = np.dtype(
    [
        ("cubic", "f8", (3,)),
        ("exponent", "f8"),
        ("corner_c", "f8"),
        ("redline_c", "f8"),
        ("points", "i8"),
        ("table", "f8", (MAX_TABLE_POINTS, 2)),
    ]
)


class ThrustCurve(Struct, frozen=True):
    """The dependence of take-off EGT on corrected N1 and inlet temperature."""

    cubic: tuple[float, float, float]  # coefficients of log EGT in powers 1 to 3 of (corrected N1 − 90) / 10
    theta_exponent: float


def fit_thrust_curve(inputs: Floats, log_egt_k: Floats, engine_ids: NDArray[np.intp]) -> ThrustCurve:
    """Fit `log_egt_k` to `inputs` (see `physical`), for take-offs in time order within `engine_ids`."""
    order = np.argsort(engine_ids, kind="stable")
    takeoff_indexes = np.arange(len(order)) - np.searchsorted(engine_ids[order], engine_ids[order])
    segment_ids = engine_ids[order] * len(order) + takeoff_indexes // TAKEOFFS_PER_SEGMENT
    coefficients = physical.fit_polynomial(inputs[order], log_egt_k[order, None], segment_ids, "cubic")[:, 0]
    linear, quadratic, cubic = coefficients[CUBIC_TERMS].round(5).tolist()
    exponent = float(np.clip(10 * coefficients[THETA_TERM], *EXPONENT_RANGE))
    return ThrustCurve((linear, quadratic, cubic), round(exponent, 4))


def pack_rating(curve: ThrustCurve, rating: Rating, redline_c: float) -> Records:
    """Return `curve`, `rating` and `redline_c` as an array of one `RATING_DTYPE` record."""
    packed = np.zeros(1, RATING_DTYPE)
    packed["cubic"], packed["exponent"] = curve.cubic, curve.theta_exponent
    packed["corner_c"], packed["redline_c"] = rating.corner_c, redline_c
    if point_count := len(rating.full_thrust_n1):
        packed["points"], packed["table"][0, :point_count] = point_count, rating.full_thrust_n1
    return packed


_compute_isa_temperature_k = kernel(cast(Callable[[float], float], atmosphere.compute_isa_temperature_k))
_compute_ram_rise = kernel(cast(Callable[[float], float], atmosphere.compute_ram_rise))


@kernel
def compute_corner_k(corner_c: float, altitude_ft: Any) -> Any:
    """Return the corner temperature at `altitude_ft`, at the ISA deviation of `corner_c` at sea level."""
    return _compute_isa_temperature_k(altitude_ft) + (corner_c + ZERO_CELSIUS_K - ISA_SEA_LEVEL_K)


@kernel
def _compute_log_egt(rating: Record, corrected_n1_pct: float) -> float:
    speed = (corrected_n1_pct - 90) / 10
    return float(speed * (rating.cubic[0] + speed * (rating.cubic[1] + speed * rating.cubic[2])))


@kernel
def _interpolate_full_thrust_n1_pct(rating: Record, altitude_ft: float) -> float:
    for point in range(rating.points - 1):
        low_ft, high_ft = rating.table[point, 0], rating.table[point + 1, 0]
        if low_ft <= altitude_ft <= high_ft:
            rise_pct = rating.table[point + 1, 1] - rating.table[point, 1]
            return float(rating.table[point, 1] + rise_pct * (altitude_ft - low_ft) / (high_ft - low_ft))
    return math.nan


@kernel
def compute_flight_margin(
    rating: Record, inputs: Floats, egt_c: float, n1_limit_pct: float
) -> tuple[float, float]:
    """Return the EGT margin in °C and the corrected full-thrust N1, for `egt_c` at `inputs` (see `physical`).

    If `n1_limit_pct` is NaN, the table of `rating` is used. If the table has no value either, both
    results are NaN.
    """
    tat_k, altitude_ft = inputs[1] + ZERO_CELSIUS_K, inputs[2]
    root_theta = math.sqrt(tat_k / ISA_SEA_LEVEL_K)
    corner_ratio = compute_corner_k(rating.corner_c, altitude_ft) * _compute_ram_rise(inputs[3]) / tat_k
    if math.isnan(n1_limit_pct):
        full_n1_pct = _interpolate_full_thrust_n1_pct(rating, altitude_ft)
    else:  # Above the corner temperature, the reported N1 limit is already reduced.
        full_n1_pct, corner_ratio = n1_limit_pct / root_theta, max(corner_ratio, 1.0)
    log_egt_rise = _compute_log_egt(rating, full_n1_pct) - _compute_log_egt(rating, inputs[0] / root_theta)
    corner_egt_k = (egt_c + ZERO_CELSIUS_K) * math.exp(
        log_egt_rise + rating.exponent * math.log(corner_ratio)
    )
    return rating.redline_c + ZERO_CELSIUS_K - corner_egt_k, full_n1_pct


@kernel
def compute_oat_limit_c(margin_c: float, redline_c: float, corner_c: float, exponent: float) -> float:
    """Return the sea-level OAT at which rated thrust takes EGT to `redline_c`.

    `margin_c` is the margin at `corner_c`, and `exponent` is the thrust curve's θ exponent.

    >>> [round(compute_oat_limit_c(margin_c, 950.0, 30.0, 1.0), 1) for margin_c in (0.0, -20.0)]
    [30.0, 25.1]
    """
    redline_k = redline_c + ZERO_CELSIUS_K
    ratio = math.pow(redline_k / (redline_k - margin_c), 1 / exponent)
    return (corner_c + ZERO_CELSIUS_K) * ratio - ZERO_CELSIUS_K
