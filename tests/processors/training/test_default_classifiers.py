"""The default classifiers, on simulated fleets that they were not trained on."""

from dataclasses import replace

import numpy as np
import pytest
from msgspec import structs
from sklearn.metrics import f1_score

from enginewatch.models.health.default_classifiers import load_default_classifier
from enginewatch.models.health.memory import FEATURES_PER_CHANNEL, count_features
from enginewatch.models.health.model import SAFE, UNSAFE
from enginewatch.processors.training.bundles import select_default_classifier
from enginewatch.processors.training.default_classifiers import (
    CHANNEL_SETS,
    CLASSIFIER_FLEET,
    simulate_examples,
    train_default_classifier,
)
from tests.support.monitoring import TYPE, load_built_in_bundles

SMALL_FLEET = replace(CLASSIFIER_FLEET, aircraft=60, seed=2)


def predict_classes(classifier, features):
    hidden, output = np.array(classifier.network.hidden), np.array(classifier.network.output)
    activations = 1 / (1 + np.exp(-features[:, : hidden.shape[1] - 1] @ hidden[:, :-1].T - hidden[:, -1]))
    return (activations @ output[:, :-1].T + output[:, -1]).argmax(axis=1)


def test_default_classifier_suits_the_current_monitor():
    bundle = load_built_in_bundles()[TYPE]
    examples, channels = simulate_examples(bundle, SMALL_FLEET)

    classifier = select_default_classifier(bundle)

    predicted = predict_classes(classifier, examples.features)
    assert classifier.channels == channels == [True] * 6
    assert f1_score(examples.classes, predicted, average="macro") > 0.8
    assert not ((examples.classes == UNSAFE) & (predicted == SAFE)).any()


def test_training_gives_classifier_of_requested_channels():
    plan = replace(SMALL_FLEET, aircraft=20, days=120)

    classifier = train_default_classifier(load_built_in_bundles()[TYPE], CHANNEL_SETS[1], plan)

    assert (classifier.labels, classifier.channels) == ("simulated", [*[True] * 3, *[False] * 3, True])


@pytest.mark.parametrize(
    ("optional", "expected"),
    [
        ([False] * 4, []),
        ([False, True, False], [False, True]),
        ([True, False, False, True], [True, False, False, True]),
    ],
)
def test_default_classifier_has_inputs_up_to_last_channel(optional, expected):
    classifier = load_default_classifier([True] * 3 + optional)

    assert classifier.channels == [True] * 3 + expected
    input_count = count_features(3) + FEATURES_PER_CHANNEL * len(expected)
    assert np.shape(classifier.network.hidden) == (12, input_count + 1)


def test_bundle_without_fuel_flow_baseline_gets_no_classifier():
    bundle = load_built_in_bundles()[TYPE]
    cruise = structs.replace(bundle.baselines["cruise"], pct_per_tat_c=(0.16, None, 0.1))

    assert select_default_classifier(structs.replace(bundle, baselines={"cruise": cruise})) is None
