"""The four scikit-learn estimators, with the paper's hyperparameters and with those used for serving."""

from typing import Any

from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import RandomForestRegressor
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler
from sklearn.svm import SVR

from enginewatch.models.baseline.paper.networks import GRNN, RBFNetwork

# The training row limit of each served method. An SVR's prediction time grows with its row count.
MAX_SERVING_ROW_COUNTS = {"grnn": 20_000, "rbf": 20_000, "svr": 1500, "forest": 30_000}
# Sister engines' rows are near duplicates, so leave-one-out error cannot detect too many nodes.
ROWS_PER_NODE = 12


def build_paper_estimator(method: str) -> Any:
    """Return the paper's single-output estimator for `method`, with min-max scaled inputs and target."""
    regressor = {
        "grnn": GRNN(),  # The paper tunes the smoothing factor but does not state its value.
        "rbf": RBFNetwork(nodes=7, solver="gradient", learning_rate=0.3, epochs=50, batch_size=100),
        "svr": SVR(C=1e3, gamma=0.1, epsilon=1e-3),
        "forest": RandomForestRegressor(max_depth=30, n_estimators=100, random_state=2),
    }[method]
    return TransformedTargetRegressor(make_pipeline(MinMaxScaler(), regressor), transformer=MinMaxScaler())


def build_serving_estimator(method: str, row_count: int) -> Any:
    """Return a multi-output estimator of bounded size for `method`, for `row_count` rows of scaled inputs."""
    return {
        "grnn": GRNN(max_patterns=512),
        "rbf": RBFNetwork(nodes=min(48, row_count // ROWS_PER_NODE + 1)),
        "svr": MultiOutputRegressor(SVR(C=10, gamma=0.5, epsilon=0.01)),
        "forest": RandomForestRegressor(
            n_estimators=30, max_leaf_nodes=512, min_samples_leaf=2, random_state=2
        ),
    }[method]
