"""Fault detection and diagnosis on the benchmark fleets: python -m benchmarks.gas_path ../shared"""

import sys
from pathlib import Path

from tests.support import benchmark_fleets


def main() -> None:
    """Print each benchmark's metrics, with default settings."""
    shared = Path(sys.argv[1])
    for model, compute_lines in (
        ("trained", benchmark_fleets.compute_alert_lines),
        ("no bundle", benchmark_fleets.compute_untrained_alert_lines),
    ):
        for channel_count in (6, 3):
            parts = ("tuning", "held out", "all")
            for part, metrics in benchmark_fleets.score_gas_path(
                shared, channel_count, parts, compute_lines
            ).items():
                print(f"gas_path, {model}, {channel_count} channels, {part}: {metrics}")
    print(f"trial: {benchmark_fleets.score_trial(shared)}")
    for trained_on, replayed in (("X-101", "X-102"), ("X-102", "X-101")):
        print(f"phm2025, {replayed}: {benchmark_fleets.score_phm(shared, trained_on, replayed)}")


if __name__ == "__main__":
    main()
