"""Two-layer networks trained by scaled conjugate gradient, as scikit-learn estimators.

The classifier is that of Szrama, Aircraft Engineering and Aerospace Technology 96(11), 2024.
"""

from itertools import islice
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.preprocessing import StandardScaler
from sklearn.utils import check_random_state, check_scalar
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data

from enginewatch.models.health.scaled_conjugate_gradient import Vector, minimize_objective

Matrix = NDArray[np.floating]
TRAINING_DTYPE = np.float32  # about four times as fast as double precision


def _append_bias_column(rows: Matrix) -> Matrix:
    return np.column_stack([rows, np.ones(len(rows))])


def _apply_sigmoid(logits: Matrix) -> Matrix:
    """Apply the sigmoid in place, through tanh, which is several times faster than scipy's `expit`."""
    logits *= 0.5
    np.tanh(logits, out=logits)
    logits += 1
    logits *= 0.5
    return logits


class _Network(BaseEstimator):  # type: ignore[misc]
    """A two-layer network with early stopping.

    Inputs are standardised internally; `hidden_` and `output_` apply to raw inputs, and each of their rows
    ends with its bias. Training stops when the validation loss has not improved for `n_iter_no_change`
    epochs, and the best weights are kept. If `groups` is passed to `fit`, whole groups are held out.
    """

    def __init__(
        self,
        hidden_units: int = 10,
        *,
        max_epochs: int = 1000,
        validation_share: float = 0.15,
        n_iter_no_change: int = 20,
        weight_decay: float = 1e-5,
        random_state: Any = None,
    ) -> None:
        self.hidden_units = hidden_units
        self.max_epochs = max_epochs
        self.validation_share = validation_share
        self.n_iter_no_change = n_iter_no_change
        self.weight_decay = weight_decay
        self.random_state = random_state

    def _compute_loss(self, outputs: Matrix, targets: Matrix) -> tuple[float, Matrix]:
        """Return the summed loss and its derivative by `outputs`, which has one column per example."""
        raise NotImplementedError

    def _unpack_layers(self, weights: Vector, output_count: int) -> tuple[Matrix, Matrix]:
        output_size = output_count * (self.hidden_units + 1)
        return weights[output_size:].reshape(self.hidden_units, -1), weights[:output_size].reshape(
            output_count, -1
        )

    def compute_loss_and_gradient(
        self, weights: Vector, inputs: Matrix, targets: Matrix
    ) -> tuple[float, Vector]:
        """Return the regularized mean loss at `weights`, and its gradient.

        `inputs` and `targets` have one column per example, and the last row of `inputs` is ones. The
        arithmetic has the precision of `inputs`.
        """
        hidden, output = self._unpack_layers(weights.astype(inputs.dtype), len(targets))
        activations = _apply_sigmoid(hidden @ inputs)
        loss, error = self._compute_loss(output[:, :-1] @ activations + output[:, -1:], targets)
        output_gradient = np.column_stack([error @ activations.T, error.sum(axis=1)])
        hidden_error = np.dot(output[:, :-1].T, error)
        hidden_error *= activations
        hidden_error *= np.subtract(1, activations, out=activations)
        gradient = (
            np.concatenate([output_gradient.ravel(), (hidden_error @ inputs.T).ravel()]) / inputs.shape[1]
        )
        penalty = self.weight_decay / 2 * float(weights @ weights)
        return loss / inputs.shape[1] + penalty, gradient + self.weight_decay * weights

    def _train_weights(self, X: Matrix, targets: Matrix, groups: ArrayLike | None) -> None:
        for name in ("hidden_units", "max_epochs", "n_iter_no_change"):
            check_scalar(getattr(self, name), name, Integral, min_val=1)
        check_scalar(self.validation_share, "validation_share", Real, min_val=0, max_val=0.5)
        check_scalar(self.weight_decay, "weight_decay", Real, min_val=0)
        check_consistent_length(X, groups)
        rng = check_random_state(self.random_state)
        group = np.arange(len(X)) if groups is None else np.unique(groups, return_inverse=True)[1]
        is_validation = rng.permutation(group.max() + 1)[group] < round(
            self.validation_share * (group.max() + 1)
        )
        self.validation_rows_ = is_validation

        scaler = StandardScaler().fit(X[~is_validation])
        inputs = _append_bias_column(scaler.transform(X))
        training, validation = (
            [matrix[rows].T.astype(TRAINING_DTYPE, order="C") for matrix in (inputs, targets)]
            for rows in (~is_validation, is_validation)
        )
        output_count, unit_count = targets.shape[1], self.hidden_units
        best_weights = np.concatenate(
            [
                rng.normal(0, unit_count**-0.5, output_count * (unit_count + 1)),
                rng.normal(0, inputs.shape[1] ** -0.5, unit_count * inputs.shape[1]),
            ]
        )
        self.loss_curve_: list[float] = []
        self.validation_curve_: list[float] = []
        self.best_epoch_, best_loss = 0, np.inf
        iterates = minimize_objective(
            lambda weights: self.compute_loss_and_gradient(weights, *training), best_weights
        )
        for epoch, (weights, loss) in enumerate(islice(iterates, self.max_epochs), 1):
            self.loss_curve_.append(loss)
            if is_validation.any():
                hidden, output = self._unpack_layers(weights.astype(TRAINING_DTYPE), output_count)
                validation_outputs = output[:, :-1] @ _apply_sigmoid(hidden @ validation[0]) + output[:, -1:]
                loss = self._compute_loss(validation_outputs, validation[1])[0] / is_validation.sum()
                self.validation_curve_.append(loss)
            if loss < best_loss:
                best_weights, best_loss, self.best_epoch_ = weights, loss, epoch
            elif epoch - self.best_epoch_ >= self.n_iter_no_change:
                break
        hidden, self.output_ = self._unpack_layers(best_weights, output_count)
        slopes = hidden[:, :-1] / scaler.scale_
        self.hidden_ = np.column_stack([slopes, hidden[:, -1] - slopes @ scaler.mean_])

    def _compute_outputs(self, X: ArrayLike) -> Matrix:
        check_is_fitted(self)
        inputs = validate_data(self, X, reset=False, dtype=np.float64)
        return (
            _append_bias_column(_apply_sigmoid(_append_bias_column(inputs) @ self.hidden_.T)) @ self.output_.T
        )


