"""The paper's experiment: its network and seven other classifiers, with and without generated features."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn import metrics
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_selection import VarianceThreshold
from sklearn.impute import SimpleImputer
from sklearn.kernel_approximation import RBFSampler
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsOneClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

from enginewatch.models.compiled import Floats
from enginewatch.models.health.fitting import Examples, fit_classifier
from enginewatch.models.health.generated import FeatureGenerator
from enginewatch.models.health.model import CLASSES, SAFE, UNSAFE
from enginewatch.models.health.networks import PatternNetwork
from enginewatch.models.health.serving import predict_health_series

BY_ENGINE, BY_ROW = "by engine", "random rows"
RAW, GENERATED, CAUSAL = "raw", "raw + generated", "causal"
SERVED_METHOD, LARGEST_NETWORK = "enginewatch", "Network, 50 units"
TEST_FRACTION = 0.3
MAX_TEST_ROW_COUNT = 6000
SERVED_MEMBER_COUNT = 2
# This lower bound prevents infinite cross-entropy if a tree assigns probability 0 to the true class.
MIN_PROBABILITY = 1e-6


@dataclass(frozen=True)
class Trial:
    """The test predictions of one method, feature set and split."""

    method: str
    features: str
    split: str
    y_true: NDArray[np.intp]
    y_pred: NDArray[np.intp]
    probabilities: Floats | None

    @property
    def errors(self) -> Floats:
        """The one-hot target minus the output, for each row and class."""
        targets = np.eye(len(CLASSES))
        return np.ravel(
            targets[self.y_true]
            - (targets[self.y_pred] if self.probabilities is None else self.probabilities)
        )

    def compute_metrics(self) -> dict[str, float | None]:
        """Return the paper's metrics, macro-averaged. Numeric metrics encode the classes as 1, 2 and 3."""
        y_true, y_pred = self.y_true + 1, self.y_pred + 1
        precision, recall, f1, _ = metrics.precision_recall_fscore_support(
            y_true, y_pred, average="macro", zero_division=0
        )
        accuracy, mse = float(np.mean(y_true == y_pred)), float(np.mean((y_true - y_pred) ** 2))
        cross_entropy = None
        if self.probabilities is not None:
            true_class_probabilities = self.probabilities[np.arange(len(y_true)), self.y_true]
            cross_entropy = -float(np.log(true_class_probabilities.clip(MIN_PROBABILITY)).mean())
        return {
            "macro_f1": float(f1),
            "unsafe_called_safe": int(((self.y_true == UNSAFE) & (self.y_pred == SAFE)).sum()),
            "accuracy": accuracy,
            "precision": float(precision),
            "recall": float(recall),
            "cross_entropy": cross_entropy,
            "error_pct": 100 * (1 - accuracy),
            "mape_pct": 100 * float(np.mean(np.abs(y_true - y_pred) / y_true)),
            "relative_accuracy_pct": 100 * float(np.mean(y_pred / y_true)),
            "r_squared": 1 - mse / float(y_true.var()) if y_true.var() else None,
            "mse": mse,
            "rmse": mse**0.5,
        }

    @property
    def confusion(self) -> NDArray[np.intp]:
        """The confusion matrix, indexed by true class and predicted class."""
        return np.asarray(metrics.confusion_matrix(self.y_true, self.y_pred, labels=range(len(CLASSES))))


def _build_estimators() -> dict[str, Any]:
    return {
        **{f"Network, {units} units": PatternNetwork(units, random_state=0) for units in (10, 20, 50)},
        "Decision tree": DecisionTreeClassifier(min_samples_leaf=10, random_state=0),
        "Discriminant analysis": LinearDiscriminantAnalysis(solver="lsqr", shrinkage=1e-6),
        "Naive Bayes": GaussianNB(),
        "SVM": OneVsOneClassifier(LinearSVC(dual=False)),
        "Nearest neighbours": KNeighborsClassifier(),
        "Ensemble of trees": RandomForestClassifier(50, min_samples_leaf=3, random_state=0),
        "Gaussian kernel": make_pipeline(
            RBFSampler(gamma="scale", n_components=300, random_state=0),
            LogisticRegression(alpha=0.1, max_iter=200),
        ),
    }


