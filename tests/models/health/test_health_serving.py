import msgspec
import numpy as np
import pytest
from scipy.special import expit, logit, softmax

from enginewatch.models.health.fitting import Examples, classify_remaining_life, fit_classifier
from enginewatch.models.health.memory import compute_causal_features
from enginewatch.models.health.model import MIDDLE, SAFE, UNSAFE, Classifier, Network
from enginewatch.models.health.serving import (
    MIN_READING_COUNT,
    SAFE_RECOVERY_READING_COUNT,
    predict_health_series,
)


def make_wear_examples(engine_count, seed):
    rng = np.random.default_rng(seed)
    lives = rng.integers(120, 200, engine_count)
    engine, age = np.repeat(np.arange(engine_count), lives), np.concatenate([np.arange(n) + 1 for n in lives])
    cycles_left = lives[engine] - age
    values = np.exp(-cycles_left / 45)[:, None] * (8, 3, -2) + rng.normal(size=(len(age), 3))
    features = compute_causal_features(engine, values, age)
    return Examples(
        engine, values, features, classify_remaining_life(cycles_left, 60, 20), np.minimum(cycles_left, 100.0)
    )


@pytest.fixture(scope="module")
def classifier():
    fitted = fit_classifier(make_wear_examples(40, 0), "removals", [True] * 3, member_count=3)
    return msgspec.json.decode(msgspec.json.encode(fitted), type=Classifier)


@pytest.fixture(scope="module")
def held_out_examples():
    return make_wear_examples(60, 1)


def test_features_are_causal_and_independent_between_engines():
    values, age = np.random.default_rng(0).normal(size=(200, 3)), np.arange(200) // 2 + 1
    interleaved = compute_causal_features(np.arange(200) % 2, values, age)

    single_engine_features = compute_causal_features(np.zeros(40, int), values[:80:2], age[:80:2])

    assert (interleaved[:80:2] == single_engine_features).all()


def test_kernel_probabilities_match_stored_network(classifier, held_out_examples):
    hidden, output = np.array(classifier.network.hidden), np.array(classifier.network.output)
    logits = (
        expit(held_out_examples.features @ hidden[:, :-1].T + hidden[:, -1]) @ output[:, :-1].T
        + output[:, -1]
    )

    predictions = predict_health_series(classifier, held_out_examples.engine, held_out_examples.features)

    assert predictions["probabilities"] == pytest.approx(softmax(logits, axis=1))


def test_hysteresis_prevents_class_flapping_and_keeps_accuracy(classifier, held_out_examples):
    predictions = predict_health_series(classifier, held_out_examples.engine, held_out_examples.features)

    engine = held_out_examples.engine
    has_hysteresis = np.arange(len(engine)) - np.searchsorted(engine, engine) >= MIN_READING_COUNT

    def count_recoveries(classes):
        return ((np.diff(classes) < 0) & has_hysteresis[1:]).sum()

    assert (predictions["health"] == held_out_examples.classes).mean() > 0.9
    assert (
        count_recoveries(predictions["health"])
        <= 1
        < 8
        <= count_recoveries(predictions["probabilities"].argmax(axis=1))
    )


def test_life_interval_contains_estimate_and_has_nominal_coverage(classifier, held_out_examples):
    estimate, low, high = predict_health_series(
        classifier, held_out_examples.engine, held_out_examples.features
    )["life"].T

    assert ((low >= 0) & (low <= estimate) & (estimate <= high) & (high <= 100)).all()
    assert (
        0.85
        <= ((low.round() <= held_out_examples.life) & (held_out_examples.life <= high.round())).mean()
        <= 0.95
    )


def test_class_absent_from_training_gets_zero_probability(held_out_examples):
    two_class_examples = Examples(
        held_out_examples.engine,
        held_out_examples.raw,
        held_out_examples.features,
        np.where(held_out_examples.life < 30, UNSAFE, SAFE),
    )

    predictions = predict_health_series(
        fit_classifier(two_class_examples, "failures", [], member_count=1),
        two_class_examples.engine,
        two_class_examples.features,
    )

    assert predictions["probabilities"][:, MIDDLE].max() < 1e-9
    assert set(predictions["probabilities"].argmax(axis=1)) == {SAFE, UNSAFE}
    assert np.isnan(predictions["life"]).all()


def test_classifier_learns_rare_unsafe_class():
    features = np.random.default_rng(0).normal(size=(400_000, 3))
    classes = np.where(np.arange(len(features)) % 20_001 == 0, UNSAFE, SAFE)
    features[classes == UNSAFE, 0] += 12
    fleet = Examples(np.arange(len(features)) // 500, features, features, classes)

    predictions = predict_health_series(
        fit_classifier(fleet, "failures", [], member_count=2), np.arange(2), np.diag([12.0, 1, 1])[:2]
    )

    assert predictions["health"].tolist() == [UNSAFE, SAFE]


def classify_risks(risks, labels):
    """Return the classes of an engine that is first safe, then has the probabilities of unsafe `risks`."""
    network = Network(
        [[0.001, 0.0]], [[0.0, 0.0], [0.0, -100.0], [4000.0, -2000.0]]
    )  # the identity near zero
    features = logit([0.01] * MIN_READING_COUNT + risks)[:, None]
    predictions = predict_health_series(
        Classifier(network, labels, [], {}), np.zeros(len(features), int), features
    )
    return predictions["health"][MIN_READING_COUNT:].tolist()


def test_engine_with_a_real_risk_of_failure_is_not_safe():
    assert classify_risks([0.01, 0.09, 0.11, 0.5, 0.6], "failures") == [SAFE, SAFE, MIDDLE, MIDDLE, UNSAFE]


def test_return_to_safe_needs_an_unbroken_run_of_confident_readings():
    run = [0.01] * (SAFE_RECOVERY_READING_COUNT - 1)

    assert classify_risks([0.9, *run, 0.08, *run, 0.01], "removals") == [
        UNSAFE,
        *[MIDDLE] * (2 * len(run) + 1),
        SAFE,
    ]
    assert classify_risks([0.9, 0.01], "simulated") == [UNSAFE, SAFE]  # its `safe` never reaches a score
