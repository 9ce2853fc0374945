"""Automated feature engineering: candidate generation, and selection by MRMR."""

from itertools import combinations
from numbers import Integral
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import entr
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import check_scalar
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import _check_feature_names_in, check_is_fitted, validate_data

Matrix = NDArray[np.float64]
Codes = NDArray[np.intp]

FREQUENCY_BINS = 3
INFORMATION_BINS = 16
MIN_REDUNDANCY = 0.05  # This lower bound, in nats, prevents independent noise from ranking high.
MAX_RANKING_ROW_COUNT = 4000
MAX_PAIRED_COLUMN_COUNT = 24  # The pair count is quadratic in the column count.
MAX_MAGNITUDE = 1e150  # The square of this value, which a later scaler computes, is still finite.

# These functions apply to standardised columns, so that columns with different units can be combined.
UNARY_FUNCTIONS = {
    "square({})": np.square,
    "log({})": lambda z: np.sign(z) * np.log1p(np.abs(z)),
    "sin({})": np.sin,
    "cos({})": np.cos,
}
BINARY_FUNCTIONS = {"{} + {}": np.add, "{} - {}": np.subtract, "{} * {}": np.multiply}
RATIO, FREQUENCY = "{} / {}", "frequency({})"  # These two formulas apply to raw columns.


class Formula(NamedTuple):
    """A generated feature: its formula template and the indexes of its input columns."""

    form: str
    columns: tuple[int, ...]


def discretize_by_quantile(values: Matrix) -> Codes:
    """Return the quantile bin index of each of `values`."""
    edges = np.quantile(values, np.linspace(0, 1, INFORMATION_BINS + 1)[1:-1])
    # Average the left and right indexes of a tie, so that a binary flag's values get different bins.
    return (np.searchsorted(edges, values, "left") + np.searchsorted(edges, values, "right") + 1) // 2


def compute_mutual_information(left: Codes, right: Codes) -> float:
    """Return the mutual information of the bin indexes `left` and `right`, in nats.

    scikit-learn's implementation is about 100 times slower, and MRMR needs thousands of calls.

    >>> round(compute_mutual_information(np.array([0, 0, 1, 1]), np.array([1, 1, 0, 0])), 3)
    0.693
    """
    shape = left.max() + 1, right.max() + 1
    joint = np.bincount(left * shape[1] + right, minlength=shape[0] * shape[1]).reshape(shape) / len(left)
    return max(float(entr(joint.sum(axis=0)).sum() + entr(joint.sum(axis=1)).sum() - entr(joint).sum()), 0.0)


def rank_by_mrmr(candidates: list[Codes], classes: Codes, count: int) -> list[int]:
    """Return the indexes of `count` `candidates`, by minimum redundancy maximum relevance (quotient form).

    Each step maximizes the mutual information with `classes` divided by the mean mutual information with the
    candidates already selected.
    """
    relevance = np.array([compute_mutual_information(codes, classes) for codes in candidates])
    redundancy = np.zeros(len(candidates))
    selected: list[int] = []
    for _ in range(min(count, len(candidates))):
        score = relevance / (redundancy / max(len(selected), 1) + MIN_REDUNDANCY)
        score[selected] = -np.inf
        selected.append(int(score.argmax()))
        redundancy += [compute_mutual_information(codes, candidates[selected[-1]]) for codes in candidates]
    return selected


