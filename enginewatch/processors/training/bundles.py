"""Trains an engine type's bundle from its histories."""

import zlib
from collections.abc import Mapping, Sequence
from operator import attrgetter

import msgspec
import numpy as np

from enginewatch.errors import UserError
from enginewatch.models.baseline import physical
from enginewatch.models.baseline.selection import MIN_REPORT_COUNT, History, fit_baseline
from enginewatch.models.bundle import FORMAT_VERSION, Bundle, Method, compute_fingerprint
from enginewatch.models.engine_types import resolve_type_settings
from enginewatch.models.health.default_classifiers import load_default_classifier
from enginewatch.models.health.fitting import MIN_ENGINE_COUNT, Examples
from enginewatch.models.health.model import CLASSES, Classifier
from enginewatch.models.margin import fit_thrust_curve
from enginewatch.models.threads import map_in_threads
from enginewatch.models.transient import FlightBaseline
from enginewatch.processors.health.records import FIRST_MECHANICAL_CHANNEL
from enginewatch.processors.schema.channels import EGT
from enginewatch.processors.schema.fleet import Fleet
from enginewatch.processors.schema.messages import Report
from enginewatch.processors.schema.settings import MonitorSettings
from enginewatch.processors.training.labels import (
    Labelling,
    assign_labels,
    build_examples,
    build_trend_dataset,
)
lazy from enginewatch.processors.monitor import Monitor
lazy from enginewatch.processors.registry import ModelRegistry
lazy from enginewatch.processors.training.simulated_reports import BATCH_REPORT_COUNT


class InsufficientLabelsError(UserError):
    """A history has too few labels to train a classifier."""


def train_bundle(
    engine_type: str,
    phases: Mapping[str, History],
    method: Method | None = None,
    job_count: int | None = None,
) -> Bundle | None:
    """Return a bundle for `engine_type` without a classifier, or None if none of `phases` has enough reports.

    `method` overrides the choice of baseline method. `job_count` phases, or one for each core, are fitted at
    a time.
    """
    names = [phase for phase, history in phases.items() if history.report_count >= MIN_REPORT_COUNT]
    if not names:
        return None
    fitted = map_in_threads(lambda name: fit_baseline(phases[name], method), names, job_count)
    baselines = dict(zip(names, fitted, strict=True))
    bundle = Bundle(FORMAT_VERSION, engine_type, "", baselines)
    if (
        "takeoff" in baselines and baselines["takeoff"].power_setting == "n1_pct"
    ):  # a margin needs an N1 limit
        takeoffs = phases["takeoff"]
        in_range = baselines["takeoff"].covers(physical.compute_conditions(takeoffs.inputs))
        takeoffs = takeoffs.select_rows(in_range & np.isfinite(takeoffs.targets[:, EGT]))
        if takeoffs.report_count >= MIN_REPORT_COUNT / 2:
            bundle.thrust_curve = fit_thrust_curve(takeoffs.inputs, takeoffs.targets[:, EGT], takeoffs.engine)
    return attach_classifier(bundle, None)


def attach_classifier(bundle: Bundle, classifier: Classifier | None) -> Bundle:
    """Return `bundle` with `classifier`, and with a new name, since scores identify their model by name."""
    baselines = [(compute_fingerprint(baseline), baseline.noise) for baseline in bundle.baselines.values()]
    digest = zlib.crc32(
        msgspec.json.encode([baselines, bundle.thrust_curve, classifier, *bundle.components.items()])
    )
    return msgspec.structs.replace(bundle, name=f"{bundle.engine_type}@{digest:08x}", classifier=classifier)


def attach_flight_baseline(bundle: Bundle | None, engine_type: str, flight: FlightBaseline) -> Bundle:
    """Return `bundle`, or an empty bundle for `engine_type`, with the in-flight baseline `flight`."""
    return msgspec.structs.replace(
        bundle or Bundle(FORMAT_VERSION, engine_type, engine_type, {}), flight=flight
    )


def select_default_classifier(bundle: Bundle) -> Classifier | None:
    """Return the default classifier for the cruise channels of `bundle`, if it has the required ones."""
    if "cruise" not in bundle.baselines:
        return None
    responses = bundle.baselines["cruise"].pct_per_tat_c  # None for a channel without a baseline
    return load_default_classifier(
        [response is not None for response in responses[:FIRST_MECHANICAL_CHANNEL]]
    )


def build_labelled_examples(
    bundle: Bundle, reports: Sequence[Report], labelling: Labelling, settings: MonitorSettings, fleet: Fleet
) -> tuple[Examples, list[bool]]:
    """Return the cruise rows of `reports` under `bundle`, labelled by `labelling`, and the channels used."""
    monitor = Monitor(ModelRegistry({bundle.engine_type: attach_classifier(bundle, None)}, settings), fleet)
    ordered = sorted(reports, key=attrgetter("time"))
    batches = (
        ordered[start : start + BATCH_REPORT_COUNT] for start in range(0, len(ordered), BATCH_REPORT_COUNT)
    )
    dataset = build_trend_dataset(monitor, batches, bundle.engine_type)
    if not len(dataset.rows):
        raise InsufficientLabelsError("there are no cruise reports with a baseline")
    thresholds = resolve_type_settings(bundle.engine_type, settings.types).thresholds
    examples, channels = build_examples(dataset, *assign_labels(dataset, labelling, thresholds))
    engines = [len(np.unique(examples.engine[examples.classes == code])) for code in range(len(CLASSES))]
    if len(np.unique(examples.engine)) < MIN_ENGINE_COUNT or sum(count > 1 for count in engines) < 2:
        counts_text = ", ".join(f"{count} {name}" for count, name in zip(engines, CLASSES, strict=True))
        raise InsufficientLabelsError(
            f"it needs {MIN_ENGINE_COUNT} labelled engines, and two classes with two engines each. "
            f"Engines with labelled cruise reports: {counts_text}"
        )
    return examples, channels
