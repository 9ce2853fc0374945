"""Runs independent fits on every core. NumPy, scikit-learn and the kernels release the GIL."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], job_count: int | None
) -> list[Result]:
    """Return `function` of each of `items`, in order, from `job_count` threads or one for each core."""
    with ThreadPoolExecutor(job_count or os.process_cpu_count()) as executor:
        return list(executor.map(function, items))