def build_test_masks(examples: Examples) -> dict[str, NDArray[np.bool_]]:
    """Return the test mask of each split of `examples`. The engine split is stratified by worst class."""
    rng = np.random.default_rng(0)
    engine_indexes = np.unique(examples.engine, return_inverse=True)[1]
    worst_classes = np.zeros(engine_indexes.max() + 1)
    np.maximum.at(worst_classes, engine_indexes, examples.classes)
    order = np.argsort(-(worst_classes + rng.random(len(worst_classes))))
    test_engines = order[np.diff(np.floor(np.arange(len(order) + 1) * TEST_FRACTION + 0.5)) > 0]
    return {
        BY_ENGINE: np.isin(engine_indexes, test_engines),
        BY_ROW: rng.random(len(engine_indexes)) < TEST_FRACTION,
    }


def compare_classifiers(
    examples: Examples,
    feature_names: Sequence[str],
    max_training_row_count: int,
    on_progress: Callable[[str], None],
) -> tuple[list[Trial], list[str]]:
    """Evaluate each method on `examples`; return the trials and the engine split's generated feature names.

    `feature_names` names the raw columns, `max_training_row_count` limits the training set, and `on_progress`
    receives progress messages.
    """
    trials, generated_names = [], {}
    order = np.random.default_rng(1).permutation(len(examples.engine))
    for split, is_test in build_test_masks(examples).items():
        training = examples.select_rows(np.sort(order[~is_test[order]][:max_training_row_count]))
        test_rows = np.sort(order[is_test[order]][:MAX_TEST_ROW_COUNT])
        test = examples.select_rows(test_rows)
        if len(np.unique(training.classes)) < 2:
            continue
        pipeline = make_pipeline(
            SimpleImputer(strategy="median", keep_empty_features=True), FeatureGenerator()
        )
        matrices = pipeline.fit_transform(training.raw, training.classes), pipeline.transform(test.raw)
        generated_names[split] = pipeline.get_feature_names_out(list(feature_names))[
            len(feature_names) :
        ].tolist()
        for features, column_count in ((RAW, len(feature_names)), (GENERATED, matrices[0].shape[1])):
            x_train, x_test = (matrix[:, :column_count] for matrix in matrices)
            for method, y_pred, probabilities in _run_paper_methods(
                training, x_train, x_test, split == BY_ENGINE
            ):
                on_progress(f"{split}, {features}: {method}")
                trials.append(Trial(method, features, split, test.classes, y_pred, probabilities))
        classifier = fit_classifier(training, "column", [], SERVED_MEMBER_COUNT)
        predictions = predict_health_series(classifier, examples.engine, examples.features)[test_rows]
        trials.append(
            Trial(
                SERVED_METHOD,
                CAUSAL,
                split,
                test.classes,
                predictions["health"],
                predictions["probabilities"],
            )
        )
    return trials, generated_names.get(BY_ENGINE, [])


def _run_paper_methods(
    training: Examples, training_inputs: Floats, test_inputs: Floats, by_engine: bool
) -> Iterator[tuple[str, NDArray[np.intp], Floats | None]]:
    scaler = make_pipeline(VarianceThreshold(), StandardScaler()).fit(training_inputs)
    x_train, x_test = scaler.transform(training_inputs), scaler.transform(test_inputs)
    for method, estimator in _build_estimators().items():
        fit_parameters = (
            {"groups": training.engine} if by_engine and isinstance(estimator, PatternNetwork) else {}
        )
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            estimator.fit(x_train, training.classes, **fit_parameters)
        probabilities = None
        if hasattr(estimator, "predict_proba"):
            probabilities = np.zeros((len(x_test), len(CLASSES)))
            probabilities[:, estimator.classes_] = estimator.predict_proba(x_test)
        y_pred = estimator.predict(x_test) if probabilities is None else probabilities.argmax(axis=1)
        yield method, y_pred, probabilities
