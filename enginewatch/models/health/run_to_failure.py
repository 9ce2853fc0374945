"""Health and remaining-life models for run-to-failure data, such as NASA's C-MAPSS sets."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from enginewatch.models.compiled import Floats, Records
from enginewatch.models.health.fitting import MEMBER_COUNT, Examples, classify_remaining_life, fit_classifier
from enginewatch.models.health.fusion import Fusion, fit_fusion
from enginewatch.models.health.memory import compute_causal_features
from enginewatch.models.health.model import Classifier
from enginewatch.models.health.serving import predict_health_series

UNSAFE_WITHIN_CYCLES, MIDDLE_WITHIN_CYCLES, CAP_CYCLES = 30, 80, 125


@dataclass(frozen=True)
class Runs:
    """One row per cycle, sorted by unit and then by cycle."""

    unit: NDArray[np.intp]
    cycle: NDArray[np.intp]
    settings: Floats
    sensors: Floats

    @property
    def is_last(self) -> NDArray[np.bool_]:
        """True for each row that is its unit's last cycle."""
        return np.append(np.diff(self.unit) != 0, True)

    def compute_cycles_left(self, at_last_cycle: Floats | float = 0.0) -> Floats:
        """Return each row's remaining cycles, given each unit's remaining cycles `at_last_cycle`."""
        last = self.is_last
        return np.asarray((self.cycle[last] + at_last_cycle)[np.cumsum(last) - last] - self.cycle)


def classify_cycles_left(cycles_left: Floats) -> NDArray[np.intp]:
    """Return the health class for each of `cycles_left`."""
    return classify_remaining_life(cycles_left, MIDDLE_WITHIN_CYCLES, UNSAFE_WITHIN_CYCLES)


def _compute_features(fusion: Fusion, runs: Runs) -> Floats:
    return compute_causal_features(
        runs.unit, fusion.compute_channels(runs.settings, runs.sensors), runs.cycle.astype(float)
    )


@dataclass(frozen=True)
class PrognosticModel:
    """A sensor fusion and the classifier trained on its channels."""

    fusion: Fusion
    classifier: Classifier

    def predict(self, runs: Runs) -> Records:
        """Return a `PREDICTION_DTYPE` record for each row of `runs`."""
        return predict_health_series(self.classifier, runs.unit, _compute_features(self.fusion, runs))


def fit_prognostic_model(runs: Runs, member_count: int = MEMBER_COUNT) -> tuple[PrognosticModel, Examples]:
    """Fit `member_count` networks to `runs` that end in failure; return the model and its examples."""
    fusion, cycles_left = fit_fusion(runs.unit, runs.settings, runs.sensors), runs.compute_cycles_left()
    raw = np.column_stack([runs.settings, runs.sensors])
    examples = Examples(
        runs.unit,
        raw,
        _compute_features(fusion, runs),
        classify_cycles_left(cycles_left),
        np.minimum(cycles_left, CAP_CYCLES),
    )
    return PrognosticModel(fusion, fit_classifier(examples, "removals", [], member_count)), examples