class FeatureGenerator(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Appends up to `n_features` generated columns to the input columns.

    The candidates are functions of one column, the sums, differences, products and ratios of two, and the
    frequency of a value's bin among three equal-width bins. `transform` uses only statistics from `fit`.
    Generated values are clipped to their training range, so they are finite.

    >>> rows = np.random.default_rng(0).normal(size=(500, 3))
    >>> generator = FeatureGenerator(1).fit(rows, rows[:, 0] * rows[:, 2] > 0.3)
    >>> generator.get_feature_names_out().tolist()
    ['x0', 'x1', 'x2', 'x0 * x2']
    """

    def __init__(self, n_features: int = 13) -> None:
        self.n_features = n_features

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Select the generated features of `X` that best predict the classes `y`."""
        check_scalar(self.n_features, "n_features", Integral, min_val=0)
        rows, labels = validate_data(self, X, y, dtype=np.float64)
        check_classification_targets(labels)
        rows = rows.clip(-MAX_MAGNITUDE, MAX_MAGNITUDE)
        self.mean_, self.scale_ = rows.mean(axis=0), rows.std(axis=0)
        self.edges_ = np.linspace(rows.min(axis=0), rows.max(axis=0), FREQUENCY_BINS + 1)[1:-1].T
        self.frequencies_ = [
            np.bincount(np.digitize(column, edges), minlength=FREQUENCY_BINS) / len(rows)
            for column, edges in zip(rows.T, self.edges_, strict=True)
        ]
        sample_rows = np.random.default_rng(0).permutation(len(rows))[:MAX_RANKING_ROW_COUNT]
        sample, classes = rows[sample_rows], np.unique(labels[sample_rows], return_inverse=True)[1]
        formulas = self._list_candidates(sample, classes)
        codes = [discretize_by_quantile(self._compute_feature(formula, sample)) for formula in formulas]
        varying_indexes = [index for index, candidate_codes in enumerate(codes) if np.ptp(candidate_codes)]
        selected = rank_by_mrmr([codes[index] for index in varying_indexes], classes, self.n_features)
        self.recipes_ = [formulas[varying_indexes[index]] for index in selected]
        self.ranges_ = [
            np.quantile(self._compute_feature(formula, rows), (0.001, 0.999)) for formula in self.recipes_
        ]
        return self

    def _list_candidates(self, rows: Matrix, classes: Codes) -> list[Formula]:
        varying = np.flatnonzero(np.ptp(rows, axis=0) > 0).tolist()
        by_relevance = sorted(
            varying,
            key=lambda index: -compute_mutual_information(discretize_by_quantile(rows[:, index]), classes),
        )
        pairs = list(combinations(sorted(by_relevance[:MAX_PAIRED_COLUMN_COUNT]), 2))
        return [Formula(form, (index,)) for form in (*UNARY_FUNCTIONS, FREQUENCY) for index in varying] + [
            Formula(form, pair) for form in (*BINARY_FUNCTIONS, RATIO) for pair in pairs
        ]

    def _compute_feature(self, formula: Formula, rows: Matrix) -> Matrix:
        columns = list(formula.columns)
        raw = rows[:, columns].T
        if formula.form == FREQUENCY:
            return np.asarray(self.frequencies_[columns[0]][np.digitize(raw[0], self.edges_[columns[0]])])
        with np.errstate(all="ignore"):
            if formula.form == RATIO:
                generated = raw[0] / raw[1]
            else:
                standardized = (raw - self.mean_[columns, None]) / self.scale_[columns, None]
                function: Any = (UNARY_FUNCTIONS | BINARY_FUNCTIONS)[formula.form]
                generated = function(*standardized)
        return np.asarray(
            np.nan_to_num(generated, posinf=0.0, neginf=0.0).clip(-MAX_MAGNITUDE, MAX_MAGNITUDE)
        )

    def transform(self, X: ArrayLike) -> Matrix:
        """Return `X` with the generated columns appended."""
        check_is_fitted(self)
        rows = validate_data(self, X, reset=False, dtype=np.float64)
        formulas_with_ranges = zip(self.recipes_, self.ranges_, strict=True)
        return np.column_stack(
            [
                rows,
                *(
                    self._compute_feature(formula, rows).clip(*limits)
                    for formula, limits in formulas_with_ranges
                ),
            ]
        )

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> NDArray[np.object_]:
        """Return `input_features` followed by the formulas of the generated columns."""
        check_is_fitted(self)
        names = _check_feature_names_in(self, input_features)
        generated = [formula.form.format(*names[list(formula.columns)]) for formula in self.recipes_]
        return np.array([*names, *generated], object)
