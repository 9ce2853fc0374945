"""The health classifiers that a bundle gets by default. `make classifiers` trains them on simulated engines.

They read trends, which are deviations from a type's own baseline, so they apply to every engine type.
"""

from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path

import msgspec
from msgspec import structs

from enginewatch.models.health.memory import FEATURES_PER_CHANNEL
from enginewatch.models.health.model import Classifier, Network
from enginewatch.models.physics.gas_path import MIN_CHANNELS

DEFAULT_CLASSIFIERS_PATH = Path(__file__).with_suffix(".json")


def load_default_classifier(channels: Sequence[bool]) -> Classifier | None:
    """Return the classifier that reads exactly `channels`, or None if a required channel is missing."""
    if not all(channels[:MIN_CHANNELS]):
        return None
    classifiers = msgspec.json.decode(DEFAULT_CLASSIFIERS_PATH.read_bytes(), type=list[Classifier])
    superset = min(
        (each for each in classifiers if _includes_channels(each.channels, channels)),
        key=lambda classifier: sum(classifier.channels),
    )
    # Training drops optional channels at random, so a classifier needs none of them.
    count = max(index for index, is_used in enumerate(channels, 1) if is_used)
    stop = -1 - FEATURES_PER_CHANNEL * (len(superset.channels) - count)
    hidden = [[*weights[:stop], weights[-1]] for weights in superset.network.hidden]
    return structs.replace(
        superset, network=Network(hidden, superset.network.output), channels=list(channels[:count])
    )


def _includes_channels(available: Sequence[bool], required: Sequence[bool]) -> bool:
    return all(has or not needs for has, needs in zip_longest(available, required, fillvalue=False))
