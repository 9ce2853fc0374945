"""Health model inference. Each row is summed in a fixed order, so its result is the same in any batch."""

import math

import numpy as np
from numpy.typing import NDArray

from enginewatch.models.compiled import Floats, Record, Records, kernel
from enginewatch.models.health.model import (
    CLASSES,
    MIDDLE,
    OPERATOR_LABEL_SOURCES,
    SAFE,
    UNLABELLED,
    UNSAFE,
    Classifier,
    Network,
)

MAX_UNIT_COUNT = 96
MAX_ERROR_ROW_COUNT = 32
CLASS_COUNT = len(CLASSES)
# This hysteresis prevents class flapping. Recovery is rare, so it requires the higher probability.
MIN_DEGRADATION_PROBABILITY, MIN_RECOVERY_PROBABILITY = 0.55, 0.95
MIN_READING_COUNT = 6  # earlier features are too noisy for a class that hysteresis would keep
# These apply to a classifier that can give `safe`. A worn engine whose trend falls back, as after a wash, has
# the rate of a healthy one for a while, so a return to `safe` needs this many confident readings in a row.
SAFE_RECOVERY_READING_COUNT = 20
MAX_SAFE_RISK = 0.1  # the highest probability of `unsafe` with which an engine is `safe`

PREDICTION_DTYPE = np.dtype(
    [
        ("probabilities", "f8", (CLASS_COUNT,)),
        ("life", "f8", (3,)),  # the estimate, its lower bound and its upper bound
        ("health", "i8"),
        ("safe_count", "i8"),  # consecutive confident readings, up to `SAFE_RECOVERY_READING_COUNT`
    ]
)


def build_classifier_dtype(feature_count: int) -> np.dtype[np.void]:
    """Return the dtype of a packed classifier with up to `feature_count` inputs."""
    network = np.dtype(
        [
            ("units", "i8"),
            ("inputs", "i8"),  # the network reads only this many features
            ("hidden", "f8", (MAX_UNIT_COUNT, feature_count + 1)),
            ("output", "f8", (MAX_UNIT_COUNT, CLASS_COUNT)),
            ("bias", "f8", (CLASS_COUNT,)),
        ]
    )
    life = [("cap", "f8"), ("error_rows", "i8"), ("errors", "f8", (MAX_ERROR_ROW_COUNT, 3))]
    return np.dtype([("classes", network), ("life", network), *life, ("can_give_safe", "i8")])


def pack_classifier(classifier: Classifier, feature_count: int) -> Records:
    """Return `classifier` as an array of one record, for kernels that compute `feature_count` features."""
    packed = np.zeros(1, build_classifier_dtype(feature_count))
    packed["can_give_safe"] = classifier.labels in OPERATOR_LABEL_SOURCES
    _pack_network(classifier.network, packed["classes"][0])
    if life := classifier.life:
        _pack_network(life.network, packed["life"][0])
        packed["cap"], packed["error_rows"] = life.cap, len(life.errors)
        packed["errors"][0, : len(life.errors)] = life.errors
    return packed


def _pack_network(network: Network, record: Record) -> None:
    unit_count, output = len(network.hidden), np.array(network.output)
    record["units"], record["inputs"] = unit_count, len(network.hidden[0]) - 1
    record["hidden"][:unit_count, : record["inputs"] + 1] = network.hidden
    record["output"][:unit_count, : len(output)], record["bias"][: len(output)] = (
        output[:, :-1].T,
        output[:, -1],
    )


@kernel
def evaluate_network(network: Record, features: Floats) -> tuple[float, float, float]:
    """Return the three outputs of the packed `network` for `features`."""
    first, second, third = network.bias[0], network.bias[1], network.bias[2]
    feature_count = network.inputs
    for unit in range(network.units):
        total = network.hidden[unit, feature_count]
        for feature in range(feature_count):
            total += network.hidden[unit, feature] * features[feature]
        activation = 1 / (1 + math.exp(-total))
        first += network.output[unit, 0] * activation
        second += network.output[unit, 1] * activation
        third += network.output[unit, 2] * activation
    return first, second, third