class PatternNetwork(ClassifierMixin, _Network):  # type: ignore[misc]
    """A classifier with a sigmoid hidden layer and a softmax output, trained on cross-entropy.

    >>> network = PatternNetwork(validation_share=0, random_state=0)
    >>> network.fit([[0, 0], [0, 1], [1, 0], [1, 1]], list("abba")).predict([[0, 1], [1, 1]]).tolist()
    ['b', 'a']
    """

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Fit to the inputs `X` and classes `y`. Validation holds out whole `groups`, if they are given."""
        inputs, labels = validate_data(self, X, y, dtype=np.float64)
        check_classification_targets(labels)
        self.classes_, codes = np.unique(labels, return_inverse=True)
        self._train_weights(inputs, np.eye(len(self.classes_))[codes], groups)
        return self

    def _compute_loss(self, outputs: Matrix, targets: Matrix) -> tuple[float, Matrix]:
        outputs -= outputs.max(axis=0)
        exponentials = np.exp(outputs)
        totals = exponentials.sum(axis=0)
        return float(np.log(totals).sum() - np.vdot(targets, outputs)), exponentials / totals - targets

    def predict_proba(self, X: ArrayLike) -> Matrix:
        """Return the probability of each of `classes_` for each row of `X`."""
        return np.asarray(softmax(self._compute_outputs(X), axis=1))

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """Return the most probable class for each row of `X`."""
        class_indexes = self._compute_outputs(X).argmax(axis=1)
        return np.asarray(self.classes_[class_indexes])


class FittingNetwork(RegressorMixin, _Network):  # type: ignore[misc]
    """A regressor with a sigmoid hidden layer and one linear output, trained on squared error."""

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Fit to the inputs `X` and targets `y`. Validation holds out whole `groups`, if they are given."""
        inputs, targets = validate_data(self, X, y, dtype=np.float64, y_numeric=True)
        mean, scale = targets.mean(), targets.std() or 1.0
        self._train_weights(inputs, ((targets - mean) / scale).astype(float)[:, None], groups)
        self.output_ = self.output_ * scale
        self.output_[0, -1] += mean
        return self

    def _compute_loss(self, outputs: Matrix, targets: Matrix) -> tuple[float, Matrix]:
        error = outputs - targets
        return float(np.vdot(error, error)) / 2, error

    def predict(self, X: ArrayLike) -> Vector:
        """Return the predicted target for each row of `X`."""
        return np.asarray(self._compute_outputs(X)[:, 0], float)
