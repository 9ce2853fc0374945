"""The distribution of deterioration over the engines of one type, and each engine's posterior under it.

Each engine's shared coefficients are normal around the type's mean. That mean is integrated out exactly, and
the spreads and noise scales maximise the marginal likelihood (empirical Bayes).
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from enginewatch.models.forecast.history import Floats
from enginewatch.models.forecast.regression import (
    FOULING,
    RATE,
    SHARED_COUNT,
    TIME_CONSTANTS_DAYS,
    EngineRegression,
    NoiseScales,
)

# For each shared coefficient: the prior of the type's mean, and the typical spread between engines.
MEAN_PRIOR = np.array([5.0, 7.0, 2.0, 0.0, 2.0, 0.0, 0.0])
MEAN_PRIOR_SD = np.array([15.0, 4.0, 4.0, 1.0, 5.0, 2.5, 2.5])
TYPICAL_SPREAD = np.array([1.2, 2.0, 2.0, 0.3, 1.5, 0.15, 0.15])
RELATIVE_SPREAD = 0.3  # replaces the typical spread of `RATE` and `FOULING` if the result is larger
SPREAD_FACTORS = 2.0 ** np.arange(-3, 3.1, 0.5)
SPREAD_LOG_PRIOR = -((np.log(SPREAD_FACTORS) / 0.8) ** 2) / 2
NOISE_SCALE_CANDIDATES = tuple(
    NoiseScales(wash_sd_c, *slow_errors)
    for wash_sd_c in (0.1, 0.5, 1.5)
    for slow_errors in ((0.00005, 0.1), (0.00005, 0.6), (0.00005, 1.4), (0.005, 0.6), (0.04, 1.0))
)
TIME_CONSTANT_LOG_PRIOR = -(np.log(TIME_CONSTANTS_DAYS / 80.0) ** 2) / 2
ENGINE_TIME_CONSTANT_LOG_SD = 0.25  # around the type's time constant
# A few engines deteriorate unlike their type, and must not be shrunk to it.
ATYPICAL_PROBABILITY, ATYPICAL_SPREAD_FACTOR, ATYPICAL_WANDER_C2_PER_DAY = 0.015, 3.0, 0.03
BORDER_PRECISION = 1e30  # keeps a bordered matrix positive definite


class Likelihood(NamedTuple):
    """The function exp(`log_scale` + `information` · x − x · `precision` · x / 2), over any leading axes."""

    precision: Floats
    information: Floats
    log_scale: Floats


@dataclass(frozen=True, slots=True)
class Population:
    """The fitted distribution of one type. A leading axis indexes `TIME_CONSTANTS_DAYS`."""

    noise_scales: NoiseScales
    spread: Floats
    mean_likelihood: Likelihood  # of the type's mean, including its prior
    contributions: Mapping[int, Likelihood]  # each fitted engine's factor of `mean_likelihood`, by engine id

    def compute_time_constant_days(self) -> float:
        """Return the geometric posterior mean of the type's fouling time constant."""
        weights = _normalize_log_weights(_integrate_likelihood(self.mean_likelihood)[0])
        return float(np.exp(weights @ np.log(TIME_CONSTANTS_DAYS)))


@dataclass(frozen=True, slots=True)
class EnginePosterior:
    """A normal mixture over an engine's coefficients. The leading axis indexes the components."""

    probability: Floats
    mean: Floats
    covariance: Floats
    grid_index: NDArray[np.intp]  # into `TIME_CONSTANTS_DAYS`
    wander_variance_c2_per_day: Floats


def fit_population(regressions: Mapping[int, EngineRegression]) -> Population:
    """Return the distribution of the type whose engines have `regressions`, which are keyed by engine id."""
    by_candidate = zip(*map(_marginalize_own, regressions.values()), strict=True)
    candidates = dict(zip(NOISE_SCALE_CANDIDATES, map(_stack_likelihoods, by_candidate), strict=True))
    spread = TYPICAL_SPREAD.copy()
    for _ in range(2):
        noise_scales = max(candidates, key=lambda scales: _compute_log_evidence(candidates[scales], spread))
        spread = _select_spread(candidates[noise_scales], spread)
    contributions = _marginalize_spread(candidates[noise_scales], spread)
    return Population(
        noise_scales,
        spread,
        _combine_with_prior(contributions),
        {
            engine_id: Likelihood(*parts)
            for engine_id, *parts in zip(regressions, *contributions, strict=True)
        },
    )