@kernel
def apply_class_hysteresis(previous_class: int, safe: float, unsafe: float) -> int:
    """Return the class that follows `previous_class`, given the probabilities `safe` and `unsafe`.

    If `previous_class` is `UNLABELLED`, return the median class.

    >>> [CLASSES[apply_class_hysteresis(MIDDLE, safe, 0.0)] for safe in (0.4, 0.9, 0.96)]
    ['middle', 'middle', 'safe']
    """
    if previous_class == UNLABELLED:
        return UNSAFE if unsafe > 0.5 else SAFE if safe > 0.5 else MIDDLE
    min_class = (
        UNSAFE
        if unsafe > MIN_DEGRADATION_PROBABILITY
        else MIDDLE
        if 1 - safe > MIN_DEGRADATION_PROBABILITY
        else SAFE
    )
    max_class = (
        SAFE
        if safe > MIN_RECOVERY_PROBABILITY
        else MIDDLE
        if 1 - unsafe > MIN_RECOVERY_PROBABILITY
        else UNSAFE
    )
    return min(max(previous_class, min_class), max_class)


@kernel
def predict_health(
    model: Record, features: Floats, previous_class: int, safe_count: int, prediction: Record
) -> None:
    """Write to `prediction` the class probabilities, class and remaining life from `model` and `features`.

    `previous_class` and `safe_count` are from the engine's last prediction, for hysteresis.
    """
    safe, middle, unsafe = evaluate_network(model.classes, features)
    max_logit = max(safe, middle, unsafe)
    safe, middle, unsafe = (
        math.exp(safe - max_logit),
        math.exp(middle - max_logit),
        math.exp(unsafe - max_logit),
    )
    total = safe + middle + unsafe
    prediction.probabilities[SAFE], prediction.probabilities[MIDDLE] = safe / total, middle / total
    prediction.probabilities[UNSAFE] = unsafe / total
    prediction.health = apply_class_hysteresis(previous_class, safe / total, unsafe / total)
    is_confident = safe / total > MIN_RECOVERY_PROBABILITY
    prediction.safe_count = min(safe_count + 1, SAFE_RECOVERY_READING_COUNT) if is_confident else 0
    is_unconfirmed = previous_class > SAFE and prediction.safe_count < SAFE_RECOVERY_READING_COUNT
    if model.can_give_safe and (is_unconfirmed or unsafe / total > MAX_SAFE_RISK):
        prediction.health = max(prediction.health, MIDDLE)
    prediction.life[0] = prediction.life[1] = prediction.life[2] = math.nan
    if model.life.units:
        life = prediction.life[0] = min(max(evaluate_network(model.life, features)[0], 0.0), model.cap)
        row = 0
        while row < model.error_rows - 2 and model.errors[row + 1, 0] < life:
            row += 1
        gap = model.errors[row + 1, 0] - model.errors[row, 0]
        fraction = min(max((life - model.errors[row, 0]) / gap, 0.0), 1.0) if gap else 0.0
        for bound in (1, 2):
            error = model.errors[row, bound] + fraction * (
                model.errors[row + 1, bound] - model.errors[row, bound]
            )
            prediction.life[bound] = min(max(life + error, 0.0), model.cap)


@kernel
def _predict_rows(
    models: Records, engine_ids: NDArray[np.intp], features: Floats, predictions: Records
) -> None:
    classes, safe_counts = np.full(len(engine_ids), UNLABELLED), np.zeros(len(engine_ids), np.int64)
    reading_counts = np.zeros(len(engine_ids), np.int64)
    for row in range(len(engine_ids)):
        engine = engine_ids[row]
        predict_health(models[0], features[row], classes[engine], safe_counts[engine], predictions[row])
        reading_counts[engine] += 1
        if reading_counts[engine] >= MIN_READING_COUNT:
            classes[engine], safe_counts[engine] = predictions[row].health, predictions[row].safe_count


def predict_health_series(classifier: Classifier, engine_ids: NDArray[np.intp], features: Floats) -> Records:
    """Return the prediction of `classifier` for each row of `features`, in time order within `engine_ids`."""
    predictions = np.zeros(len(engine_ids), PREDICTION_DTYPE)
    engine_indexes = np.unique(engine_ids, return_inverse=True)[1]
    _predict_rows(
        pack_classifier(classifier, features.shape[1]),
        engine_indexes,
        np.ascontiguousarray(features),
        predictions,
    )
    return predictions
