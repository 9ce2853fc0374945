"""Quix Streams, exactly-once, with no model: it decodes, stores state of the same size and writes scores.

    python quix.py BROKERS PREFIX WORKLOAD json|bytes

WORKLOAD is JSON: the size of an aircraft's state, and a template score for each phase. With `json` the
state is a list of numbers, which Quix serialises as it does by default. With `bytes` it is never decoded.
"""

import json
import random
import sys
from pathlib import Path

from quixstreams import Application

JSON_BYTES_PER_NUMBER = 19.3  # the mean size of a full-precision float, including its comma

brokers, prefix, workload_path, state_format = sys.argv[1:]
workload = json.loads(Path(workload_path).read_bytes())
templates = workload["scores"]
initial_numbers = [random.random() for _ in range(round(workload["state_bytes"] / JSON_BYTES_PER_NUMBER))]
initial_bytes = random.randbytes(workload["state_bytes"])


def build_scores(report):
    """Return a template score for each engine of `report`."""
    template = templates[report["phase"]]
    return [
        {
            **template,
            "aircraft": report["aircraft"],
            "time": report["time"],
            "position": engine["position"],
            "serial": engine["serial"],
            "egt_c": engine.get("egt_c"),
        }
        for engine in report["engines"]
    ]


def process_with_json_state(report, state):
    """Read and write `state` as JSON, and return the scores of `report`."""
    state.set("state", state.get("state", initial_numbers))
    return build_scores(report)


def process_with_bytes_state(report, state):
    """Read and write `state` as bytes, and return the scores of `report`."""
    state.set_bytes("state", state.get_bytes("state", initial_bytes))
    return build_scores(report)


app = Application(
    brokers,
    consumer_group=f"{prefix}.peer",
    auto_offset_reset="earliest",
    processing_guarantee="exactly-once",
    loglevel="WARNING",
)
process_report = {"json": process_with_json_state, "bytes": process_with_bytes_state}[state_format]
reports = app.dataframe(app.topic(f"{prefix}.input"))
reports.apply(process_report, stateful=True, expand=True).to_topic(app.topic(f"{prefix}.scores"))

if __name__ == "__main__":
    app.run()
