"""Makes one call of the Python API on an input file, for `table` to measure.

python benchmarks/commands/api_calls.py CALL FILE
"""

import sys
from collections.abc import Callable
from pathlib import Path

lazy import pandas as pd

import enginewatch


def process_singly(path: Path) -> None:
    """Pass each line of `path` to a monitor in a call of its own."""
    monitor = enginewatch.Monitor()
    for line in path.read_bytes().splitlines():
        monitor.process(line)


def save_and_restore(path: Path) -> None:
    """Pass all lines of `path` to a monitor in one call, and then save and restore its state."""
    monitor = enginewatch.Monitor()
    monitor.process(path.read_bytes().splitlines())
    monitor.restore(monitor.save())


CALLS: dict[str, Callable[[Path], object]] = {
    "replay(path)": lambda path: enginewatch.replay(path),
    "replay(dataframe)": lambda path: enginewatch.replay(pd.read_csv(path)),
    "read_messages(path)": lambda path: enginewatch.read_messages(path),
    "train_bundles(path)": lambda path: enginewatch.train_bundles(path),
    "Monitor.process(message)": process_singly,
    "Monitor.process(messages), save(), restore()": save_and_restore,
}

if __name__ == "__main__":
    CALLS[sys.argv[1]](Path(sys.argv[2]))