def compute_posterior(
    engine_id: int, regression: EngineRegression, population: Population
) -> EnginePosterior:
    """Return the posterior of `regression`. The prior is `population` without the engine `engine_id`."""
    others = population.mean_likelihood
    if own := population.contributions.get(engine_id):
        others = Likelihood(*(total - part for total, part in zip(others, own, strict=True)))
    type_log_weights, type_mean, type_covariance = _integrate_likelihood(others)
    log_ratios = np.log(TIME_CONSTANTS_DAYS[:, None] / TIME_CONSTANTS_DAYS)
    engine_weights = _normalize_log_weights(
        -((log_ratios / ENGINE_TIME_CONSTANT_LOG_SD) ** 2) / 2
    ) @ _normalize_log_weights(type_log_weights)
    typical = population.noise_scales
    atypical = typical._replace(
        wander_variance_c2_per_day=typical.wander_variance_c2_per_day + ATYPICAL_WANDER_C2_PER_DAY
    )
    typical_spread = _compute_typical_spread(type_mean[type_log_weights.argmax()])
    atypical_spread = ATYPICAL_SPREAD_FACTOR * np.maximum(population.spread, typical_spread)
    parts = []
    for probability, spread, scales in (
        (1 - 2 * ATYPICAL_PROBABILITY, population.spread, typical),
        (ATYPICAL_PROBABILITY, atypical_spread, typical),
        (ATYPICAL_PROBABILITY, atypical_spread, atypical),
    ):
        shared_precision = np.linalg.inv(type_covariance + np.diag(spread**2))
        shared_information = np.matvec(shared_precision, type_mean)
        own_precision = regression.build_prior_precision(scales)
        precision, information = regression.precision + np.diag(own_precision), regression.information.copy()
        precision[:, :SHARED_COUNT, :SHARED_COUNT] += shared_precision
        information[:, :SHARED_COUNT] += shared_information
        log_determinant = np.linalg.slogdet(shared_precision)[1] + np.log(own_precision[SHARED_COUNT:]).sum()
        log_scale = (log_determinant - np.vecdot(shared_information, type_mean)) / 2
        log_scale += np.log(probability * engine_weights + 1e-300)
        wander = np.full(len(log_scale), scales.wander_variance_c2_per_day)
        parts.append((*_integrate_likelihood(Likelihood(precision, information, log_scale)), wander))
    log_weights, mean, covariance, wander = map(np.concatenate, zip(*parts, strict=True))
    grid_index = np.arange(len(mean)) % len(TIME_CONSTANTS_DAYS)
    return EnginePosterior(_normalize_log_weights(log_weights), mean, covariance, grid_index, wander)


def _normalize_log_weights(log_weights: Floats) -> Floats:
    """Return the probabilities along the first axis of `log_weights`."""
    return np.asarray(np.exp(log_weights - np.logaddexp.reduce(log_weights)))


def _stack_likelihoods(likelihoods: Sequence[Likelihood]) -> Likelihood:
    return Likelihood(*map(np.stack, zip(*likelihoods, strict=True)))


def _integrate_likelihood(likelihood: Likelihood) -> tuple[Floats, Floats, Floats]:
    """Return the log integral of `likelihood` up to a constant, and its mean and covariance."""
    covariance = np.linalg.inv(likelihood.precision)
    mean = np.matvec(covariance, likelihood.information)
    exponent = np.vecdot(mean, likelihood.information) - np.linalg.slogdet(likelihood.precision)[1]
    return likelihood.log_scale + exponent / 2, mean, covariance


