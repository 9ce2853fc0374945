"""`evaluate baseline`: compares the paper's four methods and the physical baseline on the user's reports."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from enginewatch.agent.batch.history import read_history
from enginewatch.agent.config.settings import Settings
from enginewatch.agent.evaluation.baseline_sections import build_baseline_sections
from enginewatch.agent.evaluation.results import write_results
from enginewatch.agent.presentation.formatting import format_code, format_count, replace_unprintable
from enginewatch.agent.readers.terminal import ProgressDisplay
from enginewatch.errors import UserError
from enginewatch.models.baseline.paper.comparison import (
    MIN_TRAINING_ROW_COUNT,
    Experiment,
    MethodResult,
    compare_methods,
)
from enginewatch.models.baseline.paper.methods import build_reading_table, extract_egt_c, is_complete
from enginewatch.models.baseline.selection import History
from enginewatch.models.physics.atmosphere import ZERO_CELSIUS_K
from enginewatch.models.physics.gas_path import MIN_CHANNELS
from enginewatch.models.type_names import find_families
from enginewatch.processors.schema.messages import Engine
from enginewatch.processors.training.datasets import Histories, build_histories

# Fuel flow or N2 is dropped if it is present in a smaller fraction of rows, since incomplete rows are
# excluded.
MIN_PRESENT_FRACTION = 0.5
MIN_RUNNING_EGT_C = 100.0  # a lower EGT indicates a failed probe and invalidates relative errors
MAX_OEM_DEVIATION_C = 300.0


def evaluate_baseline(
    files: Sequence[Path],
    settings: Settings,
    engine_type: str | None,
    phase: str,
    experiment: Experiment,
    output_directory: Path,
) -> None:
    """Run `experiment` on the `phase` reports of `engine_type` in `files`, read with `settings`.

    Write the results to `output_directory`. If `engine_type` is None, use the most common type.
    """
    datasets = build_histories(read_history(files, settings))
    engine_type, notes = select_engine_type(datasets, engine_type, phase)
    history = datasets.by_type[engine_type][phase]
    if not experiment.egt_is_measured:
        history = _apply_oem_target(history, datasets.engines[engine_type, phase])
    history = _mask_unusable_targets(history)
    # Use one thread, so that spinning idle threads do not inflate the CPU times.
    with closing(ProgressDisplay()) as progress, threadpool_limits(1):
        results = compare_methods(history, experiment, progress.show_status)
    if not results:
        row_count = int(is_complete(history).sum())
        raise UserError(
            replace_unprintable(
                f"Too little data for the comparison: {format_count(row_count, 'complete row')} of "
                f"{engine_type} in {format_code(phase)}. Training needs {MIN_TRAINING_ROW_COUNT}."
            )
        )
    notes += _describe_experiment(history, experiment, results)
    title = f"EGT baselines for {engine_type} in {format_code(phase)}"
    write_results(
        output_directory, title, notes, build_baseline_sections(build_reading_table(history), results), files
    )


def select_engine_type(datasets: Histories, requested_type: str | None, phase: str) -> tuple[str, list[str]]:
    """Return the type in `datasets` with `phase` reports that matches `requested_type`, and notes.

    If `requested_type` is None, return the most common type.
    """
    row_counts = {
        type_name: len(phases[phase].day) for type_name, phases in datasets.by_type.items() if phase in phases
    }
    if not row_counts:
        hint = " Some engines have no type: give it in a fleet file." if datasets.untyped_row_count else ""
        raise UserError(
            f"There is no {format_code(phase)} report with power, air data and an engine type.{hint}"
        )
    if requested_type:
        if matches := find_families(requested_type, row_counts):
            return matches[-1], []
        raise UserError(
            replace_unprintable(
                f"There is no {requested_type} in {format_code(phase)}, only {', '.join(row_counts)}"
            )
        )
    most_common_type, *others = sorted(row_counts, key=row_counts.__getitem__, reverse=True)
    return most_common_type, [f"Also found, for --type: {', '.join(others)}."] if others else []


def _apply_oem_target(history: History, engines: Sequence[Engine]) -> History:
    """Replace EGT with the paper's target: measured EGT minus the manufacturer's deviation."""
    deviation_c = np.array([engine.oem_egt_deviation_c for engine in engines], float)
    deviation_c[np.abs(deviation_c) > MAX_OEM_DEVIATION_C] = np.nan
    if np.isnan(deviation_c).all():
        raise UserError("--target oem needs `oem_egt_deviation_c`, and these reports have none")
    targets = history.targets.copy()
    targets[:, 0] = np.log(np.maximum(extract_egt_c(targets) - deviation_c, 0) + ZERO_CELSIUS_K)
    return replace(history, targets=targets).select_rows(np.isfinite(deviation_c))


def _mask_unusable_targets(history: History) -> History:
    targets = history.targets[:, :MIN_CHANNELS].copy()  # the paper has only these channels
    targets[extract_egt_c(targets) < MIN_RUNNING_EGT_C, 0] = np.nan
    if np.isnan(targets[:, 0]).all():
        raise UserError("These reports have no EGT")
    targets[:, 1:][:, np.isfinite(targets[:, 1:]).mean(axis=0) < MIN_PRESENT_FRACTION] = np.nan
    return replace(history, targets=targets)


def _describe_experiment(
    history: History, experiment: Experiment, results: Sequence[MethodResult]
) -> list[str]:
    complete_rows, first = history.select_rows(is_complete(history)), results[0]
    aircraft_count = len(np.unique(complete_rows.aircraft))
    target = "measured EGT" if experiment.egt_is_measured else "the manufacturer's baseline"
    notes = [
        f"{format_count(len(complete_rows.day), 'complete row')} from "
        f"{format_count(len(np.unique(complete_rows.engine)), 'engine')} on "
        f"{aircraft_count:,} aircraft, in {format_count(len(first.fit_times_s), 'fold')} with at most "
        f"{experiment.training_rows:,} training rows each. The target is {target}."
    ]
    if first.method.input_count != 6:
        notes.append("Most rows lack N2 or fuel flow, so the paper's six inputs were not tried.")
    elif experiment.preprocessed:
        notes.append("The six-input methods learned from denoised and filled rows. Errors are on raw rows.")
    if "unseen" not in first.folds:
        notes.append("There are too few engines to hold one out.")
    else:
        out_of_range_count = int((~first.concatenate_errors("unseen").in_range).sum())
        notes.append(f"Unseen rows outside the trained range: {out_of_range_count:,}.")
    return notes
