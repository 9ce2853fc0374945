"""Limits the rate of output lines, to imitate a live feed."""

import math
import time
from collections.abc import Iterator

MIN_SLEEP_S = 0.1


def throttle_lines(lines: list[bytes], lines_per_second: float | None) -> Iterator[list[bytes]]:
    """Yield `lines` in batches, at no more than `lines_per_second`. A rate of None yields one batch."""
    if lines_per_second is None:
        yield lines
        return
    batch_size = max(1, math.ceil(min(len(lines), lines_per_second * MIN_SLEEP_S)))
    for start in range(0, len(lines), batch_size):
        yield (batch := lines[start : start + batch_size])
        time.sleep(len(batch) / lines_per_second)
