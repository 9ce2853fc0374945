"""The health classifier on NASA's C-MAPSS sets: on their test engines, and on three other splits by engine.

python -m benchmarks.cmapss DIRECTORY

Each other split holds out a third of the training engines, so each engine's whole life is predicted once.
"""

import sys
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import f1_score
from threadpoolctl import threadpool_limits

from enginewatch.agent.evaluation.health_cmapss import evaluate_cmapss
from enginewatch.agent.readers import cmapss
from enginewatch.models.health.model import SAFE, UNSAFE
from enginewatch.models.health.run_to_failure import Runs, classify_cycles_left, fit_prognostic_model

SPLIT_COUNT = 3
SPLIT_SEED = 2027  # the rules for `safe` were selected with the seed 1


def select_rows(runs: Runs, mask: NDArray[np.bool_]) -> Runs:
    """Return the rows of `runs` that `mask` selects."""
    return Runs(runs.unit[mask], runs.cycle[mask], runs.settings[mask], runs.sensors[mask])


def print_splits(subset: str, runs: Runs) -> None:
    """Print the metrics of each split of `runs`, the training engines of `subset`."""
    splits = np.random.default_rng(SPLIT_SEED).permutation(runs.unit.max())[runs.unit - 1] % SPLIT_COUNT
    for split in range(SPLIT_COUNT):
        model, _ = fit_prognostic_model(select_rows(runs, splits != split))
        test = select_rows(runs, splits == split)
        cycles_left, predicted = test.compute_cycles_left(), model.predict(test)["health"]
        expected = classify_cycles_left(cycles_left)
        print(
            f"{subset} split {split + 1}: macro F1 {f1_score(expected, predicted, average='macro'):.3f}, "
            f"unsafe called safe {((expected == UNSAFE) & (predicted == SAFE)).sum()} "
            f"of {(expected == UNSAFE).sum():,}, "
            f"minimum cycles left when safe {cycles_left[predicted == SAFE].min():.0f}",
            flush=True,
        )


def main() -> None:
    """Print the metrics for the C-MAPSS directory in the first argument."""
    directory = Path(sys.argv[1])
    evaluate_cmapss(directory, None, None, Path("out/cmapss"))
    with threadpool_limits(1):
        for subset, (training_file, _) in cmapss.find_subsets(directory).items():
            print_splits(subset, cmapss.read_runs(training_file))


if __name__ == "__main__":
    main()
