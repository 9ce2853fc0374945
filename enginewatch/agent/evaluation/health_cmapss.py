"""`evaluate health --cmapss`: trains on the training engines and predicts every test cycle."""

import csv
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from threadpoolctl import threadpool_limits

from enginewatch.agent.evaluation.health_sections import METRIC_COLUMNS, Comparison, build_comparison_sections
from enginewatch.agent.evaluation.results import Cell, Column, Plot, Table, write_results
from enginewatch.agent.readers import cmapss
from enginewatch.agent.readers.terminal import ProgressDisplay
from enginewatch.errors import UserError
from enginewatch.models.compiled import Floats, Records
from enginewatch.models.health import run_to_failure
from enginewatch.models.health.comparison import BY_ENGINE, CAUSAL, SERVED_METHOD, Trial, compare_classifiers
from enginewatch.models.health.fitting import MIN_ENGINE_COUNT, Examples
from enginewatch.models.health.model import CLASSES

MIN_CYCLES_PER_UNIT = 20
CLASSES_NOTE = (
    f"An engine is unsafe within {run_to_failure.UNSAFE_WITHIN_CYCLES} cycles of failure and middle within "
    f"{run_to_failure.MIDDLE_WITHIN_CYCLES}. Remaining life is capped at {run_to_failure.CAP_CYCLES} cycles."
)


class SubsetResult(NamedTuple):
    """The training examples, test runs and test predictions of one subset."""

    examples: Examples
    test: run_to_failure.Runs
    predictions: Records


def evaluate_cmapss(
    input_directory: Path,
    predictions_path: Path | None,
    max_training_row_count: int | None,
    output_directory: Path,
) -> None:
    """Evaluate the C-MAPSS subsets in `input_directory`, and write the results to `output_directory`.

    Write each test cycle's prediction to `predictions_path`, by default in `output_directory`. The paper's
    methods train on at most `max_training_row_count` rows, and are skipped if it is None.
    """
    files = cmapss.find_subsets(input_directory)
    truth_files = {
        subset: path for subset in files if (path := cmapss.find_file(input_directory, "RUL", subset))
    }
    input_paths = [*(path for pair in files.values() for path in pair), *truth_files.values()]
    predictions_path = predictions_path or output_directory / "predictions.csv"
    if predictions_path.exists() and any(map(predictions_path.samefile, input_paths)):
        raise UserError(f"{predictions_path} is an input, and would be overwritten")
    predictions_path.parent.mkdir(parents=True, exist_ok=True)
    with closing(ProgressDisplay()) as progress, threadpool_limits(1):
        results = {}
        for subset, (training, test) in files.items():
            progress.show_status(f"{subset}: training")
            results[subset] = _train_and_predict(training, test)
        _write_predictions(predictions_path, results)
        # Read the ground truth only after all predictions are written, to prevent label leakage.
        truths = {
            subset: _read_ground_truth(path, results[subset].test) for subset, path in truth_files.items()
        }
        sections: list[Table | Plot] = (
            [_build_score_table(results, truths), _plot_remaining_life(results, truths)] if truths else []
        )
        if max_training_row_count:
            comparisons = {
                subset: Comparison(
                    *compare_classifiers(
                        result.examples,
                        cmapss.VALUE_COLUMN_NAMES,
                        max_training_row_count,
                        progress.show_status,
                    )
                )
                for subset, result in results.items()
            }
            sections += build_comparison_sections(comparisons)
    notes = [CLASSES_NOTE, f"A prediction for every test cycle is in {predictions_path}."]
    if unscored := [subset for subset in files if subset not in truths]:
        notes.append(f"Not scored, because the RUL file is missing: {', '.join(unscored)}.")
    if max_training_row_count:
        notes.append(
            f"The methods are compared within the training engines, on up to {max_training_row_count:,} rows."
        )
    write_results(
        output_directory,
        "Health and remaining life on C-MAPSS",
        notes,
        sections or [_build_score_table(results, truths)],
        input_paths,
    )


