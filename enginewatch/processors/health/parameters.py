"""Packs an engine type's thresholds and classifier into the record that the health kernels read."""

import zlib

import numpy as np

from enginewatch.models.bundle import Bundle
from enginewatch.models.compiled import Records
from enginewatch.models.engine_types import EngineType
from enginewatch.models.health.serving import build_classifier_dtype, pack_classifier
from enginewatch.processors.health.records import CLASSIFIER_CHANNEL_COUNT, FEATURE_COUNT
from enginewatch.processors.schema.channels import EGT
from enginewatch.processors.schema.health import HealthBasis
from enginewatch.processors.schema.units import DAY_S

BASIS_BY_LABEL_SOURCE = {
    "simulated": HealthBasis.SIMULATION_CLASSIFIER,
    "egt-margin": HealthBasis.MARGIN_CLASSIFIER,
    "fuel-margin": HealthBasis.MARGIN_CLASSIFIER,
}

MODEL = np.dtype(
    [
        ("id", "u4"),
        ("classifier_basis", "i4"),  # a `HealthBasis`, or 0 without a classifier
        ("has_baseline", "?"),
        ("uses_channel", "u1", CLASSIFIER_CHANNEL_COUNT),
        ("low_margin_c", "f8"),
        ("max_age_s", "f8"),  # the maximum age of a margin or a health class
        ("fuel_allowance_pct", "f8"),
        ("classifier", build_classifier_dtype(FEATURE_COUNT)),
    ],
    align=True,
)


def pack_health_model(engine_type: EngineType, bundle: Bundle | None) -> Records:
    """Return an array of one `MODEL` for `engine_type` and its `bundle`."""
    model, thresholds = np.zeros(1, MODEL), engine_type.thresholds
    model["low_margin_c"], model["max_age_s"] = thresholds.low_egt_margin_c, thresholds.margin_lasts_days
    model["max_age_s"] *= DAY_S
    model["fuel_allowance_pct"], model["uses_channel"][0, EGT] = thresholds.fuel_allowance_pct, True
    if bundle and bundle.baselines:
        model["id"], model["has_baseline"] = zlib.crc32(bundle.name.encode()), True
    if bundle and bundle.classifier:
        model["classifier"] = pack_classifier(bundle.classifier, FEATURE_COUNT)
        model["uses_channel"][0, : len(bundle.classifier.channels)] = bundle.classifier.channels
        model["classifier_basis"] = BASIS_BY_LABEL_SOURCE.get(
            bundle.classifier.labels, HealthBasis.LABEL_CLASSIFIER
        )
    return model
