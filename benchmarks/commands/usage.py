"""Resource usage of one run of a program.

A child's reported peak memory is at least its parent's, so this small script is the parent.
"""

import resource
import subprocess
import sys
import time
from collections.abc import Sequence
from typing import NamedTuple


class ResourceUsage(NamedTuple):
    """The CPU time, wall time and peak RSS of a process."""

    cpu_s: float
    wall_s: float
    peak_memory_mb: float


def measure_usage(arguments: Sequence[object]) -> ResourceUsage:
    """Run the command `arguments`, discarding its output. Raise RuntimeError with its stderr if it fails."""
    result = subprocess.run([sys.executable, __file__, *map(str, arguments)], capture_output=True, text=True)
    if result.returncode:
        raise RuntimeError(f"{' '.join(map(str, arguments))} failed:\n{result.stderr}")
    return ResourceUsage(*map(float, result.stdout.split()))


if __name__ == "__main__":
    started_s = time.perf_counter()
    exit_status = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL)
    wall_s, usage = time.perf_counter() - started_s, resource.getrusage(resource.RUSAGE_CHILDREN)
    print(
        usage.ru_utime + usage.ru_stime, wall_s, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    )
    sys.exit(exit_status)
