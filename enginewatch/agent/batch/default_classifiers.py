"""`make classifiers` runs this module to train the default health classifiers again."""

import msgspec

from enginewatch.agent.batch.simulation import ENGINE_TYPE
from enginewatch.models.bundle import BUILT_IN_DIRECTORY, load_bundle
from enginewatch.models.health.default_classifiers import DEFAULT_CLASSIFIERS_PATH
from enginewatch.processors.training.default_classifiers import CHANNEL_SETS, train_default_classifier

if __name__ == "__main__":
    bundle = load_bundle(BUILT_IN_DIRECTORY / ENGINE_TYPE)
    classifiers = [train_default_classifier(bundle, channels) for channels in CHANNEL_SETS]
    DEFAULT_CLASSIFIERS_PATH.write_bytes(msgspec.json.encode(classifiers) + b"\n")
    for classifier in classifiers:
        print(classifier.channels, classifier.summary)
