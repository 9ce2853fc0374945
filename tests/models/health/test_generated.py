import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import arrays
from hypothesis.strategies import floats
from sklearn.metrics import mutual_info_score

from enginewatch.models.health.generated import FeatureGenerator, compute_mutual_information, rank_by_mrmr

FINITE_MATRICES = arrays(float, (12, 3), elements=floats(allow_nan=False, allow_infinity=False))


def test_feature_generator_appends_thirteen_columns_to_unchanged_input():
    X = np.random.default_rng(0).normal(size=(300, 5))

    transformed = FeatureGenerator().fit_transform(X, X[:, 0] > 0)

    assert transformed.shape == (300, 18)
    assert (transformed[:, :5] == X).all()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # scikit-learn's finiteness check overflows
@given(FINITE_MATRICES, FINITE_MATRICES)
def test_generated_features_are_finite(training, test_rows):
    generator = FeatureGenerator(40).fit(training, np.arange(12) % 2)

    assert np.isfinite(generator.transform(np.vstack([training, test_rows]))).all()


def test_frequency_feature_equals_training_fraction_of_bin():
    X = np.array([0.0] * 6 + [4.0] * 3 + [9.0])[:, None]
    generator = FeatureGenerator().fit(X, X[:, 0] > 0)
    column = generator.get_feature_names_out(["EGT"]).tolist().index("frequency(EGT)")

    assert generator.transform([[-50], [5], [5], [5]])[:, column].tolist() == [0.6, 0.3, 0.3, 0.3]


def test_mutual_information_matches_scikit_learn():
    left = np.random.default_rng(0).integers(7, size=500)
    right = (left + np.random.default_rng(1).integers(3, size=500)) % 5

    assert compute_mutual_information(left, right) == pytest.approx(mutual_info_score(left, right))


def test_mrmr_ranks_novel_feature_above_duplicate_and_noise_last():
    strong, weak, noise = np.random.default_rng(0).integers((4, 2, 4), size=(2000, 3)).T

    assert rank_by_mrmr([noise, strong, strong.copy(), weak], 2 * strong + weak, 4) == [1, 3, 2, 0]
