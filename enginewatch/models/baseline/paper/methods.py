"""The compared EGT baseline methods, behind a common interface."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from enginewatch.models.baseline import physical
from enginewatch.models.baseline.paper import serving
from enginewatch.models.baseline.paper.estimators import build_paper_estimator
from enginewatch.models.baseline.paper.preprocessing import FILL_WEIGHT, denoise_readings, fill_missing
from enginewatch.models.baseline.paper.training import fit_arrays
from enginewatch.models.baseline.selection import History, fit_baseline
from enginewatch.models.compiled import Floats
from enginewatch.models.physics.atmosphere import ZERO_CELSIUS_K

COLUMNS = ("N1, %", "TAT, °C", "Altitude, ft", "Mach", "EGT, °C", "Fuel flow, kg/h", "N2, %")
EGT, SIX_INPUTS = 4, [0, 1, 2, 3, 5, 6]

Predictor = Callable[[History], Floats]  # A predictor returns EGT in °C without reading the measured EGT.


@dataclass(frozen=True)
class BaselineMethod:
    """A baseline method with its number of inputs. `fit` trains it and returns a predictor."""

    name: str
    input_count: int
    fit: Callable[[History], Predictor]


def list_methods(*, with_six_inputs: bool) -> list[BaselineMethod]:
    """Return the methods to compare, including the paper's six-input variants if `with_six_inputs`."""
    paper_methods = [
        BaselineMethod(method, 6, partial(_fit_paper_variant, method)) for method in serving.METHODS
    ]
    serving_methods = [
        BaselineMethod(method, 4, partial(_fit_serving_variant, method)) for method in serving.METHODS
    ]
    return [
        *(paper_methods if with_six_inputs else []),
        *serving_methods,
        BaselineMethod("physical", 4, _fit_physical),
    ]


def extract_egt_c(targets: Floats) -> Floats:
    """Return EGT in °C from the log `targets`."""
    return np.exp(targets[:, 0]) - ZERO_CELSIUS_K


def build_reading_table(history: History) -> Floats:
    """Return the rows of `history` as `COLUMNS`, in physical units."""
    return np.column_stack([history.inputs, extract_egt_c(history.targets), np.exp(history.targets[:, 1:])])


def is_complete(history: History) -> NDArray[np.bool_]:
    """Return whether each row of `history` has every reading that at least one row has."""
    is_finite = np.isfinite(history.targets)
    return np.asarray(is_finite[:, is_finite.any(axis=0)].all(axis=1))


def preprocess_history(history: History, *, egt_is_measured: bool) -> History:
    """Return `history` after the paper's UKF denoising and EWMA imputation.

    EGT is denoised only if `egt_is_measured` is True, since a manufacturer's baseline has no noise.
    """
    history = history.select_rows(np.argsort(history.engine, kind="stable"))
    coefficients = physical.fit_polynomial(history.inputs, history.targets, history.segment_ids)
    reference = np.exp(
        physical.evaluate_polynomial(coefficients, physical.compute_conditions(history.inputs))
    )
    readings = np.exp(history.targets)
    for channel in range(0 if egt_is_measured else 1, readings.shape[1]):
        readings[:, channel] = denoise_readings(readings[:, channel], reference[:, channel], history.engine)
    return replace(history, targets=np.log(fill_missing(readings, history.engine, FILL_WEIGHT)))


def _fit_paper_variant(method: str, history: History) -> Predictor:
    estimator = build_paper_estimator(method).fit(
        build_reading_table(history)[:, SIX_INPUTS], extract_egt_c(history.targets)
    )
    return lambda rows: np.asarray(estimator.predict(build_reading_table(rows)[:, SIX_INPUTS]))


def _fit_serving_variant(method: str, history: History) -> Predictor:
    arrays = fit_arrays(method, history.inputs, history.targets)
    return lambda rows: extract_egt_c(serving.predict_readings(method, arrays, rows.inputs))


def _fit_physical(history: History) -> Predictor:
    baseline = fit_baseline(history, "physical")
    return lambda rows: extract_egt_c(baseline.predict(rows.inputs, physical.compute_conditions(rows.inputs)))
