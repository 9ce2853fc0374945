"""Trains the default health classifiers, on the monitor's trends of a simulated fleet."""

from collections.abc import Sequence

import numpy as np
from msgspec import structs

from enginewatch.models.bundle import Bundle
from enginewatch.models.health.fitting import Examples, fit_classifier
from enginewatch.models.health.model import Classifier
from enginewatch.models.physics.gas_path import EGT, FUEL_FLOW, N2, N3, PS3, T3, T25
from enginewatch.models.simulator.fleet import FleetPlan, simulate_fleet
from enginewatch.models.simulator.gas_path_faults import CHANNEL_COUNT
from enginewatch.processors.health.records import FIRST_MECHANICAL_CHANNEL
from enginewatch.processors.monitor import Monitor
from enginewatch.processors.registry import ModelRegistry
from enginewatch.processors.schema.settings import MonitorSettings
from enginewatch.processors.training.labels import build_examples, build_trend_dataset
from enginewatch.processors.training.simulated_reports import convert_to_reports

# This simulated fleet has more wear and faults than a real fleet, so that each class has many examples.
CLASSIFIER_FLEET = FleetPlan(
    aircraft=500,
    days=240,
    flights_per_day=0.6,
    faulty_share=0.7,
    max_fault_size=4.0,
    max_initial_wear_c=65.0,
    seed=1,
)
# The excess EGT, from wear or damage, at which a simulated engine enters each class.
MIDDLE_FROM_C, UNSAFE_FROM_C = 25.0, 45.0
# Each has a classifier. Any other set of channels uses that of its smallest superset.
CHANNEL_SETS = [
    (EGT, FUEL_FLOW, N2, *optional) for optional in ((), (N3,), (T25, T3, PS3), (T25, T3, PS3, N3))
]


def train_default_classifier(
    bundle: Bundle, channels: Sequence[int], plan: FleetPlan = CLASSIFIER_FLEET
) -> Classifier:
    """Train on the trended `channels` of the fleet `plan`, whose engines follow the `physical` `bundle`."""
    baseline = bundle.baselines["cruise"]
    coefficients = np.full((len(baseline.arrays["coefficients"]), CHANNEL_COUNT), np.nan)
    for channel in channels:  # only deviations matter, so N2's baseline serves for N3
        coefficients[:, channel] = baseline.arrays["coefficients"][:, N2 if channel == N3 else channel]
    baseline = structs.replace(baseline, arrays={"coefficients": coefficients})
    examples, used_channels = simulate_examples(structs.replace(bundle, baselines={"cruise": baseline}), plan)
    return fit_classifier(examples, "simulated", used_channels, member_count=1)  # one member scores fast


def simulate_examples(bundle: Bundle, plan: FleetPlan) -> tuple[Examples, list[bool]]:
    """Return the labelled cruise trends of the fleet `plan` of the type of `bundle`, and their channels."""
    # The simulator reports the equivalent of any power setting as N1.
    cruise = structs.replace(bundle.baselines["cruise"], power_setting="n1_pct")
    bundle = structs.replace(bundle, baselines={"cruise": cruise}, thrust_curve=None, classifier=None)
    reports = simulate_fleet(bundle, plan).reports
    monitor = Monitor(ModelRegistry({bundle.engine_type: bundle}, MonitorSettings()))
    dataset = build_trend_dataset(
        monitor, convert_to_reports(reports, bundle.engine_type), bundle.engine_type
    )
    excess_egt_c = reports.true_excess_egt_c.ravel()[dataset.rows["row"]]
    classes = np.digitize(excess_egt_c, (MIDDLE_FROM_C, UNSAFE_FROM_C))
    # The simulator's oil and vibration readings are unrelated to its wear.
    return build_examples(dataset, classes, None, FIRST_MECHANICAL_CHANNEL)
