"""Projects an engine's loss into the future, by Monte Carlo over its posterior and its wash dates."""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np

from enginewatch.models.forecast import regression as model
from enginewatch.models.forecast import terms
from enginewatch.models.forecast.history import Floats
from enginewatch.models.forecast.population import EnginePosterior
from enginewatch.models.forecast.regression import STATE_COUNT, EngineRegression, compute_fouling_shape

DRAW_COUNT = 400
INTERVAL_QUANTILES = (0.5, 0.05, 0.95)
HORIZON_DAYS = 200 * terms.YEAR_DAYS
SEARCH_GRID_DAYS = np.concatenate([[0.0], np.geomspace(10.0, HORIZON_DAYS, 27)])
REFINEMENT_GRID = np.linspace(0.0, 1.0, 8)
WASH_INTERVAL_LOG_SD, OVERDUE_WASH_FRACTION = 0.15, 0.1
FUTURE_RATE_LOG_SD = 0.02  # an allowance for changes in operation, which no history shows
MAX_WANDER_DAYS = 2 * terms.YEAR_DAYS  # a history cannot show whether wander accumulates for longer
LEVEL_DRAW, RATE_DRAW, WANDER_DRAW, INTERVAL_DRAW = range(STATE_COUNT, STATE_COUNT + 4)


@dataclass(frozen=True, slots=True)
class FutureDraws:
    """Possible futures of one engine. Each array is a column, with a row for each draw. Days are exposure."""

    state: Floats  # the shape is (`STATE_COUNT`, draw count, 1)
    time_constant_days: Floats
    wander_c_per_root_day: Floats
    interval_factor: Floats
    days_since_wash: float
    break_in_days: float

    def compute_loss_c(self, days: Floats, interval_days: float) -> Floats:
        """Return the loss after `days`, with a wash every `interval_days`, which may be infinite."""
        loss_c = self._compute_permanent_loss_c(days)
        if math.isinf(interval_days):
            return loss_c + self.compute_unwashed_fouling_c(days)
        first_days, period_days = self._schedule_washes(interval_days)
        fouling_c = self._compute_usual_fouling_c((days - first_days) % period_days)
        return loss_c + np.where(days <= first_days, self.compute_unwashed_fouling_c(days), fouling_c)

    def compute_unwashed_fouling_c(self, days: Floats | float) -> Floats:
        """Return the fouling after `days` without a wash."""
        shape = compute_fouling_shape(self.days_since_wash + days, self.time_constant_days)
        residue_c = self.state[model.RESIDUE_NOW] * np.exp(-days / self.time_constant_days)
        return np.asarray(self.state[model.FOULING_CURRENT] * shape + residue_c)

    def find_crossing_days(self, limit_c: float, interval_days: float) -> Floats:
        """Return the days until the loss first reaches `limit_c`, with a wash every `interval_days`.

        The result is infinite for a draw that does not reach it within `HORIZON_DAYS`.
        """
        grid_days = np.broadcast_to(SEARCH_GRID_DAYS, (len(self.interval_factor), len(SEARCH_GRID_DAYS)))
        permanent_c = self._compute_permanent_loss_c(grid_days) - limit_c
        unwashed_days = _interpolate_crossing(
            grid_days, permanent_c + self.compute_unwashed_fouling_c(grid_days)
        )
        if math.isinf(interval_days):
            return unwashed_days[:, 0]
        # The loss peaks just before each wash. Find the first peak over the limit, then search its interval.
        first_days, period_days = self._schedule_washes(interval_days)
        envelope_days = _interpolate_crossing(
            grid_days, permanent_c + self._compute_usual_fouling_c(period_days)
        )
        wash_count = np.ceil((envelope_days.clip(max=HORIZON_DAYS) - first_days) / period_days).clip(1)
        since_wash_days = REFINEMENT_GRID * period_days
        days = first_days + (wash_count - 1) * period_days + since_wash_days
        excess_c = (
            self._compute_permanent_loss_c(days) + self._compute_usual_fouling_c(since_wash_days) - limit_c
        )
        washed_days = np.maximum(
            np.minimum(_interpolate_crossing(days, excess_c), days[:, -1:]), envelope_days
        )
        return np.where(unwashed_days <= first_days, unwashed_days, washed_days)[:, 0]

    def _schedule_washes(self, interval_days: float) -> tuple[Floats, Floats]:
        """Return the days until the next wash, and between later ones, for the usual `interval_days`."""
        period_days = interval_days * self.interval_factor
        return np.maximum(
            period_days - self.days_since_wash, OVERDUE_WASH_FRACTION * period_days
        ), period_days

    def _compute_usual_fouling_c(self, days_since_wash: Floats) -> Floats:
        shape = compute_fouling_shape(days_since_wash, self.time_constant_days)
        return np.asarray(self.state[model.FOULING_USUAL] * shape)

    def _compute_permanent_loss_c(self, days: Floats) -> Floats:
        return np.asarray(
            self.state[model.LEVEL_NOW]
            + self.state[model.RATE_NOW] * days
            - self.state[model.EARLY_LOSS_LEFT] * np.expm1(-days / terms.BREAK_IN_DAYS)
            - self.state[model.BREAK_IN_LEFT] * np.expm1(-days / self.break_in_days)
            + self.wander_c_per_root_day * np.sqrt(days.clip(max=MAX_WANDER_DAYS))
        )


