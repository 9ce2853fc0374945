"""A classifier that is trained on engines whose decline shows only in T3 or in oil temperature."""

import numpy as np
import pytest

from enginewatch.models.health.fitting import fit_classifier
from enginewatch.models.health.memory import FEATURES_PER_CHANNEL
from enginewatch.models.health.model import SAFE, UNSAFE, Classifier, Network
from enginewatch.processors.health.records import (
    CLASSIFIER_CHANNEL_NAMES,
    FEATURE_COUNT,
    FIRST_OPTIONAL_FEATURE,
)
from enginewatch.processors.schema.fleet import Fleet
from enginewatch.processors.schema.settings import MonitorSettings
from enginewatch.processors.training.bundles import attach_classifier, build_labelled_examples
from enginewatch.processors.training.labels import Labelling
from tests.support.monitoring import (
    TYPE,
    WEAR,
    create_monitor,
    encode_results,
    inject_shift,
    load_built_in_bundles,
    make_healthy_reports,
    restart_monitor,
    set_engine_fields,
)

REPORT_COUNT, ONSET, MIDDLE_FROM, UNSAFE_FROM = 150, 40, 90, 126
MODES = ("wear", "t3_c", "oil_temp_c")


def make_declining_reports(mode, seed):
    """Return reports in which engine 1 declines by `mode` until it is unsafe, and engine 2 stays safe."""
    reports = make_healthy_reports(REPORT_COUNT, seed=seed, aircraft=f"X-{seed}", channel_count=6)
    random = np.random.default_rng(seed)
    for index, report in enumerate(reports):
        for engine in report.engines:
            engine.oil_temp_c = 90 + random.normal(0, 1.5)
        report.engines[0].oil_temp_c += (mode == "oil_temp_c") * 0.3 * max(index - ONSET, 0)
    signature = {"wear": WEAR, "t3_c": (0, 0, 0, 0, 4)}.get(mode, ())
    inject_shift(reports[ONSET:], signature, size=6, ramp=REPORT_COUNT - ONSET)
    for label, start in (("safe", 0), ("middle", MIDDLE_FROM), ("unsafe", UNSAFE_FROM)):
        set_engine_fields(reports[start:], 1, health_label=label)
    set_engine_fields(reports, 2, health_label="safe")
    return reports


@pytest.fixture(scope="module")
def bundles():
    bundle = load_built_in_bundles()[TYPE]
    reports = [report for seed in range(15) for report in make_declining_reports(MODES[seed % 3], seed)]
    examples, channels = build_labelled_examples(
        bundle, reports, Labelling("column"), MonitorSettings(), Fleet()
    )
    return {TYPE: attach_classifier(bundle, fit_classifier(examples, "column", channels, member_count=2))}


def compute_final_probabilities(bundles, mode, **removed_fields):
    """Return the mean last probabilities of declining engines, and those of their sisters."""
    probabilities = []
    for seed in range(100, 106):
        reports = make_declining_reports(mode, seed)
        for position in (1, 2):
            set_engine_fields(reports, position, **removed_fields)
        # An open alert about a reading suspends the classifier, so the last score may have no probabilities.
        scores = [
            score for score in create_monitor(bundles).step(reports).scores if score.health_probabilities
        ]
        last = {score.position: score.health_probabilities for score in scores}
        probabilities.append([last[1], last[2]])
    return np.mean(probabilities, axis=0)


@pytest.mark.parametrize("mode", MODES)
def test_decline_in_any_channel_is_recognised(bundles, mode):
    declined, healthy = compute_final_probabilities(bundles, mode)

    assert declined[SAFE] < 0.2
    assert healthy[SAFE] > 0.7


def test_engine_without_optional_channels_is_classified(bundles):
    declined, healthy = compute_final_probabilities(
        bundles, "wear", t25_c=None, t3_c=None, ps3_psi=None, oil_temp_c=None
    )

    assert (declined.argmax(), healthy.argmax()) == (UNSAFE, SAFE)


@pytest.mark.parametrize("seed", range(90, 94))
def test_engine_first_seen_close_to_failure_is_never_safe(bundles, seed):
    scores = create_monitor(bundles).step(make_declining_reports("wear", seed)[UNSAFE_FROM:]).scores

    assert "safe" not in {score.health for score in scores[::2]}
    assert scores[-2].health_probabilities[0] < 0.1


def test_optional_channels_survive_a_restart(bundles):
    reports, monitor = make_declining_reports("oil_temp_c", 96), create_monitor(bundles)

    results = [monitor.step(reports[:100]), restart_monitor(monitor).step(reports[100:])]

    assert encode_results(results) == encode_results([create_monitor(bundles).step(reports)])


def test_health_alert_names_the_optional_channel():
    # The one hidden unit reads the level of oil temperature, whose step is too small for an oil alert.
    bundle, channel = load_built_in_bundles()[TYPE], CLASSIFIER_CHANNEL_NAMES.index("oil_temp_c")
    weights = np.zeros(FEATURE_COUNT + 1)
    weights[[FIRST_OPTIONAL_FEATURE + FEATURES_PER_CHANNEL * (channel - 3), -1]] = 40, -10
    network = Network([weights.tolist()], [[0.0, 5.0], [0.0, 0.0], [20.0, 0.0]])
    classifier = Classifier(network, "column", [True] * (channel + 1), {})
    reports = make_healthy_reports(100)
    for position in (1, 2):
        set_engine_fields(reports, position, oil_temp_c=90.0)
    set_engine_fields(reports[50:], 1, oil_temp_c=93.0)

    alerts = create_monitor({TYPE: attach_classifier(bundle, classifier)}).step(reports).alerts

    assert (alerts[-1].kind, alerts[-1].position, alerts[-1].evidence.channels) == (
        "health",
        1,
        ("oil_temp_c",),
    )
    assert "oil temperature +" in alerts[-1].summary
