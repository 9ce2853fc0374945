"""The plain peer: a Faust agent with a Table, which calls filterpy and scikit-learn for each message.

    python faust_table.py BROKERS PREFIX PARTITIONS HISTORY

The peer uses Faust's fastest settings, the defaults: at-least-once, with an in-memory table and a changelog.
"""

import sys
from pathlib import Path

import faust
from plain import PlainMonitor

brokers, prefix, partition_count, history_path = sys.argv[1:]
monitor = PlainMonitor(Path(history_path))
app = faust.App(
    f"{prefix}.peer", broker=f"kafka://{brokers}", topic_partitions=int(partition_count), web_enabled=False
)
input_topic = app.topic(f"{prefix}.input", key_type=str, key_serializer="raw")
scores_topic = app.topic(f"{prefix}.scores", key_type=str, key_serializer="raw")
states = app.Table("states", default=dict)


@app.agent(input_topic)
async def score_reports(stream):
    """Score each report in `stream`, and store its aircraft's state in the table."""
    async for aircraft, report in stream.items():
        engine_states = states[aircraft]
        for line in monitor.score_report(report, engine_states):
            await scores_topic.send(key=aircraft, value=line)
        states[aircraft] = engine_states


if __name__ == "__main__":
    faust.Worker(app, loglevel="warning", quiet=True).execute_from_commandline()
