"""Serializable health models. `fitting` creates them and `serving` evaluates them."""

from typing import Literal

from msgspec import Struct

CLASSES = ("safe", "middle", "unsafe")
SAFE, MIDDLE, UNSAFE = range(len(CLASSES))
UNLABELLED = -1

LabelSource = Literal["simulated", "column", "removals", "failures", "egt-margin", "fuel-margin"]
OPERATOR_LABEL_SOURCES = ("column", "removals", "failures")  # only their classifiers can give `safe`


class Network(Struct, frozen=True):
    """Weights of a sigmoid hidden layer and a linear output layer. Each row ends with its bias."""

    hidden: list[list[float]]
    output: list[list[float]]


class LifeModel(Struct, frozen=True):
    """A remaining-life regressor, in the unit of its labels. An estimate of `cap` means at least `cap`."""

    network: Network
    cap: float
    # Each row is an estimate, and the lower and upper quantiles of the held-out error near that estimate.
    errors: list[tuple[float, float, float]]


class Classifier(Struct, frozen=True):
    """A health classifier, with an optional remaining-life model."""

    network: Network  # The softmax of the outputs is the probability of each of `CLASSES`.
    labels: LabelSource
    # Whether each channel is used. The list ends at the last optional channel that is.
    channels: list[bool]
    summary: dict[str, float | str]
    life: LifeModel | None = None