def draw_futures(
    regression: EngineRegression,
    posterior: EnginePosterior,
    break_in_days: float,
    level_sd_c: float,
    rate_log_sd: float,
) -> FutureDraws:
    """Draw from the `posterior` of `regression`, with systematic errors `level_sd_c` and `rate_log_sd`."""
    normals = _get_normal_draws()
    state_map = regression.state_map[posterior.grid_index]
    covariance = state_map @ posterior.covariance @ state_map.mT
    factors = np.linalg.cholesky(covariance + 1e-10 * np.eye(STATE_COUNT))
    component = np.searchsorted(np.cumsum(posterior.probability), (np.arange(DRAW_COUNT) + 0.5) / DRAW_COUNT)
    means = np.matvec(state_map, posterior.mean)[component]
    state = (means + np.matvec(factors[component], normals[:STATE_COUNT].T)).T
    state[model.LEVEL_NOW] += level_sd_c * normals[LEVEL_DRAW]
    state[model.RATE_NOW] = state[model.RATE_NOW].clip(0) * np.exp(
        math.hypot(rate_log_sd, FUTURE_RATE_LOG_SD) * normals[RATE_DRAW]
    )
    return FutureDraws(
        state=state[:, :, None],
        time_constant_days=model.TIME_CONSTANTS_DAYS[posterior.grid_index[component], None],
        wander_c_per_root_day=(
            np.sqrt(posterior.wander_variance_c2_per_day[component]) * normals[WANDER_DRAW]
        )[:, None],
        interval_factor=np.exp(WASH_INTERVAL_LOG_SD * normals[INTERVAL_DRAW])[:, None],
        days_since_wash=regression.days_since_wash,
        break_in_days=break_in_days,
    )


def summarize_draws(values: Floats) -> tuple[float, float, float]:
    """Return the median of `values` and the bounds of their central 90%, any of which may be infinite."""
    median, low, high = np.sort(values, axis=None)[
        [int(q * values.size) for q in INTERVAL_QUANTILES]
    ].tolist()
    return median, low, high


@cache
def _get_normal_draws() -> Floats:
    """Return fixed antithetic draws with unit covariance, so that equal input gives equal output."""
    half = np.random.default_rng(0).standard_normal((INTERVAL_DRAW + 1, DRAW_COUNT // 2))
    half = np.linalg.solve(np.linalg.cholesky(half @ half.T / half.shape[1]), half)
    return np.stack([half, -half], axis=2).reshape(len(half), DRAW_COUNT)


def _interpolate_crossing(days: Floats, excess_c: Floats) -> Floats:
    """Return, as a column, the first of each row of `days` at which `excess_c` reaches 0, or infinity."""
    is_over, rows = excess_c >= 0, np.arange(len(days))
    after = is_over.argmax(axis=1)
    before = (after - 1).clip(0)
    rise_c = np.where(after, excess_c[rows, after] - excess_c[rows, before], np.inf)
    crossing = days[rows, before] - excess_c[rows, before] / rise_c * (days[rows, after] - days[rows, before])
    return np.where(is_over[rows, after], crossing, np.inf)[:, None]