def _marginalize_own(regression: EngineRegression) -> list[Likelihood]:
    """Return the likelihood of the shared coefficients of `regression` for each of `NOISE_SCALE_CANDIDATES`.

    Its own coefficients are integrated out. They come first in a matrix that is bordered by the information,
    so that one Cholesky factor gives the Schur complement, several times faster than an inverse.
    """
    grid_count, count = regression.information.shape
    own_count, order = count - SHARED_COUNT, np.roll(np.arange(count), -SHARED_COUNT)
    bordered = np.zeros((grid_count, count + 1, count + 1))
    bordered[:, :count, :count] = regression.precision[:, order][:, :, order]
    bordered[:, count, :count] = bordered[:, :count, count] = regression.information[:, order]
    likelihoods = []
    for scales in NOISE_SCALE_CANDIDATES:
        prior_precision = regression.build_prior_precision(scales)[SHARED_COUNT:]
        # The first `own_count` columns of the factor do not depend on the rest of the diagonal.
        diagonal = np.append(prior_precision, np.full(SHARED_COUNT + 1, BORDER_PRECISION))
        factor = np.linalg.cholesky(bordered + np.diag(diagonal))
        border = factor[:, own_count:, :own_count]
        complement = bordered[:, own_count:, own_count:] - border @ border.mT
        log_pivots = np.log(factor.diagonal(axis1=1, axis2=2)[:, :own_count])
        log_scale = (np.log(prior_precision).sum() - complement[:, -1, -1]) / 2 - log_pivots.sum(axis=1)
        likelihoods.append(Likelihood(complement[:, :-1, :-1], complement[:, -1, :-1], log_scale))
    return likelihoods


def _marginalize_spread(engines: Likelihood, spread: Floats) -> Likelihood:
    """Return each of `engines`' likelihood of the type's mean, from which it differs by `spread`."""
    precision = spread[..., None] ** -2 * np.eye(SHARED_COUNT)
    log_scale = engines.log_scale - np.log(spread).sum(axis=-1)
    log_scale, mean, covariance = _integrate_likelihood(
        Likelihood(engines.precision + precision, engines.information, log_scale)
    )
    return Likelihood(precision - precision @ covariance @ precision, mean / spread**2, log_scale)


def _combine_with_prior(contributions: Likelihood, log_prior: Floats = TIME_CONSTANT_LOG_PRIOR) -> Likelihood:
    """Multiply the engines' `contributions` and the prior. `log_prior` is for their second axis."""
    return Likelihood(
        contributions.precision.sum(axis=0) + np.diag(MEAN_PRIOR_SD**-2),
        contributions.information.sum(axis=0) + MEAN_PRIOR / MEAN_PRIOR_SD**2,
        contributions.log_scale.sum(axis=0) + log_prior,
    )


def _compute_log_evidence(engines: Likelihood, spread: Floats) -> float:
    log_weights, _, _ = _integrate_likelihood(_combine_with_prior(_marginalize_spread(engines, spread)))
    return float(np.logaddexp.reduce(log_weights))


def _compute_typical_spread(type_mean: Floats) -> Floats:
    spread, relative = TYPICAL_SPREAD.copy(), [RATE, FOULING]
    spread[relative] = np.maximum(spread[relative], RELATIVE_SPREAD * np.abs(type_mean[relative]))
    return spread


def _select_spread(engines: Likelihood, spread: Floats) -> Floats:
    """Return `spread` after one coordinate pass, at the likeliest time constant of `engines`."""
    log_weights, means, _ = _integrate_likelihood(_combine_with_prior(_marginalize_spread(engines, spread)))
    best = int(log_weights.argmax())
    typical = _compute_typical_spread(means[best])
    at_best = Likelihood(*(part[:, best : best + 1] for part in engines))
    spreads = np.tile(spread, (len(SPREAD_FACTORS), 1))
    for index in range(SHARED_COUNT):
        spreads[:, index] = typical[index] * SPREAD_FACTORS
        log_weights, _, _ = _integrate_likelihood(
            _combine_with_prior(_marginalize_spread(at_best, spreads), SPREAD_LOG_PRIOR)
        )
        # The root mean square, unlike the mode, allows for the uncertainty of a small fleet's spread.
        spreads[:, index] = np.sqrt(_normalize_log_weights(log_weights) @ spreads[:, index] ** 2)
    return np.asarray(spreads[0])