def _train_and_predict(training_file: Path, test_file: Path) -> SubsetResult:
    training, test = cmapss.read_runs(training_file), cmapss.read_runs(test_file)
    unit_count = int(training.is_last.sum())
    if unit_count < MIN_ENGINE_COUNT or len(training.unit) < MIN_CYCLES_PER_UNIT * unit_count:
        raise UserError(
            f"{training_file} is too small: training needs the whole lives of {MIN_ENGINE_COUNT} units"
        )
    model, examples = run_to_failure.fit_prognostic_model(training)
    return SubsetResult(examples, test, model.predict(test))


def _write_predictions(path: Path, results: Mapping[str, SubsetResult]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(("subset", "unit", "cycle", "health", "cycles_left"))
        for subset, (_, test, predictions) in results.items():
            columns = (
                test.unit,
                test.cycle,
                np.take(CLASSES, predictions["health"]),
                predictions["life"][:, 0].round(1),
            )
            writer.writerows(
                (subset, *row) for row in zip(*(column.tolist() for column in columns), strict=True)
            )


def _read_ground_truth(path: Path, test: run_to_failure.Runs) -> Floats:
    cycles_left = test.compute_cycles_left(cmapss.read_remaining_cycles(path, int(test.is_last.sum())))
    return np.minimum(cycles_left, run_to_failure.CAP_CYCLES)


def _build_score_table(results: Mapping[str, SubsetResult], truths: Mapping[str, Floats]) -> Table:
    rows: list[list[Cell]] = []
    for subset, truth in truths.items():
        _, test, predictions = results[subset]
        metrics = Trial(
            SERVED_METHOD,
            CAUSAL,
            BY_ENGINE,
            run_to_failure.classify_cycles_left(truth),
            predictions["health"],
            None,
        ).compute_metrics()
        low, high = predictions["life"][:, 1:].round().T
        covered, is_last = (low <= truth) & (truth <= high), test.is_last
        rmse = float(np.sqrt(np.mean((predictions["life"][:, 0] - truth)[is_last] ** 2)))
        coverages_pct = 100 * float(covered.mean()), 100 * float(covered[is_last].mean())
        rows.append(
            [
                subset,
                int(is_last.sum()),
                metrics["macro_f1"],
                metrics["unsafe_called_safe"],
                rmse,
                *coverages_pct,
            ]
        )
    columns = [
        Column("subset", "Subset"),
        Column("engines", "Engines", "d"),
        *METRIC_COLUMNS[:2],
        Column("last_cycle_rmse", "RMSE, last cycle", ".2f"),
        Column("interval_covers_pct", "90% interval covers, %", ".1f"),
        Column("interval_covers_last_cycle_pct", "At the last cycle", ".1f"),
    ]
    return Table("test_engines", "enginewatch on the test engines", columns, rows)


def _plot_remaining_life(results: Mapping[str, SubsetResult], truths: Mapping[str, Floats]) -> Plot:
    figure = Figure(figsize=(12, 3.6), layout="constrained")
    panels = figure.subplots(1, len(truths), sharey=True, squeeze=False)[0]
    for axes, (subset, truth) in zip(panels, truths.items(), strict=True):
        is_last = results[subset].test.is_last
        estimate, low, high = results[subset].predictions["life"][is_last].T
        axes.vlines(truth[is_last], low, high, color="#9cc2ee", linewidth=1)
        axes.scatter(truth[is_last], estimate, 6, "#14283c", zorder=3)
        axes.plot((0, run_to_failure.CAP_CYCLES), (0, run_to_failure.CAP_CYCLES), color="grey", linewidth=0.8)
        axes.set(title=subset, xlabel="True cycles left")
    panels[0].set_ylabel("Estimated")
    return Plot("cycles_left", "Cycles left at each test engine's last cycle, with the 90% interval", figure)
